"""Find the optimum of a joint fit: descend in the shared parameters, search each group for them, and repeat."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import column
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline, is_rounding
from piazzi.model.domain import refuse_not_finite
from piazzi.model.loss import Loss, squares
from piazzi.pipeline.batch.fitting import fit_batch
from piazzi.pipeline.joint.acceptance import is_guided, is_sound, stayed_near
from piazzi.pipeline.joint.problem import Joint
from piazzi.pipeline.joint.schur import Schur
from piazzi.pipeline.joint.starts import searched_starts
from piazzi.solve.acceptance import faint
from piazzi.solve.covariance import covariance_at
from piazzi.solve.nonlinear import typical_points
from piazzi.solve.objective import Minimum, objective_of
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.canonical import Canonicaliser
from piazzi.solve.search.runaway import examine

_ROUNDS = 8
_CONTENDERS = 3
_TARGET = HIDDEN + "fitted curve"


class JointSolver:
    def __init__(self, joint: Joint, loss: Loss, baseline: Baseline) -> None:
        self.joint, self.baseline = joint, baseline
        self.groups = joint.elimination(loss, {})
        self.faults: dict[int, FitError] = {}

    def nonlinear(self) -> Minimum:
        joint, groups = self.joint, self.groups
        start = joint.pooled.parameters.start
        own = joint.by_group(joint.whole.parameters.start, groups.inner.layout.free, math.nan)
        pooled, minima = objective_of(joint.pooled), []
        given = {
            name for name, values in zip(groups.inner.layout.free, own.T, strict=True) if np.isfinite(values).all()
        }
        if given.union(start).issuperset(pooled.layout.nonlinear):
            groups.restart(start, [])
            groups.offer(own)
            minima.append(self._settled(True))
            if self._is_sound(minimum := minima[0][0]) and is_guided(joint, pooled):
                near = stayed_near(pooled, groups.inner.named(groups.points[joint.curves.lengths.argmax()]), start)
                return self._concluded(minimum if near else self._canonical(minimum))
        for shared, library in searched_starts(joint)[:_CONTENDERS]:
            groups.restart(shared, library)
            if not minima or groups.minimise(10, 1e-4).cost < 2 * min(m[0].cost for m in minima):
                minima.append(self._settled(False))
            if self._is_sound(minima[-1][0]):
                break
        floor = min(m[0].cost for m in minima) * (1 + 1e-8) + 1e-26 * self.baseline.size
        minimum, groups.points, self.faults = next(m for m in minima if m[0].cost <= floor)
        groups.at(minimum.values, keep=True)
        return self._concluded(self._canonical(minimum))

    def _concluded(self, minimum: Minimum) -> Minimum:
        if len(self.faults) < len(self.joint.curves):  # A group that runs away loses only the parameters that do.
            self.groups.lost = {g: lost for g in self.faults if (lost := self._faint(g))}
        return self.checked(minimum)

    def convex(self, scout: Loss) -> Minimum:
        """A family whose link is linear: least squares on the link of the response is start enough."""
        rough = self.joint.elimination(scout, {})
        rough.restart({}, [{}])
        rough.minimise(10, 1e-4)
        self.groups.points = rough.points
        return self.checked(self._settled(True)[0])

    def _settled(self, started: bool) -> tuple[Minimum, Floats, dict[int, FitError]]:
        """The minimum near the groups' present points, those points there, and the groups that have no optimum."""
        if not started:
            self._search_groups(False)
        for _ in range(_ROUNDS):
            minimum = self.groups.minimise()
            if minimum.cost < math.inf and (reduced := self.groups.reduced()).layout.rough:
                minimum = place_breaks(reduced, minimum)
            self.groups.at(minimum.values, keep=True)
            if not self._search_groups(True):
                break
        else:
            minimum = self.groups.minimise()
        return minimum, self.groups.points.copy(), self.faults

    def _search_groups(self, started: bool) -> bool:
        """Fit the groups apart with the shared values held, and say whether any gained."""
        joint, groups = self.joint, self.groups
        if started and self._has_one_minimum():
            self.faults, groups.counted = {}, {}
            return False
        batch, names = joint.apart(groups.shared), groups.inner.layout.free
        if started and np.isfinite(groups.costs).all():
            own = groups.inner.clip(groups.points.copy())
            batch = batch._replace(starts={name: own[:, j] for j, name in enumerate(names)})
        results = fit_batch(batch, {}, judged=False)
        found = results.params[[results.names.index(name) for name in names]].T
        for g, values in results.open_values.items():  # Any of many points: no reason to leave one that is as good.
            gains = results.deviance[g] * (1 + 1e-8) + 1e-26 * self.baseline.size < groups.costs[g]
            found[g] = [values[name] for name in names] if gains else math.nan
        groups.counted = {g: round(joint.curves.lengths[g] - results.dof[g]) for g in results.open_values}
        usual = (groups.boxes == groups.inner.box).all(axis=(1, 2))
        self.faults = {g: error for g, error in results.faults.items() if isinstance(error, FitError) and usual[g]}
        before = groups.costs.sum()
        groups.offer(found, on_ties=True)
        return bool(groups.costs.sum() * (1 + 1e-10) + 1e-26 * self.baseline.size < before)

    def _has_one_minimum(self) -> bool:
        """Whether each group is a well-conditioned linear problem, which its descent has therefore solved."""
        groups = self.groups
        if groups.inner.layout.nonlinear or not (groups.inner.evaluator.compiled and np.isfinite(groups.costs).all()):
            return False
        return bool(groups.own_roots(groups.points, groups.factors(groups.points))[1].all())

    def _is_sound(self, minimum: Minimum) -> bool:
        return not self.faults and math.isfinite(minimum.cost) and is_sound(self.joint.pooled, self.groups, minimum)

    def _canonical(self, minimum: Minimum) -> Minimum:
        """The twin with canonical shared values. The longest group's fitted curve stands in for all."""
        joint, groups = self.joint, self.groups
        if not (joint.shared and math.isfinite(minimum.cost)):
            return minimum
        g = int(joint.curves.lengths.argmax())
        problem, values = joint.apart({}).single(g), groups.inner.named(groups.points[g])
        model, rows = problem.model, joint.curves.rows(g)
        rows = rows.with_columns({_TARGET: problem.evaluator.evaluate([model.curve], rows, values)[0]})
        objective = objective_of(
            replace(problem, rows=rows), squares(column(_TARGET), model.curve, problem.root_weight)
        )
        near = 1e-20 * self.baseline.size + 1e-6 * abs(groups.costs[g])  # The whole fit judges the twin afterwards.
        exact = objective.minimise(objective.point(values), 0)._replace(cost=near)
        typical = partial(typical_points, replace(problem, rows=rows), objective)
        twin = objective.named(Canonicaliser(objective, exact, problem.parameters.start).canonical(typical))
        if all(math.isclose(twin[name], values[name], rel_tol=1e-6) for name in joint.shared):
            return minimum
        before = groups.points.copy(), self.faults
        groups.restart(twin, [twin])
        groups.offer(before[0][:, : groups.q])
        if np.isfinite(groups.costs).all():
            moved = self._settled(False)[0]
            if moved.cost <= minimum.cost + 1e-6 * abs(minimum.cost) + 1e-26 * self.baseline.size:
                return moved._replace(history=minimum.history)
        groups.points, self.faults = before
        groups.at(minimum.values, keep=True)
        return minimum

    def checked(self, minimum: Minimum) -> Minimum:
        """The minimum, or the error that says why it is none."""
        joint, groups = self.joint, self.groups
        for g, error in self.faults.items():
            if g not in groups.lost:
                raise FitError(f"In the group {joint.groups.labels[g]!r}: {error.cause}", error.remedy)
        refuse_unbounded(joint, groups, minimum)
        if groups.lost:
            minimum = groups.minimise()._replace(history=minimum.history)
        minimum = minimum._replace(converged=minimum.converged or is_rounding(minimum.cost, self.baseline.size))
        if joint.shared:
            reduced = groups.reduced()
            typical = partial(typical_points, joint.pooled, reduced)
            minimum, optimum = examine(reduced, minimum, self.baseline.size, typical)
            for j in map(joint.shared.index, optimum.at_bounds):  # The bound may be the model's own.
                groups.shared_box[0, :, j] = minimum.values[j]
        return minimum

    def _faint(self, g: int) -> list[int]:
        """The own parameters of a group that could double unnoticed, as those do that have run away."""
        groups = self.groups
        if not math.isfinite(groups.costs[g]):
            return []
        objective = groups.objective_of(g)
        optimum = covariance_at(objective, objective.measured(groups.points[g]))
        return [*map(objective.layout.free.index, faint(objective, optimum, self.baseline.size))]


def refuse_unbounded(joint: Joint, groups: Schur, minimum: Minimum) -> None:
    if not math.isfinite(minimum.cost):
        g = int(np.isfinite(groups.costs).argmin())
        problem = joint.apart({}).single(g)
        values = groups.inner.named(groups.points[g])
        refuse_not_finite(problem, [groups.inner.loss.curve], values, "The model")
        raise FitError(
            f"No values were found at which the objective is finite in the group {joint.groups.labels[g]!r}.",
            "Give values in `start`.",
        )

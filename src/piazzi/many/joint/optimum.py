"""Find the optimum of a joint fit: descend in the shared parameters, search each group for them, and repeat."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import column
from piazzi.formula.model import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.many.fitting import fit_batch
from piazzi.many.joint.elimination import Elimination
from piazzi.many.joint.posing import Joint
from piazzi.many.joint.starts import searched_starts
from piazzi.many.lending import spaced
from piazzi.solve.baseline import Baseline
from piazzi.solve.domain import evaluate_model, refuse_not_finite
from piazzi.solve.residuals import is_rounding, keyed_residuals, pattern_score
from piazzi.solve.search.breaks import place_breaks
from piazzi.solve.search.campaign import Campaign
from piazzi.solve.search.readable import Relabelling
from piazzi.solve.search.runaway import examine
from piazzi.solve.soundness import SUSPECT_PATTERN, tolerated_share
from piazzi.solve.surface import Minimum, Objective, squares, surface_of

_ROUNDS = 8
_CONTENDERS = 3
_TARGET = HIDDEN + "fitted curve"


class Solver:
    def __init__(self, joint: Joint, objective: Objective | None, baseline: Baseline) -> None:
        """With no objective, the sum of squares."""
        self.joint, self.baseline = joint, baseline
        self.groups = joint.elimination(objective, {})
        self.faults: dict[int, FitError] = {}

    def nonlinear(self) -> Minimum:
        joint, groups = self.joint, self.groups
        start = joint.pooled.settings.start
        own = joint.by_group(joint.whole.settings.start, groups.inner.layout.free, math.nan)
        layout, minima = surface_of(joint.pooled).layout, []
        given = {
            name for name, values in zip(groups.inner.layout.free, own.T, strict=True) if np.isfinite(values).all()
        }
        if given.union(start).issuperset(layout.free[layout.linear :]):
            groups.restart(start, [])
            groups.offer(own)
            minima.append(self._settled(True))
        if not (minima and self._is_sound(minima[0][0])):
            for shared, library in searched_starts(joint)[:_CONTENDERS]:
                groups.restart(shared, library)
                if not minima or groups.minimum(10, 1e-4).objective < 2 * min(m[0].objective for m in minima):
                    minima.append(self._settled(False))
                if self._is_sound(minima[-1][0]):
                    break
        floor = min(m[0].objective for m in minima) * (1 + 1e-8) + 1e-26 * self.baseline.size
        minimum, groups.points, self.faults = next(m for m in minima if m[0].objective <= floor)
        groups.at(minimum.values, keep=True)
        return self.checked(self._readable(minimum))

    def convex(self, scout: Objective) -> Minimum:
        """A family whose link is linear: least squares on the link of the response is start enough."""
        rough = self.joint.elimination(scout, {})
        rough.restart({}, [{}])
        rough.minimum(10, 1e-4)
        self.groups.points = rough.points
        return self.checked(self._settled(True)[0])

    def _settled(self, started: bool) -> tuple[Minimum, Floats, dict[int, FitError]]:
        """The minimum near the groups' present points, those points there, and the groups that have no optimum."""
        if not started:
            self._search_groups(False)
        for _ in range(_ROUNDS):
            minimum = self.groups.minimum()
            if minimum.objective < math.inf and (profile := self.groups.profile()).layout.rough:
                minimum = place_breaks(profile, minimum)
            self.groups.at(minimum.values, keep=True)
            if not self._search_groups(True):
                break
        else:
            minimum = self.groups.minimum()
        return minimum, self.groups.points.copy(), self.faults

    def _search_groups(self, started: bool) -> bool:
        """Fit the groups apart with the shared values held, and say whether any gained."""
        joint, groups = self.joint, self.groups
        batch, names = joint.apart(groups.shared), groups.inner.layout.free
        if started and np.isfinite(groups.objectives).all():
            own = groups.inner.clip(groups.points.copy())
            batch = batch._replace(starts={name: own[:, j] for j, name in enumerate(names)})
        ledger = fit_batch(batch, {})
        found = ledger.params[[ledger.names.index(name) for name in names]].T
        for g, values in ledger.open_values.items():  # Any of many points: no reason to leave one that is as good.
            gains = ledger.deviance[g] * (1 + 1e-8) + 1e-26 * self.baseline.size < groups.objectives[g]
            found[g] = [values[name] for name in names] if gains else math.nan
        usual = (groups.boxes == groups.inner.box).all(axis=(1, 2))
        self.faults = {g: error for g, error in ledger.faults.items() if isinstance(error, FitError) and usual[g]}
        before = groups.objectives.sum()
        groups.offer(found, on_ties=True)
        return bool(groups.objectives.sum() * (1 + 1e-10) + 1e-26 * self.baseline.size < before)

    def _is_sound(self, minimum: Minimum) -> bool:
        """As for a single fit, with the patterns of some groups pooled."""
        joint, groups = self.joint, self.groups
        layout = surface_of(joint.pooled).layout
        if self.faults or layout.jumps or not math.isfinite(minimum.objective):
            return False
        if is_rounding(minimum.objective, self.baseline.size):
            return True
        batch, curve, weight = joint.apart({}), joint.pooled.model.curve, joint.pooled.root_weight
        scores, unexplained, varying = [], 0.0, 0.0
        for g in spaced(np.arange(len(joint.curves)), 32).tolist():
            problem = batch.single(g)
            keyed = keyed_residuals(problem, curve, curve, weight, groups.inner.named(groups.points[g]))
            left, weights = evaluate_model(problem.model, [problem.model.left, weight], joint.curves.rows(g), {})
            scores.append(pattern_score(keyed))
            unexplained += float(np.square(keyed[1]).mean())
            varying += float(np.square(weights * (left - np.average(left, weights=weights**2))).mean())
        explains = unexplained < tolerated_share(layout) * varying
        return minimum.converged and explains and sum(scores) < SUSPECT_PATTERN * math.sqrt(len(scores))

    def _readable(self, minimum: Minimum) -> Minimum:
        """The twin with readable shared values. The longest group's fitted curve stands in for all."""
        joint, groups = self.joint, self.groups
        if not (joint.shared and math.isfinite(minimum.objective)):
            return minimum
        g = int(joint.curves.lengths.argmax())
        problem, values = joint.apart({}).single(g), groups.inner.named(groups.points[g])
        model, rows = problem.model, joint.curves.rows(g)
        rows = rows.with_columns({_TARGET: evaluate_model(model, [model.curve], rows, values)[0]})
        surface = surface_of(problem._replace(rows=rows), squares(column(_TARGET), model.curve, problem.root_weight))
        exact = surface.minimum(surface.clip(surface.point(values)), 0)._replace(objective=1e-20 * self.baseline.size)
        twin = surface.named(Relabelling(surface, exact, problem.settings.start).readable())
        if all(math.isclose(twin[name], values[name], rel_tol=1e-6) for name in joint.shared):
            return minimum
        before = groups.points.copy(), self.faults
        groups.restart(twin, [twin])
        groups.offer(before[0][:, : groups.q])
        if np.isfinite(groups.objectives).all():
            moved = self._settled(False)[0]
            if moved.objective <= minimum.objective * (1 + 1e-8) + 1e-26 * self.baseline.size:
                return moved._replace(history=minimum.history)
        groups.points, self.faults = before
        groups.at(minimum.values, keep=True)
        return minimum

    def checked(self, minimum: Minimum) -> Minimum:
        """The minimum, or the error that says why it is none."""
        joint, groups = self.joint, self.groups
        for g, error in self.faults.items():
            raise FitError(f"In the group {joint.groups.labels[g]!r}: {error.cause}", error.remedy)
        refuse_unbounded(joint, groups, minimum)
        minimum = minimum._replace(converged=minimum.converged or is_rounding(minimum.objective, self.baseline.size))
        if joint.shared:
            minimum = examine(groups.profile(), minimum, self.baseline.size, self._typical)[0]
        return minimum

    def _typical(self, values: Floats, name: str | None, count: int) -> Floats:
        """Points at which one shared parameter, or every one, has a value that a search would try."""
        campaign, points = Campaign(self.joint.pooled), np.tile(values, (count, 1))
        layout = campaign.surface.layout
        drawn = campaign.typical(campaign.surface.point({}), None, count)
        for j, shared in enumerate(self.joint.shared):
            if name in (None, shared):
                k = layout.free.index(shared)
                points[:, j] = drawn[:, k] if k >= layout.linear else values[j] * np.linspace(-3, 3, count)
        return self.groups.profile().clip(points)


def refuse_unbounded(joint: Joint, groups: Elimination, minimum: Minimum) -> None:
    if not math.isfinite(minimum.objective):
        g = int(np.isfinite(groups.objectives).argmin())
        problem = joint.apart({}).single(g)
        values = groups.inner.named(groups.points[g])
        refuse_not_finite(problem, [groups.inner.objective.curve], values, "The model")
        raise FitError(
            f"No values were found at which the objective is finite in the group {joint.groups.labels[g]!r}.",
            "Give values in `start`.",
        )

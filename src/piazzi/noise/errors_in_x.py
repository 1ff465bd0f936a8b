"""Normal errors of known size in the predictors as well as the response: orthogonal distance regression."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.errors import FitError, FormulaError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import Node, column
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.names import suggest
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.noise.evidence import Check, Evidence
from piazzi.noise.normal import Normal
from piazzi.records import changed
from piazzi.solve.centred import centred_problem
from piazzi.solve.covariance import covariance_at, pseudo_inverse_root
from piazzi.solve.general import unbounded_design
from piazzi.solve.nonlinear import local_optimum, starting_points
from piazzi.solve.objective import Minimum, Objective, objective_of
from piazzi.solve.orthogonal import OrthogonalObjective, orthogonal_objective
from piazzi.solve.plan import planned_optimum
from piazzi.solve.solution import Errors, Solution

_MOST_TILTS, _MOST_STAGES, _MOST_HOPS, _MOST_AXES = 2, 8, 3, 4
_SIGMA = HIDDEN + "effective sigma"
_ERRORS = "absolute, from the given sigma and x_sigma"


class ErrorsInX(Normal):
    chosen_by, takes, needs = ("x_sigma",), ("bounds",), ("sigma",)
    streams = batches = quadratic = rankable = False
    has_scores = False

    @property
    def sigmas(self) -> dict[str, Node]:
        return {name: sigma.node for name, sigma in self.options.x_sigma.items()}

    def validate(self, problem: Problem) -> None:
        for name in self.sigmas:
            if name not in (predictors := problem.model.predictors):
                cause = f"x_sigma names {name!r}, which is not a predictor."
                raise FormulaError(cause, suggest(name, predictors, "predictors"))
            if name in problem.coding.levels:
                raise FormulaError(f"x_sigma names {name!r}, which is a category.", "Give it for numbers only.")

    def solve(self, problem: Problem, baseline: Baseline) -> Solution:
        centred = centred_problem(problem)
        moved, ends = centred.problem, []
        for start in _starts(moved, baseline):
            if moved.evaluator.coupled:
                _refuse_shared_errors(moved, self.sigmas, start)
            objective = orthogonal_objective(
                moved, self.sigmas, refits=False
            )  # Each start finds its own nearest points.
            ends.append((objective.minimise(objective.point(start)), objective))
            if objective.is_sharp and (eased := _eased(moved, objective, start)) is not None:
                objective = orthogonal_objective(moved, self.sigmas)
                if (minimum := objective.minimise(eased)).converged:  # The other may have been thrown to a faster wave.
                    ends[-1] = minimum, objective
        least = min(minimum.cost for minimum, _ in ends)
        minimum, objective = max((e for e in ends if e[0].cost <= least * (1 + 1e-8)), key=lambda e: e[0].converged)
        if objective.is_sharp and minimum.converged and problem.rows.count <= SAMPLE:
            minimum = _best_nearby(objective, minimum)
        minimum = objective.measured(minimum.values)._replace(converged=minimum.converged, history=minimum.history)
        # A line that turns towards the vertical comes to rest only because χ² no longer changes.
        swing = np.linalg.norm(moved.residuals(objective.named(minimum.values))) if problem.is_linear else 0.0
        if not minimum.converged or swing > 1e4 * math.sqrt(baseline.tss + minimum.history[0]) > 0:
            raise FitError(
                "The fit with errors in x did not converge. The best curve may be vertical, or leave its domain.",
                "Check x_sigma, give values in `start`, or swap the roles of x and y.",
            )
        optimum = centred.for_user(covariance_at(objective, minimum))
        # The likelihood and R² are those of least squares with the same curvature.
        weight, values = objective.loss.weight, objective.named(minimum.values)
        rows = objective.moved.with_columns(
            {_SIGMA: 1 / moved.evaluator.evaluate([weight], objective.moved, values)[0]}
        )
        effective = changed(problem, rows=rows, weights=Weights("sigma", column(_SIGMA), ""))
        return self.solution(problem, optimum, baseline_of(effective), Errors(1.0, True, _ERRORS))

    def residual_checks(self, evidence: Evidence) -> Iterable[Check]:
        """The residuals at the observed x hold the errors in x too, so they show nothing."""
        return ()

    def objective(self, problem: Problem, solution: Solution) -> Objective:
        return orthogonal_objective(problem, self.sigmas)

    def whitened(self, problem: Problem, solution: Solution) -> Floats:
        """At each row's nearest point, where the squares of the residuals add up to χ²."""
        at = solution.working
        held = {name: value for name, value in at.values.items() if name not in problem.free}
        posed = problem.with_sides(problem.model.left, at.curve)
        objective = orthogonal_objective(posed.with_parameters(fixed=held), self.sigmas)
        objective.cost(objective.point(at.values))
        loss = objective.loss
        nodes = [*jacobian_of(at.curve, at.free, loss.weight), loss.weight * loss.residual]
        values = problem.evaluator.evaluate(nodes, objective.moved, at.values)
        return np.vstack([at.root.T @ values[:-1], values[-1]])


def _refuse_shared_errors(problem: Problem, names: Iterable[str], values: Values) -> None:
    """Each row is moved on its own, so its x must not reach the value of another, as x[0] does in x - x[0]."""
    rows, nodes = problem.loaded, [problem.model.curve]
    curve = problem.evaluate(nodes, values)[0]
    for name, half in itertools.product(names, (0, 1)):
        gaps, chosen = np.diff(np.unique(rows[name])), np.arange(rows.count) % 2 == half
        moved = rows.with_columns({name: rows[name] + chosen * 0.4 * gaps.min(initial=np.ptp(rows[name]))})
        change = np.abs(changed(problem, rows=moved).evaluate(nodes, values)[0] - curve)
        if change[~chosen].max(initial=0.0) > 1e-3 * change[chosen].max(initial=0.0) + 1e-7 * np.ptp(curve):
            raise FormulaError(
                f"x_sigma is given for {name!r}, but the model function's value in one row depends on it in others.",
                "Put a number in place of x[0], x.max() and the like, or leave out x_sigma.",
            )


def _eased(problem: Problem, objective: OrthogonalObjective, start: Values) -> Floats | None:
    """Another start, from descents in which the errors in y shrink from the first scatter to their own size.

    Errors in x flatten the first curve. Precise rows above its crests cannot reach it, and may throw a descent far.
    """
    point, scatter = objective.point(start), float(np.sqrt(np.square(problem.residuals(start)).mean()))
    if not 10 <= scatter < math.inf:
        return None
    for power in range(min(int(math.log10(scatter)), _MOST_STAGES), 0, -1):
        softer = replace(objective, root_weight=objective.root_weight * 10.0**-power, refits=True)
        point = softer.minimise(point, 40, 1e-3).values
    return point


def _best_nearby(objective: OrthogonalObjective, minimum: Minimum) -> Minimum:
    """Where a row changes its minimum, χ² has a low ridge, and beyond it may be a slightly lower hollow."""
    p = len(objective.layout.free)
    for _ in range(_MOST_HOPS):
        before, objective.refits = minimum, True
        axes = pseudo_inverse_root(minimum.factor[:, :-1])[0].T[-_MOST_AXES:]  # Each is one standard error long.
        for hop in (*axes, *-axes):
            point = minimum.values.copy()
            point[:p] += hop
            found = objective.minimise(objective.clip(point), objective.patience)
            near = np.linalg.norm(minimum.factor[:p, :p] @ (found.values - minimum.values)[:p]) < 3
            if found.converged and near and found.cost < minimum.cost * (1 - 1e-7):
                minimum = found._replace(history=[*minimum.history, found.cost])
        if minimum is before:
            break
    return minimum


def _starts(problem: Problem, baseline: Baseline) -> list[Values]:
    """The optima when x is taken as exact."""
    if not problem.is_linear:
        if local := planned_optimum(problem, baseline) or local_optimum(problem, objective_of(problem), baseline)[1]:
            return [local.working.values]
        # Only near ties: a wave of high enough frequency passes close to any points, if they may move in x.
        found = starting_points(problem)[:3]
        sizes = [np.linalg.norm(problem.residuals(values)) for values in found]
        return [values for values, size in zip(found, sizes, strict=True) if size <= 1.05 * sizes[0]]
    objective = objective_of(problem)
    minimum, p = objective.minimise(objective.point({})), len(problem.free)
    if minimum.cost == math.inf:
        raise unbounded_design(problem, objective.named(minimum.values))
    if minimum.cost < 0.05 * baseline.tss:
        return [objective.named(minimum.values)]
    # In a loose cloud of points χ² can have a second minimum, and the first start may be on the ridge between.
    tilts = math.sqrt(minimum.cost) * pseudo_inverse_root(minimum.factor[:, :-1])[0].T[-_MOST_TILTS:]
    tilts = np.concatenate([tilts, 10 * tilts]) if problem.rows.count <= SAMPLE else tilts[-1:]
    return [problem.named(minimum.values[:p] + tilt) for tilt in (0.0, *tilts, *-tilts)]

"""Least absolute deviations and quantile regression: one linear programme, or for a curved model a run of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import apply
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.levenberg_marquardt import CONVERGED, OUT_OF_ITERATIONS
from piazzi.model.loss import Loss
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.simplex import best_vertex

_MOST_PROGRAMMES = 400
_SLOW = 6  # Programmes, after which a descent is taken to be in a bent valley.


class Vertex(NamedTuple):
    values: Values
    history: list[float]  # Of the check loss; the last is at `values`.
    converged: bool


def check_loss(residuals: Floats, quantile: float) -> float:
    total = float(np.maximum(quantile * residuals, (quantile - 1) * residuals).sum())
    return total if math.isfinite(total) else math.inf


def origin_of(problem: Problem) -> Values:
    """The point nearest to zero that the bounds allow."""
    if not problem.parameters.bounds:
        return dict.fromkeys(problem.free, 0.0)
    return problem.named(np.clip(0.0, *problem.limits))


def _moved(point: Floats, design: Floats, residuals: Floats, quantile: float, box: Floats, fence: Floats) -> Floats:
    """The best point of the linearised model in the box, with |fence·step| ≤ 1. Overwrites `design`."""
    if not len(point):
        return point
    if not (len(fence) or np.isfinite(box).any()):
        return point + best_vertex(design, residuals, quantile, fence, np.empty(0))
    unit = np.eye(len(point))
    walls = np.concatenate([-unit, unit, fence, -fence])
    room = np.concatenate([point - box[0], box[1] - point, np.ones(2 * len(fence))])
    step = best_vertex(design, residuals, quantile, walls[room < np.inf], room[room < np.inf])
    moved = np.clip(point + step, *box)
    for bound in box:  # A wall that stopped the step is met exactly.
        moved = np.where(np.abs(moved - bound) <= 1e-11 * np.abs(step), bound, moved)
    return moved


def linear_vertex(problem: Problem, quantile: float, emphasis: Floats | None = None) -> Vertex:
    """`emphasis` multiplies each row's loss."""
    values, box = origin_of(problem), problem.limits
    point, residuals = np.array(list(values.values())), problem.residuals(values)
    history = [check_loss(residuals, quantile)]
    while True:
        design, before = problem.jacobian(values), _typical(residuals)
        if emphasis is not None:
            design, residuals = design * emphasis, residuals * emphasis
        point = _moved(point, design, residuals, quantile, box, np.empty((0, len(point))))
        values = problem.named(point)
        residuals = problem.residuals(values)
        history.append(check_loss(residuals, quantile))
        # Residuals far smaller than those that the pivots began with were blurred by their rounding.
        if not before > 1e3 * _typical(residuals):
            return Vertex(values, history, True)


def _typical(residuals: Floats) -> float:
    sizes = np.abs(residuals[:: 1 + len(residuals) // 1000])
    sizes.sort()
    return sizes.item(len(sizes) * 3 // 4)


def curved_vertex(
    problem: Problem, quantile: float, start: Values, box: Floats | None = None, limit: int = _MOST_PROGRAMMES
) -> Vertex:
    """Linear programmes in a trust region, which converge quadratically to a vertex.

    Madsen (1975), J. Inst. Math. Appl. 16, 321-328. Where the minimum lies along a curved edge instead,
    a second programme corrects each step for the bend (Fletcher 1982), and Newton's method finishes.
    In a bent valley the linear parameters are solved for after each step, as in variable projection.
    """
    weight, model = problem.root_weight, problem.model
    box = problem.limits if box is None else box
    point = np.clip([start[name] for name in problem.free], *box)

    def curve_at(point: Floats) -> Floats:
        return problem.evaluate([weight * model.curve], problem.named(point))[0]

    left, curve = problem.evaluate([weight * model.left], start)[0], curve_at(point)
    history = [check_loss(left - curve, quantile)]
    radius = _typical(left - curve) * math.sqrt(len(left)) or history[0]
    last_held, linear = np.empty(0, dtype=np.int64), list[int]()
    for _ in range(min(limit, _MOST_PROGRAMMES)):
        design, residuals = problem.jacobian(problem.named(point)), left - curve
        if not (np.isfinite(design).all() and history[-1] < math.inf):
            break
        if len(history) == _SLOW:
            layout = objective_of(problem).layout
            linear = [problem.free.index(name) for name in layout.free[: layout.linear]]
        fence, noise = _fence(design), 2.0**-52 * float(np.abs(curve).sum() + _typical(residuals) * len(left))
        while True:
            if not radius > 1e-3 * noise / len(left):
                return Vertex(problem.named(point), history, True)
            trial = _moved(point, design.copy(), residuals, quantile, box, fence / radius)
            change, reach = (trial - point) @ design, float(np.abs(fence @ (trial - point)).max(initial=0.0))
            promised, trial_curve = _gain(residuals, change, quantile), curve_at(trial)
            gain = _gain(residuals, trial_curve - curve, quantile)
            if promised <= 2 * noise:
                return Vertex(problem.named(trial if gain > -noise else point), history, True)
            if -math.inf < gain < 0.75 * promised:
                second = _moved(point, design.copy(), left - trial_curve + change, quantile, box, fence / radius)
                second_curve = curve_at(second)
                if (better := _gain(residuals, second_curve - curve, quantile)) > gain:
                    trial, trial_curve, gain = second, second_curve, better
            if linear and -math.inf < gain < 0.75 * promised:
                third, basis = trial.copy(), problem.jacobian(problem.named(trial))[linear]
                if np.isfinite(basis).all():
                    unfenced = np.empty((0, len(linear)))
                    third[linear] = _moved(trial[linear], basis, left - trial_curve, quantile, box[:, linear], unfenced)
                    if (better := _gain(residuals, (third_curve := curve_at(third)) - curve, quantile)) > gain:
                        trial, trial_curve, gain = third, third_curve, better
            radius = 0.25 * reach if gain < 0.25 * promised else max(radius, 3 * reach * (gain > 0.75 * promised))
            if gain > 0:
                break
        held = np.flatnonzero(np.abs(residuals - change) <= 1e-9 * np.abs(change).max() + noise / len(left))
        point, curve = trial, trial_curve
        if len(held) < len(point) and np.array_equal(held, last_held):
            trial = _along_edge(problem, quantile, point, held, box)
            if _gain(left - curve, (trial_curve := curve_at(trial)) - curve, quantile) > -noise:
                point, curve = trial, trial_curve
        last_held = held
        history.append(check_loss(left - curve, quantile))
    return Vertex(problem.named(point), history, False)


def _along_edge(problem: Problem, quantile: float, point: Floats, held: Integers, box: Floats) -> Floats:
    """Newton's method for the least loss where the `held` rows keep no residual, and the others their signs.

    Hald and Madsen (1985), SIAM J. Numer. Anal. 22(1), 68-80. Second derivatives are differences of exact slopes.
    """
    moving = np.flatnonzero((box[0] < point) & (point < box[1]))
    p, k = len(moving), len(held)
    costs = np.where(problem.residuals(problem.named(point)) < 0, quantile - 1, quantile)
    costs[held] = 0.0
    best, least = point, math.inf
    for _ in range(8 if k < p else 0):
        residuals = problem.residuals(problem.named(point))
        design = problem.jacobian(problem.named(point))[moving]
        try:
            # Along these directions the curve moves by one unit each, and independently.
            axes = np.zeros((p, len(point)))
            axes[:, moving] = whiten = np.linalg.inv(_fence(design)).T
            design = whiten @ design
            if not np.isfinite(design).all():
                break
            costs[held] -= np.linalg.lstsq(design[:, held], design @ costs)[0]  # Lagrange's multipliers.
            nudge = 1e-3 * _typical(residuals)
            ends = [[problem.jacobian(problem.named(point + way * a)) @ costs for a in axes] for way in (nudge, -nudge)]
            bend = axes @ np.subtract(*np.array(ends)).T / (2 * nudge)
            system = np.block([[(bend + bend.T) / 2, design[:, held]], [design[:, held].T, np.zeros((k, k))]])
            step = np.linalg.solve(system, np.concatenate([-design @ costs, residuals[held]]))[:p]
        except np.linalg.LinAlgError:
            break
        if not (size := float(np.linalg.norm(step))) < least:
            break
        best = point = np.clip(point + step @ axes, *box)
        least = size / 2
    return best


def curved_vertices(problem: Problem, quantile: float, starts: list[Values]) -> list[Vertex]:
    """Where each start leads. One that is both slow and well behind is given up."""
    ends = [curved_vertex(problem, quantile, start, limit=25) for start in starts]
    least = min(end.history[-1] for end in ends)
    for i, end in enumerate(ends):
        if not end.converged and end.history[-1] <= 1.1 * least:
            further = curved_vertex(problem, quantile, end.values)
            ends[i] = further._replace(history=end.history + further.history[1:])
    return ends


def gain_between(problem: Problem, quantile: float, old: Values, new: Values) -> float:
    curve = problem.root_weight * problem.model.curve
    change = problem.evaluate([curve], new)[0] - problem.evaluate([curve], old)[0]
    return _gain(problem.residuals(old), change, quantile)


def lowest_vertex(problem: Problem, quantile: float, ends: list[Vertex], floor: float) -> Vertex:
    """The first of those with the least loss."""
    best = ends[0]
    for end in ends[1:]:
        margin = (1e-8 * _typical(problem.residuals(best.values)) + 8 * floor) * problem.rows.count
        gain = gain_between(problem, quantile, best.values, end.values)
        if gain > (margin if best.converged >= end.converged else -margin):
            best = end
    return best


def _fence(design: Floats) -> Floats:
    """F, where |F·step| is about the step's effect on the curve; a direction with none is still held in."""
    sizes = np.abs(design).max(axis=1) + 1e-300
    scaled = design / sizes[:, None]
    gram = scaled @ scaled.T
    return np.linalg.cholesky(gram + 1e-9 * np.diag(gram.diagonal() + 1)).T * sizes


def _gain(residuals: Floats, change: Floats, quantile: float) -> float:
    """The fall in the check loss, row by row, so that a wild residual cannot swamp it."""
    after = residuals - change
    gain = (
        np.where(residuals < 0, quantile - 1, quantile) @ change - np.abs(after[(after < 0) != (residuals < 0)]).sum()
    )
    return float(gain) if math.isfinite(gain) else -math.inf


@dataclass(eq=False)
class VertexObjective(Objective):
    """The check loss. Its kinks would stop a smooth descent, so it descends by linear programmes."""

    problem: Problem
    quantile: float

    patience = 5

    def descend(
        self, point: Floats, box: Floats, limit: int, tolerance: float, factor: Floats, history: Floats, outcome: Floats
    ) -> None:
        converged, p = True, len(self.layout.free)
        if limit and p:
            with np.errstate(all="ignore"):
                vertex = curved_vertex(
                    replace(self.problem, rows=self.rows), self.quantile, self.named(point), box, limit
                )
            point[:p], converged = list(vertex.values.values()), vertex.converged
        outcome[:] = self.sweep(point, factor), CONVERGED if converged else OUT_OF_ITERATIONS, 0, 0.0


def vertex_objective(problem: Problem, quantile: float, scale: float) -> VertexObjective:
    """Scaled to curve, on average, as the sum of squares does whose standard errors at this scale are its own.

    Koenker and Bassett (1982), Econometrica 50(6), 1577-1583.
    """
    model, weight = problem.model, problem.root_weight
    residual = weight * (model.left - model.curve)
    pull = 2 * scale / math.sqrt(quantile * (1 - quantile)) * (quantile - apply("lt", residual, 0))
    return VertexObjective.of(
        problem, Loss(model.curve, pull / (2 * weight), weight, pull * residual), problem=problem, quantile=quantile
    )

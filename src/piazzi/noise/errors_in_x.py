"""Known errors in the predictors: orthogonal distance regression.

With each predictor moved by z of its sigmas, χ² = Σ [((left - curve)/σ)² + |z|²] is minimised over the
parameters and every z. Boggs, Byrd and Schnabel (1987), SIAM J. Sci. Stat. Comput. 8(6), 1052-1078.

For a linearised curve the best z is known, and what remains is least squares in which a row's variance
is σ² + Σ (σx·∂curve/∂x)². That gives the covariance, and Gauss-Newton steps. Where those do not
close in quickly, ODRPACK's trust region goes first, and they check its answer and add the last digits.
"""

from __future__ import annotations

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError, FitError, FormulaError, PiazziError
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.problem import SAMPLE, Problem
from piazzi.solve.acceptance import is_sound, tolerated_share
from piazzi.solve.centred import Centred, by_name, centred_problem, limits_of, rows_in_memory, weighted_residuals
from piazzi.solve.covariance import covariance_at, pseudo_inverse_root
from piazzi.solve.least_squares import fit_least_squares, require_enough_rows
from piazzi.solve.nonlinear import starting_points
from piazzi.solve.objective import TOLERANCE, objective_of
from piazzi.solve.orthogonal import Distances, Position
from piazzi.solve.search.canonical import keeps_labelling
from piazzi.solve.solution import Solution

_MOST_CELLS = 50_000_000  # Rows × (parameters + predictors with errors). ODRPACK's workspace is several times that.
_MOST_TILTS = 2
_QUICK = 0.5  # The most that a step may be of the one before, for Gauss-Newton to be trusted alone.
_OUT_OF_DOMAIN = 1e100  # A misfit that makes ODRPACK shorten its step.
_fortran = threading.Lock()  # ODRPACK does not promise to be thread-safe.


class Descent(NamedTuple):
    end: Position
    history: list[float]
    converged: bool


def fit_orthogonal(problem: Problem) -> Solution:
    odrpack = _checked(problem)
    frame = centred_problem(problem)
    distances, plain = Distances(frame.problem), baseline_of(problem)
    with np.errstate(all="ignore"):
        starts = [Position(point, np.zeros_like(distances.observed)) for point in _starts(frame, plain)]
        quick = _without_odrpack(distances, starts[0]) if len(starts) == 1 else None
        ends = [quick] if quick else [_with_odrpack(odrpack, distances, start) for start in starts]
        least = min(history[-1] for _, history, _ in ends)
        end, history, converged = max((e for e in ends if e[1][-1] <= least * (1 + 1e-8)), key=lambda e: e[2])
        # A line that turns towards the vertical comes to rest only because χ² no longer changes.
        swing = np.linalg.norm(distances.misfits(Position(end.point, starts[0].shifts)))
        if not converged or (frame.linear and swing > 1e4 * math.sqrt(plain.tss + history[0]) > 0):
            raise FitError(
                "The fit with errors in x did not converge. The best curve may be vertical, or leave its domain.",
                "Check x_sigma, give values in `start`, or swap the roles of x and y.",
            )
        linearised = distances.linearised(end)
    solution = frame.solution(by_name(problem, end.point), baseline := baseline_of(linearised), linearised)
    return solution._replace(
        rss=history[-1],
        loglik=baseline.log_weight - 0.5 * (solution.nobs * math.log(2 * math.pi) + history[-1]),
        history=history,
        errors="absolute, from the given sigma and x_sigma",
    )


def _checked(problem: Problem) -> Any:
    rows_in_memory(problem, "A fit with x_sigma")
    require_enough_rows(problem, len(problem.free))
    for name in problem.x_sigmas:
        if name in problem.coding.levels:
            raise FormulaError(f"x_sigma names {name!r}, which is a category.", "Give it for numbers only.")
    cells = problem.rows.count * (len(problem.free) + len(problem.x_sigmas))
    if cells > _MOST_CELLS:
        cause = (
            f"With x_sigma, rows × (parameters + predictors with errors) is {cells:,}; the limit is {_MOST_CELLS:,}."
        )
        raise DataError(cause, "Fit a sample of the rows.")
    try:
        import odrpack
    except ImportError:
        raise PiazziError(
            "x_sigma needs the package odrpack.", "Install Piazzi's `odr` extra, or: pip install odrpack"
        ) from None
    return odrpack


def _starts(frame: Centred, baseline: Baseline) -> list[Floats]:
    """The optima when x is taken as exact."""
    problem = frame.problem._replace(x_sigmas={})
    if not frame.linear:
        if (local := _sound_optimum(problem, baseline)) is not None:
            return [local]
        # Only near ties: a wave of high enough frequency passes close to any points, if they may move in x.
        found = starting_points(problem)[:3]
        sizes = [np.linalg.norm(weighted_residuals(problem, values)) for values in found]
        kept = [values for values, size in zip(found, sizes, strict=True) if size <= 1.05 * sizes[0]]
        return [np.array([values[name] for name in problem.free]) for values in kept]
    fit_least_squares(frame.original._replace(x_sigmas={}))  # It names a row where the model is not finite.
    objective = objective_of(problem)
    minimum = objective.minimise(objective.clip(objective.point({})))
    point = minimum.values[: len(problem.free)]
    if minimum.cost < 0.05 * baseline.tss:
        return [point]
    # In a loose cloud of points χ² can have a second minimum, and the first start may be on the ridge between.
    root = pseudo_inverse_root(minimum.factor[:, :-1])[0]
    tilts = math.sqrt(minimum.cost) * root.T[-_MOST_TILTS:]
    tilts = np.concatenate([tilts, 10 * tilts]) if problem.rows.count <= SAMPLE else tilts[-1:]
    return [point, *np.clip(point + np.concatenate([tilts, -tilts]), *limits_of(problem))]


def _sound_optimum(problem: Problem, baseline: Baseline) -> Floats | None:
    """The optimum near the user's start, if it leaves no reason to search."""
    objective, start = objective_of(problem), problem.settings.start
    layout = objective.layout
    if not start or layout.rough or not start.keys() >= set(layout.free[layout.linear :]):
        return None
    local = objective.minimise(objective.clip(objective.point(start)), objective.patience())
    if not local.converged:
        return None
    curvature, values = covariance_at(objective, local), objective.named(local.values)
    sound = is_sound(problem, objective, local, curvature, baseline, tolerated_share(layout, problem.rows.count))
    return np.array([values[n] for n in problem.free]) if sound and keeps_labelling(objective, values, start) else None


def _by_odrpack(odrpack: Any, distances: Distances, start: Position) -> Position:
    """ODRPACK sees observations of zero with unit weights, and a parameter's unit is its effect on the misfit."""
    count, limits = distances.rows.count, distances.limits
    across = distances.slopes_in_x(start)
    effects = np.linalg.norm(distances.slopes(start) / np.sqrt(1 + (across * across).sum(axis=0)), axis=1)
    if not (len(effects) and np.isfinite(effects).all()):
        return start
    units = 1 / np.where(effects > 0, effects, 1.0)
    low, high = (limits - start.point) / units + 1

    def position(shifts: Floats, beta: Floats) -> Position:
        point = np.where(beta <= low, limits[0], np.where(beta >= high, limits[1], start.point + (beta - 1) * units))
        return Position(point, shifts.reshape(start.shifts.shape))

    def finite(values: Floats, otherwise: float) -> Floats:
        return np.where(np.abs(values) < _OUT_OF_DOMAIN, values, otherwise)

    with _fortran:
        result = odrpack.odr_fit(
            lambda z, beta: finite(distances.misfits(position(z, beta)), _OUT_OF_DOMAIN),
            start.shifts, np.zeros(count), np.ones(len(units)),
            jac_beta=lambda z, beta: finite(distances.slopes(position(z, beta)) * units[:, None], 0.0),
            jac_x=lambda z, beta: distances.slopes_in_x(position(z, beta)),
            bounds=(low, high) if distances.problem.settings.bounds else None,
            scale_beta=np.ones(len(units)), scale_delta=np.ones_like(start.shifts), ndigit=12,
            sstol=1e-13, partol=1e-13, maxit=500,
        )  # fmt: skip
    return position(result.delta, result.beta)


def _with_odrpack(odrpack: Any, distances: Distances, start: Position) -> Descent:
    end, history, size = _stepped(distances, _by_odrpack(odrpack, distances, start), 1.0)
    converged = size <= 1e-3 * max(math.sqrt(history[-1] / distances.rows.count), 1.0) < math.inf
    return Descent(end, [distances.gauss_newton(start).chi_squared, *history], converged)


def _without_odrpack(distances: Distances, start: Position) -> Descent | None:
    """Steps that keep halving stay near their start. They cannot leave a bound, so none may be met."""
    end, history, size = _stepped(distances, start, _QUICK)
    arrived = size <= TOLERANCE * math.sqrt(history[-1]) < math.inf and distances.inside(end).all()
    return Descent(end, history, True) if arrived else None


def _stepped(distances: Distances, at: Position, ratio: float) -> tuple[Position, list[float], float]:
    """Gauss-Newton, while each step is less than `ratio` of the one before. Gives the size of the step left.

    χ² stops telling points apart at half of the digits, so the last steps are judged by their size.
    """
    step = distances.gauss_newton(at)
    history = [step.chi_squared]
    for _ in range(100):
        if step.size <= 1e-14 * math.sqrt(step.chi_squared):
            break
        ahead = distances.gauss_newton(step.end)
        if not (ahead.size < ratio * step.size and ahead.chi_squared <= history[-1] * (1 + 1e-9) + 1e-18):
            break
        at, step = step.end, ahead
        history.append(step.chi_squared)
    return at, history, step.size

"""Known errors in the predictors: orthogonal distance regression, by ODRPACK.

With each predictor moved by z of its sigmas, χ² = Σ [((left - curve)/σ)² + |z|²] is minimised over the
parameters and every z. Boggs, Byrd and Schnabel (1987), SIAM J. Sci. Stat. Comput. 8(6), 1052-1078.

For a linearised curve the best z is known, and what remains is least squares in which a row's variance
is σ² + Σ (σx·∂curve/∂x)². That gives the covariance, the last digits, and a check of ODRPACK's answer.
"""

from __future__ import annotations

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.cleaning import Spread
from piazzi.errors import DataError, FitError, FormulaError, PiazziError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, column
from piazzi.formula.model import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.solve.baseline import Baseline, baseline_of
from piazzi.solve.curvature import pseudo_inverse_root
from piazzi.solve.frame import (
    Frame,
    by_name,
    evaluate_at,
    frame_of,
    limits_of,
    rows_in_memory,
    slopes_of,
    weighted_residuals,
)
from piazzi.solve.least_squares import fit_least_squares, require_enough_rows
from piazzi.solve.nonlinear import starting_points
from piazzi.solve.problem import SAMPLE, Problem
from piazzi.solve.solution import Solution
from piazzi.solve.surface import surface_of

_EFFECTIVE = HIDDEN + "effective sigma"
_MOST_CELLS = 50_000_000  # Rows × (parameters + predictors with errors). ODRPACK's workspace is several times that.
_MOST_TILTS = 2
_OUT_OF_DOMAIN = 1e100  # A misfit that makes ODRPACK shorten its step.
_fortran = threading.Lock()  # ODRPACK does not promise to be thread-safe.


class Position(NamedTuple):
    point: Floats  # The free parameters.
    shifts: Floats  # z, (predictors with errors, rows).


class Distances:
    """The misfit (curve - left)/σ of each row once its predictors are moved, and its derivatives."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows, self.names = problem, rows_in_memory(problem), tuple(problem.x_spreads)
        spreads = evaluate([problem.root_weight, *(s.node for s in problem.x_spreads.values())], self.rows)
        self.weight, self.sigmas = spreads[0], spreads[1:]
        self.observed = np.array([self.rows[name] for name in self.names])
        self.gap = problem.model.curve - problem.model.left
        self.by_parameter = slopes_of(self.gap, problem.free, ONE)
        self.by_predictor = gradient(self.gap, [column(name) for name in self.names])

    def moved(self, shifts: Floats) -> Problem:
        columns = dict(zip(self.names, self.observed + self.sigmas * shifts, strict=True))
        return self.problem._replace(rows=self.rows.with_columns(columns))

    def misfits(self, at: Position) -> Floats:
        misfits = self.weight * evaluate_at(self.moved(at.shifts), [self.gap], by_name(self.problem, at.point))[0]
        # x + σx·z is rounded, which matters where x is far from zero.
        lost = at.shifts - ((self.observed + self.sigmas * at.shifts) - self.observed) / self.sigmas
        if np.abs(lost).max() > 1e-12 and self.problem.model.blackbox is None:
            misfits += (self.slopes_in_x(at) * lost).sum(axis=0)
        return misfits

    def slopes(self, at: Position) -> Floats:
        return self.weight * evaluate_at(
            self.moved(at.shifts), self.by_parameter, by_name(self.problem, at.point), slopes=True
        )

    def slopes_in_x(self, at: Position) -> Floats:
        if self.problem.model.blackbox is None:
            slopes = (
                self.weight
                * self.sigmas
                * evaluate_at(self.moved(at.shifts), self.by_predictor, by_name(self.problem, at.point))
            )
        else:
            ends = [
                [self.misfits(Position(at.point, at.shifts + way * nudge)) for way in (1, -1)]
                for nudge in 1e-3 * np.eye(len(self.names))[:, :, None]
            ]
            slopes = np.array([(above - below) / 2e-3 for above, below in ends])
        return np.where(np.isfinite(slopes), slopes, 0.0)  # At the edge of the domain, such as √x at 0, x stays.

    def chi_squared(self, at: Position) -> float:
        total = float((self.misfits(at) ** 2).sum() + (at.shifts**2).sum())
        return total if math.isfinite(total) else math.inf

    def gauss_newton(self, at: Position) -> tuple[Position, float]:
        """The next position, and how far that is in standard errors. Parameters at a bound stay there."""
        across, limits = self.slopes_in_x(at), limits_of(self.problem)
        roots = 1 / np.sqrt(1 + (across * across).sum(axis=0))
        residuals = roots * ((across * at.shifts).sum(axis=0) - self.misfits(at))
        design = roots * self.slopes(at) * ((limits[0] < at.point) & (at.point < limits[1]))[:, None]
        if not (np.isfinite(design).all() and np.isfinite(residuals).all()):
            return at, math.inf
        units = 1 / (np.abs(design).max(axis=1) + 1e-300)
        step = units * np.linalg.lstsq(design.T * units, residuals, rcond=1e-12)[0]
        change = step @ design
        shifts = across * roots * (residuals - change)
        size = math.hypot(float(np.linalg.norm(change)), float(np.linalg.norm(shifts - at.shifts)))
        return Position(np.clip(at.point + step, *limits), shifts), size

    def linearised(self, at: Position) -> Problem:
        """The least-squares problem with the same curvature."""
        moved, sigma = self.moved(at.shifts), np.sqrt(1 + (self.slopes_in_x(at) ** 2).sum(axis=0)) / self.weight
        rows: Rows = rows_in_memory(moved).with_columns({_EFFECTIVE: sigma})
        return moved._replace(rows=rows, spread=Spread("sigma", column(_EFFECTIVE), ""), x_spreads={})


def fit_orthogonal(problem: Problem) -> Solution:
    odrpack = _checked(problem)
    frame = frame_of(problem)
    distances, plain = Distances(frame.problem), baseline_of(problem)
    with np.errstate(all="ignore"):
        starts = [Position(point, np.zeros_like(distances.observed)) for point in _starts(frame, plain)]
        ends = [_finished(distances, _by_odrpack(odrpack, distances, start), start) for start in starts]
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
    for name in problem.x_spreads:
        if name in problem.coding.levels:
            raise FormulaError(f"x_sigma names {name!r}, which is a category.", "Give it for numbers only.")
    cells = problem.rows.count * (len(problem.free) + len(problem.x_spreads))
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


def _starts(frame: Frame, baseline: Baseline) -> list[Floats]:
    """The optima when x is taken as exact."""
    problem = frame.problem._replace(x_spreads={})
    if not frame.linear:
        # Only near ties: a wave of high enough frequency passes close to any points, if they may move in x.
        found = starting_points(problem)[:3]
        sizes = [np.linalg.norm(weighted_residuals(problem, values)) for values in found]
        kept = [values for values, size in zip(found, sizes, strict=True) if size <= 1.05 * sizes[0]]
        return [np.array([values[name] for name in problem.free]) for values in kept]
    fit_least_squares(frame.original._replace(x_spreads={}))  # It names a row where the model is not finite.
    surface = surface_of(problem)
    minimum = surface.minimum(surface.clip(surface.point({})))
    point = minimum.values[: len(problem.free)]
    if minimum.objective < 0.05 * baseline.tss:
        return [point]
    # In a loose cloud of points χ² can have a second minimum, and the first start may be on the ridge between.
    root = pseudo_inverse_root(minimum.factor[:, :-1])[0]
    tilts = math.sqrt(minimum.objective) * root.T[-_MOST_TILTS:]
    tilts = np.concatenate([tilts, 10 * tilts]) if problem.rows.count <= SAMPLE else tilts[-1:]
    return [point, *np.clip(point + np.concatenate([tilts, -tilts]), *limits_of(problem))]


def _by_odrpack(odrpack: Any, distances: Distances, start: Position) -> Position:
    """ODRPACK sees observations of zero with unit weights, and a parameter's unit is its effect on the misfit."""
    count, limits = distances.rows.count, limits_of(distances.problem)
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


def _finished(distances: Distances, at: Position, start: Position) -> tuple[Position, list[float], bool]:
    """χ² stops telling points apart at half of the digits, so the last steps are judged by their size."""
    history = [distances.chi_squared(start), distances.chi_squared(at)]
    ahead, size = distances.gauss_newton(at)
    for _ in range(100):
        further, next_size = distances.gauss_newton(ahead)
        objective = distances.chi_squared(ahead)
        if not (next_size < size and objective <= history[-1] * (1 + 1e-9) + 1e-18):
            break
        at, ahead, size = ahead, further, next_size
        history.append(objective)
    return at, history, size <= 1e-3 * max(math.sqrt(history[-1] / distances.rows.count), 1.0) < math.inf

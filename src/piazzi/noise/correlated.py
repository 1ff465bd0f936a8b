"""Normal errors that are correlated: generalised least squares, and its form for a known covariance."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.kernels.qr import invert_factor
from piazzi.kernels.rows import Rows
from piazzi.model.baseline import Baseline, is_rounding
from piazzi.model.correlation import MATRIX, Triangular, Whitener
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.noise.assumptions.residuals import residuals_of
from piazzi.noise.evidence import Check, Evidence
from piazzi.noise.normal import Normal, normal_checks
from piazzi.noise.resampling import Influence, Resampler
from piazzi.solve.centred import centred_problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.general import believed_starts, least_squares_starts
from piazzi.solve.least_squares import least_squares
from piazzi.solve.nonlinear import best_optimum
from piazzi.solve.objective import Objective, layout_of
from piazzi.solve.optimum import Coordinates, Optimum
from piazzi.solve.solution import Solution
from piazzi.solve.whitened import WhitenedObjective

Figures = Mapping[str, float]
_MOST_STARTS, _MOST_TURNS = 4, 100
_SETTLED = 1e-10  # Of a correlation.


class TangentFit(NamedTuple):
    """The likeliest correlation for the model's tangent plane at a point, and least squares on that plane."""

    figures: Figures  # What was estimated of the correlation.
    factor: Floats  # R of the whitened Jacobian, along the columns of the point's root, and the residual.
    shape: Floats  # The inverse of the Jacobian's part.
    tss: float  # Whitened, about the generalised mean.
    log_determinant: float  # Of the correlation matrix.
    doubt: tuple[Floats, float, float] | None = None  # The slopes of RᵀR and of that, and the estimate's variance.

    @classmethod
    def of(cls, figures: Figures, factor: Floats, *rest: Any) -> TangentFit:
        shape = np.empty((len(factor) - 1,) * 2)
        invert_factor(np.ascontiguousarray(factor), shape, np.empty(len(shape)))
        return cls(figures, factor, shape, *rest)


@lru_cache(maxsize=256)
def tangent_nodes(left: Node, curve: Node, weight: Node, free: Names) -> tuple[Node, ...]:
    return (*jacobian_of(curve, free, weight), weight * (left - curve), weight, left)


def tangent_columns(problem: Problem, at: Coordinates, rows: Rows, centre: float | None) -> tuple[Floats, float]:
    """Weighted: the Jacobian times the root, the residual, 1, and the left side less a centre, which is given too."""
    nodes = tangent_nodes(problem.model.left, at.curve, problem.root_weight, at.free)
    values, (p, rank) = problem.evaluator.evaluate(nodes, rows, at.values), at.root.shape
    centre = float(values[-1, 0]) if centre is None else centre
    values[-1] -= centre
    values[-1] *= values[-2]
    values[p - rank : p] = at.root.T.dot(values[:p])
    return values[p - rank :], centre


class Correlated(Normal):
    """`sigma` or `weights` still gives each row's own variance. A subclass gives `whitener` and `tangent`."""

    takes: ClassVar[Names] = ("sigma", "weights", "bounds")
    streams = batches = quadratic = rankable = has_scores = False
    correlated = True

    def whitener(self, rows: Rows, figures: Figures) -> Whitener:
        raise NotImplementedError

    def tangent(self, problem: Problem, at: Coordinates, exact: bool) -> TangentFit:
        """`exact` says that the residuals are only rounding."""
        raise NotImplementedError

    def described(self, problem: Problem, optimum: Optimum, baseline: Baseline, tangent: TangentFit) -> Solution:
        return self.solution(problem, optimum, baseline)

    def solve(self, problem: Problem, baseline: Baseline) -> Solution:
        linear = problem.is_linear and not problem.parameters.bounds
        optimum, tangent = self._linear(problem, baseline) if linear else self._nonlinear(problem, baseline)
        whitened = baseline._replace(tss=tangent.tss, log_weight=baseline.log_weight - tangent.log_determinant / 2)
        return self.described(problem, optimum, whitened, tangent)

    def _linear(self, problem: Problem, baseline: Baseline) -> tuple[Optimum, TangentFit]:
        """One step from least squares, in whose coordinates the design is orthonormal, so that no digit is lost."""
        plain = least_squares(problem, baseline)
        tangent = self.tangent(problem, plain.working, is_rounding(plain.cost, baseline.size))
        shape = tangent.shape
        step, cost = shape.dot(tangent.factor[:-1, -1]), tangent.factor.item(-1, -1) ** 2
        user, working = _moved(plain.user, step, shape), _moved(plain.working, step, shape)
        return Optimum(user, working, cost, (cost,), *plain[4:]), tangent

    def _nonlinear(self, problem: Problem, baseline: Baseline) -> tuple[Optimum, TangentFit]:
        """Least squares proposes starts, and the likelihood judges where they lead."""
        centred = centred_problem(problem)
        moved = centred.problem
        ends = [self._settled(moved, baseline, start) for start in self._starts(moved, baseline)]
        ends.sort(key=lambda end: end[0])
        objective = self._objective(moved, ends[0][1])
        for _ in range(_MOST_STARTS):  # Placing a break anew may change the correlation.
            optimum = best_optimum(moved, objective, [values for _, _, values in ends])
            tangent = self.tangent(moved, optimum.working, is_rounding(optimum.cost, baseline.size))
            if _agree(tangent.figures, ends[0][1], 1e3 * max(_SETTLED, moved.evaluator.precision)):
                break
            ends[0] = self._settled(moved, baseline, optimum.working.values)
            objective = self._objective(moved, ends[0][1])
        return centred.for_user(optimum), tangent

    def _starts(self, problem: Problem, baseline: Baseline) -> list[Values]:
        nonlinear = layout_of(self.loss(problem, problem.model.curve), problem.free, ()).nonlinear
        if not problem.parameters.start.keys() >= set(nonlinear):
            return least_squares_starts(problem)[:_MOST_STARTS] or believed_starts(problem)
        with contextlib.suppress(FitError):  # Least squares may have no optimum where this has one.
            return [least_squares(problem, baseline).user.values]
        return believed_starts(problem)

    def _settled(self, problem: Problem, baseline: Baseline, values: Values) -> tuple[float, Figures, Values]:
        """Descents take turns with the correlation. Gives -2·log-likelihood, but for a constant, and where that is."""
        figures: Figures = {}
        for _ in range(_MOST_TURNS):
            objective = self._objective(problem, figures)
            minimum = objective.minimise(objective.point(values), 300)
            if not (minimum.cost < math.inf and np.isfinite(minimum.factor).all()):
                return math.inf, figures, values
            values, at = objective.named(minimum.values), covariance_at(objective, minimum).working
            tangent = self.tangent(problem, at, is_rounding(minimum.cost, baseline.size))
            before, figures = figures, tangent.figures
            if _agree(figures, before, max(_SETTLED, problem.evaluator.precision)):
                break
            if before and not minimum.converged:
                break
        misfit = minimum.cost if problem.known_scale else baseline.nobs * math.log(max(minimum.cost, 1e-300))
        return misfit + tangent.log_determinant, figures, values

    def _objective(self, problem: Problem, figures: Figures) -> Objective:
        over = partial(self.whitener, figures=figures)
        return WhitenedObjective.of(
            problem, whitener=over(problem.loaded), count=problem.rows.count, whitener_over=over
        )

    def objective(self, problem: Problem, solution: Solution) -> Objective:
        problem.rows.check_unchanged()
        return self._objective(problem, solution.figures)

    def cost_name(self, problem: Problem) -> str:
        return "χ²" if problem.known_scale else "whitened sum of squares"

    def residual_checks(self, evidence: Evidence) -> Iterable[Check]:
        """On the whitened residuals of the first rows, which are independent if the correlation is right."""
        if (run := residuals_of(evidence, consecutive=True)) is None:
            return ()
        whiten = self.whitener(evidence.problem.rows.head, evidence.figures).whiten
        return normal_checks(
            evidence, run._replace(values=whiten(run.values), design=whiten(run.design[0])[None]), True
        )

    def whitened(self, problem: Problem, solution: Solution) -> Floats:
        columns = tangent_columns(problem, solution.working, problem.loaded, None)[0][:-2]
        return self.whitener(problem.loaded, solution.figures).whiten(columns)

    def draws(self, problem: Problem, solution: Solution, rows: Influence, root_weight: Floats) -> Resampler:
        white = self.resampler(solution, rows, np.ones(len(root_weight)))
        colour = self.whitener(problem.loaded, solution.figures).colour
        return white._replace(draw=lambda random, stretches: colour(white.draw(random, stretches)) / root_weight)


def _moved(at: Coordinates, step: Floats, shape: Floats) -> Coordinates:
    """By a step along the columns of its root, which is then multiplied by `shape`."""
    values = dict(at.values)
    for name, change in zip(at.free, at.root.dot(step).tolist(), strict=True):
        values[name] += change
    return Coordinates(at.curve, values, *at[2:]).with_root(at.root.dot(shape))


def _agree(found: Figures, before: Figures, tolerance: float) -> bool:
    return all(abs(value - before.get(name, math.inf)) <= tolerance for name, value in found.items())


@dataclass(frozen=True)
class KnownCovariance(Correlated):
    """The matrix's diagonal is the problem's `sigma`, and the rest is here. A saved fit has none."""

    correlations: Floats | None = field(default=None, compare=False, repr=False)
    _factored: dict[bytes, Triangular] = field(default_factory=dict, compare=False, repr=False)  # The last one.

    chosen_by = (MATRIX,)
    takes: ClassVar[Names] = ("sigma", "bounds")

    def validate(self, problem: Problem) -> None:
        self.whitener(problem.loaded, {})

    def whitener(self, rows: Rows, figures: Figures) -> Triangular:
        if self.correlations is None:
            raise DataError("A saved fit does not hold its covariance matrix.", "Fit the data with pz.fit.")
        if (found := self._factored.get(key := rows.number(np.arange(rows.count)).tobytes())) is None:
            self._factored.clear()
            found = self._factored[key] = Triangular.over(rows, self.correlations)
        return found

    def tangent(self, problem: Problem, at: Coordinates, exact: bool) -> TangentFit:
        whitener = self.whitener(problem.loaded, {})
        white = whitener.whiten(tangent_columns(problem, at, problem.loaded, None)[0])
        white = np.pad(white, ((0, 0), (0, 2)))  # The factors are then square, however few the rows.
        factor, mean = (np.asarray(np.linalg.qr(part.T, mode="r")) for part in (white[:-2], white[-2:]))
        return TangentFit.of({}, factor, float(mean[1, 1] ** 2), whitener.log_determinant)

    def described(self, problem: Problem, optimum: Optimum, baseline: Baseline, tangent: TangentFit) -> Solution:
        return replace(self.solution(problem, optimum, baseline), errors="absolute, from the given covariance matrix")

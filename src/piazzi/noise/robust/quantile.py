"""Quantile regression, and least absolute deviations as the maximum likelihood of Laplace errors."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from piazzi.errors import FormulaError
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.noise.resampling import Influence, Resampler, wild_resampler
from piazzi.noise.robust.losses import median_scale
from piazzi.noise.robust.outliers import drawn_to_outliers, row_findings
from piazzi.noise.robust.reweighting import pulled_in
from piazzi.noise.robust.robust import Examined, Robust, examined, no_convergence, without_rounding
from piazzi.noise.robust.starts import curved_starts
from piazzi.noise.robust.uncertainty import quantile_errors
from piazzi.solve.centred import Centred
from piazzi.solve.least_absolute import check_loss, curved_vertices, linear_vertex, lowest_vertex, vertex_objective
from piazzi.solve.objective import Objective
from piazzi.solve.solution import Solution, solution_at

_FEW_BEYOND = 20  # Rows beyond the quantile, for each parameter.


class Quantile(Robust):
    chosen_by: ClassVar[Names] = ("quantile",)

    @property
    def quantile(self) -> float:
        return 0.5 if self.options.quantile is None else float(self.options.quantile)

    def has_rough_errors(self, problem: Problem) -> bool:
        beyond = problem.rows.count * min(self.quantile, 1 - self.quantile)
        return self.quantile != 0.5 and beyond < _FEW_BEYOND * len(problem.free)

    def solve_centred(self, centred: Centred, baseline: Baseline, floor: float) -> Solution:
        problem, quantile, count = centred.problem, self.quantile, centred.problem.rows.count
        found, history = self._least(problem, floor)
        raw = problem.residuals(found.values)
        residuals = without_rounding(problem, raw, floor)
        optimum, errors = quantile_errors(problem, found.optimum_at(centred, found.values), quantile, residuals)

        # The asymmetric Laplace density is τ(1 - τ)/b·exp(-ρ(r)/b); with sigma, its standard deviation is 1.
        loss, skew = check_loss(raw, quantile) if residuals.any() else 0.0, quantile * (1 - quantile)
        b = skew / math.sqrt(1 - 2 * skew) if problem.known_scale else loss / count
        loglik = count * math.log(skew / b) - loss / b if b > 0 else math.inf
        middle = 0.0 if quantile == 0.5 else float(np.median(residuals))
        deviations = without_rounding(problem, residuals - middle, floor) if middle else residuals
        spread = median_scale(deviations, int(optimum.effective))
        history = [*history[: -1 if math.isclose(history[-1], loss, abs_tol=64 * floor * count) else None], loss]
        if self.options.quantile is None:
            history, figures = [2 * value for value in history], {"scale": 2 * b, "absolute_deviation": 2 * loss}
        else:
            figures = {"scale": 1.0 if problem.known_scale else spread, "check_loss": loss}
        optimum = optimum._replace(history=history, findings=found.rivals + optimum.findings)
        findings = row_findings(problem, optimum, residuals, deviations, spread, errors.scale == 0, quantile == 0.5)
        return solution_at(
            centred.original, optimum, baseline, errors, optimum.cost, baseline.log_weight + loglik,
            scales=not problem.known_scale, findings=findings, figures=figures,
        )  # fmt: skip

    def _least(self, problem: Problem, floor: float) -> tuple[Examined, list[float]]:
        if problem.is_linear:
            vertex = linear_vertex(problem, self.quantile)
            return Examined(vertex.values), vertex.history
        resistant, plain = curved_starts(problem, floor)
        ends = curved_vertices(problem, self.quantile, [resistant.values, *plain])
        vertex = lowest_vertex(problem, self.quantile, ends, floor)
        found, residuals = Examined(vertex.values), problem.residuals(vertex.values)
        if (spread := median_scale(residuals, len(problem.free))) > floor:
            objective = self._objective(problem, vertex.values, spread)
            found = examined(problem, objective, vertex.values, [end.values for end in ends if end.converged], spread)
        elif not vertex.converged:
            raise no_convergence()
        drawn = drawn_to_outliers(problem, residuals, resistant) if self.quantile == 0.5 else ()
        return found._replace(rivals=found.rivals + drawn), vertex.history

    def objective(self, problem: Problem, solution: Solution) -> Objective | None:
        return self._objective(problem, solution.user.values, solution.scale) if solution.scale > 0 else None

    def _objective(self, problem: Problem, values: Values, scale: float) -> Objective:
        return vertex_objective(pulled_in(problem, values, problem.residuals(values), scale), self.quantile, scale)

    def resampler(self, solution: Solution, rows: Influence, root_weight: Floats) -> Resampler:
        # The fit passes through some rows, whose errors are not really zero.
        quantile, sparsity = self.quantile, solution.scale / math.sqrt(self.quantile * (1 - self.quantile))
        lift = rows.leverage * sparsity * np.where(rows.residual < 0, 1 - quantile, quantile) / root_weight
        sizes = np.minimum(np.abs(rows.residual), 1e3 * sparsity / root_weight) + lift
        return wild_resampler(solution, rows.fitted, sizes, quantile)

    def reading_reach(self, solution: Solution, critical: float) -> float:
        raise FormulaError(
            "Quantile regression assumes no distribution for a new reading.",
            'Use kind="confidence", or fit a low and a high quantile, such as 0.025 and 0.975.',
        )


class Laplace(Quantile):
    chosen_by = ('family="laplace"', 'loss="absolute"')

    @property
    def name(self) -> str:
        return self.chosen_by[self.options.family != "laplace"]

    def reading_reach(self, solution: Solution, critical: float) -> float:
        from scipy import special

        if self.options.quantile is not None:
            return super().reading_reach(solution, critical)
        return -float(special.log_ndtr(-critical) + math.log(2)) * solution.noise_scale

    def reading_deviation(self, solution: Solution, mean: Floats) -> float:
        return math.sqrt(2) * solution.noise_scale

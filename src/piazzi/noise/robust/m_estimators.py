"""The smooth robust losses: Huber's, Tukey's bisquare, and the likelihood of Student's t."""

from __future__ import annotations

import math

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE
from piazzi.model.baseline import Baseline
from piazzi.model.domain import refuse_not_finite
from piazzi.model.problem import Problem
from piazzi.noise.robust.losses import BISQUARE, HUBER, Rho, median_scale, psi_of, student_loglik
from piazzi.noise.robust.outliers import drawn_to_outliers, far_rows, row_findings
from piazzi.noise.robust.reweighting import Settled, inliers, minimise_at_scale, objective_near, settle, unsettled
from piazzi.noise.robust.robust import Examined, Robust, examined, no_convergence, without_rounding
from piazzi.noise.robust.starts import curved_starts, linear_start
from piazzi.noise.robust.uncertainty import huber_factor
from piazzi.solve.centred import Centred
from piazzi.solve.least_absolute import gain_between, linear_vertex
from piazzi.solve.nonlinear import best_optimum
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.optimum import Optimum
from piazzi.solve.solution import Errors, Solution, solution_at

_EFFICIENCY = 0.95  # Of the Huber and bisquare losses, under normal errors.
_UNDUE = 1.5  # Outliers that shrink a standard error by more than this do so by their leverage.
_ALIKE = 0.1

Uncertain = tuple[Optimum, Errors]


class MEstimator(Robust):
    @property
    def rho(self) -> Rho:
        raise NotImplementedError

    def solve_centred(self, centred: Centred, baseline: Baseline, floor: float) -> Solution:
        problem, starts = centred.problem, self.starts(centred.problem, floor)
        ends = [self.minimised(problem, start, floor) for start in starts]
        fit = ends[0] if len(ends) == 1 else self._best(problem, ends)
        found = Examined(fit.values)
        if not problem.is_linear and fit.scale > 0:
            objective = objective_near(problem, self.rho, fit.scale, fit.values, fit.residuals)
            found = examined(problem, objective, fit.values, [end.values for end in ends if end.converged], fit.scale)
            moved = unsettled(problem, found.values, fit.scale)._replace(history=fit.history, converged=True)
            same = np.abs(moved.residuals - fit.residuals).max() <= 1e-6 * fit.scale
            fit = moved if same and fit.converged else self.minimised(problem, moved, floor)
        if not fit.converged:
            raise no_convergence()
        drawn = () if problem.is_linear else drawn_to_outliers(problem, fit.residuals, starts[0])
        return self.conclude(centred, baseline, fit, found._replace(rivals=found.rivals + drawn), floor)

    def starts(self, problem: Problem, floor: float) -> list[Settled]:
        if problem.is_linear:
            starts = self.linear_starts(problem, floor)
        else:
            resistant, plain = curved_starts(problem, floor)
            starts = [resistant, *(unsettled(problem, values) for values in plain)]
        # From above, so that a scale of zero is reached only where there is no other.
        starts = _finite(problem, starts)
        medians = [median_scale(start.residuals, len(problem.free)) for start in starts]
        return [
            start._replace(scale=median if median > 1e3 * floor else float(np.abs(start.residuals).mean()))
            for start, median in zip(starts, medians, strict=True)
        ]

    def linear_starts(self, problem: Problem, floor: float) -> list[Settled]:
        objective = objective_of(problem.sampled(max(SAMPLE, 50 * len(problem.free))))
        return [unsettled(problem, objective.named(objective.minimise(objective.point({})).values))]

    def minimised(self, problem: Problem, start: Settled, floor: float) -> Settled:
        if not problem.known_scale:
            return settle(problem, self.rho, start, floor)
        scale = start.scale if self.rho != BISQUARE else 1.0
        while scale > 10:  # A start that is many sigmas out comes in by stages.
            start, scale = minimise_at_scale(problem, self.rho, start, scale, 1e-3, 100), scale / 10
        return minimise_at_scale(problem, self.rho, start, 1.0, 1e-12, 1000)

    def misfits(self, problem: Problem, ends: list[Settled]) -> list[float]:
        """What the minima from several starts are ranked by."""
        raise NotImplementedError

    def _best(self, problem: Problem, ends: list[Settled]) -> Settled:
        if exact := [end for end in ends if end.scale == 0]:
            return exact[0]
        misfits = self.misfits(problem, ends)
        tied = [end for end, misfit in zip(ends, misfits, strict=True) if not misfit > min(misfits) + 1e-4]
        return max(tied, key=lambda end: end.converged)

    def conclude(self, centred: Centred, baseline: Baseline, fit: Settled, found: Examined, floor: float) -> Solution:
        problem, whole = centred.problem, found.optimum_at(centred, fit.values)
        count, rank, residuals = (
            problem.rows.count,
            int(whole.effective),
            without_rounding(problem, fit.residuals, floor),
        )
        if fit.scale == 0 and (residuals == 0).sum() <= rank < count:
            raise DataError(
                f"Too few rows: with {count:,} rows and {rank:,} parameters, the robust scale shrinks to zero "
                "as the curve passes through some of them.",
                f"Add data, give `sigma`, or {'raise `df`' if 'df' in self.takes else 'use a simpler model'}.",
            )
        spread = self.spread(problem, fit, residuals, rank)
        optimum, errors = whole, self.errors(problem, fit.residuals, fit.scale, rank)
        kept = self.informative(problem, fit, residuals, spread, floor)
        if kept is not None and not kept.all():  # A row that the fit ignores tells nothing, however great its leverage.
            if 2 * kept.sum() < count and problem.known_scale:
                raise FitError(
                    f"Most rows lie more than {self.rho.tuning} sigma from the best curve, so the loss ignores them.",
                    "Check the model and sigma, or use `weights` to have the scale estimated.",
                )
            rest = found.optimum_at(centred, fit.values, problem.on_rows(kept))
            fewer = self.errors(problem, fit.residuals[kept], fit.scale, rest.effective)
            optimum, errors = self.preferred(problem, (whole, errors), (rest, fewer), int(kept.sum()))
        optimum = optimum._replace(history=fit.history or [0.0], findings=found.rivals + optimum.findings)
        return solution_at(
            centred.original, optimum, baseline, errors, whole.cost, baseline.log_weight + self.loglik(fit),
            scales=not problem.known_scale, figures={"scale": fit.scale},
            findings=row_findings(problem, optimum, residuals, residuals, spread, errors.scale == 0),
        )  # fmt: skip

    def spread(self, problem: Problem, fit: Settled, residuals: Floats, rank: int) -> float:
        """The standard deviation of the rows that are not outliers."""
        return median_scale(residuals, rank) if problem.known_scale else fit.scale

    def errors(self, problem: Problem, residuals: Floats, scale: float, rank: float) -> Errors:
        if problem.known_scale:
            words = "absolute, from the given sigma, for an M-estimate under normal errors"
            return Errors(scale / math.sqrt(_EFFICIENCY), True, words)
        factor = (
            math.nan if len(residuals) <= rank else huber_factor(self.rho, residuals / scale, rank) if scale else 0.0
        )
        return Errors(scale * factor, False, "Huber's, for an M-estimate")

    def informative(
        self, problem: Problem, fit: Settled, residuals: Floats, spread: float, floor: float
    ) -> np.ndarray | None:
        """The rows that the fit heeds, if it can ignore some."""
        return None

    def preferred(self, problem: Problem, whole: Uncertain, rest: Uncertain, kept: int) -> Uncertain:
        """The errors from all the rows, or those from the `kept` ones."""
        return whole

    def loglik(self, fit: Settled) -> float:
        return math.nan

    def objective(self, problem: Problem, solution: Solution) -> Objective | None:
        values, scale = solution.user.values, solution.noise_scale
        residuals = problem.residuals(values)
        if not (solution.scale > 0 and (factor := self.unit(solution, residuals / scale)) > 0):
            return None
        return objective_near(problem, self.rho, scale, values, residuals, factor)

    def unit(self, solution: Solution, u: Floats) -> float:
        """What Σ 2ρ(u) is multiplied by, to have the curvature that the standard errors imply.

        Schrader and Hettmansperger (1980), Biometrika 67(1), 93-101.
        """
        curvature = float(psi_of(self.rho, u[np.abs(u) < self.rho.tuning] if self.rho == BISQUARE else u)[1].mean())
        return solution.noise_scale**2 / curvature if curvature > 0 else math.nan

    def reading_reach(self, solution: Solution, critical: float) -> float:
        """The fit's own scale is a median, too noisy for an interval. That of its errors is σ/√efficiency."""
        return critical * solution.scale * math.sqrt(_EFFICIENCY)


class Huber(MEstimator):
    chosen_by, rho = ('loss="huber"',), HUBER

    def misfits(self, problem: Problem, ends: list[Settled]) -> list[float]:
        """The loss at the least of their scales, since there is no likelihood."""
        scale, c = min(end.scale for end in ends), HUBER.tuning
        common = [minimise_at_scale(problem, HUBER, end, scale, 1e-6, 100) for end in ends]
        # 2ρ(u) is 2c·|u| + max(c - |u|, 0)² less a constant, and a wild row cannot swamp differences in Σ|u|.
        return [
            float((np.maximum(c - np.abs(end.residuals) / scale, 0.0) ** 2).sum())
            - 4 * c * gain_between(problem, 0.5, common[0].values, end.values) / scale
            for end in common
        ]


class Bisquare(MEstimator):
    chosen_by, rho = ('loss="bisquare"',), BISQUARE

    def starts(self, problem: Problem, floor: float) -> list[Settled]:
        """Only the resistant one, with its own scale: this loss stays in the basin where it begins."""
        if not problem.free:
            return super().starts(problem, floor)
        return _finite(
            problem, [linear_start(problem, floor) if problem.is_linear else curved_starts(problem, floor)[0]]
        )

    def conclude(self, centred: Centred, baseline: Baseline, fit: Settled, found: Examined, floor: float) -> Solution:
        problem, solution = centred.problem, super().conclude(centred, baseline, fit, found, floor)
        if solution.working.null is None:
            return solution
        if not problem.is_linear:
            # Far from the fit this loss is flat, so only the good rows' squares can tell a runaway from a redundancy.
            good = problem.on_rows(inliers(problem, fit, floor))
            best_optimum(good, objective_of(good), [fit.values])
            return solution
        # A small group may have lost all its rows to a start that never saw them. It gets their median.
        median = linear_vertex(problem, 0.5, np.where(inliers(problem, fit, floor), 1.0, 1e-9))
        fit = self.minimised(problem, unsettled(problem, median.values, fit.scale), floor)
        return super().conclude(centred, baseline, fit, found, floor) if fit.converged else solution

    def informative(self, problem: Problem, fit: Settled, residuals: Floats, spread: float, floor: float) -> np.ndarray:
        return inliers(problem, fit, floor)

    def preferred(self, problem: Problem, whole: Uncertain, rest: Uncertain, kept: int) -> Uncertain:
        """The usual errors allow for the number of rejected rows, but not for their leverage."""
        (optimum, errors), (fewer, own) = whole, rest
        pairs = zip(optimum.user.norms, fewer.user.norms, strict=False)
        usual = not problem.known_scale and optimum.effective == fewer.effective and errors.scale > 0 and own.scale > 0
        if not (usual and all(math.isclose(errors.scale * a, own.scale * b, rel_tol=_ALIKE) for a, b in pairs)):
            return fewer, own._replace(description=f"{own.description}; from the {kept:,} rows that are not rejected")
        # The same covariance, but a new reading scatters as the kept rows do.
        shape = np.eye(optimum.user.root.shape[1]) * (errors.scale / own.scale)
        return optimum.reshaped(shape), errors._replace(scale=own.scale)


class Student(MEstimator):
    chosen_by, takes = ('family="student"',), (*Robust.takes, "df")
    rankable = True

    @property
    def rho(self) -> Rho:
        return Rho("student", float(self.options.df or 4.0))

    def linear_starts(self, problem: Problem, floor: float) -> list[Settled]:
        """This likelihood can have several maxima."""
        return super().linear_starts(problem, floor) + ([linear_start(problem, floor)] if problem.free else [])

    def misfits(self, problem: Problem, ends: list[Settled]) -> list[float]:
        return [-2 * self.loglik(end) for end in ends]

    def spread(self, problem: Problem, fit: Settled, residuals: Floats, rank: int) -> float:
        return median_scale(residuals, rank)

    def errors(self, problem: Problem, residuals: Floats, scale: float, rank: float) -> Errors:
        known, df = problem.known_scale, self.rho.tuning
        source = "absolute, from the given sigma" if known else "with the scale estimated from the residuals"
        words = f"the expected information of Student's t with {df:g} degrees of freedom, {source}"
        factor = math.sqrt((df + 3) / (df + 1)) if known or len(residuals) > rank else math.nan
        return Errors(scale * factor, known, words)

    def informative(
        self, problem: Problem, fit: Settled, residuals: Floats, spread: float, floor: float
    ) -> np.ndarray | None:
        return ~far_rows(residuals, max(spread, fit.scale)) if fit.scale > 0 else None

    def preferred(self, problem: Problem, whole: Uncertain, rest: Uncertain, kept: int) -> Uncertain:
        (optimum, _), (fewer, own) = whole, rest
        pairs = zip(optimum.user.norms, fewer.user.norms, strict=False)
        if optimum.effective == fewer.effective and any(larger > _UNDUE * norm for norm, larger in pairs):
            return fewer, own._replace(description=f"{own.description}; from the {kept:,} rows that are not outliers")
        return whole

    def loglik(self, fit: Settled) -> float:
        return student_loglik(self.rho.tuning, fit.residuals, fit.scale)

    def unit(self, solution: Solution, u: Floats) -> float:
        return solution.scale**2

    def reading_reach(self, solution: Solution, critical: float) -> float:
        from scipy import special

        return -float(special.stdtrit(self.rho.tuning, special.ndtr(-critical))) * solution.noise_scale

    def reading_deviation(self, solution: Solution, mean: Floats) -> float:
        df = self.rho.tuning
        return solution.noise_scale * math.sqrt(df / (df - 2)) if df > 2 else math.inf


def _finite(problem: Problem, starts: list[Settled]) -> list[Settled]:
    if finite := [start for start in starts if np.isfinite(start.residuals).all()]:
        return finite
    refuse_not_finite(problem, [problem.model.curve], {**problem.parameters.fixed, **starts[0].values}, "The model")
    raise no_convergence()

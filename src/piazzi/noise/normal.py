"""Normal errors: least squares, and with priors or a ridge the posterior mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.loss import Loss, squares
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem
from piazzi.noise.assumptions.outliers import gross_outliers, screened
from piazzi.noise.assumptions.residuals import Residuals, residuals_of
from piazzi.noise.assumptions.scatter import uneven_scatter
from piazzi.noise.assumptions.serial import dependence, design_effect, follows_rows, serial_correlation
from piazzi.noise.base import Noise
from piazzi.noise.checks import (
    RARE,
    bends,
    neighbours_agree,
    poor_fit,
    residual_pattern,
    search_breadth,
    sigma_mismatch,
    without_bend,
)
from piazzi.noise.evidence import Check, Evidence, Scatter
from piazzi.noise.resampling import Influence, Resampler
from piazzi.solve.fixed_point import settled_scale
from piazzi.solve.least_squares import least_squares
from piazzi.solve.optimum import Finding, Optimum
from piazzi.solve.penalised import posterior_modes
from piazzi.solve.solution import Errors, Solution, solution_at, spare_rows

_NO_NOISE = 1e-9  # A scale this far below the response would let the data's rounding outweigh the priors.
_LOG_TWO_PI = math.log(2 * math.pi)
_FEWEST = 5  # Degrees of freedom below which residuals show nothing of the errors' shape, and normal ones serve.
_ERRORS = {  # By whether there is a penalty, and whether the scale is known.
    (False, False): "classical, with the scale estimated from the residuals",
    (False, True): "absolute, from the given sigma",
    (True, False): "posterior, with the scale estimated from the residuals",
    (True, True): "posterior, from the given sigma",
}
_PATTERN = (
    ", so the model misses something or the errors are not independent and of one size. "
    "The standard errors may be too small."
)


class Normal(Noise):
    takes: ClassVar[Names] = ("sigma", "weights", "bounds", "prior", "ridge")
    batches = quadratic = True

    def loss(self, problem: Problem, curve: Node) -> Loss:
        return squares(problem.model.left, curve, problem.root_weight)

    def cost_name(self, problem: Problem) -> str:
        return "χ²" if problem.known_scale else "sum of squares"

    def solve(self, problem: Problem, baseline: Baseline) -> Solution:
        if not problem.parameters.penalised:
            return self.solution(problem, self.optimum(problem, baseline), baseline)
        mode_at = posterior_modes(problem)
        if problem.known_scale or not problem.parameters.prior:
            return self.solution(problem, mode_at(1.0), baseline)
        optimum, scale = _with_settled_scale(problem, baseline, mode_at)
        if spare_rows(baseline.nobs, optimum.effective) > 0:
            return self.solution(problem, optimum, baseline, Errors(scale, False, _ERRORS[True, False]))
        message = (
            "The model passes through every point, so the errors of the data are taken as zero, and all the "
            "uncertainty shown is the priors'. Give sigma if the data has errors."
        )
        optimum = optimum._replace(findings=(*optimum.findings, Finding("no_dof", message)))
        return self.solution(problem, optimum, baseline, Errors(scale, True, "posterior, with the data taken as exact"))

    def optimum(self, problem: Problem, baseline: Baseline) -> Optimum:
        return least_squares(problem, baseline)

    def solution(
        self, problem: Problem, optimum: Optimum, baseline: Baseline, errors: Errors | None = None
    ) -> Solution:
        known, count, rss = problem.known_scale, baseline.nobs, optimum.cost
        if errors is None:
            dof = 0 if known else spare_rows(count, optimum.effective)
            scale = 1.0 if known else math.sqrt(rss / dof) if dof else math.nan
            errors = Errors(scale, known, _ERRORS[problem.parameters.penalised, known])
        misfit = rss if known else count * (1 + math.log(rss / count)) if rss / count > 0 else -math.inf
        loglik = baseline.log_weight - 0.5 * (count * _LOG_TWO_PI + misfit)
        return solution_at(problem, optimum, baseline, errors, rss, loglik, scales=not known)

    def scatter(self, evidence: Evidence) -> Scatter:
        known = evidence.problem.known_scale
        variances = (
            np.ones(len(evidence.dof)) if known else evidence.cost / np.where(evidence.dof > 0, evidence.dof, math.nan)
        )
        return Scatter(variances, np.full(len(variances), not known))

    def checks(self, evidence: Evidence, null_cost: Floats, dispersion: Floats) -> Iterator[Check]:
        from scipy import special

        problem, rss, dof = evidence.problem, evidence.cost, evidence.dof
        if problem.model.predictors and not problem.parameters.penalised:
            gain = np.where(null_cost > 0, (null_cost - rss) / (rss / dof), math.inf)
            detail = f" (R-squared {1 - rss[0] / null_cost[0]:.3g})"
            breadth = search_breadth(evidence)
            yield poor_fit(gain, evidence.nobs - dof - 1, dof, breadth, detail=detail)
        yield from self.residual_checks(evidence)
        if problem.known_scale:
            detail = f" (chi-squared {rss[0]:.4g} for {dof[0]:.0f} degrees of freedom)"
            mended = bool(evidence.allowance.errors or evidence.allowance.cluster)
            yield sigma_mismatch(np.sqrt(rss / dof), special.chdtrc(dof, rss) <= RARE, detail=detail, mended=mended)

    def residual_checks(self, evidence: Evidence) -> Iterable[Check]:
        return () if (sample := residuals_of(evidence)) is None else normal_checks(evidence, sample)

    def resampler(self, solution: Solution, rows: Influence, root_weight: Floats) -> Resampler:
        """Residuals are restored to the size of errors, and pooled."""
        pool = rows.standardised[np.isfinite(rows.standardised)]
        pool = pool - pool.mean() if len(pool) else pool
        size = math.sqrt(pool @ pool / max(len(pool), 1))
        pooled = not solution.known_scale and size > 1e-6 and solution.dof >= _FEWEST

        def draw(random: np.random.Generator, stretches: Floats) -> Floats:
            shape = len(stretches), len(root_weight)
            errors = pool.take(random.integers(len(pool), size=shape)) if pooled else random.standard_normal(shape)
            errors *= solution.scale / (size if pooled else 1.0) / root_weight
            errors *= stretches
            return errors

        return Resampler(rows.fitted, draw, solution.scale_dof)

    def reading_reach(self, solution: Solution, critical: float) -> float:
        return critical * solution.scale


def normal_checks(evidence: Evidence, sample: Residuals, whitened: bool = False) -> list[Check]:
    """Whether these residuals could be independent and normal. If `whitened`, they are those of the first rows."""
    problem, unknowns, sampled = evidence.problem, evidence.unknowns, sample.values.shape[1] < evidence.nobs[0]
    unbent = without_bend(sample.key, sample.weight, sample.values, unknowns)
    if evidence.allowance.cluster or (evidence.allowance.errors == "HAC" and follows_rows(sample, unbent)):
        # Neighbours are expected to agree, and make a bend by chance that much more easily.
        shrunk = unbent + (sample.values - unbent) / np.sqrt(design_effect(evidence, sample, unbent))
        patterned = bends(sample.key, sample.weight, shrunk, unbent, sample.design, unknowns, sampled)
    else:
        bent = bends(sample.key, sample.weight, sample.values, unbent, sample.design, unknowns, sampled)
        patterned = neighbours_agree(sample.key, sample.values) | bent
    clean = screened(sample, unknowns, problem.known_scale)
    # A bend is the model's fault, and is taken out so that it does not pass for one of the errors.
    straight = without_bend(sample.key, sample.weight, clean.values, unknowns) if clean.far.any() else unbent
    checks = (
        residual_pattern(problem, patterned & bool(problem.model.predictors), _PATTERN),
        *([] if whitened and sampled else [gross_outliers(evidence, sample, clean)]),
        uneven_scatter(evidence, sample, np.where(patterned[:, None], straight, clean.values)),
        *(dependence(evidence) if sampled and not whitened else [serial_correlation(evidence, sample, straight)]),
    )
    real = sample.is_real(problem.evaluator.coarseness)
    return [Check(failed & real, finding) for failed, finding in checks]


def _with_settled_scale(
    problem: Problem, baseline: Baseline, mode_at: Callable[[float], Optimum]
) -> tuple[Optimum, float]:
    """The mode at σ² = RSS/(n - effective parameters). MacKay (1992), Neural Comput. 4(3), 415-447."""
    count, found = baseline.nobs, list[Optimum]()
    least = _NO_NOISE * (math.sqrt(baseline.size / count) or 1.0)
    spread = max(math.sqrt(baseline.tss / count), 1e3 * least)

    def implied(scale: float) -> float:
        found[:] = [mode_at(scale)]
        dof = spare_rows(count, found[0].effective)
        return max(math.sqrt(found[0].cost / dof), least) if dof and scale > 1.001 * least else scale

    # Where priors and data conflict there may be two solutions. That nearest the data's own is taken.
    try:
        first = implied(1e-3 * spread) if count > len(problem.free) else spread
    except FitError:
        first = spread
    scale = settled_scale(implied, max(first, 2 * least))
    return found[0], scale

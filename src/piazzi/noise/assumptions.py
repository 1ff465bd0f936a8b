"""Whether the errors are what least squares takes them for: free of outliers, of one size, and independent.

Each check needs both a rare statistic and an effect that matters, and its finding says how large that effect is.
Arrays are (curves, rows), and all is worked out on the tangent plane.
"""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import Node, column
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.problem import weighted_residual
from piazzi.model.sums import fold_values
from piazzi.noise.checks import (
    MOST_PROJECTED,
    NORMAL_MAD,
    RARE,
    RARE_SCORE,
    dual_basis,
    outlier_cutoff,
    outliers,
    row_products,
)
from piazzi.noise.evidence import Check, Evidence, OneFit
from piazzi.solve.acceptance import ordered_residual
from piazzi.solve.optimum import Finding

_NEIGHBOURS = 4  # On each side, whose scatter an outlier must also stand out from.
_LARGEST_SHARE = 0.2  # Of the rows. More are no outliers, but another population.
_MOST_PREDICTORS = 12  # That the scatter is tested along.
_INFLATED, _OFF = 1.05, 1.15  # The least factors that matter: of the scale by outliers, and of a standard error.


class Residuals(NamedTuple):
    """Of one sample of the rows."""

    key: Floats  # What they are put in order by.
    values: Floats  # Weighted.
    weight: Floats
    left: Floats
    covariates: Floats  # (any, curves, rows): the fitted mean and the predictors.
    design: Floats  # (curves, parameters, rows): the weighted Jacobian; with very many parameters, that of a mean.

    def of(self, curves: np.ndarray) -> Residuals:
        return Residuals._make(part[:, curves] if part is self.covariates else part[curves] for part in self)


def residuals_of(evidence: Evidence, consecutive: bool = False) -> Residuals | None:
    """None if the rows were not kept."""
    model, weight, curve = evidence.problem.model, evidence.problem.root_weight, evidence.curve
    covariates = (curve, *map(column, model.predictors[:_MOST_PREDICTORS]))
    design = jacobian_of(curve, evidence.free, weight) if 0 < len(evidence.free) <= MOST_PROJECTED else (weight,)
    nodes = (*ordered_residual(model, curve, weight), weight, model.left, *covariates, *design)
    if (values := evidence.fitted.sampled(nodes, consecutive)) is None:
        return None
    return Residuals(
        values[0], values[1], values[2], values[3], values[4 : -len(design)], values[-len(design) :].swapaxes(0, 1)
    )


class Screened(NamedTuple):
    """The sample, and the refit without its outliers."""

    far: np.ndarray
    values: Floats  # The refit's residuals, with zeros for the outliers.
    scale: Floats


def screened(sample: Residuals, unknowns: float, known_scale: bool) -> Screened:
    """Suspects are set aside, and are outliers if the fit to the other rows then cannot account for them."""
    values, count = sample.values, sample.values.shape[1]
    found = Screened(
        np.zeros(values.shape, dtype=bool), values.copy(), np.sqrt(row_products(values, values) / (count - unknowns))
    )
    sizes = np.abs(values - _medians(values))
    spread = _medians(sizes) / NORMAL_MAD
    # One far row can drag a small fit so near that only leaving it out shows it.
    worst = (sizes == sizes.max(axis=1, keepdims=True)) & (sizes > (2 if count < 50 else 3) * spread)
    suspects = worst | _standing_out(sizes > 4 * spread, sample.key, sizes)
    suspects = np.where(suspects.sum(axis=1, keepdims=True) > max(_LARGEST_SHARE * count, 1), worst, suspects)
    which = np.flatnonzero(suspects.any(axis=1) & (count - unknowns - suspects.sum(axis=1) >= 2))
    if not len(which):
        return found
    part, far = sample.of(which), suspects[which]
    for _ in range(2):  # Suspects that are cleared go back in, and so weigh in the test of the others.
        kept, dof = part.design * ~far[:, None], count - unknowns - far.sum(axis=1, keepdims=True)
        dual = dual_basis(kept)
        refit = part.values - (row_products(dual, part.values[:, None])[:, None] @ part.design)[:, 0]
        scale = np.sqrt(row_products(refit * ~far, refit)[:, None] / dof)
        spread = np.maximum(scale, 1.0) if known_scale else scale
        errors = np.sqrt(1 + ((dual @ dual.mT) @ part.design * part.design).sum(axis=1))
        far = far & (np.abs(refit) > outlier_cutoff(count, dof) * spread * errors)
        for covariate in part.covariates:
            far = _standing_out(far, covariate, np.abs(refit))
        if not far.any():
            return found
    hit = far.any(axis=1)
    found.far[which], found.values[which[hit]], found.scale[which[hit]] = far, (refit * ~far)[hit], scale[hit, 0]
    return found


def _medians(values: Floats) -> Floats:
    """Along the last axis, which is kept. Sorting short rows is several times quicker than np.median."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2, None] + ordered[..., count // 2, None]) / 2


def _standing_out(suspects: np.ndarray, key: Floats, sizes: Floats) -> np.ndarray:
    """The suspects that are far beyond their neighbours. Where the scatter is uneven, the widest rows are not."""
    which = np.flatnonzero(suspects.any(axis=1))
    if sizes.shape[1] < 6 * _NEIGHBOURS or not len(which):
        return suspects
    order = np.argsort(key[which], axis=1, kind="stable")
    curves, places = np.nonzero(np.take_along_axis(suspects[which], order, axis=1))
    last, window = sizes.shape[1] - 1, places[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    near = sizes[which[curves, None], order[curves[:, None], last - np.abs(last - np.abs(window))]]  # Reflected.
    found = np.zeros_like(suspects)
    found[which[curves], order[curves, places]] = near[:, _NEIGHBOURS] > 4 * _medians(near)[:, 0] / NORMAL_MAD
    return found


def gross_outliers(evidence: Evidence, sample: Residuals, clean: Screened) -> Check:
    """Those that inflate the scale. Beyond the sample they show in the RSS, and a pass then finds their rows."""
    problem, inflation = evidence.problem, np.sqrt(evidence.cost / evidence.dof) / clean.scale
    whole = sample.values.shape[1] == evidence.nobs[0]
    failed = (inflation > _INFLATED) & (clean.far.any(axis=1) | (not whole))
    numbers, sizes = np.empty(0, dtype=np.int64), np.empty(0)
    if failed[0] and isinstance(evidence.fitted, OneFit):
        if whole and (rows := evidence.fitted.inspected()):
            numbers, sizes = rows.number(np.flatnonzero(clean.far[0])), sample.values[0, clean.far[0]]
        else:
            reach = np.abs(sample.values[0, ~clean.far[0]]).max()
            limit = max(outlier_cutoff(problem.rows.count, SAMPLE) * clean.scale[0], 1.5 * reach)
            try:
                numbers, sizes = _rows_beyond(evidence.fitted, evidence.curve, limit)
            except DataError:
                message = f"There are outliers, whose rows can no longer be read. {_remedy(inflation[0])}"
                return Check(inflation > 2, Finding("outliers", message))
            failed &= len(numbers) > 0 and evidence.cost > _INFLATED**2 * (evidence.cost - sizes @ sizes)
    return Check(failed, outliers(numbers, sizes, _remedy(inflation[0])))


def _remedy(inflation: float) -> str:
    effect = (
        f"Without outliers the scatter is {inflation:.3g} times smaller"
        if inflation < 1e9
        else "The rest agree exactly"
    )
    return f'{effect}, and the estimates may differ. Correct the rows, or give loss="bisquare".'


def _rows_beyond(fit: OneFit, curve: Node, limit: float) -> tuple[Integers, Floats]:
    problem = fit.problem
    problem.rows.check_unchanged()
    residual = weighted_residual(problem.model.left, curve, problem.root_weight)
    numbers, sizes = np.hstack(fold_values(problem, [residual], fit.values, partial(_beyond, limit), operator.add))
    return numbers.astype(np.int64), sizes


def _beyond(limit: float, values: Floats, rows: Rows) -> list[Floats]:
    index = np.flatnonzero(np.abs(values[0]) > limit)
    return [np.array([rows.number(index), values[0, index]])]


def uneven_scatter(evidence: Evidence, sample: Residuals, residuals: Floats) -> Check:
    """Half-normal scores of the residuals' ranks, against the mean, each predictor, and the size of the centred key.

    Ranks keep the level of the test whatever the tails. Fligner and Killeen (1976), JASA 71, 210-213.
    """
    from scipy import special

    count, scores = residuals.shape[1], np.empty_like(residuals)
    ranked = special.ndtri(0.5 + np.arange(1, count + 1) / (2 * count + 2))
    ranked -= ranked.mean()
    np.put_along_axis(scores, np.argsort(np.abs(residuals), axis=1), ranked / np.linalg.norm(ranked), axis=1)
    covariates = np.concatenate([sample.covariates, np.abs(sample.key - sample.key.mean(axis=1, keepdims=True))[None]])
    covariates -= covariates.mean(axis=2, keepdims=True)
    strengths = np.nan_to_num(np.abs(row_products(covariates, scores)) / np.sqrt(row_products(covariates, covariates)))
    strongest = np.minimum(strengths.max(axis=0), 1 - 1e-12)
    chance = 2 * len(covariates) * special.stdtr(count - 2, -strongest * np.sqrt((count - 2) / (1 - strongest**2)))
    failed, (least, most) = (chance < 4 * RARE) & (evidence.dof >= 8), np.ones((2, len(residuals)))
    if failed.any():  # The sandwich estimate HC3.
        design, squares = sample.design[failed], np.square(sample.values[failed])
        dual = dual_basis(design)
        restored = squares / np.maximum(1 - (dual * design).sum(axis=1), 0.1) ** 2
        spare = count - (evidence.nobs - evidence.dof)[0]
        scale = 1.0 if evidence.problem.known_scale else squares.sum(axis=1, keepdims=True) / spare
        dual = evidence.for_user(dual)
        ratios = np.sqrt(row_products(dual * dual, restored[:, None]) / row_products(dual, dual) / scale)
        least[failed], most[failed] = np.fmin.reduce(ratios, axis=1), np.fmax.reduce(ratios, axis=1)
        if evidence.problem.known_scale:  # An error of scale alone is `sigma_mismatch`, or harmless.
            level = np.sqrt(squares.mean(axis=1))
            failed[failed] = (most[failed] > _OFF * level) | (least[failed] * _OFF**2 < level)
    predictors = evidence.problem.model.predictors
    index = int(strengths[:-1, 0].argmax()) - 1
    along = predictors if len(predictors) == 1 else predictors[index : index + 1] if index >= 0 else ()
    message = (
        f"The scatter changes with {repr(along[0]) if along else 'the fitted value'}, so the true standard errors are "
        f'about {least[0]:.2g} to {most[0]:.2g} times those shown. Give `sigma` or `weights`; or family="poisson" for '
        'counts, or "gamma" for errors that are a fixed share. table(stderr="HC3") has errors that allow for it.'
    )
    return Check(failed & ((most > _OFF) | (least * _OFF**2 < 1)), Finding("uneven_scatter", message, along))


def serial_correlation(evidence: Evidence, run: Residuals, residuals: Floats, share: Floats) -> Check:
    """Lag-one correlation in the order of consecutive rows. `share` is that of the variance which is unexplained."""
    count, steps = residuals.shape[1], np.diff(run.left, axis=1)
    # Rows that were sorted by the response, among replicates or throughout, are correlated by that alone.
    tied = np.diff(run.key, axis=1) == 0
    later = residuals[:, 1:] * ~(tied & _is_sorted(steps * tied)[:, None])
    correlation = row_products(later, residuals[:, :-1]) / row_products(residuals, residuals)
    expected = np.where(_is_sorted(steps), share, 0.0)
    failed, most = (correlation - expected) * math.sqrt(count) > RARE_SCORE, np.ones(len(residuals))
    if failed.any():  # Under AR(1) errors, an estimate d·y has the variance Σ dₛ·dₜ·ρ^|s - t|.
        dual = evidence.for_user(dual_basis(run.design[failed]))
        lagged = np.fft.irfft(np.abs(np.fft.rfft(dual, 2 * count)) ** 2)[..., :count]
        powers = np.minimum(correlation[failed, None, None], 0.999) ** np.arange(float(count))
        most[failed] = np.sqrt(np.fmax.reduce(2 * row_products(lagged, powers) / lagged[..., 0] - 1, axis=1))
    message = (
        f"Each residual resembles the one before it (correlation {correlation[0]:.2f}), so the rows are not "
        f"independent, and the true standard errors are up to about {most[0]:.2g} times those shown. Add the term that "
        f"drifts, or fit the means of blocks of {min(max(5 * most[0] ** 2, 5), 1e6):,.0f} rows or more."
    )
    return Check(failed & (most > _OFF), Finding("serial_correlation", message))


def _is_sorted(steps: Floats) -> np.ndarray:
    return np.logical_or((steps >= 0).all(axis=1), (steps <= 0).all(axis=1))

"""Scatter that changes from row to row, and what that does to the standard errors."""

from __future__ import annotations

import numpy as np

from piazzi.formula.hidden import HIDDEN
from piazzi.formula.system import OUTPUT
from piazzi.kernels.compile import Floats
from piazzi.noise.assumptions.residuals import MATTERS, MOST_PREDICTORS, Residuals
from piazzi.noise.checks import (
    RARE,
    dual_basis,
    row_products,
)
from piazzi.noise.evidence import Check, Evidence
from piazzi.solve.optimum import Finding

_NEARLY_FITTED = 0.05  # Of 1 - leverage.
_LIKELIER = 7.0  # Twice the logarithm of a likelihood ratio.
_FEW_REPEATS = 40  # With more, the rank test has power enough, and does not rest on normal tails.
_FEW_UNKNOWNS = 5  # So few give too few rows a high leverage to sway a test.


def _scatter_chances(evidence: Evidence, sample: Residuals, residuals: Floats) -> Floats:
    """P-values, (tests, curves), against the mean, each predictor or its levels, and the size of the centred key.

    Half-normal scores of the residuals' ranks keep the level of a test whatever the tails.
    Fligner and Killeen (1976), JASA 71, 210-213.
    """
    from scipy import special

    count, scores, problem = residuals.shape[1], np.empty_like(residuals), evidence.problem
    categories = [
        k
        for k, name in enumerate(problem.model.predictors[:MOST_PREDICTORS], 1)
        if name in (OUTPUT, *problem.coding.levels)
    ]
    # A peak is fitted more closely than its baseline, and a small level than a large one.
    uneven = categories or evidence.unknowns > _FEW_UNKNOWNS
    unfitted = _unfitted_share(sample.design, dual_basis(sample.design)) if uneven else np.ones((1, count))
    ranked = special.ndtri(0.5 + np.arange(1, count + 1) / (2 * count + 2))
    np.put_along_axis(scores, np.argsort(np.square(residuals) / unfitted, axis=1), ranked, axis=1)
    telling = unfitted > _NEARLY_FITTED
    scores = (scores - (scores * telling).sum(axis=1, keepdims=True) / telling.sum(axis=1, keepdims=True)) * telling
    scores /= np.sqrt(row_products(scores, scores))[:, None]
    covariates = np.concatenate([sample.covariates, np.abs(sample.key - sample.key.mean(axis=1, keepdims=True))[None]])
    covariates -= covariates.mean(axis=2, keepdims=True)
    shares = np.nan_to_num(row_products(covariates, scores) ** 2 / row_products(covariates, covariates))
    terms = np.ones_like(shares)
    for k in categories:
        levels = np.unique(sample.covariates[k], return_inverse=True)[1].reshape(scores.shape)
        width = levels.max() + 1
        cells = (levels + width * np.arange(len(levels))[:, None]).ravel()
        sizes, sums = (np.bincount(cells, w, width * len(levels)).reshape(-1, width) for w in (None, scores.ravel()))
        shares[k] = (sums**2 / np.maximum(sizes, 1) * (sizes > 2)).sum(axis=1)
        terms[k] = np.maximum((sizes > 2).sum(axis=1) - 1, 1)
    # Residuals are tied by the fit, so their sizes agree more than chance would have it: in a pair, exactly.
    shares *= evidence.dof / evidence.nobs
    return special.betainc((count - 1 - terms) / 2, terms / 2, np.maximum(1 - shares, 0.0))  # The F test of a share.


def _replicates_spread_with_mean(sample: Residuals, residuals: Floats) -> np.ndarray:
    """Whether the pure error of replicates is far likelier to grow with the mean, or its square, than to be even.

    Ranks have little power in a short series of duplicates. A likelihood ratio of L is reached by chance less than
    once in L times, and in practice several times less.
    """
    order = np.argsort(sample.covariates[0], axis=1, kind="stable")
    keys = np.take_along_axis(sample.covariates, order[None], axis=2)
    repeats = np.zeros(residuals.shape, dtype=bool)
    repeats[:, 1:] = (keys[:, :, 1:] == keys[:, :, :-1]).all(axis=0)
    if len(keys) < 2 or not repeats.any():
        return np.zeros(len(residuals), dtype=bool)
    values, index = np.take_along_axis(residuals, order, axis=1), np.arange(residuals.shape[1])
    first = np.maximum.accumulate(np.where(repeats, 0, index), axis=1)
    before, sums = index - first, np.cumsum(values, axis=1) - values
    # Helmert's contrasts: each reading against the mean of the replicates before it.
    means = (sums - np.take_along_axis(sums, first, axis=1)) / np.maximum(before, 1)
    squares, dof = np.square(values - means) * before / (before + 1), repeats.sum(axis=1)
    size = np.abs(keys[0]) / np.abs(keys[0]).max(axis=1, keepdims=True)
    gains = [
        dof * np.log(squares.sum(axis=1) / (squares / variance).sum(axis=1))
        - row_products(np.log(variance), 1.0 * repeats)
        for variance in (size + 0.01, size * size + 0.001)
    ]
    return (np.fmax(*gains) > _LIKELIER) & (dof >= 5) & (dof <= _FEW_REPEATS)


def _unfitted_share(design: Floats, dual: Floats) -> Floats:
    """1 - leverage."""
    return np.maximum(1 - (dual * design).sum(axis=1), _NEARLY_FITTED)


def uneven_scatter(evidence: Evidence, sample: Residuals, residuals: Floats) -> Check:
    allowance = evidence.allowance
    if allowance.cluster or allowance.errors in ("HC3", "HAC"):
        return Check(np.zeros(len(residuals), dtype=bool), Finding("uneven_scatter", ""))
    count, chances = residuals.shape[1], _scatter_chances(evidence, sample, residuals)
    failed = (len(chances) * chances.min(axis=0) < 4 * RARE) & (evidence.dof >= 8)
    if count <= 4 * _FEW_REPEATS:
        failed |= _replicates_spread_with_mean(sample, residuals) & ~sample.is_binary()
    least, most = np.ones((2, len(residuals)))
    if failed.any():  # The sandwich estimate HC3.
        design, squares = sample.design[failed], np.square(sample.values[failed])
        dual = dual_basis(design)
        spare = count - evidence.unknowns
        scale = 1.0 if evidence.problem.known_scale else squares.sum(axis=1, keepdims=True) / spare
        unfitted, dual = _unfitted_share(design, dual), evidence.for_user(dual)
        restored = np.where(unfitted > _NEARLY_FITTED, squares / unfitted**2, scale)
        ratios = np.sqrt(row_products(dual * dual, restored[:, None]) / row_products(dual, dual) / scale)
        if allowance.errors:  # HC1 falls short where a few rows have much leverage.
            ratios /= np.sqrt(
                row_products(dual * dual, squares[:, None]) / row_products(dual, dual) / scale * count / spare
            )
            ratios = np.fmax(ratios, 1.0)
        least[failed], most[failed] = np.fmin.reduce(ratios, axis=1), np.fmax.reduce(ratios, axis=1)
        if evidence.problem.known_scale and not allowance.errors:  # Scale alone is for `sigma_mismatch`.
            level = np.sqrt(squares.mean(axis=1))
            failed[failed] = (most[failed] > MATTERS * level) | (least[failed] * MATTERS**2 < level)
    predictors = evidence.problem.model.predictors
    index = int(chances[:-1, 0].argmin()) - 1
    along = predictors if len(predictors) == 1 else predictors[index : index + 1] if index >= 0 else ()
    by_response, along = OUTPUT in along, tuple(name.lstrip(HIDDEN) for name in along if name != OUTPUT)
    changes = f"The scatter changes with {repr(along[0]) if along else 'the fitted value'}"
    remedy = 'Give `sigma` or `weights`; or family="poisson" for counts, or "gamma" for errors that are a fixed share.'
    if allowance.correlated:
        remedy = 'Give `sigma` or `weights` that follow it, or use errors="HAC" in place of the correlation.'
    elif "errors" in allowance.offers:
        remedy = f'errors="HC3" gives errors that allow for it. To gain precision too, g{remedy[1:]}'
    factors = " to ".join(dict.fromkeys(f"{factor[0]:.2g}" for factor in (least, most)))
    message = (
        f"{'The responses differ in scatter' if by_response else changes}, so the true standard errors are "
        f"about {factors} times those shown. {remedy}"
    )
    return Check(failed & ((most > MATTERS) | (least * MATTERS**2 < 1)), Finding("uneven_scatter", message, along))

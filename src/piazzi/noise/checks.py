"""The tests of the verdict. Each takes an entry per curve, and each is worded here, whatever the noise or the route."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.kernels.pattern import serial_scores
from piazzi.model.problem import Problem
from piazzi.noise.evidence import Check
from piazzi.solve.optimum import Finding

RARE = 1e-3  # A departure is reported if chance would give it less often than this.
RARE_SCORE = 3.09  # The same, for a standard normal score.


def poor_fit(gain: Floats, terms: Any, dof: Any, searched: bool, lead: str = "The", detail: str = "") -> Check:
    """An F test against a constant mean. `gain` is how far the cost is below that mean's, in variances.

    `dof` is that of the variance. A search can place a peak or a frequency wherever the noise suits it, so it
    has to show more.
    """
    from scipy import special

    terms, level = np.maximum(terms, 1), 0.05 / (np.maximum(dof / 2, 1) if searched else 1)
    chance = special.fdtrc(terms, np.minimum(dof, 1e9), np.maximum(gain, 0.0) / terms)
    how = "worse than" if gain[0] < -1e-6 else "no better than chance would make it, compared with"
    message = f"{lead} fit is {how} the plain mean{detail}. Check the model and the columns."
    return Check(chance > level, Finding("poor_fit", message))


def residual_pattern(problem: Problem, failed: np.ndarray, meaning: str, lead: str = "The") -> Check:
    along = problem.model.predictors if len(problem.model.predictors) == 1 else ()
    message = f"{lead} residuals follow a pattern along {repr(along[0]) if along else 'the fitted values'}{meaning}"
    return Check(failed, Finding("residual_pattern", message, along))


def sigma_mismatch(ratio: Floats, significant: np.ndarray, lead: str = "The", detail: str = "") -> Check:
    """`ratio` is that of the scatter to sigma. With very many rows, one too small to matter is still significant."""
    message = (
        f"{lead} residuals are {ratio[0]:.3g} times as large as sigma says{detail}. The model or sigma is wrong, and "
        "the standard errors are too small. Use `weights` to have the scale estimated."
    )
    return Check(significant & (ratio >= 1.1), Finding("sigma_mismatch", message))


def neighbours_agree(key: Floats, residuals: Floats) -> np.ndarray:
    """Whether each curve's residuals, (curves, rows), are correlated with their neighbours along the key."""
    keyed, scores = np.stack([key, residuals], axis=1), np.empty(len(key))
    serial_scores(keyed, scores)
    if np.isnan(scores).any():  # Some are out of order.
        serial_scores(np.take_along_axis(keyed, np.argsort(key)[:, None], axis=2), scores)
    return scores > RARE_SCORE


def bends(key: Floats, weight: Floats, residuals: Floats, unknowns: float, sampled: bool) -> np.ndarray:
    """Whether a low polynomial explains weighted residuals. It sees a bend in far fewer rows than correlation does."""
    from scipy import special

    degree, spare = min(int(unknowns), 4) + 1, key.shape[1] - unknowns - 2
    if spare < 2:
        return np.zeros(len(key), dtype=bool)
    if (key == key[0]).all() and (weight == weight[0]).all():  # One basis then serves every curve.
        key, weight = key[:1], weight[:1]
    basis = np.polynomial.chebyshev.chebvander(_spanning(key), degree).mT * weight[:, None]
    total, left = (np.einsum("cn,cn->c", part, part) for part in (residuals, _rest(basis, residuals[:, None])[:, 0]))
    added = degree + 1 if sampled else 2  # A sample was not itself fitted, so every term explains some of its noise.
    return special.fdtrc(added, spare, (total - left) / added / (left / spare)) <= RARE


def score_test(key: Floats, weight: Floats, residuals: Floats, design: Floats, dispersion: Floats) -> np.ndarray:
    """Whether a square and a cube of the key would gain, whatever the tails. `design` is (free, curves, rows)."""
    key = _spanning(key)
    square = key * key * np.minimum(weight, 10 * np.median(weight, axis=1, keepdims=True))  # No tail decides.
    added = np.stack([square, square * key], axis=1)
    added /= np.linalg.norm(added, axis=2, keepdims=True) + 1e-300
    if len(design):
        added = _rest(design.swapaxes(0, 1), added)
    sizes, turns = np.linalg.eigh(np.nan_to_num(added @ added.mT))
    scores = (turns / np.sqrt(np.where(sizes > 1e-12, sizes, np.inf))[:, None]).mT @ added * residuals[:, None]
    # The larger of the assumed variance and the seen one: rare counts have long tails.
    variances = np.maximum(np.square(scores).sum(axis=2), dispersion[:, None])
    return (np.square(scores.sum(axis=2)) / variances).sum(axis=1) > -2 * math.log(RARE)


def _spanning(key: Floats) -> Floats:
    """Each row, scaled to run from -1 to 1. NaN if it is constant."""
    return 2 * (key - key.min(axis=1, keepdims=True)) / np.ptp(key, axis=1, keepdims=True) - 1


def _rest(basis: Floats, vectors: Floats) -> Floats:
    """What each curve's basis, (curves, terms, rows), leaves of its vectors, (curves, any, rows)."""
    basis = np.nan_to_num(basis / np.abs(basis).max(axis=2, keepdims=True))
    dual = np.linalg.solve(basis @ basis.mT + 1e-12 * basis.shape[2] * np.eye(basis.shape[1]), basis).mT
    for _ in range(2):  # The second round takes up what the ridge and rounding left.
        vectors = vectors - vectors @ dual @ basis
    return vectors

"""The tests of the verdict. Each takes an entry per curve, and each is worded here, whatever the noise or the route."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, column, columns_in, parameters_in, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.operators import PERIODIC
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.pattern import serial_scores
from piazzi.model.problem import Problem
from piazzi.noise.evidence import Check, Evidence
from piazzi.solve.optimum import Finding

NORMAL_MAD = 0.6744897501960817  # The median size of a standard normal value.
RARE = 1e-3  # A departure is reported if chance would give it less often than this.
RARE_SCORE = 3.09  # The same, for a standard normal score.
MOST_PROJECTED = 200  # Parameters. For a test to allow for more costs their cube, and only adds power.
_UNEVEN_BREADTH = 10  # A sine then passes for a signal in 1% or 2% of fits to noise.
_MOST_SHOWN, _MOST_NAMED = 20, 10_000


def search_breadth(evidence: Evidence) -> Any:
    """How many times the usual number of chances a search has had to fit the noise of each curve.

    Uneven points have no aliases, so a frequency is sought far above their mean Nyquist frequency. The power
    above 1 keeps the sum of the chances over all frequencies finite.
    """
    if evidence.problem.is_linear:
        return 0
    angles, along = _waves(evidence.curve, evidence.free)
    if not along or (values := evidence.fitted.sampled([*angles, *map(column, along)])) is None:
        return 1
    height = np.fmax.reduce(np.ptp(values[: len(angles)], axis=-1)) / (math.pi * evidence.nobs)
    gaps = np.diff(np.sort(values[len(angles) :]), axis=-1)
    least = np.where(gaps > 0, gaps, np.inf).min(axis=-1, initial=np.inf)
    uneven = (gaps.max(axis=-1, initial=0.0) > 1.5 * least).any(axis=0)
    return np.where(uneven, _UNEVEN_BREADTH * np.fmax(height, 1.0) ** 1.25, 1)


@lru_cache(maxsize=256)
def _waves(curve: Node, free: tuple[str, ...]) -> tuple[tuple[Node, ...], tuple[str, ...]]:
    """The angles whose frequency is fitted, and the columns that they run along."""
    found = [
        (angle, name)
        for angle in (node.args[0] for node in walk([curve]) if node.op in PERIODIC)
        for name in columns_in(angle)
        if not (name.startswith(HIDDEN) or set(free).isdisjoint(parameters_in(*gradient(angle, [column(name)]))))
    ]
    return tuple(dict.fromkeys(angle for angle, _ in found)), tuple(dict.fromkeys(name for _, name in found))


def poor_fit(gain: Floats, terms: Any, dof: Any, searched: Any, lead: str = "The", detail: str = "") -> Check:
    """An F test against a constant mean. `gain` is how far the cost is below that mean's, in variances.

    `dof` is that of the variance. A search can place a peak or a frequency wherever the noise suits it, so it
    has to show more: `searched` is 0 for none, or else its `search_breadth`.
    """
    from scipy import special

    terms, level = np.maximum(terms, 1), 0.05 / (np.maximum(dof / 2, 1) * searched if np.count_nonzero(searched) else 1)
    chance = special.fdtrc(terms, np.minimum(dof, 1e9), np.maximum(gain, 0.0) / terms)
    how = "worse than" if gain[0] < -1e-6 else "no better than chance would make it, compared with"
    message = f"{lead} fit is {how} the plain mean{detail}. Check the model and the columns."
    return Check(chance > level, Finding("poor_fit", message))


def residual_pattern(problem: Problem, failed: np.ndarray, meaning: str, lead: str = "The") -> Check:
    along = (problem.model.along,) if problem.model.along else ()
    message = f"{lead} residuals follow a pattern along {repr(along[0]) if along else 'the fitted values'}{meaning}"
    return Check(failed, Finding("residual_pattern", message, along))


def sigma_mismatch(
    ratio: Floats, significant: np.ndarray, lead: str = "The", detail: str = "", mended: bool = False
) -> Check:
    """`ratio` is that of the scatter to sigma. With very many rows, one too small to matter is still significant."""
    message = (
        f"{lead} residuals are {ratio[0]:.3g} times as large as sigma says{detail}. The model or sigma is wrong, and "
        f"{'intervals for new readings' if mended else 'the standard errors'} are too small. "
        "Use `weights` to have the scale estimated."
    )
    return Check(significant & (ratio >= 1.1), Finding("sigma_mismatch", message))


def outliers(numbers: Integers, sizes: Floats, consequence: str, columns: Sequence[str] = ()) -> Finding:
    """Names the rows with these numbers, the farthest first if they are too many, and any `columns` of replicates."""
    order = np.argsort(-np.abs(sizes), kind="stable")
    farthest = numbers[order]
    shown, named = (np.sort(farthest[:count]).tolist() for count in (_MOST_SHOWN, _MOST_NAMED))
    if columns:
        shown = [f"{numbers[k]} ({columns[k]})" for k in sorted(order[:_MOST_SHOWN], key=numbers.__getitem__)]
    many, more = "s" * (len(numbers) > 1), f" and {len(numbers) - len(shown):,} more" * (len(numbers) > len(shown))
    message = f"{len(numbers):,} outlier{many}: row{many} {', '.join(map(str, shown))}{more}. {consequence}"
    return Finding("outliers", message, tuple(map(str, named)))


def outlier_cutoff(count: int, dof: Any) -> Any:
    """In scales that have so many degrees of freedom. Normal errors seldom reach it in any of `count` rows."""
    from scipy import special

    return np.maximum(-special.stdtrit(dof, RARE / count), 4.0)


def neighbours_agree(key: Floats, residuals: Floats) -> np.ndarray:
    """Whether each curve's residuals, (curves, rows), are correlated with their neighbours along the key."""
    keyed, scores = np.empty((len(key), 2, key.shape[1])), np.empty(len(key))
    keyed[:, 0], keyed[:, 1] = key, residuals
    serial_scores(keyed, scores)
    if np.isnan(scores).any():  # Some are out of order.
        order = key.argsort() + np.arange(0, key.size, key.shape[1])[:, None]
        keyed[:, 0], keyed[:, 1] = key.take(order), residuals.take(order)
        serial_scores(keyed, scores)
    return scores > RARE_SCORE


def without_bend(key: Floats, weight: Floats, residuals: Floats, unknowns: float) -> Floats:
    """What a low polynomial in the key leaves of weighted residuals."""
    if (key == key[0]).all() and (weight == weight[0]).all():  # One basis then serves every curve.
        key, weight = key[:1], weight[:1]
    basis = _polynomials(key, weight, unknowns)
    return unexplained(basis, residuals[:, None] if len(key) > 1 else residuals[None]).reshape(residuals.shape)


def bends(
    key: Floats, weight: Floats, residuals: Floats, unbent: Floats, design: Floats, unknowns: float, sampled: bool
) -> np.ndarray:
    """Whether that polynomial explains them. It sees a bend in far fewer rows than correlation does."""
    from scipy import special

    spare = residuals.shape[1] - unknowns - 2
    total, left = row_products(residuals, residuals), row_products(unbent, unbent)
    ratio = (total - left) / (left / spare)
    # A sample was not itself fitted, so every term explains some noise.
    added = np.full(len(ratio), _degree(unknowns) + 1.0 if sampled else 2.0)
    failed = (spare >= 2) & (special.fdtrc(added, spare, ratio / added) <= RARE)
    if failed.any() and not sampled:  # A smooth curve has fitted all but two of the terms, but a wave hardly any.
        basis = _polynomials(key[failed], weight[failed], unknowns)
        unfitted = (dual_basis(basis) * unexplained(design[failed], basis)).sum(axis=(1, 2))
        added[failed] = np.fmax(unfitted, 2.0)
    return failed & (special.fdtrc(added, spare, ratio / added) <= RARE)


def _polynomials(key: Floats, weight: Floats, unknowns: float) -> Floats:
    return np.polynomial.chebyshev.chebvander(_spanning(key), _degree(unknowns)).mT * weight[:, None]


def _degree(unknowns: float) -> int:
    return min(int(unknowns), 4) + 1


def medians(values: Floats, skipped: int = 0) -> Floats:
    """Along the last axis, but for so many of the least. Reorders the values."""
    twice = values.shape[-1] + skipped - 1
    if values.shape[-1] <= 256:  # Then sorting is quicker.
        values.sort()
        return (values[..., twice // 2] + values[..., (twice + 1) // 2]) / 2
    values.partition(twice // 2)
    lower = values[..., twice // 2]
    return (lower + values[..., twice // 2 + 1 :].min(axis=-1)) / 2 if twice % 2 else lower


def row_products(first: Floats, second: Floats) -> Floats:
    """Along the last axis."""
    return np.einsum("...n,...n->...", first, second)


def score_test(key: Floats, weight: Floats, residuals: Floats, design: Floats, dispersion: Floats) -> np.ndarray:
    """Whether a square and a cube of the key would gain, whatever the tails. `design` is (free, curves, rows)."""
    key = _spanning(key)
    square = key * key * np.minimum(weight, 10 * medians(weight.copy())[:, None])  # No tail decides.
    added = np.stack([square, square * key], axis=1)
    added /= np.linalg.norm(added, axis=2, keepdims=True) + 1e-300
    if len(design):
        added = unexplained(design.swapaxes(0, 1), added)
    sizes, turns = np.linalg.eigh(np.nan_to_num(added @ added.mT))
    scores = (turns / np.sqrt(np.where(sizes > 1e-12, sizes, np.inf))[:, None]).mT @ added * residuals[:, None]
    # The larger of the assumed variance and the seen one: rare counts have long tails.
    variances = np.maximum(np.square(scores).sum(axis=2), dispersion[:, None])
    return (np.square(scores.sum(axis=2)) / variances).sum(axis=1) > -2 * math.log(RARE)


def _spanning(key: Floats) -> Floats:
    """Each row, scaled to run from -1 to 1. NaN if it is constant."""
    return 2 * (key - key.min(axis=1, keepdims=True)) / np.ptp(key, axis=1, keepdims=True) - 1


def dual_basis(basis: Floats) -> Floats:
    """D·v holds the least-squares coefficients of v in a curve's basis. Both are (curves, terms, rows)."""
    units = np.nan_to_num(1 / np.abs(basis).max(axis=2, keepdims=True), posinf=0.0)
    basis = np.nan_to_num(basis * units)
    ridged = basis @ basis.mT + 1e-12 * basis.shape[2] * np.eye(basis.shape[1])
    return np.linalg.inv(ridged) @ basis * units


def unexplained(basis: Floats, vectors: Floats) -> Floats:
    """What each curve's basis leaves of its vectors, (curves, any, rows)."""
    basis, dual = np.nan_to_num(basis), dual_basis(basis).mT
    for _ in range(2):  # The second round takes up what the ridge and rounding left.
        vectors = vectors - vectors @ dual @ basis
    return vectors

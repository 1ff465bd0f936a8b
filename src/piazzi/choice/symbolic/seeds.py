"""First formulas, from what is linear: a power law, and short sums for y, 1/y, y², log y and the like."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from piazzi.choice.symbolic.dictionary import Dictionary
from piazzi.choice.symbolic.expressions import ONE, Sum, add, call, number, power, scaled, times
from piazzi.choice.symbolic.sites import Edit, Evaluation, finite
from piazzi.kernels.compile import Floats, Integers

_BEAMS = (100, 3), (1000, 5)  # Their width and depth, at first and in a thorough search.
_KEPT = 5  # Sums of each length.
_THRIFT = 2.0


class Transform(NamedTuple):
    values: Floats
    slope: Floats  # Of y along the values. By the delta method, it keeps their residuals in the units of y.
    undo: Callable[[Sum], Sum]


def seeds(
    variables: Sequence[Sum], dictionary: Dictionary, columns: Floats, y: Floats, weights: Floats, thorough: bool
) -> Iterator[Edit]:
    yield lambda: number(1.0)
    sign = 1.0 if (y > 0).mean() >= 0.5 else -1.0
    for k, (values, slope, undo) in enumerate(_transforms(sign * y, thorough)):
        weighted = finite(weights * slope) * np.isfinite(values)
        if not weighted.any():
            continue
        if k == 1:
            yield lambda v=finite(values), w=weighted: scaled(_power_law(variables, columns, v, w), sign)
        for terms in _short_sums(dictionary, weighted / weighted.max(), finite(values), *_BEAMS[thorough]):
            yield lambda terms=terms, undo=undo: scaled(undo(terms()), sign)


def _transforms(y: Floats, thorough: bool) -> Iterator[Transform]:
    yield Transform(y, np.ones(len(y)), lambda terms: terms)
    if (y > 0).mean() < 0.7:
        return
    size = np.where(y > 0, y, np.nan)
    yield Transform(np.log(size), size, partial(call, "exp"))
    for order in (-1, 2, -2, -0.5, 0.5) if thorough else (-1, 2):
        yield Transform(size**order, size ** (1 - order), partial(power, exponent=1 / order))
    if thorough:
        top = float(np.quantile(y, 0.97))
        yield Transform(
            np.log(top / size - 1), size * (1 - size / top), lambda u: scaled(power(add(ONE, call("exp", u)), -1), top)
        )


def _power_law(variables: Sequence[Sum], columns: Floats, logs: Floats, weights: Floats) -> Sum:
    """With the variables whose exponents stand out from their errors."""
    values = [(x, Evaluation(columns).of_sum(x)) for x in variables]
    positive = [(x, np.log(column)) for x, column in values if column.min() > 0]
    design = np.array([weights, *(weights * (column - column.mean()) for _, column in positive)]).T
    inverse = np.linalg.pinv(design)
    exponents = inverse @ (weights * logs)
    errors = np.linalg.norm(inverse, axis=1) * np.std(weights * logs - design @ exponents)
    kept = zip(positive, exponents[1:].tolist(), errors[1:], strict=True)
    return reduce(times, [power(x, p, True) for (x, _), p, error in kept if abs(p) > 3 * error], number(1.0))


def _short_sums(dictionary: Dictionary, weights: Floats, target: Floats, beam: int, most: int) -> Iterator[Edit]:
    """The best few sums of each length, by a beam search for subsets. Greedy choice fails among such similar words."""
    design, aim = weights * dictionary.plain_values, weights * target
    lengths = np.linalg.norm(design, axis=1) + 1e-300
    design /= lengths[:, None]
    gram, prices = design @ design.T, _THRIFT * np.array([*map(dictionary.price_of, dictionary.plain)])

    def solved(subset: Integers) -> Sum:
        found = np.linalg.lstsq(design[subset].T, aim)[0] / lengths[subset]
        return add(*map(dictionary.word, [dictionary.plain[k] for k in subset], found.tolist()))

    # For each subset: the rows of its Cholesky factor, and what it leaves of each word and of the aim.
    subsets, rows = np.empty((1, 0), np.int64), np.empty((1, 0, len(gram)))
    left, along, rss = np.ones((1, len(gram))), (design @ aim)[None], np.array([aim @ aim])
    for _ in range(min(most, len(aim) - 2)):
        after = np.maximum(rss[:, None] - along**2 / left, 1e-14 * (aim @ aim))
        scores = len(aim) * np.log(after) + prices + prices[subsets].sum(axis=1, keepdims=True)
        scores = np.where(left > 1e-9, scores, np.inf).ravel()
        best = np.argpartition(scores, min(3 * beam, len(scores) - 1))[: 3 * beam]
        best = best[np.argsort(scores[best])][: np.isfinite(scores[best]).sum()]
        grown = np.sort(np.column_stack([subsets[best // len(gram)], best % len(gram)]), axis=1)
        distinct = np.sort(np.unique(grown, axis=0, return_index=True)[1])[:beam]
        subsets, (old, word) = grown[distinct], divmod(best[distinct], len(gram))
        pivot = np.sqrt(left[old, word])[:, None]
        row = (gram[word] - np.einsum("sk,skw->sw", rows[old, :, word], rows[old])) / pivot
        rows, rss = np.concatenate([rows[old], row[:, None]], axis=1), after[old, word]
        left, along = left[old] - row**2, along[old] - row * along[old, word, None] / pivot
        yield from (partial(solved, subset) for subset in subsets[:_KEPT])

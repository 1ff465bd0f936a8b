"""First formulas, from what is linear: polynomials, a power law, and short sums for y, 1/y, y², log y and the like."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from piazzi.choice.symbolic.dictionary import Dictionary
from piazzi.choice.symbolic.expressions import ONE, Sum, add, call, number, power, scaled, times
from piazzi.choice.symbolic.sites import Edit, Evaluation, finite
from piazzi.kernels.compile import Floats, Integers

_BEAMS = (100, 3), (1000, 5)  # Their width and depth, at first and in a thorough search.
_KEPT = 5  # Sums of each length.
_THRIFT = 2.0
_CYCLES = np.arange(-6.125, 6.2, 0.25)


class Transform(NamedTuple):
    values: Floats
    slope: Floats  # Of y along the values. By the delta method, it keeps their residuals in the units of y.
    undo: Callable[[Sum], Sum]


def seeds(
    variables: Sequence[Sum], dictionary: Dictionary, columns: Floats, y: Floats, weights: Floats, thorough: bool
) -> Iterator[Edit]:
    yield lambda: number(1.0)
    sign = 1.0 if (y > 0).mean() >= 0.5 else -1.0
    logs = np.log(sign * y)
    yield lambda: scaled(_power_law(variables, columns, finite(logs), weights * sign * y * np.isfinite(logs)), sign)
    yield from _polynomials(variables, columns, y, weights, 1)
    yield from _polynomials(variables, columns, y, weights, 2) if thorough else ()
    for pair in combinations(variables, 2) if thorough else ():
        yield partial(_plane_wave, pair, columns, weights**2 * (y - np.average(y, weights=weights**2)))
    for values, slope, undo in _transforms(sign * y, thorough):
        weighted = finite(weights * slope) * np.isfinite(values)
        if not weighted.any():
            continue
        for terms in _short_sums(dictionary, weighted / weighted.max(), finite(values), *_BEAMS[thorough]):
            yield partial(_undone, terms, undo, sign)


def _undone(terms: Edit, undo: Callable[[Sum], Sum], sign: float) -> Sum:
    return scaled(undo(terms()), sign)


def _transforms(y: Floats, thorough: bool) -> Iterator[Transform]:
    yield Transform(y, np.ones(len(y)), lambda terms: terms)
    if thorough:  # A logistic curve is a line near its middle, which serves for readings of 0 and 1 too.
        yield Transform(2 - 4 * y / y.max(), np.ones(len(y)), partial(_logistic, float(y.max())))
    if (y > 0).mean() < 0.7:
        return
    size = np.where(y > 0, y, np.nan)
    yield Transform(np.log(size), size, partial(call, "exp"))
    for order in (-1, 2, -2, -0.5, 0.5) if thorough else (-1, 2):
        yield Transform(size**order, size ** (1 - order), partial(power, exponent=1 / order))
    if thorough:
        top = float(np.quantile(y, 0.97))
        yield Transform(np.log(top / size - 1), size * (1 - size / top), partial(_logistic, top))


def _logistic(top: float, u: Sum) -> Sum:
    return scaled(power(add(ONE, call("exp", u)), -1), top)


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


def _polynomials(variables: Sequence[Sum], columns: Floats, y: Floats, weights: Floats, degree: int) -> Iterator[Edit]:
    """Each step of a backward elimination, from all the terms of this degree."""
    groups = (group for k in range(degree + 1) for group in combinations_with_replacement(variables, k))
    terms = [reduce(times, group, ONE) for group in groups]
    design = weights * np.array([Evaluation(columns).of_sum(term) for term in terms])
    sizes = np.linalg.norm(design, axis=1)
    design, kept = finite(design / sizes[:, None]), list[int]()
    for k in range(len(terms)):  # A design with two levels has no squares.
        kept += [k] * int(len(kept) < len(y) - 2 and np.linalg.matrix_rank(design[[*kept, k]]) > len(kept))
    while kept:
        inverse = np.linalg.pinv(design[kept].T)
        found = inverse @ (weights * y)
        yield partial(add, *map(scaled, [terms[k] for k in kept], (found / sizes[kept]).tolist()))
        del kept[np.argmin(np.abs(found) / np.linalg.norm(inverse, axis=1))]


def _plane_wave(pair: Sequence[Sum], columns: Floats, y: Floats) -> Sum:
    """At the peak of the periodogram. Neither variable alone shows any sign of such a wave."""
    values = [Evaluation(columns).of_sum(x) for x in pair]
    rates = [_CYCLES * 2 * np.pi / np.ptp(column) for column in values]
    first, second = (np.exp(-1j * np.outer(rate, column)) for rate, column in zip(rates, values, strict=True))
    sums = (first * y) @ second.T
    j, k = np.unravel_index(np.argmax(np.abs(sums)), sums.shape)
    angle = add(
        number(float(np.angle(sums[j, k]))), scaled(pair[0], rates[0].item(j)), scaled(pair[1], rates[1].item(k))
    )
    return add(number(1.0), scaled(call("cos", angle), 1.0))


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

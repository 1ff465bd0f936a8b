"""Change the basis of a double-double Gram matrix, so that summaries about different centres can be added."""

from __future__ import annotations

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.elementary import sum_error
from piazzi.kernels.simd import fma, lane, splat


@routine
def _add_multiple(gram: Floats, j: int, k: int, high: float, low: float, other: int) -> None:
    """G[j, k] += (high + low)·G[other, k], in the upper triangle."""
    a, b, c, d = min(j, k), max(j, k), min(other, k), max(other, k)
    old, product = gram[0, a, b], high * gram[0, c, d]
    error = lane(fma(splat(high), gram[0, c, d], -product), 0) + (low * gram[0, c, d] + high * gram[1, c, d])
    rest = sum_error(old, product) + (gram[1, a, b] + error)
    gram[0, a, b], gram[1, a, b] = (old + product) + rest, sum_error(old + product, rest)


@kernel
def shift_columns(gram: Floats, steps: Integers, before: Floats, after: Floats) -> None:
    """For each row (source, target, slot) of `steps` in turn, make `gram` that of new columns:

    column[target] -= (after[slot] - before[slot])·column[source].
    """
    for s in range(steps.shape[0]):
        source, target, slot = steps[s, 0], steps[s, 1], steps[s, 2]
        high, low = before[slot] - after[slot], sum_error(before[slot], -after[slot])
        if high != 0.0:
            # The square gains the cross product twice: once as it was, and once as it has become.
            _add_multiple(gram, target, target, high, low, source)
            for k in range(gram.shape[1]):
                if k != target:
                    _add_multiple(gram, target, k, high, low, source)
            _add_multiple(gram, target, target, high, low, source)


@kernel
def scale_gram(gram: Floats, factor: float) -> None:
    for j in range(gram.shape[1]):
        for k in range(j, gram.shape[1]):
            high = factor * gram[0, j, k]
            low = lane(fma(splat(factor), gram[0, j, k], -high), 0) + factor * gram[1, j, k]
            gram[0, j, k], gram[1, j, k] = high + low, sum_error(high, low)

"""One look at every value of every column: its range, mean, spread and fingerprint."""

from __future__ import annotations

import math

import numpy as np

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.interpreter import read
from piazzi.kernels.simd import WIDTH, fma, lane, select, splat, stir, total

# The fields of a statistics, which has a row per column. SQUARES is the sum of squares about the mean.
LOW, HIGH, MEAN, SQUARES, DIGEST = range(5)
FIELDS = 5

_STRETCH = 1024  # Rows read from each column in turn, so that a row-major matrix is read once.


@kernel
def describe_rows(table: Integers, start: int, stop: int, out: Floats) -> bool:
    """Fill `out` for rows start..stop, and say whether every value is finite."""
    finite = True
    for row in range(start, stop, _STRETCH):
        count, before = min(_STRETCH, stop - row), row - start
        for k in range(table.shape[0]):
            stride = table[k, 1]
            address = table[k, 0] + row * stride
            first = lane(read(address, stride, 1), 0)
            low = high = last = splat(first)
            sums = squares = digest = splat(0.0)
            for i in range(0, count, WIDTH):
                last = read(address + i * stride, stride, count - i)
                low, high = select(last < low, last, low), select(last > high, last, high)
                offset = last - first
                sums, squares, digest = sums + offset, fma(offset, offset, squares), stir(digest, last)
            if before == 0:
                out[k, LOW], out[k, HIGH], out[k, MEAN], out[k, SQUARES], out[k, DIGEST] = (
                    first,
                    first,
                    0,
                    0,
                    0,
                )
            for i in range(WIDTH):
                out[k, LOW], out[k, HIGH] = min(out[k, LOW], lane(low, i)), max(out[k, HIGH], lane(high, i))
                out[k, DIGEST] = lane(stir(out[k, DIGEST], lane(digest, i)), 0)
            repeats, extra = -count % WIDTH, lane(last, WIDTH - 1) - first  # The last value fills the lanes.
            mean = (total(sums) - repeats * extra) / count
            spread = max(total(squares) - repeats * extra * extra - count * mean * mean, 0.0)
            finite &= math.isfinite(mean)
            gap, share = first + mean - out[k, MEAN], count / (before + count)
            out[k, MEAN] += gap * share
            out[k, SQUARES] += spread + (gap * gap * before * share if before else 0.0)
    return finite


@kernel
def locate_rows(matrix: Floats, table: Integers) -> None:
    """Fill the column table whose columns are the rows of `matrix`. Python takes four times as long to do it."""
    for k in range(matrix.shape[0]):
        table[k, 0], table[k, 1], table[k, 2] = np.int64(matrix.ctypes.data) + k * matrix.strides[0], 8, 0


def merge_statistics(parts: list[Floats], counts: list[int]) -> Floats:
    """The statistics of all the rows, from those of consecutive stretches."""
    stacked, weights = np.array(parts), np.array(counts, dtype=float)[:, None]
    merged = np.empty_like(parts[0])
    merged[:, LOW], merged[:, HIGH] = stacked[:, :, LOW].min(0), stacked[:, :, HIGH].max(0)
    with np.errstate(all="ignore"):
        merged[:, MEAN] = (stacked[:, :, MEAN] * (weights / weights.sum())).sum(0)
        between = weights * (stacked[:, :, MEAN] - merged[:, MEAN]) ** 2
        merged[:, SQUARES] = (stacked[:, :, SQUARES] + between).sum(0)
    odd = np.arange(1, 2 * len(parts), 2, dtype=np.uint64)[:, None]
    merged.view(np.uint64)[:, DIGEST] = (stacked.view(np.uint64)[:, :, DIGEST] * odd).sum(0)
    return merged

"""The sums of sandwich errors. Each row of the data is a column of these arrays."""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, kernel
from piazzi.kernels.qr import absorb_row

DECISIVE = 1e-9  # A row with less of 1 - leverage fixes a direction alone, and its residual says nothing.


@kernel
def weigh_scores(design: Floats, values: Floats, jackknife: bool) -> int:
    """Multiply the design by the residuals, which are the last of `values`; for the jackknife, over 1 - leverage.

    That leaves 1 - leverage as the first of `values`, and gives the count of decisive rows, whose scores are 0.
    """
    residuals, spare, decisive = values[len(values) - 1], values[0], 0
    if jackknife and len(design):
        for i in range(len(spare)):
            spare[i] = 1.0
        for j in range(len(design)):
            row = design[j]
            for i in range(len(spare)):
                spare[i] -= row[i] * row[i]
        for i in range(len(spare)):
            decisive += spare[i] < DECISIVE
            residuals[i] = 0.0 if spare[i] < DECISIVE else residuals[i] / spare[i]
    for j in range(len(design)):
        row = design[j]
        for i in range(len(row)):
            row[i] *= residuals[i]
    return decisive


@kernel
def absorb_gram(factor: Floats, gram: Floats) -> bool:
    """Make RᵀR gain this matrix, which is spoilt; unless its own rounding would show, and then give False."""
    p, largest = len(gram), 0.0
    for k in range(p):
        largest = max(largest, gram[k, k])
    for k in range(p):
        if not (gram[k, k] > 1e-4 * largest and 1e-280 < largest < 1e280):
            return False
        pivot = math.sqrt(gram[k, k])
        for j in range(p):
            gram[k, j] = gram[k, j] / pivot if j >= k else 0.0
        for i in range(k + 1, p):
            for j in range(i, p):
                gram[i, j] -= gram[k, i] * gram[k, j]
    for k in range(p):
        absorb_row(factor, gram[k], 0, p)
    return True


@kernel
def are_whole(labels: Floats) -> bool:
    broken = 0
    for i in range(len(labels)):
        broken += labels[i] != math.floor(labels[i])
    return broken == 0


@kernel
def add_by_code(values: Floats, codes: Floats, first: float, sums: Floats) -> None:
    """Add each row's products with its last value to the sums at code - first, whose last entry counts the rows."""
    last = len(values) - 1
    for i in range(len(codes)):
        code, size = int(codes[i] - first), values[last, i]
        for j in range(last):
            sums[code, j] += values[j, i] * size
        sums[code, last] += 1.0


@kernel
def window_sums(values: Floats, width: int, lead: int, out: Floats) -> None:
    """Sums of `width` consecutive columns, the first of which begins `lead` before them. Beyond either end are zeros.

    The sum is begun anew so often that no rounding outlives two windows.
    """
    length, count = values.shape[1], out.shape[1]
    for j in range(len(values)):
        row, sums = values[j], out[j]
        for first in range(0, count, width):
            total = 0.0
            for i in range(max(first - lead, 0), min(first - lead + width, length)):
                total += row[i]
            sums[first] = total
            for k in range(first + 1, min(first + width, count)):
                gone, new = k - lead - 1, k - lead + width - 1
                total += (row[new] if new < length else 0.0) - (row[gone] if gone >= 0 else 0.0)
                sums[k] = total

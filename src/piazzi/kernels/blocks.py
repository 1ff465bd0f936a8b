"""Loops over the groups of a joint fit."""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.pattern import serial_score
from piazzi.kernels.qr import invert_factor


@kernel
def invert_blocks(factors: Floats, points: Floats, boxes: Floats, roots: Floats, work: Floats, out: Floats) -> None:
    """Fill `roots`, and `out` with what `invert_factor` gives for each group: 0 if a parameter is at a bound."""
    for g in range(len(factors)):
        out[g] = invert_factor(factors[g], roots[g], work)
        for j in range(len(work)):
            if not (boxes[g, 0, j] < points[g, j] < boxes[g, 1, j] and work[j] < 1e290):
                out[g] = 0.0


@kernel
def describe_groups(values: Floats, lengths: Integers, longest: int, out: Floats) -> None:
    """Fill `out` with each group's RSS, TSS, response's sum of squares, and `serial_score` unless it is too long.

    `values` has the groups end to end: the key, the weighted residual, the left side and the root of the weight.
    """
    last = 0
    for g in range(len(lengths)):
        first, last = last, last + lengths[g]
        rss = tss = size = weight = total = 0.0
        for i in range(first, last):
            rss, size = rss + values[1, i] ** 2, size + (values[3, i] * values[2, i]) ** 2
            weight, total = weight + values[3, i] ** 2, total + values[3, i] ** 2 * values[2, i]
        for i in range(first, last):
            tss += (values[3, i] * (values[2, i] - total / weight)) ** 2
        out[0, g], out[1, g], out[2, g] = rss, tss, size
        out[3, g] = serial_score(values[:2, first:last]) if lengths[g] <= longest else math.nan

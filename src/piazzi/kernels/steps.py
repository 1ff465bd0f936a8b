"""Steps of the Levenberg-Marquardt method, worked out on the small factor R = [T q; 0 ρ].

A step δ leaves the linear model's residual at |q - Tδ|² + ρ². The first term is its `leftover`.
`box` holds the lower and upper bounds, (2, p).
"""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, kernel, routine
from piazzi.kernels.qr import absorb_row, column_size

SCRATCH_VECTORS = 4  # Rows that `scratch` has beyond those of R.
EPSILON = 2.0**-52
_DEPENDENT = 2e-14  # A column with less than this share of its own does not move.


@routine
def _row_times(factor: Floats, i: int, vector: Floats) -> float:
    product = 0.0
    k = i
    while k < factor.shape[0] - 1:
        product += factor[i, k] * vector[k]
        k += 1
    return product


@kernel
def inner(factor: Floats, u: Floats, v: Floats) -> float:
    """(Ju)·(Jv): steps are compared by what they do to the curve, which has no units of its own."""
    product = 0.0
    for i in range(factor.shape[0] - 1):
        product += _row_times(factor, i, u) * _row_times(factor, i, v)
    return product


@routine
def _solve_free(factor: Floats, moving: int, damping: float, scales: Floats, step: Floats, scratch: Floats) -> None:
    """The best step for the parameters that are not pinned, given `step` for those that are."""
    p = factor.shape[0] - 1
    row, target, pinned, sizes = scratch[p + 1], scratch[p + 2], scratch[p + 3], scratch[p + 4]
    for i in range(moving):
        scratch[i, p] = factor[i, p]
        for k in range(i, p):
            held = k >= moving or pinned[k] != 0.0
            scratch[i, k] = 0.0 if held else factor[i, k]
            scratch[i, p] -= factor[i, k] * step[k] if held else 0.0
    for j in range(moving):
        if damping * scales[j] > 0.0 and pinned[j] == 0.0:
            for k in range(j, p + 1):
                row[k] = math.sqrt(damping) * scales[j] if k == j else 0.0
            absorb_row(scratch, row, j, moving)
    for j in range(moving):
        if not scratch[j, j] > _DEPENDENT * sizes[j]:  # Its row still tells about the later columns.
            absorb_row(scratch, scratch[j], j + 1, moving)
            scratch[j, j] = 0.0
    for j in range(moving - 1, -1, -1):
        rest = scratch[j, p]
        for k in range(j + 1, moving):
            rest -= scratch[j, k] * target[k]
        target[j] = rest / scratch[j, j] if scratch[j, j] != 0.0 else step[j] if pinned[j] != 0.0 else 0.0


@kernel
def best_step(
    factor: Floats, moving: int, damping: float, scales: Floats, point: Floats, box: Floats, step: Floats,
    scratch: Floats,
) -> float:  # fmt: skip
    """Set `step` to minimise leftover + damping·|scales·step|² within the box, and return its leftover.

    Only the first `moving` parameters move. Bounds are met exactly, by the active-set method of
    Stark and Parker (1995), Comput. Stat. 10, 129-141.
    """
    p = factor.shape[0] - 1
    misfit, target, pinned, sizes = scratch[p + 1], scratch[p + 2], scratch[p + 3], scratch[p + 4]
    for j in range(p):
        step[j], pinned[j], sizes[j] = 0.0, box[0, j] == box[1, j], column_size(factor, j, 0)
    leftover = 0.0
    for _ in range(3 * moving + 1):
        _solve_free(factor, moving, damping, scales, step, scratch)
        fraction, blocker, wall = 1.0, -1, 0.0
        for j in range(moving):
            allowed = min(max(target[j], box[0, j] - point[j]), box[1, j] - point[j])
            if allowed != target[j] and (allowed - step[j]) / (target[j] - step[j]) <= fraction:
                fraction, blocker, wall = (allowed - step[j]) / (target[j] - step[j]), j, allowed
        for j in range(moving):
            step[j] = wall if j == blocker else step[j] + fraction * (target[j] - step[j])
        leftover = 0.0
        for i in range(p):
            misfit[i] = factor[i, p] - _row_times(factor, i, step)
            leftover += misfit[i] * misfit[i]
        if blocker >= 0:
            pinned[blocker] = 1.0
            continue
        strongest, released = 1e-14 * math.sqrt(leftover), -1
        for j in range(moving):
            if pinned[j] != 0.0 and box[0, j] < box[1, j]:
                pull = -damping * scales[j] * scales[j] * step[j]
                for i in range(j + 1):
                    pull += factor[i, j] * misfit[i]
                inward = (pull if step[j] <= box[0, j] - point[j] else -pull) / sizes[j]
                if inward > strongest:
                    strongest, released = inward, j
        if released < 0:
            break
        pinned[released] = 0.0
    return leftover


@kernel
def update_scales(factor: Floats, linear: int, point: Floats, scales: Floats) -> float:
    """Set the yardstick of each nonlinear parameter, and return the rounding noise in the residual's norm.

    The yardstick is the part of its column that the linear parameters cannot absorb. It shrinks
    slowly, so that a parameter which is losing its effect does not run off. Moré (1978).
    """
    p = factor.shape[0] - 1
    noise = abs(factor[p, p])
    for j in range(p):
        size = column_size(factor, j, 0)
        noise += size * abs(point[j])
        if j >= linear:
            scales[j] = max(column_size(factor, j, linear), 1e-10 * size, 0.7 * scales[j])
    return EPSILON * noise


@kernel
def length(scales: Floats, step: Floats) -> float:
    squares = 0.0
    for j in range(scales.size - 1):
        squares += (scales[j] * step[j]) * (scales[j] * step[j])
    return math.sqrt(squares)


@kernel
def move(point: Floats, step: Floats, box: Floats, out: Floats) -> None:
    """out = point + step, landing exactly on any bound that it reaches."""
    for j in range(box.shape[1]):
        low, high = box[0, j], box[1, j]
        out[j] = low if step[j] <= low - point[j] else high if step[j] >= high - point[j] else point[j] + step[j]


@kernel
def copy_factor(source: Floats, target: Floats) -> None:
    for j in range(source.shape[0]):
        for k in range(source.shape[1]):
            target[j, k] = source[j, k]

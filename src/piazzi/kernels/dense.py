"""Kernels of the NumPy drop-ins, whose small jobs must be over in one call.

Each solve fills one array of p + 1 columns, whose rows are, in order:

    p   R, upper triangular, with RᵀR = AᵀA
    p   the columns of a root of (AᵀA)⁻¹
    1   the length of each column of A
    1   the singular values, if p ≤ MOST_ROTATED
    2   for each right side b: the solution and its RSS, then Qᵀb
"""

from __future__ import annotations

import math

import numpy as np

from piazzi.kernels.compile import Floats, Integers, kernel, portable, routine
from piazzi.kernels.elementary import sum_error
from piazzi.kernels.gram import eliminate, exact_gram_rows
from piazzi.kernels.simd import WIDTH, Simd, fma, lane, load, magnitude, select, splat, store, total

MOST_ROTATED = WIDTH  # Columns. A row then fills one set of lanes; beyond that, LAPACK is the faster.


@portable
def scratch_size(p: int) -> int:
    """What `solve_gram` needs: the `work` and `out` of `eliminate`, and the rows to rotate."""
    m = p + 1
    return 6 * m * (m + -m % WIDTH) + 3 * (m + 1) * m + WIDTH * MOST_ROTATED


@routine
def _singular_values(rows: Floats, p: int, out: Floats) -> None:
    """Rotate pairs of rows until all are orthogonal; their lengths are then the singular values. Hestenes (1958)."""
    for _ in range(30):
        settled = True
        for gap in range(1, p):
            for i in range(p - gap):
                u, v = load(rows, i * WIDTH), load(rows, (i + gap) * WIDTH)
                uu, vv, uv = total(u * u), total(v * v), total(u * v)
                if uv * uv > 1e-30 * uu * vv:
                    settled = False
                    half = 0.5 * (vv - uu)
                    tangent = uv / (half + math.copysign(math.sqrt(half * half + uv * uv), half))
                    cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                    store(rows, i * WIDTH, fma(v, -tangent, u) * cosine)
                    store(rows, (i + gap) * WIDTH, fma(u, tangent, v) * cosine)
        if settled:
            break
    for i in range(p):
        u, place = load(rows, i * WIDTH), i
        length = math.sqrt(total(u * u))
        while place > 0 and out[place - 1] < length:
            out[place], place = out[place - 1], place - 1
        out[place] = length


@routine
def _describe_design(out: Floats, centre: float, steps: Integers, scaled: bool, rows: Floats) -> None:
    """Take R from the centred basis to the caller's, and find its lengths and singular values."""
    p = out.shape[1] - 1
    for s in range(steps.shape[0]):
        for j in range(p):
            out[j, steps[s, 1]] += centre * out[j, steps[s, 0]]
    longest = 0.0
    for k in range(p):
        squares = 0.0
        for j in range(p):
            squares += out[j, k] * out[j, k]
        out[2 * p, k] = math.sqrt(squares)
        longest = max(longest, out[2 * p, k])
    if p <= MOST_ROTATED:
        for k in range(p):
            unit = 1.0 / (out[2 * p, k] if scaled else longest)
            for j in range(p):
                rows[j * WIDTH + k] = out[j, k] * unit
        _singular_values(rows, p, out[2 * p + 1])
        for k in range(p):
            out[2 * p + 1, k] *= 1.0 if scaled else longest


@kernel
def solve_gram(
    gram: Floats, values: Floats, steps: Integers, scaled: bool, side: int, scratch: Floats, out: Floats
) -> bool:
    """Fill `out` for one right side, from the double-double Gram matrix of [A b]. `values` is p zeros and a centre.

    With `scaled`, the singular values are those of A with unit columns. Returns False, and does nothing,
    unless every sum of squares is finite and has a low part that is still a normal number.
    """
    m = gram.shape[1]
    p, padded = m - 1, 3 * (m + -m % WIDTH)
    for j in range(m):
        if not 1e-250 < gram[0, j, j] < 1e280:
            return False
    for i in range(scratch_size(p)):
        scratch[i] = 0.0
    first, second = 2 * m * padded, 2 * m * padded + 3 * (m + 1) * m
    work, found = scratch[:first].reshape((2, m, padded)), scratch[first:second].reshape((3, m + 1, m))
    at = 2 * (m + side)
    out[at, p] = eliminate(gram, values, steps, work, found)[0]
    for j in range(p):
        unit = 0.0 if found[2, 0, j] else 1.0 / math.sqrt(work[0, j, j])
        out[at, j], out[at + 1, j] = found[1, p, j], work[0, j, p] * unit
        for k in range(p if side == 0 else 0):
            out[j, k], out[p + j, k] = work[0, j, k] * unit if k >= j else 0.0, found[1, j, k]
    if side == 0:
        _describe_design(out, values[p], steps, scaled, scratch[second:])
    return True


@portable
def opening_size(p: int) -> int:
    """What `solve_rows` keeps in front of the tape's memory: the column table, the values and the Gram matrix."""
    return 4 * (p + 2) + 2 * (p + 1) ** 2


@kernel
def solve_rows(
    code: Integers, steps: Integers, scaled: bool, a: Floats, b: Floats, memory: Floats, out: Floats
) -> bool:
    """`solve_gram` for each column of b. The tape reads the columns of `a`, and then that column."""
    (count, width), sides, p = a.shape, b.shape[1], out.shape[1] - 1
    table = memory[: 3 * (p + 2)].view(np.int64).reshape((p + 2, 3))
    values, rest = memory[3 * (p + 2) : 4 * (p + 2)], memory[opening_size(p) :]
    sums = memory[4 * (p + 2) : opening_size(p)]
    for k in range(width):
        table[k, 0], table[k, 1], table[k, 2] = np.int64(a.ctypes.data) + 8 * k, 8 * width, 0
    for k in range(p + 1):
        values[k] = 0.0
    for i in range(count if steps.shape[0] else 0):
        values[p] += a[i, 0]
    values[p] /= count
    for side in range(sides):
        table[width, 0], table[width, 1], table[width, 2] = np.int64(b.ctypes.data) + 8 * side, 8 * sides, 0
        for i in range(sums.size):
            sums[i] = 0.0
        gram = sums.reshape((2, p + 1, p + 1))
        exact_gram_rows(code, values, table, 0, count, rest, gram)
        if not solve_gram(gram, values, steps, scaled, side, rest, out):
            return False
    return True


@routine
def _compensated_horner(coefficients: Floats, x: Simd) -> Simd:
    """As accurate as Horner's rule in twice the precision. Graillat, Langlois and Louvet (2005)."""
    value, error = x * 0.0 + coefficients[0], splat(0.0)
    for j in range(1, coefficients.size):
        product, term = value * x, splat(coefficients[j])
        error = fma(error, x, fma(value, x, 0.0 - product) + sum_error(product, term))
        value = product + term
    return select(magnitude(error) < math.inf, value + error, value)


@kernel
def evaluate_polynomial(coefficients: Floats, points: Floats) -> None:
    """Overwrite each point with the polynomial's value there. The highest power comes first."""
    whole = points.size // WIDTH * WIDTH
    for i in range(0, whole, WIDTH):
        store(points, i, _compensated_horner(coefficients, load(points, i)))
    for i in range(whole, points.size):
        points[i] = lane(_compensated_horner(coefficients, splat(points[i])), 0)

"""The summary of linear fits: the Gram matrix [X r]ᵀ[X r], as (high, low) parts that add.

Only the upper triangle is filled. `gram_rows` works in float64, for large well-conditioned designs;
`exact_gram_rows` and `eliminate` work in double-double, about 32 digits.
"""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.elementary import sum_error
from piazzi.kernels.instructions import BLOCK, PITCH
from piazzi.kernels.interpreter import misalignment, run_block
from piazzi.kernels.simd import WIDTH, Simd, fma, lane, load, splat, store, total

# A column is dependent when what the earlier ones leave of it could be the rounding of the data.
# Spreadsheets keep 15 digits.
_ROUNDING = 2.0**-46

Four = tuple[Simd, Simd, Simd, Simd]


@routine
def _load_four(memory: Floats, first: int, last: int, i: int) -> Four:
    return (
        load(memory, first * PITCH + i),
        load(memory, min(first + 1, last) * PITCH + i),
        load(memory, min(first + 2, last) * PITCH + i),
        load(memory, min(first + 3, last) * PITCH + i),
    )


@routine
def _add_products(u: Simd, v: Four, sums: Four) -> Four:
    return fma(u, v[0], sums[0]), fma(u, v[1], sums[1]), fma(u, v[2], sums[2]), fma(u, v[3], sums[3])


@routine
def _add_totals(gram: Floats, j: int, k: int, sums: Four) -> None:
    totals = (total(sums[0]), total(sums[1]), total(sums[2]), total(sums[3]))
    for i in range(4):
        if j <= k + i < gram.shape[1]:
            gram[0, j, k + i] += totals[i]


@kernel
def gram_rows(
    code: Integers, values: Floats, table: Integers, start: int, stop: int, memory: Floats, gram: Floats
) -> None:
    """Add rows start..stop to gram (2, m, m), in 4×4 tiles that stay in registers."""
    memory, last = memory[misalignment(memory) :], gram.shape[1] - 1
    zero = splat(0.0)
    for row in range(start, stop, BLOCK):
        count = min(BLOCK, stop - row)
        run_block(code, values, table, 0, row, count, row == start, False, memory)
        for j in range(0, last + 1, 4):
            for k in range(j, last + 1, 4):
                a = b = c = d = (zero, zero, zero, zero)
                for i in range(0, count, WIDTH):
                    u, v = _load_four(memory, j, last, i), _load_four(memory, k, last, i)
                    a, b = _add_products(u[0], v, a), _add_products(u[1], v, b)
                    c, d = _add_products(u[2], v, c), _add_products(u[3], v, d)
                _add_totals(gram, j, k, a)
                _add_totals(gram, j + 1, k, b)
                _add_totals(gram, j + 2, k, c)
                _add_totals(gram, j + 3, k, d)


@routine
def _add_product(high: Simd, low: Simd, u: Simd, u_low: Simd, v: Simd, v_low: Simd) -> tuple[Simd, Simd]:
    """(high, low) + (u, u_low)·(v, v_low), with the low part left to grow."""
    product = u * v
    error = fma(u_low, v, fma(u, v_low, fma(u, v, 0.0 - product)))
    return high + product, low + (sum_error(high, product) + error)


@kernel
def exact_gram_rows(
    code: Integers, values: Floats, table: Integers, start: int, stop: int, memory: Floats, gram: Floats
) -> None:
    """Add rows start..stop to gram (2, m, m). The tape gives m high parts and then m low parts."""
    memory, m = memory[misalignment(memory) :], gram.shape[1]
    for row in range(start, stop, BLOCK):
        count = min(BLOCK, stop - row)
        run_block(code, values, table, 0, row, count, row == start, False, memory)
        for j in range(m):
            for k in range(j, m):
                high = low = splat(0.0)
                for i in range(0, count, WIDTH):
                    u, u_low = load(memory, j * PITCH + i), load(memory, (m + j) * PITCH + i)
                    v, v_low = load(memory, k * PITCH + i), load(memory, (m + k) * PITCH + i)
                    high, low = _add_product(high, low, u, u_low, v, v_low)
                running, rest = gram[0, j, k], gram[1, j, k] + total(low)
                for i in range(WIDTH):
                    running, rest = running + lane(high, i), rest + sum_error(running, lane(high, i))
                gram[0, j, k], gram[1, j, k] = running + rest, sum_error(running, rest)


@routine
def _subtract_row(work: Floats, target: int, source: int, times: Simd, times_low: Simd, first: int) -> None:
    """work[target, first:] -= times·work[source, first:], in double-double."""
    width = work.shape[2]
    lows = work.shape[1] * width
    for i in range(first // WIDTH * WIDTH, width, WIDTH):
        to, at = target * width + i, source * width + i
        high, low = _add_product(
            load(work, to),
            load(work, lows + to),
            0.0 - times,
            0.0 - times_low,
            load(work, at),
            load(work, lows + at),
        )
        store(work, to, high + low)
        store(work, lows + to, sum_error(high, low))


@routine
def _quotient(work: Floats, j: int, k: int) -> tuple[Simd, Simd]:
    """work[j, k] / work[j, j], in double-double."""
    top, bottom = splat(work[0, j, k]), work[0, j, j]
    high = top / bottom
    return high, (fma(high, -bottom, top) + work[1, j, k] - high * work[1, j, j]) / bottom


@kernel
def eliminate(gram: Floats, values: Floats, steps: Integers, work: Floats, out: Floats) -> tuple[float, float, int]:
    """Solve the normal equations by eliminating on [G | I | Tᵀ], in double-double.

    G is the Gram matrix at coefficients values[:p]. T turns coefficients of the centred basis into
    the user's; each row (lower, higher, slot) of `steps` is one step of that Taylor shift,
    c[lower] -= values[slot]·c[higher]. `work` is zeros (2, p + 1, 3·padded(p + 1)), and `out` is zeros
    but for out[2, 1], the norm of any error that a column has beyond its own rounding.

    out[0] gets the centred basis and out[1] the user's. In each, row j < p is column j of a root of
    the inverse of XᵀX, or, where out[2, 0, j] is set, a direction that the data does not determine.
    Row p holds the coefficients and row p + 1 the square roots of that inverse's diagonal.
    Returns the RSS, the largest variance inflation factor, and the rank.
    """
    p, part = gram.shape[1] - 1, work.shape[2] // 3
    dependent, noise, none = out[2, 0], out[2, 1], splat(0.0)
    for j in range(p):
        work[0, j, part + j] = work[0, j, 2 * part + j] = 1.0
        noise[j] = math.sqrt(gram[0, j, j]) + noise[j] / _ROUNDING
    for s in range(steps.shape[0] - 1, -1, -1):
        lower, higher, centre = steps[s, 0], steps[s, 1], values[steps[s, 2]]
        _subtract_row(work, higher, lower, splat(centre), none, 2 * part)
        noise[higher] += abs(centre) * math.sqrt(gram[0, lower, lower])  # x was rounded before centring.
    for j in range(p + 1):
        if j < p and values[j] != 0.0:
            _subtract_row(work, p, j, splat(values[j]), none, part)
        for k in range(j, p + 1):
            work[0, j, k], work[1, j, k] = gram[0, j, k], gram[1, j, k]

    rank, inflation = 0, 1.0
    for j in range(p):
        rounding = 0.0
        for i in range(j + 1):
            rounding += _ROUNDING * abs(work[0, j, part + i]) * noise[i]
        dependent[j] = not work[0, j, j] > rounding * rounding
        if not dependent[j]:
            rank += 1
            for k in range(j + 1, p + 1):
                if work[0, j, k] != 0.0:
                    times, times_low = _quotient(work, j, k)
                    _subtract_row(work, k, j, times, times_low, k)

    for basis in range(2):
        first, variances = (basis + 1) * part, out[basis, p + 1]
        for j in range(p):
            root = 1.0 if dependent[j] else math.sqrt(work[0, j, j])
            for i in range(p):
                if work[0, j, first + i] != 0.0:
                    entry = out[basis, j, i] = work[0, j, first + i] / root
                    variances[i] += 0.0 if dependent[j] else entry * entry
        for i in range(p):
            if basis == 0:
                inflation = max(inflation, variances[i] * gram[0, i, i])
            out[basis, p, i], variances[i] = 0.0 - work[0, p, first + i], math.sqrt(variances[i])
    return max(work[0, p, p], 0.0), inflation, rank

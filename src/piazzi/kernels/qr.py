"""The summary of the iterative solvers: R, upper triangular, with RᵀR = [J r]ᵀ[J r].

J is the weighted Jacobian (n, p) and r the weighted residual. R is built by reflections, block by
block, so J is never stored and its condition number is never squared.
"""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.instructions import BLOCK, OUTPUTS, PITCH
from piazzi.kernels.interpreter import misalignment, run_block
from piazzi.kernels.simd import WIDTH, fma, load, magnitude, splat, store, total


@routine
def _four_products(memory: Floats, j: int, k: int, last: int, count: int) -> tuple[float, float, float, float]:
    """Column j times columns k to k + 3. Four sums at once hide the latency of each."""
    a, b, c, d = k * PITCH, min(k + 1, last) * PITCH, min(k + 2, last) * PITCH, min(k + 3, last) * PITCH
    s = t = u = v = splat(0.0)
    i = 0
    while i < count:
        pivot = load(memory, j * PITCH + i)
        s, t = fma(pivot, load(memory, a + i), s), fma(pivot, load(memory, b + i), t)
        u, v = fma(pivot, load(memory, c + i), u), fma(pivot, load(memory, d + i), v)
        i += WIDTH
    return total(s), total(t), total(u), total(v)


@routine
def _normalise(memory: Floats, start: int, count: int, above: float) -> float:
    """Divide a column by about its size, which is returned, so that its square is a float64."""
    sizes = splat(0.0)
    for i in range(start, start + count, WIDTH):
        sizes = sizes + magnitude(load(memory, i))
    size = total(sizes) + above + 1e-300
    for i in range(start, start + count, WIDTH):
        store(memory, i, load(memory, i) / size)
    return size


@routine
def _reflect(memory: Floats, count: int, factor: Floats) -> None:
    """Absorb a block's output columns into `factor`. Overwrites both. Householder (1958)."""
    m = factor.shape[0]
    for j in range(m):
        size, above = 1.0, factor[j, j]
        products = _four_products(memory, j, j, m - 1, count)
        if not 1e-100 < products[0] + above * above < 1e100:
            size = _normalise(memory, j * PITCH, count, above)
            above /= size
            products = _four_products(memory, j, j, m - 1, count)
        if products[0] == 0.0:
            continue
        norm = math.sqrt(above * above + products[0])
        factor[j, j] = norm * size
        for k in range(j + 1, m):
            if (k - j) % 4 == 0:
                products = _four_products(memory, j, k, m - 1, count)
            old = factor[j, k]
            factor[j, k] = (above * old + products[(k - j) % 4]) / norm
            share = -(old + factor[j, k]) / (above + norm)
            i = 0
            while i < count:
                at = k * PITCH + i
                store(memory, at, fma(share, load(memory, j * PITCH + i), load(memory, at)))
                i += WIDTH


@kernel
def factor_rows(
    code: Integers, table: Integers, problem: int, start: int, stop: int, memory: Floats, values: Floats,
    factor: Floats,
) -> float:  # fmt: skip
    """Overwrite `factor` with R for rows start..stop, and return the objective; ∞ if anything is not finite.

    The objective is |r|², or the sum of one further output if the tape has it. Set memory[-1] to 0
    when the rows change: it records that a single block's data is still loaded.
    """
    m = factor.shape[0]
    for j in range(m):
        for k in range(m):
            factor[j, k] = 0.0
    loaded, memory[-1] = memory[-1] != 0.0, stop - start <= BLOCK
    memory = memory[misalignment(memory) :]
    has_loss, objective = code[0, OUTPUTS] > m, 0.0
    for row in range(start, stop, BLOCK):
        count = min(BLOCK, stop - row)
        run_block(code, values, table, problem, row, count, row == start, loaded, memory)
        if has_loss:
            losses = splat(0.0)
            for i in range(0, count, WIDTH):
                losses = losses + load(memory, m * PITCH + i)
            objective += total(losses)
        _reflect(memory, count, factor)
    for j in range(m):
        objective += 0.0 * factor[j, j] + (0.0 if has_loss else factor[j, m - 1] * factor[j, m - 1])
    return objective if math.isfinite(objective) else math.inf


@routine
def absorb_row(factor: Floats, row: Floats, first: int, last: int) -> None:
    """Rotate `row`, which is zero before `first`, into factor[first:last]. Overwrites both. Givens (1958)."""
    for j in range(first, last):
        if row[j] == 0.0:
            continue
        size = abs(factor[j, j]) + abs(row[j])
        c, s = factor[j, j] / size, row[j] / size
        inverse = 1.0 / math.sqrt(c * c + s * s)
        c, s = c * inverse, s * inverse
        for k in range(j, row.size):
            upper, lower = factor[j, k], row[k]
            factor[j, k], row[k] = c * upper + s * lower, c * lower - s * upper


@kernel
def absorb_rows(factor: Floats, rows: Floats) -> None:
    """Make RᵀR gain rowsᵀ·rows: this merges two summaries, or adds a prior. Overwrites both."""
    for i in range(rows.shape[0]):
        absorb_row(factor, rows[i], 0, factor.shape[0])


@routine
def column_size(factor: Floats, j: int, first: int) -> float:
    """The largest entry of column j from row `first`: within √p of its norm, and safe from overflow."""
    size = 0.0
    for i in range(first, j + 1):
        size = max(size, abs(factor[i, j]))
    return size


@kernel
def invert_factor(factor: Floats, root: Floats, norms: Floats) -> float:
    """Set root = R⁻¹ for the Jacobian's part of R, so that (JᵀJ)⁻¹ = root·rootᵀ, and `norms` to its row norms.

    Returns the least share of any column of J that the others cannot explain: 0 or NaN if R is singular.
    """
    p, independence = root.shape[0], 1.0
    for j in range(p):
        size, squares = column_size(factor, j, 0), 0.0
        for k in range(p):
            entry = 1.0 if k == j else 0.0
            for i in range(j, k):
                entry -= root[j, i] * factor[i, k]
            root[j, k] = entry / factor[k, k] if k >= j else 0.0
            squares += (root[j, k] * size) * (root[j, k] * size)
        norms[j] = math.sqrt(squares) / size
        independence = min(independence, 1.0 / math.sqrt(squares)) if math.isfinite(squares) else 0.0
    return independence

"""One look at each curve of a batch where its descent ended: the errors, and what is left unexplained."""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.instructions import BLOCK, OUTPUTS, PITCH
from piazzi.kernels.interpreter import misalignment, run_block
from piazzi.kernels.pattern import serial_score
from piazzi.kernels.qr import absorb_row, invert_factor
from piazzi.kernels.simd import WIDTH, fma, load, splat, store, total

# The tape's outputs: what the residuals are ordered by, then the weighted residual, 1 and left side.
_KEY, _RESIDUAL, _WEIGHT, _LEFT = range(4)
# The fields of a row of facts. SIZE is the response's sum of squares about zero; `weakest_term` gives the last two.
RSS, TSS, SIZE, PATTERN, INDEPENDENCE, TERM_GAIN, TERM_WALD, FACTS = range(8)


@kernel
def weakest_term(factor: Floats, point: Floats, contrasts: Integers, linear: int, work: Floats) -> tuple[float, float]:
    """The least rise in the cost from dropping one term, as a multiple of that cost; infinite with no terms.

    The first figure is with the linear parameters refitted, and the second with them all, to first order.
    A row of `contrasts` holds a term's number and two indices, where -1 is none: the term vanishes if
    c·θ = θ[i] - θ[j] is 0 in each of its rows. That costs (c·θ)²/|z|², where Rᵀz = c. Overwrites `work`.
    """
    p, least_gain, least_wald, gain, wald = factor.shape[0] - 1, math.inf, math.inf, 0.0, 0.0
    for row in range(len(contrasts)):
        i, j = contrasts[row, 1], contrasts[row, 2]
        size = (point[i] if i >= 0 else 0.0) - (point[j] if j >= 0 else 0.0)
        near = whole = 0.0
        for k in range(p):
            work[k] = (k == i) - (k == j) * 1.0
            for m in range(k):
                work[k] -= factor[m, k] * work[m]
            work[k] /= factor[k, k]
            whole += (work[k] * factor[p, p] / size) ** 2
            near = whole if k <= max(linear - 1, i, j) else near
        gain = max(gain, 1.0 / near) if near >= 0.0 and i >= 0 else gain
        wald = max(wald, 1.0 / whole) if whole >= 0.0 else wald
        if row + 1 == len(contrasts) or contrasts[row + 1, 0] != contrasts[row, 0]:
            least_gain, least_wald, gain, wald = min(least_gain, gain), min(least_wald, wald), 0.0, 0.0
    return least_gain, least_wald


@routine
def _sort_pairs(keyed: Floats) -> None:
    """Order both rows by the first. Shell (1959)."""
    gap = 1
    while gap < keyed.shape[1] // 3:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, keyed.shape[1]):
            key, value, j = keyed[0, i], keyed[1, i], i
            while j >= gap and keyed[0, j - gap] > key:
                keyed[0, j], keyed[1, j] = keyed[0, j - gap], keyed[1, j - gap]
                j -= gap
            keyed[0, j], keyed[1, j] = key, value
        gap //= 3


@routine
def _inner(held: Floats, j: int, k: int, count: int) -> float:
    products = splat(0.0)
    for i in range(0, count, WIDTH):
        products = fma(load(held, j * held.shape[1] + i), load(held, k * held.shape[1] + i), products)
    return total(products)


@routine
def _invert(factor: Floats, point: Floats, box: Floats, root: Floats, norms: Floats) -> float:
    """`invert_factor`, with each parameter that is at a bound taken as fixed and given a norm of NaN."""
    p = box.shape[1]
    for j in range(p):
        if not box[0, j] < point[j] < box[1, j]:
            for i in range(j + 1):
                factor[i, j] = 0.0
            absorb_row(factor, factor[j], j + 1, p)
            factor[j, j] = 1.0
            for k in range(j + 1, p):
                factor[j, k] = 0.0
    independence = invert_factor(factor, root, norms)
    for j in range(p):
        if not box[0, j] < point[j] < box[1, j]:
            norms[j] = math.nan
    return independence


@routine
def _evaluate_curve(
    code: Integers, table: Integers, spans: Integers, curve: int, point: Floats, out: Floats, first: int, memory: Floats
) -> int:
    """Write one curve's outputs into `out` from column `first`, in whole sets of lanes. Returns its length."""
    start, stop = spans[curve, 0], spans[curve, 1]
    for row in range(start, stop, BLOCK):
        count = min(BLOCK, stop - row)
        run_block(code, point, table, curve, row, count, row == start, False, memory)
        for j in range(code[0, OUTPUTS]):
            for i in range(0, count, WIDTH):
                store(out, j * out.shape[1] + first + row - start + i, load(memory, j * PITCH + i))
    return stop - start


@kernel
def evaluate_curves(
    code: Integers, table: Integers, spans: Integers, curves: Integers, points: Floats, out: Floats, memory: Floats
) -> None:
    """Fill `out` with the outputs of each curve at its own point, end to end. It needs WIDTH spare columns."""
    memory, first = memory[misalignment(memory) :], 0
    for s in range(len(curves)):
        first += _evaluate_curve(code, table, spans, curves[s], points[s], out, first, memory)


@kernel
def review_curves(
    code: Integers, table: Integers, spans: Integers, curves: Integers, points: Floats, box: Floats, factors: Floats,
    contrasts: Integers, linear: int, roots: Floats, norms: Floats, facts: Floats, held: Floats, memory: Floats,
) -> None:  # fmt: skip
    """Fill `roots`, `norms` and `facts` for each point. Overwrites `factors`.

    `held` has room for four outputs of the longest curve, in whole sets of lanes.
    """
    memory, pitch = memory[misalignment(memory) :], held.shape[1]
    for s in range(len(curves)):
        count = _evaluate_curve(code, table, spans, curves[s], points[s], held, 0, memory)
        facts[s, RSS], facts[s, SIZE] = _inner(held, _RESIDUAL, _RESIDUAL, count), _inner(held, _LEFT, _LEFT, count)
        mean = _inner(held, _WEIGHT, _LEFT, count) / _inner(held, _WEIGHT, _WEIGHT, count)
        for i in range(0, count, WIDTH):
            store(held, _LEFT * pitch + i, load(held, _LEFT * pitch + i) - mean * load(held, _WEIGHT * pitch + i))
        facts[s, TSS] = _inner(held, _LEFT, _LEFT, count)
        keyed = held[: _RESIDUAL + 1, :count]
        for _ in range(2):
            facts[s, PATTERN] = serial_score(keyed)
            if not math.isnan(facts[s, PATTERN]):
                break
            _sort_pairs(keyed)
        facts[s, TERM_GAIN], facts[s, TERM_WALD] = weakest_term(factors[s], points[s], contrasts, linear, norms[s])
        facts[s, INDEPENDENCE] = _invert(factors[s], points[s], box, roots[s], norms[s])

"""Special functions on lanes. The interpreter calls them indirectly, so only a model that uses one compiles them."""

from __future__ import annotations

import math

import numpy as np

from piazzi.formula.operators import INDIRECT
from piazzi.kernels import elementary
from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.faddeeva import voigt
from piazzi.kernels.indirect import set_special
from piazzi.kernels.simd import (
    WIDTH,
    Simd,
    fma,
    from_bits,
    horner,
    load,
    magnitude,
    select,
    splat,
    square_root,
    store,
)

# The Voigt profile and its four derivatives follow VOIGT in the order in which `voigt` gives them.
LAMBERTW, BESSELJ, BESSELI, GAMMA, POLYGAMMA, INTERP, INTERP_SLOPE, VOIGT = range(len(INDIRECT) - 4)

_E_REST = 1.4456468917292502e-16  # e - math.e
# W about its branch point, in powers of sqrt(2(e·x + 1)), highest first.
_BRANCH = (-1963 / 204120, 680863 / 43545600, -221 / 8505, 769 / 17280, -43 / 540, 11 / 72, -1 / 3, 1.0, -1.0)
_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510])
_ASYMPTOTIC = 25.0  # From here on, Hankel's series reaches full precision.


@routine
def _lambertw(x: Simd) -> Simd:
    """The principal branch, by the fourth-order iteration of Fritsch, Shafer and Crowley (1973), CACM 16(2), 123."""
    gap = fma(x, _E_REST, fma(x, math.e, 1.0))
    p = square_root(2.0 * select(x == -1 / math.e, 0.0, gap))
    near, size = horner(p, _BRANCH), elementary.log1p(x)
    w = select(x < -0.25, near, size * (1.0 - elementary.log1p(size) / (2.0 + size)))
    for _ in range(2):
        z = elementary.log(x / w) - w
        q = 2.0 * (1.0 + w) * (1.0 + w + z * (2 / 3))
        w = fma(w, z / (1.0 + w) * (q - z) / (q - 2.0 * z), w)
    return select(p < 0.03, near, select(magnitude(x) < 1e-9, x - x * x, select(x == math.inf, x, w)))


@routine
def _bessel(order: int, x: Simd, sign: float) -> Simd:
    """J (sign -1) or I (sign 1), of a small whole order. The numbers are those of sections of NIST's DLMF."""
    size = magnitude(x)
    # Miller's recurrence (3.6) on J_k/(x/2)^k, which cannot overflow; J_0 + 2·J_2 + ... = 1, and I's sum is cosh x.
    square = 0.25 * x * x
    above, here, wanted, whole = splat(0.0), splat(1.0), splat(0.0), splat(0.0)
    for k in range(64, 0, -1):
        if k & 1 == 0:
            whole = fma(whole, square, here)
        above, here = here, fma(here, float(k), sign * square * above)
        if k == order + 1:
            wanted = here
    near = wanted / fma(2.0 * whole, square, here)
    for _ in range(order):
        near = near * (0.5 * size)
    # Hankel's series (10.17, 10.40), in its even and odd terms.
    step, term, even, odd = 0.125 / size, splat(1.0), splat(1.0), splat(0.0)
    for k in range(1, 23, 2):
        term = term * (step * ((4 * order**2 - (2 * k - 1) ** 2) / k))
        odd = odd + term
        term = term * (step * (sign * (4 * order**2 - (2 * k + 1) ** 2) / (k + 1)))
        even = even + term
    if sign < 0:
        sine, cosine = elementary.sine(size, float(-order)), elementary.sine(size, float(1 - order))
        far = (even * (cosine + sine) + odd * (cosine - sine)) / square_root(math.pi * size)
        far = select(size > 1e15, 0.0, far)  # Rounding has taken the phase.
    else:
        root = elementary.exp(0.5 * size)
        near = near * 0.5 * (root * root + 1.0 / (root * root))
        far = select(size > 720.0, math.inf, (even - odd) / square_root(2 * math.pi * size) * root * root)
    value = select(size < _ASYMPTOTIC, near, far)
    return select(x < 0.0, 0.0 - value, value) if order & 1 else value


@routine
def _positive_polygamma(order: int, x: float) -> float:
    """By recurrence up to where the asymptotic series holds (DLMF 5.15)."""
    factorial, steps = math.gamma(order + 1.0), 0.0
    while x < 12.0 + order:
        steps += factorial / x ** (order + 1)
        x += 1.0
    term, series = factorial * (order + 1) / (2 * x * x), 0.5 * factorial / x
    for k in range(len(_BERNOULLI)):
        series += _BERNOULLI[k] * term
        term *= (order + 2 * k + 2) * (order + 2 * k + 3) / ((2 * k + 3) * (2 * k + 4) * x * x)
    if order == 0:
        return math.log(x) - series - steps
    return (1.0 if order & 1 else -1.0) * ((factorial / order + series) / x**order + steps)


@routine
def _polygamma(order: int, x: float) -> float:
    if not x < 0.0:
        return _positive_polygamma(order, x)
    # ψ(x) - ψ(1 - x) has period 1, and so have its derivatives.
    below = np.floor(x)
    mirrored = _positive_polygamma(order, 1.0 - x) - _positive_polygamma(order, below + 1.0 - x)
    return _positive_polygamma(order, x - below) + (-mirrored if order & 1 else mirrored)


@routine
def _interpolated(code: Integers, first: int, x: float, slope_only: bool) -> float:
    """In the table that starts at this row of the tape, as np.interp does."""
    low, high = first, first + code[first, 1] - 1
    if not from_bits(code[low, 2]) <= x < from_bits(code[high, 2]):
        end = low if x < from_bits(code[low, 2]) else high
        return x if x != x else 0.0 if slope_only else from_bits(code[end, 3])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if from_bits(code[middle, 2]) <= x else (low, middle)
    left, value = from_bits(code[low, 2]), from_bits(code[low, 3])
    slope = (from_bits(code[high, 3]) - value) / (from_bits(code[high, 2]) - left)
    return slope if slope_only else value + slope * (x - left)


@routine
def _shares_work(code: Integers, k: int, least: int) -> bool:
    """Whether instructions k and k + 1 are of the Voigt family, which starts at opcode `least`, on the same values."""
    same = k > 0 and k + 1 < len(code) and min(code[k, 0], code[k + 1, 0]) >= least
    for j in range(2, 5):
        same = same and code[k, j] == code[k + 1, j] and code[k, j] != code[k, 1]
    return same


@kernel
def run_special(code: Integers, k: int, which: int, count: int, memory: Floats) -> None:
    """Execute instruction k, whose operator is INDIRECT[which]."""
    out, a, b, c, mask_a, mask_b = code[k, 1], code[k, 2], code[k, 3], code[k, 4], code[k, 5], code[k, 6]
    if which >= VOIGT:
        least, last = code[k, 0] - which + VOIGT, k
        if _shares_work(code, k - 1, least):
            return
        while _shares_work(code, last, least):
            last += 1
        for i in range(0, count, WIDTH):
            u, v = load(memory, a + (i & mask_a)), load(memory, b + (i & mask_b))
            results = voigt(u, v, load(memory, c + (i & code[k, 7])))
            for j in range(k, last + 1):
                store(memory, code[j, 1] + i, results[code[j, 0] - least])
    elif which <= BESSELI:
        for i in range(0, count, WIDTH):
            u = load(memory, a + (i & mask_a))
            if which == LAMBERTW:
                store(memory, out + i, _lambertw(u))
            else:
                store(memory, out + i, _bessel(int(memory[b]), u, 1.0 if which == BESSELI else -1.0))
    else:
        value = 0.0
        for i in range((count + WIDTH - 1) & -WIDTH):
            x = memory[a + (i & mask_a)]
            if i < count and which == GAMMA:
                value = math.gamma(x)
            elif i < count and which == POLYGAMMA:
                value = _polygamma(int(memory[b]), x)
            elif i < count:
                value = _interpolated(code, int(memory[b]), x, which == INTERP_SLOPE)
            memory[out + i] = value


def link_special() -> None:
    """Compile these functions, or load them, and tell the interpreter where they are."""
    set_special(run_special, np.empty((1, 8), np.int64), 0, 0, 0, np.empty(0))

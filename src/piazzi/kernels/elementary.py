"""exp, log, sin and their relatives on lanes, within 2 ulp. The C library's take one number at a time."""

from __future__ import annotations

import math

from piazzi.formula import operators
from piazzi.kernels.compile import routine
from piazzi.kernels.simd import (
    Simd,
    copy_sign,
    exponent_to_low_bits,
    floor,
    fma,
    horner,
    low_bits_to_exponent,
    magnitude,
    select,
    significand,
    splat,
)

LARGEST_ANGLE = 1e12  # Beyond it, three words of π/2 no longer give the remainder to full precision.

_LN2, _LN2_REST = 0.6931471805599453, 2.3190468138462996e-17
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer, and leaves that integer in the low bits.

# Taylor coefficients, highest first. Each series is cut where the next term is below 2^-57.
_EXP = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_ATANH = tuple(2 / k for k in range(23, 1, -2))
_ATAN = tuple((-1) ** (k // 2) / k for k in range(53, 1, -2))
_SIN = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(17, 1, -2))
_COS = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(16, 0, -2))

sum_error = routine(operators.sum_error)


@routine
def _reduced_exp(x: Simd) -> tuple[Simd, Simd, Simd, Simd]:
    """(r, t, u, v) with exp(x) = (1 + r + t)·u·v. Two powers of two reach subnormals and infinity."""
    x = select(x < -750.0, -750.0, select(x > 710.0, 710.0, x))
    k = fma(x, 1 / _LN2, _ROUNDER) - _ROUNDER
    rough = fma(k, -_LN2, x)
    r = fma(k, -_LN2_REST, rough)
    tail = fma(r * r, horner(r, _EXP), fma(k, -_LN2_REST, rough - r))
    half = fma(k, 0.5, _ROUNDER + 1023)
    return (
        r,
        tail,
        low_bits_to_exponent(half),
        low_bits_to_exponent((k + (_ROUNDER + 2046)) - half + _ROUNDER),
    )


@routine
def exp(x: Simd) -> Simd:
    r, tail, u, v = _reduced_exp(x)
    return fma(r + tail, u, u) * v


@routine
def expm1(x: Simd) -> Simd:
    r, tail, u, v = _reduced_exp(select(x < -40.0, -40.0, x))
    return fma(tail, u, fma(r, u, u - 1.0 / v)) * v


@routine
def tanh(x: Simd) -> Simd:
    size = magnitude(x)
    grown = expm1(select(size > 20.0, 40.0, size + size))
    bottom = grown + 2.0
    ratio = grown / bottom
    # One correction for the rounding of the denominator and of the division.
    lost = fma(ratio, bottom, 0.0 - grown) + ratio * (grown - (bottom - 2.0))
    return copy_sign(ratio - lost / bottom, x)


@routine
def log(x: Simd) -> Simd:
    """With x = 2^k·(1 + f) and s = f/(2 + f), log(1 + f) = 2·atanh(s) = f - s·(f - series)."""
    tiny = x < 2.0**-1022
    normal = select(tiny, x * 2.0**54, x)
    m = significand(normal)
    k = exponent_to_low_bits(normal) - select(tiny, 2.0**52 + 1077, 2.0**52 + 1023)
    high = m > math.sqrt(2.0)
    f, k = select(high, m * 0.5, m) - 1.0, select(high, k + 1.0, k)
    s = f / (2.0 + f)
    small = fma(s, fma(s * s, horner(s * s, _ATANH), 0.0 - f), k * _LN2_REST)
    result = select(x < math.inf, fma(k, _LN2, f + small), x)
    return select(x <= 0.0, select(x == 0.0, -math.inf, math.nan), result)


@routine
def log1p(x: Simd) -> Simd:
    u = 1.0 + x
    lost = (x - (u - 1.0)) / u
    return log(u) + select(lost == lost, lost, 0.0)


@routine
def atan(x: Simd) -> Simd:
    """atan(t) = π/4 + atan((t - 1)/(t + 1)) = π/2 + atan(-1/t), so the series is needed only up to 0.5."""
    t = magnitude(x)
    far, middle = t > 2.0, t > 0.5
    r = select(far, -1.0, select(middle, t - 1.0, t)) / select(far, t, select(middle, t + 1.0, 1.0))
    turns = select(far, 1.0, select(middle, 0.5, splat(0.0)))
    tail = fma(r * r * r, horner(r * r, _ATAN), turns * _HALF_PI[1])
    return copy_sign(fma(turns, _HALF_PI[0], r + tail), x)


@routine
def sine(x: Simd, quarter_turns: float) -> Simd:
    """sin(x + quarter_turns·π/2), for |x| up to LARGEST_ANGLE."""
    k = fma(x, 2 / math.pi, _ROUNDER) - _ROUNDER
    r = fma(k, -_HALF_PI[2], fma(k, -_HALF_PI[1], fma(k, -_HALF_PI[0], x)))
    k = k + quarter_turns
    quadrant = fma(floor(k * 0.25), -4.0, k)
    z = r * r
    odd = magnitude(quadrant - 2.0) == 1.0
    value = select(odd, fma(z, horner(z, _COS), 1.0), fma(r * z, horner(z, _SIN), r))
    return select(quadrant < 2.0, value, 0.0 - value)

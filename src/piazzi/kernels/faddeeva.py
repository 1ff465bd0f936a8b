"""The Voigt profile and its derivatives, from the Faddeeva function w(z) = (i/π)·∫ exp(-t²)/(z - t) dt.

The trapezoidal rule with a step of ½ gives the integral to full precision, once the residue of the pole at t = z is
added. The real part is then a sum of positive terms, so it keeps its digits in the far wings. Of two interleaved grids,
each point takes the one whose nodes are further from it.

Al Azah and Chandler-Wilde (2021), SIAM J. Numer. Anal. 59(5), 2346-2367.
"""

from __future__ import annotations

import math

import numpy as np

from piazzi.kernels import elementary
from piazzi.kernels.compile import routine
from piazzi.kernels.simd import Simd, floor, fma, magnitude, select, splat, total

# A row for each pair of nodes ±t, and a column for each grid.
_SQUARES = (np.arange(28).reshape(-1, 2) / 4) ** 2
_WEIGHTS = np.exp(-_SQUARES) / np.where(_SQUARES == 0, 2, 1) / math.pi**1.5


@routine
def _times(a: Simd, b: Simd, c: Simd, d: Simd) -> tuple[Simd, Simd]:
    """(a + ib)·(c + id)."""
    return a * c - b * d, fma(a, d, b * c)


@routine
def voigt(x: Simd, sigma: Simd, gamma: Simd) -> tuple[Simd, Simd, Simd, Simd, Simd]:
    """V, and its derivatives along x, γ, x twice, and x and γ. It is the real part of F(x + iγ), a scaled w."""
    width = magnitude(sigma) * math.sqrt(2.0)
    p, q = x / width, gamma / width
    phase = 2.0 * p - floor(2.0 * p)
    shifted = magnitude(phase - 0.5) > 0.25

    # With lengths in units of the largest, nothing overflows, and σ = 0 is no special case.
    unit = magnitude(x) + magnitude(gamma) + width
    per = 1.0 / unit
    u, v, spread = x * per, gamma * per, (width * per) * (width * per)
    real, imaginary = (u - v) * (u + v), 2.0 * u * v
    a0 = b0 = a1 = b1 = a2 = b2 = splat(0.0)  # The sums of c/d, c·t²/d and c·t²/d², where d = (u + iv)² - t².
    for k in range(len(_SQUARES)):
        square = select(shifted, _SQUARES[k, 1], _SQUARES[k, 0]) * spread
        d = real - square
        inverse = 1.0 / fma(d, d, imaginary * imaginary)
        re, im = d * inverse, (0.0 - imaginary) * inverse
        weight = select(shifted, _WEIGHTS[k, 1], _WEIGHTS[k, 0])
        a0, b0 = fma(weight, re, a0), fma(weight, im, b0)
        weight = weight * select(shifted, _SQUARES[k, 1], _SQUARES[k, 0])
        a1, b1 = fma(weight, re, a1), fma(weight, im, b1)
        a2, b2 = fma(weight, (re - im) * (re + im), a2), fma(weight, 2.0 * re * im, b2)
    value = (0.0 - fma(u, b0, v * a0)) * per
    dx, dgamma = 2.0 * b1 * per * per, 2.0 * a1 * per * per
    re, im = _times(u, v, a2, b2)
    dxx, dxdgamma = -4.0 * im * per * per * per, -4.0 * re * per * per * per

    exponent = (q - p) * (q + p)
    matters = select(q < 2 * math.pi, select(exponent > -750.0, 1.0, 0.0), 0.0) * select(width > 0.0, 1.0, 0.0)
    if total(matters) > 0.0:
        # The residue is 2·exp(-z²)·r, where r = 1/(1 ± exp(-4πiz)).
        size = elementary.exp(4 * math.pi * q) * select(shifted, 1.0, -1.0)
        angle = -2 * math.pi * phase
        re, im = fma(size, elementary.sine(angle, 1.0), 1.0), size * elementary.sine(angle, 0.0)
        inverse = 1.0 / fma(re, re, im * im)
        r, s = re * inverse, (0.0 - im) * inverse
        re, im = _times(r, s, elementary.sine(-2.0 * p * q, 1.0), elementary.sine(-2.0 * p * q, 0.0))
        size = elementary.exp(exponent) * (2 / math.sqrt(math.pi)) / width
        # Its derivatives are those of the integrand, times the same r: each sum above is a rule of its own.
        first, second = _times(re, im, -2.0 * p, -2.0 * q)
        value = select(matters > 0.0, fma(size, re, value), value)
        size = size / width
        dx = select(matters > 0.0, fma(size, first, dx), dx)
        dgamma = select(matters > 0.0, dgamma - size * second, dgamma)
        # The second derivative is that of the first one's rule, in which r has the slope 4πi·r·(1 - r).
        first, second = _times(first, second, 4 * math.pi * s - 2.0 * p, 4 * math.pi * (1.0 - r) - 2.0 * q)
        size = size / width
        dxx = select(matters > 0.0, fma(size, first - 2.0 * re, dxx), dxx)
        dxdgamma = select(matters > 0.0, dxdgamma - size * (second - 2.0 * im), dxdgamma)
    remote = unit == math.inf
    return (
        select(remote, 0.0, select(unit == 0.0, math.inf, value)),
        select(remote, 0.0, dx),
        select(remote, 0.0, dgamma),
        select(remote, 0.0, dxx),
        select(remote, 0.0, dxdgamma),
    )

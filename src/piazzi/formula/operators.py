"""Every operator of the expression graph: its value on constants, and its partial derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np


class Operator(NamedTuple):
    arity: int
    fold: Callable[..., Any]
    # (apply, result, *arguments) -> one partial per argument; None where it is piecewise constant.
    partials: Callable[..., tuple[Any, ...]] | None


def _zero_wins_product(a: float, b: float) -> float:
    return 0.0 if a == 0 or b == 0 else a * b


def _zero_wins_quotient(a: float, b: float) -> float:
    return 0.0 if a == 0 else np.divide(a, b)


def sum_error(a: Any, b: Any) -> Any:
    """(a + b) - fl(a + b), exactly (Knuth's two-sum), for numbers, arrays or lanes."""
    b_part = (a + b) - a
    return (a - ((a + b) - b_part)) + (b - b_part)


def _product_error(a: float, b: float) -> float:
    from fractions import Fraction

    return float(Fraction(a) * Fraction(b) - Fraction(a * b)) if math.isfinite(a * b) else 0.0


def _power_partials(f: Any, r: Any, u: Any, v: Any) -> tuple[Any, Any]:
    # v·r/u spares a second power, but u^(v-1) is exact at u = 0 for the constant exponents.
    by_base = v * u ** (v - 1) if v.op == "constant" else v * f("divz", r, u)
    return by_base, f("mulz", r, f("log", u))


def _scipy(name: str) -> Callable[..., Any]:
    """SciPy's special function, which is imported only if a formula calls it on constants."""
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _lambertw(u: float) -> float:
    return _scipy("lambertw")(u).real if u > -1 / math.e else -1.0 if u == -1 / math.e else math.nan


def _voigt(order: int, factor: complex) -> Callable[[float, float, float], float]:
    """The real part of `factor` times a derivative of F, where the Voigt profile is the real part of F(x + iγ)."""

    def fold(x: float, sigma: float, gamma: float) -> float:
        z, width = np.complex128(complex(x, gamma)), abs(sigma) * math.sqrt(2)
        if abs(z) > 1e4 * width:  # Two terms of the asymptotic series.
            series = math.factorial(order) + math.factorial(order + 2) / 2 * (sigma / z) ** 2
            return (factor * 1j / math.pi * series * (-1) ** order / z ** (order + 1)).real
        z /= width
        w = _scipy("wofz")(z)
        slope = 1j * _ERF_SLOPE - 2 * z * w
        return (factor * (w, slope, -2 * (w + z * slope))[order]).real / math.sqrt(math.pi) / width ** (order + 1)

    return fold


def _voigt_partials(order: int, imaginary: bool) -> Callable[..., tuple[Any, ...]]:
    """Of the real part of that derivative of F, or of minus its imaginary part.

    F obeys the heat equation, ∂F/∂σ = σ·F″, and σ²·F⁽ⁿ⁺¹⁾ = -(x + iγ)·F⁽ⁿ⁾ - n·F⁽ⁿ⁻¹⁾.
    """

    def partials(f: Any, r: Any, x: Any, sigma: Any, gamma: Any) -> tuple[Any, ...]:
        parts = [(r, r), *((f(a, x, sigma, gamma), f(b, x, sigma, gamma)) for a, b in (VOIGTS[1:3], VOIGTS[3:]))]
        for n in range(2, order + 2):
            (a, b), (c, d) = parts[n], parts[n - 1]
            parts.append((-(x * a + gamma * b + n * c) / sigma**2, (gamma * a - x * b - n * d) / sigma**2))
        a, b = parts[order + 1]
        by_sigma = f("mulz" if order else "mul", sigma, parts[order + 2][imaginary])  # The recurrence divides by σ.
        return b if imaginary else a, by_sigma, -a if imaginary else b

    return partials


def along_imaginary_axis(f: Any, op: str, u: Any) -> Any:
    """erfcx(u) = w(iu), or its derivative, from the Voigt profile's."""
    return math.sqrt(math.pi) * f(op, 0, 1 / math.sqrt(2), u)


def _bessel_partials(op: str, sign: int) -> Callable[..., tuple[Any, ...]]:
    def partials(f: Any, r: Any, u: Any, n: Any) -> tuple[Any, ...]:
        return sign * f(op, u, 1) if n.value == 0 else (f(op, u, n - 1) + sign * f(op, u, n + 1)) / 2, 0

    return partials


# The Voigt profile, and its derivatives along x, γ, x twice, and x and γ.
VOIGTS = ("voigt", "voigt_x", "voigt_gamma", "voigt_xx", "voigt_x_gamma")
# What `kernels/special.py` computes, in its order.
INDIRECT = ("lambertw", "besselj", "besseli", "gamma", "polygamma", "interp", "interp_slope", *VOIGTS)

_ERF_SLOPE = 2 / math.sqrt(math.pi)

# The functions that a formula may call.
FUNCTIONS: dict[str, Operator] = {
    "exp": Operator(1, np.exp, lambda f, r, u: (r,)),
    "expm1": Operator(1, np.expm1, lambda f, r, u: (f("exp", u),)),
    "log": Operator(1, np.log, lambda f, r, u: (1 / u,)),
    "log1p": Operator(1, np.log1p, lambda f, r, u: (1 / (1 + u),)),
    "log10": Operator(1, np.log10, lambda f, r, u: (1 / math.log(10) / u,)),
    "log2": Operator(1, np.log2, lambda f, r, u: (1 / math.log(2) / u,)),
    "sqrt": Operator(1, np.sqrt, lambda f, r, u: (0.5 / r,)),
    "abs": Operator(1, np.abs, lambda f, r, u: (f("sign", u),)),
    "sign": Operator(1, np.sign, None),
    "sin": Operator(1, np.sin, lambda f, r, u: (f("cos", u),)),
    "cos": Operator(1, np.cos, lambda f, r, u: (-f("sin", u),)),
    "tan": Operator(1, np.tan, lambda f, r, u: (1 + r * r,)),
    "asin": Operator(1, np.arcsin, lambda f, r, u: (1 / f("sqrt", (1 - u) * (1 + u)),)),
    "acos": Operator(1, np.arccos, lambda f, r, u: (-1 / f("sqrt", (1 - u) * (1 + u)),)),
    "atan": Operator(1, np.arctan, lambda f, r, u: (1 / (1 + u * u),)),
    "atan2": Operator(2, np.arctan2, lambda f, r, u, v: (v / (u * u + v * v), -u / (u * u + v * v))),
    "sinh": Operator(1, np.sinh, lambda f, r, u: (f("cosh", u),)),
    "cosh": Operator(1, np.cosh, lambda f, r, u: (f("sinh", u),)),
    "tanh": Operator(1, np.tanh, lambda f, r, u: ((1 - r) * (1 + r),)),
    "erf": Operator(1, math.erf, lambda f, r, u: (_ERF_SLOPE * f("exp", -(u * u)),)),
    "erfc": Operator(1, math.erfc, lambda f, r, u: (-_ERF_SLOPE * f("exp", -(u * u)),)),
    "erfcx": Operator(1, _scipy("erfcx"), lambda f, r, u: (along_imaginary_axis(f, "voigt_gamma", u),)),
    "voigt": Operator(3, _voigt(0, 1), _voigt_partials(0, False)),
    "lambertw": Operator(1, _lambertw, lambda f, r, u: (f("where", f("eq", u, 0), f("exp", -r), r / u) / (1 + r),)),
    "gamma": Operator(1, _scipy("gamma"), lambda f, r, u: (r * f("polygamma", u, 0),)),
    "lgamma": Operator(1, _scipy("gammaln"), lambda f, r, u: (f("polygamma", u, 0),)),
    "j0": Operator(1, _scipy("j0"), lambda f, r, u: (-f("j1", u),)),
    "j1": Operator(1, _scipy("j1"), lambda f, r, u: ((f("j0", u) - f("besselj", u, 2)) / 2,)),
    "i0": Operator(1, _scipy("i0"), lambda f, r, u: (f("i1", u),)),
    "i1": Operator(1, _scipy("i1"), lambda f, r, u: ((f("i0", u) + f("besseli", u, 2)) / 2,)),
    "logistic": Operator(1, lambda u: 1 / (1 + np.exp(-u)), lambda f, r, u: (r * f("logistic", -u),)),
    "min": Operator(2, np.minimum, lambda f, r, u, v: (f("le", u, v), f("lt", v, u))),
    "max": Operator(2, np.maximum, lambda f, r, u, v: (f("le", v, u), f("lt", u, v))),
    "where": Operator(3, np.where, lambda f, r, c, u, v: (0, f("ne", c, 0), f("eq", c, 0))),
}

OPERATORS: dict[str, Operator] = FUNCTIONS | {
    "add": Operator(2, np.add, lambda f, r, u, v: (1, 1)),
    "sub": Operator(2, np.subtract, lambda f, r, u, v: (1, -1)),
    "mul": Operator(2, np.multiply, lambda f, r, u, v: (v, u)),
    "div": Operator(2, np.divide, lambda f, r, u, v: (1 / v, -f("mulz", r, 1 / v))),
    "neg": Operator(1, np.negative, lambda f, r, u: (-1,)),
    "pow": Operator(2, np.power, _power_partials),
    "lt": Operator(2, np.less, None),
    "le": Operator(2, np.less_equal, None),
    "eq": Operator(2, np.equal, None),
    "ne": Operator(2, np.not_equal, None),
    # Zero wins over infinity and NaN, which gives the limit at a removable singularity.
    "mulz": Operator(2, _zero_wins_product, lambda f, r, u, v: (v, u)),
    "divz": Operator(2, _zero_wins_quotient, lambda f, r, u, v: (1 / v, -f("mulz", r, 1 / v))),
    # The value as float64 gives it, for one whose constants are rounded, so that more digits would mean nothing.
    "copy": Operator(1, float, lambda f, r, u: (1,)),
    # What rounding takes from u + v and from u·v, exactly.
    "sum_error": Operator(2, sum_error, None),
    "product_error": Operator(2, _product_error, None),
    # Zero, with slope u along v: it carries the derivatives of a function that could not be traced.
    "tangent": Operator(2, lambda u, v: 0.0, lambda f, r, u, v: (0, u)),
    # Derivatives of the special functions. The second argument of the first three is a constant order.
    "besselj": Operator(2, lambda u, n: _scipy("jv")(n, u), _bessel_partials("besselj", -1)),
    "besseli": Operator(2, lambda u, n: _scipy("iv")(n, u), _bessel_partials("besseli", 1)),
    "polygamma": Operator(2, lambda u, n: _scipy("polygamma")(n, u), lambda f, r, u, n: (f("polygamma", u, n + 1), 0)),
    "voigt_x": Operator(3, _voigt(1, 1), _voigt_partials(1, False)),
    "voigt_gamma": Operator(3, _voigt(1, 1j), _voigt_partials(1, True)),
    "voigt_xx": Operator(3, _voigt(2, 1), _voigt_partials(2, False)),
    "voigt_x_gamma": Operator(3, _voigt(2, 1j), _voigt_partials(2, True)),
    # The broken line through a table's knots, which is level beyond its ends. A table is no constant, so nothing folds.
    "interp": Operator(2, np.interp, lambda f, r, u, knots: (f("interp_slope", u, knots), 0)),
    "interp_slope": Operator(2, np.interp, None),
}

# Where a model jumps, and where only its slope does. A test of equality touches single points only.
STEPS = frozenset({"lt", "le", "sign"})
KINKS = frozenset({"abs", "min", "max"})
PRODUCTS = frozenset({"mul", "mulz", "div", "divz"})
LOGARITHMS = frozenset({"log", "log10", "log2"})
PERIODIC = frozenset({"sin", "cos", "tan"})

"""Every operator of the expression graph: its value on constants, and its partial derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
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
    # What rounding takes from u + v and from u·v, exactly.
    "sum_error": Operator(2, sum_error, None),
    "product_error": Operator(2, _product_error, None),
    # Zero, with slope u along v: it carries the derivatives of a function that could not be traced.
    "tangent": Operator(2, lambda u, v: 0.0, lambda f, r, u, v: (0, u)),
    # For the constants of likelihoods, which hold data only.
    "lgamma": Operator(1, math.lgamma, None),
}

# Where a model jumps, and where only its slope does. A test of equality touches single points only.
STEPS = frozenset({"lt", "le", "sign"})
KINKS = frozenset({"abs", "min", "max"})
PRODUCTS = frozenset({"mul", "mulz", "div", "divz"})
PERIODIC = frozenset({"sin", "cos", "tan"})

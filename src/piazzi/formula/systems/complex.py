"""Complex arithmetic on pairs of real graphs. A real value is a pair with no second part."""

from __future__ import annotations

import math
from collections.abc import Callable

from piazzi.formula.graph import ONE, ZERO, Node, apply

Value = tuple[Node, ...]  # The real part, and the imaginary one if there is any.
Pair = tuple[Node, Node]


def _times(u: Pair, v: Pair) -> Pair:
    return u[0] * v[0] - u[1] * v[1], u[0] * v[1] + u[1] * v[0]


def _over(u: Pair, v: Pair) -> Pair:
    if v[1] is ZERO:
        return u[0] / v[0], u[1] / v[0]
    if v[0] is ZERO:
        return u[1] / v[1], -u[0] / v[1]
    (real, imaginary), square = _times(u, (v[0], -v[1])), _square(v)
    return real / square, imaginary / square


def _square(u: Pair) -> Node:
    return u[0] * u[0] + u[1] * u[1]


def _angle(u: Pair) -> Node:
    return apply("atan2", u[1], u[0])


def _polar(size: Node, angle: Node) -> Pair:
    return size * apply("cos", angle), size * apply("sin", angle)


def _exp(u: Pair) -> Pair:
    return _polar(apply("exp", u[0]), u[1])


def _log(u: Pair) -> Pair:
    return 0.5 * apply("log", _square(u)), _angle(u)


def _power(u: Pair, v: Pair) -> Pair:
    """The principal value. A whole power is a product."""
    if v[1] is not ZERO:
        return _exp(_times(v, _log(u)))
    if v[0].op != "constant" or v[0].value % 1 or abs(v[0].value) > 64:
        return _polar(_square(u) ** (0.5 * v[0]), v[0] * _angle(u))
    product = ONE, ZERO
    for _ in range(int(abs(v[0].value))):
        product = _times(product, u)
    return product if v[0].value >= 0 else _over((ONE, ZERO), product)


def _tanh(u: Pair) -> Pair:
    """Written so that a large real part cannot overflow."""
    t, (c, s) = apply("tanh", u[0]), _polar(ONE, u[1])
    below = c * c + (t * s) ** 2
    return t / below, (1 - t) * (1 + t) * c * s / below


def _sinh(u: Pair) -> Pair:
    return apply("sinh", u[0]) * apply("cos", u[1]), apply("cosh", u[0]) * apply("sin", u[1])


def _cosh(u: Pair) -> Pair:
    return apply("cosh", u[0]) * apply("cos", u[1]), apply("sinh", u[0]) * apply("sin", u[1])


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """u → -i·f(i·u), which gives the odd circular functions."""
    return lambda u: _over(function((-u[1], u[0])), (ZERO, ONE))


RULES: dict[str, Callable[..., Value]] = {
    "+": lambda u, v: (u[0] + v[0], u[1] + v[1]),
    "-": lambda u, v=None: (-u[0], -u[1]) if v is None else (u[0] - v[0], u[1] - v[1]),
    "*": _times, "/": _over, "^": _power, "exp": _exp, "log": _log, "sinh": _sinh, "cosh": _cosh, "tanh": _tanh,
    "sin": _turned(_sinh), "tan": _turned(_tanh), "cos": lambda u: _cosh((-u[1], u[0])),
    "log10": lambda u: _over(_log(u), (ONE * math.log(10), ZERO)),
    "sqrt": lambda u: _power(u, (ONE / 2, ZERO)),
    "abs": lambda u: (apply("sqrt", _square(u)),),
    "where": lambda test, u, v: (apply("where", test[0], u[0], v[0]), apply("where", test[0], u[1], v[1])),
    "real": lambda u: (u[0],), "imag": lambda u: (u[1],), "arg": lambda u: (_angle(u),),
    "conj": lambda u: (u[0], -u[1]),
    "complex": lambda u, v: (u[0] - v[1], u[1] + v[0]),
}  # fmt: skip


def part_names(name: str) -> tuple[str, str]:
    """The columns that a complex one is split into."""
    return f"real({name})", f"imag({name})"


def paired(value: Value) -> Pair:
    return value[0], value[1] if len(value) > 1 else ZERO

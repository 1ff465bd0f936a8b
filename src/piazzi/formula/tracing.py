"""Call a Python function with symbols, and record what it does as a graph.

The function is traced on every fit, since its closure and globals may have changed. Recording is a
list of tuples, which is cheap; the graph is built only for a record that has not been seen.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NoReturn

import numpy as np

from piazzi.formula.graph import Node, apply, column, constant, parameter, table
from piazzi.formula.operators import FUNCTIONS

Record = tuple[tuple[Any, ...], ...]  # Each entry is (leaf kind, name), or (operator, operands...).

_LONGEST_RECORD = 20_000


class _UntraceableError(TypeError):
    pass


class Trace:
    def __init__(self) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.failed = False

    def add(self, *entry: Any) -> Symbol:
        symbol = Symbol()
        symbol.trace, symbol.index = self, len(self.entries)
        self.entries.append(entry)
        return symbol

    def apply(self, op: str, *operands: Any) -> Symbol:
        return self.add(op, *map(self.operand, operands))

    def operand(self, value: Any) -> int | tuple[float]:
        """The index of an earlier entry, or a constant, wrapped so that 1.0 differs from the index 1."""
        if type(value) is Symbol:
            return value.index
        if isinstance(value, (int, float)):
            return (value,)
        if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0 and value.dtype.kind in "fiubO":
            return self.operand(value.item())
        return self.refuse()

    def refuse(self) -> NoReturn:
        self.failed = True  # The function may catch the exception, and go on to do something else.
        raise _UntraceableError

    def record(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Record | None:
        """What the function does with these symbols, or None if it needs real numbers."""
        try:
            self.add("add", self.operand(function(*args, **keywords)), (0,))
        except Exception:  # Whatever it was, a call with real numbers will show whether it matters.
            return None
        return None if self.failed or len(self.entries) > _LONGEST_RECORD else tuple(self.entries)


def _method(op: str, swapped: bool = False) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if type(other) is Symbol:
            theirs: int | tuple[float] = other.index
        elif isinstance(other, (complex, ComplexSymbol)):
            return _complex(self.trace, op, *((other, self) if swapped else (self, other)))
        else:
            theirs = self.trace.operand(other)
        return self.trace.add(op, theirs, self.index) if swapped else self.trace.add(op, self.index, theirs)

    return method


class Symbol:
    """Stands for a column or a parameter, or for a result of them."""

    __slots__ = ("index", "trace")

    trace: Trace
    index: int

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("sub"), _method("sub", True)
    __mul__, __rmul__ = _method("mul"), _method("mul", True)
    __truediv__, __rtruediv__ = _method("div"), _method("div", True)
    __pow__, __rpow__ = _method("pow"), _method("pow", True)
    __lt__, __gt__, __le__, __ge__ = _method("lt"), _method("lt", True), _method("le"), _method("le", True)
    __eq__, __ne__ = _method("eq"), _method("ne")
    __and__, __or__ = _method("min"), _method("max")

    def __neg__(self) -> Symbol:
        return self.trace.add("neg", self.index)

    def __pos__(self) -> Symbol:
        return self

    def __abs__(self) -> Symbol:
        return self.trace.apply("abs", self)

    def __invert__(self) -> Symbol:
        return self.trace.apply("eq", self, 0)

    def __bool__(self) -> NoReturn:
        self.trace.refuse()

    __float__ = __index__ = __bool__

    def __getattr__(self, name: str) -> Any:
        # np.asarray(x) wraps a symbol in an array of objects, whose exp calls the symbol's own.
        if name in _NUMPY or name in FUNCTIONS:
            return partial(_call, self.trace, name, self)
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords:
            self.trace.refuse()
        return _call(self.trace, ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function is np.interp:
            return _interp(self.trace, *args, **keywords)
        if keywords:
            self.trace.refuse()
        return _call(self.trace, function.__name__, *args)

    @property
    def real(self) -> Symbol:
        return self


def _complex_method(op: str, swapped: bool = False) -> Callable[[ComplexSymbol, Any], ComplexSymbol]:
    return lambda self, other: _complex(self.trace, op, *((other, self) if swapped else (self, other)))


class ComplexSymbol:
    """(re + i·im)/over, with enough arithmetic to build the argument of `wofz`. Its result has no known `im`."""

    def __init__(self, trace: Trace, re: Any, im: Any = None, over: Any = 1.0) -> None:
        self.trace, self.re, self.im, self.over = trace, re, im, over

    __add__, __radd__ = _complex_method("add"), _complex_method("add", True)
    __sub__, __rsub__ = _complex_method("sub"), _complex_method("sub", True)
    __mul__, __rmul__ = _complex_method("mul"), _complex_method("mul", True)
    __truediv__ = _complex_method("div")
    __array_ufunc__, __array_function__ = Symbol.__array_ufunc__, Symbol.__array_function__

    @property
    def real(self) -> Any:
        return self.re / self.over


def _complex(trace: Trace, op: str, *operands: Any) -> ComplexSymbol:
    u, v = (
        z if isinstance(z, ComplexSymbol) else ComplexSymbol(trace, z.real, z.imag if isinstance(z, complex) else 0.0)
        for z in operands
    )
    if op in ("mul", "div") and (is_real := [not isinstance(z, (complex, ComplexSymbol)) for z in operands])[1]:
        if op == "div":
            return ComplexSymbol(trace, u.re, u.im, u.over * v.re)
        return ComplexSymbol(trace, u.re * v.re, None if u.im is None else u.im * v.re, u.over)
    if op == "mul" and is_real[0]:
        return _complex(trace, op, *operands[::-1])
    if op not in ("add", "sub") or u.im is None or v.im is None:
        trace.refuse()
    return ComplexSymbol(trace, trace.apply(op, u.real, v.real), trace.apply(op, u.im / u.over, v.im / v.over))


def _interp(trace: Trace, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Symbol:
    """np.interp, in a table of constants."""
    knots = np.array([xp, fp], np.float64)
    if knots.ndim != 2 or not (knots.size and np.isfinite(knots).all() and (np.diff(knots[0]) >= 0).all()):
        trace.refuse()
    value = trace.apply("interp", x, trace.add("table", knots.tobytes()))
    value = value if left is None else trace.apply("where", x < knots[0, 0], left, value)
    return value if right is None else trace.apply("where", x > knots[0, -1], right, value)


class SymbolRows(list[Symbol]):
    """Several predictors in one array: X[0] and X[0, :] if they are its rows, X[:, 0] if they are its columns."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            (key,) = [part for part in key if part not in (slice(None), ...)]
        return super().__getitem__(key)

    @property
    def T(self) -> SymbolRows:
        return self


def _same(op: str) -> Callable[..., Any]:
    return lambda f, *args: f(op, *args)


# NumPy's and SciPy's names, where they are not the formula's. `f` records an operator.
_NUMPY: dict[str, Callable[..., Any]] = {
    "add": _same("add"), "subtract": _same("sub"), "multiply": _same("mul"), "divide": _same("div"),
    "power": _same("pow"), "float_power": _same("pow"), "negative": _same("neg"), "absolute": _same("abs"),
    "fabs": _same("abs"), "arcsin": _same("asin"), "arccos": _same("acos"), "arctan": _same("atan"),
    "arctan2": _same("atan2"), "minimum": _same("min"), "maximum": _same("max"), "expit": _same("logistic"),
    "less": _same("lt"), "less_equal": _same("le"), "equal": _same("eq"), "not_equal": _same("ne"),
    "greater": lambda f, u, v: f("lt", v, u),
    "greater_equal": lambda f, u, v: f("le", v, u),
    "logical_and": lambda f, u, v: f("ne", u, 0) * f("ne", v, 0),
    "logical_or": lambda f, u, v: f("max", f("ne", u, 0), f("ne", v, 0)),
    "square": lambda f, u: f("pow", u, 2),
    "reciprocal": lambda f, u: f("div", 1, u),
    "exp2": lambda f, u: f("pow", 2, u),
    "hypot": lambda f, u, v: f("sqrt", u * u + v * v),
    "radians": lambda f, u: u * (math.pi / 180),
    "deg2rad": lambda f, u: u * (math.pi / 180),
    "ndtr": lambda f, u: 0.5 * f("erfc", u * -math.sqrt(0.5)),
    "heaviside": lambda f, u, v: f("where", f("eq", u, 0), v, f("lt", 0, u)),
    "sinc": lambda f, u: f("sin", math.pi * u) / (math.pi * u),
    "clip": lambda f, u, low, top: f("min", u if low is None else f("max", u, low), math.inf if top is None else top),
    "polyval": lambda f, coefficients, u: reduce(lambda total, c: total * u + c, coefficients),
    "voigt_profile": _same("voigt"), "gammaln": _same("lgamma"), "real": lambda f, u: u.real,
    "zeros_like": lambda f, u: f("mul", 0, u),
    "ones_like": lambda f, u: f("pow", u, 0),
}  # fmt: skip


_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}


def _call(trace: Trace, name: str, *args: Any) -> Any:
    if name == "_lambertw" and args[1] == 0:  # SciPy passes the branch and a tolerance.
        return ComplexSymbol(trace, trace.apply("lambertw", args[0]))
    if name == "wofz" and isinstance(z := args[0], ComplexSymbol):
        return ComplexSymbol(
            trace, trace.apply("voigt", z.re, z.over / math.sqrt(2), z.im) * z.over * math.sqrt(math.pi)
        )
    if name in _ARITHMETIC and any(isinstance(arg, (complex, ComplexSymbol)) for arg in args):
        return _complex(trace, _ARITHMETIC[name], *args)
    if name in _NUMPY:
        return _NUMPY[name](trace.apply, *args)
    # np.min and np.max reduce an array; they are not the formula's min and max.
    if name not in FUNCTIONS or name in ("min", "max") or len(args) != FUNCTIONS[name].arity:
        trace.refuse()
    return trace.apply(name, *args)


_LEAVES: dict[str, Callable[[Any], Node]] = {
    "column": column,
    "parameter": parameter,
    "table": lambda raw: table(" ".join(map(repr, np.frombuffer(raw).tolist()))),
}


@lru_cache(maxsize=256)
def graph_of(record: Record) -> Node:
    nodes: list[Node] = []

    def operands(entries: Sequence[int | tuple[float]]) -> list[Node]:
        return [nodes[o] if isinstance(o, int) else constant(*o) for o in entries]

    for op, *rest in record:
        leaf = _LEAVES.get(op)
        nodes.append(leaf(rest[0]) if leaf else apply(op, *operands(rest)))
    return nodes[-1]

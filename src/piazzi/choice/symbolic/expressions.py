"""Formulas in a canonical form, which simplifies them as they are built.

A sum is a sorted tuple of terms. A term is a coefficient times sorted factors. A factor is a power of a variable, of a
sum, or of a function of a sum. A coefficient is free, and so fitted, or else ±1. An exponent is free or round.
A key spells the structure without the fitted values. A price is the length of its description, as -2·log(probability).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

# The exponents that need not be fitted, with their prices.
EXPONENTS = {
    1.0: 0.0, 2.0: 2.0, 0.5: 3.0, 3.0: 4.0, 4.0: 5.0, 1.5: 5.0, 1 / 3: 6.0, 2 / 3: 6.0, 5.0: 6.5, 6.0: 6.5, 0.25: 7.0,
    0.75: 7.0, 2.5: 7.0, 12.0: 7.0,
}  # fmt: skip
FUNCTIONS = {"exp": 3.0, "log": 4.5, "sin": 5.0, "cos": 5.0, "tanh": 6.5, "atan": 8.0}
VARIABLE, BRACKETS = "", "("
_TERM, _BRACKETS, _DIVISOR = 2.0, 1.5, 0.25
_UNUSUAL = 4.0  # Laws seldom nest functions, or raise them to odd powers.
_RADIANS = 2.5  # Off an angle with no coefficient.
_FACTORED = 2.5  # A product of sums is multiplied out unless that costs much.
# A coefficient of 1 claims that units agree. That is likely for a pure number beside another, or a ratio.
_PURE, _RATIO, _SAME_UNITS, _COINCIDENCE = 0.5, 2.5, 4.0, 8.0
_COARSE, _UNSEEN = "!", 14.0  # Two or three levels of a variable show no bend beyond a line or a parabola.
_FAR = "@"  # A wave or an exponential takes such a variable from its first value instead.
_KEY = itemgetter(0)


class Variable(NamedTuple):
    number: int
    price: float
    levels: int  # Its distinct values.
    far: bool  # From zero, as a year is.


class Power(NamedTuple):
    key: str
    base: str  # The key without the exponent.
    function: str  # Or VARIABLE, or BRACKETS.
    argument: Sum  # Empty for a variable.
    variable: Variable | None
    exponent: float
    free: bool
    constants: int  # How many are fitted, as for a term.
    price: float


class Product(NamedTuple):
    shape: str  # The key without the coefficient.
    key: str
    coefficient: float
    free: bool
    factors: tuple[Power, ...]
    constants: int
    price: float


Sum = tuple[Product, ...]


def key_of(formula: Sum) -> str:
    return "+".join([term.key for term in formula])


def constants_in(formula: Sum) -> int:
    return sum([term.constants for term in formula])


def price_of(formula: Sum, any_scale: bool = False) -> float:
    """Without its fitted constants. Where the sum could have `any_scale`, one coefficient is 1 for nothing."""
    price = sum([term.price for term in formula]) + _TERM * (len(formula) - 1)
    if not (claims := [_claim(term) for term in formula if not term.free]):
        return price
    if _PURE in claims and _SAME_UNITS in claims:  # 1 + x
        price += _SAME_UNITS
    if any_scale:
        return price + sum(claims) - min(claims)
    return price + sum(claims) + _COINCIDENCE * (claims == [_PURE] and len(formula) > 1)


def is_plain(term: Product) -> bool:
    """Whether it is a multiple of one variable."""
    factors = term.factors
    return len(factors) == 1 and factors[0].exponent == 1 and not (factors[0].free or factors[0].argument)


def _claim(term: Product) -> float:
    exponents = [math.nan if f.free else f.exponent for f in term.factors if f.variable]
    if not exponents:
        return _RATIO if any(factor.function == BRACKETS for factor in term.factors) else _PURE
    return _RATIO if sum(exponents) == 0 else _COINCIDENCE if math.isnan(sum(exponents)) else _SAME_UNITS


def variables_in(formula: Sum) -> Iterator[int]:
    """Their numbers, at every depth."""
    for term in formula:
        for factor in term.factors:
            yield from (factor.variable.number,) if factor.variable else variables_in(factor.argument)


def make_factor(
    function: str, argument: Sum, variable: Variable | None = None, exponent: float = 1.0, free: bool = False
) -> Power:
    if variable:
        base = f"{variable.number:02}{_COARSE * (variable.levels <= 3)}{_FAR * variable.far}"
        constants, price = 0, variable.price
        price += _UNSEEN * (variable.levels <= 3 and (free or exponent not in range(1, variable.levels)))
    else:
        inside, constants = key_of(argument), constants_in(argument)
        base = f"_({inside})" if function == BRACKETS else f"~{function}({inside})"
        any_scale = function == BRACKETS or (function == "log" and len(argument) == 1)
        price = price_of(argument, any_scale) + FUNCTIONS.get(function, _BRACKETS)
        if function in ("sin", "cos") and len(argument) == 1 and not constants:
            price -= _RADIANS
        if function == BRACKETS and exponent == 1 and not free:
            price += _FACTORED * (not _is_tied(argument))
        else:
            price += _UNSEEN * inside.count(_COARSE)
        price += _UNSEEN * (function in ("exp", "sin", "cos") and f"{_FAR}^1.0" in inside)
        if function != BRACKETS:
            price += _UNUSUAL * (("~" in inside) + (free or exponent not in (1, -1, 2)))
    if free or abs(exponent) not in EXPONENTS:
        return Power(base + "^?", base, function, argument, variable, exponent, True, constants + 1, price + _DIVISOR)
    price += EXPONENTS[abs(exponent)] + _DIVISOR * (exponent < 0)
    return Power(f"{base}^{exponent:.3f}", base, function, argument, variable, exponent, False, constants, price)


def make_term(coefficient: float, free: bool, factors: tuple[Power, ...]) -> Product:
    """From factors that are already merged and sorted."""
    shape, constants, price = "", 0, 0.0
    for factor in factors:
        shape, constants, price = f"{shape}*{factor.key}", constants + factor.constants, price + factor.price
    if free or abs(coefficient) != 1:
        return Product(shape, "?" + shape, coefficient, True, factors, constants + 1, price)
    return Product(shape, f"{coefficient:g}{shape}", coefficient, False, factors, constants, price)


def raised(factor: Power, exponent: float, free: bool = False) -> Power:
    """The same base to another power."""
    return make_factor(factor.function, factor.argument, factor.variable, exponent, free)


def number(value: float, free: bool = True) -> Sum:
    return (make_term(value, free, ()),)


ONE = number(1.0, False)


def variable(number: int, price: float, levels: int = 1000, far: bool = False) -> Sum:
    return alone(make_factor(VARIABLE, (), Variable(number, price, levels, far)))


def alone(factor: Power) -> Sum:
    if factor.function == BRACKETS or not factor.exponent:
        return product(1.0, False, (factor,))
    return (make_term(1.0, False, (factor,)),)


def add(*sums: Iterable[Product]) -> Sum:
    merged: dict[object, Product] = {}
    for terms in sums:
        for term in terms:
            like = term.shape if term.constants == term.free else len(merged)  # exp(a·x) + exp(b·x) stays as it is.
            if old := merged.get(like):
                term = make_term(old.coefficient + term.coefficient, old.free or term.free, term.factors)
            merged[like] = term
    if kept := [term for term in merged.values() if term.coefficient]:
        return tuple(sorted(kept, key=_KEY))
    raise ValueError("the terms cancel")


def scaled(formula: Sum, size: float, free: bool = True) -> Sum:
    """Each term times a number."""
    return tuple([make_term(term.coefficient * size, term.free or free, term.factors) for term in formula])


def product(coefficient: float, free: bool, factors: Iterable[Power]) -> Sum:
    merged: dict[object, Power] = {}
    for factor in factors:
        if factor.function == "exp" and (old := merged.get("exp")):
            merged["exp"] = make_factor("exp", add(old.argument, factor.argument))
            continue
        if free and factor.function == BRACKETS and factor.argument[0].free and not _is_tied(factor.argument):
            size, argument = _normalised(factor.argument)
            coefficient *= size**factor.exponent
            factor = make_factor(BRACKETS, argument, None, factor.exponent, factor.free)
        like = "exp" if factor.function == "exp" else factor.base if factor.constants == factor.free else len(merged)
        if old := merged.get(like):
            factor = raised(factor, round((old.exponent + factor.exponent) * 12, 12) / 12, old.free or factor.free)
        merged[like] = factor
    kept = sorted([factor for factor in merged.values() if factor.exponent], key=_KEY)
    is_sum = len(kept) == 1 and kept[0].function == BRACKETS and kept[0].exponent == 1 and not kept[0].free
    if is_sum and not (free and _is_tied(kept[0].argument)):  # a·(x - y) has fewer constants than a·x - b·y.
        return scaled(kept[0].argument, coefficient, free)
    return (make_term(coefficient, free, tuple(kept)),)


def _is_tied(formula: Sum) -> bool:
    return sum([not term.free for term in formula]) > 1


def _normalised(formula: Sum) -> tuple[float, Sum]:
    """A size, and the sum divided by it so that its first coefficient is ±1: the others then set no scale."""
    first, size = formula[0], abs(formula[0].coefficient)
    return size, (make_term(first.coefficient / size, False, first.factors), *scaled(formula[1:], 1 / size))


def _as_term(formula: Sum, exponent: float = 1.0, free: bool = False) -> tuple[float, bool, tuple[Power, ...]]:
    """A coefficient, whether it is free, and factors. Only a sum of several terms may have an exponent."""
    if len(formula) == 1:
        return formula[0].coefficient, formula[0].free, formula[0].factors
    size, is_free = 1.0, all(term.free for term in formula)
    if is_free:
        size, formula = _normalised(formula)
    return size**exponent, is_free, (make_factor(BRACKETS, formula, None, exponent, free),)


def times(left: Sum, right: Sum) -> Sum:
    (a, a_free, first), (b, b_free, second) = _as_term(left), _as_term(right)
    return product(a * b, a_free or b_free, first + second)


def power(base: Sum, exponent: float, free: bool = False) -> Sum:
    if exponent == 1 and not free:
        return base
    if len(base) != 1:
        return product(*_as_term(base, exponent, free))
    (term,) = base
    size, plain = math.pow(term.coefficient, exponent), [f for f in term.factors if f.function != "exp"]
    factors = [make_factor("exp", scaled(f.argument, exponent, free)) for f in term.factors if f.function == "exp"]
    if free and len(plain) > 1:  # (x/y)^a has one exponent.
        factors.append(make_factor(BRACKETS, (make_term(1.0, False, tuple(plain)),), None, exponent, True))
    else:
        factors += [raised(f, f.exponent * exponent, free or f.free) for f in plain]
    return product(size, term.free, factors)


def call(function: str, argument: Sum) -> Sum:
    """Raises ValueError where no variable is left."""
    if function == BRACKETS:
        return argument
    if not any(term.factors for term in argument):
        raise ValueError("a function of a constant")
    for k, term in enumerate(argument if function == "exp" else ()):
        rest = argument[:k] + argument[k + 1 :]
        if not term.factors:
            return times(number(math.exp(term.coefficient)), call("exp", rest))
        if term.shape.startswith("*~log") and len(term.factors) == 1 and term.factors[0].exponent == 1:
            outside = power(term.factors[0].argument, term.coefficient, term.free)
            return times(outside, call("exp", rest)) if rest else outside
    if len(argument) == 1 and len(argument[0].factors) == 1:
        term, inner = argument[0], argument[0].factors[0]
        if function == "log" and inner.function == "exp":
            return add(inner.argument, number(math.log(term.coefficient)))
        if function == "log" and (inner.exponent != 1 or inner.free):
            root = product(math.pow(term.coefficient, 1 / inner.exponent), term.free, (raised(inner, 1.0),))
            return scaled(call("log", root), inner.exponent, inner.free)
    return alone(make_factor(function, argument))

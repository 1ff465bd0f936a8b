"""A formula as a scientist would write it, with a letter for each constant."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from fractions import Fraction

from piazzi.choice.symbolic.expressions import (
    BRACKETS,
    Power,
    Product,
    Sum,
    add,
    constants_in,
    is_plain,
    make_factor,
    make_term,
    power,
    product,
    raised,
    scaled,
)

_LETTERS = "abcdfghkmnpqrsuvwz"


class Spelling:
    """`text`, and by name the `values` of its constants. Signs are written out, so that all are positive."""

    def __init__(self, formula: Sum, variables: Sequence[str], taken: Collection[str]) -> None:
        """`variables` has the text of each, and `taken` the names that no constant may have."""
        lower = {name.lower() for name in taken}
        spare = [*_LETTERS, *(f"c{k}" for k in range(1, len(lower) + 20))]
        self._names = iter([name for name in spare if name not in lower])
        self._variables = variables
        self.values: dict[str, float] = {}
        self.text = self._sum(formula)

    def _constant(self, value: float) -> str:
        name = next(self._names)
        self.values[name] = value
        return name

    def _sum(self, formula: Sum) -> str:
        terms = sorted(map(_tidied, formula), key=lambda term: term.coefficient < 0)
        text = "".join(f" {'-' if term.coefficient < 0 else '+'} {self._term(term)}" for term in terms)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def _term(self, term: Product) -> str:
        above = [self._constant(abs(term.coefficient))] if term.free else []
        ordered = sorted(term.factors, key=lambda factor: (not factor.variable, factor.function != BRACKETS))
        roots = [factor for factor in ordered if abs(factor.exponent) == 0.5 and not factor.free]
        sign = max([factor.exponent for factor in roots], default=0) * 2
        rooted = product(1.0, False, [raised(factor, 2 * sign * factor.exponent) for factor in roots])
        below: list[str] = []
        for side, parts in ((1, above), (-1, below)):
            parts += [self._power(factor) for factor in ordered if side * factor.exponent > 0 and factor not in roots]
            if side == sign:
                parts.append(f"sqrt({self._sum(rooted)})")
        text = "*".join(above) or "1"
        return text if not below else f"{text}/{below[0]}" if len(below) == 1 else f"{text}/({'*'.join(below)})"

    def _base(self, factor: Power) -> str:
        if factor.variable:
            return self._variables[factor.variable.number]
        return f"{factor.function.strip(BRACKETS)}({self._sum(factor.argument)})"

    def _power(self, factor: Power) -> str:
        base, size = self._base(factor), abs(factor.exponent)
        if factor.free:
            return f"{base}^{self._constant(size)}"
        ratio = Fraction(size).limit_denominator(12)
        return base if size == 1 else f"{base}^({ratio})" if ratio.denominator == 3 else f"{base}^{size:g}"


def _tidied(term: Product) -> Product:
    """The same values, in the form that books have."""
    for rule in (_without_inner_fractions, _with_shift, _with_plain_signs):
        for k in range(len(term.factors)):
            if k < len(term.factors) and term.factors[k].argument:
                term = rule(term, term.factors[k]) or term
    return term


def _rebuilt(term: Product, factor: Power, argument: Sum, size: float = 1.0) -> Product:
    new = make_factor(factor.function, argument, None, factor.exponent, factor.free)
    return make_term(term.coefficient * size, term.free, tuple(new if f is factor else f for f in term.factors))


def _without_inner_fractions(term: Product, factor: Power) -> Product | None:
    """x/(x + K) for 1/(1 + K/x)."""
    inner = [f for each in factor.argument for f in each.factors if f.variable and f.exponent < 0]
    if (
        factor.key != factor.base + "^-1.000"
        or factor.function != BRACKETS
        or any(f.free or f.exponent != -1 for f in inner)
    ):
        return None
    common = [raised(f, 1.0) for f in {f.key: f for f in inner}.values()]
    cleared = add(*(product(each.coefficient, each.free, (*each.factors, *common)) for each in factor.argument))
    (whole,) = product(1.0, False, (*_rebuilt(term, factor, cleared).factors, *common))
    return (
        make_term(term.coefficient, term.free, whole.factors)
        if inner and constants_in(cleared) == factor.constants
        else None
    )


def _with_shift(term: Product, factor: Power) -> Product | None:
    """x + K for 1 + x/K."""
    first, second = factor.argument[0], factor.argument[-1]
    if not (term.free and factor.function == BRACKETS and len(factor.argument) == 2):
        return None
    if first.factors or first.free or not (second.free and is_plain(second)):
        return None
    size = abs(second.coefficient)
    argument = (*scaled((first,), 1 / size), make_term(second.coefficient / size, False, second.factors))
    return _rebuilt(term, factor, argument, size**factor.exponent)


def _with_plain_signs(term: Product, factor: Power) -> Product | None:
    """A minus sign goes into a difference, a logarithm or a phase, and out of an angle. A phase lies within π."""
    argument, function, negative = factor.argument, factor.function, term.coefficient < 0
    if function == "exp" or (function != "cos" and (factor.free or factor.exponent % 1)):
        return None
    odd = factor.exponent % 2 == 1
    if function == "log":
        is_ratio = len(argument) == 1 and len(argument[0].factors) > 1
        return _rebuilt(term, factor, power(argument, -1), -1) if negative and odd and is_ratio else None
    signs = {each.coefficient > 0 for each in argument if each.factors or function == BRACKETS}
    if signs == {False} or (function == BRACKETS and len(signs) == 2 and negative and odd):
        argument, negative = scaled(argument, -1, False), negative != (odd and function != "cos")
    if function in ("sin", "cos") and argument[0].free and not argument[0].factors:
        turned = negative and odd and term.free
        phase, negative = math.remainder(argument[0].coefficient + math.pi * turned, math.tau), negative and not turned
        argument = (make_term(phase, True, ()), *argument[1:])
    return _rebuilt(term, factor, argument, -1 if negative != (term.coefficient < 0) else 1)

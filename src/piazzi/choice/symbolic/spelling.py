"""A formula as a scientist would write it, with a letter for each constant."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from fractions import Fraction

from piazzi.choice.symbolic.expressions import BRACKETS, Factor, Sum, Term, make_factor, make_term, scaled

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

    def _term(self, term: Term) -> str:
        size = abs(term.coefficient)
        above = [self._constant(size)] if term.free else [f"{size:g}"] * (size > 1)
        ordered = sorted(term.factors, key=lambda factor: (not factor.variable, factor.function != BRACKETS))
        above += self._powers([factor for factor in ordered if factor.exponent > 0])
        below = [f"{1 / size:g}"] * (size < 1 and not term.free)
        below += self._powers([factor for factor in ordered if factor.exponent < 0])
        text = "*".join(above) or "1"
        return text if not below else f"{text}/{below[0]}" if len(below) == 1 else f"{text}/({'*'.join(below)})"

    def _powers(self, factors: Sequence[Factor]) -> list[str]:
        roots = [factor for factor in factors if abs(factor.exponent) == 0.5 and not factor.free]
        found = [self._power(factor) for factor in factors if factor not in roots]
        if len(roots) == 1 and roots[0].function == BRACKETS:
            return [*found, f"sqrt({self._sum(roots[0].argument)})"]
        return [*found, f"sqrt({'*'.join(map(self._base, roots))})"] if roots else found

    def _base(self, factor: Factor) -> str:
        if factor.variable:
            return self._variables[factor.variable.number]
        return f"{factor.function.strip(BRACKETS)}({self._sum(factor.argument)})"

    def _power(self, factor: Factor) -> str:
        base, size = self._base(factor), abs(factor.exponent)
        if factor.free:
            return f"{base}^{self._constant(size)}"
        ratio = Fraction(size).limit_denominator(12)
        return base if size == 1 else f"{base}^({ratio})" if ratio.denominator == 3 else f"{base}^{size:g}"


def _tidied(term: Term) -> Term:
    """The same values, with x + K for 1 + x/K, with no bracket or angle that is all negative, and phases within π."""
    coefficient, factors = term.coefficient, []
    for factor in term.factors:
        argument, whole = factor.argument, not factor.free and factor.exponent % 1 == 0
        varying = [each for each in argument if each.factors]
        odd = factor.function in (BRACKETS, "sin", "tanh", "atan")
        lead = varying if factor.function != BRACKETS else argument
        if (factor.function == "cos" or (odd and whole)) and all(each.coefficient < 0 for each in lead):
            argument = scaled(argument, -1, False)
            coefficient *= (-1) ** int(factor.exponent) if odd else 1
        if factor.function in ("sin", "cos") and argument[0].free and not argument[0].factors:
            phase = argument[0].coefficient
            if coefficient < 0 and term.free and factor.exponent == 1 and not factor.free:
                coefficient, phase = -coefficient, phase + math.pi
            argument = (make_term(math.remainder(phase, 2 * math.pi), True, ()), *argument[1:])
        if factor.function == BRACKETS and term.free and len(argument) == 2 and _is_shift(*argument):
            size = abs(argument[1].coefficient)
            coefficient *= size**factor.exponent
            argument = (*scaled(argument[:1], 1 / size), make_term(argument[1].coefficient / size, False, argument[1].factors))
        factors.append(make_factor(factor.function, argument, factor.variable, factor.exponent, factor.free))
    return make_term(coefficient, term.free, tuple(factors))


def _is_shift(first: Term, second: Term) -> bool:
    alone = len(second.factors) == 1 and second.factors[0].variable and second.factors[0].exponent == 1
    return bool(alone and not first.factors and not first.free and second.constants == second.free == 1)

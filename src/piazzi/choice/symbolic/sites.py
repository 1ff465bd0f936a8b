"""The places in a formula where it can be edited, each with its values and its effect on the whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.choice.symbolic.expressions import BRACKETS, Power, Product, Sum, add, call, make_term, power, times
from piazzi.formula.operators import FUNCTIONS
from piazzi.kernels.compile import Floats

Put = Callable[[Sum], Sum]  # Gives the whole formula, with something else in one place.
Edit = Callable[[], Sum]  # Builds a neighbour of a formula, or raises ArithmeticError or ValueError.


class SumSite(NamedTuple):
    terms: Sum
    values: Floats
    adjoint: Floats  # The weighted curve's derivative with respect to the values.
    put: Put
    inside: str | None  # The function around it, or BRACKETS.


class TermSite(NamedTuple):
    term: Product
    values: Floats
    effect: Floats  # The weighted curve's derivative with respect to the logarithm of the term.
    put: Put
    among: SumSite
    row: int  # A typical one, of those where the term matters.


class FactorSite(NamedTuple):
    factor: Power
    base: Floats
    put: Put
    within: TermSite

    def put_base(self, base: Sum) -> Sum:
        return self.put(power(base, self.factor.exponent, self.factor.free))


class Evaluation:
    """Values of formulas in the rows of these variables. Work on a factor is shared."""

    def __init__(self, variables: Floats) -> None:
        self.variables = variables
        self._known: dict[int, tuple[Power, Floats, Floats, Floats]] = {}

    def of_factor(self, factor: Power) -> tuple[Power, Floats, Floats, Floats]:
        """The factor itself, which keeps its id in use, and its argument, base and value."""
        if (known := self._known.get(id(factor))) is None:
            argument = self.variables[factor.variable.number] if factor.variable else self.of_sum(factor.argument)
            base = FUNCTIONS[factor.function].fold(argument) if factor.function in FUNCTIONS else argument
            known = self._known[id(factor)] = factor, argument, base, base**factor.exponent
        return known

    def of_term(self, term: Product) -> Floats:
        values = np.full(self.variables.shape[1], term.coefficient)
        for factor in term.factors:
            values *= self.of_factor(factor)[3]
        return values

    def of_sum(self, formula: Sum) -> Floats:
        return sum(map(self.of_term, formula[1:]), self.of_term(formula[0]))


class Sites(Evaluation):
    """All the sites of a formula, outermost first, by one reverse pass."""

    def __init__(self, formula: Sum, variables: Floats, weights: Floats) -> None:
        super().__init__(variables)
        self.sums: list[SumSite] = []
        self.terms: list[TermSite] = []
        self.factors: list[FactorSite] = []
        self._visit(SumSite(formula, self.of_sum(formula), weights, lambda new: new, None))

    def _visit(self, among: SumSite) -> None:
        self.sums.append(among)
        for k, term in enumerate(among.terms):
            values, put = self.of_term(term), _term_putter(among, k)
            effect = finite(values * among.adjoint)
            row = int(np.argsort(np.abs(effect))[len(effect) * 2 // 3])
            self.terms.append(within := TermSite(term, values, effect, put, among, row))
            for j, factor in enumerate(term.factors):
                _, argument, base, _ = self.of_factor(factor)
                self.factors.append(site := FactorSite(factor, base, _factor_putter(within, j), within))
                if factor.argument:
                    adjoint = finite(within.effect * factor.exponent / base)
                    if partials := factor.function != BRACKETS and FUNCTIONS[factor.function].partials:
                        adjoint = adjoint * partials(lambda op, u: FUNCTIONS[op].fold(u), base, argument)[0]
                    self._visit(SumSite(factor.argument, argument, adjoint, _argument_putter(site), factor.function))

    def typical(self, site: TermSite, factors: Iterable[Power]) -> float:
        return math.prod([self.of_factor(factor)[3].item(site.row) for factor in factors])

    def without(self, site: TermSite, old: Sequence[Power], size: float) -> Sum:
        """The term with `size` times their typical value in place of some factors."""
        kept = tuple([factor for factor in site.term.factors if factor not in old])
        return (make_term(site.term.coefficient * self.typical(site, old) * size, True, kept),)

    def replaced(self, site: TermSite, old: Sequence[Power], new: Sum) -> Sum:
        """The formula with `new` in place of some factors of a term, which keeps its size."""
        size = (
            self.typical(site, new[0].factors) * new[0].coefficient
            if len(new) == 1
            else self.of_sum(new).item(site.row)
        )
        return site.put(times(self.without(site, old, 1 / size), new))

    def jacobian(self) -> Floats:
        """Along the logarithm of each free coefficient, and then each free exponent: (constants, rows)."""
        by_exponent = [finite(s.within.effect * np.log(np.abs(s.base))) for s in self.factors if s.factor.free]
        return np.array([*(site.effect for site in self.terms if site.term.free), *by_exponent])

    def claims(self) -> Iterator[Floats]:
        """The effect of each missing phase, and of each coefficient of 1 that neither sets a scale nor has a twin."""
        for among in self.sums:
            if among.inside in ("sin", "cos") and among.terms[0].factors:
                yield among.adjoint
            fixed = [site for site in self.terms if site.among is among and not site.term.free]
            if not any(f.variable for site in fixed for f in site.term.factors) and len(fixed) > 1:
                continue  # As in exp(u) - 1.
            yield from (site.effect for site in fixed[among.inside in (BRACKETS, "log") :])

    def has_alias(self) -> bool:
        """Whether a wave has fewer than two distinct points to a cycle, so that a slower one may do as well."""
        angles = [site.values for site in self.sums if site.inside in ("sin", "cos")]
        return any(np.ptp(angle) > math.pi * len(np.unique(angle)) for angle in angles)

    def has_pole(self) -> bool:
        """Whether a divisor takes both signs."""
        return any(site.factor.exponent < 0 and site.base.min() < 0 < site.base.max() for site in self.factors)


def finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _term_putter(among: SumSite, k: int) -> Put:
    others = among.terms[:k] + among.terms[k + 1 :]
    return lambda new: among.put(add(others, new))


def _factor_putter(within: TermSite, j: int) -> Put:
    term = within.term
    rest = (make_term(term.coefficient, term.free, term.factors[:j] + term.factors[j + 1 :]),)
    return lambda new: within.put(times(rest, new))


def _argument_putter(site: FactorSite) -> Put:
    return lambda new: site.put_base(call(site.factor.function, new))

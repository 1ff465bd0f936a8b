"""Edits that keep the curve, or nearly: deleting, rounding, tying constants together, and rewriting."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations

from piazzi.choice.symbolic.expressions import (
    BRACKETS,
    EXPONENTS,
    ONE,
    Power,
    Product,
    Sum,
    add,
    alone,
    call,
    make_factor,
    make_term,
    power,
    product,
    raised,
    scaled,
    times,
)
from piazzi.choice.symbolic.sites import Edit, FactorSite, Sites, SumSite, TermSite

_NEAR = 1.25  # The ratio within which a coefficient may prove to be 1.


def deletions(sites: Sites) -> Iterator[Edit]:
    yield from (partial(site.put, ()) for site in sites.terms if len(site.among.terms) > 1)
    yield from (partial(sites.replaced, site.within, (site.factor,), ONE) for site in sites.factors)


def simplifications(sites: Sites) -> Iterator[Edit]:
    yield from deletions(sites)
    for among in sites.sums:
        for j, k in combinations(range(len(among.terms)), 2):
            yield from _joinings(among, j, k)
    for site in sites.terms:
        yield from _of_term(sites, site)
    for each in sites.factors:
        yield from _of_factor(sites, each)
        if each.factor.function == BRACKETS:
            yield from _of_brackets(each)


def _round(value: float) -> float | None:
    return math.copysign(1, value) if 1 / _NEAR < abs(value) < _NEAR else None


def _of_term(sites: Sites, site: TermSite) -> Iterator[Edit]:
    term, put = site.term, site.put
    if not term.free:
        yield lambda: put(scaled((term,), 1))
    elif rounded := _round(term.coefficient):
        yield lambda: put(product(rounded, False, term.factors))
    elif site.among.inside == "log":  # There a scale is an offset, which the terms outside may take.
        yield lambda: put(product(math.copysign(1, term.coefficient), False, term.factors))
    free = [factor for factor in term.factors if factor.free]
    if len(free) > 1:
        nearest = [raised(factor, _round_exponents(factor.exponent, 0.04)[0]) for factor in free]
        yield partial(sites.replaced, site, free, product(1.0, False, nearest))
    for one, other in combinations(free, 2):
        if ratio := _round(other.exponent / one.exponent):
            base = product(1.0, False, [raised(one, 1.0), raised(other, ratio)])
            yield partial(sites.replaced, site, (one, other), power(base, one.exponent, True))


def _round_exponents(exponent: float, step: float) -> list[float]:
    """The likeliest first, where being off by `step` weighs as much as a unit of price."""
    prices = {0.0: 0.0} | EXPONENTS
    sizes = sorted(prices, key=lambda size: prices[size] + ((abs(exponent) - size) / step) ** 2)
    return [math.copysign(size, exponent) for size in sizes]


def _of_factor(sites: Sites, site: FactorSite) -> Iterator[Edit]:
    factor = site.factor
    replaced = partial(sites.replaced, site.within, (factor,))
    if factor.free:
        for exponent in {_round_exponents(factor.exponent, step)[0] for step in (0.01, 0.05, 0.3)} - {0}:
            yield partial(replaced, alone(raised(factor, exponent)))
    elif factor.function != "exp":
        yield lambda: site.put(alone(raised(factor, factor.exponent, True)))
    if factor.function != BRACKETS and factor.argument:
        yield lambda: replaced(power(factor.argument, factor.exponent, factor.free))
    if factor.function in ("sin", "cos") and not factor.argument[0].factors:
        turns = round(factor.argument[0].coefficient / (math.pi / 2)) + (factor.function == "cos")
        yield lambda: site.put_base(
            scaled(call(("sin", "cos")[turns % 2], factor.argument[1:]), 1 - (turns & 2), False)
        )


def _of_brackets(site: FactorSite) -> Iterator[Edit]:
    factor, term, put = site.factor, site.within.term, site.within.put
    others = tuple(each for each in term.factors if each is not factor)

    def drawn_out(common: tuple[Power, ...]) -> Sum:
        inverse = [raised(each, -each.exponent) for each in common]
        inside = add(*(product(t.coefficient, t.free, (*t.factors, *inverse)) for t in factor.argument))
        return site.put(times(power(product(1.0, False, common), factor.exponent), power(inside, factor.exponent)))

    if not factor.free:
        plain = [tuple(f for f in t.factors if f.variable and not f.free) for t in factor.argument]
        for common in dict.fromkeys([*plain, *((each,) for group in plain for each in group)]):
            if common:
                yield partial(drawn_out, common)
    if factor.exponent == 1 and not factor.free:
        rest = (make_term(term.coefficient, term.free, others),)
        yield lambda: put(add(*(times(rest, (inner,)) for inner in factor.argument)))
    if term.free and abs(math.log(abs(term.coefficient)) / factor.exponent) < 300:
        size = abs(term.coefficient) ** (1 / factor.exponent)  # With that inside, one of the terms may be round.
        inside = scaled(factor.argument, size)
        inside = tuple(make_term(_round(t.coefficient) or t.coefficient, False, t.factors) for t in inside)
        if not all(t.free for t in inside):
            whole = make_factor(BRACKETS, inside, None, factor.exponent, factor.free)
            yield lambda: put(product(math.copysign(1, term.coefficient), False, (*others, whole)))


def _joinings(among: SumSite, j: int, k: int) -> Iterator[Edit]:
    """Two terms as one, with what they have in common in front."""
    one, other = among.terms[j], among.terms[k]
    rest = [term for i, term in enumerate(among.terms) if i not in (j, k)]
    shared = {f.key for f in one.factors} & {f.key for f in other.factors}
    common = [factor for factor in one.factors if factor.key in shared]

    def remainder(term: Product, coefficient: float, free: bool) -> Sum:
        return product(coefficient, free, [factor for factor in term.factors if factor.key not in shared])

    def joined(size: float, first: Sum, second: Sum) -> Sum:
        return among.put(add(rest, times(product(size, size != 1, common), add(first, second))))

    for cross, square in ((one, other), (other, one)):
        if cross.constants == cross.free and any(f.exponent in (2, 4) or f.function == "exp" for f in square.factors):
            yield partial(_square_completed, among, rest, cross, square)
    if common:
        yield lambda: joined(
            1, remainder(one, one.coefficient, one.free), remainder(other, other.coefficient, other.free)
        )
    if not (ratio := _round(other.coefficient / one.coefficient)):
        return
    if one.free and other.free:
        yield lambda: joined(one.coefficient, remainder(one, 1.0, False), remainder(other, ratio, False))
    own = [factor for term in (one, other) for factor in term.factors if factor.key not in shared]
    if (
        len(own) == 2
        and len(one.factors) == len(other.factors)
        and all(f.function == "log" and f.exponent == 1 for f in own)
    ):
        front = product(one.coefficient, one.free, common)
        yield lambda: among.put(
            add(rest, times(front, call("log", times(own[0].argument, power(own[1].argument, ratio)))))
        )


def _square_completed(among: SumSite, rest: list[Product], cross: Product, square: Product) -> Sum:
    """s + c is s·(1 + u)² - s·u², where u = c/2s. A like term takes up the last."""
    u = scaled(times((cross,), power((square._replace(coefficient=1.0),), -1)), 0.5 / square.coefficient)
    last = scaled(times((square,), power(u, 2)), -1)
    return among.put(add(rest, last, times((square,), power(add(ONE, u), 2))))

"""Edits that no derivative can foresee: another function, or another variable, in place of a part."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations

import numpy as np

from piazzi.choice.symbolic.expressions import (
    ONE,
    Power,
    Product,
    Sum,
    add,
    alone,
    call,
    number,
    power,
    product,
    raised,
    scaled,
    times,
    variable,
    variables_in,
)
from piazzi.choice.symbolic.sites import Edit, Evaluation, Sites, TermSite

Shape = Callable[[Sum], Sum]  # A function of u, where u starts at 1 in a typical row.
_LESS_ONE = number(-1.0, False)


def _exp(u: Sum, sign: float = 1.0) -> Sum:
    return call("exp", scaled(u, sign))


def _decay(u: Sum) -> Sum:
    return _exp(u, -1)


def _log(u: Sum) -> Sum:
    return call("log", scaled(u, 5))


_LIKE_U: tuple[Shape, ...] = (
    lambda u: add(ONE, scaled(_exp(u, -1), -1, False)),
    lambda u: add(_exp(u), _LESS_ONE),
    lambda u: call("log", add(ONE, u)),
    partial(call, "sin"),
    partial(call, "tanh"),
    partial(call, "atan"),
)
_RISING: tuple[Shape, ...] = (
    *_LIKE_U,
    _log,
    _exp,
    lambda u: add(ONE, scaled(call("cos", u), -1, False)),
    lambda u: power(add(ONE, power(u, -1)), -1),
    lambda u: power(add(ONE, power(scaled(u, 1.5), -1.5, True)), -1),
    lambda u: power(add(ONE, scaled(_exp(u, -3), 7)), -1),
)
_FALLING: tuple[Shape, ...] = (
    _decay,
    lambda u: power(add(_exp(u), _LESS_ONE), -1),
    lambda u: power(add(ONE, scaled(_exp(u, 3), 0.03)), -1),
    lambda u: call("cos", scaled(u, 0.5)),
    lambda u: power(add(ONE, scaled(power(u, 2), 1)), -0.5),
    lambda u: _exp(power(u, 2), -1),
    lambda u: power(_log(u), -1),
)


@cache
def _at_one(shape: Shape) -> float:
    return float(Evaluation(np.ones((1, 1))).of_sum(shape(scaled(variable(0, 0), 1)))[0])


def reshapings(sites: Sites, variables: Sequence[Sum]) -> Iterator[Edit]:
    for site in sites.terms:
        yield from _wrappings(sites, site, variables)
        for x in variables:
            for exponent in (1.0, -1.0):
                yield partial(sites.replaced, site, (), power(x, exponent))
    for each in sites.factors:
        factor = each.factor
        for x in variables if factor.variable else ():
            yield partial(sites.replaced, each.within, (factor,), power(x, factor.exponent, factor.free))
        if factor.free or factor.argument:
            for exponent in (1, -1, 2, -2, 0.5, -0.5, -1.5) if factor.function != "exp" else ():
                if exponent * factor.exponent > 0:
                    yield partial(
                        sites.replaced, each.within, (factor,), product(1.0, False, [raised(factor, exponent)])
                    )


def _wrappings(sites: Sites, site: TermSite, variables: Sequence[Sum]) -> Iterator[Edit]:
    def wrapped(old: tuple[Power, ...], inner: Sequence[Power], shape: Shape, over: int) -> Sum:
        u = product(1 / sites.typical(site, inner), True, inner)
        new = times(shape(u), power(u, -1)) if over else shape(u)
        return site.put(times(sites.without(site, old, 1 / _at_one(shape)), new))

    factors = site.term.factors
    plain = [factor for factor in factors if factor.function != "exp"]
    groups = [group for size in {1, 2, len(plain)} for group in combinations(plain, size) if group]
    for old in groups:
        inner = [raised(f, math.copysign(1, f.exponent)) if f.free else f for f in old]
        inverse = [raised(f, -f.exponent) for f in inner]
        if len(old) > 1 or old[0].exponent > 0:
            yield from (partial(wrapped, old, inner, shape, 0) for shape in _RISING)
        if len(old) > 1 or old[0].exponent < 0:
            yield from (partial(wrapped, old, inverse, shape, 0) for shape in _FALLING)
        if len(old) == 1:  # As in Arrhenius's law.
            yield partial(wrapped, old, inverse, _decay, 0)
            yield partial(wrapped, old, inner, _log, 0)
    # All that depends on one variable.
    for k in sorted({k for factor in factors for k in variables_in(factor.argument)}):
        old = tuple(factor for factor in factors if set(variables_in(alone(factor))) == {k})
        for x in (x for x in variables if len(old) > 1 and k in variables_in(x)):
            yield from (partial(wrapped, old, x[0].factors, shape, 0) for shape in (*_RISING, *_FALLING))
    for factor in factors:  # Another function of what this one holds.
        for term in _inner_terms(factor):
            for shape in (*_RISING, *_FALLING):
                yield partial(wrapped, (factor,), term.factors, shape, 0)
            if len(term.factors) > 1:
                inverse = [raised(f, -f.exponent, f.free) for f in term.factors if f.function != "exp"]
                yield from (partial(wrapped, (factor,), inverse, shape, 0) for shape in _FALLING)
            roots = [raised(f, f.exponent / 2) for f in term.factors if f.variable and not f.free]
            for shape in _LIKE_U:  # f(u)/u bends away from 1 as u or u² does.
                yield partial(wrapped, (factor,), term.factors, shape, 1)
                if len(roots) == len(term.factors) and any(f.exponent == 1 for f in roots):
                    yield partial(wrapped, (factor,), roots, shape, 1)


def _inner_terms(factor: Power) -> Iterator[Product]:
    for term in factor.argument:
        if any(f.variable for f in term.factors):
            yield term
        else:
            for inner in term.factors:
                yield from _inner_terms(inner)

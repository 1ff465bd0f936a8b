"""Edits that add a word to a formula. Each changes nothing at a coefficient of zero, so one score test ranks them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from piazzi.choice.symbolic.dictionary import Dictionary
from piazzi.choice.symbolic.expressions import (
    BRACKETS,
    ONE,
    Sum,
    add,
    alone,
    call,
    number,
    power,
    raised,
    scaled,
    times,
)
from piazzi.choice.symbolic.sites import Edit, Put, Sites, finite
from piazzi.kernels.compile import Floats

_EACH, _CHOSEN = 3, 10  # Words for one site, and in all.
_BENDS = (1, -1, -0.5, 0.5, -2)


class Opening(NamedTuple):
    """A part s that can become (s^order + w)^(1/order), or at order 0 can be multiplied by about 1 + w."""

    part: Sum
    order: int
    direction: Floats  # The weighted curve's derivative with respect to w.
    put: Put


def _openings(sites: Sites) -> Iterator[Opening]:
    def bent(part: Sum, values: Floats, effect: Floats, orders: tuple[int, ...], put: Put) -> Iterator[Opening]:
        for order in orders:
            if abs(order) < 2 or values.min() > 0:
                yield Opening(part, order, finite(effect / values**order / (order or 1)), put)

    for site in sites.sums:
        yield Opening(site.terms, 1, site.adjoint, site.put)
        orders = (0,) * (len(site.terms) > 1) + (-1, 2, -2) * (site.inside is None)
        yield from bent(site.terms, site.values, site.adjoint * site.values, orders, site.put)
    for term in sites.terms:
        yield Opening((term.term,), 0, term.effect, term.put)
    for each in sites.factors:
        factor = each.factor
        orders = (-1,) if factor.function == BRACKETS else (1, -1, 2) if factor.variable else (1, -1)
        yield from bent(
            alone(raised(factor, 1.0)), each.base, each.within.effect * factor.exponent, orders, each.put_base
        )


def growths(
    sites: Sites, dictionary: Dictionary, basis: Floats, residual: Floats, thrifts: Sequence[float]
) -> Iterator[Edit]:
    openings = list(_openings(sites))
    directions = np.array([opening.direction for opening in openings])
    sizes = np.abs(directions).max(axis=1) + 1e-300
    lists = (dictionary.best(directions / sizes[:, None], basis, residual, _EACH, thrift) for thrift in thrifts)
    for choice in {(each.site, each.parts): each for found in lists for each in found[:_CHOSEN]}.values():
        opening, step = openings[choice.site], float(choice.step / sizes[choice.site])
        values = dictionary.values_of(choice.parts)
        # The other constants must follow, so the first step moves the curve by no more than its residual.
        moved = step * opening.direction * values
        step *= min(0.7, 0.5 * float(np.sqrt(residual @ residual / (moved @ moved))))
        if opening.order == 0:
            step *= min(1.0, 0.4 / max(-(step * values).min(), 1e-300))
        with contextlib.suppress(ArithmeticError, ValueError):
            for word in _forms(dictionary.word(choice.parts, step)):
                yield from _entries(opening, word)


def _forms(word: Sum) -> Iterator[Sum]:
    """The word, and a wave with a phase too."""
    yield word
    (term,) = word
    for k, factor in enumerate(term.factors):
        if factor.function in ("sin", "cos") and factor.constants:
            wave = call("sin", add(factor.argument, number(1.5 if factor.function == "cos" else 0.1)))
            yield times((term._replace(factors=term.factors[:k] + term.factors[k + 1 :]),), wave)


def _entries(opening: Opening, word: Sum) -> Iterator[Edit]:
    part, order, _, put = opening
    if order:
        yield lambda: put(power(add(power(part, order), word), 1 / order))
        return
    yield lambda: put(times(part, call("exp", word)))
    for bend in _BENDS:
        yield partial(lambda p: put(times(part, power(add(ONE, scaled(word, 1 / p)), p))), bend)

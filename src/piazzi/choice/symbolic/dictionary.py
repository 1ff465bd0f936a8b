"""Small expressions that can enter a formula, and the score test that picks among them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from piazzi.choice.symbolic.expressions import ONE, Sum, add, call, constants_in, number, power, price_of, scaled, times
from piazzi.choice.symbolic.sites import Evaluation
from piazzi.kernels.compile import Floats
from piazzi.kernels.score_test import in_lanes, score_tests

# How rare each power is. The products whose rarities add up to least are always tried.
_POWERS = {1: 1.0, -1: 1.3, 2: 2.0, -2: 2.5, 0.5: 3.0, -0.5: 3.3, 3: 3.5, 4: 4.0, 1.5: 4.5, -3: 4.5}
_MOST_PLAIN, _MOST_WAVES = 400, 240
_CONSTANT = 7.0  # The price of a constant inside a word.
_EXTENDED, _EXTENSIONS = 12, 2  # The best words are tried with a further factor, and then with another.


Parts = tuple[int, ...]  # A word, as the atoms whose product it is.


class _Block(NamedTuple):
    parts: list[Parts]
    words: Floats
    prices: Floats


class Pick(NamedTuple):
    """A word at a site, where `step` times its direction is the best first-order change."""

    merit: float  # The fall in n·log(RSS), less the word's price.
    site: int
    parts: Parts
    step: float


class Dictionary:
    """Atoms are functions of one variable, and words are products of them."""

    def __init__(self, variables: Sequence[Sum], values: Floats) -> None:
        evaluation = Evaluation(values)
        self.atoms: list[Sum] = [ONE]
        self.sizes, self.prices, rows = [1.0], [0.0], [np.ones(values.shape[1])]

        def entered(atom: Sum) -> Parts:
            row = evaluation.of_sum(atom)
            if not 0 < (size := float(np.abs(row).max())) < math.inf:
                return ()
            self.atoms.append(atom)
            self.sizes.append(size)
            self.prices.append(price_of(atom, True) + _CONSTANT * constants_in(atom))
            rows.append(row / size)
            return (len(rows) - 1,)

        columns = [(x, evaluation.of_sum(x)) for x in variables]
        plain: list[tuple[float, Parts]] = [(0.0, ())]
        for x, column in columns:
            own = [(rarity, part) for rarity, atom in _plain(x, column) if (part := entered(atom))]
            plain = sorted(plain + [(a + b, parts + part) for a, parts in plain for b, part in own])[:_MOST_PLAIN]
        self.plain = [parts for _, parts in plain]
        for x, column in columns:
            for shape in _shapes(x, column, len(columns)):
                entered(shape)
        smooth = len(rows)
        for x, column in columns:
            for wave in _waves(x, column, _MOST_WAVES // len(columns) // 2):
                entered(wave)
        self.values = np.array(rows)
        words = list(dict.fromkeys([*self.plain, *((k,) for k in range(1, len(rows)))]))
        products = np.array([self.values_of(parts) for parts in words])
        self.plain_values = products[: len(plain)]
        self._words = _Block(words, in_lanes(products), np.array([*map(self.price_of, words)]))
        self._extensions = _Block(
            [(k,) for k in range(1, smooth)], in_lanes(self.values[1:smooth]), np.array(self.prices[1:smooth])
        )

    def price_of(self, parts: Parts) -> float:
        return sum([self.prices[k] for k in parts])

    def scale_of(self, parts: Parts) -> float:
        return math.prod([1 / self.sizes[k] for k in parts])

    def word(self, parts: Parts, coefficient: float) -> Sum:
        return reduce(times, [self.atoms[k] for k in parts], number(coefficient * self.scale_of(parts)))

    def values_of(self, parts: Parts) -> Floats:
        """They are at most 1 in size."""
        return self.values[[*parts]].prod(axis=0)

    def best(self, directions: Floats, basis: Floats, residual: Floats, each: int, thrift: float) -> list[Pick]:
        """So many words for each site, best first. A word w at a site moves the curve along its direction times w.

        Prices count `thrift` times over. Far from the truth any word gains much, and the plain ones lead further.
        """

        def tested(block: _Block, leads: list[Pick], weights: Floats, each: int) -> list[Pick]:
            gains, steps = (part[:, : len(block.parts)] for part in score_tests(block.words, weights, basis, residual))
            prices = block.prices + np.array([[self.price_of(lead.parts)] for lead in leads])
            merits = -len(residual) * np.log(np.maximum(1 - gains / (residual @ residual), 1e-12)) - thrift * prices
            chosen = np.argpartition(-merits, min(each, len(block.parts) - 1), axis=1)[:, :each].tolist()
            return [
                Pick(merits.item(s, k), lead.site, tuple(sorted(lead.parts + block.parts[k])), steps.item(s, k))
                for s, lead in enumerate(leads) for k in chosen[s] if steps.item(s, k)
            ]  # fmt: skip

        found = leads = tested(self._words, [Pick(0, k, (), 0) for k in range(len(directions))], directions, each)
        for _ in range(_EXTENSIONS):
            if leads := [lead for lead in sorted(leads, reverse=True) if lead.parts][:_EXTENDED]:
                weights = np.array([directions[lead.site] * self.values_of(lead.parts) for lead in leads])
                found = found + (leads := tested(self._extensions, leads, weights, 2))
        distinct = {
            (choice.site, f"{choice.step * self.scale_of(choice.parts):.8g}"): choice for choice in sorted(found)
        }
        return sorted(distinct.values(), reverse=True)


def _plain(x: Sum, values: Floats) -> Iterator[tuple[float, Sum]]:
    yield from ((rarity, power(x, exponent)) for exponent, rarity in _POWERS.items())
    yield 3.0, call("log", x)
    span, size = np.ptp(values), np.abs(values).max()
    if span > 0.3 and size < 15:  # It may be an angle in radians,
        yield from ((3.0, call(function, x)) for function in ("sin", "cos"))
    elif span > 20 and size <= 360:  # or in degrees.
        yield from ((3.5, call(function, scaled(x, math.pi / 180))) for function in ("sin", "cos"))


def _shapes(x: Sum, values: Floats, variables: int) -> Iterator[Sum]:
    low, high = float(values.min()), float(values.max())
    span = high - low
    for rate in (-12.0, -4.0, 4.0):
        yield call("exp", scaled(x, rate / span))
    if low >= 0:
        yield power(add(ONE, scaled(x, 4 / high)), -1)
    for width in (0.03, 0.1) if variables == 1 else (0.15,) * (variables < 5):
        for centre in np.arange(width, 1, 2 * width).tolist():
            distance = power(add(x, number(-low - centre * span)), 2)
            yield call("exp", scaled(distance, -0.5 / (width * span) ** 2))


def _waves(x: Sum, values: Floats, count: int) -> Iterator[Sum]:
    """A quarter of a cycle apart over the range of x, up to four distinct values a cycle."""
    for quarters in range(2, min(count + 2, len(np.unique(values)))):
        angle = scaled(x, quarters * math.pi / 2 / float(np.ptp(values)))
        yield from (call("sin", angle), call("cos", angle))

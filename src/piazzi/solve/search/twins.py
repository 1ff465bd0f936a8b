"""Like components of a Python function, which has no graph to show them. They are found by trading their values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from piazzi.kernels.agreement import agree
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.evaluator import Evaluator
from piazzi.model.external import External
from piazzi.model.parameters import UNBOUNDED, Bounds, Names, Values

_FEWEST_PARAMETERS = 4  # Of two components, each with an amplitude and a shape.
_SIZES = range(2, 5)  # Of a component, and of a list of them.

Trade = tuple[tuple[str, str], ...]


def _trades(names: Names, i: int, j: int) -> Iterator[Trade]:
    """The ways in which arguments i < j may stand in two components, as in (a, k, b, q) or in (a, b, k, q)."""
    gap = j - i
    layouts = [(size, 1) for size in _SIZES if gap % size == 0]
    layouts += [(size, count) for size in _SIZES for count in _SIZES if count > gap]
    for size, stride in layouts:
        for first in range(i, max(i - size * stride, -1), -stride):
            if first + (size - 1) * stride + gap < len(names):
                yield tuple((names[k], names[k + gap]) for k in range(first, first + size * stride, stride))


def in_order_of_start(
    function: Evaluator, rows: Rows, values: Values, start: Mapping[str, float], bounds: Bounds
) -> Values:
    """The values, with any like components back in the order of the start; the same object if they are so already."""
    if not (isinstance(function, External) and function.is_function and len(function.parameters) >= _FEWEST_PARAMETERS):
        return values
    names, tried = function.parameters, set[Trade]()

    def curve_at(values: Values) -> Floats:
        return function.linearise(rows, values, (), {})[0, 0]

    def crossed(a: str, b: str) -> bool:
        return a in start and b in start and (start[a] - start[b]) * (values[a] - values[b]) < 0

    def untried() -> Iterator[Trade]:
        for (i, a), (j, b) in itertools.combinations(enumerate(names), 2):
            if crossed(a, b):
                yield from (trade for trade in _trades(names, i, j) if trade not in tried)

    def bend(a: str, b: str) -> float:
        """How far from linear the curve is in a, as that goes to b. It is greatest for a position or a rate."""
        half, whole = (curve_at(values | {a: v}) for v in ((values[a] + values[b]) / 2, values[b]))
        return float(np.nan_to_num(np.abs(curve + whole - 2 * half).max()))

    curve, budget = np.empty(0), 2 * len(names)  # Values also cross by chance, which must cost few calls.
    for _ in range(len(names) ** 2):
        if len(tried) >= budget or (trade := next(untried(), None)) is None:
            break
        tried.add(trade)
        changes = {a: values[b] for pair in trade for a, b in (pair, pair[::-1])}
        if any(not (ends := bounds.get(name, UNBOUNDED))[0] <= v <= ends[1] for name, v in changes.items()):
            continue
        curve = curve if len(curve) else curve_at(values)
        if agree(curve_at(values | changes), curve):
            budget = len(names) ** 2
            if crossed(*max(trade, key=lambda pair: bend(*pair))):
                values = values | changes
                tried.clear()
    return values

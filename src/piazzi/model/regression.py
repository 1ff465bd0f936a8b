"""Give a regression formula what only the data can tell: the levels of its categories and the knots of its splines."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from piazzi.data.coding import Coding, is_worded
from piazzi.errors import DataError
from piazzi.formula.design import level_label, regression_design
from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.formula.regression import Factor, Regression
from piazzi.formula.splines import Knots, Spline
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import AbsentRows, Rows, Source
from piazzi.model.parameters import Names

MOST_RANKED = 50_000_000  # Rows of a stream whose quantiles are found, by holding one column: 400 MB.
_CLOSEST = 1e-13  # Of their size: knots that are nearer each other differ only by rounding.


def designed(
    regression: Regression, rows: Source, coding: Coding, groups: Names, notes: Names
) -> tuple[Model, Coding, Names]:
    """The model; the coding, with its terms; and the notes, with any knots that were placed."""
    if regression.unplaced and rows.count and not isinstance(rows, AbsentRows):
        placed = [_placed(factor, rows) for factor in regression.unplaced]
        regression = _with_knots(regression, tuple(knots for knots, _ in placed))
        notes = (*notes, *(note for _, note in placed))
    # Numbers do not become a category by being the groups of `by`.
    found = tuple(
        (name, levels)
        for name, levels in coding.levels.items()
        if name in regression.columns and (name not in groups or is_worded(levels) or name in regression.forced)
    )
    model, terms = regression_design(regression, found)
    return model, coding._replace(terms=terms), notes


@lru_cache(maxsize=64)
def _with_knots(regression: Regression, each: tuple[Knots, ...]) -> Regression:
    placed = {
        factor: factor._replace(spline=Spline(len(knots) - 1, knots))
        for factor, knots in zip(regression.unplaced, each, strict=True)
    }
    return replace(regression, terms=tuple(tuple(placed.get(f, f) for f in term) for term in regression.terms))


def _placed(factor: Factor, rows: Source) -> tuple[Knots, str]:
    """At evenly spaced quantiles. Where ties make two of those equal, at the quantiles of the distinct values."""
    assert factor.spline
    if not isinstance(rows, Rows) and rows.count > MOST_RANKED:
        raise DataError(
            f"The knots of {factor.label} need the quantiles of {rows.count:,} rows; the limit for streamed data is "
            f"{MOST_RANKED:,}.",
            "List the knots, as in spline(x, knots=(0, 2, 5, 10)).",
        )
    values = np.concatenate(rows.fold(partial(_values, factor.label, factor.node), operator.add))
    values.sort()
    size, how = factor.spline.size, ""
    distinct = np.append(True, values[1:] - values[:-1] > 2 * _CLOSEST * np.abs(values[1:]))
    if (count := np.count_nonzero(distinct)) <= size:
        raise DataError(
            f"{factor.label} needs {size + 1} different values, and the rows used have {count}.",
            f"Give it at most {count - 1}, or make it a category with C(...)." if count > 1 else "Leave it out.",
        )
    if not _are_apart(knots := _quantiles(values, size)):
        knots, how = _quantiles(values[distinct], size), ": quantiles of the distinct values, since so many are tied"
    return knots, f"{factor.label} has knots at {_spelt(knots)}{how}."


def _values(label: str, node: Node, rows: Rows) -> list[Floats]:
    values = rows[node.name] if node.op == "column" else evaluate([node], rows)[0]
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        raise DataError(
            f"The argument of {label} is {values[row]} in row {rows.number(row)}.",
            "Check the range of its functions, or leave such rows out with `where`.",
        )
    return [values]


def _quantiles(ordered: Floats, size: int) -> Knots:
    """R's default kind, which joins the ordered values by straight lines."""
    last, knots = len(ordered) - 1, []
    for k in range(size + 1):
        place, rest = divmod(k * last, size)
        below, above = ordered.item(place), ordered.item(min(place + 1, last))
        knots.append(below + (above - below) * (rest / size))
    return tuple(knots)


def _are_apart(knots: Knots) -> bool:
    return all(b - a > _CLOSEST * max(abs(a), abs(b)) for a, b in itertools.pairwise(knots))


def _spelt(knots: Knots) -> str:
    """Each to a thousandth of the gap to its nearest neighbour."""
    gaps = [math.inf, *(b - a for a, b in itertools.pairwise(knots)), math.inf]
    places = (3 - math.floor(math.log10(min(pair))) for pair in itertools.pairwise(gaps))
    return ", ".join(level_label(round(knot, count) + 0.0) for knot, count in zip(knots, places, strict=True))

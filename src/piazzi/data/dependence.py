"""What the data says of how its rows are related: their order in a series, and their clusters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piazzi.data.history import sequences_of
from piazzi.data.values import is_single
from piazzi.errors import FormulaError
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.names import find_column
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows

CLUSTER = HIDDEN + "cluster"  # The column of clusters that were given as an array.
PLACE = HIDDEN + "place"  # That of each row's place in its group, counted before any row is left out.
APART = 1 << 31  # The places of two groups differ by more than half of this.


def group_places(groups: Sequence[Floats]) -> Floats:
    order, places = sequences_of(list(groups))
    found = np.empty(len(order))
    found[order] = places + float(APART) * np.cumsum(places == 0)
    return found


def series_of(rows: Rows, option: str) -> tuple[Integers | None, Integers | None]:
    """The order that puts each series together, and each row's gap from the one before it then: 0 for a first row.

    The order is None if they are in it, and the gaps are None if the rows are one series with none left out.
    """
    if isinstance(rows.numbers, int) and PLACE not in rows.names:
        return None, None
    require_single_readings(rows, option)
    places, order = rows[PLACE].astype(np.int64) if PLACE in rows.names else np.asarray(rows.numbers), None
    if (places[1:] < places[:-1]).any():
        places = places[order := np.argsort(places)]
    gaps = np.diff(places, prepend=places[:1])
    return order, np.where(gaps > APART // 2, 0, gaps)


def require_single_readings(rows: Rows, option: str) -> None:
    numbers = rows.numbers
    if not (isinstance(numbers, int) or (numbers[1:] > numbers[:-1]).all() or len(np.unique(numbers)) == rows.count):
        raise FormulaError(
            f"{option} needs one reading in each row, and this fit has several responses or replicate columns.",
            "Fit each apart; or stack them in one column, and name the series with `by` or `cluster`.",
        )


def bind_cluster(given: Any, names: tuple[str, ...], arrays: dict[str, Any]) -> str:
    """The column that holds the clusters. An array is added to `arrays`."""
    listed = isinstance(given, (list, tuple)) and 0 < len(given) <= len(names)
    if listed and all(isinstance(name, str) and name in names for name in given):
        if len(given) > 1:
            raise FormulaError("`cluster` takes one column.", "Name the one with the largest groups, or combine them.")
        given = given[0]
    if isinstance(given, str):
        return find_column(given, names)
    if is_single(given) or isinstance(given, dict):
        raise FormulaError(f"cluster is {given!r}.", "Name a column, or give an array with a label for each row.")
    arrays[CLUSTER] = given
    return CLUSTER


def is_exact_number(stored: Any) -> bool:
    """Whether a column is plain numbers that float64 tells apart, so that as labels they need no list of levels."""
    dtype = getattr(stored, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        return dtype.kind == "f" or int(np.abs(np.asarray(stored)).max(initial=0)) < 2**53
    is_whole = getattr(dtype, "is_integer", None)  # Polars.
    return bool(is_whole and is_whole() and max(stored.max() or 0, -(stored.min() or 0)) < 2**53)

"""Fill a model's lagged columns from earlier rows, before any row is dropped."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.data.cleaning import common_length, refuse_infinity
from piazzi.data.coding import Coding, is_worded
from piazzi.errors import DataError
from piazzi.formula.lags import Lag, lags_in, sources_of
from piazzi.kernels.compile import Floats, Integers


class Sequences(NamedTuple):
    """The rows that have a group, a group after another, and each one's place in its group."""

    order: Integers
    places: Integers


def sequences_of(keys: Sequence[Floats]) -> Sequences:
    """`keys` has the columns that name the groups."""
    order = np.lexsort(keys)
    order = order[~np.isnan(sum(keys))[order]]
    index, heads = np.arange(len(order)), np.zeros(len(order), dtype=bool)
    for key in keys:
        heads[1:] |= np.diff(key[order]) != 0
    return Sequences(order, index - np.maximum.accumulate(index * heads))


class Lags(NamedTuple):
    each: tuple[Lag, ...]
    spent: frozenset[str]  # The sources that are read only through their lags.

    @property
    def depth(self) -> int:
        return max(lag.rows for lag in self.each)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(lag.source for lag in self.each))

    def names(self, fetched: Sequence[str]) -> tuple[str, ...]:
        """The columns that `filled` makes of these."""
        return (*(name for name in fetched if name not in self.spent), *(lag.name for lag in self.each))

    def filled(
        self, columns: Mapping[str, Floats], coding: Coding, groups: Sequences | None = None,
        before: Mapping[str, Floats] = {}, first_row: int = 0,
    ) -> dict[str, Floats]:  # fmt: skip
        """The columns with each lag, which is NaN where there is no history. `before` has rows that precede them.

        A 2-D column has a curve in each row.
        """
        filled = {name: values for name, values in columns.items() if name not in self.spent}
        for source in self.sources:
            if is_worded(coding.levels.get(source, ())):
                raise DataError(f"lag needs numbers, and {source!r} holds text.", "Code it as numbers.")
            if before:  # In the last rows, it would otherwise spoil the next batch and pass in this one.
                refuse_infinity(source, columns[source], first_row)
        for lag in self.each:
            values = columns[lag.source]
            earlier = filled[lag.name] = np.empty(values.shape)
            if groups is None:
                earlier[..., lag.rows :] = values[..., : -lag.rows]
                earlier[..., : lag.rows] = before[lag.source][-lag.rows :][: len(values)] if before else np.nan
            else:
                earlier[:], known = np.nan, np.flatnonzero(groups.places >= lag.rows)
                earlier[groups.order[known]] = values[groups.order[known - lag.rows]]
        return filled

    def early(self, columns: Mapping[str, Floats], groups: Sequences | None) -> Integers:
        """The rows that are too early to have every lag."""
        if groups is None:
            return np.arange(min(self.depth, common_length(columns)))
        return groups.order[groups.places < self.depth]


def find_lags(read: Collection[str], header: Collection[str]) -> Lags | None:
    """For a model and options that `read` these columns of a table with this header."""
    each = lags_in(read, header)
    return Lags(each, frozenset(sources_of(read, header)).difference(read)) if each else None


class History(NamedTuple):
    """What a batch of rows needs of the batches before it."""

    lags: Lags
    last: Mapping[str, Floats]  # Of each source: as many rows as the deepest lag, with NaN before the first.
    lacking: int  # How many more rows will be too early to have every lag.

    @staticmethod
    def empty(lags: Lags) -> History:
        return History(lags, dict.fromkeys(lags.sources, np.full(lags.depth, np.nan)), lags.depth)

    def after(self, columns: Mapping[str, Floats]) -> History:
        depth, count = self.lags.depth, len(columns[self.lags.each[0].source])
        last = {name: np.concatenate([values, columns[name][-depth:]])[-depth:] for name, values in self.last.items()}
        return History(self.lags, last, max(self.lacking - count, 0))

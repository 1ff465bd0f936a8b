"""Columns of readings among which an instrument has written words, such as OVER."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from piazzi.data.indicators import indicator
from piazzi.data.tables import IndexedTable, Table
from piazzi.data.values import is_single, label_values, typed_values
from piazzi.errors import DataError
from piazzi.formula.comparisons import TextComparison
from piazzi.kernels.compile import Floats

_NUMERAL = r"^\s*[-+−]?[\d.,'\s]*\d[\d.,]*([eE][-+]?\d+)?\s*$"


def numbers_among(readings: Any, reading: Mapping[str, Any] = {}) -> tuple[Floats, np.ndarray]:
    """The readings, with NaN for a gap or a cell such as OVER; and which are such cells, or infinite."""
    import polars as pl

    values = label_values("y", readings)
    if isinstance(values, np.ndarray):
        return np.where(np.isinf(values), math.nan, values), np.isinf(values)
    if values.dtype != pl.String:
        raise DataError("The readings are dates or times.", "Give numbers, in the units of the fit's response.")
    numerals = values.zip_with(values.str.contains(_NUMERAL).fill_null(False), values.clear(len(values)))
    try:
        y = typed_values("y", numerals, reading)
    except DataError:
        y = numerals
    if not isinstance(y, np.ndarray):  # They follow no one convention, so only plain numerals are trusted.
        y = numerals.str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    blank = values.fill_null("").str.contains(r"(?i)^\s*(|na|n/a|nan|null|none|-+)\s*$").to_numpy()
    return np.where(np.isinf(y), math.nan, y), ~np.isfinite(y) & ~blank


def readings_in(table: Table, name: str, reading: Mapping[str, Any]) -> tuple[Floats, np.ndarray]:
    """`numbers_among` a table's column: as the file's reader has them, unless a word stops it."""
    options = {key: reading[key] for key in ("decimal",) if key in reading}
    try:
        cells = table.fetch([name])[name]
    except DataError:
        cells = table.fetch([name], [name])[name]
    return numbers_among([cells] if is_single(cells) else cells, options)


class FlawedTable(IndexedTable):
    """A table whose `readings` are infinite where they hold a word, which is a fault only in a row that is fitted."""

    def __init__(
        self, table: Table, readings: Collection[str], reading: Mapping[str, Any], tests: Sequence[TextComparison]
    ) -> None:
        super().__init__(table, table.names)
        self.readings, self.reading, self.tests = readings, reading, tests

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.data.notes

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        others = [name for name in names if name not in self.readings]
        columns = self.data.fetch(others, labels) if others else {}
        for name in set(names).difference(others):
            values, wrong = readings_in(self.data, name, self.reading)
            if not np.isfinite(values).any():
                raise DataError(f"{name!r} holds no number.", "Check that the model names the right columns.")
            columns[name] = np.where(wrong, math.inf, values)
        written = {test: self.data.fetch([test.source], [test.source])[test.source] for test in self.tests}
        compared = {test.name: indicator(test, cells, self.reading) for test, cells in written.items()}
        return {name: columns[name] for name in names} | compared

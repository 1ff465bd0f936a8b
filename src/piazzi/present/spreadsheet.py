"""Tables for CSV, in which the user's names and cells stay text when a spreadsheet opens them."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

_FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_PLAIN_NUMBER = r"^[+-]?[0-9.]+([eE][+-]?[0-9]+)?$"


def inert_frame(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """The columns under distinct names, with an apostrophe before any text that would be run as a formula."""
    safe: dict[str, pl.Series] = {}
    height = max(map(len, columns))
    for name, column in zip(_inert(pl.Series([column.name for column in columns])), columns, strict=True):
        while name in safe:
            name += "_"
        if column.dtype == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        elif not (column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == pl.Boolean):
            cells = [None if cell is None else str(cell) for cell in column.to_list()]
            column = _inert(pl.Series(cells, dtype=pl.String))
        safe[name] = column.new_from_index(0, height) if len(column) == 1 else column
    return pl.DataFrame(safe)


def _inert(cells: pl.Series) -> pl.Series:
    return cells.zip_with(cells.str.contains(_PLAIN_NUMBER), cells.str.replace(_FORMULA_START, "'${1}"))

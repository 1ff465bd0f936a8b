"""The tables that the page has sent, kept in memory under names that cannot be guessed."""

from __future__ import annotations

import io
import re
import secrets
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz

_MOST_TABLES = 8
_PREVIEW = 200  # Rows.
_MOST_LEVELS = 30  # Of a column that is offered for groups.
_MOST_LISTED = 6  # Tables of one file.
_LAYOUT = ("sheet", "encoding", "separator", "decimal", "header_row")  # The options of `pz.tables`.
_truth = {"true": True, "false": False}.__getitem__
_READING: dict[str, Any] = {
    "sheet": str, "encoding": str, "separator": str, "decimal": str, "header_row": int,
    "day_first": _truth, "year_first": _truth, "clock": str, "missing": str.split,
    "table": lambda text: int(text) if text.isdecimal() else text,
}  # fmt: skip

# Numbers are held by NumPy, whose small operations cost a refit far less than Polars'.
Column = np.ndarray | pl.Series


@dataclass(frozen=True, eq=False)
class Upload:
    key: str
    name: str  # Of the file, as a label and for the generated Python. Empty for pasted cells.
    content: bytes
    reading: Mapping[str, Any]  # The options of `pz.read`.
    frame: pl.DataFrame
    faults: Mapping[str, str]  # By column: why it was left as text.
    notes: tuple[str, ...] = ()  # On the other tables in its file.

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {
            series.name: series.cast(pl.Float64).to_numpy() if series.dtype.is_numeric() else series
            for series in self.frame
        }


class UnknownTable(pz.DataError):
    """The page answers this by sending its data again."""


class Shelf:
    """The tables used most recently."""

    def __init__(self) -> None:
        self._tables: dict[str, Upload] = {}
        self._lock = threading.Lock()

    def add(self, table: Upload) -> Upload:
        with self._lock:
            self._tables[table.key] = self._tables.pop(table.key, table)
            if len(self._tables) > _MOST_TABLES:
                del self._tables[next(iter(self._tables))]
        return table

    def get(self, key: str) -> Upload:
        table = self._tables.get(key)
        if table is None:
            raise UnknownTable("The workbench no longer holds this table.", "Open the data again.")
        return self.add(table)


def read_table(content: bytes, query: Mapping[str, str]) -> Upload:
    """An unreadable column stays text, so that it stops only a model that uses it."""
    reading = {name: _reading_option(name, query[name]) for name in _READING if query.get(name)}
    faults: list[str] = []
    while True:
        try:
            frame = pz.read(io.BytesIO(content), **reading)
            break
        except pz.DataError as error:
            if error.column is None or str(error) in faults:
                raise
            faults.append(str(error))
            reading["text"] = [*reading.get("text", []), error.column]
    if frame.is_empty():
        raise pz.DataError("The table has no rows.", "Copy the cells below the header too.")
    name = re.split(r"[/\\]", query.get("file", ""))[-1]
    by_column = dict(zip(reading.get("text", ()), faults, strict=True))
    return Upload(secrets.token_urlsafe(12), name, content, reading, frame, by_column, _other_tables(content, reading))


def _other_tables(content: bytes, reading: Mapping[str, Any]) -> tuple[str, ...]:
    """A line for each table of a file that has several."""
    found = pz.tables(io.BytesIO(content), **{name: reading[name] for name in _LAYOUT if name in reading})
    lines = [
        f"Table {number}: {place}, {rows:,} rows of {', '.join(columns[:4])}{'…' * (len(columns) > 4)}"
        for number, place, _, rows, columns in found.head(_MOST_LISTED).iter_rows()
    ]
    return (
        (f"The file has {found.height} tables. To choose one, open “How the file is read”.", *lines)
        if lines[1:]
        else ()
    )


def _reading_option(name: str, text: str) -> Any:
    try:
        return _READING[name](text)
    except (ValueError, KeyError):
        raise pz.DataError(f"{name} cannot be {text!r}.", "Correct it, or leave it empty.") from None


def kind_of(column: Column) -> str:
    if (
        isinstance(column, np.ndarray)
        or column.dtype.is_numeric()
        or column.dtype in (pl.Boolean, pl.Duration, pl.Time)
    ):
        return "number"
    return "date" if column.dtype in (pl.Date, pl.Datetime) else "text"


def as_text(column: Column) -> list[str]:
    if isinstance(column, np.ndarray):
        return [repr(value).removesuffix(".0") for value in column.tolist()]
    return ["" if cell is None else str(cell) for cell in column.to_list()]


def describe(table: Upload) -> dict[str, Any]:
    columns = [
        {
            "name": column.name,
            "kind": kind_of(column),
            "groups": not column.dtype.is_nested() and 1 < column.n_unique() <= min(_MOST_LEVELS, len(column) // 2),
            "cells": as_text(column.head(_PREVIEW)),
        }
        for column in table.frame
    ]
    remarks = {"faults": [*table.faults.values()], "notes": table.notes}
    return {"table": table.key, "rows": table.frame.height, "columns": columns, **remarks}

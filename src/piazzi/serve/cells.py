"""Values that the user types, read as the file's own cells are."""

from __future__ import annotations

import contextlib
import math
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.data.manners import Manner, manners_in
from piazzi.data.values import typed_values
from piazzi.serve.tables import Column, Upload

_CONVENTIONS: dict[str, tuple[Any, Any]] = {
    "decimal": (".", ","), "day_first": (True, False), "year_first": (True, False), "clock": ("h:mm", "m:ss"),
}  # fmt: skip


class UnitError(pz.DataError):
    """A typed value has a unit that its column has not."""


def read_cell(table: Upload, name: str, text: str) -> Column:
    """One value for this column. A spelling that the file does not use will do if it can mean only one thing.

    With no `name`, it is for no column, and may be a number or a percentage.
    """
    cell, missing = text.strip(), tuple(table.source.reading.get("missing", ()))
    conventions = {} if cell.lstrip("-").isdecimal() else _conventions(table, name)
    try:
        value, unit = _read(name, cell, missing=missing, **conventions)
    except pz.DataError:
        value, unit = _read(name, cell, missing=missing)
    if unit and unit != (own := manners_in(table.notes).get(name, Manner("" if name else "%")).unit):
        cause = f"{cell[:40]!r} is in {unit}, and the cells of {name!r} {f'are in {own}' if own else 'have no unit'}."
        raise UnitError(cause, f"Units are not converted: give {f'it in {own}' if own else 'the number alone'}.")
    return value


def read_number(table: Upload, text: str) -> float | None:
    """For a field that belongs to no column. A point is always the decimal mark there, since sliders write one."""
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        value = math.nan
        with contextlib.suppress(pz.DataError):
            if "," in text and isinstance(read := read_cell(table, "", text), np.ndarray):
                value = float(read[0])
    return value if math.isfinite(value) else None


@lru_cache(maxsize=4096)
def _read(name: str, cell: str, **reading: Any) -> tuple[Column, str]:
    """The value, and its unit."""
    notes: list[str] = []
    value = typed_values(name, pl.Series([cell]), reading, notes=notes)
    return value, manners_in(notes).get(name, Manner()).unit


@lru_cache(maxsize=16)
def _conventions(table: Upload, name: str) -> dict[str, Any]:
    """Each option that was given, and each of whose two values only one gives the table as it was read."""
    found = {option: value for option, value in table.source.reading.items() if option in _CONVENTIONS}
    dtype = table.frame.schema.get(name, pl.Float64())
    if dtype in (pl.Date, pl.Datetime):
        options, witnesses = ["day_first", "year_first"], [name]
    elif dtype.is_temporal():
        options, witnesses = ["clock"], [name]
    else:  # A column of whole numbers shows no decimal mark, but its neighbours may.
        options, witnesses = ["decimal"], [s.name for s in table.frame if s.dtype.is_numeric()]
    witnesses = [witness for witness in witnesses if witness not in table.faults]
    for option in options if witnesses else ():
        trials = {value: table.reread(witnesses, **{option: value}) for value in _CONVENTIONS[option]}
        faithful = [value for value, read in trials.items() if read is not None and read.equals(table.frame[witnesses])]
        if len(faithful) == 1:
            found.setdefault(option, faithful[0])
    return found

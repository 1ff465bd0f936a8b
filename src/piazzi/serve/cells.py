"""Values that the user types, read as the file's own cells are."""

from __future__ import annotations

import contextlib
import io
import json
from functools import lru_cache
from typing import Any

import polars as pl

import piazzi as pz
from piazzi.serve.tables import Upload

_CONVENTIONS: dict[str, tuple[Any, Any]] = {
    "decimal": (".", ","), "day_first": (True, False), "year_first": (True, False), "clock": ("h:mm", "m:ss"),
}  # fmt: skip


def read_cell(table: Upload, name: str, text: str) -> pl.Series:
    """One value for this column. A spelling that the file does not use will do if it can mean only one thing."""
    cell = text.strip()
    conventions = {} if cell.lstrip("-").isdecimal() else _conventions(table, name)
    with contextlib.suppress(pz.DataError):
        return _read(name, cell, **conventions)
    return _read(name, cell)


@lru_cache(maxsize=256)
def _read(name: str, cell: str, **conventions: Any) -> pl.Series:
    return pz.read(io.BytesIO(json.dumps({"cell": [cell]}).encode()), **conventions).to_series().alias(name)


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

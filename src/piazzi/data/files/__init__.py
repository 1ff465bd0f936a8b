"""Reading tables from files."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from piazzi.data.files.options import ReadOptions

__all__ = ["ReadOptions", "TableFile", "interpret_text", "open_table", "read"]
_DEFAULTS = ReadOptions()


class TableFile:
    def __init__(self, data: bytes) -> None:
        self._frame = pl.read_csv(data, infer_schema_length=None)
        self.names = tuple(self._frame.columns)
        self.notes: tuple[str, ...] = ()
        self.size = len(data)

    def load(self, names: Sequence[str] | None = None, text: Sequence[str] = ()) -> pl.DataFrame:
        return self._frame.select(self.names if names is None else names)

    def batches(self, names: Sequence[str] | None = None, text: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
        yield self.load(names, text)


def open_table(source: Any, options: ReadOptions = _DEFAULTS) -> TableFile:
    if hasattr(source, "read"):
        return TableFile(source.read())
    return TableFile(sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes())


def read(path: Any, *, columns: Sequence[str] | None = None, **options: Any) -> pl.DataFrame:
    return open_table(path, ReadOptions(**options)).load(columns)


def interpret_text(series: pl.Series, options: ReadOptions = _DEFAULTS) -> pl.Series:
    return series

"""A table that the page has sent. Fits read it as they read a file, so they have the same notes and refusals."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.data.tables import FileTable, IndexedTable, as_table
from piazzi.serve.sources import SentFile

_MOST_STRAYS = 20  # Different words in a column of values.
_MOST_FETCHES = 16
_TO_LIST = re.compile(r"; pz\.tables \(piazzi tables\) lists them\.$")  # The page has a menu for that.
_ZONED = r":.*(?:[-+Z]|UTC|GMT)"  # In a cell that was read as a date and time.
_LAYOUT = ("sheet", "encoding", "separator", "decimal", "header_row")  # The options of `pz.tables`.

# Numbers are held by NumPy, whose small operations cost a refit far less than Polars'.
Column = np.ndarray | pl.Series


class Fault(NamedTuple):
    """Why a column cannot be read. It stops only a model that uses the column."""

    error: pz.DataError
    strays: list[str]  # The words without which it can be read, if there are such.


class Upload(IndexedTable):
    """`frame` and `columns` are for drawing: a stray word is missing there, and an unreadable column is text."""

    def __init__(self, source: SentFile) -> None:
        self.source = source
        self.file = self.read_from = _opened(source, source.reading)
        self.faults: dict[str, Fault] = {}
        self._fetched: dict[Any, dict[str, Column]] = {}
        self._cells: dict[str, pl.Series] = {}
        self.frame = self._read_all()
        if self.frame.is_empty():
            raise pz.DataError("The table has no rows.", "Copy the cells below the header too.")
        self.columns = {series.name: _column(series) for series in self.frame}
        super().__init__(self.columns, self.columns)
        self._take_notes()

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        """What a fit calls. The file is parsed only once for each choice of columns."""
        key = (tuple(names), tuple(labels))
        if key not in self._fetched:
            if len(self._fetched) >= _MOST_FETCHES:
                self._fetched.clear()
            read = self.file.fetch(names, labels).items()
            self._fetched[key] = {
                name: _column(series) if series.dtype == pl.Float64 else series for name, series in read
            }
            self._take_notes()  # Without the column of dates, a clock runs on past midnight.
        return dict(self._fetched[key])

    def cells(self, name: str) -> pl.Series:
        """A column as a fit takes it for labels: 007 is then no number."""
        if name not in self._cells:
            self._cells[name] = self.file.fetch([name], [name])[name]
        return self._cells[name]

    def reread(self, names: Sequence[str], **changes: Any) -> pl.DataFrame | None:
        """These columns with other reading options; None if they cannot be read so."""
        try:
            return pl.DataFrame(_opened(self.source, self.reading | changes).fetch(names))
        except pz.DataError:
            return None

    @cached_property
    def tables(self) -> pl.DataFrame:
        """All that the file has."""
        layout = {name: value for name, value in self.source.reading.items() if name in _LAYOUT}
        return pz.tables(io.BytesIO(self.source.content), **layout)

    @cached_property
    def reading(self) -> dict[str, Any]:
        """The options that give this table, whatever the model."""
        return ({"table": self.file.file.number} if self.tables.height > 1 else {}) | self.source.reading

    @cached_property
    def titles(self) -> dict[str, list[str]]:
        """Each name that is merged over several columns, with those replicates."""
        block, *others = (part.block for part in self.file.file.parts())
        return {
            title: [name for name in block.about.names if name not in stacked.about.names]
            for title, stacked in block.stacked().items()
            if title not in self.names and all(title in other.stacked() for other in others)
        }

    @cached_property
    def zoned(self) -> list[str]:
        """The columns of times that have an offset, and are therefore in UTC."""
        moments = (name for name, dtype in self.frame.schema.items() if dtype == pl.Datetime)
        return [name for name in moments if self.cells(name).str.contains(_ZONED).any()]

    def label(self, name: str) -> str:
        """What stands over a column's values."""
        return f"{name} (UTC)" if name in self.zoned else name

    def places(self) -> dict[int, str]:
        """By number, a name for each of the file's tables that stays the same when a sheet is chosen."""
        sheets = Counter[str]()
        places = {}
        for number, block in self.file.file.files[0]:
            sheets[block.about.sheet] += 1
            places[number] = f"{block.about.sheet}:{sheets[block.about.sheet]}"
        return places

    def _take_notes(self) -> None:
        self.notes: Any = tuple(_TO_LIST.sub(".", note) if _TO_LIST.search(note) else note for note in self.file.notes)

    def _read_all(self) -> pl.DataFrame:
        errors: dict[str, pz.DataError] = {}
        while True:
            try:
                frame = pl.DataFrame(self.file.fetch(self.file.names, errors))
                break
            except pz.DataError as error:
                if error.column is None or error.column in errors:
                    raise
                errors[error.column] = error
        for name, fault in errors.items():
            strays, values = self._without_strays(frame[name])
            self.faults[name], frame = Fault(fault, strays), frame.with_columns(values)
        return frame

    def _without_strays(self, cells: pl.Series) -> tuple[list[str], pl.Series]:
        spellings = cells.drop_nulls().unique(maintain_order=True)
        words = spellings.str.contains(r"^[<>≤≥]|^\D*$")
        no_numbers = spellings.str.replace(",", ".").cast(pl.Float64, strict=False).is_null()
        for odd in (words, no_numbers):
            strays = spellings.filter(odd).to_list()
            if 0 < len(strays) <= min(_MOST_STRAYS, len(spellings) - 1):
                read = self.reread([cells.name], missing=[*self.source.reading.get("missing", ()), *strays])
                if read is not None:
                    return strays, read.to_series()
        return [], cells


class SomeRows(IndexedTable):
    """Some rows of an upload, with its stray words as missing."""

    def __init__(self, table: Upload, rows: np.ndarray) -> None:
        super().__init__(table.columns, table.columns)
        self._table, self._rows = table, rows

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        columns = (self._table.cells(name) if name in labels else self.data[self.key(name)] for name in names)
        return {name: column[self._rows] for name, column in zip(names, columns, strict=True)}


def _opened(source: SentFile, reading: dict[str, Any]) -> FileTable:
    return cast(FileTable, as_table(io.BytesIO(source.content), reading))


def _column(series: pl.Series) -> Column:
    return series.cast(pl.Float64).to_numpy() if series.dtype.is_numeric() else series


def kind_of(column: Column) -> str:
    if isinstance(column, np.ndarray) or column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return "number"
    return "date" if column.dtype in (pl.Date, pl.Datetime) else "time" if column.dtype.is_temporal() else "text"


def as_text(column: Column) -> list[str]:
    if isinstance(column, np.ndarray):
        return [repr(value).removesuffix(".0") for value in column.tolist()]
    return ["" if cell is None else str(cell) for cell in column.to_list()]


def is_present(column: Column) -> np.ndarray:
    return np.isfinite(column) if isinstance(column, np.ndarray) else column.is_not_null().to_numpy()

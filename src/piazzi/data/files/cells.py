"""Cells on their way to a type: where they lie, the faults that they may have, and the parsers' common ground."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from piazzi.data.files.options import ReadOptions
from piazzi.data.files.spelling import Kind, quoted
from piazzi.errors import DataError


class ColumnError(DataError):
    """A fault in what a column holds, as far as it has been read."""

    def __init__(self, cause: str, remedy: str = "", column: str = "") -> None:
        super().__init__(cause, remedy)
        self.column = column


class AmbiguityError(ColumnError):
    """A column of this `kind` can be read in two ways, unless other cells settle it."""

    kind = Kind.EMPTY


class Context(NamedTuple):
    """What the rest of a table suggests for a column that is ambiguous by itself."""

    decimal: str | None = None
    point_is_usual: bool = True  # Not so among semicolons, where 1.234 may well be a thousand.
    flags: str = ""  # The marks after numbers that the text above the table explains.
    has_days: bool = False  # Whether rows share dates, so that a time is a time of day.
    is_dated: bool = False  # Whether dates are read too, so that a clock need not count the days.
    unit: str = ""  # From under the column's name.


@dataclass(frozen=True, slots=True)
class Cells:
    """Consecutive cells of one column."""

    values: pl.Series
    lines: pl.Series | int | None = None  # The line of each, or of the first if the rest follow it.
    stored: pl.Series | None = None  # Among text, the cells that the file holds with a type.
    decimal: str | None = None  # The mark by which Float64 values were parsed from text.
    rows_before: int = 0
    file: str = ""

    def place(self, index: int) -> str:
        where = f"row {self.rows_before + index + 1}"
        if self.lines is not None:
            where += f" (line {self.lines + index if isinstance(self.lines, int) else self.lines[index]})"
        return f"{where} of {self.file}" if self.file else where


class CellParser(ABC):
    """Converts the cells of one column, and holds later cells to what earlier ones settled."""

    kind: Kind
    convention: str | None = None  # The reading that has been settled, such as the decimal mark.
    hint: str | None = None  # The convention that other cells show.

    def __init__(self, name: str, options: ReadOptions, context: Context) -> None:
        self.name, self.options, self.context = name, options, context

    @abstractmethod
    def parse(self, cells: Cells) -> pl.Series:
        """The values of text without padding; null where a cell has none."""

    def finish(self, values: pl.Series) -> pl.Series:
        """The last step, for values that were parsed and values that the file stores alike."""
        return values

    def manner(self) -> str:
        """How the cells were read, to follow a word such as "numbers"."""
        return ""

    def notes(self) -> list[str]:
        """What the report should say about how the cells were read."""
        return [f"Column {quoted(self.name)} was read as {self.kind.value}{self.manner()}."] if self.manner() else []

    def refuse(self, cells: Cells, doubtful: pl.Series, doubt: str, remedy: str) -> None:
        """Raise AmbiguityError for the first doubtful cell, if there is one."""
        for index in doubtful.arg_true().head(1):
            found = f"Column {quoted(self.name)} has {quoted(cells.values[index])} in {cells.place(index)}"
            error = AmbiguityError(f"{found}, which is ambiguous: {doubt}.", remedy, self.name)
            error.kind = self.kind
            raise error

"""What every format hands over: runs of rows whose text has not been judged yet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from piazzi.data.files.dates import DAY_FIRST, MONTH_FIRST
from piazzi.data.files.numerals import EVIDENCE, Marks
from piazzi.data.files.spelling import Kind, kind_of_cell


@dataclass(frozen=True, slots=True)
class Customs:
    """What the whole table suggests for a column that is ambiguous by itself."""

    decimal: str | None = None
    day_first: bool | None = None
    point_is_usual: bool = True  # Not so among semicolons, where 1.234 may well be a thousand.

    @classmethod
    def of(cls, cells: Iterable[str], separator: str = "") -> Customs:
        marked = {cell for cell in cells if "." in cell or "," in cell or "/" in cell or "-" in cell[1:]}
        numbers = {cell for cell in marked if kind_of_cell(cell) is Kind.NUMBER}
        point, comma = (_occurs(EVIDENCE[marks], numbers) for marks in (Marks.POINT, Marks.COMMA))
        day, month = (_occurs(pattern, marked - numbers) for pattern in (DAY_FIRST, MONTH_FIRST))
        return cls(
            decimal=None if point == comma else "." if point else ",",
            day_first=None if day == month else day,
            point_is_usual=separator != ";" and not comma,
        )


def _occurs(pattern: str, cells: set[str]) -> bool:
    return bool(cells) and any(map(re.compile(pattern).search, cells))


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive rows of the columns asked for, each named by its position."""

    cells: pl.DataFrame
    customs: Customs
    lines: pl.Series | int | None = None  # The line of each row, or of the first if the rest follow it.
    stored: pl.DataFrame | None = None  # Cells that the file holds as numbers, in columns mixed with text.
    decimal: str | None = None  # The mark by which the Float64 columns were parsed from text.


class Part(Protocol):
    """The table in one file."""

    names: tuple[str, ...]
    notes: list[str]

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[Piece]:
        """Yield the columns at `positions`. Those in `as_text` keep their spelling.

        With `at_once`, memory need not be bounded.
        """


@dataclass(frozen=True, slots=True)
class Place:
    """Where a piece lies, for messages."""

    rows_before: int = 0
    lines: pl.Series | int | None = None
    file: str = ""

    def __call__(self, index: int) -> str:
        where = f"row {self.rows_before + index + 1}"
        if self.lines is not None:
            where += f" (line {self.lines + index if isinstance(self.lines, int) else self.lines[index]})"
        return f"{where} of {self.file}" if self.file else where


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(quoted, names[:12]))
    return shown if len(names) <= 12 else f"{shown} and {len(names) - 12} more"

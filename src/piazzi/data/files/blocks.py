"""What every format hands over: blocks, each one table, and their cells on the way to a type."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, Self

import polars as pl

from piazzi.data.files.options import ReadOptions
from piazzi.data.files.spelling import Kind, quoted
from piazzi.errors import DataError


class ColumnError(DataError):
    """A fault in what a column holds so far. Cells of the `ambiguous` kind may yet be settled by other cells."""

    def __init__(self, cause: str, remedy: str = "", column: str = "", ambiguous: Kind | None = None) -> None:
        super().__init__(cause, remedy)
        self.column, self.ambiguous = column, ambiguous

    @property
    def may_be_number(self) -> bool:
        return self.ambiguous is Kind.NUMBER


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

    def restarted(self) -> Self:
        """For the column's first cells again."""
        return self

    def manner(self) -> str:
        """How the cells were read, to follow a word such as "numbers"."""
        return ""

    def notes(self) -> list[str]:
        """What the report should say about how the cells were read."""
        return [f"Column {quoted(self.name)} was read as {self.kind.value}{self.manner()}."] if self.manner() else []

    def refuse(self, cells: Cells, doubtful: pl.Series, doubt: str, remedy: str) -> None:
        """Raise ColumnError for the first doubtful cell, if there is one."""
        for index in doubtful.arg_true().head(1):
            found = f"Column {quoted(self.name)} has {quoted(cells.values[index])} in {cells.place(index)}"
            raise ColumnError(f"{found}, which is ambiguous: {doubt}.", remedy, self.name, self.kind)


class Description(NamedTuple):
    """What is known about a table before its rows are read."""

    names: tuple[str, ...]
    notes: list[str]
    context: Context = Context()
    units: tuple[str, ...] = ()
    place: str = ""
    sheet: str = ""
    title: str = ""
    has_header: bool = True
    weight: float = 1.0  # About how many values its first rows hold.
    is_long: bool = False  # Whether it goes on beyond those rows.
    is_doubtful: bool = False  # Whether it may be only remarks or a list of settings.
    full_names: tuple[str, ...] = ()  # For a name that repeats, that name with its group's; otherwise empty.

    @property
    def keys(self) -> dict[str, str]:
        """By name, what a column is known by in other tables, where its group may stand in another place."""
        return {name: full or name for name, full in zip_longest(self.names, self.full_names)}


class Block(ABC):
    """One table in a source."""

    about: Description

    @abstractmethod
    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[list[Cells]]:
        """The columns at `positions`, a run of rows at a time, or with `at_once` in runs of any length.

        Those in `as_text` keep their spelling.
        """

    def unspelt(self, position: int, cells: Cells) -> Cells:
        """A piece that was given as text, in a form that can be read for its values."""
        return cells

    def count(self) -> int:
        """The number of rows."""
        return sum(len(cells.values) for (cells,) in self.pieces([0], (), at_once=False))

    def stacked(self) -> dict[str, Self]:
        """For each title over several columns, the table with those columns stacked under that name."""
        return {}


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", re.sub(r"\s*[\r\n]\s*|\xa0", " ", name).strip())


def default_names(count: int) -> list[str]:
    return ["x", "y"] if count == 2 else [*(f"x{k}" for k in range(1, count)), "y"]


def distinct_names(names: Iterable[str], notes: list[str]) -> tuple[str, ...]:
    """The names, with _2, _3 and so on after those that repeat an earlier one. This is added to `notes`."""
    given = list(names)
    taken, suffixes, renamed = set(given), dict[str, int](), []
    for index, name in enumerate(given):
        while name in suffixes and given[index] in taken:
            suffixes[name] += 1
            given[index] = f"{name}_{suffixes[name]}"
        if suffixes.setdefault(name, 1) > 1:
            taken.add(given[index])
            renamed.append(f"{given[index]!r} is another {name!r}")
    if renamed:
        notes.append(f"Repeated names were numbered: {', '.join(renamed[:3])}{' and so on' * (len(renamed) > 3)}.")
    return tuple(given)

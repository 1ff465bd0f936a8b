"""Finding the table among the first rows of a file or sheet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeVar

from piazzi.data.files.dialects import Dialect
from piazzi.data.files.headers import Header, Shape, find_header, heads_another_table, is_units, names_in
from piazzi.data.files.options import GIVE_HEADER_ROW
from piazzi.data.files.rows import Row
from piazzi.data.files.spelling import Kind
from piazzi.errors import DataError

LONGEST_PREAMBLE = 20_000
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a table lies, with a sample of its rows."""

    shape: Shape
    header: Header | None
    passed_over: tuple[int, ...] = field(default=())  # The header lines of smaller tables above it.

    @property
    def first_line(self) -> int:
        return self.header.last_line + 1 if self.header else self.shape.rows[0].line

    @property
    def weight(self) -> float:
        """How much of a table this is. Lists of settings, a word and then a value, count for little."""
        cells = len(self.shape.rows) * len(self.shape.value_columns)
        if self.looks_like_settings:
            return cells / 20
        if self.shape.has_labels_first and len(self.shape.value_columns) == 1:
            return cells / 3
        return cells * (1 if self.header else 0.6)

    @property
    def looks_like_settings(self) -> bool:
        first = self.shape.rows[0]
        start = next((column for column, cell in enumerate(first.cells) if cell), 0)
        return start not in self.shape.value_columns and (not self.header or first.cell(start).endswith(":"))

    def columns(self) -> dict[int, str]:
        """The name of each column by its position in a row, without unnamed columns that are empty."""
        given = self.header.names if self.header else []
        width = max(len(given), self.shape.width if given else max(row.extent for row in self.shape.rows))
        names = {column: given[column] if column < len(given) else "" for column in range(width)}
        names = {c: name for c, name in names.items() if name or any(row.cell(c) for row in self.shape.rows)}
        if not any(names.values()):
            return dict(zip(names, default_names(len(names)), strict=True))
        if self.has_row_numbers:
            del names[0]
        taken = set(names.values())
        for index, column in enumerate(names, 1):
            if not names[column]:
                names[column] = f"x{index}" if f"x{index}" not in taken else f"unnamed{index}"
        return names

    @property
    def has_row_numbers(self) -> bool:
        """Whether the first column is the unnamed index that pandas and R write."""
        if not self.header or self.header.names[0] or sum(map(bool, self.header.names)) < 2:
            return False
        cells = [row.cell(0) for row in self.shape.rows]
        return any(cells == [str(first + k) for k in range(len(cells))] for first in (0, 1))

    def notes(self) -> list[str]:
        notes = [other_table_note(line) for line in self.passed_over]
        if self.header is None:
            return [*notes, "The table has no header, so its columns were named by position."]
        if self.header.row.line > 1:
            notes.append(f"The column names were taken from line {self.header.row.line}.")
        if self.header.has_units:
            notes.append(f"Line {self.header.last_line} was read as units.")
        if self.has_row_numbers:
            notes.append("The unnamed column of row numbers was left out.")
        return notes


def default_names(count: int) -> list[str]:
    return ["x", "y"] if count == 2 else [*(f"x{k}" for k in range(1, count)), "y"]


def other_table_note(line: int) -> str:
    return f"Another table, at line {line}, was left out; header_row={line} (--header-row {line}) reads it."


def search_in_steps(
    total: int, header_row: int | None, first_step: int, search: Callable[[int], tuple[Layout, T] | None]
) -> tuple[Layout, T] | None:
    """Search ever more of the first `total` lines, until a table is well under way at the last of them."""
    count = (header_row or 0) + first_step
    most = min(total, count + LONGEST_PREAMBLE)
    while True:
        found = search(count)
        if count >= most:
            return found
        if (
            found
            and found[0].weight
            and not found[0].looks_like_settings
            and len(found[0].shape.rows) >= first_step // 4
        ):
            return found
        count = 5 * count if 10 * count < most else most


def find_layout(rows: Sequence[Row], dialect: Dialect | None, header_row: int | None) -> Layout | None:
    """The first table that is not much smaller than the largest."""
    if header_row:
        return _under_given_header(rows, dialect, header_row)
    tables = list(_tables(rows, dialect))
    if not tables:
        return _of_words(rows, dialect, has_header=header_row is None)
    if any(table.header and not table.looks_like_settings for table in tables[1:]):
        tables = [table for table in tables[:-1] if not table.looks_like_settings] + tables[-1:]
    enough = max(table.weight for table in tables) / 2
    index, table = next((index, table) for index, table in enumerate(tables) if table.weight >= enough)
    if header_row == 0:
        top = [table.header.row] if table.header and table.header.row.is_data else []
        return Layout(replace(table.shape, rows=[*top, *table.shape.rows]), None)
    earlier = (t for t in tables[:index] if len(t.shape.rows) > 2 or not t.shape.has_labels_first)
    above = [t.header.row.line for t in earlier if t.header and len(t.header.row.words) > 1]
    return replace(table, passed_over=tuple(above[:3]))


def _runs(rows: Sequence[Row]) -> Iterator[tuple[int, list[Row]]]:
    """Rows with values that no row of words interrupts, with the index of the first."""
    start, run = 0, list[Row]()
    for index, row in enumerate(rows):
        if row.is_data:
            # After a gap, a row that is wider and opens with a word may be a header with numbers in it.
            if run and rows[index - 1].is_blank and row.words and row.extent > max(r.extent for r in run[-9:]):
                yield start, run
                run = []
            start = start if run else index
            run.append(row)
        elif run and row.words and not row.is_comment:
            yield start, run
            run = []
    if run:
        yield start, run


def _tables(rows: Sequence[Row], dialect: Dialect | None) -> Iterator[Layout]:
    current: Layout | None = None
    members: list[Row] = []
    for start, run in _runs(rows):
        previous_line = members[-1].line if members else 0
        above = [row for row in rows[max(0, start - 50) : start] if row.line > previous_line]
        table = _with_header(above, run, dialect)
        if current and _continues(current, table, above):
            members += run
            continue
        if current:
            yield _extended(current, members)
        current, members = table, list(table.shape.rows)
    if current:
        yield _extended(current, members)


def _extended(table: Layout, rows: list[Row]) -> Layout:
    return table if len(rows) == len(table.shape.rows) else replace(table, shape=Shape.of(rows))


def _continues(table: Layout, following: Layout, between: Sequence[Row]) -> bool:
    """Whether words between two runs are a flaw in one table. Reading it then reports them."""
    ours, theirs = table.shape, following.shape
    if following.header and table.header and following.header.names == table.header.names:
        return True
    if following.header and (table.looks_like_settings or any(row.is_blank for row in between)):
        row = following.header.row
        is_new = heads_another_table(row, ours, table.header) if table.header else len(row.words) > 1
        return not is_new and ours.value_columns == theirs.value_columns
    if ours.has_labels_first and 0 in theirs.value_columns and sum(bool(row.words) for row in between) > 1:
        return False  # Settings, and then the data.
    if table.header and not following.header and not table.looks_like_settings:
        return theirs.width <= len(table.header.names) and (len(ours.rows) > 1 or ours.width == theirs.width)
    if following.header and not table.header and len(ours.rows) == 1 and ours.width == 1:
        return False  # A date or a count, above a single column.
    if following.header and len(ours.rows) < 3 and not table.header and ours.rows[0].words:
        return False
    if following.header and ours.has_labels_first != theirs.has_labels_first and len(between) > 1:
        return False
    same = ours.value_columns == theirs.value_columns and ours.width == theirs.width
    return same or (
        table.header is not None
        and not table.looks_like_settings
        and len(table.header.row.filled) == theirs.width
        and set(ours.value_columns) <= set(theirs.value_columns)
        and 0 in ours.value_columns
    )


def _with_header(above: Sequence[Row], run: list[Row], dialect: Dialect | None) -> Layout:
    shape = Shape.of(run)
    if header := find_header(above, shape, dialect):
        if len(run) > 1 and len(run[0].words) > 1 and is_units(run[0], shape, dialect):
            return Layout(Shape.of(run[1:]), replace(header, last=run[0], has_units=True))
        return Layout(shape, header)
    # The names may include numbers, and settings with values may stand directly above them.
    rest = Shape.of(run[len(run) // 2 :])
    count = 0
    while count < len(run) - 1 and _precedes_data(run[count], rest):
        count += 1
    if count == 0 and len(run) > 2 and _counts_columns(run[0], run[1:], rest):
        count = 1
    if count == 0:
        return Layout(shape, None)
    shape = Shape.of(run[count:])
    top = run[count - 1]
    if top.extent < shape.width or top.cells[0].endswith((":", "=")):
        return Layout(shape, None)
    return Layout(shape, Header(names_in(top, shape, dialect) or top.cells, top))


def _precedes_data(row: Row, shape: Shape) -> bool:
    if row.has_words_in(shape.value_columns):
        return True
    return (
        row.extent < shape.width
        and (len(row.cells) == 1 or row.kinds[0] is Kind.TEXT)
        and (all(other.extent == shape.width for other in shape.rows))
    )


def _counts_columns(row: Row, below: Sequence[Row], shape: Shape) -> bool:
    """Whether a row is names such as 2019, 2020, 2021 or 0, 1, 2, unlike the values below."""

    def is_series(candidate: Row) -> bool:
        cells = [candidate.cell(column) for column in shape.value_columns if column or row.cell(0)]
        if len(cells) < 2 or not all(cell.isascii() and cell.isdigit() and len(cell) < 5 for cell in cells):
            return False
        steps = {int(b) - int(a) for a, b in pairwise(cells)}
        years = 1800 < int(cells[0]) < 2200 and min(steps) > 0 and int(cells[-1]) < 2200
        return years or (steps == {1} and cells[0] == "0" and (len(cells) > 2 or not row.cell(0)))

    if not is_series(row) or any(map(is_series, below)):
        return False
    return row.kinds[0] is not Kind.NUMBER or not any(
        other.cell(column).lstrip("-").isdigit() for other in below for column in shape.value_columns
    )


def _of_words(rows: Sequence[Row], dialect: Dialect | None, *, has_header: bool) -> Layout | None:
    """A table without any values."""
    rows = [row for row in rows if not row.is_blank and not row.is_comment and not row.is_rule]
    if not rows:
        return None
    width = Shape.of(rows).width
    top, *below = rows[next(index for index, row in enumerate(rows) if row.extent >= width) :]
    if not has_header:
        return Layout(Shape.of([top, *below]), None)
    if not below:
        return None
    shape = Shape.of(below)
    return Layout(shape, Header(names_in(top, shape, dialect) or top.cells, top))


def _under_given_header(rows: Sequence[Row], dialect: Dialect | None, line: int) -> Layout:
    top = next((row for row in rows if row.line == line and not row.is_blank), None)
    below = [row for row in rows if row.line > line and not (row.is_blank or row.is_comment or row.is_rule)]
    if top is None or not below:
        problem = "has no column names" if top is None else "has no rows under it"
        raise DataError(f"Line {line}, given as the header row, {problem}.", GIVE_HEADER_ROW)
    shape = Shape.of(next(_runs(below), (0, below))[1])
    header = Header(names_in(top, shape, dialect) or top.cells, top)
    if not below[0].is_data and is_units(below[0], shape, dialect):
        header = replace(header, last=below[0], has_units=True)
    return Layout(shape, header)


def no_table(label: str) -> DataError:
    return DataError(
        f"There are no rows of data in {label}.", "Give a table with a row of values for each observation."
    )

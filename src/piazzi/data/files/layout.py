"""How a table begins: its dialect, its header and the shape of its rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, dropwhile, groupby
from typing import NamedTuple

from piazzi.data.files.blocks import default_names
from piazzi.data.files.dialects import ONE_COLUMN, Dialect
from piazzi.data.files.headers import Header, annotates, find_header, names_in
from piazzi.data.files.rows import Row, RowPattern
from piazzi.data.files.spelling import QUANTITY, VALUES, Kind


class TableLayout(NamedTuple):
    """`heading` is whatever stands above the header, or above the data if there is none."""

    dialect: Dialect
    heading: Sequence[Row]
    header: Header | None
    shape: RowPattern

    @property
    def header_rows(self) -> Sequence[Row]:
        return self.header.rows if self.header else ()

    @property
    def first_line(self) -> int:
        """The line from which the rows are read."""
        return self.header_rows[-1].last_line + 1 if self.header_rows else self.shape.rows[0].line

    @property
    def top_line(self) -> int:
        return (self.header_rows or self.shape.rows)[0].line

    @property
    def width(self) -> int:
        if self.header is None:
            return max(row.extent for row in self.shape.rows)
        named = len(self.header.names)
        # Between commas, numbers beyond the last name may be the halves of others, and so are too many.
        may_be_split = self.dialect.separator == "," and max(self.shape.values, default=0) >= named
        # With one name too few, a first column such as 2, 3, 7 may be the numbers of the rows that R kept.
        steps = self.shape.steps() if named == self.shape.width - 1 and self.top_line == 1 else set()
        return named if may_be_split or (len(steps) > 1 and min(steps) > 0) else max(named, self.shape.width)

    @property
    def subtitle(self) -> list[Row]:
        """A line of one cell between the names and the values, such as the name of a group."""
        rows = self.header_rows[1 + bool(self.header and self.header.units) :]
        return [row for row in rows if len(row.filled) == 1 < self.shape.width and not row.is_comment]

    @property
    def title(self) -> str:
        """What the heading calls its title, or else its last short line that is no setting."""
        lines = [
            (row, " ".join(row.filled).strip("#%!/ ")) for row in (*self.heading, *self.subtitle) if not row.is_empty
        ]
        named = [found[1] for _, line in lines if (found := re.search(r"(?i)\btitle\s*[:=]\s*(.+)", line))]
        plain = [line for row, line in lines[-3:] if not row.is_setting and (self.dialect.token or len(row.filled) < 4)]
        return (named or plain or [""])[-1]

    @property
    def has_row_numbers(self) -> bool:
        """Whether the first column is the unnamed index that pandas and R write."""
        is_unnamed = self.header is not None and not self.header.names[0] and sum(map(bool, self.header.names)) > 1
        return is_unnamed and self.shape.rows[0].cell(0) in ("0", "1") and self.shape.steps() <= {1}

    def columns(self) -> dict[int, str]:
        """The name of each column by its position in a row, without unnamed columns that are empty."""
        given = dict(enumerate(self.header.names if self.header else []))
        used = [c for c in range(self.width) if given.get(c) or any(row.cell(c) for row in self.shape.rows)]
        if not any(given.values()):
            return dict(zip(used, default_names(len(used)), strict=True))
        taken = set(given.values())
        return {
            column: given.get(column) or (f"unnamed{index}" if f"x{index}" in taken else f"x{index}")
            for index, column in enumerate(used[self.has_row_numbers :], 1)
        }

    def full_names(self) -> tuple[str, ...]:
        """For each column, its name with that of the group above it, if only the groups tell such names apart."""
        columns, above = self.columns(), self.heading[-1] if self.heading else None
        if above is None or above.last_line + 1 != self.top_line:
            return ()
        cells = [above.cell(c) for c in range(self.width)]
        groups = list(accumulate(cells, lambda last, cell: cell or last, initial=""))[1:]
        full = {column: f"{groups[column]} {name}" for column, name in columns.items()}
        plain, qualified = Counter(columns.values()), Counter(full.values())
        return tuple(full[c] * (plain[name] > 1 and qualified[full[c]] == 1) for c, name in columns.items())

    def notes(self) -> list[str]:
        if not self.header_rows:
            source = "as in the table above it" if self.header else "by position"
            return [f"The table has no header, so its columns were named {source}."]
        notes = [f"The column names were taken from line {self.top_line}."] if self.top_line > 1 else []
        notes += [f"Line {self.header_rows[1].line} was read as units."] if self.header and self.header.units else []
        return [*notes, "The unnamed column of row numbers was left out."] if self.has_row_numbers else notes

    def merit(self, rows: Sequence[Row]) -> float:
        """How well the dialect explains some rows: by whole values, rows of one length, and a name for each cell."""
        dialect, shape, header = self.dialect, self.shape, self.header
        cells = [pair for row in rows for pair in zip(row.cells, row.kinds, strict=True) if pair[1] is not Kind.MISSING]
        units = QUANTITY if dialect.mark == dialect.separator != ONE_COLUMN.separator else "$"  # As in "5 mg".
        pure = sum(len(cell) for cell, kind in cells if kind in VALUES or (" " in cell and re.fullmatch(units, cell)))
        purity = pure / max(1, sum(len(cell) for cell, _ in cells))
        lengths = [len(row.cells) for row in shape.rows]
        usual = max(set(lengths), key=lengths.count)
        # Rows that end early are ordinary between separators, but not between spaces.
        score = (1 + purity) * (1 - (0.6 if dialect.token else 0.2) * (1 - lengths.count(usual) / len(lengths)))
        if header and not self._may_be_title(header.rows[0]):
            score *= 1.5 if {usual, shape.width} & {sum(map(bool, header.names)), len(header.names)} else 1.2
        if max(lengths) == 1:
            return score * (0.8 if dialect == ONE_COLUMN else 0.1)
        # Spaces occur in any text, so they must do better than a separator, and leave none behind.
        is_littered = all(any(re.search("[,;|]", word) for word in row.words) for row in shape.rows)
        return score * (1 if not dialect.token else 0.2 if is_littered else 0.85)

    def _may_be_title(self, row: Row) -> bool:
        """Whether the header may be a title that only happens to split like the rows."""
        first = self.shape.rows[0]
        if self.dialect == ONE_COLUMN:
            return self.first_line < first.line or row.is_comment or bool(re.search(r"[;\t]|,\S", row.text))
        if self.dialect.separator == ", ":
            return bool(re.search(r",\S", row.text))
        return self.dialect.quotes_rows and ", " in row.text and ", " not in first.text


def first_run(rows: Sequence[Row]) -> list[Row]:
    """The first rows with values that no row of words interrupts, but for a stray one or two of another length."""
    plain = (row for row in rows if row.is_data or (row.words and not row.is_comment))
    runs = [list(run) for is_data, run in groupby(plain, lambda row: row.is_data) if is_data]
    longest = max(runs, key=lambda run: min(len(run), 3), default=[])
    return next((run for run in runs if len(run[-1].cells) == len(longest[-1].cells)), [])


def layout_of_values(rows: Sequence[Row], first: int, dialect: Dialect) -> TableLayout | None:
    """The table whose first values are among the rows from line `first` on, if they hold any."""
    if not (run := first_run([row for row in rows if row.last_line >= first])):
        return None
    # Settings, and names that are numbers, may stand directly above the data.
    later = RowPattern.of(run[len(run) // 2 :])
    shortest = min(len(row.cells) for row in later.rows)

    def precedes_data(row: Row) -> bool:
        is_short = len(row.cells) < shortest and (row.opens_with_word or 2 * len(row.cells) <= shortest)
        return row not in later.rows and (is_short or later.words_in(row) > 0)

    run = list(dropwhile(precedes_data, run))
    shape = RowPattern.of(run[run[0].heads(run[1:]) :])
    above = [row for row in rows if row.line < shape.rows[0].line]
    header = find_header(above, shape, dialect)
    return TableLayout(dialect, above[: above.index(header.rows[0])] if header else above, header, shape)


def layout_of_words(rows: Sequence[Row], first: int, dialect: Dialect) -> TableLayout | None:
    """A table without values, whose header is its first full row. Nothing shows that spaces part its cells."""
    rows = [row for row in rows if not row.is_empty and not row.is_comment and not dialect.token]
    width = RowPattern.of(rows).width if rows else 0
    return layout_under(rows, next((row.line for row in rows if row.extent >= width), first), dialect)


def layout_under(rows: Sequence[Row], line: int, dialect: Dialect) -> TableLayout | None:
    """The table whose header is on the line given."""
    rows = [row for row in rows if row.line >= line and not row.is_empty and (row.line == line or not row.is_comment)]
    if len(rows) < 2 or rows[0].line != line:
        return None
    top, *below = rows
    shape = RowPattern.of(first_run(below) or below)
    has_units = annotates(below[0], top, shape, dialect)
    units = names_in(below[0], shape, dialect) if has_units else ()
    header = Header(names_in(top, shape, dialect) or top.cells, rows[: 1 + has_units], units)
    return TableLayout(dialect, [], header, shape)

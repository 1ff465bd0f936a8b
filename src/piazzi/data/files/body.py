"""Telling a table's rows from what lies among and below them: gaps, comments, footers and other tables."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import polars as pl

from piazzi.data.files.cells import quoted
from piazzi.data.files.headers import heads_another_table
from piazzi.data.files.layout import Layout, other_table_note
from piazzi.data.files.numerals import Marks, marks_in, parse_numbers
from piazzi.data.files.rows import COMMENT, NOT_COMMENT, RULE, Row
from piazzi.data.files.spelling import VALUES, Kind

LONGEST_FOOTER = 500
_MOST_GAPS = 2000
_MOST_ROWS_CHECKED = 200  # A longer grid may be only the end of the table.
_SUBTOTAL = r"(?i)^ *(?:sub[- ]?total|小计|小計)"
_SUM = r"(?:grand |sub)?totals?|sum|summe|gesamt|totale|totaal|somme|suma|合计|合計|总计|總計|합계|итого|всего"
_TOTAL = rf"{_SUM}|average|avg|mean|mittelwert|moyenne|平均值?"
_STATISTIC = r"(?:median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|st(?:an)?d(?:ard)?\.? ?(?:dev\w*|err\w*)?|var)"
_CLOSING = r"(?i)\W*(?:end|eof|source|notes?|exported|generated|created|printed|page|copyright)\b|©|\(\d+ rows"


class Body:
    """Picks the rows of data out of grids of text cells, whose columns are positions in a row."""

    def __init__(self, layout: Layout, notes: list[str]) -> None:
        self._layout = layout
        self._values = layout.shape.value_columns
        self._start = min(layout.columns())
        self._notes = notes

    def select(self, grid: pl.DataFrame, lines: pl.Series, *, is_last: bool) -> tuple[pl.Series, bool]:
        """Which rows are data, and whether the table ends here."""
        blank, aside = self._classify(grid)
        other = self._next_table(grid, lines, blank)
        ended = other is not None
        end = grid.height if other is None else other
        if ended or is_last:
            start = max(0, int((~blank.head(end)).arg_true().tail(1).sum()) + 1 - LONGEST_FOOTER)
            end = self._footer_start(grid, lines, start, end)
        keep = ~(blank | aside)
        if end < grid.height:
            keep &= pl.int_range(grid.height, eager=True) < end
        skipped = lines.head(end).filter(aside.head(end))
        if len(skipped) and not any(note.startswith("Comments") for note in self._notes):
            what = "Comments, rules, subtotals and repeated headers"
            self._note(f"{what} were skipped, from line {skipped[0]}.")
        return keep, ended

    def may_be_footer(self, row: Row) -> bool:
        return (
            not row.is_data
            or not row.cell(self._start)
            or row.has_words_in(self._values)
            or _is_summary(row, f"{_TOTAL}|{_STATISTIC}")
        )

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    def _classify(self, grid: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Blank rows, and comments, rules and repeats of the header."""
        first = grid.to_series(0)
        # Only a row that does not open with a digit can be any of these.
        lead = grid.to_series(self._values[0] if self._values else 0)
        suspect = _lacks_number(lead)
        if lead.name != first.name:
            suspect |= first.str.contains(f"{COMMENT}|{_SUBTOTAL}").fill_null(False)
        blank, aside = suspect.clone(), suspect.clone()
        if not suspect.any():
            return blank, aside
        rows = grid.filter(suspect).select(pl.all().str.strip_chars(" \t\r\0\x1a\xa0\ufeff").fill_null(""))
        cell, joined = pl.first(), pl.concat_str(pl.all())
        comment = cell.str.contains(COMMENT) & ~cell.str.contains(NOT_COMMENT)
        if 0 not in self._values:
            comment &= ~(cell.str.contains(r"^(?:[!%;]|#[^ ])") & pl.col(lead.name).str.contains("^[-+.]?[0-9]"))
        # A short row of dashes is missing values.
        skipped = comment | (joined.str.contains(RULE) & pl.any_horizontal(pl.all().str.len_bytes() > 3))
        skipped |= joined.str.contains(RULE) & (pl.col(lead.name) == "---") & (self._layout.shape.width > 1)
        skipped |= cell.str.contains(_SUBTOTAL)
        if (header := self._layout.header) and not header.row.is_comment:
            skipped |= joined == "".join(header.row.cells)
        marks = rows.select(blank=joined == "", aside=skipped)
        indices = suspect.arg_true()
        return blank.scatter(indices, marks["blank"]), aside.scatter(indices, marks["aside"])

    def _rows(self, grid: pl.DataFrame, lines: pl.Series, start: int, stop: int) -> list[Row]:
        return [Row(*pair) for pair in zip(lines[start:stop], grid[start:stop].iter_rows(), strict=True)]

    def _next_table(self, grid: pl.DataFrame, lines: pl.Series, blank: pl.Series) -> int | None:
        """The index of a gap that is followed by other names, and values under them."""
        if not self._values or not blank.any():
            return None
        worded = _lacks_number(grid.to_series(self._values[0]))
        header = self._layout.header
        for start in (blank.shift(1, fill_value=False) & ~blank & worded).arg_true().head(_MOST_GAPS):
            rows = [row for row in self._rows(grid, lines, start, start + 12) if not row.is_blank]
            count = next((k for k, row in enumerate(rows) if row.is_data), 0)
            if not count:
                continue
            heading = [row for row in rows[:count] if not row.is_comment]
            if header and any(row.filled == header.row.filled for row in heading[:1]):
                continue
            for row in heading:
                if heads_another_table(row, self._layout.shape, header):
                    self._note(other_table_note(row.line))
                    return int(start)
        return None

    def _footer_start(self, grid: pl.DataFrame, lines: pl.Series, start: int, stop: int) -> int:
        # Most tables have no footer, and a few rows show it.
        for first in (max(start, stop - 8), start):
            rows = self._rows(grid[:stop], lines, first, min(stop, first + LONGEST_FOOTER))
            last_data = max(
                (k for k, row in enumerate(rows) if not row.is_blank and not self._is_doubtful(row)),
                default=-1,
            )
            if last_data >= 0:
                break
        end = len(rows)
        for index in range(len(rows) - 1, last_data, -1):
            if rows[index].is_blank:
                end = index if end == index + 1 or self._is_detached_footer(rows[index + 1 : end]) else end
            elif end == index + 1 and self._is_footer(rows[index], rows[last_data + 1 : index], grid[: first + index]):
                end = index
        for row in rows[end:]:
            if not row.is_blank:
                self._note(f"The footer from line {row.line}, {quoted(row.filled[0])}, was left out.")
                break
        return first + end

    def _is_doubtful(self, row: Row) -> bool:
        return bool(self._values) and self.may_be_footer(row)

    def _is_footer(self, row: Row, above: Sequence[Row], earlier: pl.DataFrame) -> bool:
        """Whether a last row is surely no observation. Any other is kept, so that its words are reported."""
        first = row.filled[0]
        column = row.cells.index(first)
        if row.is_comment or (row.is_rule and Kind.MISSING not in row.kinds):
            return True
        if row.kinds[column] is not Kind.TEXT:
            is_labelled = bool(row.cell(self._start)) or not self._layout.shape.rows[0].cell(self._start)
            if is_labelled or earlier.height < 3:
                return False
            pairs = self._with_columns(row, earlier)
            return bool(pairs) and all(value and _is_sum(value, cells) for value, cells in pairs)
        among_values = column in self._values
        if _is_summary(row, _TOTAL) and not among_values and not self._could_summarise(row, earlier):
            return False
        if _is_summary(row, _TOTAL) or (
            _is_summary(row, _STATISTIC) and (among_values or any(_is_summary(r, _TOTAL) for r in above))
        ):
            return among_values or not (earlier.to_series(column) == first).any()
        if column > self._start:
            return False
        if re.match(_CLOSING, first) or re.search(r"^[^\W\d][^:=]*[:=](?:\s|$)", first):
            return among_values or not row.has_values_in(self._values)
        alone = len(row.filled) == 1 and self._layout.shape.width - self._start > 1
        return alone and bool(re.search(r"^\W*[^\W\d_]{2}" if among_values else r"\w+ \w+ \w+ \w+", first))

    def _could_summarise(self, row: Row, earlier: pl.DataFrame) -> bool:
        """Total and Mean may be labels like any other, unless some value suits the word."""
        pairs = self._with_columns(row, earlier)
        if not pairs or earlier.height > _MOST_ROWS_CHECKED:
            return True
        if _is_summary(row, _SUM):
            return any(_is_sum(value, cells) or (cells < value).all() for value, cells in pairs)
        return any((cells <= value).any() and (cells >= value).any() for value, cells in pairs)

    def _with_columns(self, row: Row, earlier: pl.DataFrame) -> list[tuple[float, pl.Series]]:
        """Each number in a row, with the numbers above it."""
        pairs = []
        for column in self._values:
            if row.kind(column) is Kind.NUMBER:
                cells = pl.concat([earlier.to_series(column).str.strip_chars(), pl.Series([row.cell(column)])])
                numbers = parse_numbers(cells, "," if Marks.COMMA in marks_in(cells) else ".").cast(pl.Float64)
                if numbers[-1] is not None:
                    pairs.append((numbers[-1], numbers[:-1]))
        return pairs

    def _is_detached_footer(self, rows: Sequence[Row]) -> bool:
        """Whether rows under a gap are all remarks or settings."""
        rows = [row for row in rows if not row.is_blank]
        if any(row.kind(self._start) in VALUES or not row.words for row in rows):
            return False
        if len(rows) == 1 and len(rows[0].filled) >= self._layout.shape.width - self._start:
            return len(rows[0].filled[0].split()) > 2
        return self._start in self._values or not any(row.has_values_in(self._values) for row in rows)


def _lacks_number(cells: pl.Series) -> pl.Series:
    return ~cells.str.contains(r"^ *-?[0-9]").fill_null(False)


def _is_sum(value: float, numbers: pl.Series) -> bool:
    return numbers.count() > 1 and math.isclose(value, float(numbers.sum()), rel_tol=1e-7)


def _is_summary(row: Row, pattern: str) -> bool:
    first = row.filled[0] if row.extent else ""
    return first in row.words and bool(re.fullmatch(rf"(?i)(?:{pattern})[.:]?(?: ?\(.*\))?", first))

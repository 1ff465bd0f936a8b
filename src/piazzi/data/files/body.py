"""Following a table's rows past gaps, comments and flaws, to its footer or to the next table."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile

import polars as pl

from piazzi.data.files.headers import find_header
from piazzi.data.files.layout import TableLayout
from piazzi.data.files.numerals import decimal_mark, parse_numbers
from piazzi.data.files.rows import COMMENT, Row, RowPattern
from piazzi.data.files.spelling import VALUES, Kind, kind_of_cell, quoted

UNKNOWN = sys.maxsize
LONGEST_INTERRUPTION = 500  # Rows.
_MOST_ROWS_RECALLED = 20_000
_SUM = r"(?:grand |sub)?totals?|sum|summe|gesamt|totale|totaal|somme|suma|合计|合計|总计|總計|합계|итого|всего"
_MEAN = r"average|avg|mean|mittelwert|moyenne|平均值?"
_STATISTIC = r"median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|st(?:an)?d(?:ard)?\.? ?(?:dev\w*|err\w*)?|var"
_CLOSING = r"(?i)\W*(?:end|eof|source|notes?|exported|generated|created|printed|page|copyright)\b|©|\(\d+ rows"
_SUBTOTAL = r"(?i:sub[- ]?total|小计|小計)"
# The first cells of rows that are skipped, and of rows that may end the table.
SKIPPED_LABEL = rf"^(?:{COMMENT}|{_SUBTOTAL})"
SUMMARY_LABEL = rf"^(?i:({_SUM})|({_MEAN})|{_STATISTIC})[.:]?(?: ?\(.*\))?$|:$"


class Body:
    """The rows of one table. `read` gives the rows of the page from a line on, in the table's dialect."""

    def __init__(self, layout: TableLayout, read: Callable[[int], Iterator[Row]]) -> None:
        self.end = UNKNOWN  # The first line after the table.
        self.notes: dict[str, str] = {}
        self._layout, self._shape, self._width, self.read = layout, layout.shape, layout.width, read
        self._header = [row.filled for row in layout.header_rows]
        self._lead = next(iter(layout.shape.values), None)  # The fullest column of values.
        self._start = min(layout.columns(), default=0) * (not layout.has_row_numbers)
        self._shortest = min(len(row.cells) for row in layout.shape.rows)
        self._fewest_cells = min(2, len(layout.shape.values) + len(layout.shape.labels))

    def rows(self) -> Iterator[Row]:
        line = self._layout.first_line
        while line < self.end:
            for row in self.read(line):
                if not self.is_ordinary(row):
                    kept, _, line = self.interruption(row.line)
                    yield from kept
                    break
                line = row.last_line + 1
                yield row
            else:
                self.end = line

    def is_ordinary(self, row: Row) -> bool:
        """Whether a row is like the table's first rows, as far as a glance shows."""
        shape, lead = self._shape, self._lead
        if len(row.filled) < max(1, self._fewest_cells) or row.filled in self._header:
            return False
        if lead is None:
            return not row.is_comment and not row.is_empty
        if kind_of_cell(row.cell(lead)) is not shape.values[lead] or kind_of_cell(row.cell(self._width)) in VALUES:
            return False
        if row.start == lead == shape.start:
            return True
        is_placed = self._start <= row.start <= shape.start and len(row.cells) >= self._shortest
        is_stray = row.start not in shape.labels or re.search(f"{SKIPPED_LABEL}|{SUMMARY_LABEL}", row.filled[0])
        return is_placed and not (row.opens_with_word and is_stray)

    def interruption(self, line: int) -> tuple[list[Row], list[Row], int]:
        """Judge the odd rows from `line` to the next ordinary one, and set `end` if the table ends among them.

        Gives those that are kept, those that are skipped, and the line after them all.
        """
        rows, odd, after = self.read(line), list[Row](), []
        for row in islice(rows, LONGEST_INTERRUPTION):
            if self.is_ordinary(row):
                after = [row, *takewhile(self.is_ordinary, islice(rows, 6 if odd else 0))]
                break
            odd.append(row)
        stop = odd[-1].last_line + 1 if odd else line + 1
        if odd and (not after or self._opens_table(odd, after)):
            length = self._length_before_end(odd, is_last=not after)
            if after or length < len(odd):
                self.end = odd[length].line if length < len(odd) else stop
                for row in [row for row in odd[length:] if row.filled][:1]:
                    self.notes["end"] = f"The table ends above line {row.line}, {quoted(row.filled[0])}."
            odd = odd[:length]
        skipped = [row for row in odd if self._is_skipped(row)]
        for row in [row for row in skipped if row.filled][:1]:
            note = f"Comments, rules, subtotals and repeated headers were skipped, from line {row.line}."
            self.notes.setdefault("skipped", note)
        return [row for row in odd if not self._is_skipped(row)], skipped, stop

    def _is_skipped(self, row: Row) -> bool:
        if row.is_empty or row.is_comment or row.filled in self._header or re.match(_SUBTOTAL, row.filled[0]):
            return True
        return 0 in self._shape.values and row.cells[0].startswith("#") and row.opens_with_word

    def _opens_table(self, odd: Sequence[Row], after: Sequence[Row]) -> bool:
        """Whether odd rows, with ordinary ones after them, are the heading of another table."""
        shape, gap = self._shape, next((row.line for row in odd if not row.filled), UNKNOWN)
        words = [row for row in odd if row.words and (row.is_comment or not self._is_skipped(row))]
        # A row of the table's width with some of its values is an observation with a flaw.
        text = [r for r in words if r.is_comment or r.is_setting or r.extent != shape.width or not shape.values_in(r)]
        text = [row for row in text if row.filled not in self._header]
        if any(row.filled in self._header[:1] for row in odd):
            return bool(text)  # With nothing else between, it is only a page break.
        is_unlike = all(len(row.cells) < self._shortest or (text and shape.words_in(row)) for row in after)
        rows = [*odd, *after]
        has_numbered_header = any(rows[k].heads(rows[k + 1 : k + 7]) for k in range(len(odd) + 1))
        if (gap < UNKNOWN or text) and (has_numbered_header or (is_unlike and len(after) + len(text) > 1)):
            return True
        if not text or not shape.values:
            return False
        plain = [row for row in text if not row.is_comment]
        has_title = plain and gap < plain[0].line and len(plain[0].filled) == 1 and shape.words_in(plain[0])
        has_preamble = len({frozenset(row.words) for row in plain if shape.words_in(row)}) > 2
        if has_title or has_preamble or self._restarts(odd[0], after[0]) or any(map(self._echoes_heading, text)):
            return True
        return self._has_new_header(odd, RowPattern.of(after), is_set_apart=gap < UNKNOWN or len(plain) > 1)

    def _restarts(self, interruption: Row, row: Row) -> bool:
        """Whether the first column of values goes back to its first value, for the first time."""
        column = min(self._shape.values)
        first = self._shape.rows[0].cell(column)
        cells = [other.cell(column) for other in self._rows_above(interruption)] if row.cell(column) == first else []
        return len(cells) > 1 == cells.count(first)

    def _echoes_heading(self, row: Row) -> bool:
        """Whether a row differs from one above the table only in its numbers or its value, as "Scan 2" may."""
        key, *keys = (re.sub(r"(?<=\D)[:=].*|[\W\d]", "", "".join(r.filled)) for r in (row, *self._layout.heading))
        return bool(key) and key in keys

    def _has_new_header(self, odd: Sequence[Row], shape: RowPattern, *, is_set_apart: bool) -> bool:
        ours, header = self._layout.header, find_header(odd, shape, self._layout.dialect)
        if header is None or (header.rows[0].is_comment and not is_set_apart):
            return False
        row = header.rows[0]
        if shape.opens_with_labels != self._shape.opens_with_labels:
            return True
        if ours is None:
            return is_set_apart or shape.opens_with_labels or row.line < self._layout.first_line + 3
        is_unlike = len(row.words) > 1 and (shape.words_in(row) > 1 or row.extent != self._width)
        return not row.words.isdisjoint(ours.names) or (is_set_apart and is_unlike)

    def _length_before_end(self, odd: Sequence[Row], *, is_last: bool) -> int:
        """How many of the rows after the last ordinary one still belong to the table."""
        length, is_detached = 0, False
        is_lone = is_last and sum(self._shape.words_in(row) > 0 for row in odd if not row.is_comment) == 1
        for index, row in enumerate(odd):
            if self._is_skipped(row):
                is_detached |= not row.filled or row.filled in self._header
            elif self._is_observation(row, is_detached=is_detached, is_lone=is_lone) and not self._is_summary(row):
                length = index + 1
            else:
                return length
        return len(odd) if len(odd) == LONGEST_INTERRUPTION else length  # The rest has not been seen yet.

    def _is_observation(self, row: Row, *, is_detached: bool, is_lone: bool) -> bool:
        """Whether a last row may be an observation. If so it is kept, so that its flaws are reported."""
        shape = self._shape
        values, words = shape.values_in(row), shape.words_in(row)
        is_fragment = len(row.cells) == 1 < shape.width - 1 and (not values or self._layout.dialect.token)
        if row.start < self._start or row.is_series or is_fragment:
            return False
        if is_detached:
            return values > 0 == words and row.kind(self._lead or 0) not in VALUES and row.extent <= self._width
        if not row.opens_with_word:
            return True
        if row.is_setting or re.match(_CLOSING, row.filled[0]):
            return shape.opens_with_labels and values == len(shape.values)
        if len(row.filled) == 1 < self._width - shape.start:
            is_label = shape.opens_with_labels and len(row.cells) > 1
            return not re.search(r"\w+ \w+ \w+ \w+" if is_label else r"[^\W\d]{2}", row.filled[0])
        is_whole = row.extent <= shape.width <= len(row.cells)
        return not words or (is_whole and (is_lone or values > words or row.start in shape.labels))

    def _is_summary(self, row: Row) -> bool:
        """Whether a last row sums up those above it. Among labels, Total and Mean do only if a value suits them."""
        shape, named = self._shape, re.match(SUMMARY_LABEL, row.filled[0])
        if named and row.start in shape.values:
            return True
        lacks_key = row.start > shape.start and all(r.cell(shape.start) for r in shape.rows if r.line < row.line)
        if not (named and named.lastindex) and not lacks_key:
            return False
        above, verdicts = self._rows_above(row), []
        for column in (c for c in shape.values if above and row.kind(c) is Kind.NUMBER):
            cells = [other.cell(column) for other in (row, *above)]
            value, *numbers = parse_numbers(pl.Series(cells), decimal_mark(cells) or ".").drop_nulls().to_list() or [0]
            is_sum = len(numbers) > 1 + lacks_key and value != 0 and math.isclose(value, sum(numbers), rel_tol=1e-7)
            low, high = min(numbers, default=value), max(numbers, default=value)
            verdicts.append(is_sum if not named else is_sum or value > high if named[1] else low <= value <= high)
        if not named:
            return bool(verdicts) and all(verdicts)
        return (not verdicts or any(verdicts)) and all(other.cell(row.start) != row.filled[0] for other in above)

    def _rows_above(self, row: Row) -> list[Row]:
        """The table's rows above this one; none if they are very many."""
        first = self._layout.first_line
        rows = self.read(first) if row.line - first <= _MOST_ROWS_RECALLED else iter(())
        return [other for other in takewhile(lambda r: r.line < row.line, rows) if not self._is_skipped(other)]

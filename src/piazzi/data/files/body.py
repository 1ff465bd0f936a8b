"""Following a table's rows past gaps, comments and flaws, to its footer or to the next table."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile

import numpy as np
import polars as pl

from piazzi.data.files.headers import find_header
from piazzi.data.files.layout import TableLayout
from piazzi.data.files.numerals import decimal_mark, parse_numbers
from piazzi.data.files.rows import COMMENT, Row, RowPattern
from piazzi.data.files.spelling import VALUES, Kind, kind_of_cell, quoted
from piazzi.kernels.compile import Floats

UNKNOWN = sys.maxsize
LONGEST_INTERRUPTION = 500  # Rows.
_MOST_ROWS_RECALLED = 20_000
_SUM = r"(?:grand )?totals?|sum|summe|(?:ins)?gesamt|totale|totaal|somme|suma|合计|合計|总计|總計|합계|итого|всего"
_MEAN = r"average|avg|mean|mittelwert|moyenne|平均值?"
_STATISTIC = r"median|min(?:imum)?|max(?:imum)?|count|n|sd|se|sem|st(?:an)?d?(?:ard)?\.? ?(?:dev|err)\w*|std|var"
_CLOSING = r"(?i)\W*(?:end|eof|source|notes?|exported|generated|created|printed|page|copyright)\b|©|\(\d+ rows"
_SUBTOTAL = r"(?i:sub[- ]?total|小计|小計)"
# The first cells of rows that are skipped, that are skipped if their numbers bear it out, and that may end the table.
SKIPPED_LABEL = rf"^(?:{COMMENT}|{_SUBTOTAL})"
TOTAL_LABEL = rf"(?i:\b(?:{_SUM}|all|overall|({_MEAN}))\b)"
SUMMARY_LABEL = rf"^(?i:({_SUM})|({_MEAN})|{_STATISTIC})[.:]?(?: ?\(.*\)| ?±.*)?$|:$"


class Body:
    """The rows of one table. `read` gives the rows of the page from a line on, in the table's dialect."""

    def __init__(self, layout: TableLayout, read: Callable[[int], Iterator[Row]]) -> None:
        self.end = UNKNOWN  # The first line after the table.
        self.is_cut_short = False  # Whether rows like its own follow the end.
        self.notes: dict[str, str] = {}
        self._totals: set[int] = set()  # The lines of totals and statistics among the rows.
        self._recalled: list[Row] = []
        self._layout, self._shape, self._width, self.read = layout, layout.shape, layout.width, read
        self._header = [row.filled for row in layout.header_rows]
        self._lead = next(iter(layout.shape.values), None)  # The fullest column of values.
        self._start = min(layout.columns(), default=0) * (not layout.has_row_numbers)
        self._shortest = min(len(row.cells) for row in layout.shape.rows)
        self._fewest_cells = min(2, len(layout.shape.values) + len(layout.shape.labels))

    def rows(self, skim: Callable[[int], Iterator[Row]] | None = None) -> Iterator[Row]:
        """`skim` is a faster `read`, for a caller that needs only the lines."""
        line = self._layout.first_line
        while line < self.end:
            for row in (skim or self.read)(line):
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
        is_stray = re.search(f"{SKIPPED_LABEL}|{TOTAL_LABEL}|{SUMMARY_LABEL}", row.filled[0])
        return is_placed and not (row.opens_with_word and (is_stray or row.start not in shape.labels))

    def without_totals(self, rows: Sequence[Row]) -> list[Row]:
        """All the table's rows, without a first or last one that is the sum of the rest, whatever its label."""
        for row, *others in (rows, rows[::-1]) if len(rows) > 3 and self._shape.opens_with_labels else ():
            if row.count([Kind.NUMBER]) > 1 and self._agreement(row, others) == 1:
                self.notes["total"] = f"Line {row.line}, {quoted(row.filled[0])}, was left out as the sum of the rest."
                return [other for other in rows if other is not row]
        return list(rows)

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
        self._find_totals(odd)
        is_footer = self._opens_footer(odd, after)
        if odd and (is_footer or not after or self._opens_table(odd, after)):
            length = self._length_before_end(odd, is_last=not after)
            if after or length < len(odd):
                self.end = odd[length].line if length < len(odd) else stop
                has_mean = any(re.match(f"(?i){_MEAN}", row.cell(row.start)) for row in odd)
                self.is_cut_short = bool(after) and not (is_footer and has_mean)
                for row in [row for row in odd[length:] if row.filled][:1]:
                    self.notes["end"] = f"The table ends above line {row.line}, {quoted(row.filled[0])}."
            odd = odd[:length]
        skipped = [row for row in odd if self._is_skipped(row)]
        for row in [row for row in skipped if row.filled and "skipped" not in self.notes][:1]:
            self.notes["skipped"] = f"Comments, rules, totals and repeated headers were skipped, from line {row.line}."
        return [row for row in odd if not self._is_skipped(row)], skipped, stop

    def _find_totals(self, odd: Sequence[Row]) -> None:
        """Record the totals and means of the rows above or, in the first row, below; and statistics under a mean."""
        is_under_mean = False
        for row in (row for row in odd if row.is_data and row.start in self._shape.labels):
            if is_under_mean and len(row.words) == 1 and re.match(SUMMARY_LABEL, row.filled[0]):
                self._totals.add(row.line)
            elif named := re.search(TOTAL_LABEL, row.filled[0]):
                rest = self._rows_above(row.line)
                if row.line <= self._shape.rows[0].line:
                    rest = list(islice(self.read(row.last_line + 1), _MOST_ROWS_RECALLED))
                last = max(self._totals, default=0)
                groups = [other for other in rest if other.line > last], rest
                if any(self._agreement(row, group, as_mean=bool(named[1])) > 0.5 for group in groups):
                    self._totals.add(row.line)
                is_under_mean = bool(named[1]) and row.line in self._totals

    def _agreement(self, row: Row, others: Sequence[Row], *, as_mean: bool = False) -> float:
        """The share of a row's numbers that are the sums or means of other rows; 0 if one of them has its label."""
        if not others or any(other.cell(row.start) == row.filled[0] for other in others if row.opens_with_word):
            return 0
        own, theirs = self._numbers(row, others)
        sums = np.nansum(theirs, 0) / (np.isfinite(theirs).sum(0).clip(1) if as_mean else 1)
        agrees = np.isclose(sums, own, rtol=5e-3 if as_mean else 1e-7, atol=0)[own != 0]  # Means are rounded.
        return float(agrees.mean()) if agrees.size and theirs.size > 1 else 0

    def _numbers(self, row: Row, others: Sequence[Row]) -> tuple[Floats, Floats]:
        """A row's numbers, and those of other rows in the same columns."""
        columns = [column for column in self._shape.values if row.kind(column) is Kind.NUMBER]
        cells = [other.cell(column).rstrip(" %") for other in (row, *others) for column in columns]
        numbers = parse_numbers(pl.Series(cells, dtype=pl.String), decimal_mark(cells[:200]) or ".").to_numpy()
        return numbers[: len(columns)], numbers[len(columns) :].reshape(len(others), len(columns))

    def _opens_footer(self, odd: Sequence[Row], after: Sequence[Row]) -> bool:
        """Whether the few rows after the table's only mean, or after a total that is set apart, are more statistics."""
        row = next((row for row in odd if row.is_data and re.search(TOTAL_LABEL, row.filled[0])), None)
        if row is None or not 0 < len(after) < 7 or not odd[-1].is_data or not self._is_summary(row):
            return False
        is_mean = self._agreement(row, self._rows_above(row.line), as_mean=True) > 0.5
        below = islice(self.read(row.last_line + 1), LONGEST_INTERRUPTION)
        return (is_mean or odd[0].is_empty) and all(other.cell(row.start) != row.filled[0] for other in below)

    def _is_skipped(self, row: Row) -> bool:
        if row.is_empty or row.is_comment or row.filled in self._header or re.match(_SUBTOTAL, row.filled[0]):
            return True
        return row.line in self._totals or (0 in self._shape.values and row.cells[0][:1] == "#" and row.opens_with_word)

    def _opens_table(self, odd: Sequence[Row], after: Sequence[Row]) -> bool:
        """Whether odd rows, with ordinary ones after them, are the heading of another table."""
        shape, gap = self._shape, next((row.line for row in odd if not row.filled), UNKNOWN)
        words = [
            r for r in odd if r.words and (r.filled not in self._header if r.is_comment else not self._is_skipped(r))
        ]
        # A row of the table's width with some of its values is an observation with a flaw.
        text = [r for r in words if r.is_comment or r.is_setting or r.extent != shape.width or not shape.values_in(r)]
        if any(row.filled in self._header[:1] for row in odd):
            return bool(text)  # With nothing else between, it is only a page break.
        is_unmeasured = all(len(r.cells) >= shape.width and not (shape.words_in(r) or r.is_comment) for r in text)
        if is_unmeasured and gap == UNKNOWN and not any(row.is_setting or row.is_series for row in odd):
            return any(map(self._echoes_heading, text))  # Otherwise they are samples without values.
        is_unlike = all(len(row.cells) < self._shortest or (text and shape.words_in(row)) for row in after)
        rows = [*odd, *after]
        has_numbered_header = any(rows[k].heads(rows[k + 1 : k + 7]) for k in range(len(odd) + 1))
        if (gap < UNKNOWN or text) and (has_numbered_header or (is_unlike and len(after) + len(text) > 1)):
            return True
        if not text or not shape.values:
            return False
        plain = [row for row in text if not row.is_comment]
        titles = [row for row in plain[:1] if len(row.filled) == 1 and shape.words_in(row)]
        has_title = titles and (gap < titles[0].line or self._layout.subtitle)
        has_preamble = len({frozenset(row.words) for row in plain if shape.words_in(row)}) > 2
        if has_title or has_preamble or self._restarts(odd[0], after[0]) or any(map(self._echoes_heading, text)):
            return True
        return self._has_new_header(odd, RowPattern.of(after), is_set_apart=gap < UNKNOWN or len(plain) > 1)

    def _restarts(self, top: Row, row: Row) -> bool:
        """Whether the first column of values goes back to its first value, for the first time."""
        column = min(self._shape.values)
        first = self._shape.rows[0].cell(column)
        cells = [other.cell(column) for other in self._rows_above(top.line)] if row.cell(column) == first else []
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
        length, is_detached, is_closed = 0, False, False
        is_lone = is_last and sum(self._shape.words_in(row) > 0 for row in odd if not row.is_comment) == 1
        full = (row for row in odd if self._shape.values_in(row) == len(self._shape.values) > 0)
        labels = Counter(row.filled[0] for row in full if row.start in self._shape.labels and not row.is_setting)
        for index, row in enumerate(odd):
            if self._is_skipped(row):
                is_detached |= not row.filled or row.filled in self._header
                is_closed |= row.line in self._totals
            elif labels[row.filled[0]] > 1 or (not is_closed and self._is_observation(row, is_detached, is_lone)):
                length = index + 1
            else:
                return length
        return len(odd) if len(odd) == LONGEST_INTERRUPTION else length  # The rest has not been seen yet.

    def _is_observation(self, row: Row, is_detached: bool, is_lone: bool) -> bool:
        """Whether a last row may be an observation. If so it is kept, so that its flaws are reported."""
        shape = self._shape
        values, words = shape.values_in(row), shape.words_in(row)
        digit = r"\w* ?\d" if shape.values.get(row.start) is Kind.DATE else r"\d"
        if values and row.opens_with_word and row.start not in shape.labels and re.match(digit, row.filled[0]):
            return True  # A value in a form that is not known, such as 2018p.
        is_fragment = len(row.cells) == 1 < shape.width - 1 and (not values or self._layout.dialect.token)
        if row.start < self._start or row.is_series or is_fragment or self._is_summary(row):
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
        above = self._rows_above(row.line) if lacks_key or (named and named.lastindex) else []
        if not (named and named.lastindex):
            return len(above) > 2 and self._agreement(row, above) == 1
        own, theirs = self._numbers(row, above)
        suits = (own >= theirs).any(0) & ((own <= theirs).any(0) != bool(named[1]))  # Above all, or among them.
        return (not theirs.size or suits.any()) and all(other.cell(row.start) != row.filled[0] for other in above)

    def _rows_above(self, line: int) -> list[Row]:
        """The table's rows above a line; none if they are very many."""
        if line - self._layout.first_line > _MOST_ROWS_RECALLED:
            return []
        rows = self.read(self._recalled[-1].last_line + 1 if self._recalled else self._layout.first_line)
        self._recalled += (row for row in takewhile(lambda r: r.line < line, rows) if not self._is_skipped(row))
        return [row for row in self._recalled if row.line < line]

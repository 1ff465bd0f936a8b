"""Cutting a page, which is a text or a sheet, into its tables."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise, takewhile
from typing import NamedTuple, Protocol

from piazzi.data.files.blocks import Context, Description, distinct_names
from piazzi.data.files.body import Body
from piazzi.data.files.dialects import Dialect, aligned
from piazzi.data.files.headers import Header
from piazzi.data.files.layout import TableLayout, first_run, layout_of_values, layout_of_words, layout_under
from piazzi.data.files.numerals import decimal_mark
from piazzi.data.files.options import GIVE_HEADER_ROW, ReadOptions
from piazzi.data.files.rows import Row, RowPattern
from piazzi.data.files.spelling import Kind
from piazzi.errors import DataError

Finder = Callable[[Sequence[Row], int, Dialect], TableLayout | None]

LONGEST_PREAMBLE, _LONGEST_HEADING, _LONGEST_SETTINGS = 20_000, 60, 1_000  # Lines.
_SAMPLE_ROWS, _SAMPLE_CELLS = 100, 5_000  # Of the rows that show what a table holds.
_TRIAL_ROWS, _TRIAL_LENGTH = 24, 20_000  # Of the lines on which dialects are tried.
_MAY_HOLD_VALUES = re.compile(r"(?!\s*(?:#\s|##\D|//|[%!]\s)).*?(?:\d|(?i:true|false))", re.DOTALL)


class Page(Protocol):
    def lines(self, first: int) -> Iterator[str]:
        """The text of each line from this one on."""

    def rows(self, first: int, dialect: Dialect) -> Iterator[Row]: ...

    def dialects(self, lines: Sequence[str]) -> list[Dialect]:
        """The dialects worth trying on these lines, in order of preference."""


class Section(NamedTuple):
    """A table on a page. The rows of its layout are a sample, which is all of them unless it `is_long`."""

    layout: TableLayout
    body: Body
    is_long: bool
    is_doubtful: bool

    @property
    def weight(self) -> float:
        """How much of a table this is. A list of names with one value each counts for little."""
        shape = self.layout.shape
        cells = min(len(shape.rows), _SAMPLE_ROWS) * len(shape.values) * (1 if self.layout.header else 0.6)
        return cells / 3 if shape.opens_with_labels and len(shape.values) == 1 else cells

    def describe(self, place: str, cells: Sequence[str]) -> Description:
        """`cells` are those of the sample that the file holds as text."""
        layout, shape, notes, decimal = self.layout, self.layout.shape, self.layout.notes(), decimal_mark(cells)
        columns, units = layout.columns(), dict(enumerate(layout.header.units if layout.header else ()))
        days = [{row.cell(c) for row in shape.rows} for c, kind in shape.values.items() if kind is Kind.DATE]
        remarks = " ".join(cell for row in layout.heading for cell in row.filled)
        context = Context(
            decimal=decimal,
            point_is_usual=layout.dialect.separator != ";" and decimal != ",",
            flags="".join(re.findall(r"[^\W\d] [\"'(]?([*#†])[\"'),]? [^\W\d]", remarks)),
            has_days=any(2 * len(distinct) <= len(shape.rows) for distinct in days),
        )
        return Description(distinct_names(columns.values(), notes), notes, context)._replace(
            units=tuple(units.get(column, "") for column in columns),
            full_names=layout.full_names(),
            place=f"{place} {layout.top_line}",
            title=layout.title,
            has_header=layout.header is not None,
            weight=self.weight,
            is_long=self.is_long,
            is_doubtful=self.is_doubtful,
        )


def sections(page: Page, options: ReadOptions) -> Iterator[Section]:
    """The tables on a page, or else the nearest thing to one, which is marked as doubtful.

    Before the next is asked for, the body of each must have been followed to its end.
    """
    top = line = 1  # The first line after the last table, and the first that has not been searched.
    previous, doubtful = None, []
    if given := options.header_row:
        trial = _next_trial(page, given + 1, given + _LONGEST_HEADING) or {given + _TRIAL_ROWS: ""}
        trial[given] = next(page.lines(given), "")
        if not (layout := _best(page, given, trial, options, layout_under)):
            raise DataError(f"The header row, line {given}, is empty or has no rows under it.", GIVE_HEADER_ROW)
        yield (previous := _follow(page, layout, options)._replace(is_doubtful=False))
        top = line = previous.body.end
    while trial := _next_trial(page, line, top + LONGEST_PREAMBLE):
        is_first, line = line == top, max(trial) + 1
        layout = _best(page, max(top, min(trial) - _LONGEST_HEADING), trial, options, layout_of_values)
        if layout and len({len(row.cells) for row in (*layout.heading, *layout.shape.rows)}) == 1 and not layout.header:
            layout = _best(page, top, trial, options, layout_of_values)  # The first rows may all lack their values.
        if layout:
            section = _follow(page, _inherit(layout, previous), options)
            is_sequel = section.layout.header and not layout.header and previous and previous.body.is_cut_short
            if section.is_doubtful and not (is_sequel and is_first):
                doubtful.append(section)
                line = max(min(trial), _leading_rows(section.layout.shape.rows, layout)[-1].last_line) + 1
            else:
                yield (previous := section._replace(is_doubtful=False))
                top = line = max(section.body.end, min(trial) + 1)
    if previous is None and not doubtful and (trial := dict(enumerate(islice(page.lines(1), _SAMPLE_ROWS), 1))):
        layout = _best(page, 1, trial, options, layout_of_words)
        doubtful = [_follow(page, layout, options)._replace(is_doubtful=True)] if layout else []
    if previous is None and doubtful:
        yield max(doubtful, key=lambda section: section.weight)


def _next_trial(page: Page, first: int, last: int) -> dict[int, str]:
    """The next lines that may hold values, by number. A single line is taken with those after a gap."""
    trial, length = dict[int, str](), 0
    for number, text in enumerate(page.lines(first), first):
        if _MAY_HOLD_VALUES.match(text):
            trial[number], length = text, length + len(text)
        elif trial and (re.search(r"[^\s,;]", text) or {number - 1, number - 2} <= trial.keys()):
            break
        if len(trial) == _TRIAL_ROWS or (len(trial) > 3 and length > _TRIAL_LENGTH) or (number > last and not trial):
            break
    return trial


def _best(page: Page, top: int, trial: dict[int, str], options: ReadOptions, layout_of: Finder) -> TableLayout | None:
    """The layout of the rows from line `top` on, in the dialect that best explains the lines on trial."""
    first, last = min(trial), max(trial)
    best, most = None, 0.0 if options.separator or options.header_row else 0.5
    for dialect in page.dialects(list(trial.values())):
        if dialect.token:
            run = first_run(list(takewhile(lambda row: row.line <= last, page.rows(first, dialect))))
            dialect = aligned(dialect, run[len(run) // 4 :])
        rows = list(takewhile(lambda row: row.line <= last, page.rows(top, dialect)))
        if layout := layout_of(rows, first, dialect):
            merit = layout.merit([row for row in rows if row.line >= first])
            merit *= 0.7 if dialect.mark == options.decimal else 1  # A decimal mark is the less likely separator.
            best, most = (layout, merit) if merit > most else (best, most)
    return best


def _inherit(layout: TableLayout, previous: Section | None) -> TableLayout:
    """A table without a header takes the names of the one above it, if their columns are alike."""
    header, shape = (previous.layout.header, previous.layout.shape) if previous else (None, layout.shape)
    is_alike = (shape.start, shape.width, shape.labels) == (layout.shape.start, layout.shape.width, layout.shape.labels)
    return layout._replace(header=Header(header.names, ())) if header and is_alike and not layout.header else layout


def _follow(page: Page, layout: TableLayout, options: ReadOptions) -> Section:
    """Read a table's first rows, and judge it by them."""
    if options.header_row == 0:
        top = [row for row in layout.header_rows if row.is_data or not layout.shape.values]
        layout = layout._replace(header=None, shape=layout.shape._replace(rows=[*top, *layout.shape.rows]))
    is_list = layout.shape.opens_with_labels and not layout.header_rows
    most = _LONGEST_SETTINGS if is_list else max(10, min(_SAMPLE_ROWS, _SAMPLE_CELLS // layout.width))
    body = Body(layout, lambda line: page.rows(line, layout.dialect))
    rows = list(islice(body.rows(), most + 1))
    rows = rows if (is_long := len(rows) > most) else body.without_totals(rows)
    is_doubtful = not rows or _is_doubtful(layout, rows)
    layout = layout._replace(shape=RowPattern.of(rows or layout.shape.rows))
    return Section(layout, Body(layout, body.read) if is_long else body, is_long, is_doubtful)


def _leading_rows(rows: Sequence[Row], layout: TableLayout) -> Sequence[Row]:
    """The first rows, as far as they follow one another, open alike, and cannot be a missed header."""
    for count, (above, row) in enumerate(pairwise(rows), 1):
        is_alike = row.opens_with_word == above.opens_with_word and len(row.filled) > 1
        if not is_alike or row.line > above.last_line + 1 or not (row.is_data or layout.header):
            return rows[:count]
    return rows


def _is_doubtful(layout: TableLayout, rows: Sequence[Row]) -> bool:
    """Whether rows are likelier to be settings or stray numbers than a table."""
    shape, top = layout.shape, next(iter(layout.header_rows), None)
    if not shape.opens_with_labels or not all(row.cell(shape.start) for row in shape.rows):
        fewest = 3 if top is None or rows[0].start > min(shape.start, top.start) else 2 if len(shape.values) == 1 else 1
        return len(rows) < fewest or all(row.is_setting for row in rows)
    # Among settings, the kind of value and the number of cells change from line to line, above the header too.
    rows = rows if RowPattern.of(rows).opens_with_labels else _leading_rows(rows, layout)

    def is_odd(row: Row) -> bool:
        expected = len(shape.values) - row.count([Kind.EMPTY, Kind.MISSING, Kind.FAILED], shape.values)
        is_keyed = row.is_setting and len(shape.values) < 3
        return is_keyed or len(row.cells) != len(shape.rows[-1].cells) or 2 * shape.values_in(row) < expected

    odd = sum(map(is_odd, rows))
    if top is None:
        has_groups = 1 < len({row.filled[0] for row in rows}) < len(rows) - 1
        is_table = len(rows) > _LONGEST_SETTINGS or (len(rows) > 4 and (len(shape.values) > 1 or has_groups))
        return not is_table or 10 * odd > len(rows)
    above = takewhile(lambda row: len(row.filled) > 1 and not row.is_comment, reversed(layout.heading[-2:]))
    odd += sum(row.start == shape.start and len(row.cells) >= len(top.cells) for row in above) + top.is_setting
    return len(rows) < 2 or 5 * odd >= len(rows)

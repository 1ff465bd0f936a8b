"""Choosing the dialect in which the head of a text makes the best table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain

from piazzi.data.files import dialects
from piazzi.data.files.dialects import Dialect
from piazzi.data.files.layout import Layout, find_layout, no_table, search_in_steps
from piazzi.data.files.options import ReadOptions, is_separator
from piazzi.data.files.spelling import VALUES, Kind
from piazzi.errors import DataError

WIDEST = 50_000


def find_table(head: bytes, options: ReadOptions, label: str) -> tuple[Layout, Dialect]:
    separator = options.separator
    declared = re.match(rb'\n"?sep=(.)"?[^\w\n]*\n', head, re.IGNORECASE)
    if declared and is_separator(declared[1].decode("latin-1")):
        separator = separator or declared[1].decode()
        head = b"\n" + head[declared.end() - 1 :]
    failures: list[DataError] = []

    def search(count: int) -> tuple[Layout, Dialect] | None:
        lines = [line.decode().rstrip("\r") for line in head.split(b"\n", count + 1)[1 : count + 1]]
        found = []
        for dialect in dialects.candidates(lines, separator):
            if any(len(cells) > WIDEST for _, cells in dialect.split([max(lines, key=len)])):
                raise DataError(f"There are more than {WIDEST:,} columns in {label}.", "Put a row on each line.")
            try:
                layout = find_layout(dialect.rows(lines), dialect, options.header_row)
            except DataError as failure:
                failures.append(failure)
                continue
            if layout and (
                separator or layout.shape.width > 1 or dialect == dialects.SINGLE_COLUMN or _names_several(layout)
            ):
                found.append((layout, dialect))
                if _is_beyond_doubt(layout, lines):
                    break
        if len(found) == 1:
            return found[0]
        found = [pair for pair in found if not any(_explains_more(*other, *pair) for other in found)]
        # A mark named as the decimal mark is the less likely separator.
        return max(
            found,
            key=lambda pair: _merit(*pair) * (0.9 if pair[1].separator == options.decimal else 1),
            default=None,
        )

    # Wide tables are judged by fewer lines.
    first_step = max(12, min(120, head.count(b"\n", 0, 1 << 16)))
    found = search_in_steps(head.count(b"\n"), options.header_row, first_step, search)
    if found is None:
        raise failures[0] if failures else no_table(label)
    return found


def _names_several(layout: Layout) -> bool:
    """Whether the header has separators although only the first column has values."""
    return bool(layout.header) and all(len(row.cells) > 1 for row in layout.shape.rows)


def _explains_more(layout: Layout, dialect: Dialect, rival: Layout, rival_dialect: Dialect) -> bool:
    """Whether a separator gives a name to every cell of the rows that spaces leave without names."""
    if dialect.is_aligned or not rival_dialect.is_aligned or rival.header or not layout.header:
        return False
    names, rows = layout.header.names, layout.shape.rows
    return (
        len(names) > 1
        and rows[0].line == rival.first_line
        and ", " not in layout.header.row.text  # A title, perhaps.
        and all(len(row.cells) == len(names) for row in rows)
    )


def _is_beyond_doubt(layout: Layout, lines: Sequence[str]) -> bool:
    """Whether names and rows of values fill the lines, so that no other dialect can do better."""
    rows, values = layout.shape.rows, layout.shape.value_columns
    if layout.header is None or len(rows) < len(lines) - 2:
        return False
    width = len(layout.header.names)
    if any(len(row.cells) != width for row in rows):
        return False
    # Under the wrong dialect, pieces of values pass for labels. Those that open with a letter are true ones.
    words = {word for row in rows for word in row.words}
    return not words or (2 * len(values) > width and all(re.fullmatch(r"[^\W\d][\w -]*", word) for word in words))


def _merit(layout: Layout, dialect: Dialect) -> float:
    """The right dialect gives many rows of one length, whole values, and as many names as cells."""
    shape, header = layout.shape, layout.header
    lengths = [len(row.cells) for row in shape.rows]
    usual = max(set(lengths), key=lengths.count)
    # Rows that end early are ordinary between separators, but not between spaces.
    regular = lengths.count(usual) + (0 if dialect.token else 0.8) * (len(lengths) - lengths.count(usual))
    cells = list(chain.from_iterable(zip(row.cells, row.kinds, strict=True) for row in shape.rows))
    in_values = sum(len(cell) for cell, kind in cells if kind in VALUES)
    purity = in_values / max(1, sum(len(cell) for cell, kind in cells if kind is not Kind.MISSING))
    merit = regular * (1 + purity)
    if header and (shape.width > 1 or not header.row.is_comment):
        named = sum(map(bool, header.names))
        merit *= 1.5 if usual in (named, len(header.names)) or named == shape.width else 1.2
    if dialect == dialects.SINGLE_COLUMN and header and re.search(r"[,;\t]", header.row.text):
        merit /= 2
    # However long, remarks and lists of settings must not outweigh a short table.
    if not shape.value_columns:
        merit *= (1 if dialect.is_aligned or shape.width == 1 else 3) / len(lengths)
    elif layout.looks_like_settings and dialect.is_aligned:
        merit /= len(lengths)
    if dialect.is_aligned:
        # Spaces occur in any text, so they must do better than a separator, and leave none behind.
        littered = sum(kind is Kind.TEXT and bool(re.search("[,;|]", cell)) for cell, kind in cells)
        merit *= 0.5 if littered >= len(lengths) else 0.97
    return merit

"""Finding the column names above a table's first row of data."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from piazzi.data.files.dialects import PHRASES, WORDS, Dialect, occupied_spans
from piazzi.data.files.rows import Row
from piazzi.data.files.spelling import Kind

_UNIT = (
    r"(?:[fpnuµμmcdkMGh]?(?:m|g|s|A|K|mol|M|Hz|N|Pa|J|W|C|V|F|Ω|[Oo]hms?|S|T|L|l|eV|bar|rad|Wh|Ah|Da|U)"
    r"|°[CFK]?|℃|Å|%|1|h|d|in|ft|lbs?|a\.? ?u\.?|(?i:deg ?[CF]?|degrees?|secs?|seconds?|mins?|minutes?|hrs?"
    r"|hours?|days?|years?|yr|counts|cps|cpm|ppm|ppb|rpm|psi|atm|torr|dBm?|volts?|amps?|met(?:er|re)s|mmHg"
    r"|kcal|mph|units?|arb\.?(?: units?)?|OD|RFU|TS|RN|USD|EUR|[ymdhs]{2,4}(?:[-/:. ][ymdhs]{2,4})+)|[$€£¥])"
    r"(?:\^?-?[1-4]|⁻?[¹²³])?"
)
_UNITS_CELL = rf"[(\[].*[)\]]|[-–—]+|{_UNIT}(?:[/·*. ]{_UNIT})*"
_FAILED_READING = (
    r"(?i)[<>] ?(?:[0-9.]+|LO[DQ])|#.*[!?]|err|over(?:flow|load)?|ovrflw|fail(?:ed)?|n\.?d\.?|bdl|invalid"
    r"|(?:about|approx\.?|ca\.?|~) ?[0-9].*|[-0-9.,]+ ?[*?]+"
)
_WORD_ENDING = r"(?:al)?i[sz](?:ed|ation)|a?tion|ature|ment|ance|ence|ing|ity"
_COMMENT_MARK = r"^\s*(?:#+|//|%+|!|;)\s*(?i:(?:columns|fields|cols)\s*:)?"


@dataclass(frozen=True, slots=True)
class Header:
    """Names by column, empty where there is none. `last` is the header's last row, if it has several."""

    names: list[str]
    row: Row
    last: Row | None = None
    has_units: bool = False

    @property
    def last_line(self) -> int:
        return (self.last or self.row).last_line


@dataclass(frozen=True, slots=True)
class Shape:
    """Some rows of data, and what their columns hold."""

    rows: Sequence[Row]
    width: int
    value_columns: tuple[int, ...]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Shape:
        extents = sorted(row.extent for row in rows)
        width = extents[3 * len(extents) // 4]
        some = rows[:: max(1, len(rows) // 30)]
        values = []
        for column in range(width):
            kinds = [row.kind(column) for row in some]
            words = kinds.count(Kind.TEXT)
            if len(kinds) - words - kinds.count(Kind.EMPTY) - kinds.count(Kind.MISSING) >= max(words, 1):
                values.append(column)
        return cls(rows, width, tuple(values))

    @property
    def has_labels_first(self) -> bool:
        return 0 not in self.value_columns and self.rows[0].kinds[0] is Kind.TEXT


def find_header(above: Sequence[Row], shape: Shape, dialect: Dialect | None) -> Header | None:
    """The header among the rows above the data. `dialect` is None for a spreadsheet."""
    rows = [row for row in above[-50:] if not row.is_blank and not row.is_rule]
    # Rows with only labels and missing values are data.
    while len(rows) > 1 and not rows[-1].is_comment and not _says_something(rows[-1], shape):
        rows.pop()
    plain = [row for row in rows if not row.is_comment]
    if plain and rows[-1].is_comment and _covers(names_in(plain[-1], shape, dialect), shape):
        rows = rows[: rows.index(plain[-1]) + 1]
    if not rows:
        return None
    lowest = rows[-1]
    names = names_in(lowest, shape, dialect)
    if len(rows) > 2 and len(lowest.filled) < shape.width and is_units(rows[-2], shape, dialect):
        # Data loggers write names, units, and then how some of the values were taken.
        top = names_in(rows[-3], shape, dialect)
        if sum(map(bool, top)) == shape.width:
            return Header(top, rows[-3], lowest, has_units=True)
    if len(rows) > 1 and rows[-2].is_comment <= lowest.is_comment:
        upper = names_in(rows[-2], shape, dialect)
        if _covers(upper, shape) and not rows[-2].is_data and not upper[0].endswith(":"):
            if is_units(lowest, shape, dialect):
                return Header(upper, rows[-2], lowest, has_units=True)
            if _is_failed_reading(lowest, shape):
                return Header(upper, rows[-2])
    if _covers(names, shape) or (len(above) == 1 and _names_some(lowest, names, shape)):
        if len(rows) > 1 and rows[-2].line == lowest.line - 1 and len(rows[-2].filled) > 1:
            # Under a cell merged with the one above, the name is in the upper row.
            names = [name or rows[-2].cell(column) for column, name in enumerate(names)]
        if lowest.cells[0].startswith("%") and lowest.cells[0] != lowest.text and not (dialect and dialect.token):
            # A lone line that opens with % is likelier to name a percentage than to be a comment.
            names[0] = names[0] if rows[0].cells[0].startswith("%") and len(rows) > 1 else lowest.cells[0]
        return Header(names, lowest)
    if dialect in (WORDS, PHRASES):
        return _by_position(rows[-3:], shape)
    return None


def names_in(row: Row, shape: Shape, dialect: Dialect | None) -> list[str]:
    """The names that a row would give; none if it cannot be matched to the columns."""
    names = row.cells
    if dialect and dialect.token:
        text = re.sub(_COMMENT_MARK, "", row.text) if row.is_comment else row.text
        with_units = Dialect(token=r'"[^"]*"|\S+(?: (?:\([^)]*\)|\[[^\]]*\]))?')
        text = re.sub(r",\s*", "  ", text) if row.is_comment else text
        splits = [next(way.split([text]))[1] for way in (dialect, PHRASES, with_units)]
        if splits[0] and splits[0][0].endswith(":"):
            splits.append(splits[0][1:])  # As in "Data: y x".
        names = next((split for split in splits if len(split) == shape.width), [])
        if not names and not row.is_comment and _lacks_row_names(splits[0], row, shape):
            names = ["", *splits[0]]
    elif row.is_comment:
        first = re.sub(_COMMENT_MARK, "", names[0])
        if first:
            names = [first if first[0].isalnum() and not first.startswith("of ") else names[0], *names[1:]]
        elif row.extent > shape.width:
            names = names[1:]
        if ": " in first or len([name for name in names if name]) < shape.width - 1 or shape.width == 1:
            names = names if shape.width == 1 and " " not in first else []
    elif dialect and _lacks_row_names(names, row, shape):
        names = ["", *names]
    return [clean_name(name) for name in names]


def heads_another_table(row: Row, shape: Shape, header: Header | None) -> bool:
    """Whether a row of words after a gap is more than an observation with a stray word in it."""
    if row.is_data or len(row.words) < 2:
        return False
    words_for_values = sum(row.kind(column) is Kind.TEXT for column in shape.value_columns)
    shares_names = header is not None and not row.words.isdisjoint(header.names)
    return words_for_values > 1 or (words_for_values == 1 and (shares_names or row.extent != shape.width))


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", re.sub(r"\s*[\r\n]\s*|\xa0", " ", name).strip())


def _lacks_row_names(names: Sequence[str], row: Row, shape: Shape) -> bool:
    """R and pandas print a label before each row, and no name above the labels."""
    if len(names) != shape.width - 1 or len(names) < 2:
        return False
    return row.text.startswith("  ") or all(
        line.text.startswith('"') and row.text.startswith('"') for line in shape.rows[:5]
    )


def _covers(names: Sequence[str], shape: Shape) -> bool:
    columns = shape.value_columns or range(shape.width)
    named = sum(column < len(names) and bool(names[column]) for column in columns)
    if len(names) > 1 and not names[0] and 0 in columns:
        return 2 * named >= len(columns)
    return 2 * named > len(columns)


def _names_some(row: Row, names: Sequence[str], shape: Shape) -> bool:
    """A lone first line with a cell for every column and words in a few, as in x,y,, above scratch columns."""
    plain = not row.is_comment and not row.has_values_in(shape.value_columns) and not row.cell(0).endswith(":")
    return plain and len(row.cells) >= shape.width and sum(map(bool, names)) > 1


def _says_something(row: Row, shape: Shape) -> bool:
    if not shape.value_columns or row.has_words_in(shape.value_columns):
        return True
    return all(re.fullmatch("[-–—]+", cell) for cell in row.filled)


def is_units(row: Row, shape: Shape, dialect: Dialect | None) -> bool:
    cells = names_in(row, shape, dialect) or row.cells
    filled = [cells[column] for column in shape.value_columns if column < len(cells) and cells[column]]
    if row.has_values_in(shape.value_columns) and any(re.fullmatch(r"[-+.,0-9]{2,}|[02-9]", c) for c in filled):
        return False
    units = sum(bool(re.fullmatch(_UNITS_CELL, cell[:40])) for cell in filled if cell != "1")
    return 2 * units >= len(filled) > 0 and (units > 1 or len(filled) == 1 or len(max(filled, key=len)) > 1)


def _is_failed_reading(row: Row, shape: Shape) -> bool:
    """Whether a row of words is the first row of data, and not the names."""
    cells = [row.cell(column) for column in shape.value_columns]
    if any(re.fullmatch(_FAILED_READING, cell) for cell in cells):
        return True
    if len(cells) > 1 and len(set(cells)) == 1:
        return True
    labels = [column for column in range(shape.width) if column not in shape.value_columns and row.cell(column)]
    return any(
        re.sub("[0-9]+", "0", row.cell(column)) == re.sub("[0-9]+", "0", other.cell(column))
        for column in labels
        for other in shape.rows
    )


def _by_position(rows: Sequence[Row], shape: Shape) -> Header | None:
    """Names that stand over aligned columns, on one line or several."""
    spans = occupied_spans([row.text for row in shape.rows[:50] if row.extent == shape.width] or [""])
    if len(spans) != shape.width or shape.width < 2:
        return None
    names, used = [""] * shape.width, list[Row]()
    for row in reversed(rows):
        text = re.sub(_COMMENT_MARK, lambda mark: " " * len(mark[0]), row.text)
        phrases = list(re.finditer(PHRASES.token, text))
        columns = [
            max(range(shape.width), key=lambda c: min(spans[c][1], end) - max(spans[c][0], start))
            for start, end in (phrase.span() for phrase in phrases[: shape.width + 1])
        ]
        if len(columns) < 2 or len(set(columns)) < len(phrases) or (used and row.line != used[-1].line - 1):
            break
        used.append(row)
        for column, phrase in zip(columns, phrases, strict=True):
            broken = phrase[0].endswith("-") or re.fullmatch(_WORD_ENDING, names[column])
            names[column] = clean_name(phrase[0] + ("" if broken else " ") + names[column])
    return Header(names, used[-1], used[0]) if used and _covers(names, shape) else None

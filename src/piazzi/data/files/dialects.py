"""The ways in which lines of text divide into cells."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import polars as pl

from piazzi.data.files.rows import Row
from piazzi.data.files.spelling import VALUES, kind_of_cell

Span = tuple[int, int]

MOST_LINES_IN_A_CELL = 100
_UNIT_SEPARATOR = "\x1f"
_WORDS = r'"[^"]*"|[^ \t\r]+'
_PHRASES = r'"[^"]*"|[^ \t\r]+(?: [^ \t\r]+)*'
_STAMP = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4} [0-9]{1,2}:[0-9:.,]+(?: [AP]M)?"
# A spreadsheet that opened a file into one column saves each row as one quoted cell.
_QUOTED_ROW = r'^"((?:[^"]|"")*)"[;,]*\r?$'


class Dialect(NamedTuple):
    """Cells lie between separators, or else match `token`. `spans` are the offsets of aligned columns."""

    separator: str = _UNIT_SEPARATOR
    token: str = ""
    spans: tuple[Span, ...] = ()
    quotes_rows: bool = False

    @property
    def mark(self) -> str:
        """The one byte between the cells of a chunk that `plain` gives."""
        return self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR

    @property
    def is_plain(self) -> bool:
        return self.mark == self.separator and not self.token and not self.quotes_rows

    def rows(self, lines: Iterable[str], number: int = 1) -> Iterator[Row]:
        """The rows in some lines, of which the first has this number."""
        lines, ahead = iter(lines), deque[str]()
        while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
            if self.quotes_rows and (inside := re.match(_QUOTED_ROW, line)):
                line = inside[1].replace('""', '"')
            breaks = 0
            if self.token:
                cells = self._tokens(line)
            elif '"' not in line:
                cells = line.split(self.separator)
            elif line.count('"') % 2 == 0:
                cells, _ = self._split_quoted(line)
            else:
                ahead.extend(islice(lines, MOST_LINES_IN_A_CELL - len(ahead)))
                cells, breaks = self._split_quoted("\n".join([line, *ahead]))
                ahead = deque(islice(ahead, breaks, None))
            yield Row(number, cells, line, number + breaks)
            number += breaks + 1

    def split(self, line: str) -> list[str]:
        return next(self.rows([line])).cells

    def _split_quoted(self, text: str) -> tuple[list[str], int]:
        """The first row's cells and line breaks. Quotes count only around a whole cell, so 5" swallows nothing."""
        mark = re.escape(self.separator)
        field = re.compile(rf'(?:(?!{mark}) )*"((?:[^"]|"")*+)" *?(?={mark}|[\r\n]|$)|(?:(?!{mark}).)*')
        cells, end = [], 0
        while match := field.match(text, end):
            cells.append(match[0] if match[1] is None else match[1].replace('""', '"'))
            if not text.startswith(self.separator, end := match.end()):
                break
            end += len(self.separator)
        return cells, text.count("\n", 0, end)

    def _tokens(self, line: str) -> list[str]:
        """A row with gaps, or with labels of several words, is placed in the columns if each token lies in one."""
        tokens = list(re.finditer(self.token, line))
        cells = [token[0].removeprefix('"').removesuffix('"') for token in tokens]
        is_uneven = 0 < len(self.spans) <= 2 * len(cells) and len(self.spans) != len(cells)
        if not is_uneven or not any(kind_of_cell(cell) in VALUES for cell in cells):
            return cells
        placed = [[t[0] for t in tokens if start < t.end() and t.start() < end] for start, end in self.spans]
        is_placed = [word for words in placed for word in words] == [token[0] for token in tokens]
        joins_values = any(len(words) > 1 and kind_of_cell(words[0]) in VALUES for words in placed)
        return [" ".join(words) or "NA" for words in placed] if is_placed and not joins_values else cells

    def plain(self, chunk: bytes) -> bytes:
        """A chunk of lines, rewritten if need be so that Polars' CSV parser can split it at `mark`."""
        if not self.token and not self.quotes_rows:
            return chunk if self.is_plain else chunk.replace(self.separator.encode(), self.mark.encode())
        lines = pl.read_lines(chunk).to_series()
        if self.quotes_rows:
            rewritten = lines.str.extract(_QUOTED_ROW).str.replace_all('""', '"', literal=True).fill_null(lines)
        else:
            tokens = lines.str.extract_all(self.token)
            rewritten = tokens.list.join(self.mark)
            if self.spans and len(uneven := (tokens.list.len() != len(self.spans)).arg_true()):
                rewritten.scatter(uneven, [self.mark.join(self._tokens(line)) for line in lines.gather(uneven)])
        return str(rewritten.str.join("\n").item()).encode() + b"\n"


ONE_COLUMN = Dialect()
WORDS = Dialect(token=_WORDS)
PHRASES = Dialect(token=_PHRASES)


def candidates(lines: Sequence[str], separator: str | None) -> list[Dialect]:
    """The dialects worth trying on some lines, in order of preference."""
    text = "\n".join(lines)
    marks = [mark for mark in "\t;,|，" if mark in text] if separator is None else [separator] * (separator != " ")
    if separator is None and ", " in text and re.search(r"\d,\d", text):
        marks.insert(marks.index(","), ", ")  # Between numbers with decimal commas.
    found = [Dialect(mark) for mark in marks]
    if re.match(_QUOTED_ROW, lines[-1]):
        found += [dialect._replace(quotes_rows=True) for dialect in found if dialect.is_plain]
    if separator == " " or (separator is None and re.search(r"\S[ \t]+\S", text)):
        tokens = [_WORDS, *[f"{_STAMP}|{_WORDS}"] * bool(re.search(_STAMP, text)), *[_PHRASES] * ("  " in text)]
        found += [Dialect(token=token) for token in tokens]
    return found if separator else [*found, ONE_COLUMN]


def aligned(dialect: Dialect, rows: Sequence[Row]) -> Dialect:
    """The dialect with the columns in which spaces have aligned the rows, if they have."""
    lines = [row.text for row in rows]
    if not dialect.token or not any("  " in line for line in lines) or any("\t" in line for line in lines):
        return dialect
    spans = occupied_spans(lines, dialect.token)
    return dialect._replace(spans=spans) if any(len(row.cells) == len(spans) > 1 for row in rows) else dialect


def occupied_spans(lines: Sequence[str], token: str) -> tuple[Span, ...]:
    """The ranges of offsets at which some line has a token."""
    occupied = bytearray(max(map(len, lines), default=0))
    for line in lines:
        for found in re.finditer(token, line):
            occupied[found.start() : found.end()] = b"x" * len(found[0])
    return tuple(span.span() for span in re.finditer(b"x+", occupied))

"""The ways in which lines of text divide into cells."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from piazzi.data.files.rows import Row

UNIT_SEPARATOR = "\x1f"
_WORDS = r'"[^"]*"|[^ \t\r]+'
_STAMP = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4} [0-9]{1,2}:[0-9:.,]+(?: [AP]M)?"
_PHRASES = r'"[^"]*"|[^ \t\r]+(?: [^ \t\r]+)*'


@dataclass(frozen=True, slots=True)
class Dialect:
    """Cells lie between separators, or match `token`, or begin at the offsets in `cuts`."""

    separator: str = UNIT_SEPARATOR
    token: str = ""
    cuts: tuple[int, ...] = ()

    @property
    def is_aligned(self) -> bool:
        return bool(self.token or self.cuts)

    def rows(self, lines: Sequence[str], first_line: int = 1) -> list[Row]:
        return [Row(first_line + index, cells, lines[index]) for index, cells in self.split(lines)]

    def split(self, lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
        """The index of each row's first line, and its cells."""
        index = 0
        while index < len(lines):
            line, length = lines[index], 1
            if self.cuts:
                cells = [line[start:end] for start, end in zip(self.cuts, (*self.cuts[1:], None), strict=True)]
            elif self.token:
                cells = [cell.removeprefix('"').removesuffix('"') for cell in re.findall(self.token, line)]
            elif '"' in line:
                cells, length = self._split_quoted(lines, index)
            else:
                cells = line.split(self.separator)
            yield index, cells
            index += length

    def _split_quoted(self, lines: Sequence[str], index: int) -> tuple[list[str], int]:
        """Quotes count only around a whole cell, so that 5" and Z"/ohm swallow nothing."""
        mark = re.escape(self.separator)
        field = re.compile(rf' *"((?:[^"]|"")*+)" *(?=[{mark}\r\n]|$)|[^{mark}\n]*')
        text = "\n".join(lines[index : index + (100 if lines[index].count('"') % 2 else 1)])
        cells, position = [], 0
        while match := field.match(text, position):
            cells.append(match[0] if match[1] is None else match[1].replace('""', '"'))
            position = match.end() + 1
            if text[match.end() : position] != self.separator:
                break
        return cells, text.count("\n", 0, position - 1) + 1

    def with_separators(self, block: bytes) -> bytes:
        """A block of aligned text, rewritten with separators for Polars' CSV parser."""
        line = pl.first()
        if self.cuts:
            lengths = [end - start for start, end in zip(self.cuts, self.cuts[1:], strict=False)]
            cells = [line.str.slice(*span).str.strip_chars() for span in zip(self.cuts, [*lengths, None], strict=True)]
            # A line that runs through a gutter stays whole, with a cell too many so that it is reported.
            uncut = line + UNIT_SEPARATOR * len(self.cuts) + line
            in_line = pl.all_horizontal(line.str.slice(cut - 1, 1).is_in(["", " "]) for cut in self.cuts[1:])
            joined = pl.when(in_line).then(pl.concat_str(cells, separator=UNIT_SEPARATOR)).otherwise(uncut)
        else:
            joined = line.str.extract_all(self.token).list.join(UNIT_SEPARATOR)
        lines = pl.read_lines(block).lazy().select(joined).collect(engine="streaming").to_series()
        return str(lines.str.join("\n").item()).encode() + b"\n"


SINGLE_COLUMN = Dialect()
WORDS = Dialect(token=_WORDS)
PHRASES = Dialect(token=_PHRASES)


def candidates(lines: Sequence[str], separator: str | None) -> list[Dialect]:
    """The dialects worth trying, in order of preference."""
    if separator not in (None, " "):
        return [Dialect(str(separator))]
    text = "\n".join(lines)
    found = [] if separator else [Dialect(mark) for mark in "\t;,|" if mark in text]
    if separator or " " in text or "\t" in text:
        found.append(WORDS)
        if ":" in text and re.search(_STAMP, text):
            found.append(Dialect(token=f"{_STAMP}|{_WORDS}"))
    if "  " in text:
        found.append(PHRASES)
        if len(cuts := _cuts(lines)) > 1:
            found.append(Dialect(cuts=cuts))
    return found if separator else [*found, SINGLE_COLUMN]


def _cuts(lines: Sequence[str]) -> tuple[int, ...]:
    """Where columns of fixed width begin: after each gutter that runs through all the wide lines."""
    wide = [line for line in lines if re.search(r"\S  +\S", line[:2000]) and not line.startswith("#")]
    if len(wide) < 3 or any("\t" in line or len(line) > 2000 for line in wide):
        return ()
    starts = [start for start, _ in occupied_spans(wide)]
    return (0, *starts[1:])


def occupied_spans(lines: Sequence[str]) -> list[tuple[int, int]]:
    """The ranges of offsets at which some line has more than a space."""
    occupied = bytearray(b" " * max(map(len, lines)))
    for line in lines:
        for word in re.finditer(r"\S+", line):
            occupied[word.start() : word.end()] = b"x" * len(word[0])
    return [span.span() for span in re.finditer(b"x+", occupied)]

"""A source as UTF-8 text that can be read from any line on."""

import codecs
import io
import re
from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice

import chardet

from piazzi.data.files.dialects import MOST_LINES_IN_A_CELL, Dialect, candidates
from piazzi.data.files.options import GIVE_ENCODING, is_separator
from piazzi.data.files.rows import Row
from piazzi.data.files.sources import ByteSource, reporting, spooled
from piazzi.errors import DataError

LONGEST_LINE, WIDEST = 64 << 20, 50_000  # Bytes, and cells.
_LARGEST_SEEN_WHOLE = 8 << 20  # By chardet, which takes half as long over a file as Polars does.
# A table has few words. With more candidates, chardet takes ä and ² for letters of other scripts.
_LEGACY = ("cp1252", "latin-1", "gb18030")
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *_LEGACY)


class Text:
    """`source` holds the text as UTF-8, with a line feed after each line. Lines count from 1."""

    def __init__(self, source: ByteSource, encoding: str | None, separator: str | None) -> None:
        self.source = source
        head = source.read(source.size if source.size <= _LARGEST_SEEN_WHOLE else 1 << 20)
        self._encoding = encoding or chardet.detect(head, max_bytes=len(head), include_encodings=_ENCODINGS)["encoding"]
        with self.decoding():
            self._encoding = codecs.lookup(self._encoding or "utf-8").name
        self.notes: list[str] = []
        if self._encoding not in ("ascii", "utf-8", "utf-8-sig"):
            self._rewrite(self._encoding, newline="")
            self.notes.append(f"The text was read as {self._encoding}.")
        if re.search(rb"\r[^\r\n]", self.source.read(1 << 16)):
            self._rewrite("utf-8", newline=None)
        # Where some lines start, so that they need not be counted to.
        self.offsets = [(1, 3 if self.source.magic.startswith(codecs.BOM_UTF8) else 0)]
        declared = re.fullmatch(r'(?i)"?sep=(.)"?\W*', next(self.lines(1), ""))
        self._separator = separator or (declared[1] if declared and is_separator(declared[1]) else None)

    def _rewrite(self, encoding: str, newline: str | None) -> None:
        with self.source.open() as stream, self.decoding():
            self.source = spooled(self.source.label, io.TextIOWrapper(stream, encoding, newline=newline))

    def decoding(self) -> AbstractContextManager[None]:
        return reporting(f"{self.source.label} as {self._encoding} text", f"If it is a table in text: {GIVE_ENCODING}")

    def offset(self, line: int) -> int:
        """The byte at which a line starts."""
        known, offset = self.offsets[bisect_right(self.offsets, line, key=lambda pair: pair[0]) - 1]
        if known < line:
            with self.source.open() as stream:
                stream.seek(offset)
                offset += sum(map(len, islice(stream, line - known)))
            insort(self.offsets, (line, offset))
        return offset

    def lines(self, first: int) -> Iterator[str]:
        """The lines from `first` on, without their ends."""
        with self.source.open() as stream, self.decoding():
            stream.seek(self.offset(first))
            while line := stream.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    cause = f"A line of {self.source.label} is longer than {LONGEST_LINE >> 20} MB."
                    raise DataError(cause, "Check that the file is a table with a row on each line.")
                yield line.decode().rstrip("\r\n")

    def rows(self, first: int, dialect: Dialect) -> Iterator[Row]:
        return dialect.rows(self.lines(first), first)

    def dialects(self, lines: Sequence[str]) -> list[Dialect]:
        longest = max(lines, key=len)
        if len(longest) > WIDEST and len(re.findall(r"[,;|\t]\s*|\s+", longest[: 100 * WIDEST])) > WIDEST:
            cause = f"There are more than {WIDEST:,} columns in {self.source.label}."
            raise DataError(cause, "Put a row on each line.")
        return candidates(lines, self._separator)

    def chunk(self, offset: int, size: int) -> bytes:
        """A line feed, and then about `size` bytes of whole rows from `offset` on.

        Without the line feed, Polars would take a first cell such as x^2 for a zlib header.
        """
        with self.source.open() as stream:
            end = stream.seek(offset + size) + len(stream.readline(LONGEST_LINE))
            chunk = stream.read(end - stream.seek(max(offset - 1, 0)))
            chunk = chunk if offset > 3 else b"\n" + chunk[bool(offset) :]  # Nothing, or a byte order mark, is before.
            if b'"' in chunk and chunk.count(b'"') % 2:
                rest = b""
                for line in islice(stream, MOST_LINES_IN_A_CELL):
                    if (rest := rest + line).count(b'"') % 2:
                        return chunk + rest
            return chunk

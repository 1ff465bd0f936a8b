"""Bytes to UTF-8 text, in blocks of whole lines."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from piazzi.data.files.options import GIVE_ENCODING
from piazzi.data.files.sources import Source
from piazzi.errors import DataError

HEAD_BYTES = 1 << 20
BLOCK_BYTES = 8 << 20
LONGEST_LINE = 64 << 20
TAIL_BYTES = 1 << 16  # A block leaves this much unread, so that a footer lies wholly in the last one.
_SAMPLE_BYTES = 1 << 16
_UNUSUAL = re.compile(rb"[^\t\r\n -~]")
# With more candidates, chardet takes µ and ° in a short file for letters of other scripts.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "gb18030", "big5", "cp932", "cp949"),
)


class Text:
    """The text of a source. Its encoding is looked up when the first byte outside ASCII is met."""

    def __init__(self, source: Source, encoding: str | None, notes: list[str]) -> None:
        self.source = source
        self._encoding = encoding
        self._notes = notes

    @property
    def may_be_utf8(self) -> bool:
        return self._encoding is None or codecs.lookup(self._encoding).name in ("utf-8", "utf-8-sig")

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        """The text in UTF-8, cut anywhere."""
        decoder = None
        try:
            for index, chunk in enumerate(self.source.chunks(HEAD_BYTES + TAIL_BYTES, BLOCK_BYTES, start)):
                is_first = index == start == 0
                plain = chunk.isascii() and (not is_first or b"\0" not in chunk[:64])
                if decoder is None and (self._encoding or not plain):
                    self._encoding = self._encoding or self._detect(chunk)
                    decoder = codecs.getincrementaldecoder(self._encoding)()
                    self._report(codecs.lookup(self._encoding).name)
                if decoder is None or (plain and self.may_be_utf8 and not decoder.getstate()[0]):
                    text = chunk
                else:
                    text = decoder.decode(chunk).encode()
                yield text.removeprefix(codecs.BOM_UTF8) if is_first else text
            if decoder is not None:
                yield decoder.decode(b"", final=True).encode()
        except UnicodeError:
            raise DataError(
                f"Some bytes of {self.source.label} are not {self._encoding} text.", GIVE_ENCODING
            ) from None

    def _detect(self, chunk: bytes) -> str:
        import chardet

        first = re.search(rb"[^\x01-\x7f]", chunk)
        start = max(0, first.start() - _SAMPLE_BYTES // 2) if first else 0
        # Lines of plain numbers say nothing about the encoding, and would drown the few words that do.
        sample = b"".join(filter(_UNUSUAL.search, chunk[start : start + 2 * _SAMPLE_BYTES].splitlines(keepends=True)))
        found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
        if found is None:
            raise DataError(
                f"Cannot read {self.source.label}: it is not text, Excel, Parquet or Arrow.",
                f"Export the table in one of these formats. If it is text: {GIVE_ENCODING}",
            )
        return found

    def _report(self, encoding: str) -> None:
        note = f"The text was read as {encoding}."
        if encoding not in ("ascii", "utf-8", "utf-8-sig") and note not in self._notes:
            self._notes.append(note)

    def blocks(self) -> Iterator[tuple[bytes, bool]]:
        """Whole lines, and whether they are the last.

        Each block opens with a line feed, or Polars would take a first cell such as x^2 for a zlib header.
        """
        start = 0
        while block := self._stored_block(start):
            yield block, False
            start += len(block) - 1
        chunks = filter(None, self.chunks(start))
        held, chunk = b"\n", next(chunks, b"")
        bare_returns = _has_bare_returns(chunk)
        while True:
            following = next(chunks, b"")
            if len(following) < TAIL_BYTES:
                chunk, following = chunk + following, next(chunks, b"")
            if bare_returns:
                if chunk.endswith(b"\r") and following.startswith(b"\n"):
                    chunk = chunk[:-1]
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if not following:
                yield held + chunk, True
                return
            if (end := _last_row_end(held, chunk)) >= 0:
                yield b"".join((held, memoryview(chunk)[: end + 1])), False
                held = chunk[end:]
            elif len(held := held + chunk) > LONGEST_LINE:
                raise DataError(
                    f"A line of {self.source.label} is longer than {LONGEST_LINE >> 20} MB.",
                    "Check that the file is a table with a row on each line.",
                )
            chunk = following

    def _stored_block(self, start: int) -> bytes | None:
        """A block straight from the file, if it needs neither decoding nor a new cut. This spares a copy."""
        source = self.source
        stop = min(start + BLOCK_BYTES, source.size - 2 * TAIL_BYTES) if start else HEAD_BYTES
        if source.is_compressed or not self.may_be_utf8 or not start < stop <= source.size - 2 * TAIL_BYTES:
            return None
        block = source.through_line_end(max(start - 1, 0), stop, TAIL_BYTES)
        if not block.endswith(b"\n") or not block.isascii() or b"\0" in source.magic or _has_bare_returns(block):
            return None
        if b'"' in block and block.count(b'"') % 2:
            return None
        return block if start else b"\n" + block


def _has_bare_returns(text: bytes) -> bool:
    return re.search(rb"\r[^\n]", text[:_SAMPLE_BYTES]) is not None


def _last_row_end(held: bytes, chunk: bytes) -> int:
    """The last line feed outside quotes, or simply the last if the quotes do not pair up near it."""
    last = end = chunk.rfind(b"\n")
    if last < 0 or (b'"' not in chunk and b'"' not in held):
        return last
    quotes = held.count(b'"') + chunk.count(b'"', 0, end)
    for _ in range(1000):
        if quotes % 2 == 0:
            return end
        previous = chunk.rfind(b"\n", 0, end)
        if previous < 0:
            break
        quotes -= chunk.count(b'"', previous, end)
        end = previous
    return last

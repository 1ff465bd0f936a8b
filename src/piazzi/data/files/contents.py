"""The tables in one source, whatever its format, found as they are asked for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice, tee

from piazzi.data.files.blocks import Block
from piazzi.data.files.delimited import text_blocks
from piazzi.data.files.options import GIVE_TABLE, ReadOptions
from piazzi.data.files.records import JSON_START, json_blocks
from piazzi.data.files.sources import ByteSource, decompressed
from piazzi.data.files.text import Text
from piazzi.data.files.typed import SIGNATURES, ColumnarBlock
from piazzi.errors import DataError

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SMALLEST_WEIGHT = 6  # Of a table for which later sheets are passed over.


class Contents:
    """Iterating gives each table's number, from 1, and its block."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self.source = decompressed(source)
        blocks, again = tee(_blocks(self.source, options))
        self._rest = (block for block in blocks if not block.about.is_doubtful)
        self._found = list(islice(self._rest, 1)) or list(again)  # The doubtful ones, if there are no others.
        if not self._found:
            raise no_rows(self.source)

    def __iter__(self) -> Iterator[tuple[int, Block]]:
        with suppress(DataError):  # There are no more tables, or what lies beyond them cannot be read.
            for number in count(1):
                yield number, self[number]

    def __getitem__(self, wanted: int) -> Block:
        self._found += islice(self._rest, max(0, wanted - len(self._found)))
        if wanted > (total := len(self._found)):
            raise DataError(f"There is no table {wanted} in {self.source.label}, which has {total}.", GIVE_TABLE)
        return self._found[wanted - 1]

    def main(self) -> int:
        """The number of the first table that is not much smaller than the largest near it."""
        weights: list[float] = []
        for number, block in self:
            if weights and block.about.sheet != self[number - 1].about.sheet and max(weights) >= _SMALLEST_WEIGHT:
                break
            weights.append(block.about.weight)
            if block.about.is_long or number == 100:
                break
        return next(number for number, weight in enumerate(weights, 1) if 2 * weight >= max(weights))


def no_rows(source: ByteSource) -> DataError:
    remedy = "Give a table with a row of values for each observation."
    return DataError(f"There are no rows of data in {source.label}.", remedy)


def _blocks(source: ByteSource, options: ReadOptions) -> Iterator[Block]:
    if source.size == 0:
        raise DataError(f"There is nothing in {source.label}: it is empty.", "Export the table again.")
    if source.magic.startswith(_WORKBOOKS):
        from piazzi.data.files.sheets import sheet_blocks  # Most files need none of its libraries.

        return sheet_blocks(source, options)
    if options.sheet is not None:
        raise DataError(f"There are no sheets in {source.label}.", "Leave out sheet= (--sheet).")
    for signature, form in SIGNATURES.items():
        if source.magic.startswith(signature):
            return iter([ColumnarBlock(source, form)])
    text = Text(source, options.encoding, options.separator)
    opening = text.source.read(4096, text.offset(1)).decode(errors="ignore")
    if opening.lstrip().lower().startswith(("<!doctype", "<html", "<?xml", "<table", "%pdf")):
        raise DataError(f"Cannot read {source.label}: it is a web page, XML or PDF.", "Export it as CSV or xlsx.")
    if options.separator is None and re.match(JSON_START, opening):
        return json_blocks(text)
    return text_blocks(text, options)

"""Reading tables from files as people save them. See docs/files.md.

source ─▶ format ─▶ layout (where the table lies) ─▶ pieces (runs of rows) ─▶ typed columns
"""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from piazzi.data.files.cells import Part
from piazzi.data.files.columnar import SIGNATURES, ColumnarPart
from piazzi.data.files.columns import interpret_text
from piazzi.data.files.delimited import DelimitedPart
from piazzi.data.files.options import DEFAULTS, ReadOptions
from piazzi.data.files.records import RecordsPart, json_start
from piazzi.data.files.sheets import SheetPart
from piazzi.data.files.sources import Origin, Source, find_sources
from piazzi.data.files.table import TableFile
from piazzi.data.files.text import Text
from piazzi.errors import DataError

__all__ = ["ReadOptions", "TableFile", "interpret_text", "open_table", "read"]

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_table(source: Origin, options: ReadOptions = DEFAULTS) -> TableFile:
    """Find the table in a file, a pattern of files, an open file, or "-" for standard input."""
    return TableFile([(found, _open_part(found, options)) for found in find_sources(source)], options)


def read(
    path: Origin,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    day_first: bool | None = None,
    columns: Sequence[str] | None = None,
    text: Sequence[str] = (),
) -> pl.DataFrame:
    """Read the table in a text, Excel, JSON, Parquet or Arrow file.

    The options are needed only where a file is ambiguous, and the error then names the one to give.
    `sheet` is a name or a position, and `header_row` a line (0 for none); both count from 1.
    `columns` limits the columns read, and those in `text` stay labels whatever they hold.
    """
    options = ReadOptions(sheet, encoding, separator, decimal, header_row, day_first)
    return open_table(path, options).load(columns, [text] if isinstance(text, str) else text)


def _open_part(source: Source, options: ReadOptions) -> Part:
    if source.size == 0:
        raise DataError(f"There is nothing in {source.label}: it is empty.", "Export the table again.")
    if source.magic.startswith(_WORKBOOKS):
        return SheetPart(source, options)
    if options.sheet is not None:
        raise DataError(f"There are no sheets in {source.label}.", "Leave out sheet= (--sheet).")
    for signature, form in SIGNATURES.items():
        if source.magic.startswith(signature):
            return ColumnarPart(source, form)
    notes: list[str] = []
    text = Text(source, options.encoding, notes)
    opening = next(text.chunks(), b"")[:4096]
    if opening.lstrip()[:14].lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<table", b"%pdf")):
        raise DataError(
            f"Cannot read {source.label}: it is a web page, XML or PDF.", "Export the table as CSV or xlsx."
        )
    if options.separator is None and json_start(opening) is not None:
        return RecordsPart(b"".join(text.chunks()), source.label, notes)
    return DelimitedPart(text, options, notes)

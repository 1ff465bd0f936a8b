"""Reading tables from files as people save them. See docs/files.md.

source ─▶ contents (a block for each table) ─▶ cells (runs of rows) ─▶ typed columns
"""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from piazzi.data.files.contents import Contents
from piazzi.data.files.options import ReadOptions
from piazzi.data.files.sources import Origin, find_sources
from piazzi.data.files.table import TableFile
from piazzi.errors import DataError
from piazzi.forking import require_polars_threads

__all__ = ["ReadOptions", "TableFile", "contents_of", "open_table", "read", "tables"]


def contents_of(source: Origin, options: ReadOptions) -> list[Contents]:
    """The tables in a file, each file of a pattern, an open file, or "-" for standard input."""
    require_polars_threads()
    return [Contents(found, options) for found in find_sources(source)]


def open_table(source: Origin, options: ReadOptions | None = None) -> TableFile:
    """The table that the options name, or else the main one."""
    files = contents_of(source, options := options or ReadOptions())
    given = options.table if options.table not in (None, "all") else bool(options.header_row)
    return TableFile(files, options, int(given or files[0].main()))


def read(
    path: Origin,
    *,
    table: int | Literal["all"] | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    day_first: bool | None = None,
    year_first: bool | None = None,
    clock: Literal["h:mm", "m:ss"] | None = None,
    missing: Sequence[float | str] = (),
    columns: Sequence[str] | None = None,
    text: Sequence[str] = (),
) -> pl.DataFrame:
    """Read a table from a text, Excel, JSON, Parquet or Arrow file.

    `table` is a number that `tables` lists, or "all" to stack those with the same columns.
    `sheet` is a name or a position, and `header_row` a line (0 for none); both count from 1.
    `missing` lists codes for missing values. `columns` limits the columns read, and those in `text` stay labels.
    The other options are needed only where a file is ambiguous, and the error then names the one to give.
    """
    options = ReadOptions(table, sheet, encoding, separator, decimal, header_row, day_first, year_first, clock, missing)
    return open_table(path, options).load(columns, [text] if isinstance(text, str) else text)


def tables(
    path: Origin,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
) -> pl.DataFrame:
    """List the tables in a file, a row for each: `number`, `place`, `title`, `rows` and `columns` (their names).

    The options are those of `read`.
    """
    options = ReadOptions(sheet=sheet, encoding=encoding, separator=separator, decimal=decimal, header_row=header_row)
    contents, *others = contents_of(path, options)
    if others:
        raise DataError(f"The pattern matches {len(others) + 1} files.", "List the tables of one file at a time.")
    rows = [(k, block.about.place, block.about.title, block.count(), list(block.about.names)) for k, block in contents]
    return pl.DataFrame(rows, ["number", "place", "title", "rows", "columns"], orient="row")

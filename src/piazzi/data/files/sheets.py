"""Tables in workbooks: xlsx, xlsm, xlsb, xls and ods."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import polars as pl

from piazzi.data.files.body import Body
from piazzi.data.files.cells import Customs, Piece, listed, quoted
from piazzi.data.files.layout import Layout, find_layout, no_table, search_in_steps
from piazzi.data.files.options import ReadOptions
from piazzi.data.files.rows import Row
from piazzi.data.files.sources import Source, parsing
from piazzi.errors import DataError

if TYPE_CHECKING:
    from fastexcel import ExcelReader, ExcelSheet

_FORMAT = "an Excel or OpenDocument workbook"
_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}  # The rest are like #VALUE!.


class SheetPart:
    """The table on one sheet. The sheet is read as text to find it, and as numbers to keep every digit."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        import fastexcel

        self._source = source
        with parsing(source, _FORMAT):
            # Given a path, fastexcel would go by the extension.
            self._book: ExcelReader = fastexcel.read_excel(b"".join(source.chunks(-1, -1)))
        self._sheet, layout, grid = self._choose_sheet(options)
        columns = layout.columns()
        self.names, self._columns = tuple(columns.values()), list(columns)
        self.notes = layout.notes()
        if len(self._book.sheet_names) > 1 and options.sheet is None:
            others = listed([name for name in self._book.sheet_names if name != self._sheet])
            self.notes.insert(0, f"Sheet {quoted(self._sheet)} was read; sheet= (--sheet) chooses among {others}.")
        above = layout.first_line - 1
        lines = pl.int_range(1, grid.height + 1, eager=True)[above:]
        table = grid.select(grid.columns[: max(columns) + 1])[above:]
        keep, _ = Body(layout, self.notes).select(table, lines, is_last=True)
        self._lines, self._cells = lines.filter(keep), table.filter(keep)
        self._stored = self._stored_numbers(options)
        typed = (
            cell
            for cells, stored in zip(self._cells.head(200), self._stored.head(200), strict=True)
            for cell in cells.filter(stored.is_null()).drop_nulls()
        )
        self._customs = Customs.of(typed)

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[Piece]:
        cells, stored = [], []
        for position in positions:
            text, numbers = (
                f.to_series(self._columns[position]).alias(str(position)) for f in (self._cells, self._stored)
            )
            if position in as_text or numbers.null_count() > text.null_count() or numbers.null_count() == len(numbers):
                cells.append(text)
                if numbers.null_count() < len(numbers):
                    stored.append(numbers)
            else:
                whole = ((numbers == numbers.round()) & (numbers.abs() < 2**53)).all()
                cells.append(numbers.cast(pl.Int64) if whole else numbers)
        yield Piece(pl.DataFrame(cells), self._customs, self._lines, pl.DataFrame(stored))

    def _load(self, sheet: str, dtype: Literal["string", "float", "boolean"]) -> tuple[pl.DataFrame, bool]:
        with parsing(self._source, _FORMAT):
            loaded = self._book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)
            grid = pl.DataFrame(loaded) if loaded.width else pl.DataFrame()
            return _with_errors(grid, loaded) if dtype == "string" else grid, loaded.visible == "visible"

    def _choose_sheet(self, options: ReadOptions) -> tuple[str, Layout, pl.DataFrame]:
        """The sheet asked for, or the first that is visible and has a table, or the nearest to that."""
        found, failures = [], []
        for sheet in self._book.sheet_names if options.sheet is None else [self._named(options.sheet)]:
            grid, visible = self._load(sheet, "string")
            grid = _with_plain_times(grid)
            try:
                layout = _find_table(grid, options.header_row)
            except DataError as failure:
                failures.append(failure)
                continue
            if layout is None:
                continue
            if visible and layout.header and len(layout.shape.value_columns) > 1 and len(layout.shape.rows) > 2:
                return sheet, layout, grid
            found.append(((visible, layout.weight), (sheet, layout, grid)))
        if not found:
            raise failures[0] if failures else no_table(self._source.label)
        return max(found, key=lambda entry: entry[0])[1]

    def _named(self, wanted: str | int) -> str:
        names = self._book.sheet_names
        if isinstance(wanted, str):
            for name in sorted(names, key=lambda name: name != wanted):
                if name.strip().casefold() == wanted.strip().casefold():
                    return name
        if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
            return names[int(wanted) - 1]
        raise DataError(
            f"There is no sheet {wanted!r} in {self._source.label}.",
            f"Give one of {listed(names)}, or its position counting from 1, as sheet= (--sheet).",
        )

    def _stored_numbers(self, options: ReadOptions) -> pl.DataFrame:
        def table(dtype: Literal["float", "boolean"]) -> pl.DataFrame:
            return self._load(self._sheet, dtype)[0].select(self._cells.columns)[self._lines - 1]

        # fastexcel also gives true as 1, and the text "1.234" as 1.234. Only text has no truth value.
        is_number = [~cells.is_in(["true", "false"]) for cells in self._cells]
        if options.decimal == "," or any(cells.str.contains("[0-9],[0-9]").any() for cells in self._cells):
            is_number = [known & truth.is_not_null() for known, truth in zip(is_number, table("boolean"), strict=True)]
        return pl.DataFrame(
            [
                numbers.set(~known.fill_null(False), None)
                for numbers, known in zip(table("float"), is_number, strict=True)
            ]
        )


def _find_table(grid: pl.DataFrame, header_row: int | None) -> Layout | None:
    def search(count: int) -> tuple[Layout, None] | None:
        rows = [Row(line, cells) for line, cells in enumerate(grid.head(count).iter_rows(), 1)]
        layout = find_layout(rows, None, header_row)
        return (layout, None) if layout else None

    found = search_in_steps(grid.height, header_row, 120, search)
    return found[0] if found else None


def _with_errors(grid: pl.DataFrame, sheet: ExcelSheet) -> pl.DataFrame:
    """Spell out the error cells, which fastexcel leaves empty."""
    if not any(column.has_nulls() for column in grid):
        return grid
    listing = sheet.to_arrow_with_errors()[1]
    spelled: dict[int, dict[int, str]] = {}
    for error in listing.errors if listing else ():
        if name := re.search(r"Error\((\w+)\)", error.detail):
            row, column = error.offset_position
            spelled.setdefault(column, {})[row] = _ERRORS.get(name[1], f"#{name[1].upper()}!")
    return grid.with_columns(
        grid.to_series(column).scatter(list(cells), list(cells.values())) for column, cells in spelled.items()
    )


def _with_plain_times(grid: pl.DataFrame) -> pl.DataFrame:
    """Undo fastexcel's spelling of times and durations as days near 1900, and of dates as midnights."""

    def plain(cell: pl.Expr) -> pl.Expr:
        day = cell.str.head(10).str.to_date("%Y-%m-%d", strict=False)
        days = (day - pl.date(1899, 12, 31)).dt.total_days().clip(0)
        hours = 24 * days + cell.str.slice(11, 2).cast(pl.Int64, strict=False)
        return (
            pl.when(cell.str.contains(r"^(?:1899-12-3[01]|1900-0[12]-[0-9]{2}) [0-9]{2}:"))
            .then(hours.cast(pl.String) + cell.str.slice(13))
            .otherwise(cell.str.replace(r"^([0-9]{4}-..-..) 00:00:00$", "${1}"))
        )

    dated = [column.name for column in grid if column.str.contains(r"^[0-9]{4}-..-.. ..:").any()]
    return grid.with_columns(plain(pl.col(name)).alias(name) for name in dated)

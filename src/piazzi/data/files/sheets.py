"""Tables in workbooks: xlsx, xlsm, xlsb, xls and ods."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import count
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from piazzi.data.files.blocks import Block, clean_name, distinct_names
from piazzi.data.files.dialects import ONE_COLUMN, Dialect
from piazzi.data.files.options import ReadOptions
from piazzi.data.files.rows import Row
from piazzi.data.files.sections import Section, sections
from piazzi.data.files.sources import ByteSource, reporting
from piazzi.data.files.spelling import quoted
from piazzi.data.files.typed import ObjectBlock, spell
from piazzi.errors import DataError
from piazzi.formula.names import listed

Sheet = list[list[Any]]
Range = tuple[tuple[int, int], tuple[int, int]]  # The first and the last cell, as (row, column) from 0.

_REMEDY = "Check that the file is whole and has no password, or export the table again."
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d?)M(\d\d?(?:\.\d+)?)S")


def sheet_blocks(source: ByteSource, options: ReadOptions) -> Iterator[Block]:
    """The tables on the sheet asked for, or on every sheet, the hidden ones last."""
    content = io.BytesIO(source.read())  # Given a path, Calamine would go by the extension.
    with reporting(f"{source.label} as a workbook", _REMEDY):
        book, ods_merges = CalamineWorkbook.from_filelike(content), _ods_merges(content)
    sheets = sorted(book.sheets_metadata, key=lambda sheet: sheet.visible != SheetVisibleEnum.Visible)
    wanted = None if options.sheet is None else _named(options.sheet, book.sheet_names, source)
    names = [sheet.name for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet and wanted in (None, sheet.name)]
    failures: list[DataError] = []
    for name in names:
        try:
            with reporting(f"sheet {quoted(name)} of {source.label}", _REMEDY):
                page = SheetPage(*_load(book, name, ods_merges))
            notes = [f"Sheet {quoted(name)} was read.", *(failure.cause for failure in failures)] if names[1:] else []
            yield from (page.block(section, name, notes) for section in sections(page, options))
        except DataError as failure:
            failures.append(failure)
    if failures and len(failures) == len(names):
        raise failures[0]


def _named(wanted: str | int, names: Sequence[str], source: ByteSource) -> str:
    for name in sorted(names, key=lambda name: name != wanted) if isinstance(wanted, str) else ():
        if name.strip().casefold() == str(wanted).strip().casefold():
            return name
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    remedy = f"Give one of {listed(names)}, or its position counting from 1, as sheet= (--sheet)."
    raise DataError(f"There is no sheet {wanted!r} in {source.label}.", remedy)


def _load(book: CalamineWorkbook, name: str, ods_merges: dict[str, list[Range]] | None) -> tuple[Sheet, list[Range]]:
    def plain(cell: Any) -> Any:
        if ods_merges is not None and isinstance(cell, str) and (parts := _ODS_DURATION.fullmatch(cell)):
            # Calamine leaves a duration in this form unless it lies within a day.
            duration = timedelta(hours=int(parts[2]), minutes=int(parts[3]), seconds=float(parts[4]))
            return -duration if parts[1] else duration
        return cell.value if isinstance(cell, CellError) else cell

    sheet = book.get_sheet_by_name(name, load_merged_cells=ods_merges is None)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    merges = sheet.merged_cell_ranges if ods_merges is None else ods_merges.get(name, [])
    rows = [list(map(plain, row)) if ods_merges is not None or CellError in map(type, row) else row for row in rows]
    return rows, merges


def _ods_merges(content: io.BytesIO) -> dict[str, list[Range]] | None:
    """The merged cells by sheet, if the workbook is OpenDocument, for which Calamine does not give them."""
    if not content.getvalue().startswith(b"PK") or "content.xml" not in zipfile.ZipFile(content).namelist():
        return None
    merges: dict[str, list[Range]] = {}
    document = zipfile.ZipFile(content).read("content.xml")
    for table in ElementTree.fromstring(document).iter(f"{_ODS_TABLE}table") if b"-spanned" in document else ():
        found, top = merges.setdefault(table.get(f"{_ODS_TABLE}name", ""), []), 0
        for row in table.iter(f"{_ODS_TABLE}table-row"):
            left = 0
            for cell in row:
                height, width = (int(cell.get(f"{_ODS_TABLE}number-{way}-spanned", 1)) for way in ("rows", "columns"))
                if height * width > 1:
                    found.append(((top, left), (top + height - 1, left + width - 1)))
                left += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
            top += int(row.get(f"{_ODS_TABLE}number-rows-repeated", 1))
    return merges


class SheetPage:
    """The cells of a sheet. A merged cell fills its whole range, unless it is a title on a row of its own."""

    def __init__(self, cells: Sheet, merges: Sequence[Range]) -> None:
        self._cells = cells
        self._spans: dict[int, list[range]] = {}  # By line, the columns of each merged cell.
        for (top, left), (bottom, right) in merges:
            row = cells[top] if top < len(cells) else []
            span, is_title = range(left, min(right + 1, len(row))), right > left and len(row) - row.count(None) < 2
            for line, covered in enumerate(cells[top : bottom + 1] if span else (), top + 1):
                self._spans.setdefault(line, []).append(span)
                if not is_title:
                    covered[left : span.stop] = [row[left]] * len(span)
            for under in cells[bottom + 1 : bottom + 2] if len(span) > 1 and isinstance(row[left], str) else ():
                if under[left : left + 2] == [1, 2] and left and under[0] in (None, row[0]):
                    numbers = under[left : span.stop]  # Replicates may be named by their numbers alone.
                    under[left : span.stop] = [f"{row[left]}_{k}" if n == k else n for k, n in enumerate(numbers, 1)]

    def lines(self, first: int) -> Iterator[str]:
        return ("\t".join(row.filled) for row in self.rows(first, ONE_COLUMN))

    def rows(self, first: int, dialect: Dialect) -> Iterator[Row]:
        return (Row(line, map(spell, self._cells[line - 1])) for line in range(first, len(self._cells) + 1))

    def _skim(self, first: int) -> Iterator[Row]:
        rows = (["0" if type(cell) is float else spell(cell) for cell in row] for row in self._cells[first - 1 :])
        return map(Row, count(first), rows)

    def dialects(self, lines: Sequence[str]) -> list[Dialect]:
        return [ONE_COLUMN]

    def block(self, section: Section, sheet: str, remarks: Sequence[str]) -> Block:
        layout, columns = section.layout, section.layout.columns()
        lines = [row.line for row in (section.body.rows(self._skim) if section.is_long else layout.shape.rows)]
        sample = [cell for row in layout.shape.rows for cell in self._cells[row.line - 1] if isinstance(cell, str)]
        about = section.describe(f"sheet {quoted(sheet)}, row", sample)
        notes = [*remarks, *layout.notes(), *section.body.notes.values()]
        names, replicates = list(columns.values()), dict[str, list[int]]()
        # Columns under one merged name are its replicates, unless they differ in unit, or in name beyond a number.
        for line in (layout.top_line - 1, layout.top_line) if layout.header else ():
            for span in self._spans.get(line, ()):
                title = clean_name(spell(self._cells[line - 1][span.start]))
                under = [k for k, column in enumerate(columns) if column in span]
                is_alike = len({re.sub(r"\d+", "", names[k]) for k in under}) == 1 < len(under)
                if title and is_alike and (under[0] > 0 or line == layout.top_line):
                    replicates |= {title: under} if len({about.units[k] for k in under}) == 1 else {}
                    for number, k in enumerate(under, 1):
                        names[k] = f"{title}_{number}" if names[k] == title else names[k]
        about = about._replace(names=distinct_names(names, notes), sheet=sheet, notes=notes)
        rows = [self._cells[line - 1] for line in lines]
        return ObjectBlock(about, [[row[column] for row in rows] for column in columns], lines, replicates)

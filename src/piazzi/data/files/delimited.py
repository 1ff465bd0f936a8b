"""Tables in text, with separators or in aligned columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import polars as pl

from piazzi.data.files.body import Body
from piazzi.data.files.cells import Customs, Piece, quoted
from piazzi.data.files.dialects import Dialect
from piazzi.data.files.numerals import EVIDENCE, Marks
from piazzi.data.files.options import GIVE_HEADER_ROW, ReadOptions
from piazzi.data.files.repairs import find_repair
from piazzi.data.files.sniffing import find_table
from piazzi.data.files.spelling import PLAIN_NUMBER, Kind, kind_of_cell
from piazzi.data.files.text import TAIL_BYTES, Text
from piazzi.errors import DataError

Types = dict[int, type[pl.DataType]]


class DelimitedPart:
    """A table in text. Blocks of plain numbers are parsed as such; any other block goes through text."""

    def __init__(self, text: Text, options: ReadOptions, notes: list[str]) -> None:
        self.notes = notes
        self._text = text
        self._label = text.source.label
        head, is_whole = _read_head(text, options.header_row)
        self._repair = find_repair(head)
        head = self._repair(head) if self._repair else head
        # Only a small text is kept, since a pattern may open thousands.
        self._whole = head if is_whole and len(head) < TAIL_BYTES else None
        self._layout, self._dialect = find_table(head, options, self._label)
        columns = self._layout.columns()
        self.names, self._columns = tuple(columns.values()), list(columns)
        self._width = max(columns) + 1
        sample = self._layout.shape.rows
        self._customs = Customs.of((cell for row in sample for cell in row.cells), self._dialect.separator)
        self._decimal = options.decimal or self._customs.decimal or "."
        self._missing = {
            column: row.cell(column)
            for row in sample
            for column in self._layout.shape.value_columns
            if row.kind(column) is Kind.MISSING
        }
        self._types = {column: self._plain_type(column, options) for column in self._layout.shape.value_columns}
        self._is_tidy = not (
            self._repair or self._dialect.is_aligned or self._decimal == "," or self._has_padded_quotes(head)
        )
        self._body = Body(self._layout, notes)
        self._refuse_split_numbers()
        notes += self._layout.notes()

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[Piece]:
        wanted = {str(self._columns[position]): str(position) for position in positions}
        spelled = {self._columns[position] for position in as_text}
        types = {c: dtype for c, dtype in self._types.items() if dtype is not None and c not in spelled}
        if at_once and (grid := self._parse_in_place(types, list(wanted))) is not None:
            yield Piece(_renamed(grid, wanted), self._customs, self._layout.first_line, decimal=self._decimal)
            return
        line = 1
        for block, is_last in [(self._whole, True)] if self._whole else self._text.blocks():
            if self._repair and not self._whole:
                block = self._repair(block)
            block, line = _from_line(block, line, self._layout.first_line)
            if block.isspace():
                line += block.count(b"\n") - 1
                continue
            if is_last and block.endswith((b"\n\n", b"\n\r\n")):
                block = block.rstrip(b"\r\n")  # Or the blank lines would send the block through text.
            if self._dialect.is_aligned:
                block = self._dialect.with_separators(block)
            grid = self._parse_plain(block, types, list(wanted), is_last=is_last)
            if grid is not None:
                yield Piece(_renamed(grid, wanted), self._customs, line, decimal=self._decimal)
                line += grid.height
                continue
            grid, lines = self._parse_text(block, line)
            keep, ended = self._body.select(grid, lines, is_last=is_last)
            if not keep.all():
                grid, lines = grid.filter(keep), lines.filter(keep)
            self._check_widths(grid, lines)
            yield Piece(_renamed(grid, wanted), self._customs, lines)
            if ended:
                return
            line += block.count(b"\n") - 1

    def _plain_type(self, column: int, options: ReadOptions) -> type[pl.DataType] | None:
        """The type to parse a column as, if its first cells are plain and unambiguous numbers."""
        cells = [cell for row in self._layout.shape.rows if (cell := row.cell(column))]
        cells = [cell for cell in cells if cell != self._missing.get(column)]
        comma = self._decimal == ","
        if not all(PLAIN_NUMBER.fullmatch(cell.replace(",", ".") if comma else cell) for cell in cells):
            return None
        if all(cell.lstrip("+-").isdigit() for cell in cells):
            return pl.Int64
        if comma and self._dialect.separator == ",":
            return None
        certain = re.compile(EVIDENCE[Marks.COMMA if comma else Marks.POINT])
        settled = options.decimal or (not comma and self._customs.point_is_usual)
        return pl.Float64 if settled or any(map(certain.search, cells)) else None

    def _parse_in_place(self, types: Types, wanted: list[str]) -> pl.DataFrame | None:
        """The whole of a large, plain file, which Polars reads faster unless it is cut into blocks."""
        source = self._text.source
        if self._whole or not self._is_tidy or self._layout.first_line > 2 or not self._text.may_be_utf8:
            return None
        tail = source.tail(TAIL_BYTES)
        if tail is None or b"\n" not in tail or source.magic.startswith(b"x^") or self._may_end_in_footer(tail):
            return None
        # Polars is faster when it need not look for quotes, and one among numbers would fail the parse.
        all_numbers = all(column in types and str(column) in wanted for column in range(self._width))
        quote = None if all_numbers and b'"' not in tail else '"'
        scan = self._scan(source.content, types, skip_lines=self._layout.first_line - 1, quote=quote)
        return self._ordinary_rows(scan, types, wanted, may_have_comments=True)

    def _parse_plain(self, block: bytes, types: Types, wanted: list[str], *, is_last: bool) -> pl.DataFrame | None:
        """A block with typed columns, or None unless every line is an ordinary row."""
        comma = self._decimal == "," and pl.Float64 in types.values()
        if (comma and b"." in block) or (is_last and self._may_end_in_footer(block)):
            return None
        has_quotes = b'"' in block
        if has_quotes and self._has_padded_quotes(block):
            return None
        scan = self._scan(block, types, decimal_comma=comma, quote='"' if has_quotes else None)
        grid = self._ordinary_rows(scan, types, wanted, may_have_comments=0 not in types and b"#" in block)
        return None if grid is None or (has_quotes and grid.height != _count_lines(block)) else grid

    def _ordinary_rows(
        self, scan: pl.LazyFrame, types: Types, wanted: list[str], *, may_have_comments: bool
    ) -> pl.DataFrame | None:
        # A row with a number in the witness column is no gap, header or remark.
        in_order = sorted(types, key=lambda column: str(column) not in wanted)
        witness = next(filter(self._is_full, in_order), None)
        if witness is None:
            return None
        filled = [witness, self._width - 1] if self._dialect.token else [witness]
        labels = [0] if may_have_comments and 0 not in types else []
        try:
            grid = scan.select(map(str, sorted({*map(int, wanted), *filled, *labels, self._width}))).collect()
        except pl.exceptions.PolarsError:
            return None
        if any(grid[str(column)].has_nulls() for column in filled) or grid[str(self._width)].count():
            return None
        return None if labels and grid["0"].str.starts_with("#").any() else grid

    def _is_full(self, column: int) -> bool:
        return column not in self._missing and all(row.cell(column) for row in self._layout.shape.rows)

    def _may_end_in_footer(self, block: bytes) -> bool:
        last = block[block.rfind(b"\n", 0, len(block) - 1) + 1 :].decode(errors="replace").rstrip("\r\n")
        return self._body.may_be_footer(Dialect(self._dialect.separator).rows([last])[0])

    def _has_padded_quotes(self, block: bytes) -> bool:
        return b'"' in block and self._dialect.separator.encode() + b' "' in block

    def _scan(
        self,
        content: bytes | str,
        types: Types,
        *,
        skip_lines: int = 1,
        decimal_comma: bool = False,
        quote: str | None = '"',
    ) -> pl.LazyFrame:
        """The block with one column more than the table, which catches rows that are too long."""
        if types:
            types = types | {self._width: pl.Boolean}  # It should be empty, and no type takes less room.
        return pl.scan_csv(
            content,
            glob=False,
            has_header=False,
            skip_lines=skip_lines,
            separator=self._dialect.separator,
            quote_char=quote,
            schema={str(column): types.get(column, pl.String) for column in range(self._width + 1)},
            decimal_comma=decimal_comma,
            null_values={str(column): word for column, word in self._missing.items() if column in types} or None,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )

    def _parse_text(self, block: bytes, line: int) -> tuple[pl.DataFrame, pl.Series]:
        """Every cell of the block as text, and the line on which each row starts."""
        separator = self._dialect.separator
        has_quotes = b'"' in block and any(
            f'{start}"'.encode() in block for start in (separator, "\n", separator + " ")
        )
        tight = block
        if has_quotes and self._has_padded_quotes(block):
            pattern = rf'([\n\x{ord(separator):02x}]) *("(?:[^"]|"")*") *'
            tight = pl.Series([block.decode()]).str.replace_all(pattern, "${1}${2}").item().encode()
        try:
            grid = self._scan(tight, {}, quote='"' if has_quotes else None).collect()
        except pl.exceptions.PolarsError:
            grid = None
        if grid is not None and (not has_quotes or grid.height == _count_lines(block)):
            return grid, pl.int_range(line, line + grid.height, eager=True)
        if grid is not None and not re.search(rb'[^"\n%s]"[^"\r\n%s]' % ((re.escape(separator).encode(),) * 2), tight):
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)).cast(pl.Int64)
            return grid, grid.select(line + (breaks + 1).cum_sum() - breaks - 1).to_series()
        # Polars cannot follow quotes that both enclose cells and stand loose in others.
        rows = list(Dialect(separator).split(block.decode().replace("\r\n", "\n").split("\n")[1:]))
        cells = {
            str(column): [row[column] or None if column < len(row) else None for _, row in rows]
            for column in range(self._width + 1)
        }
        return pl.DataFrame(cells, dict.fromkeys(cells, pl.String)), pl.Series([line + k for k, _ in rows])

    def _check_widths(self, grid: pl.DataFrame, lines: pl.Series) -> None:
        """Refuse rows whose cells may have slipped into other columns."""
        extra = grid.to_series(self._width)
        surplus = extra.str.strip_chars() != ""
        if self._width - 1 in self._layout.shape.value_columns and not self._dialect.is_aligned:
            surplus &= extra.str.contains(r"^\W*[0-9]")  # A remark after the last value moves nothing.
        elif self._dialect.token:
            surplus &= ~extra.str.starts_with("#")
        for index in surplus.arg_true().head(1):
            raise DataError(
                f"Line {lines[index]} of {self._label} has more cells than the table's "
                f"{self._width} columns, from {quoted(extra[index])} on.",
                "Correct the line, and put quotes around any cell that contains the separator. "
                'If the separator was misjudged, give it, as in separator=";" (--separator ";").',
            )
        if self._dialect.token:
            for index in grid.to_series(self._width - 1).is_null().arg_true().head(1):
                raise DataError(
                    f"Line {lines[index]} of {self._label} has fewer cells than the table's {self._width} "
                    f"columns, from {quoted(grid.item(index, 0) or '')} on, "
                    "and spaces do not show which are missing.",
                    "Write NA for each missing value, or start the line with # if it is a remark.",
                )

    def _refuse_split_numbers(self) -> None:
        header, shape = self._layout.header, self._layout.shape
        if self._dialect.separator != "," or not header or len(header.names) >= shape.width:
            return
        row = next(row for row in shape.rows if row.extent >= shape.width)
        if any(kind_of_cell(cell) is Kind.NUMBER for cell in row.cells[len(header.names) :]):
            raise DataError(
                f"Line {row.line} of {self._label} has {row.extent} cells under {len(header.names)} names; "
                "commas within numbers may have split them.",
                f"Save the file with semicolons or tabs, or name every column. {GIVE_HEADER_ROW}",
            )


def _renamed(grid: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    return pl.DataFrame([grid[old].alias(new) for old, new in names.items()])


def _count_lines(block: bytes) -> int:
    return block.count(b"\n") - block.endswith(b"\n")


def _from_line(block: bytes, line: int, first: int) -> tuple[bytes, int]:
    """A block that starts at `line`, without its lines before `first`."""
    start = 0
    while line < first and (end := block.find(b"\n", start + 1)) >= 0:
        start, line = end, line + 1
    return (block[start:], line) if line >= first else (b"\n", line)


def _read_head(text: Text, header_row: int | None) -> tuple[bytes, bool]:
    """The first block, or enough blocks to hold some rows under the header."""
    head = b"\n"
    for block, is_last in text.blocks():
        head = head + block[1:] if len(head) > 1 else block
        if is_last or re.match(rb"(?:.*\n){%d}" % min((header_row or 0) + 20, len(head)), head):
            break
    return head, is_last

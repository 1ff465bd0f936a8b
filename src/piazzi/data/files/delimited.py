"""Tables in text, with separators or in aligned columns."""

import re
from bisect import insort
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl

from piazzi.data.files.blocks import Block, Cells
from piazzi.data.files.body import SKIPPED_LABEL, SUMMARY_LABEL, TOTAL_LABEL, UNKNOWN
from piazzi.data.files.numerals import decimal_mark
from piazzi.data.files.options import GIVE_HEADER_ROW, ReadOptions
from piazzi.data.files.rows import Row
from piazzi.data.files.sections import Section, sections
from piazzi.data.files.spelling import MISSING, PADDING, PATTERNS, PLAIN_NUMBER, quoted
from piazzi.data.files.text import Text
from piazzi.errors import DataError

Types = dict[int, type[pl.DataType]]
Grid = dict[int, pl.Series]  # By position in a row. The one after the table's last catches rows that are too long.

FIRST_CHUNK, LARGEST_CHUNK = 1 << 17, 8 << 20  # Bytes.
_USUAL_CODES = rb"#N/A|N/?A\b|n/a|null|NULL"
_INTEGER = re.compile("[-+]?[0-9]{1,18}")
_SPACED = r"^ *[-+.0-9eE]+(?: +(?:[-+.0-9eE]{1,2}|[-+.0-9eE]{4,}))+ *$"  # Several numbers, not one in thousands.
_MOST_GAPS = 500  # In a chunk. More than these are only spacing or missing values.


def text_blocks(text: Text, options: ReadOptions) -> Iterator[Block]:
    for section in sections(text, options):
        block = TextBlock(text, section, options)
        yield block
        if section.body.end == UNKNOWN:
            block.count()


# Polars 1 has no such option, and ignores them with the ragged lines.
_IGNORE_EXTRA: dict[str, Any] = {} if pl.__version__.startswith("1.") else {"extra_columns": "ignore"}


class TextBlock(Block):
    """Polars parses a long table in chunks, and only the rows that stand out are judged one by one."""

    def __init__(self, text: Text, section: Section, options: ReadOptions) -> None:
        self._text, self._layout, self._body = text, section.layout, section.body
        self._dialect, self._shape, self._width = self._layout.dialect, self._layout.shape, self._layout.width
        self.about = section.describe("line", [cell for row in self._shape.rows for cell in row.filled])
        self.about.notes[:0] = text.notes
        self._decimal = options.decimal or self.about.context.decimal or "."
        self._swap = str.maketrans(self._decimal + ".,".strip(self._decimal), ".,")
        self._is_decimal_settled = bool(options.decimal) or self.about.context.point_is_usual
        spelled = (row.cell(column) for row in self._shape.rows for column in self._shape.values)
        self._code = next((cell for cell in spelled if cell and cell.lower() in MISSING), "")  # For missing values.
        self._witnesses = list(self._shape.values)[:3]  # A line with no value in any of these may be no row.

    def count(self) -> int:
        return sum(len(lines) for _, lines in self._grids([], self._types(())))

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[list[Cells]]:
        columns = list(self._layout.columns())
        wanted, types = [columns[k] for k in positions], self._types([columns[k] for k in as_text])
        if at_once and self.about.is_long and not self._shape.start and (grid := self._parse_in_place(wanted, types)):
            yield [Cells(grid[column], self._layout.first_line, decimal=self._decimal) for column in wanted]
            return
        for grid, lines in self._grids(wanted, types):
            self._check_widths(grid, lines)
            yield [Cells(grid[column], lines, decimal=self._decimal) for column in wanted]
        self.about.notes.extend(note for note in self._body.notes.values() if note not in self.about.notes)

    def _types(self, as_text: Sequence[int]) -> Types:
        """The types of the columns whose first cells are plain and unambiguous numbers."""
        types: Types = {}
        for column in self._shape.values.keys() - as_text:
            cells = [row.cell(column) for row in self._shape.rows if row.cell(column).lower() not in MISSING]
            if all(map(_INTEGER.fullmatch, cells)):
                types[column] = pl.Int64
            elif all(PLAIN_NUMBER.fullmatch(cell.translate(self._swap)) for cell in cells):
                is_settled = self._is_decimal_settled or decimal_mark(cells)
                types |= {column: pl.Float64} if is_settled and self._decimal != self._dialect.mark else {}
        return types

    def _grids(self, wanted: Sequence[int], types: Types) -> Iterator[tuple[Grid, pl.Series]]:
        """Runs of the table's rows, with the line of each."""
        if not self.about.is_long:
            yield self._grid_of(self._shape.rows, wanted, types)
            return
        line, size, judged, skipped = self._layout.first_line, FIRST_CHUNK, 0, set[int]()
        offset = self._text.offset(line)
        while line < self._body.end and len(chunk := self._text.chunk(offset, size)) > 1:
            grid, lines, following = self._parse(chunk, line, wanted, types)
            insort(self._text.offsets, (following - 1, offset + chunk.rfind(b"\n", 0, -1)))
            for suspect in self._suspects(grid, lines, chunk, skipped):
                if judged <= suspect < self._body.end:
                    _, rows, judged = self._body.interruption(suspect)
                    skipped.update(row.line for row in rows)
            if skipped or self._body.end < following:
                keep = ~lines.is_in(skipped) & (lines < self._body.end)
                grid, lines = {column: cells.filter(keep) for column, cells in grid.items()}, lines.filter(keep)
            yield grid, lines
            line, offset, size = following, offset + len(chunk) - 1, min(8 * size, LARGEST_CHUNK)
            skipped = {number for number in skipped if number >= line}
        self._body.end = min(self._body.end, line)

    def _needed(self, wanted: Sequence[int]) -> list[int]:
        ends = [0, self._width - 1] if self._dialect.token or self._dialect.mark == "\t" else []
        return sorted({*wanted, *self._witnesses, self._shape.start, *ends, self._width})

    def _grid_of(self, rows: Sequence[Row], wanted: Sequence[int], types: Types) -> tuple[Grid, pl.Series]:
        grid = {}
        for column in self._needed(wanted):
            cells = [row.cell(column).translate(self._swap if column in types else {}) or None for row in rows]
            grid[column] = pl.Series(cells, dtype=pl.String).cast(types.get(column, pl.String), strict=False)
        return grid, pl.Series([row.line for row in rows], dtype=pl.Int64)

    def _parse_in_place(self, wanted: Sequence[int], types: Types) -> Grid | None:
        """The rest of the file, if it is all plain rows. Polars is faster when it need not be cut into chunks."""
        source, first = self._text.source, self._layout.first_line
        tail = source.read(start=max(0, source.size - 4096)).removesuffix(b"\n")
        last = Row(0, self._dialect.split(tail.rpartition(b"\n")[2].decode(errors="replace")))
        is_plain = self._dialect.is_plain and self._decimal == "." and not source.magic.startswith(b"x^")
        if not (types and is_plain and self._body.is_ordinary(last)) or self._text.offset(first) > FIRST_CHUNK:
            return None
        # Polars is faster when it need not look for quotes, and one among numbers would fail the parse.
        has_quotes = b'"' in tail or not set(range(self._width)) <= types.keys() & wanted
        grid = None if b' "' in tail else self._scan(source.content, first - 1, wanted, types, has_quotes)
        if not grid or grid[self._width].count() or self._marks(grid)[0].any():
            return None
        self._body.end = UNKNOWN - 1
        insort(self._text.offsets, (self._body.end, source.size))
        return grid

    def _parse(self, chunk: bytes, line: int, wanted: Sequence[int], types: Types) -> tuple[Grid, pl.Series, int]:
        """A chunk's cells, the line of each row, and the line after the chunk."""
        grid, has_quotes = None, b'"' in chunk
        with suppress(pl.exceptions.PolarsError):
            plain = self._dialect.plain(chunk)
            if not has_quotes or f'{self._dialect.mark} "'.encode() not in plain:
                is_typed = types and not (self._decimal == "," and b"." in chunk and pl.Float64 in types.values())
                grid = self._scan(plain, 1, wanted, types, has_quotes) if is_typed else None
                if is_typed and not grid and not self._code and (code := re.search(_USUAL_CODES, plain)):
                    self._code = code[0].decode()
                    grid = self._scan(plain, 1, wanted, types, has_quotes)
                grid = grid or self._scan(plain, 1, wanted, {}, has_quotes)
        height = len(grid[self._width]) if grid else 0
        count = height if grid and not has_quotes else chunk.count(b"\n") - chunk.endswith(b"\n")
        if grid and height == count:
            return grid, pl.int_range(line, line + count, eager=True), line + count
        # Some cells span lines, or have quotes that Polars cannot follow.
        rows = self._dialect.rows(islice(self._text.lines(line), count), line)
        return *self._grid_of(list(rows), wanted, {}), line + count

    def _scan(self, data: bytes | str, skip: int, wanted: Sequence[int], types: Types, has_quotes: bool) -> Grid | None:
        """What Polars reads after `skip` lines, or None if some cell does not suit its type."""
        needed = self._needed(wanted)
        codes = {str(column): self._code for column in needed if column in types and self._code}
        schema = {str(column): types.get(column, pl.String) for column in range(self._width)}
        scan = pl.scan_csv(
            data,
            glob=False,
            has_header=False,
            skip_lines=skip,
            separator=self._dialect.mark,
            quote_char='"' if has_quotes else None,
            schema=schema | {str(self._width): pl.Boolean if types else pl.String},  # No type takes less room.
            decimal_comma=self._decimal == "," and pl.Float64 in types.values(),
            null_values=codes or None,
            truncate_ragged_lines=True,
            missing_columns="insert",
            raise_if_empty=False,
            **_IGNORE_EXTRA,
        )
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return dict(zip(needed, scan.select(map(str, needed)).collect(), strict=True))
        return None

    def _marks(self, grid: Grid) -> tuple[pl.Series, pl.Series]:
        """The lines that may be no rows at all, and those whose first witness has no value."""
        first, lacking = grid[self._shape.start], list[pl.Series]()
        for column in self._witnesses:
            cells, pattern = grid[column], rf"^\s*(?:{PATTERNS[self._shape.values[column]]})\s*$"
            lacks = ~cells.str.contains(pattern).fill_null(False) if cells.dtype == pl.String else cells.is_null()
            lacking.append(lacks & lacking[-1] if lacking else lacks)
            if not lacking[-1].any():
                break
        broken = lacking[-1] if lacking else first.is_null()
        if first.dtype == pl.String:
            name = self._layout.header_rows[0].filled[0] if self._layout.header_rows else ""
            broken |= first.str.contains(SKIPPED_LABEL).fill_null(False) | first.eq_missing(name)
        return broken, (lacking or [broken])[0]

    def _suspects(self, grid: Grid, lines: pl.Series, chunk: bytes, skipped: set[int]) -> pl.Series:
        """The lines that may interrupt the table. Flawed rows matter only beside a line that is no row, or last.

        Where gaps are too many to be judged one by one, the blank lines are added to `skipped`.
        """
        first = grid[self._shape.start]
        if all(grid[c].dtype != pl.String and not grid[c].has_nulls() for c in (self._shape.start, *self._witnesses)):
            return lines.clear()
        broken, flawed = self._marks(grid)
        if broken.sum() > _MOST_GAPS:
            texts = pl.read_lines(chunk).to_series().gather(lines - lines[0] + 1)
            skipped.update(lines.filter(texts.str.contains(r"^[\s,;]*$")).to_list())
            broken &= texts.str.replace_all(r"(?i)\b(?:na|nan|n/a|null)\b", "").str.contains(r"[^\W\d]|[#=]")
        odd = broken | broken.shift(-1, fill_value=False) | flawed | grid[self._width].is_not_null() | first.is_null()
        if first.dtype == pl.String:
            odd |= first.str.strip_chars(PADDING).str.contains(SUMMARY_LABEL).fill_null(False)
            totals = first.str.contains(TOTAL_LABEL).fill_null(False)
            broken |= totals & (totals.sum() <= _MOST_GAPS)
        is_last = lines == lines[-1]
        runs = pl.DataFrame({"line": lines, "odd": odd | broken | is_last, "matters": broken | is_last})
        runs = runs.with_columns(run=pl.col("odd").rle_id()).filter("odd")
        return runs.filter(pl.col("matters").any().over("run"))["line"]

    def _check_widths(self, grid: Grid, lines: pl.Series) -> None:
        """Refuse rows whose cells may have slipped into other columns."""
        extra, last, label = grid[self._width], self._width - 1, self._text.source.label
        # A remark after the last value moves nothing.
        surplus = r"^\W*[0-9]" if last not in self._shape.labels else r"^\s*[^\s#]" if self._dialect.token else r"\S"
        for index in extra.cast(pl.String).str.contains(surplus).arg_true().head(1) if extra.count() else ():
            raise DataError(
                f"Line {lines[index]} of {label} has more cells than the table's {self._width} columns, "
                f"from {quoted(str(extra[index]).strip())} on.",
                "Name every column, row numbers too, and put quotes around any cell that contains the separator, as "
                f'1,5 may. If the separator was misjudged, give it, as in separator=";". {GIVE_HEADER_ROW}',
            )
        for line in lines.filter(grid[last].is_null()) if self._dialect.token and last in self._shape.values else ():
            if len(self._dialect.split(next(self._text.lines(line)))) < self._width:
                cause = f"Line {line} of {label} has fewer cells than the table's {self._width} columns"
                remedy = "Write NA for each missing value, or start the line with # if it is a remark."
                raise DataError(f"{cause}, and spaces do not show which are missing.", remedy)
        if self._dialect.mark == "\t" and grid[0].dtype == pl.String:
            for line in lines.filter(grid[last].is_null() & grid[0].str.contains(_SPACED)).head(1):
                remedy = 'Put tabs between its cells, or give separator="space" (--separator space).'
                raise DataError(f"Line {line} of {label} has spaces between cells where others have tabs.", remedy)

"""Rows of cells, and the shape that some rows have in common."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

from piazzi.data.files.spelling import PADDING, VALUES, Kind, kind_of_cell

COMMENT = r"#|//|%|!|;|```"
SETTING = re.compile(r'\W*[^\W\d][^\t,;":=]*(?:=|:(?:[\s,;"]|$))')  # A key, as in "Gain: 5".
_RULE = re.compile(r"[-=_*+|:~# ]*")


class Row:
    """The cells of a row, without padding. `text` is the line as written, if it came from text."""

    def __init__(self, line: int, cells: Iterable[str], text: str = "", last_line: int | None = None) -> None:
        self.line, self.last_line, self.text = line, last_line or line, text
        self.cells = [cell.strip(PADDING) for cell in cells] or [""]
        self.filled = [cell for cell in self.cells if cell]
        self.start = self.cells.index(self.filled[0]) if self.filled else 0
        self.extent = len(self.cells) - self.cells[::-1].index(self.filled[-1]) if self.filled else 0

    @cached_property
    def kinds(self) -> list[Kind]:
        return [kind_of_cell(cell) for cell in self.cells]

    @cached_property
    def words(self) -> set[str]:
        return {cell for cell, kind in zip(self.cells, self.kinds, strict=True) if kind is Kind.TEXT}

    @cached_property
    def is_comment(self) -> bool:
        if not re.match(COMMENT, self.cells[0]) or self.kinds[0] is not Kind.TEXT:
            return False
        is_label = re.match(r'"?#\w+(?:"|[,;\t]|$)', self.text or self.cells[0])  # As #ff0000 is.
        return not (is_label and self.count(VALUES))

    @cached_property
    def is_data(self) -> bool:
        return not self.is_comment and any(kind in VALUES for kind in self.kinds)

    @property
    def is_empty(self) -> bool:
        """Whether it is blank, or only a line drawn with dashes or the like. Single dashes are missing values."""
        cells = self.filled
        return cells in ([], ["#"]) or (all(map(_RULE.fullmatch, cells)) and any(len(cell) > 2 for cell in cells))

    @property
    def opens_with_word(self) -> bool:
        return self.kinds[self.start] is Kind.TEXT

    @property
    def is_setting(self) -> bool:
        return self.kinds[self.start] not in VALUES and bool(SETTING.match(self.text or self.cells[self.start]))

    @cached_property
    def is_series(self) -> bool:
        """Whether its numbers may name columns: 2019, 2020, 2021, or 1, 2, 3 as on a plate."""
        cells = [cell for cell, kind in zip(self.cells, self.kinds, strict=True) if kind is Kind.NUMBER]
        if len(cells) < 2 or not all(cell.isascii() and cell.isdigit() and len(cell) < 5 for cell in cells):
            return False
        steps = {int(b) - int(a) for a, b in pairwise(cells[:6])}
        if int(cells[0]) > 1800:
            return max(map(int, cells)) < 2200 and (min(steps) > 0 or steps == {-1})
        return steps == {1} and int(cells[0]) < 2 and (not self.cells[0] or len(cells) > 2 + 3 * int(cells[0]))

    def heads(self, below: Sequence[Self]) -> bool:
        """Whether the row is numbers that name the columns of the rows below it."""
        if not self.is_series or len(below) < 2 or any(row.is_series for row in below):
            return False
        has_corner = self.opens_with_word or self.start > below[0].start
        return has_corner or not any(cell.isdigit() for row in below for cell in row.cells)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def kind(self, column: int) -> Kind:
        return self.kinds[column] if column < len(self.cells) else Kind.EMPTY

    def count(self, kinds: Iterable[Kind], columns: Iterable[int] | None = None) -> int:
        """The number of cells of these kinds, in these columns or in all."""
        return sum(kind in kinds for kind in (self.kinds if columns is None else map(self.kind, columns)))


class RowPattern(NamedTuple):
    """What the columns of some rows hold. `values` has the kind of each column of values, the fullest first."""

    rows: Sequence[Row]
    start: int
    width: int
    values: dict[int, Kind]
    labels: set[int]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        several = [row for row in rows if len(row.filled) > 1]
        typical = several if len(several) > 1 or rows[0] in several else rows
        width = sorted(row.extent for row in typical)[3 * len(typical) // 4]
        some = [*typical[:10], *typical[10 :: len(typical) // 20 | 1]]  # A stride alone may meet only one group.
        values, labels = [], set()
        for column in range(width):
            counts = Counter(row.kind(column) for row in some)
            kind = max(VALUES, key=counts.__getitem__)
            if counts[kind] + counts[Kind.FAILED] >= max(counts[Kind.TEXT], 1):
                values.append((-counts[kind], column, kind))
            elif counts[Kind.TEXT]:
                labels.add(column)
        return cls(rows, min(row.start for row in typical), width, {c: k for _, c, k in sorted(values)}, labels)

    @property
    def opens_with_labels(self) -> bool:
        return self.start in self.labels

    def steps(self) -> set[int]:
        """The steps of the first column if it holds only whole numbers, or else 0."""
        cells = [row.cell(0) for row in self.rows]
        is_whole = all(cell.isdecimal() and len(cell) < 19 for cell in cells)
        return {int(b) - int(a) for a, b in pairwise(cells)} if is_whole else {0}

    def words_in(self, row: Row) -> int:
        """How many words a row has where values belong."""
        return row.count([Kind.TEXT], self.values)

    def values_in(self, row: Row) -> int:
        return sum(row.kind(column) is kind for column, kind in self.values.items())

"""Single rows, as the search for a table sees them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from piazzi.data.files.spelling import VALUES, Kind, kind_of_cell

# Spreadsheet errors, such as #N/A, #DIV/0! and #¡VALOR!, are cells.
COMMENT = r"^(?:#|//|%|!|;|```)"
NOT_COMMENT = r"^#(?:N/?A\b|(?:NV|N/[BDV]|Н/Д)$|[^ a-z#!?]+[!?]|###+$)"
RULE = r"^[-=_*+|:~ ]*[-=_*~]{3}[-=_*+|:~ ]*$"


class Row:
    """The cells of a row. `text` is the line as written, if it came from text."""

    __slots__ = ("cells", "extent", "is_comment", "is_data", "kinds", "last_line", "line", "text")

    def __init__(self, line: int, cells: Sequence[str | None], text: str = "") -> None:
        self.line = line
        self.last_line = line + (sum(cell.count("\n") for cell in cells if cell) if '"' in text else 0)
        self.text = text
        self.cells = [cell.strip().strip("\0\x1a\ufeff\u200b") if cell else "" for cell in cells] or [""]
        self.kinds = [kind_of_cell(cell) for cell in self.cells]
        self.extent = len(self.cells)
        while self.extent and not self.cells[self.extent - 1]:
            self.extent -= 1
        first = self.cells[0]
        has_values = any(map(VALUES.__contains__, self.kinds))
        self.is_comment = (
            self.kinds[0] is Kind.TEXT
            and not first[0].isalnum()
            and bool(re.match(COMMENT, first))
            and not re.match(NOT_COMMENT, first)
            and not (has_values and re.fullmatch(r"#\w+", first))  # A label, such as #ff0000 or #12.
        )
        self.is_data = has_values and not self.is_comment

    @property
    def is_blank(self) -> bool:
        return self.extent == 0

    @property
    def is_rule(self) -> bool:
        return not re.search(r"\w", "".join(self.cells)) and any(
            re.match(RULE, cell[:100].lstrip("#")) for cell in self.cells[:3]
        )

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def words(self) -> set[str]:
        return {cell for cell, kind in zip(self.cells, self.kinds, strict=True) if kind is Kind.TEXT}

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def kind(self, column: int) -> Kind:
        return self.kinds[column] if column < len(self.kinds) else Kind.EMPTY

    def has_words_in(self, columns: Iterable[int]) -> bool:
        return any(self.kind(column) is Kind.TEXT for column in columns)

    def has_values_in(self, columns: Iterable[int]) -> bool:
        return any(self.kind(column) in VALUES for column in columns)

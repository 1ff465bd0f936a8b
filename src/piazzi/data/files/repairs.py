"""Text whose separators are disguised: by quotes around whole rows, or by full-width forms."""

from __future__ import annotations

import re
from collections.abc import Callable

import polars as pl

# A spreadsheet that opened a file into one column saves each row as one quoted cell.
_QUOTED_ROW = r'^"((?:[^"]|"")*)"[;,]*\r?$'


def find_repair(head: bytes) -> Callable[[bytes], bytes] | None:
    """What to do to every block of a text that opens with `head`, if anything."""
    lines = [line for line in head[:65536].decode(errors="ignore").split("\n", 22)[:22] if line.strip()]
    lines = lines[:-1] if len(head) > 65536 else lines
    if len(lines) < 2:
        return None
    if all("，" in line and not re.search("[,;\t]", line) for line in lines):
        return lambda block: block.replace("，".encode(), b",")
    lines = [line for line in lines if re.search("[,;\t]", line)]  # Without titles and footers.
    if len(lines) < 2 or not all(re.match(_QUOTED_ROW, line) for line in lines):
        return None
    top, *rows = (line.rstrip(";,\r") for line in lines)
    # One column of "1,5" has no comma in its name, or one with a space, as in "Length, mm".
    has_names = re.match(r"\W*[^\W\d]", top) and not re.search(r"\d,\d", top) and (", " not in top or ", " in rows[0])
    marks = ";\t," if has_names else ";\t"
    return _without_row_quotes if any(all(mark in line for line in (top, *rows)) for mark in marks) else None


def _without_row_quotes(block: bytes) -> bytes:
    inside = pl.first().str.extract(_QUOTED_ROW).str.replace_all('""', '"', literal=True)
    return str(pl.read_lines(block).select(inside.fill_null(pl.first()).str.join("\n")).item()).encode() + b"\n"

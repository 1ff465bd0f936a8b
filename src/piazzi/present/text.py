"""Reports for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence

from piazzi.console import legible
from piazzi.errors import display_width, printable
from piazzi.present.summary import Listing, Summary

_WIDTH = 100


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> list[str]:
    """Lines of a table whose columns are flush right, but for those in `left`."""
    cells = [[legible(printable(cell)) for cell in row] for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - display_width(cell))
        return cell + gap if index in left else gap + cell

    return ["   ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in cells]


def flagged(message: str) -> str:
    return textwrap.fill(printable(message), _WIDTH, initial_indent="! ", subsequent_indent="  ")


def paragraphs(*blocks: Sequence[str]) -> str:
    """Blocks of lines, as one text that the console can print."""
    return legible("\n\n".join("\n".join(block) for block in blocks if block))


def _packed(items: Sequence[str]) -> list[str]:
    """As many to a line as there is room for."""
    lines = list(items[:1])
    for item in items[1:]:
        if display_width(lines[-1] + item) + 3 <= _WIDTH:
            lines[-1] += "   " + item
        else:
            lines.append(item)
    return lines


def comparison_text(names: Sequence[tuple[str, str]], table: Listing, verdict: Sequence[str]) -> str:
    lines = [printable(f"{number}  {name}") for number, name in names]
    return paragraphs(lines, aligned([table.header, *table.rows]), verdict)


def report_text(summary: Summary) -> str:
    roles = [f"{role}: {names}" for role, names in summary.roles]
    title = summary.title.split("\n")
    heading = [*title, *(["", *_packed(roles)] if len(title) > 1 else ["   ".join(roles)]), *summary.notes]
    verdict = [flagged(finding.message) for finding in summary.findings]
    closing = ["   ".join(f"{name} {value}" for name, value in summary.figures), *summary.methods]
    tables = [
        aligned([header, *rows]) for _, header, rows in [("", summary.header, summary.estimates), *summary.tables]
    ]
    return paragraphs(list(map(printable, heading)), verdict, *tables, closing)

"""Reports for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence

from piazzi.errors import display_width, printable
from piazzi.present.summary import Summary

_WIDTH = 100


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> list[str]:
    """Lines of a table whose columns are flush right, but for those in `left`."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - display_width(cell))
        return cell + gap if index in left else gap + cell

    return ["   ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in cells]


def report_text(summary: Summary) -> str:
    heading = [summary.title, "   ".join(f"{role}: {names}" for role, names in summary.roles), *summary.notes]
    verdict = [
        textwrap.fill(printable(finding.message), _WIDTH, initial_indent="! ", subsequent_indent="  ")
        for finding in summary.findings
    ]
    closing = ["   ".join(f"{name} {value}" for name, value in summary.figures), *summary.methods]
    blocks = [list(map(printable, heading)), verdict, aligned([summary.header, *summary.estimates]), closing]
    return "\n\n".join("\n".join(block) for block in blocks if block)

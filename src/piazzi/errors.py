"""The errors that Piazzi raises. Each gives a cause and a remedy in the user's terms."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable

from piazzi.console import legible

_CONTEXT = 60  # Characters of a long formula shown on each side of a fault.


class PiazziError(Exception):
    """The root of every error that Piazzi raises on purpose."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return self.message(legible)

    def __repr__(self) -> str:
        return legible(super().__repr__())

    def message(self, spelled: Callable[[str], str] = str) -> str:
        """The whole text. Unlike `str(error)`, it does not depend on what the console can show."""
        return spelled(f"{self.cause} {self.remedy}".rstrip())


class FormulaError(PiazziError, ValueError):
    """The model, or an option that describes it, cannot be understood.

    `span` is the half-open range of characters at fault in `text`, for each front end to draw.
    """

    def __init__(self, cause: str, remedy: str = "", text: str = "", span: tuple[int, int] | None = None) -> None:
        super().__init__(cause, remedy)
        self.text = text
        self.span = span

    def excerpt(self) -> tuple[int, str, tuple[int, int]]:
        """The number of the line at fault, that line, and the span within it. A text of one line has the number 0."""
        start, end = self.span or (0, 0)
        if len(self.text.strip().splitlines()) < 2:
            return 0, self.text, (start, end)
        lines = self.text.splitlines(keepends=True)
        k = 0
        while k + 1 < len(lines) and start >= len(lines[k]):
            start, end, k = start - len(lines[k]), end - len(lines[k]), k + 1
        line = lines[k].splitlines()[0]
        return k + 1, line, (start, min(end, len(line) + 1))

    def message(self, spelled: Callable[[str], str] = str) -> str:
        """With the line at fault, and a pointer under it."""
        message = super().message(spelled)
        if self.span is None:
            return message
        number, line, (start, end) = self.excerpt()
        line, margin = "".join(" " if c.isspace() else c for c in line), f"line {number}: " if number else ""
        before, marked = line[max(0, start - _CONTEXT) : start], line[start:end][:_CONTEXT]
        after = line[start + len(marked) :][:_CONTEXT]
        before, marked, after = map(spelled, (before, marked, after))
        pointer = " " * display_width(margin + before) + "^" * max(1, display_width(marked))
        return f"{message}\n    {margin}{before}{marked}{after}\n    {pointer}"


class DataError(PiazziError, ValueError):
    """The data cannot be read, or cannot be fitted as it stands."""

    column: str | None = None  # Set if the fault is in one column of a file, and the others can still be read.


class FitError(PiazziError, RuntimeError):
    """No fit was found: no convergence, no finite optimum, or separation."""


def display_width(text: str) -> int:
    """Terminal cells that the text covers: CJK characters take two, combining marks none."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def printable(text: str) -> str:
    """Users' text without the control characters that would steer a terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)

"""Say why a person is waiting, and how long work is getting on."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from typing import Self

from piazzi.errors import printable

PATIENCE = 0.5  # Seconds of work before anything is drawn.
_REDRAW = 0.1  # Seconds between drawings.
_BAR = 20  # Cells.


def tell(message: str) -> None:
    """A line on standard error, be it a terminal, a notebook or a log. It may also be absent or closed."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(f"{printable(message)}\n")
        sys.stderr.flush()


class Progress:
    """Counts work towards `total`, if that is known. Any thread may advance it.

    The line goes to standard error, only if that is a terminal, and is wiped when the work ends.
    """

    def __init__(self, label: str, total: int | None = None) -> None:
        self.label, self.total, self.done = label, total, 0
        self._lock = threading.Lock()
        self._due = float("inf")
        self._width = 0

    def __enter__(self) -> Self:
        with contextlib.suppress(AttributeError, ValueError):  # Standard error may be absent or closed.
            if sys.stderr.isatty():
                self._due = time.monotonic() + PATIENCE
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._due = float("inf")
            if self._width:
                self._draw("")

    def advance(self, n: int = 1) -> None:
        with self._lock:
            self.done += n
            if (now := time.monotonic()) >= self._due:
                self._due = now + _REDRAW
                self._draw(self._line())

    def _line(self) -> str:
        import shutil

        line = f"{printable(self.label)}: {self.done:,}"
        if self.total:
            share = min(self.done / self.total, 1.0)
            line += f" of {self.total:,} [{'#' * int(share * _BAR):-<{_BAR}}] {share:.0%}"
        return line[: shutil.get_terminal_size().columns - 1]  # A line that wraps cannot be redrawn.

    def _draw(self, line: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # A terminal that has gone must not end the work.
            print(f"\r{line:<{self._width}}", end="" if line else "\r", file=sys.stderr, flush=True)
        self._width = len(line)

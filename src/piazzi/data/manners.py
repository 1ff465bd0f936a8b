"""What a column's numbers no longer show, and new values must share: their unit, decimal mark or clock."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError


class Manner(NamedTuple):
    unit: str = ""  # Or the currency.
    dial: float = 0.0  # The seconds after which the clock starts again, if the readings ran on past that.
    span: tuple[float, float] = (0.0, 0.0)  # The least and the greatest reading of such a clock.
    decimal: str = ""  # For labels such as 1.000: "," if that is a thousand, and "?" if it may be.

    def after(self, earlier: Manner | None) -> Manner:
        """For these rows and the earlier ones together."""
        if not (earlier and earlier.dial and self.dial):
            return self
        return self._replace(span=(min(self.span[0], earlier.span[0]), max(self.span[1], earlier.span[1])))


class ColumnNote(str):
    """A reader's note that keeps its facts, so that they go wherever the notes go."""

    column: str
    manner: Manner


def column_note(text: str, column: str, manner: Manner) -> ColumnNote:
    note = ColumnNote(text)
    note.column, note.manner = column, manner._replace(unit=unicodedata.normalize("NFKC", manner.unit))
    return note


def manners_in(notes: Iterable[str]) -> dict[str, Manner]:
    return {note.column: note.manner for note in notes if isinstance(note, ColumnNote)}


def require_unit(name: str, given: Manner | None, known: Manner | None, where: str = "when it was fitted") -> None:
    """A bare number is taken to be in the known unit."""
    if given and known and given.unit and known.unit and given.unit != known.unit:
        cause = f"{name!r} is in {given.unit}, but was in {known.unit} {where}."
        raise DataError(cause, f"Units are not converted: give it in {known.unit}.")


def on_nearest_turn(seconds: np.ndarray, dial: float, low: float, high: float) -> np.ndarray:
    """Readings of a clock, each on the turn that brings it nearest to a range: 01:00 may stand for 25:00."""
    turns = seconds + dial * np.array([[0.0], [1.0], [-1.0]])
    nearest = np.maximum(np.maximum(low - turns, turns - high), 0).argmin(axis=0)
    return turns[nearest, np.arange(len(seconds))]


def clock_text(seconds: float, decimals: int = 3) -> str:
    """As h:mm:ss, which is read back in only one way."""
    minutes, rest = divmod(round(abs(seconds), decimals), 60)
    fraction = f"{rest % 1:.{decimals}f}"[1:].rstrip("0").rstrip(".")
    return f"{'-' * (seconds < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{int(rest):02}{fraction}"

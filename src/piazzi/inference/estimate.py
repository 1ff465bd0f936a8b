"""`Estimate`: a number that follows from a fit, with its uncertainty."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass

from piazzi.console import legible
from piazzi.errors import printable
from piazzi.inference.rounding import interval_text, significant, with_error

NUMBERS = ("value", "stderr", "low", "high")  # Of an estimate.


@dataclass(frozen=True, slots=True, repr=False)
class Estimate:
    """A number that follows from a fit. An end of its interval is infinite where the data sets no limit."""

    value: float
    stderr: float
    low: float
    high: float
    level: float = 0.95
    name: str = ""
    extrapolated: bool = False  #: It lies outside the data that was fitted.
    origin: dt.datetime | None = None  #: If it is a date, the numbers are days since this.

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        """Rounded to the digits that the uncertainty supports. The fields have every digit."""
        value, ends = with_error(self.value, self.stderr), interval_text(self.value, self.stderr, self.low, self.high)
        if self.origin is not None and self.dates[0] is not None:
            clock = "days" if self.stderr >= 3 else "minutes" if self.stderr * 1440 >= 3 else "seconds"
            value, *limits = (
                "no limit" if date is None else str(date.date()) if clock == "days" else date.isoformat(" ", clock)
                for date in self.dates
            )
            value, ends = f"{value} ± {significant(self.stderr, 2)} days", ends and " to ".join(limits)
        remarks = [f"{100 * self.level:.10g}% interval {ends}"] * bool(ends and self.low != self.high)
        remarks += ["extrapolated"] * self.extrapolated
        text = f"{self.name} = " * bool(self.name) + value + f" ({'; '.join(remarks)})" * bool(remarks)
        return legible(printable(text))

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else repr(self)

    @property
    def dates(self) -> tuple[dt.datetime | None, ...]:
        """(value, low, high) as dates: None for one that is not a date, or is beyond the calendar."""
        return tuple(date_after(self.origin, days) for days in (self.value, self.low, self.high))


def date_after(origin: dt.datetime | None, days: float) -> dt.datetime | None:
    try:
        return None if origin is None else origin + dt.timedelta(days)
    except (OverflowError, ValueError):
        return None

"""Fill the columns that compare a column with text: 1 where the comparison holds, 0 where not, NaN for a gap."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piazzi.data.coding import moment_of, seconds_of
from piazzi.data.labels import meaning_of
from piazzi.data.manners import Manner, clock_text, manners_in, on_nearest_turn
from piazzi.data.values import is_single, label_values, typed_values
from piazzi.errors import DataError
from piazzi.formula.comparisons import TextComparison, comparisons_in
from piazzi.formula.design import level_number
from piazzi.formula.hidden import twin
from piazzi.formula.lags import sources_of
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats

if TYPE_CHECKING:
    import polars as pl

_TESTS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d.*)?")
_CLOCK = re.compile(r"\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_DAY, _NO_CLOCK = 86_400, Manner()


class Indicators(NamedTuple):
    each: tuple[TextComparison, ...]
    spent: frozenset[str]  # The sources that are read only through their comparisons.
    clocks: Mapping[str, Manner] = {}  # Of the sources whose clock ran on, once that is known.

    @property
    def timed(self) -> tuple[str, ...]:
        """The sources that are compared with a date or a time."""
        return tuple(dict.fromkeys(each.source for each in self.each if is_time(each.text)))

    @property
    def labels(self) -> tuple[str, ...]:
        """The sources to read as they are written, so that 007 is not 7."""
        return tuple(sorted(self.spent.difference(self.timed)))

    def names(self, fetched: Collection[str]) -> tuple[str, ...]:
        """The columns that `filled` makes of these."""
        return (*(name for name in fetched if name not in self.spent), *(each.name for each in self.each))

    def with_clocks(self, manners: Mapping[str, Manner]) -> Indicators:
        return self._replace(clocks={name: manners[name] for name in self.timed if manners.get(name, _NO_CLOCK).dial})

    def with_clocks_in(self, raw: Mapping[str, Any], reading: Mapping[str, Any], notes: Collection[str]) -> Indicators:
        """From a whole table, and the notes on how it was read."""
        import polars as pl

        manners: dict[str, Manner] = {}
        for name in {each.source for each in self.each if _CLOCK.fullmatch(each.text)}:
            own = list(notes)
            values = typed_values(name, _flat(values_in(raw, name)), reading, notes=own)
            # The note may be of an earlier reading, without the dates that now keep the clock within its day.
            if (found := manners_in(own).get(name)) and (found.dial < _DAY or isinstance(values.dtype, pl.Duration)):
                manners[name] = found
        return self.with_clocks(manners)

    def require_plain_clocks(self) -> None:
        """For rows that cannot be read again, and were compared before their clock was known to run on."""
        for name, _, text in self.each:
            if name in self.clocks and _CLOCK.fullmatch(text):
                meant, plain = (_seconds_at(text, clock) for clock in (self.clocks[name], _NO_CLOCK))
                if meant != plain:
                    cause = (
                        f"The clock of {name!r} has gone round, and an online fit cannot tell which {text} is meant."
                    )
                    remedy = (
                        f'Write the time as the clock runs on, as in "{clock_text(max(meant, plain))}", or use pz.fit.'
                    )
                    raise DataError(cause, remedy)

    def filled(
        self, raw: Mapping[str, Any], reading: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]] = {}
    ) -> dict[str, Any]:
        """`raw` has the columns as they are stored, and any comparison that had to be made before a word was lost.

        For new data, `ranges` has those that the sources had in the fit.
        """
        filled = {name: values for name, values in raw.items() if name not in self.spent}
        for each in self.each:
            if each.name not in raw:
                stored = values_in(raw, each.source) if is_time(each.text) else raw[each.source]
                clock = self.clocks.get(each.source, _NO_CLOCK)
                filled[each.name] = indicator(each, stored, reading, clock, ranges.get(each.source))
        return filled

    def refuse_slips(self, raw: Mapping[str, Any], filled: Mapping[str, Any]) -> None:
        """Text that no row holds is a slip if some row holds it in another case or spelling."""
        for each in self.each:
            if each.operator in ("==", "!=") and not (filled[each.name] == (each.operator == "==")).any():
                found = self.values_of(each, raw)
                meant = meaning_of(each.text.casefold())
                if twins := [value for value in found if meaning_of(value.casefold()) == meant]:
                    cause = f"{each.source!r} is never {each.text!r}, but is {twins[0]!r}."
                    raise DataError(cause, f"Case counts, as does spelling. Its values are {listed(found)}.")

    @staticmethod
    def values_of(comparison: TextComparison, raw: Mapping[str, Any]) -> list[str]:
        """The distinct texts of the column that is compared."""
        values = label_values(comparison.source, _flat(raw[comparison.source]))
        return [] if isinstance(values, np.ndarray) else values.cast(str).drop_nulls().unique().sort().to_list()


def find_indicators(read: Collection[str], header: Collection[str]) -> Indicators | None:
    """For a model and options that `read` these columns of a table with this header."""
    each = comparisons_in(read, header)
    return Indicators(each, frozenset(c.source for c in each).difference(sources_of(read, header))) if each else None


def values_in(raw: Mapping[str, Any], name: str) -> Any:
    """The column's twin, if it was read as labels."""
    return raw[twin(name) if twin(name) in raw else name]


def indicator(
    comparison: TextComparison, stored: Any, reading: Mapping[str, Any], clock: Manner = _NO_CLOCK,
    fitted: tuple[float, float] | None = None,
) -> Any:  # fmt: skip
    """In the shape of the column: a single value, a column, or a row for each curve."""
    found = _indicator(comparison, [stored] if is_single(stored) else _flat(stored), reading, clock, fitted)
    if is_single(stored):
        return found[0]
    return found.reshape(stored.shape) if isinstance(stored, np.ndarray) else found


def _flat(stored: Any) -> Any:
    return stored.ravel() if isinstance(stored, np.ndarray) else stored


def is_time(text: str) -> bool:
    return bool(_DATE.fullmatch(text) or _CLOCK.fullmatch(text))


def _on_clock(times: pl.Series, dial: float, span: tuple[float, float]) -> Floats:
    """Seconds, in whole nanoseconds so that equal times stay equal."""
    import polars as pl

    seconds = seconds_of(times)
    return np.round(on_nearest_turn(seconds, dial, *span) if dial and times.dtype == pl.Time else seconds, 9)


def _seconds_at(text: str, clock: Manner) -> float:
    time: Any = typed_values("The text", [text], {})
    return float(_on_clock(time, clock.dial, clock.span)[0])


def _indicator(
    comparison: TextComparison, stored: Any, reading: Mapping[str, Any], clock: Manner,
    fitted: tuple[float, float] | None,
) -> Floats:  # fmt: skip
    import polars as pl

    (name, sign, text), test = comparison, _TESTS[comparison.operator]
    values = typed_values(name, stored, reading) if is_time(text) else label_values(name, stored)
    if isinstance(values, np.ndarray):
        if np.isnan(values).all():
            return values
        if np.isnan(number := level_number(text)) and text.lower() != "nan":
            raise DataError(f"{name!r} holds numbers, and is compared with {text!r}.", "Write a number.")
        if _GROUPED.fullmatch(text) and (values == float(text.replace(".", ""))).any():
            cause = f"{name!r} holds numbers, and in {text!r} the point may separate thousands."
            raise DataError(cause, "Write the number without quotes or separators.")
        return np.where(np.isnan(values), np.nan, test(values, number))
    if values.dtype == pl.String:
        if sign not in ("==", "!="):
            remedy = 'Use == or !=. Write a number without quotes, and a date as "2024-03-01".'
            raise DataError(f"In {comparison.name}, text is compared by {sign}, but has no order.", remedy)
        values = values.str.strip_chars()
        found = test(values.set(values == "", None) if text else values.fill_null(""), text)
    elif values.dtype in (pl.Date, pl.Datetime) and _DATE.fullmatch(text):
        found = test(values.dt.epoch("us"), pl.Series([moment_of(text, "The text")]).dt.epoch("us")[0])
    elif values.dtype in (pl.Time, pl.Duration) and _CLOCK.fullmatch(text):
        seconds = _on_clock(values, clock.dial, fitted or clock.span)
        return np.where(np.isnan(seconds), np.nan, test(seconds, _seconds_at(text, clock)))
    else:
        remedy = 'Write a date as "2024-03-01" or "2024-03-01 12:00", a clock time as "09:30:00", and seconds bare.'
        raise DataError(f"{name!r} holds dates or times, and is compared with {text!r}.", remedy)
    return found.cast(pl.Float64).to_numpy()

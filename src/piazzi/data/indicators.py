"""Fill the columns that compare a column with text: 1 where the comparison holds, 0 where not, NaN for a gap."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.coding import moment_of
from piazzi.data.values import is_single, label_values, typed_values
from piazzi.errors import DataError
from piazzi.formula.comparisons import TextComparison, comparisons_in
from piazzi.formula.design import level_number
from piazzi.formula.lags import sources_of
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats

_TESTS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d.*)?")
_CLOCK = re.compile(r"\d\d:\d\d:\d\d(?:\.\d+)?")


class Indicators(NamedTuple):
    each: tuple[TextComparison, ...]
    spent: frozenset[str]  # The sources that are read only through their comparisons.

    @property
    def labels(self) -> tuple[str, ...]:
        """The sources to read as they are written, so that 007 is not 7."""
        return tuple(sorted(self.spent.difference(each.source for each in self.each if is_time(each.text))))

    def names(self, fetched: Collection[str]) -> tuple[str, ...]:
        """The columns that `filled` makes of these."""
        return (*(name for name in fetched if name not in self.spent), *(each.name for each in self.each))

    def filled(self, raw: Mapping[str, Any], reading: Mapping[str, Any]) -> dict[str, Any]:
        """`raw` has the columns as they are stored, and any comparison that had to be made before a word was lost."""
        kept = {name: values for name, values in raw.items() if name not in self.spent}
        return kept | {
            e.name: raw[e.name] if e.name in raw else indicator(e, raw[e.source], reading) for e in self.each
        }

    def refuse_slips(self, raw: Mapping[str, Any], filled: Mapping[str, Any]) -> None:
        """Text that no row holds is a slip if some row holds it in another case."""
        for each in self.each:
            if each.operator in ("==", "!=") and not (filled[each.name] == (each.operator == "==")).any():
                found = self.values_of(each, raw)
                if twins := [value for value in found if value.casefold() == each.text.casefold()]:
                    cause = f"{each.source!r} is never {each.text!r}, but is {twins[0]!r}."
                    raise DataError(cause, f"Case counts. Its values are {listed(found)}.")

    @staticmethod
    def values_of(comparison: TextComparison, raw: Mapping[str, Any]) -> list[str]:
        """The distinct texts of the column that is compared."""
        values = label_values(comparison.source, _flat(raw[comparison.source]))
        return [] if isinstance(values, np.ndarray) else values.cast(str).drop_nulls().unique().sort().to_list()


def find_indicators(read: Collection[str], header: Collection[str]) -> Indicators | None:
    """For a model and options that `read` these columns of a table with this header."""
    each = comparisons_in(read, header)
    return Indicators(each, frozenset(c.source for c in each).difference(sources_of(read, header))) if each else None


def indicator(comparison: TextComparison, stored: Any, reading: Mapping[str, Any]) -> Any:
    """In the shape of the column: a single value, a column, or a row for each curve."""
    if is_single(stored):
        return _indicator(comparison, [stored], reading)[0]
    found = _indicator(comparison, _flat(stored), reading)
    return found.reshape(stored.shape) if isinstance(stored, np.ndarray) else found


def _flat(stored: Any) -> Any:
    return stored.ravel() if isinstance(stored, np.ndarray) else stored


def is_time(text: str) -> bool:
    return bool(_DATE.fullmatch(text) or _CLOCK.fullmatch(text))


def _indicator(comparison: TextComparison, stored: Any, reading: Mapping[str, Any]) -> Floats:
    import polars as pl

    (name, sign, text), test = comparison, _TESTS[comparison.operator]
    values = typed_values(name, stored, reading) if is_time(text) else label_values(name, stored)
    if isinstance(values, np.ndarray):
        if np.isnan(values).all():
            return values
        if np.isnan(number := level_number(text)) and text.lower() != "nan":
            raise DataError(f"{name!r} holds numbers, and is compared with {text!r}.", "Write a number.")
        return np.where(np.isnan(values), np.nan, test(values, number))
    if values.dtype == pl.String:
        if sign not in ("==", "!="):
            remedy = 'Use == or !=. Write a number without quotes, and a date as "2024-03-01".'
            raise DataError(f"In {comparison.name}, text is compared by {sign}, but has no order.", remedy)
        values = values.str.strip_chars()
        found = test(values.set(values == "", None) if text else values.fill_null(""), text)
    elif values.dtype in (pl.Date, pl.Datetime) and _DATE.fullmatch(text):
        found = test(values.dt.epoch("us"), pl.Series([moment_of(text, "The text")]).dt.epoch("us")[0])
    elif values.dtype == pl.Time and _CLOCK.fullmatch(text):
        found = test(values, moment_of(f"2000-01-01 {text}", "The text").time())
    else:
        remedy = 'Write a date as "2024-03-01" or "2024-03-01 12:00", a clock time as "09:30:00", and seconds bare.'
        raise DataError(f"{name!r} holds dates or times, and is compared with {text!r}.", remedy)
    return found.cast(pl.Float64).to_numpy()

"""How dates, times and categories become numbers: learnt when fitting, and reused for new data."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piazzi.data.labels import as_levels, label_text, ungrouped
from piazzi.data.manners import Manner, clock_text, manners_in, on_nearest_turn, require_unit
from piazzi.data.values import FLOAT64, is_categorical, label_values, typed_values, without_blanks
from piazzi.errors import DataError
from piazzi.formula.design import Levels, level_label, level_number
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.names import listed
from piazzi.formula.terms import Effects
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows

if TYPE_CHECKING:
    import polars as pl

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECONDS_A_DAY = 86_400e6


class Coding(NamedTuple):
    origins: Mapping[str, dt.datetime] = {}  # Day 0, in UTC. Only a fit saved by 0.1.0 may have several.
    seconds: tuple[str, ...] = ()  # Durations and clock times.
    levels: Mapping[str, Levels] = {}
    within: tuple[str, ...] = ()  # The columns of the groups that lags stay within.
    terms: Effects | None = None  # Those of a ~ formula.
    manners: Mapping[str, Manner] = {}

    def with_manners(self, found: Mapping[str, Manner]) -> Coding:
        """With those of more rows, which may not be in another unit."""
        for name, manner in found.items():
            require_unit(name, manner, self.manners.get(name), "in earlier rows")
        found = {name: manner.after(self.manners.get(name)) for name, manner in found.items()}
        return self._replace(manners={**self.manners, **found}) if found else self

    @property
    def origin(self) -> dt.datetime | None:
        return min(self.origins.values(), default=None)

    def label(self, name: str, code: float) -> str:
        """The level that a category's column holds as this number."""
        if is_worded(levels := self.levels[name]):
            return level_label(levels[int(code)])
        if name in self.origins:
            return str(self.origins[name] + dt.timedelta(days=float(code))).removesuffix(" 00:00:00")
        return clock_text(code, 6) if name in self.seconds else level_label(float(code))

    def from_reference(self, name: str) -> tuple[Any, ...]:
        """A category's levels, starting with its reference."""
        levels, first = self.levels[name], self.terms.references.get(name, 0) if self.terms else 0
        return (levels[first], *levels[:first], *levels[first + 1 :])


PLAIN = Coding()


class Roles(NamedTuple):
    """What the model allows a column to hold."""

    categories: Collection[str] = ()  # Levels, if the column is text or of a categorical type.
    labels: Collection[str] = ()  # Levels, whatever the column holds.
    origin: Any = None
    reading: Mapping[str, Any] = {}
    cluster: str = ""  # The column of the clusters, where a blank label is missing.
    unnamed: str = ""  # The same, if nothing else reads it, so that its levels need no list.
    # Of the categories and labels, those that are computed with too. Their levels are values, and never codes.
    numbers: Collection[str] = ()
    slopes: Collection[str] = ()  # The labels that also stand alone in a ~ formula, where numbers are not a category.

    @property
    def written(self) -> Collection[str]:
        """The labels that keep their spelling."""
        if not (self.numbers or self.slopes):
            return self.labels
        return tuple(name for name in self.labels if name not in self.numbers and name not in self.slopes)

    def is_written(self, name: str, stored: Any) -> bool:
        """Whether the column is taken as it is spelt, and not for its values."""
        if name in self.numbers:
            return False
        return (name in self.labels and name not in self.slopes) or (name in self.categories and is_categorical(stored))

    def is_label(self, name: str, stored: Any) -> bool:
        return name in self.labels or (name in self.categories and is_categorical(stored))


def learn(
    raw: Mapping[str, Any], roles: Roles, coding: Coding = PLAIN, first_row: int = 0
) -> tuple[dict[str, Floats], Coding]:
    """Float64 columns with NaN where a value is missing, and the coding that gave them.

    For a batch, `coding` has the origin so far, which an earlier date moves, and `first_row` is its place in the table.
    """
    columns, uncoded = {}, {}
    notes: list[str] = []
    for name, values in raw.items():
        if type(values) is np.ndarray and values.dtype is FLOAT64 and values.ndim == 1:
            label = name in roles.labels
        elif label := roles.is_written(name, values):
            values = label_values(name.lstrip(HIDDEN), values)
            values = without_blanks(values) if name == roles.cluster else values
        else:
            label = roles.is_label(name, values)
            values = typed_values(name.lstrip(HIDDEN), values, roles.reading, notes=notes)
            if name in roles.slopes and not isinstance(values, np.ndarray):
                raise _no_slope(name)
        if not isinstance(values, np.ndarray):
            coding = _extended(coding, name, values, roles, label)
            uncoded[name] = label
        elif label:
            coding = _with_levels(coding, name, values)
        columns[name] = values
    for name, label in uncoded.items():  # Only now is the origin known.
        columns[name] = _numbers(name, columns[name], coding, first_row)
        if label and name in roles.numbers:
            coding = _with_levels(coding, name, columns[name])
    return columns, coding.with_manners(manners_in(notes)) if notes else coding


def _with_levels(coding: Coding, name: str, values: Floats) -> Coding:
    return coding._replace(levels={**coding.levels, name: tuple(np.unique(values[np.isfinite(values)]).tolist())})


def encode(raw: Mapping[str, Any], coding: Coding, range_of: Callable[[str], tuple[float, float]]) -> dict[str, Floats]:
    """New data in the numbers that the fit used. `range_of` gives the range that a column had in the fit."""
    columns = {}
    notes: list[str] = []
    for name, stored in raw.items():
        levels = coding.levels.get(name, ())
        worded = is_worded(levels)
        shown = name.lstrip(HIDDEN)
        values = label_values(shown, stored) if worded else typed_values(shown, stored, {}, notes=notes)
        if notes:
            require_unit(shown, manners_in(notes).get(shown), coding.manners.get(name))
        if not isinstance(values, np.ndarray):
            import polars as pl

            dial = coding.manners.get(name, Manner()).dial if values.dtype == pl.Time else 0
            values = _numbers(name, values, coding, 0)
            values = on_nearest_turn(values, dial, *range_of(name)) if dial else values
        elif worded:
            import polars as pl

            words = _as_words(values, levels, coding.manners.get(name, Manner()).decimal)
            values = _numbers(name, pl.Series(words, dtype=pl.String), coding, 0)
        if levels and not worded and len(unseen := np.flatnonzero(~np.isin(values, levels) & ~np.isnan(values))):
            known = [coding.label(name, float(level)) for level in levels]
            raise _unseen(name, coding.label(name, values[unseen[0]]), int(unseen[0]), tuple(known))
        columns[name] = values
    return columns


def _as_words(values: Floats, levels: Levels, decimal: str) -> list[str | None]:
    """Each number or truth value as the level that spells it, such as "2.0" or "TRUE", if only one does."""
    spellings: dict[float, list[Any]] = {}
    for level in levels:
        spellings.setdefault(level_number(ungrouped(str(level), decimal)), []).append(level)
    words = {number: found[0] for number, found in spellings.items() if len(found) == 1 and abs(number) < 2**53}
    return [None if v != v else words.get(v) or level_label(v) for v in values.tolist()]


def in_order(levels: Iterable[Any]) -> Levels:
    """Sorted. Text that is all numerals goes by value, so that a file's levels lie as those of its numbers would."""
    ordered = tuple(sorted(levels))
    numbers = list(takewhile(math.isfinite, map(level_number, ordered))) if is_worded(ordered) else []
    return tuple(ordered[k] for k in np.argsort(numbers, kind="stable")) if len(numbers) == len(ordered) else ordered


def is_worded(levels: Levels) -> bool:
    return bool(levels) and isinstance(levels[0], str)


def merge_levels(first: Mapping[str, Levels], second: Mapping[str, Levels]) -> dict[str, Any]:
    return {name: in_order({*found, *second[name]}) for name, found in first.items()}


def recoded(columns: Mapping[str, Floats], old: Mapping[str, Levels], new: Mapping[str, Levels]) -> dict[str, Floats]:
    """The columns of text whose codes change from the `old` levels to the `new`. A level that is gone is NaN."""
    changed = {}
    for name, levels in old.items():
        if is_worded(levels) and levels != new[name]:
            code = {level: float(index) for index, level in enumerate(new[name])}
            places = np.nan_to_num(columns[name], nan=len(levels)).astype(np.intp)
            changed[name] = np.array([*(code.get(level, np.nan) for level in levels), np.nan])[places]
    return changed


def rows_without_empty_levels(rows: Rows, coding: Coding) -> tuple[Rows, Coding]:
    columns = rows.columns()
    coding = without_empty_levels(columns, coding)
    return Rows(columns, rows.count, rows.numbers), coding


def without_empty_levels(columns: dict[str, Floats], coding: Coding) -> Coding:
    """Forget the levels that dropping rows has emptied. Renumbers `columns` in place."""
    kept: dict[str, Any] = {}
    for name, levels in coding.levels.items():
        present = np.unique(columns[name]).tolist()
        kept[name] = in_order(levels[int(code)] for code in present) if is_worded(levels) else tuple(present)
    columns |= recoded(columns, coding.levels, kept)
    return coding._replace(levels=kept)


def _extended(coding: Coding, name: str, series: pl.Series, roles: Roles, label: bool) -> Coding:
    import polars as pl

    if name not in roles.numbers and (label or (series.dtype == pl.String and name in roles.categories)):
        levels = in_order(label_text(series).drop_nulls().unique().sort().to_list())
        return coding._replace(levels={**coding.levels, name: levels})
    if series.dtype == pl.String and name in roles.numbers and series.count():
        cause = f"{name!r} is used as a label and as a number, but holds text, such as {series.drop_nulls()[0]!r}."
        raise DataError(cause, "Give the numbers a column of their own.")
    if name in coding.seconds or not series.count():
        return coding
    if series.dtype in (pl.Date, pl.Datetime):
        first: Any = series.dt.epoch("us").min()
        earliest = min([_EPOCH + dt.timedelta(microseconds=first), *coding.origins.values()])
        origin = earliest if roles.origin is None else moment_of(roles.origin, "The origin")
        return coding._replace(origins=dict.fromkeys([*coding.origins, name], origin))
    return coding._replace(seconds=(*coding.seconds, name)) if series.dtype != pl.String else coding


def moment_of(given: Any, subject: str) -> dt.datetime:
    """In UTC."""
    try:
        moment = dt.datetime.fromisoformat(str(given))
    except ValueError:
        raise DataError(
            f"{subject} {given!r} is not a date.", 'Write it as "2024-03-01" or "2024-03-01 12:00".'
        ) from None
    return moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _numbers(name: str, series: pl.Series, coding: Coding, first_row: int) -> Floats:
    import polars as pl

    if series.null_count() == len(series):
        return np.full(len(series), np.nan)
    if is_worded(levels := coding.levels.get(name, ())):
        words, known = label_text(series), pl.Enum(list(map(level_label, levels)))
        codes = words.cast(known, strict=False).to_physical()
        if codes.null_count() > words.null_count():
            codes = as_levels(words, levels).cast(known, strict=False).to_physical()
        if codes.null_count() > words.null_count():
            row = (codes.is_null() & words.is_not_null()).arg_true()[0]
            raise _unseen(name, words[row], first_row + row, levels)
        return codes.cast(pl.Float64).to_numpy()
    if series.dtype in (pl.Date, pl.Datetime) and name in coding.origins:
        origin = (coding.origins[name] - _EPOCH) // dt.timedelta(microseconds=1)
        if getattr(series.dtype, "time_unit", "") != "ns":
            return (series.dt.epoch("us") - origin).cast(pl.Float64).to_numpy() / _MICROSECONDS_A_DAY
        ticks = series.to_physical()  # The origin may lie outside the years that nanoseconds can count.
        return ((ticks // 1000 - origin) + ticks % 1000 / 1000).to_numpy() / _MICROSECONDS_A_DAY
    if series.dtype in (pl.Duration, pl.Time) and name in coding.seconds:
        return seconds_of(series)
    row = series.is_not_null().arg_true()[0]
    found = f"{name.lstrip(HIDDEN)!r} holds {str(series[row])!r} in row {first_row + row + 1}"
    if series.dtype != pl.String:
        raise DataError(f"{found}, but held another kind of value when it was fitted.", "Give the same kind.")
    raise DataError(
        f"{found}, where the model needs a number.",
        "Text can be a category in a ~ formula, the groups of `by`, or the response of the binomial family; "
        'or be compared, as in site == "a".',
    )


def seconds_of(times: pl.Series) -> Floats:
    per_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}[getattr(times.dtype, "time_unit", "ns")]
    return times.to_physical().cast(float).to_numpy() / per_second


def _no_slope(name: str) -> DataError:
    """Whoever loads the table then takes the column as labels alone."""
    error = DataError(f"{name!r} holds numbers at first, but not throughout.", "Give it one kind of value.")
    error.column = name
    return error


def _unseen(name: str, level: str, row: int, levels: Levels) -> DataError:
    return DataError(
        f"{name!r} is {level!r} in row {row + 1}, a level that the fit has not seen.",
        f"Its levels are {listed([level_label(known) for known in levels])}.",
    )

"""Dates, with or without a time of day."""

import re
from contextlib import suppress
from datetime import date

import polars as pl

from piazzi.data.files.cells import CellParser, Cells
from piazzi.data.files.clocks import elapsed
from piazzi.data.files.spelling import CALENDAR, DAY_AND_MONTH, HALF_DAY, HALF_DAYS, MONTHS, WEEKDAY, ZONE, Kind

_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}  # The orders of three numbers.
_ISO = {"": "%Y-%m-%d", " ": "%Y-%m-%d %H:%M:%S%.f", "T": "%Y-%m-%dT%H:%M:%S%.f"}  # By what follows the day.
_TIME = rf"(?:T|_|,? +)(?<half>{HALF_DAY})?(?<clock>[0-9]{{1,2}}:.+?) ?(?<zone>{ZONE})?$"
_FIRST_SHORT_YEAR = 1940  # Years of two digits lie in the century from here on.


class DateParser(CellParser):
    """The convention is the order of day, month and year in dates such as 01/02/03."""

    kind = Kind.DATE

    def parse(self, cells: Cells) -> pl.Series:
        """Date if no cell has a time, or else Datetime, in UTC where zones are given."""
        if (dates := _parse_iso(cells.values)) is not None:
            return dates
        # Days and times repeat, so each is parsed only once.
        calendar = cells.values.str.replace(_TIME, "")
        times = _times(cells.values.str.strip_prefix(calendar)) if (calendar != cells.values).any() else None
        days = {text: re.sub(f"^{WEEKDAY}", "", text) for text in calendar.unique().drop_nulls()}

        def reading(order: str) -> pl.Series:
            known = pl.Series([_date(day, order) for day in days.values()], dtype=pl.Date)
            dates = calendar.replace_strict(list(days), known, return_dtype=pl.Date).cast(pl.Date)
            return dates if times is None else dates.cast(pl.Datetime("us")) + times

        numbered = [day for day in days.values() if re.fullmatch(DAY_AND_MONTH, day)]
        if self.convention is None and numbered:
            self.convention = self._settle(cells, {order: reading(order) for order in self._orders(numbered)})
        dates = reading(self.convention or "dmy")
        years = dates.dt.year() - _FIRST_SHORT_YEAR
        if years.is_between(0, 9).any():
            late = years.is_between(90, 99) & ~calendar.str.contains("20[0-9]{2}")
            self.refuse(cells, late, "it may lie in either century", "Write the years in full.")
        return dates

    def _orders(self, days: list[str]) -> list[str]:
        """The orders that the options and the spelling allow."""
        if self.options.year_first or self.options.day_first is not None:
            return ["ymd" if self.options.year_first else "dmy" if self.options.day_first else "mdy"]
        is_short = all(re.fullmatch(r"\d\d\D\d\d\D\d\d", day) for day in days) and self.options.year_first is None
        # Where dates have dots the month does not come first, unless it must.
        has_dots = all("." in day and (_date(day, "dmy") or not _date(day, "mdy")) for day in days)
        return ["dmy", *["mdy"] * (not has_dots), *["ymd"] * is_short]

    def _settle(self, cells: Cells, readings: dict[str, pl.Series]) -> str | None:
        """The order that the possible dates, their steps or other cells show; None if it makes no difference."""
        most = max(dates.count() for dates in readings.values())
        spans = {order: _span(dates, most) for order, dates in readings.items()}
        if spans.get("ymd", 0) > 2 * min(spans.values()):
            del readings["ymd"]  # Years change more slowly than days.
        most = max(dates.count() for dates in readings.values())
        first, *others = readings = {order: dates for order, dates in readings.items() if dates.count() == most}
        order = (_evenest(readings) or self.hint) if others else first
        if order in readings:
            return order
        doubt = f"either the {' or the '.join(map(_FIRST.__getitem__, readings))} may come first"
        remedy = "day_first=True (--day-first) or day_first=False (--no-day-first)"
        remedy = f"year_first=True (--year-first), {remedy}" if "ymd" in readings else remedy
        for order in others:
            self.refuse(cells, readings[order].ne_missing(readings[first]), doubt, f"Give {remedy}.")
        return None

    def manner(self) -> str:
        return f" with the {_FIRST[self.convention]} first" if self.convention else ""


def _parse_iso(cells: pl.Series) -> pl.Series | None:
    """The dates, if all are in one of the usual forms of ISO 8601, which Polars reads many times faster."""
    first = re.match(r"\d{4}-\d\d-\d\d([ T]?)", next(iter(cells.head(20).drop_nulls()), ""))
    if not first:
        return None
    dates = cells.str.strptime(pl.Datetime("us") if first[1] else pl.Date, _ISO[first[1]], strict=False)
    is_whole = dates.null_count() == cells.null_count() and str(dates.min()) >= "1000"
    return dates if is_whole else None


def _date(text: str, order: str) -> date | None:
    if not re.fullmatch(CALENDAR, text):
        return None
    numbers = re.findall("[0-9]+", text)
    if name := re.search("[A-Za-z]{3}", text):
        order = "ydm" if len(numbers[0]) == 4 else "dym"
        numbers = [*[*numbers, "1"][:2], str(MONTHS.index(name[0].lower()) + 1)]
    fields = dict(zip("ymd" if not name and len(numbers[0]) == 4 else order, [*numbers, "1"], strict=False))
    year = int(fields["y"])
    year = year if len(fields["y"]) == 4 else _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    with suppress(ValueError):
        return date(year, int(fields["m"]), int(fields["d"])) if len(fields["d"]) < 3 else None
    return None


def _times(texts: pl.Series) -> pl.Series:
    """The time since midnight in UTC: zero where a cell gives none, and null where it gives no possible one."""
    parts = (distinct := texts.unique()).str.extract_groups(_TIME).struct.unnest()
    clocks = parts["clock"].fill_null("0:00") + parts["half"].str.strip_chars().replace(HALF_DAYS).fill_null("")
    offsets = parts["zone"].str.replace(r"^\+?(-?[0-9]{2}):?([0-9]{2})?$", "${1}:${2}").str.replace(":$", ":00")
    times = elapsed(clocks, "h:mm")
    times = times.set(times > 86_400e6, None) - elapsed(offsets, "h:mm").fill_null(0)
    return texts.replace_strict(distinct, times).cast(pl.Duration("us"))


def _span(dates: pl.Series, most: int) -> float:
    """In days; infinite if there are under half as many dates as another reading has."""
    days = dates.dt.epoch("d").drop_nulls().sort()
    return days[-1] - days[0] if len(days) and 2 * len(days) >= most else float("inf")


def _evenest(readings: dict[str, pl.Series]) -> str | None:
    """The reading whose dates run in order, if every other one runs out of order or takes far greater leaps."""
    leaps = {}  # The longest step, as a multiple of the usual one.
    for order, dates in readings.items():
        steps = dates.dt.epoch("ms").drop_nulls().diff()
        lengths = steps.filter(steps != 0).abs().sort()
        if len(lengths) > 3 and ((steps >= 0).all() or (steps <= 0).all()):
            leaps[order] = lengths[-1] / lengths[len(lengths) // 2]
    best, *others = sorted(leaps, key=leaps.__getitem__) or [""]
    return best if best and leaps[best] < 50 and all(leaps[order] > 10 * leaps[best] for order in others) else None

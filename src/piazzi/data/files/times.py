"""Times of day and durations, counted in microseconds, and dates with or without a time."""

import copy
import re
from contextlib import suppress
from datetime import date
from typing import Any, Self

import polars as pl

from piazzi.data.files.blocks import CellParser, Cells
from piazzi.data.files.options import GIVE_CLOCK
from piazzi.data.files.spelling import CALENDAR, DAY_AND_MONTH, HALF_DAY, HALF_DAYS, MONTHS, WEEKDAY, ZONE, Kind
from piazzi.data.manners import Manner, column_note

_DIALS = {"h:mm": 86_400_000_000, "m:ss": 3_600_000_000}  # Where a clock starts again.
_FIELDS = (
    r"^(?<sign>-)?(?:(?<days>[0-9]{1,4})(?:\.|(?<word> days?,? )))?(?<first>[0-9]{1,6}):(?<second>[0-5][0-9])"
    r"(?::(?<third>[0-5][0-9]))?(?:[.,](?<fraction>[0-9]+))? ?(?:(?<half>[AaPp])(?:[Mm]|\. ?[Mm]\.))?$"
)
_BEFORE_UNIT = r"[(\[/,] ?|(?<![a-z])(?:in|t|time|elapsed|duration|zeit)[ _.]|^(?!min\b)"  # Not so in "time of min".
# What a column's name or unit may say, in the order in which it is believed.
_HEADINGS = (
    (r"h:?m+:?s", None),  # Some programs then leave out the hours, and others the seconds.
    (r"hh_?mm|\bh+:m|h(?:ou)?rs?[:_ ]min", "h:mm"),
    (r"mm_?ss|\bm+:s|min\w*[:_ ]s(?:ec|\b)", "m:ss"),
    (r"(?<![a-z])(?:h|hrs?|hours?|clock|utc|gmt|uhr(?:zeit)?|heure|hora|time.of.day)(?![a-z])", "h:mm"),
    (rf"(?:{_BEFORE_UNIT})(?:mins?|minutes?|s|secs?|seconds?)\.? ?[()\]/]", "m:ss"),
)
_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}  # The orders of three numbers.
_ISO = {"": "%Y-%m-%d", " ": "%Y-%m-%d %H:%M:%S%.f", "T": "%Y-%m-%dT%H:%M:%S%.f"}  # By what follows the day.
_TIME = rf"(?:T|_|,? +)(?<half>{HALF_DAY})?(?<clock>[0-9]{{1,2}}:.+?) ?(?<zone>{ZONE})?$"
_FIRST_SHORT_YEAR = 1940  # Years of two digits lie in the century from here on.


class ClockParser(CellParser):
    """The convention is the meaning of a time with two fields, such as 2:30."""

    kind = Kind.CLOCK
    _last: int | None = None  # The last reading so far, and the turns that the clock had made by then.
    _turns = _dial = 0
    _span: tuple[int, ...] = ()
    _has_turned = _goes_back = False

    def parse(self, cells: Cells) -> pl.Series:
        is_short = cells.values.str.contains("^-?[0-9]+:[0-5][0-9](?:[^:]|$)")
        if self.convention is None and is_short.any():
            heading = f"{self.name} ({self.context.unit})".lower()
            named = next((convention for pattern, convention in _HEADINGS if re.search(pattern, heading)), None)
            usual = named or self.hint or ("h:mm" if self.context.has_days else None)
            self.convention = self.options.clock or _shown(cells.values, is_short) or usual
            if self.convention is None:
                self.refuse(cells, is_short, "it may be hours and minutes, or minutes and seconds", GIVE_CLOCK)
        return elapsed(cells.values, self.convention).cast(pl.Duration("us"))

    def finish(self, values: pl.Series) -> pl.Series:
        """Time if every value lies within the first day, or else Duration. A clock that starts again runs on."""
        times = values.cast(pl.Duration("us")).to_physical()
        if times.count() and not self.context.is_dated:
            known = pl.Series([self._last], dtype=pl.Int64).append(times).forward_fill().backward_fill()
            dial = _DIALS["m:ss" if self.convention == "m:ss" and (known < _DIALS["m:ss"]).all() else "h:mm"]
            turns = self._turns + _turns(known, dial).cum_sum().slice(1)
            self._last, self._turns, self._dial = known[-1], turns[-1], dial
            self._has_turned |= (turns != 0).any()
            self._goes_back |= (known.diff() < 0).any()
            times += turns * dial
            ends: list[Any] = [*self._span, times.min(), times.max()]
            self._span = min(ends), max(ends)
        if times.is_between(0, _DIALS["h:mm"], closed="left").all():
            return (times * 1000).cast(pl.Time) if values.dtype != pl.Time or self._has_turned else values
        return times.cast(pl.Duration("us"))

    def restarted(self) -> Self:
        parser = copy.copy(self)
        parser._last, parser._turns = None, 0
        return parser

    def manner(self) -> str:
        fields = {"h:mm": " in hours and minutes", "m:ss": " in minutes and seconds"}.get(self.convention or "", "")
        turn = "the hour" if self.convention == "m:ss" else "midnight"
        course = f" that run on past {turn}" if self._has_turned else f" that never pass {turn}" * self._goes_back
        return fields + course

    def notes(self) -> list[str]:
        if not self._has_turned:
            return super().notes()
        manner = Manner(dial=self._dial / 1e6, span=(self._span[0] / 1e6, self._span[1] / 1e6))
        return [column_note(note, self.name, manner) for note in super().notes()]


def elapsed(cells: pl.Series, convention: str | None) -> pl.Series:
    """The length of each time; null for other cells."""
    first, second, third = (pl.col(name).cast(pl.Int64) for name in ("first", "second", "third"))
    afternoon = pl.col("half").str.to_lowercase() == "p"
    hours = pl.when(afternoon.is_null()).then(first).when(first <= 12).then(first % 12 + 12 * afternoon)
    in_minutes = third.is_null() & (pl.col("fraction").is_not_null() | afternoon.is_null() & (convention == "m:ss"))
    seconds = pl.when(in_minutes).then(60 * first + second).otherwise(3600 * hours + 60 * second + third.fill_null(0))
    # Python's "-1 day, 22:00:00" has a sign for the days alone, and is not read.
    is_plain = third.is_not_null() & (pl.col("sign") + pl.col("word")).is_null()
    seconds += pl.when(pl.col("days").is_null()).then(0).when(is_plain).then(86_400 * pl.col("days").cast(pl.Int64))
    fraction = pl.col("fraction").fill_null("").str.pad_end(6, "0").str.head(6).cast(pl.Int64)
    length = (seconds * 1_000_000 + fraction) * pl.when(pl.col("sign").is_null()).then(1).otherwise(-1)
    return cells.str.extract_groups(_FIELDS).struct.unnest().select(length).to_series()


def _shown(cells: pl.Series, is_short: pl.Series) -> str | None:
    """The convention that the cells themselves show."""
    for convention, sign in (("h:mm", "[AaPp]"), ("m:ss", "[.,]")):
        if cells.filter(is_short).str.contains(sign).any():
            return convention
    readings = {convention: elapsed(cells, convention).drop_nulls() for convention in _DIALS}
    if is_short.sum() < len(readings["h:mm"]):
        # Where the form changes, as from 59:30 to 1:00:00, the right reading takes by far the shorter step.
        changes = (readings["h:mm"] != readings["m:ss"]).cast(pl.Int8).diff() != 0
        hours, minutes = (float(times.diff().abs().filter(changes).sum()) for times in readings.values())
        return "h:mm" if 3 * hours < minutes else "m:ss" if 3 * minutes < hours else None
    turning = (name for name, times in readings.items() if (_turns(times, _DIALS[name], evenly=True) != 0).any())
    return next(turning, None)


def _turns(times: pl.Series, dial: int, *, evenly: bool = False) -> pl.Series:
    """1 at each reading that has passed the top of the dial, -1 where it has passed back, and otherwise 0.

    All are 0 unless the readings run one way, or mostly so in short steps, and are not a series that begins again.
    With `evenly`, they are also 0 if no such step is about as short as the others.
    """
    differences = times.diff().fill_null(0)
    steps = dial // 2 - (dial // 2 - differences) % dial  # The shorter way round.
    turns, forward, backward = (steps - differences) // dial, (steps > 0).sum(), (steps < 0).sum()
    if (turns == 0).all() or (steps % (dial // 2) == 0).all() or not times.is_between(0, dial, closed="left").all():
        return turns * 0
    is_long = steps.abs() > 2 * steps.abs().filter(turns == 0).sort()[-1]
    is_repeat = (times >= times[0] if forward > backward else times <= times[0]) | evenly
    leeway = max(forward, backward) / 4 if 2 * (steps.abs() < dial / 8).sum() > len(steps) else 0
    return turns * int(min(forward, backward) <= leeway and not (is_long & is_repeat).filter(turns != 0).all())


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

        if len(days) > 1 and all(re.fullmatch(r"\d{4}-\d\d", d) and int(d[5:]) == (int(d[:4]) + 1) % 100 for d in days):
            remedy = "For labels, give text= to pz.read or write C(name) in the formula. Or write 2008, or 2008-09-01."
            self.refuse(cells, calendar.is_not_null(), "it may be a month, or a year that runs into the next", remedy)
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

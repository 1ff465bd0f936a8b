"""Times of day and durations. They are counted in microseconds."""

import re

import polars as pl

from piazzi.data.files.cells import CellParser, Cells
from piazzi.data.files.options import GIVE_CLOCK
from piazzi.data.files.spelling import Kind

_DIALS = {"h:mm": 86_400_000_000, "m:ss": 3_600_000_000}  # Where a clock starts again.
_FIELDS = (
    r"^(?<sign>-)?(?<first>[0-9]{1,6}):(?<second>[0-5][0-9])(?::(?<third>[0-5][0-9]))?"
    r"(?:[.,](?<fraction>[0-9]+))? ?(?:(?<half>[AaPp])(?:[Mm]|\. ?[Mm]\.))?$"
)
# What a column's name or unit may say, in the order in which it is believed.
_HEADINGS = (
    (r"h:?m+:?s", None),  # Some programs then leave out the hours, and others the seconds.
    (r"hh_?mm|\bh+:m|h(?:ou)?rs?[:_ ]min", "h:mm"),
    (r"mm_?ss|\bm+:s|min\w*[:_ ]s(?:ec|\b)", "m:ss"),
    (r"(?<![a-z])(?:h|hrs?|hours?|clock|utc|gmt|uhr(?:zeit)?|heure|hora|time.of.day)(?![a-z])", "h:mm"),
    (r"(?<![a-z])(?:mins?|minutes?|s|secs?|seconds?)(?![a-z])", "m:ss"),
)


class ClockParser(CellParser):
    """The convention is the meaning of a time with two fields, such as 2:30."""

    kind = Kind.CLOCK
    _last: int | None = None  # The last reading so far, and the turns that the clock had made by then.
    _turns = 0
    _has_turned = _goes_back = False

    def parse(self, cells: Cells) -> pl.Series:
        is_short = cells.values.str.contains("^-?[0-9]+:[0-5][0-9](?:[^:]|$)")
        if self.convention is None and is_short.any():
            heading = f"{self.name} {self.context.unit}".lower()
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
            self._last, self._turns = known[-1], turns[-1]
            self._has_turned |= (turns != 0).any()
            self._goes_back |= (known.diff() < 0).any()
            times += turns * dial
        if times.is_between(0, _DIALS["h:mm"], closed="left").all():
            return (times * 1000).cast(pl.Time) if values.dtype != pl.Time or self._has_turned else values
        return times.cast(pl.Duration("us"))

    def manner(self) -> str:
        fields = {"h:mm": " in hours and minutes", "m:ss": " in minutes and seconds"}.get(self.convention or "", "")
        turn = "the hour" if self.convention == "m:ss" else "midnight"
        course = f" that run on past {turn}" if self._has_turned else f" that never pass {turn}" * self._goes_back
        return fields + course


def elapsed(cells: pl.Series, convention: str | None) -> pl.Series:
    """The length of each time; null for other cells."""
    first, second, third = (pl.col(name).cast(pl.Int64) for name in ("first", "second", "third"))
    afternoon = pl.col("half").str.to_lowercase() == "p"
    hours = pl.when(afternoon.is_null()).then(first).when(first <= 12).then(first % 12 + 12 * afternoon)
    in_minutes = third.is_null() & (pl.col("fraction").is_not_null() | afternoon.is_null() & (convention == "m:ss"))
    seconds = pl.when(in_minutes).then(60 * first + second).otherwise(3600 * hours + 60 * second + third.fill_null(0))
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

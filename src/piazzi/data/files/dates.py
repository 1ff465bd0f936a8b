"""Dates and times of day."""

from __future__ import annotations

import re

import polars as pl

from piazzi.data.files.spelling import CALENDAR, CLOCK, DATE, DAY_AND_MONTH, HALF_DAY, HALF_DAYS, WEEKDAY, ZONE, whole

# Dotted dates put the day first wherever they are used.
EITHER_ORDER = r"^(?:[A-Za-z]+,? )?[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2}"
DAY_FIRST = r"^(?:[A-Za-z]+,? )?(?:1[3-9]|2[0-9]|3[01])[-/.][0-9]{1,2}[-/.][0-9]{2}"
MONTH_FIRST = r"^(?:[A-Za-z]+,? )?[0-9]{1,2}[-/.](?:1[3-9]|2[0-9]|3[01])[-/.][0-9]{2}"
_MOST_FORMATS = 12
_FIRST_SHORT_YEAR = 1940  # Years of two digits lie in the century from here on.
_MICROSECONDS_A_DAY = 86_400_000_000


def date_order(cells: pl.Series) -> bool | None:
    """Whether the day comes first, if some day above 12 shows it."""
    day_first, month_first = (cells.str.contains(pattern).sum() for pattern in (DAY_FIRST, MONTH_FIRST))
    return day_first >= month_first if day_first or month_first else None


def may_open_with_year(cells: pl.Series) -> bool:
    """Whether cells such as 24-01-05 vary as years, months and days would."""
    short = r"^(1[3-9]|[2-9][0-9])[-/.](?:0[1-9]|1[0-2])[-/.]([0-2][0-9]|3[01])(?:[^0-9]|$)"
    if not (cells.head(100).str.contains(short).all() and cells.str.contains(short).all()):
        return False
    return cells.str.extract(short, 2).n_unique() > cells.str.extract(short, 1).n_unique()


def in_doubtful_century(cells: pl.Series, parsed: pl.Series) -> pl.Series:
    """The cells with two-digit years just before the turn of their century, if others lie just after it."""
    years = parsed.dt.year() - _FIRST_SHORT_YEAR
    late = years.is_between(90, 99) & years.is_between(0, 9).any()
    return late & ~cells.str.contains("(?:^|[^0-9])20[0-9]{2}") if late.any() else late


def parse_dates(cells: pl.Series, day_first: bool) -> pl.Series:
    """Date if no cell has a time, or else Datetime (in UTC where zones are given); null for other cells.

    The first unread cell suggests a format, which Polars then applies to all that are unread.
    """
    parsed: pl.Series | None = None
    unread = cells
    for _ in range(_MOST_FORMATS):
        example = _first_date(unread)
        if example is None:
            break
        found = _apply(unread, _format_of(example, day_first))
        if parsed is not None and parsed.dtype != found.dtype:
            parsed, found = parsed.cast(pl.Datetime("us")), found.cast(pl.Datetime("us"))
        parsed = found if parsed is None else parsed.fill_null(found)
        if parsed.null_count() == cells.null_count():
            break
        unread = unread.set(parsed.is_not_null() | (unread == example), None)
    return cells.clear(len(cells)).cast(pl.Date) if parsed is None else parsed


def parse_if_year_first(cells: pl.Series) -> pl.Series | None:
    """The dates, if all are in one format that opens with the year and so raises no question of order."""
    example = _first_date(cells)
    if example is None or not example[:4].isdigit():
        return None
    parsed = _apply(cells, _format_of(example, True))
    return parsed if parsed.null_count() == cells.null_count() else None


def _first_date(cells: pl.Series) -> str | None:
    if len(cells) and cells[0] and re.fullmatch(DATE, cells[0]):
        return str(cells[0])
    dates = cells.filter(cells.str.contains(whole(DATE)))
    return str(dates[0]) if len(dates) else None


def _apply(cells: pl.Series, layout: str) -> pl.Series:
    if "%p" in layout:
        cells = _with_am_pm(cells)
    if "%b" in layout:
        cells = cells.str.replace(r"(?i)(sep)t([^e])", "${1}${2}")
    if "%H" not in layout and "%I" not in layout:
        parsed = cells.str.to_date(layout, strict=False)
    else:
        if ",%.f" in layout:
            cells, layout = cells.str.replace(r"(:[0-9]{2}),", "${1}."), layout.replace(",%.f", "%.f")
        parsed = cells.str.to_datetime(layout, time_unit="us", strict=False)
        if "%#z" in layout:
            parsed = parsed.dt.replace_time_zone(None)
    if "%y" in layout:
        parsed = parsed.zip_with(parsed.dt.year() < _FIRST_SHORT_YEAR + 100, parsed.dt.offset_by("-100y"))
    # %Y also takes the 24 of 1/2/24, as a year of the first century.
    earliest = parsed.cast(pl.Date).to_physical().min()
    if isinstance(earliest, int) and earliest < -354_285:
        return parsed.set(parsed.dt.year() < 1000, None)
    return parsed


def _with_am_pm(cells: pl.Series) -> pl.Series:
    return cells.str.replace_many(HALF_DAYS).str.replace(r"([AaPp])\. ?[Mm]\.", "${1}M")


def _format_of(example: str, day_first: bool) -> str:
    if weekday := re.match(WEEKDAY, example):
        name = re.sub("[A-Za-z]+", lambda word: "%a" if len(word[0]) == 3 else "%A", weekday[0])
        return name + _format_of(example[weekday.end() :], day_first)
    parts = re.fullmatch(rf"({CALENDAR})(?:(T|_|,? +)({HALF_DAY})?({CLOCK})( ?)({ZONE})?)?", example)
    assert parts is not None
    calendar, joint, before, clock, space, zone = parts.groups("")
    if re.fullmatch(DAY_AND_MONTH, calendar):
        fields = ["%d", "%m", "%y"] if day_first else ["%m", "%d", "%y"]
    elif re.search("[A-Za-z]", calendar):
        fields = ["%y", "%d"] if re.match("[0-9]{4}", calendar) else ["%d", "%y"]
    else:
        fields = ["%y", "%m", "%d"]

    def directive(token: re.Match[str]) -> str:
        if token[0].isalpha():
            return "%b" if len(token[0]) == 3 or token[0].lower() == "sept" else "%B"
        field = fields.pop(0)
        return "%Y" if len(token[0]) == 4 else field

    layout = re.sub("[0-9]+|[A-Za-z]+", directive, calendar)
    if not clock:
        return layout
    half_day = re.search(" ?(?=[AaPp])", clock)
    layout += joint + re.sub(r"\w+", "%p", before) + ("%I:%M" if half_day or before else "%H:%M")
    if clock.count(":") == 2:
        layout += ":%S,%.f" if "," in clock else ":%S%.f" if "." in clock else ":%S"
    if half_day:
        layout += half_day[0] + "%p"
    return layout + space + ("%#z" if zone[:1] in ("+", "-") else zone)


def parse_clocks(cells: pl.Series) -> pl.Series:
    """Time if every cell lies within a day, or else Duration; null for other cells.

    As in spreadsheets, 12:30 is hours and minutes, and 12:30.5 is minutes and seconds.
    """
    pattern = (
        r"^(?<sign>-)?(?<first>[0-9]{1,6}):(?<second>[0-5][0-9])(?::(?<third>[0-5][0-9]))?"
        r"(?:[.,](?<fraction>[0-9]+))? ?(?:(?<half>[AaPp])(?:[Mm]|\. ?[Mm]\.))?$"
    )
    parts = cells.str.extract_groups(pattern).struct.unnest()
    first, second, third = (pl.col(name).cast(pl.Int64) for name in ("first", "second", "third"))
    afternoon = pl.col("half").str.to_lowercase() == "p"
    hours = pl.when(afternoon.is_null()).then(first).when(first <= 12).then(first % 12 + 12 * afternoon)
    seconds = (
        pl.when(third.is_null() & pl.col("fraction").is_not_null())
        .then(60 * first + second)
        .otherwise(3600 * hours + 60 * second + third.fill_null(0))
    )
    fraction = pl.col("fraction").fill_null("").str.pad_end(6, "0").str.head(6).cast(pl.Int64)
    sign = pl.when(pl.col("sign").is_null()).then(1).otherwise(-1)
    elapsed = parts.select(sign * (seconds * 1_000_000 + fraction)).to_series()
    if elapsed.is_between(0, _MICROSECONDS_A_DAY, closed="left").all():
        return (elapsed * 1000).cast(pl.Time)
    return elapsed.cast(pl.Duration("us"))

"""One label that sources spell in several ways, such as 2 and 2.0."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from piazzi.data.manners import clock_text

if TYPE_CHECKING:
    import polars as pl

# A whole number, and how it ends. Three zeros may be a thousand.
_WHOLE = r"^(0|-?[1-9][0-9]*)((?:[.,](?:00?|0{4,}))?)$"
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d)?)(?:\.(\d+))?([-+]\d\d:\d\d)?")
GROUPED = r"^[-+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]+)?$"  # With a decimal comma, these are thousands.


def label_text(values: pl.Series) -> pl.Series:
    """A column as labels. Those of times do not depend on the unit that they are stored in, and zones become UTC."""
    import polars as pl

    if values.dtype == pl.Duration:
        ticks = values.dt.total_microseconds()  # Polars has no text for them. Two digits keep the hours in order.
        words = {tick: "0" * (0 <= tick < 36e9) + clock_text(tick / 1e6, 6) for tick in ticks.drop_nulls().unique()}
        return ticks.replace_strict(words, return_dtype=pl.String) if words else ticks.cast(pl.String)
    if isinstance(dtype := values.dtype, pl.Datetime):
        utc = values.dt.convert_time_zone("UTC") if dtype.time_zone else values
        return utc.dt.to_string("%F %T%.9f").str.strip_suffix("000") + ("+00:00" if dtype.time_zone else "")
    return values.cast(pl.String)


def ungrouped(label: str, decimal: str) -> str:
    """Without the points that separate thousands, for `Manner.decimal`. Empty if it is in doubt whether they do."""
    if not (decimal and re.match(GROUPED, label)):
        return label
    return label.replace(".", "").replace(",", ".") if decimal == "," else ""


def endings_of(labels: pl.Series) -> set[str]:
    """How the whole numbers among them end: in nothing, or in such as ".0"."""
    return set(labels.unique().str.extract(_WHOLE, 2).drop_nulls().unique())


def with_ending(labels: pl.Series, ending: str) -> pl.Series:
    return labels.str.replace(_WHOLE, "${1}" + ending)


def as_levels(labels: pl.Series, levels: Collection[Any]) -> pl.Series:
    """With each label that is no level spelt as the level that means the same, if only one does."""
    if not (unseen := set(labels.drop_nulls().unique().to_list()).difference(levels)):
        return labels
    spellings: dict[object, list[str]] = {}
    for level in levels:
        spellings.setdefault(meaning_of(level), []).append(level)
    found = {label: same[0] for label in unseen if len(same := spellings.get(meaning_of(label), [])) == 1}
    return labels.replace(found) if found else labels


def meaning_of(label: str) -> object:
    """What all the spellings of a label share."""
    if found := _MOMENT.fullmatch(label):
        with suppress(ValueError, OverflowError):
            moment = dt.datetime.fromisoformat(found[1] + (found[3] or ""))
            return moment.replace(tzinfo=None) - (moment.utcoffset() or dt.timedelta()), (found[2] or "").rstrip("0")
    return whole[1] if (whole := re.match(_WHOLE, label)) else label

"""Tables whose cells carry their own types: Parquet and Arrow, and the Python objects of workbooks and JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import Any, Self

import polars as pl

from piazzi.data.batching import batch_height
from piazzi.data.files.blocks import Block, Cells, Description, clean_name, distinct_names
from piazzi.data.files.sources import ByteSource, reporting

_PARQUET, _ARROW, _STREAM = "Parquet", "Arrow", "an Arrow stream"
SIGNATURES = {b"PAR1\x15": _PARQUET, b"PAR1\x00": _PARQUET, b"ARROW1\0": _ARROW, b"\xff\xff\xff\xff": _STREAM}
_FAMILIES: tuple[set[type], ...] = ({int, float}, {date, datetime}, {time, timedelta}, {bool})
# A spreadsheet's clock goes on from these days, in its two systems of dates.
_DAY_ZERO = {1900: datetime(1899, 12, 31), 1904: datetime(1904, 1, 1)}


class ColumnarBlock(Block):
    def __init__(self, source: ByteSource, form: str) -> None:
        self._what = f"{source.label} as {form}"
        notes: list[str] = []
        with reporting(self._what):
            if form == _STREAM:
                self._scan = pl.read_ipc_stream(source.content).lazy()
            else:
                scan = pl.scan_parquet if form == _PARQUET else pl.scan_ipc
                self._scan = scan(source.content, glob=False, hive_partitioning=False)
            names = distinct_names(map(clean_name, self._scan.collect_schema().names()), notes)
        self.about = Description(names, notes)

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[list[Cells]]:
        scan = self._scan.select(pl.nth(position).alias(str(position)) for position in positions)
        with reporting(self._what):
            for frame in [scan.collect()] if at_once else scan.collect_batches(chunk_size=batch_height(len(positions))):
                yield list(map(Cells, frame))


@dataclass(frozen=True)
class ObjectBlock(Block):
    """`replicates` has the positions of the columns under each title that spans several."""

    about: Description
    columns: Sequence[list[Any]]
    lines: list[int] | None = None
    replicates: Mapping[str, list[int]] | None = None

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[list[Cells]]:
        columns = (_column(self.columns[position], position in as_text) for position in positions)
        yield [Cells(values, pl.Series(self.lines) if self.lines else None, stored) for values, stored in columns]

    def unspelt(self, position: int, cells: Cells) -> Cells:
        """A number that is stored as one does not follow the conventions of the text."""
        return next(self.pieces([position], (), at_once=True))[0]

    def stacked(self) -> dict[str, Self]:
        views = {}
        for title, positions in (self.replicates or {}).items():
            others, count = [k for k in range(len(self.columns)) if k not in positions], len(positions)
            notes = [*self.about.notes, f"The {count} columns under {title!r} were stacked as replicates."]
            names, keys = (tuple(each[k] for k in others) for each in (self.about.names, [*self.about.keys.values()]))
            about = self.about._replace(names=(*names, title), full_names=keys, units=(), notes=notes)
            columns = [*(self.columns[k] * count for k in others), [v for k in positions for v in self.columns[k]]]
            views[title] = replace(self, about=about, columns=columns, lines=(self.lines or []) * count, replicates={})
        return views


def spell(value: Any) -> str:
    """A cell as text."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours}:{str(rest)[2:]}"
    if isinstance(value, bool | list | dict):
        return json.dumps(value)
    return str(value).removesuffix(".0")


def _column(values: Sequence[Any], as_text: bool) -> tuple[pl.Series, pl.Series | None]:
    """The column with a type if all its cells share one, or else as text, with those of the commonest type."""
    values = list(map(_as_duration, values)) if time in set(map(type, values)) else values
    types = set(map(type, values)) - {type(None)}
    families = [family for family in _FAMILIES if family & types and not as_text]
    if len(families) == 1 and types <= families[0]:
        return _typed(values, types), None
    text = pl.Series([spell(value) or None for value in values], dtype=pl.String)
    if not families:
        return text, None
    family = max(families, key=lambda family: sum(type(value) in family for value in values))
    return text, _typed([value if type(value) in family else None for value in values], family)


def _typed(values: Sequence[Any], types: set[type]) -> pl.Series:
    """Cells of one family, in the narrowest type that holds them all."""
    if types == {date, datetime}:
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    elif types == {time, timedelta}:
        values = [datetime.combine(date.min, v) - datetime.min if type(v) is time else v for v in values]
    elif types <= {int, float}:
        if types == {int} and all(abs(value or 0) < 2**63 for value in values):
            return pl.Series(values, dtype=pl.Int64)
        floats = [float(str(v)) if type(v) is int else v for v in values] if int in types else values
        numbers = pl.Series(floats, dtype=pl.Float64)
        return numbers.cast(pl.Int64) if ((numbers == numbers.round()) & (numbers.abs() < 2**53)).all() else numbers
    return pl.Series(values)


def _as_duration(value: Any) -> Any:
    """Among times, a date just after day zero is a time of 24 hours or more."""
    if not isinstance(value, date) or value.year not in _DAY_ZERO:
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    has_false_leap_day = value.year == 1900 and value.month > 2
    return moment - _DAY_ZERO[value.year] + timedelta(days=has_false_leap_day)

"""Turn one batch of a longer table into rows, holding it to what earlier batches settled."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights, common_length, usable_rows
from piazzi.data.coding import PLAIN, Coding, Roles, learn, rows_without_empty_levels
from piazzi.data.history import History
from piazzi.data.indicators import Indicators, values_in
from piazzi.data.manners import manners_in
from piazzi.data.selection import Selection
from piazzi.data.tables import read_options
from piazzi.data.values import label_numbers, label_values, typed_values
from piazzi.errors import DataError
from piazzi.formula.hidden import HIDDEN, twin
from piazzi.kernels.rows import Rows

if TYPE_CHECKING:
    import polars as pl


class Chunk(NamedTuple):
    rows: Rows  # Those that can be fitted. There may be none.
    coding: Coding  # Its levels are those of these rows alone.
    first_row: int
    length: int  # Before any row was dropped.
    filled: frozenset[str]  # The columns that have had a value by now.
    excluded: int = 0  # The rows that were left out by choice.


class Decoder(NamedTuple):
    """Decoding gives a new decoder, so that a batch that fails leaves no trace."""

    roles: Roles
    all_weights: list[Weights]
    coding: Coding = PLAIN  # Without levels.
    kinds: Mapping[str, str] = {}  # What each column holds, from its first value on.
    readers: Mapping[str, Any] = {}  # What is known about how each column of text spells its values.
    history: History | None = None  # For a model with lags.
    indicators: Indicators | None = None
    selection: Selection | None = None

    def restarted(self) -> Decoder:
        """For the first rows of the table."""
        readers = {name: reader.restarted() for name, reader in self.readers.items()}
        return self._replace(history=self.history and History.empty(self.history.lags), readers=readers)

    @property
    def clocks(self) -> dict[str, Any]:
        """The readers of times, which must know the rows before: a clock runs on past midnight."""
        return {name: reader for name, reader in self.readers.items() if reader.kind.name == "CLOCK"}

    def decode(self, raw: Mapping[str, Any], first_row: int) -> tuple[Chunk, Decoder]:
        typed, kinds, readers, coding = {}, dict(self.kinds), dict(self.readers), self.coding
        roles = self.roles._replace(labels=tuple(name for name in raw if self.roles.is_label(name, raw[name])))
        roles = roles._replace(slopes=[name for name in roles.slopes if not roles.is_written(name, raw[name])])
        if self.indicators:
            raw, coding = self._compared(self.indicators, raw, readers, first_row)
        for name, stored in raw.items():
            shown = name.lstrip(HIDDEN)
            written = roles.is_written(name, stored)
            values = label_values(shown, stored) if written else typed_values(shown, stored, {}, True)
            if _kind(values) == "text" and not written:
                values, readers[name] = self._interpreted(name, values, first_row)  # type: ignore[arg-type]
                coding = coding.with_manners(manners_in(readers[name].notes))
            if kinds.get(name) != _kind(values):
                if not _has_value(values):
                    values = np.full(len(values), np.nan)
                elif (known := kinds.setdefault(name, _kind(values))) != _kind(values):
                    raise DataError(
                        f"{shown!r} holds {known} at first, but {_kind(values)} from about row {first_row + 1} on.",
                        "Give it one kind of value throughout.",
                    )
            typed[name] = values
        worded = [name for name in self.roles.categories if kinds.get(name) == "text"]
        if roles.unnamed in typed:  # There may be millions of clusters.
            typed[roles.unnamed] = label_numbers(typed[roles.unnamed])
        labels = [name for name in (*roles.labels, *worded) if name != roles.unnamed]
        columns, coding = learn(typed, roles._replace(labels=labels), coding, first_row)
        filled, early = frozenset(kinds), self.history.lacking if self.history else 0
        if history := self.history:
            common_length(columns)
            lags, before, history = history.lags, history.last, history.after(columns)
            columns = lags.filled(columns, coding, None, before, first_row)
            filled |= {lag.name for lag in lags.each if lag.source in kinds and _has_value(columns[lag.name])}
        length, excluded = common_length(columns), 0
        if selection := self.selection:
            chosen = selection.for_types(raw).chosen(columns, coding, first_row)
            columns = {name: values[chosen] for name, values in selection.without_spent(columns).items()}
            coding, excluded = selection.cleared(coding), int((~chosen[early:]).sum())
        rows = usable_rows(columns, self.all_weights, first_row + np.flatnonzero(chosen) if selection else first_row)
        if 0 < rows.count < length and coding.levels:
            rows, coding = rows_without_empty_levels(rows, coding)
        decoder = self._replace(
            roles=roles, coding=coding._replace(levels={}), kinds=kinds, readers=readers, history=history
        )
        return Chunk(rows, coding, first_row, length, filled, excluded), decoder

    def _compared(
        self, indicators: Indicators, raw: Mapping[str, Any], readers: dict[str, Any], first_row: int
    ) -> tuple[dict[str, Any], Coding]:
        """With the comparisons. Dates and times in text have readers of their own, which are added to `readers`."""
        times, coding = {}, self.coding
        for name in indicators.timed:
            values = typed_values(name, values_in(raw, name), {}, True)
            if _kind(values) == "text":
                key = HIDDEN + twin(name)
                values, readers[key] = self._interpreted(key, values, first_row)  # type: ignore[arg-type]
                coding = coding.with_manners(manners_in(readers[key].notes))
            times[twin(name)] = values
        filled = {**indicators.filled({**raw, **times}, self.roles.reading), **raw}
        return {name: filled[name] for name in indicators.names(raw)}, coding

    def _interpreted(self, name: str, cells: pl.Series, first_row: int) -> tuple[Any, Any]:
        from piazzi.data.files.blocks import Cells
        from piazzi.data.files.columns import ColumnReader

        reader, shown = copy.copy(self.readers.get(name)), name.lstrip(HIDDEN)
        options = read_options(self.roles.reading)
        reader = reader or ColumnReader(shown, options)
        values = reader.read(Cells(cells, rows_before=first_row))
        if name not in self.kinds and _kind(values) == "text":
            reader = ColumnReader(shown, options, labels=True)  # A later batch may hold only levels such as "2".
        return typed_values(shown, values, self.roles.reading, labels=True), reader


def _kind(values: Any) -> str:
    if isinstance(values, np.ndarray):
        return "numbers"
    name = values.dtype.base_type().__name__
    return {"String": "text", "Date": "dates", "Datetime": "dates", "Duration": "times", "Time": "times"}.get(
        name, "numbers"
    )


def _has_value(values: Any) -> bool:
    return bool((values == values).any() if isinstance(values, np.ndarray) else values.count())

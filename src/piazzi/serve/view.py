"""The page draws one real response at a time. This is a fit as seen through one of them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.serve.axes import axis_of, in_days
from piazzi.serve.determined import determined_rows
from piazzi.serve.question import Question
from piazzi.serve.tables import Column, as_text, is_present, kind_of


class View:
    """The members that share a name with those of `Fit` are this response's part of them.

    A reading is a row of the table or, with replicates, a row of the table stacked once for each of them.
    """

    def __init__(self, question: Question, fit: pz.Fit | None = None, response: str = "") -> None:
        """Of the question's own fit and its y, unless others are given."""
        self.question, self.whole = question, (fit := fit or question.fit())
        self.predictors, self.params, self.responses = fit.predictors, fit.params, fit.responses
        self.height, self.copies = question.table.frame.height, len(question.replicates) or 1
        self.names: list[str] = []  # All the responses that have a reading, if there are several.
        self.name = ""
        if len(fit.outputs) > 1:
            readings = fit.diagnostics()
            self.names = readings["response"].unique(maintain_order=True).to_list()
            self.name = wanted if (wanted := response or question.y) in self.names else self.names[0]
            self.responses, self._own = (self.name,), readings.filter(response=self.name)

    def each_response(self) -> list[View]:
        return [View(self.question, self.whole, name) for name in self.names] or [self]

    @cached_property
    def is_used(self) -> np.ndarray:
        """For each reading, whether it was fitted."""
        flags = np.zeros(self.height * self.copies, dtype=bool)
        flags[self.used] = True
        return flags

    @property
    def label(self) -> str:
        """The left side, as it was typed."""
        lefts = [re.split("[=~]", line)[0].strip() for line in re.split("[\n;]", self.whole.model)]
        own = (left for left in lefts if all(name in left for name in self.responses) and "#" not in left)
        return next(own, self.name or lefts[0])

    @property
    def inputs(self) -> tuple[str, ...]:
        """What says where on which curve: the predictors, and the groups even if only one of them is left."""
        by = self.question.options.get("by")
        return (*self.predictors, by) if by in self.table and by not in self.predictors else self.predictors

    @cached_property
    def table(self) -> dict[str, Column]:
        """The table's columns, with each category spelt as the fit knows it: 007 is then no number."""
        upload, columns = self.question.table, dict(self.question.table.columns)
        used = [name for name in (*self.predictors, *self.responses) if name in columns]
        if clocks := [name for name in used if kind_of(columns[name]) == "time"]:
            # Whether a clock runs on past midnight depends on whether dates are read with it.
            options = " ".join(value for value in self.question.options.values() if isinstance(value, str))
            dates = [name for name in columns if kind_of(columns[name]) == "date" and (name in used or name in options)]
            read = upload.fetch([name for name in (*clocks, *dates) if name not in upload.faults])
            columns |= {name: read[name] for name in clocks if name in read}
        for name, levels in self.whole.levels.items():
            if name in columns and all(isinstance(level, str) for level in levels):
                cells, own = upload.cells(name), pl.Series(columns[name], nan_to_null=True)
                seen = set(as_text(np.unique(columns[name]) if own.dtype.is_float() else own.unique()))
                is_faithful = seen.issuperset(levels) and own.n_unique() == cells.n_unique()
                columns[name] = columns[name] if is_faithful else cells
        return columns

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The table's columns and the fit's lags, with a value for each reading."""
        table, replicates = self.table, self.question.replicates
        parts = [table | {self.responses[0]: table[name]} for name in replicates] or [table]
        parts = [part | dict(self.whole.lags(part)) for part in parts]
        return {name: _joined([part[name] for part in parts]) for name in parts[0]} if replicates else parts[0]

    @cached_property
    def used(self) -> np.ndarray:
        """The readings that were fitted."""
        if self.names:
            return self._own["row"].to_numpy() - 1
        count = self.height * self.copies
        if self.whole.nobs == count:
            return np.arange(count)
        usable = np.logical_and.reduce([is_present(self.columns[n]) for n in (*self.responses, *self.predictors)])
        usable.reshape(self.copies, -1)[:, self.question.asked.get("excluded", [])] = False
        if usable.sum() == self.whole.nobs:
            return np.flatnonzero(usable)
        rows = self.whole.diagnostics()["row"].to_numpy() - 1  # Others were dropped by a condition or for a weight.
        if self.copies == 1:
            return rows
        candidates = iter(np.flatnonzero(usable).tolist())
        return np.array([next(k for k in candidates if k % self.height == row) for row in rows.tolist()])

    @cached_property
    def fitted(self) -> np.ndarray:
        return self._own["fitted"].to_numpy() if self.names else self.whole.fitted

    @cached_property
    def residuals(self) -> np.ndarray:
        return self._own["residual"].to_numpy() if self.names else self.whole.residuals

    def predict(self, data: Any) -> np.ndarray:
        return self._part(self.whole.predict(data, scale="columns"))

    def interval(self, data: Any, kind: str) -> list[np.ndarray]:
        return list(map(self._part, self.whole.interval(data, kind, scale="columns")))

    def curve(self, data: dict[str, Column], *apart: np.ndarray) -> np.ndarray:
        """As `predict`, but NaN where the data leaves the model open, as in a group with too few rows.

        Rows that differ in a flag of `apart`, such as whether they were fitted, are tried apart.
        """
        return self._where_determined(data, lambda known: [self.predict(known)], 1, *apart)[0]

    def band(self, data: dict[str, Column], kind: str) -> np.ndarray:
        """The same for `interval`."""
        return self._where_determined(data, lambda known: self.interval(known, kind), 2)

    def _where_determined(
        self, data: dict[str, Column], answer: Callable[[Any], Any], count: int, *apart: np.ndarray
    ) -> np.ndarray:
        try:
            return np.array(answer(data))
        except pz.FitError:
            if not np.isnan(list(self.params.values())).any():
                raise
        places = {name: axis_of(name, data[name])[0] for name in self.predictors if name in data}
        splits = not self.whole.is_sequential  # Then a group's rows must stay together.
        names = self.whole.levels if splits else [self.question.options.get("by", "")]
        labels = [*apart, *(places.pop(name) for name in names if name in places)]
        order = np.lexsort([*places.values(), *labels])
        starts = np.flatnonzero(np.any([np.diff(codes[order]) != 0 for codes in labels], axis=0)) + 1
        found, runs = np.full((count, len(order)), np.nan), np.split(order, starts)
        if pieces := determined_rows(lambda rows: self.predict(_taken(data, rows)), runs, splits):
            rows = np.sort(np.concatenate(pieces))
            found[:, rows] = answer(_taken(data, rows))
        return found

    def measured(self, name: str) -> tuple[np.ndarray, dict[str, Any]]:
        """A response in the numbers that are predicted for it, and their axis. Dates are days since its `origin`."""
        title = ", ".join(self.question.replicates) or self.question.table.label(name)
        values, axis = axis_of(title, self.columns[name])
        if axis["kind"] == "date" and (origin := self.whole.origin):
            axis["origin"] = axis_of("", pl.Series([origin]))[0][0]
            return in_days(values, axis), axis
        return values, axis

    @property
    def bands(self) -> tuple[str, ...]:
        """A new yes or no may be either, so an interval for it says nothing."""
        return ("confidence",) if self.question.options.get("family") == "binomial" else ("confidence", "prediction")

    def _part(self, answer: Any) -> np.ndarray:
        if not self.names:
            return answer
        if isinstance(answer, np.ndarray):
            return answer.imag if self.whole.outputs.index(self.name) else answer.real
        return answer[self.name].to_numpy()


def _taken(data: dict[str, Column], rows: np.ndarray) -> dict[str, Column]:
    return {name: column[rows] for name, column in data.items()}


def _joined(parts: list[Any]) -> Column:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if len({part.dtype for part in parts}) > 1:  # Only some have a time of day, or run past midnight.
        parts = [part.cast(pl.Datetime("us") if kind_of(part) == "date" else pl.Duration("us")) for part in parts]
    return pl.concat(parts)

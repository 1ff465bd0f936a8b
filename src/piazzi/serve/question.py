"""What the page asks, checked, and the fit that it stands for."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.serve.outputs import OneOutput
from piazzi.serve.tables import Column, Shelf, Upload

# The options of `pz.fit` that the page may set, each with the shape of its value. None of them names a file.
_OPTIONS: dict[str, Any] = {
    "sigma": str, "weights": str, "family": str, "loss": str, "by": str, "shared": [str], "fixed": {str: float},
}  # fmt: skip
_FIELDS: dict[str, Any] = {
    "table": str, "model": str, "x": str, "y": str, "excluded": [int], "values": {str: float}, "at": {str: str},
}  # fmt: skip


class Question(NamedTuple):
    table: Upload
    model: str
    x: str
    y: str
    options: dict[str, Any]  # Of `pz.fit`.
    excluded: tuple[int, ...]  # Rows, from 0.
    values: dict[str, float]  # Of the parameters, for a trial.
    at: dict[str, str]  # Of the predictors, for a prediction.

    def data(self) -> dict[str, Column]:
        return _without(self.table, self.excluded)

    def lags(self) -> dict[str, Column]:
        """The lags that the fit reads, as columns."""
        return dict(self.fit().lags(self.data()))

    def fit(self) -> pz.Fit:
        return _fit(self.table, self.excluded, self.model, json.dumps(self.keywords()))

    def shown(self) -> OneOutput:
        return OneOutput(self.fit(), self.y)

    def keywords(self) -> dict[str, Any]:
        """The options, and an `origin` if there are dates, which leaving out the earliest row must not move."""
        dates = self.table.frame.select(pl.selectors.date() | pl.selectors.datetime()) if self.excluded else None
        if dates is None or not dates.width:
            return self.options
        fit = _fit(self.table, self.excluded, self.model, json.dumps(self.options))
        firsts: list[Any] = [d.dt.epoch("us").min() for d in dates if d.name in (*fit.responses, *fit.predictors)]
        return self.options | {"origin": str(np.datetime64(min(firsts), "us"))} if firsts else self.options


def parse_question(body: bytes, shelf: Shelf) -> Question:
    try:
        given = json.loads(body)
        json.dumps(given, ensure_ascii=False).encode()  # Half of a surrogate pair is not text.
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise _malformed("it is not a JSON object")
    for name, value in given.items():
        if not _has_shape(value, (_FIELDS | _OPTIONS).get(name)):
            raise _malformed(f"{name[:40]!r} is unknown, or has the wrong kind of value")
    table = shelf.get(given.get("table", ""))
    excluded = tuple(sorted(set(given.get("excluded", ()))))
    if excluded and not 0 <= excluded[0] <= excluded[-1] < table.frame.height:
        raise _malformed("it leaves out a row that the table does not have")
    model, x, y = (given.get(name, "") for name in ("model", "x", "y"))
    if not {x, y} <= {"", *table.frame.columns}:
        raise _malformed("it names a column that the table does not have")
    options = {name: given[name] for name in _OPTIONS if given.get(name, []) not in ([], {})}
    if model and not set(model) & set("=~＝～"):  # A name from the catalogue.
        options = {"x": x or None, "y": y or None} | options
    return Question(table, model, x, y, options, excluded, given.get("values", {}), given.get("at", {}))


def _has_shape(value: Any, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_has_shape(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_has_shape(item, shape[str]) for item in value.values())
    return type(value) is shape or (shape is float and type(value) is int)


def _malformed(reason: str) -> pz.PiazziError:
    return pz.PiazziError(f"The request cannot be understood: {reason}.", "Reload the page.")


@lru_cache(maxsize=2)
def _without(table: Upload, excluded: tuple[int, ...]) -> dict[str, Column]:
    """Rows that are left out become missing, so that the others keep their numbers in findings and reports."""
    if not excluded:
        return table.columns
    kept = np.ones(table.frame.height, dtype=bool)
    kept[list(excluded)] = False
    places = pl.Series(np.arange(len(kept))).scatter(excluded, None)
    return {
        name: np.where(kept, column, np.nan) if isinstance(column, np.ndarray) else column.gather(places)
        for name, column in table.columns.items()
    }


@lru_cache(maxsize=4)
def _fit(table: Upload, excluded: tuple[int, ...], model: str, options: str) -> pz.Fit:
    fit = pz.fit(model, _without(table, excluded), **json.loads(options))
    for name, fault in table.faults.items():  # It must not pass for a parameter, or for categories without C().
        taken = re.compile(rf"(^|:)`?{re.escape(name)}`?(\[|$)")
        if (name in fit.predictors or "=" in model) and any(map(taken.search, fit.params)):
            raise pz.DataError(fault, "")
    return fit


def rows_used(question: Question, shown: OneOutput) -> np.ndarray:
    """The place in the table of each row that was fitted."""
    if shown.is_one_of_several:
        return shown.rows
    data, fit = question.data() | question.lags(), shown.whole
    if fit.nobs == question.table.frame.height:
        return np.arange(fit.nobs)
    complete = np.logical_and.reduce([is_present(data[name]) for name in (*fit.responses, *fit.predictors)])
    if complete.sum() == fit.nobs:
        return np.flatnonzero(complete)
    return fit.diagnostics()["row"].to_numpy() - 1  # Some were dropped for their weights.


def is_present(column: Column) -> np.ndarray:
    return np.isfinite(column) if isinstance(column, np.ndarray) else column.is_not_null().to_numpy()

"""`piazzi predict` and `piazzi simulate`."""

from __future__ import annotations

import json
import os
from typing import Any

import polars as pl

import piazzi as pz
from piazzi.data.table_choice import table_with
from piazzi.data.tables import Table, as_table
from piazzi.errors import FormulaError
from piazzi.formula.comparisons import comparisons_in, table_columns
from piazzi.formula.names import find_column, suggest
from piazzi.pipeline.batch.status import key_label
from piazzi.present.spreadsheet import inert_frame
from piazzi.present.summary import strict
from piazzi.results.fit import parts_of


def saved_fit(path: str, group: str | None) -> pz.Fit:
    """The fit in a file; of a batch, the curve that `group` names."""
    found = pz.load(path)
    if isinstance(found, pz.Fit):
        if group is not None:
            raise FormulaError(f"--group picks a curve of a batch, and {path!r} holds one fit.", "Leave it out.")
        return found
    labels = [key_label(key) for key in found.keys]
    if group not in labels:
        cause = f"{path!r} holds a batch of {len(labels):,} fits" + f", and none is {group!r}" * (group is not None)
        raise FormulaError(f"{cause}.", f"Choose one with --group. {suggest(group or '', labels, 'groups')}")
    return found[labels.index(group)]


def predictions(
    saved: str,
    inputs: list[str],
    as_json: bool = False,
    interval: str | None = None,
    group: str | None = None,
    **options: Any,
) -> str:
    """CSV of the predictors and the predictions, or JSON of the predictions."""
    band = {name: options.pop(name) for name in ("level", "sigma", "weights") if name in options}
    if band and interval is None:
        raise FormulaError(f"--{next(iter(band))} belongs to an interval.", "Add --interval confidence or prediction.")
    fit = saved_fit(saved, group)
    table = table_with(given_table(inputs, options), table_columns(fit.predictors))
    columns = {"prediction": fit.predict(table, scale="columns")}
    if interval:
        columns["low"], columns["high"] = fit.interval(table, interval, scale="columns", **band)
    if len(fit.outputs) < 2:
        return _json(columns) if as_json else _csv(fit, table, list(columns.items()))
    parts = {kind: dict(zip(fit.outputs, _parts(values), strict=True)) for kind, values in columns.items()}
    named = [
        (name if kind == "prediction" else f"{name}_{kind}", parts[kind][name])
        for name in parts["prediction"]
        for kind in parts
    ]
    return _json(parts) if as_json else _csv(fit, table, named)


def _parts(answer: Any) -> list[Any]:
    """The columns of a table, or the two parts of a complex array."""
    return [part.to_numpy() for part in answer] if isinstance(answer, pl.DataFrame) else [answer.real, answer.imag]


def simulation(saved: str, inputs: list[str], as_json: bool = False, group: str | None = None, **reading: Any) -> str:
    """CSV of the predictors and of all that the model names, or JSON of the latter."""
    fit = saved_fit(saved, group)
    table = table_with(
        given_table(inputs, reading), [name for name in table_columns(fit.predictors) if name not in fit.responses]
    )
    columns = {column.name: column.to_numpy() for column in fit.simulate(table)}
    return _json(columns) if as_json else _csv(fit, table, list(columns.items()))


def _json(columns: dict[str, Any]) -> str:
    def plain(values: Any) -> Any:
        return {name: plain(inner) for name, inner in values.items()} if isinstance(values, dict) else values.tolist()

    return json.dumps(strict(plain(columns))) + "\n"


def _csv(fit: pz.Fit, table: Table, columns: list[tuple[str, Any]]) -> str:
    sources = [name for name in table_columns(fit.predictors, table.names) if name not in dict(columns)]
    names = [find_column(name, table.names) for name in sources]
    compared = [each.source for each in comparisons_in(parts_of(fit)[0].model.predictors)]
    labels = [own for own, name in zip(names, sources, strict=True) if name in fit.levels or name in compared]
    given = as_series(table.fetch(names, labels))
    return inert_frame([*given, *(pl.Series(name, values, nan_to_null=True) for name, values in columns)]).write_csv()


def as_series(columns: dict[str, Any]) -> list[pl.Series]:
    """Those of a `given_table`, in which NAME=VALUE is a bare value."""
    return [pl.Series(name, own if isinstance(own, (list, pl.Series)) else [own]) for name, own in columns.items()]


def given_table(inputs: list[str], reading: dict[str, Any]) -> Table:
    if len(inputs) == 1 and ("=" not in inputs[0] or os.path.exists(inputs[0])):
        return as_table(inputs[0], reading)
    given: dict[str, Any] = {}
    for entry in inputs:
        name, _, cells = entry.partition("=")
        if not (name.strip() and cells.strip()) or name in given:
            raise FormulaError(f"{entry!r} is not NAME=VALUE for a new name.", "Write x=5, or x=1,2,3 for several.")
        given[name] = [cell.strip() for cell in cells.split(",")] if "," in cells else cells.strip()
    if reading:
        raise FormulaError(
            "Options for reading apply to a file.", "Write values with a decimal point, and dates as 2024-03-01."
        )
    return as_table(given)

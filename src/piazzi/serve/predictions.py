"""From typed predictors to the response, and from pasted readings back to the predictor."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.serve.axes import axis_of, finite
from piazzi.serve.cells import read_cell
from piazzi.serve.question import Question
from piazzi.serve.scene import is_category, median_of
from piazzi.serve.tables import as_text, kind_of
from piazzi.serve.view import View

_MOST_UNKNOWNS = 2000
_BOUNDED = pl.col(pl.Float64).replace([np.inf, -np.inf], None)  # JSON has no infinity.


def predictor(view: View, name: str) -> dict[str, Any]:
    """Its name, and a value at which to predict until the user gives one, as the file spells it."""
    table, middle, column = view.question.table, median_of(view, name), view.columns[name]
    if is_category(view, name):
        levels = sorted(set(as_text(column[view.used])))
        return {"name": name, "middle": as_text(column[middle : middle + 1])[0], "levels": levels}
    text = table.cells(name)[middle % view.height] if name in table.columns else as_text(column[middle : middle + 1])[0]
    return {"name": name, "middle": text, "levels": []}


def predict(question: Question) -> dict[str, Any]:
    view = View(question)
    if not view.responses:
        raise pz.FormulaError("A curve through points has no response to predict.")
    if view.whole.is_sequential:
        raise pz.DataError(
            "This model's value in one row depends on the rows before it.", "The CSV has it for each row."
        )
    at = {name: _typed(view, name) for name in view.predictors} or {"": ["0"]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pz.ExtrapolationWarning)
        answer: dict[str, Any] = {"value": finite(view.predict(at)[0])}
    for kind in view.bands:
        with contextlib.suppress(pz.PiazziError):
            answer[kind] = [finite(end[0]) for end in view.interval(at, kind)]
    return answer | {"warnings": [str(each.message) for each in caught if each.category is pz.ExtrapolationWarning]}


def _typed(view: View, name: str) -> Any:
    text = view.question.asked.get("at", {}).get(name, "")
    if is_category(view, name):
        return [text]
    with contextlib.suppress(pz.DataError):
        value = read_cell(view.question.table, name, text)
        if kind_of(value) == kind_of(view.columns[name]) and value.count():
            return value
    cause = f"{text[:40]!r} cannot be read as a value of {name!r}, or can be read in two ways."
    raise pz.DataError(cause, f"Write it as the data does, as in {predictor(view, name)['middle']}.")


def invert(question: Question) -> dict[str, Any]:
    table, sought = unknowns(question)
    return {"sought": sought, "rows": table.fill_nan(None).with_columns(_BOUNDED).rows()}


def unknowns(question: Question) -> tuple[pl.DataFrame, str]:
    """A row for each pasted line, and the predictor that is sought. The others are as under Predict."""
    view = View(question)
    numeric = [name for name in view.predictors if not is_category(view, name)]
    if not numeric:
        raise pz.DataError("This model has no numeric predictor to solve for.", "Choose one as `x`.")
    sought = question.x if question.x in numeric else numeric[0]
    lines = question.asked.get("unknowns", "").strip("\r\n").splitlines()  # A blank line keeps its place.
    if len(lines) > _MOST_UNKNOWNS:
        cause = f"There are {len(lines):,} readings, and the limit here is {_MOST_UNKNOWNS:,}."
        raise pz.DataError(cause, "Paste them in parts.")
    response = question.y if question.replicates else view.responses[0]
    readings = [_readings(question, response, line) for line in lines]
    means: Any = [
        np.mean(own) if own else "a word" if line.strip() else None for own, line in zip(readings, lines, strict=True)
    ]
    found = view.whole.invert(
        means,
        at={name: _typed(view, name)[0] for name in view.predictors if name != sought},
        replicates=[len(own) or 1 for own in readings],
    )
    sought += " (days)" * (kind_of(view.columns[sought]) == "date")  # From the origin that the notes give.
    return found.select(pl.Series("reading", lines, pl.String), "value", "stderr", "low", "high", "status"), sought


def _readings(question: Question, response: str, line: str) -> list[float]:
    """Cells side by side are replicates, after a name if the first is no number. None if another is no number."""
    cells = [_number(question, response, cell) for cell in line.split("\t") if cell.strip()]
    is_named = len(cells) > 1 and cells[0] is None and not line.lstrip().upper().startswith(("OVER", "<", ">"))
    return [] if None in cells[is_named:] else [value for value in cells[is_named:] if value is not None]


def _number(question: Question, response: str, text: str) -> float | None:
    with contextlib.suppress(pz.DataError):
        if kind_of(value := read_cell(question.table, response, text)) == "number":
            return finite(axis_of("", value)[0][0])
    return None

"""From typed predictors to the response."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.data.manners import clock_text
from piazzi.serve.aliases import level_aliases
from piazzi.serve.axes import finite
from piazzi.serve.cells import UnitError, read_cell
from piazzi.serve.question import Question
from piazzi.serve.scene import is_category, median_of
from piazzi.serve.tables import as_text, is_present, kind_of
from piazzi.serve.view import View


def predictor(view: View, name: str) -> dict[str, Any]:
    """Its name, and a value at which to predict until the user gives one: its first level, or its median."""
    table, column = view.question.table, view.columns[name]
    if is_category(view, name):
        levels = sorted(set(as_text(column[view.used])))
        known = level_aliases(table, name)
        aliases = {other: level for level in levels for other in known.get(level, ())}
        return {"name": name, "usual": levels[0], "levels": levels, "aliases": aliases}
    middle = median_of(view, name)
    if isinstance(column, pl.Series) and column.dtype == pl.Duration:  # The file's 01:00 may be on any day.
        text = clock_text(column[middle].total_seconds(), 6)
    elif name in table.columns:
        text = table.cells(name)[middle % view.height]
    else:
        text = as_text(column[middle : middle + 1])[0]
    return {"name": name, "usual": text, "levels": [], "aliases": {}}


def predict(question: Question) -> dict[str, Any]:
    view = View(question)
    if not view.responses:
        raise pz.FormulaError("A curve through points has no response to predict.")
    if view.whole.is_sequential:
        raise pz.DataError(
            "This model's value in one row depends on the rows before it.", "The CSV has it for each row."
        )
    at = {name: typed(view, name) for name in view.inputs} or {"": ["0"]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pz.ExtrapolationWarning)
        answer: dict[str, Any] = {"value": finite(view.predict(at)[0])}
    for kind in view.bands:
        with contextlib.suppress(pz.PiazziError):
            answer[kind] = [finite(end[0]) for end in view.interval(at, kind)]
    return answer | {"warnings": [str(each.message) for each in caught if each.category is pz.ExtrapolationWarning]}


def typed(view: View, name: str) -> Any:
    """What stands under Predict for this predictor, as a column of one value."""
    text = view.question.asked.get("at", {}).get(name, "")
    if is_category(view, name):
        if text not in predictor(view, name)["levels"]:
            raise pz.DataError(f"No row is fitted where {name!r} is {text!r}.", "Choose another under “Predict”.")
        return [text]
    try:
        value = read_cell(view.question.table, name, text)
    except UnitError:
        raise
    except pz.DataError:
        value = np.array([np.nan])
    if kind_of(value) == kind_of(view.columns[name]) and is_present(value).all():
        return value
    cause = f"{text[:40]!r} cannot be read as a value of {name!r}, or can be read in two ways."
    raise pz.DataError(cause, f"Write it as the data does, as in {predictor(view, name)['usual']}.")

"""From pasted readings back to the predictor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.data.manners import Manner, manners_in, on_nearest_turn
from piazzi.serve.axes import axis_of, in_days
from piazzi.serve.cells import UnitError, read_cell
from piazzi.serve.predictions import typed
from piazzi.serve.question import Question
from piazzi.serve.scene import is_category, response_of
from piazzi.serve.tables import Upload, kind_of
from piazzi.serve.view import View

_MOST_UNKNOWNS = 2000
_MOST_READINGS = 20_000
_CENSORED = ("OVER", "<", ">", "≤", "≥")  # How an instrument begins a reading that it cannot give.
_COUNTED_IN = {"date": "days", "time": "seconds"}

# A cell's value: NaN for a gap, and infinity for any other that is no reading. And whether that is for its unit.
Reader = Callable[[str], tuple[float, bool]]


class Unknowns(NamedTuple):
    sought: str  # As the heading of its column.
    unit: str  # For a date or a time, that of the standard errors.
    held: dict[str, str]  # The other predictors, as they stand under Predict.
    samples: list[str] | None
    readings: list[list[str]]  # The cells of each line.
    found: pl.DataFrame  # As `Fit.invert` gives it, but with dates and times as text.


def sought_in(view: View) -> str:
    """The predictor that is solved for; empty if none can be."""
    numeric = [name for name in view.predictors if not is_category(view, name)]
    return view.question.x if view.question.x in numeric else next(iter(numeric), "")


def invert(question: Question) -> dict[str, Any]:
    solved = unknowns(question)
    bounded = solved.found.with_columns(pl.col(pl.Float64).replace([np.inf, -np.inf], None))  # JSON has no infinity.
    return solved._asdict() | {"found": bounded.to_dicts()}


def unknowns(question: Question) -> Unknowns:
    """An answer for each pasted line. Its cells are replicates, after the sample's name if it has one."""
    view, table = View(question), question.table
    if not (sought := sought_in(view)):
        raise pz.DataError("This model has no numeric predictor to solve for.", "Choose one as `x`.")
    lines = _lines(question.asked.get("unknowns", ""))
    own = [name for name in view.responses if name not in view.predictors] or view.responses
    response = question.y if question.replicates else own[0] if len(own) == 1 else ""
    y, axis, _ = response_of(view)
    samples, read = None, partial(_reading, table, response, y, axis)
    if _has_names(read, lines, question.asked.get("first", "")):
        samples = [cells.pop(0) if len(cells) > 1 else "" for cells in lines]
    values, other_unit = np.full((len(lines), max(map(len, lines))), np.nan), np.zeros(len(lines), dtype=bool)
    for row, cells in enumerate(lines):
        for k, cell in enumerate(cells):
            values[row, k], is_other = read(cell)
            other_unit[row] |= is_other

    others = {name: typed(view, name)[0] for name in view.inputs if name != sought}
    found = view.whole.invert(values, at={n: value for n, value in others.items() if n in view.predictors}).fill_nan(
        None
    )
    found = found.with_columns(found["status"].set(pl.Series(other_unit), "other_unit"))
    if axis["kind"] in _COUNTED_IN:
        found = found.with_columns(pl.col("status").replace("not_a_number", f"not_a_{axis['kind']}"))
    if unit := _COUNTED_IN.get(kind_of(view.columns[sought]), ""):
        found = found.select(value="when", stderr="stderr", low="when_low", high="when_high", status="status")
    held = {name: question.asked["at"][name].strip() for name in others}
    return Unknowns(table.label(sought), unit, held, samples, lines, found)


def _lines(text: str) -> list[list[str]]:
    """A blank line keeps its place."""
    lines = [[cell.strip() for cell in line.split("\t")] for line in text.strip("\r\n").splitlines() or [""]]
    if len(lines) > _MOST_UNKNOWNS or len(lines) * max(map(len, lines)) > _MOST_READINGS:
        cause = f"The limit here is {_MOST_UNKNOWNS:,} lines, and {_MOST_READINGS:,} cells."
        raise pz.DataError(cause, "Paste the readings in parts.")
    return lines


def _reading(table: Upload, response: str, y: np.ndarray, axis: dict[str, Any], cell: str) -> tuple[float, bool]:
    """In the numbers of `y`, the response as it is drawn along this axis."""
    try:
        value = read_cell(table, response, cell) if cell else np.array([np.nan])
    except pz.DataError as error:
        return math.inf, isinstance(error, UnitError)
    if isinstance(value, np.ndarray) and math.isnan(value[0]):
        return math.nan, False
    if kind_of(value) != (axis["kind"] if axis["kind"] in _COUNTED_IN else "number"):
        return math.inf, False
    number = axis_of("", value)[0]
    if axis["kind"] == "date":
        number = in_days(number, axis)
    elif isinstance(value, pl.Series) and (dial := manners_in(table.notes).get(response, Manner()).dial):
        number = on_nearest_turn(number, dial, np.nanmin(y), np.nanmax(y))
    return float(number[0]), False


def _has_names(read: Reader, lines: list[list[str]], chosen: str) -> bool:
    """Whether the first of several cells is the sample's name. Samples may be numbered, and readings may be words."""
    wide = [cells for cells in lines if len(cells) > 1]
    if chosen or not wide:
        return chosen == "name" and bool(wide)

    def is_word(cell: str) -> bool:
        return read(cell) == (math.inf, False)

    def is_measured(cell: str) -> bool:
        return not (cell.isdecimal() or is_word(cell) or math.isnan(read(cell)[0]))

    firsts = [cells[0] for cells in wide if cells[0] and not cells[0].upper().startswith(_CENSORED)]
    if not firsts or any(map(is_measured, firsts)):
        return False
    if all(map(is_word, firsts)):
        return True
    if any(map(is_word, firsts)) or any(is_measured(cell) for cells in wide for cell in cells[1:]):
        cause = "The first column may hold the samples' numbers, or readings."
        raise pz.DataError(cause, "Say which under “First column”.")
    return False

"""The fitted curve, on the rows that were fitted and on new ones."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from piazzi.data.cleaning import common_length, refuse_infinity
from piazzi.data.coding import encode
from piazzi.data.tables import FileTable, IndexedTable, Table, as_table
from piazzi.errors import DataError, FitError, FormulaError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, column, parameter
from piazzi.formula.inverse import solve_for
from piazzi.formula.model import HIDDEN, Model
from piazzi.formula.names import find_column, listed
from piazzi.inference.extrapolation import column_range, flag_extrapolation
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.domain import evaluate_model
from piazzi.model.problem import Problem
from piazzi.noise.families.families import mean_of
from piazzi.solve.solution import Solution

RIGHT_SIDE = HIDDEN + "right side"
_PIECE = 1 << 16  # Values of a Jacobian held at a time: they fit the cache, and seldom wake BLAS's threads.


def own_response(model: Model) -> str | None:
    """The column that the left side measures, if there is just one."""
    own = [name for name in model.responses if name not in model.predictors] or list(model.responses)
    return own[0] if len(own) == 1 else None


def response_graph(problem: Problem, solution: Solution) -> Node | None:
    """The response in its own units, from the column RIGHT_SIDE; None if the left side cannot be inverted."""
    own = own_response(problem.model)
    if own is None:
        return None
    positive = column_range(problem, own)[0] >= 0
    return solve_for(problem.model.left, column(own), mean_of(column(RIGHT_SIDE), solution.link), positive)


def new_table(problem: Problem, data: Any) -> Table:
    """New data, in which a bare value or array stands for the only predictor."""
    names = problem.model.predictors
    tabular = isinstance(data, (Mapping, str, os.PathLike, IndexedTable, FileTable)) or any(
        hasattr(type(data), member) for member in ("columns", "column_names", "read")
    )
    if tabular or getattr(getattr(data, "dtype", None), "names", None):
        return as_table(data)
    if len(names) > 1:
        raise DataError(f"The model needs the columns {listed(names)}.", "Pass a table or a mapping that has them.")
    return as_table({names[0] if names else "": data})


def new_rows(problem: Problem, data: Any, names: Sequence[str], arrays: Mapping[str, Any] | None = None) -> Rows:
    """These columns of new data, coded as the fit's were. Missing values are NaN, and single values are repeated."""
    table = new_table(problem, data)
    try:
        found = [find_column(name, table.names) for name in names]
    except FormulaError as error:
        raise DataError(error.cause, f"The model needs {listed(names)}.") from None
    worded = [key for name, key in zip(names, found, strict=True) if name in problem.coding.levels]
    fetched = table.fetch(found or table.names[:1], worded)
    raw = {name: fetched[key] for name, key in zip(names, found, strict=True)} | dict(arrays or {})
    if not raw:
        return Rows({}, max((np.size(values) for values in fetched.values()), default=1))
    single = [
        name
        for name, values in raw.items()
        if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0
    ]
    columns = encode(raw | {name: [raw[name]] for name in single}, problem.coding, {})
    count = common_length({name: values for name, values in columns.items() if name not in single} or columns)
    for name, values in columns.items():
        refuse_infinity(name, values)
    return Rows({name: np.broadcast_to(values, count) for name, values in columns.items()}, count)


@lru_cache(maxsize=256)
def with_jacobian(curve: Node, free: tuple[str, ...]) -> list[Node]:
    return [curve, *gradient(curve, [parameter(name) for name in free])]


def right_side(problem: Problem, solution: Solution, rows: Rows, jacobian: bool = False) -> Floats:
    """Row 0 is the right side. With `slopes`, the rest is its gradient in the solution's working coordinates.

    Rows with a missing value give NaN; one where the data leaves the curve open is an error.
    """
    at = solution.working
    free = at.free if jacobian or at.null is not None else ()
    out = evaluate_model(problem.model, with_jacobian(at.curve, free), rows, at.values, free)
    for name in problem.model.predictors:
        if (missing := np.isnan(rows[name])).any():
            out[:, missing] = np.nan
    if at.null is not None:
        open_ended = ~at.estimable(out[1:].T) & np.isfinite(out).all(axis=0)
        if open_ended.any():
            raise FitError(
                f"The prediction for row {rows.number(int(open_ended.argmax()))} depends on "
                f"{listed(solution.user.undetermined())}, which the data does not determine.",
                "Predict only where the fitted data had rows like it, or fix one of those parameters.",
            )
    return out if jacobian else out[:1]


def to_response(problem: Problem, solution: Solution, rows: Rows, right: Floats, scale: str) -> Floats:
    """Values of the right side, one per row, on the scale that the user asked for."""
    if scale not in ("response", "model"):
        raise FormulaError(f"scale is {scale!r}.", 'Use "response" or "model".')
    node = response_graph(problem, solution) or mean_of(column(RIGHT_SIDE), solution.link)
    if scale == "model" or node.op == "column":
        return right
    return evaluate([node], rows.with_columns({RIGHT_SIDE: right}))[0]


def predict(problem: Problem, solution: Solution, data: Any, scale: str) -> Floats:
    rows = new_rows(problem, data, problem.model.predictors)
    predicted = to_response(problem, solution, rows, right_side(problem, solution, rows)[0], scale)
    flag_extrapolation(problem, rows)
    return predicted


def curve_and_error(problem: Problem, solution: Solution, rows: Rows) -> tuple[Floats, Floats]:
    """The right side, and its standard error by the delta method."""
    curve, error, root = np.empty(rows.count), np.empty(rows.count), solution.working.root
    for place, piece in pieces(rows, root.shape[0] + 1):
        out = right_side(problem, solution, piece, jacobian=True)
        curve[place], error[place] = out[0], lengths(root, out[1:])
    return curve, error * solution.scale


def lengths(root: Floats, jacobian: Floats) -> Floats:
    """|rootᵀ·g| for each column g of `slopes`."""
    with np.errstate(all="ignore"):
        return norms(root.T @ jacobian)


def norms(vectors: Floats) -> Floats:
    """The length of each column. Squares are quicker than hypot, wherever they neither overflow nor vanish."""
    plain = np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
    if len(plain) and not (plain.min() > 1e-150 and plain.max() < 1e150):
        unsquarable = (plain < 1e-150) | (plain > 1e150)
        plain[unsquarable] = np.hypot.reduce(vectors[:, unsquarable], axis=0, initial=0.0)
    return plain


def pieces(rows: Rows, width: int) -> Iterator[tuple[slice, Rows]]:
    """The rows in stretches short enough for `width` values each to be held."""
    length = max(_PIECE // width, 512)
    if rows.count <= length:
        yield slice(None), rows
        return
    for start in range(0, rows.count, length):
        place = slice(start, min(start + length, rows.count))
        numbers = rows.numbers + start if isinstance(rows.numbers, int) else rows.numbers[place]
        yield place, Rows({name: rows[name][place] for name in rows.names}, place.stop - start, numbers)


def on_fitted_rows(problem: Problem, solution: Solution, nodes: Sequence[Node]) -> Floats:
    """Graphs of the data and the working parameters, evaluated in every row that was fitted: (nodes, rows)."""
    problem.rows.check_unchanged()
    job = partial(_listed_values, problem.model, nodes, solution.working.values, solution.working.free)
    parts = problem.rows.fold(job, list.__add__)
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _listed_values(
    model: Model, nodes: Sequence[Node], values: Mapping[str, float], free: Sequence[str], rows: Rows
) -> list[Floats]:
    return [evaluate_model(model, nodes, rows, values, free)]

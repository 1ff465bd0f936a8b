"""The fitted curve, on the rows that were fitted and on new ones."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.data.cleaning import common_length, refuse_infinity
from piazzi.data.coding import encode, is_worded
from piazzi.data.history import find_lags, sequences_of
from piazzi.data.indicators import find_indicators
from piazzi.data.manners import manners_in, require_unit
from piazzi.data.table_choice import table_with
from piazzi.data.tables import FileTable, IndexedTable, Table, as_table
from piazzi.data.values import is_single
from piazzi.errors import DataError, FitError, FormulaError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.comparisons import table_columns
from piazzi.formula.graph import Node, column, columns_in
from piazzi.formula.hidden import HIDDEN, original, twin
from piazzi.formula.inverse import solve_for
from piazzi.formula.lags import lag_of, lags_in, sources_of
from piazzi.formula.links import mean_of
from piazzi.formula.names import find_column, listed
from piazzi.formula.system import OUTPUT, by_output
from piazzi.inference.extrapolation import flag_extrapolation
from piazzi.inference.gradients import gradients_of
from piazzi.inference.responses import by_response, for_each_output, scale_of_parts
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import ONE_ROW, evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.sums import fold_values
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

RIGHT_SIDE = HIDDEN + "right side"
_RIGHT_SIDE = column(RIGHT_SIDE)


def response_graph(problem: Estimation, solution: Solution) -> Node | None:
    """The response in its own units, from the column RIGHT_SIDE; None if the left side cannot be inverted."""
    if (system := problem.model.system) and problem.model.is_stacked:
        each = (
            _solved(problem, solution, left, tuple(name for name in columns_in(left) if not lag_of(name)))
            for _, left, _ in system.outputs
        )
        return by_output([node or column(RIGHT_SIDE) for node in each])
    own = problem.model.own_response
    if own and problem.model.left.op == "column" and solution.link == "identity":
        return _RIGHT_SIDE
    return _solved(problem, solution, problem.model.left, (own,) if own else ())


def _solved(problem: Estimation, solution: Solution, left: Node, columns: tuple[str, ...]) -> Node | None:
    if len(columns) != 1:
        return None
    (own,) = columns
    positive = problem.column_range(own)[0] >= 0
    return solve_for(left, column(own), mean_of(column(RIGHT_SIDE), solution.link), positive)


def new_table(problem: Estimation, data: Any, names: Sequence[str] | None = None) -> Table:
    """New data, in which a bare value or array stands for the only predictor, or the only one of these `names`."""
    names = _table_columns(problem.model.variables, problem.header) if names is None else names
    tabular = isinstance(data, (dict, IndexedTable, FileTable, Mapping, str, os.PathLike)) or any(
        hasattr(type(data), member) for member in ("columns", "column_names", "read")
    )
    if tabular or getattr(getattr(data, "dtype", None), "names", None):
        return table_with(as_table(data), names)
    if len(names) > 1:
        raise DataError(f"The model needs the columns {listed(names)}.", "Pass a table or a mapping that has them.")
    return as_table({names[0] if names else "": data})


_table_columns = lru_cache(maxsize=256)(table_columns)


def lag_groups(problem: Estimation, table: Table) -> list[str]:
    """The columns of the groups that lags stay within. Without them, new data is a single record."""
    present = {name.casefold() for name in table.names}
    return [name for name in problem.coding.within if name.casefold() in present]


def new_rows(problem: Estimation, data: Any, names: Sequence[str], arrays: Mapping[str, Any] | None = None) -> Rows:
    """These columns of new data, coded as the fit's were. Missing values are NaN, and single values are repeated."""
    if OUTPUT in names:
        rows = new_rows(problem, data, [name for name in names if name != OUTPUT], arrays)
        return next(for_each_output(problem.model, rows))
    table = new_table(problem, data)
    is_given = set(names).issubset(table.names)  # Then none is to be filled from another.
    if not is_given and (lags := find_lags(names, table.names)):
        keys = lag_groups(problem, table)
        rows = new_rows(problem, table, sources_of([*names, *keys], table.names), arrays)
        groups = sequences_of([rows[name] for name in keys]) if keys else None
        return Rows(lags.filled(rows.columns(), problem.coding, groups), rows.count)
    if indicators := None if is_given else find_indicators(names, table.names):
        names, indicators = table_columns(names, table.names), indicators.with_clocks(problem.coding.manners)
    labels = [name for name, levels in problem.coding.levels.items() if is_worded(levels)]
    if indicators:
        twins = [twin(name) for name in indicators.timed if name in labels and twin(name) not in names]
        names, labels = (*names, *twins), [*labels, *indicators.labels]
        indicators = indicators._replace(spent=indicators.spent.union(twins))
    try:
        found = [_column_for(name, table) for name in names]
    except FormulaError as error:
        raise DataError(error.cause, f"The model needs {listed([n for n in names if n == original(n)])}.") from None
    worded = [key for name, key in zip(names, found, strict=True) if name in labels]
    fetched = table.fetch(found or table.names[:1], worded)
    if problem.coding.manners:
        require_units(problem, table, zip(names, found, strict=True))
    raw = {name: fetched[key] for name, key in zip(names, found, strict=True)} | dict(arrays or {})
    if indicators:
        ranges = {name: problem.column_range(name) for name in indicators.clocks if name in problem.coding.seconds}
        raw = indicators.filled(raw, {}, ranges)
    if not raw:
        return Rows({}, max((np.size(values) for values in fetched.values()), default=1))
    single = [name for name, values in raw.items() if is_single(values)]
    columns = encode(raw | {name: [raw[name]] for name in single}, problem.coding, problem.column_range)
    count = common_length({name: values for name, values in columns.items() if name not in single} or columns)
    rows = Rows(columns | {name: np.broadcast_to(columns[name], count) for name in single}, count)
    if not (count and rows.all_finite()):
        for name, values in columns.items():
            refuse_infinity(name, values)
    return rows


def _column_for(name: str, table: Table) -> str:
    found = find_column(original(name), table.names)
    return found if name == original(name) else twin(found)


def require_units(problem: Estimation, table: Table, pairs: Iterable[tuple[str, str]]) -> None:
    """Each pair is a column of the fit, and the column of the table that has been fetched for it."""
    given = manners_in(table.notes)
    for name, key in pairs:
        require_unit(key, given.get(key), problem.coding.manners.get(name))


def lag_columns(problem: Estimation, data: Any) -> dict[str, Floats]:
    names = [lag.name for lag in lags_in(problem.model.predictors)]
    rows = new_rows(problem, data, names) if names else ONE_ROW
    return {name: rows[name] for name in names}


def right_side(
    problem: Estimation, solution: Solution, rows: Rows, more: Sequence[Node] = (), refuse: bool = True
) -> Floats:
    """Row 0 is the right side, and the rest are `more` graphs of the solution's working coordinates.

    Rows with a missing value give NaN; one where the data leaves the curve open is an error, or else NaN too.
    """
    at = solution.working
    jacobian, wanted = () if at.null is None else jacobian_of(at.curve, at.free), 1 + len(more)
    out = problem.evaluator.evaluate((at.curve, *more, *jacobian), rows, at.values)
    known = np.ones(rows.count, dtype=bool)
    if not rows.all_finite():
        for name in problem.model.predictors:
            known &= rows[name] == rows[name]
        out[:, ~known] = np.nan
    if refuse and problem.model.system and np.isnan(out[0, known]).any():
        _refuse_failure(problem, rows.take(np.flatnonzero(known)), at.values)
    if at.null is not None:
        open_ended = ~at.estimable(out[wanted:].T) & np.isfinite(out).all(axis=0)
        out[:, open_ended] = np.nan
        if refuse and open_ended.any():
            raise FitError(
                f"The prediction for row {rows.number(int(open_ended.argmax()))} depends on "
                f"{listed(solution.user.undetermined())}, which the data does not determine.",
                "Predict only where the fitted data had rows like it, or fix one of those parameters.",
            )
    return out[:wanted]


def _refuse_failure(problem: Estimation, rows: Rows, values: Mapping[str, float]) -> None:
    """An integration that fails spoils all later rows. A row with no root is only NaN, as one outside a domain is."""
    if isinstance(error := problem.evaluator.failure(rows, values, "The fitted model"), FitError):
        raise error


def to_response(problem: Estimation, solution: Solution, rows: Rows, right: Floats, scale: str) -> Floats:
    """Values of the right side, one per row, on the scale that the user asked for."""
    if scale not in ("response", "model"):
        raise FormulaError(f"scale is {scale!r}.", 'Use "response" or "model".')
    node = response_graph(problem, solution) or mean_of(column(RIGHT_SIDE), solution.link)
    if scale == "model" or node.op == "column":
        return right
    return evaluate([node], rows.with_columns({RIGHT_SIDE: right}))[0]


def predictions(problem: Estimation, solution: Solution, rows: Rows, scale: str) -> list[Floats]:
    """For each output."""
    each = for_each_output(problem.model, rows)
    return [to_response(problem, solution, own, right_side(problem, solution, own)[0], scale) for own in each]


def predict(problem: Estimation, solution: Solution, data: Any, scale: str) -> Any:
    rows = new_rows(problem, data, problem.model.predictors)
    predicted = by_response(problem.model, predictions(problem, solution, rows, scale_of_parts(problem.model, scale)))
    flag_extrapolation(problem, rows)
    return predicted


def curve_and_error(problem: Estimation, solution: Solution, rows: Rows) -> tuple[Floats, Floats]:
    """The right side, and its standard error by the delta method."""
    at, (curve, error), stop = solution.working, np.empty((2, rows.count)), 0
    gradients = gradients_of(at)
    for piece in problem.evaluator.pieces(rows, 1 + len(gradients.nodes if at.null is None else at.free)):
        out, part = right_side(problem, solution, piece, gradients.nodes), slice(stop, stop := stop + piece.count)
        with np.errstate(all="ignore"):
            curve[part], error[part] = out[0], gradients.lengths(out[1:], piece)
    error *= solution.scale
    return curve, error


def on_fitted_rows(problem: Estimation, solution: Solution, nodes: Sequence[Node]) -> Floats:
    """Graphs of the data and the working parameters, evaluated in every row that was fitted: (nodes, rows)."""
    problem.rows.check_unchanged()
    return np.hstack(fold_values(problem, nodes, solution.working.values, _listed, operator.add))


def by_reading(problem: Estimation, solution: Solution, node: Node) -> Any:
    """A graph in each reading that was fitted. The two parts of a single complex response are joined."""
    values, system = on_fitted_rows(problem, solution, [node])[0], problem.model.system
    if system is None or (len(system.outputs), len(system.responses)) != (2, 1):
        return values
    rows, place = np.unique(problem.loaded.number(np.arange(len(values))), return_inverse=True)
    parts = np.full((2, len(rows)), np.nan)
    parts[problem.loaded[OUTPUT].astype(np.int64), place] = values
    return by_response(problem.model, list(parts))


def _listed(values: Floats, rows: Rows) -> list[Floats]:
    return [values]

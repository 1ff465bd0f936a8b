"""Feed the lags of a model's responses with its own output."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from piazzi.data.history import Sequences, sequences_of
from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, column, columns_in, constant, substitute
from piazzi.formula.lags import lags_in, sources_of
from piazzi.formula.system import OUTPUT
from piazzi.inference.prediction import RIGHT_SIDE, lag_groups, new_rows, new_table, response_graph
from piazzi.kernels.compile import Floats
from piazzi.kernels.feedback import feed_back
from piazzi.kernels.rows import Rows, addresses_of
from piazzi.kernels.tape import make_tape
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution


def fed_responses(problem: Estimation, solution: Solution) -> dict[str, Node]:
    """The graph of each response that the model reads a lag of."""
    model, found = problem.model, {}
    sources = {lag.source for lag in lags_in(model.predictors, problem.header)}
    for k, left in enumerate([output.left for output in model.system.outputs] if model.system else [model.left]):
        own = [name for name in columns_in(left) if name not in model.predictors]
        if not sources.isdisjoint(own):
            if len(own) > 1 or (graph := response_graph(problem, solution)) is None:
                cause = f"The left side cannot be solved for {own[0]!r}, so there is no output to feed back."
                raise FormulaError(cause, "Use predict, which reads the lags from the data.")
            graph = substitute(graph, {column(RIGHT_SIDE): solution.working.curve})
            found[own[0]] = substitute(graph, {column(OUTPUT): constant(k)})
    return found


def fed_rows(
    problem: Estimation, solution: Solution, data: Any, fed: Mapping[str, Node]
) -> tuple[Rows, dict[str, Floats]]:
    """Rows whose lags hold the model's own output, and the given first values of each response, NaN elsewhere.

    Before its first row, each group is at rest: every column is zero.
    """
    lags = lags_in(problem.model.predictors)
    inputs = [name for name in sources_of(problem.model.predictors) if name not in fed]
    table = new_table(problem, data, [name for name in inputs if name != OUTPUT] or list(fed))
    present = {name.casefold() for name in table.names}
    keys, given = lag_groups(problem, table), [name for name in fed if name.casefold() in present]
    rows = new_rows(problem, table, list(dict.fromkeys(inputs + given + keys)))
    depth, index = max(lag.rows for lag in lags), np.arange(rows.count)
    order, places = sequences_of([rows[name] for name in keys]) if keys else Sequences(index, index)
    starts, early = {name: np.full(rows.count, np.nan) for name in fed}, order[places < depth]
    for name in fed.keys() & rows.names:
        starts[name][early] = rows[name][early]

    # The groups lie end to end, each after `depth` zeros, and a lag is a view of its source that starts earlier.
    slots = np.arange(len(order)) + depth * np.cumsum(places == 0)
    names = (*fed, *inputs)
    cells = np.zeros((len(names), depth + (slots[-1] + 1 if len(slots) else 0)))
    for row, name in zip(cells, names, strict=True):
        row[depth + slots] = (starts[name] if name in fed else rows[name])[order]
    views = {name: row[depth:] for name, row in zip(names, cells, strict=True)}
    views |= {lag.name: cells[names.index(lag.source), depth - lag.rows : -lag.rows] for lag in lags}

    def current() -> Rows:
        columns = {lag.name: np.full(rows.count, np.nan) for lag in lags}
        for name, values in columns.items():
            values[order] = views[name][slots]
        return rows.with_columns(columns)

    values, out = solution.working.values, cells[: len(fed), depth:]
    if problem.evaluator.compiled:
        tape = make_tape(tuple(fed.values()), tuple(values), tuple(views))
        feed_back(tape.code, np.array([*values.values()]), addresses_of(views.values()), tape.memory(), out)
        return current(), starts
    # What must be solved for needs whole columns. Each round settles one more row, and a stable model far more.
    held = out[:, slots]
    out[:, slots] = np.nan_to_num(held)
    for _ in range(rows.count):
        found = problem.evaluator.evaluate(tuple(fed.values()), current(), values)[:, order]
        before, out[:, slots] = out[:, slots], np.where(np.isnan(held), found, held)
        if np.allclose(out[:, slots], before, rtol=1e-14, atol=0, equal_nan=True):
            break
    return current(), starts

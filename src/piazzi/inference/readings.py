"""How a new reading scatters about the curve: its weight, and whether that is absolute."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights, chosen_option
from piazzi.data.coding import is_worded
from piazzi.errors import DataError, FormulaError
from piazzi.formula.comparisons import table_columns
from piazzi.formula.graph import column, columns_in, substitute
from piazzi.formula.hidden import HIDDEN, twin
from piazzi.formula.names import listed
from piazzi.inference.prediction import new_rows, new_table, response_graph, to_response
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.responses import bind_option
from piazzi.solve.solution import Solution


class Reading(NamedTuple):
    """What is known of new observations, besides where they are taken."""

    weights: Weights | None
    replicates: int = 1  # The reading is the mean of this many.
    whole: bool = True  # Whether the limits of a count are whole numbers, which makes them hold more than the level.


def rows_for_readings(problem: Estimation, data: Any, sigma: Any, weights: Any) -> tuple[Rows, Reading]:
    """New data with the columns that the readings' own `sigma` or `weights`, or else the fit's, is worked out from."""
    model, table, stated = problem.model, new_table(problem, data), problem.weights
    arrays: dict[str, Any] = {}
    if stated is None and sigma is None and weights is None:
        return new_rows(problem, table, model.predictors), Reading(None)
    (option, given), names = chosen_option(sigma, weights), tuple(dict.fromkeys(table.names + model.columns))
    own = None if given is None else bind_option(option, given, model, names, arrays)
    if sigma is not None and "sigma" not in (*problem.noise.takes, *problem.noise.needs):
        raise FormulaError(f"With {problem.noise.name}, the family sets a reading's variance.", "Use `weights`.")
    if weights is not None and problem.known_scale:
        raise FormulaError("The fit was given `sigma`, so relative weights have no scale.", "Give `sigma` here too.")
    if own is not None:
        stated = own
    elif stated is not None and not stated.text:
        raise _unknown_weights(stated, "was an array")
    used = columns_in(stated.node) if stated else ()
    # A left side of several columns, as k/n is, predicts none of them: the new data must give those that are needed.
    supplied = (*model.predictors, *(model.responses if model.is_stacked else [model.own_response]))
    extra = [name for name in used if name not in supplied and HIDDEN not in name]
    absent = [
        name for name in table_columns(extra, table.names) if name.casefold() not in map(str.casefold, table.names)
    ]
    if stated and absent:
        raise _unknown_weights(stated, f"came from {listed(absent)}, which the new data lacks")
    # The rows hold such labels as codes.
    if own and (twins := {name: twin(name) for name in used if is_worded(problem.coding.levels.get(name, ()))}):
        stated = own._replace(node=substitute(own.node, {column(a): column(b) for a, b in twins.items()}))
        extra += twins.values()
    return new_rows(problem, table, [*model.predictors, *extra], arrays), Reading(stated)


def _unknown_weights(stated: Weights, reason: str) -> DataError:
    return DataError(
        f"The {stated.option} of a new reading is not known: that of the fit {reason}.",
        f"Pass {stated.option}= for the new reading.",
    )


def root_weights(problem: Estimation, solution: Solution, rows: Rows, right: Floats, reading: Reading) -> Floats:
    """1/σ or √weight for each new reading, with the prediction in place of the response. NaN where invalid."""
    stated, model = reading.weights, problem.model
    if stated is None:
        return np.broadcast_to(math.sqrt(reading.replicates), rows.count)
    own, wanted = model.own_response, [name for name in columns_in(stated.node) if name not in rows.names]
    if wanted:
        if wanted != [own] or response_graph(problem, solution) is None:
            raise _unknown_weights(stated, f"came from {listed(wanted)}, which cannot be predicted")
        rows = rows.with_columns({wanted[0]: to_response(problem, solution, rows, right, "response")})
    given, roots = evaluate([stated.node, stated.root_weight], rows)
    if not wanted and (given < 0).any():
        place = int((given < 0).argmax())
        cause = f"{stated.option} is {given[place]:g} in row {rows.number(place)}, but cannot be negative."
        raise DataError(cause, "Correct the value.")
    return np.where(given >= 0, roots * math.sqrt(reading.replicates), math.nan)


def deviations(problem: Estimation, solution: Solution, mean: Floats, roots: Floats, reading: Reading) -> Floats:
    """The standard deviation of each new reading, on the scale of the left side."""
    return (1.0 if is_absolute(problem, reading) else problem.noise.reading_deviation(solution, mean)) / roots


def is_absolute(problem: Estimation, reading: Reading) -> bool:
    """Whether the reading has a known sigma, though the fit estimated its own scale."""
    return reading.weights is not None and reading.weights.option == "sigma" and not problem.known_scale

"""Run a fitted model on new rows, and give everything that it names."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from piazzi.formula.systems.complex import part_names
from piazzi.inference.extrapolation import flag_extrapolation
from piazzi.inference.feedback import fed_responses, fed_rows
from piazzi.inference.prediction import new_rows, predictions, right_side
from piazzi.inference.responses import as_frame, output_names
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

if TYPE_CHECKING:
    import polars as pl


def simulate(problem: Estimation, solution: Solution, data: Any) -> pl.DataFrame:
    """A state or a definition that the data leaves open is NaN."""
    model, system = problem.model, problem.model.system
    fed = fed_responses(problem, solution)
    rows, starts = fed_rows(problem, solution, data, fed) if fed else (new_rows(problem, data, model.predictors), {})
    names = output_names(system.outputs) if system else [model.own_response or "fitted"]
    responses = dict(zip(names, predictions(problem, solution, rows, "response"), strict=True))
    responses |= {name: np.where(np.isnan(given), responses[name], given) for name, given in starts.items()}
    columns = {}
    for name, parts in system.named.items() if system else ():
        for label, node in zip(part_names(name) if len(parts) > 1 else [name], parts, strict=True):
            if label not in responses:
                at = solution.user._replace(curve=problem.evaluator.expanded(system.linked(node)))  # type: ignore[union-attr]
                columns[label] = right_side(problem, replace(solution, working=at), rows, refuse=False)[0]
    if not fed:  # A model that starts from rest leaves the fitted range as a matter of course.
        flag_extrapolation(problem, rows)
    return as_frame(columns | responses)

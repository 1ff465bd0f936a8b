"""`pz.fit_many`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from piazzi.api.options import ModelOptions, make_request, spelt_out
from piazzi.data.tables import as_table
from piazzi.errors import FormulaError
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import named_values
from piazzi.model.problem import Problem
from piazzi.pipeline.batch.fitting import solve_batch
from piazzi.pipeline.batch.loading import load_grid, load_groups
from piazzi.pipeline.prepare import specify
from piazzi.present.summary import coding_notes
from piazzi.results.fits import Fits


@spelt_out(ModelOptions)
def fit_many(
    model: str | Callable[..., Any], data: Any, by: str | Sequence[str] | None = None, *,
    start: Mapping[str, ArrayLike] | None = None, fixed: Mapping[str, ArrayLike] | None = None,
    **options: Unpack[ModelOptions],
) -> Fits:  # fmt: skip
    """Fit one model to each of many curves. No starting values are needed.

    by
        The column, or columns, whose values name the curves. Without it, the response is a 2-D array
        with a row per curve, and every other column is 1-D and shared, or 2-D as well.
    start, fixed
        By parameter: one number for all curves, or an array with a number for each.

    The model, the data and all other options are as for `pz.fit`. A curve that cannot be fitted
    keeps its place, with `ok` false, and never stops the rest.
    """
    if options.get("shared") is not None:
        raise FormulaError("fit_many fits each curve apart, so nothing is shared.", "Use pz.fit(..., by=, shared=).")
    (start, own_starts), (fixed, own_fixed) = _split("start", start), _split("fixed", fixed)
    request = make_request({**options, "start": start, "fixed": fixed, "by": by})
    table = as_table(data, request.reading)
    plan = specify(model, table.names, request)
    batch, keys, faults = (load_groups if plan.groups else load_grid)(table, plan, request.parameters)
    for option, own in (("start", own_starts), ("fixed", own_fixed)):
        _check_each(batch.problem, option, own, len(batch.curves))
    results = solve_batch(batch._replace(starts=own_starts, fixed=own_fixed), faults)
    return Fits(results, keys, (*table.notes, *coding_notes(batch.problem)))


def _split(option: str, given: Any) -> tuple[dict[str, Any], dict[str, Floats]]:
    """One number for each name, and the arrays that some of those numbers stand in for."""
    common, own = dict(named_values(option, given)), {}
    for name, value in common.items():
        if hasattr(value, "__len__") and getattr(value, "shape", None) != () and not isinstance(value, str):
            try:
                own[name] = np.array(value, dtype=np.float64)
                common[name] = own[name].item(0)
            except (TypeError, ValueError, IndexError):
                raise FormulaError(f"{option} of {name} is not numbers.", "Give one, or one for each curve.") from None
    return common, own


def _check_each(problem: Problem, option: str, own: Mapping[str, Floats], count: int) -> None:
    for name, values in own.items():
        if values.shape != (count,):
            cause = f"{option} of {name} has shape {values.shape}, but there are {count:,} curves."
            raise FormulaError(cause, "Give one number, or one for each curve in the order of the result's keys.")
        for extreme in (values.min(), values.max()):
            problem.with_parameters(**{option: {name: float(extreme)}}).parameters.checked(problem.model.parameters)

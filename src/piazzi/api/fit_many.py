"""`pz.fit_many`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from piazzi.api.options import ModelOptions, make_request, spelt_out, with_covariance
from piazzi.data.tables import Table
from piazzi.data.values import is_single
from piazzi.errors import FormulaError
from piazzi.formula.graph import columns_in
from piazzi.formula.lags import sources_of
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import named_values
from piazzi.model.problem import Problem
from piazzi.pipeline.batch.fitting import solve_batch
from piazzi.pipeline.batch.keys import key_list
from piazzi.pipeline.batch.loading import load_grid, load_groups
from piazzi.pipeline.prepare import open_data
from piazzi.pipeline.specification import Specification
from piazzi.present.summary import coding_notes
from piazzi.results.fits import Fits

if TYPE_CHECKING:
    import polars as pl


@spelt_out(ModelOptions)
def fit_many(
    model: str | Callable[..., Any], data: Any, by: str | Sequence[str] | None = None, *,
    start: Mapping[str, ArrayLike] | None = None, fixed: Mapping[str, ArrayLike] | None = None,
    replicates: bool = False, **options: Unpack[ModelOptions],
) -> Fits:  # fmt: skip
    """Fit one model to each of many curves. No starting values are needed.

    by
        The column, or columns, whose values name the curves. Without it, the response is a 2-D array
        with a row per curve, and every other column is 1-D and shared, or 2-D as well.
    y
        A list of columns gives a curve for each, keyed by its name. With `replicates=True` they are instead
        replicate readings of each group's one curve.
    start, fixed
        By parameter: one number for all curves, an array with a number for each, or a pandas Series
        whose index holds the curves' keys.

    The model, the data and all other options are as for `pz.fit`. A curve that cannot be fitted
    keeps its place, with `ok` false, and never stops the rest.
    """
    if options.get("shared") is not None:
        raise FormulaError("fit_many fits each curve apart, so nothing is shared.", "Use pz.fit(..., by=, shared=).")
    given = {"start": start, "fixed": fixed}
    (start, own_starts), (fixed, own_fixed) = _split("start", start), _split("fixed", fixed)
    request = make_request({**options, "start": start, "fixed": fixed, "by": by})
    if by is not None or not is_single(options.get("y")):  # Beside a 2-D response, a 2-D sigma is one for each point.
        request = with_covariance(request)
    table, plan = open_data(model, data, request)
    if replicates and not (plan.groups and plan.replicates):
        raise FormulaError("`replicates` needs `by`, and a list of columns as `y`.", "For one curve, use pz.fit.")
    if plan.groups or plan.replicates:
        batch, keys, faults = load_groups(table, plan, request.parameters, bool(replicates))
    else:
        batch, keys, faults = load_grid(table, plan, request.parameters)
    for option, own in (("start", own_starts), ("fixed", own_fixed)):
        for name, values in named_values(option, given[option]).items():
            if hasattr(values, "reindex") and np.ndim(values) == 1:
                own[name] = own[name][_places(f"{option} of {name}", values.index, _labels(table, plan, keys))]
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
                common[name] = np.fmin.reduce(own[name], axis=None).item()
            except (TypeError, ValueError, IndexError):
                raise FormulaError(f"{option} of {name} is not numbers.", "Give one, or one for each curve.") from None
    return common, own


def _labels(table: Table, plan: Specification, keys: pl.DataFrame | None) -> list[Any] | None:
    """The curves' keys, or else the index of a response that is a pandas DataFrame."""
    if keys is not None:
        return key_list(keys)
    responses = sources_of(columns_in(plan.draft.left), table.names)
    frames = [values for values in table.fetch(responses).values() if hasattr(values, "reindex")]
    return next((list(frame.index) for frame in frames if frame.ndim == 2), None)


def _places(subject: str, index: Any, labels: list[Any] | None) -> list[int] | slice:
    """Where each curve's value stands in a Series. One that was never given an index has no labels to go by."""
    place = {label: k for k, label in enumerate(index)}
    if labels is None:  # The curves are numbered.
        return [place[k] for k in range(len(index))] if place.keys() == set(range(len(index))) else slice(None)
    if labels == list(index):
        return slice(None)
    if len(place) < len(index):
        raise FormulaError(f"The index of {subject} repeats a label.", "Give one value for each curve.")
    if not (absent := [label for label in labels if label not in place]):
        return [place[label] for label in labels]
    if index.name is None and type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1):
        return slice(None)
    remedy = "Index it by the curves' keys, or pass an array in their order."
    raise FormulaError(f"{subject} has no value for {listed(absent)}.", remedy)


def _check_each(problem: Problem, option: str, own: Mapping[str, Floats], count: int) -> None:
    for name, values in own.items():
        if values.shape != (count,):
            cause = f"{option} of {name} has shape {values.shape}, but there are {count:,} curves."
            raise FormulaError(cause, "Give one number, or one for each curve in the order of the result's keys.")
        for extreme in (values.min(), values.max()):
            problem.with_parameters(**{option: {name: float(extreme)}}).parameters.checked(problem.model.parameters)

"""`pz.fit_many`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from piazzi.api.fit import make_request
from piazzi.data.tables import as_table
from piazzi.errors import FormulaError, PiazziError
from piazzi.kernels.compile import Floats
from piazzi.model.external import BlackBox
from piazzi.model.parameters import checked, named_values
from piazzi.model.problem import Problem
from piazzi.pipeline.batch.curves import Batch
from piazzi.pipeline.batch.fitting import fit_batch
from piazzi.pipeline.batch.loading import load_grid, load_groups
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.batch.warm_start import subsample
from piazzi.pipeline.prepare import specify
from piazzi.present.summary import coding_notes
from piazzi.results.fits import Fits
from piazzi.solve.functions import trace_holds, untraced

_CHECKED = 8  # Curves on which a traced function is called for real.


def fit_many(
    model: str | Callable[..., Any],
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    **options: Any,
) -> Fits:
    """Fit one model to each of many curves. No starting values are needed.

    by
        The column, or columns, whose values name the curves. Without it, the response is a 2-D array
        with a row per curve, and every other column is 1-D and shared, or 2-D as well.
    start, fixed
        By parameter: one number for all curves, or an array with a number for each.

    The model, the data and all other options are as for `pz.fit`. A curve that cannot be fitted
    keeps its place, with `ok` false, and never stops the rest.
    """
    if options.pop("shared", None) is not None:
        raise FormulaError("fit_many fits each curve apart, so nothing is shared.", "Use pz.fit(..., by=, shared=).")
    (start, own_starts), (fixed, own_fixed) = _split("start", start), _split("fixed", fixed)
    request = make_request(start=start, fixed=fixed, by=by, **options)
    table = as_table(data, request.reading)
    plan = specify(model, table.names, request)
    batch, keys, faults, fingerprints = (load_groups if plan.groups else load_grid)(table, plan)
    for option, own in (("start", own_starts), ("fixed", own_fixed)):
        _check_each(batch.problem, option, own, len(batch.curves))
    batch = batch._replace(starts=own_starts, fixed=own_fixed)
    traced = plan.function if batch.problem.model.blackbox is None else None
    results = fit_batch(batch, faults) if traced is None else _fit_traced(batch, faults, traced)
    return Fits(results, keys, (*table.notes, *coding_notes(batch.problem)), fingerprints)


def _fit_traced(batch: Batch, faults: Mapping[int, PiazziError], function: BlackBox) -> BatchResults:
    """The trace is checked by real calls, before the fit and at the optima. If they differ, it is not used."""
    lengths = batch.curves.lengths
    some = [i for i in {int(lengths.argmax()), *subsample(np.arange(len(lengths)), _CHECKED).tolist()} if lengths[i]]
    if all(trace_holds(batch.single(i), function) for i in some if i not in faults):
        results = fit_batch(batch, faults)
        optima = {
            i: results.open_values.get(i) or dict(zip(results.names, results.params[:, i].tolist(), strict=True))
            for i in some
            if i not in results.faults
        }
        if all(trace_holds(batch.single(i, values), function) for i, values in optima.items()):
            return results
    problem = batch.problem._replace(model=untraced(batch.problem.model, function))
    return fit_batch(batch._replace(problem=problem), faults)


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
            changed: dict[str, Any] = {option: {name: float(extreme)}}
            checked(problem.settings._replace(**changed), problem.model.parameters)

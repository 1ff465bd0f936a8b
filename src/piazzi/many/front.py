"""`pz.fit_many`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from piazzi.api import make_request
from piazzi.data.tables import as_table
from piazzi.errors import FormulaError
from piazzi.kernels.compile import Floats
from piazzi.many.fitting import fit_batch
from piazzi.many.loading import load_grid, load_groups
from piazzi.many.result import Fits
from piazzi.prepare import outline
from piazzi.present.summary import coding_notes
from piazzi.solve.problem import Problem
from piazzi.solve.settings import checked, named_values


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
    plan = outline(model, table.names, request)
    batch, keys, faults, fingerprints = (load_groups if plan.groups else load_grid)(table, plan)
    if plan.function is not None and batch.problem.model.blackbox is None:
        from piazzi.solve.functions import trace_holds, untraced

        longest = batch.problem._replace(rows=batch.curves.rows(int(batch.curves.lengths.argmax())))
        if not trace_holds(longest, plan.function):
            batch = batch._replace(problem=batch.problem._replace(model=untraced(longest.model, plan.function)))
    for option, own in (("start", own_starts), ("fixed", own_fixed)):
        _check_each(batch.problem, option, own, len(batch.curves))
    ledger = fit_batch(batch._replace(starts=own_starts, fixed=own_fixed), faults)
    return Fits(ledger, keys, (*table.notes, *coding_notes(batch.problem)), fingerprints)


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

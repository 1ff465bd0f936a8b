"""The rows that a function is given when its value in one row depends on the others, as that of a filter does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.kernels.agreement import agree
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows

Function = Callable[[Rows], Floats]  # The outputs at some values of the parameters, (outputs, rows).

# Of the curve's range. An ODE solver's steps, and so its errors, change with the times that it is asked for.
_SOLVER_NOISE = 1e-3


def complete(rows: Rows, inputs: Sequence[str]) -> Integers:
    """The rows that have every input."""
    return np.flatnonzero(~sum((np.isnan(rows[name]) for name in inputs), np.zeros(rows.count, dtype=bool)))


def same_among(function: Function, rows: Rows, index: Integers) -> bool:
    """Whether the rows that `index` picks have the same values on their own as among all."""
    try:
        among_all = function(rows)[:, index]  # First, since the function may keep what it computes.
        return agree(function(rows.take(index)).ravel(), among_all.ravel())
    except Exception:  # It needs certain rows, or has a fault that the fit will show.
        return False


def across_gaps(trials: Sequence[Function], record: Rows, inputs: Sequence[str]) -> Rows:
    """The record without the rows that lack an input, or with them if their absence would change the others."""
    known = complete(record, inputs)
    closed, gaps = record.take(known), np.flatnonzero(np.diff(known) > 1)
    others = np.setdiff1d(np.arange(closed.count), gaps.clip(1))
    if not len(gaps) or all(same_among(function, closed, others) for function in trials):
        return closed
    whole = record.take(np.arange(known[0], known[-1] + 1))
    if any(np.isfinite(function(whole)[:, known - known[0]]).all() for function in trials):
        return whole
    row = known[gaps[0]] + 1
    name = next(name for name in inputs if np.isnan(record[name][row]))
    raise DataError(
        f"{name!r} is missing in row {record.number(row)}, and the model function's values in other rows depend on it.",
        "Fill it in, or delete the row if the function should go straight on to the next.",
    )


def place(function: Function, record: Rows, new: Rows, inputs: Sequence[str]) -> tuple[Rows, Integers]:
    """The rows to give the function so that it predicts the `new` ones, and where those stand among them."""
    record = record.take(complete(record, inputs))
    known, wanted = (np.column_stack([rows[name] for name in inputs]) for rows in (record, new))
    wanted = np.where(np.isnan(wanted).any(axis=1, keepdims=True), known[0], wanted)  # Their results are not used.
    cells = np.vstack([known, wanted])
    _, first, kind = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    twins, places = np.split(first[kind.ravel()], [record.count])  # The first row that has the same inputs.
    fitted, count = function(record), record.count
    is_curve = agree(fitted[:, twins].ravel(), fitted.ravel())
    if is_curve and (places < count).all():
        return record, places

    landmarks = np.r_[0, min(1, count - 1), count - 1, known.argmin(axis=0), known.argmax(axis=0)]
    thinned = np.union1d(landmarks, np.random.default_rng(0).permutation(count)[: count // 2])
    reordered = np.r_[0, count - 2 : 0 : -1, count - 1]
    is_axis = len(inputs) == 1 and np.abs(np.sign(np.diff(known[:, 0])).sum()) == count - 1
    if is_curve and same_among(function, record, thinned):
        # It takes only an origin or a scale from the rows, so more of them can lie on the same curve.
        rising = (np.diff(known, axis=0) >= 0).all(axis=0)
        appended = np.union1d(np.arange(count), places)
        sorted_in = [appended[np.argsort(column[appended], kind="stable")] for column in cells.T[rising][:1]]
        for order in (*sorted_in, appended):
            rows = Rows(dict(zip(inputs, cells[order].T, strict=True)), len(order))
            at = np.argsort(order)
            if _keeps(function, rows, at[:count], fitted):
                return rows, at[np.searchsorted(appended, places)]
    elif new.count > 1 and not is_axis and not same_among(function, record, reordered):
        # It responds to the order of a signal, so there is no curve, and the new rows are another run.
        return new, np.arange(new.count)
    raise FitError(
        "The model function's value in one row depends on the other rows, so new rows would change the fitted curve.",
        "Predict at rows that were fitted. Or write a constant in place of a summary such as x.mean(), or call the "
        "function yourself with `fit.params`.",
    )


def _keeps(function: Function, rows: Rows, places: Integers, fitted: Floats) -> bool:
    """Whether the function still has its fitted values at these places."""
    try:
        return bool(np.abs(function(rows)[:, places] - fitted).max() <= _SOLVER_NOISE * np.ptp(fitted))
    except Exception:  # It does not take rows in this order.
        return False

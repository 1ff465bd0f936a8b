"""From what the user passed to a batch of curves. A fault in one curve's values is that curve's alone."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piazzi.data.cleaning import common_length, judge_rows, row_fault
from piazzi.data.coding import Coding, learn, recoded, without_empty_levels
from piazzi.data.curves import Curves, spans_of
from piazzi.data.dependence import PLACE
from piazzi.data.history import Sequences
from piazzi.data.manners import manners_in
from piazzi.data.selection import Selection
from piazzi.data.tables import FileTable, Table
from piazzi.data.values import key_series
from piazzi.errors import DataError, PiazziError
from piazzi.formula.graph import columns_in
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.lags import lags_in, sources_of
from piazzi.formula.model import Model
from piazzi.formula.peaks import refuse_uncounted
from piazzi.formula.regression import Regression
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows, joined
from piazzi.kernels.threads import chunks, in_parallel
from piazzi.model.evaluator import TAPE
from piazzi.model.harmonics import with_exact_harmonics
from piazzi.model.parameters import Parameters
from piazzi.pipeline.arranging import as_record, chosen_readings
from piazzi.pipeline.batch import keys
from piazzi.pipeline.batch.problem import Batch, no_rows
from piazzi.pipeline.loading import nothing_to_fit, with_flaws
from piazzi.pipeline.specification import Specification

if TYPE_CHECKING:
    import polars as pl


class Loaded(NamedTuple):
    batch: Batch
    keys: pl.DataFrame | None  # A row per group; None for the rows of a 2-D response.
    faults: dict[int, PiazziError]


def load_groups(table: Table, plan: Specification, given: Parameters, pooled: bool = False) -> Loaded:
    """A curve for each value of the `by` columns, and for each column that `y` lists unless those are `pooled`."""
    try:
        return _load_groups(table, plan, given, pooled)
    except DataError as error:
        with contextlib.suppress(DataError):
            if (flawed := with_flaws(table, plan)) and not (found := _load_groups(flawed, plan, given, pooled)).faults:
                return found._replace(keys=_typed_keys(table, plan, found.keys))
        if other := plan.after_fault(error):
            return load_groups(table, other, given, pooled)
        raise


def _typed_keys(table: Table, plan: Specification, found: Any) -> pl.DataFrame:
    is_text = isinstance(table, FileTable) and plan.groups
    return found.with_columns(keys.as_written(found[list(plan.groups)], manners_in(table.notes))) if is_text else found


def _load_groups(table: Table, plan: Specification, given: Parameters, pooled: bool) -> Loaded:
    raw = table.fetch(plan.needed, plan.roles.written)
    plan = plan.for_columns(raw, table.notes)
    named = {name: key_series(name, raw[name]) for name in plan.groups}
    used = {*plan.draft.columns, *columns_in(*(weights.node for weights in plan.all_weights))}
    used.update(plan.lags.sources if plan.lags else ())
    used.update(plan.replicates.columns if plan.replicates else ())
    forced = tuple(plan.draft.forced) if isinstance(plan.draft, Regression) else ()
    if cluster := plan.noise.options.cluster:
        forced = (*forced, cluster) if cluster not in used else forced
        used.add(cluster)
    selection = plan.selection
    used.update(selection.columns if selection else ())
    columns, coding = learn(
        {name: values for name, values in plan.gathered(raw).items() if name in used},
        plan.roles._replace(labels=forced, slopes=set(forced).intersection(plan.roles.slopes)),
    )
    count = common_length({**columns, **named})  # type: ignore[dict-item]
    if count == 0:
        raise nothing_to_fit(columns)
    length = count
    if plan.lags:
        columns = plan.lags.filled(columns, coding, _sequences(keys.group_rows(named)) if named else None)
    unstacked = columns
    if plan.replicates and not pooled:
        (columns, _), named = (
            plan.replicates.stacked(columns),
            keys.for_each_column(named, plan.replicates.columns, count),
        )
        count *= len(plan.replicates.columns)
    elif plan.stacking:
        columns, index = plan.stacking.stacked(columns)
        named, count = {name: values.gather(index) for name, values in named.items()}, len(index)
    chosen = None
    if selection:
        chosen = chosen_readings(selection, plan.stacking, unstacked, columns, coding, np.arange(count) % length)
        plan.check_selection(length, bool(chosen.any()), raw)
        columns, coding = selection.without_spent(columns), selection.cleared(coding)
    found, lengths, order = keys.group_rows(named)
    keyless, gone = count - int(lengths.sum()), 0
    if chosen is not None:  # A group that is left out whole is no curve.
        order = np.arange(count) if order is None else order
        wanted = np.add.reduceat(chosen[order], spans_of(lengths)[:, 0]) > 0
        keyless, total = int(chosen.sum() - chosen[order].sum()), int((~chosen).sum())
        gone = total // len(plan.readings.needs) if plan.readings else total
        found, order, lengths = found.filter(wanted), order[wanted.repeat(lengths)], lengths[wanted]
        chosen = chosen[order]
        if not len(lengths):
            raise DataError("There are no groups: every row that is chosen lacks its key.", "Check `by`.")
    for name, values in columns.items():
        columns[name] = _copied(values) if order is None else values[order]
    if plan.noise.options.is_ordered:
        columns[PLACE] = np.arange(float(lengths.sum()))
    numbers = order if count == length else (np.arange(count) if order is None else order) % length
    loaded = _cleaned(table, plan, given, coding, Curves(columns, spans_of(lengths), numbers), chosen)
    problem = replace(loaded.batch.problem, dropped=keyless, excluded=selection and selection.excluded(gone))
    if plan.replicates:
        problem = replace(problem, replicates={name: unstacked[name] for name in plan.replicates.columns})
    return loaded._replace(batch=loaded.batch._replace(problem=problem), keys=_typed_keys(table, plan, found))


def _sequences(grouping: keys.Grouping) -> Sequences:
    index = np.arange(grouping.lengths.sum())
    places = index - spans_of(grouping.lengths)[:, 0].repeat(grouping.lengths)
    return Sequences(index if grouping.order is None else grouping.order, places)


def load_grid(table: Table, plan: Specification, given: Parameters) -> Loaded:
    """A curve for each row of a 2-D response."""
    try:
        return _load_grid(table, plan, given)
    except DataError as error:
        if other := plan.after_fault(error):
            return load_grid(table, other, given)
        raise


def _load_grid(table: Table, plan: Specification, given: Parameters) -> Loaded:
    if plan.readings:
        raise DataError(
            "A model with several outputs needs one long table.", "Name the column of the groups with `by`."
        )
    stored = {name: _array(name, v) for name, v in (table.fetch(plan.needed, plan.roles.written) | plan.arrays).items()}
    plan = plan.for_columns(stored, table.notes)
    raw = plan.gathered(stored) if plan.indicators else stored
    responses = sources_of(columns_in(plan.draft.left), table.names)
    shapes = [raw[name].shape for name in responses if np.ndim(raw[name]) > 1]
    if not shapes or len(shapes[0]) != 2:
        found = f"has shape {shapes[0]}" if shapes else "is a single column"
        raise DataError(
            f"The response {responses[0]!r} {found}, and `by` is not given.",
            'Name the column that holds the groups, as in by="well", or give a 2-D response with a row per curve.',
        )
    count, length = shapes[0]
    if count * length == 0:
        raise DataError(f"The response has shape {shapes[0]}, so there is nothing to fit.", "Check what produced it.")
    raw = {name: _fitted_to(name, values, count, length) for name, values in raw.items()}
    flat, coding = learn({name: v.ravel() if np.ndim(v) == 2 else v for name, v in raw.items()}, plan.roles)
    columns = {}
    for name, values in flat.items():
        kept = _copied(values).reshape(raw[name].shape)
        columns[name] = np.broadcast_to(kept, (count, length)) if kept.ndim == 2 else kept
    if plan.lags:
        columns = plan.lags.filled(columns, coding)
    spans, chosen = np.tile([0, length], (count, 1)), None
    if selection := plan.selection:
        rows = _one_long_table(Curves(columns, spans))
        chosen = selection.chosen(rows.columns(), coding, rows.number(np.arange(rows.count)) - 1)
        plan.check_selection(length, bool(chosen.any()), stored)
        columns, coding = selection.without_spent(columns), selection.cleared(coding)
    return _cleaned(table, plan, given, coding, Curves(columns, spans), chosen)


def _copied(values: Floats) -> Floats:
    """The verdict and each whole fit read the rows later, when the caller may have changed them."""
    copy = np.empty(len(values))
    in_parallel(lambda start, stop: np.copyto(copy[start:stop], values[start:stop]), chunks(len(values), 1))
    return copy


def _array(name: str, raw: Any) -> Any:
    """A 1-D column as it is stored, and anything else as an array."""
    if getattr(raw, "ndim", 0) == 1 and not isinstance(raw, np.ndarray):
        return raw
    try:
        return np.asarray(raw) if isinstance(raw, np.matrix) else np.asanyarray(raw)
    except ValueError:
        raise DataError(
            f"The rows of {name.lstrip(HIDDEN)!r} differ in length.",
            "Pad them with NaN, or give one long table and name its groups with `by`.",
        ) from None


def _fitted_to(name: str, values: Any, count: int, length: int) -> Any:
    shape = np.shape(values)
    if shape in ((length,), (count, length), (count, 1)):
        return values
    if shape in ((1, length), (length, 1)):
        return values.ravel()
    hint = " If the response has a column per curve, transpose it." if shape == (count,) else ""
    raise DataError(
        f"{name.lstrip(HIDDEN)!r} has shape {shape}, but the response holds {count:,} curves of {length:,} points.",
        f"Give it the shape ({length},) for all curves, ({count}, 1) for a value each, or ({count}, {length}).{hint}",
    )


def _cleaned(
    table: Table, plan: Specification, given: Parameters, coding: Coding, curves: Curves, chosen: np.ndarray | None
) -> Loaded:
    """Drop the rows that are not `chosen` or cannot be fitted, and note the curves with one that cannot be right."""
    faults: dict[int, PiazziError] = {}
    dropped = records = judged = left_out = excluded = None
    if chosen is not None or not _plainly_usable(curves, plan):
        judged = judge_rows(rows := _one_long_table(curves), plan.all_weights)
    if chosen is not None:
        judged = (judged[0] & chosen, judged[1] & chosen) if judged else (chosen, np.zeros_like(chosen))
    if judged:
        (kept, wrong), owner = judged, np.repeat(np.arange(len(curves)), curves.lengths)
        spoiled, first = np.unique(owner[wrong], return_index=True)
        for curve, row in zip(spoiled.tolist(), np.flatnonzero(wrong)[first, None], strict=True):
            faults[curve] = row_fault(rows.take(row), plan.all_weights)
        lengths = np.bincount(owner[kept], minlength=len(curves))
        dropped, records = curves.lengths - lengths, None if plan.evaluator is TAPE else curves
        early: Any = 0
        if plan.lags:  # A row with no history has no missing value.
            outputs = plan.readings.needs if plan.readings else [plan.lags.names(())]
            early = sum(max((lag.rows for lag in lags_in(needs)), default=0) for needs in outputs)
        columns, levels = {name: values[kept] for name, values in rows.columns().items()}, coding.levels
        coding = without_empty_levels(columns, coding) if kept.any() else coding
        if plan.selection and chosen is not None:
            places = np.arange(rows.count) - spans_of(curves.lengths)[owner, 0]
            early = np.bincount(owner[chosen & (places < early)], minlength=len(curves))
            others, counts = rows.take(np.flatnonzero(~chosen)), np.bincount(owner[~chosen], minlength=len(curves))
            own = others.columns() | recoded(others.columns(), levels, coding.levels)
            left_out = Curves(own, spans_of(counts), others.number(np.arange(others.count)) - 1)
            dropped, excluded = dropped - counts, plan.selection.excluded(others.count)
            if records and isinstance(plan.draft, Model):
                records = _records(records, plan.draft, plan.selection, chosen)
        dropped = np.maximum(dropped - early, 0)
        curves = Curves(columns, spans_of(lengths), rows.number(np.flatnonzero(kept)) - 1)
    problem = plan.problem(given, no_rows(tuple(curves.columns)), coding, 0, table.notes, excluded)
    refuse_uncounted(problem.model, "A batch")
    problem = replace(problem, parameters=problem.parameters.checked(problem.model.parameters))
    if len(curves) and not plan.noise.options.x_sigma:
        problem = with_exact_harmonics(problem, curves.rows(int(curves.lengths.argmax())))
    return Loaded(Batch(problem, curves, dropped, records=records, excluded=left_out), None, faults)


def _records(curves: Curves, model: Model, selection: Selection, chosen: np.ndarray) -> Curves:
    spans = spans_of(curves.lengths).tolist()
    each = [as_record(curves.rows(k), model, selection, chosen[start:stop]) for k, (start, stop) in enumerate(spans)]
    rows = joined(each)
    return Curves(
        rows.columns(), spans_of(np.array([own.count for own in each])), rows.number(np.arange(rows.count)) - 1
    )


def _plainly_usable(curves: Curves, plan: Specification) -> bool:
    """Judged a column at a time, which spares repeating those that the curves share."""
    weighted = columns_in(*(weights.node for weights in plan.all_weights))
    parts: list[Any] = [([name], []) for name in curves.names if name not in weighted]
    for names, all_weights in [*parts, (weighted, plan.all_weights)] if weighted else parts:
        flat = [values.reshape(-1) for values in np.broadcast_arrays(*(curves.columns[name] for name in names))]
        if judge_rows(Rows(dict(zip(names, flat, strict=True)), len(flat[0])), all_weights):
            return False
    return True


def _one_long_table(curves: Curves) -> Rows:
    if all(values.ndim == 1 for values in curves.columns.values()):
        return Rows(curves.columns, int(curves.lengths.sum()), 0 if curves.numbers is None else curves.numbers)
    count, length = len(curves), int(curves.lengths[0])
    columns = {name: np.broadcast_to(values, (count, length)).ravel() for name, values in curves.columns.items()}
    return Rows(columns, count * length, np.tile(np.arange(length), count))

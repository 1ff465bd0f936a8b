"""From a table and its specification to a problem whose rows are in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from piazzi.data.cleaning import common_length, usable_rows
from piazzi.data.coding import Coding, Roles, learn, recoded, rows_without_empty_levels
from piazzi.data.dependence import PLACE, group_places, is_exact_number
from piazzi.data.flaws import FlawedTable
from piazzi.data.indicators import is_time
from piazzi.data.tables import Table
from piazzi.errors import DataError
from piazzi.formula.comparisons import comparisons_in
from piazzi.formula.graph import columns_in
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.lags import lag_of
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.evaluator import TAPE
from piazzi.model.parameters import Names, Parameters
from piazzi.pipeline.arranging import Arranged, arranged, as_record
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.specification import Specification
from piazzi.records import changed


def load_problem(table: Table, plan: Specification, given: Parameters) -> Estimation:
    """The problem with all of its rows in memory."""
    try:
        return loaded(table.fetch(plan.needed, plan.roles.written), plan, given, table.notes)
    except DataError as error:
        with contextlib.suppress(DataError):
            if flawed := with_flaws(table, plan):
                return loaded(flawed.fetch(plan.needed, plan.roles.written), plan, given, table.notes)
        if other := plan.after_fault(error):
            return load_problem(table, other, given)
        raise


def with_flaws(table: Table, plan: Specification) -> Table | None:
    """To try if the table cannot be loaded: the readings that are left out by choice may be words, such as OVER."""
    readings = set(plan.replicates.columns if plan.replicates else columns_in(plan.draft.left))
    readings = readings.difference(plan.roles.categories, plan.lags.sources if plan.lags else ())
    if not plan.selection:
        return None
    # So may a predictor's, such as DMSO among doses, if `where` names them.
    tests = [test for test in comparisons_in(plan.selection.columns) if test.source in {*plan.draft.columns, *readings}]
    tests = [test for test in tests if test.source not in plan.roles.written and not is_time(test.text)]
    readings.update(test.source for test in tests)
    return FlawedTable(table, readings, plan.roles.reading, tests) if readings else None


def loaded(raw: dict[str, Any], plan: Specification, given: Parameters, notes: tuple[str, ...]) -> Estimation:
    rearranged = plan.stacking or plan.lags or plan.selection
    plan = plan.for_columns(raw, notes) if plan.indicators or plan.selection else plan
    stored, roles = plan.gathered(raw) if rearranged or plan.arrays or plan.indicators else raw, plan.roles
    if plan.labels_only and is_exact_number(stored[plan.labels_only]):
        roles = Roles(roles.categories, [name for name in roles.labels if name != plan.labels_only], *roles[2:])
    columns, coding = learn(stored, roles)
    if plan.groups and plan.noise.options.is_ordered and common_length(columns):
        columns[PLACE] = group_places([columns[name] for name in plan.groups])
    if rearranged:
        found = arranged(columns, coding, plan.lags, plan.stacking, plan.selection, plan.groups, plan.all_weights)
        if plan.selection and found.chosen is not None:
            plan.check_selection(len(found.chosen), bool(found.chosen.any()), raw)
            coding = plan.selection.cleared(coding)
        return _from_some_rows(found, columns, coding, plan, given, notes)
    rows = usable_rows(columns, plan.all_weights)
    if (dropped := len(next(iter(columns.values()))) - rows.count) or not rows.count:
        return _from_some_rows(Arranged(columns, rows, dropped), columns, coding, plan, given, notes)
    return plan.problem(given, _inspected(rows), coding, 0, notes)


def _from_some_rows(
    found: Arranged, columns: dict[str, Floats], coding: Coding, plan: Specification, given: Parameters, notes: Names
) -> Estimation:
    """The problem whose rows are not simply those of the table's `columns`."""
    table, rows, dropped, excluded, chosen = found
    if rows.count == 0:
        raise nothing_to_fit(table)
    if levels := coding.levels:
        rows, coding = rows_without_empty_levels(rows, coding)
        if excluded and excluded.rows:
            others = excluded.rows.with_columns(recoded(excluded.rows.columns(), levels, coding.levels))
            excluded = excluded._replace(rows=others)
    problem = plan.problem(given, _inspected(rows), coding, dropped, notes, excluded)
    replicates = plan.replicates and {name: columns[name] for name in plan.replicates.columns}
    if plan.evaluator is TAPE:
        return changed(problem, replicates=replicates)
    table = {name: values.copy() for name, values in table.items()} | recoded(table, levels, coding.levels)
    if plan.replicates and replicates and plan.system:  # Its solvers take the response's size from the record.
        table[plan.replicates.response] = np.fmin.reduce([*replicates.values()])
    record = Rows(table, common_length(table))
    if plan.selection and chosen is not None:
        record = as_record(record, problem.model, plan.selection, chosen, plan.groups)
    return changed(problem, replicates=replicates, record=record)


def _inspected(rows: Rows) -> Rows:
    if rows.borrowed:  # Taken now, so that a later change to the caller's arrays shows, and cannot alter the findings.
        rows.statistics, rows.sample(SAMPLE), rows.head
    return rows


def nothing_to_fit(columns: Mapping[str, Floats]) -> DataError:
    empty = [name for name, values in columns.items() if (values != values).all()]
    return none_usable(max(map(len, columns.values()), default=0), empty)


def none_usable(length: int, empty: Sequence[str]) -> DataError:
    """`empty` names the columns that have no value at all."""
    if not length:
        return DataError("The data has no rows.", "Check the file or the filter that produced it.")
    empty = [name.lstrip(HIDDEN) for name in empty]
    if lags := [name for name in empty if (lag := lag_of(name)) and lag.rows >= length]:
        cause = f"There are no rows to fit: {lags[0]} reaches back past all {length:,} of them."
        return DataError(cause, "Give more rows, or a shorter lag.")
    cause = f"every value of {listed(empty)} is missing" if empty else "each has a missing value or no weight"
    return DataError(f"There are no rows to fit: {cause}.", "Check that the model names the right columns.")

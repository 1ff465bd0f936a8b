"""From a table's columns to the rows that are fitted: lags are filled, readings stacked, and rows chosen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights, common_length, usable_rows
from piazzi.data.coding import Coding
from piazzi.data.history import Lags, sequences_of
from piazzi.data.readings import Readings
from piazzi.data.replicates import Replicates
from piazzi.data.selection import Excluded, Selection
from piazzi.formula.graph import columns_in
from piazzi.formula.model import Model
from piazzi.formula.system import Convolution
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows


class Arranged(NamedTuple):
    table: dict[str, Floats]  # With its lags, before any row is left out.
    rows: Rows
    dropped: (
        int  # For a missing value. A row with no history is no such loss, and nor is a gap among several responses.
    )
    excluded: Excluded | None = None
    chosen: np.ndarray | None = None  # For each row of the table: whether any reading of it is.


def arranged(
    columns: dict[str, Floats], coding: Coding, lags: Lags | None, stacking: Replicates | Readings | None,
    selection: Selection | None, groups: tuple[str, ...], all_weights: list[Weights],
) -> Arranged:  # fmt: skip
    length, early, sequences = common_length(columns), np.arange(0), None
    if lags:
        sequences = sequences_of([columns[name] for name in groups]) if groups else None
        columns = lags.filled(columns, coding, sequences)
        early = lags.early(columns, sequences)
    stacked, numbers = stacking.stacked(columns) if stacking else (columns, 0)
    expected, excluded, chosen = np.ones(length, dtype=bool), None, None
    expected[early] = False
    readings = int(expected.sum()) * (len(stacking.columns) if isinstance(stacking, Replicates) else 1)
    if selection:
        index = np.arange(length) if isinstance(numbers, int) else numbers
        mask = chosen_readings(selection, stacking, columns, stacked, coding, index)
        drawn = ~mask
        if selection.parts and selection.exclude:
            drawn &= chosen_readings(selection._replace(exclude=()), stacking, columns, stacked, coding, index)
        columns, stacked = selection.without_spent(columns), selection.without_spent(stacked)
        chosen, count = np.bincount(index[mask], minlength=length) > 0, int((expected[index] & ~mask).sum())
        whole = Rows(stacked, len(index), index)
        total = int((expected & ~chosen).sum()) if isinstance(stacking, Readings) else count
        excluded, readings = selection.excluded(total, whole.take(np.flatnonzero(drawn))), readings - count
        stacked, numbers = {name: values[mask] for name, values in stacked.items()}, index[mask]
        expected &= chosen
    elif not (stacking or sequences):  # Cutting off the first rows spares copying the rest.
        stacked, numbers = {name: values[len(early) :] for name, values in stacked.items()}, len(early)
    rows = usable_rows(stacked, all_weights, numbers)
    if isinstance(stacking, Readings):
        expected[rows.numbers] = False
        return Arranged(columns, rows, int(expected.sum()), excluded, chosen)
    return Arranged(columns, rows, readings - rows.count, excluded, chosen)


def chosen_readings(
    selection: Selection, stacking: Replicates | Readings | None, table: dict[str, Floats], stacked: dict[str, Floats],
    coding: Coding, index: Integers,
) -> np.ndarray:  # fmt: skip
    """For each stacked row, whose `index` is that in the table. Each replicate is judged by its own value."""
    if isinstance(stacking, Readings):
        return selection.chosen(table, coding)[index]
    return selection.chosen(stacked, coding, index)


def as_record(
    table: Rows, model: Model, selection: Selection, chosen: np.ndarray, groups: tuple[str, ...] = ()
) -> Rows:
    """What a system sees of the table: every row's inputs, and no reading that was left out."""
    blank = [name for name in model.responses if name in table.names and name not in model.predictors]
    record = table.with_columns({name: np.where(chosen, table[name], np.nan) for name in blank})
    system, others = model.system, np.zeros(table.count, dtype=bool)
    if not (system and system.dynamics and selection.own_columns):
        return record
    if any(isinstance(stage, Convolution) for stage in system.stages):
        return record
    order, places = sequences_of([table[name] for name in groups] or [np.zeros(table.count)])
    for own in np.split(order, np.flatnonzero(places == 0)[1:]):
        others[own] = _other_experiments(table.take(own).columns(), model, chosen[own])
    return record.take(np.flatnonzero(~others | np.isin(table.number(np.arange(table.count)), selection.exclude)))


def _other_experiments(columns: dict[str, Floats], model: Model, chosen: np.ndarray) -> np.ndarray | bool:
    """Of one group's rows, those of another experiment, which must not drive this one's rates.

    `where` has read a column that the model does not. That may only flag bad readings, or events such as doses, whose
    inputs still act. It parts experiments if the rows that it leaves out give one time two inputs, or have readings
    under conditions that no chosen row has, such as another starting dose.
    """
    inputs = [columns[name] for name in model.variables if name != model.along and name in columns]
    has_reading = np.isfinite([columns[name] for name in columns_in(model.left) if name in columns]).any(axis=0)
    if not (inputs and (chosen & has_reading).any() and (~chosen & has_reading).any()):
        return False
    cells = np.nan_to_num(np.column_stack([columns[model.along], *inputs]))
    clashes, own_clashes = (len(np.unique(c, axis=0)) - len(np.unique(c[:, 0])) for c in (cells, cells[chosen]))
    if clashes > own_clashes == 0:
        return ~chosen
    return ~chosen & has_reading & (not np.ptp(cells[chosen & has_reading, 1:], axis=0).any())

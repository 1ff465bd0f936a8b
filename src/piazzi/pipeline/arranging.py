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
        columns, stacked = selection.without_spent(columns), selection.without_spent(stacked)
        chosen, count = np.bincount(index[mask], minlength=length) > 0, int((expected[index] & ~mask).sum())
        whole = Rows(stacked, len(index), index)
        total = int((expected & ~chosen).sum()) if isinstance(stacking, Readings) else count
        excluded, readings = selection.excluded(total, whole.take(np.flatnonzero(~mask))), readings - count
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


def as_record(table: Rows, model: Model, selection: Selection, chosen: np.ndarray) -> Rows:
    """What a system sees of the table: every row's inputs, and no reading that was left out."""
    blank = [name for name in model.responses if name in table.names and name not in model.predictors]
    record = table.with_columns({name: np.where(chosen, table[name], np.nan) for name in blank})
    others = _other_experiments(table.columns(), model, selection, chosen)
    if others is None:
        return record
    return record.take(np.flatnonzero(~others | np.isin(table.number(np.arange(table.count)), selection.exclude)))


def _other_experiments(
    columns: dict[str, Floats], model: Model, selection: Selection, chosen: np.ndarray
) -> np.ndarray | None:
    """The rows that `where` shows to belong to another experiment, and that must not drive this one's rates.

    So it does if it reads a column that the model does not, and leaves out readings under conditions that no chosen
    row has, such as another starting dose; or gives one time two inputs.
    """
    system = model.system
    if not (system and system.dynamics and selection.spent) or any(isinstance(s, Convolution) for s in system.stages):
        return None
    time, measured = system.dynamics.time, [columns[name] for name in columns_in(model.left) if name in columns]
    inputs = [columns[name] for name in model.variables if name != time and name in columns]
    has_reading = np.isfinite(measured).any(axis=0)
    if not (inputs and (chosen & has_reading).any()):
        return None
    cells = np.nan_to_num(np.column_stack([columns[time], *inputs]))
    steady = not np.ptp(cells[chosen & has_reading, 1:], axis=0).any()
    clash = len(np.unique(cells, axis=0)) - len(np.unique(cells[:, 0]))
    own_clash = len(np.unique(cells[chosen], axis=0)) - len(np.unique(cells[chosen, 0]))
    if not (~chosen & has_reading).any():  # They are only events, such as doses.
        return None
    return ~chosen if clash > own_clash == 0 else ~chosen & has_reading if steady else None

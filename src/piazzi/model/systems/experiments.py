"""What a fit knows of each experiment: when it starts, and how its inputs run."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.graph import columns_in
from piazzi.formula.system import Dynamics
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.model.groups import alike_rows
from piazzi.model.systems.schedule import Run, changes_of

_BY = "If the rows are several experiments, name the column that parts them with `by`."


class Experiment(NamedTuple):
    start: float
    changes: Floats
    held: Floats  # (changes, columns). A saved fit has none, and only the first of the changes.


def held_columns(dynamics: Dynamics) -> list[str]:
    return [leaf.name for leaf in dynamics.variables if leaf.op == "column"]


def _timed(dynamics: Dynamics, rows: Rows, members: Integers) -> tuple[Integers, Floats, Floats]:
    """Of the rows that have a time and all inputs: their indices, those times and those inputs."""
    names = held_columns(dynamics)
    table = np.array([rows[name][members] for name in (dynamics.time, *names)])
    if not (whole := np.isfinite(table).all(axis=0)).all():
        members, table = members[whole], table[:, whole]
    return members, table[0], table[1:].T


def experiment_of(dynamics: Dynamics, record: Rows, members: Integers, start: float | None = None) -> Experiment:
    """From these rows of the record."""
    members, times, held = _timed(dynamics, record, members)
    start = dynamics.start if start is None else start
    if start is None:
        start = float(times.min(initial=np.inf))
    if not len(times) or not held.size or (held == held[0]).all():
        return Experiment(start, np.sort(times)[:1], held[:1])
    names, varying = held_columns(dynamics), (held != held[0]).any(axis=0)
    for state in dynamics.states:
        for name in {*columns_in(state.initial)}.intersection(np.array(names)[varying].tolist()):
            raise DataError(f"The initial value of {state.name!r} uses {name!r}, which is not constant.", _BY)
    order = np.argsort(times, kind="stable")
    tied = (np.diff(times[order]) == 0) & (np.diff(held[order], axis=0) != 0).any(axis=1)
    numbers = record.number(members)  # Stacked readings repeat the table.
    if tied.any() and (np.diff(times[np.unique(numbers, return_index=True)[1]]) < 0).any():
        at = int(tied.argmax())
        name = names[int((held[order[at]] != held[order[at + 1]]).argmax())]
        raise DataError(f"The input {name!r} has several values at {dynamics.time} = {times[order[at]]:g}.", _BY)
    return Experiment(start, *changes_of(times, held))


def _require_history(dynamics: Dynamics, known: Experiment, first: float) -> None:
    """New rows are a run of their own, so they must give the inputs from as early on as the fitted rows did."""
    if first > (needed := known.changes[:1].max(initial=known.start)):
        time, names = dynamics.time, ", ".join(map(repr, held_columns(dynamics)))
        raise DataError(
            f"The new rows begin at {time} = {first:g}, but the states depend on {names} from {time} = {needed:g} on.",
            "Add the earlier rows. One is enough if the inputs were constant.",
        )


def require_one_start(dynamics: Dynamics, experiments: Sequence[Experiment], own: Collection[str]) -> None:
    """An initial value that experiments have in common must hold at one time in all."""
    starts = [each.start for each in experiments if np.isfinite(each.start)]
    for state in dynamics.states if len({*starts}) > 1 else ():
        if state.initial.op == "parameter" and state.initial.name not in own:
            name, time = state.initial.name, dynamics.time
            raise DataError(
                f"The groups have {name!r} in common, but begin at different times: {time} = {min(starts):g} to "
                f"{max(starts):g}.",
                f"Say when it holds, as in {state.name}({min(starts):g}) = {name}; or measure {time} from each start.",
            )


def runs_of(
    dynamics: Dynamics, experiments: Sequence[Experiment], parts: Iterator[tuple[int, Integers]], rows: Rows,
    recorded: bool, driven: bool,
) -> Iterator[Run]:  # fmt: skip
    """`parts` has each experiment's rows. Unless they are `recorded`, they bring their own inputs or constants."""
    for g, members in parts:
        known = experiments[g]
        if recorded:
            yield Run(g, *known, rows[dynamics.time][members], members)
            continue
        members, times, held = _timed(dynamics, rows, members)
        if driven and len(members):
            _require_history(dynamics, known, float(times.min()))
            yield Run(g, *experiment_of(dynamics, rows, members, known.start), times, members)
        elif len(members):
            for values, share in zip(*alike_rows(held), strict=True):
                yield Run(g, known.start, times[:1], values[None], times[share], members[share])

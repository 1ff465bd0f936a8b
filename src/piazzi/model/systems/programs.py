"""The programs that the kernels run for a stage: how they are built, how exactly they run, and why they fail."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from piazzi.errors import DataError, FitError, PiazziError
from piazzi.formula.system import Dynamics, Root, Stage
from piazzi.kernels import rates
from piazzi.kernels.compile import Floats
from piazzi.kernels.indirect import address_of
from piazzi.kernels.integrator import Integration, integrate
from piazzi.kernels.iteration import Iteration, iterate
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import locate_rows
from piazzi.kernels.supply import Supplier
from piazzi.model.parameters import Names
from piazzi.model.systems.methods import Method
from piazzi.model.systems.tapes import method_tapes

Program = Integration | Iteration

FINEST = 1e-9  # The tolerance of a step in a final integration.
MOST_STEPS = 200_000  # Of an experiment, beyond two for each row.
LEAST_FLOOR = 1e-100
_SOLVERS: dict[type, Any] = {Integration: integrate, Iteration: iterate}
_addresses: dict[type, int] = {}
_FAILURES = {
    rates.TOO_MANY_STEPS: (f"needs over {MOST_STEPS:,} steps, the limit, to pass", "It may oscillate very fast."),
    rates.NOT_FINITE: ("blows up, or leaves the domain of its rates, at", "Check the signs in the rates."),
    rates.CHATTER: ("switches back and forth without end at", "Smooth the switch, as tanh(v/w) does for sign(v)."),
}  # fmt: skip


def iteration_of(method: Method, given: Mapping[str, Floats], rows: Rows, slots: Names) -> tuple[Iteration, Names]:
    """With the names of the columns that it fills. It may read those `given`, besides the rows' own."""
    names = tuple(node.name for node in method.state)
    extra = np.empty((len(given) + len(names), rows.count))
    extra[: len(given)] = [*given.values()] or np.empty((0, rows.count))
    table = np.concatenate([np.empty((len(extra), 3), np.int64), rows.table])
    locate_rows(extra, table[: len(extra)])
    columns = (*given, *names, *(name if name not in names else "" for name in rows.names))
    codes, size = method_tapes(method.tapes, slots, columns)
    return Iteration(codes, table, np.empty(size), extra[len(given) :], method.turns), names


def supplier_of(program: Program) -> Supplier:
    if type(program) not in _addresses:
        _addresses[type(program)] = address_of(_SOLVERS[type(program)], program, np.empty(0))
    return _addresses[type(program)], program


def set_tolerance(program: Program, tolerance: float, allowance: int = 0) -> None:
    """A rough integration serves a trial, which is abandoned soon if it is slow."""
    if type(program) is Integration:
        tolerance = min(max(tolerance, FINEST), 1e-4)
        most = MOST_STEPS if tolerance == FINEST else allowance + 5 * tolerance**-0.4
        program.machine.control[: rates.HARDEST + 1] = tolerance, most, 0


def run(program: Program, point: Floats) -> None:
    set_tolerance(program, FINEST)
    _SOLVERS[type(program)](program, point)


def steps_taken(program: Integration, point: Floats) -> float:
    integrate(program, point)
    return float(program.machine.control[rates.STEPS])


def follow_tails(program: Integration, point: Floats) -> None:
    """New rows may lie decades further down a tail than any reading. The first result stands if this one fails."""
    first, control = program.out.copy(), program.machine.control
    control[rates.FLOOR] = LEAST_FLOOR
    integrate(program, point)
    if control[rates.FAILURE]:
        program.out[:] = first


def failure_of(program: Program, stage: Stage, rows: Rows, subject: str) -> PiazziError | None:
    """After a run."""
    if isinstance(program, Integration):
        assert isinstance(stage, Dynamics)
        machine = program.machine
        if not machine.control[rates.FAILURE]:
            return None
        what, remedy = _FAILURES[int(machine.control[rates.FAILURE])]
        sizes = np.abs(machine.work[rates.STATE, :: machine.columns.shape[1]])
        state = stage.states[int(np.nan_to_num(sizes, nan=np.inf).argmax())]
        when = f"{stage.time} = {machine.control[rates.FAILED_AT]:.6g}"
        return FitError(f"{subject} {what} {when}, in the line of d{state.name}/d{stage.time}.", remedy)
    if not (missing := np.isnan(program.out[0])).any():
        return None
    what = f"has no real root for {stage.name!r}" if isinstance(stage, Root) else "has no point nearest to that"
    row = rows.number(int(missing.argmax()))
    return DataError(f"{subject} {what} in row {row}.", "Check the equation, or mark the row as missing.")

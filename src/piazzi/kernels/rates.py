"""A system of differential equations as the integrators see it, and the size of a step's error.

The state is a flat vector of rows, each as long as the lanes: first every state, repeated in all lanes, and then
its sensitivities, a direction in each lane. The tape that gives the rates therefore runs once for all directions.
"""

from __future__ import annotations

from typing import NamedTuple

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.indirect import call_at
from piazzi.kernels.instructions import ADD, COLUMN, DIV, DIVZ, MIXED_END, MUL, MULZ, NEG, PITCH, SUB, UNIFORM_END
from piazzi.kernels.interpreter import run
from piazzi.kernels.simd import WIDTH, fma, load, load_at, magnitude, select, splat, store, total

SETUP, RATES, SWITCHES, JACOBIAN = range(4)  # The tapes.
# Rows of `work`. SIZES has that of each direction's variable. Those from SCRATCH on are each method's own.
STATE, NEW, ERROR, PEAK, SIZES, SLOPE, SCRATCH = range(7)
WORK_ROWS = SCRATCH + 10
# The fields of `control`. REACH is the size that a system at rest can be expected to grow to. BRIEF is 1 while
# the step is a negligible share of the time, and HARDEST the most steps that a run has taken and succeeded.
TOLERANCE, MOST_STEPS, HARDEST, FAILURE, FAILED_AT, STEPS, ALLOWED, FLOOR, BRIEF, REACH = range(10)
SOLVED, TOO_MANY_STEPS, NOT_FINITE, CHATTER = range(4)
_UNFELT = 1e-40  # A sensitivity below this share of its state, as at the foot of a pulse, is nothing in any units.
_ROUNDING = 1e-14


class Machine(NamedTuple):
    """All that a step reads and overwrites."""

    interpreter: int  # The address of `run_instructions`.
    codes: Integers  # One for each tape, as are the
    memories: Floats
    table: Integers
    columns: Floats  # What the tapes read, lane by lane: the time, the state, and the coefficients' sensitivities.
    coefficients: Floats  # Their parameters: what stays constant in a segment, and then each switch's position.
    work: Floats
    control: Floats
    states: int


@kernel
def run_instructions(
    code: Integers, first: int, last: int, values: Floats, table: Integers, count: int, memory: Floats
) -> None:
    """`interpreter.run`, with a short cut for the commonest instructions on a single set of lanes."""
    for k in range(first, last):
        op, out, a, b = code[k, 0], code[k, 1], code[k, 2], code[k, 3]
        if count > WIDTH or not COLUMN <= op <= NEG or op == DIVZ:
            run(code, k, k + 1, values, table, 0, 0, count, memory)
        elif op == COLUMN:
            store(memory, out, load_at(table[a, 0]))
        else:
            u, v = load(memory, a), load(memory, b)
            if op == MULZ:
                u = select(u == 0.0, 0.0, select(v == 0.0, 0.0, u * v))
            elif op == MUL:
                u = u * v
            elif op == ADD:
                u = u + v
            elif op == SUB:
                u = u - v
            elif op == DIV:
                u = u / v
            elif op == NEG:
                u = 0.0 - u
            store(memory, out, u)


@routine
def run_tape(p: Machine, tape: int, values: Floats, fresh: bool) -> None:
    """`fresh` runs what depends on `values` alone, and otherwise the rest. Its outputs are in its memory."""
    code, memory = p.codes[tape], p.memories[tape]
    first, last = (1, code[0, UNIFORM_END]) if fresh else (code[0, UNIFORM_END], code[0, MIXED_END])
    call_at(p.interpreter, (code, first, last, values, p.table, WIDTH if fresh else p.columns.shape[1], memory))


@routine
def copy_row(source: Floats, start: int, target: Floats, place: int, count: int) -> None:
    i = 0
    while i < count:
        store(target, place + i, load(source, start + i))
        i += WIDTH


@routine
def run_at(p: Machine, tape: int, t: float) -> None:
    """Run a tape at this time, and at the state that is in `columns`."""
    for i in range(0, p.columns.shape[1], WIDTH):
        store(p.columns, i, splat(t))
    run_tape(p, tape, p.coefficients, False)


@routine
def put_state(p: Machine, row: int) -> None:
    size = p.work.shape[1]
    copy_row(p.work, row * size, p.columns, p.columns.shape[1], size)


@routine
def rates(p: Machine, t: float, row: int) -> None:
    """Fill this row of `work` with the rates at the state that is in `columns`."""
    run_at(p, RATES, t)
    memory, lanes, size = p.memories[RATES], p.columns.shape[1], p.work.shape[1]
    place, start = row * size, 0
    while place < (row + 1) * size:
        copy_row(memory, start, p.work, place, lanes)
        place, start = place + lanes, start + PITCH


@routine
def error_size(p: Machine) -> float:
    """ERROR, as a multiple of what is tolerated. Each state is judged by its own size, so units play no part."""
    work, lanes, size, n = p.work, p.columns.shape[1], p.work.shape[1], p.states
    tolerance, worst, largest = p.control[TOLERANCE], 0.0, p.control[REACH]
    for i in range(0, n * lanes, lanes):
        largest = max(largest, work[PEAK, i])
    instant = p.control[BRIEF] != 0.0
    for i in range(0, n * lanes, lanes):
        scale = max(abs(work[STATE, i]), abs(work[NEW, i])) + p.control[FLOOR] * work[PEAK, i]
        # A state that leaves zero, or is only rounding, has no size of its own yet.
        ratio = abs(work[ERROR, i]) / (tolerance * scale + 1e-15 * p.control[FLOOR] * largest + 1e-300)
        worst = ratio if ratio > worst or ratio != ratio else worst
        instant &= abs(work[NEW, i] - work[STATE, i]) <= 10 * tolerance * (scale + largest)
    for lane in range(0, lanes if size > n * lanes else 0, WIDTH):  # A state at rest can have sensitivities that move.
        errors = sizes = peaks = splat(0.0)
        for i in range(0, n * lanes, lanes):
            unit = work[PEAK, i] + abs(work[NEW, i]) + 1e-12 * largest + 0.01 * p.control[REACH]
            weight, at = splat(1.0 / unit if unit > 1e-280 else 1.0), n * lanes + i + lane
            errors = fma(weight, magnitude(load(work, ERROR * size + at)), errors)
            sizes = fma(weight, magnitude(load(work, NEW * size + at)) + load(work, PEAK * size + at), sizes)
            peaks = peaks + load(work, PEAK * size + at)
        if instant:  # One that leaves zero as a fractional power has the same relative error in a step of any length.
            errors = select(peaks == 0.0, 0.0 * errors, errors)
        # A rate may be all rounding, as tanh(u) - tanh(v) is in its tails. So is an error that moves no state.
        own = load(work, SIZES * size + lane)
        allowed = fma(splat(100 * tolerance), sizes, select(own == 0.0, _UNFELT * tolerance, splat(_ROUNDING) / own))
        ratio = total(select(errors == 0.0, 0.0, errors / allowed))
        worst = ratio if ratio > worst or ratio != ratio else worst
    return worst

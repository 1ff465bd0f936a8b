"""Integrate states and their sensitivities through inputs, switches and stiffness.

A comparison in a rate is a switch. It keeps its position during a step, so that each step is smooth, and steps end
where it flips. The sensitivities then jump by the change in the rates times the sensitivity of that moment.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.instructions import PITCH
from piazzi.kernels.rates import (
    ALLOWED,
    BRIEF,
    CHATTER,
    ERROR,
    FAILED_AT,
    FAILURE,
    HARDEST,
    JACOBIAN,
    MOST_STEPS,
    NEW,
    NOT_FINITE,
    PEAK,
    RATES,
    REACH,
    SETUP,
    SIZES,
    SLOPE,
    SOLVED,
    STATE,
    STEPS,
    SWITCHES,
    TOLERANCE,
    TOO_MANY_STEPS,
    Machine,
    copy_row,
    put_state,
    rates,
    run_at,
    run_tape,
)
from piazzi.kernels.runge_kutta import LAST_SLOPE, explicit_step, fastest_rate, interpolate
from piazzi.kernels.simd import WIDTH, fma, load, magnitude, select, splat, store
from piazzi.kernels.steps import EPSILON
from piazzi.kernels.stiff import stiff_step

# The fields of a segment, and of its limits. Its times count from ORIGIN.
EXPERIMENT, HELD, FRESH, FIRST, LAST = range(5)
ORIGIN, BEGIN, END = range(3)
# The outputs of each switch: the difference of its two sides, its true position, and that difference's derivatives.
_GAP, _POSITION, _SPEED, _SENSITIVITY, _OUTPUTS = range(5)
_MARGIN, _CLOSING = range(2)
_STEPS_A_SWITCH = 25  # Even a trial may take so many steps after each switch,
_EARNED = 10_000  # until it has taken these.
_LEAST_STEPS = 5000  # What is still allowed after many runs have passed the limit.
_STIFF_STEPS = 12  # In a row, that are held back by stability and not by accuracy.


class Integration(NamedTuple):
    """`model.systems.schedule` describes the fields from `segments` to `targets`."""

    machine: Machine
    known: Floats  # The parameters of the SETUP tape: the model's own, and then the columns that are held.
    picks: Integers  # For each experiment, where its parameters are among the values.
    segments: Integers
    limits: Floats
    held: Floats
    times: Floats
    targets: Integers
    out: Floats  # The states, and then their sensitivities in each direction, by rows.
    matrices: Floats  # The Jacobian, and the factors of a stiff step.
    pivots: Integers
    margins: Floats  # For each switch, at the start of a step: how far it is from flipping, and how fast that falls.
    timed: int  # The first switches, which depend on no state.


@routine
def _refresh(m: Machine, t: float) -> None:
    """After the coefficients or the switches have changed."""
    for tape in range(RATES, JACOBIAN + 1):
        run_tape(m, tape, m.coefficients, True)
    put_state(m, STATE)
    rates(m, t, SLOPE)


@routine
def _begin(p: Integration, segment: int, values: Floats) -> None:
    """Take the segment's parameters and held columns, and if it starts a run, the initial state."""
    m, margins = p.machine, p.margins
    lanes, size, own = m.columns.shape[1], m.work.shape[1], p.picks.shape[1]
    experiment, held, count = (
        p.segments[segment, EXPERIMENT],
        p.segments[segment, HELD],
        len(m.coefficients) - len(margins),
    )
    for j in range(len(p.known)):
        p.known[j] = values[p.picks[experiment, j]] if j < own else p.held[held, j - own]
    run_tape(m, SETUP, p.known, True)
    run_tape(m, SETUP, p.known, False)
    memory, rows = m.memories[SETUP], size // lanes
    for j in range(count):
        m.coefficients[j] = memory[(rows + j) * PITCH]
        if rows > m.states:
            copy_row(memory, (rows + count + j) * PITCH, m.columns, (1 + rows + j) * lanes, lanes)
    if rows > m.states:
        copy_row(memory, (rows + 2 * count) * PITCH, m.work, SIZES * size, lanes)
    if p.segments[segment, FRESH]:
        for row in range(rows):
            copy_row(memory, row * PITCH, m.work, STATE * size + row * lanes, lanes)
        for i in range(0, size, WIDTH):
            store(m.work, PEAK * size + i, magnitude(load(m.work, STATE * size + i)))
    t = p.limits[segment, ORIGIN] + p.limits[segment, BEGIN]
    if len(margins):
        put_state(m, STATE)
        run_tape(m, SWITCHES, m.coefficients, True)
        run_at(m, SWITCHES, t)
        for k in range(len(margins)):
            m.coefficients[count + k] = m.memories[SWITCHES, (k * _OUTPUTS + _POSITION) * PITCH]
    _refresh(m, t)


@routine
def _side(m: Machine, margins: Floats, k: int) -> float:
    return 2.0 * m.coefficients[len(m.coefficients) - len(margins) + k] - 1.0


@routine
def _next_switch(m: Machine, margins: Floats, t: float, direction: float, near: float) -> float:
    """Flip each switch that is due, and return the time until the next would be. Negative if they never settle."""
    work, lanes, size, n = m.work, m.columns.shape[1], m.work.shape[1], m.states
    for _ in range(4 * len(margins)):
        put_state(m, STATE)
        run_at(m, SWITCHES, t)
        memory, wait, due = m.memories[SWITCHES], math.inf, -1
        for k in range(len(margins)):
            margin = margins[k, _MARGIN] = _side(m, margins, k) * memory[(k * _OUTPUTS + _GAP) * PITCH]
            closing = margins[k, _CLOSING] = -direction * _side(m, margins, k) * memory[(k * _OUTPUTS + _SPEED) * PITCH]
            if closing > 0.0 and margin < wait * closing:
                wait, due = margin / closing, k
        if wait > near:
            return wait
        m.control[ALLOWED] += _STEPS_A_SWITCH if m.control[STEPS] < _EARNED else 0
        copy_row(work, SLOPE * size, work, ERROR * size, size)
        copy_row(memory, (due * _OUTPUTS + _SENSITIVITY) * PITCH, work, NEW * size, lanes)
        speed = memory[(due * _OUTPUTS + _SPEED) * PITCH]
        m.coefficients[len(m.coefficients) - len(margins) + due] = (1.0 - _side(m, margins, due)) / 2
        _refresh(m, t)
        for i in range(0, size - n * lanes, lanes):
            jump = splat((work[SLOPE, i] - work[ERROR, i]) / speed)
            for lane in range(0, lanes, WIDTH):
                at = STATE * size + n * lanes + i + lane
                store(work, at, fma(jump, load(work, NEW * size + lane), load(work, at)))
        _refresh(m, t)
    return -1.0


@routine
def _share_before_switch(m: Machine, margins: Floats, timed: int, t: float, h: float, near: float) -> float:
    """1 if the step to NEW, which ends at t, has passed over no switch; or else the share of it to try instead."""
    put_state(m, NEW)
    run_at(m, SWITCHES, t)
    memory, share = m.memories[SWITCHES], 1.0
    for k in range(len(margins)):
        before, closing = margins[k, _MARGIN], margins[k, _CLOSING] * abs(h)
        margin = _side(m, margins, k) * memory[(k * _OUTPUTS + _GAP) * PITCH]
        speed, size = memory[(k * _OUTPUTS + _SPEED) * PITCH], abs(before) + abs(closing)
        bend = max(2 * abs(margin - before + closing), abs(_side(m, margins, k) * speed * h + closing))
        if size == 0.0 and m.control[BRIEF]:
            continue  # At rest on the switch, only a step shows which way it goes.
        if margin < min(before, 0.0) - near * abs(speed):
            share = min(share, min(max(before / (before - margin), 0.1), 0.999))
        elif k < timed and bend > size > 0.0:
            share = min(share, 0.5)  # No error shows how far a square wave may be stepped.
    return share


@routine
def _expect(m: Machine, t: float, wait: float) -> None:
    """Give a system at rest a size, from its rates at the next switch. The tail of a pulse there has no scale."""
    lanes = m.columns.shape[1]
    for i in range(0, m.states * lanes, lanes):
        if m.work[PEAK, i] != 0.0:
            return
    rates(m, t, NEW)
    for i in range(0, m.states * lanes, lanes):
        reach = 1e-3 * wait * abs(m.work[NEW, i])
        m.control[REACH] = reach if m.control[REACH] < reach < 1e300 else m.control[REACH]


@routine
def _write(state: Floats, n: int, lanes: int, out: Floats, target: int) -> None:
    for i in range(n):
        out[i, target] = state[i * lanes]
        for j in range(1, len(out) // n):
            out[j * n + i, target] = state[(n + i) * lanes + j - 1]


@routine
def _advance(p: Integration, segment: int, h: float, stiffness: int) -> tuple[float, int]:
    """Integrate one segment from a step of this size. Returns the next size, and the count of stiff steps."""
    m, margins = p.machine, p.margins
    work, size, control = m.work, m.work.shape[1], m.control
    origin, t, end = p.limits[segment, ORIGIN], p.limits[segment, BEGIN], p.limits[segment, END]
    stop, last, direction = p.segments[segment, FIRST], p.segments[segment, LAST], 1.0 if end >= t else -1.0
    bound = min(2.5, 25 * control[TOLERANCE] ** 0.2)  # Accuracy alone would keep h·λ several times lower.
    least = 1e-11 if control[TOLERANCE] > 1e-8 else 4 * EPSILON  # A trial must not go where no final run can follow.
    while True:
        while stop < last and p.times[stop] == t:
            _write(work[STATE], m.states, m.columns.shape[1], p.out, p.targets[stop])
            stop += 1
        if t == end:
            return h, stiffness
        control[STEPS], control[FAILED_AT] = control[STEPS] + 1, origin + t
        stiff = stiffness >= _STIFF_STEPS
        goal = p.times[stop] if stiff and stop < last else end  # The stiff method cannot interpolate.
        near = control[TOLERANCE] * min(h, abs(end - t)) + 8 * EPSILON * (abs(origin) + abs(t))
        wait = _next_switch(m, margins, origin + t, direction, near) if len(margins) else math.inf
        if p.timed and 0.0 < wait < math.inf and control[REACH] == 0.0:
            _expect(m, origin + t + direction * wait, wait)
        if wait < 0.0 or control[STEPS] > control[ALLOWED] or not h > least * abs(t) + 1e-300:
            control[FAILURE] = CHATTER if wait < 0.0 else TOO_MANY_STEPS if h > 1e-12 * abs(t) + 1e-30 else NOT_FINITE
            return h, stiffness
        reached = goal if min(1.01 * h, wait) >= abs(goal - t) else t + direction * min(h, wait)
        step = reached - t
        control[BRIEF] = abs(step) <= control[TOLERANCE] * abs(end)
        if stiff:
            error, growth = stiff_step(m, p.matrices, p.pivots, origin + t, step)
        else:
            error = explicit_step(m, origin + t, step)
            growth = max(0.2, min(0.9 * (error + 1e-30) ** -0.2, 6.0)) if error < 1e30 else 0.01
        if not error <= 1.0:
            h = abs(step) * min(growth, 0.8)
            continue
        share = _share_before_switch(m, margins, p.timed, origin + reached, step, near) if len(margins) else 1.0
        if share < 1.0:
            h = abs(step) * share
            continue
        if not stiff:
            # The stiff method takes a few times the work for a step, and one at least for each row.
            # A state that only tends to a switch is always 1/λ away from it.
            held_back = abs(step) * fastest_rate(m) > (min(bound, 0.9) if wait < h else bound)
            held_back &= abs(end - t) > abs(step) * (40 + 4 * (last - stop))
            stiffness, first = stiffness + 1 if held_back else stiffness * 3 // 4, stop
            while stop < last and direction * (p.times[stop] - reached) < 0.0:
                interpolate(work, step, (p.times[stop] - t) / step, stop > first)
                _write(work[ERROR], m.states, m.columns.shape[1], p.out, p.targets[stop])
                stop += 1
            copy_row(work, LAST_SLOPE * size, work, SLOPE * size, size)
        for i in range(0, size, WIDTH):
            new, peak = load(work, NEW * size + i), load(work, PEAK * size + i)
            store(work, STATE * size + i, new)
            store(work, PEAK * size + i, select(magnitude(new) > peak, magnitude(new), peak))
        growth = min(growth, 2.0) if p.timed else growth
        t, h = reached, max(abs(step) * growth, h if abs(step) < h and growth >= 1.0 else 0.0)
        if stiff and len(margins):
            put_state(m, STATE)
            rates(m, origin + t, SLOPE)


@kernel
def integrate(p: Integration, values: Floats) -> None:
    """Fill `out`. Where that fails it holds NaN, and `control` says why and when.

    A descent may try thousands of hopeless points, so each that uses up its steps leaves fewer for the next.
    """
    m = p.machine
    for row in range(p.out.shape[0]):
        for i in range(p.out.shape[1]):
            p.out[row, i] = math.nan
    h, stiffness, m.control[FAILURE], m.control[STEPS] = 0.0, 0, SOLVED, 0.0
    before = 0.0
    for segment in range(len(p.segments)):
        if p.segments[segment, FRESH]:
            before = m.control[STEPS]
            h, stiffness = 0.02 * abs(p.limits[segment, END] - p.limits[segment, BEGIN]), 0
            m.control[ALLOWED], m.control[REACH] = m.control[STEPS] + m.control[MOST_STEPS], 0.0
        _begin(p, segment, values)
        m.control[ALLOWED] += 20 + 2 * (p.segments[segment, LAST] - p.segments[segment, FIRST])  # The data's own due.
        h, stiffness = _advance(p, segment, h or abs(p.limits[segment, END] - p.limits[segment, BEGIN]), stiffness)
        if m.control[STEPS] > m.control[ALLOWED]:
            most = m.control[MOST_STEPS]
            m.control[MOST_STEPS] = min(most, max(most / 4, 2 * m.control[HARDEST], _LEAST_STEPS))
        if m.control[FAILURE] != SOLVED:
            return
        m.control[HARDEST] = max(m.control[HARDEST], m.control[STEPS] - before)

"""Levenberg-Marquardt with variable projection and bounds, written once for every source of rows.

`minimise` is compiled into `minimise_rows` for rows in memory, and runs as plain Python when a sweep is
a Python call: threads, streams, or a function that could not be traced.

Linear parameters come first. They are never damped, and a trial point is judged by the objective
after they are solved for, which R gives at no cost: that is variable projection with Kaufman's
Jacobian (Golub and Pereyra 1973; Kaufman 1975). The trust region follows Moré (1978).
"""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np

from piazzi.kernels.compile import Floats, Integers, compiled_form, kernel, portable
from piazzi.kernels.indirect import address_of
from piazzi.kernels.pattern import serial_score, serial_scores
from piazzi.kernels.qr import factor_rows, invert_factor
from piazzi.kernels.steps import EPSILON, SCRATCH_VECTORS, best_step, copy_factor, inner, length, move, update_scales
from piazzi.kernels.supply import Supplier, supply
from piazzi.kernels.waiting import second_process

CONVERGED, STALLED, OUT_OF_ITERATIONS, NOT_FINITE = range(4)

# The fields of a row of outcomes. GAIN is the decrease that a Gauss-Newton step still promised.
COST, STOP, ITERATIONS, GAIN = range(4)


def work_shape(free: int) -> tuple[int, int]:
    return 2 * (free + 1) + SCRATCH_VECTORS + 6, free + 1


def sweep(source: Any, values: Floats, factor: Floats) -> float:
    """Overwrite `factor` with R at these parameter values, and return the objective."""
    return source(values, factor)


@compiled_form(sweep)
def _sweep_in_memory(source, values, factor):  # type: ignore[no-untyped-def]
    def run(source, values, factor):  # type: ignore[no-untyped-def]
        supply(source[0], values, source[1][-1])
        return factor_rows(*source[1], values, factor)

    return run


@portable
def _settle(
    source: Any, values: Floats, box: Floats, linear: int, ceiling: float, sweeps: int, factor: Floats,
    step: Floats, scratch: Floats,
) -> tuple[float, float]:  # fmt: skip
    """Sweep at `values`: the objective once the linear parameters are solved for, and the leftover in it.

    The Jacobian depends on those parameters, so if they prove far off they are replaced and the
    sweep is repeated, unless the objective is above `ceiling` anyway.
    """
    p = box.shape[1]
    while True:
        swept = sweep(source, values, factor)
        if swept == math.inf:
            return math.inf, 0.0
        leftover = best_step(factor, linear, 0.0, step, values, box, step, scratch)
        # If the curve dwarfs the data, rounding has wiped the data from the residual, and a fit only seems perfect.
        objective = float(factor[p, p] * factor[p, p]) + leftover + 16 * EPSILON * EPSILON * swept if linear else swept
        stale = swept > 1e4 * objective
        for j in range(linear):
            stale |= abs(step[j]) > 0.1 * abs(values[j])
        sweeps -= 1
        if not stale or sweeps == 0 or (objective > ceiling and swept < 1e16 * objective):
            return objective, leftover
        move(values, step, box, values)


@portable
def _damp(
    factor: Floats, radius: float, damping: float, scales: Floats, point: Floats, box: Floats, step: Floats,
    scratch: Floats,
) -> tuple[float, float]:  # fmt: skip
    """Set `step` to the best one of about this length: its damping and its leftover."""
    too_little, too_much, stride, leftover = 0.0, math.inf, 4.0, 0.0
    for _ in range(16):
        leftover = best_step(factor, box.shape[1], damping, scales, point, box, step, scratch)
        ratio = length(scales, step) / max(radius, 1e-300)
        if 0.5 <= ratio <= 1.1:
            break
        too_little, too_much = (too_little, damping) if ratio < 1.0 else (damping, too_much)
        if too_little > 0.0 and too_much < math.inf:
            damping = math.sqrt(too_little * too_much)
        else:
            damping = damping / stride if ratio < 1.0 else damping * stride
            stride = min(stride * stride, 1e8)
    return damping, leftover


@portable
def minimise(
    source: Any, values: Floats, box: Floats, linear: int, limit: int, tolerance: float, factor: Floats,
    work: Floats, history: Floats, outcome: Floats,
) -> None:  # fmt: skip
    """Move values[:p] to a local minimum, in at most `limit` iterations. Leaves R there in `factor`.

    It has converged when the next step would move the curve by less than `tolerance` times the
    residual, or by less than rounding does. No test is absolute.
    """
    p = box.shape[1]
    trial_factor, scratch = work[6 : p + 7], work[p + 7 :]
    point, scales, step, newton, last_newton, last_step = work[0], work[1], work[2], work[3], work[4], work[5]
    objective, held = _settle(source, values, box, linear, math.inf, 4 if limit else 1, factor, step, scratch)
    for j in range(p):
        point[j], scales[j] = values[j], 0.0
    stop = OUT_OF_ITERATIONS if objective < math.inf else NOT_FINITE
    iteration, idle, finished = 0, 0, False
    radius, damping, gain, last_size, least_size = 0.0, 1e-2, 0.0, 0.0, math.inf

    while stop == OUT_OF_ITERATIONS and iteration < limit:
        history[iteration] = objective
        iteration += 1
        noise = update_scales(factor, linear, point, scales)
        leftover = best_step(factor, p, 0.0, scales, point, box, newton, scratch)
        gain, size = held - leftover, math.sqrt(inner(factor, newton, newton))
        residual = math.sqrt(factor[p, p] * factor[p, p] + leftover)
        small = True
        for j in range(linear, p):
            small &= abs(newton[j]) <= 1e-4 * abs(point[j])
        # Below `slack` the objective cannot tell points apart, and steps are judged by their size.
        slack = max(1e-10 * abs(objective), 16.0 * noise * residual)
        idle += gain < slack and size > 0.9 * least_size
        least_size = min(least_size, size)
        closing = small and size <= 1e5 * tolerance * residual and size * size <= tolerance * residual * last_size
        if closing or size <= max(noise, tolerance * residual) or idle == 5:
            stop, finished = CONVERGED, small and idle < 5
            break
        if iteration == 1:
            radius = max(length(scales, point), math.sqrt(abs(objective)))

        # Large residuals slow Gauss-Newton to a linear rate; a secant through the last step mends that.
        # Anderson (1965), J. ACM 12(4), 547-560.
        reach = length(scales, newton)
        secant = 0.0 < 0.05 * last_size < size < 0.1 * residual and reach < 4.0 * radius
        while True:
            promised = gain
            if secant:
                for j in range(p):
                    step[j] = newton[j] - last_newton[j]
                share = min(max(inner(factor, newton, step) / (inner(factor, step, step) + 1e-300), -30.0), 30.0)
                for j in range(p):
                    step[j] = newton[j] - share * (last_step[j] + step[j])
            elif reach > 1.1 * radius:
                damping, damped_leftover = _damp(factor, radius, damping, scales, point, box, step, scratch)
                promised = held - damped_leftover
            else:
                for j in range(p):
                    step[j] = newton[j]
            distance = length(scales, step)
            move(point, step, box, values)
            ceiling = objective + slack if gain < slack else objective
            trial, trial_held = _settle(source, values, box, linear, ceiling, 4, trial_factor, step, scratch)
            if not (secant or (gain < slack and trial < ceiling)):
                agreement = (objective - trial) / max(promised, 1e-300)
                if not agreement > 0.25:  # A length can overflow, and an infinite radius would never shrink.
                    radius = min(radius, distance, 1e155) * (0.35 if trial < 100.0 * objective else 0.1)
                elif agreement > 0.75:
                    radius = max(radius, distance * (10.0 if abs(agreement - 1.0) < 0.02 else 2.5))
            if trial < ceiling:
                break
            if not secant and not (promised > 4.0 * EPSILON * abs(objective) and radius > noise):
                stop = CONVERGED if gain < slack else STALLED
                break
            secant = False

        if stop == OUT_OF_ITERATIONS:
            objective, held, last_size = trial, trial_held, size
            for j in range(p):
                last_newton[j], last_step[j], point[j] = newton[j], values[j] - point[j], values[j]
            copy_factor(trial_factor, factor)

    if stop != NOT_FINITE:
        leftover = best_step(factor, p if finished else linear, 0.0, scales, point, box, step, scratch)
        move(point, step, box, values)
        objective = max(objective - (held - leftover), 0.0) if finished else objective
    outcome[COST], outcome[STOP], outcome[ITERATIONS], outcome[GAIN] = objective, stop, iteration, gain


@kernel
def minimise_rows(
    code: Integers, table: Integers, spans: Integers, first: int, last: int, points: Floats, boxes: Floats,
    linear: int, limit: int, tolerance: float, factors: Floats, outcomes: Floats, history: Floats,
    work: Floats, memory: Floats, supplier: Supplier | int,
) -> None:  # fmt: skip
    """Minimise problems first..last of a batch, each from its row of `points`, which is overwritten.

    `spans` (row ranges), `boxes` and `factors` have an entry per problem, or a single one for all.
    A `supplier`, unless it is 0, refills some of the columns before each sweep.
    """
    shared = spans.shape[0] == 1
    for k in range(table.shape[0]):
        shared &= table[k, 2] == 0
    for s in range(first, last):
        if s == first or not shared:
            memory[-1] = 0.0
        span = spans[min(s, spans.shape[0] - 1)]
        box, factor = boxes[min(s, boxes.shape[0] - 1)], factors[min(s, factors.shape[0] - 1)]
        source = supplier, (code, table, s, span[0], span[1], memory)
        minimise(source, points[s], box, linear, limit, tolerance, factor, work, history, outcomes[s])


_WHOLE, (_LINE, _PLANE, _CUBE) = np.empty((0, 0), np.int64), (np.empty((0,) * rank) for rank in (1, 2, 3))


@cache
def minimiser() -> int:
    """The address of `minimise_rows` with no supplier."""
    return address_of(
        minimise_rows, _WHOLE, _WHOLE, _WHOLE, 0, 0, _PLANE, _CUBE, 0, 0, 0.0, _CUBE, _PLANE, _LINE, _PLANE, _LINE, 0
    )


# What judges a minimum, once there is one.
second_process.meanwhile = (
    partial(address_of, invert_factor, _PLANE, _PLANE, _LINE),
    partial(address_of, serial_score, _PLANE),
    partial(address_of, factor_rows, _WHOLE, _WHOLE, 0, 0, 0, _LINE, _LINE, _PLANE),
    partial(address_of, serial_scores, _CUBE, _LINE),
)

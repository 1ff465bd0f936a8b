"""A step of Dormand and Prince's pair of orders 5 and 4, with Shampine's interpolant and test for stiffness.

Hairer, Nørsett and Wanner (1993), Solving Ordinary Differential Equations I, sections II.5 and II.6.
"""

from __future__ import annotations

import math

import numpy as np

from piazzi.kernels.compile import Floats, routine
from piazzi.kernels.rates import ERROR, NEW, PEAK, SLOPE, STATE, Machine, copy_row, error_size, rates
from piazzi.kernels.simd import WIDTH, fma, load, splat, store

LAST_SLOPE = SLOPE + 6  # The rates at the end of a step, which begin the next.
_BEFORE_LAST = SLOPE + 7  # The state of the sixth stage.

_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
# The stages; then the weights of the error, and those of the interpolant's highest term.
_WEIGHTS = np.array([
    [0, 0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
    [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
    [
        -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
        701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
    ],
])  # fmt: skip


@routine
def _combine(work: Floats, weights: int, h: float, base: float, target: Floats, place: int) -> None:
    """base·STATE + h·Σ weight·slope."""
    size, i = work.shape[1], 0
    while i < size:
        change = splat(0.0)
        for k in range(min(weights, 7)):
            change = fma(splat(_WEIGHTS[weights, k]), load(work, (SLOPE + k) * size + i), change)
        store(target, place + i, fma(splat(h), change, base * load(work, STATE * size + i)))
        i += WIDTH


@routine
def explicit_step(p: Machine, t: float, h: float) -> float:
    """Fill NEW from STATE and SLOPE, and return the size of the error."""
    lanes, size = p.columns.shape[1], p.work.shape[1]
    for stage in range(1, 7):
        _combine(p.work, stage, h, 1.0, p.columns, lanes)
        if stage >= 5:
            copy_row(p.columns, lanes, p.work, (NEW if stage == 6 else _BEFORE_LAST) * size, size)
        rates(p, t + _NODES[stage] * h, SLOPE + stage)
    _combine(p.work, 7, h, 0.0, p.work, ERROR * size)
    return error_size(p)


@routine
def fastest_rate(p: Machine) -> float:
    """About the largest eigenvalue of the Jacobian, from the two stages at the end of the step."""
    work, lanes, rise, run = p.work, p.columns.shape[1], 0.0, 0.0
    for i in range(0, work.shape[1], lanes):
        weight = 1.0 / (work[PEAK, i] + abs(work[NEW, i]) + 1e-150)
        rise += ((work[LAST_SLOPE, i] - work[LAST_SLOPE - 1, i]) * weight) ** 2
        run += ((work[NEW, i] - work[_BEFORE_LAST, i]) * weight) ** 2
    return math.sqrt(rise / run) if run > 0.0 else 0.0


@routine
def interpolate(work: Floats, h: float, share: float, prepared: bool) -> None:
    """Fill ERROR with the state at this share of the last step."""
    size, i = work.shape[1], 0
    if not prepared:
        _combine(work, 8, h, 0.0, work, _BEFORE_LAST * size)
    while i < size:
        old = load(work, STATE * size + i)
        change = load(work, NEW * size + i) - old
        bend = h * load(work, SLOPE * size + i) - change
        twist = change - h * load(work, LAST_SLOPE * size + i) - bend
        inner = bend + share * (twist + (1.0 - share) * load(work, _BEFORE_LAST * size + i))
        store(work, ERROR * size + i, old + share * (change + (1.0 - share) * inner))
        i += WIDTH

"""Forward differences of a function that Python evaluates.

`table` holds the function's values and then a row for each parameter. `state` has these rows, with a column for each.
"""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, kernel, routine
from piazzi.kernels.qr import absorb_row

# Where the slopes were taken; the next step; where the last one led; a size beyond which steps do not grow; the
# largest slope; how the slope is found; and the parameter's share in the identity below.
AT, STEP, MOVED, USUAL, SLOPE, ROLE, SHARE, STATE_ROWS = range(8)

# An OFFSET is added to the rest, so its slope is 1. A function with amplitudes obeys Euler's identity
# f = Σ share·θ·∂f/∂θ, which gives one slope, the IMPLIED one, from the others. Neither costs a call.
MEASURED, OFFSET, IMPLIED = range(3)

CHANGE = 3e-8  # Of the curve by one step. About the root of the rounding unit, it balances a difference's two errors.
_HOLDS = 1e-5
_TRIED_ROWS = 24


@routine
def _largest(table: Floats, k: int) -> float:
    even = odd = 0.0  # Two at once hide the latency.
    for i in range(0, table.shape[1] - 1, 2):
        even, odd = max(even, abs(table[k, i])), max(odd, abs(table[k, i + 1]))
    return max(max(even, odd), abs(table[k, table.shape[1] - 1]))


@kernel
def first_steps(point: Floats, state: Floats) -> None:
    for j in range(state.shape[1]):
        size = abs(point[j]) if point[j] != 0.0 else 1.0
        state[USUAL, j], state[STEP, j], state[ROLE, j] = size, 2 * CHANGE * size, MEASURED


@kernel
def take_slopes(table: Floats, point: Floats, state: Floats) -> bool:
    """Turn the values at the moved points into slopes, fill in the implied one, and choose the next steps.

    Returns False if the implied slope's parameter has become too small to divide by.
    """
    p, n, implied = state.shape[1], table.shape[1], -1
    for j in range(p):
        state[AT, j] = point[j]
        if state[ROLE, j] == MEASURED:
            per_step = 1.0 / (state[MOVED, j] - point[j])
            for i in range(n):
                table[j + 1, i] = (table[j + 1, i] - table[0, i]) * per_step
        implied = j if state[ROLE, j] == IMPLIED else implied
    if implied >= 0:
        if not abs(point[implied]) > 0.01 * state[USUAL, implied]:
            return False
        own = 1.0 / (state[SHARE, implied] * point[implied])
        for i in range(n):
            table[implied + 1, i] = table[0, i] * own
        for j in range(p):
            if j != implied and state[SHARE, j] != 0.0:
                other = state[SHARE, j] * point[j] * own
                for i in range(n):
                    table[implied + 1, i] -= table[j + 1, i] * other
    size = _largest(table, 0)
    for j in range(p):
        state[SLOPE, j] = 1.0 if state[ROLE, j] == OFFSET else _largest(table, j + 1)
        scale = size / state[SLOPE, j]
        if 0.0 < scale < math.inf:  # A parameter that is larger than its scale adds rounding of its own.
            step = CHANGE * math.sqrt(scale) * math.sqrt(max(scale, abs(point[j])))
            state[STEP, j] = min(step, 1e-4 * max(abs(point[j]), state[USUAL, j]))
    return True


@kernel
def find_roles(table: Floats, point: Floats, state: Floats, work: Floats) -> None:
    """Guess the roles from the slopes at one point. `work` has p + 2 rows and p + 1 columns."""
    p, n = state.shape[1], table.shape[1]
    for j in range(p):
        i = 0
        while i < n and abs(table[j + 1, i] - 1.0) < _HOLDS:
            i += 1
        if i == n:
            state[ROLE, j] = OFFSET
            for i in range(n):
                table[j + 1, i] = 1.0
    for j in range(p + 1):
        for k in range(p + 1):
            work[j, k] = 0.0
    row = work[p + 1]
    for i in range(0, n, n // (_TRIED_ROWS + 2 * p) + 1):
        for j in range(p):
            row[j] = table[j + 1, i] * point[j]
        row[p] = table[0, i]
        absorb_row(work, row, 0, p)
    implied, most, size = -1, 0.0, _largest(table, 0)
    for j in range(p - 1, -1, -1):
        row[j] = work[j, p]
        for k in range(j + 1, p):
            row[j] -= work[j, k] * row[k]
        row[j] = row[j] / work[j, j] if work[j, j] != 0.0 else 0.0
        # A parameter that starts at 0 shows no share, but that of an offset is known.
        state[SHARE, j] = 1.0 if state[ROLE, j] == OFFSET else (2.0 * row[j] + 0.5) // 1.0 / 2.0
        part = abs(state[SHARE, j] * point[j]) * state[SLOPE, j]
        if part > most and state[ROLE, j] == MEASURED:
            implied, most = j, part
    if implied < 0 or not most > 0.05 * size:
        return
    for j in range(p):
        if point[j] == 0.0 and state[ROLE, j] == MEASURED:
            return
    for i in range(n):
        rest = table[0, i]
        for j in range(p):
            rest -= state[SHARE, j] * point[j] * table[j + 1, i]
        if not abs(rest) < _HOLDS * size:
            return
    state[ROLE, implied] = IMPLIED


@kernel
def mispredicted(table: Floats, state: Floats, there: Floats, weights: Floats) -> tuple[float, float]:
    """How far the slopes miss the values `there`, where every parameter has moved. Overwrites those.

    The miss is given as a share of the least change that one parameter makes, and of the greatest.
    With no `weights`, rows count alike.
    """
    least, greatest, miss, total = math.inf, 0.0, 0.0, 0.0
    for i in range(len(there)):
        there[i] -= table[0, i]
    for j in range(state.shape[1]):
        step, slope = state[MOVED, j] - state[AT, j], 0.0 if len(weights) else state[SLOPE, j]
        for i in range(len(there)):
            there[i] -= step * table[j + 1, i]
        for i in range(len(weights)):
            slope = max(slope, abs(table[j + 1, i] * weights[i]))
        least, greatest = min(least, abs(step) * slope), max(greatest, abs(step) * slope)
    for i in range(len(there)):
        miss, total = max(miss, abs(there[i] * weights[i] if len(weights) else there[i])), total + there[i]
    miss += 0.0 * total  # NaN if any value is not finite.
    return miss / least, miss / greatest

"""The pivots of the simplex method that `solve.simplex` describes. Each row of the data is a column of these arrays."""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.simd import WIDTH, fma, load, splat, total

# What is kept for each row. A gap is the size of its residual; ABOVE and BELOW are its costs on either side.
ABOVE, BELOW, SIGN, GAP, COST, FIRST_NUDGE, NUDGE, RATE, TIME, FIELDS = range(10)

_FLAT = 1e-13  # A slope below this share of its direction's size is rounding.


@routine
def _dot(first: Floats, second: Floats) -> float:
    whole, lanes = len(first) - len(first) % WIDTH, splat(0.0)
    for i in range(0, whole, WIDTH):
        lanes = fma(load(first, i), load(second, i), lanes)
    found = total(lanes)
    for i in range(whole, len(first)):
        found += first[i] * second[i]
    return found


@routine
def _line_search(state: Floats, fall: float, met: Integers) -> int:
    """Put first in `met` the rows that the edge passes, then that at which it stops falling: its place, or -1."""
    times, rates, low, high = state[TIME], state[RATE], 0, 0
    for i in range(len(rates)):
        met[high] = i
        high += rates[i] > 0
        times[i] = state[GAP, i] / rates[i] if state[GAP, i] else -rates[i] / state[NUDGE, i]
    while low < high:  # A weighted median, by Hoare's selection.
        middle = (low + high) // 2
        row, met[middle], split, rise = met[middle], met[high - 1], low, 0.0
        for k in range(low, high - 1):
            i = met[k]
            if times[i] < times[row] or (times[i] == times[row] and i < row):
                met[k], met[split] = met[split], i
                split, rise = split + 1, rise + rates[i] * (state[ABOVE, i] + state[BELOW, i])
        met[high - 1] = met[split]
        met[split] = row
        if rise >= fall:
            high = split
            continue
        rise += rates[row] * (state[ABOVE, row] + state[BELOW, row])
        # The second case is a sum that reached the fall in another order, and now falls short by rounding.
        if rise >= fall or (split + 1 == high and fall - rise < _FLAT * rise):
            return split
        low, fall = split + 1, fall - rise
    return -1


@routine
def _exchange(state: Floats, passed: Integers, entering: int, leaving: int, way: float) -> None:
    """Move along the edge until the entering row has no gap. If it had none, only the nudges move."""
    moves = state[GAP, entering] > 0
    gaps, rates = state[GAP if moves else NUDGE], state[RATE]
    time = gaps[entering] / rates[entering]
    for i in range(len(gaps)):
        gaps[i] = abs(gaps[i] - time * rates[i])
    gaps[entering], gaps[leaving] = 0.0, time
    for i in range(len(gaps) if moves else 0):
        state[NUDGE, i] = state[FIRST_NUDGE, i]
    state[SIGN, leaving] = way
    for k in range(len(passed) + 1):
        i = passed[k] if k < len(passed) else leaving
        state[SIGN, i] = -state[SIGN, i]
        state[COST, i] = -state[BELOW, i] if state[SIGN, i] < 0 else state[ABOVE, i]
    state[COST, entering] = 0.0


@routine
def _eliminate(matrix: Floats, shares: Floats, j: int) -> None:
    pivot = matrix[j]
    for k in range(len(pivot)):
        pivot[k] /= shares[j]
    for i in range(len(matrix)):
        row, share = matrix[i], shares[i]
        for k in range(len(pivot) if i != j else 0):
            row[k] -= share * pivot[k]


@kernel
def first_state(targets: Floats, count: int, walls: int, quantile: float, nudges: Floats, state: Floats) -> None:
    """At δ = 0, for `count` rows of data, then the walls, then the artificial rows."""
    for i in range(len(targets)):
        above, below = (quantile, 1 - quantile) if i < count else (0.0, math.inf if i < count + walls else 0.0)
        state[ABOVE, i], state[BELOW, i], state[GAP, i] = above, below, abs(targets[i])
        state[SIGN, i], state[COST, i] = (-1.0, -below) if targets[i] < 0 else (1.0, above)
        state[FIRST_NUDGE, i] = state[NUDGE, i] = nudges[i]


@kernel
def make_pivots(
    rows: Floats, count: int, pull: Floats, state: Floats, basis: Integers, edges: Floats, curved: Floats, limit: int,
    work: Floats, met: Integers,
) -> int:  # fmt: skip
    """Make at most `limit`, and give their number: -1 if the loss falls without end. The first `count` rows are data.

    Edge j moves basis row j alone, and `curved` is the edges times the data's Gram matrix. `work` is (3, p), and
    its last row marks the edges that have proved idle.
    """
    p, pulls, shares, idle, rates, made = len(basis), work[0], work[1], work[2], state[RATE], 0
    while made < limit:
        for k in range(p):
            pulls[k] = _dot(rows[k], state[COST]) + pull[k]
        j, steepest, fall, flat, way = -1, 0.0, 0.0, 0.0, 1.0
        for k in range(p):
            along, noise = _dot(edges[k], pulls), 0.0
            for m in range(p):
                noise += _FLAT * abs(edges[k, m])
            gain = max(along - state[BELOW, basis[k]], -along - state[ABOVE, basis[k]]) - noise
            if gain > 0 and not idle[k]:
                slope = gain / (math.sqrt(abs(_dot(curved[k], edges[k]))) + noise)
                if slope > steepest or j < 0:
                    j, steepest, fall, flat, way = k, slope, gain, noise, 1.0 if along > 0 else -1.0
        if j < 0:
            break

        for i in range(len(rates)):  # How fast each row's gap closes.
            rates[i] = 0.0
        for k in range(p):
            row, effect = rows[k], way * edges[j, k]
            for i in range(len(rates)):
                rates[i] += effect * row[i]
        for i in range(len(rates)):
            rates[i] = 0.0 if i >= count and abs(rates[i]) < 10 * flat else rates[i] * state[SIGN, i]
        for k in range(p):
            rates[basis[k]] = 0.0
        last = _line_search(state, fall, met)
        if last < 0 and fall > 1e3 * flat:
            return -1
        if last < 0 or rates[met[last]] < flat:
            idle[j] = 1.0
            continue

        entering = met[last]
        _exchange(state, met[:last], entering, basis[j], way)
        for k in range(p):
            pulls[k], idle[k] = rows[k, entering], 0.0
        for k in range(p):
            shares[k] = _dot(edges[k], pulls)
        _eliminate(edges, shares, j)
        _eliminate(curved, shares, j)
        basis[j], made = entering, made + 1
    return made


@kernel
def renew_edges(rows: Floats, basis: Integers, edges: Floats, work: Floats, entering: Integers) -> None:
    """Invert the basis afresh, by Gauss-Jordan with partial pivoting. That reorders it, and clears the idle marks."""
    p, row, shares = len(basis), work[0], work[1]
    for j in range(p):
        entering[j], basis[j], work[2, j] = basis[j], -1, 0.0
        for k in range(p):
            edges[j, k] = j == k
    for i in range(p):
        for k in range(p):
            row[k] = rows[k, entering[i]]
        j = -1
        for k in range(p):
            shares[k] = _dot(edges[k], row)
            if basis[k] < 0 and (j < 0 or abs(shares[k]) > abs(shares[j])):
                j = k
        _eliminate(edges, shares, j)
        basis[j] = entering[i]

"""A step for stiff equations: the linearly implicit Euler method, extrapolated.

Its order does not rest on an exact Jacobian, so the sensitivities share the states' own small factors.
Hairer and Wanner (1996), Solving Ordinary Differential Equations II, section IV.9.
"""

from __future__ import annotations

from piazzi.kernels.compile import Floats, Integers, routine
from piazzi.kernels.instructions import PITCH
from piazzi.kernels.rates import (
    ERROR,
    JACOBIAN,
    NEW,
    SCRATCH,
    STATE,
    TOLERANCE,
    Machine,
    error_size,
    put_state,
    rates,
    run_at,
)
from piazzi.kernels.simd import WIDTH, fma, load, splat, store

_CHANGE, _TABLE = SCRATCH, SCRATCH + 1
_HIGHEST_ORDER = 8


@routine
def _factorise(jacobian: Floats, h: float, factors: Floats, pivots: Integers) -> None:
    """LU of I - h·J, with partial pivoting."""
    n = len(pivots)
    for i in range(n):
        for j in range(n):
            factors[i, j] = (i == j) - h * jacobian[i, j]
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            best = i if abs(factors[i, k]) > abs(factors[best, k]) else best
        pivots[k] = best
        for j in range(k, n):
            factors[k, j], factors[best, j] = factors[best, j], factors[k, j]
        for i in range(k + 1, n):
            if factors[i, k] != 0.0:
                factors[i, k] /= factors[k, k]
                for j in range(k + 1, n):
                    factors[i, j] -= factors[i, k] * factors[k, j]


@routine
def _solve(factors: Floats, pivots: Integers, work: Floats, first: int, lanes: int) -> None:
    """In place, for the set of lanes at `first` and the same in the rows that follow."""
    n = len(pivots)
    for k in range(n):
        pivot = load(work, first + pivots[k] * lanes)
        store(work, first + pivots[k] * lanes, load(work, first + k * lanes))
        store(work, first + k * lanes, pivot)
        for i in range(k + 1, n):
            store(work, first + i * lanes, fma(splat(-factors[i, k]), pivot, load(work, first + i * lanes)))
    for k in range(n - 1, -1, -1):
        rest = load(work, first + k * lanes)
        for j in range(k + 1, n):
            rest = fma(splat(-factors[k, j]), load(work, first + j * lanes), rest)
        store(work, first + k * lanes, rest * (1.0 / factors[k, k]))


@routine
def stiff_step(p: Machine, matrices: Floats, pivots: Integers, t: float, h: float) -> tuple[float, float]:
    """Fill NEW from STATE. Returns the size of the error, and the factor by which the step should change."""
    work, lanes, size, n = p.work, p.columns.shape[1], p.work.shape[1], p.states
    put_state(p, STATE)
    run_at(p, JACOBIAN, t)
    for i in range(n):
        for j in range(n):
            entry = p.memories[JACOBIAN, (i * n + j) * PITCH]
            matrices[0, i, j] = entry if abs(entry) < 1e300 else 0.0
    highest = 4 if p.control[TOLERANCE] > 3e-6 else 6 if p.control[TOLERANCE] > 1e-9 else _HIGHEST_ORDER
    error = 0.0
    for order in range(1, highest + 1):
        count = order + 1
        _factorise(matrices[0], h / count, matrices[1], pivots)
        put_state(p, STATE)
        for part in range(1, count + 1):
            rates(p, t + h * part / count, _CHANGE)
            for block in range(0, size, n * lanes):
                for lane in range(0, lanes, WIDTH):
                    _solve(matrices[1], pivots, work, _CHANGE * size + block + lane, lanes)
            for i in range(0, size, WIDTH):
                moved = fma(splat(h / count), load(work, _CHANGE * size + i), load(p.columns, lanes + i))
                store(p.columns, lanes + i, moved)
        for i in range(0, size, WIDTH):  # Aitken and Neville's scheme, with the table's last row kept.
            best, change = load(p.columns, lanes + i), splat(0.0)
            for k in range(order - 1):
                change = (best - load(work, (_TABLE + k) * size + i)) * ((count - k - 1.0) / (k + 1.0))
                store(work, (_TABLE + k) * size + i, best)
                best = best + change
            store(work, (_TABLE + order - 1) * size + i, best)
            store(work, NEW * size + i, best)
            store(work, ERROR * size + i, change)
        if order > 2:
            error = error_size(p)
            if error <= 1.0 and order < highest:
                return error, max(1.5, min(0.9 * (error + 1e-30) ** (-1.0 / order), 5.0))
            if not error < 1e30:
                break
    return error, max(0.1, min(0.85 * (error + 1e-30) ** (-1.0 / highest), 5.0)) if error < 1e30 else 0.1

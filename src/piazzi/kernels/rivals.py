"""Look for places where a row's χ² may be less than at the minimum that `kernels.nearest` found.

χ² is at least the square of the move in sigmas, so any such place lies within √χ² of the observed one. That ball is
probed. A probe is a rival if its Gauss-Newton move does not lead back to the minimum and its χ², or if it is across
the curve.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from piazzi.kernels.compile import Floats, kernel, routine
from piazzi.kernels.interpreter import evaluate_rows
from piazzi.kernels.nearest import GAP, LINEARISED, MISFIT, MOVES, Nearest, move_rows

_CONTRACTION = 0.3  # Of its distance from the minimum. Newton's method halves that to a pair of close roots.
_PROMISE = 0.5  # Of the row's χ². A probe on another plateau leads back too, but promises less than this.
_BISECTIONS = 24
_RADIUS, _CROWDING, _SIDE, CROSSING, _SCORES = range(5)


class Probes(NamedTuple):
    """With no `starts`, it only asks whether there is a rival."""

    ways: Floats  # The probes, in the unit ball: (probes, predictors). With `starts`, the first is its centre.
    cell: float  # How far from a probe its tangent is trusted, on that scale.
    observed: Floats
    starts: Floats  # (rivals, predictors, rows): the nearest crossing, then the probes that promise most.
    state: Floats  # For each row: the fields above, where CROSSING and SCORES hold the χ² that each start promises.


@routine
def _stretch(radius: float, crowding: float, length: float) -> float:
    """From the unit ball to a row's own. One far off the curve still has most of its probes near by."""
    return radius / (1 + crowding * (1 - length))


@routine
def _length(ways: Floats, k: int) -> float:
    total = 0.0
    for j in range(ways.shape[1]):
        total += ways[k, j] * ways[k, j]
    return math.sqrt(total)


@routine
def _judge(p: Nearest, s: Probes, k: int) -> bool:
    """Rank probe k among the rivals of each row, and say whether it is one for any."""
    length, last, state, any_rival = _length(s.ways, k), len(p.trial), s.state, False
    for i in range(len(p.shares)):
        away = left = move = 0.0
        for j in range(len(p.places)):
            unit = 1 / p.sigmas[j, i]
            offset, step = (p.places[j, i] - p.kept[j, i]) * unit, p.trial[MOVES + j, i] * unit
            away, left, move = away + offset * offset, left + (offset + step) ** 2, move + step * step
        present, gap, least = p.found[MISFIT, i], p.trial[last + GAP, i], p.trial[last + LINEARISED, i]
        if k == 0:
            state[_SIDE, i] = gap
        across = len(s.starts) > 0 and gap * state[_SIDE, i] < 0
        returns = left <= _CONTRACTION**2 * (max(away, present) if len(s.starts) == 0 else away)
        if returns and not across and least >= _PROMISE * present:
            continue
        any_rival = True
        if len(s.starts) == 0:
            break
        stretch = _stretch(state[_RADIUS, i], state[_CROWDING, i], length)
        if across and (stretch * length) ** 2 < state[CROSSING, i]:
            state[CROSSING, i] = (stretch * length) ** 2
            for j in range(len(p.places)):
                s.starts[0, j, i] = p.places[j, i]
        # What the tangent promises within the cell. It may be out by as much as a cell's width.
        cell = s.cell * stretch * (1 + state[_CROWDING, i]) / (1 + state[_CROWDING, i] * (1 - length))
        short = 1 - cell / math.sqrt(move) if move > cell * cell else 0.0
        score, worst = least + (p.trial[MISFIT, i] - least) * short * short, _SCORES
        if score < (state[_RADIUS, i] + cell) ** 2:
            for m in range(_SCORES + 1, len(state)):
                worst = m if state[m, i] > state[worst, i] else worst
            if score < state[worst, i]:
                state[worst, i] = score
                for j in range(len(p.places)):
                    s.starts[worst - CROSSING, j, i] = p.places[j, i]
    return any_rival


@routine
def _begin(p: Nearest, s: Probes) -> None:
    count, typical = len(p.shares), 1e-300
    for i in range(count):
        s.state[_RADIUS, i] = math.sqrt(p.found[MISFIT, i])
        typical += 2 * s.state[_RADIUS, i] / count
    for i in range(count):
        s.state[_CROWDING, i] = max(s.state[_RADIUS, i] / typical - 1, 0.0)
    for m in range(len(s.starts)):
        for i in range(count):
            s.state[CROSSING + m, i] = math.inf
            for j in range(len(p.places)):
                s.starts[m, j, i] = p.kept[j, i]


@routine
def _bisect(p: Nearest, s: Probes, turn: int) -> bool:
    """From each crossing back to the curve, which may be too steep there for any probe to have met it."""
    last, busy, half = len(p.trial), False, 0.5 ** (turn + 1)
    for i in range(len(p.shares)):
        if s.state[CROSSING, i] < math.inf:
            busy = turn < _BISECTIONS
            if turn and p.trial[last + GAP, i] * s.state[_SIDE, i] < 0:
                p.shares[i] -= 2 * half
            for j in range(len(p.places)):
                way = s.starts[0, j, i] - s.observed[j, i]
                p.places[j, i] = s.observed[j, i] + way * (p.shares[i] - half * busy)
                if not busy:
                    s.starts[0, j, i] = p.places[j, i]
    return busy


@kernel
def probe(p: Nearest, s: Probes, turn: int) -> int:
    """Judge the last probe and set the places of the next: -1. At the end, 1 if there may be rivals, or else 0."""
    count, rival, ranks = len(p.shares), False, len(s.starts) > 0
    if turn == 0:
        _begin(p, s)
    elif turn <= len(s.ways):
        rival = _judge(p, s, turn - 1)
    if turn < len(s.ways) and (ranks or not rival):
        length = _length(s.ways, turn)
        for j in range(len(p.places)):
            for i in range(count):
                stretch = _stretch(s.state[_RADIUS, i], s.state[_CROWDING, i], length)
                p.places[j, i] = s.observed[j, i] + s.ways[turn, j] * stretch * p.sigmas[j, i]
        return -1
    if ranks and _bisect(p, s, turn - len(s.ways)):
        return -1
    for j in range(len(p.places)):
        for i in range(count):
            p.places[j, i], p.shares[i] = p.kept[j, i], 1.0
    return 1 if ranks or rival else 0


@kernel
def scan_rows(p: Nearest, s: Probes, values: Floats, move: bool) -> int:
    if move:
        move_rows(p, values)
    turn = 0
    while True:
        verdict = probe(p, s, turn)
        if verdict >= 0:
            return verdict
        evaluate_rows(p.code, values, p.table, 0, len(p.shares), p.memory, p.trial)
        turn += 1

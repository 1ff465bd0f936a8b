"""Move each row's predictors down to a minimum of its χ², for orthogonal distance regression."""

from __future__ import annotations

import math
from typing import NamedTuple

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.interpreter import evaluate_rows

# The tape's outputs: a row's χ², its term of the objective, then the Gauss-Newton move of each predictor.
MISFIT, TERM, MOVES = range(3)
LINEARISED, GAP = -2, -1  # Last, for `kernels.rivals`: the χ² that the move promises, and the curve less the response.
_MOST_MOVES = 60
_LONGEST = 16.0  # Share of a move.


class Nearest(NamedTuple):
    """The tape reads the predictors from `places`. That and the next three are (predictors, rows)."""

    code: Integers
    table: Integers
    memory: Floats
    places: Floats
    sigmas: Floats
    kept: Floats  # The best places for the present parameters,
    best: Floats  # and for the best parameters so far, from which each search begins.
    trial: Floats  # The outputs at `places`,
    found: Floats  # and at `kept`, without the last two.
    shares: Floats  # Of its move, that each row makes. One that does not gain is shortened.
    limits: Floats  # The least objective so far; a move too small to be worth making; and its share of the first.


@kernel
def advance(p: Nearest, turn: int) -> bool:
    """Judge the last trial and set the places of the next, or the final ones; says which. Turn 0 has no trial."""
    count, predictors = len(p.shares), len(p.places)
    if turn:
        for i in range(count):
            if turn == 1 or p.trial[MISFIT, i] <= p.found[MISFIT, i] * (1 + 1e-9):
                if turn > 1:  # Gauss-Newton overshoots above a crest and creeps below it. A secant mends both.
                    before = change = 0.0
                    for j in range(predictors):
                        last = p.found[MOVES + j, i] / p.sigmas[j, i] ** 2
                        before += last * p.found[MOVES + j, i]
                        change += last * (p.found[MOVES + j, i] - p.trial[MOVES + j, i])
                    p.shares[i] = min(p.shares[i] * (before / change if 2 * change > before else 2.0), _LONGEST)
                for j in range(predictors):
                    p.kept[j, i] = p.places[j, i]
                for j in range(len(p.found)):
                    p.found[j, i] = p.trial[j, i]
            else:
                p.shares[i] *= 0.4
        size = worst = cost = flaws = 0.0
        for j in range(predictors):
            for i in range(count):
                p.places[j, i] = p.kept[j, i] + p.found[MOVES + j, i] * p.shares[i]
                move = abs((p.places[j, i] - p.kept[j, i]) / p.sigmas[j, i])
                size, flaws = move if move > size else size, flaws + (move != move)
        if turn == 1:
            for i in range(count):
                worst = max(worst, p.found[MISFIT, i])
            p.limits[1] = max(p.limits[2] * size, 1e-14 * math.sqrt(worst))
        if size > p.limits[1] and not flaws and turn <= _MOST_MOVES:
            return True
        for i in range(count):
            cost += p.found[TERM, i]
        if cost <= p.limits[0] * (1 + 1e-10) and cost < math.inf:
            p.limits[0] = cost
            for j in range(predictors):
                for i in range(count):
                    p.best[j, i] = p.kept[j, i]
    source = p.kept if turn else p.best
    for j in range(predictors):
        for i in range(count):
            p.places[j, i], p.shares[i] = source[j, i], 1.0
    return turn == 0


@kernel
def move_rows(p: Nearest, values: Floats) -> None:
    turn = 0
    while advance(p, turn):
        evaluate_rows(p.code, values, p.table, 0, len(p.shares), p.memory, p.trial)
        turn += 1

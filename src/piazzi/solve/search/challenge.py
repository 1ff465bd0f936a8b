"""A brief search for something better than the optimum that a start has led to.

Measured data seldom follows a system exactly, so a pattern is left at the best optimum too, and a whole search of a
system costs hundreds of fits.
"""

from __future__ import annotations

from piazzi.model.problem import Problem
from piazzi.solve.acceptance import term_count
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.search.explore import Exploration
from piazzi.solve.search.multistart import Multistart, rounding_floor

_EFFORT = 0.25
_ROUNDS = 3
_CONFIRMATIONS = 2
_MOST_PARAMETERS = 8  # Nonlinear ones. A round's effort grows no further.
_UNDECIDED = 30.0  # A Δχ² that a sample of the rows may have the wrong way round.
_SAME = 1e-5  # Rough descents that end within this share of the cost have reached one optimum.


def withstands(problem: Problem, objective: Objective, minimum: Minimum) -> bool:
    """Whether draws that know nothing of the start find nothing better."""
    layout = objective.layout
    if not 0 < len(layout.nonlinear) <= _MOST_PARAMETERS or layout.rough or term_count(objective) > 1:
        return False  # Kinks and sums of terms have optima that few draws reach.
    search = Multistart(problem)
    exploration = Exploration(search.proposer, {}, rounding_floor(problem, search.sample))
    exploration.effort = _EFFORT
    exploration.add(search.objective.point(objective.named(minimum.values))[None])
    if not len(exploration.costs):
        return False
    own = exploration.costs[0]
    for turn in range(_ROUNDS):
        exploration.rounds = 4 * turn  # Such a round draws afresh, and begins with the shortest horizon.
        exploration.run(1, patience=0, wanted=0)
        if exploration.costs[0] < own * (1 - _SAME):
            return False
        gaps = (exploration.costs[1:] / own - 1) * search.sample.count
        if search.sample.count < problem.rows.count and (gaps < _UNDECIDED).any():
            return False
        if exploration.confirmations >= _CONFIRMATIONS:
            break
    return True

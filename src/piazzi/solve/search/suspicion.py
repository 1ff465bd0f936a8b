"""When a Python function's optimum calls for more search, where a formula's graph would say so.

The graph shows waves and terms. Here the fitted curve must, and a search is dear, so each rule needs more of a reason.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from piazzi.formula.graph import Node, column
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import rows_at_hand
from piazzi.model.baseline import Baseline
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.solve.acceptance import FEW_ROWS, GUIDING_SHARE, SHORT_SHARE, WAVE_SHARE
from piazzi.solve.optimum import Coordinates
from piazzi.solve.search.aliases import aliased_along

_ONE_PEAK, _SEVERAL_TERMS = 4, 5  # The parameters that make a peak on a baseline, and more than one term.
_SHARP = 3.0  # |θ·∂f/∂θ| over the response's spread: about 1 for an amplitude, and the count of rows for an alias.


def is_misled(problem: Problem, at: Coordinates, history: Sequence[float], baseline: Baseline) -> bool:
    """Whether the descent from the start to this point, with these costs, may have passed the best optimum by."""
    start, values = problem.parameters.start, at.values
    for name, norm in zip(at.free, at.norms, strict=True):
        if not (first := start.get(name)) or 0.5 <= (ratio := values[name] / first) <= 2:
            continue
        if ratio < 0 and len(at.free) >= (_ONE_PEAK if baseline.nobs < FEW_ROWS else _SEVERAL_TERMS):
            return True
        is_sharp = abs(values[name]) > _SHARP * norm * math.sqrt(baseline.tss)
        if is_sharp and aliased_along(problem, values) and not aliased_along(problem, {**values, **start}):
            return True
    return (
        history[0] > GUIDING_SHARE * baseline.tss
        and has_room_for_another(problem, values, history[-1], baseline)
        and _share_left(problem, {**values, **start}) > GUIDING_SHARE
    )


def has_room_for_another(problem: Problem, values: Values, cost: float, baseline: Baseline) -> bool:
    """Whether the curve swings and leaves much; or, in rows too few to show a pattern, turns or leaves much."""
    is_short = baseline.nobs < FEW_ROWS
    if is_short and cost > SHORT_SHARE * baseline.tss:
        return True
    if len(problem.model.predictors) != 1 or not (is_short or cost > WAVE_SHARE * baseline.tss):
        return False
    x, curve = _in_rows(problem, values, column(problem.model.predictors[0]))
    rises = np.diff(curve[np.argsort(x)])
    signs = np.sign(rises[np.abs(rises) > 1e-3 * np.abs(rises).max(initial=0.0)])
    return int(np.count_nonzero(np.diff(signs))) > (0 if is_short else 1)


def _share_left(problem: Problem, values: Values) -> float:
    """Of the response's variation, by the curve at these values, with any offset and a positive amplitude."""
    response, curve = _in_rows(problem, values, problem.model.left)
    with np.errstate(all="ignore"):
        return 1 - float(np.fmax(np.corrcoef(response, curve)[0, 1], 0.0)) ** 2


def _in_rows(problem: Problem, values: Values, other: Node) -> Floats:
    return problem.evaluator.evaluate([other, problem.model.curve], rows_at_hand(problem.rows), values)

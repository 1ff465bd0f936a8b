"""Whether neighbouring residuals resemble each other."""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, kernel


@kernel
def serial_score(keyed: Floats) -> float:
    """The lag-one correlation of residuals keyed[1] along keyed[0], in standard errors; NaN if out of order.

    Replicates are pooled first, since their order means nothing. If each pool was fitted exactly, rounding is left.
    """
    n = keyed.shape[1]
    pooled = previous = products = squares = total = 0.0
    members = groups = direction = 0
    for i in range(n):
        pooled, members, total = pooled + keyed[1, i], members + 1, total + keyed[1, i] * keyed[1, i]
        if i + 1 < n:
            if keyed[0, i + 1] == keyed[0, i]:
                continue
            turn = 1 if keyed[0, i + 1] > keyed[0, i] else -1
            if turn == -direction:
                return math.nan
            direction = turn
        pooled /= math.sqrt(members)
        products, squares, groups = products + pooled * previous, squares + pooled * pooled, groups + 1
        previous, pooled, members = pooled, 0.0, 0
    return products / squares * math.sqrt(groups) if 1e-12 * total < squares < math.inf else 0.0


@kernel
def serial_scores(keyed: Floats, out: Floats) -> None:
    """`serial_score` of each curve, from (curves, 2, rows)."""
    for s in range(len(out)):
        out[s] = serial_score(keyed[s])

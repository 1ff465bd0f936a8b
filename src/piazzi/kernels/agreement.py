"""Whether two evaluations of a curve are the same."""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, kernel


@kernel
def agree(ours: Floats, theirs: Floats) -> bool:
    """Equal but for rounding, wherever `theirs` is a number: ours has limits where it has 0/0."""
    size = gap = 0.0
    known = ours_known = False
    for i in range(len(ours)):
        ours_known |= math.isfinite(ours[i])
        if math.isfinite(theirs[i]):
            if not math.isfinite(ours[i]):
                return False
            known, size, gap = True, max(size, abs(theirs[i])), max(gap, abs(ours[i] - theirs[i]))
    return gap <= 1e-8 * size if known else not ours_known

"""What a robust fit has to say about its rows."""

from __future__ import annotations

import math

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.solve.frame import rows_in_memory
from piazzi.solve.problem import Problem
from piazzi.solve.solution import Finding

_MOST_SHOWN = 20
_MOST_NAMED = 10_000


def row_findings(problem: Problem, deviations: Floats, spread: float, certain: bool) -> tuple[Finding, ...]:
    """`deviations` are weighted, and zero where they are only rounding. `certain`: the standard errors are zero."""
    findings: tuple[Finding, ...] = ()
    count = len(deviations)
    if problem.known_scale:
        # A median deviation is 37% efficient, so its relative error is about 1.17/√n.
        if spread > max(1.1, 1 + 3.1 * 1.17 / math.sqrt(count)):
            message = (
                f"Even without outliers, the residuals are {spread:.3g} times as large as sigma says. The model or "
                "sigma is wrong, and the standard errors are too small. Use `weights` to have the scale estimated."
            )
            findings += (Finding("sigma_mismatch", message),)
        spread = max(spread, 1.0)
    cutoff = max(4.0, math.sqrt(2 * math.log(100 * count)))  # Normal errors seldom reach it in any row.
    far = np.flatnonzero(np.abs(deviations) > cutoff * spread)
    if not len(far):
        return findings
    farthest = far[np.argsort(-np.abs(deviations[far]), kind="stable")]
    shown, named = (rows_in_memory(problem).number(np.sort(farthest[:k])).tolist() for k in (_MOST_SHOWN, _MOST_NAMED))
    rows = f"row{'s' * (len(far) > 1)} {', '.join(map(str, shown))}"
    more = f" and {len(far) - len(shown):,} more" if len(far) > len(shown) else ""
    if spread > 0:
        reason = f"The residual{'s are' if len(far) > 1 else ' is'} over {cutoff:.2g} times the robust scale."
    else:
        reason = f"The other {count - len(far):,} rows agree exactly, so the robust scale is zero"
        reason += ", and so are the standard errors." if certain else "."
    message = f"{len(far):,} outlier{'s' * (len(far) > 1)}: {rows}{more}. {reason}"
    return (*findings, Finding("outliers", message, tuple(map(str, named))))

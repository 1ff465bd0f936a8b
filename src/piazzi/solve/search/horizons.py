"""A trajectory that starts a little wrong is soon unlike the data, so the search fits its beginning first."""

from __future__ import annotations

import numpy as np

from piazzi.formula.system import Dynamics
from piazzi.kernels.rows import Rows

_GROWTH = 2.0
_MOST_ROWS = 256


def horizons(dynamics: Dynamics, record: Rows, unknowns: int) -> list[Rows]:
    """Ever longer beginnings of the rows, short of all. The first has a few readings for each unknown."""
    times = record[dynamics.time]
    reach = np.abs(times - (times.min() if dynamics.start is None else dynamics.start))
    order, found, count = np.argsort(reach, kind="stable"), [], record.count / _GROWTH
    while count >= 2 * unknowns + 4:
        rows = record.take(np.sort(order[: reach[order].searchsorted(reach[order[int(count)]], "right")]))
        if len(np.unique(rows[dynamics.time])) < 4:
            break
        found.append(rows.sample(_MOST_ROWS))
        count /= _GROWTH
    return found[::-1]

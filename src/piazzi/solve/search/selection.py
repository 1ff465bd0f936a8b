"""Choose the optimum to report, and say if another fits nearly as well."""

from __future__ import annotations

import math

from piazzi.errors import FitError
from piazzi.model.parameters import Names
from piazzi.solve.acceptance import faint
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.optimum import Coordinates, Finding, Optimum
from piazzi.solve.search.canonical import Typical
from piazzi.solve.search.minima import chi_square
from piazzi.solve.search.runaway import examine

_RIVAL = 3.84  # χ² with one degree of freedom, at 95%.


def chance_gain(count: int) -> float:
    """The χ² by which another form of a model may beat the true one in so many rows."""
    return 2 + 2 * math.log(count)


def select_optimum(objective: Objective, minima: list[Minimum], size: float, typical: Typical, own: Names) -> Optimum:
    """The best true optimum. One that runs away is passed over only if it fits no better than chance allows."""
    failure: FitError | None = None
    for rank, candidate in enumerate(minima):
        if failure is not None and chi_square(objective, candidate, minima[0]) > chance_gain(objective.rows.count):
            break
        try:
            minimum, optimum = examine(objective, candidate, size, typical, own)
        except FitError as error:
            failure = failure or error
            continue
        if failure is not None:
            message = f"This is the best finite optimum, but a limit of the model fits slightly better. {failure.cause}"
            rival: Finding | None = Finding("rival_optimum", message)
        else:
            rival = _rival(objective, minimum, optimum.working, minima[rank + 1 :], size)
        return optimum._replace(findings=(*optimum.findings, rival)) if rival else optimum
    assert failure is not None
    raise failure


def _rival(objective: Objective, best: Minimum, at: Coordinates, others: list[Minimum], size: float) -> Finding | None:
    """Another optimum that fits nearly as well, yet lies outside the intervals of the best."""
    sigma = abs(best.factor[-1, -1]) / math.sqrt(max(objective.rows.count - len(at.free), 1))
    for other in others[:2]:
        if at.null is not None or not other.converged or not 0 < chi_square(objective, other, best) < _RIVAL:
            continue
        there = covariance_at(objective, other)
        values = there.working.values
        apart = [n for n, s in zip(at.free, at.norms, strict=True) if abs(values[n] - at.values[n]) > 3 * sigma * s]
        if apart and there.working.null is None and not faint(objective, there, size):
            place = ", ".join(f"{name} = {values[name]:.5g}" for name in apart)
            message = (
                f"Another optimum, with {place}, fits nearly as well: {other.cost:.5g} against "
                f"{best.cost:.5g}. The data cannot choose, and the standard errors describe only this one."
            )
            return Finding("rival_optimum", message, tuple(apart))
    return None

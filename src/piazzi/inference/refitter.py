"""Refit one model to many responses, by descents from the fit."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from piazzi.formula.model import HIDDEN
from piazzi.inference.readings import noise_of
from piazzi.inference.refits import own_surface
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective
from piazzi.solve.solution import Solution

DRAWN = HIDDEN + "drawn response"

_PRECISION = 5e-3  # Of a refit, in standard errors: far below the scatter of a percentile.
_FAR = 5.0  # Standard errors.


class Refitter(NamedTuple):
    """Each refit has a row of `responses`, and one of `targets` for the right side of the penalty."""

    problem: Problem  # Its left side is the column DRAWN.
    solution: Solution
    objective: Objective

    def estimates(self, responses: Floats, targets: Floats, starts: Floats) -> Floats:
        """The best of the descents from `starts`, of which the fit is first. A runaway parameter is infinite."""
        objective, tolerance = self.objective, _PRECISION / math.sqrt(self.solution.nobs)
        points = np.tile(starts[0], (len(responses), 1))
        outcomes = self._descend(responses, targets, points, 50, tolerance)
        for start in starts[1:]:
            others = np.tile(start, (len(responses), 1))
            rivals = self._descend(responses, targets, others, 50, tolerance)
            better = rivals[:, COST] < outcomes[:, COST]
            points[better], outcomes[better] = others[better], rivals[better]

        errors = np.array([self.solution.stderr[name] for name in objective.layout.free])
        far = np.abs(points - starts[0])[:, : len(errors)] > _FAR * errors
        doubtful = np.flatnonzero(~objective.converged(outcomes.T) | far.any(axis=1))
        if len(doubtful):
            points[doubtful] = self._followed_up(
                responses[doubtful], targets[doubtful], points[doubtful], starts[0], errors
            )
        points[~np.isfinite(outcomes[:, COST])] = math.nan
        return points

    def _followed_up(
        self, responses: Floats, targets: Floats, points: Floats, origin: Floats, errors: Floats
    ) -> Floats:
        """Descend much further. A refit has run away if it does not settle, or if the curve no longer feels it."""
        p = len(errors)
        factors, first = np.empty((len(points), p + 1, p + 1)), self.objective.measured(origin).factor
        outcomes = self._descend(responses, targets, points, 300, 1e-10, factors)
        moved = points[:, :p] - origin[:p]
        felt, at_first = np.abs(factors.diagonal(axis1=1, axis2=2)[:, :p]), np.abs(first.diagonal()[:p])
        numb = (felt < 1e-6 * at_first) & np.isfinite(errors)
        unsettled = ~self.objective.converged(outcomes.T) | numb.any(axis=1)
        away = unsettled[:, None] & (np.abs(moved) > _FAR * errors)
        points[:, :p][away] = np.copysign(math.inf, moved[away])
        return points

    def _descend(
        self, responses: Floats, targets: Floats, points: Floats, limit: int, tolerance: float,
        factors: Floats | None = None,
    ) -> Floats:  # fmt: skip
        objective, rows = self.objective, self.problem.rows
        assert isinstance(rows, Rows)
        by_vertices = noise_of(self.problem.settings) in ("laplace", "quantile")
        if objective.blackbox is None and objective.penalty is None and not by_vertices:
            table = rows.table.copy()
            table[rows.names.index(DRAWN)] = responses.ctypes.data, *responses.strides[::-1]
            return objective.minimise_each(
                points, limit, tolerance, factors=factors, batch=(table, np.array([[0, rows.count]]))
            )
        outcomes = np.empty((len(points), 4))
        for k, response in enumerate(responses):
            own = objective._replace(rows=rows.with_columns({DRAWN: response}))
            if by_vertices:
                own = own_surface(self.problem._replace(rows=own.rows), self.solution) or own
            elif objective.penalty is not None:
                own = own._replace(penalty=np.column_stack([objective.penalty[:, :-1], targets[k]]))
            factor = None if factors is None else factors[k : k + 1]
            outcomes[k] = own.minimise_each(points[k : k + 1], limit, tolerance, factors=factor)[0]
        return outcomes

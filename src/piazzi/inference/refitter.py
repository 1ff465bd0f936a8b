"""Refit one model to many responses, by descents from the fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.data.curves import Curves
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.solve.objective import Objective
from piazzi.solve.solution import Solution

_PRECISION = 5e-3  # Of a refit, in standard errors: far below the scatter of a percentile.
_FAR = 5.0  # Standard errors.


class Refitter(NamedTuple):
    """Each refit has its own rows among `curves`, and a row of `targets` for the right side of the penalty."""

    solution: Solution
    objective: Objective

    def estimates(self, curves: Curves, targets: Floats, starts: Floats) -> Floats:
        """The best of the descents from `starts`, of which the fit is first. A runaway parameter is infinite."""
        objective, tolerance = self.objective, _PRECISION / math.sqrt(self.solution.nobs)
        points = np.tile(starts[0], (len(curves), 1))
        outcomes = self._descend(curves, targets, points, 50, tolerance)
        for start in starts[1:]:
            others = np.tile(start, (len(curves), 1))
            rivals = self._descend(curves, targets, others, 50, tolerance)
            better = rivals[:, COST] < outcomes[:, COST]
            points[better], outcomes[better] = others[better], rivals[better]

        errors = np.array([self.solution.stderr[name] for name in objective.layout.free])
        far = np.abs(points - starts[0])[:, : len(errors)] > _FAR * errors
        doubtful = np.flatnonzero(~objective.converged(outcomes.T) | far.any(axis=1))
        if len(doubtful):
            points[doubtful] = self._followed_up(
                curves.select(doubtful), targets[doubtful], points[doubtful], starts[0], errors
            )
        points[~np.isfinite(outcomes[:, COST])] = math.nan
        return points

    def _followed_up(self, curves: Curves, targets: Floats, points: Floats, origin: Floats, errors: Floats) -> Floats:
        """Descend much further. A refit has run away if it does not settle, or if the curve no longer feels it."""
        p = len(errors)
        factors, first = np.empty((len(points), p + 1, p + 1)), self.objective.measured(origin).factor
        outcomes = self._descend(curves, targets, points, 300, 1e-10, factors)
        moved = points[:, :p] - origin[:p]
        felt, at_first = np.abs(factors.diagonal(axis1=1, axis2=2)[:, :p]), np.abs(first.diagonal()[:p])
        numb = (felt < 1e-6 * at_first) & np.isfinite(errors)
        unsettled = ~self.objective.converged(outcomes.T) | numb.any(axis=1)
        away = unsettled[:, None] & (np.abs(moved) > _FAR * errors)
        points[:, :p][away] = np.copysign(math.inf, moved[away])
        return points

    def _descend(
        self, curves: Curves, targets: Floats, points: Floats, limit: int, tolerance: float,
        factors: Floats | None = None,
    ) -> Floats:  # fmt: skip
        objective = self.objective
        if objective.penalty is None:
            return objective.minimise_each(points, limit, tolerance, None, factors, curves)
        outcomes = np.empty((len(points), 4))
        for k, target in enumerate(targets):
            own = replace(objective, rows=curves.rows(k), penalty=np.column_stack([objective.penalty[:, :-1], target]))
            outcomes[k] = own.minimise_each(
                points[k : k + 1], limit, tolerance, None, factors if factors is None else factors[k : k + 1]
            )
        return outcomes

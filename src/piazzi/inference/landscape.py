"""The objective over one or two parameters, with the others refitted, and a descent across it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError, FormulaError
from piazzi.inference.goodness import has_scatter
from piazzi.inference.profile import require_one_cutoff
from piazzi.inference.refits import is_quadratic
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.objective import CompiledObjective, Objective
from piazzi.solve.solution import Solution

_BUDGET = 2e8  # Places × rows × parameters.
_SETTLED = 1e-3  # Of a standard error: a path ends once its steps are this short.


class Landscape(NamedTuple):
    problem: Estimation
    solution: Solution
    objective: Objective
    names: list[str]
    slots: list[int]
    origin: Floats
    floor: float
    unit: float  # A rise of this much is one standard error.
    cov: Floats  # Of every free parameter with each of those shown, (free, shown).

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.cov[self.slots].diagonal())

    def rises(self, places: Floats, exact: bool) -> Floats:
        """The objective above its floor, in units, at these values of the shown parameters. Others are refitted."""
        offsets, errors = places - self.origin[self.slots], self.errors
        pulls = offsets / errors @ np.linalg.pinv(self.cov[self.slots] / np.outer(errors, errors), 1e-15) / errors
        if not exact:
            return (pulls * offsets).sum(axis=1)
        objective, free = self.objective, len(self.cov)
        boxes = objective.box.repeat(len(places), axis=0)
        boxes[:, :, self.slots] = places[:, None]
        lowest = np.full(len(places), np.inf)
        for lean in (1.0, 0.0) if free > len(self.slots) else (0.0,):  # Along the profile, and from the optimum.
            points = np.tile(self.origin, (len(places), 1))
            points[:, :free] += lean * pulls @ self.cov.T
            objective.clip(points)[:, self.slots] = places
            lowest = np.fmin(
                lowest, objective.minimise_each(points, 30 * (free > len(self.slots)), 1e-3, boxes)[:, COST]
            )
        return np.clip((lowest - self.floor) / self.unit, 0, 1e12)

    def affordable(self) -> int:
        """How many places the objective itself can be evaluated at, in about a second."""
        objective, problem = self.objective, self.problem
        if is_quadratic(problem):
            return 0
        refits = 1 if len(self.cov) == len(self.slots) else 10 if isinstance(objective, CompiledObjective) else 40
        return int(_BUDGET / refits / ((problem.rows.count + (100 if objective.compiled else 5000)) * len(self.cov)))

    def path(self, given: Mapping[str, float], reach: Floats) -> Floats:
        """The shown parameters along a descent from the `given` values; the rest start up to `reach` away."""
        objective, slots = self.objective, self.slots
        steps = {name: self.solution.user.values[name] for name in objective.layout.jumps}  # No slope leads to these.
        for share in (0.85, 0.4, 0.15, 0.0):  # A made-up start must lie where the model is defined.
            start = self.origin.copy()
            start[slots] += share * reach * [1, -0.2 if self.cov[slots[0], -1] > 0 else 0.2][: len(reach)]
            start = objective.point(objective.named(start) | steps | dict(given))
            if objective.measured(start).cost < math.inf:
                break
        else:
            raise FormulaError("The objective is not finite at the start.", "Give other values in `start`.")
        places: list[Floats] = []
        for point in self.problem.noise.path(self.problem, objective, start):
            if len(places) > 1 and (np.abs(point[slots] - places[-1]) < _SETTLED * self.errors).all():
                break
            places.append(point[slots])
        return np.array(places)


def landscape_of(problem: Estimation, solution: Solution, names: list[str]) -> Landscape:
    require_one_cutoff(solution)
    if (objective := problem.noise.objective(problem, solution)) is None:
        cause = "The objective cannot be mapped for a fit that is exact in most rows, and so has no scale."
        raise FitError(cause, 'Use kind="fit".')
    free, at, origin = objective.layout.free, solution.user, objective.point(solution.user.values)
    floor = objective.measured(origin).cost
    # An exact fit has no scatter to set the view by, so a hundredth of the response's spread stands in.
    scale = solution.scale if has_scatter(solution) else 0.01 * math.sqrt(solution.tss) or 1.0
    root = np.zeros((len(free), at.root.shape[1]))
    root[[free.index(name) for name in at.free]] = scale * at.root
    slots = [free.index(name) for name in names]
    cov = root @ root[slots].T
    for k, slot in enumerate(slots):
        if not cov[slot, k] > 0:  # At a bound or a step.
            cov[slot, k] = (0.1 * abs(origin[slot]) or 0.1) ** 2
    return Landscape(problem, solution, objective, names, slots, origin, floor, scale**2, cov)

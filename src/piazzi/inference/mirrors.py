"""Keep refits away from the mirror image of a fit, in which the same curve has other labels."""

from __future__ import annotations

from dataclasses import replace

from piazzi.kernels.levenberg_marquardt import COST
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.search.symmetries import symmetries_of
from piazzi.solve.solution import Solution

_SURE = 10  # Standard errors from zero, beyond which no refit changes a sign.


def without_mirrors(
    problem: Estimation, solution: Solution, objective: Objective, here: Minimum
) -> tuple[Estimation, Objective]:
    """With a bound at zero on each rate or width whose sign is only a label: turned round, it fits just as well."""
    layout, bounds, stderr = objective.layout, dict(problem.parameters.bounds), solution.stderr
    rates = symmetries_of(objective.loss.curve, layout.free[: layout.linear], layout.nonlinear).rates
    for name in rates:
        j, (low, high) = layout.free.index(name), bounds.get(name, UNBOUNDED)
        value = float(here.values[j])
        if abs(value) > _SURE * stderr[name] or not (value and low < -value < high):
            continue
        turned, box = here.values[None].copy(), objective.box.copy()
        turned[0, j] = box[0, :, j] = -value
        rise = objective.minimise_each(turned, objective.patience, 1e-8, box)[0, COST] - here.cost
        expected = min(1.0, (value / stderr[name]) ** 2) if stderr[name] > 0 else 1.0  # Without a mirror, at least.
        if abs(rise) < 1e-4 * expected * solution.scale**2:
            bounds[name] = (0.0, high) if value > 0 else (low, 0.0)
    if bounds == problem.parameters.bounds:
        return problem, objective
    return problem.with_parameters(bounds=bounds), replace(objective, box=layout.box(bounds))

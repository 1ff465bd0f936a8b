"""Where an equation's mean reaches an end of its family's range: at a limit, or with finite parameters."""

from __future__ import annotations

import numpy as np

from piazzi.formula.names import listed
from piazzi.solve.curvature import Curvature, curvature_at
from piazzi.solve.likelihood.separation import (
    Separation,
    design_factor,
    is_certain,
    rests_on_doubtful_rows,
    separation_error,
)
from piazzi.solve.problem import Problem
from piazzi.solve.solution import Finding
from piazzi.solve.surface import Minimum, Surface
from piazzi.solve.tally import totals

_NEAR = 1e-6  # An expected count.


def refuse_separated(problem: Problem, surface: Surface, minimum: Minimum, suspected: bool) -> None:
    """Raise if the fit is certain of every row or, when `suspected`, if some parameter rests on certain rows alone."""
    model, layout, point = problem.model, surface.layout, minimum.values
    if problem.settings.family == "gamma" or surface.penalty is not None:
        return
    doubtful = 1 - is_certain(problem, model.curve, _NEAR)
    nodes = [doubtful, doubtful * model.curve, doubtful * model.curve * model.curve]
    count, total, squares = totals(model, problem.rows, nodes, surface.named(point))
    if count == problem.rows.count or np.isin(point[: len(layout.free)], surface.box).any():
        return
    only_ties = count * squares - total * total <= 1e-12 * total * total  # On the step itself.
    if count == 0 or (suspected and (only_ties or not rests_on_doubtful_rows(problem, surface, point, model.curve))):
        raise separation_error(problem, model.curve, Separation(layout.free, problem.rows.count - round(count)), False)


def parameters_at_edge(problem: Problem, surface: Surface, minimum: Minimum) -> tuple[str, ...]:
    """Those that could take the mean out of its range, at once, in a row where it is all but out."""
    objective, point = surface.objective, minimum.values
    near, plain = is_certain(problem, problem.model.curve, _NEAR), surface._replace(penalty=None)
    at_edge, everywhere, steepness, usual = (
        np.linalg.norm(design_factor(plain, point, weight), axis=0)
        for weight in (near * objective.weight, objective.weight, near, near**0)
    )
    # In the tail of a peak or a sigmoid the mean is as near the edge, but its slopes vanish with it.
    chosen = (at_edge > 0.9 * everywhere) & (steepness > 1e-4 * usual) & (at_edge * np.abs(point).max(initial=1.0) > 1)
    lower, upper = surface.box[0]
    chosen &= (lower < point[: len(lower)]) & (point[: len(lower)] < upper)
    return tuple(name for name, edge in zip(surface.layout.free, chosen, strict=True) if edge)


def held_at_edge(surface: Surface, minimum: Minimum, edge: tuple[str, ...]) -> tuple[Minimum, Curvature]:
    """The minimum with these parameters held where the edge stopped them, and its curvature."""
    box = surface.box.copy()
    for j in map(surface.layout.free.index, edge):
        box[0, :, j] = minimum.values[j]
    polished = surface.minimum(minimum.values, box=box)
    minimum = polished if polished.converged else minimum
    found, pinned, findings = curvature_at(surface._replace(box=box), minimum)
    findings = tuple(finding for finding in findings if finding.names[0] not in edge)
    if not edge:
        return minimum, Curvature(found, pinned, findings)
    message = (
        f"The mean reaches the end of its range in some rows, which holds {listed(edge)} as a bound would. "
        "The estimates stand, but the usual standard errors do not apply there. Profile intervals hold."
    )
    return minimum, Curvature(found, pinned, (*findings, Finding("at_edge", message, edge)))

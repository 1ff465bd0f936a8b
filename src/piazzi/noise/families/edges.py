"""Where an equation's mean reaches an end of its family's range: at a limit, or with finite parameters."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from piazzi.formula.names import listed
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.noise.families.distributions import Distribution
from piazzi.noise.families.separation import (
    Separation,
    design_factor,
    is_certain,
    rests_on_doubtful_rows,
    separation_error,
)
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.optimum import Finding, Optimum

_NEAR = 1e-6  # An expected count.


def refuse_separated(
    family: Distribution, problem: Problem, objective: Objective, minimum: Minimum, suspected: bool
) -> None:
    """Raise if the fit is certain of every row or, when `suspected`, if some parameter rests on certain rows alone."""
    model, layout, point = problem.model, objective.layout, minimum.values
    if not family.discrete or objective.penalty is not None:
        return
    doubtful = 1 - is_certain(family, problem, model.curve, _NEAR)
    nodes = [doubtful, doubtful * model.curve, doubtful * model.curve * model.curve]
    count, total, squares = totals(problem, nodes, objective.named(point))
    if count == problem.rows.count or np.isin(point[: len(layout.free)], objective.box).any():
        return
    only_ties = count * squares - total * total <= 1e-12 * total * total  # On the step itself.
    certain = is_certain(family, problem, model.curve)
    if count == 0 or (suspected and (only_ties or not rests_on_doubtful_rows(problem, objective, point, certain))):
        raise separation_error(family, problem, Separation(layout.free, problem.rows.count - round(count)), False)


def parameters_at_edge(
    family: Distribution, problem: Problem, objective: Objective, minimum: Minimum
) -> tuple[str, ...]:
    """Those that could take the mean out of its range, at once, in a row where it is all but out."""
    loss, point = objective.loss, minimum.values
    near, plain = is_certain(family, problem, problem.model.curve, _NEAR), replace(objective, penalty=None)
    at_edge, everywhere, steepness, usual = (
        np.linalg.norm(design_factor(plain, point, weight), axis=0)
        for weight in (near * loss.weight, loss.weight, near, near**0)
    )
    # In the tail of a peak or a sigmoid the mean is as near the edge, but its slopes vanish with it.
    chosen = (at_edge > 0.9 * everywhere) & (steepness > 1e-4 * usual) & (at_edge * np.abs(point).max(initial=1.0) > 1)
    lower, upper = objective.box[0]
    chosen &= (lower < point[: len(lower)]) & (point[: len(lower)] < upper)
    return tuple(name for name, edge in zip(objective.layout.free, chosen, strict=True) if edge)


def held_at_edge(objective: Objective, minimum: Minimum, edge: tuple[str, ...]) -> Optimum:
    """The optimum with these parameters held where the edge stopped them."""
    box = objective.box.copy()
    for j in map(objective.layout.free.index, edge):
        box[0, :, j] = minimum.values[j]
    polished = objective.minimise(minimum.values, box=box)
    optimum = covariance_at(replace(objective, box=box), polished if polished.converged else minimum)
    findings = tuple(finding for finding in optimum.findings if finding.names[0] not in edge)
    message = (
        f"The mean reaches the end of its range in some rows, which holds {listed(edge)} as a bound would. "
        "The estimates stand, but the usual standard errors do not apply there. Profile intervals hold."
    )
    return optimum._replace(findings=(*findings, Finding("at_edge", message, edge)) if edge else findings)

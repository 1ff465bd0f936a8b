"""A wave that is dense enough passes near any points, so its distances have no least sum. The ordinary fit has one."""

from __future__ import annotations

from dataclasses import replace

from piazzi.data.cleaning import Weights
from piazzi.formula.graph import ONE, ZERO, column, columns_in, walk
from piazzi.formula.inverse import solve_for
from piazzi.formula.operators import PERIODIC
from piazzi.model.evaluator import TAPE
from piazzi.model.problem import Problem


def ordinary_problem(problem: Problem) -> Problem | None:
    """For a curve through points with a fitted wave in it: the fit of one coordinate, with the others exact."""
    system = problem.model.own_system
    if not (system and (surface := system.surface)):
        return None
    waves = [node for node in walk([surface.equation]) if node.op in PERIODIC and node.has_parameters]
    if {*columns_in(*waves)}.isdisjoint(surface.coordinates):
        return None
    for name, unit in zip(surface.coordinates, surface.units, strict=True):
        if right := solve_for(surface.equation, column(name), ZERO, False):
            model = replace(problem.model, left=column(name), right=right, system=None)
            weights = None if unit is ONE else Weights("sigma", unit, "")
            return replace(problem, model=model, evaluator=TAPE, weights=weights)
    return None

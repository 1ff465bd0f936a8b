"""The objective whose minimum a fit is, for the solvers and for all that refits or profiles it."""

from __future__ import annotations

from piazzi.formula.graph import Node
from piazzi.formula.model import restated
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS, deviance_loss, linear_predictor
from piazzi.solve.least_squares import is_linear
from piazzi.solve.objective import Loss, Objective, objective_of, squares
from piazzi.solve.penalty import penalty_rows
from piazzi.solve.solution import Solution


def link_of(problem: Problem) -> str:
    """An equation gives the mean itself; a ~ formula gives it through the family's link."""
    return LINKS.get(problem.settings.family, "identity") if problem.model.kind == "regression" else "identity"


def convex_predictor(problem: Problem) -> Node | None:
    """The link of the mean, if that is linear: in a ~ formula, or in an equation that spells the link out."""
    model = problem.model
    if model.kind == "regression":
        return model.curve
    inner = linear_predictor(model.curve, LINKS[problem.settings.family])
    return inner if inner is not None and is_linear(restated(model, model.left, inner), problem.free) else None


def objective_for(problem: Problem) -> Loss:
    """The RSS or the deviance. Its `curve` is the model's right side."""
    model, family = problem.model, problem.settings.family
    if family not in LINKS:
        return squares(model.left, model.curve, problem.root_weight)
    return deviance_loss(family, link_of(problem), model.left, model.curve, problem.root_weight)


def surface_for(problem: Problem, solution: Solution | None = None) -> Objective:
    """RSS or deviance, plus any penalty, in the user's parameters.

    Divided by `solution.scale`², it is -2·log posterior up to a constant. Priors are weighed against
    the data by that scale, which is taken as 1 without a solution.
    """
    if problem.settings.firth:
        from piazzi.noise.families.firth import firth_surface

        return firth_surface(problem, convex_predictor(problem) or problem.model.curve)
    objective = objective_of(problem, objective_for(problem))
    if problem.settings.prior or problem.settings.ridge:
        scale = 1.0 if solution is None else solution.scale
        return objective._replace(penalty=penalty_rows(problem, objective.layout.free, scale))
    return objective

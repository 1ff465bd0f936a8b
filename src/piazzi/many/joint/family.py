"""Joint binomial, Poisson and gamma fits."""

from __future__ import annotations

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import ONE, Node
from piazzi.many.families import family_surfaces
from piazzi.many.joint.elimination import Elimination
from piazzi.many.joint.optimum import Solver
from piazzi.many.joint.posing import Joint
from piazzi.many.joint.uncertainty import Uncertainty
from piazzi.solve.baseline import Baseline
from piazzi.solve.curvature import pseudo_inverse_root
from piazzi.solve.likelihood import fitting
from piazzi.solve.likelihood.families import deviance_objective, through_link
from piazzi.solve.likelihood.gram_surface import Misfit
from piazzi.solve.likelihood.objective import link_of
from piazzi.solve.likelihood.ranges import check_range, refuse_bare_proportions
from piazzi.solve.likelihood.separation import is_certain
from piazzi.solve.optimum import Optimum
from piazzi.solve.problem import Problem
from piazzi.solve.solution import Solution
from piazzi.solve.surface import squares
from piazzi.solve.tally import totals

# Parameters. With more, the test for a pattern does not allow for them: that costs their cube, and only adds power.
_MOST_PROJECTED = 200


def fit_family_jointly(joint: Joint, baseline: Baseline) -> Solution:
    pooled, whole, settings = joint.pooled, joint.whole, joint.pooled.settings
    check_range(pooled)
    response = fitting.response_of(pooled)
    if settings.family == "binomial" and response.between and pooled.spread is None and not settings.dispersion:
        refuse_bare_proportions(pooled)

    surface, scout, mean = family_surfaces(pooled)
    solver = Solver(joint, surface.objective, baseline)
    minimum = solver.convex(scout.objective) if scout.layout.linear == len(pooled.free) else solver.nonlinear()
    if settings.family != "gamma":
        _refuse_separation(pooled, solver.groups, mean)
    found = Uncertainty(joint, solver.groups, minimum)
    at, link = found.coordinates(whole.model.curve, {}), link_of(whole)
    optimum = Optimum(
        at, at, found.pinned, tuple(found.findings), minimum.history, at.root.shape[1] + len(found.pinned)
    )

    objective = deviance_objective(settings.family, link, whole.model.left, at.curve, whole.root_weight)
    mean = through_link(at.curve, link)
    nodes = fitting.misfit_graphs(settings.family, whole.model.left, mean, objective, fitting.prior_weight(whole))
    sums = totals(whole.model, whole.rows, nodes, at.values)
    if len(at.free) > _MOST_PROJECTED:
        optimum = optimum._replace(working=at._replace(free=(), root=np.empty((0, 0))))
    fitted = fitting.Fitted(optimum, objective, mean, Misfit(*sums), whole.rows.count - optimum.effective)
    solution = fitting.family_solution(
        whole, baseline, response, fitted, *fitting.needs_estimate(whole, response, fitted)
    )
    return solution._replace(working=at)


def _refuse_separation(problem: Problem, groups: Elimination, mean: Node) -> None:
    """The rows that are left in doubt must determine all that the design does."""

    def rank(weight: Node) -> int:
        design = groups.whole._replace(objective=squares(problem.model.left, groups.inner.objective.curve, weight))
        factor, own = groups.eliminate(groups.points, groups.factors(groups.points, design))
        low, high = groups.shared_box[0]
        values = np.array(list(groups.shared.values()))
        moving = factor[:, :-1][:, (low < values) & (values < high)]
        return own + pseudo_inverse_root(moving, 1e-9)[0].shape[1]

    if rank(1 - is_certain(problem, mean)) < rank(ONE):
        raise FitError(
            "There is no finite optimum: the predictors and the groups separate the response.",
            "Share more parameters, leave out the groups with only one outcome, or give `prior` or `ridge`.",
        )

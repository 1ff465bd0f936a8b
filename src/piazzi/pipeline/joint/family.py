"""Joint binomial, Poisson and gamma fits."""

from __future__ import annotations

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import ONE, Node
from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.noise.families import fitting
from piazzi.noise.families.families import deviance_loss, mean_of
from piazzi.noise.families.objective import link_of
from piazzi.noise.families.ranges import check_range, refuse_bare_proportions
from piazzi.noise.families.separation import is_certain
from piazzi.pipeline.batch.families import family_surfaces
from piazzi.pipeline.joint.covariance import JointCovariance
from piazzi.pipeline.joint.problem import Joint
from piazzi.pipeline.joint.schur import Schur
from piazzi.pipeline.joint.solver import JointSolver
from piazzi.solve.covariance import pseudo_inverse_root
from piazzi.solve.gram_objective import Misfit
from piazzi.solve.objective import squares
from piazzi.solve.optimum import Optimum
from piazzi.solve.solution import Solution

# Parameters. With more, the test for a pattern does not allow for them: that costs their cube, and only adds power.
_MOST_PROJECTED = 200


def fit_family_jointly(joint: Joint, baseline: Baseline) -> Solution:
    pooled, whole, settings = joint.pooled, joint.whole, joint.pooled.settings
    check_range(pooled)
    response = fitting.response_of(pooled)
    if settings.family == "binomial" and response.between and pooled.weights is None and not settings.dispersion:
        refuse_bare_proportions(pooled)

    objective, scout, mean = family_surfaces(pooled)
    solver = JointSolver(joint, objective.loss, baseline)
    minimum = solver.convex(scout.loss) if scout.layout.linear == len(pooled.free) else solver.nonlinear()
    if settings.family != "gamma":
        _refuse_separation(pooled, solver.groups, mean)
    found = JointCovariance(joint, solver.groups, minimum)
    at, link = found.coordinates(whole.model.curve, {}), link_of(whole)
    optimum = Optimum(
        at, at, found.pinned, tuple(found.findings), minimum.history, at.root.shape[1] + len(found.pinned)
    )

    loss = deviance_loss(settings.family, link, whole.model.left, at.curve, whole.root_weight)
    mean = mean_of(at.curve, link)
    nodes = fitting.misfit_graphs(settings.family, whole.model.left, mean, loss, fitting.prior_weight(whole))
    sums = totals(whole.model, whole.rows, nodes, at.values)
    if len(at.free) > _MOST_PROJECTED:
        optimum = optimum._replace(working=at._replace(free=(), root=np.empty((0, 0))))
    fitted = fitting.Fitted(optimum, loss, mean, Misfit(*sums), whole.rows.count - optimum.effective)
    solution = fitting.family_solution(
        whole, baseline, response, fitted, *fitting.needs_estimate(whole, response, fitted)
    )
    return solution._replace(working=at)


def _refuse_separation(problem: Problem, groups: Schur, mean: Node) -> None:
    """The rows that are left in doubt must determine all that the design does."""

    def rank(weight: Node) -> int:
        design = groups.whole._replace(loss=squares(problem.model.left, groups.inner.loss.curve, weight))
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

"""One fit to several groups, with some parameters in common. Its cost grows linearly with the number of groups."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from piazzi.errors import FitError, FormulaError
from piazzi.formula.calculus import linear_parameters
from piazzi.formula.graph import ONE, ZERO, Node
from piazzi.formula.model import JointModel, Model
from piazzi.formula.peaks import names_by_role
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.centring import centre
from piazzi.model.loss import Loss, squares
from piazzi.model.parameters import Names, require_known
from piazzi.pipeline.estimation import NORMAL, Estimation, Solved, estimate
from piazzi.pipeline.joint.acceptance import short_optimum
from piazzi.pipeline.joint.covariance import JointCovariance
from piazzi.pipeline.joint.model import joint_model, split_rows
from piazzi.pipeline.joint.problem import Joint, common_parameters, parameters_by_group
from piazzi.pipeline.joint.schur import Schur
from piazzi.pipeline.joint.solver import JointSolver, refuse_unbounded
from piazzi.pipeline.meaning import refuse_log_doses
from piazzi.records import changed
from piazzi.solve.covariance import pseudo_inverse_root
from piazzi.solve.optimum import Optimum
from piazzi.solve.solution import Solution

_MOST_SIDE_BY_SIDE = 500  # Parameters, for the options whose solvers cannot eliminate a group at a time.


def fit_joint(problem: Estimation, groups: Names, shared: str | Iterable[str] | None) -> Solved:
    """The problem with every group's parameters, and its solution. A fixed parameter is common to all groups."""
    model, given, evaluator = problem.model, problem.parameters, problem.evaluator
    refuse_log_doses(problem)
    common = _shared_names(shared, model)
    own = tuple(name for name in model.parameters if name not in common and name not in given.fixed)
    found, curves = split_rows(problem, groups)
    # Coupled rows are evaluated a group at a time, even if every parameter is shared.
    expanded = joint_model(model, found, own) if own or evaluator.needs_groups else model
    if {*given.mentioned} <= {*model.parameters}:  # No group's copy is named, so one check serves for all.
        common_only = given.checked(model.parameters)
        copies = parameters_by_group(common_only, found, own)
    else:
        copies = parameters_by_group(given, found, own).checked(expanded.parameters)
        common_only = common_parameters(given, model.parameters).checked(model.parameters)
    whole = changed(problem, model=expanded, parameters=copies, evaluator=evaluator.by_group(found, own))
    whole.evaluator.check_sharing()
    if not own:
        return estimate(whole)
    pooled = changed(problem, parameters=common_only, evaluator=evaluator.by_group(found, ()))
    joint = Joint(pooled, whole, found, curves, own, tuple(name for name in pooled.free if name not in own))
    if not whole.is_additive:
        return whole, _side_by_side(joint)
    whole.require_rows(len(whole.free))
    baseline = baseline_of(pooled)
    pooled.noise.validate(pooled)
    return whole, whole.noise.solution(whole, _optimum(joint, baseline), baseline)


def can_eliminate(whole: Estimation) -> bool:
    """Whether `refit_joint` serves this problem."""
    model = whole.model
    return isinstance(model, JointModel) and model.pooled is not None and whole.is_additive and whole.evaluator.compiled


def refit_joint(whole: Estimation) -> Solved:
    """Fit a joint problem again, a group at a time. Its rows must still have every group."""
    model = whole.model
    assert isinstance(model, JointModel) and model.pooled is not None
    shared = set(model.parameters).intersection(model.pooled.parameters)
    return fit_joint(replace(whole, model=model.pooled), model.by, shared)


def _shared_names(shared: str | Iterable[str] | None, model: Model) -> tuple[str, ...]:
    if not (shared is None or isinstance(shared, Iterable)):
        raise FormulaError(f"shared is {shared!r}.", 'List the parameters that the groups have in common: ["K"].')
    names = () if shared is None else (shared,) if isinstance(shared, str) else tuple(shared)
    roles = names_by_role(model)
    names = tuple(each for name in names for each in roles.get(str(name), [name]))
    require_known("shared", names, model.parameters)
    return names


def _optimum(joint: Joint, baseline: Baseline) -> Optimum:
    pooled = joint.pooled
    loss, pilot = pooled.noise.losses(pooled)
    linear = linear_parameters(pilot.curve, pooled.free) == pooled.free
    if linear and loss == pilot:
        return _linear(joint)
    if loss == pilot and (short := short_optimum(joint, baseline)):
        return short
    solver = JointSolver(joint, loss, baseline)
    minimum = solver.convex(pilot) if linear else solver.nonlinear()
    if (certainty := pooled.noise.certainty(pooled, pooled.model.curve)) is not ZERO:
        _refuse_separation(solver.groups, certainty)
    return JointCovariance(joint, solver.groups, minimum).optimum({})


def _linear(joint: Joint) -> Optimum:
    """In centred predictors, unless that would make a shared parameter depend on a group's own."""
    pooled, given, free = joint.pooled, joint.whole.parameters, joint.own + joint.shared
    centring = centre(pooled.model.curve, free)
    mixes = any(higher < len(joint.own) <= lower for lower, higher, _ in centring.steps.tolist())
    if mixes or given.bounds or len(given.fixed) > len(pooled.parameters.fixed):
        centring = centre(pooled.model.curve, free, False)
    centres = {
        name: float(joint.curves.columns[x].mean()) for name, x in zip(centring.centres, centring.columns, strict=True)
    }
    groups = joint.elimination(squares(pooled.model.left, centring.curve, pooled.root_weight), centres)
    groups.restart({}, [{}])
    minimum = groups.minimise()
    refuse_unbounded(joint, groups, minimum)
    optimum = JointCovariance(joint, groups, minimum).optimum(centres, centring if centres else None)
    return optimum._replace(history=(optimum.cost,))


def _refuse_separation(groups: Schur, certainty: Node) -> None:
    """The rows that are left in doubt must determine all that the design does."""

    def rank(weight: Node) -> int:
        design = replace(groups.whole, loss=Loss(groups.inner.loss.curve, ZERO, weight))
        factor, own = groups.eliminate(groups.points, groups.factors(groups.points, design))
        (low, high), values = groups.shared_box[0], np.array(list(groups.shared.values()))
        return own + pseudo_inverse_root(factor[:, :-1][:, (low < values) & (values < high)], 1e-9)[0].shape[1]

    if rank(1 - certainty) < rank(ONE):
        raise FitError(
            "There is no finite optimum: the predictors and the groups separate the response.",
            "Share more parameters, leave out the groups with only one outcome, or give `prior` or `ridge`.",
        )


def _side_by_side(joint: Joint) -> Solution:
    """Robust losses, priors and the like: their own solver takes all the parameters, from the least-squares optimum."""
    whole = joint.whole
    if len(whole.free) > _MOST_SIDE_BY_SIDE:
        raise FormulaError(
            f"The joint fit has {len(whole.free):,} parameters; with these options the limit is {_MOST_SIDE_BY_SIDE}.",
            "Use least squares or the binomial, Poisson or gamma family, without priors, or share more parameters.",
        )
    if not joint.pooled.is_linear:
        if len(joint.curves) > 1:
            whole = replace(whole, own=tuple(name for name in whole.free if name not in joint.shared))
        plain = replace(joint.pooled, noise=NORMAL).with_parameters(prior={}, ridge=None)
        with contextlib.suppress(FitError):  # Least squares may have no optimum where the real objective has one.
            values = _optimum(joint._replace(pooled=plain), baseline_of(whole)).user.values
            whole = whole.with_parameters(start={name: values[name] for name in whole.free})
    return estimate(whole)[1]

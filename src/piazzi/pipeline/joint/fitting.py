"""One fit to several groups, with some parameters in common. Its cost grows linearly with the number of groups."""

from __future__ import annotations

from collections.abc import Iterable

from piazzi.errors import FitError, FormulaError
from piazzi.formula.names import suggest
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.model.centring import centre
from piazzi.model.parameters import Settings, checked
from piazzi.model.problem import Problem
from piazzi.pipeline.batch.fitting import has_plain_objective
from piazzi.pipeline.estimation import solve
from piazzi.pipeline.joint.covariance import JointCovariance
from piazzi.pipeline.joint.model import joint_model, split_rows
from piazzi.pipeline.joint.problem import Joint, common_settings, settings_by_group
from piazzi.pipeline.joint.solver import JointSolver, refuse_unbounded
from piazzi.solve.least_squares import is_linear, require_enough_rows
from piazzi.solve.objective import squares
from piazzi.solve.search.sample import WholeRows
from piazzi.solve.solution import Solution, least_squares_solution

_MOST_SIDE_BY_SIDE = 500  # Parameters, for the options whose solvers cannot eliminate a group at a time.


def fit_joint(
    problem: Problem, groups: tuple[str, ...], shared: str | Iterable[str] | None
) -> tuple[Problem, Solution]:
    """The problem with every group's parameters, and its solution. A fixed parameter is common to all groups."""
    model, given = problem.model, problem.settings
    common = _shared_names(shared, model.parameters)
    own = tuple(name for name in model.parameters if name not in common and name not in given.fixed)
    found, curves = split_rows(problem, groups)
    # A function that looks across rows is called a group at a time, even if every parameter is shared.
    whole_model = joint_model(model, found, own) if own or isinstance(problem.rows, WholeRows) else model
    whole = problem._replace(
        model=whole_model, settings=checked(settings_by_group(given, found, own), whole_model.parameters)
    )
    if not own:
        return whole, solve(whole)
    pooled = problem._replace(settings=checked(common_settings(given, model.parameters), model.parameters))
    joint = Joint(pooled, whole, found, curves, own, tuple(name for name in pooled.free if name not in own))
    if not has_plain_objective(whole):
        return whole, _side_by_side(joint)
    require_enough_rows(whole, len(whole.free))
    if given.family == "normal":
        return whole, _least_squares(joint, baseline_of(pooled))
    from piazzi.pipeline.joint.family import fit_family_jointly

    return whole, fit_family_jointly(joint, baseline_of(pooled))


def _shared_names(shared: str | Iterable[str] | None, parameters: tuple[str, ...]) -> tuple[str, ...]:
    if not (shared is None or isinstance(shared, Iterable)):
        raise FormulaError(f"shared is {shared!r}.", 'List the parameters that the groups have in common: ["K"].')
    names = () if shared is None else (shared,) if isinstance(shared, str) else tuple(shared)
    for name in names:
        if name not in parameters:
            cause = f"shared names {name!r}, which is not a parameter of the model."
            raise FormulaError(cause, suggest(str(name), parameters, "parameters"))
    return names


def _least_squares(joint: Joint, baseline: Baseline) -> Solution:
    if is_linear(joint.pooled.model, joint.pooled.free):
        return _linear(joint, baseline)
    solver = JointSolver(joint, None, baseline)
    minimum = solver.nonlinear()
    found = JointCovariance(joint, solver.groups, minimum)
    at, rss = found.coordinates(joint.whole.model.curve, {}), float(solver.groups.costs.sum())
    return least_squares_solution(
        joint.whole, at, at, rss, baseline, minimum.history, found.pinned, tuple(found.findings)
    )


def _linear(joint: Joint, baseline: Baseline) -> Solution:
    """In centred predictors, unless that would make a shared parameter depend on a group's own."""
    pooled, settings, free = joint.pooled, joint.whole.settings, joint.own + joint.shared
    centred = centre(pooled.model.curve, free)
    mixes = any(higher < len(joint.own) <= lower for lower, higher, _ in centred.steps.tolist())
    if mixes or settings.bounds or len(settings.fixed) > len(pooled.settings.fixed):
        centred = centre(pooled.model.curve, free, False)
    middles = (float(joint.curves.columns[name].mean()) for name in centred.columns)
    hidden = dict(zip(centred.centres, middles, strict=True))
    groups = joint.elimination(squares(pooled.model.left, centred.curve, pooled.root_weight), hidden)
    groups.restart({}, [{}])
    minimum = groups.minimise()
    refuse_unbounded(joint, groups, minimum)
    found = JointCovariance(joint, groups, minimum)
    user = working = found.coordinates(joint.whole.model.curve, hidden, centred if hidden else None)
    if hidden:
        working = found.coordinates(joint.groups.spread(centred.curve, joint.own), hidden)
    rss = float(groups.costs.sum())
    return least_squares_solution(
        joint.whole, user, working, rss, baseline, (rss,), found.pinned, tuple(found.findings)
    )


def _side_by_side(joint: Joint) -> Solution:
    """Robust losses, priors and the like: their own solver takes all the parameters, from the least-squares optimum."""
    whole, given = joint.whole, joint.whole.settings
    if len(whole.free) > _MOST_SIDE_BY_SIDE:
        raise FormulaError(
            f"The joint fit has {len(whole.free):,} parameters; with these options the limit is {_MOST_SIDE_BY_SIDE}.",
            "Use least squares or the binomial, Poisson or gamma family, without priors, or share more parameters.",
        )
    if is_linear(joint.pooled.model, joint.pooled.free):
        return solve(whole)

    def plain(problem: Problem) -> Problem:
        kept = problem.settings
        return problem._replace(settings=Settings(kept.start, kept.bounds, kept.fixed, {}, kept.seed), x_sigmas={})

    try:
        values = _least_squares(
            joint._replace(pooled=plain(joint.pooled), whole=plain(whole)), baseline_of(whole)
        ).user.values
    except FitError:  # Least squares may have no optimum where the real objective has one.
        return solve(whole)
    return solve(whole._replace(settings=given._replace(start={name: values[name] for name in whole.free})))

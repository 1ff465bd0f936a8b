"""Adjusted R², as R and statsmodels define it: against a constant if the model can be one, and otherwise against 0."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from piazzi.errors import PiazziError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import ONE, ZERO, parameter, substitute
from piazzi.formula.model import JointModel
from piazzi.inference.synthetic import synthetic_rows
from piazzi.kernels.rows import SAMPLE, AbsentRows, Source
from piazzi.model.baseline import Baseline, baseline_of
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.linear import gram_key, linear_optimum
from piazzi.solve.solution import Solution

_MOST_SIDE_BY_SIDE = 200  # Parameters of a joint fit.


class Adjusted(NamedTuple):
    """A saved fit leaves its own with its rows' summaries, under this class."""

    r2: float
    about_zero: bool

    @property
    def label(self) -> str:
        return "adjusted R²" + " about 0" * self.about_zero


def adjusted_r2(problem: Estimation, solution: Solution) -> Adjusted:
    if (saved := problem.rows.summaries.get(Adjusted)) is not None:
        return saved
    # With forgetting, the rows count for a fraction that `nobs` has rounded.
    baseline = problem.rows.summaries.get((problem.model.left, problem.root_weight))
    count = baseline.nobs if baseline else solution.nobs
    try:
        about_zero = _lacks_constant(problem)
        total = _squares(problem, solution) if about_zero else solution.tss
    except PiazziError:  # It takes rows that are gone, as with weights in a fit saved by 0.1.0.
        about_zero, total = True, math.nan
    if not (total > 0 and solution.dof > 0):
        return Adjusted(math.nan, about_zero)
    means = 0 if about_zero else len(problem.model.system.outputs) if problem.model.system else 1
    return Adjusted(1 - (solution.rss / solution.dof) / (total / max(count - means, 1)), about_zero)


def _squares(problem: Estimation, solution: Solution) -> float:
    """The weighted sum of squares of the left side. An online fit has it only as the misfit of a curve of zeros."""
    if problem.noise.correlated:
        problem.rows.check_unchanged()
        at = solution.working
        zero = replace(solution, working=at._replace(values=at.values | dict.fromkeys(at.free, 0.0)))
        white = problem.noise.whitened(problem, zero)
        return math.nan if white is None else float(white[-1] @ white[-1])
    size, curve = baseline_of(problem).size, problem.model.curve
    if math.isnan(size) and substitute(curve, dict.fromkeys(map(parameter, problem.free), ZERO)) is ZERO:
        return float(problem.rows.summaries[gram_key(problem)].gram[0, -1, -1])
    return size


def _lacks_constant(problem: Estimation) -> bool:
    """Whether it is linear least squares, and no sum of its terms is constant, as those of a category are."""
    model, free, rows = problem.model, problem.free, problem.rows
    if not ((problem.noise.quadratic or problem.noise.correlated) and free) or model.system:
        return False
    if model.kind == "regression" and any(name.partition("[")[0] == "Intercept" for name in free):
        return False
    if isinstance(model, JointModel) and len(free) > _MOST_SIDE_BY_SIDE:  # Then only its terms can tell.
        terms = problem.coding.terms
        return terms is not None and not any(all(f.startswith("C(") for f in own.factors) for own in terms.effects)
    if not problem.is_linear:
        return False
    basis = jacobian_of(model.curve, free)
    if any(node.op == "constant" for node in basis):
        return False
    combined = sum((parameter(name) * node for name, node in zip(free, basis, strict=True)), ZERO)
    constant = replace(problem.with_sides(ONE, combined), weights=None).with_parameters(fixed={})

    def misses(some: Source) -> bool:
        found = linear_optimum(replace(constant, rows=some), Baseline(0.0, some.count, 0.0, some.count))
        return found is None or found.cost > 1e-22 * some.count

    if not isinstance(rows, AbsentRows):
        return misses(rows.sample(SAMPLE)) or (rows.count > SAMPLE and misses(rows))
    return misses(rows.specimens[0] if rows.specimens else synthetic_rows(problem))

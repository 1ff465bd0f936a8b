"""Binomial, Poisson and gamma fits of many curves. Least squares tries the starts, and the deviance ends them."""

from __future__ import annotations

import math

import numpy as np

from piazzi.formula.graph import ONE, ZERO, Node, apply
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.review import SUMS
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS, deviance_loss, linear_predictor, mean_of, variance_of
from piazzi.noise.families.objective import convex_predictor
from piazzi.noise.families.ranges import is_fraction
from piazzi.noise.families.separation import is_certain
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.batch.solver import BatchSolver, review_graphs
from piazzi.pipeline.batch.warm_start import WarmStart, is_regular
from piazzi.solve.objective import Objective, objective_of, squares


def family_surfaces(problem: Problem) -> tuple[Objective, Objective, Node]:
    """The deviance; a sum of squares whose minimum is a start for it, in the same layout; and the mean."""
    model, family, weight = problem.model, problem.settings.family, problem.root_weight
    left, link = model.left, LINKS[family]
    if (inner := convex_predictor(problem)) is not None:
        trials = weight * weight
        odds = (trials * left + 0.5) / (trials * (1 - left) + 0.5)
        lifted = odds if family == "binomial" else left if family == "gamma" else left + 0.5 / apply("max", trials, 1)
        scout = objective_of(problem, squares(apply("log", lifted), inner, weight))
    else:
        scout, inner = objective_of(problem), linear_predictor(model.curve, link)
    if inner is None:
        link, inner = "identity", model.curve
    loss = deviance_loss(family, link, left, inner, weight)
    return scout._replace(loss=loss, layout=scout.layout._replace(linear=0)), scout, mean_of(inner, link)


def fit_family_together(results: BatchResults, which: Integers) -> None:
    batch, problem = results.batch, results.batch.problem
    results.fit_alone(which[:1])  # It checks the options.
    which = which[1:]
    objective, scout, mean = family_surfaces(problem)
    if scout.layout.rough:
        return
    solver = BatchSolver(batch, objective, scout, (*review_graphs(problem, mean), *_summed(problem, mean)))
    if scout.layout.linear == len(problem.free):
        found = solver.approach(which, batch.points(objective, which, np.zeros(len(problem.free))), 50)
    else:
        which, found = WarmStart(solver, results.fit_alone).run(which)
    counts = batch.curves.lengths[which]
    unusual, *sums = found.facts[:, SUMS:].T
    dispersion, remarks = _dispersion(problem, counts, counts - len(problem.free), *sums)
    good = is_regular(found, counts) & (unusual == 0) & np.isfinite(dispersion)
    results.enter(which[good], objective.layout, found.take(good), dispersion[good])
    for code, marked in remarks.items():
        results.remarks.update(dict.fromkeys(which[good & marked].tolist(), code))


def _summed(problem: Problem, mean: Node) -> tuple[Node, ...]:
    """The rows that only a single fit can judge, and then the terms of the sums that `_dispersion` takes."""
    family, y = problem.settings.family, problem.model.left
    weight = ONE if problem.weights is None else problem.weights.node
    variance, squared = variance_of(family, mean), (y - mean) * (y - mean)
    pearson = weight * apply("divz", squared, variance)
    if family == "gamma":
        return apply("le", y, 0), pearson, *[ZERO] * 5
    # A row that is predicted with next to no doubt may be a sign of separation, or of a mean at the edge of its range.
    unusual = apply("lt", y, 0) + is_certain(problem, mean)
    if family == "binomial":
        between, uncounted = apply("ne", y * (1 - y), 0), is_fraction(y) * apply("le", weight, 1)
        unusual += apply("lt", 1, y) + (ZERO if problem.weights or problem.settings.dispersion else between)
    else:
        between, uncounted = ONE, is_fraction(y) * is_fraction(weight * y)
        unusual += apply("lt", 1, weight) * (1 - is_fraction(weight)) * (1 - is_fraction(y))  # A frequency table.
    damping = weight / (weight * variance + 0.25)
    share, kurtosis = variance * damping, damping * (1 - 6 * variance if family == "binomial" else 1) / weight
    return unusual, pearson, between, uncounted, weight * squared * damping, share, share * (2 * share + kurtosis)


def _dispersion(
    problem: Problem, counts: Integers, dof: Integers, pearson: Floats, between: Floats, uncounted: Floats,
    seen: Floats, expected: Floats, spread: Floats,
) -> tuple[Floats, dict[str, np.ndarray]]:  # fmt: skip
    """Each curve's dispersion by the rules of `solve.likelihood`, and the curves that each finding applies to."""
    from scipy import special

    given = problem.settings.dispersion
    with np.errstate(all="ignore"):
        estimate = np.where(dof > 0, pearson / dof, math.nan)
        ratio, degrees = seen * counts / (dof * expected), 2 * dof / counts * expected * expected / spread
    fractional = (uncounted > 0) & (given is None)
    wide = (between > 0) & ~fractional & (estimate > 1.2) & (ratio > 1.2) & ((given or 1.0) <= 1)
    wide[wide] = special.chdtrc(degrees[wide], degrees[wide] * ratio[wide]) < 1e-3
    estimated = (wide | fractional | (problem.settings.family == "gamma")) & (given is None)
    return np.where(estimated, estimate, given or 1.0), {"overdispersion": wide, "not_counts": fractional}

"""Bootstrap intervals: percentiles of the estimates from refits to resampled responses."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from piazzi.data.curves import Curves
from piazzi.errors import FitError, FormulaError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import column
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.links import mean_of
from piazzi.inference.coefficients import Intervals, wald_intervals
from piazzi.inference.diagnostics import influence
from piazzi.inference.prediction import on_fitted_rows
from piazzi.inference.profile import profile_of, rough_intervals
from piazzi.inference.refits import (
    MOST_REFITTED,
    in_memory,
    is_quadratic,
    require_few_parameters,
    undetermined_intervals,
)
from piazzi.inference.refitter import Refitter
from piazzi.inference.region import steps_of
from piazzi.inference.whitening import needs_whitening, whitened
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import UNBOUNDED, checked_seed
from piazzi.model.penalty import penalty_rows
from piazzi.noise.resampling import Resampler
from piazzi.pipeline.estimation import Estimation
from piazzi.progress import Progress
from piazzi.solve.solution import Solution

MOST_RESAMPLES = 1_000_000

_DRAWN, _WEIGHTS = HIDDEN + "drawn response", HIDDEN + "fitted weights"
_LARGEST_PROJECTOR = 1 << 25  # Values.
_CELLS = 1 << 20  # Responses drawn at a time.

# Takes the generator and a stretch for each resample, and gives (resamples, free parameters).
Refits = Callable[[np.random.Generator, Floats], Floats]


def bootstrap_intervals(problem: Estimation, solution: Solution, level: float, resamples: Any, seed: Any) -> Intervals:
    fewest = math.ceil(2 / (1 - level) - 1 - 1e-9)
    if not (hasattr(resamples, "__index__") and fewest <= resamples <= MOST_RESAMPLES):
        remedy = f"Give a whole number up to {MOST_RESAMPLES:,}; the level {level:g} needs at least {fewest:,}."
        raise FormulaError(f"resamples is {resamples!r}.", remedy)
    random = np.random.default_rng(checked_seed(seed))
    remedy = 'With so many rows the "wald" interval serves, or errors="HC3" if the noise is uneven.'
    problem = in_memory(problem, "The bootstrap", remedy)
    if not problem.free or (solution.scale == 0 and problem.noise.resistant):
        return wald_intervals(problem, solution, level) | undetermined_intervals(problem, solution)
    with np.errstate(all="ignore"):
        weight = on_fitted_rows(problem, solution, [problem.root_weight])[0]
        resampler = problem.noise.draws(problem, solution, influence(problem, solution), weight)
        refits, found = _refits(problem, solution, resampler, level)
        share, parts = max(_CELLS // max(problem.rows.count, min(len(problem.free), MOST_REFITTED) ** 2), 1), []
        if not (problem.evaluator.compiled and problem.noise.batches):  # So that progress shows.
            share = min(share, 100)
        with Progress("Bootstrap", resamples) as progress:
            for first in range(0, resamples, share):
                parts.append(refits(random, resampler.stretches(random, min(share, resamples - first))))
                progress.advance(len(parts[-1]))
    found |= undetermined_intervals(problem, solution)
    estimates = np.concatenate(parts).T
    return {
        name: found.get(name) or _percentiles(values, level, problem.parameters.bounds.get(name, UNBOUNDED))
        for name, values in zip(problem.free, estimates, strict=True)
    }


def _percentiles(values: Floats, level: float, bounds: tuple[float, float]) -> tuple[float, float]:
    """A refit that failed might have lain on either side, so it counts against both ends."""
    ordered, failed = np.sort(values), int(np.isnan(values).sum())
    rank = max(int((len(values) + 1) * (1 - level) / 2 + 1e-9), 1) - 1 - failed
    if failed == len(values):
        raise FitError("No resample could be fitted.", 'Use method="profile".')
    if rank < 0:
        return bounds
    return max(float(ordered[rank]), bounds[0]), min(float(ordered[len(values) - failed - 1 - rank]), bounds[1])


def _refits(problem: Estimation, solution: Solution, resampler: Resampler, level: float) -> tuple[Refits, Intervals]:
    """The quickest way to refit, and the intervals that resampling cannot give: those of steps, from the profile."""
    if is_quadratic(problem) and len(problem.free) * problem.rows.count <= _LARGEST_PROJECTOR:
        at = solution.working
        pulls = on_fitted_rows(problem, solution, jacobian_of(at.curve, at.free, problem.root_weight**2))
        return partial(_projected, problem, solution, resampler, at.root.T @ pulls), {}
    require_few_parameters(problem)
    if needs_whitening(problem, solution):
        return partial(_unwhitened, problem, solution, _refits(*whitened(problem, solution), resampler, level)[0]), {}
    surrogate = _with_drawn_response(problem, solution)
    if (objective := problem.noise.objective(surrogate, solution)) is None:
        raise FitError("The fit has no scale to refit its resamples at.", 'Use method="wald".')
    steps: Intervals = {}
    anchors: list[Floats] = []
    stepped = steps_of(problem, solution)
    if stepped and (profile := profile_of(problem, solution, level)) is not None:
        rough, hollows = rough_intervals(profile)
        steps = {name: rough[name] for name in stepped}
        anchors = [objective.point(profile.objective.named(point)) for point in hollows]
    starts = np.array([objective.point(solution.user.values), *anchors])
    return partial(_descended, surrogate, Refitter(solution, objective), resampler, starts), steps


def _with_drawn_response(problem: Estimation, solution: Solution) -> Estimation:
    """The problem with one column for its left side. Its weights stay as they were, though they used the response."""
    weights, mean = problem.weights, mean_of(solution.working.curve, solution.link)
    columns = {_DRAWN: on_fitted_rows(problem, solution, [mean])[0]}
    if weights is not None and weights.node.has_data:
        columns[_WEIGHTS], weights = problem.evaluate([weights.node])[0], weights._replace(node=column(_WEIGHTS))
    drawn = problem.with_sides(column(_DRAWN), problem.model.right)
    return replace(drawn, rows=problem.loaded.with_columns(columns), weights=weights)


def _prior_errors(solution: Solution, penalty: Floats, random: np.random.Generator, stretches: Floats) -> Floats:
    """A prior is one more observation, so it is drawn anew too. Otherwise shrinkage would pass for precision."""
    return random.standard_normal((len(stretches), len(penalty))) * (solution.scale * stretches)


def _projected(
    problem: Estimation, solution: Solution, resampler: Resampler, projector: Floats, random: np.random.Generator,
    stretches: Floats,
) -> Floats:  # fmt: skip
    """A linear model's refit is one product: the change is root·(rootᵀ·JᵀW)·errors."""
    at = solution.user
    moves = resampler.draw(random, stretches) @ projector.T
    if (penalty := penalty_rows(problem, solution.scale)) is not None:
        moves += _prior_errors(solution, penalty, random, stretches) @ (
            penalty[:, [problem.free.index(name) for name in at.free]] @ at.root
        )
    return _moved(problem, solution, moves)


def _unwhitened(
    problem: Estimation, solution: Solution, refits: Refits, random: np.random.Generator, stretches: Floats
) -> Floats:
    moves = refits(random, stretches)
    return _moved(problem, solution, np.where(np.isfinite(moves), moves, math.nan))


def _moved(problem: Estimation, solution: Solution, moves: Floats) -> Floats:
    """The user's parameters after these moves along the columns of the root."""
    at, place = solution.user, {name: j for j, name in enumerate(solution.user.free)}
    estimates = [at.values[name] for name in at.free] + moves @ at.root.T
    return estimates[:, [place[name] for name in problem.free]]


def _descended(
    problem: Estimation, refitter: Refitter, resampler: Resampler, starts: Floats, random: np.random.Generator,
    stretches: Floats,
) -> Floats:  # fmt: skip
    """Predictors with known errors are drawn anew too."""
    penalty, free, rows = refitter.objective.penalty, refitter.objective.layout.free, problem.loaded
    columns, targets = rows.columns(), np.empty((len(stretches), 0))
    columns[_DRAWN] = resampler.draw(random, stretches)
    columns[_DRAWN] += resampler.centre
    for name, sigma in problem.noise.options.x_sigma.items():
        columns[name] = rows[name] + problem.evaluate([sigma.node]) * random.standard_normal(columns[_DRAWN].shape)
    if penalty is not None:
        targets = penalty[:, :-1] @ starts[0, : len(free)] + _prior_errors(
            refitter.solution, penalty, random, stretches
        )
    curves = Curves(columns, np.tile([0, rows.count], (len(stretches), 1)))
    return refitter.estimates(curves, targets, starts)[:, [free.index(name) for name in problem.free]]

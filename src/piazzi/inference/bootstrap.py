"""Bootstrap intervals: percentiles of the estimates from refits to resampled responses."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from piazzi.errors import DataError, FitError, FormulaError
from piazzi.formula.calculus import step_parameters
from piazzi.formula.graph import column
from piazzi.formula.model import HIDDEN, Model
from piazzi.inference.coefficients import Intervals, wald_intervals
from piazzi.inference.prediction import on_fitted_rows, with_jacobian
from piazzi.inference.profile import profile_of, rough_intervals
from piazzi.inference.readings import is_robust
from piazzi.inference.refits import (
    MOST_GATHERED,
    MOST_REFITTED,
    gathered,
    is_quadratic,
    own_surface,
    require_few_parameters,
    solved_from,
    undetermined_intervals,
)
from piazzi.inference.refitter import DRAWN, Refitter
from piazzi.inference.resampling import Population, population_of
from piazzi.inference.whitening import needs_whitening, whitened
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import UNBOUNDED, Settings, checked
from piazzi.model.problem import Problem
from piazzi.progress import Progress
from piazzi.solve.penalty import penalty_rows
from piazzi.solve.solution import Solution

MOST_RESAMPLES = 1_000_000

_SPREAD = HIDDEN + "fitted spread"
_LARGEST_PROJECTOR = 1 << 25  # Values.
_CELLS = 1 << 20  # Responses drawn at a time.

# Takes the generator and a stretch for each resample, and gives (resamples, free parameters).
Refits = Callable[[np.random.Generator, Floats], Floats]


def bootstrap_intervals(problem: Problem, solution: Solution, level: float, resamples: Any, seed: Any) -> Intervals:
    fewest = math.ceil(2 / (1 - level) - 1 - 1e-9)
    if not (hasattr(resamples, "__index__") and fewest <= resamples <= MOST_RESAMPLES):
        remedy = f"Give a whole number up to {MOST_RESAMPLES:,}; the level {level:g} needs at least {fewest:,}."
        raise FormulaError(f"resamples is {resamples!r}.", remedy)
    random = np.random.default_rng(checked(Settings(seed=0 if seed is None else seed), ()).seed)
    if problem.settings.firth:
        cause = "Firth's estimates stay finite however well a resample separates, so their spread is too narrow."
        raise FormulaError(cause, 'Use method="profile".')
    problem = gathered(problem)
    if not isinstance(problem.rows, Rows):
        raise DataError(
            f"The bootstrap holds its rows in memory, and the limit for streamed data is {MOST_GATHERED:,} values.",
            'With so many rows the "wald" interval serves, or table(stderr="HC3") if the noise is uneven.',
        )
    if not problem.free or (solution.scale == 0 and is_robust(problem.settings)):
        return wald_intervals(problem, solution, level) | undetermined_intervals(problem, solution)
    with np.errstate(all="ignore"):
        weight = on_fitted_rows(problem, solution, [problem.root_weight])[0]
        population = population_of(problem, solution, weight)
        refits, found = _refits(problem, solution, population, level)
        share, parts = max(_CELLS // max(problem.rows.count, min(len(problem.free), MOST_REFITTED) ** 2), 1), []
        share = min(share, 100) if problem.x_sigmas or problem.model.blackbox else share  # So that progress shows.
        with Progress("Bootstrap", resamples) as progress:
            for first in range(0, resamples, share):
                parts.append(refits(random, population.stretches(random, min(share, resamples - first))))
                progress.advance(len(parts[-1]))
    found |= undetermined_intervals(problem, solution)
    estimates = np.concatenate(parts).T
    return {
        name: found.get(name) or _percentiles(values, level, problem.settings.bounds.get(name, UNBOUNDED))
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


def _refits(problem: Problem, solution: Solution, population: Population, level: float) -> tuple[Refits, Intervals]:
    """The quickest way to refit, and the intervals that resampling cannot give: those of steps, from the profile."""
    if is_quadratic(problem) and len(problem.free) * problem.rows.count <= _LARGEST_PROJECTOR:
        at = solution.working
        jacobian = on_fitted_rows(problem, solution, with_jacobian(at.curve, at.free)[1:])
        return partial(_projected, problem, solution, population, at.root.T @ jacobian * population.root_weight**2), {}
    require_few_parameters(problem)
    if needs_whitening(problem, solution):
        return partial(_unwhitened, problem, solution, _refits(*whitened(problem, solution), population, level)[0]), {}
    surrogate = _with_drawn_response(problem, solution, population.mean)
    objective = None if problem.x_sigmas else own_surface(surrogate, solution)
    steps: Intervals = {}
    anchors: list[Floats] = []
    stepped = [name for name in step_parameters(problem.model.right) if name in solution.pinned]
    if stepped and (profile := profile_of(problem, solution, level)) is not None:
        rough, hollows = rough_intervals(profile)
        steps = {name: rough[name] for name in stepped}
        anchors = [objective.point(profile.objective.named(point)) for point in hollows] if objective else []
    if objective is None:
        return partial(_by_solver, surrogate, solution, population), steps
    starts = np.array([objective.point(solution.user.values), *anchors])
    return partial(_descended, Refitter(surrogate, solution, objective), population, starts), steps


@lru_cache(maxsize=64)
def _drawn_model(model: Model) -> Model:
    return dataclasses.replace(model, left=column(DRAWN))


def _with_drawn_response(problem: Problem, solution: Solution, response: Floats) -> Problem:
    """The problem with one column for its left side. Its weights stay as they were, though they used the response."""
    assert isinstance(problem.rows, Rows)
    columns, spread = {DRAWN: response}, problem.weights
    if spread is not None and spread.node.has_data:
        columns[_SPREAD] = on_fitted_rows(problem, solution, [spread.node])[0]
        spread = spread._replace(node=column(_SPREAD))
    return problem._replace(model=_drawn_model(problem.model), rows=problem.rows.with_columns(columns), weights=spread)


def _prior_errors(solution: Solution, penalty: Floats, random: np.random.Generator, stretches: Floats) -> Floats:
    """A prior is one more observation, so it is drawn anew too. Otherwise shrinkage would pass for precision."""
    return random.standard_normal((len(stretches), len(penalty))) * (solution.scale * stretches)


def _projected(
    problem: Problem, solution: Solution, population: Population, projector: Floats, random: np.random.Generator,
    stretches: Floats,
) -> Floats:  # fmt: skip
    """A linear model's refit is one product: the change is root·(rootᵀ·JᵀW)·errors."""
    at = solution.user
    moves = population.errors(random, stretches) @ projector.T
    if problem.settings.prior or problem.settings.ridge:
        penalty = penalty_rows(problem, at.free, solution.scale)
        moves += _prior_errors(solution, penalty, random, stretches) @ (penalty[:, :-1] @ at.root)
    return _moved(problem, solution, moves)


def _unwhitened(
    problem: Problem, solution: Solution, refits: Refits, random: np.random.Generator, stretches: Floats
) -> Floats:
    moves = refits(random, stretches)
    return _moved(problem, solution, np.where(np.isfinite(moves), moves, math.nan))


def _moved(problem: Problem, solution: Solution, moves: Floats) -> Floats:
    """The user's parameters after these moves along the columns of the root."""
    at, place = solution.user, {name: j for j, name in enumerate(solution.user.free)}
    estimates = [at.values[name] for name in at.free] + moves @ at.root.T
    return estimates[:, [place[name] for name in problem.free]]


def _descended(
    batch: Refitter, population: Population, starts: Floats, random: np.random.Generator, stretches: Floats
) -> Floats:
    penalty, free = batch.objective.penalty, batch.objective.layout.free
    responses, targets = population.responses(random, stretches), np.empty((len(stretches), 0))
    if penalty is not None:
        targets = penalty[:, :-1] @ starts[0, : len(free)] + _prior_errors(batch.solution, penalty, random, stretches)
    return batch.estimates(responses, targets, starts)[:, [free.index(name) for name in batch.problem.free]]


def _by_solver(
    problem: Problem, solution: Solution, population: Population, random: np.random.Generator, stretches: Floats
) -> Floats:
    """Refit with the problem's own solver. Predictors with known errors are drawn anew too."""
    rows = problem.rows
    assert isinstance(rows, Rows)
    sigmas = {name: on_fitted_rows(problem, solution, [spread.node])[0] for name, spread in problem.x_sigmas.items()}
    estimates = np.full((len(stretches), len(problem.free)), math.nan)
    for estimate, response in zip(estimates, population.responses(random, stretches), strict=True):
        moved = {name: rows[name] + sigma * random.standard_normal(rows.count) for name, sigma in sigmas.items()}
        refit = solved_from(problem._replace(rows=rows.with_columns({DRAWN: response} | moved)), solution.user.values)
        if refit is not None:
            estimate[:] = [refit.params[name] for name in problem.free]
    return estimates

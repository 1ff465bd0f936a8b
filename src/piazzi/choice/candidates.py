"""Fit many models to one set of rows, and spend the effort on those that could come first."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.choice.criteria import charge, nonlinear_count, sign_charge
from piazzi.choice.screening import grid_over, objection
from piazzi.errors import FitError, PiazziError
from piazzi.formula.catalogue import bind_catalogue
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE
from piazzi.model.baseline import baseline_of
from piazzi.pipeline.estimation import Estimation, estimate
from piazzi.results.fit import Fit
from piazzi.solve.search.explore import Exploration
from piazzi.solve.search.multistart import Multistart
from piazzi.solve.solution import Solution

ROUNDING = 1e-26  # An RSS below this share of Σy² is arithmetic, and no reason to prefer a model.
MISFIT_CODES = ("residual_pattern", "sigma_mismatch")

_REACH, _REACH_OF_LARGER = 30.0, 4.0  # How far a score may trail after a brief search.
_FAR_BEHIND = 50.0  # In misfit, on a sample. More rows only widen such a gap.
_FEWEST_FINALISTS = 5
_SCOUTED = "a brief search left it far behind"


class Candidate(NamedTuple):
    fit: Fit
    problem: Estimation
    solution: Solution
    misfit: float  # -2·log-likelihood, up to a constant.
    curve: Floats  # Weighted, on a sample of the rows.

    @property
    def score(self) -> float:
        return self.misfit + charge(self.problem) + sign_charge(self.fit)


class Contest:
    """The sound fits so far, and by name the reasons against the other models."""

    def __init__(self, problem: Estimation, left_out: dict[str, str]) -> None:
        self.problem, self.left_out = problem, left_out
        self.found: dict[Model, Candidate] = {}
        (x,), (y,) = problem.model.predictors, problem.model.responses
        self.grid, self.sample = grid_over(problem, x), problem.rows.sample(SAMPLE)
        self.least_rss = max(ROUNDING * baseline_of(problem).size, 1e-300)
        self.least_squares = problem.noise.quadratic
        # What is wrong with the options or the response is an error, not a reason against one model.
        self.constant = estimate(replace(problem, model=bind_catalogue("constant", (x, y), x, y)))[1]

    def enter(self, model: Model, start: Mapping[str, float] | None = None) -> None:
        problem = replace(self.problem, model=model).with_parameters(start=start or {})
        try:
            with np.errstate(all="ignore"):  # Most models are wrong for any one set of data, some wildly.
                solution = estimate(problem)[1]
        except PiazziError as error:
            self.left_out[model.name] = error.cause[0].lower() + error.cause[1:].rstrip(".")
            return
        if reason := objection(problem, solution, self.grid):
            self.left_out[model.name] = reason
            return
        if self.least_squares:
            misfit = self._misfit(solution.rss)
        elif solution.rss <= self.least_rss and not solution.known_scale:
            misfit = -2 * self.constant.loglik - 100 * solution.nobs  # Exact fits tie, ahead of all others.
        else:
            misfit = -2 * solution.loglik
        curve = evaluate([problem.root_weight * solution.working.curve], self.sample, solution.working.values)[0]
        self.found[model] = Candidate(Fit(problem, solution), problem, solution, max(misfit, -1e300), curve)

    def enter_promising(self, models: Sequence[Model]) -> None:
        """A model that is slow to fit gets a brief search first, and the whole one only if it has a chance."""
        slow = [m for m in models if nonlinear_count(m) > 1 or (nonlinear_count(m) and len(m.parameters) > 3)]
        for model in models:
            if model not in slow:
                self.enter(model)
        scouted = {model: self._scouted_score(model) for model in slow}
        waiting = []
        for model in sorted(slow, key=scouted.__getitem__):
            if self._has_a_chance(model, scouted[model]):
                self.enter(model)
            else:
                waiting.append(model)
        self.left_out.update(dict.fromkeys((model.name for model in waiting), _SCOUTED))
        self.enter_while_unexplained(waiting)

    def enter_while_unexplained(self, waiting: Sequence[Model]) -> None:
        """A brief search may have missed the very model that explains a pattern in the best one's residuals."""
        for model in waiting:
            if self._settled():
                return
            del self.left_out[model.name]
            self.enter(model)

    def candidates(self, order: Sequence[Model]) -> list[Candidate]:
        found = [self.found[model] for model in order if model in self.found]
        if not found:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in list(self.left_out.items())[:3])
            raise FitError(f"None of the models fits soundly ({reasons}).", "Try more models, or type your own.")
        if not self.problem.noise.discrete:
            return found
        # Overdispersed counts would otherwise pay for any number of parameters.
        dispersion = min(found, key=lambda candidate: candidate.misfit).solution.scale ** 2
        return [candidate._replace(misfit=candidate.misfit / dispersion) for candidate in found]

    def _misfit(self, rss: float) -> float:
        return rss if self.problem.known_scale else self.problem.rows.count * math.log(max(rss, self.least_rss))

    def _best(self) -> Candidate | None:
        return min(self.found.values(), key=lambda candidate: candidate.score, default=None)

    def _has_a_chance(self, model: Model, score: float) -> bool:
        """A larger model that holds the best one is always close behind, and is the slowest to settle."""
        best = self._best()
        larger = best is not None and len(model.parameters) > len(best.fit.params)
        return best is None or score < best.score + (_REACH_OF_LARGER if larger else _REACH)

    def _settled(self) -> bool:
        best = self._best()
        return best is not None and not any(finding.code in MISFIT_CODES for finding in best.fit.findings)

    def _scouted_score(self, model: Model) -> float:
        problem = replace(self.problem, model=model)
        try:
            multistart = Multistart(problem)
            exploration = Exploration(multistart.proposer, {}, self.least_rss)
            exploration.run(1, patience=0, wanted=1)
        except PiazziError:
            return -math.inf  # The whole search will say why.
        if not len(exploration.points):
            return -math.inf
        rss = exploration.costs[0]
        if multistart.sample.count < problem.rows.count:
            rss = multistart.objective.minimise(exploration.points[0], 10, 1e-4).cost
        return self._misfit(float(rss)) + charge(problem)


def fit_candidates(
    problem: Estimation, models: Sequence[Model], in_full: bool, left_out: dict[str, str]
) -> list[Candidate]:
    """The sound fits, in the order given. Unless `in_full`, those that are far behind may be left out too."""
    count, contest = problem.rows.count, Contest(problem, left_out)
    for model in models:
        if len(model.parameters) > max(count - 2, 2):  # With one spare row, some model fits by luck.
            left_out[model.name] = "it has too many parameters for so few rows"
    models = [model for model in models if model.name not in left_out]
    if count > 4 * SAMPLE and not in_full:
        trials = fit_candidates(replace(problem, rows=contest.sample), models, False, left_out)
        misfits = sorted(trial.misfit for trial in trials)
        limit = max(misfits[0] + _FAR_BEHIND, misfits[:_FEWEST_FINALISTS][-1])
        for trial in trials:
            if trial.misfit <= limit:
                contest.enter(trial.problem.model, trial.fit.params)
            else:
                left_out[trial.fit.name] = "it was far behind on a sample of the rows"
        # All the rows can show a detail that the sample could not, and that a larger model explains.
        contest.enter_while_unexplained([m for m in models if left_out.get(m.name) == _SCOUTED])
    elif contest.least_squares and not in_full:
        contest.enter_promising(models)
    else:
        for model in models:
            contest.enter(model)
    return contest.candidates(models)

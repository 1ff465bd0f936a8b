"""Fit many models to one set of rows, and spend the effort on those that could come first."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from piazzi.choice.criteria import charge, column_price, nonlinear_count, sign_charge
from piazzi.choice.scales import Scale, on_scale
from piazzi.choice.screening import grid_over, objection
from piazzi.errors import FitError, PiazziError
from piazzi.formula.catalogue import bind_catalogue
from piazzi.formula.graph import columns_in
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
    model: Model  # For y itself, whatever the scale of the fit.
    price: float  # Of a composed formula's structure, or of the choice of a column.

    @property
    def score(self) -> float:
        return self.misfit + charge(self.problem) + sign_charge(self.fit) + self.price

    @property
    def leaves_only_noise(self) -> bool:
        return not any(finding.code in ("residual_pattern", "sigma_mismatch") for finding in self.fit.findings)

    def is_reached_from(self, start: Mapping[str, float]) -> bool:
        """Whether the start is so near the estimates that a fit from it would only find them again."""
        params, stderr = self.fit.params, self.fit.stderr
        return all(abs(value - params[name]) <= stderr[name] / 2 for name, value in start.items())


class Contest:
    """The sound fits so far on one scale, and the reasons against the other models."""

    def __init__(self, problem: Estimation, scale: Scale, in_full: bool) -> None:
        """Unless `in_full`, models that are far behind or against their meaning may be left out."""
        self.problem, self.scale, self.in_full = problem, scale, in_full
        self.found: dict[Model, Candidate] = {}
        self.left_out: dict[Model, str] = {}
        self._pilot_rss: dict[Model, float] = {}
        x, y = problem.model.predictors[0], problem.model.responses[0]
        self.sample, self.weighted = problem.rows.sample(SAMPLE), scale.weighted(problem)
        self.grid_over = cache(partial(grid_over, problem))
        self.least_rss = max(ROUNDING * baseline_of(self.weighted).size, 1e-300)
        self.least_squares, self.offset = problem.noise.quadratic, scale.jacobian_term(problem)
        self.choice = column_price(problem)
        # What is wrong with the options or the response is an error, not a reason against one model.
        self.constant = estimate(replace(problem, model=bind_catalogue("constant", (x, y), x, y)))[1]

    @property
    def leader(self) -> Candidate:
        return self.best_of(self.found.values())

    def best_of(self, candidates: Iterable[Candidate]) -> Candidate:
        return min(candidates, key=lambda each: (self.is_barred(each), each.score))

    def by_score(self) -> list[Candidate]:
        return sorted(self.found.values(), key=lambda each: each.score)

    def is_barred(self, candidate: Candidate) -> bool:
        return not self.in_full and sign_charge(candidate.fit) > 0

    def enter(self, model: Model, start: Mapping[str, float] | None = None, price: float | None = None) -> None:
        problem = _posed(self.problem, model).with_parameters(start=start or {})
        try:
            with np.errstate(all="ignore"):  # Most models are wrong for any one set of data, some wildly.
                if self.scale.power:
                    pilot = estimate(self.scale.weighted(problem))[1]
                    start, self._pilot_rss[model] = pilot.user.values, pilot.rss
                    if not evaluate([model.curve], self.sample, start).min() > 0:
                        raise FitError("Its curve is not positive in every row.", "")
                    problem = replace(problem, model=on_scale(model, self.scale)).with_parameters(start=start)
                solution = estimate(problem)[1]
        except PiazziError as error:
            self.left_out[model] = error.cause[0].lower() + error.cause[1:].rstrip(".")
            return
        if reason := objection(problem, solution, model, self.grid_over(model.predictors)):
            self.left_out[model] = reason
            return
        if self.least_squares:
            misfit = self._misfit(solution.rss)
        elif solution.rss <= self.least_rss and not solution.known_scale:
            misfit = -2 * self.constant.loglik - 100 * solution.nobs  # Exact fits tie, ahead of all others.
        else:
            misfit = -2 * solution.loglik
        curve = evaluate([problem.root_weight * solution.working.curve], self.sample, solution.working.values)[0]
        price = self.choice * bool(model.predictors) if price is None else price
        self.found[model] = Candidate(
            Fit(problem, solution), problem, solution, max(misfit, -1e300), curve, model, price
        )

    def enter_catalogue(self, models: Sequence[Model]) -> None:
        count = self.problem.rows.count
        for model in models:
            if len(model.parameters) > max(count - 2, 2):  # With one spare row, some model fits by luck.
                self.left_out[model] = "it has too many parameters for so few rows"
        models = [model for model in models if model not in self.left_out]
        if count > 4 * SAMPLE and not self.in_full and len(models) > 1:
            self._enter_after_sample(models)
        elif self.least_squares and not self.in_full:
            self._enter_promising(models)
        else:
            for model in models:
                self.enter(model)

    def _enter_after_sample(self, models: Sequence[Model]) -> None:
        heat = Contest(replace(self.problem, rows=self.sample), self.scale, False)
        heat.enter_catalogue(models)
        self.left_out |= heat.left_out
        trials = heat.candidates()
        misfits = sorted(trial.misfit for trial in trials)
        limit = max(misfits[0] + _FAR_BEHIND, misfits[:_FEWEST_FINALISTS][-1])
        for trial in trials:
            if trial.misfit <= limit:
                self.enter(trial.model, trial.fit.params)
            else:
                self.left_out[trial.model] = "it was far behind on a sample of the rows"
        # All the rows can show a detail that the sample could not, and that a larger model explains.
        self._enter_while_unexplained([model for model in models if self.left_out.get(model) == _SCOUTED])

    def _enter_promising(self, models: Sequence[Model]) -> None:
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
        self.left_out.update(dict.fromkeys(waiting, _SCOUTED))
        self._enter_while_unexplained(waiting)

    def _enter_while_unexplained(self, waiting: Sequence[Model]) -> None:
        """A brief search may have missed the very model that explains a pattern in the best one's residuals."""
        for model in waiting:
            if self.is_settled():
                return
            del self.left_out[model]
            self.enter(model)

    def candidates(self) -> list[Candidate]:
        found = list(self.found.values())
        if not found:
            reasons = "; ".join(f"{model.name}: {reason}" for model, reason in list(self.left_out.items())[:3])
            raise FitError(f"None of the models fits soundly ({reasons}).", "Try more models, or type your own.")
        if not self.problem.noise.discrete:
            return found
        # Overdispersed counts would otherwise pay for any number of parameters.
        dispersion = min(found, key=lambda candidate: candidate.misfit).solution.scale ** 2
        return [candidate._replace(misfit=candidate.misfit / dispersion) for candidate in found]

    def _misfit(self, rss: float) -> float:
        if self.problem.known_scale:
            return rss
        return self.problem.rows.count * math.log(max(rss, self.least_rss)) + self.offset

    def _has_a_chance(self, model: Model, score: float) -> bool:
        """A larger model that holds the best one is always close behind, and is the slowest to settle."""
        if not self.found:
            return True
        best = self.leader
        if self.scale.power:  # A brief search weights the rows, which flatters a fit where the scatter is wide.
            score += best.misfit - self._misfit(self._pilot_rss[best.model])
        return score < best.score + (_REACH_OF_LARGER if len(model.parameters) > len(best.fit.params) else _REACH)

    def is_settled(self) -> bool:
        return bool(self.found) and self.leader.leaves_only_noise

    def _scouted_score(self, model: Model) -> float:
        problem = replace(self.weighted, model=model)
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
        return self._misfit(float(rss)) + charge(problem) + self.choice


def _posed(problem: Estimation, model: Model) -> Estimation:
    """With this model, and with nothing about the dates and times of columns that it does not use."""
    coding, used = problem.coding, {*model.columns, *(columns_in(problem.weights.node) if problem.weights else ())}
    if len(problem.model.predictors) > 1:
        origins = {name: origin for name, origin in coding.origins.items() if name in used}
        coding = coding._replace(origins=origins, seconds=tuple(name for name in coding.seconds if name in used))
    return replace(problem, model=model, coding=coding)

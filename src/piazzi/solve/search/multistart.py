"""A whole search: a quick stage, and a thorough one on more rows if its result does not look right."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from piazzi.errors import FitError, PiazziError
from piazzi.formula.calculus import is_opaque
from piazzi.formula.graph import Node, parameters_in
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows, rows_at_hand
from piazzi.model.baseline import baseline_of
from piazzi.model.domain import refuse_not_finite
from piazzi.model.evaluator import TAPE
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective, layout_of, objective_of
from piazzi.solve.search.affine import affine_parameters
from piazzi.solve.search.explore import Exploration
from piazzi.solve.search.proposals import Proposer
from piazzi.solve.search.sample import search_sample

MOST_SEARCHED = 60  # Nonlinear parameters.

_QUICK_ROWS = 256
_THOROUGH_ROWS = 1024
_CONFIRMED = 8
_MOST_MODERATE, _MODERATE_ROUNDS = 8, 5  # Nonlinear parameters, and rounds.


class Multistart:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.rng = problem, np.random.default_rng(problem.seed)
        self.sample = search_sample(problem, _QUICK_ROWS)
        self.objective = objective_of(problem)
        self.proposer = self._proposer(self.sample, problem.rows.sample(SAMPLE))
        self.is_blind = is_opaque(problem.model.curve) and not problem.model.system
        if is_opaque(problem.model.curve) and self.proposer.names and not problem.evaluator.supplies_in_kernel:
            self._find_linear_parameters()
        self.exploration: Exploration | None = None

    def _proposer(self, sample: Rows, record: Rows) -> Proposer:
        return Proposer(self.problem, self.objective, sample, record, self.rng)

    def _find_linear_parameters(self) -> None:
        objective, free = self.objective, self.problem.free
        if self.problem.evaluator.linear(free) is not None:
            return

        def points() -> Iterator[Values]:
            for self.proposer.moderate, count in (True, 12), (False, 40):
                drawn = self.proposer.draw(np.full((len(objective.layout.nonlinear), count), math.nan))
                drawn[:, : objective.layout.linear] = 1.0
                yield from map(objective.named, self.proposer.mildest_first(drawn))

        linear = affine_parameters(replace(self.problem, rows=self.sample), points())
        layout = layout_of(objective.loss, free, objective.layout.slots[len(free) :], linear)
        self.objective = replace(objective, layout=layout, box=layout.box(self.problem.parameters.bounds))
        self.proposer = self._proposer(self.sample, self.proposer.record)

    def typical(self, values: Floats, names: Collection[str], count: int) -> Floats:
        """Points with ordinary values drawn for the named nonlinear parameters, given the others' `values`."""
        layout = self.objective.layout
        keep = np.repeat(values[layout.linear : len(layout.free), None], count, axis=1)
        keep[[name in names for name in layout.nonlinear]] = math.nan
        return self.proposer.draw(keep)

    def brief(self, rounds: int) -> Floats:
        """The best distinct points of a few rounds, best first."""
        exploration = self._exploration()
        exploration.run(rounds, patience=0, wanted=rounds)
        return exploration.points

    def moderate(self) -> list[Floats]:
        """The best points of a function that is called, if moderate trials agree on one. Draws then stay moderate.

        An integrator may take hours over an absurd value, and nothing can stop it.
        """
        k = len(self.proposer.names)
        if not (self.is_blind and 0 < k <= _MOST_MODERATE):
            return []
        self.proposer.moderate, exploration = True, self._exploration()
        exploration.effort = 0.5
        exploration.run(_MODERATE_ROUNDS, patience=0, wanted=3)
        return exploration.settled() if exploration.confirmations >= 3 or exploration.is_exact else []

    def unleash(self) -> None:
        self.proposer.moderate = False

    def quick(self) -> Floats:
        """The best distinct points, best first."""
        k = len(self.proposer.names)
        if k == 0:
            return self.objective.point({})[None]
        self.exploration = exploration = self._exploration()
        if not np.isnan(exploration.start).any():
            exploration.add(self.objective.point(self.problem.parameters.start)[None])
        system = self.problem.model.own_system
        for pilot in system.pilots if system else ():
            if len(points := self._pilot_points(pilot)):
                exploration.add(points)
        _run_quickly(exploration)
        if len(exploration.points) == 0:
            self.refuse(self.proposer.draw(np.full((k, 32), math.nan)))
        return exploration.points

    def _pilot_points(self, explicit: Node) -> Floats:
        """The optima of a formula that resembles the model, with draws for the parameters that it lacks."""
        model, names, points = self.problem.model, self.proposer.names, []
        with contextlib.suppress(PiazziError):
            pilot = replace(self.problem, model=_explicit_model(model, explicit), evaluator=TAPE)
            search = Multistart(pilot)
            points = [search.objective.named(point) for point in search.quick()[:4]]
        if not points:
            return np.empty(0)
        keep = np.array([[values.get(name, math.nan) for values in points] for name in names])
        lacking, linear = np.flatnonzero(np.isnan(keep[:, 0])), self.objective.layout.linear
        drawn = self.proposer.draw(keep.repeat(4 if len(lacking) else 1, axis=1))
        drawn[::4, linear + lacking] *= 1e-3  # The formula is the limit in which they vanish.
        self.objective.clip(drawn)
        return drawn

    def widen(self, best: Floats | None = None) -> Rows:
        """Take a larger sample, if there are more rows, with those that the `best` point fits worst. Returns it."""
        rows = self.problem.rows
        if rows.count > self.sample.count:
            values = None if best is None else self.objective.named(best)
            sample = search_sample(self.problem, _THOROUGH_ROWS, values, scan=True)
            self.proposer = self._proposer(sample, rows_at_hand(rows))
            self.exploration = None
        return self.proposer.sample

    def thorough(self, known: Floats) -> Floats:
        """Search on, or on a new sample search afresh from the `known` points."""
        k = len(self.proposer.names)
        if k == 0:
            return known
        if self.exploration is None:
            self.exploration = self._exploration()
            self.exploration.add(known.copy())
            _run_quickly(self.exploration)
        else:
            self.exploration.run(2 + 4 * min(k, 8), patience=min(2 * k, 10), wanted=_CONFIRMED)
        return self.exploration.points

    @property
    def confirmed(self) -> bool:
        """Whether fresh draws have led to the best point so often that they can hardly have missed a better one."""
        return self.exploration is not None and self.exploration.confirmations >= _CONFIRMED

    def _exploration(self) -> Exploration:
        floor = rounding_floor(self.problem, self.proposer.sample)
        exploration = Exploration(self.proposer, self.problem.parameters.start, floor)
        if self.is_blind:  # Most blind draws give a flat curve, and so agree with each other.
            exploration.plateau = 0.9 * baseline_of(replace(self.problem, rows=self.proposer.sample)).tss
        return exploration

    def refuse(self, points: Floats) -> None:
        """Raise the error for a model that is finite at none of these points, from the one that fails least."""
        model = self.problem.model
        named = [
            self.objective.named(point) | dict.fromkeys(self.objective.layout.free[: self.objective.layout.linear], 1.0)
            for point in points
        ]
        best = max(
            named,
            key=lambda values: np.isfinite(self.problem.evaluator.evaluate([model.curve], self.sample, values)).sum(),
        )
        refuse_not_finite(self.problem, [model.curve], best, "For every value of the parameters tried, the model")
        raise FitError(
            "The model's derivatives are not finite for any value of the parameters tried.",
            "Rescale the data, or give `start`.",
        )


def _run_quickly(exploration: Exploration) -> None:
    k = len(exploration.start)
    exploration.run(2 + 2 * min(k, 8), patience=min(k // 2, 3), wanted=3)


@lru_cache(maxsize=128)
def _explicit_model(model: Model, explicit: Node) -> Model:
    return replace(model, right=explicit, parameters=parameters_in(explicit), system=None)


def searchable(objective: Objective) -> bool:
    return len(objective.layout.free) - objective.layout.linear <= MOST_SEARCHED


def rounding_floor(problem: Problem, sample: Rows) -> float:
    """The cost on these rows below which a fit is exact."""
    response = evaluate([problem.root_weight * problem.model.left], sample)[0]
    with np.errstate(over="ignore"):
        return 1e-26 * problem.evaluator.coarseness * float(response @ response)

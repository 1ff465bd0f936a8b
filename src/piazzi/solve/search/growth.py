"""Search a sum of terms one term at a time, since the chance of drawing them all well at once is slight.

Each term is placed where it best explains what the others leave, or by splitting a term like it, and then all are
refitted. Once all are in, those that are least needed are taken out and placed again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from piazzi.formula.graph import column, parameters_in
from piazzi.formula.model import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.passes import lengths
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.search.explore import distinct
from piazzi.solve.search.multistart import Multistart, rounding_floor
from piazzi.solve.search.symmetries import symmetries_of
from piazzi.solve.search.terms import Term, nonlinear_terms, without

_UNEXPLAINED = HIDDEN + "unexplained"
_PLACES = 2  # A term's best places alone, and
_SPLITS = 3  # the best splits, that are refitted with all the terms.
_GAIN = 1e-3  # The share of the cost that a move must save.
_PATIENCE = 5  # Moves in a row that may fail.
_BEHIND = 4  # A sum that costs this many times the best is not worth improving.


def grow(problem: Problem, rng: np.random.Generator) -> list[Floats]:
    """A point with every term placed; or none, if some term is finite nowhere."""
    growth = _Growth(problem, rng)
    return [growth.improved(growth.objective.point(values), 1) for values in growth.placed_in_turn()]


def regrow(problem: Problem, rng: np.random.Generator, known: list[Floats]) -> list[Floats]:
    """Further points: the `known` ones improved, and sums whose amplitudes have one sign, and so cannot cancel."""
    free, trials = _Growth(problem, rng), []
    for sign in () if free.objective.layout.periodic else (1, -1):
        side = (0.0, math.inf) if sign > 0 else (-math.inf, 0.0)
        signed = problem.with_parameters(
            bounds=dict.fromkeys(_amplitudes(free.terms), side) | {**problem.parameters.bounds}
        )
        growth, held = _Growth(signed, rng), free.envelope(sign)
        for values in _Growth(signed.holding(held), rng).placed_in_turn():
            trials.append((growth, growth.objective.minimise(growth.objective.point(values | held), 12, 1e-3).values))
    trials += [(free, point) for point in known + ([] if trials else grow(problem, rng))]
    points, costs = [point for _, point in trials], [free.objective.cost(point) for _, point in trials]
    for i, (growth, point) in enumerate(trials):
        if costs[i] <= min(costs) * (1 if growth is free else _BEHIND):
            points[i] = growth.improved(point, _PATIENCE)
            costs[i] = free.objective.cost(points[i])
    return points


class _Growth:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng, self.objective = problem, rng, objective_of(problem)
        layout, curve = self.objective.layout, problem.model.curve
        self.families = symmetries_of(curve, layout.free[: layout.linear], layout.nonlinear).families
        alike = {name for family in self.families for component in family for name in component}
        # A term with none like it is most often a background, and so goes first.
        self.terms = sorted(nonlinear_terms(curve, layout.free, layout.linear), key=lambda term: term.shape[0] in alike)

    def placed_in_turn(self) -> list[Values]:
        values = dict.fromkeys(self.problem.free, 0.0)
        for i, term in enumerate(self.terms):
            cost, values = self._placed(values, term, self.terms[:i])
            if cost == math.inf:
                return []
        return [values]

    def envelope(self, sign: int) -> Values:
        """A linear baseline that lies under the data, or for a sign of -1 over it, by clipping the data to its fit."""
        problem = self._only([])
        if not (problem.free and problem.is_linear):
            return {}
        zero = dict.fromkeys(problem.free, 0.0)
        design, left = problem.jacobian(zero).T, problem.residuals(zero)
        if not (np.isfinite(design).all() and np.isfinite(left).all()):
            return {}
        inverse = np.linalg.pinv(design)
        for _ in range(30):
            left = sign * np.minimum(sign * left, sign * design @ (inverse @ left))
        return problem.named(np.clip(inverse @ left, *problem.limits))

    def improved(self, point: Floats, patience: int) -> Floats:
        """Move terms, the least needed first, until so many moves in a row have failed."""
        objective, floor, count = self.objective, rounding_floor(self.problem, self.problem.loaded), len(self.terms)
        best, failures = objective.minimise(point, 30, 1e-4), 0
        for _ in range(3 * count):
            if failures == min(patience, count) or not floor < best.cost < math.inf:
                break
            term, rest = self._dropped(best.values, failures)
            cost, moved = self._placed(rest, term, [other for other in self.terms if other != term])
            failures += 1
            if cost < best.cost * (1 - _GAIN):
                best, failures = objective.minimise(objective.point(moved), 30, 1e-4), 0
        return best.values

    def _only(self, terms: Collection[Term]) -> Problem:
        """The problem with these terms and the baseline."""
        problem = self.problem
        curve = without(problem.model.curve, _amplitudes(term for term in self.terms if term not in terms))
        absent = dict.fromkeys(sorted({*problem.free} - {*parameters_in(curve)}), 0.0)
        return problem.with_sides(problem.model.left, curve).holding(absent)

    def _placed(self, values: Values, term: Term, others: Collection[Term]) -> tuple[float, Values]:
        """The best fit of this term and the `others`, which have these values, and its cost."""
        objective = objective_of(self._only([term, *others]))
        points = [objective.point(trial) for trial in self._alone(values, term, others)]
        best = _best(objective, points + self._splits(objective, values, term, others), 5, 2)
        best = _best(objective, best, 12, 1)
        return (objective.cost(best[0]), values | objective.named(best[0])) if best else (math.inf, values)

    def _alone(self, values: Values, term: Term, others: Collection[Term]) -> list[Values]:
        """The term's best places in what the `others` leave. The baseline is fitted with it."""
        problem, model = self._only([term]), self.problem.model
        theirs = without(model.curve, _amplitudes(other for other in self.terms if other not in others))
        left = model.left - (theirs - without(model.curve, _amplitudes(self.terms)))
        rows = problem.loaded.with_columns({_UNEXPLAINED: self.problem.evaluate([left], values)[0]})
        problem = problem.with_sides(column(_UNEXPLAINED), problem.model.curve)
        search = Multistart(replace(problem, rows=rows, seed=int(self.rng.integers(1 << 30))))
        taken: list[Names] = [problem.free]
        if others and len(search.objective.layout.nonlinear) > len(term.shape):  # A common width may rather stay.
            taken.append(term.shape + term.amplitudes)
        places = map(search.objective.named, search.brief()[:_PLACES])
        return [values | {name: place[name] for name in names} for place in places for names in taken]

    def _splits(self, objective: Objective, values: Values, term: Term, others: Collection[Term]) -> list[Floats]:
        """Points where the term and one like it share that one's place, a little apart."""
        here, index = objective.measured(objective.point(values)), objective.layout.free.index
        by_shape, points = {frozenset(other.shape): other for other in others}, []
        with np.errstate(all="ignore"):
            sizes = lengths(here.factor[:, :-1])
            for mine, theirs in (pair for family in self.families for pair in itertools.permutations(family, 2)):
                if {*mine} == {*term.shape} and (other := by_shape.get(frozenset(theirs))):
                    new, old, height = list(map(index, mine)), list(map(index, theirs)), index(other.amplitudes[0])
                    reach = abs(sizes[height] * here.values[height]) / sizes[old]  # It alters the term by its own size.
                    for step in self.rng.normal(0, 0.3, (2, len(old))) * reach:
                        points.append(point := here.values.copy())
                        point[new], point[old] = point[old] + step, point[old] - step
                        point[[index(term.amplitudes[0]), height]] = point[height] / 2
        return _best(objective, points, 1, _SPLITS)

    def _dropped(self, point: Floats, rank: int) -> tuple[Term, Values]:
        """The term of this rank in how little it is needed, and the others refitted without it."""
        objective, index = self.objective, self.objective.layout.free.index
        points, boxes = np.tile(point, (len(self.terms), 1)), np.repeat(objective.box, len(self.terms), axis=0)
        for trial, box, term in zip(points, boxes, self.terms, strict=True):
            trial[list(map(index, term.amplitudes))] = 0.0
            held = list(map(index, term.amplitudes + term.shape))
            box[:, held] = trial[held]
        i = np.argsort(objective.minimise_each(points, 0, 0.0, boxes)[:, COST])[rank]
        return self.terms[i], objective.named(objective.minimise(points[i], 8, 1e-3, boxes[i : i + 1]).values)


def _best(objective: Objective, points: list[Floats], iterations: int, count: int) -> list[Floats]:
    """The best few distinct points that so many iterations reach."""
    if not points:
        return []
    moved = objective.clip(np.array(points))
    return list(moved[distinct(objective.minimise_each(moved, iterations, 1e-3)[:, COST], 0.0)[:count]])


def _amplitudes(terms: Iterable[Term]) -> Names:
    return tuple(name for term in terms for name in term.amplitudes)

"""Search a sum of terms one term at a time, since the chance of drawing them all well at once is slight.

Like terms are first chosen from fits to short windows. Otherwise each is placed where it best explains what the others
leave, or by splitting a term like it, and then all are refitted. Once all are in, those that are least needed are
taken out and placed again. The terms of `peaks(...)` are placed as `peak_growth` describes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from piazzi.formula.graph import column, parameters_in
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.passes import lengths
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.solve.objective import Objective, objective_of
from piazzi.solve.search.explore import distinct
from piazzi.solve.search.multistart import Multistart, rounding_floor
from piazzi.solve.search.peak_growth import MOST_ROWS, grow_peaks
from piazzi.solve.search.peak_sums import PeakRows, background_of
from piazzi.solve.search.proposals import Proposer
from piazzi.solve.search.symmetries import symmetries_of
from piazzi.solve.search.terms import Term, nonlinear_terms, without

MANY_TERMS = 3  # So many are grown from the outset.

_UNEXPLAINED = HIDDEN + "unexplained"
_PLACES = 2  # A term's best places alone, and
_SPLITS = 3  # the best splits, that are refitted with all the terms.
_GAIN = 1e-3  # The share of the cost that a move must save.
_PATIENCE = 5  # Moves in a row that may fail.
_WINDOW = 0.7  # Its length, as a share of the rows that there are for each term.
_WINDOWS = 4  # For each term.
_CANCELLING = 3.0  # The terms' sums of squares, added up, over that of their sum.
_INDEPENDENT = 1e-2  # The least share of a derivative that the others may leave.
_DISFAVOUR = 1e3  # A degenerate point is taken only if it costs so many times less.
_BEHIND = 4  # A sum that costs this many times the best is not worth improving.


def grow(search: Multistart) -> list[Floats]:
    """A point with every term placed; or none, if some term is finite nowhere."""
    problem = search.problem
    if (background := background_of(problem)) is not None:
        rows = problem.rows if isinstance(problem.rows, Rows) else search.widen()
        return list(map(search.objective.point, grow_peaks(PeakRows(problem, background, rows, MOST_ROWS))))
    growth = _Growth(problem, search.proposer)
    return [
        growth.improved(growth.objective.point(values), 1)
        for values in growth.placed_locally() or growth.placed_in_turn()
    ]


def regrow(search: Multistart, known: list[Floats]) -> list[Floats]:
    """Further points: the `known` ones improved, and sums whose amplitudes have one sign, and so cannot cancel."""
    problem, proposer = search.problem, search.proposer
    free, trials = _Growth(problem, proposer), []
    for sign in () if free.objective.layout.periodic else (1, -1):
        side = (0.0, math.inf) if sign > 0 else (-math.inf, 0.0)
        signed = problem.with_parameters(
            bounds=dict.fromkeys(_amplitudes(free.terms), side) | {**problem.parameters.bounds}
        )
        growth, held = _Growth(signed, proposer), free.envelope(sign)
        for values in _Growth(signed.holding(held), proposer).placed_in_turn():
            trials.append((growth, growth.objective.minimise(growth.objective.point(values | held), 12, 1e-3).values))
    trials += [(free, point) for point in known]
    if len(trials) == len(known) or len(free.terms) >= MANY_TERMS:
        trials += [(free, free.objective.point(values)) for values in free.placed_in_turn()]
    points, costs = [point for _, point in trials], [free.objective.cost(point) for _, point in trials]
    for i, (growth, point) in enumerate(trials):
        if costs[i] <= min(costs) * (1 if growth is free else _BEHIND):
            points[i] = growth.improved(point, _PATIENCE)
            costs[i] = free.objective.cost(points[i])
    return points


class _Growth:
    def __init__(self, problem: Problem, proposer: Proposer) -> None:
        """It works on the proposer's sample, and takes periodograms of its record."""
        self.problem, self.record, self.rng = replace(problem, rows=proposer.sample), proposer.record, proposer.rng
        self.objective = objective_of(self.problem)
        layout, curve = self.objective.layout, problem.model.curve
        self.families = symmetries_of(curve, layout.free[: layout.linear], layout.nonlinear).families
        alike = {name for family in self.families for component in family for name in component}
        # A term with none like it is most often a background, and so goes first.
        self.terms = sorted(nonlinear_terms(curve, layout.free, layout.linear), key=lambda term: term.shape[0] in alike)

    def placed_in_turn(self, omitted: Collection[Term] = ()) -> list[Values]:
        values, terms = dict.fromkeys(self.problem.free, 0.0), [term for term in self.terms if term not in omitted]
        for i, term in enumerate(terms):
            cost, values = self._placed(values, term, terms[:i])
            if cost == math.inf:
                return []
        return [values]

    def placed_locally(self) -> list[Values]:
        """Like terms, chosen from fits to short windows of the rows. There no broad term can stand for several."""
        by_shape = {frozenset(term.shape): term for term in self.terms}
        family = max(self.families, key=len, default=())
        like = {term: names + term.amplitudes for names in family if (term := by_shape.get(frozenset(names)))}
        local = len(like) > 1 and len(self.problem.model.predictors) == 1 and not self.objective.layout.periodic
        if not (local and (background := self.placed_in_turn(like))):
            return []
        first, placed = next(iter(like)), [term for term in self.terms if term not in like]
        problem = self._left_for(values := background[0], first, placed, self.problem.loaded)
        rows, places = problem.loaded, []
        width = min(max(int(_WINDOW * rows.count / len(like)), 4 * len(problem.free)), rows.count)
        for low in np.unique(np.linspace(0, rows.count - width, _WINDOWS * len(like), dtype=np.int64)):
            window = rows.take(np.arange(low, low + width))
            places += self._places(replace(problem, rows=window), window, 128, 1)
        for term, names in like.items() if places else ():
            placed.append(term)
            objective, taken = objective_of(self._only(placed)), dict(zip(names, like[first], strict=False))
            if term is first:  # It also brings what they have in common.
                taken |= {name: name for name in problem.free}
            points = np.array([objective.point(values | {n: place[taken[n]] for n in taken}) for place in places])
            values = values | objective.named(points[np.argmin(objective.scores(points))])
        return [values] if places else []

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
        best = self._best(objective, points + self._splits(objective, values, term, others), 5, 2)
        best = self._best(objective, best, 12, 1)
        return (objective.cost(best[0]), values | objective.named(best[0])) if best else (math.inf, values)

    def _left_for(self, values: Values, term: Term, others: Collection[Term], rows: Rows) -> Problem:
        """The fit of this term and the baseline to what the `others` leave."""
        problem, model = self._only([term]), self.problem.model
        theirs = without(model.curve, _amplitudes(other for other in self.terms if other not in others))
        left = model.left - (theirs - without(model.curve, _amplitudes(self.terms)))
        rows = rows.with_columns({_UNEXPLAINED: problem.evaluator.evaluate([left], rows, values)[0]})
        return replace(problem.with_sides(column(_UNEXPLAINED), problem.model.curve), rows=rows)

    def _places(self, problem: Problem, record: Rows, draws: int, count: int) -> list[Values]:
        """The best few fits of one term, from a short search."""
        objective = objective_of(problem)
        if not objective.layout.nonlinear:  # The term lies inside another, which is absent.
            return []
        drawn = Proposer(problem, objective, problem.loaded, record, self.rng).draw(
            np.full((len(objective.layout.nonlinear), draws), math.nan)
        )
        drawn = drawn[np.argsort(objective.scores(drawn))[: draws // 32]]
        return list(map(objective.named, self._best(objective, list(drawn), 6, count)))

    def _alone(self, values: Values, term: Term, others: Collection[Term]) -> list[Values]:
        """The term's best places in what the `others` leave."""
        problem = self._left_for(values, term, others, self.problem.loaded)
        record = self._left_for(values, term, others, self.record) if self.objective.layout.periodic else problem
        taken: list[Names] = [problem.free]
        if others and len(objective_of(problem).layout.nonlinear) > len(term.shape):  # A common width may rather stay.
            taken.append(term.shape + term.amplitudes)
        places = self._places(problem, record.loaded, 400, _PLACES)
        return [values | {name: place[name] for name in names if name in place} for place in places for names in taken]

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
        return self._best(objective, points, 1, _SPLITS)

    def _best(self, objective: Objective, points: list[Floats], iterations: int, count: int) -> list[Floats]:
        """The best few distinct points that so many iterations reach. A descent that degenerates is undone."""
        if not points:
            return []
        starts, width = objective.clip(np.array(points)), len(objective.layout.free) + 1
        moved, factors = starts.copy(), np.empty((len(points), width, width))
        costs = objective.minimise_each(moved, iterations, 1e-3, None, factors)[:, COST]
        if (undone := self._degenerate(objective, moved, factors)).any():
            back, factors = starts[undone], factors[undone]
            unmoved = objective.minimise_each(back, 0, 0.0, None, factors)[:, COST]
            still = self._degenerate(objective, back, factors)
            moved[undone] = np.where(still[:, None], moved[undone], back)
            costs[undone] = np.where(still, costs[undone], unmoved / _DISFAVOUR)
            costs[~undone] /= _DISFAVOUR
        return list(moved[distinct(costs, 0.0)[:count]])

    def _degenerate(self, objective: Objective, points: Floats, factors: Floats) -> np.ndarray:
        """Whether terms cancel each other, or one has become too narrow or too broad for the rows to show its shape."""
        free = objective.layout.free
        heights = [free.index(name) for name in _amplitudes(self.terms) if name in free]
        with np.errstate(all="ignore"):
            parts = factors[:, :, heights] * points[:, None, heights]
            cancelling = np.square(parts).sum(axis=(1, 2)) / np.square(parts.sum(axis=2)).sum(axis=1)
            independence = np.abs(factors.diagonal(0, 1, 2)) / np.linalg.norm(factors, axis=1)
            return ~((cancelling < _CANCELLING) & (independence[:, :-1].min(axis=1) > _INDEPENDENT))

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


def _amplitudes(terms: Iterable[Term]) -> Names:
    return tuple(name for term in terms for name in term.amplitudes)

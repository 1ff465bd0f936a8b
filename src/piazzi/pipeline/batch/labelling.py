"""Give each curve of a batch the labelling that its single fit would have.

Which twin of a minimum is the canonical one depends on signs, orders and turns alone. So curves are
sorted into classes by those, the single fit's rule is asked about a member, and its move is made
for the whole class.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from piazzi.formula.graph import Node, column, columns_in, parameter, substitute
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate
from piazzi.kernels.review import SIZE
from piazzi.kernels.rows import Rows
from piazzi.pipeline.batch.solver import BatchSolver, Minima
from piazzi.solve.nonlinear import typical_points
from piazzi.solve.search.canonical import Canonicaliser, keeps_labelling
from piazzi.solve.search.symmetries import Angle, symmetries_of

_PASSES = 3  # Of moves by class. What is still astray then is moved curve by curve.


class Rule(NamedTuple):
    """A parameter's new value: sign·point[source]^power, advanced by so many half turns if it is a phase."""

    source: int
    sign: float
    power: int
    half_turns: float


class Labelling:
    def __init__(self, solver: BatchSolver, found: Minima, local: np.ndarray) -> None:
        """`local` marks the curves that descended from the user's start, and are left alone if they kept its signs."""
        self.solver, self.found, self.local = solver, found, local
        self.batch, self.layout = solver.batch, solver.scout.layout
        free, linear = self.layout.free, self.layout.linear
        self.symmetries = symmetries_of(solver.scout.loss.curve, free[:linear], free[linear:])
        self.given = {*self.batch.problem.parameters.start, *self.batch.starts}

    def apply(self, which: Integers) -> None:
        for remaining in range(_PASSES, -1, -1):
            if not len(which):
                return
            which = np.concatenate([self._relabel(members, remaining > 0) for members in self._classes(which)])

    def _relabel(self, members: Integers, together: bool) -> Integers:
        """Move one class, and return those that need another look."""
        if len(members) > 2:
            pair = members[[0, -1]]
            rules = [self._rules(*self._twin(index)) for index in pair]
            if rules[0] == rules[1] == {}:
                return members[:0]
            if together and rules[0] is not None and rules[0] == rules[1]:
                moved = self._adopt(members, self._moved(self.found.points[members], rules[0]))
                self._one_by_one(members[~moved])
                return members[moved]
        self._one_by_one(members)
        return members[:0]

    def _one_by_one(self, members: Integers) -> None:
        moves = {index: pair[1] for index in members.tolist() if (pair := self._twin(index))[0] is not pair[1]}
        if moves:
            self._adopt(np.array(list(moves)), np.array(list(moves.values())))

    def _twin(self, index: int) -> tuple[Floats, Floats]:
        """A curve's least-squares minimum, and the canonical twin of it: the same array if it is that already."""
        problem, point = self.batch.single(index), self.found.points[index]
        objective = replace(self.solver.scout, rows=problem.rows, held=point[len(self.layout.free) :].tolist())
        if self.local[index] and keeps_labelling(objective, objective.named(point), problem.parameters.start):
            return point, point
        minimum = objective.minimise(point, 50)
        typical = partial(typical_points, problem, objective)
        return minimum.values, Canonicaliser(objective, minimum, problem.parameters.start).canonical(typical)

    def _adopt(self, which: Integers, points: Floats) -> np.ndarray:
        """Move these curves to the minima at these points, where those are as good."""
        there = self.solver.approach(which, self.solver.objective.clip(points), 50)
        ceiling = self.found.cost[which] * (1 + 1e-8) + 1e-24 * self.found.facts[which, SIZE]
        good = there.converged & (there.cost <= ceiling)
        self.found.put(which[good], there.take(good))
        self.local[which[good]] = False
        return good

    def _rules(self, before: Floats, after: Floats) -> dict[int, Rule] | None:
        """What was done to each nonlinear parameter that changed, or None if that is no simple move."""
        rules = {}
        nonlinear = range(self.layout.linear, len(self.layout.free))
        for j in nonlinear if before is not after else ():
            half_turn = self._half_turn(j, after[None])[0]
            for power, source, sign in itertools.product((1, -1), (j, *nonlinear), (1.0, -1.0)):
                with np.errstate(all="ignore"):
                    gap = after[j] - sign * before[source] ** power
                    turns = np.round(gap / half_turn) if half_turn else 0.0
                if abs(gap - turns * half_turn) <= 1e-6 * abs(after[j]):
                    if (rule := Rule(source, sign, power, turns)) != (j, 1, 1, 0):
                        rules[j] = rule
                    break
            else:
                return None
        return rules

    def _moved(self, points: Floats, rules: dict[int, Rule]) -> Floats:
        moved = points.copy()
        with np.errstate(all="ignore"):
            for j, rule in rules.items():
                moved[:, j] = rule.sign * points[:, rule.source] ** rule.power
            for j, rule in rules.items():
                moved[:, j] += rule.half_turns * self._half_turn(j, moved)
        return moved

    def _half_turn(self, j: int, points: Floats) -> Floats:
        """The change in a phase that advances its angle by π; 0 for any other parameter."""
        for phase in self.symmetries.phases:
            if phase.name == self.layout.free[j]:
                return self._at(math.pi / phase.slope, points, {})
        return np.zeros(len(points))

    def _at(self, node: Node, points: Floats, data: dict[str, Floats]) -> Floats:
        """The node at each point, with a row of data each."""
        slots = self.layout.slots
        node = substitute(node, {parameter(name): column(f"{HIDDEN}value of {name}") for name in slots})
        columns = {f"{HIDDEN}value of {name}": points[:, j] for j, name in enumerate(slots)}
        return evaluate([node], Rows(columns | data, len(points)))[0]

    def _classes(self, which: Integers) -> list[Integers]:
        code = np.zeros(len(which), dtype=np.int64)
        with np.errstate(all="ignore"):
            for trait in self._traits(which):
                code = code * 1_000_003 + trait.astype(np.int64)  # A hash: it is meant to overflow.
        order = np.argsort(code, kind="stable")
        return np.split(which[order], np.flatnonzero(np.diff(code[order])) + 1)

    def _traits(self, which: Integers) -> Iterator[np.ndarray]:
        """Whole numbers that are equal for curves which need the same move."""
        points, slots = np.take(self.found.points, which, axis=0), self.layout.slots
        values = dict(zip(slots, points.T, strict=True))
        own = {name: values[which] for name, values in self.batch.starts.items()}
        starts: dict[str, Any] = {**self.batch.problem.parameters.start, **own}
        yield self.local[which]
        for name in self.layout.free:
            yield values[name] < 0
            if name in self.batch.starts:
                yield np.sign(starts[name])
        for upper, lower in self.symmetries.levels:
            yield values[upper] < values[lower]
            if upper in starts and lower in starts:
                yield np.broadcast_to(starts[upper] < starts[lower], len(which))
        for family in self.symmetries.families:
            for key, names in enumerate(zip(*family, strict=True)):
                if key == 0 or not self.given.isdisjoint(names):
                    for a, b in itertools.combinations(names, 2):
                        yield values[a] < values[b]
                        if a in starts and b in starts:
                            yield np.broadcast_to(np.sign(starts[a] - starts[b]), len(which))
                        for name in () if self.given.issuperset(names) else self.given.intersection(names):
                            yield abs(values[a] - starts[name]) < abs(values[b] - starts[name])
        for phase in self.symmetries.phases:
            if phase.name in starts or phase.slope.op == "constant":
                excess = self._at(phase.slope, points, {}) * (values[phase.name] - starts.get(phase.name, 0.0))
            else:
                excess = self._sampling(phase, which)[0]
            yield np.floor(excess / math.pi)
        for frequency in self.symmetries.frequencies:
            yield np.floor(self._sampling(frequency, which)[1] / math.pi)

    def _sampling(self, angle: Angle, which: Integers) -> tuple[Floats, Floats]:
        """For each curve, the angle where its predictor is nearest zero, and the angle between its closest points."""
        curves, names = self.batch.curves, columns_in(angle.argument)
        alike = all(curves.columns[name].ndim == 1 for name in names) and (curves.spans == curves.spans[0]).all()
        marks, shares = [], []
        for index in which[:1] if alike else which:
            rows = curves.rows(index)
            along = rows[names[0]]
            gaps = np.diff(np.unique(along))
            marks.append([rows[name][[abs(along).argmin(), along.argmin(), along.argmax()]] for name in names])
            shares.append(gaps.min() / gaps.sum() if len(gaps) else 0.0)
        places = np.broadcast_to(marks, (len(which), len(names), 3)).T
        points = self.found.points[which]
        origin, first, last = (self._at(angle.argument, points, dict(zip(names, at, strict=True))) for at in places)
        return origin, abs(last - first) * shares

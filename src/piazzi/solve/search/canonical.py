"""Among points that fit equally well, choose the one that a person would write.

That is the lowest alias, `top` above `bottom`, positive widths and then positive amplitudes, phases within ±π,
and like components in order. Where the user gave a start, its signs, turns and order are followed instead.
The graph only suggests moves: one is made if the objective does not notice it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from piazzi.formula.calculus import is_opaque
from piazzi.formula.graph import Node, column, columns_in, constant, parameters_in, substitute
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.parameters import Values
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.search.aliases import phases_by_trial
from piazzi.solve.search.symmetries import Angle, Component, Symmetries, symmetries_of
from piazzi.solve.search.twins import in_order_of_start

_MOST_EXCHANGED = 6  # Nonlinear parameters. The exchanges to try grow as the fourth power.
_REVERSED = 10**7  # The blame for `top` below `bottom`, which outweighs that for any signs.
_DRAWS, _DESCENTS = 96, 8  # In the search for a mirror image.

# Gives so many points at which the named parameters have values typical of the data, and the others these.
Typical = Callable[[Floats, Collection[str], int], Floats]


def resolution(minimum: Minimum) -> float:
    """How much rounding can change the objective near a minimum."""
    factor, cost = minimum.factor, abs(minimum.cost)
    with np.errstate(all="ignore"):
        noise = max(2e-15, minimum.precision / 5) * float(
            np.abs(factor[:, :-1]).max(axis=0) @ np.abs(minimum.values[: len(factor) - 1])
        )
    # Parameters that have run off to cancel each other say nothing about the rounding elsewhere.
    return 1e-9 * cost + min(noise * (noise + 4 * math.sqrt(cost)), 1e-3 * cost + 10 * noise * noise)


def keeps_labelling(objective: Objective, values: Mapping[str, float], start: Mapping[str, float]) -> bool:
    """Whether a descent from `start` has kept the signs and the order of its nonlinear parameters."""
    layout = objective.layout
    nonlinear = layout.nonlinear
    for name in nonlinear:
        if values[name] * start[name] < 0:
            return False
    symmetries = symmetries_of(
        objective.evaluator.explicit(objective.loss.curve), layout.free[: layout.linear], nonlinear
    )
    return keeps_order(symmetries, values, start) and not _reordered(objective, dict(values), start)


def _reordered(objective: Objective, values: Values, start: Mapping[str, float]) -> Values:
    """The changes that put the like components of a function that is called in the order of the start."""
    if not objective.evaluator.is_function:
        return {}
    moved = in_order_of_start(objective.evaluator, objective.rows.sample(SAMPLE), values, start, objective.bounds)
    return {} if moved is values else {name: moved[name] for name in objective.layout.free}


def keeps_order(symmetries: Symmetries, values: Mapping[str, float], start: Mapping[str, float]) -> bool:
    if symmetries.levels and any(values[upper] < values[lower] for upper, lower in _levels(symmetries, start)):
        return False
    families = symmetries.families
    return not families or all(_arranged(family, values, start) == list(family) for family in families)


def _levels(symmetries: Symmetries, start: Mapping[str, float]) -> list[tuple[str, str]]:
    """Pairs of parameters, the one that should be higher first. A start may reverse what their names say."""
    return [(b, a) if start.get(a, math.nan) < start.get(b, math.nan) else (a, b) for a, b in symmetries.levels]


def _arranged(
    family: tuple[Component, ...], values: Mapping[str, float], start: Mapping[str, float]
) -> list[Component]:
    """For each component, the one whose values it should take."""
    for key in range(len(family[0])):
        given = {c: start[c[key]] for c in family if c[key] in start}
        rising = sorted(family, key=lambda c: values[c[key]])
        if len(set(given.values())) == len(family):
            source = dict(zip(sorted(family, key=given.__getitem__), rising, strict=True))
            return [source[c] for c in family]
        if given and len(given) < len(family):
            source = {}
            for c, wanted in given.items():
                source[c] = rising.pop(int(np.argmin([abs(values[other[key]] - wanted) for other in rising])))
            return [source[c] if c in source else rising.pop(0) for c in family]
    return sorted(family, key=lambda c: values[c[0]])


def _exchange(point: Floats, pair: Sequence[int], sign: int = 1) -> Floats:
    moved = point.copy()
    moved[list(pair)] = sign * point[list(pair[::-1])]
    return moved


class Canonicaliser:
    def __init__(self, objective: Objective, minimum: Minimum, start: Mapping[str, float]) -> None:
        layout = objective.layout
        self.objective, self.start, self.point = objective, start, minimum.values
        self.ceiling = minimum.cost + resolution(minimum)
        self.rows: Rows = objective.rows.sample(SAMPLE)
        self.index = {name: j for j, name in enumerate(layout.free)}
        self.symmetries = symmetries_of(
            objective.evaluator.explicit(objective.loss.curve), layout.free[: layout.linear], layout.nonlinear
        )
        if objective.evaluator.is_function:
            self.symmetries = self.symmetries._replace(phases=phases_by_trial(objective, self.rows, self.point))
        self.signs = np.array([math.copysign(1, start.get(name) or 1) for name in layout.free])
        # A sign that the user chose counts most; a phase or an offset has no right sign.
        self.stakes = np.array(
            [(100 if j >= layout.linear else 1) * (1000 if start.get(name) else 1) for name, j in self.index.items()]
        )
        self.stakes[[self.index[phase.name] for phase in self.symmetries.phases]] = 0
        self.stakes[[self.index[name] for name in self.symmetries.offsets if name not in start]] = 0
        self.levels = [(self.index[upper], self.index[lower]) for upper, lower in _levels(self.symmetries, start)]

    def canonical(self, typical: Typical | None = None) -> Floats:
        """The twin to report. With `typical`, a mirror image is searched for too."""
        for frequency in self.symmetries.frequencies:
            self._lowest_alias(frequency)
        self._right_signs()
        for family in self.symmetries.families:
            values = self.objective.named(self.point)
            moves = zip(family, _arranged(family, values, self.start), strict=True)
            changes = {
                name: values[other]
                for own, source in moves
                if own != source
                for name, other in zip(own, source, strict=True)
            }
            before = self.point
            if changes and self._adopt([self._with(changes)], 12):
                self._right_signs()
                # In a·(exp(-x/u) - exp(-x/v)) the order decides the amplitude's sign, which counts for more.
                if self.start.keys().isdisjoint(changes) and self._blame(self.point) > self._blame(before):
                    self.point = before
        if changes := _reordered(self.objective, self.objective.named(self.point), self.start):
            self._adopt([self._with(changes)], 0)
        for phase in self.symmetries.phases:
            self._within_a_turn(phase)
        if typical is not None:
            self._unmirror(typical)
        return self.point

    def _unmirror(self, typical: Typical) -> None:
        """Move to a twin with better signs that no simple move reaches.

        A curve between two levels can be run backwards: its rate changes sign, and the other parameters change
        in ways that depend on the formula. So each wrong rate is turned round and held, and the rest are searched for.
        """
        objective, names = self.objective, self.objective.layout.nonlinear
        if len(names) < 2 or (self.levels and self._blame(self.point) < _REVERSED):
            return
        dear = self.start if is_opaque(objective.loss.curve) else ()  # Any parameter of a function might be a rate.
        for name in (name for name in self.symmetries.rates if name not in dear):
            j, (low, high) = self.index[name], objective.box[0, :, self.index[name]]
            if (self.levels or self.point[j] * self.signs[j] < 0) and low <= -self.point[j] <= high:
                points = typical(self._with({name: -self.point[j]}), set(names) - {name}, _DRAWS)
                points = points[np.argsort(objective.scores(points))[:_DESCENTS]]
                box = objective.box.copy()
                box[0, :, j] = -self.point[j]
                costs = objective.minimise_each(points, 30, 1e-6, box)[:, COST]
                if costs.min() <= 1.01 * self.ceiling and self._adopt(points, 30, self._blame(self.point)):
                    self.canonical()

    def _with(self, changes: Mapping[str, float], point: Floats | None = None) -> Floats:
        moved = (self.point if point is None else point).copy()
        moved[[self.index[name] for name in changes]] = list(changes.values())
        return moved

    def _at(self, node: Node, rows: Rows | None = None) -> Floats:
        return self.objective.evaluator.evaluate([node], rows or self.rows, self.objective.named(self.point))[0]

    def _blame(self, points: Floats) -> Any:
        reversals = sum(points[..., upper] < points[..., lower] for upper, lower in self.levels)
        return (points[..., : len(self.signs)] * self.signs < 0) @ self.stakes + _REVERSED * reversals

    def _adopt(self, trials: Iterable[Floats], iterations: int, worst_blame: float = math.inf) -> bool:
        """Move to the trial with the best signs among those that fit as well, after so many iterations."""
        points = self.objective.clip(np.array(list(trials)))
        costs = (
            self.objective.minimise_each(points, iterations, 1e-10)[:, COST]
            if iterations
            else self.objective.scores(points)
        )
        blame = np.where(costs <= self.ceiling, self._blame(points), math.inf)
        if not blame.min() < worst_blame:
            return False
        self.point = points[blame.argmin()]
        return True

    def _turned(self, points: list[Floats], phases: Iterable[Angle], turns: Iterable[float]) -> list[Floats]:
        """The points, and each again with one phase advanced by each of these turns."""
        shifts = [
            (phase.name, 2 * math.pi * turn / slope)
            for phase, turn in itertools.product(phases, turns)
            if (slope := self._at(phase.slope)[0])
        ]
        return points + [self._with({name: p[self.index[name]] + shift}, p) for p in points for name, shift in shifts]

    def _right_signs(self) -> None:
        nonlinear = range(self.objective.layout.linear, len(self.signs))
        while blame := self._blame(self.point):
            wrong = [j for j in nonlinear if self.stakes[j] and self.point[j] * self.signs[j] < 0]
            # A width may flip alone, a frequency with its phase, and a sigmoid's slope with its midpoint.
            groups = {frozenset(pair) for pair in itertools.product(wrong, nonlinear)}
            for wave in self.symmetries.frequencies:  # A plane wave turns round in all its predictors at once.
                own = {self.index[f.name] for f in self.symmetries.frequencies if f.argument is wave.argument}
                if len(own) > 1 and not own.isdisjoint(wrong):
                    inside = {self.index[name] for name in parameters_in(wave.argument) if name in self.index}
                    groups |= {frozenset(own), frozenset(inside)}
            if not wrong or blame >= _REVERSED:
                groups |= {frozenset([j]) for j in nonlinear}
            flipped = [
                self.point * [-1 if j in group else 1 for j in range(len(self.point))]
                for group in sorted(groups, key=sorted)
            ]
            for pair in self.levels if blame >= _REVERSED else ():  # They may not be known to be linear.
                flipped += [_exchange(point, pair) for point in flipped]
            with np.errstate(all="ignore"):
                trials = self._turned([self.point, *flipped], self.symmetries.phases, [0.5, 0.25])
                inverted = [
                    self._with({name: 1 / p[j]}, p)
                    for p in flipped[: 4 * len(wrong)]
                    for name, j in self.index.items()
                    if j in nonlinear
                ]
            if not self._adopt(trials + inverted + self._exchanged(wrong), 0, blame):
                return

    def _exchanged(self, wrong: list[int]) -> list[Floats]:
        """Points where two parameters without a start have traded places, or, as in exp(a·x) + exp(-b·x), signs too."""
        layout = self.objective.layout
        movable = [self.index[name] for name in layout.nonlinear if name not in self.start]
        if len(movable) > _MOST_EXCHANGED:
            return []
        pairs = list(itertools.combinations(movable, 2))
        plain = [_exchange(self.point, pair) for pair in pairs]
        return plain + [
            _exchange(p, pair, -1) for pair in pairs if set(pair) <= set(wrong) for p in (self.point, *plain)
        ]

    def _within_a_turn(self, phase: Angle) -> None:
        slope, value = float(self._at(phase.slope)[0]), self.point[self.index[phase.name]]
        if phase.name in self.start or phase.slope.op == "constant":
            excess = slope * (value - self.start.get(phase.name, 0.0))
        else:  # A time of arrival, as in sin(w·(t - t0)), belongs near the data.
            excess = self._at(phase.argument)[np.abs(self.rows[columns_in(phase.argument)[0]]).argmin()]
        # The period is half a turn for sin² and tan. It may also be several, as in sin(x + φ) + sin(x + φ/2).
        for period, iterations, blame in (math.pi, 0, self._blame(self.point) + 1), (2 * math.pi, 2, math.inf):
            if period / 2 < abs(excess) < math.inf:
                moved = self._with({phase.name: value - period * round(excess / period) / slope})
                if self._adopt([moved], iterations, blame):
                    return

    def _lowest_alias(self, frequency: Angle) -> None:
        along = columns_in(frequency.slope)[0]
        # A plane wave has aliases along each predictor, and there the sign of a frequency counts.
        across = {column(x): constant(self.rows[x][0]) for x in columns_in(frequency.argument) if x != along}
        argument = substitute(frequency.argument, across)
        angles, gaps = np.unique(self._at(argument)), np.diff(np.unique(self._at(column(along))))
        if len(angles) < 2 or not np.isfinite(angles).all():
            return
        step = float(np.ptp(angles) * gaps.min() / gaps.sum())  # The phase between the closest points.
        folded = math.remainder(step, 2 * math.pi) if across else abs(math.remainder(step, 2 * math.pi))
        if step <= math.pi * (1 + 1e-9) or folded == 0:
            return
        value = self.point[self.index[frequency.name]]
        before = self.point
        trials = [self._with({frequency.name: value * ratio}) for ratio in (folded / step, step / folded)]
        phases = [phase for phase in self.symmetries.phases if phase.argument is frequency.argument]
        for trial in self._turned(trials, phases, [0.25, 0.5, 0.75]):
            if self._adopt([trial], 12) and np.ptp(self._at(argument)) < np.ptp(angles) * (1 - 1e-6):
                wanted = abs(self.start.get(frequency.name, math.nan))  # Signs are put right afterwards.
                if not abs(abs(self.point[self.index[frequency.name]]) - wanted) > abs(abs(value) - wanted):
                    return
            self.point = before

"""The search for a batch: each curve starts from the minima of others, and those that this does not serve search alone.

Effort goes where doubt is. Curves are taken most suspect first, and a costlier stage goes on for as
long as it keeps overturning what a cheaper one found.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError, FitError
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.review import INDEPENDENCE, PATTERN, RSS, SIZE, TERM_GAIN, TERM_WALD, TSS
from piazzi.model.baseline import LARGEST_RESPONSE, is_rounding
from piazzi.pipeline.batch.labelling import Labelling
from piazzi.pipeline.batch.solver import BatchSolver, Minima, best_starts
from piazzi.progress import Progress
from piazzi.solve.acceptance import FEW_ROWS, explains, needs_guidance, null_rss, strayed, unguided, visibility
from piazzi.solve.search.multistart import Multistart

# Solves these curves one at a time. Gives each one's values and objective, or None if it has no fit.
Alone = Callable[[Integers], list[tuple[Mapping[str, float], float] | None]]

_LEAST_INDEPENDENCE = 1e-6  # Below it a single fit decides the rank, and keeps the digits.

_MODEST = 1000  # Curves. So few can all afford the wide stage.
_SLAB = 256  # Curves that the wide stage takes at a time.
_DRAWS, _DRAWN_FROM = 512, 4  # Proposals of the single search that join the wide stage, and from how many curves.
_AUDITS = 4  # The searches that must agree with the batch before the rest of it is believed.
_STRONG = 50.0  # An explained χ² that no fit to noise reaches.
_CHANCE = 5.0  # The pattern score that a million sound fits stay below.


def is_regular(found: Minima, counts: Integers) -> np.ndarray:
    """Whether each descent reached a minimum at which the data determines every parameter."""
    size = found.facts[:, SIZE]
    squarable = (size == 0) | ((size > counts / LARGEST_RESPONSE**2) & (size < counts * LARGEST_RESPONSE**2))
    return found.converged & (found.facts[:, INDEPENDENCE] > _LEAST_INDEPENDENCE) & squarable


def _null_rss(facts: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return null_rss(facts[:, RSS], facts[:, TSS], facts[:, TERM_GAIN])


class Grades(NamedTuple):
    regular: np.ndarray  # A true, isolated minimum.
    strong: np.ndarray  # And it explains far more than chance could.
    sound: np.ndarray  # And a single fit from a start would stop there.

    @property
    def plausible(self) -> np.ndarray:
        return self.strong | self.sound


class WarmStart:
    def __init__(self, solver: BatchSolver, alone: Alone) -> None:
        self.solver, self.alone, self.batch = solver, alone, solver.batch
        self.layout = solver.scout.layout
        self.found = solver.nowhere()
        self.searched, self.outdone, self.local = np.zeros((3, len(self.batch.curves)), dtype=bool)
        self.labelling = Labelling(solver, self.found, self.local)
        self.usual_resolvable: Floats | None = None

    def run(self, which: Integers) -> tuple[Integers, Minima]:
        """Fit these curves. Returns those for which the batch's minimum stands, with those minima."""
        pending = which
        plain = self.solver.scout is self.solver.objective  # A family searches even when it is given a start.
        started = plain and self.labelling.given.issuperset(self.layout.nonlinear)
        if started:
            # Where a start leads astray, a warm one is the quicker way back; but a wave keeps its phase from its own.
            retry = self.layout.periodic or len(which) <= _MODEST
            starts = self.batch.points(self.solver.objective, which)
            there = self.solver.settle(which, starts, retry=retry)
            self.found.put(which if len(which) < len(self.local) else slice(None), there)
            self.local[which] = self._grades(which, there).sound & np.logical_not(
                strayed(self.solver.scout, starts.T, there.points.T)
            )
            if needs_guidance(self.layout, (count := self.batch.curves.lengths[which]).min(initial=FEW_ROWS)):
                first = self.solver.scores(which, starts)
                self.local[which] &= ~unguided(self.layout, first, _null_rss(there.facts), count)
            pending = which[~self.local[which]]
        if len(pending):
            self._warm_start(which, pending)
            self._search_alone(pending, started and len(which) >= _MODEST)
        kept = which[~self.searched[which] | self.outdone[which]]
        self.labelling.apply(kept)
        return kept, self.found.take(kept)

    def _grades(self, which: Integers, found: Minima | None = None) -> Grades:
        """`solve.acceptance.sound_optimum` for many curves, with its lesser degrees."""
        found, layout, count = found or self.found.take(which), self.layout, self.batch.curves.lengths[which]
        rss, size = found.facts[:, RSS], found.facts[:, SIZE]
        nonlinear = slice(layout.linear, len(layout.free))
        with np.errstate(all="ignore"):
            regular = is_regular(found, count)
            # A parameter that could double unnoticed may be running off, unless it is as sharp as in
            # other curves and merely near zero.
            visible = visibility(found.cost, count, size)
            resolvable = visible[:, None] * found.norms[:, nonlinear]
            faint = abs(found.points[:, nonlinear]) < resolvable
            if self.usual_resolvable is None and len(clear := np.flatnonzero(regular & ~faint.any(axis=1))) >= 16:
                self.usual_resolvable = np.median(np.nan_to_num(resolvable[subsample(clear, _SLAB)]), axis=0)
            regular &= ~(
                faint & (resolvable > (0 if self.usual_resolvable is None else 5 * self.usual_resolvable))
            ).any(axis=1)
            null = _null_rss(found.facts)
            strong = is_rounding(rss, size) | ((null - rss) * (count - len(layout.free)) > _STRONG * rss)
            sound = explains(layout, rss, null, size, count, found.facts[:, PATTERN], found.facts[:, TERM_WALD])
        return Grades(regular, regular & strong, regular & sound)

    def _by_suspicion(self, which: Integers) -> Integers:
        """In turn, the curves with the most left unexplained and those with the clearest pattern in it."""
        found = self.found.take(which)
        facts = found.facts
        with np.errstate(all="ignore"):
            pattern = np.where(is_rounding(facts[:, RSS], facts[:, SIZE]), -np.inf, facts[:, PATTERN])
            orders = np.argsort([-facts[:, RSS] / _null_rss(facts), -pattern], axis=1)
        ranks = np.empty_like(orders)
        np.put_along_axis(ranks, orders, np.arange(len(which)), axis=1)
        return which[np.argsort(ranks.min(axis=0))]

    def _warm_start(self, everyone: Integers, pending: Integers) -> None:
        draws = self._draws(pending)
        if not len(self._donors(everyone, 1)):
            self._improve(subsample(pending, _SLAB), draws, 12)
        if len(pending) > _MODEST:
            self._improve(pending, _diverse(self._donors(everyone, 2 * _SLAB), 24, self.layout.linear), 2)
            doubtful = pending[~self._grades(pending).strong]
            self._improve(doubtful, self._donors(everyone, 192), 4)

        starts = np.concatenate([self._donors(everyone, _SLAB), draws])
        sure = self._grades(pending).strong & (len(pending) > _MODEST)
        self._improve(pending[~sure], starts, 16)
        queue = self._by_suspicion(pending[sure])
        with Progress("Checking curves", len(queue)) as progress:
            for first in range(0, len(queue), _SLAB):
                if not self._improve(queue[first : first + _SLAB], starts, 16):
                    break
                progress.advance(_SLAB)

    def _draws(self, which: Integers) -> Floats:
        """Starts that the single search would try, for a few of these curves."""
        sources, free = subsample(which, _DRAWN_FROM), len(self.layout.free)
        drawn = [self.batch.points(self.solver.scout, sources)[:, :free]] if self.labelling.given else []
        for index in sources.tolist():
            with contextlib.suppress(DataError, FitError):
                multistart = Multistart(self.batch.single(index))
                start = multistart.problem.parameters.start
                origin = multistart.objective.point({})
                points = multistart.typical(origin, self.layout.free, _DRAWS // len(sources))[:, :free]
                for j, name in enumerate(self.layout.free):
                    if name in start:
                        points[::2, j] = start[name]
                drawn.append(points)
        return np.concatenate([np.empty((0, free)), *drawn])

    def _donors(self, which: Integers, count: int) -> Floats:
        """The free values of up to `count` believable fits from all over the batch."""
        landed = subsample(which[self.found.converged[which]], 4 * _SLAB)
        return self.found.points[subsample(landed[self._grades(landed).plausible], count), : len(self.layout.free)]

    def _improve(self, which: Integers, starts: Floats, descents: int) -> bool:
        """Try these starts on these curves, and say whether any gained."""
        if not (len(which) and len(starts)):
            return False
        solver, found = self.solver, self.found
        starts = np.where(np.arange(starts.shape[1]) < self.layout.linear, 0.0, starts)
        starts = solver.scout.clip(starts)
        there = solver.settle(which, best_starts(self.batch, solver.scout, which, starts, descents), 50)
        gained = self._beats(there.cost, which, there.facts[:, SIZE])
        with np.errstate(all="ignore"):
            tied = there.cost <= found.cost[which] * (1 + 1e-8)
        kept = gained | (tied & there.converged & ~found.converged[which])
        found.put(which[kept], there.take(kept))
        return bool(gained.any())

    def _beats(self, cost: Floats, which: Integers, size: Floats) -> np.ndarray:
        with np.errstate(all="ignore"):
            return cost * (1 + 1e-7) + 1e-24 * size < self.found.cost[which]

    def _search_alone(self, pending: Integers, trust_chance: bool) -> None:
        """Search each curve that has no believable fit, and then audit the others. What is learnt is passed on."""
        size, audits = _AUDITS, _AUDITS
        while len(pending := pending[~self.searched[pending]]):
            grades = self._grades(pending)
            # In a modest batch, all that would search further in a single fit may do so.
            needy = ~grades.plausible | (~grades.sound & (not trust_chance and (~grades.sound).sum() <= 8 * _AUDITS))
            if needy.any():
                chosen, size = subsample(pending[needy], size), 2 * size
            else:
                facts = self.found.facts[pending]
                usual = (facts[:, PATTERN] < _CHANCE) & (facts[:, RSS] < 0.5 * _null_rss(facts)) & trust_chance
                chosen, audits = self._by_suspicion(pending[~usual])[:audits], 2 * audits
            lessons, overturned = self._search(chosen)
            if not (needy.any() or overturned):
                return
            self._improve(pending[~self.searched[pending]], subsample(lessons, _SLAB), 2)

    def _search(self, which: Integers) -> tuple[Floats, bool]:
        """Fit these curves alone: the minima that warm starts had missed, and whether they were ever wrong."""
        self.searched[which] = True
        results = self.alone(which)
        costs = np.array([np.inf if result is None else result[1] for result in results])
        size = np.nan_to_num(self.found.facts[which, SIZE])
        better = self._beats(costs, which, size)
        missed = np.isfinite(costs) & (self.found.cost[which] * (1 + 1e-7) + 1e-24 * size < costs)
        self.outdone[which] = missed & self._grades(which).strong  # A search, too, can miss.
        lessons = [
            [r[0][name] for name in self.layout.free] for r, new in zip(results, better, strict=True) if r and new
        ]
        return np.reshape(lessons, (-1, len(self.layout.free))), bool(lessons) or None in results


def subsample(items: np.ndarray, count: int) -> np.ndarray:
    return items if len(items) <= count else items[np.linspace(0, len(items) - 1, count).astype(np.int64)]


def _diverse(points: Floats, count: int, linear: int) -> Floats:
    """Points that cover the others: each is farthest from those before it, in the ranks of its nonlinear values."""
    if len(points) <= count:
        return points
    ranks = np.argsort(np.argsort(points[:, linear:], axis=0), axis=0).astype(np.float64)
    distances, chosen = np.square(ranks - len(points) / 2).sum(axis=1), list[int]()
    for _ in range(count):
        chosen.append(int(distances.argmax() if chosen else distances.argmin()))
        distances = np.minimum(distances, np.square(ranks - ranks[chosen[-1]]).sum(axis=1))
    return points[chosen]

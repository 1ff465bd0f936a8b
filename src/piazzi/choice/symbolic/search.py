"""A best-first search over formulas, in bands of price, so that simple ones are never crowded out."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.choice.symbolic.dictionary import Dictionary
from piazzi.choice.symbolic.expressions import Sum, constants_in, key_of, price_of
from piazzi.choice.symbolic.growing import growths
from piazzi.choice.symbolic.programs import decode, encode
from piazzi.choice.symbolic.reshaping import reshapings
from piazzi.choice.symbolic.seeds import seeds
from piazzi.choice.symbolic.simplifying import deletions, simplifications
from piazzi.choice.symbolic.sites import Edit, Sites
from piazzi.kernels.assembler import MOST_ROWS, fit_programs
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.kernels.threads import in_parallel

MOST_CONSTANTS = 10
SIMPLIFY, GROW, RESHAPE = range(3)
_BAND = 3.0
import os
_THRIFTS = eval(os.environ.get("TH", "1, 8, 3, 20, 2, 12, 5, 40"))
_MIX = eval(os.environ.get("MIX", "(GROW, 6), (RESHAPE, 2), (SIMPLIFY, 10), (SIMPLIFY, 4)"))
_HEADROOM = 20.0  # How much dearer than the leader a formula may be, on the way to a better one.
_ITERATIONS, _TOLERANCE = 15, 1e-4
_ATTEMPTS = 3  # At one structure, from different starts.


class Trial(NamedTuple):
    score: float  # misfit + price
    key: str
    misfit: float  # n·log(RSS)
    price: float
    constants: int
    structure: Sum
    program: Floats

    @property
    def formula(self) -> Sum:
        return decode(self.structure, self.program)


class Search:
    """Work is done in rounds. Their jobs share nothing that changes, so the result does not depend on the threads."""

    def __init__(
        self, variables: Sequence[Sum], columns: Floats, y: Floats, weights: Floats, charge: Callable[[int], float]
    ) -> None:
        """`charge` is the price of so many fitted constants."""
        self.variables, self.columns, self.y = variables, columns, y
        self.weights = weights / np.abs(weights * y).max()
        self.rows = Rows(dict(enumerate([*columns, y, self.weights])), len(y))
        self.charges = [charge(count) for count in range(min(MOST_CONSTANTS, len(y) - 2) + 1)]
        self.least_rss = 1e-26 * float(np.sum((self.weights * y) ** 2))
        with np.errstate(all="ignore"):
            self.dictionary = Dictionary(variables, columns)
        self.trials: dict[str, Trial] = {}
        self.attempts: dict[str, int] = defaultdict(int)
        self.curves: dict[tuple[int, float], float] = {}
        self.waiting: list[dict[int, list[Trial]]] = [defaultdict(list) for _ in range(3)]
        self.leader: Trial | None = None
        self.turns = [0, 0, 0]
        self.work = self.rounds = self.found_at = 0

    def seed(self, formulas: Iterable[Sum] = (), thorough: bool = False) -> None:
        with np.errstate(all="ignore"):
            first = seeds(self.variables, self.dictionary, self.columns, self.y, self.weights, thorough)
            self._record(self._tried([*(lambda f=f: f for f in formulas), *first], -math.inf))

    def advance(self) -> bool:
        """One round; False if nothing is left to try."""
        self.rounds += 1
        if self.rounds == 5:
            self.seed(thorough=True)
        for kind, count in _MIX:
            jobs = [(trial, kind) for trial in self._next(kind, count)]
            for found in in_parallel(self._expanded, jobs) if jobs else ():
                self._record(found)
        return any(heap for bands in self.waiting for heap in bands.values())

    def _next(self, kind: int, count: int) -> Iterator[Trial]:
        """The best by turns with prices counted once, and many times over."""
        bands = self.waiting[kind]
        assert self.leader
        top = int((self.leader.price + _HEADROOM / 2) / _BAND)
        for _ in range(count):
            self.turns[kind] += 1
            thrift = _THRIFTS[self.turns[kind] % len(_THRIFTS)]
            if heaps := [heap for band, heap in bands.items() if heap and band <= top]:
                yield heapq.heappop(min(heaps, key=lambda heap: heap[0].misfit + thrift * heap[0].price))

    def _expanded(self, trial: Trial, kind: int) -> list[Trial]:
        with np.errstate(all="ignore"):
            try:
                sites = Sites(trial.formula, self.columns, self.weights)
                if kind == SIMPLIFY:
                    return self._tried(simplifications(sites), trial.misfit)
                if kind == RESHAPE:
                    found = self._tried(reshapings(sites, self.variables), trial.misfit)
                    for smaller in sorted(self._tried(deletions(sites), None))[:2]:  # To exchange one word for another.
                        found += self._grown(Sites(smaller.formula, self.columns, self.weights), trial.misfit, (3,))
                    return found
                return self._grown(sites, trial.misfit, (1, 8))
            except (ArithmeticError, ValueError):  # Its constants have run beyond float64.
                return []

    def _grown(self, sites: Sites, to_beat: float, thrifts: Sequence[float]) -> list[Trial]:
        basis = np.linalg.qr(sites.jacobian().T)[0]
        residual = self.weights * (self.y - sites.sums[0].values)
        residual -= basis @ (residual @ basis)
        return self._tried(growths(sites, self.dictionary, basis, residual, thrifts), to_beat)

    def _tried(self, edits: Iterable[Edit], to_beat: float | None) -> list[Trial]:
        """Fit the formulas that are new, or that a better start may improve."""
        dearest = self.leader.price + _HEADROOM if self.leader else math.inf
        chosen, programs = [], []
        for edit in edits:
            try:
                formula = edit()
                key, constants = key_of(formula), constants_in(formula)
                if not 0 < constants < len(self.charges):
                    continue
                if to_beat is not None and (known := self.trials.get(key)) and not (
                    ("sin" in key or "cos" in key) or (self.attempts[key] < _ATTEMPTS and known.misfit > to_beat)
                ):
                    continue
                price = price_of(formula) + self.charges[constants]
                if price <= dearest and len(program := encode(formula, [])) <= 3 * MOST_ROWS:
                    chosen.append((key, price, constants, formula))
                    programs.append(program)
            except (ArithmeticError, ValueError):
                continue
        costs, fitted = fit_programs(programs, self.rows, _ITERATIONS, _TOLERANCE)
        misfits = (len(self.y) * np.log(np.maximum(costs, self.least_rss))).tolist()
        return [
            Trial(misfit + price, key, misfit, price, constants, formula, program)
            for (key, price, constants, formula), misfit, program in zip(chosen, misfits, fitted, strict=True)
        ]

    def _is_sound(self, trial: Trial) -> bool:
        """Near a pole a curve can dwarf the data, and then rounding makes any fit seem perfect."""
        try:
            with np.errstate(all="ignore"):
                sites = Sites(trial.formula, self.columns, self.weights)
                rss = np.sum((self.weights * (self.y - sites.sums[0].values)) ** 2)
        except (ArithmeticError, ValueError):
            return False
        return bool(len(self.y) * np.log(max(rss, self.least_rss)) < trial.misfit + 1) and not sites.has_pole()

    def _record(self, found: list[Trial]) -> None:
        self.work += len(found) + 5
        for trial in found:
            self.attempts[trial.key] += 1
            known = self.trials.get(trial.key)
            if known and not trial.misfit < known.misfit - 0.5:
                continue
            self.trials[trial.key] = trial
            # The same misfit with as many constants is the same curve, written in another way.
            curve = trial.constants, round(trial.misfit, 3)
            if not (trial.misfit < math.inf and trial.price < self.curves.get(curve, math.inf)):
                continue
            self.curves[curve] = trial.price
            if self.leader is None or trial.score < self.leader.score:
                if not self._is_sound(trial):
                    del self.trials[trial.key]
                    continue
                if self.leader is None or trial.score < self.leader.score - 1:
                    self.found_at = self.work
                self.leader = trial
            for bands in self.waiting:
                heapq.heappush(bands[int(trial.price / _BAND)], trial)

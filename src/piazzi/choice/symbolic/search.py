"""A best-first search over formulas, by edits that simplify, grow or reshape those already fitted."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from piazzi.choice.candidates import ROUNDING
from piazzi.choice.symbolic.dictionary import Dictionary
from piazzi.choice.symbolic.expressions import Sum, constants_in, is_plain, key_of, price_of, variables_in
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
ALLOWANCE = 7.0  # The structure that a model of the catalogue has for nothing.
SIMPLIFY, GROW, RESHAPE = range(3)
_ROUND = (SIMPLIFY, 6), (GROW, 6), (RESHAPE, 2), (SIMPLIFY, 10)  # So many formulas get each kind of edit.
# Far from the truth any addition gains more than its price. So formulas are picked by turns with prices counted
# this many times over, and the simple ones are never crowded out.
_THRIFTS = (1, 8, 3, 20, 2, 12, 5, 40)
_BAND = 3.0  # Of prices that share a heap.
_HEADROOM = 24.0  # How much dearer than the leader a formula may be, on the way to a better one.
_ALWAYS_AFFORDABLE = 50.0  # A wave with its phase costs this much more than a constant.
_LOOSEST = 0.2  # The standard error of a coefficient that is taken to be 1.
_MOST_LEVERAGE = 0.99  # Beyond it, a part of the formula is there for a single row, such as a typing error.
_LINEAR = 2.5  # Off each term of a linear regression, which is the commonest of laws.
_THOROUGH_ROUND = 3
_FEW_VARIABLES = 5
_ITERATIONS, _TOLERANCE = 15, 1e-4
_ATTEMPTS = 3  # At one structure, from different starts.


class Attempt(NamedTuple):
    score: float  # misfit + price
    key: str
    misfit: float  # n·log(RSS)
    price: float
    structure_price: float
    constants: int
    structure: Sum
    program: Floats

    @property
    def formula(self) -> Sum:
        return decode(self.structure, self.program)


class FormulaSearch:
    """The jobs of a round share nothing that changes, so the result does not depend on the number of threads."""

    def __init__(
        self, variables: Sequence[Sum], columns: Floats, y: Floats, weights: Floats, charge: Callable[[int], float],
        known: Iterable[Sum] = (),
    ) -> None:  # fmt: skip
        """`charge` is the price of so many fitted constants. The `known` formulas are tried first."""
        # A sample may miss a rare value.
        variables = [x for x in variables if np.ptp(columns[next(variables_in(x))]) > 0]
        self.variables, self.columns, self.y = variables, columns, y
        self.weights = weights / np.abs(weights * y).max()
        self.rows = Rows({str(k): values for k, values in enumerate([*columns, y, self.weights])}, len(y))
        self.charges = [charge(count) for count in range(min(MOST_CONSTANTS, len(y) - 2) + 1)]
        self.least_rss = ROUNDING * float(np.sum((self.weights * y) ** 2))
        self.trials: dict[str, Attempt] = {}
        self.curves: dict[tuple[int, float], Attempt] = {}  # The cheapest way found to write each.
        self.leader = Attempt(math.inf, "", math.inf, math.inf, 0, 0, (), y)
        self.work = self.rounds = self.found_at = 0  # Work is counted in fits.
        self._attempts: dict[str, int] = defaultdict(int)
        self._waiting: list[dict[int, list[Attempt]]] = [defaultdict(list) for _ in range(3)]
        self._thrifts = [cycle(_THRIFTS) for _ in range(3)]
        self._active = variables
        self._headroom = _HEADROOM * (1 + 20 / len(y))  # Prices are higher with few rows.
        with np.errstate(all="ignore"):
            self.dictionary = Dictionary(variables, columns)
            self._record(self._tried([partial(tuple, formula) for formula in known]))
            self._record(self._tried(seeds(variables, self.dictionary, columns, y, self.weights, False)))

    def advance(self) -> bool:
        """One round; False if nothing is left to try."""
        self.rounds += 1
        if len(self.variables) > _FEW_VARIABLES:  # Edits that try every variable keep to those that matter.
            used = {k for trial in heapq.nsmallest(20, self.curves.values()) for k in variables_in(trial.structure)}
            self._active = [x for x in self.variables if next(variables_in(x)) in used] or self.variables[:1]
        if self.rounds in (_THOROUGH_ROUND, 4 * _THOROUGH_ROUND * (self._active is not self.variables)):
            with np.errstate(all="ignore"):
                words = self.dictionary if self._active is self.variables else Dictionary(self._active, self.columns)
                self._record(self._tried(seeds(self._active, words, self.columns, self.y, self.weights, True)))
        before = self.work
        for kind, count in _ROUND:
            if jobs := [(trial, kind) for trial in self._next(kind, count)]:
                for found in in_parallel(self._expanded, jobs):
                    self._record(found)
        return self.work > before

    def is_sound(self, trial: Attempt) -> bool:
        """Whether it may be offered. Near a pole a curve can dwarf the data, and rounding then hides its misfit."""
        try:
            with np.errstate(all="ignore"):
                sites = Sites(trial.formula, self.columns, self.weights)
                rss = np.sum((self.weights * (self.y - sites.sums[0].values)) ** 2)
                if (
                    not self._misfit(rss / 1.01 - 100 * self.least_rss) <= trial.misfit
                    or sites.has_pole()
                    or sites.has_alias()
                ):
                    return False
                basis = np.linalg.qr(sites.jacobian().T)[0]
                if trial.constants > 1 and np.sum(basis**2, axis=1).max() > _MOST_LEVERAGE:
                    return False
                # A coefficient is 1, or a phase 0, only by luck unless the data would show a departure from it.
                shown = [np.sum((effect - basis @ (effect @ basis)) ** 2) for effect in sites.claims()]
                return all(each * _LOOSEST**2 > rss / len(self.y) for each in shown)
        except (ArithmeticError, ValueError):
            return False

    def _structure_price(self, formula: Sum, unknowns: int) -> float:
        """Luck gains more where few degrees of freedom are left: ν·log(RSS) behaves as n·log(RSS) does for many."""
        price = price_of(formula) - _LINEAR * sum([is_plain(term) for term in formula if term.free])
        return price + max(price - ALLOWANCE, 0) * unknowns / (len(self.y) - unknowns)

    def _misfit(self, rss: Floats) -> Floats:
        return len(self.y) * np.log(np.maximum(rss, self.least_rss))

    def _next(self, kind: int, count: int) -> Iterator[Attempt]:
        dearest = (self.leader.price + self._headroom / 2) / _BAND
        for _ in range(count):
            thrift = next(self._thrifts[kind])
            if heaps := [heap for band, heap in self._waiting[kind].items() if heap and band <= dearest]:
                yield heapq.heappop(min(heaps, key=lambda heap: heap[0].misfit + thrift * heap[0].price))

    def _expanded(self, trial: Attempt, kind: int) -> list[Attempt]:
        with np.errstate(all="ignore"):
            try:
                sites = Sites(trial.formula, self.columns, self.weights)
                if kind == SIMPLIFY:
                    return self._tried(simplifications(sites), trial.misfit)
                if kind == GROW:
                    return self._grown(sites, trial.misfit, (1, 8))
                found = self._tried(reshapings(sites, self._active), trial.misfit)
                for smaller in sorted(self._tried(deletions(sites)))[:2]:  # To exchange one word for another.
                    found += self._grown(Sites(smaller.formula, self.columns, self.weights), trial.misfit, (3,))
                return found
            except (ArithmeticError, ValueError):  # Its constants have run beyond float64.
                return []

    def _grown(self, sites: Sites, to_beat: float, thrifts: Sequence[float]) -> list[Attempt]:
        basis = np.linalg.qr(sites.jacobian().T)[0]
        residual = self.weights * (self.y - sites.sums[0].values)
        residual -= basis @ (residual @ basis)
        return self._tried(growths(sites, self.dictionary, basis, residual, thrifts), to_beat)

    def _is_settled(self, key: str, to_beat: float) -> bool:
        """Whether this structure has had its chance. A wave has a minimum at every frequency, and never has."""
        known = self.trials.get(key)
        if known is None or "sin" in key or "cos" in key:
            return False
        return known.misfit <= to_beat or self._attempts[key] >= _ATTEMPTS

    def _tried(self, edits: Iterable[Edit], to_beat: float | None = None) -> list[Attempt]:
        """Fit the formulas. Given a misfit to beat, only those that are new, or that a better start may improve."""
        chosen, programs = [], []
        dearest = math.inf if to_beat is None else max(self.leader.price + self._headroom, _ALWAYS_AFFORDABLE)
        for edit in edits:
            try:
                formula = edit()
                key, constants = key_of(formula), constants_in(formula)
                if not 0 < constants < len(self.charges) or (to_beat is not None and self._is_settled(key, to_beat)):
                    continue
                searched = constants - sum([term.free for term in formula])  # As `criteria.charge` has it.
                if constants + searched > max(len(self.y) // 2, 3):
                    continue
                own = self._structure_price(formula, constants + searched)
                price = own + self.charges[constants] + searched
                if price <= dearest and len(program := encode(formula, [])) <= 3 * MOST_ROWS:
                    chosen.append((key, price, own, constants, formula))
                    programs.append(program)
            except (ArithmeticError, ValueError):
                continue
        costs, fitted = fit_programs(programs, self.rows, _ITERATIONS, _TOLERANCE)
        return [
            Attempt(misfit + price, key, misfit, price, own, constants, formula, program)
            for (key, price, own, constants, formula), misfit, program in zip(
                chosen, self._misfit(costs).tolist(), fitted, strict=True
            )
        ]

    def _record(self, found: list[Attempt]) -> None:
        self.work += len(found) + 5
        for trial in found:
            self._attempts[trial.key] += 1
            known = self.trials.get(trial.key)
            if known and not trial.misfit < known.misfit - 0.1:
                continue
            if trial.score < self.leader.score:
                if not self.is_sound(trial):
                    continue
                self.found_at = self.work if trial.score < self.leader.score - 1 else self.found_at
                self.leader = trial
            self.trials[trial.key] = trial
            # The same misfit with as many constants is the same curve, written in another way.
            twin = self.curves.get(curve := (trial.constants, round(trial.misfit, 3)))
            if trial.misfit < math.inf and (twin is None or trial.price < twin.price):
                self.curves[curve] = trial
                for bands in self._waiting:
                    heapq.heappush(bands[int(trial.price / _BAND)], trial)

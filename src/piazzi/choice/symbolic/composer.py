"""From a problem to the search's arrays, and from its best formulas back to models."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from piazzi.choice.candidates import Candidate
from piazzi.choice.criteria import column_price, parameter_price
from piazzi.choice.scales import Scale
from piazzi.choice.scatter import Variance
from piazzi.choice.symbolic.expressions import variable
from piazzi.choice.symbolic.search import ALLOWANCE, Attempt, FormulaSearch
from piazzi.choice.symbolic.spelling import Spelling
from piazzi.formula.binding import bind
from piazzi.formula.catalogue import shifted
from piazzi.formula.graph import column
from piazzi.formula.model import Model
from piazzi.formula.names import Naming
from piazzi.formula.tokens import quote
from piazzi.kernels.compile import Floats
from piazzi.kernels.instructions import BLOCK
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.pipeline.estimation import Estimation
from piazzi.progress import Progress

FEWEST_ROWS = 6
_BUDGET = 80_000  # Trial fits, at an effort of 1.
# After its last gain the search goes on for so many fits, and twice as long for each step in the leader's price:
# the dearer a formula is, the more of the cheaper ones are still unseen.
_PATIENCE, _AT_PRICE, _DOUBLING = 1500, 25.0, 8.0
_FEWEST_ROUNDS, _BRIEF_ROUNDS = 4, 2
_INHERITED = 150  # The formulas that a new search takes from the last.
_RIVALS, _WITHIN, _SIMPLER = 6, 12.0, 6  # What is offered: the best few within this of the leader, and simpler ones.
_VARIABLE = 2.6  # Its price, if it is the only one.
_FAR = 10  # Ranges of x from zero, as years and timestamps are.


class Composed(NamedTuple):
    model: Model
    start: dict[str, float]
    price: float  # Of its structure.


def origin_of(problem: Estimation, x: str) -> float:
    """The first value of a column that lies far from zero, and otherwise 0."""
    low, high = problem.column_range(x)
    return low if min(abs(low), abs(high)) > _FAR * (high - low) else 0.0


class Composer:
    """Searches by weighted least squares, which stands in for any family or scale. The ranking uses the true one."""

    def __init__(self, problem: Estimation, effort: float) -> None:
        self.problem, self.effort = problem, effort
        self.y, names = problem.model.responses[0], problem.model.predictors
        self.sources = [(x, 0.0) for x in names] + [(x, origin) for x in names if (origin := origin_of(problem, x))]
        self.search: FormulaSearch | None = None
        self._scale: Scale | None = None

    def run(self, scale: Scale, best: Candidate, uneven: Variance | None, brief: bool = False) -> None:
        """Go on with the search. The best curve so far gives the weights, where they depend on the mean."""
        if self._scale is not scale or uneven or not self.problem.noise.quadratic:
            self._restart(BLOCK, scale, best, uneven)
        self._advance(_BRIEF_ROUNDS if brief else math.inf, self.effort)
        if not brief and self.problem.rows.count > BLOCK:  # More rows part formulas that a few cannot.
            self._restart(SAMPLE, scale, best, uneven)
            self._advance(math.inf, self.effort / 6)
            self._scale = None

    def _restart(self, size: int, scale: Scale, best: Candidate, uneven: Variance | None) -> None:
        rows, price = self.problem.rows.sample(size), _VARIABLE + 1.5 * math.log(len(self.sources))
        mean = evaluate([best.model.curve], rows, best.fit.params)[0]
        weights = self._weights(rows, scale, mean) / (np.sqrt(uneven(mean)) if uneven else 1)
        table = np.array([*(rows[x] - origin for x, origin in self.sources), rows[self.y], weights])
        if self.problem.noise.quadratic:  # Copies of a row are no further evidence for a shape.
            table, copies = np.unique(table, axis=1, return_counts=True)
            table = np.vstack([table[:-1], table[-1] * np.sqrt(copies)])
        levels = [len(np.unique(values)) for values in table[:-2]]
        variables = [
            variable(k, price + bool(origin), levels[k], not origin and bool(origin_of(self.problem, x)))
            for k, (x, origin) in enumerate(self.sources)
        ]
        known = [trial.formula for trial in (*self._front(), *self._best(_INHERITED))]
        charge = partial(parameter_price, count=table.shape[1], known_scale=False)
        self.search, self._scale = None, scale
        if table.shape[1] >= FEWEST_ROWS and max(levels) > 1 and table[-2].any():
            self.search = FormulaSearch(variables, table[:-2], table[-2], table[-1], charge, known)

    def _weights(self, rows: Rows, scale: Scale, mean: Floats) -> Floats:
        noise, y = self.problem.noise, rows[self.y]
        with np.errstate(all="ignore"):
            # Weights from the readings themselves would bias the fit, so they serve only where the curve is far off.
            level = mean if noise.discrete else np.where((mean / y > 0.1) & (mean / y < 10), mean, y)
        shape = noise.variance(column(self.y)) * column(self.y) ** scale.power
        weights, variances = evaluate([self.problem.root_weight, shape], rows.with_columns({self.y: level}))
        if noise.discrete:
            variances = np.maximum(variances, 0.1 * np.quantile(variances[variances > 0], 0.2))
        weights = weights / np.sqrt(variances)
        residuals = np.abs(weights * (y - mean))
        if noise.resistant and (typical := np.median(residuals)) > 0:
            return weights / np.hypot(1, residuals / (3 * typical))
        return weights

    def _advance(self, rounds: float, effort: float) -> None:
        if not (search := self.search):
            return
        with Progress("Formulas tried") as progress:
            while search.rounds < rounds and search.work < _BUDGET * effort:
                patience = _PATIENCE * effort * 2 ** (min(search.leader.price - _AT_PRICE, 100) / _DOUBLING)
                if search.rounds >= _FEWEST_ROUNDS * min(effort, 1) and search.work - search.found_at > patience:
                    return
                if not search.advance():
                    return
                progress.advance(search.work - progress.done)

    def _best(self, count: int) -> list[Attempt]:
        if not (search := self.search):
            return []
        return [trial for trial in heapq.nsmallest(count, search.curves.values()) if search.is_sound(trial)]

    def _front(self) -> Iterator[Attempt]:
        """From the cheapest up to the leader, each that pays for its extra price."""
        search, least = self.search, math.inf
        for trial in sorted(search.curves.values(), key=lambda trial: (trial.price, trial.score)) if search else ():
            if trial.score < least and search and search.is_sound(trial):
                least = trial.score
                yield trial

    def offers(self, count: int = _RIVALS, simpler: bool = True) -> list[Composed]:
        """The leader, its close rivals, and the best simpler formulas with each number of constants."""
        best = self._best(4 * count)
        distinct = {round(trial.misfit, 1): trial for trial in reversed(best) if trial.score < best[0].score + _WITHIN}
        steps = {(trial.constants, trial.price // 6): trial for trial in self._front()} if simpler else {}
        chosen = [*sorted(distinct.values())[:count], *list(steps.values())[-_SIMPLER - 1 :]]
        return [self._composed(trial) for trial in {trial.key: trial for trial in chosen}.values() if "*" in trial.key]

    def _composed(self, trial: Attempt) -> Composed:
        header = (*self.problem.header, self.y)
        spelt = Spelling(trial.formula, [shifted(quote(x), origin) for x, origin in self.sources], header)
        model = bind(f"{quote(self.y)} = {spelt.text}", Naming(header, tuple(spelt.values)), None, None, ())
        assert isinstance(model, Model)
        return Composed(model, spelt.values, max(trial.structure_price - ALLOWANCE, column_price(self.problem) + 0.5))

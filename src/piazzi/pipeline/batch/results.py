"""The numbers of every fit in a batch, as they come in."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.data.curves import spans_of
from piazzi.errors import DataError, FitError, PiazziError
from piazzi.formula.graph import ZERO, Node
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.review import RSS, TSS
from piazzi.kernels.rows import SAMPLE
from piazzi.model.evaluator import TAPE
from piazzi.model.parameters import Names, Values
from piazzi.model.sums import values_at_each
from piazzi.noise.evidence import Evidence, Scatter
from piazzi.pipeline.batch.problem import Batch
from piazzi.pipeline.batch.solver import BatchSolver, Minima, in_jobs
from piazzi.pipeline.estimation import Solved, estimate, solve
from piazzi.pipeline.verdict import findings_of
from piazzi.progress import Progress
from piazzi.solve.solution import Solution

_MOST_KEPT = 2000


class ManyFits(NamedTuple):
    """`noise.evidence.Fitted` for curves that were fitted together."""

    solver: BatchSolver
    which: Integers
    points: Floats

    def evidence(self, cost: Floats) -> Evidence:
        problem, count = self.solver.batch.problem, self.solver.batch.curves.lengths[self.which].astype(np.float64)
        return Evidence(problem, self, problem.model.curve, problem.free, count, count - len(problem.free), cost)

    def totals(self, nodes: Sequence[Node], hidden: Mapping[str, Floats] = {}) -> Floats:
        curves, points = self.solver.batch.curves, np.column_stack([self.points, *hidden.values()])

        def work(part: slice) -> Floats:
            values = values_at_each(TAPE, nodes, curves, self.which[part], (*self._slots, *hidden), points[part])
            return np.add.reduceat(values, spans_of(curves.lengths[self.which[part]])[:, 0], axis=1)

        return np.hstack(in_jobs(curves, self.which, work))

    def sampled(self, nodes: Sequence[Node], consecutive: bool = False) -> Floats:
        """The curves must be equally long."""
        values = values_at_each(TAPE, nodes, self.solver.batch.curves, self.which, self._slots, self.points)
        return values.reshape(len(nodes), len(self.which), -1)

    @property
    def _slots(self) -> Names:
        return self.solver.objective.layout.slots


class BatchResults:
    """Tables have a row per parameter, in the model's order, and a column per curve. NaN until a curve is fitted."""

    def __init__(self, batch: Batch, faults: Mapping[int, PiazziError], judged: bool = True) -> None:
        count, self.batch, self.faults, self.judged = len(batch.curves), batch, dict(faults), judged
        self.names = batch.problem.model.parameters
        self.params, self.stderr = np.full((2, len(self.names), count), math.nan)
        self.rss, self.tss, self.dof, self.deviance = np.full((4, count), math.nan)
        self.batched = np.zeros(count, dtype=bool)
        self.remarks: dict[int, str] = {}  # The code of a curve's first finding, where that is known already.
        self.open_values: dict[int, Values] = {}  # Where `params` has NaN: one point that fits.
        self.unjudged: tuple[ManyFits, Scatter] | None = (
            None  # The batched curves, whose verdict waits to be asked for.
        )
        self.kept: dict[int, Solved] = {}  # Whole fits, so that tables, plots and reports share their profiles.
        self.is_saved = False  # Then every whole fit is kept, and there are no rows.

    def solved(self, index: int) -> Solved:
        """A curve's problem and its whole solution."""
        if (found := self.kept.get(index)) is None:
            found = self._from_optimum(index) if self.batched[index] else solve(self.batch.single(index))
            self._keep(index, found)
        return found

    def _keep(self, index: int, found: Solved) -> None:
        if len(self.kept) < _MOST_KEPT and found[0].rows.count <= SAMPLE:
            self.kept[index] = found

    def values(self, index: int) -> Values:
        """A point at which a curve has its fit."""
        return self.open_values.get(index) or dict(zip(self.names, self.params[:, index].tolist(), strict=True))

    def _from_optimum(self, index: int) -> Solved:
        """With no second search."""
        problem, found = self.batch.single(index), self.values(index)
        started = self.batch.single(index, {name: found[name] for name in problem.free})
        return solve(started) if problem.model.system else (problem, estimate(started)[1])

    def enter(self, solver: BatchSolver, which: Integers, found: Minima) -> None:
        """Curves that were fitted together, but for any whose noise only a single fit can judge."""
        if not len(which):
            return
        problem, fits, layout = solver.batch.problem, ManyFits(solver, which, found.points), solver.objective.layout
        evidence, certainty = (
            fits.evidence(np.maximum(found.cost, 0.0)),
            problem.noise.certainty(problem, problem.model.curve),
        )
        with np.errstate(all="ignore"):
            scatter = problem.noise.scatter(evidence)
        clear = np.isfinite(scatter.dispersion) | (evidence.dof == 0)
        if certainty is not ZERO:
            clear &= np.isfinite(scatter.dispersion) & (fits.totals([certainty])[0] == 0)
        if not clear.all():
            self.enter(solver, which[clear], found.take(clear))
            return
        for index in which[np.isfinite(self.rss[which])].tolist():  # These replace fits that were made alone.
            self.remarks.pop(index, None)
            self.kept.pop(index, None)
            self.open_values.pop(index, None)
        at, p = slice(None) if len(which) == len(self.batched) else which, len(layout.free)
        estimates, scale = found.points.T, np.sqrt(scatter.dispersion)
        if solver.centring is not None:
            estimates = np.vstack([solver.centring.to_user(estimates[:p], solver.centres(found.points)), estimates[p:]])
        for row, name in enumerate(self.names):
            j = layout.slots.index(name)
            self.params[row, at], self.stderr[row, at] = estimates[j], scale * found.norms[:, j] if j < p else 0.0
        self.rss[at], self.tss[at], self.dof[at] = found.facts[:, RSS], found.facts[:, TSS], evidence.dof
        self.deviance[at], self.batched[at], self.unjudged = evidence.cost, True, (fits, scatter)
        for failed, finding in reversed(scatter.checks):
            self.remarks.update(dict.fromkeys(which[failed].tolist(), finding.code))
        if problem.parameters.bounds:
            self.remarks.update(dict.fromkeys(which[np.isnan(found.norms).any(axis=1)].tolist(), "at_bound"))

    def fit_alone(self, which: Integers) -> list[tuple[Mapping[str, float], float] | None]:
        """Fit each of these curves just as `pz.fit` would: its values and objective, or None if that fails."""
        results = []
        with Progress("Fitting curves one at a time", len(which)) as progress:
            for index in which.tolist():
                results.append(self._fit(index))
                progress.advance()
        return results

    def note(self, index: int, solution: Solution) -> None:
        self.params[:, index], self.stderr[:, index] = list(solution.params.values()), list(solution.stderr.values())
        self.rss[index], self.tss[index], self.dof[index] = solution.rss, solution.tss, solution.dof
        self.deviance[index] = solution.cost

    def _fit(self, index: int) -> tuple[Mapping[str, float], float] | None:
        problem = self.batch.single(index)
        try:
            if problem.rows.count == 0:
                raise DataError("There are no rows to fit: each has a missing value or no weight.", "Check this group.")
            problem, solution = solve(problem)
        except (DataError, FitError) as error:
            self.faults[index] = type(error)(error.cause, error.remedy)  # Without the frames that it holds.
            return None
        self.note(index, solution)
        self._keep(index, (problem, solution))
        if self.judged and (findings := findings_of(replace(problem, dropped=0, other_tables=None), solution)):
            self.remarks[index] = findings[0].code
        if solution.user.null is not None:
            self.open_values[index] = solution.user.values
        return solution.user.values, float(self.deviance[index])

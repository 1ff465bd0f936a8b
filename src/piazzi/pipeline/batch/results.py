"""The numbers of every fit in a batch, as they come in."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from piazzi.errors import DataError, FitError, PiazziError
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.review import PATTERN, RSS, TSS
from piazzi.pipeline.batch.curves import Batch, solved_alone
from piazzi.pipeline.batch.solver import Minima
from piazzi.pipeline.verdict import findings_of
from piazzi.progress import Progress
from piazzi.solve.objective import Layout


class BatchResults:
    """Tables have a row per parameter, in the model's order, and a column per curve. NaN until a curve is fitted."""

    def __init__(self, batch: Batch, faults: Mapping[int, PiazziError]) -> None:
        count, self.batch, self.faults = len(batch.curves), batch, dict(faults)
        self.names = batch.problem.model.parameters
        self.params, self.stderr = np.full((2, len(self.names), count), math.nan)
        self.rss, self.tss, self.dof, self.deviance, self.pattern = np.full((5, count), math.nan)
        self.together = np.zeros(count, dtype=bool)
        self.remarks: dict[int, str] = {}  # The code of a curve's first finding, where that is known already.
        self.open_values: dict[int, dict[str, float]] = {}  # Where `params` has NaN: one point that fits.

    def enter(self, which: Integers, layout: Layout, found: Minima, dispersion: Floats | None = None) -> None:
        """Curves that were fitted together. With no `dispersion`, that of least squares."""
        for index in which[np.isfinite(self.rss[which])].tolist():  # These replace fits that were made alone.
            self.remarks.pop(index, None)
            self.open_values.pop(index, None)
        facts, p = found.facts, len(layout.free)
        dof = self.batch.curves.lengths[which] - p
        at = slice(None) if len(which) == len(self.together) else which
        if dispersion is None:
            with np.errstate(all="ignore"):
                estimated = np.where(dof > 0, found.cost / dof, math.nan)
            dispersion = np.ones(len(which)) if self.batch.problem.known_scale else estimated
            self.pattern[at] = np.where(found.exact, 0.0, facts[:, PATTERN])
        scale = np.sqrt(dispersion)
        for row, name in enumerate(self.names):
            j = layout.slots.index(name)
            self.params[row, at] = found.points[:, j]
            self.stderr[row, at] = scale * found.norms[:, j] if j < p else 0.0
        self.rss[at], self.tss[at], self.dof[at] = facts[:, RSS], facts[:, TSS], dof
        self.deviance[at], self.together[at] = np.maximum(found.cost, 0.0), True
        if self.batch.problem.settings.bounds:
            self.remarks.update(dict.fromkeys(which[np.isnan(found.norms).any(axis=1)].tolist(), "at_bound"))

    def fit_alone(self, which: Integers) -> list[tuple[Mapping[str, float], float] | None]:
        """Fit each of these curves just as `pz.fit` would: its values and objective, or None if that fails."""
        results = []
        with Progress("Fitting curves one at a time", len(which)) as progress:
            for index in which.tolist():
                results.append(self._fit(index))
                progress.advance()
        return results

    def _fit(self, index: int) -> tuple[Mapping[str, float], float] | None:
        problem = self.batch.single(index)
        try:
            if problem.rows.count == 0:
                raise DataError("There are no rows to fit: each has a missing value or no weight.", "Check this group.")
            problem, solution = solved_alone(problem)
        except (DataError, FitError) as error:
            self.faults[index] = type(error)(error.cause, error.remedy)  # Without the frames that it holds.
            return None
        self.params[:, index], self.stderr[:, index] = list(solution.params.values()), list(solution.stderr.values())
        self.rss[index], self.tss[index], self.dof[index] = solution.rss, solution.tss, solution.dof
        self.deviance[index] = solution.figures.get("deviance", solution.rss)
        if findings := findings_of(problem._replace(dropped=0), solution):
            self.remarks[index] = findings[0].code
        if solution.user.null is not None:
            self.open_values[index] = solution.user.values
        return solution.user.values, float(self.deviance[index])

"""Choose how a batch is fitted. Whatever the kernels cannot vouch for is fitted alone, by the single fit's own code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from piazzi.errors import PiazziError
from piazzi.formula.catalogue import meaning_of
from piazzi.formula.peaks import peaks_of
from piazzi.kernels.compile import Integers
from piazzi.kernels.rows import SAMPLE
from piazzi.model.centring import Centring, centre
from piazzi.pipeline.batch.problem import Batch
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.batch.solver import BatchSolver
from piazzi.pipeline.batch.warm_start import WarmStart, is_regular, subsample
from piazzi.pipeline.estimation import fallback
from piazzi.pipeline.spikes import may_be_spikes
from piazzi.solve.objective import objective_of

_FEW = 8  # Curves. No more than these are fitted one by one.
_MOST_PARAMETERS = 60
_CHECKED = 8  # Curves on which the evaluator's own assumptions are checked.


def solve_batch(batch: Batch, faults: Mapping[int, PiazziError]) -> BatchResults:
    """`estimation.solve` for a batch: the evaluator is checked on some curves, before the fit and at their optima."""
    lengths = batch.curves.lengths
    some = {int(lengths.argmax()), *subsample(np.arange(len(lengths)), _CHECKED).tolist()}
    singles = {i: batch.single(i) for i in some if lengths[i] and i not in faults and batch.problem.evaluator.compiled}
    if (other := next(filter(None, map(fallback, singles.values())), None)) is None:
        results = fit_batch(batch, faults)
        others = (fallback(single, [results.values(i)]) for i, single in singles.items() if i not in results.faults)
        if (other := next(filter(None, others), None)) is None:
            return results
    return fit_batch(
        batch._replace(problem=replace(batch.problem, model=other.model, evaluator=other.evaluator)), faults
    )


def fit_batch(batch: Batch, faults: Mapping[int, PiazziError], judged: bool = True) -> BatchResults:
    """`faults` has the curves that are already known to have no fit. Unless they are `judged`, none has a verdict."""
    results, problem, lengths = BatchResults(batch, faults, judged), batch.problem, batch.curves.lengths
    waiting = np.ones(len(lengths), dtype=bool)
    waiting[list(faults)] = False
    # A long curve spends its time in the kernel anyway, and is searched on a sample.
    which = np.flatnonzero(waiting & (lengths >= len(problem.free)) & (lengths <= SAMPLE))
    if (
        problem.is_additive
        and not problem.noise.options.is_sandwich
        and problem.evaluator.compiled
        and not problem.model.is_stacked
        and len(which) > _FEW
        and 0 < len(problem.free) <= _MOST_PARAMETERS
    ):
        _fit_together(results, which)
    waiting[list(results.faults)] = False
    results.fit_alone(np.flatnonzero(waiting & np.isnan(results.rss)))
    return results


def _fit_together(results: BatchResults, which: Integers) -> None:
    batch, centring = _centred(results.batch)
    loss, pilot = batch.problem.noise.losses(batch.problem)
    objective = scout = objective_of(batch.problem, pilot)
    layout = scout.layout
    meaning = meaning_of(batch.problem.model.name)
    if meaning.dose and batch.curves.columns[batch.problem.model.predictors[0]].min() < 0:
        return
    if layout.rough:  # A break is placed by trying each gap.
        return
    if loss != pilot:
        objective = replace(scout, loss=loss, layout=layout._replace(linear=0, nonlinear=layout.free))
    solver = BatchSolver(batch, objective, scout, centring)
    if layout.linear == len(layout.free):
        found = solver.approach(which, batch.points(objective, which, np.zeros(len(layout.free))), 50)
    else:
        which, found = WarmStart(solver, results.fit_alone).run(which)
    regular = is_regular(found, batch.curves.lengths[which])
    if peaks_of(batch.problem.model):  # A single fit's errors allow for a shape that has come out at its bound.
        regular &= ~np.isnan(found.norms).any(axis=1)
        regular &= ~may_be_spikes(
            batch.problem, batch.curves, which, dict(zip(layout.slots, found.points.T, strict=True))
        )
    if meaning.slope and {"top", "bottom"} <= {*layout.free}:
        regular &= found.points[:, layout.free.index("top")] >= found.points[:, layout.free.index("bottom")]
    results.enter(solver, *((which, found) if regular.all() else (which[regular], found.take(regular))))


def _centred(batch: Batch) -> tuple[Batch, Centring | None]:
    """A linear model's predictors are centred curve by curve, so that x far from zero costs no digits."""
    problem = batch.problem
    centring = (
        centre(problem.model.curve, problem.free) if problem.is_linear and not problem.parameters.bounds else None
    )
    if centring is None or not centring.centres:
        return batch, None
    centres = {name: batch.curves.middles(x) for name, x in zip(centring.centres, centring.columns, strict=True)}
    problem = problem.with_sides(problem.model.left, centring.curve).holding(dict.fromkeys(centres, 0.0))
    return batch._replace(problem=problem, fixed={**batch.fixed, **centres}), centring

"""Choose how a batch is fitted. Whatever the kernels cannot vouch for is fitted alone, by the single fit's own code."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from piazzi.errors import PiazziError
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats, Integers
from piazzi.model.centring import Centring, centre
from piazzi.model.parameters import Settings
from piazzi.model.problem import SAMPLE, Problem
from piazzi.pipeline.batch.curves import Batch
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.batch.solver import BatchSolver, Minima, in_jobs, review_graphs
from piazzi.pipeline.batch.warm_start import WarmStart, is_regular
from piazzi.solve.least_squares import is_linear
from piazzi.solve.objective import objective_of, squares

FAMILIES = ("normal", "binomial", "poisson", "gamma")  # Those whose objective is a sum over rows at a fixed scale.

_FEW = 8  # Curves. No more than these are fitted one by one.
_MOST_PARAMETERS = 60


def has_plain_objective(problem: Problem) -> bool:
    """Whether the fit minimises a sum of squares or a deviance, and nothing else."""
    given = problem.settings
    dispersion = None if given.family == "normal" else given.dispersion
    plain = Settings(given.start, given.bounds, given.fixed, {}, given.seed, given.family, dispersion=dispersion)
    return given.family in FAMILIES and given == plain and not problem.x_sigmas


def fit_batch(batch: Batch, faults: Mapping[int, PiazziError]) -> BatchResults:
    results, problem, lengths = BatchResults(batch, faults), batch.problem, batch.curves.lengths
    waiting = np.ones(len(lengths), dtype=bool)
    waiting[list(faults)] = False
    # A long curve spends its time in the kernel anyway, and is searched on a sample.
    which = np.flatnonzero(waiting & (lengths >= len(problem.free)) & (lengths <= SAMPLE))
    suited = has_plain_objective(problem) and problem.model.blackbox is None
    if suited and len(which) > _FEW and 0 < len(problem.free) <= _MOST_PARAMETERS:
        if problem.settings.family != "normal":
            from piazzi.pipeline.batch.families import fit_family_together

            fit_family_together(results, which)
        elif is_linear(problem.model, problem.free):
            _fit_linear(results, which)
        elif not (objective := objective_of(problem)).layout.rough:  # A break is placed by trying each gap.
            solver = BatchSolver(batch, objective, objective, review_graphs(problem, problem.model.curve))
            kept, found = WarmStart(solver, results.fit_alone).run(which)
            results.enter(kept, objective.layout, found)
    waiting[list(results.faults)] = False
    results.fit_alone(np.flatnonzero(waiting & np.isnan(results.rss)))
    return results


def _fit_linear(results: BatchResults, which: Integers) -> None:
    """In predictors that are centred curve by curve, so that x far from zero costs no digits."""
    batch, problem = results.batch, results.batch.problem
    centred = centre(problem.model.curve, problem.free, not problem.settings.bounds)
    centres = {
        name: batch.curves.middles(source) for name, source in zip(centred.centres, centred.columns, strict=True)
    }
    batch = batch._replace(fixed={**batch.fixed, **centres})
    curve: Node = centred.curve
    objective = objective_of(
        problem, squares(problem.model.left, curve, problem.root_weight), dict.fromkeys(centres, 0.0)
    )
    solver, p = BatchSolver(batch, objective, objective, review_graphs(problem, curve)), len(problem.free)

    def work(part: slice) -> Minima:
        found, roots = solver.land(which[part], batch.points(objective, which[part], np.zeros(p)), 50)
        if centres:
            with np.errstate(all="ignore"):
                both = np.concatenate([found.points[:, :p, None], roots], axis=2)
                both = shifted(centred, both, [values[which[part], None] for values in centres.values()])
                found.points[:, :p], found.norms[:] = (
                    both[:, :, 0],
                    np.hypot.reduce(both[:, :, 1:], axis=2, initial=0.0),
                )
        return found

    found = Minima(*map(np.concatenate, zip(*in_jobs(batch.curves, which, work), strict=True)))
    good = is_regular(found, batch.curves.lengths[which])
    results.enter(which[good], objective.layout, found.take(good))


def shifted(centred: Centring, blocks: Floats, centres: list[Floats]) -> Floats:
    """`Centring.transform` applied in place to each curve's block, (curves, parameters, any), with its own centres."""
    for lower, higher, slot in centred.steps.tolist():
        blocks[:, lower] -= centres[slot] * blocks[:, higher]
    return blocks if centred.factors is None else blocks / centred.factors[:, None]

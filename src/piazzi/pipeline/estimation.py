"""The one road from a problem to its solution, which every route takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from piazzi.errors import FitError, PiazziError
from piazzi.formula.catalogue import meaning_of
from piazzi.formula.peaks import is_uncounted, peaks_of, refuse_uncounted, with_peaks
from piazzi.kernels.rows import Rows
from piazzi.model.baseline import baseline_of
from piazzi.model.evaluator import TAPE
from piazzi.model.functions import with_steps
from piazzi.model.harmonics import huge_parameters, refuse_fitted_rounding, with_exact_harmonics
from piazzi.model.peaks import for_each_peak
from piazzi.model.penalty import require_rows_or_penalty
from piazzi.model.problem import Problem
from piazzi.noise.base import Noise
from piazzi.noise.normal import Normal
from piazzi.noise.sandwich import sandwiched, with_lags
from piazzi.pipeline.meaning import is_upside_down, refuse_log_doses, turned_over
from piazzi.pipeline.scales import has_own_scales, with_own_scales
from piazzi.pipeline.spikes import without_spikes
from piazzi.records import frozen
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import objective_of
from piazzi.solve.plan import planned_optimum
from piazzi.solve.pure_shapes import pure_peaks, with_open_shapes
from piazzi.solve.search.aliases import alias_findings
from piazzi.solve.search.peak_count import count_peaks
from piazzi.solve.search.selection import chance_gain
from piazzi.solve.solution import Solution

NORMAL = Normal()
_MOST_OPENED = 500  # Parameters of a joint fit.


@frozen
class Estimation(Problem):
    """A problem with its noise model. Solvers take a plain `Problem`, and so cannot ask about the noise."""

    noise: Noise = NORMAL

    @property
    def is_additive(self) -> bool:
        """Whether the cost is a sum over rows and nothing else, as the batch and joint solvers need."""
        return self.noise.batches and not self.parameters.penalised


Solved = tuple[Estimation, Solution]  # Fitting may restate the model: with a parameter per group, for one.


def estimate(problem: Estimation) -> Solved:
    """Fit the problem as it stands."""
    if problem.rows.count < len(problem.model.parameters):
        require_rows_or_penalty(problem)
    if problem.model.name:
        refuse_log_doses(problem)
    baseline = baseline_of(problem)
    problem.noise.validate(problem)
    return problem, problem.noise.solve(problem, baseline)


def solve(problem: Estimation, solver: Callable[[Estimation], Solved] = estimate) -> Solved:
    """Fit the problem, with the kind of standard errors that it asks for."""
    if not problem.noise.options.is_sandwich:
        return _solve(problem, solver)
    posed, solution = _solve(problem, solver)
    if posed.noise.options.errors == "HAC" and posed.noise.options.lags is None:
        posed = replace(posed, noise=with_lags(posed, posed.noise, solution))
    return posed, sandwiched(posed, posed.noise, solution)


def solve_unprobed(problem: Estimation) -> Solution | None:
    """The plain fit of a function that is called, if its start leads straight to a sound optimum.

    The function is given every row each time, so no calls are spent on learning whether rows can be evaluated apart.
    Whatever uses the problem afterwards needs it `probed`.
    """
    given = problem.parameters
    if not (problem.evaluator.is_function and given.start and problem.noise is NORMAL) or given.penalised:
        return None
    if problem.record is not None or problem.rows.count <= len(problem.model.parameters):
        return None
    if (optimum := planned_optimum(problem, baseline := baseline_of(problem))) is None:
        return None
    solution = NORMAL.solution(problem, optimum, baseline)
    if huge_parameters(problem, solution.user.values):
        refuse_fitted_rounding(probed(problem, solution), solution.user.values)
    return solution


def probed(problem: Estimation, solution: Solution) -> Estimation:
    """The problem of `solve_unprobed`, as `solve` would have returned it."""
    return fallback(problem, [*_made_up(problem), solution.user.values]) or problem


def _solve(problem: Estimation, solver: Callable[[Estimation], Solved]) -> Solved:
    """Fit the problem, and again with a more cautious evaluator wherever its own proves to have assumed too much."""
    if problem.model.name and peaks_of(problem.model):
        if is_uncounted(problem.model):
            return _counted(problem, solver)
        return without_spikes(problem, solver) if solver is estimate else _with_open_shapes(*solver(problem))
    if not problem.noise.options.x_sigma:  # There the slope of a harmonic counts too.
        problem = with_exact_harmonics(problem, problem.rows)
    if problem.evaluator is TAPE and not problem.model.name:  # It assumes nothing.
        return solver(problem)
    other = None if problem.evaluator.compiled else fallback(problem, _first_telling(problem))
    if other is None and problem.model.system and has_own_scales(problem, problem.noise):
        return with_own_scales(problem, problem.noise, solver)
    if other is None:
        try:
            posed, solution = solver(problem)
        except PiazziError as error:
            if (other := fallback(problem)) is None:
                if (trials := problem.evaluator.trials) and trials.last_failure:
                    error.add_note(trials.last_failure)
                if isinstance(error, FitError):
                    _refuse_slope_of_wrong_sign(problem, solver, error)
                raise
        else:
            # A term that a wrong trace has made useless is fitted as zero, where every evaluator agrees.
            telling = solution.user.null is None and posed.model is problem.model
            other = fallback(problem, [solution.user.values] if telling else ())
            if other is None and solution.user.null is not None and posed.model is problem.model:
                other = with_steps(problem, solution.user.values, solution.user.undetermined())
            if other is None:
                if not (posed.evaluator.compiled or posed.model.system):
                    refuse_fitted_rounding(posed, solution.user.values)
                    if aliases := alias_findings(posed, solution.user.values):
                        solution = replace(solution, findings=(*solution.findings, *aliases))
                return posed, _upright(problem, solver, posed, solution) if problem.model.name else solution
    return _solve(other, solver)


def _counted(problem: Estimation, solver: Callable[[Estimation], Solved]) -> Solved:
    """Fit as many peaks as the data chooses."""
    model, failure = problem.model, None
    if solver is not estimate or not isinstance(problem.rows, Rows):
        refuse_uncounted(model, "A streamed fit" if solver is estimate else "A joint fit")
    problem.require_rows(len(problem.free))
    baseline_of(problem)  # It refuses a response that is out of range.
    problem.noise.validate(problem)
    for number, values, findings in count_peaks(problem, problem.noise.variance):
        counted = with_peaks(model, [peaks_of(model)[0].kind] * number)
        posed = replace(problem, model=counted, parameters=for_each_peak(model, counted, problem.parameters))
        try:
            started = posed.with_parameters(start={name: values[name] for name in posed.free})
            fitted, solution = without_spikes(started, solver)
        except FitError as error:
            failure = failure or error
        else:
            posed = fitted.with_parameters(start=posed.parameters.start)
            return posed, replace(solution, findings=(*solution.findings, *findings))
    raise FitError(
        "No count of these peaks settles at an optimum.", "Try another shape or baseline, or give the count."
    ) from failure


def _with_open_shapes(whole: Estimation, solution: Solution) -> Solved:
    """A joint fit with the errors that a single one has at pure shapes. Those need its parameters side by side."""
    at = solution.user
    if not (whole.is_additive and len(whole.free) <= _MOST_OPENED and at.null is None):
        return whole, solution
    if not pure_peaks(whole.model, at.values, solution.pinned):
        return whole, solution
    objective = objective_of(whole, whole.noise.losses(whole)[0])
    optimum = covariance_at(objective, objective.measured(objective.point(at.values)))
    optimum = with_open_shapes(whole, objective, optimum._replace(history=solution.history))
    others = tuple(finding for finding in solution.findings if finding.code == "rival_optimum")
    optimum = optimum._replace(findings=optimum.findings + others)
    return whole, whole.noise.solution(whole, optimum, baseline_of(whole))


def _refuse_slope_of_wrong_sign(problem: Estimation, solver: Callable[[Estimation], Solved], error: FitError) -> None:
    """For a fit that has failed with its slope fixed, if the other sign would have served."""
    slope = meaning_of(problem.model.name).slope
    if not (value := problem.parameters.fixed.get(slope)):
        return
    try:
        turned = solver(problem.holding({slope: -value}))[1]
    except PiazziError:
        return
    if turned.rss < 0.5 * turned.tss:
        raise FitError(
            f"With {slope!r} fixed at {value:g}, the curve runs the other way from the data, and has no optimum.",
            f"A curve that falls from `top` to `bottom` has a negative {slope!r}, and one that rises a positive one. "
            f"Fix it at {-value:g}.",
        ) from error


def _upright(
    problem: Estimation, solver: Callable[[Estimation], Solved], posed: Estimation, solution: Solution
) -> Solution:
    """The best fit with `top` above `bottom`, where turning the labels over changes the curve.

    So it does if one of them is shared, and in the 5PL, which keeps the other curve if the data clearly wants it.
    """
    values = solution.user.values
    if is_upside_down(posed, values) and (options := turned_over(posed, problem.parameters, values)):
        with contextlib.suppress(FitError):
            turned = solver(replace(problem, parameters=options))[1]
            close = 2 * (solution.loglik - turned.loglik) < chance_gain(solution.nobs)
            if (close or posed.model is not problem.model) and not is_upside_down(posed, turned.user.values):
                return turned
    return solution


def fallback(problem: Estimation, points: Sequence[Mapping[str, float]] = ()) -> Estimation | None:
    """What to fit instead, if the evaluator fails its own check at these points, or else at a few made-up ones."""
    found = problem.evaluator.fallback(problem.model, problem.rows, problem.record, points or _made_up(problem))
    return found and replace(problem, model=found[0], evaluator=found[1], rows=found[2])


def _made_up(problem: Estimation) -> list[dict[str, float]]:
    """From moderate to extreme, where the user has not given every value."""
    given, names = {**problem.parameters.start, **problem.parameters.fixed}, problem.model.parameters
    sizes = (0.7,) if given.keys() >= {*names} else (0.7, 1e-3, 300)
    return [{name: given.get(name, size * (1 + 0.3 * j)) for j, name in enumerate(names)} for size in sizes]


def _first_telling(problem: Estimation) -> list[dict[str, float]]:
    """The made-up points, as far as the first at which a function gives a curve. It is tried again at the optimum."""
    points, rows = _made_up(problem), problem.rows
    if problem.evaluator.is_function and not problem.evaluator.coupled and isinstance(rows, Rows):
        for k, point in enumerate(points[:-1]):
            with contextlib.suppress(Exception):  # It needs other rows, or has a fault that the fit will show.
                curve = problem.evaluator.evaluate([problem.model.curve], rows, point)[0]
                if np.isfinite(curve).all() and np.ptp(curve[len(curve) // 8 :]) > 1e-6 * np.abs(curve).max():
                    return points[: k + 1]
    return points

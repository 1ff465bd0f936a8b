"""Intervals and derived quantities for every curve of a batch, by the code of its single fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from piazzi.errors import DataError, FitError, PiazziError
from piazzi.inference.coefficients import checked_level, critical_values
from piazzi.inference.confint import checked_method, confint
from piazzi.inference.derived import check_expression, derivable, derive
from piazzi.inference.estimate import NUMBERS
from piazzi.inference.region import is_wald_exact
from piazzi.kernels.compile import Floats, Integers
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.estimation import Estimation
from piazzi.progress import Progress
from piazzi.solve.solution import Solution

T = TypeVar("T")


def batch_intervals(results: BatchResults, level: float, method: str, resamples: int, seed: int) -> Floats:
    """(2, parameters, curves), with NaN for a curve that has no fit, or no interval by this method."""
    level, method = checked_level(level), checked_method(method)
    problem, ends = results.batch.problem, np.full((2, *results.params.shape), math.nan)
    waiting = np.ones(len(results.rss), dtype=bool)
    exact = method == "auto" and is_wald_exact(problem) and not problem.noise.has_rough_errors(problem)
    if results.unjudged and (exact or method == "wald"):  # These need no whole fits.
        (_, which, _), scatter = results.unjudged
        errors, dof = results.stderr[:, which], np.where(scatter.estimated, results.dof[which], math.inf)
        reach = np.where(errors == 0, 0.0, critical_values(dof, level) * errors)
        ends[:, :, which], waiting[which] = results.params[:, which] + np.array([-reach, reach]), False
    for index, found in _each(
        results, np.flatnonzero(waiting), lambda p, s: confint(p, s, level, method, resamples, seed)
    ):
        if not isinstance(found, PiazziError):
            ends[:, :, index] = np.array([found.intervals[name] for name in results.names]).T
    return ends


def batch_derived(results: BatchResults, text: str, level: float, method: str) -> tuple[Floats, dict[int, str]]:
    """The `NUMBERS` of each curve, (4, curves), and why any curve that has a fit has none."""
    checked_level(level)
    check_expression(text, derivable(results.batch.problem.model), method)
    numbers, reasons = np.full((len(NUMBERS), len(results.rss)), math.nan), {}
    for index, found in _each(results, np.arange(len(results.rss)), lambda p, s: derive(p, s, text, level, method)):
        if isinstance(found, PiazziError):
            reasons[index] = found.message()
        else:
            numbers[:, index] = [getattr(found, name) for name in NUMBERS]
    return numbers, reasons


def _each(
    results: BatchResults, which: Integers, work: Callable[[Estimation, Solution], T]
) -> Iterator[tuple[int, T | PiazziError]]:
    """One curve's fault never stops the rest. That a saved batch has no rows is no fault of one curve."""
    with Progress("Intervals of curves", len(which)) as progress:
        for index in which.tolist():
            progress.advance()
            if index in results.faults:
                continue
            try:
                yield index, work(*results.solved(index))
            except (FitError, DataError) as error:
                if isinstance(error, DataError) and results.is_saved:
                    raise
                yield index, error

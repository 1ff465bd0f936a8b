"""Peaks that shrink to a row or two, as least squares lets them.

A wild row on top of a peak can draw that peak onto itself, and leave the real one unexplained. Such rows are left out.
A peak that truly is so narrow has no best width, and is held at the least that the rows can show.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.data.curves import Curves
from piazzi.errors import FitError
from piazzi.formula.graph import column
from piazzi.formula.names import listed
from piazzi.formula.peaks import Peak, axis_of, peaks_of
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.model.problem import P, Problem
from piazzi.solve.nonlinear import starting_points
from piazzi.solve.optimum import Finding
from piazzi.solve.search.peak_sums import PeakRows, background_of
from piazzi.solve.solution import Solution

_NARROW = 2.0  # In least FWHMs that the rows can show.
_MOST_ROUNDS = 5
_CLEAR = 16.0  # The χ², beyond what a search gains from noise, that shows a peak under the spike.


class _Narrow(NamedTuple):
    peak: Peak
    center: float
    least: float  # The FWHM that the rows can show there.


def without_spikes(problem: P, solver: Callable[[P], tuple[P, Solution]]) -> tuple[P, Solution]:
    """Fit a model with a given count of peaks."""
    if not isinstance(problem.rows, Rows) or background_of(problem) is None:
        return solver(problem)
    first = posed, solution = _resolved(problem, solver)
    x, wild = problem.rows[axis_of(problem.model)], np.zeros(problem.rows.count, dtype=bool)
    for _ in range(_MOST_ROUNDS):
        narrow, before = _narrow(problem, solution.user.values), wild.sum()
        for each in narrow:
            wild |= (np.abs(x - each.center) < 1.2 * each.least) & _stands_out(problem, solution, each.peak)
        if wild.sum() == before or (~wild).sum() <= 2 * len(problem.free):
            break
        try:
            posed, solution = _resolved(problem.on_rows(~wild), solver)
        except FitError:
            break
        under = wild & _is_covered(problem, solution.user.values, x)
        price = 2 * math.log(len(x)) + _CLEAR
        if under.any() and (first[1].cost - solution.cost) * solution.dof > price * solution.cost:
            if (under != wild).any():  # The others are narrow peaks in their own right.
                posed, solution = _resolved(problem.on_rows(~under), solver)
            first, wild = (posed, _noted(solution, problem.rows.number(np.flatnonzero(under)).tolist())), under
    return first


def may_be_spikes(problem: Problem, curves: Curves, which: Integers, values: Mapping[str, Floats]) -> np.ndarray:
    """For these curves of a batch, whether some peak is so narrow that only a single fit can judge it."""
    x = curves.columns[axis_of(problem.model)]
    gaps = np.array([np.ptp(x[start:stop]) / (stop - start) for start, stop in curves.spans[which].tolist()])
    widths = [[values[name] for name in peak.names[2:] if "eta" not in name] for peak in peaks_of(problem.model)]
    return np.min([np.sum(own, axis=0) for own in widths], axis=0) < gaps


def _resolved(problem: P, solver: Callable[[P], tuple[P, Solution]]) -> tuple[P, Solution]:
    """If the fit fails as a width runs to 0, it is made again with a floor under that width."""
    try:
        return solver(problem)
    except FitError:
        with contextlib.suppress(FitError):
            for values in starting_points(problem)[:1]:
                if narrow := _narrow(problem, values):
                    posed, solution = solver(_floored(problem, values, narrow))
                    findings = (_as_too_narrow(finding, narrow) for finding in solution.findings)
                    return posed, replace(solution, findings=tuple(findings))
        raise


def _floored(problem: P, values: Mapping[str, float], narrow: list[_Narrow]) -> P:
    bounds, start = dict(problem.parameters.bounds), {name: values[name] for name in problem.free}
    for peak, _, least in narrow:
        name, floor = peak.names[2], 1.25 * least / peak.shape.rough_fwhm(1.0)
        if floor < bounds[name][1]:
            bounds[name], start[name] = (floor, bounds[name][1]), floor
    return problem.with_parameters(bounds=bounds, start=start)


def _as_too_narrow(finding: Finding, narrow: list[_Narrow]) -> Finding:
    if finding.code != "at_bound" or all(each.peak.names[2] != finding.names[0] for each in narrow):
        return finding
    return finding._replace(
        message=f"The rows are too far apart to show {finding.names[0]!r}, which is held at their spacing. That "
        "peak's height is a guess, and it may be a spike."
    )


def _narrow(problem: Problem, values: Mapping[str, float]) -> list[_Narrow]:
    """The peaks that are about a row wide, but for those whose width the user has set."""
    background, given = background_of(problem), problem.parameters
    assert background is not None
    x, spectrum, found = problem.loaded[axis_of(problem.model)], None, []
    for peak in peaks_of(problem.model):
        _, center, *widths = ({**given.fixed, **values}[name] for name in peak.names)
        name, fwhm = peak.names[2], peak.shape.rough_fwhm(*widths)
        if name in given.fixed or given.bounds[name][0] or len(np.unique(x[np.abs(x - center) < fwhm])) > 4:
            continue
        spectrum = spectrum or PeakRows(problem, background, problem.loaded)
        if fwhm < _NARROW * (least := spectrum.narrowest(center)):
            found.append(_Narrow(peak, center, least))
    return found


def _stands_out(problem: Problem, solution: Solution, peak: Peak) -> np.ndarray:
    size = np.abs(problem.evaluate([peak.graph(column(axis_of(problem.model)))], solution.user.values)[0])
    return size > 0.3 * size.max()


def _is_covered(problem: Problem, values: Mapping[str, float], x: Floats) -> np.ndarray:
    """Whether each row lies on a peak that is not narrow."""
    narrow, covered = {each.peak for each in _narrow(problem, values)}, np.zeros(len(x), dtype=bool)
    for peak in set(peaks_of(problem.model)) - narrow:
        _, center, *widths = (values[name] for name in peak.names)
        covered |= np.abs(x - center) < 1.5 * peak.shape.rough_fwhm(*widths)
    return covered


def _noted(solution: Solution, numbers: list[int]) -> Solution:
    rows = f"row{'s' * (len(numbers) > 1)} {listed(numbers, str)}"
    message = (
        f"A spike in {rows} would take the place of the peak under it, and was left out of the fit. If it is a peak "
        "itself, give a greater count; otherwise list it in `exclude`."
    )
    return replace(solution, findings=(Finding("outliers", message, tuple(map(str, numbers))), *solution.findings))

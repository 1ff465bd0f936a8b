"""The confidence region of a fit whose standard errors do not describe it, as a union of ellipsoids.

The parameter that spoils the quadratic form is held at places along its profile. At each, the others have an
ellipsoid of their own, whose size is what is left of the cutoff. A band is the envelope of the bands of these slices.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from piazzi.errors import PiazziError
from piazzi.formula.calculus import linear_parameters
from piazzi.formula.graph import Node, column, constant, substitute
from piazzi.inference.coefficients import critical_value, wald_intervals
from piazzi.inference.profile import Profile, intervals_along, profile_of, rough_parameters, with_one_cutoff
from piazzi.inference.quadratic import is_nearly_quadratic
from piazzi.inference.region import affordable, break_levels, nearest_saved, once_per_fit, region_of, steps_of
from piazzi.inference.restating import linearised, restate
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, AbsentRows
from piazzi.model.parameters import UNBOUNDED, Values
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.covariance import covariance_at
from piazzi.solve.optimum import Coordinates
from piazzi.solve.search.breaks import break_edges
from piazzi.solve.solution import Solution

_SHARES = np.sin(np.linspace(0, math.pi / 2, 9)[1:]) * (1 - 1e-7)  # Closer at the end, where slices shrink fastest.
_EVEN_SHARES = np.linspace(0, 1 - 1e-7, 13)[1:]
_NEAREST_ROWS = 8
_MOST_BENT, _MOST_FREE = 40, 16  # Nonlinear parameters that are sliced; and all, where that takes refits.
_FAR = 1e3  # Wald intervals: as far as one with no end is followed.


@once_per_fit
def slices_of(problem: Estimation, solution: Solution, level: float) -> list[Coordinates]:
    """Each root is scaled so that its Wald band at this level is the slice's. Empty where the fit's own serves."""
    region = region_of(problem, solution, level)
    if not region.intervals:
        return []
    if isinstance(problem.rows, AbsentRows):
        saved, ratio = nearest_saved(problem.rows, solution, level)
        return [_stretched(at, solution.user.values, ratio) for at in saved.slices]
    if solution.classical is not None:  # No one cutoff suits every direction, so the widest is taken.
        widest = with_one_cutoff(solution)
        return [at.with_root(at.root * (widest.scale / solution.scale)) for at in slices_of(problem, widest, level)]
    try:
        problem = affordable(problem, solution) or problem
        if (profile := profile_of(problem, solution, level)) is None:
            return []
        weak = _weak(problem, solution, level)
        slices: list[Coordinates] = []
        levels = break_levels(problem, solution, level)
        for name, ends in region.intervals.items():
            if name in levels and (wider := profile_of(problem, solution, levels[name])):
                # A step is placed all but independently of the rest, which keep their whole ellipsoid.
                step = name in steps_of(problem, solution)
                slices += _along(wider, name, ends, None if step else wider.cutoff / profile.cutoff)
            elif name in (*solution.pinned, *weak):
                slices += _along(profile, name, ends)
        return slices + [at for mean in _means_near_edges(problem, solution) for at in _of_mean(profile, mean, level)]
    except PiazziError:  # The rows have changed, or a better fit was met.
        return []


def _weak(problem: Estimation, solution: Solution, level: float) -> set[str]:
    if problem.noise.has_rough_errors(problem):
        return set(problem.free)
    weak = {name for finding in region_of(problem, solution, level).findings for name in finding.names}
    return weak - set(linear_parameters(problem.model.curve, problem.free))


def bending(problem: Estimation, solution: Solution) -> list[str]:
    """The parameters in which the curve is smooth and not linear; none if they are too many to slice along."""
    if problem.is_linear or len(problem.free) > 2 * _MOST_BENT or solution.user.null is not None:
        return []
    plain = {*linear_parameters(problem.model.curve, problem.free), *rough_parameters(problem)}
    names = [name for name in solution.user.free if name not in plain and 0 < solution.stderr[name] < math.inf]
    return names if len(names) <= _MOST_BENT else []


def further_slices(problem: Estimation, solution: Solution, level: float) -> Sequence[Coordinates]:
    """Along the other nonlinear parameters. A curve's tail, or a function of them, may bend where the fit does not."""
    refitted = refitted_slices(problem, solution, level)
    return _cut_slices(problem, solution, level) if refitted is None else refitted


@once_per_fit
def refitted_slices(problem: Estimation, solution: Solution, level: float) -> Sequence[Coordinates] | None:
    """Those of `further_slices`; or None if the region is Wald's ellipsoid, which can be cut with no refit."""
    region, names = region_of(problem, solution, level), bending(problem, solution)
    if region.unchecked or not names:
        return []
    if isinstance(problem.rows, AbsentRows):
        saved, ratio = nearest_saved(problem.rows, solution, level)
        return saved.further and [_stretched(at, solution.user.values, ratio) for at in saved.further]
    try:
        if solution.classical or (not region.intervals and is_nearly_quadratic(problem, solution, level)):
            return None
        cheap = affordable(problem, solution) if len(problem.free) <= _MOST_FREE else None
        if cheap is None or (profile := profile_of(cheap, solution, level)) is None:
            return []
        ends, done = region.intervals or wald_intervals(problem, solution, level), _weak(problem, solution, level)
        return [at for name in names if name not in done for at in _along(profile, name, ends[name])]
    except PiazziError:
        return []


@once_per_fit
def _cut_slices(problem: Estimation, solution: Solution, level: float) -> list[Coordinates]:
    at, reach, slices = solution.working, critical_value(solution, level) * solution.scale, []
    for name in bending(problem, solution):
        axis = at.root[at.free.index(name)] / at.norms[at.free.index(name)]
        others = at.root - np.outer(at.root @ axis, axis)
        for share in (*_SHARES[1::2], *-_SHARES[1::2]):
            slices.append(moved_along(problem, at, name, share * reach).with_root(others * math.sqrt(1 - share**2)))
    return slices


def moved_along(problem: Estimation, at: Coordinates, name: str, distance: float) -> Coordinates:
    """With this parameter moved by so many norms, and the others as they follow it, within their bounds."""
    j, values = at.free.index(name), dict(at.values)
    for other, step in zip(at.free, (at.root @ at.root[j] * (distance / at.norms[j])).tolist(), strict=True):
        low, high = problem.parameters.bounds.get(other, UNBOUNDED)
        values[other] = min(max(values[other] + step, low), high)
    return at._replace(values=values)


def _stretched(at: Coordinates, centre: Values, ratio: float) -> Coordinates:
    if ratio == 1:
        return at
    return at._replace(values={name: value + ratio * (at.values[name] - value) for name, value in centre.items()})


def _along(profile: Profile, name: str, ends: tuple[float, float], room: float | None = 1.0) -> Iterator[Coordinates]:
    """`room` is the profile's cutoff over that of the level. With None, slices do not shrink."""
    objective, slot = profile.objective, profile.objective.layout.free.index(name)
    centre = profile.origin[slot]
    for end in sorted(set(ends) - {centre}):
        for point, rise in profile.trace(slot, _places(profile, name, centre, end)):
            if rise < 1.001:
                box = objective.holding(point[None], [slot])
                at = covariance_at(replace(objective, box=box), objective.measured(point)).user
                at = at._replace(curve=profile.solution.user.curve, null=None, null_error=None)
                yield at if room is None else at.with_root(at.root * math.sqrt(room * np.clip(1 - rise, 0, 1)))


def _places(profile: Profile, name: str, centre: float, end: float) -> Floats:
    """From the estimate to one end.

    A break is moved in even strides as far as the rows go, and a step also to each side of the nearest rows.
    """
    if name in profile.rough and len(edges := break_edges(profile.objective, profile.origin, name)) > 1:
        distance = np.clip(end, edges[0], edges[-1]) - centre
        shares = (edges - centre) / distance if name in profile.solution.pinned else np.empty(0)
        nearest = np.sort(shares[(shares > 0) & (shares < 1 - 1e-6)])[:_NEAREST_ROWS]
        return centre + distance * np.union1d(_EVEN_SHARES, np.outer(nearest, [1 - 1e-7, 1 + 1e-7]))
    distance = end - centre if math.isfinite(end) else math.copysign(_FAR * profile.reach(name), end)
    near = max(profile.reach(name), abs(distance) / 30)  # Beyond this, places are spaced geometrically.
    return centre + near * np.sinh(_SHARES * math.asinh(distance / near))


def _means_near_edges(problem: Estimation, solution: Solution) -> Iterator[Node]:
    """An equation's least and greatest means, as functions of the parameters, if its family limits their range.

    The information grows without limit as a mean nears an end of that range, so its standard error misleads.
    """
    if problem.noise.discrete and problem.noise.support != UNBOUNDED and solution.link == "identity":
        rows, curve = problem.rows.sample(4 * SAMPLE), problem.model.curve
        means = problem.evaluator.evaluate([curve], rows, solution.user.values)[0]
        for row in {int(means.argmin()), int(means.argmax())}:
            yield substitute(curve, {column(name): constant(rows[name][row]) for name in problem.model.predictors})


def _of_mean(whole: Profile, mean: Node, level: float) -> Iterator[Coordinates]:
    """The slices along this function's profile, in the fit's own parameters."""
    restated = restate(whole.problem, whole.solution, mean, level)
    if restated is None or (profile := profile_of(restated.problem, restated.solution, level)) is None:
        return
    name = restated.name
    for at in _along(profile, name, intervals_along(profile, [name])[name]):
        value, slopes = linearised(at, restated.inverse)
        at = at.transformed(np.vstack([np.eye(len(at.free)), slopes]), (*at.free, name), at.values | {name: value})
        yield at._replace(curve=whole.problem.model.curve)

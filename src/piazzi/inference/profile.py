"""Profile intervals: the values of a parameter at which the others can still bring the fit within the cutoff."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError, FormulaError
from piazzi.formula.calculus import parameters_under, step_parameters
from piazzi.formula.graph import Node
from piazzi.formula.operators import KINKS
from piazzi.inference.coefficients import Intervals, critical_value, wald_intervals
from piazzi.inference.crossing import Ray, crossing
from piazzi.inference.mirrors import without_mirrors
from piazzi.inference.refits import gathered, is_quadratic, require_few_parameters, undetermined_intervals
from piazzi.inference.whitening import needs_whitening, rotation_towards, whitened
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.rows import SAMPLE
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.objective import Objective
from piazzi.solve.search.breaks import break_edges
from piazzi.solve.solution import Solution

_ANCHORS = 33
_DIPS = 40
_THIRDS = 3.0 ** np.arange(1, 40)
_MOST_RESUMPTIONS = 6


class Profile(NamedTuple):
    """The objective about the fit."""

    problem: Estimation
    solution: Solution
    objective: Objective
    origin: Floats
    effects: Floats  # The length of each column of the Jacobian.
    floor: float  # The objective at the origin.
    cutoff: float  # How far above the floor an interval ends.
    critical: float
    rough: tuple[str, ...]  # The parameters that place a step or a kink.
    fences: Floats  # For each linear parameter, a size within which its rounding is far below the cutoff.

    def rises(self, points: Floats, held: list[int]) -> Floats:
        """Descend from each point, in place, with the parameter in that slot held: the rise, in cutoffs."""
        objective = self.objective
        boxes, starts = objective.holding(points, held), points.copy()
        costs = objective.minimise_each(points, 200, 1e-6, boxes)[:, COST]
        if len(blurred := self._blurred(points, costs, held)):
            again, boxes = starts[blurred], self._fenced(boxes[blurred])
            again[:, : boxes.shape[2]] = np.clip(again[:, : boxes.shape[2]], boxes[:, 0], boxes[:, 1])
            costs[blurred], points[blurred] = objective.minimise_each(again, 200, 1e-6, boxes)[:, COST], again
        best = int(costs.argmin())
        drop = self.floor - costs[best]
        if drop > self.cutoff:  # The fit itself would then lie outside the intervals.
            noise = _noise(self.effects, points[best])
            if drop > 1e-9 * abs(self.floor) + noise * (noise + math.sqrt(abs(self.floor))):
                raise _not_the_optimum(objective, points[best])
        return (costs - self.floor) / self.cutoff

    def _blurred(self, points: Floats, costs: Floats, held: list[int]) -> list[int]:
        """The descents that ran so far towards an asymptote that they fit the rounding, as of top - bottom."""
        linear = len(self.fences)
        if not (far := np.abs(points[:, :linear]) > self.fences).any():
            return []
        found = []
        for k in np.flatnonzero(far.any(axis=1)).tolist():
            if held[k] >= linear or abs(points[k, held[k]]) < 1e-3 * self.fences[held[k]]:
                nudged = points[k].copy()
                nudged[:linear] *= 1 + 1e-13 * np.arange(1, linear + 1)
                found += [k] * bool(abs(self.objective.cost(nudged) - costs[k]) > 1e-5 * self.cutoff)
        return found

    def _fenced(self, boxes: Floats) -> Floats:
        boxes[:, :, : len(self.fences)] = np.clip(boxes[:, :, : len(self.fences)], -self.fences, self.fences)
        return boxes

    def trace(self, slot: int, places: Floats) -> Iterator[tuple[Floats, float]]:
        """The best point and its rise at each of these values of a parameter. Each refit starts from the last."""
        point = self.origin[None]
        for place in places:
            trial = point.copy()
            trial[0, slot] = place
            rise = float(self.rises(trial, [slot])[0])
            point = trial if math.isfinite(rise) else point
            yield trial[0], rise

    def curve(self, name: str, places: Floats) -> Floats:
        """The rise at these values of a parameter, interpolated from the roots of a few."""
        from scipy.interpolate import PchipInterpolator

        slot = self.objective.layout.free.index(name)
        centre, roots = self.origin[slot], {self.origin[slot]: 0.0}
        steps = 6 if self.problem.rows.count > 8 * SAMPLE else 200 if name in self.rough else 25
        for end in {places[0], places[-1]} - {centre}:
            some = np.linspace(centre, end, steps)[1:]
            for place, (_, rise) in zip(some, self.trace(slot, some), strict=True):
                roots[place] = math.copysign(math.sqrt(max(rise, 0) if rise < 1e4 else 1e4), end - centre)
        if len(roots) < 2:
            return np.zeros(len(places))
        return PchipInterpolator(*zip(*sorted(roots.items()), strict=True))(places) ** 2

    def reach(self, name: str) -> float:
        """A first guess at the distance to the end of an interval."""
        wald = self.critical * self.solution.stderr[name]
        effect = float(self.effects[self.objective.layout.free.index(name)])
        if 0 < effect < 1e50:  # Beyond that, it is a slope that is infinite at a bound.
            least = math.sqrt(self.cutoff) / effect  # Were the others held too.
            return wald if wald > least else least
        ranges = (self.problem.column_range(x) for x in self.problem.model.predictors)
        return min((high - low for low, high in ranges if high > low), default=1.0) / min(self.solution.nobs, 1000)


def profile_intervals(problem: Estimation, solution: Solution, level: float, names: Sequence[str]) -> Intervals:
    if solution.classical is not None:
        return _with_own_cutoffs(problem, solution, level, names)
    found = undetermined_intervals(problem, solution)
    with np.errstate(all="ignore"):
        if not is_quadratic(problem) and needs_whitening(problem, solution):
            problem = gathered(problem)
            return found | {name: _along_axis(problem, solution, level, name) for name in names if name not in found}
        profile = None if is_quadratic(problem) else profile_of(gathered(problem), solution, level)
        if profile is None:
            return wald_intervals(problem, solution, level) | found
        return intervals_along(profile, [name for name in names if name not in found]) | found


def _with_own_cutoffs(problem: Estimation, solution: Solution, level: float, names: Sequence[str]) -> Intervals:
    if is_quadratic(problem):
        return wald_intervals(problem, solution, level) | undetermined_intervals(problem, solution)
    problem, each = gathered(problem), dict.fromkeys([*names, *sorted(rough_parameters(problem))])
    return {name: profile_intervals(problem, with_one_cutoff(solution, name), level, [name])[name] for name in each}


def with_one_cutoff(solution: Solution, name: str = "") -> Solution:
    """The classical solution, on the scale that gives this parameter its sandwich error. Rao and Scott (1984).

    With no such error, it is the largest scale that any parameter needs.
    """
    classical = solution.classical
    assert classical is not None
    ratios = {other: solution.stderr[other] / error for other, error in classical.stderr.items() if error > 0}
    ratios = {other: ratio for other, ratio in ratios.items() if 0 < ratio < math.inf}
    ratio = ratios.get(name) or max(ratios.values(), default=1.0)
    stderr = {other: ratio * error for other, error in classical.stderr.items()}
    return classical.changed(scale=ratio * classical.scale, stderr=stderr, error_dof=solution.error_dof)


def intervals_along(profile: Profile, names: Sequence[str]) -> Intervals:
    """For these parameters, and any that place a step or a kink."""
    with np.errstate(all="ignore"):
        rough, anchors = rough_intervals(profile)
        anchors = np.concatenate([anchors, *_brought_back(profile)])
        return rough | _intervals(profile, [name for name in names if name not in rough], anchors)


def _brought_back(profile: Profile) -> Iterator[Floats]:
    """Points within the cutoff at which a runaway is moderate again. No descent could return from where it is."""
    for name in profile.solution.user.undetermined():
        if name in profile.objective.layout.nonlinear:
            slot = profile.objective.layout.free.index(name)
            inside = takewhile(lambda found: found[1] < 1, profile.trace(slot, profile.origin[slot] / _THIRDS))
            yield from [point[None] for point, _ in inside][-1:]


def _along_axis(problem: Estimation, solution: Solution, level: float, name: str) -> tuple[float, float]:
    """The interval from whitened parameters, turned so that this one depends on the first alone."""
    require_few_parameters(problem)
    at, j = solution.user, solution.user.free.index(name)
    problem, solution = whitened(problem, solution, rotation_towards(at.root[j]))
    low, high = profile_intervals(problem, solution, level, problem.free[:1])[problem.free[0]]
    return at.values[name] + at.norms[j] * low, at.values[name] + at.norms[j] * high


def require_one_cutoff(solution: Solution) -> None:
    if solution.classical is not None:
        raise FormulaError(
            "With sandwich errors, the likelihood's own levels do not show what the data allows.",
            "Use `confint`, or fit without `errors` and `cluster` to see the likelihood.",
        )


def profile_of(problem: Estimation, solution: Solution, level: float) -> Profile | None:
    """None if the fit has no scale to measure a rise by."""
    require_one_cutoff(solution)
    require_few_parameters(problem)
    objective = problem.noise.objective(problem, solution)
    critical = critical_value(solution, level)
    if objective is None or math.isnan(critical * solution.scale):
        return None
    origin, p = objective.point(solution.user.values), len(objective.layout.free)
    here = objective.measured(origin)
    floor, factor = here.cost, here.factor
    effects = np.hypot.reduce(factor[:, :p], axis=0)
    problem, objective = without_mirrors(problem, solution, objective, here)
    noise = _noise(effects, origin) if solution.user.null is None else 0.0  # A runaway makes it meaningless.
    # Even a perfect fit has a cutoff, its rounding, so that a step gets the gap that it lies in.
    cutoff = max(critical * solution.scale, noise, 1e-150) ** 2
    rough = tuple(name for name in objective.layout.rough if name in rough_parameters(problem))
    linear = slice(objective.layout.linear)
    with np.errstate(all="ignore"):
        fences = np.maximum(1e9 * math.sqrt(cutoff) / effects[linear], 1e3 * np.abs(origin[linear]))
    return Profile(problem, solution, objective, origin, effects, floor, cutoff, critical, rough, fences)


def rough_parameters(problem: Estimation) -> set[str]:
    """The free parameters that place a step or a kink."""
    right = problem.model.right  # As typed: the curve also tests for its removable singularities.
    return set(_rough_in(right)).intersection(problem.free)


@lru_cache(maxsize=64)
def _rough_in(right: Node) -> tuple[str, ...]:
    return (*step_parameters(right), *parameters_under(right, KINKS))


def _noise(effects: Floats, point: Floats) -> float:
    """A generous bound on what rounding does to the norm of the residuals."""
    return 1e-14 * float(effects @ np.abs(point[: len(effects)]))


def rough_intervals(profile: Profile) -> tuple[Intervals, Floats]:
    """The intervals of the parameters that place a step or a kink, and a point in each hollow along them.

    No descent crosses from one hollow to the next, so every other refit starts from each.
    """
    anchors = np.empty((0, len(profile.origin)))
    found = _intervals(profile, profile.rough, anchors)
    for name, ends in found.items():
        slot, far = profile.objective.layout.free.index(name), 1e3 * profile.reach(name)
        points = np.tile(profile.origin, (_ANCHORS, 1))
        low, high = (end if math.isfinite(end) else profile.origin[slot] + math.copysign(far, end) for end in ends)
        if len(edges := break_edges(profile.objective, profile.origin, name)) > 1:  # Beyond the rows, nothing changes.
            low, high = np.clip([low, high], edges[0], edges[-1])
        points[:, slot] = np.linspace(low, high, _ANCHORS + 2)[1:-1]
        rises = profile.rises(points, [slot] * _ANCHORS)
        distinct = np.unique(rises.round(9), return_index=True)[1]
        anchors = np.concatenate([anchors, points[distinct[rises[distinct] < 1]]])
    return found, anchors


def _intervals(profile: Profile, names: Sequence[str], anchors: Floats) -> Intervals:
    at, free, rays = profile.solution.user, profile.objective.layout.free, []
    order = [free.index(name) for name in at.free]
    for name in names:
        tangent, reach = np.zeros(len(profile.origin)), profile.reach(name)
        if name in at.free and 0 < (spread := at.norms[at.free.index(name)]) < math.inf:
            tangent[order] = at.root @ (at.root[at.free.index(name)] / spread) / spread
        # One of several breaks would only trade places with another.
        edges = break_edges(profile.objective, profile.origin, name) if profile.rough == (name,) else np.empty(0)
        slot, jagged, dips = free.index(name), name in profile.rough, edges[:: 1 + len(edges) // _DIPS]
        for side, bound in zip((-1, 1), profile.problem.parameters.bounds.get(name, UNBOUNDED), strict=True):
            rays.append(Ray(slot, side, profile.origin, 0.0, tangent, reach, bound, anchors, jagged, dips))

    # A point within the cutoff lies within every interval. One that does not has found a branch of the
    # profile that another search passed by, and that search resumes from it.
    ends, pending = [math.nan] * len(rays), dict(enumerate(rays))
    anchor_rises = [(profile.objective.cost(point) - profile.floor) / profile.cutoff for point in anchors]
    for _ in range(_MOST_RESUMPTIONS if rays else 0):
        points, rises = _follow(profile, pending, ends)
        points, rises = np.concatenate([points, anchors]), np.concatenate([rises, anchor_rises])
        pending = {}
        for k, ray in enumerate(rays):
            furthest = _furthest(profile, ray, ends[k], points)
            if ray.side * (points[furthest, ray.slot] - ends[k]) > 1e-4 * ray.reach:
                ends[k] = float(points[furthest, ray.slot])
                reach = max(0.3 * abs(ends[k] - profile.origin[ray.slot]), ray.reach)
                height = math.sqrt(max(rises[furthest], 0.0))
                pending[k] = ray._replace(origin=points[furthest], height=height, tangent=0 * ray.tangent, reach=reach)
        if not pending:
            break
    return {name: (ends[2 * k], ends[2 * k + 1]) for k, name in enumerate(names)}


def _furthest(profile: Profile, ray: Ray, end: float, points: Floats) -> int:
    """The point furthest along the ray. One behind a ridge at zero is a mirror image, as of a width, and is ignored."""
    values = points[:, ray.slot]
    ridge = ray.slot >= profile.objective.layout.linear and not ray.jagged and end * profile.origin[ray.slot] > 0
    return int(np.where(ridge & (values * end < 0), -math.inf, ray.side * values).argmax())


def _follow(profile: Profile, rays: dict[int, Ray], ends: list[float]) -> tuple[Floats, Floats]:
    """Run the searches side by side, a batch of descents a round, and fill in their `ends`.

    Returns the points that were met within the cutoff, and their rises.
    """
    searches = {k: crossing(ray) for k, ray in rays.items()}
    replies: dict[int, tuple[Floats, list[float]] | None] = dict.fromkeys(rays)
    met, met_rises = [profile.origin[None]], [0.0]
    while True:
        requests = {}
        for k, reply in replies.items():
            try:
                requests[k] = next(searches[k]) if reply is None else searches[k].send(reply)
            except StopIteration as finish:
                ends[k] = float(finish.value)
        if not requests:
            within = np.array(met_rises) < 1
            return np.concatenate(met)[within], np.array(met_rises)[within]
        points = np.concatenate(list(requests.values()))
        rises = profile.rises(
            points, [rays[k].slot for k, starts in requests.items() for _ in range(len(starts))]
        ).tolist()
        met.append(points)
        met_rises += rises
        heights = [math.sqrt(rise) if rise > 0 else 0.0 if rise <= 0 else math.inf for rise in rises]
        replies, first = {}, 0
        for k, starts in requests.items():
            last = first + len(starts)
            replies[k], first = (points[first:last], heights[first:last]), last


def _not_the_optimum(objective: Objective, point: Floats) -> FitError:
    values = zip(objective.layout.free[:12], point.tolist(), strict=False)
    start = ", ".join(f"{name!r}: {value:.8g}" for name, value in values)
    return FitError(
        "Profiling found a better fit than this one, so no interval can be measured from it.",
        f"Fit again with start={{{start}}}, or keep away from there with `bounds`.",
    )

"""Follow one parameter's profile outwards until it crosses the cutoff.

The height of a profile is the root of the objective's rise, in units of the cutoff: 0 at the estimate
and 1 at the end of the interval. It is straight for a linear model and nearly so for most others, so
the secant method needs few refits. Bates and Watts (1988), Nonlinear Regression Analysis, chapter 6.

A search is a generator. It yields points to descend from with its parameter held, and is sent where
they ended and how high, so that the searches of all the parameters share each batch of descents.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats

Search = Generator[Floats, tuple[Floats, list[float]], float]

_TOLERANCE = 1e-7  # Of the height. The secant step that follows gains several more digits.
_NARROWEST = 1e-10  # Of the distance from the estimate: a bracket this narrow holds a jump.
_MOST_TRIALS = 400


class Ray(NamedTuple):
    """One side of one parameter's profile."""

    slot: int  # Its place among the values.
    side: int
    origin: Floats  # The optimum, or where a search resumes.
    height: float  # There.
    tangent: Floats  # How all the values move with this one, at first.
    reach: float  # A guess at the distance to the end.
    bound: float
    anchors: Floats  # Further points to descend from, for what a descent cannot move, such as a step.
    jagged: bool  # Then the profile may dip under the cutoff again.
    dips: Floats  # Values at which it may do so, however far away.


class Trial(NamedTuple):
    place: float  # The parameter's value times the side, so that it grows outwards.
    height: float
    point: Floats


def crossing(ray: Ray) -> Search:
    """The value at which the interval ends: the parameter's bound, or infinity, if the profile stays low."""
    centre = ray.side * float(ray.origin[ray.slot])
    end = yield from _outwards(ray, Trial(centre, ray.height, ray.origin), ray.tangent * ray.side)
    for _ in range(8 if ray.jagged else 0):
        if end >= ray.side * ray.bound:
            break
        places = end + max(end - centre, ray.reach) * np.linspace(0.05, 3.0, 60)
        places = np.union1d(places, ray.side * ray.dips[ray.side * ray.dips > end])
        places = np.minimum(places, ray.side * ray.bound).tolist()
        starts = np.tile(ray.origin, (len(places), 1))
        starts[:, ray.slot] = np.multiply(places, ray.side)
        points, heights = yield starts
        low = [Trial(*trial) for trial in zip(places, heights, points, strict=True) if trial[1] < 1]
        if not low:
            break
        end = yield from _outwards(ray._replace(reach=0.05 * max(end - centre, ray.reach)), low[-1], 0 * ray.tangent)
    return ray.side * end + 0.0


def _outwards(ray: Ray, first: Trial, tangent: Floats) -> Search:
    """Stride out until a trial is above the cutoff, and then close in. `inside` and `outside` bracket the end."""
    limit, inside, latest = ray.side * ray.bound, first, first
    outside: Trial | None = None
    place, expected = _stride(ray, first, first, math.inf), max(first.height, 0.7)
    level_steps, widths, checked_from = 0, [math.inf, math.inf], first.place
    for _ in range(_MOST_TRIALS):
        if not place > inside.place:
            return inside.place
        trial = yield from _refit(ray, inside, tangent, place, expected)
        rise = (trial.height - latest.height) / (place - latest.place) if place != latest.place else 0.0
        aim = place + (1 - trial.height) / rise if 0 < rise < math.inf else math.inf
        miss, latest, expected = abs(trial.height - 1), trial, 1.0
        if miss <= _TOLERANCE:
            return min(aim, limit) if abs(aim - place) <= 1e-3 * (place - first.place) else place
        if trial.height < 1:
            level_steps = level_steps + 1 if _is_level(ray, first, inside, trial) else 0
            tangent, inside = (trial.point - inside.point) / (place - inside.place), trial
            outside = outside if outside is not None and outside.place > place else None
        else:
            outside, checked_from = trial, inside.place

        distance = inside.place - first.place
        if outside is None:
            if level_steps == 2 or distance > 1e100 * ray.reach or abs(inside.place) > 1e290:
                return limit
            place, widths = _stride(ray, first, inside, aim), [math.inf, math.inf]
            continue
        width = outside.place - inside.place
        secant_gains = width < 0.5 * widths[-2] or miss < 1e-3 / len(widths) ** 2
        widths.append(width)
        if aim >= outside.place and outside.place - checked_from > 6 * width:
            place = outside.place  # It was reached in a long stride, which may have left the profile.
        elif width <= max(_NARROWEST * min(distance, abs(outside.place)), 1e-30 * ray.reach, 4 * math.ulp(place)):
            return 0.0 if inside.place <= 0 <= outside.place else outside.place
        else:
            place = aim if secant_gains and inside.place < aim < outside.place else _middle(inside.place, outside.place)
    return limit if outside is None else outside.place


def _stride(ray: Ray, first: Trial, inside: Trial, aim: float) -> float:
    """The next place to try while no end is in sight."""
    distance = inside.place - first.place
    growth = 2.5 if distance < 30 * ray.reach else 10.0 if distance < 1e12 * ray.reach else 1e4
    place = min(aim, first.place + max(growth * distance, 0.7 * ray.reach), ray.side * ray.bound)
    # A ridge often stands at zero, with a mirror image of the profile behind it. Zero itself may be singular.
    near_zero = 1e-3 * first.place
    return near_zero if inside.place < near_zero < min(place, 0.0) else place


def _refit(
    ray: Ray, inside: Trial, tangent: Floats, place: float, expected: float
) -> Generator[Floats, tuple[Floats, list[float]], Trial]:
    """The profile at this place: from along the tangent, and if that ends unexpectedly high, from where it stood."""
    starts = (inside.point + tangent * (place - inside.place))[None]
    if len(ray.anchors):
        starts = np.concatenate([starts, ray.anchors])
    starts[:, ray.slot] = ray.side * place
    points, heights = yield starts
    best = min(heights)
    trial = Trial(place, best, points[heights.index(best)])
    if best > 1.3 * expected:
        starts = inside.point[None].copy()
        starts[:, ray.slot] = ray.side * place
        points, heights = yield starts
        if heights[0] < best:
            return Trial(place, heights[0], points[0])
    return trial


def _is_level(ray: Ray, first: Trial, before: Trial, after: Trial) -> bool:
    """Whether, far out, the profile has all but stopped rising. Going further would only meet rounding."""
    near, far = before.place - first.place, after.place - first.place
    if far < 2 * near:
        return False
    if near < 1e3 * ray.reach:  # So close in, only a curve that no longer feels the parameter at all.
        return not ray.jagged and abs(after.height - before.height) < 1e-9 * after.height
    per_decade = abs(after.height - before.height) / math.log10(far / near)
    return per_decade < 0.01 * min(1 - after.height, after.height) or (after.height < 1e-4 and near > 1e9 * ray.reach)


def _middle(low: float, high: float) -> float:
    """Split the bracket. Profiles often end at zero or just short of it, so there it shrinks by decades."""
    if low <= 0 <= high:
        return 1e-3 * high if high > -1e-9 * low else low / 8
    if 0.2 < low / high < 5:
        return (low + high) / 2
    return math.copysign(math.sqrt(abs(low)) * math.sqrt(abs(high)), low)

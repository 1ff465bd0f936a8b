"""Find by trial which parameters enter linearly, where the graph does not show it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.model.parameters import UNBOUNDED
from piazzi.model.problem import Problem

Point = Mapping[str, float]

_TELLING, _MOST_POINTS = 4, 52  # Points at which a parameter must be seen to act linearly, and those to try for that.
_NEAR, _FAR = (-0.4, 0.7), (-2.0, 3.0)


def affine_parameters(problem: Problem, points: Iterable[Point]) -> tuple[str, ...]:
    """Those whose effect is affine, all together, at the first few points where they have one."""
    curve, bounds = partial(problem.evaluate, [problem.model.curve]), problem.parameters.bounds
    usable = ((point, values) for point in points if np.isfinite(values := curve(point)).all())

    def is_straight(names: list[str], multiples: tuple[float, float], point: Point, middle: Floats) -> bool | None:
        """Along a line on which these parameters move by such multiples of themselves. None if too little moves."""
        steps = {name: (1.0 + 0.37 * i) / len(names) * (point[name] or 1.0) for i, name in enumerate(names)}
        back, on = (
            t * min(_room(point[n], t * s, *bounds.get(n, UNBOUNDED)) for n, s in steps.items()) for t in multiples
        )
        if not (back and on):  # At a bound.
            back, on = (back or on) / 2, back or on
        a, c = (curve({**point, **{n: point[n] + t * s for n, s in steps.items()}}) for t in (back, on))
        with np.errstate(all="ignore"):
            size = np.abs([a, c]).max() + 1e-280
            if on and not np.abs((on * a - back * c) / (on - back) - middle).max() <= 1e-12 * size < np.inf:
                return False
            return bool(np.abs(a - c).max() > 1e-10 * size) or None

    chosen: list[str] = []
    for name, own in zip(problem.free, itertools.tee(usable, len(problem.free)), strict=True):
        telling: list[tuple[Point, Floats]] = []
        for at in itertools.islice(own, _MOST_POINTS):
            if (straight := is_straight([name], _NEAR, *at)) is False:
                telling = []
            elif straight:
                telling.append(at)
            if straight is False or len(telling) == _TELLING:
                break
        # Only a parameter that seems linear nearby is tried far off and with the other sign, where a rate is absurd.
        tests = [([*chosen, name], _NEAR)] * bool(chosen) + [([name], _FAR)]
        if telling and all(is_straight(*test, *at) is not False for test in tests for at in telling):
            chosen.append(name)
    return tuple(chosen)


def _room(value: float, step: float, low: float, high: float) -> float:
    """The share of a step that stays within the bounds."""
    return min(1.0, ((high if step > 0 else low) - value) / step)

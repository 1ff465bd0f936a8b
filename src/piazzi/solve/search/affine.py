"""Find by trial which parameters enter linearly, where the graph does not show it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from piazzi.model.problem import Problem

_TRIALS = 6


def affine_parameters(problem: Problem, points: Sequence[Mapping[str, float]]) -> tuple[str, ...]:
    """Those whose effect is affine, all together, at each of the first few points where the function is finite."""
    curve = partial(problem.evaluate, [problem.model.curve])
    usable = list(itertools.islice((point for point in points if np.isfinite(curve(point)).all()), _TRIALS))

    def affine(names: list[str]) -> bool:
        effect = False
        for point in usable:
            steps = {name: (1.0 + 0.37 * i) * (point[name] or 1.0) for i, name in enumerate(names)}
            a, b, c = (curve({**point, **{n: t * s for n, s in steps.items()}}) for t in (-1, 0.6, 3))
            with np.errstate(all="ignore"):
                if not np.abs(0.6 * a + 0.4 * c - b).max() <= 1e-12 * np.abs([a, c]).max():
                    return False
            effect |= bool((a != c).any())
        return effect

    chosen: list[str] = []
    for name in problem.free:
        if affine([name]) and affine([*chosen, name]):
            chosen.append(name)
    return tuple(chosen)

"""Find by trial which parameters of an untraced function enter linearly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from piazzi.kernels.rows import Rows
from piazzi.model.external import BlackBox

_TRIALS = 6


def affine_parameters(
    box: BlackBox, rows: Rows, free: Sequence[str], points: Sequence[Mapping[str, float]]
) -> tuple[str, ...]:
    """Those whose effect is affine, all together, at each of the first few points where the function is finite."""
    data = rows.columns()
    usable = [p for p in points if np.isfinite(box.value(data, rows.count, p)).all()][:_TRIALS]

    def affine(names: list[str]) -> bool:
        effect = False
        for point in usable:
            steps = {name: (1.0 + 0.37 * i) * (point[name] or 1.0) for i, name in enumerate(names)}
            a, b, c = (
                box.value(data, rows.count, {**point, **{n: t * s for n, s in steps.items()}}) for t in (-1, 0.6, 3)
            )
            with np.errstate(all="ignore"):
                if not np.abs(0.6 * a + 0.4 * c - b).max() <= 1e-12 * np.abs([a, c]).max():
                    return False
            effect |= bool((a != c).any())
        return effect

    chosen: list[str] = []
    for name in free:
        if affine([name]) and affine([*chosen, name]):
            chosen.append(name)
    return tuple(chosen)

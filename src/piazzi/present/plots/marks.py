"""Marks that stand in for points: the means of replicates, and the rows that were left out by choice."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex

from piazzi.errors import FormulaError
from piazzi.kernels.compile import Floats
from piazzi.present.plots.canvas import EXCLUDED, LINE, QUIET

SUMMARIES = {"sem": "mean ± SEM", "sd": "mean ± SD"}


def checked_summary(replicates: Any) -> str | None:
    if not isinstance(replicates, str) or replicates.lower() not in ("points", *SUMMARIES):
        raise FormulaError(f"replicates is {replicates!r}.", 'Use "points", "sem" or "sd".')
    return replicates.lower() if replicates.lower() in SUMMARIES else None


def checked_colour(color: Any) -> str | None:
    if color is not None and not is_color_like(color):
        raise FormulaError(f"color is {color!r}.", 'Give one that Matplotlib knows, such as "black" or "#1f5fbf".')
    return None if color is None else to_hex(color)


def pooled(x: Floats, y: Floats, summary: str) -> tuple[Floats, Floats, Floats]:
    """Each distinct x, the mean of its readings, and their SEM or SD: NaN for a single reading."""
    places, index, counts = np.unique(x, return_inverse=True, return_counts=True)
    means = np.bincount(index, y) / counts
    variances = np.bincount(index, (y - means[index]) ** 2) / np.where(counts > 1, counts - 1, np.nan)
    return places, means, np.sqrt(variances / counts if summary == "sem" else variances)


def draw_means(axes: Axes, x: Floats, y: Floats, summary: str, colour: str, shape: str, size: float) -> Any:
    places, means, spreads = pooled(x, y, summary)
    return axes.errorbar(
        places, means, spreads, fmt=shape, color=colour, markersize=size, markeredgewidth=0.9, elinewidth=0.9,
        capsize=size / 2, zorder=3,
    )  # fmt: skip


def draw_excluded(
    axes: Axes, x: Floats, y: Floats, in_view: np.ndarray, among: int, colour: str | None
) -> Artist | None:
    """Crosses. Only those that must be `in_view` widen the axes, and the others show faintly within them."""
    limits, automatic = axes.dataLim.frozen(), axes.get_autoscalex_on()
    left, right = sorted(axes.get_xlim())
    shown = in_view | ((left <= x) & (x <= right))
    if not shown.any():
        return None
    size, alpha = (5, 0.9) if max(among, shown.sum()) <= 300 else (3, 0.8)
    style: dict[str, Any] = {"markersize": size, "markeredgewidth": 1, "alpha": alpha, "label": EXCLUDED}
    for own, shade, depth in ((shown & ~in_view, LINE, 1.8), (in_view, colour or QUIET, 2.8)):
        if own.any():
            drawn = axes.plot(x[own], y[own], "x", color=shade, zorder=depth, **style)[0]
    axes.dataLim.set(limits)
    axes.update_datalim(np.column_stack([x[in_view], y[in_view]]))
    axes.set_autoscalex_on(automatic)
    return drawn

"""The error of each formula of a discovery against its size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from piazzi.present.plots.canvas import BLUE, INK, LINE, annotate, dots, name_axes, new_picture
from piazzi.present.plots.lettering import shortened


def plot_tradeoff(entries: Sequence[tuple[int, float, str]], front: Sequence[int], size: Any, ax: Any) -> Figure:
    """`entries` holds each size, RMSE and name. `front` lists those to join, and ends with the best."""
    picture = new_picture(size, ax)
    (axes,) = picture.panels((7.2, 4.4))
    sizes, errors = np.array([entry[:2] for entry in entries]).T
    if errors.min() > 0:
        axes.set_yscale("log" if errors.max() > 10 * errors.min() else "linear")
    picture.key("other formulas", dots(axes, sizes, errors, LINE))
    axes.step(sizes[front], errors[front], where="post", color=BLUE, linewidth=1)
    picture.key("the best of their size", dots(axes, sizes[front], errors[front], BLUE))
    picture.key("chosen", axes.plot(sizes[0], errors[0], "o", markersize=11, color=BLUE, fillstyle="none")[0])
    axes.set_xlim(0, max(sizes.max() + 1, 1.7 * sizes[0]))
    axes.margins(y=0.1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    heights, last = axes.transLimits.transform(axes.transScale.transform(np.c_[sizes, errors]))[:, 1], -1.0
    for k in reversed(front):  # From the best up, wherever there is room.
        if heights[k] - last > 0.05:
            annotate(axes, shortened(entries[k][2], 48), entries[k][:2], (8, 7), INK)
            last = heights[k]
    name_axes(axes, "size of the formula, in symbols", "RMSE")
    return picture.finished([] if picture.borrowed else ["Error against size"])

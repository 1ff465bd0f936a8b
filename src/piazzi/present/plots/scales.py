"""Choose each axis's scale: linear, logarithmic, dates or labels."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from piazzi.errors import FormulaError
from piazzi.kernels.compile import Floats
from piazzi.present.numbers import significant
from piazzi.present.plots.lettering import plainly, shortened

_MOST_LABELS = 40


def spans_decades(values: Floats) -> bool:
    """Whether the values cover two decades and crowd at the low end. Evenly spaced ones do not, however near zero."""
    low, high = values.min(), values.max()
    return bool(
        low > 0 and high >= 100 * low and np.median(values[:: 1 + len(values) // 5000]) < low + 0.12 * (high - low)
    )


def set_scale(axes: Axes, side: str, values: Floats, wanted: bool | None, suitable: bool = True) -> None:
    """Make the axis logarithmic if that is `wanted`, or by default if the values ask for it.

    Zeros, such as the dose of a control, get a short linear stretch at the start of an x axis.
    """
    positive = values if values.min() > 0 else values[values > 0]
    if wanted is None:
        allowed = values.min() > 0 or (side == "x" and values.min() == 0)
        wanted = suitable and allowed and len(positive) > 0 and spans_decades(positive)
    if not wanted:
        return
    if not len(positive) or values.min() < 0:
        raise FormulaError(
            f"The {side} axis cannot be logarithmic: it holds {values.min():g}.", f"Leave out log_{side}."
        )
    axis, choose = (axes.xaxis, axes.set_xscale) if side == "x" else (axes.yaxis, axes.set_yscale)
    if len(positive) == len(values):
        choose("log", nonpositive="mask")
    else:
        choose("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.6)
    plain = FuncFormatter(lambda value, _: significant(value, 6).replace("-", "−"))
    if positive.min() >= 1e-3 and positive.max() < 1e5:
        axis.set_major_formatter(plain)
    if positive.max() < 10 * positive.min():
        axis.set_major_locator(MaxNLocator("auto"))
        axis.set_major_formatter(plain)
    axis.set_minor_formatter(NullFormatter())


def date_offset(axis: Axis, origin: dt.datetime) -> float:
    """Label the axis with dates. Adding the result to days since the origin gives their places on it."""
    locator = dates.AutoDateLocator(maxticks=9)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return float(dates.date2num(origin))


def set_labels(axes: Axes, labels: Sequence[str]) -> None:
    """Name the places 0, 1, 2... along the x axis."""
    every = -(-len(labels) // _MOST_LABELS)
    shown = [shortened(label, 18) for label in labels[::every]]
    style = plainly(*shown)
    if len(shown) * max(map(len, shown)) > 60:
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    for panel in axes.get_shared_x_axes().get_siblings(axes):  # They share the words, but not how they are set.
        panel.set_xticks(range(0, len(labels), every), shown, **style)


def spaced(axis: Axis, low: float, high: float, count: int) -> Floats:
    """Values from low to high that are evenly spaced along the axis."""
    transform = axis.get_transform()
    ends = transform.transform(np.array([low, high]))
    return np.clip(transform.inverted().transform(np.linspace(ends[0], ends[1], count)), low, high)

"""Choose each axis's scale: linear, logarithmic, dates or labels."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.path import Path
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.transforms import IdentityTransform

from piazzi.errors import FormulaError
from piazzi.inference.rounding import significant
from piazzi.kernels.compile import Floats
from piazzi.present.plots.canvas import QUIET
from piazzi.present.plots.lettering import plainly, shortened

_MOST_LABELS = 40


def spans_decades(values: Floats) -> bool:
    """Whether the values cover two decades and crowd at the low end. Evenly spaced ones do not, however near zero."""
    low, high = values.min(), values.max()
    return bool(
        low > 0 and high >= 100 * low and np.median(values[:: 1 + len(values) // 5000]) < low + 0.12 * (high - low)
    )


def rises_by_a_factor(values: Floats) -> bool:
    """Whether the positive values are a dilution series, such as 1, 2, 4, 8, 16 or 1, 3, 10, 30, 100. One may lack."""
    steps = np.diff(np.log(np.unique(values[:: 1 + len(values) // 5000])))
    if len(steps) < 4 or steps.sum() < np.log(10):
        return False
    usual = np.median(steps)
    regular = np.abs(np.log(steps / usual)) < 0.32
    return bool(usual > np.log(1.4) and regular.sum() >= max(4, len(steps) - 1 - len(steps) // 8))


def wants_log(values: Floats) -> bool:
    """Of the predictor that a curve is drawn along."""
    positive = values[values > 0]
    return bool(values.min() >= 0 and len(positive) and (spans_decades(positive) or rises_by_a_factor(positive)))


def set_scale(axes: Axes, side: str, values: Floats, wanted: bool | None, suitable: bool = True) -> None:
    """Make the axis logarithmic if that is `wanted`, or by default if the values ask for it.

    Zeros, such as the dose of a control, stand apart at the start of an x axis.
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
    elif side == "x":
        _set_zero_apart(axes, positive)
    else:
        choose("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.6)
    plain = FuncFormatter(lambda value, _: significant(value, 6).replace("-", "−"))
    if positive.min() >= 1e-3 and positive.max() < (1e4 if side == "x" and zero_gap(axes) else 1e5):
        axis.set_major_formatter(plain)
    if positive.max() < 10 * positive.min() and not zero_gap(axes):
        axis.set_major_locator(MaxNLocator("auto"))
        axis.set_major_formatter(plain)
    axis.set_minor_formatter(NullFormatter())


def _set_zero_apart(axes: Axes, positive: Floats) -> None:
    """A log axis with a break, before which zero stands. A curve that is already on the axes keeps its place."""
    low, high = np.log10([positive.min(), max(positive.max(), axes.dataLim.x1)])
    earlier = zero_gap(axes) or axes.dataLim.minposx
    start = earlier if earlier < positive.min() else 10 ** (low - 0.05 * max(high - low, 0.5))
    low = np.log10(start)
    decades = max(high - low, 0.5)
    axes.set_xscale("symlog", linthresh=start, linscale=0.1 * decades)
    powers = 10.0 ** np.arange(np.floor(low) - 1, np.ceil(high) + 1)
    major, minor = (np.outer(powers, each).ravel() for each in ((1,) if decades > 1.5 else (1, 2, 5), range(2, 10)))
    major = major[(start <= major) & (major <= 10 ** (high + 0.04 * decades))]
    axes.xaxis.set_major_locator(FixedLocator([0, *major[:: 1 + len(major) // 9].tolist()]))
    axes.xaxis.set_minor_locator(FixedLocator(minor[minor >= start].tolist() if decades < 9 else []))
    if decades <= 1.5:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: significant(value, 6)))


def zero_gap(axes: Axes) -> float:
    """Where the logarithmic part of an x axis with a zero begins; 0 for any other axis."""
    return getattr(axes.xaxis.get_transform(), "linthresh", 0.0)


def mark_gap(axes: Axes) -> None:
    """Two strokes across the x axis, where it is broken."""
    if gap := zero_gap(axes):
        for earlier in [mark for mark in axes.collections if mark.get_gid() == "gap"]:
            earlier.remove()
        strokes = PathCollection(
            [Path([(-0.2, -0.45), (0.2, 0.45)])], [49], offsets=[(0.54 * gap, 0), (0.72 * gap, 0)], edgecolors=QUIET,
            offset_transform=axes.get_xaxis_transform(), transform=IdentityTransform(), linewidths=0.9,
        )  # fmt: skip
        strokes.set(gid="gap", zorder=5, in_layout=False, clip_on=False)
        axes.add_collection(strokes, autolim=False)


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

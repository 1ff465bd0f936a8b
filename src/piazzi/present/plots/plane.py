"""A curve or a surface through points, and each point's distance from it."""

from __future__ import annotations

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import ndimage

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, column
from piazzi.formula.system import Surface
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.present.plots.canvas import AMBER, Picture, name_axes, residual_axis, starts_row
from piazzi.present.plots.lines import quantity
from piazzi.present.plots.panel import Panel, Style
from piazzi.present.plots.plot_data import PlotData, row_numbers

_CELLS = 400  # Across the view, and up.
_MOST_CURVES = 20
_MOST_FEET = 1000
_MOST_COORDINATES = 6
_FLATTEST = 25  # Points that are spread more unevenly than this would be a line on equal axes.


def through_points(picture: Picture, shown: PlotData, surface: Surface, level: float | None, residuals: bool) -> None:
    """In two coordinates, the curve. Otherwise the distance along each, below three views if there are three."""
    order = [*"xyzXYZ", *shown.problem.header, *surface.coordinates]
    names, rows = tuple(sorted(surface.coordinates, key=order.index)), shown.rows
    distances = shown.influence.fitted
    label = "distance" if all(unit is ONE for unit in surface.units) else "distance / σ"
    varying = [name for name in shown.numbers if name not in names]
    pairs = list(itertools.combinations(names, 2)) if len(names) <= 3 else []
    if len(pairs) == 1:
        views = picture.panels((6.4, 5.2 + residuals), 1 + residuals, height_ratios=(4, 1)[: 1 + residuals])
        across = {"row": row_numbers(rows)}
    else:
        across = {name: rows[name] for name in names[:_MOST_COORDINATES]} if residuals or not pairs else {}
        if pairs:
            views = picture.panels(
                (9.6, 4.2 + 1.4 * residuals), 1 + residuals, 3, height_ratios=(2, 1)[: 1 + residuals]
            )
        else:
            views = picture.multiples(len(across))
    panel = Panel(
        picture, shown, views[0], shown.categories, Style(level, False, False, crowd=3 if len(pairs) > 1 else 1)
    )
    for axes, pair in zip(views, pairs, strict=False):
        panel.scatter(axes, rows[pair[0]], rows[pair[1]])
        _feet(picture, axes, shown, surface, pair)
        if len(pairs) == 1 and not varying and len(panel.labels) <= _MOST_CURVES:
            _curves(panel, surface, pair)
        spans = [np.ptp(rows[name]) for name in pair]
        if max(spans) <= _FLATTEST * min(spans):
            axes.set_aspect("equal", adjustable="datalim")
        else:
            picture.remark("The axes are not equal, since the coordinates differ greatly in range.")
        name_axes(axes, *pair)
    for axes, (name, values) in zip(views[len(pairs) :], across.items(), strict=False):
        panel.scatter(axes, values, distances)
        residual_axis(axes, distances)
        if name == "row":
            axes.locator_params(axis="x", integer=True)
        name_axes(axes, name, label * starts_row(axes))


def _feet(picture: Picture, axes: Axes, shown: PlotData, surface: Surface, pair: tuple[str, str]) -> None:
    """A line from each point to the nearest one of the surface."""
    if shown.rows.count <= _MOST_FEET:
        nodes = [node for name in pair for node in (column(name), surface.at_foot[column(name)])]
        ends = shown.problem.evaluator.evaluate(nodes, shown.rows, shown.solution.user.values)
        lines = LineCollection(list(ends.T.reshape(-1, 2, 2).mT), colors=AMBER, linewidths=1, zorder=2.5)
        axes.add_collection(lines)
        picture.key("distance", lines)


def _curves(panel: Panel, surface: Surface, names: tuple[str, str]) -> None:
    """Where the equation is zero. The band is where it is within so many of its standard errors of that."""
    shown, axes = panel.shown, panel.axes
    equation = shown.problem.evaluator.expanded(surface.equation)
    nodes = [equation, *gradient(equation, list(map(column, names)))]

    def mapped(members: slice | np.ndarray, low: Floats, high: Floats) -> tuple[Rows, Floats]:
        places = (place.ravel() for place in np.meshgrid(*np.linspace(low, high, _CELLS).T))
        constants = {name: np.full(_CELLS**2, shown.rows[name][members][0]) for name in shown.problem.model.predictors}
        rows = Rows(constants | dict(zip(names, places, strict=True)), _CELLS**2)
        return rows, shown.problem.evaluator.evaluate(nodes, rows, shown.solution.user.values).reshape(3, _CELLS, -1)

    for k, members in enumerate(panel.each_group()):
        points = np.array([shown.rows[name][members] for name in names])
        low, high = points.min(axis=1), points.max(axis=1)
        spans = np.where(high > low, high - low, (high - low).max() or 1.0)
        spans = spans if spans.max() > _FLATTEST * spans.min() else np.full(2, spans.max())
        rows, (values, *_) = mapped(members, low - spans, high + spans)
        border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
        inside = (values * border[0] < 0).ravel()
        if (border * border[0] > 0).all() and inside.any():  # A closed curve that lies near is shown whole.
            points = np.hstack([points, [rows[name][inside] for name in names]])
            low, high = points.min(axis=1), points.max(axis=1)
        rows, (values, *slopes) = mapped(members, low - 0.1 * spans, high + 0.1 * spans)
        x, y = (rows[name].reshape(values.shape) for name in names)
        colour, hidden, limits = panel.colour(k), _at_poles(values, slopes), axes.dataLim.frozen()
        drawn = [axes.contour(x, y, np.ma.array(values, mask=hidden), [0], colors=colour, linewidths=1.8, zorder=2)]
        if len(panel.labels) == 1:
            panel.picture.keys = {"fit": Line2D([], [], color=colour, linewidth=1.8)} | panel.picture.keys
        for label, alpha, (below, above) in quantity(shown, surface.equation, rows, panel.level).bands:
            ratio = np.ma.array(((above + below) / (above - below)).reshape(values.shape), mask=hidden)
            if (np.abs(np.ma.concatenate([ratio[0], ratio[-1], ratio[:, 0], ratio[:, -1]])) < 1).mean() > 0.5:
                panel.picture.remark(f"The {label} band is left out, since it would fill the picture.")
                continue
            ratio[_apart(np.ma.filled(np.abs(ratio) < 1, False), np.ma.array(values, mask=hidden))] = np.ma.masked
            drawn.append(axes.contourf(x, y, np.ma.masked_invalid(ratio), [-1, 1], colors=colour, alpha=alpha))
            panel.picture.key(label, Patch(color=colour, alpha=alpha, linewidth=0))
        for each in drawn:
            each.sticky_edges.x[:] = each.sticky_edges.y[:] = []
        axes.dataLim.set(limits)
        axes.update_datalim([low, high])
    axes.autoscale()


def _apart(band: np.ndarray, values: np.ma.MaskedArray) -> np.ndarray:
    """The pieces of the band that hold none of the curve, as those beside a pole do."""
    crossed = np.zeros_like(band)
    crossed[1:] |= np.ma.filled(values[1:] * values[:-1] <= 0, False)
    crossed[:, 1:] |= np.ma.filled(values[:, 1:] * values[:, :-1] <= 0, False)
    return band & ~ndimage.binary_propagation(crossed, np.ones((3, 3)), band | crossed)


def _at_poles(values: Floats, slopes: list[Floats]) -> np.ndarray:
    """Places with no value, and those next to which the sign changes against the slope, as it does at a pole."""
    hidden = ~np.isfinite(values)
    for grid, slope, marks in ((values, slopes[0], hidden), (values.T, slopes[1].T, hidden.T)):
        rise = np.diff(grid)
        against = (grid[:, 1:] * grid[:, :-1] < 0) & (rise * slope[:, 1:] < 0) & (rise * slope[:, :-1] < 0)
        marks[:, 1:] |= against
        marks[:, :-1] |= against
    return hidden

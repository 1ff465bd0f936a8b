"""Pictures that test a fit's assumptions: residuals, their distribution, their spread, and leverage."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from piazzi.errors import FitError
from piazzi.inference.goodness import has_scatter
from piazzi.kernels.compile import Floats
from piazzi.pipeline.estimation import Estimation
from piazzi.present.plots.canvas import AMBER, BLUE, INK, QUIET, RED, SERIES, SHAPES, Picture, annotate, dots, name_axes
from piazzi.present.plots.plot_data import PlotData
from piazzi.present.plots.scales import set_scale
from piazzi.solve.solution import Solution

_NAMED = 3  # The most rows that one panel names.
_MOST_QUANTILES = 2000
_ALONE = (4.6, 3.5)


def diagnostics(picture: Picture, problem: Estimation, solution: Solution) -> None:
    shown = _judged(picture, problem, solution)
    panels = {
        "Any pattern?": _residuals,
        "Normal errors?": _qq,
        "Even scatter?": _spread,
        "Any row too strong?": _leverage,
    }
    for axes, (question, draw) in zip(picture.panels((7.6, 6.4), 2, 2), panels.items(), strict=True):
        draw(axes, shown)
        axes.set_title(question, loc="left", size=10, color=INK, weight="bold")


def _alone(draw: Callable[[Axes, PlotData], None]) -> Callable[[Picture, Estimation, Solution], None]:
    def kind(picture: Picture, problem: Estimation, solution: Solution) -> None:
        draw(picture.panels(_ALONE)[0], _judged(picture, problem, solution))

    return kind


def _judged(picture: Picture, problem: Estimation, solution: Solution) -> PlotData:
    shown = PlotData(picture, problem, solution)
    if not np.isfinite(shown.influence.standardised).any():
        cause = "The curve passes through the points exactly, so there is no scatter to check."
        raise FitError(cause, 'Use kind="fit", or add data.')
    if not has_scatter(solution):
        picture.remarks.append("The fit is exact: these residuals are only the rounding of the arithmetic.")
    return shown


def _against_fitted(axes: Axes, shown: PlotData, values: Floats, label: str) -> Floats:
    fitted, name = shown.influence.fitted, f"fitted {shown.left_label}"
    model = shown.problem.model
    along = shown.numbers[0] if len(shown.numbers) == 1 else shown.course
    if model.is_stacked and along:  # The fitted values of several responses share no scale.
        fitted, name = shown.rows[along], along
    elif not shown.predictors or model.is_stacked or (model.system and model.system.surface):
        fitted, name = shown.influence.row.astype(np.float64), "row"
    set_scale(axes, "x", fitted, None, fitted.min() > 0 and name != "row")
    _readings(axes, shown, fitted, values, trends=True)
    name_axes(axes, name, label)
    return fitted


def _readings(axes: Axes, shown: PlotData, x: Floats, y: Floats, trends: bool = False) -> None:
    """A colour for each of several outputs."""
    for k, part in enumerate(shown.outputs):
        own, colour = part.whole[1] if part.whole else slice(None), SERIES[k % len(SERIES)] if part.whole else None
        drawn = dots(axes, x[own], y[own], colour or INK, SHAPES[k % len(SHAPES)], len(x))
        if colour and len(shown.outputs) <= len(SERIES):
            shown.picture.key(part.label, drawn)
        if trends:
            _trend(axes, x[own], y[own], colour or AMBER)


def _residuals(axes: Axes, shown: PlotData) -> None:
    values, label = shown.residuals
    axes.axhline(0, color=QUIET, linewidth=0.8)
    x, rows = _against_fitted(axes, shown, values, label), _outliers(shown)
    _name_rows(axes, shown, rows, x[rows], values[rows])


def _spread(axes: Axes, shown: PlotData) -> None:
    _against_fitted(axes, shown, np.sqrt(np.abs(shown.influence.standardised)), "√|standardised residual|")
    axes.set_ylim(bottom=0)


def _qq(axes: Axes, shown: PlotData) -> None:
    """The k-th of n uniform values follows Beta(k, n + 1 - k), which gives each point's 95% range."""
    values = shown.influence.standardised
    ordered = np.sort(values[np.isfinite(values)])
    count = len(ordered)
    ranks = np.arange(1, count + 1)
    if count > _MOST_QUANTILES:  # Evenly along the axis, which keeps every point of the tails.
        reach = -special.ndtri(0.5 / count)
        ranks = np.unique(np.clip(np.ceil(special.ndtr(np.linspace(-reach, reach, _MOST_QUANTILES)) * count), 1, count))
        ranks = ranks.astype(np.int64)
    expected = special.ndtri((ranks - 0.375) / (count + 0.25))
    ends = [special.ndtri(special.betaincinv(ranks, count + 1 - ranks, chance)) for chance in (0.025, 0.975)]
    axes.fill_between(expected, *ends, color=BLUE, alpha=0.12, linewidth=0)
    axes.plot(expected, expected, color=BLUE, linewidth=1.2)
    dots(axes, expected, ordered[ranks - 1])
    rows = _outliers(shown)
    places = special.ndtri((np.searchsorted(ordered, values[rows]) + 0.625) / (count + 0.25))
    _name_rows(axes, shown, rows, places, values[rows])
    name_axes(axes, "normal quantile", "standardised residual")


def _leverage(axes: Axes, shown: PlotData) -> None:
    found, rank = shown.influence, shown.solution.working.root.shape[1]
    axes.axhline(0, color=QUIET, linewidth=0.8)
    _readings(axes, shown, found.leverage, found.standardised)
    right, top = 1.12 * found.leverage.max() or 1.0, 1.15 * max(np.nanmax(np.abs(found.standardised)), 2)
    axes.set(xlim=(0, right), ylim=(-top, top))
    h = np.linspace(0, min(right, 1), 200)[1:]
    for distance, dashes in ((0.5, ":"), (1, "--")):  # Cook's distance is r²·h/((1 - h)·rank).
        r = np.sqrt(distance * rank * (1 - h) / h)
        if rank and r[-1] < 0.9 * top:
            axes.plot(h, r, h, -r, color=RED, linestyle=dashes, linewidth=0.9)
            words = f"Cook {distance:g}"
            annotate(
                axes,
                words,
                (h[-1], r[-1] if distance == 1 else -r[-1]),
                (-1, 0),
                RED,
                size=8,
                bbox={"color": "white", "pad": 1},
            )
    rows = _largest(found.cooks_distance, 0.5)
    _name_rows(axes, shown, rows, found.leverage[rows], found.standardised[rows])
    axes.locator_params(axis="x", nbins=4)
    name_axes(axes, "leverage", "standardised residual")


def _trend(axes: Axes, x: Floats, y: Floats, colour: str) -> None:
    """A local mean over neighbours in rank, to lead the eye."""
    known = np.flatnonzero(np.isfinite(y))[:: 1 + len(y) // 20_000]
    if len(known) < 12 or np.ptp(x[known]) == 0:
        return
    low, high = np.quantile(y[known], [0.25, 0.75])
    x, y = x[known], np.clip(y[known], low - 3 * (high - low), high + 3 * (high - low))  # One outlier is no trend.
    rank = np.searchsorted(np.sort(x), x) / len(x)
    nearness = np.exp(-0.5 * ((np.linspace(0, 1, 41)[:, None] - rank) / (0.04 + 0.5 / np.sqrt(len(x)))) ** 2)
    across, up = (nearness @ values / nearness.sum(axis=1) for values in (x, y))
    axes.plot(across, up, color=colour, linewidth=1.6, zorder=4)


def _largest(sizes: Floats, least: float) -> np.ndarray:
    over = np.flatnonzero(sizes > least)
    return over[np.argsort(-sizes[over])[:_NAMED]]


def _outliers(shown: PlotData) -> np.ndarray:
    """Rows further out than chance would put any of them, four times in five."""
    return _largest(np.abs(shown.influence.studentised), max(-special.ndtri(0.1 / shown.rows.count), 2.5))


def _name_rows(axes: Axes, shown: PlotData, rows: np.ndarray, x: Floats, y: Floats) -> None:
    """Label these rows, which stand at x and y, but for any that would overprint an earlier one."""
    axes.autoscale_view()
    taken: list[Floats] = []
    for row, point in zip(rows, np.column_stack([x, y]), strict=True):
        place = (axes.transScale + axes.transLimits).transform(point)
        if not any((np.abs(place - other) < (0.45, 0.06)).all() for other in taken):
            annotate(axes, f"row {shown.influence.row[row]:,}", point, (6 if place[0] < 0.5 else -6, 0), size=8)
            taken.append(place)


residuals, qq, spread, leverage = map(_alone, (_residuals, _qq, _spread, _leverage))

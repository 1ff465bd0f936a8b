"""Many fits as a grid of small plots. Wells such as B7 keep their places on the plate."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from piazzi.errors import FormulaError
from piazzi.formula.model import Model
from piazzi.formula.names import suggest
from piazzi.inference.coefficients import checked_level
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem
from piazzi.pipeline.estimation import Solved
from piazzi.present.names import equations
from piazzi.present.plots.canvas import AMBER, INK, LINE, QUIET, RED, Picture, dots, new_picture
from piazzi.present.plots.curves import draw_response
from piazzi.present.plots.lettering import plainly, shortened
from piazzi.present.plots.marks import checked_colour, checked_summary, draw_means
from piazzi.present.plots.panel import Style
from piazzi.present.plots.plot_data import PlotData
from piazzi.present.plots.scales import mark_gap, set_scale, wants_log

MOST_PANELS = 384
_WELL = re.compile(r"([A-Pa-p])0?(2[0-4]|1[0-9]|[1-9])")


class Cell(NamedTuple):
    label: str
    status: str
    solved: Solved | None  # None for a curve that failed,
    unfitted: Problem | None = None  # whose points are drawn all the same.


def grid(
    model: Model, cells: Sequence[Cell], total: int, columns: int | None = None, share_y: bool | None = None,
    bands: bool = False, level: float = 0.95, replicates: str = "points", log_x: bool | None = None,
    log_y: bool = False, components: bool = False, excluded: bool = True, color: Any = None, **figure: Any,
) -> Figure:  # fmt: skip
    """`cells` are the first of `total` curves. `figure` has any `title` and `size`."""
    if model.system and model.system.surface:
        raise FormulaError("Curves through points are drawn one at a time.", "Use fits[0].plot().")
    if "ax" in figure:
        raise FormulaError("The grid of a batch takes a figure of its own.", "For one curve, use fits[0].plot(ax=ax).")
    for name in figure.keys() - {"title", "size"}:
        known = [*list(inspect.signature(grid).parameters)[3:-1], "curves", "title", "size"]
        raise FormulaError(f"The plot of a batch has no option {name!r}.", suggest(name, known, "options"))
    checked_level(level)
    picture, places = new_picture(figure.get("size")), _places([cell.label for cell in cells], columns)
    height, width = (1 + max(each) for each in zip(*places, strict=True))
    side = float(np.clip(11 / width, 0.8, 2.4))
    if not picture.sized:
        picture.set_size_inches(max(0.9 + width * side, 4.5), 1.25 + height * side * 0.85)
    if len(cells) < total:
        picture.remark(f"The first {len(cells):,} of {total:,} curves. Choose others with `curves`.")
    said = list(picture.remarks)
    shown = {k: PlotData(picture, *cell.solved).outputs[0] for k, cell in enumerate(cells) if cell.solved}
    bare = {k: points for k, cell in enumerate(cells) if cell.unfitted and (points := _points(cell.unfitted))}
    picture.remarks = said  # Those of single curves would fill the page.
    if model.is_stacked and shown:
        picture.remark(f"Only {next(iter(shown.values())).label} is drawn. Each fit's own plot has every response.")
    along = [each.rows[model.along] for each in shown.values() if model.along in each.numbers]
    if log_x is None and model.along in model.variables:  # One scale for all.
        log_x = bool(along) and 2 * sum(map(wants_log, along)) > len(along) and min(map(min, along)) >= 0
    style = Style(
        level if bands else None,
        log_x,
        log_y,
        checked_summary(replicates),
        checked_colour(color),
        crowd=1 + len(cells),
        excluded=bool(excluded),
    )
    layout, panels, names = picture.add_gridspec(height, width), {}, ("", "")
    for k, (cell, place) in enumerate(zip(cells, places, strict=True)):
        axes = panels[place] = picture.add_subplot(layout[place])
        if k in shown:
            draw_response(picture, shown[k], [axes], None, style, components)
            names = axes.get_xlabel(), axes.get_ylabel()
        elif k in bare:
            x, y = bare[k]
            span = np.concatenate([x, *along[:1]])  # With a neighbour's, so that it has the same axis.
            set_scale(axes, "x", span, (log_x if along else log_x or wants_log(x)) and span.min() >= 0 and x.max() > 0)
            set_scale(axes, "y", y, log_y and y.min() > 0)
            if style.summary:
                draw_means(axes, x, y, style.summary, style.colour or INK, "o", 3)
            else:
                dots(axes, x, y, style.colour or INK, among=len(x) * style.crowd)
            mark_gap(axes)
        _dress(axes, cell, side)
        if k not in shown and k not in bare:
            axes.set(xticks=[], yticks=[])
    drawn = {places[k]: panels[places[k]] for k in (*shown, *bare)}
    _share(drawn, share_y, side)
    if marked := sum(cell.status != "ok" for cell in cells):
        picture.remark(f"{marked:,} of these curves {'have' if marked > 1 else 'has'} a finding, named in colour.")
    picture.keys.pop("fit", None)
    picture.finished([figure["title"]] if "title" in figure else equations(model))
    _lay_out(picture, layout, picture.top, names, side)
    return picture


def _points(problem: Problem) -> tuple[Floats, Floats] | None:
    """The readings of a curve with no fit, if they lie along one predictor."""
    model, rows = problem.model, problem.rows
    if model.is_stacked or not isinstance(rows, Rows) or model.along not in rows.names or not rows.count:
        return None
    x, y = rows[model.along], rows[model.own_response] if model.own_response else evaluate([model.left], rows)[0]
    finite = np.isfinite(x) & np.isfinite(y)
    return (x[finite], y[finite]) if finite.any() and model.along not in problem.coding.levels else None


def _places(labels: list[str], columns: int | None) -> list[tuple[int, int]]:
    if columns is None:
        wells = [(found[1].upper(), int(found[2])) for label in labels if (found := _WELL.fullmatch(label))]
        rows, across = (sorted(set(each)) for each in zip(*wells, strict=True)) if wells else ((), ())
        if len(set(wells)) == len(labels) and len(rows) > 1 and 2 * len(labels) >= len(rows) * len(across):
            return [(rows.index(row), across.index(number)) for row, number in wells]
        columns = (
            len(labels) if len(labels) < 4 else math.ceil(math.sqrt(len(labels) * (1.5 if len(labels) > 9 else 1)))
        )
    if isinstance(columns, bool) or not isinstance(columns, (int, np.integer)) or columns < 1:
        raise FormulaError(f"columns is {columns!r}.", "Give the number of plots in a row.")
    if max(min(columns, len(labels)), len(labels) / columns) > 48:
        raise FormulaError("The grid would be more than 48 plots wide or high.", "Give another number of `columns`.")
    return [divmod(k, int(columns)) for k in range(len(labels))]


def _dress(axes: Axes, cell: Cell, side: float) -> None:
    size, colour = 6.5 if side < 1.2 else 9, {"ok": INK, "failed": RED}.get(cell.status, AMBER)
    label = shortened(cell.label, int(130 * side / size))
    axes.set_title(label, loc="left", size=size, color=colour, pad=2, y=1, **plainly(label))
    axes.set(xlabel="", ylabel="")
    if cell.status != "ok":
        words = cell.status.replace("_", "\n" if side < 1.2 else " ")
        axes.text(0.04, 0.05, words, transform=axes.transAxes, size=size - 1, color=colour, zorder=6)
    for name, spine in axes.spines.items():
        spine.set(color=LINE if cell.status == "ok" else colour, visible=name in ("left", "bottom") or colour != INK)
    for mark in axes.collections:
        if mark.get_gid() == "gap" and side < 1.2:
            mark.set_visible(False)


def _share(panels: dict[tuple[int, int], Axes], share_y: bool | None, side: float) -> None:
    """One range for all, unless most curves would then look flat. Only the outer panels then need their numbers."""
    for name, wanted in (("x", None), ("y", share_y)) if panels else ():
        each = {place: getattr(axes, f"{name}axis") for place, axes in panels.items()}
        ranges = np.array([getattr(axes, f"get_{name}lim")() for axes in panels.values()])
        whole = ranges[:, 0].min(), ranges[:, 1].max()
        spans = next(iter(each.values())).get_transform().transform(np.array([*ranges, whole]).ravel()).reshape(-1, 2)
        alike = len({(axis.get_scale(), type(axis.get_major_formatter())) for axis in each.values()}) == 1
        shared = alike and np.median(np.diff(spans[:-1])) > 0.2 * np.ptp(spans[-1]) if wanted is None else wanted
        for (row, column), axis in each.items():
            if shared:
                getattr(axis.axes, f"set_{name}lim")(whole)
            axis.set_minor_locator(NullLocator())
            if shared and ((row + 1, column) if name == "x" else (row, column - 1)) in each:
                axis.set_major_locator(NullLocator())
                continue
            if axis.get_scale() == "log":
                axis.set_major_locator(LogLocator(numticks=3 if side < 1.2 else 5))
            elif axis.get_scale() == "symlog":
                ticks = axis.get_majorticklocs()
                step = -(-len(ticks) // (2 if side < 1.2 else 4))
                axis.set_ticks([*ticks[:1], *ticks[-1 : min(step // 2, 1) : -step][::-1]])
            elif isinstance(axis.get_major_locator(), MaxNLocator):
                axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
            axis.set_tick_params(color=LINE, labelcolor=QUIET, labelsize=6 if side < 1.2 else 8, length=2, pad=1.5)
            axis.get_offset_text().set(color=QUIET, fontsize=6)


def _lay_out(picture: Picture, layout: Any, top: float, names: tuple[str, str], side: float) -> None:
    """By arithmetic, since a layout engine would take minutes over a plate."""
    width, height = picture.get_size_inches()
    below = 0.3 * bool(picture.keys)
    picture.set_layout_engine("none")
    numbered = sum(bool(len(axes.get_yticks())) for axes in picture.axes) > 2 * layout.nrows - 1
    layout.update(
        left=0.72 / width, right=1 - 0.15 / width, bottom=min((0.58 + below) / height, 0.35), top=top - 0.22 / height,
        wspace=0.4 if numbered else 0.12, hspace=0.36 if side < 1.2 else 0.3,
    )  # fmt: skip
    for axes in picture.axes:  # The layout moves only those of figures that pyplot knows.
        axes.set_position(layout[axes.get_subplotspec().num1].get_position(picture))  # type: ignore[union-attr]
    picture.supxlabel(names[0], y=(0.08 + below) / height, size=10, color=INK, **plainly(names[0]))
    picture.supylabel(names[1], x=0.1 / width, size=10, color=INK, **plainly(names[1]))

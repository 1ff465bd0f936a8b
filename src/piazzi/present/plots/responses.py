"""A system's responses, each in a panel of its own, and the states and definitions that were not measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import SubplotSpec

from piazzi.errors import FormulaError
from piazzi.formula.graph import Node
from piazzi.formula.names import suggest
from piazzi.present.plots.canvas import Picture, name_axes
from piazzi.present.plots.lines import quantity, rows_along, trace
from piazzi.present.plots.panel import Panel
from piazzi.present.plots.plot_data import PlotData

_MOST_PANELS = 12


def hidden_quantities(shown: PlotData, states: Any) -> dict[str, Node]:
    """The graph of each name in `states`; for True, of each state that is not a response."""
    system = shown.problem.model.system
    if states is False or states is None:
        return {}
    if system is None or system.surface or not (shown.course or len(shown.numbers) == 1):
        raise FormulaError("The model has no states or definitions along one predictor.", "Leave out `states`.")
    known = {name: value[0] for name, value in system.named.items() if len(value) == 1}
    if states is True:
        names = [state.name for state in system.dynamics.states] if system.dynamics else []
        return {name: known[name] for name in names if name in known and name not in system.responses}
    names = list(map(str, states if isinstance(states, (list, tuple)) else [states]))
    for name in names:
        if name not in known:
            raise FormulaError(f"{name!r} is not a real state or definition.", suggest(name, list(known), "choices"))
    return {name: known[name] for name in names}


def grid_of(picture: Picture, count: int, residuals: bool) -> list[list[Axes]]:
    """For each of at most `count` curves: its panel, and any below it for the residuals."""
    if count > _MOST_PANELS:
        picture.remarks.append(f"The first {_MOST_PANELS} of {count:,} panels.")
        count = _MOST_PANELS
    columns = count if picture.borrowed else 1 if picture.is_narrow else 2 if count == 4 else min(count, 3)
    rows, ratios = -(-count // columns), (3.2, 1) if residuals else (1,)
    size = (7.2, 4.4 + residuals) if count == 1 else (3.0 + 2.4 * columns, 1.4 + rows * (2.4 + 0.8 * residuals))
    panels = picture.panels(size, rows * len(ratios), columns, height_ratios=ratios * rows)
    stacks = [
        panels[k // columns * columns * len(ratios) + k % columns :: columns][: len(ratios)] for k in range(count)
    ]
    for axes in set(panels).difference(*stacks):
        axes.remove()
    for main, *below in stacks:
        for axes in below:
            if not axes.get_shared_x_axes().joined(axes, main):
                axes.sharex(main)
            main.tick_params(labelbottom=False)
            main.xaxis.get_offset_text().set_visible(False)
    return stacks


def whole_of(stack: Sequence[Axes], like: Axes) -> Axes:
    """One panel in place of a curve's and its residuals', with the x axis of another."""
    axes = stack[0]
    for unused in stack[1:]:
        top, bottom = (each.get_subplotspec() for each in (axes, unused))
        assert top is not None and bottom is not None
        axes.set_subplotspec(SubplotSpec(top.get_gridspec(), top.num1, bottom.num1))
        unused.remove()
    axes.sharex(like)
    axes.tick_params(labelbottom=True)
    axes.xaxis.get_offset_text().set_visible(True)
    return axes


def draw_hidden(panel: Panel, stack: Sequence[Axes], name: str, node: Node, like: Axes) -> None:
    """A state or a definition, over the places at which `like` shows a response."""
    shown, axes = panel.shown, whole_of(stack, like)
    along = shown.course or shown.numbers[0]
    system = shown.problem.model.system
    assert system is not None
    lines = []
    for members in panel.each_group():
        x = trace(shown, axes.xaxis, along, members, {}, None, False).x
        line = quantity(shown, system.linked(node), rows_along(shown, along, members, {})(x), panel.level)
        lines.append(line._replace(x=x + panel.offset))
        axes.update_datalim(np.column_stack([lines[-1].x, line.curve]))
    panel.draw_lines(axes, lines)
    name_axes(axes, along, name)

"""The terms of a sum, each drawn by itself; and peaks, each on its baseline."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, columns_in, parameter, parameters_in, substitute, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.peaks import components_of
from piazzi.kernels.compile import Floats
from piazzi.present.names import spelt
from piazzi.present.plots.canvas import QUIET, SERIES, annotate
from piazzi.present.plots.lines import rows_along
from piazzi.present.plots.panel import Panel
from piazzi.present.plots.plot_data import PlotData

_MOST_TERMS = 100
_MOST_NAMED = 8
_LONGEST_LABEL = 60  # Nodes.
_DASHES = ("--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)))


class Terms(NamedTuple):
    graphs: dict[str, Node]  # They add up to the right side.
    are_peaks: bool


def terms_to_draw(shown: PlotData) -> Terms:
    """Of one output. There are none if its right side is no sum."""
    model, evaluator = shown.problem.model, shown.problem.evaluator
    if peaks := components_of(model):
        return Terms(peaks, True)
    system, terms = model.system, _signed_terms(shown.output.right)
    if len(terms) > _MOST_TERMS:
        cause = f"The model has {len(terms):,} terms; the limit for drawing them is {_MOST_TERMS}."
        raise FormulaError(cause, "Leave out `components`.")
    names = {value[0]: parameter(name) for name, value in system.named.items() if len(value) == 1} if system else {}
    graphs: dict[str, Node] = {}
    for term in terms if len(terms) > 1 else ():
        label = _label(substitute(term, names), len(graphs) + 1)
        graphs[label + " again" * (label in graphs)] = evaluator.expanded(system.linked(term)) if system else term
    return Terms(graphs, False)


def _signed_terms(root: Node) -> list[Node]:
    terms, stack = [], [(root, False)]
    while stack:
        node, negative = stack.pop()
        if node.op in ("add", "sub"):
            stack += [(node.args[1], negative != (node.op == "sub")), (node.args[0], negative)]
        elif node.op == "neg":
            stack.append((node.args[0], not negative))
        else:
            terms.append(-node if negative else node)
    return terms


def _label(term: Node, number: int) -> str:
    """The term itself; or its parameters, where it is long or has a copy of them for each group."""
    names = dict.fromkeys(name.partition("[")[0] for name in parameters_in(term))
    plain = len(names) == len(parameters_in(term)) and not any(name.startswith(HIDDEN) for name in columns_in(term))
    if plain and len(walk([term])) <= _LONGEST_LABEL:
        return spelt(term)
    return f"term with {', '.join(names)}" if names else f"term {number}"


def draw_terms(panel: Panel, axes: Axes, terms: Terms) -> None:
    """Along the curves that the panel has drawn, on its own axes or on others."""
    shown, drawn = panel.shown, []
    if panel.course is None:
        raise FormulaError("Components are drawn along a numeric predictor.", "Name one with `x`.")
    name, held, places = panel.course
    for k, (members, x) in enumerate(zip(panel.each_group(), places, strict=True)):
        if not len(x):
            continue
        rows, nodes = rows_along(shown, name, members, held)(x), list(terms.graphs.values())
        values = shown.problem.evaluator.evaluate(nodes, rows, shown.solution.user.values)
        curves, colour = dict(zip(terms.graphs, values, strict=True)), panel.colour(k) if len(places) > 1 else None
        drawn += (_peaks if terms.are_peaks else _terms)(panel, axes, x + panel.offset, curves, colour)
    if axes is panel.axes:
        _make_room(axes, np.concatenate(drawn))


def _terms(panel: Panel, axes: Axes, x: Floats, curves: dict[str, Floats], colour: str | None) -> list[Floats]:
    for k, (label, values) in enumerate(curves.items()):
        own, dashes = colour or SERIES[1 + k % (len(SERIES) - 1)], _DASHES[k % len(_DASHES)] if colour else "--"
        line = axes.plot(x, values, color=own, linestyle=dashes, linewidth=1.2, zorder=3.5, label=label)[0]
        if len(curves) <= _MOST_NAMED:
            panel.picture.key(label, line)
    return list(curves.values())


def _peaks(panel: Panel, axes: Axes, x: Floats, curves: dict[str, Floats], colour: str | None) -> list[Floats]:
    floor = curves.get("baseline", np.zeros(len(x)))
    if "baseline" in curves:
        line = axes.plot(x, floor, "--", color=colour or QUIET, linewidth=1.1, zorder=3.5, label="baseline")[0]
        panel.picture.key("baseline", line)
    peaks = {label: values for label, values in curves.items() if label != "baseline"}
    for k, (label, values) in enumerate(peaks.items()):
        own, top = colour or SERIES[1 + k % (len(SERIES) - 1)], int(np.nan_to_num(np.abs(values)).argmax())
        seen = np.where(np.abs(values) > 2e-3 * abs(values[top]), floor + values, np.nan)  # Tails would hide the floor.
        axes.fill_between(x, floor, seen, color=own, alpha=0.16, linewidth=0, zorder=1.6)
        axes.plot(x, seen, color=own, linewidth=1.1, zorder=3.5, label=label)
        if colour is None:
            place = x[top], floor[top] + 0.35 * values[top]
            annotate(axes, label.removeprefix("peak "), place, (0, 0), own, weight="bold", zorder=5)
    return [floor, *(floor + values for values in peaks.values())]


def _make_room(axes: Axes, values: Floats) -> None:
    """Terms often lie below the data. On a log axis they fall without end, and are cut off."""
    (low, high), values = axes.get_ylim(), values[np.isfinite(values)]
    if axes.get_yscale() == "linear" and len(values):
        far = 1e3 * max(abs(low), abs(high))  # Beyond it lies a pole.
        least, most = max(values.min(), -far), min(values.max(), far)
        margin = 0.04 * (max(high, most) - min(low, least))
        axes.set_ylim(min(low, least - margin), max(high, most + margin))

"""The data with the fitted curve: the picture that suits the model's predictors, and one for each of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from piazzi.errors import FormulaError
from piazzi.formula.names import suggest
from piazzi.formula.peaks import axis_of, peaks_of
from piazzi.inference.coefficients import checked_level
from piazzi.inference.rounding import significant, to_uncertainty
from piazzi.pipeline.estimation import Estimation
from piazzi.present.plots.canvas import SERIES, Picture, name_axes, next_colour, residual_axis, starts_row
from piazzi.present.plots.components import draw_terms, terms_to_draw
from piazzi.present.plots.marks import checked_colour, checked_summary
from piazzi.present.plots.panel import Panel, Style
from piazzi.present.plots.plane import through_points
from piazzi.present.plots.plot_data import PlotData
from piazzi.present.plots.responses import draw_hidden, grid_of, hidden_quantities, whole_of
from piazzi.present.plots.scales import mark_gap
from piazzi.present.plots.spectra import ComplexPlots, complex_responses, overview
from piazzi.solve.solution import Solution

_MOST_CURVES = 60
_MOST_EFFECTS = 12


def fit(
    picture: Picture, problem: Estimation, solution: Solution, x: str | None = None, level: float = 0.95,
    bands: bool = True, residuals: bool | None = None, estimates: bool = True,
    log_x: bool | None = None, log_y: bool | None = None, states: bool | str | Sequence[str] = False,
    components: bool = False, replicates: str = "points", color: Any = None, label: str | None = None,
    excluded: bool = True,
) -> None:  # fmt: skip
    """A panel for each response; but a curve through points lies in its plane, and a complex response in its own."""
    checked_level(level)
    shown, system = PlotData(picture, problem, solution), problem.model.system
    if residuals is None:  # The user's axes hold them only if there are two for each response.
        residuals = not picture.borrowed or len(picture.borrowed) == 2 * len(shown.outputs)
    colour = checked_colour(color) or (next_colour(picture.borrowed[0]) if picture.borrowed else None)
    style = Style(
        level if bands else None,
        log_x,
        log_y,
        checked_summary(replicates),
        colour,
        None if label is None else str(label),
        excluded=bool(excluded),
    )
    if estimates:
        picture.remarks.insert(0, _estimates(solution))
    if x is not None and x not in shown.predictors:
        raise FormulaError(f"{x!r} is not a predictor.", suggest(str(x), shown.predictors, "predictors"))
    hidden, shown_level = hidden_quantities(shown, states), level if bands else None
    if components and not any(terms_to_draw(part).graphs for part in shown.outputs):
        raise FormulaError("The right side of the model is not a sum, so it has no components.", "Leave that out.")
    if system and system.surface:
        if x or log_x or log_y:
            raise FormulaError("A curve through points is drawn on plain, equal axes.", "Leave out x, log_x and log_y.")
        through_points(picture, shown, system.surface, shown_level, residuals)
        return
    if len(shown.outputs) == 2 and not (x or hidden or log_y or components) and (found := complex_responses(shown)):
        overview(ComplexPlots(picture, found.popitem()[1], shown_level, log_x), residuals)
        return

    has_curves = bool(shown.outputs[0].numbers) and x not in shown.categories
    if hidden and not (has_curves and len(shown.groups(shown.categories)[1]) <= _MOST_CURVES):
        picture.remark("States and definitions are left out, since the responses are not drawn as curves.")
        hidden = {}
    # The terms of log(y), or under a link, do not add up on the axis of y.
    apart = [k for k, part in enumerate(shown.outputs) if components and _is_transformed(part)]
    stacks = grid_of(picture, len(shown.outputs) + len(hidden) + len(apart), residuals)
    panels = [
        draw_response(picture, part, stack, x, style, components)
        for part, stack in zip(shown.outputs, stacks, strict=False)
    ]
    for (name, node), stack in zip(hidden.items(), stacks[len(panels) :], strict=False):
        draw_hidden(panels[0], stack, name, node, stacks[0][0])
    for k, stack in zip(apart, stacks[len(panels) + len(hidden) :], strict=False):
        axes, part = whole_of(stack, stacks[k][0]), shown.outputs[k]
        draw_terms(panels[k], axes, terms_to_draw(part))
        left = part.left_label if solution.link == "identity" else f"{solution.link}({part.left_label})"
        name_axes(axes, stacks[k][-1].get_xlabel(), f"terms of {left}")
    picture.align_ylabels()


def _is_transformed(shown: PlotData) -> bool:
    return shown.solution.link != "identity" or shown.label != shown.left_label


def draw_response(
    picture: Picture, shown: PlotData, stack: list[Axes], x: str | None, style: Style, components: bool
) -> Panel:
    """Along the time, the only numeric predictor, or `x`; otherwise, the response against the fitted values."""
    terms = terms_to_draw(shown) if components and not _is_transformed(shown) else None
    if x is None and peaks_of(shown.problem.model):
        x = next((name for name in shown.numbers if name == axis_of(shown.problem.model)), None)
    if x is None and (shown.course or (len(shown.numbers) < 2 and shown.has_curve)):
        x = shown.course or next(iter(shown.numbers + shown.categories), None)
    others = [name for name in shown.categories if name != x]
    if len(shown.groups(others)[1]) > (_MOST_CURVES if x in shown.numbers else len(SERIES)):
        x, others = None, []
    main, *below = stack
    panel = Panel(picture, shown, main, others, style._replace(log_y=bool(style.log_y)) if terms else style)
    if x:
        places, label = panel.along(x)
    else:
        places, label = panel.against_fitted() if shown.predictors and shown.has_curve else panel.by_row()
    if terms and terms.graphs:
        draw_terms(panel, main, terms)
    name_axes(main, "" if below else label, panel.y_label)
    for axes in below:
        values, name = shown.residuals
        panel.scatter(axes, places, values, keyed=False)
        residual_axis(axes, values)
        mark_gap(axes)
        name_axes(axes, label, name)
        if shown.label != shown.left_label:
            picture.remarks.append(f"The residuals are those of {shown.left_label}.")
    return panel


def has_effects(problem: Estimation) -> bool:
    """Whether the model has one response, which one predictor can move while the others stay."""
    system = problem.model.system
    return not (system and (problem.model.is_stacked or system.surface or problem.evaluator.needs_groups))


def effects(picture: Picture, problem: Estimation, solution: Solution, level: float = 0.95) -> None:
    """A panel for each predictor, with the others held at typical values."""
    checked_level(level)
    if not has_effects(problem):
        cause = "The effects plot needs one response that depends on its own row alone."
        raise FormulaError(cause, 'Use kind="fit", which suits this model.')
    shown, names = PlotData(picture, problem, solution), problem.model.variables[:_MOST_EFFECTS]
    if not names:
        raise FormulaError("The model has no predictor, so there is no effect to draw.", 'Use kind="fit".')
    if len(names) < len(problem.model.variables):
        picture.remarks.append(f"The first {len(names)} of {len(problem.model.variables):,} predictors.")
    panels = picture.multiples(len(names))
    limits: list[float] = []
    for axes, name in zip(panels, names, strict=True):
        panel = Panel(picture, shown, axes, [], Style(level, None, False, crowd=3))
        name_axes(axes, panel.along(name)[1], panel.y_label * starts_row(axes))
        limits += axes.get_ylim()
    panels[0].set_ylim(min(limits), max(limits))


def _estimates(solution: Solution) -> list[str]:
    """The estimates with their standard errors, if there are few enough."""

    def written(name: str, value: float) -> str:
        error = solution.stderr[name]
        margin = f" ± {to_uncertainty(error, error, value)}" if error > 1e-10 * abs(value) else ""
        estimate = (
            to_uncertainty(value, error) if margin else "undetermined" if math.isnan(value) else significant(value, 6)
        )
        return f"{name} = {estimate}{margin}"

    return [written(*pair) for pair in solution.params.items()] if len(solution.params) <= 6 else []

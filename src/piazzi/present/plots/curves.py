"""The data with the fitted curve: the picture that suits the model's predictors, and one for each of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.names import suggest
from piazzi.inference.coefficients import critical_value
from piazzi.pipeline.estimation import Estimation
from piazzi.present.numbers import significant, to_uncertainty
from piazzi.present.plots.canvas import QUIET, SERIES, Picture, name_axes, starts_row
from piazzi.present.plots.panel import Panel
from piazzi.present.plots.plot_data import PlotData
from piazzi.solve.solution import Solution

_MOST_CURVES = 60
_MOST_EFFECTS = 12


def fit(
    picture: Picture, problem: Estimation, solution: Solution, x: str | None = None, level: float = 0.95,
    bands: bool = True, residuals: bool = True, estimates: bool = True,
    log_x: bool | None = None, log_y: bool | None = None,
) -> None:  # fmt: skip
    """Along the only numeric predictor, or along `x`; otherwise, the response against the fitted values."""
    critical_value(solution, level)
    shown = PlotData(picture, problem, solution)
    if estimates:
        picture.remarks.insert(0, _estimates(solution))
    if x is not None and x not in problem.model.predictors:
        raise FormulaError(f"{x!r} is not a predictor.", suggest(str(x), problem.model.predictors, "predictors"))
    if x is None and len(shown.numbers) < 2 and shown.has_curve:
        x = next(iter(shown.numbers + shown.categories), None)
    others = [name for name in shown.categories if name != x]
    if len(shown.groups(others)[1]) > (_MOST_CURVES if x in shown.numbers else len(SERIES)):
        x, others = None, []
    shape: dict[str, Any] = {"sharex": True, "height_ratios": (3.2, 1)} if residuals else {}
    main, *below = picture.panels((7.2, 5.4 if residuals else 4.4), 1 + bool(residuals), **shape)
    panel = Panel(picture, shown, main, others, level if bands else None, (log_x, log_y))
    if x:
        places, label = panel.along(x)
    else:
        places, label = panel.against_fitted() if problem.model.predictors and shown.has_curve else panel.by_row()
    name_axes(main, "" if below else label, panel.y_label)
    for axes in below:
        values, name = shown.residuals
        axes.axhline(0, color=QUIET, linewidth=0.8)
        panel.scatter(axes, places, values, keyed=False)
        if 0 < (reach := 1.2 * np.nanmax(np.abs(values), initial=0.0)) < math.inf:
            axes.set_ylim(-reach, reach)
        name_axes(axes, label, name)
        if shown.label != shown.left_label:
            picture.remarks.append(f"The residuals are those of {shown.left_label}.")
    picture.align_ylabels()


def effects(picture: Picture, problem: Estimation, solution: Solution, level: float = 0.95) -> None:
    """A panel for each predictor, with the others held at typical values."""
    critical_value(solution, level)
    shown, names = PlotData(picture, problem, solution), problem.model.predictors[:_MOST_EFFECTS]
    if not names:
        raise FormulaError("The model has no predictor, so there is no effect to draw.", 'Use kind="fit".')
    if len(names) < len(problem.model.predictors):
        picture.remarks.append(f"The first {len(names)} of {len(problem.model.predictors):,} predictors.")
    panels = picture.multiples(len(names))
    limits: list[float] = []
    for axes, name in zip(panels, names, strict=True):
        panel = Panel(picture, shown, axes, [], level, (None, False), small=True)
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

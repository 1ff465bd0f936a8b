"""The replies to the page's questions, as JSON values."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

import piazzi as pz
from piazzi.serve.outputs import OneOutput
from piazzi.serve.question import Question, rows_used
from piazzi.serve.scene import Scene, axis_of, curves, packed, scene_of, thinned
from piazzi.serve.tables import Column, as_text, kind_of

_SUGGESTIONS = 4
_ROW_NUMBER = {"label": "row", "kind": "number", "whole": True}


def points(question: Question) -> dict[str, Any]:
    """The chosen columns, for as long as there is no fit to show."""
    table = question.table
    rows = thinned(np.arange(table.frame.height))
    (x, x_axis), (y, y_axis) = (
        axis_of(name, table.columns[name][rows]) if name else (rows + 1, _ROW_NUMBER)
        for name in (question.x, question.y)
    )
    return {"rows": packed(rows), "x": packed(x), "y": packed(y), "xAxis": x_axis, "yAxis": y_axis}


def fit(question: Question) -> dict[str, Any]:
    result, shown = question.fit(), question.shown()
    summary, notes = result.summary(), []
    used = rows_used(question, shown)
    if not result.responses:  # A curve through points.
        coordinates = [name for name in question.table.columns if name in result.predictors]
        along, y = [*(name for name in coordinates if name not in result.levels), ""][:2]
        picture, inputs = points(question._replace(x=along, y=y)), question.table.columns
        inputs = {name: inputs[name][used] for name in result.predictors}
        notes.append("The plot has only the points. The report draws the curve through them.")
    else:
        scene = scene_of(question, shown)
        picture, inputs, along = _picture(question, scene, shown), scene.inputs, scene.along or ""
        y = shown.responses[0] if len(shown.responses) == 1 else ""
    if shown.is_one_of_several:
        choice = "Choose another response as y. " * (shown.name in question.table.columns)
        notes.append(f"The plot shows {shown.name}. {choice}The report draws them all.")

    explained = len(used) + len(question.excluded) == question.table.frame.height  # The page counts those rows.
    return {
        "model": result.model,
        "responses": result.responses,
        "predictors": [_predictor(name, inputs[name]) for name in result.predictors],
        "along": along or None,
        "y": y if y in question.table.columns else None,
        "system": bool(result.outputs),
        "nobs": len(used),
        "findings": [f.message for f in result.findings if not (f.code == "rows_dropped" and explained)],
        "notes": [*notes, *summary.notes, *summary.methods],
        "figures": summary.figures,
        "parameters": [
            {"name": name, "cells": cells[1:], "value": _finite(value), "reach": reach}
            for (name, value), cells, reach in zip(
                result.params.items(), summary.estimates, _reaches(result), strict=True
            )
        ],
        "objective": _objective(question, result),
        "picture": picture,
    }


def _picture(question: Question, scene: Scene, result: OneOutput) -> dict[str, Any]:
    picture: dict[str, Any] = curves(question, scene, result, _bands(question))
    if scene.along:
        x, x_axis = axis_of(scene.along, scene.inputs[scene.along])
        picture |= {"x": packed(x), "xAxis": x_axis}
    elif result.predictors:
        picture |= {"x": picture["fitted"], "xAxis": {"label": f"fitted {scene.y_axis['label']}", "kind": "number"}}
    else:
        picture |= {"x": packed(scene.rows + 1), "xAxis": _ROW_NUMBER}
    if scene.grid and scene.along:
        picture["grid"] = packed(axis_of(scene.along, scene.grid[scene.along])[0])
    elif not scene.along:
        picture["joined"] = True  # The fitted values lie on one line: the diagonal, or a constant.
    if len(scene.groups) > 1:
        picture |= {"group": packed(scene.group), "groups": scene.groups}
    if scene.natural and (sigma := _error_bars(question, scene.rows)) is not None:
        picture["sigma"] = packed(sigma)
    picture |= {"rows": packed(scene.rows), "y": packed(scene.y), "yAxis": scene.y_axis}
    picture["squares"] = scene.natural and not {"family", "loss", "sigma", "weights"} & question.options.keys()
    picture["squares"] &= not result.is_one_of_several
    return picture


def trial(question: Question) -> dict[str, Any]:
    """The model at the sliders' values."""
    options: dict[str, Any] = question.keywords() | {"fixed": question.values}
    held = pz.fit(question.model, question.data(), **options)
    shown, picture = question.shown(), {}
    if shown.responses:
        picture = curves(question, scene_of(question, shown), OneOutput(held, question.y), ())
    return {"picture": picture, "objective": _objective(question, held)}


def predict(question: Question) -> dict[str, Any]:
    result, columns = question.shown(), question.table.columns | question.lags()
    if not result.responses:
        raise pz.FormulaError("A curve through points has no response to predict.")
    if result.whole.is_sequential:
        remedy = "Download the fit, and give `piazzi predict` a table of them."
        raise pz.DataError("This model's value in one row depends on the rows before it.", remedy)
    at = {name: [question.at.get(name, "")] for name in result.predictors} or {"": ["0"]}
    answer: dict[str, Any] = {"value": _finite(result.predict(at)[0])}
    for kind in _bands(question):
        with contextlib.suppress(pz.PiazziError):
            answer[kind] = [_finite(end[0]) for end in result.interval(at, kind)]
    used = rows_used(question, result)
    answer["outside"] = [name for name in result.predictors if _is_outside(at[name][0], columns[name][used])]
    return answer


def suggest(question: Question) -> list[dict[str, str]]:
    """The catalogue's best models for the chosen columns."""
    options = {name: value for name, value in question.options.items() if name in ("sigma", "weights", "family")}
    rows = thinned(np.arange(question.table.frame.height))
    ranked = pz.discover(
        {name: column[rows] for name, column in question.data().items()},
        x=question.x,
        y=question.y,
        effort=0,
        **options,
    )
    return [{"name": found.name, "model": found.model} for found in list(ranked)[:_SUGGESTIONS]]


def _bands(question: Question) -> tuple[str, ...]:
    """A new yes or no may be either, so an interval for it says nothing."""
    return ("confidence",) if question.options.get("family") == "binomial" else ("confidence", "prediction")


def _error_bars(question: Question, rows: np.ndarray) -> np.ndarray | None:
    """A sigma that is a column or a number. The library keeps the value of an expression to itself."""
    sigma = question.options.get("sigma", "").strip()
    if sigma in question.table.columns:
        return axis_of(sigma, question.table.columns[sigma][rows])[0]
    with contextlib.suppress(ValueError):
        return np.full(len(rows), float(sigma))
    return None


def _predictor(name: str, column: Column) -> dict[str, Any]:
    """Its name, and a value at which to predict until the user gives one."""
    values, axis = axis_of(name, column)
    middle = as_text(column[np.argsort(values)[len(column) // 2 :][:1]])[0]
    return {"name": name, "middle": middle, "levels": axis.get("levels", [])}


def _is_outside(text: str, column: Column) -> bool:
    with contextlib.suppress(ValueError):
        if kind_of(column) != "text":
            values = axis_of("", column)[0]
            value = float(text) if kind_of(column) == "number" else np.datetime64(text, "ms").astype(float)
            return bool(value < values.min() or value > values.max())
    return False


def _reaches(result: pz.Fit) -> list[float | None]:
    """How far each slider goes: to a sum of squares that the eye can see is worse, with the curve still in view.

    A parameter that moves alone by √dof of its conditional standard errors doubles the sum.
    """
    values, errors = (np.array(list(named.values())) for named in (result.params, result.stderr))
    reach, known = 2 * errors, errors > 1e-12 * abs(values)
    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
        correlations = result.cov[np.ix_(known, known)] / np.outer(errors[known], errors[known])
        inflation = abs(np.linalg.inv(correlations + 1e-15 * np.eye(known.sum())).diagonal())
        reach[known] = np.fmin(reach[known], 8 * errors[known] / np.sqrt(inflation))
    guess = np.where(values == 0, 1.0, abs(values) / 2)
    return list(map(_finite, np.where(known, math.sqrt(max(result.dof, 4)) * reach, guess)))


def _objective(question: Question, result: pz.Fit) -> dict[str, Any]:
    """The figure that the fit makes least, by name."""
    options = question.options
    weighted = "sigma" in options or "weights" in options
    if options.get("family") in ("binomial", "poisson", "gamma"):
        name, value = "Deviance", result.deviance
    elif len(result.outputs) > 1 and options.get("loss") in (None, "absolute") and not weighted:
        name, value = "Minus the log-likelihood", -result.loglik  # Each response may have a scale of its own.
    elif options.get("loss") == "absolute" and not weighted:
        name, value = "Sum of absolute residuals", float(abs(result.residuals).sum())
    elif options.get("loss") == "absolute" or options.get("family") in ("student", "laplace"):
        name, value = "Minus the log-likelihood", -result.loglik
    elif "loss" in options:  # Its scale moves with the parameters, so no single sum is least at the optimum.
        return {"name": "Median absolute residual", "value": _finite(np.median(abs(result.residuals))), "least": False}
    else:
        name = "χ²" if "sigma" in options else "Weighted sum of squares" if "weights" in options else "Sum of squares"
        value = result.rss
    return {"name": name, "value": _finite(value), "least": True}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None

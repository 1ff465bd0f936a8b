"""The replies about a fit: its verdict, estimates and picture, and the same at the sliders' values."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

import piazzi as pz
from piazzi.serve import pictures
from piazzi.serve.axes import finite
from piazzi.serve.predictions import predictor
from piazzi.serve.question import Question
from piazzi.serve.remedies import remedies_for
from piazzi.serve.unknowns import sought_in
from piazzi.serve.view import View
from piazzi.serve.wording import reworded

_MOST_MARKED = 200  # The rows that the page lists.


def fit(question: Question) -> dict[str, Any]:
    result, view = question.fit(), View(question)
    summary, picture = result.summary(), pictures.picture(view)
    notes = [note for note in (*summary.notes, *summary.methods) if note not in question.table.notes]
    if title := question.title:
        notes.insert(0, f"The {len(question.table.titles[title])} columns under {title!r} are replicates.")
    fitted_rows = np.zeros(view.height, dtype=bool)
    for each in view.each_response():
        fitted_rows[each.used % view.height] = True
    own = (*question.words, *result.params)
    findings = [
        {"message": reworded(finding.message, own), "remedies": remedies_for(finding, question)}
        for finding in result.findings
    ]
    return {
        "model": question.text_of(result),
        "responses": view.names or result.responses,
        "predictors": [predictor(view, name) for name in view.inputs],
        "system": bool(result.outputs),
        "predicts": bool(result.responses) and not result.is_sequential,
        "sought": sought_in(view),
        "nobs": len(view.used),
        "unfitted": np.flatnonzero(~fitted_rows[:_MOST_MARKED]).tolist(),
        "findings": findings,
        "notes": notes,
        "figures": summary.figures,
        "tables": [listing._asdict() for listing in summary.tables],
        "parameters": [
            {
                "name": name,
                "cells": cells[1:],
                "value": finite(value),
                "reach": reach,
                "aliases": question.aliases(name),
            }
            for (name, value), cells, reach in zip(
                result.params.items(), summary.estimates, _reaches(result), strict=True
            )
        ],
        "unused": question.unused(),
        "objective": _objective(question, result),
        "picture": picture,
    }


def trial(question: Question) -> dict[str, Any]:
    """The model at the sliders' values."""
    held = question.fit_at(question.asked.get("values", {}))
    return {"picture": pictures.model_at(View(question), View(question, held)), "objective": _objective(question, held)}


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
    return list(map(finite, np.where(known, math.sqrt(max(result.dof, 4)) * reach, guess)))


def _objective(question: Question, result: pz.Fit) -> dict[str, Any]:
    """The figure that the fit makes least, by name."""
    options = question.options
    family, loss = options.get("family"), options.get("loss")
    weighted = "sigma" in options or "weights" in options
    own_scales = len(result.outputs) > 1 and not weighted  # Each response may have one.
    if family in ("binomial", "poisson", "gamma"):
        name, value = "Deviance", result.deviance
    elif loss == "absolute" and not (weighted or own_scales):
        name, value = "Sum of absolute residuals", float(abs(result.residuals).sum())
    elif (
        "correlation" in options or family in ("student", "laplace") or loss == "absolute" or (own_scales and not loss)
    ):
        name, value = "Minus the log-likelihood", -result.loglik
    elif loss:  # Its scale moves with the parameters, so no single sum is least at the optimum.
        return {"name": "Median absolute residual", "value": finite(np.median(abs(result.residuals))), "least": False}
    else:
        name = "χ²" if "sigma" in options else "Weighted sum of squares" if "weights" in options else "Sum of squares"
        value = result.rss
    return {"name": name, "value": finite(value), "least": True}

"""A row per observation: how far it lies from the curve, and how much it sways the fit."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, Node, apply, column
from piazzi.formula.model import Model
from piazzi.inference.prediction import lengths, pieces, with_jacobian
from piazzi.inference.readings import is_robust, noise_scale
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.domain import evaluate_model
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS, deviance_loss, mean_of, variance_of
from piazzi.solve.solution import Coordinates, Solution

if TYPE_CHECKING:
    import polars as pl

_WHOLE = 1 - 1e-12  # A row with this leverage is fitted exactly, whatever it holds, so it cannot be judged.


class Influence(NamedTuple):
    row: np.ndarray  # In the user's table, from 1.
    fitted: Floats
    residual: Floats
    leverage: Floats
    studentised: Floats  # Against the scale of the other rows.
    cooks_distance: Floats
    standardised: Floats  # Against the scale of all rows.


def diagnostics(problem: Problem, solution: Solution) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(influence(problem, solution)._asdict())


def influence(problem: Problem, solution: Solution) -> Influence:
    """The measures of Cook and Weisberg (1982), on the tangent plane, with Pearson residuals for a family."""
    problem.rows.check_unchanged()
    at = solution.working
    graphs = _graphs(problem, solution)
    if is_robust(problem.settings):  # Its covariance is not that of the design, which alone gives leverage.
        gram = problem.rows.fold(partial(_gram, problem.model, graphs, at), operator.add)
        at = at._replace(root=at.root @ np.linalg.inv(np.linalg.cholesky(gram)).T)
    job = partial(_measure, problem.model, graphs, at)
    row, fitted, residual, pearson, leverage = map(
        np.concatenate, zip(*problem.rows.fold(job, list.__add__), strict=True)
    )
    rank = at.root.shape[1]
    with np.errstate(all="ignore"):
        leverage = np.where(leverage > _WHOLE, 1.0, leverage)
        spare = np.where(leverage < 1, 1 - leverage, math.nan)
        standardised = studentised = pearson / (noise_scale(solution) * np.sqrt(spare))
        if not (solution.known_scale or is_robust(problem.settings)):  # A robust scale ignores outliers.
            others = np.maximum(solution.dof - standardised**2, 0.0) / (solution.dof - 1 if solution.dof > 1 else 0)
            studentised = np.where(solution.dof > 1, standardised / np.sqrt(others), math.nan)
        cook = standardised**2 * leverage / (spare * rank)
    return Influence(row, fitted, residual, leverage, studentised, cook, standardised)


def _graphs(problem: Problem, solution: Solution) -> list[Node]:
    """The mean, the residual, Pearson's residual, the weight of a row of the Jacobian, and then that row."""
    at, left, family = solution.working, problem.model.left, problem.settings.family
    mean, weight = mean_of(at.curve, solution.link), problem.root_weight
    if problem.x_sigmas:  # An error in x is worth its effect on the curve.
        jacobian = gradient(at.curve, [column(name) for name in problem.x_sigmas])
        effects = (slope * spread.node for slope, spread in zip(jacobian, problem.x_sigmas.values(), strict=True))
        weight = ONE / apply("sqrt", sum((effect * effect for effect in effects), ONE / (weight * weight)))
    pearson = apply("divz", weight * (left - mean), apply("sqrt", variance_of(family, mean)))
    if family in LINKS:
        weight = deviance_loss(family, solution.link, left, at.curve, weight).weight
    return [mean, left - mean, pearson, weight, *with_jacobian(at.curve, at.free)[1:]]


def _gram(model: Model, graphs: list[Node], at: Coordinates, rows: Rows) -> Floats:
    out = evaluate_model(model, graphs[3:], rows, at.values, at.free)
    design = at.root.T @ (out[0] * out[1:])
    return design @ design.T


def _measure(model: Model, graphs: list[Node], at: Coordinates, rows: Rows) -> list[list[Floats]]:
    parts = []
    for _, piece in pieces(rows, len(graphs)):
        out = evaluate_model(model, graphs, piece, at.values, at.free)
        leverage = (out[3] * lengths(at.root, out[4:])) ** 2
        parts.append([piece.number(np.arange(piece.count)), *out[:3].copy(), leverage])
    return parts

"""A row per observation: how far it lies from the curve, and how much it sways the fit."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import apply
from piazzi.formula.links import mean_of
from piazzi.formula.system import OUTPUT
from piazzi.inference.gradients import Gradients, gradients_of
from piazzi.inference.responses import output_names
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.sums import fold_values
from piazzi.noise.resampling import Influence
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution

if TYPE_CHECKING:
    import polars as pl

_WHOLE = 1 - 1e-12  # A row with this leverage is fitted exactly, whatever it holds, so it cannot be judged.


def diagnostics(problem: Estimation, solution: Solution) -> pl.DataFrame:
    import polars as pl

    table = pl.DataFrame(influence(problem, solution)._asdict())
    if (system := problem.model.system) and problem.model.is_stacked:
        outputs = np.concatenate(problem.rows.fold(lambda rows: [rows[OUTPUT].astype(np.int64)], operator.add))
        table.insert_column(1, pl.Series("response", output_names(system.outputs)).gather(outputs))
    return table


def influence(problem: Estimation, solution: Solution) -> Influence:
    """The measures of Cook and Weisberg (1982), on the tangent plane, with Pearson residuals for a family."""
    problem.rows.check_unchanged()
    solution = solution.classical or solution  # Leverage is a matter of the design alone.
    at = solution.working
    noise, mean = problem.noise, mean_of(at.curve, solution.link)
    (root_weight, design_weight), misfit = noise.row_weights(problem, at.curve), problem.model.left - mean
    if noise.resistant and at.free:  # Its covariance is not that of the design, which alone gives leverage.
        jacobian = jacobian_of(at.curve, at.free, design_weight)
        gram = fold_values(problem, jacobian, at.values, partial(_gram, at.root), operator.add)
        at = at.with_root(at.root @ np.linalg.inv(np.linalg.cholesky(gram)).T)
    design = gradients_of(at, design_weight)
    nodes = [mean, misfit, apply("divz", root_weight * misfit, apply("sqrt", noise.variance(mean))), *design.nodes]
    parts = fold_values(problem, nodes, at.values, partial(_measure, design), operator.add)
    row, fitted, residual, pearson, leverage = map(np.concatenate, zip(*parts, strict=True))
    rank = at.root.shape[1]
    if (white := noise.whitened(problem, solution)) is not None:  # A row is judged by what no earlier one foretells.
        pearson, leverage = white[-1], np.square(white[:-1]).sum(axis=0)
    with np.errstate(all="ignore"):
        leverage = np.where(leverage > _WHOLE, 1.0, leverage)
        spare = np.where(leverage < 1, 1 - leverage, math.nan)
        standardised = studentised = pearson / (solution.noise_scale * np.sqrt(spare))
        if not (solution.known_scale or noise.resistant):  # A robust scale ignores outliers.
            others = np.maximum(solution.dof - standardised**2, 0.0) / (solution.dof - 1 if solution.dof > 1 else 0)
            studentised = np.where(solution.dof > 1, standardised / np.sqrt(others), math.nan)
        cook = standardised**2 * leverage / (spare * rank)
    return Influence(row, fitted, residual, leverage, studentised, cook, standardised)


def _gram(root: Floats, design: Floats, rows: Rows) -> Floats:
    orthonormal = root.T @ design
    return orthonormal @ orthonormal.T


def _measure(design: Gradients, values: Floats, rows: Rows) -> list[list[Floats]]:
    with np.errstate(all="ignore"):
        return [[rows.number(np.arange(rows.count)), *values[:3].copy(), design.lengths(values[3:], rows) ** 2]]

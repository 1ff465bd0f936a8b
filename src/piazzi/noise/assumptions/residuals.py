"""The residuals that the checks look at, with what they are set against."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import column
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import is_rounding
from piazzi.model.loss import Loss, squares
from piazzi.noise.checks import (
    MOST_PROJECTED,
    row_products,
    unexplained,
)
from piazzi.noise.evidence import Evidence
from piazzi.solve.acceptance import ordered_residual

MOST_PREDICTORS = 12  # That the scatter is tested along.
MATTERS = 1.15  # The least factor in a standard error that is worth a finding.


class Residuals(NamedTuple):
    """Of one sample of the rows."""

    key: Floats  # What they are put in order by.
    values: Floats  # Weighted.
    weight: Floats
    left: Floats
    covariates: Floats  # (any, curves, rows): the fitted mean and the predictors.
    design: Floats  # (curves, parameters, rows): the weighted Jacobian; with very many parameters, that of a mean.

    def is_real(self, coarseness: float) -> np.ndarray:
        """Whether each curve's residuals are more than rounding."""
        return ~is_rounding(
            row_products(self.values, self.values), coarseness * np.square(self.weight * self.left).sum(axis=1)
        )

    def is_binary(self) -> np.ndarray:
        return np.logical_or(self.left == 0, self.left == 1).all(axis=1, keepdims=True)[:, 0]

    def of(self, curves: np.ndarray) -> Residuals:
        return Residuals._make(part[:, curves] if part is self.covariates else part[curves] for part in self)


def residuals_of(evidence: Evidence, consecutive: bool = False, loss: Loss | None = None) -> Residuals | None:
    """Those of least squares, unless a `loss` is given. None if too few rows were kept."""
    model = evidence.problem.model
    curve, residual, weight, _ = loss or squares(model.left, evidence.curve, evidence.problem.root_weight)
    covariates = (model.place or curve, *map(column, model.predictors[:MOST_PREDICTORS]))
    left = model.place or model.left
    design = jacobian_of(curve, evidence.free, weight) if 0 < len(evidence.free) <= MOST_PROJECTED else (weight,)
    nodes = (ordered_residual(model, curve, weight)[0], weight * residual, weight, left, *covariates, *design)
    if (values := evidence.fitted.sampled(nodes, consecutive)) is None or values.shape[2] <= evidence.unknowns:
        return None
    found = Residuals._make([*values[:4], values[4 : -len(design)], values[-len(design) :].swapaxes(0, 1)])
    if evidence.problem.parameters.penalised:  # A penalty leaves part of the trend in the residuals on purpose.
        judged = len(design) == len(evidence.free) < values.shape[2] / 2
        return found._replace(values=unexplained(found.design, found.values[:, None])[:, 0]) if judged else None
    return found

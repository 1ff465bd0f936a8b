"""A robust objective as a function of the user's parameters, scaled so that its rise is a χ² statistic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piazzi.formula.graph import apply
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import CONVERGED, OUT_OF_ITERATIONS
from piazzi.model.problem import Problem
from piazzi.noise.robust.losses import BISQUARE, loss_of, psi_of, quantile_of
from piazzi.noise.robust.reweighting import pulled_in, surface_near
from piazzi.solve.centred import weighted_residuals
from piazzi.solve.least_absolute import curved_vertex
from piazzi.solve.objective import Loss, Objective, objective_of
from piazzi.solve.solution import Solution


def robust_surface(problem: Problem, solution: Solution) -> Objective | None:
    """In units of -2·log-likelihood, at the fitted scale. None where that scale is zero or unknown.

    Losses that are not likelihoods are scaled to the curvature that their standard errors imply.
    Schrader and Hettmansperger (1980), Biometrika 67(1), 93-101; Koenker and Bassett (1982).
    """
    if not solution.scale > 0:
        return None
    quantile, values = quantile_of(problem.settings), solution.user.values
    residuals = weighted_residuals(problem, values)
    if quantile is not None:
        return vertex_surface(pulled_in(problem, values, residuals, solution.scale), quantile, solution.scale)
    rho, scale, factor = loss_of(problem.settings), solution.figures["scale"], 1.0
    if rho.name != "student":
        kept = residuals[np.abs(residuals) < rho.tuning * scale] if rho == BISQUARE else residuals
        curvature = float(psi_of(rho, kept / scale)[1].mean())
        if not curvature > 0:
            return None
        factor = (scale / solution.scale) ** 2 / curvature
    return surface_near(problem, rho, scale, values, residuals, factor)


def vertex_surface(problem: Problem, quantile: float, scale: float) -> Objective:
    """The check loss, for standard errors that are `scale` times those of least squares with unit variance."""

    class VertexObjective(Objective):
        """Its kinks would stop a smooth descent, so it descends by linear programmes."""

        def patience(self) -> int:
            return 5

        def minimise_each(  # type: ignore[override]
            self, points: Floats, limit: int, tolerance: float, boxes: Floats | None = None,
            factors: Floats | None = None, history: Floats | None = None,
        ) -> Floats:  # fmt: skip
            boxes, outcomes, p = self.box if boxes is None else boxes, [], len(self.layout.free)
            here = problem._replace(rows=self.rows)
            for s, point in enumerate(points):
                converged = True
                if limit and p:
                    with np.errstate(all="ignore"):
                        vertex = curved_vertex(here, quantile, self.named(point), boxes[min(s, len(boxes) - 1)], limit)
                    point[:p], converged = list(vertex.values.values()), vertex.converged
                out: Any = np.empty((p + 1, p + 1)) if factors is None else factors[min(s, len(factors) - 1)]
                outcomes.append([self.sweep(point, out), CONVERGED if converged else OUT_OF_ITERATIONS, 0, 0.0])
            return np.array(outcomes)

    model, factor = problem.model, 2 / (math.sqrt(quantile * (1 - quantile)) * scale)
    weight = problem.root_weight / scale  # On average the loss curves as a sum of squares with these weights does.
    residual = problem.root_weight * (model.left - model.curve)
    pull = factor * (quantile - apply("lt", residual, 0))
    loss = Loss(model.curve, pull * problem.root_weight / (2 * weight * weight), weight, pull * residual)
    return VertexObjective(*objective_of(problem, loss))

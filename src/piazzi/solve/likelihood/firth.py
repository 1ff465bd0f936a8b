"""Logistic regression under Jeffreys' prior, whose estimates are always finite.

The objective is the deviance less log det I, for the information I. Its score adds h·(½ - μ) to
each row's, where h is the leverage. Firth (1993), Biometrika 80(1), 27-38.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, apply, parameter
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.kernels.triangle import absorb_rows
from piazzi.solve.curvature import pseudo_inverse_root
from piazzi.solve.likelihood.families import deviance_objective
from piazzi.solve.problem import Problem
from piazzi.solve.surface import Objective, Surface, surface_of
from piazzi.solve.tally import fold_values


class FirthSurface(Surface):
    """Build one with `firth_surface`."""

    problem: Problem
    basis: Floats  # The directions that the design determines, scaled so that I is at most the identity.

    def _replace(self, **changes: Any) -> FirthSurface:
        changed = super()._replace(**changes)
        vars(changed).update(vars(self))
        return changed

    def sweep(self, values: Floats, factor: Floats) -> float:
        objective, (p, rank) = self.objective, self.basis.shape
        plain = np.empty((p + 1, p + 1))
        deviance = super().sweep(values, plain)
        if deviance == math.inf:
            return math.inf
        # On this basis the penalty is positive, and the same however the predictors are centred or scaled.
        left, singular, right = np.linalg.svd(plain[:p, :p] @ self.basis, full_matrices=False)
        if not singular.min(initial=1.0) > 1e-100:
            return math.inf
        slopes = gradient(objective.curve, [parameter(name) for name in self.layout.free])
        nodes = [*slopes, objective.weight, objective.residual, 0.5 - apply("logistic", objective.curve)]
        job = partial(_adjusted, self.basis @ right.T / singular)
        sums = fold_values(self.problem.model, self.rows, nodes, self.named(values), job, _added)
        if not np.isfinite(sums).all():
            return math.inf
        lower = np.linalg.cholesky(sums[:, :rank])
        rows = np.column_stack([lower.T @ left.T @ plain[:p, :p], np.linalg.solve(lower, sums[:, rank])])
        factor[:] = 0.0
        factor[-1, -1] = max(float(plain[p, p]), 1.0)  # The yardstick of convergence, which a perfect fit would lose.
        absorb_rows(factor, np.ascontiguousarray(rows[:, [*range(len(factor) - 1), p]]))
        return deviance - 2 * float(np.log(singular).sum())


def _adjusted(root: Floats, values: Floats, rows: Rows) -> Floats:
    """[curvature | score] where I is the identity. The penalty curves as would h more trials in each row."""
    weight, residual, shortfall = values[-3:]
    design = root.T @ values[:-3]
    leverage = np.square(design * weight).sum(axis=0)
    score = weight * (weight * residual) + leverage * shortfall
    return design @ np.column_stack([(design * (weight * weight * (1 + leverage))).T, score])


def _added(first: Floats, second: Floats) -> Floats:
    return first + second


def firth_surface(problem: Problem, logit: Node) -> FirthSurface:
    weight, left = problem.root_weight, problem.model.left
    plain = surface_of(problem, deviance_objective("binomial", "logit", left, logit, weight))
    width = len(plain.layout.free) + 1
    greatest = np.empty((width, width))
    plain._replace(objective=Objective(logit, left, 0.5 * weight)).sweep(plain.point({}), greatest)
    # A penalty of no rows keeps descents out of the kernel, which knows nothing of `sweep`.
    surface = FirthSurface(*plain._replace(penalty=np.empty((0, width))))
    surface.problem, surface.basis = problem, pseudo_inverse_root(greatest[:-1, :-1])[0]
    return surface

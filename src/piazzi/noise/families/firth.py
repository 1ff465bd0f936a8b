"""Logistic regression under Jeffreys' prior, whose estimates are always finite.

The objective is the deviance less log det I, for the information I. Its score adds h·(½ - μ) to
each row's, where h is the leverage. Firth (1993), Biometrika 80(1), 27-38.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import ZERO, Node, apply
from piazzi.kernels.compile import Floats
from piazzi.kernels.qr import absorb_rows
from piazzi.kernels.rows import Rows
from piazzi.model.loss import Loss
from piazzi.model.problem import Problem
from piazzi.model.sums import fold_values
from piazzi.noise.families.distributions import BINOMIAL, deviance_loss
from piazzi.solve.covariance import pseudo_inverse_root
from piazzi.solve.objective import Objective, objective_of


@dataclass(eq=False)
class FirthObjective(Objective):
    """Build one with `firth_objective`."""

    problem: Problem
    basis: Floats  # The directions that the design determines, scaled so that I is at most the identity.

    def sweep(self, values: Floats, factor: Floats) -> float:
        loss, (p, rank) = self.loss, self.basis.shape
        plain = np.empty((p + 1, p + 1))
        deviance = super().sweep(values, plain)
        if deviance == math.inf:
            return math.inf
        # On this basis the penalty is positive, and the same however the predictors are centred or scaled.
        left, singular, right = np.linalg.svd(plain[:p, :p] @ self.basis, full_matrices=False)
        if not singular.min(initial=1.0) > 1e-100:
            return math.inf
        jacobian = jacobian_of(loss.curve, self.layout.free)
        nodes = [*jacobian, loss.weight, loss.residual, 0.5 - apply("logistic", loss.curve)]
        job = partial(_adjusted, self.basis @ right.T / singular)
        sums = fold_values(replace(self.problem, rows=self.rows), nodes, self.named(values), job, operator.add)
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


def firth_objective(problem: Problem, logit: Node) -> FirthObjective:
    weight, left = problem.root_weight, problem.model.left
    greatest = objective_of(problem, Loss(logit, left, 0.5 * weight, ZERO))
    basis = pseudo_inverse_root(greatest.measured(greatest.point({})).factor[:-1, :-1])[0]
    return FirthObjective.of(
        problem, deviance_loss(BINOMIAL, "logit", left, logit, weight), problem=problem, basis=basis
    )

"""Standard errors that hold when the variance differs from row to row in a way that the model does not know.

With Q the weighted Jacobian made orthonormal, and r the weighted residuals, the covariance there is
Σ c·r²·qqᵀ. HC1 takes c = n/dof, and HC3 takes 1/(1 - h)² for the leverage h = |q|².
MacKinnon and White (1985), J. Econometrics 29(3), 305-325.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.calculus import jacobian_of
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.sums import fold_values
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution, standard_errors

_DECISIVE = 1 - 1e-9  # A row of more leverage fixes a direction alone, and its residual says nothing.


def with_sandwich_errors(problem: Estimation, solution: Solution, kind: str) -> Solution:
    """The solution with HC1 or HC3 errors. Tests keep their distribution: Student's t, or the normal."""
    if not (isinstance(kind, str) and kind.upper() in ("HC1", "HC3")):
        raise FormulaError(f"stderr is {kind!r}.", 'Use "classical", "HC1" or "HC3".')
    kind, at = kind.upper(), solution.working
    if problem.parameters.penalised or (loss := problem.noise.score_loss(problem, at.curve)) is None:
        raise FormulaError(
            f"{kind} errors are for least squares and the binomial, Poisson and gamma families, without a penalty. "
            f"This fit has its own: {solution.errors}.",
            "Leave out `stderr`.",
        )
    problem.rows.check_unchanged()
    nodes = [*jacobian_of(at.curve, at.free), loss.weight, loss.residual]
    job = partial(_factors, at.root, kind == "HC3")
    meat, decided = fold_values(problem, nodes, at.values, job, _merged)
    if kind == "HC1":
        meat = meat * (math.sqrt(solution.nobs / solution.dof) if solution.dof > 0 else math.nan)

    # Roots are kept relative to the scale, which intervals for a new observation still need.
    scale = solution.scale if 0 < solution.scale < math.inf else 1.0
    user, working = (before.with_root(before.root @ (meat.T / scale)) for before in (solution.user, at))
    shares = np.hypot.reduce(solution.user.root @ decided.T, axis=1, initial=0.0)
    # HC3 leaves out each row in turn, and so has no error for what a single row decides.
    lost = tuple(
        n for n, part, whole in zip(user.free, shares, solution.user.norms, strict=True) if part > 1e-6 * whole
    )
    stderr = standard_errors(solution.params, user, scale, solution.pinned + user.undetermined() + lost)
    errors = f"{kind}, which allows for unequal variances"
    return replace(solution, user=user, working=working, scale=scale, stderr=stderr, errors=errors)


def _factors(root: Floats, jackknife: bool, values: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """A factor of the sum, and the directions that single rows decide."""
    weight = values[-2]
    orthonormal, residuals = (values[:-2] * weight).T @ root, weight * values[-1]
    decisive = np.zeros(rows.count, dtype=bool)
    if jackknife:
        leverage = np.einsum("ij,ij->i", orthonormal, orthonormal)
        decisive = leverage > _DECISIVE
        residuals = residuals / np.where(decisive, np.inf, 1 - leverage)
    return _qr(orthonormal * residuals[:, None]), orthonormal[decisive]


def _merged(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return _qr(np.vstack([first[0], second[0]])), np.vstack([first[1], second[1]])


def _qr(rows: Floats) -> Floats:
    """Square R with RᵀR = rowsᵀ·rows. Groups whose variances are far apart would cancel in the product itself."""
    width = rows.shape[1]
    tall = rows if len(rows) >= width else np.vstack([rows, np.zeros((width, width))])
    return np.asarray(np.linalg.qr(tall, mode="r"))

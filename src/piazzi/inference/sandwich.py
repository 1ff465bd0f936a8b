"""Standard errors that hold when the variance differs from row to row in a way that the model does not know.

With Q the weighted Jacobian made orthonormal, and r the weighted residuals, the covariance there is
Σ c·r²·qqᵀ. HC1 takes c = n/dof, and HC3 takes 1/(1 - h)² for the leverage h = |q|².
MacKinnon and White (1985), J. Econometrics 29(3), 305-325.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.graph import ONE
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem
from piazzi.model.sums import fold_values
from piazzi.noise.families.families import LINKS, deviance_loss
from piazzi.noise.registry import check_combination
from piazzi.solve.centred import jacobian_of
from piazzi.solve.objective import squares
from piazzi.solve.solution import Coordinates, Finding, Solution, rescaled

_DECISIVE = 1 - 1e-9  # A row of more leverage fixes a direction alone, and its residual says nothing.


def with_sandwich_errors(problem: Problem, solution: Solution, kind: str) -> Solution:
    """The solution with HC1 or HC3 errors. Tests keep their distribution: Student's t, or the normal."""
    if not (isinstance(kind, str) and kind.upper() in ("HC1", "HC3")):
        raise FormulaError(f"stderr is {kind!r}.", 'Use "classical", "HC1" or "HC3".')
    kind, settings, at = kind.upper(), problem.settings, solution.working
    solver = check_combination(problem).solver
    if solver in ("robust", "orthogonal") or settings.prior or settings.ridge or settings.firth:
        raise FormulaError(
            f"{kind} errors are for least squares and the binomial, Poisson and gamma families, without a penalty. "
            f"This fit has its own: {solution.errors}.",
            "Leave out `stderr`.",
        )
    problem.rows.check_unchanged()
    left, weight = problem.model.left, problem.root_weight
    if settings.family in LINKS:
        loss = deviance_loss(settings.family, solution.link, left, at.curve, weight)
    else:
        loss = squares(left, at.curve, weight)
    nodes = [*jacobian_of(at.curve, at.free, ONE), loss.weight, loss.residual]
    job = partial(_factors, at.root, kind == "HC3")
    meat, decided = fold_values(problem.model, problem.rows, nodes, at.values, job, _merged, at.free)
    if kind == "HC1":
        meat = meat * (math.sqrt(solution.nobs / solution.dof) if solution.dof > 0 else math.nan)

    # Roots are kept relative to the scale, which intervals for a new observation still need.
    scale = solution.scale if 0 < solution.scale < math.inf else 1.0
    user, working = (_through(coordinates, meat / scale) for coordinates in (solution.user, at))
    errors = f"{kind}, which allows for unequal variances"
    result = rescaled(problem, solution._replace(user=user, working=working), scale, solution.known_scale, errors)
    shares = np.hypot.reduce(solution.user.root @ decided.T, axis=1, initial=0.0)
    lost = [n for n, part, whole in zip(user.free, shares, solution.user.norms, strict=True) if part > 1e-6 * whole]
    if not lost:
        return result
    message = f"A single row decides {listed(lost)}, so HC3, which leaves out each row in turn, gives no error there."
    return result._replace(
        stderr=result.stderr | dict.fromkeys(lost, math.nan),
        findings=(*result.findings, Finding("full_leverage", message, tuple(lost))),
    )


def _factors(root: Floats, jackknife: bool, values: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """A factor of the sum, and the directions that single rows decide."""
    weight = values[-2]
    orthonormal, residuals = (values[:-2] * weight).T @ root, weight * values[-1]
    decisive = np.zeros(rows.count, dtype=bool)
    if jackknife:
        leverage = np.einsum("ij,ij->i", orthonormal, orthonormal)
        decisive = leverage > _DECISIVE
        residuals = residuals / np.where(decisive, np.inf, 1 - leverage)
    return _triangle(orthonormal * residuals[:, None]), orthonormal[decisive]


def _merged(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return _triangle(np.vstack([first[0], second[0]])), np.vstack([first[1], second[1]])


def _triangle(rows: Floats) -> Floats:
    """Square R with RᵀR = rowsᵀ·rows. Groups whose variances are far apart would cancel in the product itself."""
    width = rows.shape[1]
    tall = rows if len(rows) >= width else np.vstack([rows, np.zeros((width, width))])
    return np.asarray(np.linalg.qr(tall, mode="r"))


def _through(at: Coordinates, meat: Floats) -> Coordinates:
    root = at.root @ meat.T
    return at._replace(root=root, norms=np.hypot.reduce(root, axis=1, initial=0.0).tolist())

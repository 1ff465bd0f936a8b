"""Refit a polynomial in x far from zero without the cancellation of its coefficients.

Such a fit is restated in parameters u that are uncorrelated, with unit spread. The centred coefficients
are ĉ + working.root·u, which keeps the curve's digits, and the user's are θ̂ + user.root·u.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import constant, parameter, substitute
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import UNCONSTRAINED
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.optimum import Coordinates
from piazzi.solve.solution import Solution

_CORRELATED = 1e5  # A coefficient's spread, over that of its centred twin.
_NOTICEABLE, _RUINOUS = 1e-8, 1e-3  # The rounding of the coefficients, in standard errors of the curve.


def needs_whitening(problem: Estimation, solution: Solution) -> bool:
    """Whether refits should be made in u. Bounds and priors have no form there, so they may be refused."""
    user, working, given = solution.user, solution.working, problem.parameters
    if user.curve is working.curve or not problem.evaluator.compiled or not solution.scale > 0:
        return False
    sizes = np.maximum(np.abs([user.values[name] for name in user.free]) / solution.scale, user.norms)
    correlated = np.array(user.norms) > _CORRELATED * np.array(working.norms)
    rounding = (np.finfo(float).eps * sizes / working.norms)[correlated].max(initial=0.0)
    if not (given.bounds or given.penalised or solution.pinned):
        return bool(rounding > _NOTICEABLE)
    if rounding > _RUINOUS:
        raise FitError(
            "The predictors are so far from zero that the coefficients cancel, and with bounds or priors on them "
            "no refit can keep its digits.",
            'Subtract a round number from the predictor, as in (x - 1.8e9), or use method="wald".',
        )
    return False


def whitened(problem: Estimation, solution: Solution, rotation: Floats | None = None) -> tuple[Estimation, Solution]:
    """The same fit with parameters u, or with rotationᵀ·u."""
    at, model = solution.working, problem.model
    root = at.root if rotation is None else at.root @ rotation
    names = tuple(f"{HIDDEN}axis {k}" for k in range(root.shape[1]))
    replacements = {parameter(name): constant(value) for name, value in at.values.items()}
    for name, row in zip(at.free, root.tolist(), strict=True):
        moves = (share * parameter(axis) for share, axis in zip(row, names, strict=True))
        replacements[parameter(name)] = sum(moves, constant(at.values[name]))
    right = substitute(at.curve, replacements)
    model = Model(text=model.text, left=model.left, right=right, parameters=names, kind=model.kind)
    values = dict.fromkeys(names, 0.0)
    at = Coordinates(model.curve, values, names, np.eye(len(names)), [1.0] * len(names))
    return (
        replace(problem, model=model, parameters=UNCONSTRAINED),
        replace(solution, params=values, stderr=dict.fromkeys(names, solution.scale), user=at, working=at),
    )


def rotation_towards(row: Floats) -> Floats:
    """An orthogonal matrix whose first column points along this row of a root."""
    rotation, r = np.linalg.qr(row[:, None], mode="complete")
    return rotation * np.sign(r[0, 0])

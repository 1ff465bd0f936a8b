"""The smooth losses, as graphs of the scaled residual u, and the scale that each one asks for."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import ONE, Node, apply, parameter
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.model.loss import Loss
from piazzi.model.problem import Problem
from piazzi.noise.checks import NORMAL_MAD, medians
from piazzi.solve.objective import Objective, objective_of

SCALE, _FACTOR = HIDDEN + "scale", HIDDEN + "factor"


class Rho(NamedTuple):
    """An M-estimator's ρ function."""

    name: str
    tuning: float  # Where the loss bends, in scales; for Student's t, the degrees of freedom.


HUBER = Rho("huber", 1.345)  # Both are 95% efficient under normal errors.
BISQUARE = Rho("bisquare", 4.685)
RESISTANT = Rho("bisquare", 1.547645)  # That of the S-estimate, which half of the rows cannot break.


@lru_cache(maxsize=256)
def _loss(rho: Rho, left: Node, curve: Node, weight: Node, linear: bool) -> Loss:
    """factor·Σ 2ρ(u). Steps are reweighted by ψ(u)/u, which never leaves the basin that it starts in."""
    residual, unit, c = left - curve, weight * (ONE / parameter(SCALE)), rho.tuning
    u = unit * residual
    if rho.name == "student":
        root, term = apply("sqrt", (c + 1) / (c + u * u)), (c + 1) * apply("log1p", u * u * (1 / c))
    elif rho.name == "bisquare":
        t = apply("min", u * u * (1 / c**2), 1)
        root, term = 1 - t, c**2 / 3 * t * (3 + t * (t - 3))
    else:
        # With a linear model it has one basin, and takes Newton's steps: far rows keep a hundredth of their weight.
        share = 0.01 if linear else 1.0
        size = apply("abs", u)
        inside, clipped = apply("le", size, c), apply("min", size, c)
        root = apply("where", inside, 1, apply("sqrt", share * c / size))
        residual, term = residual * apply("where", inside, 1, 1 / share), clipped * (2 * size - clipped)
    return Loss(curve, residual, apply("sqrt", parameter(_FACTOR)) * unit * root, parameter(_FACTOR) * term)


def smooth_objective(problem: Problem, rho: Rho, scale: float, factor: float = 1.0) -> Objective:
    model = problem.model
    loss = _loss(rho, model.left, model.curve, problem.root_weight, problem.is_linear)
    return objective_of(problem, loss, {SCALE: scale, _FACTOR: factor})


def psi_of(rho: Rho, u: Floats) -> tuple[Floats, Floats]:
    """ψ(u) and ψ'(u), for the Huber and bisquare losses."""
    clipped = np.minimum(np.maximum(u, -rho.tuning), rho.tuning)
    if rho.name == "huber":
        return clipped, (clipped == u).astype(np.float64)
    t = (clipped / rho.tuning) ** 2
    return clipped * (1 - t) ** 2, (1 - t) * (1 - 5 * t)


def median_scale(residuals: Floats, interpolated: int = 0) -> float:
    """The median size of the residuals, less those that a fit can always make zero, as a standard deviation."""
    return float(median_scales(residuals, interpolated))


def median_scales(residuals: Floats, interpolated: int) -> Floats:
    """`median_scale` along the last axis."""
    return medians(np.abs(residuals), min(interpolated, residuals.shape[-1] - 1)) / NORMAL_MAD


def next_scale(rho: Rho, residuals: Floats, scale: float, unknowns: int) -> float:
    """One step towards the scale that goes with the loss, which is where this returns `scale` itself."""
    count = len(residuals)
    if rho == RESISTANT:
        t = np.minimum(np.abs(residuals) / (scale * rho.tuning), 1.0) ** 2
        return scale * math.sqrt(float(t @ (3 + t * (t - 3))) / (0.5 * max(count - unknowns, 1)))
    if rho.name == "student":
        squares = np.minimum(np.abs(residuals) / scale, 1e100) ** 2
        return scale * math.sqrt((rho.tuning + 1) * float((squares / (rho.tuning + squares)).mean()))
    # Were the median among the rows that any fit can pass through, the scale would collapse.
    return median_scale(residuals, unknowns if count <= 2 * unknowns else 0)


def student_loglik(df: float, residuals: Floats, scale: float) -> float:
    if scale == 0:
        return math.inf
    # log Γ((ν+1)/2) - log Γ(ν/2) - ½·log(ν/2), by its series where the difference would cancel.
    ratio = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df / 2) / 2 if df < 1e4 else -0.25 / df
    misfit = float(np.log1p((residuals / scale) ** 2 / df).sum())
    return len(residuals) * (ratio - math.log(2 * math.pi) / 2 - math.log(scale)) - (df + 1) / 2 * misfit

"""The standard errors that are proper to each loss, from the curvature of least squares."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from piazzi.formula.calculus import jacobian_of
from piazzi.kernels.compile import Floats
from piazzi.model.problem import Problem
from piazzi.noise.robust.losses import Rho, psi_of
from piazzi.solve.optimum import Finding, Optimum
from piazzi.solve.solution import Errors

_NORMAL = NormalDist()


def huber_factor(rho: Rho, u: Floats, rank: float) -> float:
    """Huber (1981), Robust Statistics, section 7.6."""
    psi, slope = psi_of(rho, u)
    if not (len(u) > rank and (mean := float(slope.sum()) / len(u)) > 0):
        return math.nan
    slope -= mean
    correction = 1 + rank / len(u) * float(slope @ slope) / len(u) / mean**2
    return correction * math.sqrt(float(psi @ psi) / (len(u) - rank)) / mean


def quantile_errors(problem: Problem, optimum: Optimum, quantile: float, residuals: Floats) -> tuple[Optimum, Errors]:
    """τ(1 - τ)·H⁻¹·JᵀJ·H⁻¹, where H weights each row by a kernel estimate of its density at the quantile.

    That holds when the spread changes with x, which is what quantile regression is for. Powell (1991).
    """
    at, spread, has_dof = optimum.working, math.sqrt(quantile * (1 - quantile)), len(residuals) > optimum.effective
    if len(residuals) * min(quantile, 1 - quantile) < 1 - 1e-9 and has_dof:
        message = (
            f"Among {len(residuals):,} rows, not even one is expected beyond the quantile {quantile:g}. The curve only "
            "marks the edge of the data, and has no standard errors. Add data, or fit a less extreme quantile."
        )
        optimum = optimum._replace(findings=(*optimum.findings, Finding("extreme_quantile", message)))
        return optimum, Errors(math.nan, problem.known_scale, "none, for so extreme a quantile")
    if problem.known_scale:
        words = "absolute, from the given sigma, for a quantile of normal errors"
        return optimum, Errors(spread / _NORMAL.pdf(_NORMAL.inv_cdf(quantile)), True, words)
    words, rank = "Powell's kernel sandwich, for a quantile", at.root.shape[1]
    width = _bandwidth(residuals, quantile, rank) if has_dof else math.nan
    if not (width > 0 and rank):
        return optimum, Errors(width, False, words)
    while True:
        near = np.flatnonzero(np.abs(residuals) < width)
        densities = 0.75 * (1 - (residuals[near] / width) ** 2)  # Epanechnikov's kernel, times the width.
        jacobian = at.root.T @ problem.on_rows(near).evaluate(
            jacobian_of(at.curve, at.free, problem.root_weight), at.values
        )
        mean = float(densities.sum()) / len(residuals)
        sizes, axes = np.linalg.eigh((jacobian * densities) @ jacobian.T)
        if sizes[0] > 1e-10 * sizes[-1] or len(near) == len(residuals):
            return optimum.reshaped((axes * (mean / sizes)) @ axes.T), Errors(spread * width / mean, False, words)
        width *= 2  # A minimum that is not a vertex can leave a group with no row nearby.


def _bandwidth(residuals: Floats, quantile: float, rank: int) -> float:
    """The kernel's reach, from the span of residuals around the quantile that Hall and Sheather (1988) advise.

    At the median it is 0.65 of the span, which gives the kernel the variance of their window: a wider one
    flattens the density's peak. Away from the median, where rows are scarcer, it grows to the whole span.
    """
    z = _NORMAL.inv_cdf(quantile)
    reach = (_NORMAL.inv_cdf(0.975) ** 2 * 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z * z + 1) / len(residuals)) ** (1 / 3)
    reach = min(reach, 0.25, 0.9 * quantile, 0.9 * (1 - quantile))
    # The rows that the fit passes through say nothing about the spread.
    rest = np.sort(np.delete(residuals, np.argpartition(np.abs(residuals), rank)[:rank]))
    last = len(rest) - 1
    lower, upper = rest[last // 4], rest[-1 - last // 4]
    below, above = rest[math.ceil((quantile - reach) * last)], rest[int((quantile + reach) * last)]
    spread = min((upper - lower) / 1.34, float(rest.std()))
    normal = spread * (_NORMAL.inv_cdf(quantile + reach) - _NORMAL.inv_cdf(quantile - reach))
    span = float(normal or max(above, 0.0) - min(below, 0.0) or (abs(rest[0]) if last == 0 else 0.0))
    return span * min(0.65 + 2 * abs(quantile - 0.5), 1.0) if normal else span

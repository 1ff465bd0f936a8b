"""The standard errors that are proper to each loss, put into a solution that has those of least squares."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.noise.robust.losses import Rho, psi_of
from piazzi.solve.centred import Centred, evaluate_at, jacobian_of, on_rows
from piazzi.solve.solution import Coordinates, Finding, Solution, rescaled

_NORMAL = NormalDist()
_EFFICIENCY = 0.95


def with_smooth_errors(frame: Centred, solution: Solution, rho: Rho, residuals: Floats, scale: float) -> Solution:
    """`residuals` are those of the rows that the solution's curvature was taken from."""
    known, count, rank = frame.original.known_scale, len(residuals), solution.nobs - solution.dof
    source = "absolute, from the given sigma" if known else "with the scale estimated from the residuals"
    if rho.name == "student":
        factor = math.sqrt((rho.tuning + 3) / (rho.tuning + 1))
        errors = f"the expected information of Student's t with {rho.tuning:g} degrees of freedom, {source}"
    elif known:
        factor, errors = 1 / math.sqrt(_EFFICIENCY), f"{source}, for an M-estimate under normal errors"
    else:
        errors = "Huber's, for an M-estimate"
        factor = _huber_factor(rho, residuals / scale, rank) if scale > 0 else 0.0
    if count < solution.nobs:
        errors += f"; from the {count:,} rows that are not {'outliers' if rho.name == 'student' else 'rejected'}"
    return rescaled(frame.original, solution, scale * factor if known or count > rank else math.nan, known, errors)


def _huber_factor(rho: Rho, u: Floats, rank: float) -> float:
    """Huber (1981), Robust Statistics, section 7.6."""
    psi, slope = psi_of(rho, u)
    mean = float(slope.mean())
    if not (mean > 0 and len(u) > rank):
        return math.nan
    correction = 1 + rank / len(u) * float(slope.var()) / mean**2
    return correction * math.sqrt(float(psi @ psi) / (len(u) - rank)) / mean


def with_quantile_errors(frame: Centred, solution: Solution, quantile: float, residuals: Floats) -> Solution:
    """τ(1 - τ)·H⁻¹·JᵀJ·H⁻¹, where H weights each row by a kernel estimate of its density at the quantile.

    That holds when the spread changes with x, which is what quantile regression is for. Powell (1991).
    """
    problem, at, spread = frame.original, solution.working, math.sqrt(quantile * (1 - quantile))
    if len(residuals) * min(quantile, 1 - quantile) < 1 - 1e-9 and solution.dof > 0:
        message = (
            f"Among {len(residuals):,} rows, not even one is expected beyond the quantile {quantile:g}. The curve only "
            "marks the edge of the data, and has no standard errors. Add data, or fit a less extreme quantile."
        )
        solution = solution._replace(findings=(*solution.findings, Finding("extreme_quantile", message)))
        return rescaled(problem, solution, math.nan, problem.known_scale, "none, for so extreme a quantile")
    if problem.known_scale:
        errors = "absolute, from the given sigma, for a quantile of normal errors"
        return rescaled(problem, solution, spread / _NORMAL.pdf(_NORMAL.inv_cdf(quantile)), True, errors)
    errors = "Powell's kernel sandwich, for a quantile"
    rank = at.root.shape[1]
    width = _bandwidth(residuals, quantile, rank) if solution.dof > 0 else math.nan
    if not (width > 0 and rank):
        return rescaled(problem, solution, width, False, errors)
    while True:
        near = np.flatnonzero(np.abs(residuals) < width)
        densities = 0.75 * (1 - (residuals[near] / width) ** 2)  # Epanechnikov's kernel, times the width.
        nearby = on_rows(frame.problem, near)
        jacobian = at.root.T @ evaluate_at(nearby, jacobian_of(at.curve, at.free, problem.root_weight), at.values, True)
        mean = float(densities.sum()) / len(residuals)
        sizes, axes = np.linalg.eigh((jacobian * densities) @ jacobian.T)
        if sizes[0] > 1e-10 * sizes[-1] or len(near) == len(residuals):
            break
        width *= 2  # A minimum that is not a vertex can leave a group with no row nearby.
    shape = (axes * (mean / sizes)) @ axes.T
    solution = solution._replace(user=_reshaped(solution.user, shape), working=_reshaped(at, shape))
    return rescaled(problem, solution, spread * width / mean, False, errors)


def in_units_of(solution: Solution, scale: float) -> Solution:
    """The same covariance, as a multiple of another scale."""
    shape = np.eye(solution.user.root.shape[1]) * (solution.scale / scale)
    return solution._replace(
        user=_reshaped(solution.user, shape), working=_reshaped(solution.working, shape), scale=scale
    )


def _reshaped(at: Coordinates, shape: Floats) -> Coordinates:
    root = at.root @ shape
    return at._replace(root=root, norms=np.hypot.reduce(root, axis=1, initial=0.0).tolist())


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

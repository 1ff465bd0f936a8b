"""The textbook algorithms, for those who compare or teach them.

Each runs in plain float64 on the model as it is written, so it shows its true strengths and limits.
Its answer is then checked against the exact one, and refused if it is not good to six digits.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.calculus import is_opaque, jacobian_of
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.least_squares import least_squares
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Optimum

_EPSILON = 2.0**-52
_ACCURACY = 1e-6
_MOST_ITERATIONS = 500
_MOST_GRADIENT_STEPS = 50_000
_GRADIENT_BUDGET = 2e9  # Rows × parameters × steps.


class Tangent:
    """The weighted residual r and Jacobian J at a point. J's columns are scaled to unit length, as are steps."""

    def __init__(self, problem: Problem, point: Floats) -> None:
        model, weight = problem.model, problem.root_weight
        self.problem, self.point, self.values = problem, point, problem.named(point)
        nodes = (*jacobian_of(model.curve, problem.free, weight), weight * (model.left - model.curve))
        out = problem.evaluate(nodes, self.values)
        sizes = np.linalg.norm(out[:-1], axis=1)
        self.units = 1 / np.where(sizes > 0, sizes, 1.0)
        self.jacobian, self.residuals = out[:-1].T * self.units, out[-1]
        self.rss = float(self.residuals @ self.residuals) if np.isfinite(sizes).all() else math.inf
        self.downhill = self.residuals @ self.jacobian
        self.noise = _EPSILON * (float(np.abs(point) @ sizes) + math.sqrt(self.rss))  # In the norm of r.

    def bend(self) -> Floats:
        """Σ r·∂²curve/∂θ∂θ, the part of the Hessian that Gauss and Newton differ by."""
        problem, free = self.problem, self.problem.free
        if problem.is_linear:
            return np.zeros((len(free), len(free)))
        slopes = jacobian_of(problem.model.curve, free, problem.root_weight)
        if not is_opaque(problem.model.curve):
            rows = [problem.evaluate(jacobian_of(slope, free), self.values) @ self.residuals for slope in slopes]
        else:
            rows = []
            for nudge in np.diag(1e-3 * self.units * (math.sqrt(self.rss) + 1e8 * self.noise)):
                above, below = (problem.evaluate(slopes, problem.named(self.point + way * nudge)) for way in (1, -1))
                rows.append((above - below) @ self.residuals / (2 * nudge.sum()))
        bend = np.array(rows) * self.units * self.units[:, None]
        return (bend + bend.T) / 2


def _by_qr(at: Tangent) -> Floats:
    q, r = np.linalg.qr(at.jacobian)
    return np.linalg.solve(r, at.residuals @ q)


def _by_svd(at: Tangent) -> Floats:
    return np.linalg.lstsq(at.jacobian, at.residuals, rcond=1e-14)[0]


def _by_normal_equations(at: Tangent) -> Floats:
    lower = np.linalg.cholesky(at.jacobian.T @ at.jacobian)
    return np.linalg.solve(lower.T, np.linalg.solve(lower, at.downhill))


def _by_newton(at: Tangent) -> Floats:
    """Where the Hessian is not positive, its eigenvalues are replaced by their sizes, so the step goes downhill."""
    sizes, axes = np.linalg.eigh(at.jacobian.T @ at.jacobian - at.bend())
    return axes @ (at.downhill @ axes / np.maximum(np.abs(sizes), 10 * _EPSILON * np.abs(sizes).max()))


def _by_gradient(at: Tangent) -> Floats:
    """Nine tenths of the best length, which breaks the zigzag. Raydan and Svaiter (2002)."""
    effect = at.jacobian @ at.downhill
    return 0.9 * (at.downhill @ at.downhill) / (effect @ effect) * at.downhill if effect.any() else 0 * at.downhill


_STEPS: dict[str, tuple[Callable[[Tangent], Floats], str]] = {
    "qr": (_by_qr, "QR loses digits in proportion to it"),
    "svd": (_by_svd, "the SVD loses digits in proportion to it"),
    "normal": (_by_normal_equations, "the normal equations square it"),
    "newton": (_by_newton, "the Hessian squares it"),
    "gradient": (_by_gradient, "the steps that gradient descent needs grow with it"),
}


def textbook_optimum(problem: Problem, baseline: Baseline, method: str) -> Optimum:
    """The method's own estimates and history, with the curvature of the exact optimum that they match."""
    problem.require_room(f'method="{method}"')
    exact = least_squares(problem, baseline)
    if not problem.free:
        return exact
    with np.errstate(all="ignore"):
        starts = _starts(problem, method, exact)
        for start in starts:
            history: list[float] = []
            for at in path_of(problem, method, start):
                history.append(min([at.rss, *history[-1:]]))
            reference = _nearest_optimum(problem, baseline, exact, at.point) if start is starts[-1] else exact
            if (error := _error(problem, reference, at.point)) <= _ACCURACY:
                user = reference.user._replace(values=reference.user.values | at.values)
                working = user if reference.working is reference.user else reference.working
                return reference._replace(user=user, working=working, history=history)
        raise _failure(problem, method, exact, error, history)


def _starts(problem: Problem, method: str, exact: Optimum) -> list[Floats]:
    """Zero for a linear model. A curved one starts from the optimum rounded to one digit, or failing that to more."""
    given, found = problem.parameters.start, exact.user.values
    if problem.is_linear:
        return [np.array([given.get(name, 0.0) for name in problem.free])]
    digits = (1,) if given.keys() >= set(problem.free) else (1, 3) if method == "gradient" else (1, 2, 4, 8)
    steps = set(exact.pinned)  # No derivative can move these.
    return [
        np.array([given.get(n, found[n] if n in steps else float(f"{found[n]:.{d}g}")) for n in problem.free])
        for d in digits
    ]


def _steps(at: Tangent, method: str) -> Iterator[Floats]:
    """The method's step, and then ever more cautious ones: damped for Gauss-Newton (Levenberg 1944), else halved."""
    solve, p = _STEPS[method][0], len(at.point)
    try:
        yield (step := solve(at))
        for tried in range(1, 60):
            if method in ("newton", "gradient"):
                yield step * 0.5**tried
            elif not at.problem.is_linear:
                damped = copy.copy(at)
                damped.jacobian = np.concatenate([at.jacobian, 1e-7 * 2**tried * np.eye(p)])
                damped.residuals = np.concatenate([at.residuals, np.zeros(p)])
                yield solve(damped)
    except np.linalg.LinAlgError:
        return


def path_of(problem: Problem, method: str, point: Floats) -> Iterator[Tangent]:
    """The start, and where each step leads: the first that gains enough (Armijo's rule), until steps stop shrinking."""
    at = Tangent(problem, point)
    limit, patience = _MOST_ITERATIONS, 3
    if method == "gradient":
        limit, patience = int(min(max(_GRADIENT_BUDGET / at.jacobian.size, limit), _MOST_GRADIENT_STEPS)), 500
    elif method != "newton" and problem.is_linear:
        limit = 1
    least, idle, taken = math.inf, 0, 0
    yield at
    while taken < limit and idle < patience and at.rss < math.inf:
        slack = 8 * at.noise * math.sqrt(at.rss)  # Within this, the RSS cannot tell points apart.
        for step in _steps(at, method):
            if (size := float(np.linalg.norm(at.jacobian @ step))) <= at.noise / 2:
                return
            ahead = Tangent(problem, at.point + step * at.units)
            if ahead.rss <= at.rss + slack - 0.25 * float(step @ at.downhill):
                break
        else:
            break
        idle = idle + 1 if size >= least and ahead.rss >= at.rss - slack else 0
        at, least, taken = ahead, min(least, size), taken + 1
        yield at


def _nearest_optimum(problem: Problem, baseline: Baseline, exact: Optimum, point: Floats) -> Optimum:
    """The method may have found a twin of the exact optimum, such as one with a width of the other sign."""
    if problem.is_linear or _error(problem, exact, point) <= _ACCURACY:
        return exact
    objective = objective_of(problem)
    twin = objective.minimise(objective.point(problem.named(point)))
    if not (twin.converged and twin.cost <= exact.cost * (1 + 1e-9) + 1e-28 * baseline.size):
        return exact
    return covariance_at(objective, twin)


def _error(problem: Problem, exact: Optimum, point: Floats) -> float:
    """The largest relative error of an estimate. One that is zero but for rounding need only be that small."""
    at, values, unknown = exact.user, problem.named(point), exact.user.undetermined()
    left = problem.evaluate([problem.root_weight * problem.model.left], values)[0]
    tiny = max(1e-9 * float(np.linalg.norm(left)), 1e-300)
    errors = [
        abs(values[name] - best) / (abs(best) if abs(best) > 0.01 * tiny * spread else 100 * tiny * spread)
        for name, spread in zip(at.free, at.norms, strict=True)
        if not math.isnan(best := math.nan if name in unknown else at.values[name])
    ]
    # The curve itself must be right too, which is all that can be asked of undetermined parameters.
    apart = np.linalg.norm(problem.residuals(values)) - math.sqrt(exact.cost)
    errors.append(float(apart) / max(math.sqrt(exact.cost), 1e3 * tiny))
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


def _failure(problem: Problem, method: str, exact: Optimum, error: float, history: list[float]) -> FitError:
    steps = len(history) - 1
    digits = f"only {int(-math.log10(error))} of the 6 digits required" if error < 0.1 else "no correct digit"
    cause = f'method="{method}" cannot reach the answer: after {steps:,} step{"s" * (steps != 1)} it has {digits}.'
    jacobian = Tangent(problem, np.array([exact.user.values[name] for name in problem.free])).jacobian
    if unknown := exact.user.undetermined():
        cause += f" It needs full rank, and the data does not determine {listed(unknown)}."
    elif not problem.is_linear and history[-1] > 1.01 * exact.cost and error >= 0.1:
        cause += f" From its start it got to an RSS of {history[-1]:.6g}, where the best is {exact.cost:.6g}."
    elif np.isfinite(jacobian).all():
        cause += f" The problem's condition number is {np.linalg.cond(jacobian):.1e}, and {_STEPS[method][1]}."
    return FitError(cause, 'Use method="auto".')

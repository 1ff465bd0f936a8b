"""What every solver returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem


class Finding(NamedTuple):
    """Something that a reader must know before trusting the estimates."""

    code: str
    message: str
    names: tuple[str, ...] = ()


class Coordinates(NamedTuple):
    """The optimum and its uncertainty, in one set of parameters."""

    curve: Node  # The right side.
    values: dict[str, float]  # All that `curve` needs; finite even where the data does not determine them.
    free: tuple[str, ...]  # Those that were estimated, and are neither at a bound nor at a step.
    root: Floats  # (free, rank): their covariance is scale²·root·rootᵀ.
    norms: Sequence[float]  # The norms of root's rows.
    null: Floats | None = None  # (free, free - rank): the directions that the data does not determine.
    null_error: Floats | None = None  # The rounding error that each entry of `null` may hold.

    def estimable(self, gradients: Floats) -> np.ndarray:
        """Whether the data determines each quantity with these gradients, (quantities, free)."""
        if self.null is None or self.null_error is None:
            return np.ones(len(gradients), dtype=bool)
        return np.all(np.abs(gradients @ self.null) <= np.abs(gradients) @ self.null_error, axis=1)

    def undetermined(self) -> tuple[str, ...]:
        if self.null is None:
            return ()
        known = self.estimable(np.eye(len(self.free)))
        return tuple(name for name, ok in zip(self.free, known, strict=True) if not ok)


class Solution(NamedTuple):
    params: dict[str, float]
    stderr: dict[str, float]
    user: Coordinates
    working: Coordinates  # Where predictions keep their digits: a polynomial's x is centred here.
    pinned: tuple[str, ...]  # At a bound or a step: estimated, but with no standard error.
    scale: float
    known_scale: bool  # Then tests and intervals use the normal distribution, and otherwise Student's t.
    rss: float
    tss: float
    nobs: int
    dof: float
    loglik: float
    counted: float  # The parameters that AIC counts, an estimated scale among them.
    history: Sequence[float]
    findings: tuple[Finding, ...]
    errors: str  # The kind of standard error, in words.
    link: str = "identity"  # From the mean to the right side: also "log" and "logit".
    figures: Mapping[str, float] = {}  # Particular to the kind of fit, such as the deviance.


# It gives back the problem too, since fitting may restate the model: with a parameter per group, for one.
Solver = Callable[[Problem], tuple[Problem, Solution]]


def least_squares_solution(
    problem: Problem, user: Coordinates, working: Coordinates, rss: float, baseline: Baseline,
    history: Sequence[float], pinned: tuple[str, ...] = (), findings: tuple[Finding, ...] = (),
) -> Solution:  # fmt: skip
    """The solution under normal errors. Other solvers start from it, and `rescaled` gives it their errors."""
    count, known = problem.rows.count, problem.known_scale
    rank = user.root.shape[1] + len(pinned)
    if known:
        scale, misfit, errors = 1.0, rss, "absolute, from the given sigma"
    else:
        scale = math.sqrt(rss / (count - rank)) if count > rank else math.nan
        misfit = count * (1 + math.log(rss / count)) if rss / count > 0 else -math.inf
        errors = "classical, with the scale estimated from the residuals"
    params, stderr, unknown = _estimates(problem, user, pinned, scale)
    if unknown:
        findings = (*findings, _unidentifiable(unknown))
    loglik = baseline.log_weight - 0.5 * (count * math.log(2 * math.pi) + misfit)
    return Solution(
        params, stderr, user, working, pinned, scale, known, rss, baseline.tss, count, count - rank, loglik,
        rank + (not known), history, findings, errors,
    )  # fmt: skip


def rescaled(problem: Problem, solution: Solution, scale: float, known_scale: bool, errors: str) -> Solution:
    """The solution with standard errors worked out again, from its `user` coordinates and this scale."""
    params, stderr, _ = _estimates(problem, solution.user, solution.pinned, scale)
    return solution._replace(params=params, stderr=stderr, scale=scale, known_scale=known_scale, errors=errors)


def _estimates(
    problem: Problem, user: Coordinates, pinned: tuple[str, ...], scale: float
) -> tuple[dict[str, float], dict[str, float], tuple[str, ...]]:
    params = {name: user.values[name] for name in problem.model.parameters}
    stderr = dict.fromkeys(params, 0.0)
    for j, name in enumerate(user.free):
        stderr[name] = scale * user.norms[j]
    unknown = user.undetermined()
    for name in pinned:
        stderr[name] = math.nan
    for name in unknown:
        params[name] = stderr[name] = math.nan
    return params, stderr, unknown


def _unidentifiable(names: tuple[str, ...]) -> Finding:
    if len(names) == 1:
        message = f"The data does not determine {names[0]!r}: other values fit just as well. Remove it or fix it."
    else:
        message = (
            f"The data cannot separate {listed(names)}: they can change together and fit just as well. "
            "Remove or fix one of them."
        )
    if "e" in names or "π" in names:
        message += " If a constant was meant, write exp(1) for e and pi for π."
    return Finding("unidentifiable", message, names)


def at_bound(name: str, value: float) -> Finding:
    message = (
        f"{name!r} is at its bound, {value:g}, so it has no standard error, and those of the others "
        "take it as fixed. Its profile interval holds."
    )
    return Finding("at_bound", message, (name,))

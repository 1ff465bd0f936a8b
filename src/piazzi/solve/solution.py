"""A solution: an optimum with its standard errors and figures, whatever the noise."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from piazzi.formula.names import listed, suggest_column
from piazzi.kernels.compile import Floats
from piazzi.model.baseline import Baseline
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.records import changed, frozen
from piazzi.solve.optimum import Coordinates, Finding, Optimum


class Errors(NamedTuple):
    """What an optimum's root is multiplied by to give standard errors."""

    scale: float
    known: bool  # Then tests and intervals use the normal distribution, and otherwise Student's t.
    description: str


class OwnScale(NamedTuple):
    """What is known of a response whose scale was estimated apart from the others'."""

    response: str
    nobs: int
    dof: float  # Its readings less their leverage.
    share: Floats  # Of the information, in the columns of the covariance's root. With any prior's, they add up to I.


class Freedom(NamedTuple):
    """How well the variance along each column of the covariance's root is known, where a correlation was estimated."""

    dofs: Floats
    biases: Floats  # How many times too small it is expected to be.


@frozen
class Solution:
    """Built by `solution_at`, or read from a saved fit."""

    params: Values
    stderr: Values
    user: Coordinates
    working: Coordinates
    pinned: Names
    scale: float
    known_scale: bool
    errors: str  # The kind of standard error, in words.
    rss: float
    tss: float
    nobs: int
    dof: float
    loglik: float
    counted: float  # The parameters that AIC counts, an estimated scale among them.
    history: Sequence[float]
    findings: tuple[Finding, ...]
    link: str  # From the mean to the right side: "identity", "log" or "logit".
    figures: Mapping[str, float]  # Particular to the noise, such as the deviance.
    null_cost: float = math.nan  # The cost of a constant mean, where that is not the TSS. Only the verdict needs it.
    own_scales: tuple[OwnScale, ...] = ()
    freedom: Freedom | None = None
    error_dof: float | None = None  # Of the covariance, where that is not the scale's: one less than the clusters.
    classical: Solution | None = None  # What sandwich errors were made from. It is not saved.

    def changed(self, **fields: Any) -> Solution:
        return changed(self, **fields)

    @property
    def cost(self) -> float:
        """The deviance, which for least squares is the RSS."""
        return self.figures.get("deviance", self.rss)

    @property
    def is_widened(self) -> bool:
        """Whether intervals reach further in some directions than one critical value says."""
        return bool(self.own_scales) or self.freedom is not None

    @property
    def scale_dof(self) -> float:
        """Those of tests and intervals."""
        return self.error_dof or (math.inf if self.known_scale else self.dof)

    @property
    def noise_scale(self) -> float:
        """The scale of a row of unit weight. In a robust fit it differs from that of the standard errors."""
        return self.figures.get("scale", self.scale)


def solution_at(
    problem: Problem, optimum: Optimum, baseline: Baseline, errors: Errors, rss: float, loglik: float, *,
    scales: int, findings: tuple[Finding, ...] = (), figures: Mapping[str, float] = {}, link: str = "identity",
    null_cost: float = math.nan,
) -> Solution:  # fmt: skip
    """`scales` counts the parameters of the noise that were estimated, and `findings` are those of the noise."""
    user = optimum.user.without(optimum.lost) if optimum.lost else optimum.user
    effective, names = optimum.effective, problem.model.parameters
    params = {name: user.values[name] for name in names}
    dof = spare_rows(baseline.nobs, effective)
    if unknown := user.undetermined():
        params |= dict.fromkeys(unknown, math.nan)
        findings = (_unidentifiable(problem, unknown), *findings)
    if problem.parameters.penalised:
        figures = {**figures, "effective_parameters": effective}
    return Solution(
        params=params, stderr=standard_errors(names, user, errors.scale, optimum.pinned + unknown), user=user,
        working=optimum.working, pinned=optimum.pinned, scale=errors.scale, known_scale=errors.known,
        errors=errors.description, rss=rss, tss=baseline.tss, nobs=round(max(baseline.nobs, effective)), dof=dof,
        loglik=loglik, counted=effective + scales, history=optimum.history, findings=optimum.findings + findings,
        link=link, figures=figures, null_cost=null_cost,
    )  # fmt: skip


def spare_rows(count: float, effective: float) -> float:
    """The degrees of freedom. A millionth of one is only the rounding of the effective parameters."""
    return count - effective if count - effective > 1e-6 else 0


def standard_errors(names: Iterable[str], user: Coordinates, scale: float, lacking: Names) -> Values:
    """0 for a fixed parameter, and NaN for those `lacking` one."""
    stderr = dict.fromkeys(names, 0.0)
    for j, name in enumerate(user.free):
        stderr[name] = scale * user.norms[j]
    for name in lacking:
        stderr[name] = math.nan
    return stderr


def _unidentifiable(problem: Problem, names: tuple[str, ...]) -> Finding:
    if len(names) == 1:
        message = f"The data does not determine {names[0]!r}: other values fit just as well. Remove it or fix it."
    else:
        message = (
            f"The data cannot separate {listed(names)}: they can change together and fit just as well. "
            "Remove or fix one of them."
        )
    if "e" in names or "π" in names:
        message += " If a constant was meant, write exp(1) or pi."
    if problem.model.kind != "regression" and not problem.model.name:  # The user typed these names.
        message += suggest_column(names, [name for name in problem.header if name not in (*problem.rows.names, *names)])
    return Finding("unidentifiable", message, names)

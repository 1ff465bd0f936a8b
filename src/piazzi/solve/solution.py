"""A solution: an optimum with its standard errors and figures, whatever the noise."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from piazzi.formula.names import listed
from piazzi.model.baseline import Baseline
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.solve.optimum import Coordinates, Finding, Optimum


class Errors(NamedTuple):
    """What an optimum's root is multiplied by to give standard errors."""

    scale: float
    known: bool  # Then tests and intervals use the normal distribution, and otherwise Student's t.
    description: str


@dataclass(frozen=True, kw_only=True, eq=False)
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

    @property
    def scale_dof(self) -> float:
        return math.inf if self.known_scale else self.dof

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
    user, effective = optimum.user, optimum.effective
    params = {name: user.values[name] for name in problem.model.parameters}
    if unknown := user.undetermined():
        params |= dict.fromkeys(unknown, math.nan)
        findings = (_unidentifiable(unknown), *findings)
    if problem.parameters.penalised:
        figures = {**figures, "effective_parameters": effective}
    return Solution(
        params=params, stderr=standard_errors(params, user, optimum.pinned, errors.scale), user=user,
        working=optimum.working, pinned=optimum.pinned, scale=errors.scale, known_scale=errors.known,
        errors=errors.description, rss=rss, tss=baseline.tss, nobs=round(max(baseline.nobs, effective)),
        dof=spare_rows(baseline.nobs, effective), loglik=loglik, counted=effective + scales, history=optimum.history,
        findings=optimum.findings + findings, link=link, figures=figures, null_cost=null_cost,
    )  # fmt: skip


def spare_rows(count: float, effective: float) -> float:
    """The degrees of freedom. A millionth of one is only the rounding of the effective parameters."""
    return count - effective if count - effective > 1e-6 else 0


def standard_errors(params: Values, user: Coordinates, pinned: Names, scale: float) -> Values:
    """0 for a fixed parameter, and NaN for one that is undetermined or pinned."""
    stderr = dict.fromkeys(params, 0.0)
    for name, norm in zip(user.free, user.norms, strict=True):
        stderr[name] = scale * norm if params[name] == params[name] else math.nan
    for name in pinned:
        stderr[name] = math.nan
    return stderr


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


def scale_source(problem: Problem) -> str:
    return "from the given sigma" if problem.known_scale else "with the scale estimated from the residuals"

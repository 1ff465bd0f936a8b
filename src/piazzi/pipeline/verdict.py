"""The findings that need a look at the whole fit, added to those that the solver made."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.model.problem import Problem
from piazzi.noise.base import Noise
from piazzi.noise.clusters import few_effective_clusters
from piazzi.noise.evidence import Allowance, Check, Evidence, Scatter, evidence_of, failures
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution


def findings_of(problem: Estimation, solution: Solution, profiled: tuple[Finding, ...] = ()) -> tuple[Finding, ...]:
    """All that a reader must know of one fit. `profiled` is what its profile showed."""
    found = (*solution.findings, *few_effective_clusters(problem, problem.noise, solution))
    solution = solution.classical or solution
    evidence = evidence_of(problem, solution.working, solution.nobs, solution.dof, solution.cost)
    evidence = evidence._replace(roots=(solution.working.root, solution.user.root), figures=solution.figures)
    null_cost = solution.tss if math.isnan(solution.null_cost) else solution.null_cost
    scatter = Scatter(np.array([solution.scale**2]), np.array([not solution.known_scale]))
    checked = failures(verdict(problem.noise, evidence, np.array([null_cost]), scatter))
    alike = similar_levels(problem.coding.levels)
    return (*found, *checked, *profiled, *alike, *left_out(problem, problem.dropped))


def verdict(noise: Noise, evidence: Evidence, null_cost: Floats, scatter: Scatter) -> list[Check]:
    """The checks of curves that have the same number of rows, in the order in which they are reported."""
    if evidence.dof[0] <= 0:
        message = "With no more rows than parameters, errors cannot be estimated. Add data, or give sigma."
        return [Check(scatter.estimated, Finding("no_dof", message))]
    problem, options = evidence.problem, noise.options
    offers: tuple[str, ...] = ("errors",) if noise.has_scores and not problem.parameters.penalised else ()
    serial = offers and noise.quadratic and noise.batches and not problem.model.is_stacked
    offers += ("correlation",) if serial else ()
    allowance = Allowance(options.errors, options.lags, options.cluster, noise.correlated, offers)
    evidence = evidence._replace(allowance=allowance)
    with np.errstate(all="ignore"):
        return list(noise.checks(evidence, null_cost, scatter.dispersion))


def other_tables(problem: Problem) -> Iterator[Finding]:
    if problem.other_tables:
        message = (
            "Only {} was fitted, but these columns are also in {}. "
            'Choose one with table= (--table), or stack those with the same columns with table="all".'
        )
        yield Finding("other_tables", message.format(*problem.other_tables))


def left_out(problem: Problem, count: int) -> Iterator[Finding]:
    """The data that was not fitted: other tables, and `count` rows."""
    yield from other_tables(problem)
    if count:
        reason = " or a weight of zero" if problem.weights and not problem.known_scale else ""
        rows = f"{count:,} row{'s were' if count > 1 else ' was'}"
        yield Finding("rows_dropped", f"{rows} left out for a missing value{reason}.")


def similar_levels(by_column: Mapping[str, Sequence[object]]) -> Iterator[Finding]:
    """Only the user can tell a slip, such as Treated and treated, from true levels, such as Aa and AA."""
    for name, levels in by_column.items():
        spellings: dict[str, list[str]] = {}
        for level in levels:
            if isinstance(level, str):
                plain = " ".join(unicodedata.normalize("NFKC", level).casefold().split()).strip(".'\"")
                spellings.setdefault(plain, []).append(level)
        if alike := [level for found in spellings.values() if len(found) > 1 for level in found]:
            message = (
                f"The levels {listed(alike)} of {name!r} differ only in case, spacing or punctuation, and were "
                "fitted as different levels. If they are the same, spell them alike."
            )
            yield Finding("similar_levels", message, (name,))

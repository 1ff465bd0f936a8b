"""A word on each fit of a batch, and a finding for each such word."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piazzi.pipeline.batch.results import BatchResults
from piazzi.solve.least_squares import is_linear
from piazzi.solve.solution import Finding

_RARE = 1e-3  # As in `inference.verdict`, whose checks these are for many curves at once.
_MOST_NAMED = 6

_MEANINGS = {
    "failed": "could not be fitted",
    "unidentifiable": "left a parameter undetermined",
    "at_bound": "ended with a parameter at its bound",
    "no_dof": "had too few rows for standard errors",
    "poor_fit": "fitted no better than a constant",
    "residual_pattern": "left a pattern in the residuals",
    "sigma_mismatch": "scattered more than sigma says",
    "overdispersion": "scattered more than the family allows",
    "rival_optimum": "had another optimum that fits nearly as well",
}


def statuses(results: BatchResults) -> list[str]:
    from scipy import special

    problem, rss, tss, dof = results.batch.problem, results.rss, results.tss, results.dof
    status = np.full(len(rss), "ok", dtype=object)
    judged = results.together & (dof > 0)
    terms = max(len(problem.free) - 1, 1)
    with np.errstate(all="ignore"):
        if problem.known_scale:
            status[judged & (special.chdtrc(dof, rss) <= _RARE) & (rss >= 1.21 * dof)] = "sigma_mismatch"
        else:
            status[results.together & ~judged & (problem.settings.family == "normal")] = "no_dof"
        if problem.model.predictors:
            status[judged & (special.ndtr(-results.pattern) <= _RARE)] = "residual_pattern"
            threshold = 0.05 / (1 if is_linear(problem.model, problem.free) else np.maximum(dof / 2, 1))
            score = np.maximum((tss - rss) / terms / (rss / dof), 0.0)
            status[judged & (tss > 0) & (special.fdtrc(terms, dof, score) > threshold)] = "poor_fit"
    status[list(results.remarks)] = list(results.remarks.values())
    status[list(results.open_values)] = "unidentifiable"
    status[list(results.faults)] = "failed"
    return status.tolist()


def key_label(key: Any) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def batch_findings(results: BatchResults, keys: Sequence[Any], status: Sequence[str]) -> tuple[Finding, ...]:
    members: dict[str, list[int]] = {}
    for index, code in enumerate(status):
        if code != "ok":
            members.setdefault(code, []).append(index)
    findings = []
    for code in dict.fromkeys(code for code in (*_MEANINGS, *members) if code in members):
        names = tuple(key_label(keys[index]) for index in members[code])
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        meaning = _MEANINGS.get(code, f"had the finding {code}")
        message = f"{len(names):,} of {len(keys):,} curves {meaning}: {'; '.join(names[:_MOST_NAMED])}{more}."
        if code == "failed":
            message += f" {names[0]}: {results.faults[members[code][0]]}"
        findings.append(Finding(code, message, names))
    batch = results.batch
    if dropped := batch.problem.dropped + (0 if batch.dropped is None else int(batch.dropped.sum())):
        rows = f"{dropped:,} row{'s were' if dropped > 1 else ' was'}"
        findings.append(Finding("rows_dropped", f"{rows} left out for a missing value or no weight."))
    return tuple(findings)

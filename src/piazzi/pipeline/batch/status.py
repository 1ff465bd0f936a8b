"""A word on each fit of a batch, and a finding for each such word."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from piazzi.kernels.compile import Integers
from piazzi.kernels.threads import in_parallel
from piazzi.noise.evidence import Scatter
from piazzi.pipeline.batch.results import BatchResults, ManyFits
from piazzi.pipeline.verdict import left_out, verdict
from piazzi.solve.optimum import Finding

_MOST_NAMED = 6
_ROWS_AT_A_TIME = 1 << 16

_MEANINGS = {
    "failed": "could not be fitted",
    "unidentifiable": "left a parameter undetermined",
    "at_bound": "ended with a parameter at its bound",
    "no_dof": "had too few rows for standard errors",
    "poor_fit": "fitted no better than a constant",
    "residual_pattern": "left a pattern in the residuals",
    "outliers": "had outliers",
    "uneven_scatter": "scattered unevenly",
    "serial_correlation": "had correlated residuals",
    "persistent_errors": "had errors too persistent for the length of the series",
    "few_clusters": "had few clusters",
    "cluster_effects": "had parameters that one cluster decides",
    "sigma_mismatch": "scattered more than sigma says",
    "overdispersion": "scattered more than the family allows",
    "weakly_determined": "determined a parameter too weakly for its standard error to hold",
    "search_in_doubt": "may have a better optimum than the search found",
    "rival_optimum": "had another optimum that fits nearly as well",
}


def statuses(results: BatchResults) -> list[str]:
    """For each curve: "ok", "failed", or the code of the first finding that its single fit has."""
    status = np.full(len(results.rss), "ok", dtype=object)
    if results.unjudged is not None:
        (solver, which, points), scatter = results.unjudged
        noise, lengths = solver.batch.problem.noise, solver.batch.curves.lengths[which]

        def judge(part: Integers) -> None:
            curves = which[part]
            evidence = ManyFits(solver, curves, points[part]).evidence(results.deviance[curves])
            own = Scatter(scatter.dispersion[part], scatter.estimated[part])
            for failed, finding in reversed(
                verdict(noise, evidence, noise.null_cost(evidence, results.tss[curves]), own)
            ):
                status[curves[failed]] = finding.code

        order = np.argsort(lengths, kind="stable")
        alike = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1)
        in_parallel(
            judge, [(part,) for run in alike for part in np.array_split(run, 1 + lengths[run].sum() // _ROWS_AT_A_TIME)]
        )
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
    dropped = batch.problem.dropped + (0 if batch.dropped is None else int(batch.dropped.sum()))
    return (*findings, *left_out(batch.problem, dropped))

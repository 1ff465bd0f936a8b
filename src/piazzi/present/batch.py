"""The printed form of many fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from piazzi.inference.rounding import interval_text, significant, to_uncertainty, with_error
from piazzi.kernels.compile import Floats
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.batch.status import key_label
from piazzi.present.names import data_names, heading
from piazzi.present.summary import Summary, option_roles
from piazzi.solve.optimum import Finding

_ENDS = 10  # Of more than the most curves, so many are listed from each end.
_METHODS = {
    "auto": "Wald's where it is nearly exact, and otherwise the profile's", "wald": "Wald's",
    "profile": "by the profile likelihood", "bootstrap": "by bootstrap percentiles",
}  # fmt: skip


def summarise_batch(
    results: BatchResults, by: Sequence[str], keys: Sequence[Any], status: Sequence[str], findings: tuple[Finding, ...],
    notes: Sequence[str], quantities: Mapping[str, Floats], method: str | None, most: int,
) -> Summary:  # fmt: skip
    """`quantities` has the values and errors of each parameter and derived quantity; with a `method`, their ends."""
    problem, count = results.batch.problem, len(keys)
    model = problem.model
    roles = [("data", ", ".join(data_names(model))), ("parameters", ", ".join(model.parameters))]
    roles += [("curves", f"{count:,}"), *option_roles(problem)]
    counted = "readings" if model.is_stacked else "rows"
    header = [", ".join(by) or "curve", *quantities, "χ²" if problem.known_scale else "RSS", counted, "status"]

    def row(index: int) -> list[str]:
        each = (numbers[:, index].tolist() for numbers in quantities.values())
        cells = (_with_interval(*own) if method else with_error(*own[:2]) for own in each)
        figures = significant(results.rss[index]), f"{results.batch.curves.lengths[index]:,}", status[index]
        return [key_label(keys[index]), *cells, *figures]

    if count <= most:
        rows, closing = list(map(row, range(count))), ""
    else:
        rows = [*map(row, range(_ENDS)), ["..."] + [""] * (len(header) - 1), *map(row, range(count - _ENDS, count))]
        closing = " table() has every curve."
    figures = [(code, f"{status.count(code):,}") for code in sorted(set(status), key=lambda code: (code != "ok", code))]
    given = f"with its 95% interval: {_METHODS[method]}" if method else "± its standard error"
    closing = f"Each estimate is given {given}.{closing}"
    return Summary(heading(model), roles, list(notes), findings, header, rows, figures, closing)


def _with_interval(value: float, error: float, low: float, high: float) -> str:
    ends = interval_text(value, error, low, high) if low != high else ""
    return (to_uncertainty(value, error) if error > 0 else significant(value, 6)) + f" ({ends})" * bool(ends)

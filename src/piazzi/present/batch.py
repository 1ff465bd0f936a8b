"""The printed form of many fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.batch.status import key_label
from piazzi.present import text
from piazzi.present.names import data_names, heading
from piazzi.present.numbers import significant, to_uncertainty
from piazzi.present.summary import Summary, option_roles
from piazzi.solve.optimum import Finding

_WHOLE = 384  # Curves that are all listed: a whole plate.
_ENDS = 10  # Otherwise, so many from each end.


def batch_text(
    results: BatchResults, by: Sequence[str], keys: Sequence[Any], status: Sequence[str], findings: tuple[Finding, ...],
    notes: Sequence[str],
) -> str:  # fmt: skip
    problem, count = results.batch.problem, len(keys)
    model = problem.model
    roles = [("data", ", ".join(data_names(model))), ("parameters", ", ".join(model.parameters))]
    roles += [("curves", f"{count:,}"), *option_roles(problem)]
    counted = "readings" if model.is_stacked else "rows"
    header = [", ".join(by) or "curve", *model.parameters, "χ²" if problem.known_scale else "RSS", counted, "status"]

    def row(index: int) -> list[str]:
        cells = map(_cell, results.params[:, index].tolist(), results.stderr[:, index].tolist())
        figures = significant(results.rss[index]), f"{results.batch.curves.lengths[index]:,}", status[index]
        return [key_label(keys[index]), *cells, *figures]

    if count <= _WHOLE:
        rows, closing = list(map(row, range(count))), ""
    else:
        rows = [*map(row, range(_ENDS)), ["..."] + [""] * (len(header) - 1), *map(row, range(count - _ENDS, count))]
        closing = " table() has every curve."
    figures = [(code, f"{status.count(code):,}") for code in sorted(set(status), key=lambda code: (code != "ok", code))]
    closing = f"Each estimate is given ± its standard error.{closing}"
    return text.report_text(Summary(heading(model), roles, list(notes), findings, header, rows, figures, closing))


def _cell(value: float, error: float) -> str:
    if math.isnan(value) or not error > 0:
        return significant(value, 6)
    return f"{to_uncertainty(value, error)} ± {to_uncertainty(error, error, value)}"

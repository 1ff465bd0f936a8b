"""Find the row at which a model leaves its domain, and say so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.graph import Node, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.problem import Problem
from piazzi.model.sums import earlier, fold_values

_CULPRITS = {
    "log": "log needs a positive number", "log10": "log10 needs a positive number",
    "log2": "log2 needs a positive number", "log1p": "log1p needs a number above -1",
    "sqrt": "sqrt cannot take a negative number", "div": "it divides by zero", "exp": "exp overflows",
    "pow": "a power has a zero or negative base, or overflows", "asin": "asin needs a number from -1 to 1",
    "acos": "acos needs a number from -1 to 1",
}  # fmt: skip


def refuse_not_finite(problem: Problem, nodes: Sequence[Node], values: Mapping[str, float], subject: str) -> None:
    """Raise a DataError for the first row in which a node is not finite, if there is one."""
    if found := fold_values(problem, nodes, values, _first_fault, earlier):
        if error := problem.evaluator.failure(problem.rows.sample(SAMPLE), values, subject):
            raise error
        place = _describe(problem, nodes[found[0]], values, found[1])
        raise DataError(f"{subject} is not finite {place}.", "Change the model, or mark the row as missing.")


def _first_fault(values: Floats, rows: Rows) -> tuple[int, Rows] | None:
    """Which node fails first, and in which row."""
    faults = np.argwhere(~np.isfinite(values.T))
    return (int(faults[0, 1]), rows.take(faults[:1, 0])) if len(faults) else None


def _describe(problem: Problem, node: Node, values: Mapping[str, float], row: Rows) -> str:
    inner = walk([node])
    finite = np.isfinite(problem.evaluator.evaluate(inner, row, values)[:, 0])
    culprit = inner[int(finite.argmin())]
    names = [n.name for n in walk([culprit]) if n.op == "column" and HIDDEN not in n.name] or problem.model.predictors
    cells = ", ".join(f"{name} = {row[name][0]:g}" for name in names[:4])
    reason = f": {_CULPRITS[culprit.op]}" if culprit.op in _CULPRITS else ""
    return f"in row {row.number(0)}{', where ' * bool(cells)}{cells}{reason}"

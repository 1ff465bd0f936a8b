"""Find the row at which a model leaves its domain, and say so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.graph import Node, walk
from piazzi.formula.model import HIDDEN, Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem

_CULPRITS = {
    "log": "log needs a positive number", "log10": "log10 needs a positive number",
    "log2": "log2 needs a positive number", "log1p": "log1p needs a number above -1",
    "sqrt": "sqrt cannot take a negative number", "div": "it divides by zero", "exp": "exp overflows",
    "pow": "a power has a zero or negative base, or overflows", "asin": "asin needs a number from -1 to 1",
    "acos": "acos needs a number from -1 to 1",
}  # fmt: skip
_PIECE = 1 << 22  # Values held at a time.


def evaluate_model(
    model: Model, nodes: Sequence[Node], rows: Rows, values: Mapping[str, float], free: Sequence[str] = ()
) -> Floats:
    """`evaluate`, for graphs that hold the model's curve, or its derivatives along the `free` parameters."""
    if model.blackbox is not None and any(node.has_parameters or node.has_data for node in nodes) and values:
        rows = rows.with_columns(model.blackbox.linearise(rows.columns(), rows.count, values, free, {}))
    return evaluate(nodes, rows, values)


def refuse_not_finite(problem: Problem, nodes: Sequence[Node], values: Mapping[str, float], subject: str) -> None:
    """Raise a DataError for the first row in which a node is not finite, if there is one."""
    place = problem.rows.fold(partial(_first_fault, problem.model, nodes, values), lambda a, b: a or b)
    if place:
        raise DataError(f"{subject} is not finite {place}.", "Change the model, or mark the row as missing.")


def _first_fault(model: Model, nodes: Sequence[Node], values: Mapping[str, float], rows: Rows) -> str:
    length = max(_PIECE // len(nodes), 1)
    for start in range(0, rows.count, length):
        piece = rows.take(np.arange(start, min(start + length, rows.count)))
        finite = np.isfinite(evaluate_model(model, nodes, piece, values))
        if not finite.all():
            index = int(finite.all(axis=0).argmin())
            return _describe(model, nodes[int(finite[:, index].argmin())], values, piece.take(np.array([index])))
    return ""


def _describe(model: Model, node: Node, values: Mapping[str, float], row: Rows) -> str:
    inner = walk([node])
    finite = np.isfinite(evaluate_model(model, inner, row, values)[:, 0])
    culprit = inner[int(finite.argmin())]
    names = [n.name for n in walk([culprit]) if n.op == "column" and HIDDEN not in n.name] or model.predictors
    cells = ", ".join(f"{name} = {row[name][0]:g}" for name in names[:4])
    reason = f": {_CULPRITS[culprit.op]}" if culprit.op in _CULPRITS else ""
    return f"in row {row.number(0)}{', where ' * bool(cells)}{cells}{reason}"

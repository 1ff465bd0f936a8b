"""Choose the rows to fit: drop those with a missing value, and refuse those that cannot be right."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError, FormulaError
from piazzi.formula.equation import bind_data_expression
from piazzi.formula.graph import ONE, Node, apply, column, columns_in, constant
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import LOW, MEAN


class Weights(NamedTuple):
    """A `sigma`, `weights` or `x_sigma` option, as a graph of the columns."""

    option: str
    node: Node
    text: str  # As the user gave it; empty for an array, which is the hidden column that `node` names.

    @property
    def root_weight(self) -> Node:
        return _root_weight(self.option, self.node)

    def allows(self, values: Any) -> Any:
        return (values >= 0 if self.option == "weights" else values > 0) & (values < np.inf)


@lru_cache(maxsize=256)
def _root_weight(option: str, node: Node) -> Node:
    return apply("sqrt", node) if option == "weights" else ONE / node


def bind_weights(option: str, value: Any, names: tuple[str, ...], arrays: dict[str, Any]) -> Weights:
    """Understand a number, a column's name, an expression, or an array, which is added to `arrays`."""
    if isinstance(value, str):
        weights = Weights(option, bind_data_expression(value, names), value)
    elif isinstance(value, (int, float, np.number)) or getattr(value, "ndim", 1) == 0:
        weights = Weights(option, constant(float(value)), repr(float(value)))
    else:
        arrays[HIDDEN + option] = value
        return Weights(option, column(HIDDEN + option), "")
    if not weights.node.has_data and not 0 < weights.node.value < np.inf:
        error = FormulaError if isinstance(value, str) else DataError
        raise error(
            f"{option} is {weights.node.value:g}, but must be positive and finite.",
            "Correct it or leave it out.",
        )
    return weights


def common_length(columns: Mapping[str, Floats]) -> int:
    lengths = set(map(len, columns.values()))
    if len(lengths) > 1:
        examples = {len(values): name.lstrip(HIDDEN) for name, values in reversed(list(columns.items()))}
        found = ", ".join(f"{name!r} has {length:,}" for length, name in reversed(examples.items()))
        raise DataError(f"The columns differ in length: {found}.", "Give each one value per row, with NaN for gaps.")
    return lengths.pop()


def usable_rows(columns: Mapping[str, Floats], all_weights: list[Weights], numbers: Integers | int = 0) -> Rows:
    """The rows that have every value and some weight. There may be none. `numbers` is as for `Rows`."""
    rows = Rows(columns, common_length(columns), numbers)
    if (rows.all_finite() and not all_weights) or (judged := judge_rows(rows, all_weights)) is None:
        return rows
    kept, wrong = judged
    if wrong.any():
        raise row_fault(rows.take(np.flatnonzero(wrong)[:1]), all_weights)
    return rows.take(np.flatnonzero(kept))


def judge_rows(rows: Rows, all_weights: list[Weights]) -> tuple[np.ndarray, np.ndarray] | None:
    """Which rows can be fitted, and which cannot be right. None if all can be fitted."""
    finite = rows.all_finite()
    doubtful = [weights for weights in all_weights if not (finite and _is_positive(weights.node, rows))]
    if finite and not doubtful:
        return None
    kept, wrong = np.ones(rows.count, dtype=bool), np.zeros(rows.count, dtype=bool)
    for values, mean in zip(rows.arrays, rows.statistics[:, MEAN].tolist(), strict=True):
        if not math.isfinite(mean):
            kept &= np.isfinite(values)
            wrong |= np.isinf(values)
    for weights in doubtful:
        values = evaluate([weights.node], rows)[0]
        wrong |= kept & ~weights.allows(values)
        kept &= (values > 0) & (values < np.inf)
    return None if kept.all() else (kept, wrong)


def _is_positive(node: Node, rows: Rows) -> bool:
    """Whether that is known without evaluating it. A constant was checked when it was bound."""
    if node.op == "column" and rows.count:
        return bool(rows.statistics[rows.names.index(node.name), LOW] > 0)
    return not (node.has_data and rows.count)


def row_fault(row: Rows, all_weights: list[Weights]) -> DataError:
    """Why a row that `judge_rows` finds wrong is so."""
    for name, values in row.columns().items():
        if np.isinf(values[0]):
            return _infinite(name, row.number(0))
    found = ((weights, evaluate([weights.node], row)[0, 0]) for weights in all_weights)
    weights, value = next((weights, value) for weights, value in found if not weights.allows(value))
    remedy = "Correct the value, or mark it as missing to leave the row out."
    if weights.node.op != "column" and any(row[name][0] == 0 for name in columns_in(weights.node)):
        remedy = 'If the data are counts, leave this option out and use the Poisson family: family="poisson".'
    given = f" = {weights.text}" if weights.node.op != "column" else ""
    rule = "finite and not negative" if weights.option == "weights" else "positive and finite"
    return DataError(f"{weights.option}{given} is {value:g} in row {row.number(0)}, but must be {rule}.", remedy)


def refuse_infinity(name: str, values: Floats, first_row: int = 0) -> None:
    if (infinite := np.isinf(values)).any():
        raise _infinite(name, first_row + int(infinite.argmax()) + 1)


def _infinite(name: str, row: int) -> DataError:
    return DataError(
        f"{name.lstrip(HIDDEN)!r} is infinite in row {row}.", "Correct it, or mark it as missing to leave the row out."
    )


def chosen_option(sigma: Any, weights: Any) -> tuple[str, Any]:
    """Whichever of the two options is given, with its value; None if neither is."""
    if sigma is not None and weights is not None:
        remedy = "Use sigma for known standard deviations, or weights for relative ones."
        raise FormulaError("`sigma` and `weights` are both given.", remedy)
    return ("weights", weights) if sigma is None else ("sigma", sigma)

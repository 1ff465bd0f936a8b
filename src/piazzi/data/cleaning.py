"""Choose the rows to fit: drop those with a missing value, and refuse those that cannot be right."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError, FormulaError
from piazzi.formula.equation import bind_data_expression
from piazzi.formula.graph import ONE, Node, apply, column, columns_in, constant
from piazzi.formula.model import HIDDEN
from piazzi.kernels.compile import Floats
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
        return apply("sqrt", self.node) if self.option == "weights" else ONE / self.node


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


def usable_rows(columns: Mapping[str, Floats], all_weights: list[Weights], first_row: int = 0) -> Rows:
    """The rows that have every value and some weight. There may be none."""
    rows = Rows(columns, common_length(columns), first_row)
    if not rows.all_finite():
        complete = np.ones(rows.count, dtype=bool)
        for (name, values), mean in zip(rows.columns().items(), rows.statistics[:, MEAN].tolist(), strict=True):
            if not math.isfinite(mean):
                refuse_infinity(name, values, first_row)
                complete &= values == values
        rows = rows.take(np.flatnonzero(complete))
    for weights in all_weights:
        if weights.node.has_data and rows.count:
            rows = _with_weight(rows, weights)
    return rows


def refuse_infinity(name: str, values: Floats, first_row: int = 0) -> None:
    infinite = np.isinf(values)
    if infinite.any():
        raise DataError(
            f"{name.lstrip(HIDDEN)!r} is infinite in row {first_row + infinite.argmax() + 1}.",
            "Correct it, or mark it as missing to leave the row out.",
        )


def _with_weight(rows: Rows, weights: Weights) -> Rows:
    if weights.node.op == "column" and rows.statistics[rows.names.index(weights.node.name), LOW] > 0:
        return rows
    values = evaluate([weights.node], rows)[0]
    valid = (values >= 0 if weights.option == "weights" else values > 0) & (values < np.inf)
    if valid.all():
        return rows if values.all() else rows.take(np.flatnonzero(values))
    index = int(valid.argmin())
    remedy = "Correct the value, or mark it as missing to leave the row out."
    if weights.node.op != "column" and any(rows[name][index] == 0 for name in columns_in(weights.node)):
        remedy = 'If the data are counts, leave this option out and use the Poisson family: family="poisson".'
    given = f" = {weights.text}" if weights.node.op != "column" else ""
    rule = "finite and not negative" if weights.option == "weights" else "positive and finite"
    raise DataError(
        f"{weights.option}{given} is {values[index]:g} in row {rows.number(index)}, but must be {rule}.",
        remedy,
    )


def chosen_weights(sigma: Any, weights: Any, names: tuple[str, ...], arrays: dict[str, Any]) -> Weights | None:
    """Whichever of the two options is given."""
    if sigma is None:
        return None if weights is None else bind_weights("weights", weights, names, arrays)
    if weights is not None:
        remedy = "Use sigma for known standard deviations, or weights for relative ones."
        raise FormulaError("`sigma` and `weights` are both given.", remedy)
    return bind_weights("sigma", sigma, names, arrays)

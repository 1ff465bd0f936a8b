"""Sums over all the rows, wherever they are kept, of graphs or of small matrix products."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from piazzi.formula.graph import ONE, Node, columns_in
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import gram_matrix, merge_grams
from piazzi.kernels.rows import Rows, Source
from piazzi.kernels.tape import make_tape
from piazzi.model.domain import evaluate_model
from piazzi.model.external import VALUE

T = TypeVar("T")

_PIECE = 1 << 20  # Values held at a time.


def totals(model: Model, source: Source, nodes: Sequence[Node], values: Mapping[str, float]) -> list[float]:
    """The sum of each graph over the rows."""
    gram = source.fold(partial(_against_one, model, (ONE, *nodes), values), merge_grams)
    return gram[0, 0, 1:].tolist()


def _against_one(model: Model, nodes: tuple[Node, ...], values: Mapping[str, float], rows: Rows) -> Floats:
    if model.blackbox is not None and VALUE in columns_in(*nodes):
        rows = rows.with_columns(model.blackbox.linearise(rows.columns(), rows.count, values, (), {}))
    tape = make_tape(nodes, tuple(values), rows.names)
    return gram_matrix(tape, len(nodes), np.array(list(values.values()), dtype=np.float64), rows)


def fold_values(
    model: Model, source: Source, nodes: Sequence[Node], values: Mapping[str, float],
    job: Callable[[Floats, Rows], T], merge: Callable[[T, T], T], free: Sequence[str] = (),
) -> T:  # fmt: skip
    """Merge job(the graphs' values, the rows) over pieces small enough to hold. `free` is as for `evaluate_model`."""
    return source.fold(partial(_by_pieces, model, nodes, values, job, merge, free), merge)


def _by_pieces(
    model: Model, nodes: Sequence[Node], values: Mapping[str, float], job: Callable[[Floats, Rows], T],
    merge: Callable[[T, T], T], free: Sequence[str], rows: Rows,
) -> T:  # fmt: skip
    length = max(_PIECE // len(nodes), 1024)
    if rows.count <= length or model.blackbox is not None:  # A function may depend on seeing all of its rows.
        return job(evaluate_model(model, nodes, rows, values, free), rows)
    pieces = (_stretch(rows, start, min(start + length, rows.count)) for start in range(0, rows.count, length))
    return reduce(merge, (job(evaluate_model(model, nodes, piece, values), piece) for piece in pieces))


def _stretch(rows: Rows, start: int, stop: int) -> Rows:
    numbers = rows.numbers + start if isinstance(rows.numbers, int) else rows.numbers[start:stop]
    return Rows({name: values[start:stop] for name, values in rows.columns().items()}, stop - start, numbers)


def first_row(model: Model, source: Source, condition: Node, shown: Node) -> tuple[int, float] | None:
    """The number of the first row whose data meets the condition, and the value of `shown` there."""
    return fold_values(model, source, (condition, shown), {}, _first_true, _earlier)


def _first_true(values: Floats, rows: Rows) -> tuple[int, float] | None:
    found = np.flatnonzero(values[0])
    return (int(rows.number(found[0])), float(values[1, found[0]])) if len(found) else None


def _earlier(first: T, second: T) -> T:
    return first or second

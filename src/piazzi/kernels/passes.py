"""Passes over rows in memory, on all cores. Chunks and the order of merging are fixed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.operators import sum_error
from piazzi.kernels.compile import Floats
from piazzi.kernels.gram import exact_gram_rows, gram_rows
from piazzi.kernels.instructions import BLOCK
from piazzi.kernels.interpreter import evaluate_rows
from piazzi.kernels.qr import absorb_rows, factor_rows
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import Tape, make_tape
from piazzi.kernels.threads import chunks, in_parallel

ONE_ROW = Rows({}, 1)  # For graphs that hold no data.


def evaluate(nodes: Sequence[Node], rows: Rows = ONE_ROW, values: Mapping[str, float] = {}) -> Floats:
    """The value of each node in each row, (nodes, rows), given the values of the parameters."""
    return evaluate_tape(
        make_tape(tuple(nodes), (*values,), rows.names), np.array([*values.values()], np.float64), rows
    )


def evaluate_tape(tape: Tape, values: Floats, rows: Rows) -> Floats:
    out = np.empty((tape.outputs, rows.count))
    if rows.count <= BLOCK:
        evaluate_rows(tape.code, values, rows.table, 0, rows.count, tape.memory(), out)
        return out

    def work(start: int, stop: int) -> None:
        evaluate_rows(tape.code, values, rows.table, start, stop, tape.memory(), out)

    in_parallel(work, chunks(rows.count, tape.outputs + 3))
    return out


class QrSummary(NamedTuple):
    """What a sweep tells the iterative solvers: R, and the objective."""

    factor: Floats
    cost: float

    def merge(self, other: QrSummary) -> QrSummary:
        factor = self.factor.copy()
        absorb_rows(factor, other.factor.copy())
        return QrSummary(factor, self.cost + other.cost)


def summarise(tape: Tape, width: int, values: Floats, rows: Rows) -> QrSummary:
    """The summary of the tape's first `width` outputs; one further output is summed as the objective."""

    def work(start: int, stop: int) -> QrSummary:
        factor, memory = np.empty((width, width)), tape.memory()
        memory[-1] = 0.0
        return QrSummary(factor, factor_rows(tape.code, rows.table, 0, start, stop, memory, values, factor))

    parts = in_parallel(work, chunks(rows.count, width))
    if len(parts) == 1:
        return parts[0]
    factor = parts[0].factor
    absorb_rows(factor, np.concatenate([part.factor for part in parts[1:]]))
    costs = [part.cost for part in parts]
    return QrSummary(factor, math.fsum(costs) if max(map(abs, costs)) < 1e300 else math.inf)


def gram_matrix(tape: Tape, width: int, values: Floats, rows: Rows) -> Floats:
    """The Gram matrix (2, width, width) of the outputs: in double-double if the tape has low parts too."""
    accumulate = gram_rows if tape.outputs == width else exact_gram_rows

    def work(start: int, stop: int) -> Floats:
        gram = np.zeros((2, width, width))
        accumulate(tape.code, values, rows.table, start, stop, tape.memory(), gram)
        return gram

    if rows.count <= BLOCK:
        return work(0, rows.count)
    return reduce(merge_grams, in_parallel(work, chunks(rows.count, tape.outputs)))


def merge_grams(a: Floats, b: Floats) -> Floats:
    with np.errstate(all="ignore"):
        high, low = a[0] + b[0], a[1] + b[1] + sum_error(a[0], b[0])
        return np.array([high + low, sum_error(high, low)])


def lengths(vectors: Floats) -> Floats:
    """The length of each column. Squares are quicker than hypot, wherever they neither overflow nor vanish."""
    plain: Floats = np.einsum("ij,ij->j", vectors, vectors)
    np.sqrt(plain, out=plain)
    if len(plain) and not (plain.min() > 1e-150 and plain.max() < 1e150):
        unsquarable = (plain < 1e-150) | (plain > 1e150)
        plain[unsquarable] = np.hypot.reduce(vectors[:, unsquarable], axis=0, initial=0.0)
    return plain

"""Passes over all of a problem's rows, wherever they are kept: sums of graphs, and other jobs on their values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import TypeVar

import numpy as np

from piazzi.data.curves import Curves
from piazzi.formula.graph import ONE, Node
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import gram_matrix, merge_grams
from piazzi.kernels.review import evaluate_curves
from piazzi.kernels.rows import Rows
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.tape import make_tape
from piazzi.model.evaluator import Evaluator
from piazzi.model.parameters import Names
from piazzi.model.problem import Problem

T = TypeVar("T")


def totals(problem: Problem, nodes: Sequence[Node], values: Mapping[str, float]) -> Floats:
    """The sum of each graph over the rows."""
    distinct, places = _distinct(*nodes)
    return problem.rows.fold(partial(_against_one, problem.evaluator, distinct, values), merge_grams).take(places)


@lru_cache(maxsize=256)
def _distinct(*nodes: Node) -> tuple[tuple[Node, ...], Integers]:
    places = {node: j for j, node in enumerate(dict.fromkeys((ONE, *nodes)))}
    return tuple(places), np.array([places[node] for node in nodes], np.int64)


def _against_one(evaluator: Evaluator, nodes: tuple[Node, ...], values: Mapping[str, float], rows: Rows) -> Floats:
    rows = evaluator.supplied(nodes, rows, values, {})
    tape = make_tape(nodes, tuple(values), rows.names)
    return gram_matrix(tape, len(nodes), np.array(list(values.values()), dtype=np.float64), rows)


def fold_values(
    problem: Problem, nodes: Sequence[Node], values: Mapping[str, float], job: Callable[[Floats, Rows], T],
    merge: Callable[[T, T], T],
) -> T:  # fmt: skip
    """Merge job(the graphs' values, the rows) over pieces small enough to hold."""
    return problem.rows.fold(partial(_by_pieces, problem.evaluator, nodes, values, job, merge), merge)


def _by_pieces(
    evaluator: Evaluator, nodes: Sequence[Node], values: Mapping[str, float], job: Callable[[Floats, Rows], T],
    merge: Callable[[T, T], T], rows: Rows,
) -> T:  # fmt: skip
    pieces = evaluator.pieces(rows, len(nodes))
    return reduce(merge, (job(evaluator.evaluate(nodes, piece, values), piece) for piece in pieces))


def first_row(problem: Problem, condition: Node, shown: Node) -> tuple[int, float] | None:
    """The number of the first row whose data meets the condition, and the value of `shown` there."""
    return fold_values(problem, (condition, shown), {}, _first_true, earlier)


def _first_true(values: Floats, rows: Rows) -> tuple[int, float] | None:
    found = np.flatnonzero(values[0])
    return (int(rows.number(found[0])), float(values[1, found[0]])) if len(found) else None


def earlier(first: T, second: T) -> T:
    return first or second


def values_at_each(
    evaluator: Evaluator, nodes: Sequence[Node], curves: Curves, which: Integers, slots: Names, points: Floats
) -> Floats:
    """Graphs in the rows of these curves, each at its own point, end to end: (nodes, rows)."""
    if not evaluator.compiled:
        named = (dict(zip(slots, point, strict=True)) for point in points.tolist())
        return np.hstack([evaluator.evaluate(nodes, curves.rows(i), at) for i, at in zip(which, named, strict=True)])
    tape, out = (
        make_tape(tuple(nodes), slots, curves.names),
        np.empty((len(nodes), curves.lengths[which].sum() + WIDTH)),
    )
    evaluate_curves(tape.code, curves.table, curves.spans, which, points, out, tape.memory())
    return out[:, :-WIDTH]

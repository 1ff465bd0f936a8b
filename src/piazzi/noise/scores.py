"""The rows' scores, of which sandwich errors are made."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.kernels.sandwich import weigh_scores
from piazzi.model.evaluator import Evaluator
from piazzi.model.loss import Loss
from piazzi.model.parameters import Names, Values


class Scores(NamedTuple):
    evaluator: Evaluator
    nodes: tuple[Node, ...]  # The weighted Jacobian and residual.
    values: Values
    root: Floats

    def parts(self, rows: Rows) -> Iterator[Floats]:
        """The values of the nodes, a stretch of rows at a time."""
        for piece in self.evaluator.pieces(rows, len(self.nodes)):
            yield self.evaluator.evaluate(self.nodes, piece, self.values)

    def of(self, values: Floats) -> Floats:
        """(rank, rows)."""
        weigh_scores(design := self.root.T.dot(values[:-1]), values, False)
        return design


@lru_cache(maxsize=256)
def score_nodes(loss: Loss, free: Names) -> tuple[Node, ...]:
    return (*jacobian_of(loss.curve, free, loss.weight), loss.weight * loss.residual)

"""The length of each row's gradient in the metric of the covariance, which gives both bands and leverage."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import gradient, jacobian_of
from piazzi.formula.graph import ONE, Node, parameter, parameters_in, rewrite
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import lengths
from piazzi.kernels.projection import projected_lengths
from piazzi.kernels.rows import Rows
from piazzi.kernels.simd import WIDTH
from piazzi.model.choices import MANY, Choice, without_choices
from piazzi.solve.optimum import Coordinates

_SMALL_ROOT = 100  # Entries. With more, a matrix product by BLAS is quicker.


class Gradients(NamedTuple):
    """A graph for each free parameter; or, in a large joint fit, one for all the copies of a parameter."""

    nodes: tuple[Node, ...]
    root: Floats
    shared: tuple[int, ...] = ()  # The row of `root` for each of the first graphs.
    copies: tuple[tuple[Choice, Integers], ...] = ()  # For each of the rest, that of each leaf; -1 if it is held.

    def lengths(self, values: Floats, rows: Rows) -> Floats:
        """|rootᵀ·gradient| in these rows, from the values of `nodes` in them."""
        if not self.copies:
            if self.root.size <= _SMALL_ROOT and rows.count >= WIDTH:
                out = np.empty(rows.count)
                if projected_lengths(np.array(self.root, order="C"), np.ascontiguousarray(values), out):
                    return out
            return lengths(self.root.T @ values)
        from scipy import sparse

        own = (places[choice.leaves(rows)] for choice, places in self.copies)
        places = np.array([*(np.full(rows.count, place) for place in self.shared), *own])
        free = places >= 0
        design = sparse.csr_array((values[free], (free.nonzero()[1], places[free])), (rows.count, self.root.shape[0]))
        return sparse.linalg.norm(design @ self.root, axis=1)


def gradients_of(at: Coordinates, weight: Node = ONE) -> Gradients:
    """Of the curve, times this weight."""
    (curve,), choices = without_choices((at.curve,)) if len(at.free) >= MANY else ((at.curve,), ())
    if not choices:
        return Gradients(jacobian_of(curve, at.free, weight), at.root)
    from scipy import sparse

    place = {name: j for j, name in enumerate(at.free)}
    shared, trees = [name for name in parameters_in(curve) if name in place], {c.column: c.tree for c in choices}
    slopes = rewrite(gradient(curve, [*map(parameter, shared), *trees]), lambda node: trees.get(node, node))
    copies = tuple((choice, np.array([place.get(name, -1) for name in choice.names])) for choice in choices)
    nodes = tuple(weight * slope for slope in slopes)
    return Gradients(nodes, sparse.csr_array(at.root), tuple(place[name] for name in shared), copies)

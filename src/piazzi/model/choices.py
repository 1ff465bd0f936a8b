"""Look up each row's copy of a parameter in a joint fit, where the tape would work through every group's.

A choice is what `Groups.choose` builds: a tree of `where(column < constant, ..., ...)` with parameters for leaves.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import Node, column, rewrite, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows

MANY = 64  # Leaves. The tape is quicker with fewer.


class Choice(NamedTuple):
    """A tree, with an entry for each of its nodes. The root is last, and a leaf leads to itself."""

    tree: Node
    column: Node  # Stands for it in the graphs.
    names: list[str]  # Of each leaf's parameter; empty for a fork.
    tested: tuple[str, ...]  # The columns that forks look at.
    tests: Integers  # Which of them.
    limits: Floats
    branches: Integers  # (nodes, 2): below the limit, and otherwise.

    def leaves(self, rows: Rows) -> Integers:
        """The node that each row ends at."""
        data, each = np.array([rows[name] for name in self.tested]), np.arange(rows.count)
        at, before = np.full(rows.count, len(self.names) - 1), np.full(rows.count, -1)
        while (at != before).any():
            below = data[self.tests[at], each] < self.limits[at]
            at, before = self.branches[at, 1 - below], at
        return at

    def values(self, rows: Rows, values: Mapping[str, float]) -> Floats:
        return np.array([values.get(name, 0.0) for name in self.names])[self.leaves(rows)]


@lru_cache(maxsize=32)
def without_choices(nodes: tuple[Node, ...]) -> tuple[tuple[Node, ...], tuple[Choice, ...]]:
    """The graphs with a column in place of each large choice, and those choices."""
    order, sizes = walk(nodes), {}
    for node in order:
        if node.op == "parameter":
            sizes[node] = 1
        elif node.op == "where" and _is_fork(node.args[0]) and node.args[1] in sizes and node.args[2] in sizes:
            sizes[node] = sizes[node.args[1]] + sizes[node.args[2]]
    used = [*nodes, *(argument for node in order if node not in sizes for argument in node.args)]
    trees = dict.fromkeys(node for node in used if sizes.get(node, 0) >= MANY)
    choices = {tree: _choice(tree, column(f"{HIDDEN}choice {k}")) for k, tree in enumerate(trees)}
    columns = {tree: choice.column for tree, choice in choices.items()}
    return tuple(rewrite(nodes, lambda node: columns.get(node, node))), tuple(choices.values())


def _is_fork(test: Node) -> bool:
    return test.op == "lt" and (test.args[0].op, test.args[1].op) == ("column", "constant")


def _choice(tree: Node, stand_in: Node) -> Choice:
    order = [node for node in walk([tree]) if node.has_parameters]
    place, forks = {node: k for k, node in enumerate(order)}, [node for node in order if node.args]
    tested = tuple(dict.fromkeys(node.args[0].args[0].name for node in forks))
    tests, limits, branches = np.zeros(len(order), np.int64), np.zeros(len(order)), np.c_[: len(order), : len(order)]
    at = [place[node] for node in forks]
    tests[at] = [tested.index(node.args[0].args[0].name) for node in forks]
    limits[at] = [node.args[0].args[1].value for node in forks]
    branches[at] = [(place[node.args[1]], place[node.args[2]]) for node in forks]
    return Choice(tree, stand_in, [node.name for node in order], tested, tests, limits, branches)

"""The groups of a joint fit, and the graph that picks each row's copy of a parameter."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from piazzi.formula.graph import ZERO, Node, apply, column, constant, parameter, substitute
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows


def alike_rows(table: Floats) -> tuple[Floats, list[Integers]]:
    """The distinct rows of a table, in sorted order, and the indices of those that equal each."""
    kinds, owner = np.unique(table, axis=0, return_inverse=True)
    return kinds, np.split(np.argsort(owner.ravel(), kind="stable"), np.bincount(owner.ravel()).cumsum()[:-1])


@dataclass(frozen=True)
class Groups:
    """The combinations of levels that occur, in sorted order."""

    columns: tuple[str, ...]
    codes: Floats  # (groups, columns), as the rows hold them.
    labels: list[str]

    def name(self, base: str, group: int) -> str:
        return f"{base}[{self.labels[group]}]"

    def split(self, rows: Rows) -> Iterator[tuple[int, Integers]]:
        """Each group that has some of these rows, with their indices."""
        keys, members = alike_rows(np.column_stack([rows[name] for name in self.columns]))
        for key, index in zip(map(tuple, keys.tolist()), members, strict=False):
            if key in self._numbers:
                yield self._numbers[key], index

    @cached_property
    def _numbers(self) -> dict[tuple[float, ...], int]:
        return {tuple(codes): g for g, codes in enumerate(self.codes.tolist())}

    def choose(self, leaves: Sequence[Node], first: int = 0) -> Node:
        """The leaf of each row's group, by bisection: evaluating it is exact, and its derivatives stay short."""
        if len(leaves) == 1:
            return leaves[0]
        codes = self.codes[first : first + len(leaves)]
        k = int((codes[0] != codes[-1]).argmax())
        half = int(np.searchsorted(codes[:, k], codes[len(codes) // 2, k])) or int((codes[:, k] == codes[0, k]).sum())
        below = apply("lt", column(self.columns[k]), float(codes[half, k]))
        return apply("where", below, self.choose(leaves[:half], first), self.choose(leaves[half:], first + half))

    def guard(self) -> Node:
        """NaN for a combination of known levels that no group has, and otherwise 0."""
        if math.prod(len(set(codes)) for codes in self.codes.T.tolist()) == len(self.codes):
            return ZERO
        misses = [
            sum((apply("ne", column(name), code) for name, code in zip(self.columns, codes, strict=True)), ZERO)
            for codes in self.codes.tolist()
        ]
        return apply("where", self.choose(misses), constant(math.nan), ZERO)

    def expand(self, curve: Node, own: Sequence[str]) -> Node:
        """The curve with each of its `own` parameters taken from the row's group."""
        each = range(len(self.labels))
        choices = {parameter(name): self.choose([parameter(self.name(name, g)) for g in each]) for name in own}
        # With nothing to choose, an evaluator still needs the groups: a tangent of zero makes them predictors.
        needed = () if own else (apply("tangent", ZERO, column(name)) for name in self.columns)
        return sum(needed, substitute(curve, choices) + self.guard())

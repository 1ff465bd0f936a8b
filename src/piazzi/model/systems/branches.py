"""Which root of an implicit response is meant: the one that the data follows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.formula.system import Root, System, variables_in
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.groups import Groups

_ANCHORS = 256


class Branch(NamedTuple):
    """Some points near the curve. Where a row has no reading, the nearest of them says where to look."""

    response: str
    predictors: tuple[str, ...]
    places: Floats  # (points, predictors)
    values: Floats

    def guesses(self, rows: Rows, observed: bool) -> Floats:
        if observed:
            return rows[self.response]
        if not self.predictors:
            return np.full(rows.count, np.median(self.values))
        from scipy.spatial import KDTree

        # Ranks put predictors of any units, and of many decades, on one scale.
        marks = np.sort(self.places, axis=0).T
        ranks = np.arange(float(len(self.places)))
        own, new = (
            np.column_stack([np.interp(values, mark, ranks) for values, mark in zip(table, marks, strict=True)])
            for table in (self.places.T, [np.nan_to_num(rows[name]) for name in self.predictors])
        )
        return self.values[KDTree(own).query(new)[1]]


def branch_of(root: Root, system: System, record: Rows | None, groups: Groups | None) -> Branch:
    assert record is not None
    leaves = variables_in(system.linked(root.value))
    names = (*(leaf.name for leaf in leaves if leaf.op == "column"), *(groups.columns if groups else ()))
    table = np.column_stack([record[name] for name in (root.name, *dict.fromkeys(names))])
    table = table[np.isfinite(table).all(axis=1)]
    table = table[:: -(-len(table) // _ANCHORS) or 1]
    return Branch(root.name, tuple(dict.fromkeys(names)), table[:, 1:], table[:, 0])

"""Which root of an implicit equation is meant: the one that the data follows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.formula.system import Root, System, variables_in
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.groups import Groups
from piazzi.model.systems.methods import GUESS, SCATTER

_ANCHORS = 256


class Branch(NamedTuple):
    """Some points near the curve. Where a row has no reading, the nearest of them says where to look."""

    response: str
    predictors: tuple[str, ...]
    places: Floats  # (points, predictors)
    values: Floats

    def guesses(self, root: Root, system: System, rows: Rows, observed: bool) -> dict[str, Floats]:
        """The columns that `root_method` reads."""
        guesses = {GUESS: self._guess(root, system, rows, observed)}
        if not root.observed:
            steps = np.abs(np.diff(self.values[np.lexsort([np.arange(len(self.values)), *self.places.T])]))
            guesses[SCATTER] = np.full(rows.count, 5 * np.median(steps) if len(steps) else 0.0)
        return guesses

    def _guess(self, root: Root, system: System, rows: Rows, observed: bool) -> Floats:
        found = _readings(root, system, rows) if observed else self._nearest(rows)
        if observed and not np.isfinite(found).all():
            found = np.where(np.isfinite(found), found, self._nearest(rows))
        if not root.is_trivial:
            return found
        # Where the branch meets 0, noise gives a reading either sign. That is no vote for the mirror branch.
        furthest = self.values[np.abs(self.values).argmax()]
        if furthest == 0 or (self.values / furthest).min() < -0.5:
            return found
        return furthest * np.maximum(found / furthest, 0.05)

    def _nearest(self, rows: Rows) -> Floats:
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


def _readings(root: Root, system: System, rows: Rows) -> Floats:
    guide = system.guides[root.value]
    return rows[guide.name] if guide.op == "column" else evaluate([guide], rows)[0]


def branch_of(root: Root, system: System, record: Rows | None, groups: Groups | None) -> Branch:
    assert record is not None
    leaves = variables_in(system.linked(root.value))
    names = (*(leaf.name for leaf in leaves if leaf.op == "column"), *(groups.columns if groups else ()))
    table = np.column_stack([_readings(root, system, record), *(record[name] for name in dict.fromkeys(names))])
    table = table[np.isfinite(table).all(axis=1)]
    table = table[:: -(-len(table) // _ANCHORS) or 1]
    return Branch(root.name, tuple(dict.fromkeys(names)), table[:, 1:], table[:, 0])

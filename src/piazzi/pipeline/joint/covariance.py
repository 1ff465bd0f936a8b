"""The coordinates of a joint optimum, from each group's factor.

With R = [T S; 0 U] for [own | shared], R⁻¹ = [T⁻¹, -T⁻¹·S·U⁻¹; 0, U⁻¹]. So a root of the covariance
has a small block for each group, and a few columns that all groups share.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from piazzi.formula.graph import Node
from piazzi.formula.model import MOST_PARAMETERS
from piazzi.kernels.compile import Floats
from piazzi.model.centring import Centring
from piazzi.pipeline.batch.fitting import shifted
from piazzi.pipeline.joint.problem import Joint
from piazzi.pipeline.joint.schur import Schur
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Minimum
from piazzi.solve.solution import Coordinates, Finding


class _JointCoordinates(Coordinates):
    def undetermined(self) -> tuple[str, ...]:
        if self.null is None or self.null_error is None:
            return ()
        return tuple(self.free[j] for j in np.flatnonzero((abs(self.null) > self.null_error).sum(axis=1)))


class JointCovariance:
    """Each group's block has rows [own | shared], and a column for each direction: its own, then the shared ones."""

    def __init__(self, joint: Joint, groups: Schur, minimum: Minimum) -> None:
        self.joint, self.groups = joint, groups
        count, q, s = len(joint.curves), groups.q, groups.s
        points = groups.at(minimum.values, keep=True)[0]
        factors, layout = groups.factors(points), groups.inner.layout
        self.names = [[joint.groups.name(name, g) for name in layout.free] + list(joint.shared) for g in range(count)]
        self.blocks, self.null_errors = np.zeros((2, count, q + s, q + s))
        self.moving, self.known, self.open = np.zeros((3, count, q + s), dtype=bool)
        self.findings: list[Finding] = []

        if s:
            factor = groups.eliminate(points, factors)[0]
            factor[:, ~minimum.factor.any(axis=0)] = 0.0  # Found to have no effect.
            at, _, findings = covariance_at(groups.profile(), minimum._replace(factor=factor))
            self._enter(slice(None), q, joint.shared, at, findings)
        for g, names in enumerate(self.names):
            own, factor = tuple(names[:q]), np.zeros((q + 1, q + 1))
            factor[:q, :q] = factors[g, :q, :q]
            jumps = tuple(joint.groups.name(name, g) for name in layout.jumps)
            objective = groups.inner._replace(
                layout=layout._replace(slots=own, free=own, jumps=jumps), box=groups.boxes[g, None]
            )
            at, _, findings = covariance_at(objective, Minimum(points[g, :q], 0.0, True, factor, ()))
            self._enter(g, 0, own, at, findings)

        roots, links = self.blocks[:, :q, :q] * self.known[:, None, :q], factors[:, :q, q : q + s]
        self.blocks[:, :q, q:] = -roots @ (factors[:, :q, :q] @ roots).mT @ links @ self.blocks[0, q:, q:]
        reach = np.hypot.reduce(factors[:, :, q : q + s], axis=1) @ self.null_errors[0, q:, q:]
        self.null_errors[:, :q, q:] = np.hypot.reduce(roots, axis=2)[:, :, None] * reach[:, None]

    def _enter(
        self, g: int | slice, first: int, names: tuple[str, ...], at: Coordinates, findings: tuple[Finding, ...]
    ) -> None:
        rows, rank = [first + names.index(name) for name in at.free], first + at.root.shape[1]
        self.moving[g, rows], self.known[g, first:rank] = True, True
        self.blocks[g, rows, first:rank] = at.root
        if at.null is not None:
            columns = slice(rank, rank + at.null.shape[1])
            self.blocks[g, rows, columns], self.null_errors[g, rows, columns], self.open[g, columns] = (
                at.null,
                at.null_error,
                True,
            )
        self.findings += [f for f in findings if f.names[0] not in self.joint.whole.settings.fixed]

    @property
    def pinned(self) -> tuple[str, ...]:
        return tuple(finding.names[0] for finding in self.findings)

    def coordinates(self, curve: Node, hidden: Mapping[str, float], centred: Centring | None = None) -> Coordinates:
        """As they were fitted; or, given the centring, in the user's parameters."""
        width = self.blocks.shape[1]
        values, blocks, null_errors = self.groups.points[:, :width, None].copy(), self.blocks.copy(), self.null_errors
        if centred is not None:
            centres: list[Any] = [hidden[name] for name in centred.centres]
            values, blocks = shifted(centred, values, centres), shifted(centred, blocks, centres)
            null_errors, hidden = np.abs(centred.transform(np.array(centres))) @ null_errors, {}
        named = {
            n: v
            for names, row in zip(self.names, values[:, :, 0].tolist(), strict=True)
            for n, v in zip(names, row, strict=True)
        }
        rows = self._once(self.moving)
        free = tuple(self.names[g][j] for g, j in zip(*np.nonzero(rows), strict=True))
        norms = np.hypot.reduce(blocks * self.known[:, None], axis=2)[rows].tolist()
        found = {**named, **self.joint.whole.settings.fixed, **hidden}
        at = _JointCoordinates(curve, found, free, self._matrix(blocks, self.known), norms)
        if not self.open.any():
            return at
        return at._replace(null=self._matrix(blocks, self.open), null_error=self._matrix(null_errors, self.open))

    def _once(self, marks: np.ndarray) -> np.ndarray:
        """The marks, with those of the shared parameters left to the first group."""
        marks = marks.copy()
        marks[1:, self.groups.q :] = False
        return marks

    def _matrix(self, blocks: Floats, columns: np.ndarray) -> Floats:
        """The blocks' marked columns as one matrix, with a row for each parameter that moves."""
        rows, once, q = self._once(self.moving), self._once(columns), self.groups.q
        row_of, column_of = (marks.cumsum().reshape(marks.shape) - 1 for marks in (rows, once))
        column_of[:, q:] = column_of[0, q:]
        g, j, k = np.nonzero(rows[:, :, None] & columns[:, None] & (blocks != 0))
        places, shape = (row_of[g, j], column_of[g, k]), (int(rows.sum()), int(once.sum()))
        if shape[0] > MOST_PARAMETERS:
            from piazzi.solve.sparse import SparseRoot

            return SparseRoot((blocks[g, j, k], places), shape)
        matrix = np.zeros(shape)
        matrix[places] = blocks[g, j, k]
        return matrix

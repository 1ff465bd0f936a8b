"""The coordinates of a joint optimum, from each group's factor.

With R = [T S; 0 U] for [own | shared], R⁻¹ = [T⁻¹, -T⁻¹·S·U⁻¹; 0, U⁻¹]. So a root of the covariance
has a small block for each group, and a few columns that all groups share.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from piazzi.formula.calculus import linear_parameters
from piazzi.formula.graph import Node
from piazzi.formula.model import MOST_PARAMETERS
from piazzi.kernels.compile import Floats
from piazzi.model.centring import Centring
from piazzi.pipeline.joint.problem import Joint
from piazzi.pipeline.joint.schur import Schur
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Minimum
from piazzi.solve.optimum import Coordinates, Finding, Optimum

_SWAMPED = 1e4  # An error so many times the estimate, and all owed to the shared parameters, marks a runaway.


class _JointCoordinates(Coordinates):
    def undetermined(self) -> tuple[str, ...]:
        if self.null is None or self.null_error is None:
            return ()
        return tuple(self.free[j] for j in np.flatnonzero((abs(self.null) > self.null_error).sum(axis=1)))


class JointCovariance:
    """Each group's block has rows [own | shared], and a column for each direction: its own, then the shared ones."""

    def __init__(self, joint: Joint, groups: Schur, minimum: Minimum) -> None:
        self.joint, self.groups, self.history = joint, groups, minimum.history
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
            self._enter(slice(None), q, joint.shared, covariance_at(groups.reduced(), minimum._replace(factor=factor)))
        inverses, regular = groups.own_roots(points, factors)
        self.blocks[regular, :q, :q], self.moving[regular, :q], self.known[regular, :q] = inverses[regular], True, True
        for g in np.flatnonzero(~regular).tolist():
            own, factor = tuple(self.names[g][:q]), np.zeros((q + 1, q + 1))
            factor[:q, :q] = factors[g, :q, :q]
            jumps = tuple(joint.groups.name(name, g) for name in layout.jumps)
            objective = replace(
                groups.inner, layout=layout._replace(slots=own, free=own, jumps=jumps), box=groups.boxes[g, None]
            )
            self._enter(g, 0, own, covariance_at(objective, Minimum(points[g, :q], 0.0, True, factor, ())))

        roots, links = self.blocks[:, :q, :q] * self.known[:, None, :q], factors[:, :q, q : q + s]
        self.blocks[:, :q, q:] = -roots @ (factors[:, :q, :q] @ roots).mT @ links @ self.blocks[0, q:, q:]
        reach = np.hypot.reduce(factors[:, :, q : q + s], axis=1) @ self.null_errors[0, q:, q:]
        self.null_errors[:, :q, q:] = np.hypot.reduce(roots, axis=2)[:, :, None] * reach[:, None]
        effects = np.hypot.reduce(factors[:, :, q : q + s], axis=1)[:, :, None]
        self.null_errors[:, q:, :q] = groups.inner.evaluator.rank_tolerance / np.where(effects > 0, effects, math.inf)
        counted, ranks = groups.counted | dict.fromkeys(groups.lost, q), q - self.open[:, :q].sum(axis=1)
        self.runaways = int(sum(max(number - ranks[g], 0) for g, number in counted.items()))

        # A slope runs away with a shared midpoint that nears a point, and only their product is determined.
        self.nulls = self.blocks.copy()
        alone = np.hypot.reduce(roots, axis=2)
        through = np.hypot.reduce(self.blocks[:, :q, q:] * self.known[:, None, q:], axis=2, initial=0.0)
        deviation = math.sqrt(abs(minimum.cost) / joint.pooled.rows.count)
        swamped = deviation * through > _SWAMPED * (deviation * alone + np.abs(points[:, :q]))
        swamped[:, [*map(layout.free.index, linear_parameters(joint.pooled.model.curve, layout.free))]] = False
        self.swamped = swamped

    def _enter(self, g: int | slice, first: int, names: tuple[str, ...], optimum: Optimum) -> None:
        at = optimum.working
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
        self.findings += [f for f in optimum.findings if f.names[0] not in self.joint.whole.parameters.fixed]

    def optimum(self, centres: Mapping[str, float], centring: Centring | None = None) -> Optimum:
        """`centring` is that of the model that was fitted, if it had one."""
        joint = self.joint
        user = working = self._coordinates(joint.whole.model.curve, centres, centring)
        if centring is not None:
            working = self._coordinates(joint.groups.expand(centring.curve, joint.own), centres)
        if self.swamped.any():  # They have no estimate, though the fitted curve is determined.
            for g, j in np.argwhere(self.swamped).tolist():
                k, axis = self.open[g].argmin(), np.arange(self.blocks.shape[1]) == j
                self.nulls[g, :, k], self.null_errors[g, :, k], self.open[g, k] = axis, 0.0, True
            user = self._coordinates(joint.whole.model.curve, centres)
        pinned = tuple(finding.names[0] for finding in self.findings)
        cost = float(self.groups.costs.sum())
        return Optimum(user, working, cost, self.history, pinned, tuple(self.findings), runaways=self.runaways)

    def _coordinates(self, curve: Node, hidden: Mapping[str, float], centring: Centring | None = None) -> Coordinates:
        """As they were fitted; or, given the centring, in the user's parameters."""
        width = self.blocks.shape[1]
        values, blocks, nulls = self.groups.points[:, :width, None], self.blocks, self.nulls
        null_errors = self.null_errors
        if centring is not None:
            centres: list[Any] = [hidden[name] for name in centring.centres]
            values, blocks, nulls = (
                centring.to_user(part.swapaxes(0, 1), centres).swapaxes(0, 1) for part in (values, blocks, nulls)
            )
            null_errors, hidden = np.abs(centring.matrix(np.array(centres))) @ null_errors, {}
        named = {
            n: v
            for names, row in zip(self.names, values[:, :, 0].tolist(), strict=True)
            for n, v in zip(names, row, strict=True)
        }
        rows = self._once(self.moving)
        free = tuple(self.names[g][j] for g, j in np.argwhere(rows).tolist())
        norms = np.hypot.reduce(blocks * self.known[:, None], axis=2)[rows].tolist()
        found = {**named, **self.joint.whole.parameters.fixed, **hidden}
        at = _JointCoordinates(curve, found, free, self._matrix(blocks, self.known), norms)
        if not self.open.any():
            return at
        return at._replace(null=self._matrix(nulls, self.open), null_error=self._matrix(null_errors, self.open))

    def _once(self, marks: np.ndarray) -> np.ndarray:
        """The marks, with those of the shared parameters left to the first group."""
        marks = marks.copy()
        marks[1:, self.groups.q :] = False
        return marks

    def _matrix(self, blocks: Floats, columns: np.ndarray) -> Floats:
        """The blocks' marked columns as one matrix, with a row for each parameter that moves."""
        rows, once, q = self._once(self.moving), self._once(columns), self.groups.q
        row_of, column_of = (marks.cumsum().reshape(marks.shape) - 1 for marks in (rows, once))
        row_of[:, q:], column_of[:, q:] = row_of[0, q:], column_of[0, q:]
        marked = (rows[:, :, None] & columns[:, None]) | (self.moving[:, :, None] & once[:, None])
        g, j, k = np.nonzero(marked & (blocks != 0))
        places, shape = (row_of[g, j], column_of[g, k]), (int(rows.sum()), int(once.sum()))
        if shape[0] > MOST_PARAMETERS:
            from piazzi.solve.sparse import SparseRoot

            return SparseRoot((blocks[g, j, k], places), shape)
        matrix = np.zeros(shape)
        matrix[places] = blocks[g, j, k]
        return matrix

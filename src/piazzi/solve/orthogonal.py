"""Misfits of rows whose predictors may move, and the Gauss-Newton step in both parameters and moves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, Node, column
from piazzi.formula.model import HIDDEN
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.problem import Problem
from piazzi.solve.centred import by_name, evaluate_at, jacobian_of, limits_of, rows_in_memory

_EFFECTIVE = HIDDEN + "effective sigma"


class Position(NamedTuple):
    point: Floats  # The free parameters.
    shifts: Floats  # z, (predictors with errors, rows).


class Step(NamedTuple):
    chi_squared: float  # Where it begins.
    end: Position
    size: float  # In standard errors.


class Distances:
    """The misfit (curve - left)/σ of each row once its predictors are moved, and its derivatives."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows, self.names = problem, rows_in_memory(problem), tuple(problem.x_sigmas)
        norms = evaluate([problem.root_weight, *(s.node for s in problem.x_sigmas.values())], self.rows)
        self.weight, self.sigmas = norms[0], norms[1:]
        self.observed = np.array([self.rows[name] for name in self.names])
        self.gap = problem.model.curve - problem.model.left
        self.by_parameter = jacobian_of(self.gap, problem.free, ONE)
        self.by_predictor = gradient(self.gap, [column(name) for name in self.names])
        self.limits = limits_of(problem)

    def moved(self, shifts: Floats) -> Problem:
        columns = dict(zip(self.names, self.observed + self.sigmas * shifts, strict=True))
        return self.problem._replace(rows=self.rows.with_columns(columns))

    def _weighted(self, at: Position, nodes: Sequence[Node], jacobian: bool = False) -> Floats:
        return self.weight * evaluate_at(self.moved(at.shifts), nodes, by_name(self.problem, at.point), jacobian)

    def misfits(self, at: Position) -> Floats:
        return self._unrounded(at, self._weighted(at, [self.gap])[0])

    def _unrounded(self, at: Position, misfits: Floats) -> Floats:
        """x + σx·z is rounded, which matters where x is far from zero."""
        lost = at.shifts - ((self.observed + self.sigmas * at.shifts) - self.observed) / self.sigmas
        if np.abs(lost).max() > 1e-12 and self.problem.model.blackbox is None:
            misfits += (self.slopes_in_x(at) * lost).sum(axis=0)
        return misfits

    def slopes(self, at: Position) -> Floats:
        return self._weighted(at, self.by_parameter, jacobian=True)

    def slopes_in_x(self, at: Position) -> Floats:
        if self.problem.model.blackbox is None:
            return _or_flat(self.sigmas * self._weighted(at, self.by_predictor))
        ends = [
            [self.misfits(Position(at.point, at.shifts + way * nudge)) for way in (1, -1)]
            for nudge in 1e-3 * np.eye(len(self.names))[:, :, None]
        ]
        return _or_flat(np.array([(above - below) / 2e-3 for above, below in ends]))

    def expansion(self, at: Position) -> tuple[Floats, Floats, Floats]:
        """`misfits`, `slopes` and `slopes_in_x`, in one pass where the model allows."""
        if self.problem.model.blackbox is not None:
            return self.misfits(at), self.slopes(at), self.slopes_in_x(at)
        outputs, split = self._weighted(at, [self.gap, *self.by_parameter, *self.by_predictor]), 1 + len(at.point)
        return self._unrounded(at, outputs[0]), outputs[1:split], _or_flat(self.sigmas * outputs[split:])

    def gauss_newton(self, at: Position) -> Step:
        """Parameters at a bound stay there."""
        (misfits, slopes, across), limits = self.expansion(at), self.limits
        total = float(misfits @ misfits + np.vdot(at.shifts, at.shifts))
        total = total if math.isfinite(total) else math.inf
        roots = 1 / np.sqrt(1 + (across * across).sum(axis=0))
        residuals = roots * ((across * at.shifts).sum(axis=0) - misfits)
        design = roots * slopes * self.inside(at)[:, None]
        if not (np.isfinite(design).all() and np.isfinite(residuals).all()):
            return Step(total, at, math.inf)
        units = 1 / (np.abs(design).max(axis=1) + 1e-300)
        step = units * np.linalg.lstsq(design.T * units, residuals, rcond=1e-12)[0]
        change = step @ design
        shifts = across * roots * (residuals - change)
        size = math.sqrt(change @ change + np.vdot(moves := shifts - at.shifts, moves))
        return Step(total, Position((at.point + step).clip(*limits), shifts), size)

    def inside(self, at: Position) -> np.ndarray:
        return (self.limits[0] < at.point) & (at.point < self.limits[1])

    def linearised(self, at: Position) -> Problem:
        """The least-squares problem with the same curvature."""
        moved, sigma = self.moved(at.shifts), np.sqrt(1 + (self.slopes_in_x(at) ** 2).sum(axis=0)) / self.weight
        rows: Rows = rows_in_memory(moved).with_columns({_EFFECTIVE: sigma})
        return moved._replace(rows=rows, weights=Weights("sigma", column(_EFFECTIVE), ""), x_sigmas={})


def _or_flat(slopes: Floats) -> Floats:
    """At the edge of the domain, such as √x at 0, x stays."""
    return np.where(np.isfinite(slopes), slopes, 0.0)

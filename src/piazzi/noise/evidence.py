"""What a noise model is shown of fitted curves. Each figure has an entry per curve, so one fit is a batch of one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, AbsentRows, Rows
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.model.sums import totals
from piazzi.solve.optimum import Coordinates, Finding


class Fitted(Protocol):
    """Graphs of the data and the parameters, evaluated at each curve's own optimum."""

    def totals(self, nodes: Sequence[Node], hidden: Mapping[str, Floats] = {}) -> Floats:
        """The sum of each graph over all the rows, (nodes, curves). `hidden` gives further parameters."""

    def sampled(self, nodes: Sequence[Node], consecutive: bool = False) -> Floats | None:
        """Each graph in up to SAMPLE rows, (nodes, curves, rows). None if the rows were not kept."""


class OneFit(NamedTuple):
    problem: Problem
    values: Values

    def totals(self, nodes: Sequence[Node], hidden: Mapping[str, Floats] = {}) -> Floats:
        values = self.values | {name: value.item() for name, value in hidden.items()} if hidden else self.values
        return totals(self.problem, nodes, values)[:, None]

    def sampled(self, nodes: Sequence[Node], consecutive: bool = False) -> Floats | None:
        rows = self.inspected(consecutive)
        return None if rows is None else self.problem.evaluator.evaluate(nodes, rows, self.values)[:, None]

    def inspected(self, consecutive: bool = False) -> Rows | None:
        if isinstance(rows := self.problem.rows, AbsentRows):
            return rows.specimens and rows.specimens[consecutive]
        return rows.head if consecutive else rows.sample(SAMPLE)


class Allowance(NamedTuple):
    """What a fit's standard errors allow for already, and which options could make them allow for more."""

    errors: str | None = None
    lags: int | None = None
    cluster: str | None = None
    correlated: bool = False
    offers: Names = ()  # Of "errors" and "correlation".


class Evidence(NamedTuple):
    problem: Problem
    fitted: Fitted
    curve: Node  # The right side, in the parameters that `fitted` has values of.
    free: Names
    nobs: Floats
    dof: Floats
    cost: Floats  # The RSS or the deviance.
    roots: tuple[Floats, Floats] | None = None  # Of the covariance: in `free`, and in the user's parameters.
    figures: Mapping[str, float] = {}  # Those of one fit's solution.
    allowance: Allowance = Allowance()

    @property
    def unknowns(self) -> float:
        """The parameters that each curve pays for."""
        return float(self.nobs[0] - self.dof[0])

    def for_user(self, changes: Floats) -> Floats:
        """From changes in `free`, (curves, free, any), to those in the parameters that are reported."""
        if self.roots is None or self.roots[0] is self.roots[1] or len(self.roots[0]) != changes.shape[1]:
            return changes
        units = np.nan_to_num(1 / np.hypot.reduce(self.roots[0], axis=1, keepdims=True), posinf=0.0)
        return self.roots[1] @ np.linalg.pinv(np.nan_to_num(self.roots[0]) * units) @ (changes * units)


def evidence_of(problem: Problem, at: Coordinates, count: float, dof: float, cost: float) -> Evidence:
    return Evidence(problem, OneFit(problem, at.values), at.curve, at.free, *np.array([[count], [dof], [cost]]))


class Check(NamedTuple):
    """A test, and the curves that fail it. The finding's message has the figures of the first curve."""

    failed: np.ndarray
    finding: Finding


def failures(checks: Iterable[Check]) -> tuple[Finding, ...]:
    """The findings of one fit."""
    return tuple(finding for failed, finding in checks if np.count_nonzero(failed) == failed.size)


class Scatter(NamedTuple):
    """The variance of a row of unit weight, for each curve. NaN where only a single fit can say why there is none."""

    dispersion: Floats
    estimated: np.ndarray
    checks: tuple[Check, ...] = ()

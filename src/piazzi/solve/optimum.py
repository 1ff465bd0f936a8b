"""What a solver returns: an optimum with its curvature, before a noise model gives it a scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np

from piazzi.console import legible
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import Names, Values


class Finding(NamedTuple):
    """Something that a reader must know before trusting the estimates."""

    code: str  #: Its kind, such as "at_bound", for programs to test.
    message: str  #: What was found, and what to do.
    names: tuple[str, ...] = ()  #: The parameters or groups that it concerns.

    def __repr__(self) -> str:
        return legible(f"Finding(code={self.code!r}, message={self.message!r}, names={self.names!r})")


class Coordinates(NamedTuple):
    """The optimum and its uncertainty, in one set of parameters."""

    curve: Node  # The right side.
    values: dict[str, float]  # All that `curve` needs; finite even where the data does not determine them.
    free: tuple[str, ...]  # Those that were estimated, and are neither at a bound nor at a step.
    root: Floats  # (free, rank): their covariance is scale²·root·rootᵀ.
    norms: Sequence[float]  # The norms of root's rows.
    null: Floats | None = None  # (free, free - rank): the directions that the data does not determine.
    null_error: Floats | None = None  # The rounding error that each entry of `null` may hold.

    def transformed(self, matrix: Floats, free: Names, values: Values | None = None) -> Coordinates:
        """In other parameters, `free`, which are `matrix` times these."""
        root = matrix @ self.root
        at = type(self)(self.curve, values or self.values, free, root, _row_norms(root))
        if self.null is None or self.null_error is None:
            return at
        return at._replace(null=matrix @ self.null, null_error=np.abs(matrix) @ self.null_error)

    def with_root(self, root: Floats) -> Coordinates:
        return type(self)(self.curve, self.values, self.free, root, _row_norms(root), self.null, self.null_error)

    def without(self, names: Names) -> Coordinates:
        """With these parameters undetermined, and the uncertainty of the others as it was."""
        null = np.eye(len(self.free))[:, np.isin(self.free, names)]
        error = np.zeros_like(null)
        if self.null is None or self.null_error is None:
            return self._replace(null=null, null_error=error)
        return self._replace(null=np.hstack([self.null, null]), null_error=np.hstack([self.null_error, error]))

    def estimable(self, gradients: Floats) -> np.ndarray:
        """Whether the data determines each quantity with these gradients, (quantities, free)."""
        if self.null is None or self.null_error is None:
            return np.ones(len(gradients), dtype=bool)
        return np.all(np.abs(gradients @ self.null) <= np.abs(gradients) @ self.null_error, axis=1)

    def undetermined(self) -> tuple[str, ...]:
        if self.null is None:
            return ()
        known = self.estimable(np.eye(len(self.free)))
        return tuple(name for name, ok in zip(self.free, known, strict=True) if not ok)


def _row_norms(root: Floats) -> list[float]:
    if len(root) <= 10:  # NumPy takes longer to start.
        return [*starmap(math.hypot, root.tolist())]
    return np.hypot.reduce(root, axis=1, initial=0.0).tolist()


class Optimum(NamedTuple):
    user: Coordinates
    working: Coordinates  # Where predictions keep their digits: a polynomial's x is centred here.
    cost: float
    history: Sequence[float] = ()
    pinned: Names = ()  # At a bound or a step: estimated, but with no standard error.
    findings: tuple[Finding, ...] = ()
    settled: float = 0  # How many of the parameters a penalty determines, in place of the data.
    runaways: int = 0  # Parameters that the data sends to infinity: they have no estimate, but were fitted.
    lost: Names = ()  # Those that run away while the Jacobian still has their columns.

    @property
    def rank(self) -> int:
        """The directions in which the data places the parameters, if only at a bound."""
        return self.working.root.shape[1] + len(self.pinned)

    @property
    def at_bounds(self) -> Names:
        return tuple(finding.names[0] for finding in self.findings if finding.code == "at_bound")

    @property
    def effective(self) -> float:
        """The parameters that the data pays for."""
        return self.user.root.shape[1] + len(self.pinned) + self.runaways - self.settled

    def reshaped(self, shape: Floats) -> Optimum:
        """With the root of its covariance multiplied by `shape`."""
        user, working = self.user, self.working
        return Optimum(user.with_root(user.root @ shape), working.with_root(working.root @ shape), *self[2:])

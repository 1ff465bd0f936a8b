"""Whitening. Errors with the correlation matrix L·Lᵀ are independent once they are multiplied by L⁻¹."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from piazzi.data.covariance import not_definite
from piazzi.data.dependence import require_single_readings, series_of
from piazzi.kernels.autoregression import autoregress
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows

AR1, MATRIX = 'correlation="ar1"', "a matrix as sigma"


class Whitener(Protocol):
    """Both methods take and give (any, rows)."""

    def whiten(self, values: Floats) -> Floats:
        """L⁻¹·values: in each row, what the earlier ones do not foretell."""

    def colour(self, values: Floats) -> Floats:
        """L·values."""


class Triangular(NamedTuple):
    lower: Floats

    @classmethod
    def over(cls, rows: Rows, correlations: Floats) -> Triangular:
        """`correlations` are those of the whole table, of which these rows may be some."""
        from scipy.linalg.lapack import dpotrf

        require_single_readings(rows, "A matrix as sigma")
        index = rows.number(np.arange(rows.count)) - 1
        lower, failed = dpotrf(correlations[np.ix_(index, index)], lower=True, overwrite_a=True)
        if failed or lower.diagonal().min() ** 2 < rows.count * np.finfo(float).eps:
            row = index[failed - 1 if failed else lower.diagonal().argmin()] + 1
            raise not_definite(f"the rows before row {row} leave it no variance of its own")
        return cls(lower)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    def whiten(self, values: Floats) -> Floats:
        from scipy.linalg.lapack import dtrtrs

        return np.asarray(dtrtrs(self.lower, values.T, lower=True)[0].T)

    def colour(self, values: Floats) -> Floats:
        return values @ self.lower.T


class Autoregressive(NamedTuple):
    """Prais and Winsten's transformation, for a correlation of ρ^gap within each series."""

    order: Integers | None
    links: Floats  # Each row's correlation with the one before it, in that order.
    fresh: Floats  # √(1 - link²)

    @classmethod
    def over(cls, rows: Rows, rho: float) -> Autoregressive:
        order, gaps = series_of(rows, AR1)
        links = np.full(rows.count, rho) if gaps is None else np.where(gaps > 0, rho**gaps, 0.0)
        links[0] = 0.0
        return cls(order, links, np.sqrt((1 - links) * (1 + links)))

    def whiten(self, values: Floats) -> Floats:
        ordered = values.copy() if self.order is None else values[:, self.order]
        ordered[:, 1:] -= self.links[1:] * ordered[:, :-1]
        ordered /= self.fresh
        return self._restored(ordered)

    def colour(self, values: Floats) -> Floats:
        ordered = np.ascontiguousarray((values if self.order is None else values[:, self.order]) * self.fresh)
        autoregress(ordered, self.links)
        return self._restored(ordered)

    def _restored(self, ordered: Floats) -> Floats:
        if self.order is None:
            return ordered
        values = np.empty_like(ordered)
        values[:, self.order] = ordered
        return values

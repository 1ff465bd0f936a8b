"""A known covariance of the rows, given as a matrix for `sigma`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from piazzi.errors import DataError
from piazzi.kernels.compile import Floats

MOST_CORRELATED = 20_000  # Rows: 3 GB.


@dataclass(frozen=True, eq=False)
class Covariance:
    """A known covariance of the table's rows, as standard deviations and correlations."""

    deviations: Floats
    correlations: Floats

    def require_length(self, length: int) -> None:
        if (size := len(self.deviations)) != length:
            raise DataError(
                f"`sigma` is a {size:,} × {size:,} matrix, but the data has {length:,} rows.",
                "Give it a row and a column for each row of the data, including any that is left out.",
            )


def is_matrix(sigma: Any) -> bool:
    """A single row or column is a list of standard deviations."""
    if isinstance(sigma, (list, tuple)):
        return len(sigma) > 1 and isinstance(sigma[0], (list, tuple, np.ndarray)) and np.size(sigma[0]) > 1
    return len(shape := getattr(sigma, "shape", ())) == 2 and min(shape) > 1


def covariance_of(given: Any) -> Covariance:
    """Whether it is positive definite shows when it is factored, for the rows that are fitted."""
    if (size := max(getattr(given, "shape", None) or [len(given)])) > MOST_CORRELATED:
        cause = f"`sigma` is a matrix of {size:,} rows; the limit is {MOST_CORRELATED:,}."
        raise DataError(cause, 'Use correlation="ar1", errors="HAC" or `cluster`, which take any number.')
    try:
        matrix = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        matrix = matrix.astype(np.float64, casting="unsafe" if matrix.dtype == object else "same_kind")
    except (TypeError, ValueError):
        raise DataError("`sigma` is not a matrix of real numbers.", "Give equally long rows of numbers.") from None
    if matrix.shape != (size, size):
        raise DataError(
            f"`sigma` has shape {matrix.shape}, but a covariance matrix is square.",
            "Give a row and a column for each row of the data, or one standard deviation for each.",
        )
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise DataError(f"`sigma` is {matrix[i, j]} in row {i + 1}, column {j + 1}.", "Give finite covariances.")
    if matrix.diagonal().min() <= 0:
        i = int(matrix.diagonal().argmin())
        raise not_definite(f"its variance in row {i + 1} is {matrix[i, i]:g}")
    deviations = np.sqrt(matrix.diagonal())
    matrix /= deviations
    matrix /= deviations[:, None]
    if (skew := np.abs(matrix - matrix.T)).max() > 1e-6:
        i, j = sorted(divmod(int(skew.argmax()), size))
        raise DataError(
            f"`sigma` is not symmetric: row {i + 1}, column {j + 1} differs from row {j + 1}, column {i + 1}.",
            "Give the whole covariance matrix, not a triangle or a factor of it.",
        )
    return Covariance(deviations, matrix)


def not_definite(reason: str) -> DataError:
    return DataError(
        f"`sigma` must be positive definite, but {reason}.",
        "Check that it is a covariance matrix. If it is singular, add each row's own variance to the diagonal.",
    )

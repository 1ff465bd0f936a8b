"""What the data says of how its rows are related: their order in a series, their clusters, or their covariance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from piazzi.data.history import sequences_of
from piazzi.errors import DataError, FormulaError
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.names import find_column
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows

CLUSTER = HIDDEN + "cluster"  # The column of clusters that were given as an array.
PLACE = HIDDEN + "place"  # That of each row's place in its group, counted before any row is left out.
APART = 1 << 31  # The places of two groups differ by more than half of this.
MOST_CORRELATED = 20_000  # Rows of a covariance matrix: 3 GB.


def group_places(groups: Sequence[Floats]) -> Floats:
    order, places = sequences_of(list(groups))
    found = np.empty(len(order))
    found[order] = places + float(APART) * np.cumsum(places == 0)
    return found


def series_of(rows: Rows, option: str) -> tuple[Integers | None, Integers | None]:
    """The order that puts each series together, and each row's gap from the one before it then: 0 for a first row.

    The order is None if they are in it, and the gaps are None if the rows are one series with none left out.
    """
    if isinstance(rows.numbers, int) and PLACE not in rows.names:
        return None, None
    require_single_readings(rows, option)
    places, order = rows[PLACE].astype(np.int64) if PLACE in rows.names else np.asarray(rows.numbers), None
    if (places[1:] < places[:-1]).any():
        places = places[order := np.argsort(places)]
    gaps = np.diff(places, prepend=places[:1])
    return order, np.where(gaps > APART // 2, 0, gaps)


def require_single_readings(rows: Rows, option: str) -> None:
    numbers = rows.numbers
    if not (isinstance(numbers, int) or (numbers[1:] > numbers[:-1]).all() or len(np.unique(numbers)) == rows.count):
        raise FormulaError(
            f"{option} needs one reading in each row, and this fit has several responses or replicate columns.",
            "Fit each apart; or stack them in one column, and name the series with `by` or `cluster`.",
        )


def bind_cluster(given: Any, names: tuple[str, ...], arrays: dict[str, Any]) -> str:
    """The column that holds the clusters. An array is added to `arrays`."""
    listed = isinstance(given, (list, tuple)) and 0 < len(given) <= len(names)
    if listed and all(isinstance(name, str) and name in names for name in given):
        if len(given) > 1:
            raise FormulaError("`cluster` takes one column.", "Name the one with the largest groups, or combine them.")
        given = given[0]
    if isinstance(given, str):
        return find_column(given, names)
    if not hasattr(given, "__len__") or isinstance(given, dict) or getattr(given, "ndim", 1) == 0:
        raise FormulaError(f"cluster is {given!r}.", "Name a column, or give an array with a label for each row.")
    arrays[CLUSTER] = given
    return CLUSTER


def is_exact_number(stored: Any) -> bool:
    """Whether a column is plain numbers that float64 tells apart, so that as labels they need no list of levels."""
    dtype = getattr(stored, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        return dtype.kind == "f" or int(np.abs(np.asarray(stored)).max(initial=0)) < 2**53
    is_whole = getattr(dtype, "is_integer", None)  # Polars.
    return bool(is_whole and is_whole() and max(stored.max() or 0, -(stored.min() or 0)) < 2**53)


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

"""`pz.project`: least squares as the orthogonal projection of b onto the columns of A."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.calculus import compensated
from piazzi.formula.graph import column, parameter
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate_tape
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import Tape, make_tape
from piazzi.solve.covariance import pseudo_inverse_root

MOST_COLUMNS = 5_000
MOST_MATRIX_ROWS = 16_384  # P then takes 2 GiB.
_TOLERABLE_ROOT = 100.0  # With unit columns, a float64 product with such a root loses two digits at most.


@dataclass(frozen=True, kw_only=True, eq=False)
class Projection:
    """b = projection + residual, where projection = A·coefficients and the residual is orthogonal to A's columns."""

    coefficients: Floats  #: The shortest such vector, where the columns are dependent.
    projection: Floats
    residual: Floats
    angle: float  #: Between b and its projection, in radians; NaN if b is zero.
    leverage: Floats  #: The diagonal of P.
    rank: int
    basis: Floats = field(repr=False)  #: Q, whose orthonormal columns span those of A.

    def __post_init__(self) -> None:
        for array in (self.coefficients, self.projection, self.residual, self.leverage, self.basis):
            array.flags.writeable = False

    def matrix(self) -> Floats:
        """P = Q·Qᵀ, which has a row and a column for each row of A."""
        count = len(self.basis)
        if count > MOST_MATRIX_ROWS:
            raise DataError(
                f"P would have {count:,} rows and take {8 * count**2 / 2**30:,.0f} GiB; "
                f"the limit is {MOST_MATRIX_ROWS:,} rows.",
                "Its diagonal is `leverage`, and P·v is basis @ (basis.T @ v).",
            )
        return self.basis @ self.basis.T


def project(A: Any, b: Any) -> Projection:
    """Project the vector b onto the space that the columns of A span. A 1-D A is one column."""
    design, target = _numbers("A", A), _numbers("b", b)
    if target.shape[1] > 1:
        raise DataError(f"b has {target.shape[1]:,} columns.", "Project one vector at a time, or use pz.lstsq.")
    if len(design) != len(target):
        raise DataError(f"A has {len(design):,} rows, but b has {len(target):,}.", "Give b one value per row of A.")
    if design.shape[1] > MOST_COLUMNS:
        raise DataError(f"A has {design.shape[1]:,} columns; the limit is {MOST_COLUMNS:,}.", "Use pz.lstsq.")

    # Powers of two change no digit, and keep every square and rounding error within range.
    units, size = _binary_sizes(design), _binary_sizes(target)[0]
    design, target = np.asfortranarray(design / units), target[:, 0] / size
    rows = Rows({str(k): values for k, values in enumerate([*design.T, target])}, len(target))
    r = np.asarray(np.linalg.qr(design, mode="r"))
    root, null, null_error = pseudo_inverse_root(r)

    # A·root is nearly orthonormal. Formed without cancellation, it spans A's columns however alike they are.
    spanning = design @ root
    lengths = np.linalg.norm(r, axis=0)
    for j in np.flatnonzero(np.abs(root * lengths[:, None]).max(axis=0) > _TOLERABLE_ROOT):
        spanning[:, j] = _combine(rows, root[:, j], 0.0)
    basis, rest = np.linalg.qr(spanning)
    inverse = np.linalg.solve(rest.T, root.T).T

    scaled = inverse @ (basis.T @ target)
    if null is not None and null_error is not None:
        # The shortest answer in the caller's units; the refinement below restores whatever this disturbs.
        null = np.where(np.abs(null) > null_error, null, 0.0)
        shares = units.min() / units
        scaled -= null @ np.linalg.lstsq(null * shares[:, None], scaled * shares, 1e-300)[0]
    for _ in range(2):
        misfit = _combine(rows, -scaled, 1.0)
        fitted, step = _combine(rows, scaled, 0.0), basis.T @ misfit
        scaled += inverse @ step
    projection, residual = fitted + basis @ step, misfit - basis @ step
    with np.errstate(all="ignore"):
        coefficients = np.ldexp(scaled, np.frexp(size)[1] - np.frexp(units)[1])
    return Projection(
        coefficients=coefficients,
        projection=projection * size,
        residual=residual * size,
        angle=math.atan2(np.linalg.norm(residual), np.linalg.norm(projection)) if target.any() else math.nan,
        leverage=np.minimum(np.einsum("ij,ij->i", basis, basis), 1.0),
        rank=basis.shape[1],
        basis=basis,
    )


def _numbers(name: str, given: Any) -> Floats:
    """A finite float64 matrix; a vector becomes one column."""
    try:
        if np.iscomplexobj(given):
            raise TypeError
        array = np.ma.filled(np.ma.asarray(given, dtype=np.float64), np.nan).view(np.ndarray)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{name} is not an array of real numbers.", "Give rows of equal length.") from None
    if array.ndim not in (1, 2) or array.size == 0:
        raise DataError(f"{name} has the shape {array.shape}.", "Give a vector or a matrix that is not empty.")
    array = array.reshape(len(array), -1)
    finite = np.isfinite(array).all(axis=1)
    if not finite.all():
        raise DataError(
            f"{name} has a missing or infinite value in row {finite.argmin() + 1}.",
            "Remove that row, or use pz.fit, which leaves out rows with a missing value.",
        )
    return array


def _binary_sizes(matrix: Floats) -> Floats:
    return np.ldexp(0.5, np.frexp(np.abs(matrix).max(axis=0))[1])


@lru_cache(maxsize=16)
def _combination_tape(names: tuple[str, ...]) -> Tape:
    terms = [parameter(name) * column(name) for name in names]
    return make_tape((compensated([sum(terms[1:], terms[0])])[0][0],), names, names)


def _combine(rows: Rows, coefficients: Floats, share_of_b: float) -> Floats:
    """A·coefficients + share_of_b·b, rounded only once."""
    return evaluate_tape(_combination_tape(rows.names), np.append(coefficients, share_of_b), rows)[0]

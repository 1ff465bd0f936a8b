"""`polyfit`, `polyval` and `lstsq`, with NumPy's signatures, conventions and return values.

Real, finite, overdetermined problems are solved here. Whatever else NumPy accepts or refuses is passed on to it,
so that its answers and its errors stay the same.
"""

from __future__ import annotations

import sys
import warnings
from functools import cache
from typing import Any

import numpy as np

from piazzi.api.dropin.factoring import Factored, factor, polynomial_design
from piazzi.data.values import FLOAT64
from piazzi.errors import DataError
from piazzi.kernels.compile import Floats
from piazzi.kernels.dense import evaluate_polynomial
from piazzi.kernels.threads import CELLS_PER_CHUNK, chunks, in_parallel

_EPSILON = sys.float_info.epsilon
_HIGHEST_DEGREE = 31  # Well before this, NumPy's rule finds the powers dependent whatever x is.
_SMALLEST_CUT = 1e-13  # Our R treats less than this share of a column as the rounding of the data.
_PLAIN = (np.ndarray, list, tuple, float, int, np.float64)
_as_rank = cache(np.int32)  # Making one takes a tenth of a small solve.


class NotFiniteError(DataError, np.linalg.LinAlgError):
    """NumPy raises LinAlgError for these, but LAPACK first prints to the terminal, and may never return."""


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Any, Any, Any, Any]:
    """As `numpy.linalg.lstsq`: the x of least norm that minimises ‖b - a·x‖, its RSS, the rank and the singular values.

    Singular values up to `rcond` times the largest count as zero; the default is ε·max(rows, columns).
    """
    matrix, sides = np.asarray(a), np.asarray(b)
    doubles = matrix.dtype is FLOAT64 and sides.dtype is FLOAT64
    real = doubles or (_is_real(matrix) and _is_real(sides))
    if (
        real
        and matrix.ndim == 2
        and 0 < sides.ndim < 3
        and sides.size
        and (type(b) is np.ndarray or not isinstance(b, np.ndarray))
    ):
        count, p = matrix.shape
        if len(sides) == count >= p > 0:
            singles = not doubles and matrix.dtype.char == sides.dtype.char == "f"
            if not doubles:
                matrix, sides = matrix.astype(FLOAT64, copy=False), sides.astype(FLOAT64, copy=False)
            found = factor(p, matrix, sides.reshape(count, -1))
            cut = _EPSILON * count if rcond is None else _lapack_cut(rcond)
            if found is not None and (answer := _by_convention(found, count, cut, sides.ndim == 1, None)):
                if singles:
                    x, rss, rank, singular = answer
                    return x.astype(np.float32), rss.astype(np.float32), rank, singular.astype(np.float32)
                return answer
    _refuse_not_finite("a", matrix)
    return np.linalg.lstsq(a, b, rcond)


def polyfit(
    x: Any, y: Any, deg: int, rcond: float | None = None, full: bool = False, w: Any = None, cov: bool | str = False
) -> Any:
    """As `numpy.polyfit`: the least-squares polynomial's coefficients, highest power first.

    `w` is 1/σ. `full` adds the RSS, rank, singular values and `rcond`. `cov` adds the covariance matrix,
    scaled by RSS/dof unless it is "unscaled". Each column of a 2-D `y` is fitted by itself.
    """
    x, y, w = np.asarray(x), np.asarray(y), None if w is None else np.asarray(w)
    p, count, single = int(deg) + 1, x.size, y.ndim == 1
    regular = (
        0 <= deg <= _HIGHEST_DEGREE and x.ndim == 1 and 0 < y.ndim < 3 and len(y) == count >= p and y.size
        and _is_real(x) and _is_real(y) and (w is None or (w.shape == x.shape and _is_real(w)))
    )  # fmt: skip
    answer = None
    if regular:
        given = x.astype(FLOAT64, copy=False)[:, None] if w is None else np.array([x, w], dtype=FLOAT64).T
        found = factor(polynomial_design(p, w is not None), given, y.astype(FLOAT64, copy=False).reshape(count, -1))
        limit = count * (np.finfo(np.float32).eps if x.dtype.char == "f" else _EPSILON) if rcond is None else rcond
        if found is not None:
            answer = _by_convention(found, count, _lapack_cut(limit), single, rcond is None)
    if answer is None or found is None:
        _refuse_not_finite("x", x)
        _refuse_not_finite("w", w)
        return np.polyfit(x, y, deg, rcond, full, w, cov)  # type: ignore[call-overload]

    coefficients, rss, rank, singular = answer
    coefficients = coefficients[::-1].copy()
    if full:
        return coefficients, rss, rank, singular, np.float64(limit) if rcond is None and type(limit) is float else limit
    if rank < p:
        if cov:
            return np.polyfit(x, y, deg, rcond, full, w, cov)  # type: ignore[call-overload]
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return coefficients
    if cov != "unscaled" and count <= p:
        raise DataError(
            "the number of data points must exceed order to scale the covariance matrix.",
            'Add points, or give w = 1/sigma with cov="unscaled".',
        )
    root = found.root[::-1]
    unscaled = root @ root.T
    return coefficients, (unscaled if single else unscaled[:, :, None]) * (
        1 if cov == "unscaled" else rss / (count - p)
    )


def polyval(p: Any, x: Any) -> Any:
    """As `numpy.polyval`, but as accurate as if it worked in twice the precision. The highest power comes first."""
    if type(x) in _PLAIN:  # Masked arrays, polynomials and other libraries' arrays keep their kind.
        coefficients, points = np.array(p), np.asarray(x)
        doubles = coefficients.dtype is FLOAT64 and points.dtype is FLOAT64
        if not doubles and _is_real(coefficients) and _is_real(points):
            doubles = np.result_type(coefficients, points) == FLOAT64
        if doubles and coefficients.ndim == 1 and coefficients.size:
            coefficients = coefficients.astype(FLOAT64, copy=False)
            if points.size > CELLS_PER_CHUNK:
                return _polyval_on_all_cores(coefficients, points)
            values = points.astype(FLOAT64, order="C")
            evaluate_polynomial(coefficients, values.ravel())
            return values if values.ndim else values[()]
    return np.polyval(p, x)


def _polyval_on_all_cores(coefficients: Floats, points: np.ndarray) -> Floats:
    flat, values = points.reshape(-1), np.empty(points.size)

    def work(start: int, stop: int) -> None:
        values[start:stop] = flat[start:stop]
        evaluate_polynomial(coefficients, values[start:stop])

    in_parallel(work, chunks(points.size, 4))
    return values.reshape(points.shape)


def _by_convention(
    found: Factored, count: int, cut: float, single: bool, may_keep_all: bool | None
) -> tuple[Any, Any, Any, Any] | None:
    """What `lstsq` returns, given the cut-off for singular values; None if R cannot tell.

    `may_keep_all` is None for a matrix. For a polynomial, whose columns are scaled to one length, it says
    that the cut-off is only the default.
    """
    singular: np.ndarray = found.singular
    p = found.p
    if singular.item(-1) > cut * singular.item(0):
        return found.solution(single), found.rss if count > p else np.array([]), _as_rank(p), singular
    independent = found.r.diagonal().all()
    if not (np.isfinite(singular).all() and (independent or cut >= _SMALLEST_CUT)):
        return None
    lengths = np.ones(p) if may_keep_all is None else found.lengths
    scaled, _, rank, singular = np.linalg.lstsq(found.r / lengths, found.reduced, cut)
    solution = scaled / lengths[:, None]
    if may_keep_all and independent:
        # Dropping a direction spoils the curve, but so does rounding huge coefficients: take the lesser harm.
        whole = found.solution(False)
        lost = np.linalg.norm((found.r / lengths) @ scaled - found.reduced, axis=0)
        solution = np.where(_EPSILON * (lengths @ np.abs(whole)) < lost, whole, solution)
    return solution[:, 0] if single else solution, found.rss if count > rank == p else np.array([]), rank, singular


def _lapack_cut(rcond: float) -> float:
    return float(rcond) if 0 < rcond < 1 else _EPSILON / 2


def _is_real(array: np.ndarray) -> bool:
    return array.dtype is FLOAT64 or array.dtype.kind in "iub" or array.dtype.char in "fd"


def _refuse_not_finite(name: str, array: np.ndarray | None) -> None:
    if array is not None and array.ndim and array.dtype.kind in "fc" and not np.isfinite(array).all():
        place = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise NotFiniteError(
            f"{name}[{', '.join(map(str, place))}] is {array[place]}, so least squares has no answer.",
            "Remove that row, or use pz.fit, which leaves out rows with a missing value.",
        )

"""Read the arguments of `curve_fit` by SciPy's rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError, FormulaError, PiazziError
from piazzi.formula.tracing import Record, SymbolRows, Trace
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.functions import Plain, argument_names
from piazzi.model.parameters import UNBOUNDED, Names, Parameters

_ACCEPTED = frozenset(
    {
        "callback", "col_deriv", "diag", "diff_step", "epsfcn", "f_scale", "factor", "ftol", "gtol", "jac_sparsity",
        "loss", "max_nfev", "maxfev", "tr_options", "tr_solver", "verbose", "workers", "x_scale", "xtol",
    }
)  # fmt: skip


class CallError(PiazziError, TypeError, ValueError):
    """A fault for which SciPy raises TypeError."""


class Shape(NamedTuple):
    """How xdata was split into columns: the axis that runs over predictors, if there is one."""

    predictors: int  # 0 if xdata is not an array with a value per row: it is then passed on as it is.
    axis: int | None = None


@lru_cache(maxsize=64)
def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}[{j}]" for j in range(count))


@dataclass(slots=True)
class ArrayCall:
    """The user's function, as a function of columns and named values."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    shape: Shape
    original: Any
    transposed: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return ("xdata",) if self.shape == (1, None) else _numbered("xdata", self.shape.predictors)

    def plain(self, data: Mapping[str, Floats]) -> Plain:
        """The function and a source of its xdata. A Jacobian, which may be transposed, is never called so."""
        return self.function, self._xdata(data).copy if self.shape.predictors else lambda: self.original

    def _xdata(self, data: Mapping[str, Floats]) -> Any:
        if self.shape.axis is not None:
            return np.stack([data[name] for name in self.columns], axis=self.shape.axis)
        return data["xdata"] if self.shape.predictors else self.original

    def __call__(self, data: Mapping[str, Floats], values: Mapping[str, float]) -> Any:
        result = self.function(self._xdata(data), *[values[name] for name in self.names])
        return np.transpose(result) if self.transposed else result

    def record(self) -> Record | None:
        if not self.shape.predictors:
            return None
        trace = Trace()
        data = [trace.add("column", name) for name in self.columns]
        x = data[0] if self.shape.axis is None else SymbolRows(data)
        return trace.record(self.function, x, *[trace.add("parameter", name) for name in self.names])


def parameter_names(function: Callable[..., Any], p0: Any) -> tuple[str, ...]:
    """The function's own names, where it has them, so that messages can use them."""
    own = argument_names(function)[0][1:]
    count = len(own) if p0 is None else len(p0) if isinstance(p0, (list, tuple)) else np.size(p0)
    if count == 0:
        raise FormulaError("Unable to determine number of fit parameters.", "Name them, as in f(x, a, b), or give p0.")
    return own[:count] if count <= len(own) else _numbered("p", count)


def to_parameters(names: tuple[str, ...], p0: Any, bounds: Any) -> Parameters:
    start = (
        {}
        if p0 is None
        else dict(zip(names, p0 if isinstance(p0, (list, tuple)) else np.ravel(p0).tolist(), strict=True))
    )
    if type(bounds) is tuple and bounds and type(bounds[0]) is float and bounds == UNBOUNDED:
        return Parameters(start).checked(names)
    try:
        lower, upper = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
        ends = [np.broadcast_to(np.asarray(end, dtype=np.float64), len(names)).tolist() for end in (lower, upper)]
    except (TypeError, ValueError):
        remedy = f"Give (lower, upper), each a number or a list of {len(names)}."
        raise FormulaError("The bounds do not match the parameters.", remedy) from None
    pairs = {name: pair for name, pair in zip(names, zip(*ends, strict=True), strict=True) if pair != UNBOUNDED}
    for name, (low, high) in pairs.items():
        if low < high and isinstance(value := start.get(name), Real) and (value < low or value > high):
            cause = f"Initial guess is outside of provided bounds: {name} is {value}, and not in {low:g} to {high:g}."
            raise FormulaError(cause, "Change p0, or leave it out.")
    return Parameters(start, pairs).checked(names)


def check_choices(method: str | None, nan_policy: str | None, bounded: bool, extras: Mapping[str, Any]) -> None:
    if method not in (None, "lm", "trf", "dogbox"):
        raise FormulaError(f"method is {method!r}.", "Use 'lm', 'trf' or 'dogbox', or leave it out.")
    if method == "lm" and bounded:
        raise FormulaError("Method 'lm' only works for unconstrained problems.", "Leave the method out.")
    if nan_policy not in (None, "raise", "omit"):
        cause = f"`nan_policy={nan_policy!r}` is not supported by this function."
        raise FormulaError(cause, "nan_policy must be one of {None, 'raise', 'omit'}.")
    if not (extras.get("callback") is None or callable(extras["callback"])):
        raise CallError(f"callback is {extras['callback']!r:.60}.", "Give a function of the parameters' array.")
    for name in extras:
        if name not in _ACCEPTED:
            raise CallError(f"curve_fit does not support the keyword argument {name!r}.", "Leave it out.")


def _numbers(name: str, values: Any) -> Floats:
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(np.float64), math.nan)
        array = np.asarray(values)
        if array.dtype.kind != "c":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        pass
    raise DataError(
        f"{name} is not an array of real numbers.", "Convert it, or use pz.fit, which reads dates and text."
    )


def is_series(xdata: Any) -> bool:
    return type(xdata).__name__ == "Series"


def _split(xdata: Any, count: int) -> tuple[dict[str, Floats], Shape, Any]:
    """The columns, their layout, and xdata as SciPy would pass it on."""
    if isinstance(xdata, (list, tuple, range, np.ndarray)):
        xdata = x = _numbers("xdata", xdata)
    elif is_series(xdata) and np.asarray(xdata).dtype.kind in "fiub":
        x = _numbers("xdata", xdata)
    else:
        return {}, Shape(0), xdata
    if x.shape == (count,):
        return {"xdata": x}, Shape(1), xdata
    if x.ndim == 2 and count in x.shape:
        axis = 0 if x.shape[1] == count else 1
        columns = dict(zip(_numbered("xdata", x.shape[axis]), x.T if axis else x, strict=True))
        return columns, Shape(x.shape[axis], axis), xdata
    return {}, Shape(0), xdata


def broadcast_response(function: Callable[..., Any], xdata: Any, y: Floats, given: Parameters, names: Names) -> Floats:
    """One value stands for every point, as 0 does for a function that returns residuals."""
    ends = [given.bounds.get(name, UNBOUNDED) for name in names]
    values = [given.start.get(name, np.clip(1.0, *pair)) for name, pair in zip(names, ends, strict=True)]
    with np.errstate(all="ignore"):
        return np.repeat(y, np.size(function(_split(xdata, 0)[2], *map(np.float64, values))))


def to_response(ydata: Any) -> Floats:
    y = _numbers("ydata", ydata).reshape(-1)
    if len(y) == 0:
        raise DataError("`ydata` must not be empty!", "Give a value for each point.")
    return y


def to_columns(xdata: Any, y: Floats, sigma: Any, omit: bool, check: bool) -> tuple[Rows, Shape, Any, Floats | None]:
    """The rows, how xdata maps to them, xdata for the function, and the covariance if `sigma` is one."""
    count, covariance = len(y), None
    columns, shape, xdata = _split(xdata, count)
    columns["ydata"] = y
    if sigma is not None:
        sigma = _numbers("sigma", sigma)
        if sigma.shape == (count, count):
            covariance, sigma = sigma, np.sqrt(np.abs(sigma.diagonal()))
        elif sigma.size != 1 and sigma.shape != (count,):
            raise DataError(
                "`sigma` has incorrect shape.", f"Give a number, {count} values, or a {count} × {count} matrix."
            )
        columns["sigma"] = np.abs(np.broadcast_to(sigma.reshape(-1), count))
    rows = Rows(columns, count)
    is_block = not shape.predictors and isinstance(xdata, np.ndarray)  # Its last axis may run over the points.
    if is_block or not rows.all_finite():
        if omit and (shape.predictors or (is_block and xdata.shape[-1:] == (count,))):
            lines = [*xdata.reshape(-1, count), y] if is_block else [columns[n] for n in columns if n != "sigma"]
            kept = np.flatnonzero(~np.isnan(lines).any(axis=0))
            rows, covariance = rows.take(kept), None if covariance is None else covariance[np.ix_(kept, kept)]
            xdata = xdata[..., kept] if is_block else getattr(xdata, "iloc", xdata)[kept] if is_series(xdata) else xdata
        for name, values in (rows.columns() | ({"xdata": xdata.ravel()} if is_block and check else {})).items():
            # An infinite sigma is SciPy's way to give a point no weight.
            usable = ~np.isnan(values) if name == "sigma" and covariance is None else np.isfinite(values)
            if not usable.all():
                index = rows.number(usable.argmin()) - 1 if name in rows.names else usable.argmin()
                cause = f"The input contains {values[~usable][0]} at index {index} of {name}"
                raise DataError(
                    f"{cause}, which must not contain infs or NaNs.",
                    'Correct it; nan_policy="omit" leaves out points with NaN.',
                )
    if sigma is not None and not rows["sigma"].all():
        raise DataError(
            f"sigma is 0 at index {rows.number(rows['sigma'].argmin()) - 1}.", "Give a positive value for each point."
        )
    if sigma is not None and rows.count and rows["sigma"].min() == math.inf:
        raise DataError("sigma is infinite at every point.", "Give finite values.")
    return rows, shape, xdata, covariance


def require_points(count: int, unknowns: int, is_lm: bool) -> None:
    """Of SciPy's methods, only the default for an unbounded fit needs as many points as parameters."""
    if count < (unknowns if is_lm else 1):
        cause = f"The number of func parameters={unknowns} must not exceed the number of data points={count}."
        raise CallError(cause, "Add data, or use a simpler model.")

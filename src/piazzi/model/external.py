"""A Python function that could not be traced. Its values and differences reach the graph as columns."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, apply, column, parameter
from piazzi.formula.model import HIDDEN

Floats = NDArray[np.float64]
Bounds = Mapping[str, tuple[float, float]]

VALUE = HIDDEN + "value"
_OUT_OF_DOMAIN = re.compile("domain|expected a|infs|nan|finite|bound|range|singular|positive|negative", re.IGNORECASE)
_STEP = 6e-6  # The cube root of the rounding unit balances the two errors of a central difference.
_GOOD_ENOUGH = 1e-4  # Of the second difference to the first; the slope is then good to about its square.
_MOST_RESIZES = 5


def slope_column(name: str) -> str:
    return f"{HIDDEN}slope of {name}"


@dataclass(frozen=True, eq=False)
class BlackBox:
    function: Callable[[Mapping[str, Floats], Mapping[str, float]], Any]  # Takes columns and parameters.
    columns: tuple[str, ...]
    parameters: tuple[str, ...]
    jacobian: Callable[[Mapping[str, Floats], Mapping[str, float]], Any] | None = None

    def graph(self) -> Node:
        tangents = (apply("tangent", column(slope_column(name)), parameter(name)) for name in self.parameters)
        return sum(tangents, column(VALUE))

    def value(self, data: Mapping[str, Floats], count: int, values: Mapping[str, float]) -> Floats:
        data = {name: data[name].copy() for name in self.columns}  # The function may change its arguments.
        try:
            result = self._call(data, {name: np.float64(values[name]) for name in self.parameters})
        except (ArithmeticError, ValueError) as error:
            if isinstance(error, ValueError) and not _OUT_OF_DOMAIN.search(str(error)):
                raise  # A fault in the function, which its author needs to see.
            return np.full(count, np.nan)
        if result.dtype == np.float64 and result.shape == (count,):
            return result.copy()  # The function may reuse its array.
        if result.dtype.kind == "c":
            result = np.where(result.imag == 0, result.real, np.nan)
        if result.dtype.kind not in "fiub" or result.size not in (1, count):
            raise FormulaError(
                f"The model function returned {result.dtype} values of shape {result.shape} for {count} rows.",
                "Return one number per row.",
            )
        return np.full(count, result.ravel(), dtype=np.float64)

    @np.errstate(all="ignore")
    def _call(self, data: Mapping[str, Floats], values: Mapping[str, Any]) -> np.ndarray:
        return np.asarray(self.function(data, values))

    def linearise(
        self, data: Mapping[str, Floats], count: int, values: Mapping[str, float], free: Sequence[str],
        bounds: Bounds,
    ) -> dict[str, Floats]:  # fmt: skip
        """The columns that `graph` reads, at these parameter values."""
        centre = self.value(data, count, values)
        jacobian = dict.fromkeys(self.parameters, np.zeros(count))
        if free and np.isfinite(centre).any():
            if self.jacobian is not None:
                with np.errstate(all="ignore"):
                    matrix = np.asarray(self.jacobian(data, values), dtype=np.float64).reshape(count, -1)
                jacobian = dict(zip(self.parameters, matrix.T, strict=True))
            else:
                jacobian |= {name: self._slope(data, values, name, centre, bounds) for name in free}
        return {VALUE: centre} | {slope_column(name): slope for name, slope in jacobian.items()}

    def _slope(
        self, data: Mapping[str, Floats], values: Mapping[str, float], name: str, centre: Floats, bounds: Bounds
    ) -> Floats:
        """A central difference whose step suits the curve: a parameter's size says little about its scale.

        The second difference measures the error. It falls with the step while curvature causes it,
        and rises once noise does, as from an ODE solver or float32.
        """
        at, (low, high) = values[name], bounds.get(name, (-math.inf, math.inf))

        def attempt(step: float) -> tuple[float, Floats]:
            up, down = min(at + step, high), max(at - step, low)
            above, below = (self.value(data, len(centre), {**values, name: v}) for v in (up, down))
            slope = (above - below) / (up - down)
            bend, change = above - centre - slope * (up - at), (above - below) @ (above - below)
            error = math.sqrt((bend @ bend + 1e-24 * size) / change) if change > 0 else math.inf
            return error if error == error else math.inf, slope

        with np.errstate(all="ignore"):
            size, first = centre @ centre, _STEP * (abs(at) or 1.0)
            error, slope = attempt(first)
            for factor in (1 / 64, 64.0):
                step = first
                for _ in range(_MOST_RESIZES):
                    if error < _GOOD_ENOUGH:
                        break
                    step *= factor
                    trial = attempt(step)
                    flat = error == trial[0] == math.inf and factor > 1 and not trial[1].any()
                    if not (trial[0] < error or flat or (factor < 1 and 0.2 < trial[0] < 0.6)):
                        break
                    error, slope = trial if trial[0] < error else (error, slope)
        return slope if not 0.2 < error < math.inf else np.zeros(len(centre))  # No step resolves a jump.

"""A Python function that could not be traced. Its values and differences reach the graph as columns."""

from __future__ import annotations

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
            with np.errstate(all="ignore"):
                result = np.asarray(self.function(data, {name: np.float64(values[name]) for name in self.parameters}))
        except (ArithmeticError, ValueError) as error:
            if isinstance(error, ValueError) and not _OUT_OF_DOMAIN.search(str(error)):
                raise  # A fault in the function, which its author needs to see.
            return np.full(count, np.nan)
        if result.dtype.kind == "c":
            result = np.where(result.imag == 0, result.real, np.nan)
        if result.dtype.kind not in "fiub" or result.size not in (1, count):
            raise FormulaError(
                f"The model function returned {result.dtype} values of shape {result.shape} for {count} rows.",
                "Return one number per row.",
            )
        return np.broadcast_to(result.ravel(), count).astype(np.float64)

    def linearise(
        self, data: Mapping[str, Floats], count: int, values: Mapping[str, float], free: Sequence[str],
        bounds: Bounds,
    ) -> dict[str, Floats]:  # fmt: skip
        """The columns that `graph` reads, at these parameter values."""
        centre = self.value(data, count, values)
        slopes = dict.fromkeys(self.parameters, np.zeros(count))
        if free and np.isfinite(centre).any():
            if self.jacobian is not None:
                with np.errstate(all="ignore"):
                    matrix = np.asarray(self.jacobian(data, values), dtype=np.float64).reshape(count, -1)
                slopes = dict(zip(self.parameters, matrix.T, strict=True))
            else:
                slopes |= {name: self._slope(data, values, name, centre, bounds) for name in free}
        return {VALUE: centre} | {slope_column(name): slope for name, slope in slopes.items()}

    def _slope(
        self,
        data: Mapping[str, Floats],
        values: Mapping[str, float],
        name: str,
        centre: Floats,
        bounds: Bounds,
    ) -> Floats:
        """A central difference whose step suits the curve: a parameter's size says little about its scale."""
        at, (low, high) = values[name], bounds.get(name, (-np.inf, np.inf))
        size = np.nanmax(np.abs(centre))
        step, slope = _STEP * (abs(at) or 1.0), np.zeros(len(centre))
        for _ in range(5):
            up, down = min(at + step, high), max(at - step, low)
            if up == down:
                break
            above, below = (self.value(data, len(centre), {**values, name: v}) for v in (up, down))
            with np.errstate(all="ignore"):
                slope = (above - below) / (up - down)
                change = np.nanmax(np.abs(above - below), initial=0.0)
                bend = np.nanmax(np.abs(above - centre - slope * (up - at)), initial=0.0)
            if bend > 1e-4 * change and bend > 1e-13 * size:
                if bend > 0.3 * change and change > 0.01 * size and step < 1e-9 * abs(at):
                    return np.zeros(len(centre))  # A jump, which no smaller step resolves.
                step *= max(_STEP * change / bend, 1e-3)
            elif change < 1e-8 * size and bend <= 1e-13 * size:
                step *= min(_STEP * size / change, 1e5) if change else 1e3
            else:
                break
        return slope

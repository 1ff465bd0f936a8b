"""Roots of a function of one variable that takes whole arrays, may have poles and jumps, and is NaN in places."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from piazzi.kernels.compile import Floats

Function = Callable[[Floats], np.ndarray]

_GRID = 4097
_SECTIONS = np.linspace(0.0, 1.0, 257)
_DISTANCES = np.append(
    np.geomspace(1e-13, 1e-3, 30, endpoint=False), np.geomspace(1e-3, 1e15, 700)
)  # In widths of the range.
_TOWARDS_ZERO = np.append(np.geomspace(1e-12, 1.0, 200), np.geomspace(1e-200, 1e-12, 50))
_STRIDE = 128
_MOST_CROSSINGS = 200  # Poles and jumps that are examined before giving up.


def edge(holds: Function, inside: float, outside: float) -> tuple[float, float]:
    """The last point at which a condition holds, going from `inside` to `outside`, and the next."""
    for _ in range(10):
        if abs(outside - inside) <= 2 * np.spacing(abs(inside)):
            break
        points = inside + (outside - inside) * _SECTIONS
        kept = holds(points)
        kept[0], kept[-1] = True, False
        first = int(kept.argmin())
        inside, outside = points[first - 1], points[first]
    return (0.0 if outside == 0 else float(inside)), float(outside)


def roots_between(function: Function, low: float, high: float, most: int) -> list[float]:
    """The first `most` roots. The grid is also geometric, since a dose may span many decades."""
    grid = np.linspace(low, high, _GRID)
    if low >= 0 and high > 10 * low:
        grid = np.append(grid, np.geomspace(low or 1e-15 * high, high, _GRID // 4)[1:-1])
    grid = np.unique(grid)
    return _roots_along(function, grid, function(grid), most)


def roots_beyond(function: Function, low: float, high: float) -> list[float]:
    """The roots that the function reaches outside the range, before it turns or leaves its domain."""
    roots = []
    for start, side in ((low, -1), (high, 1)):
        path = onward(start, side, low, high)
        values, stop = walk_until(function, path, _receding)
        remaining = values * np.sign(values[0])
        if (remaining[:stop] < 0).any():  # A mere zero is an asymptote, rounded.
            roots += _roots_along(function, path[:stop], values[:stop], 1)
    return roots


def _receding(values: Floats) -> np.ndarray:
    remaining = values * np.sign(values[0])
    return ~(remaining <= np.fmin.accumulate(remaining) + 1e-9 * remaining[0])


def walk_until(function: Function, path: Floats, stops: Function) -> tuple[Floats, int]:
    """The function along the path, no further than it need be, and the first place that its values mark as a stop."""
    parts = []
    for first in range(0, len(path), _STRIDE):
        parts.append(function(path[first : first + _STRIDE]))
        values = np.concatenate(parts, axis=-1)
        if (marked := stops(values)).any():
            return values, int(marked.argmax())
    return values, len(path)


def point_by_point(function: Function) -> Function:
    """For a Python function, which fails for a whole array if it fails for one value."""

    def halving(x: Floats) -> np.ndarray:
        values = function(x)
        if len(x) == 1 or not np.isnan(values).all():
            return values
        return np.concatenate([halving(half) for half in np.array_split(x, 2)], axis=-1)

    return halving


def onward(start: float, side: int, low: float, high: float) -> Floats:
    """Points from `start` far out to one side: close near it, near zero and within the range."""
    width = high - low or abs(start) or 1.0
    parts: list[Any] = [
        start + side * width * _DISTANCES,
        start * _TOWARDS_ZERO,
        np.linspace(low, high, 257),
        [0.0, start],
    ]
    points = side * np.concatenate(parts)
    return side * np.unique(points[points >= side * start])


def _roots_along(function: Function, path: Floats, values: Floats, most: int) -> list[float]:
    signs = np.sign(values)
    roots: list[float] = []
    for k in np.flatnonzero((signs == 0) | np.append(signs[:-1] * signs[1:] < 0, False))[:_MOST_CROSSINGS]:
        root = float(path[k]) if signs[k] == 0 else _crossing(function, path[k : k + 2], values[k : k + 2])
        if root is not None and not (roots and abs(root - roots[-1]) <= 1e-12 * abs(root)):
            roots.append(root)
        if len(roots) == most:
            break
    return roots


def _crossing(function: Function, ends: Floats, values: Floats) -> float | None:
    """The root between two points of opposite sign, unless a pole or a jump is what changes it."""
    pair = np.array(edge(lambda x: function(x) * np.sign(values[0]) > 0, *ends))
    left = np.abs(function(pair))
    # A smooth function changes in proportion to the distance; rounding may leave a few steps of that.
    share = max(1e-3, 8 * np.spacing(np.abs(ends).max()) / abs(ends[1] - ends[0]))
    shrunk = left.max() <= share * abs(values[1] - values[0]) or left.min() == 0
    return float(pair[left.argmin()]) if shrunk else None

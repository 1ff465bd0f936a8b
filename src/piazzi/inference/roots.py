"""Where a function of one variable takes many values. It takes whole arrays, may have poles and jumps, and is NaN in
places. It is tabulated once, each value is bracketed in the table, and all the brackets are closed together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from piazzi.kernels.compile import Floats, Integers

Function = Callable[[Floats], np.ndarray]
Gaps = Callable[[Floats, Integers], Floats]  # At a point in each of these brackets: zero at its root.

_GRID = 4097
# In widths of the range.
_DISTANCES = np.append(np.geomspace(1e-13, 1e-3, 30, endpoint=False), np.geomspace(1e-3, 1e15, 700))
_TOWARDS_ZERO = np.append(np.geomspace(1e-12, 1.0, 200), np.geomspace(1e-200, 1e-12, 50))
_STRIDE = 128
_MOST_CROSSINGS = 200  # Poles and jumps that are examined before giving up.
_PAIRS_AT_A_TIME = 1 << 20
_MOST_STEPS = 150
_LAST_STEP = 1e-7  # Of a bracket. Interpolation converges so fast that the error after such a step is rounding.


def grid_over(low: float, high: float) -> Floats:
    """It is also geometric, since a dose may span many decades."""
    grid = np.linspace(low, high, _GRID)
    if low >= 0 and high > 10 * low:
        grid = np.append(grid, np.geomspace(low or 1e-15 * high, high, _GRID // 4)[1:-1])
        grid = np.append(grid, [] if low else high * _TOWARDS_ZERO[-50:])
    return np.unique(grid)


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


def walk_until(function: Function, path: Floats, is_enough: Callable[[Floats], Any]) -> Floats:
    """The function along the path, in strides, until its values so far are enough."""
    parts = []
    for first in range(0, len(path), _STRIDE):
        parts.append(function(path[first : first + _STRIDE]))
        if is_enough(values := np.concatenate(parts, axis=-1)):
            break
    return values


def point_by_point(function: Function) -> Function:
    """For a Python function, which fails for a whole array if it fails for one value."""

    def halving(x: Floats) -> np.ndarray:
        values = function(x)
        if len(x) <= 1 or not np.isnan(values).all():
            return values
        return np.concatenate([halving(half) for half in np.array_split(x, 2)], axis=-1)

    return halving


def across_holes(function: Function, width: float) -> Function:
    """For an implicit curve. Where it passes through zero, rounding may keep its own root from settling.

    Such a hole is filled with the mean of the values a little to each side, which is exact to second order.
    """

    def filled(x: Floats) -> np.ndarray:
        values = function(x)
        for step in width * np.array([1e-7, 1e-6, 1e-5]):
            if not (holes := np.isnan(values)).any():
                break
            values = np.where(holes, (function(x - step) + function(x + step)) / 2, values)
        return values

    return filled


def close_in(gaps: Gaps, a: Floats, b: Floats, at_a: Floats, at_b: Floats) -> tuple[Floats, np.ndarray]:
    """For each bracket: where the sign at `a` ends, and whether that is a root, and no pole, jump or edge of a domain.

    Inverse quadratic interpolation, with bisection wherever the last two steps did not halve the gap.
    """
    found, is_root, live = a.copy(), at_a == 0, np.flatnonzero(at_a != 0)
    width, rise, least = np.abs(b - a), np.abs(at_b - at_a), np.fmin(np.abs(at_a), np.abs(at_b))
    # The newest point is c, and the two before it are d and e.
    a, b, at_a, at_b = (each[live] for each in (a, b, at_a, at_b))
    c, at_c, d, at_d, e, at_e = b, at_b, a, at_a, a * np.nan, a * np.nan
    for step in range(_MOST_STEPS):
        x = c - at_c * (slope := (c - d) / (at_c - at_d))
        curved = x + at_c * at_d * (slope - (d - e) / (at_d - at_e)) / (at_c - at_e)
        x = np.where((curved - a) * np.sign(b - a) * np.sign(b - curved) > 0, curved, x)
        near = np.abs(x - c) <= _LAST_STEP * np.minimum(width[live], np.abs(c))
        settled = (at_c == 0) | (near & (np.abs(at_c) <= 1e-3 * least[live]) & (step > 1))
        closed = (
            (np.abs(b - a) <= 2 * np.spacing(np.abs(a)))
            | (np.abs(b - a) < 1e-35 * width[live])
            | (step == _MOST_STEPS - 1)
        )
        if (done := settled | closed).any():
            # A smooth function changes in proportion to the distance; rounding may leave a few steps of that.
            share = np.maximum(1e-3, 8 * np.spacing(np.abs(a)) / width[live])
            smooth = np.maximum(np.abs(at_a), np.abs(at_b)) <= share * rise[live]
            smooth &= np.minimum(np.abs(at_a), np.abs(at_b)) <= least[live]  # Towards a pole it only grows.
            last = np.where((b == 0) | (smooth & (np.abs(at_b) < np.abs(at_a))), b, a)
            found[live[done]] = np.where(settled, np.where(at_c == 0, c, x), last)[done]
            is_root[live[done]] = (settled | (smooth & np.isfinite(rise[live])))[done]
            state = (live, x, a, b, at_a, at_b, c, at_c, d, at_d, at_e)
            live, x, a, b, at_a, at_b, c, at_c, d, at_d, at_e = (each[~done] for each in state)
        if not len(live):
            break
        inside = (np.minimum(a, b) < x) & (x < np.maximum(a, b))
        middle = np.where((a == 0) | (b == 0), 1e-40 * (a + b), a + (b - a) / 2)  # A domain often ends at zero.
        x = np.where(inside & ~(np.abs(at_c) > 0.5 * np.abs(at_e)) & (step < 30), x, middle)
        c, at_c, d, at_d, e, at_e = x, gaps(x, live), c, at_c, d, at_d
        same = at_c * np.sign(at_a) > 0
        a, at_a, b, at_b = (
            np.where(same, c, a),
            np.where(same, at_c, at_a),
            np.where(same, b, c),
            np.where(same, at_b, at_c),
        )
    return found, is_root


def roots_along(function: Function, path: Floats, values: Floats, targets: Floats) -> tuple[Integers, Floats]:
    """Each root for each target, in the order of the targets and then of the path: its target's index, and itself."""
    order = np.argsort(targets)
    ordered, following = targets[order], np.append(values[1:], np.nan)
    # A cell holds the targets that equal its first value, or lie strictly between its two.
    following = np.where(np.isnan(following), values, following)
    first = np.where(following < values, ordered.searchsorted(following, "right"), ordered.searchsorted(values, "left"))
    last = np.where(following > values, ordered.searchsorted(following, "left"), ordered.searchsorted(values, "right"))
    counts = np.where(np.isnan(values), 0, last - first)
    if counts.sum() > _PAIRS_AT_A_TIME and len(targets) > 1:
        half = len(targets) // 2
        (i, x), (j, z) = (roots_along(function, path, values, part) for part in (targets[:half], targets[half:]))
        return np.append(i, j + half), np.append(x, z)
    cells = np.arange(len(path)).repeat(counts)
    which = order[first[cells] + np.arange(len(cells)) - (np.cumsum(counts) - counts)[cells]]
    by_target = np.argsort(which, kind="stable")
    which, cells = which[by_target], cells[by_target]
    early = np.arange(len(which)) - which.searchsorted(which) < _MOST_CROSSINGS
    which, cells = which[early], cells[early]
    wanted, ends = targets[which], np.minimum(cells + 1, len(path) - 1)
    roots, true = close_in(
        lambda x, live: function(x) - wanted[live],
        path[cells],
        path[ends],
        values[cells] - wanted,
        values[ends] - wanted,
    )
    which, roots = which[true], roots[true]
    new = np.ones(len(roots), dtype=bool)
    new[1:] = (np.diff(which) != 0) | (np.abs(np.diff(roots)) > 1e-12 * np.abs(roots[1:]))
    return which[new], roots[new]


def roots_onward(function: Function, path: Floats, targets: Floats, noise: float) -> tuple[Integers, Floats]:
    """As `roots_along`: the first root that the function reaches before it turns by more than `noise`, or fails."""

    def steady(values: Floats) -> Floats:
        """The furthest that it has risen, for as long as it does."""
        highest = np.fmax.accumulate(values)
        return highest[: np.append(values >= highest - noise, False).argmin()]

    def is_enough(values: Floats) -> bool:
        runs = ((steady(sign * values), sign * targets) for sign in (-1, 1))
        return all(len(run) < len(values) or run[-1] > wanted.max() for run, wanted in runs)

    values, found = walk_until(function, path, is_enough), []
    for sign in (-1, 1):
        run, wanted = steady(sign * values), sign * targets
        # A target that is only met, and never passed, is an asymptote, rounded.
        which = np.flatnonzero((run[0] < wanted) & (wanted < run[-1])) if len(run) else np.arange(0)
        k, own = run.searchsorted(wanted[which]), targets[which]
        roots, true = close_in(
            lambda x, live, own=own: function(x) - own[live],  # type: ignore[misc]
            path[k - 1], path[k], values[k - 1] - own, values[k] - own,
        )  # fmt: skip
        found.append((which[true], roots[true]))
    return np.append(found[0][0], found[1][0]), np.append(found[0][1], found[1][1])


def first_outside(low: Floats, high: Floats, starts: Integers, targets: Floats) -> Integers:
    """For each target, the first place from its start at which it is not between `low` and `high`; else their length.

    The tightest limits over every stretch of 2ᵏ places let all the targets go forward by halving strides.
    """
    unknown = np.isnan(low) | np.isnan(high)
    tables = [(np.append(np.where(unknown, np.inf, low), np.inf), np.append(np.where(unknown, -np.inf, high), -np.inf))]
    while (stride := 1 << (len(tables) - 1)) <= len(low):
        floor, ceiling = (each.copy() for each in tables[-1])
        floor[:-stride] = np.maximum(floor[:-stride], floor[stride:])
        ceiling[:-stride] = np.minimum(ceiling[:-stride], ceiling[stride:])
        tables.append((floor, ceiling))
    places = starts.copy()
    for k, (floor, ceiling) in reversed(list(enumerate(tables))):
        places += ((floor[places] <= targets) & (targets <= ceiling[places])) << k
    return places

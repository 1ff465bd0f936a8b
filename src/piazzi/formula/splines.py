"""Natural cubic splines as graphs, in the basis of R's `ns`. The knots are constants, so a saved graph holds them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import ZERO, Node, apply

MOST_SPLINE_PARAMETERS = 200

Knots = tuple[float, ...]  # In rising order, with both ends.


class Spline(NamedTuple):
    size: int  # Its parameters: one fewer than its knots.
    knots: Knots = ()  # Empty until the data has placed them.


def spline_basis(x: Node, knots: Knots) -> list[Node]:
    """The combinations of cubic B-splines that are zero at the first knot, and straight at and beyond both ends."""
    low, high = knots[0], knots[-1]
    padded = (low,) * 3 + knots + (high,) * 3
    cubics = _b_splines(apply("min", apply("max", x, low), high), padded)[1:]

    # A derivative of Σ c·B has the differences of c for coefficients, and at an end only the outermost counts.
    t, identity = (np.array(padded) - low) / (high - low), np.eye(len(cubics) + 1)[:, 1:]
    slopes = 3 * np.diff(identity, axis=0) / (t[4:-1] - t[1:-4])[:, None]
    bends = 2 * np.diff(slopes, axis=0) / (t[4:-2] - t[2:-4])[:, None]
    natural = np.linalg.qr(bends[[0, -1]].T + 0.0, mode="complete")[0][:, 2:]

    parts = [*cubics, apply("min", 0, x - low), apply("max", 0, x - high)]
    shares = np.vstack([natural, slopes[[0, -1]] @ natural / (high - low)])
    sums = (sum((s * part for s, part in zip(own, parts, strict=True) if s), ZERO) for own in shares.T.tolist())
    return [apply("copy", node) for node in sums]


def _b_splines(x: Node, t: Knots) -> list[Node]:
    """By the recurrence of Cox and de Boor, which adds only positive terms, and is exactly 0 outside a support."""
    beyond = [apply("le", knot, x) if knot < t[-1] else ZERO for knot in t]
    splines = [beyond[j] - beyond[j + 1] for j in range(len(t) - 1)]
    for degree in (1, 2, 3):
        scaled = [ZERO if b is ZERO else b * (1 / (t[j + degree] - t[j])) for j, b in enumerate(splines)]
        splines = [(x - t[j]) * scaled[j] + (t[j + degree + 1] - x) * scaled[j + 1] for j in range(len(scaled) - 1)]
    return splines

"""Carry an interval through functions of one uncertain quantity, and through a ratio by Fieller's theorem.

Fieller (1954), J. R. Stat. Soc. B 16(2), 175-185.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from piazzi.formula.graph import ONE, Node, column, substitute, walk
from piazzi.inference.restating import linearised
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import UNBOUNDED
from piazzi.solve.solution import Solution

_HUGE = 1e250


def fieller_interval(solution: Solution, node: Node, critical: float) -> tuple[float, float]:
    chain = chain_of(node)
    return carried(chain, _fieller(solution, *_fraction(chain[-1]), critical))


def chain_of(node: Node) -> list[Node]:
    """From the node inwards, for as long as each has one uncertain argument."""
    chain = [node]
    while len(uncertain := {a for a in chain[-1].args if a.has_parameters}) == 1:
        chain.extend(uncertain)
    return chain


def carried(chain: list[Node], ends: tuple[float, float]) -> tuple[float, float]:
    """The interval of a chain's first node, from that of its last."""
    for outer, inner in reversed(list(itertools.pairwise(chain))):
        ends = image(outer, inner, ends)
    return ends


def _fraction(root: Node) -> tuple[Node, Node]:
    """The node over one denominator."""
    parts: dict[Node, tuple[Node, Node]] = {}
    for node in walk([root]):
        parts[node] = node, ONE
        if node.has_parameters and node.op in ("add", "sub", "mul", "div", "neg"):
            (a, b), (c, d) = parts[node.args[0]], parts[node.args[-1]]
            if node.op in ("add", "sub"):
                c = c if node.op == "add" else -c
                parts[node] = (a + c, b) if b is d else (a * d + c * b, b * d)
            else:
                parts[node] = (-a, b) if node.op == "neg" else (a * c, b * d) if node.op == "mul" else (a * d, b * c)
    return parts[root]


def _fieller(solution: Solution, top: Node, bottom: Node, critical: float) -> tuple[float, float]:
    """The ratios r for which top - r·bottom is within `critical` standard errors of zero."""
    (above, above_slopes), (below, below_slopes) = linearised(solution.user, top), linearised(solution.user, bottom)
    with np.errstate(all="ignore"):
        ratio, root = np.float64(above) / below, solution.user.root * (critical * solution.scale)
        # With r = ratio + δ the condition is δ² ≤ |u - δ·v|², in which nothing large cancels.
        u, v = (above_slopes - ratio * below_slopes) @ root / below, below_slopes @ root / below
        firmness, size = 1 - v @ v, math.hypot(*u)
        if not firmness > 0:
            return UNBOUNDED
        lean = float(u @ v) / size if size else 0.0
        half = math.sqrt(lean * lean + firmness)
        return float(ratio + size * (-lean - half) / firmness), float(ratio + size * (-lean + half) / firmness)


def image(outer: Node, inner: Node, ends: tuple[float, float]) -> tuple[float, float]:
    """The least and greatest values of `outer` as `inner`, the only uncertain thing in it, runs between its ends."""
    low, high = ends
    # Except in tan, each pole and each edge of a domain is at one of these.
    edges = [point for point in (-1.0, -1e-307, 0.0, 1.0) if low < point < high]
    grid = np.concatenate([np.linspace(max(low, -_HUGE), min(high, _HUGE), 513), ends, edges])
    values = evaluate([substitute(outer, {inner: column("u")})], Rows({"u": grid}, len(grid)))[0]
    if outer.op == "tan" and np.floor(low / math.pi + 0.5) != np.floor(high / math.pi + 0.5):
        return UNBOUNDED
    values = np.where(np.abs(values) > _HUGE, np.copysign(math.inf, values), values)
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))

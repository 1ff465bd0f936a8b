"""Rewrite rates so that steps end at their corners, and cannot carry a state where the true solution never goes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from piazzi.formula.graph import ZERO, Node, apply, column, rewrite, substitute, walk
from piazzi.formula.operators import KINKS
from piazzi.formula.system import Dynamics

_ROUNDED = 1e-9  # The share of a level within which the root of a height above it is rounded off.
_PLAY = 1e-13
_POLYNOMIAL = frozenset({"add", "mul", "div", "pow", "column"})


def holding(roots: Sequence[Node], leaves: Iterable[Node]) -> set[Node]:
    """The leaves, and the nodes that depend on them."""
    found = set(leaves)
    found.update(node for node in walk(roots) if not found.isdisjoint(node.args))
    return found


def guarded_rates(dynamics: Dynamics) -> tuple[list[Node], dict[Node, Node]]:
    """The rates; and how far past it each corner's switch flips, so that a state may come to rest on it."""
    initial = {state.value: state.initial for state in dynamics.states}
    corners: dict[Node, Node] = {}  # Each kink of a state, by the switch that stands for it.

    def guarded(node: Node) -> Node:
        if node.op in KINKS and not initial.keys().isdisjoint(walk([node])):
            corners[switched := _switched(node)] = node
            return switched
        if node.op == "sqrt" or (node.op == "pow" and (node.args[1].op != "constant" or node.args[1].value % 1)):
            return _fractional(node, initial, corners)
        return _short_of_pole(node, initial, column(dynamics.time)) if node.op == "div" else node

    rates = rewrite([state.rate for state in dynamics.states], guarded)
    moving, switches = holding(rates, initial), [node.args[0] for node in corners if node.op == "where"]
    return rates, {switch: _PLAY * _level(switch, moving) for switch in switches if switch.op == "lt"}


def _level(node: Node, moving: set[Node]) -> Node:
    """The size of the terms of a difference, to which its rounding is in proportion."""
    if node in moving and node.op in ("lt", "add", "sub"):
        return _level(node.args[0], moving) + _level(node.args[1], moving)
    return apply("abs", node)


def _switched(kink: Node) -> Node:
    """A step across a corner loses digits, and its estimate of the error does not show that."""
    if kink.op == "abs":
        return apply("where", apply("lt", kink.args[0], 0), -kink.args[0], kink.args[0])
    return apply("where", apply("lt", *kink.args), *kink.args[:: 1 if kink.op == "min" else -1])


def _fractional(power: Node, initial: dict[Node, Node], corners: dict[Node, Node]) -> Node:
    """A tank that has drained is empty, though a step may overshoot."""
    base, *exponent = power.args
    if base not in initial and corners.keys().isdisjoint(walk([base])):
        return power
    kept = apply("max", base, 0)
    heights = [a for a in corners[base].args if a is not ZERO] if base in corners else []
    if len(heights) != 1 or heights[0].op != "sub":
        return apply(power.op, kept, *exponent)
    # The root of a height above a brim has an infinite slope there, which no step could follow.
    rounded = kept + (_ROUNDED * sum((apply("abs", side) for side in heights[0].args), ZERO) + 1e-300)
    return apply(power.op, rounded, *exponent) * (kept / rounded)


def _short_of_pole(ratio: Node, initial: dict[Node, Node], time: Node) -> Node:
    """y/(K + y) looks the same on both sides of a narrow pole. Beyond it the rate is NaN, so that such steps fail."""
    above, below = ratio.args
    moving = holding([below], initial)
    terms = [a for node in walk([below]) if node.op == "add" and node in moving for a in node.args]
    if (
        below.op != "add"
        or moving.issuperset(terms)
        or any(node.op not in _POLYNOMIAL for node in moving)
        or not {time}.isdisjoint(walk([below]))
        or below in walk([above])  # Then the pole may cancel.
    ):
        return ratio
    side = apply("sign", substitute(below, initial))
    return ratio * apply("where", apply("lt", side * below, 0), math.nan, 1)

"""Undo operators: given what a node should be, find what one of its arguments must be."""

from __future__ import annotations

from collections.abc import Callable

from piazzi.formula.graph import Node, apply, walk

_INVERSES: dict[str, Callable[[Node], Node]] = {
    "neg": lambda t: -t,
    "exp": lambda t: apply("log", t),
    "expm1": lambda t: apply("log1p", t),
    "log": lambda t: apply("exp", t),
    "log1p": lambda t: apply("expm1", t),
    "log10": lambda t: apply("pow", 10, t),
    "log2": lambda t: apply("pow", 2, t),
    "sqrt": lambda t: apply("max", t, 0) ** 2,
    "logistic": lambda t: apply("log", t / (1 - t)),
    "tanh": lambda t: 0.5 * apply("log1p", 2 * t / (1 - t)),
    "sinh": lambda t: apply("sign", t) * apply("log", apply("abs", t) + apply("sqrt", t * t + 1)),
    "lambertw": lambda t: t * apply("exp", t),
    "asin": lambda t: apply("sin", t),
    "acos": lambda t: apply("cos", t),
    "atan": lambda t: apply("tan", t),
}


def undo(op: str, position: int, other: Node, target: Node) -> Node | None:
    """The argument at `position` that makes `op` give `target`, if there is one; for a power, the positive root."""
    if op == "add":
        return target - other
    if op == "sub":
        return other - target if position else target + other
    if op in ("mul", "mulz"):
        return target / other
    if op in ("div", "divz"):
        return other / target if position else target * other
    if op == "pow":
        return apply("log", target) / apply("log", other) if position else target ** (1 / other)
    return _INVERSES[op](target) if op in _INVERSES else None


def solve_for(root: Node, unknown: Node, target: Node, positive: bool) -> Node | None:
    """The value of `unknown` at which root = target, or None if undoing operators does not single it out.

    A power has one root only where its base is known to be `positive`.
    """
    while root is not unknown:
        holds = [unknown in walk([a]) for a in root.args]
        if root.op == "div" and root.args[1].op in ("add", "sub") and root.args[1].args[1] is root.args[0]:
            # The odds u/(c - u) and the saturation u/(c + u).
            whole, sign = root.args[1].args[0], 1 if root.args[1].op == "sub" else -1
            if unknown in walk([whole]):
                return None
            root, target = root.args[0], whole / (1 / target + sign)
            continue
        if sum(holds) != 1:
            return None
        position = holds.index(True)
        inner, other = root.args[position], root.args[position - 1]
        if root.op == "pow" and position == 0:
            if other.op == "constant" and other.value % 2 == 1:
                root, target = inner, apply("sign", target) * apply("abs", target) ** (1 / other)
                continue
            if other.op == "constant" and other.value % 2 == 0 and not (positive and inner is unknown):
                return None
            target = apply("max", target, 0)
        undone = undo(root.op, position, other, target)
        if undone is None:
            return None
        root, target = inner, undone
    return target

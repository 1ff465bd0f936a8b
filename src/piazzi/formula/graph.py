"""Expression graphs. Equal expressions are the same object, so shared work is found by identity."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from piazzi.forking import held_across_fork
from piazzi.formula.operators import OPERATORS


class Node:
    """An operator applied to `args`, or a leaf: a "constant", a "column", a "parameter" or a "table"."""

    __slots__ = ("__weakref__", "args", "has_data", "has_parameters", "name", "op", "value")

    def __init__(self, op: str, args: tuple[Node, ...], name: str, value: float) -> None:
        self.op = op
        self.args = args
        self.name = name
        self.value = value
        self.has_data: bool = op == "column"
        self.has_parameters: bool = op == "parameter"
        for a in args:
            self.has_data |= a.has_data
            self.has_parameters |= a.has_parameters

    def __add__(self, other: Node | float) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Node | float) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Node | float) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return apply("div", other, self)

    def __pow__(self, other: Node | float) -> Node:
        return apply("pow", self, other)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __reduce__(self) -> tuple[Any, ...]:
        return unflatten, (flatten(self),)

    def __repr__(self) -> str:
        if self.args:
            return f"{self.op}({', '.join(map(repr, self.args))})"
        return repr(self.value) if self.op == "constant" else self.name


_known: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_creating = held_across_fork(threading.Lock())


def _intern(op: str, args: tuple[Node, ...], name: str = "", value: float = 0.0) -> Node:
    key = (op, name, *map(id, args))  # A node keeps its arguments alive, so their ids are not reused.
    node = _known.get(key)
    if node is None:
        with _creating:
            node = _known.setdefault(key, Node(op, args, name, value))
    return node


def constant(value: float) -> Node:
    value = float(value) + 0.0  # One zero, without a sign.
    return _intern("constant", (), value.hex(), value)


def column(name: str) -> Node:
    return _intern("column", (), name)


def parameter(name: str) -> Node:
    """A number that is the same in every row, given when the graph is evaluated."""
    return _intern("parameter", (), name)


def table(text: str) -> Node:
    """The knots of a broken line, as numbers parted by spaces: every x, in rising order, and then every y."""
    node = _intern("table", (), text)
    if not knots_of(node).size:
        raise ValueError("a table needs a knot")
    return node


@lru_cache(maxsize=64)
def knots_of(node: Node) -> NDArray[np.float64]:
    """A table's x and y: (2, knots)."""
    return np.array(node.name.split(), np.float64).reshape(2, -1)


ZERO, ONE, MINUS_ONE = constant(0), constant(1), constant(-1)


def apply(op: str, *operands: Node | float) -> Node:
    """The node for op(*operands), with constants folded and identities removed."""
    args = tuple([a if isinstance(a, Node) else constant(a) for a in operands])
    for a in args:
        if a.op != "constant":
            return _simplified(op, args) or _intern(op, args)
    with np.errstate(all="ignore"):
        return constant(OPERATORS[op].fold(*(a.value for a in args)))


def _simplified(op: str, args: tuple[Node, ...]) -> Node | None:
    a, b = args[0], args[-1]
    if op == "mul" or op == "mulz":
        if a is ZERO or b is ZERO:
            return ZERO
        if a is ONE or b is ONE:
            return b if a is ONE else a
        if a is MINUS_ONE or b is MINUS_ONE:
            return -b if a is MINUS_ONE else -a
    elif op == "add":
        if a is ZERO or b is ZERO:
            return b if a is ZERO else a
    elif op == "sub":
        if a is b:
            return ZERO
        if a is ZERO or b is ZERO:
            return -b if a is ZERO else a
    elif op == "div" or op == "divz":
        if b is ONE or a is ZERO:
            return a
    elif op == "pow":
        if b is ONE or b is ZERO:
            return a if b is ONE else ONE
    elif op == "neg":
        if a.op == "neg":
            return a.args[0]
    elif op == "where":
        if a.op == "constant" or args[1] is b:
            return b if a is ZERO else args[1]
    elif (op == "sum_error" and ZERO in args) or (op == "product_error" and (ZERO in args or ONE in args)):
        return ZERO
    return None


def walk(roots: Iterable[Node], stop: str = "") -> list[Node]:
    """Each node under the roots once, arguments first, left to right. The operator `stop` counts as a leaf.

    A sum of a thousand terms is a thousand nodes deep, so nothing here recurses.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Any] = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node is None:  # The arguments of the node below it are done.
            order.append(stack.pop())
        elif node not in seen:
            seen.add(node)
            if node.args and node.op != stop:
                stack += (node, None, *node.args[::-1])
            else:
                order.append(node)
    return order


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Rebuild the roots from the leaves up, passing each rebuilt node through `rule`."""
    changed: dict[Node, Node] = {}
    for node in walk(roots):
        if (new := rule(_rebuilt(node, changed) if changed else node)) is not node:
            changed[node] = new
    return [changed.get(root, root) for root in roots]


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    changed: dict[Node, Node] = {}
    for node in walk([root]):
        if (new := replacements.get(node) or _rebuilt(node, changed)) is not node:
            changed[node] = new
    return changed.get(root, root)


def _rebuilt(node: Node, changed: Mapping[Node, Node]) -> Node:
    for argument in node.args:
        if argument in changed:
            return apply(node.op, *[changed.get(a, a) for a in node.args])
    return node


def columns_in(*roots: Node) -> tuple[str, ...]:
    return tuple(node.name for node in walk(roots) if node.op == "column")


def parameters_in(*roots: Node) -> tuple[str, ...]:
    return tuple(node.name for node in walk(roots) if node.op == "parameter")


def terms_of(root: Node) -> list[Node]:
    """The terms of a sum or difference, without their signs."""
    terms, stack = [], [root]
    while stack:
        node = stack.pop()
        if node.op in ("add", "sub", "neg"):
            stack.extend(reversed(node.args))
        else:
            terms.append(node)
    return terms


def flatten(root: Node) -> list[list[Any]]:
    """The graph as JSON-ready rows: [leaf kind, name or value], or [operator, argument rows...]."""
    order = walk([root])
    row_of = {node: i for i, node in enumerate(order)}
    return [
        [node.op, *(row_of[a] for a in node.args)]
        if node.args
        else [node.op, repr(node.value) if node.op == "constant" else node.name]
        for node in order
    ]


def unflatten(rows: Sequence[Sequence[Any]]) -> Node:
    """The inverse of `flatten`. Rows that are not a graph raise LookupError, TypeError or ValueError."""
    leaves: dict[str, Callable[[Any], Node]] = {
        "constant": constant,
        "column": column,
        "parameter": parameter,
        "table": table,
    }
    nodes: list[Node] = []
    for op, *rest in rows:
        if len(rest) != (1 if op in leaves else OPERATORS[op].arity):
            raise ValueError(f"{op} cannot take {len(rest)} arguments")
        nodes.append(leaves[op](str(rest[0])) if op in leaves else apply(op, *(nodes[i] for i in rest)))
        if op in ("interp", "interp_slope") and nodes[rest[1]].op != "table":
            raise ValueError(f"{op} needs a table")
    return nodes[-1]

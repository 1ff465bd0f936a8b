"""What a model's graph says about points that give the same curve: like components, phases, frequencies."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from piazzi.formula.calculus import gradient, jacobian_of
from piazzi.formula.graph import ONE, Node, parameter, parameters_in, substitute, terms_of, walk
from piazzi.formula.operators import PERIODIC, PRODUCTS

Component = tuple[str, ...]  # Nonlinear parameters, starting with the one that components are ordered by.

_OPPOSITES = (
    ("top", "bottom"), ("top", "bot"), ("upper", "lower"), ("max", "min"), ("high", "low"), ("hi", "lo"),
    ("ceiling", "floor"),
)  # fmt: skip


class Angle(NamedTuple):
    """A parameter inside sin, cos or tan."""

    name: str
    argument: Node
    slope: Node  # Of the argument along the parameter: it holds data for a frequency, and none for a phase.


class Symmetries(NamedTuple):
    families: tuple[tuple[Component, ...], ...]  # The components in each can trade places.
    phases: tuple[Angle, ...]
    frequencies: tuple[Angle, ...]
    offsets: tuple[str, ...]  # Linear parameters that only raise or lower the curve.
    rates: tuple[str, ...]  # Nonlinear parameters that are neither places nor angles.
    levels: tuple[tuple[str, str], ...]  # Pairs whose names say that the first is above the second.


@lru_cache(maxsize=256)
def symmetries_of(curve: Node, linear: tuple[str, ...], nonlinear: tuple[str, ...]) -> Symmetries:
    angles: dict[str, Angle] = {}
    for node in walk([curve]):
        if node.op in PERIODIC and node.has_data:
            names = [name for name in parameters_in(node) if name in nonlinear]
            for name, slope in zip(names, gradient(node.args[0], list(map(parameter, names))), strict=True):
                angles.setdefault(name, Angle(name, node.args[0], slope))
    phases = tuple(angle for angle in angles.values() if not angle.slope.has_data)
    frequencies = tuple(angle for angle in angles.values() if angle.slope.has_data)
    jacobian = jacobian_of(curve, linear)
    offsets = tuple(name for name, slope in zip(linear, jacobian, strict=True) if not slope.has_data)
    nodes = walk([curve])
    places = {a.name for node in nodes if node.op in ("add", "sub", "lt", "le") and node.has_data for a in node.args}
    leading = (places - {angle.name for angle in phases}) | {angle.name for angle in frequencies}
    rates = tuple(name for name in nonlinear if name not in places and name not in angles)
    families = _families(nodes, linear, nonlinear, leading)
    return Symmetries(families, phases, frequencies, offsets, rates, _levels(linear + nonlinear))


def _levels(names: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Such as top and bottom, or Emax and Emin."""
    spelt = {name.lower(): name for name in names}
    pairs = ((name, spelt.get(key.replace(*words), name)) for key, name in spelt.items() for words in _OPPOSITES)
    return tuple((upper, lower) for upper, lower in pairs if upper != lower)


def _families(
    nodes: Sequence[Node], linear: tuple[str, ...], nonlinear: tuple[str, ...], leading: set[str]
) -> tuple[tuple[Component, ...], ...]:
    inner = {a for node in nodes if node.op in ("add", "sub", "neg") for a in node.args}
    factors = {a for node in nodes if node.op in PRODUCTS for a in node.args}
    families: dict[frozenset[Component], tuple[Component, ...]] = {}
    for node in nodes:
        if node.op in ("add", "sub") and node not in inner and node.has_data:
            terms = [substitute(t, dict.fromkeys(map(parameter, linear), ONE)) for t in terms_of(node) if t.has_data]
            # Shares such as f and 1 - f differ in form, and are refitted once the components have moved.
            found = _alike(terms, nonlinear, leading) or _alike(list(map(_core, terms)), nonlinear, leading)
        elif node.op in PRODUCTS and node not in factors and node.has_data:
            found = [family for side in _sides(node) for family in _alike(side, nonlinear, leading)]
        else:
            continue
        families.update({frozenset(family): family for family in found})
    return tuple(families.values())


def _sides(product: Node) -> tuple[list[Node], list[Node]]:
    """The factors that hold data, above the line and below it."""
    sides: tuple[list[Node], list[Node]] = ([], [])
    stack = [(product, False)]
    while stack:
        node, below = stack.pop()
        if node.op in PRODUCTS and node.has_data:
            stack += [(node.args[1], below != node.op.startswith("div")), (node.args[0], below)]
        elif node.has_data:
            sides[below].append(node)
    return sides


def _core(term: Node) -> Node:
    above, below = _sides(term)
    return math.prod(above, start=ONE) / math.prod(below, start=ONE)


def _alike(parts: list[Node], nonlinear: tuple[str, ...], leading: set[str]) -> list[tuple[Component, ...]]:
    """Groups of parts that differ only in the names of their own parameters."""
    owned = [tuple(name for name in parameters_in(part) if name in nonlinear) for part in parts]
    # A parameter that several different parts use, such as a common width, belongs to none of them.
    users = Counter(name for names in set(owned) for name in names)
    alike: dict[Node, dict[Component, None]] = {}
    for part, names in zip(parts, owned, strict=True):
        own = tuple(sorted((name for name in names if users[name] == 1), key=lambda name: name not in leading))
        if own:
            shape = substitute(part, {parameter(name): parameter(f"\0{i}") for i, name in enumerate(own)})
            alike.setdefault(shape, {})[own] = None
    return [tuple(found) for found in alike.values() if len(found) > 1]

"""What a model's graph says about points that give the same curve: like components, phases, frequencies."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, Node, parameter, parameters_in, substitute, terms_of, walk
from piazzi.formula.operators import PERIODIC

Component = tuple[str, ...]  # Nonlinear parameters, starting with the one that components are ordered by.


class Angle(NamedTuple):
    """A parameter inside sin, cos or tan."""

    name: str
    argument: Node
    slope: Node  # Of the argument along the parameter: it holds data for a frequency, and none for a phase.


class Symmetries(NamedTuple):
    families: tuple[tuple[Component, ...], ...]  # The components in each can trade places.
    phases: tuple[Angle, ...]
    frequencies: tuple[Angle, ...]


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
    return Symmetries(_families(curve, linear, nonlinear, frequencies, phases), phases, frequencies)


def _families(
    curve: Node, linear: tuple[str, ...], nonlinear: tuple[str, ...], frequencies: tuple[Angle, ...],
    phases: tuple[Angle, ...],
) -> tuple[tuple[Component, ...], ...]:  # fmt: skip
    nodes = walk([curve])
    inner = {a for node in nodes if node.op in ("add", "sub", "neg") for a in node.args}
    places = {a.name for node in nodes if node.op in ("add", "sub", "lt", "le") and node.has_data for a in node.args}
    leading = (places - {angle.name for angle in phases}) | {angle.name for angle in frequencies}
    families: dict[frozenset[Component], tuple[Component, ...]] = {}
    for node in nodes:
        if node.op not in ("add", "sub") or node in inner or not node.has_data:
            continue
        terms = [substitute(t, dict.fromkeys(map(parameter, linear), ONE)) for t in terms_of(node) if t.has_data]
        owned = [tuple(name for name in parameters_in(term) if name in nonlinear) for term in terms]
        # A parameter that several different terms use, such as a common width, is no part of any of them.
        users = Counter(name for names in set(owned) for name in names)
        alike: dict[Node, dict[Component, None]] = {}
        for term, names in zip(terms, owned, strict=True):
            own = tuple(sorted((name for name in names if users[name] == 1), key=lambda name: name not in leading))
            if own:
                shape = substitute(term, {parameter(name): parameter(f"\0{i}") for i, name in enumerate(own)})
                alike.setdefault(shape, {})[own] = None
        families.update({frozenset(found): tuple(found) for found in alike.values() if len(found) > 1})
    return tuple(families.values())

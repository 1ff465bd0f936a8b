"""Derive from a model's graph how to draw each nonlinear parameter, whatever the units or the spelling.

A parameter matters where it makes something happen within the data: two terms of a sum are of one
size, the argument of a function is of order one, or the curve meets the response. Each such *site*
lies on a path from the parameter to the root. Undoing the operators on that path, at a randomly
chosen row, turns a target at the site into a value of the parameter. Parameters are drawn in turn,
so that each can use those before it: a peak's centre, then its width.

The recipes are graphs too. Their columns are the random numbers and the chosen rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from piazzi.formula.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    column,
    knots_of,
    parameter,
    rewrite,
    substitute,
    terms_of,
    walk,
)
from piazzi.formula.inverse import undo
from piazzi.formula.operators import PERIODIC, PRODUCTS

# The random columns of each parameter: two uniform numbers, a sign, a size near one, a size of any
# order, a total phase, and the value to keep instead (or NaN).
RANDOM = ("pick", "mode", "sign", "size", "broad", "phase", "keep")

_MOST_PATHS = 4
_SUMS = frozenset({"add", "sub"})
_MEETINGS = frozenset({"lt", "le", "eq", "ne", "min", "max", "atan2"})
_POWERS = PRODUCTS | {"pow", "sqrt"}
_WAVES = PERIODIC | {"j0", "j1"}
_TRANSPARENT = frozenset({"neg", "abs", "sqrt", "where", "min", "max", "sign"})

Path = list[tuple[Node, int]]  # From the parameter upwards: each node, and which argument leads down.


class Recipe(NamedTuple):
    name: str
    graph: Node
    parent: int  # The earlier recipe whose row this one's should often lie near, or -1.
    angle: Node | None  # For a frequency: the function of the data that the phase grows with.


class _Site(NamedTuple):
    value: Node
    rank: int  # 0: all that it needs is known; 1: it at least involves data; 2: neither.
    angle: Node | None = None


def random_column(name: str, kind: str) -> str:
    return f"{kind}\0{name}"


def row_column(name: str, which: int, data: str) -> str:
    return f"{which}\0{name}\0{data}"


def _paths(root: Node, leaf: Node) -> Iterator[Path]:
    holds = {leaf}
    for node in walk([root]):
        if not holds.isdisjoint(node.args):
            holds.add(node)
    stack: list[tuple[Node, Path]] = [(root, [])] if root in holds else []
    while stack:
        node, above = stack.pop()
        if node is leaf:
            yield above
        ways = [(a, [(node, i), *above]) for i, a in enumerate(node.args) if a in holds]
        # Only the first few paths are used, so the limit at a removable singularity comes after the general case.
        stack.extend(ways if node.op == "where" and node.args[0].op == "eq" else ways[::-1])


class _Drawing:
    """The sites of one parameter, given which others are known. Known parameters stay symbols here."""

    def __init__(self, name: str, unknown: frozenset[Node], left: Node) -> None:
        self.name, self.unknown, self.left = name, unknown, left
        self.pick, self.mode, self.sign, self.size, self.broad, self.phase, self.keep = (
            column(random_column(name, kind)) for kind in RANDOM
        )

    def at(self, node: Node, which: int = 0) -> Node:
        """The node in one of this parameter's two rows."""
        return rewrite([node], lambda n: column(row_column(self.name, which, n.name)) if n.op == "column" else n)[0]

    def known(self, node: Node) -> bool:
        return self.unknown.isdisjoint(walk([node]))

    def known_part(self, node: Node) -> Node:
        return substitute(node, {term: ZERO for term in terms_of(node) if not self.known(term)})

    def solve(self, path: Path, target: Node, differenced: bool = False) -> Node | None:
        """The parameter's value that makes the top of the path equal `target`, or change by it between two rows."""
        for node, position in reversed(path):
            other = node.args[position - 1]
            if node.op in _SUMS:
                other = ZERO if differenced else self.at(self.known_part(other))
            elif node.op in PRODUCTS and differenced and other.has_data:
                first, second = self.at(other), self.at(other, 1)
                divisor = node.op in ("div", "divz") and position == 0
                other, differenced = 1 / (1 / first - 1 / second) if divisor else first - second, False
            elif node.op in ("where", "min", "max", "abs", "sign"):
                continue
            else:
                other = self.at(other)
            if node.op in ("pow", "exp", "sqrt"):
                target = apply("abs", target)
            undone = undo(node.op, position, other, target)
            if undone is None:
                return None
            target = undone
        return target

    def balance(self, op: str, other: Node, ratio: bool) -> Node:
        """A term that cancels the `other` in one row, or just outside the data, or is merely of its size.

        A `ratio` to the data, as in f/f0 - 1, cancels even a constant in one row.
        """
        here, cancelling = self.at(other), -1 if op == "add" else 1
        scaled = here * self.size * self.sign
        if not other.has_data:
            alike = apply("where", apply("lt", self.mode, 0.3), here * -cancelling * self.size, scaled)
            return apply("where", apply("lt", self.mode, 0.6), alike, here) if ratio and op == "sub" else alike
        beyond = here + (here - self.at(other, 1)) * self.size
        exact = apply("where", apply("lt", self.mode, 0.5), here, beyond) * cancelling
        return apply("where", apply("lt", self.mode, 0.75), exact, scaled)

    def sites(self, path: Path) -> Iterator[_Site]:
        complete, with_data, straight, slope = True, False, True, None
        for level, (node, position) in enumerate(path):
            other, below = node.args[position - 1], path[:level]
            rank = 0 if complete else 1 if with_data else 2
            targets: list[tuple[Node, bool]] = []
            blocked = False
            if node.op in _SUMS or node.op in _MEETINGS:
                part = self.known_part(other)
                if part is not ZERO:
                    rank = rank if part is other else max(rank, 1 if with_data or part.has_data else 2)
                    ratio = with_data and all(step.op in _POWERS for step, _ in below)
                    targets.append((self.balance(node.op, part, ratio), False))
                elif other is ZERO:
                    targets.append((ZERO, False))
                complete &= part is other
                with_data |= part.has_data
                blocked = node.op not in _SUMS and node.op not in _TRANSPARENT
            elif node.op in PRODUCTS:
                blocked, with_data = not self.known(other), with_data or other.has_data
                if other.has_data and straight:
                    slope = _data_part(other) ** (-1 if node.op in ("div", "divz") and position == 0 else 1)
            elif node.op == "pow":
                if position == 1 and not with_data:  # An exponent is near one.
                    targets.append((self.size**0.5 * self.sign, False))
                elif position == 1:
                    targets.append((self.size * self.sign, slope is not None))
                elif other.has_data:  # The base of a geometric series.
                    if self.known(other):
                        steps = apply(
                            "where", apply("lt", self.mode, 0.5), self.at(other), self.at(other) - self.at(other, 1)
                        )
                        targets.append((apply("exp", self.size * self.sign / steps), False))
                elif other.has_parameters and not (level and path[level - 1][0].op in _SUMS):
                    targets.append((self.size**0.5, False))
                blocked, straight, slope = not self.known(other), False, None
            elif node.op == "voigt":
                if position:  # A width is of the size of a row's distance from the centre.
                    blocked = not self.known(node.args[0])
                    distance = self.broad if blocked else apply("abs", self.at(node.args[0])) * self.size**0.5
                    if (value := self.solve(below, distance)) is not None:
                        yield _Site(value, 2 if blocked else rank)
                return
            elif node.op == "interp":
                low, high = knots_of(node.args[1])[0, [0, -1]].tolist()
                if (value := self.solve(below, low + self.mode * (high - low))) is not None:
                    yield _Site(value, rank)
                return
            elif node.op in _WAVES:
                value = self.solve(below, self.phase, True) if slope else self.solve(below, 6.3 * self.mode - 3.15)
                if value is not None:
                    yield _Site(value, 0 if slope else rank, slope)
                return
            elif node.op not in _TRANSPARENT:
                targets.append((self.size * self.sign, slope is not None))
                straight, slope = False, None
            elif node.op == "where" and position == 0:
                return
            for target, differenced in targets:
                for value in {self.solve(below, target): 0, self.solve(below, target, differenced): 0}:
                    if value is not None:
                        yield _Site(value, rank)
            if blocked:
                return
        value = self.solve(path, self.at(self.left))
        if value is not None:
            yield _Site(value, 0 if complete else 1 if with_data else 2)

    def last_resort(self, path: Path) -> list[_Site]:
        """With no site, as in (s/x)^12 - (s/x)^6, the first product with data is taken to be of order one."""
        for level, (node, position) in enumerate(path):
            if node.op not in _SUMS and not self.known(node.args[position - 1]) and len(node.args) > 1:
                break
            if node.has_data and (value := self.solve(path[: level + 1], self.size * self.sign)):
                return [_Site(value, 2)]
        return []

    def mixture(self, paths: list[list[_Site]]) -> Node:
        """Mostly the site nearest to the parameter on some path; sometimes a later one, or no site at all."""
        blind = self.broad * self.sign
        weights: dict[Node, float] = {}
        for sites in paths:
            for order, site in enumerate(sites[:5]):
                weights[site.value] = (
                    weights.get(site.value, 0) + (8 if site.angle else 1) * (1, 0.7, 0.4, 0.3, 0.3)[order]
                )
        if not weights:
            return apply("where", apply("lt", self.pick, 0.6), self.size**0.5, blind)
        chosen, edge = blind, 0.94
        for value, weight in reversed(weights.items()):
            chosen = apply("where", apply("lt", self.pick, edge), value, chosen)
            edge -= 0.94 * weight / sum(weights.values())
        return _finite_or(chosen, _finite_or(next(iter(weights)), blind))


def _finite_or(value: Node, fallback: Node) -> Node:
    return apply("where", apply("lt", apply("abs", value), float("inf")), value, fallback)


def _data_part(node: Node) -> Node:
    while node.has_parameters:
        node = next(a for a in node.args if a.has_data)
    return node


@lru_cache(maxsize=256)
def recipes(curve: Node, left: Node, linear: tuple[str, ...], nonlinear: tuple[str, ...]) -> tuple[Recipe, ...]:
    """A recipe for each nonlinear parameter, in the order in which they are drawn."""
    paths = {name: list(islice(_paths(curve, parameter(name)), _MOST_PATHS)) for name in nonlinear}
    unknown = frozenset(map(parameter, linear + nonlinear))
    drawn: dict[Node, Node] = {}
    result: list[Recipe] = []
    while paths:
        best: tuple[int, _Drawing, list[list[_Site]]] | None = None
        for name, ways in paths.items():
            drawing = _Drawing(name, unknown, left)
            found = [sites for path in ways if (sites := list(drawing.sites(path)) or drawing.last_resort(path))]
            rank = min((sites[0].rank for sites in found), default=3)
            if best is None or rank < best[0]:
                best = rank, drawing, found
            if rank == 0:
                break
        assert best is not None
        _, drawing, found = best
        graph = _finite_or(drawing.keep, drawing.mixture(found))
        angle = next((site.angle for sites in found for site in sites if site.angle), None)
        leaf = parameter(drawing.name)
        drawn[leaf] = substitute(graph, drawn)
        result.append(Recipe(drawing.name, drawn[leaf], _parent(found, drawn), angle))
        unknown -= {leaf}
        del paths[drawing.name]
    return tuple(result)


def _parent(found: list[list[_Site]], drawn: Mapping[Node, Node]) -> int:
    used = set(walk([found[0][0].value])) if found else {ONE}
    return max((index for index, leaf in enumerate(drawn) if leaf in used), default=-1)

"""The nearest point of a surface, as graphs that `kernels.iteration` repeats.

A descent along the surface finds a foot. If the surface bends within that distance, a nearer part of it would cut the
sphere through the foot. So the sphere is scanned, and another descent begins where it reaches furthest across.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from piazzi.formula.calculus import directional, gradient
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, constant, substitute, walk
from piazzi.formula.system import Surface
from piazzi.kernels.steps import EPSILON
from piazzi.model.systems.methods import NAN, Method, below, either, known, memory, size

Vector = Sequence[Node]

_DESCEND, _REVIEW, _SCAN, _BISECT = map(constant, (1, 2, 3, 4))
_INFINITY = constant(math.inf)
_MOST_FALLS, _MOST_STEPS = 60, 200  # Of a descent: until it first meets the surface, and in all.
_MOST_SCANS = 6
_BISECTIONS = 10
_STRAIGHT = 0.3  # The turn of the normal, over the distance to the foot, below which no other foot is sought.
_CONE = 0.95  # The cosine of the angle about the foot within which only a crossing counts.
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def _dot(first: Vector, second: Vector) -> Node:
    return sum((u * v for u, v in zip(first, second, strict=True)), ZERO)


def _length(vector: Vector) -> Node:
    return apply("sqrt", _dot(vector, vector))


def _plus(first: Vector, factor: Node | float, second: Vector) -> list[Node]:
    return [u + factor * v for u, v in zip(first, second, strict=True)]


def _chosen(test: Node, yes: Vector, no: Vector) -> list[Node]:
    return [either(test, u, v) for u, v in zip(yes, no, strict=True)]


def _is_convex(multiplier: Node, bends: Sequence[Vector]) -> Node:
    """Whether I + λ·H has positive pivots: then the Lagrangian of a quadric has no lower point."""
    rows, convex = [[float(i == j) + multiplier * b for j, b in enumerate(row)] for i, row in enumerate(bends)], ONE
    while rows:
        (pivot, *top), *rest = rows
        convex, rows = convex * below(0, pivot), [_plus(row[1:], -row[0] / pivot, top) for row in rest]
    return convex


@lru_cache(maxsize=128)
def surface_method(surface: Surface) -> Method:
    return _Search(surface).method()


class _Search:
    """Places are moves from the row's point. The surface's own `moves` hold the nearest foot so far."""

    def __init__(self, surface: Surface) -> None:
        self.surface, count = surface, len(surface.moves)
        self.place = memory(*(f"place {k}" for k in range(count)))
        self.base = memory(*(f"base {k}" for k in range(count)))  # The best place of this descent or scan.
        counters = memory("score", "stride", "last move", "turn", "scans", "busy")
        self.score, self.stride, self.moved, self.turn, self.scans, self.phase = counters
        self.state = (surface.value, *surface.moves, *self.place, *self.base, *counters)
        self.value = self._at(substitute(surface.equation, surface.at_foot), self.place, surface.moves)
        self.normal = gradient(self.value, self.place)
        self.origin, self.probes = [ZERO] * count, 2 if count == 1 else 96 if count == 2 else 240
        self.far = _length([column(n) / unit for n, unit in zip(surface.coordinates, surface.units, strict=True)])

    def _at(self, node: Node, place: Vector, old: Vector = ()) -> Node:
        return substitute(node, dict(zip(old or self.place, place, strict=True)))

    def _next(self, changes: Mapping[Node, Node], **vectors: Vector) -> tuple[Node, ...]:
        new = dict(changes)
        for name, values in vectors.items():
            new.update(zip(self.surface.moves if name == "foot" else getattr(self, name), values, strict=True))
        return tuple(new.get(node, node) for node in self.state)

    def method(self) -> Method:
        first = dict.fromkeys(self.state, ZERO) | {self.score: _INFINITY, self.stride: _INFINITY}
        first |= {self.surface.value: NAN, self.phase: _DESCEND}
        turns = (_MOST_SCANS + 1) * (_MOST_STEPS + self.probes + _BISECTIONS + 3)
        tapes = self._next(first), self._descend(), self._review(), self._scan(), self._bisect()
        return Method(self.state, tapes, turns)

    def _slide(self, multiplier: Node) -> list[Node]:
        """Newton's step along the surface, by conjugate gradients. It is long where the distance curves downwards."""
        normal, square = self.normal, _dot(self.normal, self.normal)

        def tangential(vector: Vector) -> list[Node]:
            return _plus(vector, -_dot(normal, vector) / square, normal)

        rest = way = tangential([-each for each in self.place])
        step = self.origin
        for _ in range(min(len(normal) - 1, 3)):
            bend = directional(normal, dict(zip(self.place, way, strict=True)))
            pull, before = tangential(_plus(way, multiplier, bend)), _dot(rest, rest)
            share = apply("divz", before, apply("max", _dot(way, pull), 1e-3 * _dot(way, way)))
            step, rest = _plus(step, share, way), _plus(rest, -share, pull)
            way = _plus(rest, apply("divz", _dot(rest, rest), before), way)
        return step

    def _fallen(self) -> list[Node]:
        """After Newton's step along the normal. Steps that zigzag down a narrow valley are turned along it."""
        normal, last = self.normal, _plus(self.place, -1, self.base)
        along, side = _dot(normal, last), self._at(self.value, self.origin)
        zigzag = apply("eq", self.score, math.inf) * below(0, side * self.value) * below(0, side * along)
        way = _plus(normal, either(zigzag * below(4, self.turn), -0.9999 * along / _dot(last, last), 0), last)
        return _plus(self.place, -self.value / _dot(normal, way), way)

    def _descend(self) -> tuple[Node, ...]:
        """Fall onto the surface along its normal. Then slide along it if that place is nearer, or else go back."""
        place, normal, score, stride = self.place, self.normal, self.score, self.stride
        steepness, reach, rounding = _length(normal), _length(place), 64 * EPSILON * self.far + 1e-150
        height, distance = self.value / steepness, (self.value - _dot(normal, place)) / steepness
        fallen, slide = self._fallen(), self._slide(distance / steepness)
        # Rounding in the equation may be far above that of the point, but a step of it no longer changes the distance.
        noise = 1e-8 * reach + 1e3 * rounding
        fall = _length(_plus(fallen, -1, place))
        landed = apply("le", fall, 0.03 * self.moved + noise)
        nearer = landed * apply("le", _length(fallen), score + noise)
        lost = 1 - below(size(height), 2 * stride + noise)  # Also where the equation has no value.
        slow = below(score, math.inf) * below(0.7 * self.moved, size(height))
        back = (1 - nearer) * apply("max", landed, apply("max", lost, slow))
        length = _length(slide)
        allowed = apply("min", length, apply("min", 0.5 * reach, 4 * stride))
        onward = _plus(fallen, either(nearer, apply("divz", allowed, length), 0), _chosen(nearer, slide, self.origin))
        retreat = _plus(self.base, 0.3, _plus(place, -1, self.base))

        enough = either(below(self.turn, 8), 1e-10 * reach + rounding, noise)
        found = nearer * apply("le", length + size(height), enough)
        gained = found * (1 - apply("le", size(self.surface.value) * (1 - 1e-12), size(distance)))
        spent = below(either(below(score, math.inf), _MOST_STEPS, _MOST_FALLS), self.turn)
        stuck = back * apply("eq", _length(_plus(place, -1, self.base)), 0)
        again = apply("max", gained, apply("eq", self.scans, 0))
        changes = {
            self.surface.value: either(gained, distance, self.surface.value),
            score: either(nearer, _length(fallen) + size(height) / 2, score),
            stride: either(nearer, allowed + size(height) + noise, either(back, 0.3 * stride, stride)),
            self.moved: either(back, 0.3 * stride, size(height) + either(nearer, allowed, 0)),
            self.turn: self.turn + 1,
            self.phase: either(found + spent + stuck, again * _REVIEW, _DESCEND),
        }
        return self._next(
            changes, foot=_chosen(gained, onward, self.surface.moves), place=_chosen(back, retreat, onward),
            base=_chosen(nearer, fallen, _chosen(below(score, math.inf) + back, self.base, place)),
        )  # fmt: skip

    def _review(self) -> tuple[Node, ...]:
        """Stop if a quadric's foot is proved nearest, or if another equation is nearly linear on the way to it."""
        foot = self.surface.moves
        there, here = ([self._at(slope, place) for slope in self.normal] for place in (foot, self.origin))
        bends = [gradient(slope, foot) for slope in there]
        entries = [bend for row in bends for bend in row]
        if set(foot).isdisjoint(walk(entries)):
            sure = _is_convex(-_dot(there, foot) / _dot(there, there), bends)
        else:
            turn = _length(foot) * _length(entries) + _length(_plus(there, -1, here))
            sure = below(turn, 2 * _STRAIGHT * _length(there))
        sure *= known(self.surface.value)
        undefined = 1 - known(self._at(self.value, self.origin))
        phase = either(
            sure + undefined + apply("le", either(known(self.surface.value), _MOST_SCANS, 1), self.scans), 0, _SCAN
        )
        changes = {self.score: _INFINITY, self.turn: ZERO, self.scans: self.scans + 1, self.phase: phase}
        changes[self.moved] = ZERO
        return self._next(changes, base=self.origin)

    def _direction(self) -> list[Node]:
        """Unit vectors that are spread evenly: in space, Fibonacci's lattice."""
        turn, count = self.turn, len(self.place)
        if count == 1:
            return [2 * turn - 1]
        angle = turn * (_GOLDEN_ANGLE if count > 2 else 2 * math.pi * 19 / self.probes) + 0.05
        found = [apply("cos", angle), apply("sin", angle)]
        for k in range(2, count):
            rise = 1 - (2 * turn + 1) / self.probes if k == 2 else apply("sin", turn * math.sqrt(k)) * math.sqrt(2 / k)
            found = [*(each * apply("sqrt", 1 - rise * rise) for each in found), rise]
        return found

    def _scan(self) -> tuple[Node, ...]:
        """With no foot yet, as at the centre of an ellipse, it spirals outwards to the first change of sign."""
        foot, way, has_foot = self.surface.moves, self._direction(), known(self.surface.value)
        spiral = either(self.far, self.far, ONE) * apply("exp", 28 * self.turn / self.probes - 14)
        radius = either(has_foot, _length(foot), spiral)
        if len(way) > 1:  # Every other probe lies near the foot, as do the rivals of a distant point's.
            way = _plus(way, has_foot * below(apply("cos", math.pi * self.turn), 0) * 2.5 / radius, foot)
            way = [each / _length(way) for each in way]
        probe = [radius * each for each in way]
        here, there = self._at(self.value, self.origin), self._at(self.value, probe)
        depth = apply("sign", here) * there
        score = either(below(depth, 0) * (1 - has_foot), -1 / radius, depth)
        better = below(score, self.score) * apply("max", below(depth, 0), apply("le", _dot(way, foot), _CONE * radius))
        base, last = _chosen(better, probe, self.base), apply("le", self.probes - 1, self.turn)
        crossed = below(either(better, score, self.score), 0)
        changes = {
            self.score: either(last, _INFINITY, either(better, score, self.score)),
            self.stride: either(has_foot, radius, _INFINITY),
            self.turn: either(last, 0, self.turn + 1),
            self.phase: either(last, either(crossed, _BISECT, _DESCEND), _SCAN),
        }
        return self._next(changes, place=base, base=base)

    def _bisect(self) -> tuple[Node, ...]:
        """From a place across the surface, back to it along the line to the point."""
        share, last = apply("exp", -math.log(2) * (self.turn + 1)), apply("le", _BISECTIONS - 1, self.turn)
        trial = _plus(self.place, -share, self.base)
        across = below(apply("sign", self._at(self.value, self.origin)) * self._at(self.value, trial), 0)
        place = _chosen(across, trial, self.place)
        changes = {
            self.stride: _length(place),
            self.turn: either(last, 0, self.turn + 1),
            self.phase: either(last, _DESCEND, _BISECT),
        }
        return self._next(changes, place=place, base=_chosen(last, place, self.base))

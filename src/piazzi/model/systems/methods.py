"""Newton's method for a root, and for the nearest point of a surface, as graphs that `kernels.iteration` repeats."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from piazzi.formula.calculus import directional, gradient
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, constant, substitute
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.system import Root, Surface
from piazzi.kernels.steps import EPSILON

GUESS = HIDDEN + "guess"  # For rows that have no observed value, a column that says which root is meant.
_NAN = constant(math.nan)
_NEWTON_STEPS = 10  # After these, a root that is not yet bracketed is looked for on both sides.


class Method(NamedTuple):
    """A row's state, its first values, and the next. The stage's own value comes first, and last whether to go on."""

    state: tuple[Node, ...]
    first: tuple[Node, ...]
    step: tuple[Node, ...]


def _either(test: Node, yes: Node | float, no: Node | float) -> Node:
    return apply("where", test, yes, no)


def _below(small: Node | float, large: Node | float) -> Node:
    return apply("lt", small, large)


def _size(node: Node) -> Node:
    return apply("abs", node)


def _known(node: Node) -> Node:
    return apply("eq", node, node)


def _dot(first: Sequence[Node], second: Sequence[Node]) -> Node:
    return sum((u * v for u, v in zip(first, second, strict=True)), ZERO)


def _memory(*names: str) -> list[Node]:
    return [column(HIDDEN + name) for name in names]


@lru_cache(maxsize=128)
def root_method(root: Root, guess: Node) -> Method:
    """Newton's steps while they serve. Bisection guards them once the sign has changed, and probes look for that."""
    z, value = root.value, root.equation
    below, above, stride, turn, anchor, _ = memory = _memory("below", "above", "stride", "turn", "anchor", "busy")
    slope = gradient(value, [z])[0]
    below, above = _either(_below(value, 0), z, below), _either(_below(0, value), z, above)
    move = apply("divz", value, slope)
    newton, middle, bracketed = z - move, (below + above) / 2, _known(below + above)
    inside = _below((newton - below) * (newton - above), 0) * _below(_size(move), 0.6 * stride)

    # Ever further out, in turn: beyond the guess, between it and zero, and on the other side.
    third = (turn - _NEWTON_STEPS) / 3
    phase, reach = apply("sin", 2 * math.pi * third), 1 + 0.02 * apply("exp", 1.2 * third)
    unit = _either(apply("eq", anchor, 0), 1, anchor)
    probe = _either(_below(0.5, phase), unit / reach, _either(_below(phase, -0.5), unit * (2 - reach), unit * reach))
    free = _either(_below(turn, _NEWTON_STEPS) * _below(_size(newton), math.inf), newton, probe)
    following = _either(bracketed, _either(inside, newton, middle), free)

    scale = _size(z) + 1e-6 * _size(anchor)
    close = apply("le", _size(move), 1e-10 * scale) * apply(
        "max", _below(_size(slope), math.inf), apply("eq", value, 0)
    )
    pinched = apply("le", _size(above - below), 1e-13 * scale)
    # At a pole the sign changes too, but against the slope.
    found = _either(_below(slope * (above - below), 0) * _below(_size(above - below), 1e-6 * scale), _NAN, newton)
    done = apply("max", close, pinched)
    settled = _either(close, found, _either(_below(_size(move), 1e-7 * scale), found, _NAN))
    strode = _either(bracketed, _size(following - z), math.inf)
    step = _either(done, settled, following), below, above, strode, turn + 1, anchor, 1 - done
    return Method((z, *memory), (guess, _NAN, _NAN, constant(math.inf), ZERO, guess, _known(guess)), step)


@lru_cache(maxsize=128)
def surface_method(surface: Surface) -> Method:
    """Each step goes onto the surface along its normal, and along it as far as its curvature says."""
    moves, (busy,) = surface.moves, _memory("busy")
    value = substitute(surface.equation, surface.at_foot)
    normal = gradient(value, moves)
    square, along = _dot(normal, normal), _dot(normal, moves)
    slide = [slope * along / square - move for slope, move in zip(normal, moves, strict=True)]
    bend = apply("divz", _dot(slide, directional(normal, dict(zip(moves, slide, strict=True)))), _dot(slide, slide))
    share = 1 / apply("max", 1 + (value - along) / square * bend, 0.3)
    steps = [share * aside - slope * value / square for aside, slope in zip(slide, normal, strict=True)]
    places = [column(name) / unit for name, unit in zip(surface.coordinates, surface.units, strict=True)]
    enough = 1e-20 * _dot(moves, moves) + (64 * EPSILON) ** 2 * _dot(places, places) + 1e-300
    # Rounding in the equation may be far above that of the point, but a step of it no longer changes the distance.
    distance, length = (value - along) / apply("sqrt", square), _dot(steps, steps)
    steady = _below(length, 1e-14 * _dot(moves, moves) + 1e6 * enough) * _below(
        _size(distance - surface.value), 10 * apply("sqrt", length)
    )
    step = (
        distance,
        *(move + each for move, each in zip(moves, steps, strict=True)),
        _below(enough, length) * (1 - steady),
    )
    return Method((surface.value, *moves, busy), (_NAN, *[ZERO] * len(moves), ONE), step)

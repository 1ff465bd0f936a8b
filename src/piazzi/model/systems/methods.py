"""Newton's method for a root, as graphs that `kernels.iteration` repeats."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, constant, substitute, terms_of
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.system import Root

GUESS = HIDDEN + "guess"  # A column that says which root is meant.
SCATTER = HIDDEN + "scatter"  # How far off that may be.
NAN = constant(math.nan)
_NEWTON_STEPS = 10  # After these, a root that is not yet bracketed is looked for on both sides.
_MOST_PROBES = 110  # For a root other than 0.
_MOST_TURNS = 160


class Method(NamedTuple):
    """A row's state, with the stage's own value first; and the graphs of each tape of an `Iteration`."""

    state: tuple[Node, ...]
    tapes: tuple[tuple[Node, ...], ...]
    turns: int


def either(test: Node, yes: Node | float, no: Node | float) -> Node:
    return apply("where", test, yes, no)


def below(small: Node | float, large: Node | float) -> Node:
    return apply("lt", small, large)


def size(node: Node) -> Node:
    return apply("abs", node)


def known(node: Node) -> Node:
    return apply("eq", node, node)


def memory(*names: str) -> list[Node]:
    return [column(HIDDEN + name) for name in names]


def _stable_guess(root: Root) -> Node:
    """Where two roots nearly meet, as in tight binding, noise may put a guess beyond the fold that parts them."""
    slope = gradient(root.equation, [root.value])[0]
    here, bend = (substitute(node, {root.value: column(GUESS)}) for node in (slope, gradient(slope, [root.value])[0]))
    shifted = column(GUESS) + apply("sign", bend) * column(SCATTER)
    return either(apply("le", here, 0) * below(0, substitute(slope, {root.value: shifted})), shifted, column(GUESS))


@lru_cache(maxsize=128)
def root_method(root: Root, guided: bool, positive: bool) -> Method:
    """Newton's steps while they serve. Bisection guards them once the sign has changed, and probes look for that.

    A root that must be `positive` is sought only there. One that is 0 whatever the parameters is divided out, and is
    the answer only if there is no other on the side of the guess.
    """
    z, trivial = root.value, root.is_trivial
    value, sided = root.equation / z if trivial else root.equation, trivial or positive
    guess = ZERO if not guided else column(GUESS) if root.observed or trivial else _stable_guess(root)
    if sided:
        guess = either(apply("eq", guess, 0), 1, size(guess) if positive else guess)
    under, over, stride, turn, anchor, _ = kept = memory("under", "over", "stride", "turn", "anchor", "busy")
    slope = gradient(value, [z])[0]
    under, over = either(below(value, 0), z, under), either(below(0, value), z, over)
    move = apply("divz", value, slope)
    newton, bracketed = z - move, known(under + over)
    middle = under * apply("sqrt", over / under) if sided else (under + over) / 2
    inside = below((newton - under) * (newton - over), 0) * below(size(move), 0.6 * stride)
    if sided:  # Far from its root, Newton's method may take many steps for each decade.
        inside *= below(size(apply("log", over / under)), 2) + below(size(move), 0.1 * size(z))

    # Ever further out, in turn: beyond the guess, between it and zero, and on the other side.
    third = (turn - _NEWTON_STEPS) / 3
    phase, reach = apply("sin", 2 * math.pi * third), 1 + 0.02 * apply("exp", 1.2 * third)
    unit = either(apply("eq", anchor, 0), 1, anchor)
    across = 1 / reach**1.5 if positive else 1 / reach**0.5 if trivial else 2 - reach
    probe = unit * either(below(0.5, phase), 1 / reach, either(below(phase, -0.5), across, reach))
    onward = either(below(0, newton * z), newton, z / 8) if sided else newton
    if not (guided or sided):  # In z = f(z), a root at which f is steeper than z is unstable: look past it first.
        onward = either(apply("eq", turn, 0) * below(slope, 0) * below(0, size(value)), -apply("sign", value), onward)
    free = either(below(turn, _NEWTON_STEPS) * below(size(newton), math.inf), onward, probe)
    following = either(bracketed, either(inside, newton, middle), free)

    scale = size(z) if sided else size(z) + 1e-6 * size(anchor)
    close = apply("le", size(move), 1e-10 * scale)
    if not trivial:  # Near a root of 0, the rounding of larger terms is all that is left.
        close = apply("max", close, below(size(value), 1e-14 * sum(map(size, terms_of(value)), ZERO)))
    close *= apply("max", below(size(slope), math.inf), apply("eq", value, 0))
    pinched = apply("le", size(over - under), 1e-13 * scale)
    # At a pole the sign changes too, but against the slope.
    found = either(below(slope * (over - under), 0) * below(size(over - under), 1e-6 * scale), NAN, newton)
    done = apply("max", close, pinched)
    settled = either(close, found, either(below(size(move), 1e-7 * scale), found, NAN))
    if trivial:
        done = apply("max", done, below(either(bracketed, _MOST_TURNS - 3, _MOST_PROBES), turn))
        # Where 0 is stable too, as in a first-order transition, the reading decides.
        stable = below(0, substitute(gradient(root.equation, [z])[0], {z: ZERO}))
        stays = stable * below(size(anchor), size(settled - anchor)) if guided else ZERO
        zero = either(known(substitute(root.equation, {z: anchor})), 0, NAN)
        settled = either(known(settled) * (1 - stays), settled, zero)
    strode = either(bracketed, size(following - z), math.inf)
    step = either(done, settled, following), under, over, strode, turn + 1, anchor, 1 - done
    first = guess, NAN, NAN, constant(math.inf), ZERO, guess, known(guess) if guided else ONE
    return Method((z, *kept), (first, step), _MOST_TURNS)

"""What a model of several lines, or one that must be solved, holds besides its two sides.

A quantity that no formula gives, such as a state or a root, is a column that an evaluator supplies. Graphs here read
those columns bare; `System.linked` adds their derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from piazzi.formula.calculus import gradient, linear_parameters
from piazzi.formula.graph import ZERO, Node, apply, column, columns_in, constant, substitute, walk
from piazzi.formula.hidden import HIDDEN, SUPPLIED, supplied_column
from piazzi.formula.inverse import solve_for
from piazzi.formula.operators import LOGARITHMS

OUTPUT = HIDDEN + "response"  # Several outputs are stacked, and this column says which one a row is a reading of.
ORDER = HIDDEN + "order"  # A reading's place: by its output, and then along the first predictor.


class Output(NamedTuple):
    """One real residual of a row. A complex response has two."""

    response: str
    left: Node
    right: Node


class State(NamedTuple):
    name: str
    value: Node
    rate: Node
    initial: Node


class Dynamics(NamedTuple):
    time: str
    start: float | None  # When the initial values hold. None is each experiment's first time.
    states: tuple[State, ...]

    @property
    def variables(self) -> tuple[Node, ...]:
        """The parameters and columns that the solution depends on, besides the time."""
        return _variables_of(self)


@lru_cache(maxsize=128)
def _variables_of(dynamics: Dynamics) -> tuple[Node, ...]:
    leaves = variables_in(*(node for state in dynamics.states for node in (state.rate, state.initial)))
    return tuple(leaf for leaf in leaves if leaf is not column(dynamics.time))


class Root(NamedTuple):
    """The value at which `equation` is zero."""

    name: str
    value: Node
    equation: Node
    observed: bool  # Then the column of this name says which root is meant.

    @property
    def is_trivial(self) -> bool:
        """Whether 0 is a root whatever the parameters, as in m = tanh(m*Tc/T)."""
        return _vanishes(self.equation, self.value)


@lru_cache(maxsize=128)
def _vanishes(equation: Node, value: Node) -> bool:
    return substitute(equation, {value: ZERO}) is ZERO


class Surface(NamedTuple):
    """The signed distance from each row's point to where `equation` is zero."""

    value: Node
    equation: Node
    coordinates: tuple[str, ...]
    units: tuple[Node, ...]  # In which each coordinate is measured.
    moves: tuple[Node, ...]  # Supplied: from the point to its foot on the surface, in those units.

    @property
    def at_foot(self) -> dict[Node, Node]:
        places = zip(self.coordinates, self.units, self.moves, strict=True)
        return {column(name): column(name) + unit * move for name, unit, move in places}

    @property
    def steepness(self) -> Node:
        """The length of the gradient."""
        slopes = gradient(self.equation, list(map(column, self.coordinates)))
        return apply("sqrt", sum(((slope * unit) ** 2 for slope, unit in zip(slopes, self.units, strict=True)), ZERO))


class Convolution(NamedTuple):
    value: Node
    kernel: Node
    signal: Node


Stage = Dynamics | Root | Surface | Convolution


@dataclass(frozen=True, kw_only=True, eq=False)
class System:
    outputs: tuple[Output, ...]
    stages: tuple[Stage, ...]  # Each may read what those before it supply.
    named: Mapping[str, tuple[Node, ...]]  # Every state, definition and response: its value, or its two parts.
    complex_columns: tuple[str, ...] = ()
    sizes: tuple[Output, ...] = ()  # The responses with 1 for the imaginary unit, from which to guess magnitudes.

    @cached_property
    def responses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(output.response for output in self.outputs))

    @cached_property
    def dynamics(self) -> Dynamics | None:
        return next((stage for stage in self.stages if isinstance(stage, Dynamics)), None)

    @cached_property
    def surface(self) -> Surface | None:
        return next((stage for stage in self.stages if isinstance(stage, Surface)), None)

    @cached_property
    def guides(self) -> dict[Node, Node]:
        """Each root's value as the data alone shows it, where it does: H is 10^-pH, if pH = -log10(H)."""
        guides = {}
        for root in (stage for stage in self.stages if isinstance(stage, Root)):
            readers = (output for output in self.outputs if root.value in walk([output.right]))
            found = (
                [column(root.name)]
                if root.observed
                else [solve_for(o.right, root.value, o.left, False) for o in readers]
            )
            for guide in reversed(found):
                if guide and not guide.has_parameters and not any(n.startswith(SUPPLIED) for n in columns_in(guide)):
                    guides[root.value] = guide
        return guides

    @cached_property
    def positive(self) -> frozenset[Node]:
        """What the responses take the logarithm of."""
        nodes = walk(output.right for output in self.outputs)
        return frozenset(node.args[0] for node in nodes if node.op in LOGARITHMS)

    def linked(self, node: Node) -> Node:
        """The graph with the derivatives of all that is supplied to it."""
        return _linked(self, node)

    @cached_property
    def links(self) -> dict[Node, Node]:
        links: dict[Node, Node] = {}
        for stage in self.stages:
            if isinstance(stage, Dynamics):
                for state in stage.states:
                    leaves = (column(stage.time), *stage.variables)
                    links[state.value] = _with_slopes(state.value, {v: supplied_column(state.value, v) for v in leaves})
            else:
                links[stage.value] = _with_slopes(stage.value, _slopes(stage, links))
        return links

    @cached_property
    def explicit(self) -> Node | None:
        """A formula that resembles the right side and needs no solver, which the search can read."""
        return self._without_stages(False)

    @cached_property
    def pilots(self) -> tuple[Node, ...]:
        """Formulas whose fits make good starts.

        y = f(y) with readings for y is easy to fit, but is exact wherever f(y) is y itself, and so may mislead.
        The second formula leaves the feedback out.
        """
        observed = any(isinstance(stage, Root) and stage.observed for stage in self.stages)
        found = self.explicit, observed and self._without_stages(True)
        return tuple(dict.fromkeys(node for node in found if isinstance(node, Node) and self.stages))

    def _without_stages(self, unfed: bool) -> Node | None:
        right = by_output([output.right for output in self.outputs])
        for stage in reversed(self.stages):
            if isinstance(stage, Dynamics):
                return None
            right = substitute(right, {stage.value: _stand_in(stage, unfed)})
        return right


@lru_cache(maxsize=256)
def linear_through_convolutions(system: System, free: tuple[str, ...]) -> tuple[str, ...] | None:
    """The parameters in which the right side is affine, if each stage is a convolution, and so linear in its signal."""
    right = by_output([output.right for output in system.outputs])
    for stage in reversed(system.stages):
        if not isinstance(stage, Convolution):
            return None
        # The factor is nonlinear in the kernel, and keeps the signal from cancelling with itself outside.
        right = substitute(right, {stage.value: apply("exp", stage.kernel + column(HIDDEN + "blur")) * stage.signal})
    return linear_parameters(right, free) if system.stages else None


@lru_cache(maxsize=256)
def _linked(system: System, node: Node) -> Node:
    return substitute(node, system.links)


def variables_in(*roots: Node) -> tuple[Node, ...]:
    """The parameters, and the columns of the data."""
    return tuple(n for n in walk(roots) if n.op in ("parameter", "column") and not n.name.startswith(SUPPLIED))


def by_output(choices: Sequence[Node], first: int = 0) -> Node:
    """The choice that belongs to each row's output."""
    if len(choices) == 1:
        return choices[0]
    half = len(choices) // 2
    below = apply("lt", column(OUTPUT), first + half)
    return apply("where", below, by_output(choices[:half], first), by_output(choices[half:], first + half))


def _with_slopes(value: Node, slopes: Mapping[Node, Node]) -> Node:
    return sum((apply("tangent", slope, leaf) for leaf, slope in slopes.items()), value)


def _slopes(stage: Root | Surface | Convolution, links: Mapping[Node, Node]) -> dict[Node, Node]:
    """Along each variable. For a root and a distance, by the implicit function theorem."""
    if isinstance(stage, Convolution):  # One row's predictor moves every later row, so it has no slope of its own.
        leaves = variables_in(substitute(stage.kernel, links), substitute(stage.signal, links))
        return {v: supplied_column(stage.value, v) if v.has_parameters else constant(math.nan) for v in leaves}
    equation = substitute(stage.equation, links)
    leaves = variables_in(equation)
    *slopes, own = gradient(equation, [*leaves, stage.value])
    if isinstance(stage, Root):
        return {leaf: apply("divz", -slope, own) for leaf, slope in zip(leaves, slopes, strict=True)}
    at_foot = stage.at_foot
    return {leaf: substitute(slope / stage.steepness, at_foot) for leaf, slope in zip(leaves, slopes, strict=True)}


def _stand_in(stage: Root | Surface | Convolution, unfed: bool) -> Node:
    if isinstance(stage, Convolution):
        return stage.signal
    if isinstance(stage, Surface):
        return stage.equation / stage.steepness  # Sampson's distance.
    given = stage.equation.args[1] if stage.equation.op == "sub" and stage.equation.args[0] is stage.value else None
    if given is None:
        given = stage.value - stage.equation / gradient(stage.equation, [stage.value])[0]
    guess = column(stage.name) if stage.observed else substitute(given, {stage.value: constant(1e-3)})
    return substitute(given, {stage.value: ZERO if unfed and stage.observed else guess})

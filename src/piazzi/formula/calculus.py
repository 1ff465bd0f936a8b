"""Exact derivatives, and what they tell about a model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from piazzi.formula.graph import ONE, ZERO, Node, apply, parameter, parameters_in, walk
from piazzi.formula.operators import OPERATORS, STEPS


def partials(node: Node) -> tuple[Node | float, ...]:
    """The derivative of a node with respect to each of its own arguments."""
    rule = OPERATORS[node.op].partials
    return (ZERO,) * len(node.args) if rule is None else rule(apply, node, *node.args)


def gradient(root: Node, variables: Sequence[Node]) -> list[Node]:
    """∂root/∂variable for each variable, by reverse accumulation.

    Zero wins in the chain rule's products: at a dose of 0, x^b·log(x) is 0 and not NaN, and the
    branch of a `where` that is not taken cannot spoil the one that is.
    """
    order = walk([root])
    moving = set(variables)
    for node in order:
        if not moving.isdisjoint(node.args):
            moving.add(node)
    adjoint = {root: ONE}
    for node in reversed(order):
        if node.args and node in adjoint and node in moving:
            for argument, partial in zip(node.args, partials(node), strict=True):
                if argument in moving:
                    adjoint[argument] = adjoint.get(argument, ZERO) + apply("mulz", adjoint[node], partial)
    return [adjoint.get(variable, ZERO) for variable in variables]


@lru_cache(maxsize=512)
def jacobian_of(curve: Node, free: tuple[str, ...], weight: Node = ONE) -> tuple[Node, ...]:
    """weight·∂curve/∂θ for each of these parameters."""
    return tuple(weight * partial for partial in gradient(curve, [parameter(name) for name in free]))


def parameters_under(root: Node, ops: Collection[str]) -> tuple[str, ...]:
    """The parameters that stand inside one of these operators."""
    return parameters_in(*(node for node in walk([root]) if node.op in ops))


def step_parameters(root: Node) -> tuple[str, ...]:
    """The parameters that move a jump in the model, which derivatives cannot see."""
    return parameters_under(root, STEPS)


@lru_cache(maxsize=512)
def is_opaque(root: Node) -> bool:
    """Whether some parameter acts through values that an evaluator supplies, so that the graph does not show how."""
    return bool(parameters_under(root, {"tangent"}))


@lru_cache(maxsize=512)
def linear_parameters(root: Node, free: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the free parameters in which the model is affine, all at once.

    In a·(1 + b·x) either a or b qualifies but not both. The one that multiplies the most others
    is taken, since an overall scale is the hardest to guess.
    """
    conditions = [node.args[0] for node in walk([root]) if node.op == "where"]
    movable, steps = set(free), parameters_under(root, STEPS | {"eq", "ne", "tangent"}) + parameters_in(*conditions)
    coupled = {
        name: movable.intersection(parameters_in(d)) for name, d in zip(free, jacobian_of(root, free), strict=True)
    }
    chosen: set[str] = set()
    for name in sorted(free, key=lambda name: -len(coupled[name])):
        if name not in steps and name not in coupled[name] and chosen.isdisjoint(coupled[name]):
            chosen.add(name)
    return tuple(name for name in free if name in chosen)


def compensated(roots: Sequence[Node]) -> list[tuple[Node, Node]]:
    """Each root as a (high, low) pair whose sum has about twice the digits of a float64.

    The low part carries the exact rounding error of every +, -, × and ÷ forward through the partial
    derivatives. Other functions, and a `copy`, keep their own rounding, which is no worse than that of the data.

    Ogita, Rump and Oishi (2005), SIAM J. Sci. Comput. 26(6), 1955-1988.
    """
    low: dict[Node, Node] = {}
    for node in walk(roots, stop="copy"):
        error = _rounding_error(node)
        if node.op != "copy" and any(low[a] is not ZERO for a in node.args):
            for argument, partial in zip(node.args, partials(node), strict=True):
                error = error + apply("mulz", low[argument], partial)
        low[node] = error
    return [_normalised(root, low[root]) for root in roots]


def _normalised(high: Node, low: Node) -> tuple[Node, Node]:
    if low.op == "sum_error" and low is _rounding_error(high):
        return high, low
    # An overflow on the way, as in 1/(1 + exp(800)), leaves a good high part and a useless low one.
    low = apply("where", apply("lt", apply("abs", low), float("inf")), low, 0)
    return high + low, apply("sum_error", high, low)


def _rounding_error(node: Node) -> Node:
    if node.op in ("add", "sub"):
        a, b = node.args
        return apply("sum_error", a, b if node.op == "add" else -b)
    if node.op in ("mul", "mulz"):
        return apply("product_error", *node.args)
    if node.op in ("div", "divz"):
        a, b = node.args
        return ((a - node * b) - apply("product_error", node, b)) / b
    return ZERO


def directional(roots: Sequence[Node], directions: Mapping[Node, Node]) -> list[Node]:
    """The derivative of each root as these nodes move at these rates, by forward accumulation."""
    rates = dict(directions)
    for node in walk(roots):
        if node not in rates:
            moving = any(rates[a] is not ZERO for a in node.args)
            pairs = zip(node.args, partials(node), strict=True) if moving else ()
            rates[node] = sum((apply("mulz", rates[a], partial) for a, partial in pairs), ZERO)
    return [rates[root] for root in roots]

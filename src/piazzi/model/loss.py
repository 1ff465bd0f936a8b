"""What is minimised, as graphs of one row."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import Node, apply, parameter
from piazzi.model.parameters import Names


class Loss(NamedTuple):
    """Each step solves weight·(∂curve/∂θ)·δ ≈ weight·residual by least squares.

    The cost is Σ(weight·residual)², or else Σ term, whose gradient must be
    -2·Σ weight²·residual·∂curve/∂θ. A deviance with its Fisher-scoring weights is such a term.
    """

    curve: Node
    residual: Node
    weight: Node
    term: Node | None = None


@lru_cache(maxsize=512)
def squares(left: Node, curve: Node, weight: Node) -> Loss:
    return Loss(curve, left - curve, weight)


@lru_cache(maxsize=512)
def loss_outputs(loss: Loss, moving: Names, bounded: bool) -> tuple[Node, ...]:
    """The weighted Jacobian along the `moving` parameters, the weighted residual, and any term."""
    jacobian = jacobian_of(loss.curve, moving)
    if bounded:
        jacobian = tuple(_capped(slope, name, loss.residual) for slope, name in zip(jacobian, moving, strict=True))
    outputs = tuple(loss.weight * node for node in (*jacobian, loss.residual))
    return outputs if loss.term is None else (*outputs, loss.term)


def _capped(slope: Node, name: str, residual: Node) -> Node:
    """A slope can be infinite at a bound, as that of √(x - b) is, and the bound must still be reached.

    Rounding is estimated from slope times parameter, so the stand-in is steep, but in scale with the residual.
    """
    if not slope.has_parameters:
        return slope
    steep = apply("min", apply("abs", apply("divz", 1e6 * residual, parameter(name))), 1e100)
    return apply("where", apply("lt", 1e100, apply("abs", slope)), apply("sign", slope) * steep, slope)

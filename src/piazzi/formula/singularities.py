"""Rewrite a graph so that it gives the limit where the typed formula gives 0/0, 0·∞ or ∞/∞."""

from __future__ import annotations

from functools import lru_cache

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, ZERO, Node, apply, rewrite, substitute, terms_of, walk
from piazzi.formula.operators import LOGARITHMS

_MOST_DERIVATIVES = 3  # (x - sin(x))/x^3 needs three rounds of l'Hôpital's rule.
_LARGEST_OPERAND = 60  # Nodes. Each is tried as the vanishing factor, so the work is quadratic.
_SINGULAR = frozenset({"div", "exp", *LOGARITHMS})  # Every rule needs one of these.


@lru_cache(maxsize=512)
def without_singularities(root: Node) -> Node:
    return rewrite([root], _mend)[0] if any(node.op in _SINGULAR for node in walk([root])) else root


def _mend(node: Node) -> Node:
    if node.op == "sub":
        a, b = node.args
        if a.op == "exp" and b is ONE:
            return apply("expm1", *a.args)
        if a is ONE and b.op == "exp":
            return -apply("expm1", *b.args)
    elif node.op == "mul":
        a, b = node.args
        if _decays_or_logarithmic(a, b) or _decays_or_logarithmic(b, a):
            return apply("mulz", a, b)
    elif node.op == "div":
        return _mend_quotient(node)
    return node


def _factors(node: Node) -> list[Node]:
    factors: list[Node] = []
    stack = [node]
    while stack and len(factors) < _LARGEST_OPERAND:
        top = stack.pop()
        if top.op in ("mul", "mulz", "neg"):
            stack.extend(top.args)
        elif top.op in ("div", "divz"):
            stack.append(top.args[0])
        else:
            factors.append(top)
    return factors


def _decays_or_logarithmic(a: Node, b: Node) -> bool:
    """Whether a·b tends to 0 when a does: an exponential beats any pole, and a power any logarithm."""
    if not (a.has_data and b.has_data):
        return False
    if any(factor.op == "exp" for factor in _factors(a)):
        return True
    inner = walk([b])
    logs = [node for node in inner if node.op in LOGARITHMS]
    if not logs or len(inner) > _LARGEST_OPERAND:
        return False
    bases = {factor.args[0] if factor.op in ("pow", "sqrt") else factor for factor in _factors(a)}
    only_through_logs = not substitute(b, dict.fromkeys(logs, ONE)).has_data
    return only_through_logs and any(base.has_data for base in bases)


def _mend_quotient(node: Node) -> Node:
    top, bottom = node.args
    if not (top.has_data and bottom.has_data):
        return node
    factors = _factors(top)
    if bottom.op == "add":
        for growing, rest in (bottom.args, bottom.args[::-1]):
            unbounded = growing.op == "exp" or (growing.op == "pow" and growing.args[1].has_parameters)
            if unbounded and factors.count(growing) == 1:
                others = substitute(top, {growing: ONE})
                if set(_factors(others)) - {ONE} == set(factors) - {growing} and not others.has_data:
                    return others / (1 + rest / growing)  # u/(c + u) is ∞/∞ where u overflows.
    inner = walk([bottom])
    if len(inner) + len(walk([top])) <= 2 * _LARGEST_OPERAND:
        for vanishing in inner:
            if vanishing.has_data and (vanishing.op == "column" or len(terms_of(vanishing)) > 1):
                limit = _limit(top, bottom, vanishing)
                if limit is not None:
                    return apply("where", apply("eq", vanishing, 0), limit, node)
    if any(factor.op == "exp" for factor in factors):
        return apply("divz", top, bottom)
    return node


def _limit(top: Node, bottom: Node, vanishing: Node) -> Node | None:
    """The limit of top/bottom as `vanishing` → 0, if that is 0/0, by l'Hôpital's rule."""
    at_zero = {vanishing: ZERO}
    for order in range(_MOST_DERIVATIVES + 1):
        top_value, bottom_value = substitute(top, at_zero), substitute(bottom, at_zero)
        if bottom_value is not ZERO:
            return top_value / bottom_value if order else None
        if top_value is not ZERO:
            return None
        top, bottom = gradient(top, [vanishing])[0], gradient(bottom, [vanishing])[0]
    return None

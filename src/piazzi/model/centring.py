"""Rewrite a linear model in centred predictors, so that x far from zero costs no digits.

Σ b_k·x^k and Σ c_k·(x - m)^k are the same family of curves, provided that every lower power is in
the model. The fit is made in c, and a Taylor shift gives b. An intercept with several predictors,
and interactions with their main effects, are cases of the same thing.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import ONE, ZERO, Node, parameter, substitute
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats, Integers
from piazzi.model.parameters import Names

Monomial = frozenset[tuple[Node, int]]


class Centring(NamedTuple):
    curve: Node
    free: tuple[str, ...]
    basis: tuple[Node, ...]  # The curve's derivative along each free parameter.
    columns: tuple[str, ...]  # Those that are centred.
    centres: tuple[str, ...]  # The hidden parameter that holds each one's centre.
    steps: Integers  # Rows (lower, higher, centre): c[lower] -= centres[centre]·c[higher], in order.
    factors: Floats | None  # The constant that multiplied each monomial, which b is then divided by.

    def to_user(self, rows: Floats, centres: Any) -> Floats:
        """b, from c: the one affine map. The first axis of `rows` runs over `free`, and each centre broadcasts."""
        rows = rows.copy()
        for lower, higher, slot in self.steps.tolist():
            rows[lower] -= centres[slot] * rows[higher]
        return rows if self.factors is None else (rows.T / self.factors).T

    def matrix(self, centres: Any) -> Floats:
        """T, where b = T·c."""
        return self.to_user(np.eye(len(self.free)), centres)

    @property
    def changed(self) -> Names:
        """The parameters that differ from the user's, and whose bounds would therefore be a box no more."""
        scaled = [] if self.factors is None else np.flatnonzero(self.factors != 1).tolist()
        return tuple(self.free[j] for j in {*self.steps[:, 0].tolist(), *scaled})


def _monomial(node: Node) -> tuple[float, Monomial]:
    """The node as a constant times powers of other nodes."""
    factor, powers, stack = 1.0, Counter[Node](), [(node, 1)]
    while stack:
        top, power = stack.pop()
        last = top.args[-1] if top.args else top
        if top.op == "constant":
            factor *= _power(top.value, power)
        elif top.op in ("mul", "neg") or (top.op == "mulz" and not any(a.op == "log" for a in top.args)):
            factor *= (-1) ** power if top.op == "neg" else 1
            stack.extend((a, power) for a in top.args)
        elif top.op == "div" and last.op == "constant" and last.value != 0:
            factor *= _power(last.value, -power)
            stack.append((top.args[0], power))
        elif top.op == "pow" and last.op == "constant" and last.value in range(1, 100):
            stack.append((top.args[0], power * int(last.value)))
        else:
            powers[top] += power
    return factor, frozenset(powers.items())


def _power(base: float, exponent: int) -> float:
    with np.errstate(all="ignore"):
        return float(np.float64(base) ** exponent)


@lru_cache(maxsize=256)
def centre(curve: Node, free: tuple[str, ...], allowed: bool = True) -> Centring:
    """The centred form of a curve that is linear in `free`. If not `allowed`, the curve as it stands."""
    variables = [parameter(name) for name in free]
    basis = list(jacobian_of(curve, free))
    factors, monomials = zip(*map(_monomial, basis), strict=True) if free else ((), ())
    index = {monomial: j for j, monomial in enumerate(monomials)}

    # For each column, the chains of its powers that share their other factors.
    chains: dict[Node, dict[Monomial, dict[int, int]]] = {}
    if allowed and len(index) == len(free) and all(0 < abs(f) < math.inf for f in factors):
        for monomial, j in index.items():
            for atom, power in monomial:
                if atom.op == "column":
                    others = monomial - {(atom, power)}
                    chains.setdefault(atom, {}).setdefault(others, {0: index.get(others, -1)})[power] = j
    closed = [x for x, found in chains.items() if all(c[0] >= 0 and max(c) < len(c) for c in found.values())]
    steps = [
        (chain[k], chain[k + 1], slot)
        for slot, atom in enumerate(closed)
        for chain in chains[atom].values()
        for i in range(len(chain) - 1)
        for k in range(len(chain) - 2, i - 1, -1)
    ]
    centres = tuple(f"{HIDDEN}centre of {atom.name}" for atom in closed)
    moved = {atom: atom - parameter(name) for atom, name in zip(closed, centres, strict=True)}
    touched = {j for step in steps for j in step[:2]}
    for j in touched:
        ordered = sorted(monomials[j], key=lambda pair: (pair[0].op != "column", pair[0].name, repr(pair[0])))
        basis[j] = math.prod((moved.get(atom, atom) ** power for atom, power in ordered), start=ONE)
    divisors = [factor if j in touched else 1.0 for j, factor in enumerate(factors)]
    offset = substitute(curve, dict.fromkeys(variables, ZERO))
    return Centring(
        curve=sum((v * b for v, b in zip(variables, basis, strict=True)), offset) if steps else curve,
        free=free,
        basis=tuple(basis),
        columns=tuple(atom.name for atom in closed),
        centres=centres,
        steps=np.array(steps, dtype=np.int64).reshape(-1, 3),
        factors=None if set(divisors) <= {1.0} else np.array(divisors),
    )

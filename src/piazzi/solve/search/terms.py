"""The nonlinear terms of a model: the parts of its graph that vanish with an amplitude, such as each peak of a sum."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import is_opaque, jacobian_of
from piazzi.formula.graph import ZERO, Node, parameter, parameters_in, substitute, walk
from piazzi.formula.operators import PERIODIC
from piazzi.kernels.compile import Integers
from piazzi.model.parameters import Names
from piazzi.solve.search.symmetries import symmetries_of


class Term(NamedTuple):
    amplitudes: Names  # Usually one; two in a·sin(w·x) + b·cos(w·x).
    shape: Names  # The nonlinear parameters that lose their effect when the amplitudes are 0.


@lru_cache(maxsize=512)
def without(curve: Node, amplitudes: Names) -> Node:
    return substitute(curve, dict.fromkeys(map(parameter, amplitudes), ZERO))


@lru_cache(maxsize=256)
def nonlinear_terms(curve: Node, free: Names, linear: int) -> tuple[Term, ...]:
    """The innermost terms. The first `linear` of the free parameters enter linearly."""
    if is_opaque(curve):
        return ()
    nonlinear = free[linear:]
    uses = dict(zip(free, map(parameters_in, jacobian_of(curve, free)), strict=True))
    candidates = [tuple(a for a in free[:linear] if name in uses[a]) for name in nonlinear]
    terms: dict[frozenset[str], Term] = {}
    for amplitudes in dict.fromkeys(filter(None, [*candidates, *zip(nonlinear)])):
        left = {*amplitudes, *parameters_in(without(curve, amplitudes))}
        shape = tuple(name for name in nonlinear if name not in left)
        # A slope of 0 hides a midpoint, but is no amplitude; h in exp(h·peak) is one.
        if len(shape) > (amplitudes[0] in uses[amplitudes[0]]):
            terms.setdefault(frozenset(shape), Term(amplitudes, shape))
    return tuple(term for shape, term in terms.items() if not any(other < shape for other in terms))


@lru_cache(maxsize=256)
def contrasts_of(curve: Node, free: Names, linear: int) -> Integers:
    """For `kernels.review.weakest_term`: the terms that stand on more than a constant, and so can hide behind it."""
    rows, covered = [], set[str]()
    for number, (amplitudes, shape) in enumerate(nonlinear_terms(curve, free, linear)):
        first, last = amplitudes[0], amplitudes[-1]
        rest = substitute(curve, {parameter(first): parameter(last)})
        if set(shape).isdisjoint(parameters_in(rest)):  # As in lo + (hi - lo)·f, where the difference counts.
            contrasts = [(number, free.index(first), free.index(last))]
        else:
            rest, contrasts = without(curve, amplitudes), [(number, free.index(name), -1) for name in amplitudes]
        if rest.has_data:
            rows += contrasts
            covered.update(parameters_in(*jacobian_of(curve, amplitudes)))
    frequencies = {angle.name for angle in symmetries_of(curve, free[:linear], free[linear:]).frequencies}
    if frequencies - covered and substitute(curve, {n: ZERO for n in walk([curve]) if n.op in PERIODIC}).has_data:
        rows.append((-1, -1, -1))  # A wave with no free amplitude, so that nothing shows what it explains.
    return np.array(rows, dtype=np.int64).reshape(-1, 3)

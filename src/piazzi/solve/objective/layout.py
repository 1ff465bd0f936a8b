"""The order of an objective's parameters, and what its graph shows of each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import linear_parameters, parameters_under, step_parameters
from piazzi.formula.operators import KINKS, PERIODIC
from piazzi.kernels.compile import Floats
from piazzi.model.loss import Loss
from piazzi.model.parameters import UNBOUNDED, Names


class Layout(NamedTuple):
    """The order of a vector of values: linear parameters, other free ones, then all that is held."""

    slots: tuple[str, ...]
    free: tuple[str, ...]
    linear: int
    nonlinear: Names
    rough: tuple[str, ...]  # Free parameters that move a kink or a jump.
    jumps: tuple[str, ...]
    interpolates: bool  # Whether a free parameter moves rows along a table.
    periodic: bool
    open_box: Floats

    def box(self, bounds: Mapping[str, tuple[float, float]]) -> Floats:
        """(1, 2, free): the lower and upper bounds."""
        if not (bounds and self.free):
            return self.open_box
        return np.array([bounds.get(name, UNBOUNDED) for name in self.free]).T[None].copy()


@lru_cache(maxsize=512)
def layout_of(loss: Loss, free: Names, held: Names, linear: Names | None = None) -> Layout:
    """Unless they are given, the `linear` parameters are those that the graph shows a sum of squares to have."""
    if linear is None:
        linear = linear_parameters(loss.curve, free) if loss.term is None else ()
    free = linear + tuple(name for name in free if name not in linear)
    jumps = tuple(name for name in step_parameters(loss.curve) if name in free)
    kinks = tuple(name for name in parameters_under(loss.curve, KINKS | {"interp"}) if name in free)
    periodic = not set(free).isdisjoint(parameters_under(loss.curve, PERIODIC))
    interpolates = not set(free).isdisjoint(parameters_under(loss.curve, {"interp"}))
    box = np.array([[[-math.inf] * len(free), [math.inf] * len(free)]])
    return Layout(
        free + held, free, len(linear), free[len(linear) :], tuple(dict.fromkeys(jumps + kinks)), jumps,
        interpolates, periodic, box,
    )  # fmt: skip

"""Aim the trials of a wave in several predictors, whose frequencies show only in their joint periodogram."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from piazzi.formula.graph import ONE, ZERO, Node, column, columns_in, parameter, parameters_in, substitute, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.operators import PERIODIC
from piazzi.kernels.compile import Floats
from piazzi.model.loss import squares
from piazzi.solve.objective import Objective, layout_of

_MOST_PREDICTORS = 4
_ROWS = 16  # Enough to match one plane to another.


@lru_cache(maxsize=256)
def wave_arguments(curve: Node, nonlinear: tuple[str, ...]) -> tuple[Node, ...]:
    """The arguments of the periodic functions, if between them they run along several predictors."""
    periodic = (node.args[0] for node in walk([curve]) if node.op in PERIODIC and node.has_data)
    arguments = tuple(dict.fromkeys(a for a in periodic if not set(nonlinear).isdisjoint(parameters_in(a))))
    return arguments if 2 <= len(columns_in(*arguments)) <= _MOST_PREDICTORS else ()


def aimed(objective: Objective, argument: Node, points: Floats, slopes: Mapping[str, Floats]) -> Floats:
    """The points, moved until the argument rises along each predictor at these slopes, of which each has its own.

    It is a fit of the argument to a plane, so it serves any spelling: wavelengths, a speed, or a direction.
    """
    rows, layout, names = objective.rows.sample(_ROWS), objective.layout, columns_in(argument)
    origin = {column(name): parameter(f"{HIDDEN}first {name}") for name in names}
    rates = [parameter(f"{HIDDEN}slope {name}") for name in names]
    plane = sum((rate * (x - first) for rate, (x, first) in zip(rates, origin.items(), strict=True)), ZERO)
    loss = squares(plane, argument - substitute(argument, origin), ONE)
    held = (*layout.slots[len(layout.free) :], *(node.name for node in (*origin.values(), *rates)))
    own = layout_of(loss, layout.free, held, ())
    box = own.open_box if objective.box is layout.open_box else objective.box
    firsts = np.tile([rows[name][0] for name in names], (len(points), 1))
    moved = np.column_stack([points, firsts, *(slopes[name] for name in names)])
    replace(objective, loss=loss, layout=own, rows=rows, box=box).minimise_each(moved, 20, 1e-3)
    return moved[:, : len(layout.slots)]

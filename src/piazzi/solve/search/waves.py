"""Between the parameters of a wave and the frequencies of a periodogram, however the wave is spelt."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from piazzi.formula.graph import ONE, ZERO, Node, column, columns_in, parameter, parameters_in, substitute, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.operators import PERIODIC
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.loss import squares
from piazzi.model.parameters import UNBOUNDED, Parameters
from piazzi.solve.objective import Objective, layout_of
from piazzi.solve.search.periodogram import ANY, Band
from piazzi.solve.search.symmetries import symmetries_of

_MOST_PREDICTORS = 4
_ROWS = 16  # Enough to match one plane to another.


@lru_cache(maxsize=256)
def wave_arguments(curve: Node, nonlinear: tuple[str, ...]) -> tuple[Node, ...]:
    """The arguments of the periodic functions, if between them they run along several predictors."""
    periodic = (node.args[0] for node in walk([curve]) if node.op in PERIODIC and node.has_data)
    arguments = tuple(dict.fromkeys(a for a in periodic if not set(nonlinear).isdisjoint(parameters_in(a))))
    return arguments if 2 <= len(columns_in(*arguments)) <= _MOST_PREDICTORS else ()


@lru_cache(maxsize=256)
def without_each_wave(curve: Node, names: tuple[str, ...]) -> tuple[Node, ...]:
    """The curve less the waves that hold each of these parameters in turn, where more than a constant is left."""
    waves = [node for node in walk([curve]) if node.op in PERIODIC and node.has_data]
    rests = (substitute(curve, {wave: ZERO for wave in waves if name in parameters_in(wave)}) for name in names)
    return tuple(rest for rest in dict.fromkeys(rests) if rest.has_data and rest is not curve)


def band_of(curve: Node, name: str, angle: Node, given: Parameters, rows: Rows) -> Band:
    """The frequencies along `angle` at this parameter's bounds and start, if it alone sets the frequency."""
    if name not in given.start and name not in given.bounds:
        return ANY
    waves = [wave.argument for wave in symmetries_of(curve, (), (name,)).frequencies]
    if not waves or len(columns_in(*waves)) > 1:
        return ANY

    def frequency(value: float, others: float = 1.0) -> float:
        values = dict.fromkeys(parameters_in(waves[0]), others) | {**given.fixed, name: value}
        argument, along = np.ptp(evaluate([waves[0], angle], rows, values), axis=1)
        return float(np.nan_to_num(argument / along, nan=math.inf, posinf=math.inf))

    low, high = given.bounds.get(name, UNBOUNDED)
    with np.errstate(all="ignore"):
        if not math.isclose(frequency(1.0), frequency(1.0, 2.0), rel_tol=1e-3):
            return ANY
        ends = [frequency(end) for end in np.clip([low, high, np.clip(0.0, low, high)], -1e100, 1e100)]
        start = frequency(given.start[name]) if name in given.start else 0.0
    return Band(min(ends), max(ends) if max(ends) < 1e50 else math.inf, start if start < math.inf else 0.0)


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

"""Place the kinks and steps of a model by trying the gaps between points, which derivatives cannot see past."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np

from piazzi.formula.graph import ZERO, Node, parameter, substitute, walk
from piazzi.formula.inverse import solve_for
from piazzi.formula.operators import KINKS, STEPS
from piazzi.kernels.compile import Floats
from piazzi.kernels.minimise import OBJECTIVE
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.solve.problem import SAMPLE
from piazzi.solve.search.readable import resolution
from piazzi.solve.surface import Minimum, Surface

_NEIGHBOURS = 24  # Gaps tried on each side.
_MOST_PASSES = 20


@lru_cache(maxsize=256)
def _switches(curve: Node, name: str) -> tuple[Node, ...]:
    """The values of the parameter at which each row crosses a kink or a step."""
    breaks = [node for node in walk([curve]) if (node.op in STEPS or node.op in KINKS) and node.has_data]
    gaps = (node.args[0] - node.args[1] if len(node.args) == 2 else node.args[0] for node in breaks)
    solved = (solve_for(gap, parameter(name), ZERO, True) for gap in gaps)
    return tuple(dict.fromkeys(node for node in solved if node is not None))


def place_breaks(surface: Surface, minimum: Minimum) -> Minimum:
    """The minimum with each break in its best gap, and each step in the middle of its gap."""
    for _ in range(_MOST_PASSES):
        before = minimum
        for name in surface.layout.rough:
            switches = _switches(surface.objective.curve, name)
            if switches and surface.rows.count <= SAMPLE:
                minimum = _refit_in_each_gap(surface, minimum, name, switches)
            elif switches and name in surface.layout.jumps:
                minimum = _slide(surface, minimum, name, switches[0])
        if minimum.objective >= before.objective - resolution(before):
            break
    return minimum


def _refit_in_each_gap(surface: Surface, minimum: Minimum, name: str, switches: tuple[Node, ...]) -> Minimum:
    j = surface.layout.free.index(name)
    edges = np.unique(evaluate(switches, surface.rows.sample(SAMPLE), surface.named(minimum.values)))
    edges = edges[np.isfinite(edges)]
    middles, here = (edges[1:] + edges[:-1]) / 2, int(np.searchsorted(edges, minimum.values[j]))
    near = middles[max(here - _NEIGHBOURS, 0) : here + _NEIGHBOURS]
    if len(near) == 0:
        return minimum
    points = np.repeat(minimum.values[None], len(near), axis=0)
    points[:, j] = near[np.argsort(np.abs(near - minimum.values[j]))]
    objectives = surface.descend(surface.clip(points), 6, 1e-8)[:, OBJECTIVE]
    return _better(surface, minimum, points[np.argmax(objectives <= objectives.min() + resolution(minimum))])


def _slide(surface: Surface, minimum: Minimum, name: str, switch: Node) -> Minimum:
    """For many rows: with all else held, the best gap follows from a running sum of what each row would gain."""
    values, objective = surface.named(minimum.values), surface.objective
    edges = np.unique(evaluate([switch], surface.rows.sample(SAMPLE), values))
    here = int(np.searchsorted(edges, values[name]))
    low, high = float(edges[max(here - _NEIGHBOURS, 0)]), float(edges[min(here + _NEIGHBOURS, len(edges) - 1)])
    loss = objective.loss or (objective.weight * objective.residual) ** 2
    change = substitute(loss, {parameter(name): parameter("\0high")}) - substitute(
        loss, {parameter(name): parameter("\0low")}
    )
    job = partial(_in_window, (switch, change), values | {"\0low": low, "\0high": high})
    crossings, changes = surface.rows.fold(job, lambda a, b: np.hstack([a, b]))
    edges, gap = np.unique(crossings, return_inverse=True)
    if len(edges) < 2:
        return minimum
    best = int(np.bincount(gap, changes).cumsum()[:-1].argmin())
    point = minimum.values.copy()
    point[surface.layout.free.index(name)] = (edges[best] + edges[best + 1]) / 2
    return _better(surface, minimum, surface.clip(point))


def _in_window(nodes: tuple[Node, Node], values: Mapping[str, float], rows: Rows) -> Floats:
    out = evaluate(nodes, rows, values)
    return out[:, (values["\0low"] <= out[0]) & (out[0] <= values["\0high"])]


def _better(surface: Surface, minimum: Minimum, point: Floats) -> Minimum:
    trial = surface.minimum(point)
    return trial if trial.objective <= minimum.objective + resolution(minimum) else minimum

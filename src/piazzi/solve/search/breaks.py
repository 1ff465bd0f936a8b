"""Place the kinks and steps of a model by trying the gaps between points, which derivatives cannot see past."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np

from piazzi.formula.graph import ZERO, Node, knots_of, parameter, substitute, walk
from piazzi.formula.inverse import solve_for
from piazzi.formula.operators import KINKS, STEPS
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.search.canonical import resolution

_NEIGHBOURS = 24  # Gaps tried on each side.
_MOST_PASSES = 20


@lru_cache(maxsize=256)
def _switches(curve: Node, name: str) -> tuple[Node, ...]:
    """The values of the parameter at which each row crosses a kink or a step."""
    breaks = [node for node in walk([curve]) if (node.op in STEPS or node.op in KINKS) and node.has_data]
    gaps = [node.args[0] - node.args[1] if len(node.args) == 2 else node.args[0] for node in breaks]
    for node in walk([curve]):
        if node.op == "interp":  # On a common grid, rows cross all knots together. Otherwise the kinks are faint.
            knots = knots_of(node.args[1])[0]
            gaps.append(node.args[0] - float(knots[len(knots) // 2]))
    solved = (solve_for(gap, parameter(name), ZERO, True) for gap in gaps)
    return tuple(dict.fromkeys(node for node in solved if node is not None))


def break_edges(objective: Objective, point: Floats, name: str) -> Floats:
    """In order, the values of this parameter at which a row of a sample crosses its break."""
    switches = _switches(objective.loss.curve, name)
    edges = np.unique(evaluate(switches, objective.rows.sample(SAMPLE), objective.named(point)) if switches else [])
    return edges[np.isfinite(edges)]


def place_breaks(objective: Objective, minimum: Minimum) -> Minimum:
    """The minimum with each break in its best gap, and each step in the middle of its gap."""
    for _ in range(_MOST_PASSES):
        before = minimum
        for name in objective.layout.rough:
            switches = _switches(objective.loss.curve, name)
            if switches and (objective.rows.count <= SAMPLE or not objective.evaluator.compiled):
                minimum = _refit_in_each_gap(objective, minimum, name)
            elif switches and name in objective.layout.jumps:
                minimum = _slide(objective, minimum, name, switches[0])
        if minimum.cost >= before.cost - resolution(before):
            break
    return minimum


def _refit_in_each_gap(objective: Objective, minimum: Minimum, name: str) -> Minimum:
    j = objective.layout.free.index(name)
    edges = break_edges(objective, minimum.values, name)
    middles, here = (edges[1:] + edges[:-1]) / 2, int(np.searchsorted(edges, minimum.values[j]))
    near = middles[max(here - _NEIGHBOURS, 0) : here + _NEIGHBOURS]
    if len(near) == 0:
        return minimum
    points = np.repeat(minimum.values[None], len(near), axis=0)
    points[:, j] = near[np.argsort(np.abs(near - minimum.values[j]))]
    costs = objective.minimise_each(objective.clip(points), 6, 1e-8)[:, COST]
    return _better(objective, minimum, points[np.argmax(costs <= costs.min() + resolution(minimum))])


def _slide(objective: Objective, minimum: Minimum, name: str, switch: Node) -> Minimum:
    """For many rows: with all else held, the best gap follows from a running sum of what each row would gain."""
    values, loss = objective.named(minimum.values), objective.loss
    edges = np.unique(evaluate([switch], objective.rows.sample(SAMPLE), values))
    here = int(np.searchsorted(edges, values[name]))
    low, high = float(edges[max(here - _NEIGHBOURS, 0)]), float(edges[min(here + _NEIGHBOURS, len(edges) - 1)])
    term = loss.term or (loss.weight * loss.residual) ** 2
    change = substitute(term, {parameter(name): parameter("\0high")}) - substitute(
        term, {parameter(name): parameter("\0low")}
    )
    job = partial(_in_window, (switch, change), values | {"\0low": low, "\0high": high})
    crossings, changes = objective.rows.fold(job, lambda a, b: np.hstack([a, b]))
    edges, gap = np.unique(crossings, return_inverse=True)
    if len(edges) < 2:
        return minimum
    best = int(np.bincount(gap, changes).cumsum()[:-1].argmin())
    point = minimum.values.copy()
    point[objective.layout.free.index(name)] = (edges[best] + edges[best + 1]) / 2
    return _better(objective, minimum, objective.clip(point))


def _in_window(nodes: tuple[Node, Node], values: Mapping[str, float], rows: Rows) -> Floats:
    out = evaluate(nodes, rows, values)
    return out[:, (values["\0low"] <= out[0]) & (out[0] <= values["\0high"])]


def _better(objective: Objective, minimum: Minimum, point: Floats) -> Minimum:
    trial = objective.minimise(point)
    return trial if trial.cost <= minimum.cost + resolution(minimum) else minimum

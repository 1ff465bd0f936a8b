"""The `system` field of a saved fit: its equations as graphs, and what its evaluator learnt from the rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from piazzi.formula.graph import Node, flatten
from piazzi.formula.system import Convolution, Dynamics, Output, Root, Stage, State, Surface, System
from piazzi.kernels.rows import Rows
from piazzi.model.groups import Groups
from piazzi.model.systems.branches import Branch
from piazzi.model.systems.evaluator import Learnt, SystemEvaluator
from piazzi.model.systems.experiments import Experiment
from piazzi.storage.envelope import Fields


def system_fields(evaluator: SystemEvaluator, values: Mapping[str, float]) -> Fields:
    system, groups = evaluator.system, evaluator.groups
    return {
        "outputs": [
            {"response": o.response, "left": flatten(o.left), "right": flatten(o.right)} for o in system.outputs
        ],
        "stages": [_stage_fields(stage) for stage in system.stages],
        "named": [{"name": name, "parts": list(map(flatten, parts))} for name, parts in system.named.items()],
        "complex": system.complex_columns,
        "groups": groups and {"columns": groups.columns, "codes": groups.codes, "labels": groups.labels},
        "own": evaluator.own,
        "starts": [experiment.start for experiment in evaluator.experiments],
        "firsts": [float(each.changes[:1].max(initial=each.start)) for each in evaluator.experiments],
        "driven": evaluator.driven,
        "floor": evaluator.floor,
        "branches": [_on_curve(evaluator, branch, values)._asdict() for branch in evaluator.branches.values()],
    }


def _on_curve(evaluator: SystemEvaluator, branch: Branch, values: Mapping[str, float]) -> Branch:
    """With the fitted values in place of the readings, which a saved fit does not hold."""
    root = next(s for s in evaluator.system.stages if isinstance(s, Root) and s.name == branch.response)
    rows = Rows(dict(zip(branch.predictors, branch.places.T, strict=True)), len(branch.values))
    fitted = evaluator.evaluate([root.value], rows, values)[0]
    return branch._replace(places=branch.places[np.isfinite(fitted)], values=fitted[np.isfinite(fitted)])


def _stage_fields(stage: Stage) -> Fields:
    if isinstance(stage, Dynamics):
        states = [
            {"name": s.name, "value": flatten(s.value), "rate": flatten(s.rate), "initial": flatten(s.initial)}
            for s in stage.states
        ]
        return {"kind": "dynamics", "time": stage.time, "start": stage.start, "states": states}
    value = flatten(stage.value)
    if isinstance(stage, Convolution):
        return {"kind": "convolution", "value": value, "kernel": flatten(stage.kernel), "signal": flatten(stage.signal)}
    fields = {"value": value, "equation": flatten(stage.equation)}
    if isinstance(stage, Root):
        return {"kind": "root", **fields, "name": stage.name, "observed": stage.observed}
    units, moves = (list(map(flatten, nodes)) for nodes in (stage.units, stage.moves))
    return {"kind": "surface", **fields, "coordinates": stage.coordinates, "units": units, "moves": moves}


def read_system(saved: Fields, graph: Callable[[Any], Node]) -> SystemEvaluator:
    """`graph` reads one, and checks its names."""
    system = System(
        outputs=tuple(Output(str(o["response"]), graph(o["left"]), graph(o["right"])) for o in saved["outputs"]),
        stages=tuple(_stage(fields, graph) for fields in saved["stages"]),
        named={str(entry["name"]): tuple(map(graph, entry["parts"])) for entry in saved["named"]},
        complex_columns=tuple(map(str, saved["complex"])),
    )
    branches = {}
    for fields in saved["branches"]:
        names, values = tuple(map(str, fields["predictors"])), np.array(fields["values"], np.float64)
        places = np.array(fields["places"], np.float64).reshape(len(values), len(names))
        branches[fields["response"]] = Branch(str(fields["response"]), names, places, values)
    groups = saved["groups"] and Groups(
        tuple(saved["groups"]["columns"]), np.array(saved["groups"]["codes"], np.float64), saved["groups"]["labels"]
    )
    times = zip(saved["starts"], saved["firsts"], strict=True)
    experiments = [Experiment(float(start), np.array([float(first)]), np.empty((0, 0))) for start, first in times]
    learnt = Learnt(experiments, bool(saved["driven"]), float(saved["floor"]), branches)
    if system.dynamics and len(experiments) != (len(groups.labels) if groups else 1):
        raise ValueError
    return SystemEvaluator(system=system, groups=groups, own=tuple(saved["own"]), learnt=learnt)


def _stage(fields: Fields, graph: Callable[[Any], Node]) -> Stage:
    if (kind := fields["kind"]) == "dynamics":
        states = (State(str(s["name"]), *map(graph, (s["value"], s["rate"], s["initial"]))) for s in fields["states"])
        return Dynamics(str(fields["time"]), None if fields["start"] is None else float(fields["start"]), tuple(states))
    value = graph(fields["value"])
    if kind == "convolution":
        return Convolution(value, graph(fields["kernel"]), graph(fields["signal"]))
    if kind == "root":
        return Root(str(fields["name"]), value, graph(fields["equation"]), bool(fields["observed"]))
    if kind != "surface":
        raise KeyError(kind)
    units, moves = (tuple(map(graph, fields[key])) for key in ("units", "moves"))
    return Surface(value, graph(fields["equation"]), tuple(map(str, fields["coordinates"])), units, moves)

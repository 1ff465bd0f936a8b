"""Evaluate a system: each stage is solved in turn, and supplies its columns to those after it and to the tape."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from threading import get_ident
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from piazzi.errors import PiazziError
from piazzi.formula.calculus import parameters_under
from piazzi.formula.graph import Node, column, columns_in, parameter, substitute, walk
from piazzi.formula.hidden import supplied_column, variables_read
from piazzi.formula.model import Model
from piazzi.formula.operators import STEPS
from piazzi.formula.system import Convolution, Dynamics, Root, Stage, Surface, System, linear_through_convolutions
from piazzi.kernels import rates
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.integrator import Integration
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows, Source
from piazzi.kernels.statistics import locate_rows
from piazzi.model.evaluator import Evaluator, Supply
from piazzi.model.external import POSITION, supplied_in, with_positions
from piazzi.model.groups import Groups
from piazzi.model.parameters import Bounds, Names
from piazzi.model.systems.branches import Branch, branch_of
from piazzi.model.systems.convolution import convolved, graphs_of, refuse_gaps
from piazzi.model.systems.experiments import Experiment, experiment_of, held_columns, require_one_start, runs_of
from piazzi.model.systems.methods import root_method
from piazzi.model.systems.nearest import surface_method
from piazzi.model.systems.programs import (
    FINEST,
    LEAST_FLOOR,
    Program,
    failure_of,
    follow_tails,
    iteration_of,
    run,
    set_tolerance,
    steps_taken,
    supplier_of,
)
from piazzi.model.systems.schedule import Schedule, schedule_of
from piazzi.model.systems.tapes import tapes_of
from piazzi.records import frozen

_LOW_FLOOR = 1e-9
_STRETCHING = frozenset({"log", "log10", "log2", "sqrt"})


class Learnt(NamedTuple):
    """What stands for the record in a saved fit."""

    experiments: list[Experiment]
    driven: bool
    floor: float
    branches: dict[str, Branch]


@frozen
class SystemEvaluator(Evaluator):
    """Rows that carry a POSITION are those of the `record`, and share its inputs and its branches."""

    system: System
    record: Rows | None = None
    learnt: Learnt | None = None
    groups: Groups | None = None
    own: Names = ()  # The parameters of which each group has a copy.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_plans", "_schedules")}

    @property
    def compiled(self) -> bool:  # type: ignore[override]
        return not self.system.stages

    @property
    def rank_tolerance(self) -> float:  # type: ignore[override]
        return 1e-8 if self.system.dynamics else Evaluator.rank_tolerance

    @property
    def precision(self) -> float:  # type: ignore[override]
        return 10 * FINEST if self.system.dynamics else 0.0

    @property
    def coarseness(self) -> float:  # type: ignore[override]
        return 1e8 if self.system.dynamics else 1.0

    @property
    def smooth(self) -> bool:
        return _is_smooth(self.system)

    @property
    def supplies_in_kernel(self) -> bool:
        return len(self.system.stages) == 1 and not isinstance(self.system.stages[0], Convolution)

    @cached_property
    def experiments(self) -> list[Experiment]:
        dynamics, record = self.system.dynamics, self.record
        if dynamics is None or record is None:
            return self.learnt.experiments if self.learnt else []
        return [experiment_of(dynamics, record, members) for _, members in self._parts(record)]

    @cached_property
    def driven(self) -> bool:
        """Whether some column of the rates varies within an experiment."""
        return self.learnt.driven if self.learnt else any(len(each.changes) > 1 for each in self.experiments)

    @cached_property
    def floor(self) -> float:
        """The share of a state's peak below which its errors need not shrink with it.

        Readings that span many decades, or a logarithm on either side, need a tail with all its digits.
        """
        if self.learnt or self.record is None:
            return self.learnt.floor if self.learnt else 1e-2
        sides = (self.record[name] for name in columns_in(*(output.left for output in self.system.outputs)))
        spans = [low / np.fmax.reduce(side) for side in sides if (low := np.fmin.reduce(side)) > 0]
        return max(min([_LOW_FLOOR if _is_stretched(self.system) else 1e-2, *spans]), LEAST_FLOOR)

    @cached_property
    def branches(self) -> dict[str, Branch]:
        if self.learnt:
            return self.learnt.branches
        roots = (stage for stage in self.system.stages if isinstance(stage, Root) and stage.value in self.system.guides)
        found = (branch_of(root, self.system, self.record, self.groups) for root in roots)
        return {branch.response: branch for branch in found if len(branch.values)}

    @property
    def coupled(self) -> bool:
        return self.driven or any(isinstance(stage, Convolution) for stage in self.system.stages)

    @property
    def needs_groups(self) -> bool:
        return self.system.dynamics is not None or self.coupled

    def pieces(self, rows: Rows, width: int) -> Iterable[Rows]:
        return [rows] if self.needs_groups else super().pieces(rows, width)

    def negligible_gain(self, count: int) -> float:
        return 1e-6 if self.system.dynamics else super().negligible_gain(count)

    def by_group(self, groups: Groups, own: Names) -> Evaluator:
        return replace(self, groups=groups, own=own)

    def check_sharing(self) -> None:
        if self.system.dynamics:
            require_one_start(self.system.dynamics, self.experiments, self.own)

    def fallback(
        self, model: Model, rows: Source, record: Rows | None, points: Sequence[Mapping[str, float]]
    ) -> tuple[Model, Evaluator, Source] | None:
        """It assumes nothing, but takes this chance to learn the record."""
        if self.record is not None or not self.system.stages:
            return None
        assert isinstance(rows, Rows)
        placed = with_positions(rows)
        return model, replace(self, record=with_positions(record) if record else placed), placed

    def supplied(self, nodes: Sequence[Node], rows: Rows, values: Mapping[str, float], bounds: Bounds) -> Rows:
        along, stages = _needs(self.system, tuple(nodes))
        slots, point = tuple(values), np.array([*values.values()], np.float64)
        for stage in stages:
            if isinstance(stage, Convolution):
                rows = rows.with_columns(self._convolved(stage, along, rows, values))
                continue
            program, names = self._program(stage, along, rows, slots)
            run(program, point)
            if isinstance(program, Integration) and self.floor <= _LOW_FLOOR and POSITION not in rows.names:
                follow_tails(program, point)
            rows = rows.with_columns(dict(zip(names, program.out, strict=True)))
            if isinstance(stage, Dynamics) and (time := column(stage.time)) in along:
                slopes = evaluate([self.expanded(state.rate) for state in stage.states], rows, values)
                rows = rows.with_columns(dict(zip(_state_names(stage, (time,))[len(slopes) :], slopes, strict=True)))
        return rows

    def supply(self, nodes: tuple[Node, ...], rows: Rows, slots: Names, tolerance: float) -> Supply:
        plans, key = self._plans.setdefault(rows, {}), (nodes, slots, get_ident())
        if (plan := plans.get(key)) is None:
            program, names = self._program(self.system.stages[0], _needs(self.system, nodes)[0], rows, slots)
            table = np.empty((len(rows.names) + len(names), 3), np.int64)
            table[: len(rows.names)] = rows.table
            locate_rows(program.out, table[len(rows.names) :])
            plan = plans[key] = Supply(supplier_of(program), rows.names + names, table)
        set_tolerance(plan.supplier[1], tolerance / 10, 2 * min(self.record.count if self.record else 0, 4096))
        return plan

    def explicit(self, curve: Node) -> Node:
        formula = self.system.explicit if self.system.stages else None
        return curve if formula is None else self.expanded(formula)

    def linear(self, free: Names) -> Names | None:
        return None if self.groups else linear_through_convolutions(self.system, free)

    def steps(self, rows: Rows, values: Mapping[str, float]) -> float:
        if self.system.dynamics is None:
            return 0.0
        program: Any = self.supply((), rows, tuple(values), 1e-5).supplier[1]
        return steps_taken(program, np.array([*values.values()]))

    def failure(self, rows: Rows, values: Mapping[str, float], subject: str) -> PiazziError | None:
        slots, point = tuple(values), np.array([*values.values()], np.float64)
        for stage in self.system.stages:
            if isinstance(stage, Convolution):
                return None
            program, names = self._program(stage, (), rows, slots)
            run(program, point)
            if error := failure_of(program, stage, rows, subject):
                return error
            rows = rows.with_columns(dict(zip(names, program.out, strict=True)))
        return None

    @cached_property
    def _plans(self) -> WeakKeyDictionary[Rows, dict[Any, Supply]]:
        return WeakKeyDictionary()

    @cached_property
    def _schedules(self) -> WeakKeyDictionary[Rows, Schedule]:
        return WeakKeyDictionary()

    def _parts(self, rows: Rows) -> Iterator[tuple[int, Integers]]:
        return self.groups.split(rows) if self.groups else iter([(0, np.arange(rows.count))])

    def expanded(self, node: Node) -> Node:
        return _expanded(node, self.groups, self.own) if self.groups and self.own else node

    def _program(self, stage: Stage, along: tuple[Node, ...], rows: Rows, slots: Names) -> tuple[Program, Names]:
        """A solver for one stage on these rows, and the names of the columns that it fills."""
        if isinstance(stage, Dynamics):
            along = tuple(leaf for leaf in along if leaf in stage.variables) if along else ()
            program = tapes_of(stage, along).program(self._picks(stage, slots), self._schedule(stage, rows), rows.count)
            program.machine.control[rates.FLOOR] = self.floor
            return program, _state_names(stage, along)
        if isinstance(stage, Surface):
            return iteration_of(surface_method(stage._replace(equation=self.expanded(stage.equation))), {}, rows, slots)
        assert isinstance(stage, Root)
        branch = self.branches.get(stage.name)
        guesses = branch.guesses(stage, self.system, rows, POSITION in rows.names) if branch else {}
        root = stage._replace(equation=self.expanded(stage.equation))
        return iteration_of(root_method(root, bool(guesses), stage.value in self.system.positive), guesses, rows, slots)

    def _convolved(
        self, stage: Convolution, along: tuple[Node, ...], rows: Rows, values: Mapping[str, float]
    ) -> dict[str, Floats]:
        linked, recorded = (self.system.linked(stage.kernel), self.system.linked(stage.signal)), POSITION in rows.names
        nodes, names = graphs_of(stage, linked, along)
        nodes, out = list(map(self.expanded, nodes)), np.full((len(names), rows.count), np.nan)
        for g, members in self._parts(rows):
            whole = self._sequences[g] if recorded else rows.take(members)
            if not recorded:
                refuse_gaps(linked, whole)
            found = convolved(self.evaluate(nodes, whole, values))
            if recorded and not np.array_equal(whole[POSITION], wanted := rows[POSITION][members]):
                found = found[:, whole[POSITION].searchsorted(wanted)]
            out[:, members if len(members) < rows.count else slice(None)] = found
        return dict(zip(names, out, strict=True))

    @cached_property
    def _sequences(self) -> list[Rows]:
        """Each group's rows of the record, once each and in order."""
        assert self.record is not None
        positions = self.record[POSITION]
        found = [
            self.record.take(m[np.unique(positions[m], return_index=True)[1]]) for _, m in self._parts(self.record)
        ]
        for stage, rows in itertools.product(self.system.stages, found):
            if isinstance(stage, Convolution):
                refuse_gaps((self.system.linked(stage.kernel), self.system.linked(stage.signal)), rows)
        return found

    def _picks(self, dynamics: Dynamics, slots: Names) -> Integers:
        names, place = [v.name for v in dynamics.variables if v.op == "parameter"], {n: j for j, n in enumerate(slots)}
        groups, count = self.groups, len(self.experiments)
        if not (groups and self.own):
            return np.array([[place[name] for name in names]] * count, np.int64)
        return np.array(
            [[place[groups.name(n, g) if n in self.own else n] for n in names] for g in range(count)], np.int64
        )

    def _schedule(self, dynamics: Dynamics, rows: Rows) -> Schedule:
        if (found := self._schedules.get(rows)) is None:
            runs = runs_of(dynamics, self.experiments, self._parts(rows), rows, POSITION in rows.names, self.driven)
            found = self._schedules[rows] = schedule_of(runs, len(held_columns(dynamics)))
        return found


@lru_cache(maxsize=256)
def _needs(system: System, nodes: tuple[Node, ...]) -> tuple[tuple[Node, ...], tuple[Stage, ...]]:
    """The variables along which these graphs read a supplied derivative, and the stages that they need."""
    read = supplied_in(nodes)
    wanted, stages = {column(name.split(" ")[0]) for name in read}, []
    for stage in reversed(system.stages):
        values = [state.value for state in stage.states] if isinstance(stage, Dynamics) else [stage.value]
        if not wanted.isdisjoint((*values, *(stage.moves if isinstance(stage, Surface) else ()))):
            stages.append(stage)
            wanted.update(walk([stage.equation]) if isinstance(stage, Root) else ())
    return variables_read(read), tuple(reversed(stages))


@lru_cache(maxsize=256)
def _is_smooth(system: System) -> bool:
    if any(isinstance(stage, Root) and stage.is_trivial for stage in system.stages):
        return False  # The cost has a cusp wherever a row's root leaves 0.
    return not (system.dynamics and any(parameters_under(state.rate, STEPS) for state in system.dynamics.states))


@lru_cache(maxsize=256)
def _is_stretched(system: System) -> bool:
    return any(node.op in _STRETCHING for output in system.outputs for node in walk(output[1:]))


@lru_cache(maxsize=256)
def _state_names(dynamics: Dynamics, along: tuple[Node, ...]) -> Names:
    return tuple(supplied_column(state.value, leaf).name for leaf in (None, *along) for state in dynamics.states)


def _expanded(node: Node, groups: Groups, own: Names) -> Node:
    each = range(len(groups.labels))
    return substitute(node, {parameter(n): groups.choose([parameter(groups.name(n, g)) for g in each]) for n in own})

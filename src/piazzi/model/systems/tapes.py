"""The tapes of a system of differential equations, with its sensitivities along some variables, or of an iteration."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import directional, gradient
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, parameter, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.operators import STEPS
from piazzi.formula.system import Dynamics
from piazzi.kernels.compile import Integers
from piazzi.kernels.indirect import address_of
from piazzi.kernels.integrator import Integration
from piazzi.kernels.rates import REACH, WORK_ROWS, Machine, run_instructions
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.statistics import locate_rows
from piazzi.kernels.tape import Tape, aligned, make_tape
from piazzi.model.parameters import Names
from piazzi.model.systems.guards import guarded_rates, holding
from piazzi.model.systems.schedule import Schedule


class Tapes(NamedTuple):
    codes: Integers  # In the order of `kernels.rates`.
    memory_size: int
    states: int
    directions: int
    coefficients: int
    switches: int
    timed: int
    known: int

    def program(self, picks: Integers, schedule: Schedule, count: int) -> Integration:
        """With memory of its own, for so many rows."""
        n, d = self.states, self.directions
        lanes, rows = max(d + -d % WIDTH, WIDTH), 2 * n if d else n
        columns = aligned(1 + rows + self.coefficients + d, lanes)
        columns[len(columns) - d :].flat[:: lanes + 1] = 1.0
        table = np.empty((len(columns), 3), np.int64)
        locate_rows(columns, table)
        machine = Machine(
            _interpreter(), self.codes, aligned(len(self.codes), self.memory_size), table, columns,
            np.zeros(self.coefficients + self.switches), aligned(WORK_ROWS, rows * lanes), np.zeros(REACH + 1), n,
        )  # fmt: skip
        return Integration(
            machine, np.empty(self.known), picks, *schedule, np.empty(((1 + d) * n, count)), np.empty((2, n, n)),
            np.empty(n, np.int64), np.empty((self.switches, 2)), self.timed,
        )  # fmt: skip


@cache
def _interpreter() -> int:
    code = np.empty((0, 0), np.int64)
    return address_of(run_instructions, code, 0, 0, np.empty(0), code, 0, np.empty(0))


def _numbered(leaf: Callable[[str], Node], stem: str, count: int) -> list[Node]:
    return [leaf(f"{HIDDEN}{stem} {k}") for k in range(count)]


def _names(*groups: Iterable[Node]) -> tuple[str, ...]:
    return tuple(node.name for group in groups for node in group)


def _replaced(roots: Sequence[Node], replacements: dict[Node, Node]) -> list[Node]:
    """Outermost first, so that a replaced node may hold others."""
    new = dict(replacements)
    for node in walk(roots):
        if node not in new:
            new[node] = apply(node.op, *(new[a] for a in node.args)) if node.args else node
    return [new[root] for root in roots]


def _gap(switch: Node) -> Node:
    """Positive where the comparison holds."""
    return switch.args[0] if switch.op == "sign" else switch.args[1] - switch.args[0]


def _landmarks(rates: Sequence[Node], time: Node, timed: set[Node]) -> list[Node]:
    """Switches that change nothing, but make a step end wherever a function of the time alone may have a pulse.

    That is where a linear argument such as t - c passes zero, at each quarter of a wave, and at each corner.
    """
    found = []
    for node in walk(rates):
        if node in timed and node.op in ("min", "max"):
            found.append(apply("lt", *node.args))
        elif node in timed and node.op not in STEPS and not _is_linear(node, time):
            for inner in (a for a in node.args if a in timed and a.op not in STEPS and _is_linear(a, time)):
                found.append(apply("lt", 0, apply("sin", 2 * inner) if node.op in ("sin", "cos") else inner))
    return found


def _is_linear(node: Node, time: Node) -> bool:
    return time not in walk(gradient(node, [time]))


@lru_cache(maxsize=128)
def tapes_of(dynamics: Dynamics, along: tuple[Node, ...]) -> Tapes:
    """What stays constant in a segment, such as exp(-E/(R*T)), is a coefficient, and is worked out once."""
    time, states = column(dynamics.time), [state.value for state in dynamics.states]
    rates, play = guarded_rates(dynamics)
    moving, stateful = holding(rates, [time, *states]), holding(rates, states)
    nodes = walk([*rates, *(landmarks := _landmarks(rates, time, moving - stateful))])
    moving = holding([*rates, *landmarks], [time, *states])
    switches = sorted((n for n in nodes if n.op in STEPS and n in moving), key=lambda n: n in stateful)
    steady = [*rates, *(a for node in nodes if node in moving for a in node.args)]
    constants = [node for node in dict.fromkeys(steady) if node not in moving and node.op != "constant"]

    variables = sorted(dynamics.variables, key=lambda leaf: leaf.op == "column")
    known = dict(zip(variables, _numbered(parameter, "known", len(variables)), strict=True))
    coefficients, positions = (
        _numbered(parameter, "coefficient", len(constants)),
        _numbered(parameter, "on", len(switches)),
    )
    sensitivities = _numbered(column, "sensitivity", len(states) if along else 0)
    duals, units = _numbered(column, "dual", len(constants)), _numbered(column, "unit", len(along))
    columns = _names([time], states, sensitivities, duals, units)
    slots = _names(coefficients, positions)

    def with_directions(nodes: list[Node], directions: Iterable[tuple[Node, Node]]) -> list[Node]:
        return directional(nodes, dict(directions)) if along else []

    initial, values = (_replaced(nodes, known) for nodes in ([s.initial for s in dynamics.states], constants))
    seeds = [(known[leaf], unit) for leaf, unit in zip(along, units, strict=True)]
    setup = (*initial, *with_directions(initial, seeds), *values, *with_directions(values, seeds))
    setup += (sum((apply("abs", variable) * unit for variable, unit in seeds), ZERO),)

    hoisted = dict(zip(constants, coefficients, strict=True))
    frozen = {n: 2 * on - 1 if n.op == "sign" else on for n, on in zip(switches, positions, strict=True)}
    smooth, gaps = _replaced(rates, hoisted | frozen), _replaced([_gap(switch) for switch in switches], hoisted)
    truths = _replaced([apply("le", 0, n.args[0]) if n.op == "sign" else n for n in switches], hoisted)
    moves = [*zip(states, sensitivities, strict=False), *zip(coefficients, duals, strict=True)]
    speeds = directional(gaps, {time: ONE, **dict(zip(states, smooth, strict=True))})
    slack = _replaced([play.get(switch, ZERO) for switch in switches], hoisted)
    delayed = [gap + (2 * on - 1) * extra for gap, on, extra in zip(gaps, positions, slack, strict=True)]
    each = zip(delayed, truths, speeds, with_directions(gaps, moves) or [ZERO] * len(gaps), strict=True)
    outputs = (
        (*smooth, *with_directions(smooth, moves)),
        tuple(node for outputs in each for node in outputs) or (ZERO,),
        tuple(entry for rate in smooth for entry in gradient(rate, states)),
    )
    tapes = make_tape(setup, _names(known.values()), columns), *(make_tape(nodes, slots, columns) for nodes in outputs)
    timed = sum(switch not in stateful for switch in switches)
    return Tapes(*_stacked(tapes), len(states), len(along), len(constants), len(switches), timed, len(known))


@lru_cache(maxsize=256)
def method_tapes(graphs: tuple[tuple[Node, ...], ...], slots: Names, columns: Names) -> tuple[Integers, int]:
    return _stacked([make_tape(nodes, slots, columns) for nodes in graphs])


def _stacked(tapes: Sequence[Tape]) -> tuple[Integers, int]:
    """Their codes in one array, and the most memory that any needs."""
    codes = np.zeros((len(tapes), max(len(tape.code) for tape in tapes), tapes[0].code.shape[1]), np.int64)
    for code, tape in zip(codes, tapes, strict=True):
        code[: len(tape.code)] = tape.code
    return codes, max(tape.memory_size for tape in tapes)

"""Fit thousands of small formulas, laying out each one's tape here, since Python would take longer than the fit.

A program is a formula as rows of (opcode, a, b), with its result last. An operation names its operands by how many
rows back they stand, so programs can be joined as they are. A leaf holds its value or its column in `a`, and a
parameter has b = 1 if the formula is linear in it. The derivatives are those of `formula.operators`, as programs too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from piazzi.formula.calculus import partials
from piazzi.formula.graph import Node, apply, column, walk
from piazzi.formula.operators import OPERATORS
from piazzi.kernels import instructions as t
from piazzi.kernels.compile import Floats, Integers, kernel, portable, routine
from piazzi.kernels.indirect import call_at
from piazzi.kernels.interpreter import link_interpreter
from piazzi.kernels.levenberg_marquardt import COST, minimiser, work_shape
from piazzi.kernels.rows import Rows
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.tape import primitive

Program = list[float]  # Its rows, end to end.

MOST_ROWS, MOST_FITTED = 96, 16  # Of one program.
_OPERATIONS = ("add", "mul", "mulz", "div", "neg", "sqrt", "exp", "log", "sin", "cos", "tanh", "atan")
_RULE = 6  # The most rows in a derivative, after one that holds their number.
_REGISTERS = MOST_ROWS * (2 * _RULE + 3)
_DATA, _PARAMETERS = 1, 2  # What a register depends on.
_OP, _A, _B, _KIND, _PLACE, _ADJOINT = range(6)
_work_shape = portable(work_shape)


def program_of(root: Node, inputs: Sequence[Node]) -> Program:
    """The rows that compute a graph, to follow the rows of its inputs."""
    (root,) = primitive([root])
    known = set(walk(inputs))
    order = [*inputs, *(node for node in walk([root]) if node not in known)]
    program: Program = []
    for row, node in enumerate(order[len(inputs) :], len(inputs)):
        back: list[float] = [row - order.index(a) for a in node.args] or [node.value]
        program += t.OPCODES.index(node.op), back[0], back[-1]
    return program


@cache
def _rules() -> Floats:
    """By opcode and operand: its share of the adjoint, from the rows (result, a, b, adjoint)."""
    rules, (a, b, adjoint) = np.zeros((len(t.OPCODES), 2, 1 + _RULE, 3)), map(column, "abc")
    for op in _OPERATIONS:
        node = apply(op, *(a, b)[: OPERATORS[op].arity])
        rules[t.OPCODES.index(op), :, 0] = -1
        for rule, partial in zip(rules[t.OPCODES.index(op)], partials(node), strict=False):
            rows = np.reshape(program_of(apply("mulz", adjoint, partial), [node, a, b, adjoint]), (-1, 3))
            rule[0], rule[1 : 1 + len(rows)] = len(rows), rows
    return rules


@routine
def _emit(registers: Integers, size: int, op: int, a: int, b: int) -> int:
    """Add a register after the first `size`, and return their new number."""
    kind = 0 if op == t.CONSTANT else _PARAMETERS if op == t.PARAMETER else _DATA
    if op > t.COLUMN:
        kind = registers[a, _KIND] | registers[b, _KIND]
    registers[size, _OP], registers[size, _A], registers[size, _B] = op, a, b
    registers[size, _KIND], registers[size, _ADJOINT] = kind, -1
    return size + 1


@routine
def _differentiate(registers: Integers, length: int, size: int, rules: Floats) -> int:
    """Reverse accumulation over the first `length` registers, from the adjoint of the last."""
    bits = rules.view(np.int64)
    for node in range(length - 1, -1, -1):
        op, adjoint = registers[node, _OP], registers[node, _ADJOINT]
        for side in range(2 if op > t.COLUMN and adjoint >= 0 else 0):
            operand, rule, first = registers[node, _A + side], rules[op, side], size
            if rule[0, 0] < 0 or not registers[operand, _KIND] & _PARAMETERS:
                continue
            inputs = node, registers[node, _A], registers[node, _B], adjoint
            for k in range(int(rule[0, 0])):
                step, a, b = int(rule[1 + k, 0]), bits[op, side, 1 + k, 1], 0
                if step != t.CONSTANT:
                    a, b = k - int(rule[1 + k, 1]), k - int(rule[1 + k, 2])
                    a, b = first + a if a >= 0 else inputs[4 + a], first + b if b >= 0 else inputs[4 + b]
                size = _emit(registers, size, step, a, b)
            share = size - 1 if size > first else adjoint
            if registers[operand, _ADJOINT] >= 0:
                share, size = size, _emit(registers, size, t.ADD, registers[operand, _ADJOINT], share)
            registers[operand, _ADJOINT] = share
    return size


@routine
def _assemble(
    program: Floats, rules: Floats, columns: int, slots: Integers, registers: Integers, code: Integers
) -> int:
    """Lay out the weighted Jacobian and residual, where the last two columns are the response and its weight.

    Returns the number of parameters, and leaves their rows in `slots`, linear ones first.
    """
    length, count, size, bits = program.shape[0], 0, 0, program.view(np.int64)
    for row in range(length):
        op, a, b = int(program[row, 0]), bits[row, 1], 0
        if op >= t.COLUMN:
            a, b = (
                (int(program[row, 1]), 0)
                if op == t.COLUMN
                else (row - int(program[row, 1]), row - int(program[row, 2]))
            )
        size = _emit(registers, size, op, a, b)
    for linear in range(1, -1, -1):
        for row in range(length):
            if program[row, 0] == t.PARAMETER and program[row, 2] == linear:
                slots[count], registers[row, _A] = row, count
                count += 1
    size = _emit(registers, _emit(registers, size, t.COLUMN, columns - 2, 0), t.COLUMN, columns - 1, 0)
    size = _emit(registers, _emit(registers, size, t.SUB, length, length - 1), t.MUL, length + 1, length + 2)
    registers[length - 1, _ADJOINT] = length + 1
    size = _differentiate(registers, length, size, rules)
    for j in range(count + 1):
        source = registers[slots[j], _ADJOINT] if j < count else length + 3
        size = _emit(registers, size, t.COPY, source, source)
        registers[size - 1, _KIND] = _DATA | _PARAMETERS

    row, place = 1, (count + 1) * t.PITCH
    for run in range(3):
        for k in range(size):
            op, a, b, kind = registers[k, _OP], registers[k, _A], registers[k, _B], registers[k, _KIND]
            if run == (kind & _DATA) * (1 + (kind >> 1)):
                registers[k, _PLACE] = (k - size + count + 1) * t.PITCH if op == t.COPY else place
                place += t.PITCH if run else WIDTH
                code[row, 0], code[row, 1], code[row, 2] = op, registers[k, _PLACE], a
                if op > t.COLUMN:
                    code[row, 2], code[row, 3] = registers[a, _PLACE], registers[b, _PLACE]
                    code[row, 5], code[row, 6] = -(registers[a, _KIND] & _DATA), -(registers[b, _KIND] & _DATA)
                row += 1
        code[0, run] = row
    code[0, t.OUTPUTS] = count + 1
    return count


@kernel
def _fit_programs(
    minimiser: int, programs: Floats, ends: Integers, rules: Floats, table: Integers, span: Integers, limit: int,
    tolerance: float, costs: Floats, slots: Integers, registers: Integers, code: Integers, room: Floats,
    memory: Floats,
) -> None:  # fmt: skip
    for k in range(costs.size):
        program = programs[ends[k] : ends[k + 1]]
        p, linear = _assemble(program, rules, table.shape[0], slots, registers, code), 0
        height, width = _work_shape(p)
        point, box = room[0, :p].reshape((1, p)), room[1, : 2 * p].reshape((1, 2, p))
        outcome, factor = room[2, :4].reshape((1, 4)), room[3, : width * width].reshape((1, width, width))
        work = room[4, : height * width].reshape((height, width))
        for j in range(p):
            point[0, j], box[0, 0, j], box[0, 1, j] = program[slots[j], 1], -math.inf, math.inf
            linear += int(program[slots[j], 2])
        call_at(minimiser, (
            code, table, span, 0, 1, point, box, linear, limit, tolerance, factor, outcome, room[5], work, memory, 0
        ))  # fmt: skip
        costs[k] = outcome[0, COST]
        for j in range(p):
            program[slots[j], 1] = point[0, j]


def fit_programs(programs: Sequence[Program], rows: Rows, limit: int, tolerance: float) -> tuple[Floats, list[Floats]]:
    """Each program's least RSS, and its rows with the estimates in them. The rows end in a response and a weight."""
    ends = np.cumsum([0, *(len(program) // 3 for program in programs)])
    joined = np.array([value for program in programs for value in program], np.float64).reshape(-1, 3)
    costs = np.empty(len(programs))
    link_interpreter()
    _fit_programs(
        minimiser(), joined, ends, _rules(), rows.table, np.array([[0, rows.count]]), limit, tolerance, costs,
        np.empty(MOST_FITTED, np.int64), np.empty((_REGISTERS, 6), np.int64), np.zeros((_REGISTERS, 8), np.int64),
        np.empty((6, max(math.prod(work_shape(MOST_FITTED)), limit))), np.empty(_REGISTERS * t.PITCH),
    )  # fmt: skip
    bounds = ends.tolist()
    return costs, [joined[first:last] for first, last in itertools.pairwise(bounds)]

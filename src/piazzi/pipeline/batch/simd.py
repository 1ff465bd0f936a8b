"""Run `kernels.gauss_newton` on a objective: its tape, laid out for a curve in each lane, and its memory."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from piazzi.formula.calculus import gradient
from piazzi.formula.graph import ONE, Node, apply, parameter, walk
from piazzi.kernels import gauss_newton
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.instructions import COLUMN, PARAMETER
from piazzi.kernels.simd import WIDTH
from piazzi.kernels.tape import Tape, aligned, make_tape, primitive
from piazzi.model.loss import Loss
from piazzi.solve.objective import Objective

# Of the step that would come next, relative to the residual: a billionth of a standard error or so.
TOLERANCE = 1e-10


def _factored(outputs: list[Node]) -> tuple[Node, ...]:
    """The same values, with the signs, factors and divisors that hold no data gathered out of each product.

    They are then worked out once for a curve, and not in every row.
    """
    split: dict[Node, tuple[Node, Node]] = {}  # The part without data, and the part with.

    def whole(node: Node) -> Node:
        return apply("mul", *split[node])

    for node in walk(outputs):
        if not node.has_data:
            split[node] = node, ONE
        elif node.op == "neg":
            split[node] = -split[node.args[0]][0], split[node.args[0]][1]
        elif node.op in ("mul", "mulz", "div", "divz"):
            (a, u), (b, v) = split[node.args[0]], split[node.args[1]]
            split[node] = apply(node.op, a, b), apply(node.op, u, v)
        else:
            split[node] = ONE, apply(node.op, *map(whole, node.args)) if node.args else node
    return tuple(map(whole, outputs))


@lru_cache(maxsize=64)
def _lane_tape(loss: Loss, slots: tuple[str, ...], moving: int, columns: tuple[str, ...]) -> Tape:
    jacobian = gradient(loss.curve, [parameter(name) for name in slots[:moving]])
    outputs = [loss.weight * node for node in (*jacobian, loss.residual)]
    outputs += [loss.term] if loss.term else []
    tape = make_tape(_factored(primitive(outputs)), slots, columns)
    code = tape.code.copy()
    body = code[1:]
    body[:, 5:] |= WIDTH - 1  # What is the same in every row now differs from lane to lane.
    parameters = body[:, 0] == PARAMETER
    body[parameters, 0] = COLUMN
    body[parameters, 2] += len(columns)
    return tape._replace(code=code)


def simd_minimise(
    objective: Objective, table: Integers, spans: Integers, curves: Integers, points: Floats, limit: int,
    tolerance: float = TOLERANCE,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Move each point, in place, towards a minimum for its curve: the outcomes, and the factors R.

    With a limit of 0, only the objective once the linear parameters are solved for.
    """
    layout, names = objective.layout, objective.rows.names
    moving = len(layout.free) if limit else layout.linear
    tape = _lane_tape(objective.loss, layout.slots, moving, names)
    longest = int((spans[curves, 1] - spans[curves, 0]).max(initial=1))
    staged, work = aligned(len(names), longest, WIDTH), aligned(gauss_newton.PARTS, len(layout.slots), WIDTH)
    addresses = [staged.ctypes.data + k * staged.strides[0] for k in range(len(names))]
    addresses += [work.ctypes.data + j * work.strides[1] for j in range(len(layout.slots))]
    staging = np.array([(address, 8, 0) for address in addresses], dtype=np.int64)
    lanes, side = aligned(gauss_newton.FIELDS, WIDTH), moving + 1 + gauss_newton.PADDING
    lanes[:] = -1.0
    outcomes = np.empty((len(points), 4))
    factors = np.empty((len(points) if limit else 0, moving + 1, moving + 1))
    gauss_newton.advance(
        tape.code, table, spans, curves, points, np.ascontiguousarray(objective.box[0, :, :moving]), layout.linear,
        limit, tolerance, factors, outcomes, staged, staging, work, lanes, aligned(side, side, WIDTH),
        aligned(side, side, WIDTH), aligned(tape.memory_size),
    )  # fmt: skip
    return outcomes, factors

"""Lay a graph out as a tape: instructions for the interpreter, with registers assigned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from piazzi.formula.graph import ZERO, Node, apply, knots_of, rewrite, walk
from piazzi.formula.operators import INDIRECT, VOIGTS, along_imaginary_axis
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.instructions import CONSTANT, LGAMMA, OPCODES, PITCH
from piazzi.kernels.interpreter import link_interpreter
from piazzi.kernels.simd import WIDTH

_OPCODE = {name: code for code, name in enumerate(OPCODES + INDIRECT)}
_BESSELS = {"j0": ("besselj", 0), "j1": ("besselj", 1), "i0": ("besseli", 0), "i1": ("besseli", 1)}
_LARGEST_MULTIPLIED_POWER = 2048


class Tape(NamedTuple):
    code: Integers
    outputs: int  # Output j is the register at offset j·PITCH.
    memory_size: int

    def memory(self) -> Floats:
        return np.empty(self.memory_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ready, tuple(self)


def _ready(code: Integers, outputs: int, memory_size: int) -> Tape:
    """The tape, once this process has all that it calls."""
    link_interpreter()
    if code[1:, 0].max(initial=0) > LGAMMA:
        from piazzi.kernels.special import link_special

        link_special()
    return Tape(code, outputs, memory_size)


def aligned(*shape: int) -> Floats:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    room = np.zeros(size + WIDTH)
    skip = -room.__array_interface__["data"][0] // 8 % WIDTH
    return room[skip : skip + size].reshape(shape)


def primitive(roots: Sequence[Node]) -> list[Node]:
    """The same values from the interpreter's fast operations alone."""
    return rewrite(roots, _lower)


def _lower(node: Node) -> Node:
    if node.op == "logistic":
        return 1 / (1 + apply("exp", -node.args[0]))
    if node.op in _BESSELS:
        return apply(_BESSELS[node.op][0], *node.args, _BESSELS[node.op][1])
    if node.op == "erfcx":
        return apply(
            "where", apply("lt", *node.args, -26.7), math.inf, along_imaginary_axis(apply, "voigt", *node.args)
        )
    if node.op != "pow":
        return ZERO if node.op == "tangent" else node
    base, exponent = node.args
    if exponent.op == "constant" and abs(exponent.value) <= _LARGEST_MULTIPLIED_POWER:
        whole, fraction = divmod(abs(exponent.value), 1)
        if fraction in (0, 0.5):
            power = _multiplied(base, int(whole)) * (apply("sqrt", base) if fraction else 1)
            return power if exponent.value > 0 else 1 / power
    if node.has_data and (node.has_parameters or exponent.op == "constant"):
        return apply("exp", apply("mulz", exponent, apply("log", base)))  # Shares log(base) with the derivative.
    return node


def _multiplied(base: Node, power: int) -> Node:
    if power < 2:
        return base**power
    return _multiplied(base, power // 2) * _multiplied(base, power - power // 2)


def _in_order(results: Sequence[Node]) -> list[Node]:
    """Arguments first, and a Voigt profile next to its derivatives, so that they are computed together."""
    families: dict[object, list[Node]] = {}
    for node in walk(results):
        families.setdefault(node.args if node.op in VOIGTS else node, []).append(node)
    return [node for family in families.values() for node in family]


@lru_cache(maxsize=1024)
def make_tape(outputs: tuple[Node, ...], slots: tuple[str, ...], columns: tuple[str, ...]) -> Tape:
    """The tape for these outputs, given parameter values in the order of `slots` and these columns."""
    results = primitive(outputs)
    order = _in_order(results)
    uniform = [n for n in order if not n.has_data]
    data = [n for n in order if n.has_data and not n.has_parameters]
    mixed = [n for n in order if n.has_data and n.has_parameters]

    # A mixed output is computed in place. The others are copied, since summaries overwrite outputs.
    place = {node: j * PITCH for j, node in enumerate(results) if node.has_data and node.has_parameters}
    size = len(results) * PITCH
    for node in uniform:
        place[node], size = size, size + WIDTH
    last_use = {a: node for node in data + mixed for a in node.args}
    # Data that the mixed run reads keeps its register, so that a single block is loaded only once.
    kept = set(results) | {a for node in mixed for a in node.args if not a.has_parameters}
    spare: list[int] = []
    for node in data + mixed:
        spare.extend(place[a] for a in dict.fromkeys(node.args) if a.has_data and last_use[a] is node and a not in kept)
        if node not in place:
            if not spare:
                spare, size = [size], size + PITCH
            place[node] = spare.pop()

    index = {
        "parameter": {n: i for i, n in enumerate(slots)},
        "column": {n: i for i, n in enumerate(columns)},
    }

    def instruction(op: str, target: int, args: Sequence[Node]) -> list[int]:
        padded = (*args, args[0], args[0])[:3]
        return [_OPCODE[op], target, *(place[a] for a in padded), *(-a.has_data for a in padded)]

    def encode(node: Node) -> list[int]:
        if node.args:
            return instruction(node.op, place[node], node.args)
        if node.op == "table":  # Its value is the row where it starts.
            return [CONSTANT, place[node], int(np.float64(starts[node]).view(np.int64)), *[0] * 5]
        bits = int(np.float64(node.value).view(np.int64))
        return [
            _OPCODE[node.op],
            place[node],
            bits if node.op == "constant" else index[node.op][node.name],
            *[0] * 5,
        ]

    copies = [instruction("copy", j * PITCH, [n]) for j, n in enumerate(results) if place[n] != j * PITCH]
    starts: dict[Node, int] = {}
    knots: list[list[int]] = []
    for node in uniform:
        if node.op == "table":
            starts[node], pairs = 1 + len(order) + len(copies) + len(knots), knots_of(node).T.view(np.int64).tolist()
            knots += [[CONSTANT, len(pairs), *pair, 0, 0, 0, 0] for pair in pairs]
    rows = [encode(node) for node in uniform + data + mixed] + copies
    header = [1 + len(uniform), 1 + len(uniform) + len(data), 1 + len(rows), len(results), 0, 0, 0, 0]
    # The slack lets kernels align the memory, and keep a flag in its last cell.
    return _ready(np.array([header, *rows, *knots], dtype=np.int64), len(results), size + 2 * WIDTH)

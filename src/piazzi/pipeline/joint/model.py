"""The model of a joint fit, in which each group has its own copy of every parameter that is not shared."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.design import level_label
from piazzi.formula.graph import ZERO, Node, apply, column, constant, parameter, substitute
from piazzi.formula.model import JointModel, Model
from piazzi.kernels.compile import Floats
from piazzi.model.external import BlackBox
from piazzi.model.parameters import UNBOUNDED
from piazzi.model.problem import Problem
from piazzi.pipeline.batch.curves import Curves, spans_of
from piazzi.solve.centred import rows_in_memory

MOST_JOINT_PARAMETERS = 200_000


@dataclass(frozen=True)
class Groups:
    """The combinations of levels that occur, in sorted order."""

    columns: tuple[str, ...]
    codes: Floats  # (groups, columns), as the rows hold them.
    labels: list[str]

    def name(self, base: str, group: int) -> str:
        return f"{base}[{self.labels[group]}]"

    def choose(self, leaves: Sequence[Node], first: int = 0) -> Node:
        """The leaf of each row's group, by bisection: evaluating it is exact, and its derivatives stay short."""
        if len(leaves) == 1:
            return leaves[0]
        codes = self.codes[first : first + len(leaves)]
        k = int((codes[0] != codes[-1]).argmax())
        half = int(np.searchsorted(codes[:, k], codes[len(codes) // 2, k])) or int((codes[:, k] == codes[0, k]).sum())
        below = apply("lt", column(self.columns[k]), float(codes[half, k]))
        return apply("where", below, self.choose(leaves[:half], first), self.choose(leaves[half:], first + half))

    def guard(self) -> Node:
        """NaN for a combination of known levels that no group has, and otherwise 0."""
        if math.prod(len(set(codes)) for codes in self.codes.T.tolist()) == len(self.codes):
            return ZERO
        misses = [
            sum((apply("ne", column(name), code) for name, code in zip(self.columns, codes, strict=True)), ZERO)
            for codes in self.codes.tolist()
        ]
        return apply("where", self.choose(misses), constant(math.nan), ZERO)

    def spread(self, curve: Node, own: Sequence[str]) -> Node:
        """The curve with each of its `own` parameters taken from the row's group."""
        each = range(len(self.labels))
        choices = {parameter(name): self.choose([parameter(self.name(name, g)) for g in each]) for name in own}
        return substitute(curve, choices) + self.guard()


def split_rows(problem: Problem, columns: tuple[str, ...]) -> tuple[Groups, Curves]:
    rows = rows_in_memory(problem, "A joint fit")
    data = rows.columns()
    order = np.lexsort([data[name] for name in reversed(columns)])
    keys = np.column_stack([data[name][order] for name in columns])
    heads = np.flatnonzero(np.concatenate([[True], (keys[1:] != keys[:-1]).any(axis=1)]))
    words = []
    for name, codes in zip(columns, keys[heads].T.tolist(), strict=True):
        levels = problem.coding.levels[name]
        words.append([level_label(levels[int(code)] if isinstance(levels[0], str) else code) for code in codes])
    labels = list(map(", ".join, zip(*words, strict=True)))
    spans = spans_of(np.diff(heads, append=len(order)))
    curves = Curves({name: values[order] for name, values in data.items()}, spans, rows.number(order) - 1)
    return Groups(columns, keys[heads], labels), curves


def joint_model(model: Model, groups: Groups, own: Sequence[str]) -> Model:
    count = len(groups.labels)
    if count * len(own) > MOST_JOINT_PARAMETERS:
        raise DataError(
            f"{count:,} groups would have {count * len(own):,} parameters; the limit is {MOST_JOINT_PARAMETERS:,}.",
            "Check that `by` names the right column, or fit the groups apart with pz.fit_many.",
        )
    each = ([groups.name(name, g) for g in range(count)] if name in own else [name] for name in model.parameters)
    parameters = tuple(itertools.chain.from_iterable(each))
    if len(set(parameters)) < len(parameters):
        raise DataError("Two parameters of the joint fit would have the same name.", "Rename the groups.")
    box = model.blackbox
    if box is not None:
        columns = tuple(dict.fromkeys(box.columns + groups.columns))
        box = BlackBox(_ByGroup(box, groups, tuple(own)), columns, parameters)
    right = groups.spread(model.right, own) if box is None else box.graph()
    return JointModel(
        text=model.text, left=model.left, right=right, parameters=parameters, kind=model.kind, name=model.name,
        blackbox=box,
    )  # fmt: skip


@dataclass(frozen=True)
class _ByGroup:
    """A function that could not be traced, called for each group's rows in turn."""

    box: BlackBox
    groups: Groups
    own: tuple[str, ...]

    def __call__(self, data: Mapping[str, Floats], values: Mapping[str, float]) -> Any:
        keys = np.column_stack([data[name] for name in self.groups.columns])
        result = np.full(len(keys), np.nan)
        for g, codes in enumerate(self.groups.codes):
            if len(rows := np.flatnonzero((keys == codes).all(axis=1))):
                mine = {n: values[self.groups.name(n, g) if n in self.own else n] for n in self.box.parameters}
                result[rows] = self.box.value({name: data[name][rows] for name in self.box.columns}, len(rows), mine)
        return result


def is_tied_form(small: Problem, large: Problem) -> bool:
    """Whether `small` is the joint fit `large` with more parameters shared, or held at ordinary values."""
    known, ties = set(small.model.parameters), {}
    for name in large.model.parameters:
        bases = [name[:i] for i, letter in enumerate(name + "[") if letter == "[" and name[:i] in known]
        if not bases:
            return False
        tied = ties[name] = bases[-1]
        low, high = large.settings.bounds.get(name, UNBOUNDED)
        held, limits = small.settings.fixed.get(tied), small.settings.bounds.get(tied, UNBOUNDED)
        if name in large.settings.fixed:
            allowed = held == large.settings.fixed[name]
        else:  # A term that is held at zero may take other parameters with it.
            allowed = low <= limits[0] and limits[1] <= high if held is None else held != 0 and low < held < high
        if not allowed:
            return False
    tied_right = substitute(large.model.right, {parameter(name): parameter(tied) for name, tied in ties.items()})
    return len(small.free) < len(large.free) and tied_right is small.model.right

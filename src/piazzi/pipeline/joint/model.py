"""The model of a joint fit, in which each group has its own copy of every parameter that is not shared."""

from __future__ import annotations

import itertools
from functools import lru_cache

import numpy as np

from piazzi.data.curves import Curves
from piazzi.errors import DataError
from piazzi.formula.graph import parameter, substitute
from piazzi.formula.model import JointModel, Model
from piazzi.model.groups import Groups
from piazzi.model.parameters import UNBOUNDED, Names
from piazzi.model.problem import Problem

MOST_JOINT_PARAMETERS = 200_000
_MOST_KEPT = 500  # Groups.


def split_rows(problem: Problem, columns: tuple[str, ...]) -> tuple[Groups, Curves]:
    rows = problem.loaded
    data = rows.columns()
    order = np.lexsort([data[name] for name in reversed(columns)])
    data = {name: values.take(order) for name, values in data.items()}
    keys, edges = np.array([data[name] for name in columns]), np.ones(len(order) + 1, dtype=bool)
    edges[1:-1] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    ends = edges.nonzero()[0]
    keys = keys.take(ends[:-1], axis=1)
    label = problem.coding.label
    words = [[label(name, code) for code in codes] for name, codes in zip(columns, keys.tolist(), strict=True)]
    labels = list(map(", ".join, zip(*words, strict=True)))
    curves = Curves(data, np.array([ends[:-1], ends[1:]]).T, rows.number(order) - 1)
    return Groups(columns, keys.T.copy(), labels), curves


def joint_model(model: Model, groups: Groups, own: Names) -> Model:
    """A small one is kept, since all that is worked out from a model is found again by its identity."""
    if len(groups.labels) > _MOST_KEPT:
        return _expanded(model, groups, own)
    return _kept(model, groups.columns, groups.codes.tobytes(), tuple(groups.labels), own)


@lru_cache(maxsize=16)
def _kept(model: Model, columns: Names, codes: bytes, labels: Names, own: Names) -> Model:
    return _expanded(model, Groups(columns, np.frombuffer(codes).reshape(len(labels), -1), list(labels)), own)


def _expanded(model: Model, groups: Groups, own: Names) -> Model:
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
    right = groups.expand(model.right, own)
    return JointModel(
        text=model.text, left=model.left, right=right, parameters=parameters, kind=model.kind, name=model.name,
        system=model.system, pooled=model, by=groups.columns,
    )  # fmt: skip


def is_tied_form(small: Problem, large: Problem) -> bool:
    """Whether `small` is the joint fit `large` with more parameters shared, or held at ordinary values."""
    known, ties = set(small.model.parameters), {}
    for name in large.model.parameters:
        bases = [name[:i] for i, letter in enumerate(name + "[") if letter == "[" and name[:i] in known]
        if not bases:
            return False
        tied = ties[name] = bases[-1]
        low, high = large.parameters.bounds.get(name, UNBOUNDED)
        held, limits = small.parameters.fixed.get(tied), small.parameters.bounds.get(tied, UNBOUNDED)
        if name in large.parameters.fixed:
            allowed = held == large.parameters.fixed[name]
        else:  # A term that is held at zero may take other parameters with it.
            allowed = low <= limits[0] and limits[1] <= high if held is None else held != 0 and low < held < high
        if not allowed:
            return False
    tied_right = substitute(large.model.right, {parameter(name): parameter(tied) for name, tied in ties.items()})
    return len(small.free) < len(large.free) and tied_right is small.model.right

"""A joint fit as its solver sees it: one small problem, and what differs from group to group."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.curves import Curves
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import SAMPLE
from piazzi.model.groups import Groups
from piazzi.model.loss import Loss
from piazzi.model.parameters import BY_NAME, UNBOUNDED, Names, Parameters
from piazzi.pipeline.batch.problem import Batch, no_rows
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.joint.schur import Schur
from piazzi.records import changed
from piazzi.solve.objective import objective_of


def common_parameters(options: Parameters, names: Names) -> Parameters:
    """Less those that name one group's copy of a parameter."""
    kept: dict[str, Any] = {
        option: {name: value for name, value in getattr(options, option).items() if name in names} for option in BY_NAME
    }
    return options._replace(**kept)


def parameters_by_group(options: Parameters, groups: Groups, own: tuple[str, ...]) -> Parameters:
    """What is said of a parameter holds for every group's copy of it, unless that copy is named too."""

    def each(given: Mapping[str, Any]) -> dict[str, Any]:
        copies = {groups.name(n, g): given[n] for n in own if n in given for g in range(len(groups.labels))}
        return copies | {name: value for name, value in given.items() if name not in own}

    expanded: dict[str, Any] = {option: each(given) for option in BY_NAME if (given := getattr(options, option))}
    return options._replace(**expanded)


class Joint(NamedTuple):
    pooled: Estimation  # The model as it was typed, on all the rows.
    whole: Estimation  # With every group's parameters.
    groups: Groups
    curves: Curves
    own: tuple[str, ...]
    shared: tuple[str, ...]  # Those that are free.

    def apart(self, shared: Mapping[str, float]) -> Batch:
        """The groups as separate curves, with these values held."""
        problem = self.pooled.with_parameters(fixed={**shared, **self.pooled.parameters.fixed})
        return Batch(changed(problem, rows=no_rows(self.curves.names)), self.curves)

    def by_group(self, values: Mapping[str, Any], names: tuple[str, ...], default: Any) -> Floats:
        """(groups, names): each copy's entry in `values`."""
        each = range(len(self.curves))
        if not values:
            return np.full((len(each), len(names), *np.shape(default)), default, dtype=np.float64)
        return np.array([[values.get(self.groups.name(name, g), default) for name in names] for g in each])

    def elimination(self, loss: Loss | None, hidden: Mapping[str, float], which: Integers | None = None) -> Schur:
        """For all groups, or for some. With no loss, the sum of squares."""
        inner = objective_of(self.apart(dict.fromkeys(self.shared, 0.0)).problem, loss, hidden)
        options = self.whole.parameters
        limits = {**options.bounds, **{name: (value, value) for name, value in options.fixed.items()}}
        boxes = self.by_group(limits, inner.layout.free, UNBOUNDED).mT
        shared_box = np.reshape([limits.get(name, UNBOUNDED) for name in self.shared], (1, -1, 2)).mT.copy()
        curves, boxes = (self.curves, boxes) if which is None else (self.curves.select(which), boxes[which])
        return Schur(inner, shared_box, curves, boxes.copy(), self.pooled.rows.sample(SAMPLE))

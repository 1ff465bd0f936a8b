"""A joint fit as its solver sees it: one small problem, and what differs from group to group."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats, Integers
from piazzi.model.parameters import UNBOUNDED, Settings
from piazzi.model.problem import SAMPLE, Problem
from piazzi.pipeline.batch.curves import Batch, Curves, no_rows
from piazzi.pipeline.joint.model import Groups
from piazzi.pipeline.joint.schur import Schur
from piazzi.solve.objective import Loss, objective_of
from piazzi.solve.search.sample import WholeRows

_BY_NAME = ("start", "bounds", "fixed", "prior")


def common_settings(settings: Settings, parameters: tuple[str, ...]) -> Settings:
    """The settings less those that name one group's copy of a parameter."""
    kept: dict[str, Any] = {
        option: {name: value for name, value in getattr(settings, option).items() if name in parameters}
        for option in _BY_NAME
    }
    return settings._replace(**kept)


def settings_by_group(settings: Settings, groups: Groups, own: tuple[str, ...]) -> Settings:
    """What is said of a parameter holds for every group's copy of it, unless that copy is named too."""

    def each(given: Mapping[str, Any]) -> dict[str, Any]:
        copies = {groups.name(n, g): given[n] for n in own if n in given for g in range(len(groups.labels))}
        return copies | {name: value for name, value in given.items() if name not in own}

    spread: dict[str, Any] = {option: each(getattr(settings, option)) for option in _BY_NAME}
    return settings._replace(**spread)


class Joint(NamedTuple):
    pooled: Problem  # The model as it was typed, on all the rows.
    whole: Problem  # With every group's parameters.
    groups: Groups
    curves: Curves
    own: tuple[str, ...]
    shared: tuple[str, ...]  # Those that are free.

    def apart(self, shared: Mapping[str, float]) -> Batch:
        """The groups as separate curves, with these values held."""
        settings = self.pooled.settings
        rows = no_rows(tuple(self.curves.columns))
        problem = self.pooled._replace(
            rows=WholeRows(rows.columns(), 0) if isinstance(self.pooled.rows, WholeRows) else rows,
            settings=settings._replace(fixed={**shared, **settings.fixed}),
        )
        return Batch(problem, self.curves)

    def by_group(self, values: Mapping[str, Any], names: tuple[str, ...], default: Any) -> Floats:
        """(groups, names): each copy's entry in `values`."""
        each = range(len(self.curves))
        if not values:
            return np.array(np.broadcast_to(default, (len(each), len(names), *np.shape(default))), dtype=np.float64)
        return np.array([[values.get(self.groups.name(name, g), default) for name in names] for g in each])

    def elimination(self, loss: Loss | None, hidden: Mapping[str, float], which: Integers | None = None) -> Schur:
        """For all groups, or for some. With no objective, the sum of squares."""
        inner = objective_of(self.apart(dict.fromkeys(self.shared, 0.0)).problem, loss, hidden)
        settings = self.whole.settings
        limits = {**settings.bounds, **{name: (value, value) for name, value in settings.fixed.items()}}
        boxes = self.by_group(limits, inner.layout.free, UNBOUNDED).mT
        shared_box = np.reshape([limits.get(name, UNBOUNDED) for name in self.shared], (1, -1, 2)).mT.copy()
        curves, boxes = (self.curves, boxes) if which is None else (self.curves.select(which), boxes[which])
        return Schur(inner, shared_box, curves, boxes.copy(), self.pooled.rows.sample(SAMPLE))

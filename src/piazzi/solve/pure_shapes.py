"""Standard errors where a peak has come out as a pure Gaussian or Lorentzian, at the end of its shape's range.

Noise alone often takes gamma, eta or tau there. They decide the wings, and so the areas, whose errors would be far too
small if the shape were then taken as known. A bound that the user chose is another matter.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from piazzi.formula.model import Model
from piazzi.formula.peaks import names_by_group, peaks_of
from piazzi.formula.shapes import limits_of
from piazzi.model.parameters import UNBOUNDED, Names, Values
from piazzi.model.problem import Problem
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import Objective
from piazzi.solve.optimum import Finding, Optimum

_SHORT = 0.002  # A tail, in sigmas, that skews a peak enough for its Jacobian to show it.


def pure_peaks(model: Model, values: Values, pinned: Names) -> list[Names]:
    """The parameters of each peak whose last is pinned at the end of its range."""
    blends = [peak for peak in peaks_of(model) if len(peak.shape.widths) == 2]
    found: dict[Names, None] = {}
    for own, peak in itertools.product(names_by_group(model).values() if blends else (), blends):
        names = tuple(own.get(name, name) for name in peak.names)
        if names[3] in pinned and values[names[3]] in limits_of(peak.shape.widths[1]):
            found[names] = None
    return list(found)


def with_open_shapes(problem: Problem, objective: Objective, optimum: Optimum) -> Optimum:
    """The optimum, with a covariance in which such shapes are free to vary."""
    at = optimum.working
    if not optimum.pinned or at.null is not None:
        return optimum
    ends = pure_peaks(problem.model, at.values, optimum.pinned)
    opened = {names[3] for names in ends}
    tails = [names[1:] for names in ends if names[3].startswith("tau") and {*names[1:3]} <= {*at.free}]
    if len({name for names in tails for name in names}) < 3 * len(tails):  # Groups share only part of a peak.
        opened, tails = opened - {tau for _, _, tau in tails}, []
    if not opened:
        return optimum

    values = dict(at.values)
    for center, sigma, tau in tails:  # With the same mean and variance.
        values[sigma] /= math.hypot(1, _SHORT)
        values[tau] = _SHORT * values[sigma]
        values[center] -= values[tau]
    box, point = objective.box.copy(), objective.point(values)
    for j, name in enumerate(objective.layout.free):
        if name in optimum.pinned:
            box[0, :, j] = UNBOUNDED if name in opened else point[j]
    found = covariance_at(replace(objective, box=box), objective.measured(point))
    if found.working.null is not None:
        return optimum

    # The mean, the standard deviation and tau³ have finite errors. That of tau is taken as half of what it would be at
    # two errors of its cube, and center, which is the mean less tau, shares it.
    free, root = found.working.free, found.working.root.copy()
    scale = 1.0 if problem.known_scale else math.sqrt(found.cost / max(problem.rows.count - len(free), 1)) or 1.0
    for center, sigma, tau in tails:
        short = root[free.index(tau)].copy()
        size = math.hypot(*short) * scale
        root[free.index(tau)] *= (6 * values[tau] ** 2 * size) ** (1 / 3) / 2 / size
        root[free.index(center)] += short - root[free.index(tau)]
        root[free.index(sigma)] += _SHORT * short
    at = at._replace(free=free).with_root(np.linalg.qr(root.T)[1].T.copy())
    findings = tuple(
        _at_pure_shape(f.names[0], at.values[f.names[0]]) if f.code == "at_bound" and f.names[0] in opened else f
        for f in optimum.findings
    )
    return optimum._replace(user=at, working=at, pinned=found.pinned, findings=findings, settled=found.settled)


def _at_pure_shape(name: str, value: float) -> Finding:
    message = (
        f"{name!r} is at its bound, {value:g}, so that peak is a pure {'Lorentzian' if value else 'Gaussian'}. The "
        "standard errors allow for it not to be. If it is known to be one, hold it with `fixed`."
    )
    return Finding("at_bound", message, (name,))

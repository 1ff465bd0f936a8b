"""Tell a true optimum from the end of an endless slope.

Where a parameter has lost its effect on the curve, there are four causes. The model may be
redundant everywhere. The data may leave the parameter open, as the rate of a term whose amplitude
is zero. The model may bound it, as b² does at zero. Or the fit may only improve as it runs off, and
then there is no optimum to report.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.calculus import is_opaque, jacobian_of
from piazzi.formula.graph import Node, walk
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE
from piazzi.kernels.steps import EPSILON
from piazzi.solve.acceptance import faint
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import CompiledObjective, Minimum, Objective
from piazzi.solve.optimum import Finding, Optimum
from piazzi.solve.search.canonical import resolution

_PROBES = 12
_FAR = 1e3
_LARGEST = 1e290  # A descent that takes a parameter beyond this, or its inverse, is stopped by overflow.
_REMEDY = "Try a simpler model, hold a parameter with `fixed` or `bounds`, or add data where the curve turns."

# Gives points at which the named parameter, or with None every one, has a value typical of the data.
Typical = Callable[[Floats, str | None, int], Floats]


def examine(objective: Objective, minimum: Minimum, size: float, typical: Typical) -> tuple[Minimum, Optimum]:
    """The minimum and its uncertainty, or a FitError that says what ran away."""
    layout, open_columns = objective.layout, list[int]()
    while True:
        factor = minimum.factor.copy()
        factor[:, open_columns] = 0.0
        optimum = covariance_at(objective, minimum._replace(factor=factor))
        suspects = faint(objective, optimum, size)
        if not minimum.converged:
            suspects += [name for name in _least_certain(objective, optimum) if name not in suspects]
        suspects = [name for name in suspects if layout.free.index(name) not in open_columns]
        rank = optimum.working.root.shape[1] + len(optimum.pinned)
        if minimum.converged and not suspects and (rank == len(layout.free) or open_columns):
            _refuse_overflow(objective, minimum, size)
            return minimum, optimum
        probe = _Probe(objective, minimum, typical, 1e-26 * size)
        if (
            minimum.converged
            and not open_columns
            and _usual_rank(objective, minimum, typical) <= rank < len(layout.free)
        ):
            minimum = probe.tamed()
            _refuse_overflow(objective, minimum, size)
            return minimum, covariance_at(objective, minimum)

        for name in list(suspects):
            if (indifferent := probe.indifferent(name)) is None:
                continue
            j = layout.free.index(name)
            # If the others only make up for it, as a frequency does for a distant phase, its column must stay.
            if np.abs(indifferent.factor[:, j] * indifferent.values[j]).max() <= 1e-9 * math.sqrt(size):
                minimum = indifferent
                open_columns.append(j)
                break
            suspects.remove(name)
        else:
            _refuse_overflow(objective, minimum, size)
            for name in suspects:
                if (edge := probe.turning(name)) is not None:
                    minimum, optimum = examine(*edge, size, typical)
                    findings = tuple(_at_edge(f) if f.names == (name,) else f for f in optimum.findings)
                    return minimum, optimum._replace(findings=findings)
            escapes = [escape for name in suspects if (escape := probe.escape(name))]
            if escapes:
                raise FitError(
                    f"There is no finite optimum: the fit keeps improving as {' and '.join(escapes)}.", _REMEDY
                )
            if minimum.converged and not _cancelling(objective, minimum, size):
                return minimum, optimum
            for name in suspects:
                probe.refuse_end_of_domain(name)
            raise _no_convergence(objective, minimum, size, suspects)


def _refuse_overflow(objective: Objective, minimum: Minimum, size: float) -> None:
    """The end of the range of float64 is no optimum. An amplitude meets it in a·exp(k·x), with x far from zero."""
    for j, name in enumerate(objective.layout.free):
        value, slope = abs(float(minimum.values[j])), float(np.abs(minimum.factor[:, j]).max())
        matters = value * slope > 1e-9 * math.sqrt(size) or (
            slope == 0 < value < 1
        )  # An overflowing column reads as 0.
        if j >= objective.layout.linear and EPSILON * value * slope > math.sqrt(size) > 0:
            raise FitError(
                f"The model cannot be fitted: rounding {name!r} moves the curve by more than the size of the data.",
                "If the predictor is far from zero, measure it from nearby, as in sin(w*(x - 2000)).",
            )
        if matters and not 1 / _LARGEST < value < _LARGEST:
            raise FitError(
                f"There is no finite optimum: {name!r} runs to {'infinity' if value > 1 else 0}, "
                "beyond the range of floating-point numbers.",
                "If the predictor is far from zero, measure it from nearby, as in exp(k*(x - 2000)). "
                "Otherwise try a simpler model.",
            )


def _at_edge(finding: Finding) -> Finding:
    return finding._replace(message=f"{finding.message} The model itself sets this bound: it turns there.")


def _least_certain(objective: Objective, optimum: Optimum) -> list[str]:
    at, linear = optimum.working, objective.layout.free[: objective.layout.linear]
    certainty = {
        n: abs(at.values[n]) / (s or math.inf) for n, s in zip(at.free, at.norms, strict=True) if n not in linear
    }
    return sorted(certainty, key=certainty.__getitem__)[:4]


def _usual_rank(objective: Objective, minimum: Minimum, typical: Typical) -> int:
    """The rank of the Jacobian at ordinary points, where only the model's own redundancy lowers it."""
    points = typical(minimum.values, None, 8 * _PROBES)
    scores = objective.scores(points)
    ranks = [0]
    for point in points[np.argsort(scores)[: min(_PROBES, np.isfinite(scores).sum())]]:
        there = objective.minimise(point, 0)
        if math.isfinite(there.cost):
            optimum = covariance_at(objective, there)
            ranks.append(optimum.working.root.shape[1] + len(optimum.pinned))
    return max(ranks)


def _cancelling(objective: Objective, minimum: Minimum, size: float) -> list[str]:
    """The linear parameters whose terms dwarf the response, and so only cancel each other."""
    linear = objective.layout.linear
    terms = np.abs(minimum.factor[:, :linear] * minimum.values[:linear]).max(axis=0, initial=0.0)
    return [name for name, term in zip(objective.layout.free, terms, strict=False) if term > 1e4 * math.sqrt(size)]


def _no_convergence(objective: Objective, minimum: Minimum, size: float, suspects: list[str]) -> FitError:
    values, huge = objective.named(minimum.values), _cancelling(objective, minimum, size)
    if huge:
        return FitError(f"There is no finite optimum: {listed(huge)} run to infinity, cancelling each other.", _REMEDY)
    moving = ", ".join(f"{name} = {values[name]:.4g}" for name in (suspects or objective.layout.free)[:6])
    return FitError(f"The fit did not converge: it was still running away at {moving}.", _REMEDY)


class _Probe:
    """Holds one parameter at other values, and refits the rest."""

    def __init__(self, objective: Objective, minimum: Minimum, typical: Typical, floor: float) -> None:
        self.objective, self.minimum, self.typical = objective, minimum, typical
        self.ceiling = minimum.cost + resolution(minimum) + floor

    def _held_at(self, j: int, values: Floats, restart: bool = False) -> tuple[Floats, Floats, Floats]:
        points = np.repeat(self.minimum.values[None], len(values), axis=0)
        points[:, j] = values
        if restart:  # The linear parameters' old values may overflow at the new point.
            points[:, : self.objective.layout.linear] = 0.0
        boxes = np.repeat(self.objective.box, len(values), axis=0)
        boxes[:, :, j] = self.objective.clip(points)[:, j, None]
        return self.objective.minimise_each(points, self.objective.patience, 1e-10, boxes)[:, COST], points, boxes

    def tamed(self) -> Minimum:
        """The minimum with redundant parameters at 0 or 1, since they can drift towards overflow, as in a·exp(c)."""
        layout = self.objective.layout
        for j in range(layout.linear, len(layout.free)):
            if not 0.1 < abs(self.minimum.values[j]) < 10 and layout.free[j] not in layout.rough:
                costs, points, boxes = self._held_at(j, np.array([1.0, 0.0]), restart=True)
                for i in np.flatnonzero(costs <= self.ceiling)[:1]:
                    found = self.objective.minimise(points[i], box=boxes[i : i + 1])
                    self.minimum = found._replace(history=self.minimum.history) if found.converged else self.minimum
        return self.minimum

    def indifferent(self, name: str) -> Minimum | None:
        """A minimum with an ordinary value of the parameter, if most ordinary values fit as well."""
        j = self.objective.layout.free.index(name)
        costs, points, boxes = self._held_at(j, self.typical(self.minimum.values, name, _PROBES)[:, j])
        tied = np.flatnonzero(costs <= self.ceiling)
        if len(tied) < max(0.75 * np.isfinite(costs).sum(), 2):
            return None
        middle = tied[np.argsort(np.abs(points[tied, j]))[len(tied) // 2]]
        found = self.objective.minimise(points[middle], box=boxes[middle : middle + 1])
        return found if found.converged else None

    def turning(self, name: str) -> tuple[Objective, Minimum] | None:
        """The objective and minimum with the parameter held at 0, if that is best and the model turns there.

        So it does for b², |b| and cos(b·x). A width that divides is no such case: it can only tend to 0.
        """
        objective, j = self.objective, self.objective.layout.free.index(name)
        low, high = objective.box[0, :, j]
        if is_opaque(objective.loss.curve) or type(objective) is not CompiledObjective or not low < 0 < high:
            return None
        slope = self._evaluated(jacobian_of(objective.loss.curve, (name,)), name, 0.0)
        if slope.any() or not np.isfinite(self._parts(name, 0.0)).all():
            return None
        box, point = objective.box.copy(), self.minimum.values.copy()
        box[0, :, j] = point[j] = 0.0
        held = replace(objective, box=box)
        found = held.minimise(point)
        return (held, found) if found.converged and found.cost <= self.ceiling else None

    def refuse_end_of_domain(self, name: str) -> None:
        """Say so if the parameter is pressed against the last value at which the model is defined, as in √(x - b)."""
        if is_opaque(self.objective.loss.curve):
            return
        value = self.objective.named(self.minimum.values)[name]
        for side in (-1, 1):
            beyond = self._parts(name, value + side * 1e-6 * abs(value))
            if np.isnan(beyond).any() and not np.isinf(beyond).any():  # An overflow is no end of the model.
                ends = f"({value:.7g}, None)" if side < 0 else f"(None, {value:.7g})"
                raise FitError(
                    f"The fit keeps improving up to {name} = {value:.7g}, beyond which the model is not defined.",
                    f"To stop there, give bounds={{{name!r}: {ends}}}. Or extend the model, as in max(x - b, 0).",
                )

    def _parts(self, name: str, value: float) -> Floats:
        return self._evaluated(walk([self.objective.loss.curve]), name, value)

    def _evaluated(self, nodes: Sequence[Node], name: str, value: float) -> Floats:
        values = self.objective.named(self.minimum.values) | {name: value}
        return evaluate(nodes, self.objective.rows.sample(SAMPLE), values)

    def escape(self, name: str) -> str:
        """Where the parameter is running to, in words, if it is."""
        j = self.objective.layout.free.index(name)
        value = float(self.minimum.values[j])
        ordinary = float(np.median(np.abs(self.typical(self.minimum.values, name, 3 * _PROBES)[:, j])))
        if abs(value) >= ordinary:
            costs, points, _ = self._held_at(j, np.array([_FAR * value, 10 * value]))
            runs = costs.min() <= self.ceiling and points[0, j] == _FAR * value
            return f"{name!r} runs to {'minus ' * (value < 0)}infinity" if runs else ""
        zero, tenth = self._held_at(j, np.array([0.0, value / 10]))[0]
        if self.minimum.converged and zero <= self.ceiling + 1e-3 * abs(self.minimum.cost) / self.objective.rows.count:
            return ""
        return f"{name!r} runs to 0" if tenth <= self.ceiling or abs(value) < 1e-7 * ordinary else ""

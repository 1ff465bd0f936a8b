"""Tell a true optimum from the end of an endless slope.

Where a parameter has lost its effect on the curve, there are four causes. The model may be
redundant everywhere. The data may leave the parameter open, as the rate of a term whose amplitude
is zero. The model may bound it, as b² does at zero. Or the fit may only improve as it runs off, and
then there is no optimum to report.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.calculus import is_opaque, jacobian_of
from piazzi.formula.graph import Node, columns_in, walk
from piazzi.formula.names import listed
from piazzi.formula.tokens import quote
from piazzi.kernels.compile import Floats
from piazzi.kernels.levenberg_marquardt import COST
from piazzi.kernels.passes import evaluate
from piazzi.kernels.qr import invert_factor
from piazzi.kernels.rows import SAMPLE
from piazzi.kernels.steps import EPSILON
from piazzi.model.harmonics import has_exact_harmonics
from piazzi.model.parameters import Names
from piazzi.solve.acceptance import faint
from piazzi.solve.covariance import covariance_at, is_dependent
from piazzi.solve.objective import CalledObjective, CompiledObjective, Minimum, Objective
from piazzi.solve.optimum import Finding, Optimum
from piazzi.solve.search.canonical import Typical, resolution

_PROBES = 12
_FAR = 1e3
_WILD = 1e8  # Of values that differ so much in size, some may have drifted to where rounding shapes the curve.
_LARGEST = 1e290  # A descent that takes a parameter beyond this, or its inverse, is stopped by overflow.
_REMEDY = (
    "If the model suits the data, give rough values in `start`. Otherwise try a simpler model, hold a parameter with "
    "`fixed` or `bounds`, or add data where the curve turns."
)


def examine(
    objective: Objective, minimum: Minimum, size: float, typical: Typical, own: Names = ()
) -> tuple[Minimum, Optimum]:
    """The minimum and its uncertainty, or a FitError that says what ran away, unless only `own` parameters did."""
    layout, open_columns, usual = objective.layout, list[int](), None
    while True:
        factor = minimum.factor.copy()
        factor[:, open_columns] = 0.0
        optimum = covariance_at(objective, minimum._replace(factor=factor))
        suspects = faint(objective, optimum, size)
        if not minimum.converged:
            suspects += [name for name in _least_certain(objective, optimum) if name not in suspects]
        suspects = [name for name in suspects if layout.free.index(name) not in open_columns]
        regular = open_columns or optimum.rank == len(layout.free)
        drifted = not (usual or objective.evaluator.compiled) and _spread(minimum.values) > _WILD  # On noisy slopes.
        if minimum.converged and regular and not (suspects or drifted):
            _refuse_overflow(objective, minimum, size)
            return minimum, optimum
        probe = _Probe(objective, minimum, typical, 1e-26 * size)
        if usual is None:
            usual = probe.usual()
            if usual.rank < len(layout.free):
                refuse_distant_origin(objective, minimum.values, max(usual.rank, optimum.rank))
                minimum = probe.tamed(usual)
                continue
        if minimum.converged and optimum.rank >= usual.rank:  # No more is lost here than anywhere.
            suspects = [name for name in suspects if name not in usual.spare]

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
                    minimum, optimum = examine(*edge, size, typical, own)
                    findings = tuple(_at_edge(f) if f.names == (name,) else f for f in optimum.findings)
                    return minimum, optimum._replace(findings=findings)
            escapes = {name: escape for name in suspects if (escape := probe.escape(name))}
            if escapes and escapes.keys() <= {*own}:
                minimum = probe.holding(escapes)
                optimum = covariance_at(objective, minimum)._replace(lost=tuple(escapes))
            elif escapes:
                raise _no_optimum(objective, f"the fit keeps improving as {' and '.join(escapes.values())}")
            if minimum.converged and not _cancelling(objective, minimum, size):
                return minimum, optimum._replace(runaways=max(usual.rank - optimum.rank - len(open_columns), 0))
            for name in suspects:
                probe.refuse_end_of_domain(name)
            raise _no_convergence(objective, minimum, size, suspects)


def tamed_points(objective: Objective, minima: list[Minimum], typical: Typical) -> list[Floats]:
    """If the model is redundant, the best few of these minima with its spare parameters at ordinary values."""
    best = minima[0]
    # Differences can hide a dependence too, but not behind slopes that are far from having one.
    trusted = (objective.evaluator.compiled or _are_distinct(objective, best)) and _spread(best.values) < _WILD
    if trusted and best.converged and covariance_at(objective, best).working.null is None:
        return []
    probes = [_Probe(objective, minimum, typical, 0.0) for minimum in minima[:3]]
    usual = probes[0].usual()
    if usual.spare.isdisjoint(objective.layout.nonlinear):
        return []
    return [probe.tamed(usual).values for probe in probes]


def _are_distinct(objective: Objective, minimum: Minimum) -> bool:
    p = len(minimum.factor) - 1
    return objective.evaluator.is_function and invert_factor(minimum.factor, np.empty((p, p)), np.empty(p)) > 3e-3


def _spread(values: Floats) -> float:
    """The ratio of the largest size to the least."""
    sizes = [abs(value) for value in values.tolist() if value]
    return max(sizes, default=1.0) / min(sizes, default=1.0)


def _no_optimum(objective: Objective, reason: str) -> FitError:
    """Only a proof could blame the model, so this blames the search."""
    return FitError(f"The search found no finite optimum: {reason}.", _from_nearby(objective) or _REMEDY)


def _distant_columns(objective: Objective) -> dict[str, Floats]:
    """A sample of each predictor that lies far from zero, compared with its range."""
    rows = objective.rows.sample(SAMPLE)
    columns = {name: rows[name] for name in columns_in(objective.loss.curve) if name in rows.names}
    return {name: x for name, x in columns.items() if abs(x[0]) > 100 * np.ptp(x) > 0}


def _from_nearby(objective: Objective) -> str:
    for name, x in _distant_columns(objective).items():
        moved = f"({quote(name)} {'-' if x[0] > 0 else '+'} {np.abs(x).min():.15g})"
        return f"{name!r} is far from zero, so measure it from nearby: write {moved} in its place. {_REMEDY}"
    return ""


def refuse_distant_origin(objective: Objective, point: Floats, rank: int) -> None:
    """Raise FitError if the Jacobian has only this `rank` because a predictor is far from zero.

    It then gains rank once the predictor's range is widened, which a true redundancy does not.
    """
    if has_exact_harmonics(objective.loss.curve, objective.layout.free):  # They gain rank from any other spacing.
        return
    if type(objective) in (CompiledObjective, CalledObjective) and (distant := _distant_columns(objective)):
        wide = {name: x[0] * (1 + (x - x[0]) / (2 * np.ptp(x))) for name, x in distant.items()}
        widened = replace(objective, rows=objective.rows.sample(SAMPLE).with_columns(wide))
        there = widened.measured(point)
        if np.isfinite(there.factor).all() and there.cost < math.inf and covariance_at(widened, there).rank > rank:
            cause = "The model cannot be fitted as it is written: floating-point numbers cannot tell its terms apart."
            raise FitError(cause, _from_nearby(objective).removesuffix(_REMEDY).strip())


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
            end = "infinity" if value > 1 else 0
            raise _no_optimum(objective, f"{name!r} runs to {end}, beyond the range of floating-point numbers")


def _at_edge(finding: Finding) -> Finding:
    return finding._replace(message=f"{finding.message} The model itself sets this bound: it turns there.")


def _least_certain(objective: Objective, optimum: Optimum) -> list[str]:
    at, linear = optimum.working, objective.layout.free[: objective.layout.linear]
    certainty = {
        n: abs(at.values[n]) / (s or math.inf) for n, s in zip(at.free, at.norms, strict=True) if n not in linear
    }
    return sorted(certainty, key=certainty.__getitem__)[:4]


def _cancelling(objective: Objective, minimum: Minimum, size: float) -> list[str]:
    """The linear parameters whose terms dwarf the response, and so only cancel each other."""
    linear = objective.layout.linear
    terms = np.abs(minimum.factor[:, :linear] * minimum.values[:linear]).max(axis=0, initial=0.0)
    return [name for name, term in zip(objective.layout.free, terms, strict=False) if term > 1e4 * math.sqrt(size)]


def _no_convergence(objective: Objective, minimum: Minimum, size: float, suspects: list[str]) -> FitError:
    values, huge = objective.named(minimum.values), _cancelling(objective, minimum, size)
    if huge:
        return _no_optimum(objective, f"{listed(huge)} run to infinity, cancelling each other")
    moving = ", ".join(f"{name} = {values[name]:.4g}" for name in (suspects or objective.layout.free)[:6])
    return _no_optimum(objective, f"it had not converged when it stopped at {moving}")


class Redundancy(NamedTuple):
    """What the rows would tell of the parameters, whatever their response."""

    rank: int
    spare: frozenset[str]  # The parameters that can change together.


def _redundancy_at(objective: Objective, minimum: Minimum) -> Redundancy:
    optimum = covariance_at(objective, minimum)
    return Redundancy(optimum.rank, frozenset(optimum.working.undetermined()))


class _Probe:
    """Moves parameters from a minimum to other values, and refits the rest."""

    def __init__(self, objective: Objective, minimum: Minimum, typical: Typical, floor: float) -> None:
        self.objective, self.minimum, self.typical = objective, minimum, typical
        self.ceiling = minimum.cost + resolution(minimum) + floor

    def _held_at(self, j: int, values: Floats) -> tuple[Floats, Floats, Floats]:
        points = np.repeat(self.minimum.values[None], len(values), axis=0)
        points[:, j] = values
        boxes = self.objective.holding(points, [j] * len(values))
        return self.objective.minimise_each(points, self.objective.patience, 1e-10, boxes)[:, COST], points, boxes

    def _ordinary(self, names: Collection[str]) -> Floats:
        """Points at which these parameters have ordinary values: of those that fit better, the most middling."""
        points = self.typical(self.minimum.values, names, 8 * _PROBES)
        scores = self.objective.roughened().scores(points, 1e-3)
        points = points[np.argsort(scores)[: min(4 * _PROBES, np.isfinite(scores).sum())]]
        ranks = np.abs(points[:, (points != points[:1]).any(axis=0)]).argsort(axis=0).argsort(axis=0)
        return points[np.square(ranks - len(points) / 2).sum(axis=1).argsort()[:_PROBES]]

    def usual(self) -> Redundancy:
        """The redundancy at ordinary points, where only the model and the design cause any."""
        unbounded = replace(self.objective, box=self.objective.layout.open_box)
        found = [Redundancy(0, frozenset())]
        for point in self._ordinary(self.objective.layout.free):
            if found[-1].rank < len(unbounded.layout.free) and (there := unbounded.minimise(point, 0)).cost < math.inf:
                found.append(_redundancy_at(unbounded, there))
        return max(found, key=lambda each: (each.rank, len(each.spare)))

    def tamed(self, usual: Redundancy) -> Minimum:
        """A minimum as good, with the spare parameters at ordinary values.

        They drift freely, as in a·exp(c), to where rounding hides which of them can move, or even fits the noise.
        """
        objective, drifted, twins = self.objective, self.minimum, []
        if usual.spare.isdisjoint(objective.layout.nonlinear):
            return drifted
        slack = (
            self.ceiling - drifted.cost + objective.evaluator.negligible_gain(objective.rows.count) * abs(drifted.cost)
        )
        kept = [j for j, name in enumerate(objective.layout.free) if name not in usual.spare]

        def blame(twin: Minimum) -> tuple[bool, float]:
            return bool((np.sign(twin.values) != np.sign(drifted.values))[kept].any()), _spread(twin.values)

        for point in self._ordinary(usual.spare):
            twin = self._settled(point)
            if twin.converged and _redundancy_at(objective, twin) == usual:
                twins.append(twin)
                if twin.cost <= drifted.cost + slack and blame(twin) < (False, math.sqrt(_WILD)):
                    break
        if not twins:
            return drifted
        least, there = min(twin.cost for twin in twins), _redundancy_at(objective, drifted)
        spurious = there.rank > usual.rank or not there.spare >= usual.spare  # Only rounding can seem to tell more.
        if least > drifted.cost + slack and not spurious:
            return drifted
        best = min((twin for twin in twins if twin.cost <= least + slack), key=blame)
        return best._replace(history=[*drifted.history, best.cost])

    def _settled(self, point: Floats) -> Minimum:
        """A descent that ends with any parameter held that the others make up for: its steps would be all rounding."""
        objective, box = self.objective, self.objective.box.copy()
        found = objective.minimise(point, objective.patience)
        if found.converged or not np.isfinite(found.factor).all():
            return found
        moving = list(range(box.shape[2]))
        for j in moving[objective.layout.linear :][::-1]:
            if is_dependent(objective, found.factor, j, others := [k for k in moving if k != j]):
                box[0, :, j], moving = found.values[j], others
        return objective.minimise(found.values, 2 * objective.patience, box=box)

    def holding(self, names: Collection[str]) -> Minimum:
        """The minimum with these parameters held where they are."""
        box, held = self.objective.box.copy(), [*map(self.objective.layout.free.index, names)]
        box[0][:, held] = self.minimum.values[held]
        return self.objective.minimise(self.minimum.values, box=box)._replace(history=self.minimum.history)

    def indifferent(self, name: str) -> Minimum | None:
        """A minimum with an ordinary value of the parameter, if most ordinary values fit as well."""
        j = self.objective.layout.free.index(name)
        costs, points, boxes = self._held_at(j, self.typical(self.minimum.values, [name], _PROBES)[:, j])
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
        if is_opaque(objective.loss.curve) or not low < 0 < high:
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
        ordinary = float(np.median(np.abs(self.typical(self.minimum.values, [name], 3 * _PROBES)[:, j])))
        if abs(value) >= ordinary:
            costs, points, _ = self._held_at(j, np.array([_FAR * value, 10 * value]))
            runs = (costs.min() <= self.ceiling or abs(value) > 1e7 * ordinary) and points[0, j] == _FAR * value
            return f"{name!r} runs to {'minus ' * (value < 0)}infinity" if runs else ""
        zero, tenth = self._held_at(j, np.array([0.0, value / 10]))[0]
        if self.minimum.converged and zero <= self.ceiling + 1e-3 * abs(self.minimum.cost) / self.objective.rows.count:
            return ""
        return f"{name!r} runs to 0" if tenth <= self.ceiling or abs(value) < 1e-7 * ordinary else ""

"""A sum of peaks while it is grown. Its peaks have no numbers yet, so that any few of them can be refitted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.formula.calculus import linear_parameters
from piazzi.formula.graph import Node, column, columns_in, parameters_in
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.model import Model
from piazzi.formula.peaks import Peak, PeakKind, axis_of, numbered, peaks_of, summed
from piazzi.formula.shapes import PeakShape
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import Parameters, Values
from piazzi.model.problem import Problem
from piazzi.solve.objective import objective_of
from piazzi.solve.search.peak_forms import LEAST_SIGMA, LEAST_SKEW, PeakForm, form_of, moments
from piazzi.solve.search.terms import without

_LEFT, _WEIGHT = HIDDEN + "unexplained", HIDDEN + "weight"
_WEIGHTS = Weights("weights", column(_WEIGHT), "")
_NARROWEST = 0.8  # A FWHM, in gaps between rows.
_LEAST_SHARE = 0.02  # Of the FWHM. At a sigma or tau of 0 the slope says nothing, and a descent could not return.


class TrialPeak(NamedTuple):
    """One peak."""

    kind: PeakKind
    values: Floats  # The amplitude, the centre and the widths.
    box: Floats  # What the user allows them to be.
    curve: Floats  # In each row, with its sign.
    slot: Peak | None = None  # The model's peak that it must become, since the user has said where that lies.

    @property
    def center(self) -> float:
        return float(self.values[1])

    @property
    def fwhm(self) -> float:
        return self.kind.shape.rough_fwhm(*self.values[2:].tolist())

    @property
    def height(self) -> float:
        return float(np.abs(self.curve).max())

    @property
    def form(self) -> PeakForm:
        return form_of(self.kind.shape, self.box)

    @property
    def settled(self) -> list[float]:
        """Its values, with a tail or a Voigt peak's sigma at 0 if it has shrunk as far as the search lets it."""
        values, shape = self.values.tolist(), self.kind.shape.name
        if shape == "emg" and self.box[0, 3] == 0:
            least = (30 * LEAST_SKEW) ** (1 / 3) if self.form.shape is not self.kind.shape else 5 * _LEAST_SHARE
            return [*moments(*values)[:3], 0.0] if values[3] < least * values[2] else values
        if shape == "voigt" and self.box[0, 2] == 0 and values[2] < 4 * LEAST_SIGMA * self.fwhm:
            values[2] = 0.0
        return values


class PeakSum(NamedTuple):
    peaks: tuple[TrialPeak, ...]
    base: Values  # The baseline's free parameters.
    residual: Floats  # Unweighted.
    cost: float


def background_of(problem: Problem) -> Node | None:
    """The curve without its peaks. None unless the model has peaks, with parameters of their own."""
    model = problem.model
    peaks = peaks_of(model) if model.name else ()
    own = {name for peak in peaks for name in peak.names}
    if not (peaks and own <= {*model.parameters}):
        return None
    background = without(model.curve, tuple(peak.names[0] for peak in peaks))
    return background if own.isdisjoint(parameters_in(background)) else None


@lru_cache(maxsize=512)
def _model(background: Node, kinds: tuple[PeakKind, ...], x: str) -> Model:
    peaks = numbered(kinds)
    names = *parameters_in(background), *(name for peak in peaks for name in peak.names)
    return Model(text="", left=column(_LEFT), right=summed(background, peaks, x), parameters=names)


@lru_cache(maxsize=16)
def _lone(kind: PeakKind, x: str) -> tuple[Node, tuple[str, ...]]:
    peak = Peak(1, *kind)
    return kind.sign * peak.graph(column(x)), peak.names


class PeakRows:
    """Rows in the order of x, on which sums of peaks are fitted. Beyond `most` rows, neighbours are averaged."""

    def __init__(self, problem: Problem, background: Node, rows: Rows, most: float = math.inf) -> None:
        self.problem, self.background, self.axis = problem, background, axis_of(problem.model)
        rows = rows.take(np.argsort(rows[self.axis], kind="stable"))
        self.y, self.weight = evaluate([problem.model.left, problem.root_weight], rows)
        columns = {name: rows[name] for name in (self.axis, *columns_in(background))}
        if rows.count > most and len(columns) == 1:
            heads, squares = np.linspace(0, rows.count, int(most), endpoint=False, dtype=np.int64), self.weight**2
            total = np.add.reduceat(squares, heads)
            self.y, x = (np.add.reduceat(squares * each, heads) / total for each in (self.y, columns[self.axis]))
            self.weight, columns = np.sqrt(total), {self.axis: x}
        self.x, self.count = columns[self.axis], len(self.y)
        self.rows, self.span = Rows(columns, self.count), float(self.x[-1] - self.x[0]) or 1.0
        self._places = np.unique(self.x)
        gaps = np.diff(self._places) if len(self._places) > 1 else np.ones(1)
        self._gaps = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(gaps, (4, 5), "reflect"), 9), axis=1)

        given, names = problem.parameters, parameters_in(background)
        self.fixed = {name: value for name, value in given.fixed.items() if name in names}
        self.bounds = {name: ends for name, ends in given.bounds.items() if name in names}
        self.free = tuple(name for name in names if name not in self.fixed)
        self.bends = tuple(name for name in self.free if name not in linear_parameters(background, self.free))

    def narrowest(self, center: float) -> float:
        """The least FWHM that the rows can show here."""
        return _NARROWEST * float(self._gaps[min(int(self._places.searchsorted(center)), len(self._places) - 1)])

    def trial(self, kind: PeakKind, values: Floats, box: Floats, slot: Peak | None = None) -> TrialPeak:
        (node, names), values = _lone(kind, self.axis), np.clip(values, *box)
        curve = evaluate([node], self.rows, dict(zip(names, values.tolist(), strict=True)))[0]
        return TrialPeak(kind, values, box, curve, slot)

    def posed(self, kinds: tuple[PeakKind, ...], left: Floats, bounds: dict[str, tuple[float, float]]) -> Problem:
        """The fit of the baseline and such peaks to `left`."""
        return replace(
            self.problem, model=_model(self.background, kinds, self.axis), weights=_WEIGHTS,
            rows=self.rows.with_columns({_LEFT: left, _WEIGHT: self.weight**2}),
            parameters=Parameters(bounds=self.bounds | bounds, fixed=self.fixed),
        )  # fmt: skip

    def summed(self, peaks: Sequence[TrialPeak], base: Values) -> PeakSum:
        residual = self.y - evaluate([self.background], self.rows, base | self.fixed)[0]
        with np.errstate(all="ignore"):
            for peak in peaks:
                residual -= peak.curve
            cost = float(np.square(self.weight * residual).sum())
        return PeakSum(tuple(peaks), base, residual, cost if cost < math.inf else math.inf)

    def fitted(
        self, moving: Sequence[TrialPeak], still: Sequence[TrialPeak], base: Values, limit: int,
        held: Sequence[str] = (), gain: float = 0.05,
    ) -> PeakSum:  # fmt: skip
        """The sum once the `moving` peaks and the baseline, but for its `held` parameters, have been refitted.

        The descent ends after `limit` steps, or when one would gain less than this χ².
        """
        if not (moving or self.free):
            return self.summed(still, base)
        moving = sorted(moving, key=lambda peak: (peak.form.shape.name, peak.kind.sign))
        kinds = tuple(PeakKind(peak.form.shape, peak.kind.sign) for peak in moving)
        names, start, bounds = [peak.names for peak in numbered(kinds)], dict(base), {n: (base[n],) * 2 for n in held}
        for peak, kind, own in zip(moving, kinds, names, strict=True):
            start.update(zip(own, peak.form.encode(*peak.values.tolist()), strict=True))
            bounds.update(zip(own, map(tuple, self._reach(peak, kind.shape).T.tolist()), strict=True))
        objective = objective_of(self.posed(kinds, self.y - sum(peak.curve for peak in still), bounds))
        found = objective.named(objective.minimise(objective.point(start), limit, (gain / self.count) ** 0.5).values)
        moved = [
            self.trial(peak.kind, np.array(peak.form.decode(*map(found.get, own))), peak.box, peak.slot)
            for peak, own in zip(moving, names, strict=True)
        ]
        return self.summed([*still, *moved], {name: found[name] for name in self.free})

    def _reach(self, peak: TrialPeak, shape: PeakShape) -> Floats:
        """The part of a peak's box in which the rows can show it."""
        least, share = self.narrowest(peak.center), _LEAST_SHARE * peak.fwhm
        ends = {
            "center": (self.x[0] - peak.fwhm / 2, self.x[-1] + peak.fwhm / 2),
            "sigma": (max(share, least * (0.05 if peak.kind.shape.name == "voigt" else 0.4)), self.span),
            "hwhm": (least / 2, self.span),
            "variance": ((LEAST_SIGMA * max(peak.fwhm, least)) ** 2, self.span * self.span),
            "gamma": (0.0, self.span),
            "tau": (share, self.span),
            "spread": (0.4 * least, self.span),
            "skew": (LEAST_SKEW, (1 - (0.3 * least / max(peak.fwhm, least)) ** 2) ** 1.5),
        }
        wanted = np.array([ends.get(role, (-math.inf, math.inf)) for role in shape.roles]).T
        return np.clip(wanted, *peak.box)

    def is_broad(self, peak: TrialPeak) -> bool:
        """Whether it may be standing in for part of the baseline."""
        return peak.slot is None and (peak.fwhm > self.span / 8 or not self.x[0] < peak.center < self.x[-1])

    def is_spike(self, peak: TrialPeak) -> bool:
        """Whether it is too narrow to be more than one wild row. A width that the user has limited is believed."""
        narrow = peak.fwhm < 1.25 * self.narrowest(peak.center)
        return narrow and peak.slot is None and not peak.box[0, 2:].any()

"""Grow a sum of peaks. Knowing that its terms are peaks spares the random draws that other terms need.

A new peak goes where a matched filter finds one in the residuals, or comes from splitting another. It is refitted with
its neighbours, and the best such move is kept. Once all are in, one more is added and the least needed taken out, for
as long as that helps.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from piazzi.formula.peaks import Peak, PeakKind, peaks_of
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import UNBOUNDED, Values
from piazzi.solve.acceptance import pattern_score
from piazzi.solve.search.peak_guesses import baseline_beneath, baseline_through, places_for, signs_for
from piazzi.solve.search.peak_sums import PeakRows, PeakSum, TrialPeak

MOST_ROWS = 4096  # More are first averaged down to these.

_NEIGHBOURS = 4  # The peaks that are refitted when one comes or goes.
_ALL_AT_ONCE = 12  # Up to so many, all are refitted after each move.
_PATTERN = 3.0
_WILD = 16.0  # The χ² beyond which a spike is no ordinary noise.
_MOST_SPIKES = 20  # That are passed over for each peak.
_GAIN = 0.5  # The χ² that an exchange must save.


class PeakGrowth:
    """`sign` is that of every amplitude, or 0 for either. Peaks of one sign cannot cancel each other."""

    def __init__(self, spectrum: PeakRows, sign: int) -> None:
        self.spectrum, self.sign, self.given = spectrum, sign, spectrum.problem.parameters
        slots = peaks_of(spectrum.problem.model)
        centers = [self._box([slot])[:, 1] for slot in slots]
        alike = all((ends == centers[0]).all() for ends in centers) and centers[0][0] < centers[0][1]
        self.placed = [slot for slot, ends in zip(slots, centers, strict=True) if np.isfinite(ends).any() and not alike]
        self.open = [slot for slot in slots if slot not in self.placed]
        self.wanted = Counter(slot.kind for slot in self.open)
        self.boxes = {kind: self._box([slot for slot in self.open if slot.kind == kind]) for kind in self.wanted}
        self.held: Sequence[str] = spectrum.bends  # Until most of the peaks are in, they would bend the baseline.
        self.direction = sign * slots[0].sign
        self._refitted = 0

    def _box(self, slots: Sequence[Peak]) -> Floats:
        """The least that holds those of all these peaks."""
        bounds = {**self.given.bounds, **{name: (value, value) for name, value in self.given.fixed.items()}}
        ends = np.array([[bounds.get(name, UNBOUNDED) for name in slot.names] for slot in slots])
        box = np.array([ends[:, :, 0].min(axis=0), ends[:, :, 1].max(axis=0)])
        if self.sign and box[0, 0] < 0 < box[1, 0]:
            box[int(self.sign < 0), 0] = 0.0
        return box

    # The moves

    def begun(self, guided: bool = False) -> PeakSum:
        """The baseline, the peaks that the user has placed and, if `guided`, those that have a start."""
        spectrum, start = self.spectrum, self.given.start
        base = dict.fromkeys(spectrum.free, 0.0)
        if spectrum.bends:
            base = baseline_beneath(spectrum, spectrum.y, self.direction) or {
                name: start.get(name, 1.0) for name in base
            }
        now = spectrum.fitted([], [], base, 5, self.held)
        for slot in self.placed + [slot for slot in self.open if guided and slot.names[1] in start]:
            box, near = self._box([slot]), start.get(slot.names[1])
            places = places_for(spectrum, now, slot.kind, box, near) or [
                (np.clip(spectrum.x[0], *box[:, 1]), spectrum.span, 0)
            ]
            own = slot if slot in self.placed else None
            new = self._new(slot.kind, box if own else self.boxes[slot.kind], *places[-1])
            values = np.array([start.get(name, value) for name, value in zip(slot.names, new.values, strict=True)])
            now = spectrum.summed([*now.peaks, spectrum.trial(slot.kind, values, new.box, own)], now.base)
        return self.refitted(now) if now.peaks else now

    def refitted(self, now: PeakSum, limit: int = 25) -> PeakSum:
        self._refitted = len(now.peaks)
        return min(now, self.spectrum.fitted(now.peaks, [], now.base, limit, self.held), key=_cost)

    def rebased(self, now: PeakSum) -> PeakSum:
        """With all refitted, and a baseline that is not linear searched for afresh."""
        self.held, spectrum = (), self.spectrum
        now = self.refitted(now)
        if spectrum.bends and (base := baseline_through(spectrum, spectrum.y - sum(peak.curve for peak in now.peaks))):
            now = min(now, self.refitted(spectrum.summed(now.peaks, base)), key=_cost)
        return now

    def unbent(self, now: PeakSum) -> PeakSum | None:
        """Without its broad peaks, and with a baseline that is searched for in what the others leave."""
        spectrum, narrow = self.spectrum, [peak for peak in now.peaks if not self.spectrum.is_broad(peak)]
        if not (spectrum.bends and 0 < len(narrow) < len(now.peaks)):
            return None
        base = baseline_beneath(spectrum, spectrum.y - sum(peak.curve for peak in narrow), self.direction)
        self.held = spectrum.bends
        return self.refitted(spectrum.summed(narrow, base or now.base))

    def added(self, now: PeakSum, kinds: Sequence[PeakKind], thorough: bool = False) -> list[PeakSum]:
        """Sums with one more peak, best first."""
        spectrum = self.spectrum
        for _ in range(_MOST_SPIKES):
            found = sorted((each for each in self._additions(now, kinds, thorough) if each.cost < math.inf), key=_cost)
            spikes = [self._new_spike(now, each) for each in found]
            if not (found and spikes[0] and (now.cost - found[0].cost) * spectrum.count > _WILD * found[0].cost):
                break
            wild = np.abs(spikes[0].curve) >= 0.5 * spikes[0].height  # These rows get no say in the search.
            spectrum.weight = np.where(wild, 1e-6 * spectrum.weight, spectrum.weight)
            now = spectrum.summed(now.peaks, now.base)
        sound = [each for each, spike in zip(found, spikes, strict=True) if not (spike or _cancels(each))]
        return sound or found

    def _new_spike(self, now: PeakSum, larger: PeakSum) -> TrialPeak | None:
        before, after = ([peak for peak in each.peaks if self.spectrum.is_spike(peak)] for each in (now, larger))
        return after[-1] if len(after) > len(before) else None

    def grown(self, larger: PeakSum) -> PeakSum:
        """A sum that has been chosen, with all its peaks refitted if that is cheap or overdue."""
        count = len(larger.peaks)
        return self.refitted(larger, 8) if count <= _ALL_AT_ONCE or count >= 1.2 * self._refitted else larger

    def dropped(self, now: PeakSum, among: Sequence[TrialPeak], limit: int = 12) -> list[tuple[TrialPeak, PeakSum]]:
        """Each of these peaks, with the sum without it."""
        found = []
        for peak in among:
            near, far = self._around([other for other in now.peaks if other is not peak], peak)
            if near and (merged := self._merged(peak, near[0])):
                near[0] = merged
            found.append((peak, self.spectrum.fitted(near, far, now.base, limit, self.held)))
        return found

    def _additions(self, now: PeakSum, kinds: Sequence[PeakKind], thorough: bool) -> Iterator[PeakSum]:
        spectrum, limit = self.spectrum, 20 if thorough else 8
        for kind in kinds:
            box = self.boxes[kind]
            for place in places_for(spectrum, now, kind, box, count=2 if thorough else 1):
                near, far = self._around(now.peaks, new := self._new(kind, box, *place))
                yield spectrum.fitted([*near, new], far, now.base, limit, self.held)
            misfit = np.square(np.convolve(spectrum.weight * now.residual, np.ones(min(5, spectrum.count)), "same"))
            ranked = sorted(now.peaks, key=lambda peak: -_overlap(peak.curve, misfit))
            for peak in ranked[: 2 * _ALL_AT_ONCE if thorough else 1]:
                near, far = self._around([other for other in now.peaks if other is not peak], peak)
                yield spectrum.fitted([*near, *self._halves(peak, kind)], far, now.base, limit, self.held)

    def _around(self, peaks: Sequence[TrialPeak], middle: TrialPeak) -> tuple[list[TrialPeak], list[TrialPeak]]:
        """The neighbours, nearest first, and the others."""
        ranked = sorted(peaks, key=lambda peak: abs(peak.center - middle.center) / (peak.fwhm + middle.fwhm + 1e-300))
        return ranked[:_NEIGHBOURS], ranked[_NEIGHBOURS:]

    def _new(self, kind: PeakKind, box: Floats, center: float, fwhm: float, height: float) -> TrialPeak:
        shape, fwhm = kind.shape, max(fwhm, 2 * self.spectrum.narrowest(center))
        widths = [size if role == "eta" else size * fwhm for role, size in zip(shape.widths, shape.form, strict=True)]
        amplitude = kind.sign * height * (1.25 * fwhm if shape.amplitude == "area" else 1.0)
        return self.spectrum.trial(kind, np.array([amplitude, center - 0.25 * fwhm * shape.is_tailed, *widths]), box)

    def _like(
        self, peak: TrialPeak, kind: PeakKind, shift: float = 0.0, narrowing: float = 1.0, share: float = 1.0
    ) -> TrialPeak:
        """A peak of this kind that resembles another, moved by so many of its FWHMs."""
        top = np.abs(peak.curve).argmax()
        center = peak.center + 0.25 * peak.fwhm * peak.kind.shape.is_tailed + shift * peak.fwhm
        return self._new(kind, self.boxes[kind], center, narrowing * peak.fwhm, share * float(peak.curve[top]))

    def _halves(self, peak: TrialPeak, kind: PeakKind) -> list[TrialPeak]:
        if peak.slot:
            side = math.copysign(0.4, peak.curve @ (self.spectrum.x - peak.center))
            return [peak, self._like(peak, kind, side, 0.7, 0.3)]
        return [self._like(peak, peak.kind, -0.22, 0.75, 0.65), self._like(peak, kind, 0.22, 0.75, 0.65)]

    def _merged(self, gone: TrialPeak, kept: TrialPeak) -> TrialPeak | None:
        """One peak with the area, the mean and the spread of two that overlap."""
        areas, gap = np.array([gone.curve.sum(), kept.curve.sum()]), gone.center - kept.center
        if kept.slot or not (areas[0] * areas[1] > 0 and abs(gap) < (gone.fwhm + kept.fwhm) / 2):
            return None
        share = float(areas[0] / areas.sum())
        fwhm = math.sqrt((share * gone.fwhm + (1 - share) * kept.fwhm) ** 2 + 5.5 * share * (1 - share) * gap * gap)
        values, stretch = kept.values.copy(), fwhm / kept.fwhm
        values[0] /= (1 - share) * (stretch if kept.kind.shape.amplitude == "height" else 1) or 1.0
        values[1] += share * gap
        values[2:] *= [1 if role == "eta" else stretch for role in kept.kind.shape.widths]
        return self.spectrum.trial(kept.kind, values, kept.box)

    # A given count

    def filled(self, now: PeakSum) -> PeakSum:
        """With as many peaks of each kind as the model has."""
        first = now.cost
        while lacking := list(self.wanted - _kinds(now)):
            if not (larger := self.added(now, lacking)):
                return now._replace(cost=math.inf)
            now = self.grown(larger[0])
            if self.held and now.cost < 0.05 * first:
                now = self.rebased(now)
        return self.rebased(now)

    def improved(self, now: PeakSum) -> PeakSum:
        """Exchange peaks for as long as that helps."""
        for _ in range(3 + len(now.peaks)):
            for other in self._exchanges(now):
                now = self.spectrum.summed(now.peaks, now.base)  # A spike may have lost its weight.
                if other.cost < now.cost * (1 - _GAIN / self.spectrum.count) - self.floor:
                    now = self.rebased(other)
                    break
            else:
                break
        return now

    def sharpened(self, now: PeakSum, weight: Floats) -> PeakSum:
        """With spikes in place of any peaks that only follow the noise. `weight` is that before any was passed over.

        The count says that there is another peak, so the spike is more likely a narrow one than a wild row.
        """
        spectrum = self.spectrum
        while (passed := spectrum.weight < weight).any() and (movable := [p for p in now.peaks if p.slot is None]):
            now, before = spectrum.summed(now.peaks, now.base), spectrum.weight
            peak, rest = min(self.dropped(now, movable), key=lambda pair: pair[1].cost)
            if (rest.cost - now.cost) * spectrum.count > (2 * math.log(spectrum.count) + _WILD) * now.cost:
                break
            row = int(np.abs(passed * weight * rest.residual).argmax())
            center = float(spectrum.x[row])
            own = np.abs(spectrum.x - center) < 3 * spectrum.narrowest(center)
            spectrum.weight = np.where(own, weight, before)
            near, far = self._around(rest.peaks, new := self._new(peak.kind, peak.box, center, 0, rest.residual[row]))
            other = self.refitted(spectrum.fitted([*near, new], far, rest.base, 25))
            if not other.cost < spectrum.summed(now.peaks, now.base).cost:
                spectrum.weight = before
                break
            now = other
        return now

    def _exchanges(self, now: PeakSum) -> Iterator[PeakSum]:
        movable = [peak for peak in now.peaks if peak.slot is None]
        if not movable or now.cost <= self.floor:
            return
        for a, b in itertools.combinations(movable, 2):
            if a.kind != b.kind:
                rest = [peak for peak in now.peaks if peak is not a and peak is not b]
                near, far = self._around(rest, a)
                yield self.spectrum.fitted([self._like(a, b.kind), self._like(b, a.kind), *near], far, now.base, 15)
        if other := self.unbent(now):
            yield self.filled(other)
        patterned = self.is_patterned(now)
        for larger in self.added(now, list(self.wanted), True)[: 3 if patterned else 1]:
            larger, (spare,) = self.refitted(larger, 15), _kinds(larger) - self.wanted
            smaller = self.dropped(larger, [peak for peak in larger.peaks if peak.kind == spare and not peak.slot])
            yield self.refitted(min((each for _, each in smaller), key=_cost))
        if patterned:  # The other way about: a peak that is out of the way may be placed afresh.
            for peak, fewer in sorted(self.dropped(now, movable), key=lambda pair: pair[1].cost)[:3]:
                yield from map(self.refitted, self.added(self.refitted(fewer), [peak.kind], True)[:1])

    @property
    def floor(self) -> float:
        """The cost below which a fit is as good as exact."""
        return 1e-18 * float(np.square(self.spectrum.weight * self.spectrum.y).sum())

    def is_patterned(self, now: PeakSum) -> bool:
        keyed = np.array([self.spectrum.x, self.spectrum.weight * now.residual])
        return now.cost > self.floor and pattern_score(keyed) > _PATTERN

    def is_plain(self, now: PeakSum) -> bool:
        """Whether it leaves no pattern, and has no broad peak or returns to its baseline. Then its sign is right."""
        peaks = np.abs(sum((peak.curve for peak in now.peaks), np.zeros(self.spectrum.count)))
        least = min((peak.height for peak in now.peaks), default=0.0)
        narrow = len(now.peaks) > 3 and not any(map(self.spectrum.is_broad, now.peaks))
        return (
            now.cost < math.inf and not self.is_patterned(now) and bool(narrow or np.mean(peaks < 0.3 * least) > 0.25)
        )

    def named(self, now: PeakSum, slots: Sequence[Peak]) -> Values:
        """The values, with these numbers given out from the left, or in the order of the starts if each has one."""
        if any(peak.form.shape is not peak.kind.shape for peak in now.peaks):  # There the descent is surest.
            now = self.spectrum.fitted(now.peaks, [], now.base, 200, gain=1e-12)
        values, start = dict(now.base), self.given.start
        if all(slot.names[1] in start for slot in slots):
            slots = sorted(slots, key=lambda slot: start[slot.names[1]])
        waiting = list(slots)
        for peak in sorted(now.peaks, key=lambda peak: peak.center):
            slot = peak.slot or waiting.pop([each.kind for each in waiting].index(peak.kind))
            values.update(zip(slot.names, peak.settled, strict=True))
        return values


def grow_peaks(spectrum: PeakRows) -> list[Values]:
    """Sums with as many peaks as the model has, best first."""
    start, slots = spectrum.problem.parameters.start, peaks_of(spectrum.problem.model)
    guides = [True, False] if any(slot.names[1] in start for slot in slots) else [False]
    found: list[tuple[PeakGrowth, PeakSum]] = []
    weight = spectrum.weight
    for sign, guided in itertools.product(signs_for(spectrum), guides):
        growth = PeakGrowth(spectrum, sign)
        now = growth.filled(growth.begun(guided))
        if now.cost < min((4 * other.cost for _, other in found), default=math.inf):
            found.append((growth, now := growth.improved(now)))
            if growth.is_plain(now):
                break
    found.sort(key=lambda pair: spectrum.summed(pair[1].peaks, pair[1].base).cost)
    return [growth.named(growth.sharpened(now, weight), growth.open) for growth, now in found]


def _cost(each: PeakSum) -> float:
    return each.cost


def _kinds(each: PeakSum) -> Counter[PeakKind]:
    return Counter(peak.kind for peak in each.peaks if peak.slot is None)


def _cancels(each: PeakSum) -> bool:
    """Whether two peaks are nearly each other's negative."""
    if len({peak.values[0] * peak.kind.sign > 0 for peak in each.peaks}) < 2:
        return False
    curves = np.array([peak.curve / (peak.height or 1.0) for peak in each.peaks])
    products = curves @ curves.T
    return bool((products < -0.95 * np.sqrt(np.outer(products.diagonal(), products.diagonal()))).any())


def _overlap(curve: Floats, misfit: Floats) -> float:
    size = np.abs(curve)
    return float((size / (size.max() or 1.0)) @ (misfit - misfit.mean()))

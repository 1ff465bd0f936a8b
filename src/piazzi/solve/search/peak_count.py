"""Let the data choose how many peaks there are.

Peaks are added for as long as one lowers χ² by more than the best place in mere noise would, and then any that does
not earn that price is taken out. χ² is measured against the residuals themselves, with allowance for noise that grows
with the signal, and for noise that neighbours share.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.graph import Node, column
from piazzi.formula.peaks import MOST_PEAKS, numbered
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.domain import refuse_not_finite
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.solve.optimum import Finding
from piazzi.solve.search.peak_growth import MOST_ROWS, PeakGrowth
from piazzi.solve.search.peak_guesses import signs_for
from piazzi.solve.search.peak_sums import PeakRows, PeakSum, TrialPeak, background_of

_CLOSE = 3.0  # A χ² this far short of the price leaves a further peak in doubt,
_SAFE = 8.0  # and one this far above it puts a peak beyond doubt.
_SURE = 100.0  # No refit of distant peaks takes back so much.
_CANCELLING = 3.0  # The peaks' sums of squares, added up, over that of their sum.
_NOISY = 0.9  # With a smaller share of rows that scatter, the others no longer count towards the scale.
_UNEVEN = 16.0  # The χ² at which the noise is taken to grow with the signal.


class PeakCount(NamedTuple):
    number: int
    values: Values
    findings: tuple[Finding, ...]


def count_peaks(problem: Problem, variance: Callable[[Node], Node]) -> Iterator[PeakCount]:
    """For a model in which one peak stands for them all: the best count, and then those with other signs.

    `variance` gives that of a row from its mean, as the noise model has it.
    """
    background, rows = background_of(problem), problem.loaded
    assert background is not None
    counts: list[_Counting] = []
    for sign in signs_for(PeakRows(problem, background, rows, MOST_ROWS)):
        counting = _Counting(PeakRows(problem, background, rows, MOST_ROWS), variance, sign)
        counts.append(counting.run(min((len(other.now.peaks) + 2 for other in counts), default=MOST_PEAKS + 1)))
        if counting.growth.is_plain(counting.now):
            break
    for rank, best in enumerate(
        sorted(counts, key=lambda counting: (not counting.now.peaks, counting.score(counts[0])))
    ):
        if rows.count > best.spectrum.count:
            whole = PeakRows(problem, background, rows)
            best = _Counting(whole, variance, best.growth.sign, best.now).run(MOST_PEAKS + 1)
        if 0 < (number := len(best.now.peaks)) <= MOST_PEAKS:
            others = ["Peaks of another sign fit better, but have no optimum."] * (rank > 0)
            narrow = [peak for peak in best.now.peaks if not best.spectrum.is_broad(peak)]
            for kept in best.without_bend(), narrow if 0 < len(narrow) < number else None:
                if kept:
                    yield best.answer(kept, others)
        elif not rank and number:
            raise FitError(
                f"The data needs more than {MOST_PEAKS} peaks of this shape, which is the limit.",
                "Check the shape and the baseline, or fit the spectrum in parts with `where`.",
            )
        elif not rank:
            if best.now.cost == math.inf:
                refuse_not_finite(problem, [background], dict.fromkeys(problem.free, 1.0), "The baseline")
            raise FitError(
                "No peak stands out from the baseline and the noise.",
                f"To fit one all the same, give the count, as in {problem.model.name.replace(')', ', 1)', 1)}.",
            )


class _Counting:
    def __init__(
        self, spectrum: PeakRows, variance: Callable[[Node], Node], sign: int, known: PeakSum | None = None
    ) -> None:
        self.spectrum, self.growth = spectrum, PeakGrowth(spectrum, sign)
        (self.kind,) = self.growth.wanted
        self.each = int(np.less(*self.growth.boxes[self.kind]).sum())  # The free parameters of a peak.
        self.room = max((spectrum.count - len(spectrum.free)) // (self.each + 2), 1)
        self.variance, self.unevenness = variance(column("mean")), np.ones(spectrum.count)
        self.shared = 1.0  # By how much noise that neighbours share inflates χ².
        steps = np.diff(np.unique(spectrum.y))
        step = max(float(steps.min()) if len(steps) else 0.0, 1e-7 * float(np.ptp(spectrum.y)), 1e-150)
        self.rounding = step * step / 12  # Where the baseline is exactly 0, the residuals understate it.
        self.noisy = 1.0  # The share of the rows that can scatter. Where no count is expected, none is seen.
        self.weakest: tuple[float, TrialPeak] | None = None
        self.further: tuple[float, TrialPeak] | None = None
        if known is None:
            if self.variance.has_data:  # Or the noise on a tall peak would pass for further peaks.
                self._reweigh(self._family_variance(_smoothed(spectrum.y)))
            self.now = self.growth.begun()
        else:
            peaks = [spectrum.trial(peak.kind, peak.values, peak.box) for peak in known.peaks]
            self.now = self.growth.rebased(spectrum.summed(peaks, known.base))

    def run(self, most: int) -> _Counting:
        self._settle(min(most, self.room))
        if smaller := self.growth.unbent(self.now):
            other = copy.copy(self)
            other.now, other.growth = smaller, copy.copy(self.growth)
            other.spectrum = other.growth.spectrum = copy.copy(self.spectrum)  # It may reweight the rows.
            other._settle(len(self.now.peaks))
            return min(self, other, key=lambda counting: counting.score(self))
        return self

    def without_bend(self) -> Sequence[TrialPeak]:
        """The peaks, but for broad ones that the rows cannot tell from a parabola."""
        spectrum, peaks = self.spectrum, self.now.peaks
        broad = sorted(filter(spectrum.is_broad, peaks), key=lambda peak: -peak.fwhm)
        design = np.vander((spectrum.x - spectrum.x[0]) / spectrum.span, 3) * spectrum.weight[:, None]
        allowed = self._price(self.now, None) / 2 * self.now.cost / spectrum.count
        for count in range(min(len(broad), len(peaks) - 1), 0, -1):
            curve = spectrum.weight * sum(peak.curve for peak in broad[:count])
            if np.square(curve - design @ np.linalg.lstsq(design, curve)[0]).sum() < allowed:
                return [peak for peak in peaks if not any(peak is other for other in broad[:count])]
        return peaks

    def answer(self, kept: Sequence[TrialPeak], doubts: list[str]) -> PeakCount:
        """The count of these peaks. Any others were standing in for the baseline."""
        number, now = len(kept), self.now
        if number < len(now.peaks):
            now = self.growth.refitted(self.spectrum.summed(kept, now.base))
            doubts = ["The baseline seems to bend, or to hold a very broad peak: try one such as `quadratic`.", *doubts]
        else:
            doubts = [*self.doubts(), *doubts]
        message = (
            f"The data chose {number} peak{'s' * (number > 1)}, but the count is in doubt. {' '.join(doubts)} "
            "The errors take the count as known. To settle it, give it in peaks(...)."
        )
        values = self.growth.named(now, numbered([self.kind] * number))
        return PeakCount(number, values, (Finding("peak_count", message),) if doubts else ())

    def _settle(self, most: int) -> None:
        for _ in range(4):
            self._grow(most)
            before = len(self.now.peaks)
            while True:
                self._measure_noise()
                if not self._prune():
                    break
            if len(self.now.peaks) == before or self.shared > 1:
                break

    def score(self, first: _Counting) -> float:
        """-2·log-likelihood with the peaks' prices, by the noise as `first` saw it."""
        cost = float(np.square(first.spectrum.weight * self.now.residual).sum())
        count = self.spectrum.count
        misfit = count * math.log(max(cost, first._least_variance() * count)) / min(first.shared, 8.0)
        peaks, mixed = self.now.peaks, len({peak.values[0] > 0 for peak in self.now.peaks}) > 1
        total = sum((peak.curve for peak in peaks), np.zeros(count))
        if mixed and sum(peak.curve @ peak.curve for peak in peaks) > _CANCELLING * (total @ total):
            return math.inf  # They only imitate another shape.
        return misfit + (len(peaks) + mixed) * self._price(self.now, None)

    def _least_variance(self) -> float:
        return self.rounding * float(np.median(self.spectrum.weight)) ** 2

    def _surplus(self, smaller: PeakSum, larger: PeakSum, peak: TrialPeak, shared: float | None = None) -> float:
        """By how much the χ² that a peak gains exceeds its price."""
        dof = max(self.spectrum.count - len(self.spectrum.free) - self.each * len(larger.peaks), 1)
        size = np.abs(peak.curve) / (peak.height or 1.0)
        rows = max(float(size.sum() ** 2 / (size @ size or 1.0)), 1.0)  # At worst, all that it covers err as one.
        variance = larger.cost / dof
        if (shared := shared or self.shared) > 1:  # A misfit in one place should not hide the peaks in others.
            typical = float(np.median(np.abs(self.spectrum.weight * larger.residual))) / 0.6745
            variance = min(variance, 1.5 * typical * typical * self.spectrum.count / dof)
        if self.noisy < _NOISY:
            variance = larger.cost / max(dof - (1 - self.noisy) * self.spectrum.count, dof * self.noisy / 4)
        variance = max(variance, self._least_variance()) * min(shared, rows)
        gain = (smaller.cost - larger.cost) / variance
        return dof * math.log1p(max(gain, 0.0) / dof) - self._price(larger, peak)

    def _price(self, larger: PeakSum, peak: TrialPeak | None) -> float:
        """A χ² that noise alone seldom gains.

        A peak on its own has been sought at every place and width, but one half of a pair only under each peak.
        """
        for other in larger.peaks if peak else ():
            assert peak is not None
            alike = 1 / 3 < other.fwhm / peak.fwhm < 3 and peak.height > other.height / 20
            if other is not peak and alike and abs(other.center - peak.center) < (other.fwhm + peak.fwhm) / 2:
                return 2 * math.log(max(len(larger.peaks) - 1, 1)) + 8 + self.each
        return 2 * math.log(self.spectrum.count) + 6 + self.each

    def _grow(self, most: int) -> None:
        growth, first, thorough = self.growth, self.now.cost, False
        earned, best = 0.0, (0.0, self.now)
        while len(self.now.peaks) < most:
            found = growth.added(self.now, [self.kind], thorough)
            now = self.now = self.spectrum.summed(self.now.peaks, self.now.base)  # A spike may have lost its weight.
            if thorough:
                found[:2] = map(growth.refitted, found[:2])
            # While peaks are missing, they pass for noise.
            shared = self.shared / (4 if self.shared == 1 and growth.is_patterned(now) else 1)
            offers = [(self._surplus(now, each, _newest(now, each), shared), each) for each in found]
            surplus, larger = max(offers, key=lambda offer: offer[0], default=(-math.inf, now))
            self.further = (surplus, _newest(now, larger)) if found else None
            if surplus > 0:
                self.now, thorough = growth.grown(larger), False
                earned += self._surplus(now, self.now, _newest(now, self.now), self._sharing(self.now))
                best = max(best, (earned, self.now), key=lambda pair: pair[0])
                if growth.held and self.now.cost < 0.05 * first:
                    self.now = growth.rebased(self.now)
            elif thorough:
                break
            else:
                self.now, thorough = growth.rebased(now), True
        else:
            self.now, self.further = growth.rebased(self.now), None
        # Enough peaks can follow smooth noise, and leave so little that each seems needed.
        if best[1].peaks and len(best[1].peaks) < len(self.now.peaks) and self._sharing(self.now) > 1:
            self.now, self.further = growth.rebased(self.spectrum.summed(best[1].peaks, best[1].base)), None

    def _prune(self) -> bool:
        """Take out the peaks that do not earn their price. Whether there were any."""
        growth, before = self.growth, len(self.now.peaks)
        while self.now.peaks:
            now = self.now
            offers = sorted(
                ((self._surplus(rest, now, peak), peak, rest) for peak, rest in growth.dropped(now, now.peaks)),
                key=lambda offer: -math.inf if self.spectrum.is_spike(offer[1]) else offer[0],
            )
            if 0 < offers[0][0] < _SURE:  # Further peaks than its neighbours may be able to stand in for one.
                rests = [(peak, growth.refitted(rest)) for surplus, peak, rest in offers[:3] if surplus < _SURE]
                offers = [(self._surplus(rest, now, peak), peak, rest) for peak, rest in rests]
                offers.sort(key=lambda offer: -math.inf if self.spectrum.is_spike(offer[1]) else offer[0])
            surplus, peak, rest = offers[0]
            if surplus > 0 and not self.spectrum.is_spike(peak):
                self.weakest = surplus, peak
                break
            for surplus, peak, _ in offers[1:]:  # Those that the last loss has left untouched go at once.
                if surplus < 0 and any(other is peak for other in rest.peaks):
                    ((_, less),) = growth.dropped(rest, [peak])
                    rest = less if self._surplus(less, rest, peak) < 0 else rest
            self.now = growth.refitted(rest, 10)
        return len(self.now.peaks) < before

    def _measure_noise(self) -> None:
        spectrum, now = self.spectrum, self.now
        stated, mean = spectrum.weight / self.unevenness, spectrum.y - now.residual
        if not (np.ptp(mean) > 0 and now.cost > self.growth.floor):
            return
        if self.variance.has_data:
            variance = self._family_variance(mean)
        else:
            variance = _rising_variance(np.square(stated * now.residual), (mean - mean.min()) / np.ptp(mean))
        if np.ptp(variance) or np.ptp(self.unevenness):
            self._reweigh(variance)
            self.now = self.growth.refitted(spectrum.summed(now.peaks, now.base))
        self.shared = self._sharing(self.now)

    def _family_variance(self, mean: Floats) -> Floats:
        """Relative to the greatest, and kept clear of 0.

        The floor gives way to a baseline that was seen. Else its rows would seem quiet, and noise would pass for peaks.
        """
        sizes = np.abs(self.spectrum.y)
        seen = np.maximum(_smoothed(sizes), sizes.min(where=sizes > 0, initial=math.inf))
        means = (np.maximum(mean, least) for least in (np.minimum(sizes.mean() / 20, seen), 0.0))
        variance, true = (np.abs(evaluate([self.variance], Rows({"mean": each}, len(mean)))[0]) for each in means)
        if not variance.max() > 0:
            return np.ones(len(mean))
        variance, true = np.maximum(variance / variance.max(), 1e-8), true / variance.max()
        self.noisy = float(np.mean(np.where(self.spectrum.y == 0, np.minimum(true / variance, 1.0), 1.0)))
        return variance

    def _reweigh(self, variance: Floats) -> None:
        stated, self.unevenness = self.spectrum.weight / self.unevenness, (variance / variance.min()) ** -0.5
        self.spectrum.weight = stated * self.unevenness

    def _sharing(self, now: PeakSum) -> float:
        """By how much χ² would be inflated if the residuals were first-order autoregressive noise."""
        if now.cost <= 2 * self._least_variance() * self.spectrum.count or not self.growth.is_patterned(now):
            return 1.0
        left = self.spectrum.weight * now.residual
        lag = min(max(float(left[1:] @ left[:-1] / (left @ left)), 0.0), 0.999)
        return (1 + lag) / (1 - lag)

    def doubts(self) -> Iterator[str]:
        peaks = sorted(self.now.peaks, key=lambda peak: peak.center)
        if self.weakest and self.weakest[0] < _SAFE:
            yield f"The one at {self.weakest[1].center:.6g} is only just needed."
        if self.further and self.further[0] > -_CLOSE:
            yield f"One more, near {self.further[1].center:.6g}, is nearly needed."
        if len(peaks) >= self.room:
            yield "There are too few rows to try more."
        for a, b in itertools.pairwise(peaks):
            if b.center - a.center < max(a.fwhm, b.fwhm) / 4 and 1 / 8 < a.fwhm / b.fwhm < 8:
                yield f"Those at {a.center:.6g} and {b.center:.6g} may be one peak of another shape."
                break
        if broad := [peak for peak in peaks if peak.fwhm > self.spectrum.span / 2]:
            yield f"The one at {broad[0].center:.6g} is so broad that it may be part of the baseline."
        if self.shared > 1:
            yield "Neighbouring residuals are alike, so weak peaks cannot be told from the noise or a wrong shape."


def _smoothed(y: Floats) -> Floats:
    return np.convolve(np.pad(y, 2, "edge"), np.full(5, 0.2), "valid")


def _newest(smaller: PeakSum, larger: PeakSum) -> TrialPeak:
    """The peak that is least like any in the smaller sum."""
    if not smaller.peaks:
        return larger.peaks[0]
    (centers, widths), old = (np.array([(p.center, p.fwhm) for p in each.peaks]).T for each in (larger, smaller))
    apart = (
        np.abs(centers[:, None] - old[0]) / (widths[:, None] + old[1]) + np.abs(np.log(widths[:, None] / old[1])) / 2
    )
    return larger.peaks[int(apart.min(axis=1).argmax())]


def _rising_variance(squares: Floats, signal: Floats) -> Floats:
    """1 + b·signal or 1 + b·signal², if the squared residuals call for one; otherwise 1."""
    best, variance = _UNEVEN, np.ones(len(signal))
    for power, ratio in itertools.product((1, 2), np.geomspace(0.5, 1e4, 15)):
        trial = 1 + ratio * signal**power
        gain = -len(signal) * math.log(np.mean(squares / trial) / squares.mean()) - np.log(trial).sum()
        if gain > best:
            best, variance = gain, trial
    return variance

"""Where a signal's power lies, at any spacing of the points."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats

_PEAKS = 8
_LONGEST_GRID = 1 << 21


class Spectrum(NamedTuple):
    """Frequencies are given as the phase that they add up to, from the lowest point to the highest."""

    peaks: Floats  # Strongest first.
    nyquist: float


def spectrum(angle: Floats, signal: Floats) -> Spectrum:
    """The peaks of the periodogram of `signal` along `angle`, by binning on a fine grid and one FFT."""
    finite = np.isfinite(angle) & np.isfinite(signal)
    angle, signal = angle[finite], signal[finite]
    gaps = np.diff(np.sort(angle))
    span = float(gaps.sum())
    gaps = gaps[gaps > 1e-9 * span]
    if len(gaps) < 2 or not math.isfinite(span):
        return Spectrum(np.array([math.pi]), math.pi)
    # Uneven points resolve more than their mean spacing would, so the lower quartile of the gaps is used.
    cells = min(span / float(np.partition(gaps, len(gaps) // 4)[len(gaps) // 4]), 8.0 * len(gaps), _LONGEST_GRID)
    position = (angle - angle.min()) / span
    centred = position - position.mean()
    signal = signal - signal.mean()
    signal -= centred * (centred @ signal / (centred @ centred))  # A trend would swamp the low frequencies.

    fineness = 4 if cells < 1 << 16 else 1
    bins = round(cells) * fineness
    length = 1 << math.ceil(math.log2(3 * bins))
    grid = np.bincount(np.rint(position * bins).astype(np.int64), signal)
    power = np.abs(np.fft.rfft(grid, length)[: length // (2 * fineness) + 1])
    inner = power[1:-1]
    tops = np.flatnonzero((inner > power[:-2]) & (inner >= power[2:])) + 1
    if len(tops) == 0:
        return Spectrum(np.array([math.pi]), math.pi * cells)
    tops = tops[np.argsort(-power[tops])[:_PEAKS]]
    before, at, after = power[tops - 1], power[tops], power[tops + 1]
    refined = tops + 0.5 * (before - after) / (before - 2 * at + after)
    return Spectrum(2 * math.pi * refined * bins / length, math.pi * cells)


def draw_phases(spectra: list[Spectrum], count: int, rng: np.random.Generator) -> Floats:
    """Mostly peaks; sometimes their halves and doubles, since sin² and harmonics move them; sometimes anything."""
    kind, rank, which, anywhere = rng.random((4, count))
    phases = np.empty(count)
    for index, found in enumerate(spectra):
        mine = (which * len(spectra)).astype(np.int64) == index
        phases[mine] = found.peaks[(rank[mine] ** 3 * len(found.peaks)).astype(np.int64)]
    phases *= np.array([1, 1, 1, 1, 1, 1, 1, 0.5, 0.5, 2, 1 / 3, 1])[rng.integers(12, size=count)]
    phases += rng.normal(size=count) * anywhere
    highest = spectra[0].nyquist
    phases = np.where(kind < 0.25, 0.3 * (highest / 0.3) ** anywhere, phases)
    return np.where((kind > 0.93) | (phases > highest), highest * anywhere, phases)

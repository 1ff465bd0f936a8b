"""Where a signal's power lies, at any spacing of the points."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats

_PEAKS = 8
_LONGEST_GRID = 1 << 21
_JOINT_GRID = 1 << 18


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


def wave_vectors(places: Floats, signal: Floats) -> Floats:
    """The peaks of the periodogram in several predictors, (predictors, rows), strongest first: (peaks, predictors)."""
    finite, dimensions = np.isfinite(signal), len(places)
    places, signal, spans = places[:, finite], signal[finite], np.ptp(places, axis=1)
    if len(signal) <= dimensions or not spans.all():
        return np.zeros((1, dimensions))
    position = (places - places.min(axis=1, keepdims=True)) / spans[:, None]
    plane = np.column_stack([np.ones(len(signal)), *position])
    signal = signal - plane @ np.linalg.lstsq(plane, signal)[0]
    # A predictor with few values has one bin for each, and so no aliases, and leaves more of the grid to the others.
    bins, room = np.array([len(np.unique(along)) for along in position]), min(_JOINT_GRID, 128 * len(signal))
    for rank, j in enumerate(np.argsort(bins)):
        bins[j] = max(min(bins[j], room ** (1 / (dimensions - rank)) / 2), 2)
        room /= 2 * bins[j]
    cells = np.ravel_multi_index(tuple(np.rint(position * (bins[:, None] - 1)).astype(np.int64)), bins)
    axes, lengths = range(dimensions), 2 * bins
    power = np.abs(np.fft.rfftn(np.bincount(cells, signal, bins.prod()).reshape(bins), lengths, axes))
    tops = np.flatnonzero(np.all([power >= np.roll(power, shift, axis) for axis in axes for shift in (-1, 1)], axis=0))
    index = np.transpose(np.unravel_index(tops[np.argsort(-power.flat[tops])[:_PEAKS]], power.shape))
    return 2 * math.pi * ((index + bins) % lengths - bins) / lengths * (bins - 1) / spans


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

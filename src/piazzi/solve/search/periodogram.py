"""Where a signal's power lies, at any spacing of the points."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats

_PEAKS = 8
_LONGEST_GRID = 1 << 21
_JOINT_GRID = 1 << 18
_USUAL_SCAN, _LONGEST_SCAN = 1 << 14, 1 << 19  # In half cycles across the data.
_NEAR = 0.2  # The neighbourhood of a start, as a share of it.
_UNKNOWNS = 5  # Of a wave on a line.


class Band(NamedTuple):
    """What the bounds and the start say of a frequency."""

    low: float = 0.0
    high: float = math.inf
    start: float = 0.0


ANY = Band()


class Spectrum(NamedTuple):
    """Frequencies are given as the phase that they add up to, from the lowest point to the highest."""

    peaks: Floats  # Strongest first.
    nyquist: float
    wide: bool = False  # Whether it went on above `nyquist`.


def spectrum(angle: Floats, signal: Floats, band: Band = ANY, sampled: bool = False) -> Spectrum:
    """The peaks of the periodogram of `signal` along `angle`. The band is in radians for each unit of the angle.

    If the points were `sampled` from a grid, its higher frequencies are left for a look at them all.
    """
    finite = np.isfinite(angle) & np.isfinite(signal)
    angle, signal = angle[finite], signal[finite]
    gaps = np.diff(np.sort(angle))
    span = float(gaps.sum())
    gaps = gaps[gaps > 1e-9 * span]
    if len(gaps) < 2 or not math.isfinite(span):
        return Spectrum(np.array([math.pi]), math.pi)
    # Uneven points resolve more than their mean spacing would, so the lower quartile of the gaps is used.
    close = span / float(np.partition(gaps, len(gaps) // 4)[len(gaps) // 4])
    nyquist = math.pi * min(close, 8.0 * len(gaps), _LONGEST_GRID)
    position = (angle - angle.min()) / span
    signal = _detrended(position, signal)  # A trend would swamp the low frequencies.
    peaks = _peaks(position, signal, nyquist, 4 if nyquist < math.pi * (1 << 16) else 1)[:_PEAKS]

    # Points off any grid have no exact aliases, and so no highest frequency.
    low, high, start = (span * rate for rate in band)
    step = _grid_step(gaps)
    grid = math.inf if not step else 0.0 if sampled else span / step
    reach = math.pi * min(grid, max(min(256 * len(gaps), _USUAL_SCAN), min(4 * close, 4 * _USUAL_SCAN)))
    reach = min(high if high < math.inf else max(reach, 2 * low, (1 + _NEAR) * start), math.pi * _LONGEST_SCAN)
    if wide := reach > 1.05 * nyquist and len(gaps) > _UNKNOWNS:
        found = np.concatenate([peaks, _peaks(position, signal, reach, 2)])
        peaks = _credible(position, signal, found[(low <= found) & (found <= high)], max(nyquist, 2 * low), start)
    return Spectrum(peaks if len(peaks) else np.array([math.pi]), nyquist, wide)


def _grid_step(gaps: Floats) -> float:
    """What every gap is a multiple of, or 0: the least gap, or else the least difference between two."""
    least, differences = gaps.min(), np.diff(np.sort(gaps))
    for step in least, differences[differences > 1e-4 * least].min(initial=least):
        if np.abs(gaps / step - np.rint(gaps / step)).max() < 0.01:
            return float(step)
    return 0.0


def _detrended(position: Floats, values: Floats) -> Floats:
    """What a straight line leaves, along the last axis."""
    centred = position - position.mean()
    values = values - values.mean(axis=-1, keepdims=True)
    return values - (values @ centred / (centred @ centred))[..., None] * centred


def _peaks(position: Floats, signal: Floats, highest: float, fineness: int) -> Floats:
    """Up to this frequency, strongest first, by one FFT of a grid with `fineness` bins to its half cycle."""
    bins = max(round(highest / math.pi), 1) * fineness
    length = 1 << math.ceil(math.log2(3 * bins))
    grid = np.bincount(np.rint(position * bins).astype(np.int64), signal / np.abs(signal).max())
    power = np.abs(np.fft.rfft(grid.astype(np.float32), length)[: length // (2 * fineness) + 1])
    inner = power[1:-1]
    tops = np.flatnonzero((inner > power[:-2]) & (inner >= power[2:])) + 1
    tops = tops[np.argsort(-power[tops])]
    before, at, after = power[tops + np.c_[-1:2]].astype(np.float64)
    return 2 * math.pi * (tops + 0.5 * (before - after) / (before - 2 * at + after)) * bins / length


def _credible(position: Floats, signal: Floats, peaks: Floats, nyquist: float, start: float) -> Floats:
    """The best of these peaks by least squares. One above `nyquist` must be near `start`, or clearly beat the rest.

    The higher it is, the more frequencies have had the chance to fit the noise, and the more it has to gain.
    """
    near, count = np.abs(peaks - start) < _NEAR * start, min(max(4096 // len(signal), 2 * _PEAKS), 128)
    peaks = np.unique(np.concatenate([peaks[: _PEAKS + count], peaks[near][:_PEAKS]]))
    peaks = peaks[np.diff(peaks, prepend=-math.inf) > 1]
    before, at, after = _lomb_scargle(position, signal, np.add.outer([-0.5, 0, 0.5], peaks).ravel()).reshape(3, -1)
    peaks = peaks + np.clip(np.nan_to_num(0.25 * (before - after) / (before - 2 * at + after)), -1.5, 1.5)
    left = np.maximum(1 - np.fmax(_lomb_scargle(position, signal, peaks), at), 1e-6)
    gains = -0.5 * (len(signal) - _UNKNOWNS) * np.log(np.nan_to_num(left, nan=1.0))  # In log-likelihood.
    high = (peaks > nyquist) & (np.abs(peaks - start) >= _NEAR * start)
    gains[high] -= 2 + 1.5 * np.log(peaks[high] / nyquist)
    kept = ~high | (gains > gains[~high].max(initial=math.log(nyquist)))  # Noise alone gains about that.
    return peaks[kept][np.argsort(-gains[kept])[:_PEAKS]]


def _lomb_scargle(position: Floats, signal: Floats, frequencies: Floats) -> Floats:
    """The share of a detrended signal that a wave explains, beside a line. Zechmeister and Kürster (2009), A&A 496."""
    turns = np.outer(frequencies / math.tau, position)
    angles = (math.tau * (turns - np.rint(turns))).astype(np.float32)  # Its sines are ten times as quick.
    cos, sin = (_detrended(position, wave(angles).astype(np.float64)) for wave in (np.cos, np.sin))
    cc, ss, cs = (np.einsum("kn,kn->k", a, b) for a, b in ((cos, cos), (sin, sin), (cos, sin)))
    yc, ys = np.stack([cos, sin]) @ (signal / np.linalg.norm(signal))
    return (ss * yc**2 + cc * ys**2 - 2 * cs * yc * ys) / (cc * ss - cs**2 + 1e-9 * len(signal) ** 2)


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
    ceiling = max(highest, *(found.peaks.max() + math.pi for found in spectra if found.peaks.max() > highest), 0)
    return np.where((kind > 0.93) | (phases > ceiling), highest * anywhere, phases)

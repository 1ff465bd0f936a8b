"""First guesses from a spectrum: the sign of its peaks, the baseline beneath them, and where a further one may lie."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np

from piazzi.errors import PiazziError
from piazzi.formula.peaks import PeakKind, peaks_of
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import Values
from piazzi.solve.search.multistart import Multistart
from piazzi.solve.search.peak_sums import PeakRows, PeakSum


def signs_for(spectrum: PeakRows) -> list[int]:
    """The signs to try, the likeliest first. Peaks skew what a smooth curve leaves in their own direction."""
    slots, place = peaks_of(spectrum.problem.model), np.linspace(-1, 1, spectrum.count)
    if len({slot.sign for slot in slots}) > 1:
        return [1, 0]
    design = np.vander(place, 4)
    left = spectrum.y - design @ np.linalg.lstsq(design, spectrum.y)[0]
    left /= np.abs(left).max() or 1.0
    sign = slots[0].sign * (1 if np.sum(left**3) >= 0 else -1)
    return [sign, 0, -sign]


def places_for(
    spectrum: PeakRows, now: PeakSum, kind: PeakKind, box: Floats, near: float | None = None, count: int = 1
) -> list[tuple[float, float, float]]:
    """The centre, FWHM and height of runs of rows that stand out most: from zero, and then from their flanks."""
    x, weight, edges = spectrum.x, spectrum.weight**2, _windows(spectrum.count)
    first, last = x[edges[1]], x[edges[2] - 1]
    middle, (low, high) = (first + last) / 2, box[:, 1].tolist() if near is None else [near, near]
    slack = (last - first) / 4 + spectrum.narrowest(low)
    allowed = (low - slack <= middle) & (middle <= high + slack)
    sums, sizes = (np.append(0.0, np.cumsum(each))[edges] for each in (weight * now.residual, weight))
    inner, flanks = sizes[2] - sizes[1], sizes[3] - sizes[2] + sizes[1] - sizes[0]
    sign, found = kind.sign * (int(box[0, 0] >= 0) - int(box[1, 0] <= 0)), []
    with np.errstate(all="ignore"):
        level = (sums[2] - sums[1]) / inner
        contrast = level - (sums[3] - sums[2] + sums[1] - sums[0]) / flanks
        for height, information in (level, inner), (contrast, 1 / (1 / inner + 1 / flanks)):
            scores = np.nan_to_num((sign * height if sign else np.abs(height)) * np.sqrt(information), posinf=0.0)
            scores = np.where(allowed, scores, -math.inf)
            for _ in range(count):
                if scores[i := scores.argmax()] > -math.inf:
                    width = float(last[i] - first[i])
                    found.append((float(middle[i]), width, 1.3 * float(np.nan_to_num(height[i]))))
                    scores[(first <= last[i]) & (first[i] <= last)] = -math.inf
    return [
        place
        for i, place in enumerate(found)
        if not any(abs(place[0] - c) < w / 3 and w / 1.7 < place[1] < 1.7 * w for c, w, _ in found[:i])
    ]


def baseline_beneath(spectrum: PeakRows, left: Floats, direction: int) -> Values | None:
    """A baseline under any peaks in these values: of several, the one that a third of the rows follow best."""

    def scatter(base: Values) -> float:
        off, third = np.sort(spectrum.summed([], base).residual - spectrum.y + left), spectrum.count // 3
        return float(np.nan_to_num(off[third:] - off[: len(off) - third], nan=math.inf).min())

    shaved = (_envelope(left, direction or 1, spectrum.count // parts) for parts in (4, 16))
    return min(filter(None, (baseline_through(spectrum, each) for each in (*shaved, left))), key=scatter, default=None)


def baseline_through(spectrum: PeakRows, left: Floats) -> Values | None:
    """The baseline's best fit to these values, by the general search."""
    with contextlib.suppress(PiazziError):
        problem = spectrum.posed((), left, {})
        search = Multistart(problem.with_parameters(start=_among(spectrum.problem.parameters.start, spectrum.free)))
        return _among(search.objective.named(search.quick()[0]), spectrum.free)
    return None


def _among(values: Mapping[str, float], names: Iterable[str]) -> Values:
    return {name: values[name] for name in names if name in values}


@lru_cache(maxsize=4)
def _windows(count: int) -> np.ndarray:
    """Runs of rows of every length and place: where the left flank, the run and the right flank start, and its end."""
    runs, length = list[np.ndarray](), 2
    while not runs or length < 0.6 * count:
        first = np.arange(0, max(count - length, 0) + 1, max(length // 4, 1))
        runs.append(first + length * np.array([[-1], [0], [1], [2]]))
        length += length // 2
    return np.clip(np.hstack(runs), 0, count)


def _envelope(y: Floats, direction: int, widest: int) -> Floats:
    """The data with its peaks shaved off, by SNIP. Ryan and others (1988), Nucl. Instrum. Methods B 34, 396-402."""
    shaved = direction * y
    for reach in np.unique(np.geomspace(1, max(widest, 1), 20, dtype=np.int64))[::-1] if len(y) > 2 else ():
        shaved[reach:-reach] = np.minimum(shaved[reach:-reach], (shaved[: -2 * reach] + shaved[2 * reach :]) / 2)
    return direction * shaved

"""The fitted curve and its bands, at enough places to look smooth."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np
from matplotlib.axis import Axis

from piazzi.errors import FitError, PiazziError
from piazzi.inference.bands import band
from piazzi.inference.prediction import right_side, to_response
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.present.plots.plot_data import PlotData
from piazzi.present.plots.scales import spaced

_FIRST_PLACES = 401
_MOST_PLACES = 12_000
_SMOOTH = 1e-3  # Of the curve's range: how far it may stray from the straight piece that stands for it.


class Drawn(NamedTuple):
    x: Floats
    curve: Floats
    bands: list[tuple[str, float, Floats]]  # Label, opacity, and the ends as (2, places).


def trace(
    shown: PlotData, axis: Axis, name: str, members: slice | Integers, held: dict[str, float], level: float | None,
    readings: bool,
) -> Drawn:  # fmt: skip
    """Along one predictor, over the range of one group of rows."""
    own = shown.rows[name][members]
    constants = {other: shown.rows[other][members][0] for other in shown.categories} | held

    def rows_at(x: Floats) -> Rows:
        return Rows({other: np.full(len(x), value) for other, value in constants.items()} | {name: x}, len(x))

    # The data's own places are included, since a narrow peak that was fitted lies among them.
    widening = 0.0 if np.ptp(own) else 0.02 * (np.ptp(shown.rows[name]) or abs(own[0]) or 1.0)
    x = np.union1d(
        spaced(axis, own.min() - widening, own.max() + widening, _FIRST_PLACES), own[:: 1 + len(own) // 2000]
    )
    try:
        curve = _curve(shown, rows_at(x))
    except FitError:  # The data determines the curve only where there are rows.
        x = np.unique(own[:: 1 + len(own) // _MOST_PLACES])
        return Drawn(x, _curve_if_known(shown, rows_at(x)), _bands(shown, rows_at(x), level, readings=False))
    tolerance = _SMOOTH * np.ptp(np.nan_to_num(shown.observed[members]))
    for _ in range(8):
        middles = (x[1:] + x[:-1]) / 2
        between = _curve_if_known(shown, rows_at(middles))
        bent = np.flatnonzero(np.abs(between - (curve[1:] + curve[:-1]) / 2) > tolerance)
        if not len(bent) or len(x) + len(bent) > _MOST_PLACES:
            break
        x, curve = np.insert(x, bent + 1, middles[bent]), np.insert(curve, bent + 1, between[bent])
    spreads = {other: _nearby(own, shown.rows[other][members], x) for other in shown.weight_columns}
    return Drawn(x, curve, _bands(shown, rows_at(x).with_columns(spreads), level, readings))


def at_levels(shown: PlotData, index: Integers, held: dict[str, float], level: float | None, readings: bool) -> Drawn:
    """At some of the rows, with these predictors held."""
    typical = {name: shown.typical(name) for name in shown.weight_columns}
    rows = shown.rows.take(index).with_columns({n: np.full(len(index), value) for n, value in (held | typical).items()})
    return Drawn(index.astype(np.float64), _curve_if_known(shown, rows), _bands(shown, rows, level, readings))


def _curve(shown: PlotData, rows: Rows) -> Floats:
    problem, solution = shown.problem, shown.solution
    return to_response(problem, solution, rows, right_side(problem, solution, rows)[0], "response")


def _curve_if_known(shown: PlotData, rows: Rows) -> Floats:
    try:
        return _curve(shown, rows)
    except FitError:
        return np.full(rows.count, np.nan)


def _nearby(x: Floats, values: Floats, places: Floats) -> Floats:
    """The sigma or weight that a new reading would have at each place: a running median of those of the rows."""
    every = 1 + len(x) // 20_000
    x, values = x[::every], values[::every]
    pools = np.array_split(np.argsort(x), min(max(len(x) // 3, 1), 8))
    return np.interp(places, [np.median(x[pool]) for pool in pools], [np.median(values[pool]) for pool in pools])


def _bands(shown: PlotData, rows: Rows, level: float | None, readings: bool) -> list[tuple[str, float, Floats]]:
    """Those that this kind of fit has. That for a new reading of 0 or 1 would only fill the picture."""
    found: list[tuple[str, float, Floats]] = []
    if level is None:
        return found
    uneven = any(np.ptp(shown.rows[name]) > 0 for name in shown.weight_columns)
    labels = {"confidence": "credible" if shown.problem.parameters.penalised else "confidence"}
    if readings and not shown.problem.noise.is_probability:
        labels["prediction"] = (
            f"prediction, at nearby {'σ' if shown.problem.known_scale else 'weights'}" if uneven else "prediction"
        )
    for (kind, label), opacity in zip(labels.items(), (0.22, 0.09), strict=False):
        with contextlib.suppress(PiazziError):
            ends = np.array(band(shown.problem, shown.solution, rows, kind, level))
            if not np.isnan(ends).all():
                found.append((f"{100 * level:g}% {label}", opacity, ends))
    return found

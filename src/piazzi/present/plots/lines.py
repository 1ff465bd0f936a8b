"""The fitted curve and its bands, at enough places to look smooth."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axis import Axis

from piazzi.errors import FitError, PiazziError
from piazzi.formula.graph import Node, columns_in
from piazzi.formula.lags import lag_of
from piazzi.formula.system import Convolution
from piazzi.inference.bands import band
from piazzi.inference.coefficients import critical_value
from piazzi.inference.prediction import curve_and_error, right_side, to_response
from piazzi.inference.responses import for_each_output
from piazzi.inference.widening import widened
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.present.plots.plot_data import PlotData
from piazzi.present.plots.scales import spaced

_FIRST_PLACES = 401
_MOST_PLACES = 12_000
_OPACITIES = 0.22, 0.09  # Of the confidence band and the prediction band.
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
    own, system = shown.rows[name][members], shown.problem.model.system
    if not len(own):
        return Drawn(own, own, [])
    rows_at = rows_along(shown, name, members, held)
    if system and any(isinstance(stage, Convolution) for stage in system.stages):  # It has no value between rows.
        x = np.unique(own)
        return Drawn(x, _curve_if_known(shown, rows_at(x)), _bands(shown, rows_at(x), level, readings))
    low, high = own.min(), own.max()
    if shown.course:
        times = _record(shown, members)[name]
        low, high, start = times.min(), times.max(), system.dynamics.start if system and system.dynamics else None
        if start is not None and axis.get_scale() == "linear" and 0 < low - start < (high - low) / 2:
            low = start

    # The data's own places are included, since a narrow peak that was fitted lies among them.
    widening = 0.0 if high > low else 0.02 * (np.ptp(shown.rows[name]) or abs(own[0]) or 1.0)
    x = np.union1d(spaced(axis, low - widening, high + widening, _FIRST_PLACES), own[:: 1 + len(own) // 2000])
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


def rows_along(
    shown: PlotData, name: str, members: slice | Integers, held: dict[str, float]
) -> Callable[[Floats], Rows]:
    """One group's rows at any values of a predictor. Along a course, other columns are held from the row before."""
    rows = shown.rows.take(np.arange(shown.rows.count)[members]) if shown.course else shown.rows
    sources = [rows, _record(shown, members)] if shown.course else []
    first = slice(None) if shown.course else members
    constants = {other: rows[other][first][:1] for other in shown.problem.model.predictors} | held

    def rows_at(x: Floats) -> Rows:
        columns = {other: np.resize(value, len(x)) for other, value in constants.items()}
        for source in sources:
            order = np.argsort(source[name], kind="stable")
            before = order[np.maximum(source[name][order].searchsorted(x, "right") - 1, 0)]
            columns |= {other: values[before] for other, values in source.columns().items()}
        return Rows(columns | {name: x}, len(x))

    return rows_at


def _record(shown: PlotData, members: slice | Integers) -> Rows:
    """The predictors in all of a group's rows that have them, with a reading or without."""
    own, record = shown.rows.take(np.arange(shown.rows.count)[members]), shown.problem.record
    if record is None or not own.count or not set(shown.predictors) <= set(record.names):
        return own
    known = [np.isfinite(record[name]) for name in shown.numbers]
    kept = np.logical_and.reduce(known + [record[name] == own[name][0] for name in shown.categories])
    return Rows({name: record[name][kept] for name in shown.predictors}, int(kept.sum()))


def quantity(shown: PlotData, node: Node, rows: Rows, level: float | None) -> Drawn:
    """Any graph of a system in these rows, with its confidence band by the delta method."""
    problem, solution = shown.problem, shown.solution
    at = solution.user._replace(curve=problem.evaluator.expanded(node))
    if not rows.count:
        return Drawn(np.empty(0), np.empty(0), [])
    values, bands = problem.evaluator.evaluate([at.curve], rows, at.values)[0], []
    if level is not None:
        with contextlib.suppress(PiazziError):
            critical = critical_value(solution, level)
            reach = critical * curve_and_error(problem, widened(replace(solution, working=at), level), rows)[1]
            if not np.isnan(reach).all():
                bands.append((f"{100 * level:g}% {_belief(shown)}", _OPACITIES[0], values + np.outer([-1, 1], reach)))
    return Drawn(np.arange(float(rows.count)), values, bands)


def _belief(shown: PlotData) -> str:
    return "credible" if shown.problem.parameters.penalised else "confidence"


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


def _responses(shown: PlotData, rows: Rows) -> dict[str, Floats]:
    model, weights = shown.problem.model, shown.problem.weights
    assert model.system is not None
    if weights is None or set(model.responses).isdisjoint(columns_in(weights.node)):
        return {}
    each = zip(model.system.outputs, for_each_output(model, rows), strict=True)
    read = ((name, own) for output, own in each for name in columns_in(output.left) if not lag_of(name))
    return {name: _curve_if_known(shown, own) for name, own in read}


def _bands(shown: PlotData, rows: Rows, level: float | None, readings: bool) -> list[tuple[str, float, Floats]]:
    """Those that this kind of fit has. That for a new reading of 0 or 1 would only fill the picture."""
    found: list[tuple[str, float, Floats]] = []
    if level is None:
        return found
    uneven = any(np.ptp(shown.rows[name]) > 0 for name in shown.weight_columns)
    labels = {"confidence": _belief(shown)}
    if readings and not shown.problem.noise.is_probability:
        labels["prediction"] = (
            f"prediction, at nearby {'σ' if shown.problem.known_scale else 'weights'}" if uneven else "prediction"
        )
    if shown.problem.model.is_stacked and readings and shown.response:  # Weights may follow the responses.
        rows = rows.with_columns(_responses(shown, rows))
    for (kind, label), opacity in zip(labels.items(), _OPACITIES, strict=False):
        with contextlib.suppress(PiazziError):
            ends = np.array(band(shown.problem, shown.solution, rows, kind, level))
            if not np.isnan(ends).all():
                found.append((f"{100 * level:g}% {label}", opacity, ends))
    return found

"""A column of readings through a calibration curve. Each gets numbers or a reason, and none stops the rest."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from piazzi.data.flaws import numbers_among
from piazzi.data.manners import clock_text
from piazzi.data.values import is_single, key_series
from piazzi.errors import DataError, FitError, FormulaError
from piazzi.inference.calibration import (
    Inversion,
    Inverted,
    Line,
    inverted,
    line_for,
    reading_scatter,
    unknown_predictor,
)
from piazzi.inference.estimate import NUMBERS, date_after
from piazzi.inference.extrapolation import sides_outside
from piazzi.inference.readings import Reading, is_absolute
from piazzi.kernels.compile import Floats, Integers
from piazzi.noise.checks import RARE
from piazzi.pipeline.estimation import Estimation
from piazzi.progress import Progress
from piazzi.solve.solution import Solution

if TYPE_CHECKING:
    import polars as pl

STATUSES = (
    "ok", "below_range", "above_range", "extrapolated", "below_curve", "above_curve", "no_root", "several_roots",
    "missing", "not_a_number", "bad_setting", "replicates_disagree",
)  # fmt: skip
_CODE = {name: code for code, name in enumerate(STATUSES)}


def invert_each(problem: Estimation, solution: Solution, readings: Any, options: Inversion) -> pl.DataFrame:
    import polars as pl

    if np.ndim(readings[:1] if isinstance(readings, list) else readings) == 2:
        y, wrong, spread, options = _pooled(readings, options)
    else:
        y, wrong = numbers_among(readings)
        spread = np.zeros(len(y))
    numbers = np.full((len(NUMBERS), len(y)), math.nan)
    codes = np.where(wrong, _CODE["not_a_number"], _CODE["missing"])
    name = unknown_predictor(problem, options.at)
    groups, errors = list(_settings(options, np.flatnonzero(np.isfinite(y)), len(y))), []
    with Progress("Inverting readings", len(y)) as progress:
        for members, own in groups:
            try:
                numbers[:, members], codes[members] = _solved(problem, solution, y[members], spread[members], own)
            except (DataError, FitError) as error:
                errors.append(error)
                codes[members] = _CODE["bad_setting"]
            progress.advance(len(members))
    if groups and len(errors) == len(groups):  # Then the options are at fault, and no one reading.
        raise errors[0]
    table = pl.DataFrame(dict(zip(NUMBERS, numbers, strict=True)) | {"status": pl.Series(STATUSES).gather(codes)})
    origin = problem.coding.origins.get(name)
    if origin or name in problem.coding.seconds:
        ends = {"when": "value", "when_low": "low", "when_high": "high"}
        return table.with_columns(
            pl.Series(title, [_moment(origin, number) for number in table[end]], pl.String)
            for title, end in ends.items()
        )
    return table


def _moment(origin: dt.datetime | None, number: float) -> str | None:
    """Days after an origin as a date, or else seconds as a time."""
    if origin is None:
        return clock_text(number) if math.isfinite(number) else None
    date = date_after(origin, number + 0.5 / 86_400)  # To the nearest second.
    return date.isoformat(" ", "seconds") if date else None


def _pooled(readings: Any, options: Inversion) -> tuple[Floats, np.ndarray, Floats, Inversion]:
    """For replicates side by side: their means, which hold a word, their standard deviations, and their counts."""
    if not (is_single(options.replicates) and options.replicates == 1):
        raise FormulaError(
            "`replicates` is given with several columns of readings, which are counted.", "Leave it out."
        )
    cells = np.asarray(readings, dtype=object if isinstance(readings, list) else None)
    if cells.ndim != 2 or not cells.shape[1]:
        raise DataError("The rows of readings differ in length, or are empty.", "Fill the gaps with None.")
    columns = (_numbers(own) for own in cells.T)
    values, flaws = map(np.array, zip(*columns, strict=True))
    counts, wrong = np.isfinite(values).sum(axis=0), flaws.sum(axis=0) > 0
    with np.errstate(all="ignore"):
        # A replicate such as OVER is no gap: the mean of the others would be biased.
        means = np.where(wrong, math.nan, np.nansum(values, axis=0) / counts)
        spread = np.sqrt(np.nansum((values - means) ** 2, axis=0) / np.maximum(counts - 1, 1))
    return means, wrong, spread, options._replace(replicates=np.maximum(counts, 1))


def _numbers(cells: np.ndarray) -> tuple[Floats, np.ndarray]:
    return numbers_among(cells.tolist() if cells.dtype == object else cells)


def _settings(options: Inversion, usable: Integers, count: int) -> Iterator[tuple[Integers, Inversion]]:
    """The readings that share their other predictors, replicates and weights, with their own options."""
    import polars as pl

    given = {("at", name): value for name, value in options.at.items()}
    given |= {("", name): getattr(options, name) for name in ("replicates", "sigma", "weights")}
    varying = {key: key_series(key[1], value) for key, value in given.items() if not is_single(value)}
    for (_, name), values in varying.items():
        if len(values) != count:
            cause = f"{name} has {len(values):,} values, and there are {count:,} readings."
            raise DataError(cause, "Give one value for all, or one for each.")
    if not varying:
        yield usable, options
        return
    frame = pl.DataFrame({str(k): values.gather(usable) for k, values in enumerate(varying.values())})
    for *cells, members in (
        frame.with_columns(row=usable).group_by(frame.columns, maintain_order=True).agg("row").iter_rows()
    ):
        own: dict[tuple[str, str], Any] = {
            key: math.nan if value is None else value for key, value in zip(varying, cells, strict=True)
        }
        at = {name: value for (kind, name), value in own.items() if kind}
        others = {name: value for (kind, name), value in own.items() if not kind}
        yield np.array(members), options._replace(at={**options.at, **at}, **others)


def _solved(
    problem: Estimation, solution: Solution, y: Floats, spread: Floats, options: Inversion
) -> tuple[Floats, Integers]:
    line, kind, reading = line_for(problem, solution, options)
    found = inverted(line, y, options, kind, reading)
    below, above = sides_outside(problem, line.name, found.numbers[0])
    marks = np.select([below, above], [_CODE["below_range"], _CODE["above_range"]], _CODE["ok"])
    for name in set(problem.model.variables).difference([line.name], problem.coding.levels):
        if np.any(sides_outside(problem, name, line.held[name])):
            marks[:] = _CODE["extrapolated"]
    if reading is not None and len(judged := np.flatnonzero((spread > 0) & (found.counts == 1))):
        apart = _disagree(line, found.numbers[0, judged], y[judged], spread[judged], reading)
        marks[judged[apart]] = _CODE["replicates_disagree"]
    return found.numbers, np.where(found.counts == 1, marks, _reasons(found, y))


def _disagree(line: Line, x: Floats, y: Floats, spread: Floats, reading: Reading) -> np.ndarray:
    """The F test of the replicates' variance against that which the interval takes a reading to have."""
    from scipy import special

    solution, dof = line.solution, reading.replicates - 1
    with np.errstate(all="ignore"):
        statistic = np.square(spread / reading_scatter(line, x, y, reading._replace(replicates=1)))
    if math.isinf(solution.scale_dof) or is_absolute(line.problem, reading):
        return special.chdtrc(dof, dof * statistic) < RARE
    return special.fdtrc(dof, solution.scale_dof, statistic) < RARE


def _reasons(found: Inverted, y: Floats) -> Integers:
    cases = {
        "several_roots": found.counts > 1,
        "below_curve": y < found.reached[0],
        "above_curve": y > found.reached[1],
    }
    return np.select(list(cases.values()), [_CODE[name] for name in cases], _CODE["no_root"])

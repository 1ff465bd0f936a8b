"""How a new reading scatters about the curve: its weight, and the quantiles of each kind of error."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from piazzi.data.cleaning import Weights, bind_weights
from piazzi.errors import DataError, FormulaError
from piazzi.formula.graph import column, columns_in
from piazzi.formula.model import HIDDEN
from piazzi.formula.names import listed
from piazzi.inference.coefficients import critical_value
from piazzi.inference.prediction import new_rows, new_table, own_response, response_graph, to_response
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import Settings
from piazzi.model.problem import Problem
from piazzi.noise.families.families import LINKS, variance_of
from piazzi.solve.solution import Solution

_EFFICIENCY = 0.95  # Of the Huber and bisquare losses, under normal errors.


class Reading(NamedTuple):
    """What is known of new observations, besides where they are taken."""

    weights: Weights | None
    replicates: int = 1  # The reading is the mean of this many.
    whole: bool = True  # Whether the limits of a count are whole numbers, which makes them hold more than the level.


def noise_of(settings: Settings) -> str:
    """The distribution that a fit assumes: a family's name, "robust" or "quantile"."""
    if settings.quantile is not None:
        return "quantile"
    return {"squared": settings.family, "absolute": "laplace"}.get(settings.loss, "robust")


def is_robust(settings: Settings) -> bool:
    return noise_of(settings) in ("robust", "student", "laplace", "quantile")


def noise_scale(solution: Solution) -> float:
    """The scale of a reading of unit weight. In a robust fit it differs from that of the standard errors."""
    return solution.figures.get("scale", solution.scale)


def rows_for_readings(problem: Problem, data: Any, sigma: Any, weights: Any) -> tuple[Rows, Reading]:
    """New data with the columns that the readings' own `sigma` or `weights`, or else the fit's, is worked out from."""
    model, table, spread = problem.model, new_table(problem, data), problem.weights
    arrays: dict[str, Any] = {}
    if sigma is not None and weights is not None:
        raise FormulaError("`sigma` and `weights` are both given.", "Give one of them.")
    if sigma is not None and problem.settings.family in LINKS:
        raise FormulaError(f"The {problem.settings.family} family sets a reading's variance.", "Use `weights`.")
    if weights is not None and problem.known_scale:
        raise FormulaError("The fit was given `sigma`, so relative weights have no scale.", "Give `sigma` here too.")
    if sigma is not None or weights is not None:
        option, value = ("weights", weights) if sigma is None else ("sigma", sigma)
        spread = bind_weights(option, value, tuple(dict.fromkeys(table.names + model.columns)), arrays)
    elif spread is not None and not spread.text:
        raise _unknown_spread(spread, "was an array")
    used = columns_in(spread.node) if spread else ()
    # A left side of several columns, as k/n is, predicts none of them: the new data must give those that are needed.
    supplied = (*model.predictors, own_response(model))
    extra = [name for name in used if name not in supplied and HIDDEN not in name]
    absent = [name for name in extra if name.casefold() not in map(str.casefold, table.names)]
    if spread and absent:
        raise _unknown_spread(spread, f"came from {listed(absent)}, which the new data lacks")
    return new_rows(problem, table, [*model.predictors, *extra], arrays), Reading(spread)


def _unknown_spread(spread: Weights, reason: str) -> DataError:
    return DataError(
        f"The {spread.option} of a new reading is not known: that of the fit {reason}.",
        f"Pass {spread.option}= for the new reading.",
    )


def root_weights(problem: Problem, solution: Solution, rows: Rows, right: Floats, reading: Reading) -> Floats:
    """1/σ or √weight for each new reading, with the prediction in place of the response. NaN where invalid."""
    spread, model = reading.weights, problem.model
    if spread is None:
        return np.full(rows.count, math.sqrt(reading.replicates))
    own, wanted = own_response(model), [name for name in columns_in(spread.node) if name not in rows.names]
    if wanted:
        if wanted != [own] or response_graph(problem, solution) is None:
            raise _unknown_spread(spread, f"came from {listed(wanted)}, which cannot be predicted")
        rows = rows.with_columns({wanted[0]: to_response(problem, solution, rows, right, "response")})
    given, roots = evaluate([spread.node, spread.root_weight], rows)
    if not wanted and (given < 0).any():
        place = int((given < 0).argmax())
        cause = f"{spread.option} is {given[place]:g} in row {rows.number(place)}, but cannot be negative."
        raise DataError(cause, "Correct the value.")
    return np.where(given >= 0, roots * math.sqrt(reading.replicates), math.nan)


def _reading_scale(problem: Problem, solution: Solution) -> float:
    """An M-estimate's own scale is a median, too noisy for an interval. That of its errors is σ/√efficiency."""
    if noise_of(problem.settings) == "robust":
        return solution.scale * math.sqrt(_EFFICIENCY)
    return noise_scale(solution)


def _is_absolute(problem: Problem, reading: Reading) -> bool:
    """Whether the reading has a known sigma, though the fit estimated its own scale."""
    return reading.weights is not None and reading.weights.option == "sigma" and not problem.known_scale


def deviations(problem: Problem, solution: Solution, mean: Floats, roots: Floats, reading: Reading) -> Floats:
    """The standard deviation of each new reading, on the scale of the left side."""
    noise, df = noise_of(problem.settings), problem.settings.df or 4.0
    if _is_absolute(problem, reading):
        return 1 / roots
    if noise in LINKS:
        variance = evaluate([variance_of(noise, column("mean"))], Rows({"mean": mean}, len(mean)))[0]
    else:
        variance = 2.0 if noise == "laplace" else 1.0 if noise != "student" else df / (df - 2) if df > 2 else math.inf
    return _reading_scale(problem, solution) * np.sqrt(variance) / roots


def reach_of_reading(problem: Problem, solution: Solution, roots: Floats, reading: Reading, level: float) -> Floats:
    """How far from the curve a new reading may fall, where errors are symmetric."""
    noise, critical = noise_of(problem.settings), critical_value(solution, level)
    if noise == "quantile":
        raise FormulaError(
            "Quantile regression assumes no distribution for a new reading.",
            f'Use kind="confidence", or fit the quantiles {(1 - level) / 2:g} and {(1 + level) / 2:g}.',
        )
    if _is_absolute(problem, reading):
        return -special.ndtri((1 - level) / 2) / roots
    tail = special.ndtr(-critical)  # Narrower than the level's, by as much as the scale is uncertain.
    if noise == "laplace":
        critical = -np.log(2 * tail)
    elif noise == "student":
        critical = -special.stdtrit(problem.settings.df or 4.0, tail)
    return critical * _reading_scale(problem, solution) / roots


def family_limits(
    family: str, solution: Solution, mean: Floats, error: Floats, weight: Floats, level: float
) -> tuple[Floats, Floats]:
    """Quantiles of a new reading, whose `mean` is itself known only to within `error`.

    A gamma reading over its estimated mean follows F. A count follows its own distribution, stretched
    by the dispersion and by the variance of the mean; a proportion or a rate is a count over its weight.
    """
    critical, dispersion = critical_value(solution, level), solution.scale**2
    tail = float(special.ndtr(-critical))
    if family == "gamma":
        shapes = 2 * weight / dispersion, np.minimum(2 * (mean / error) ** 2, 1e12)
        return mean * special.fdtri(*shapes, tail), mean * special.fdtri(*shapes, 1 - tail)
    variance = mean * (1 - mean) if family == "binomial" else mean
    stretch = dispersion + np.where(variance > 0, weight * error * error / variance, 0.0)
    if family == "binomial":
        stretch = np.minimum(stretch, np.maximum(weight, dispersion))  # No proportion varies more than one trial.

    def chance_of_at_most(count: Floats) -> Floats:
        events = (count + 0.5) / stretch + 0.5
        if family == "poisson":
            return special.gammaincc(events, weight * mean / stretch)
        return special.betainc((weight - count - 0.5) / stretch + 0.5, events, 1 - mean)

    most = weight * mean + (critical + 3) * (np.sqrt(stretch * weight * variance) + critical * stretch)
    most = np.where(variance >= 0, np.ceil(np.minimum(most, weight) if family == "binomial" else most), math.nan)
    low, high = (_least_count(chance_of_at_most, chance, most) / weight for chance in (tail, 1 - tail))
    return low, np.minimum(high, 1.0) if family == "binomial" else high


def _least_count(distribution: Callable[[Floats], Floats], chance: float, most: Floats) -> Floats:
    """The least whole number, up to `most`, at which the distribution function reaches this chance."""
    below, above = np.full(len(most), -1.0), most
    for _ in range(64):
        open_ended = above - below > 1
        if not open_ended.any():
            break
        middle = np.floor((below + above) / 2)
        reached = distribution(middle) >= chance
        below, above = np.where(open_ended & ~reached, middle, below), np.where(open_ended & reached, middle, above)
    return above

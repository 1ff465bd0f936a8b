"""The options of a fit that steer the solvers, checked against the model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.names import suggest

UNBOUNDED = (-math.inf, math.inf)


class Settings(NamedTuple):
    """Plain values only, so that a saved fit can hold them."""

    start: Mapping[str, float] = {}
    bounds: Mapping[str, tuple[float, float]] = {}
    fixed: Mapping[str, float] = {}
    prior: Mapping[str, tuple[float, float]] = {}
    seed: int = 0
    family: str = "normal"
    loss: str = "squared"
    method: str = "auto"
    df: float | None = None
    dispersion: float | None = None
    quantile: float | None = None
    ridge: float | None = None
    firth: bool = False


def named_values(option: str, given: Any) -> Mapping[Any, Any]:
    """An option that maps names to values, as a mapping."""
    if given is None:
        return {}
    if type(given) is not dict and not hasattr(given, "items"):
        raise FormulaError(f"{option} must map names to values.", f'Write, for example, {option}={{"a": ...}}.')
    return given.copy() if type(given) is dict else dict(given.items())


def checked(settings: Settings, parameters: tuple[str, ...]) -> Settings:
    """The settings with every name known and every value a float that makes sense."""
    start, bounds, fixed, prior, seed = settings[:5]
    if not (bounds or fixed or prior) and type(seed) is int and seed >= 0:
        for name, value in start.items():
            if type(value) is not float or value - value or name not in parameters:
                break
        else:
            return settings
    for option, given in zip(Settings._fields, settings[:4], strict=False):
        for name in given:
            if name not in parameters:
                cause = f"{option} names {name!r}, which is not a parameter of the model."
                raise FormulaError(cause, suggest(str(name), parameters, "parameters"))
    if type(settings.seed) is not int or settings.seed < 0:
        if not (hasattr(settings.seed, "__index__") and settings.seed >= 0):
            raise FormulaError(f"seed is {settings.seed!r}.", "Give a whole number from 0.")
        settings = settings._replace(seed=int(settings.seed))
    start = {name: finite_number(value, "start", name) for name, value in settings.start.items()}
    if not (bounds or fixed or prior):
        return Settings(start, *settings[1:])
    fixed = {name: finite_number(value, "fixed", name) for name, value in settings.fixed.items()}
    bounds = {name: _interval(name, pair) for name, pair in settings.bounds.items()}
    for name, value in (start | fixed).items():
        low, high = bounds.get(name, UNBOUNDED)
        if not low <= value <= high:
            option = "fixed" if name in fixed else "start"
            cause = f"The {option} value of {name}, {value:g}, is outside ({low:g}, {high:g})."
            raise FormulaError(cause, "Change one or the other.")
    prior = {name: _normal_prior(name, pair) for name, pair in settings.prior.items()}
    return settings._replace(start=start, fixed=fixed, bounds=bounds, prior=prior)


def finite_number(value: Any, option: str, name: str = "") -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, OverflowError):
        pass
    raise FormulaError(f"{option}{f' of {name}' if name else ''} is {value!r}.", "Give a finite number.")


def _interval(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = (open_end if end is None else float(end) for end, open_end in zip(pair, UNBOUNDED, strict=True))
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        remedy = "Give (low, high) with low below high, and None for an open end. To hold a value, use `fixed`."
        raise FormulaError(f"The bounds of {name} are {pair!r}.", remedy)
    return low, high


def _normal_prior(name: str, pair: Any) -> tuple[float, float]:
    try:
        mean, sd = map(float, pair)
    except (TypeError, ValueError):
        mean = sd = math.nan
    if not (math.isfinite(mean) and 0 < sd < math.inf):
        raise FormulaError(f"The prior of {name} is {pair!r}.", "Give (mean, sd), both finite, with sd above 0.")
    return mean, sd


Values = dict[str, float]

"""What the user says of the parameters: starts, bounds, fixed values and penalties."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.names import suggest

Names = tuple[str, ...]
Values = dict[str, float]
Bounds = Mapping[str, tuple[float, float]]

UNBOUNDED = (-math.inf, math.inf)
BY_NAME = ("start", "bounds", "fixed", "prior")


class Parameters(NamedTuple):
    """Plain values only, so that a saved fit can hold them."""

    start: Mapping[str, float] = {}
    bounds: Mapping[str, tuple[float, float]] = {}
    fixed: Mapping[str, float] = {}
    prior: Mapping[str, tuple[float, float]] = {}  # Normal: the mean and the standard deviation.
    ridge: float | None = None

    @property
    def penalised(self) -> bool:
        return bool(self.prior or self.ridge)

    @property
    def mentioned(self) -> Names:
        return (*self.start, *self.bounds, *self.fixed, *self.prior)

    def within_bounds(self, values: Mapping[str, float]) -> bool:
        return all(low <= values[name] <= high for name, (low, high) in self.bounds.items())

    def checked(self, names: Names) -> Parameters:
        """With every name one of these, and every value a float that makes sense."""
        if not (self.bounds or self.fixed or self.prior):
            for name, value in self.start.items():
                if type(value) is not float or value - value or name not in names:
                    break
            else:
                return self
            start = {name: finite_number(value, "start", name) for name, value in self.start.items() if name in names}
            if len(start) == len(self.start):
                return Parameters(start, {}, {}, {}, self.ridge)
        for option in BY_NAME:
            require_known(option, getattr(self, option), names)
        start = {name: finite_number(value, "start", name) for name, value in self.start.items()}
        fixed = {name: finite_number(value, "fixed", name) for name, value in self.fixed.items()}
        bounds = {name: checked_interval(name, pair) for name, pair in self.bounds.items()}
        for name, value in (start | fixed).items() if bounds else ():
            low, high = bounds.get(name, UNBOUNDED)
            if not low <= value <= high:
                option = "fixed" if name in fixed else "start"
                cause = f"The {option} value of {name}, {value:g}, is outside ({low:g}, {high:g})."
                raise FormulaError(cause, "Change one or the other.")
        for name in self.prior.keys() & fixed.keys():
            raise FormulaError(f"{name!r} is both in `prior` and in `fixed`.", "Leave it out of one.")
        prior = {name: _normal_prior(name, pair) for name, pair in self.prior.items()}
        return Parameters(start, bounds, fixed, prior, self.ridge)


UNCONSTRAINED = Parameters()


def require_known(option: str, given: Iterable[Any], parameters: Collection[str]) -> None:
    """Refuse an option that names something other than a parameter."""
    for name in given:
        if name not in parameters:
            cause = f"{option} names {name!r}, which is not a parameter of the model."
            raise FormulaError(cause, suggest(str(name), list(parameters), "parameters"))


def checked_seed(seed: Any) -> int:
    if not (seed is None or (hasattr(seed, "__index__") and seed >= 0)):
        raise FormulaError(f"seed is {seed!r}.", "Give a whole number from 0.")
    return int(seed or 0)


def named_values(option: str, given: Any) -> Mapping[Any, Any]:
    """An option that maps names to values, as a mapping."""
    if given is None:
        return {}
    if type(given) is not dict and not hasattr(given, "items"):
        raise FormulaError(f"{option} must map names to values.", f'Write, for example, {option}={{"a": ...}}.')
    return given.copy() if type(given) is dict else dict(given.items())


def finite_number(value: Any, option: str, name: str = "") -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, OverflowError):
        pass
    raise FormulaError(f"{option}{f' of {name}' if name else ''} is {value!r}.", "Give a finite number.")


def checked_interval(name: str, pair: Any) -> tuple[float, float]:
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
    if sd < max(1e-13 * abs(mean), 1e-100):  # Its rounding would outweigh the data, or its square overflow.
        cause = f"The prior of {name!r} has an sd of {sd:g}, which is too narrow to tell from one value."
        raise FormulaError(cause, f"Hold it with fixed={{{name!r}: {mean!r}}}.")
    return mean, sd


def require_number(option: str, value: Any, allowed: Callable[[float], bool], rule: str) -> None:
    """Refuse an option that is neither None nor one finite number that keeps the rule."""
    if value is None:
        return
    if isinstance(value, (bool, np.bool_)) or np.ndim(value):
        raise FormulaError(f"{option} is {value!r}.", "Give one number.")
    if not allowed(number := finite_number(value, option)):
        raise FormulaError(f"{option} is {number:g}.", f"Give a number {rule}.")

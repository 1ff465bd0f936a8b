"""The keyword options of the entry points, declared once, and sorted by the stage that uses them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

from numpy.typing import ArrayLike

from piazzi.data.covariance import covariance_of, is_matrix
from piazzi.errors import FormulaError
from piazzi.formula.names import suggest
from piazzi.model.parameters import BY_NAME, UNCONSTRAINED, Parameters, named_values, require_number
from piazzi.pipeline.prepare import Request

Column = float | str | ArrayLike  # A number, an array, a column's name or an expression of columns.
Entry = TypeVar("Entry", bound=Callable[..., Any])


class ReadingOptions(TypedDict, total=False):
    """As for `pz.read`."""

    table: int | Literal["all"] | None
    sheet: str | int | None
    encoding: str | None
    separator: str | None
    decimal: str | None
    header_row: int | None
    day_first: bool | None
    year_first: bool | None
    clock: Literal["h:mm", "m:ss"] | None
    missing: Sequence[float | str] | None


class DiscoverOptions(ReadingOptions, total=False):
    where: str | ArrayLike | None
    exclude: int | Sequence[int] | None
    sigma: Column | None
    weights: Column | None
    family: str | None
    df: float | None
    dispersion: float | None
    origin: Any
    seed: int | None


class ModelOptions(DiscoverOptions, total=False):
    bounds: Mapping[str, tuple[float | None, float | None]] | None
    prior: Mapping[str, tuple[float, float]] | None
    ridge: float | None
    x_sigma: Column | Mapping[str, Column] | None
    firth: bool | None
    loss: str | None
    quantile: float | None
    correlation: Literal["ar1"] | None
    errors: str | None
    lags: int | None
    cluster: str | ArrayLike | None
    method: str | None
    parameters: Sequence[str] | None
    x: str | None
    y: str | Sequence[str] | None
    stream: bool | None


class FitOptions(ModelOptions, total=False):
    start: Mapping[str, float] | None
    fixed: Mapping[str, float] | None
    by: str | Sequence[str] | None
    shared: Sequence[str] | None


def spelt_out(options: type) -> Callable[[Entry], Entry]:
    """Put each option into an entry point's signature, for `help` and for notebooks, which do not read `Unpack`."""

    def decorate(entry: Any) -> Any:
        signature, keyword = inspect.signature(entry), inspect.Parameter.KEYWORD_ONLY
        hints = options.__annotations__.items()
        added = [
            inspect.Parameter(name, keyword, default=None, annotation=hint.__forward_arg__) for name, hint in hints
        ]
        entry.__signature__ = signature.replace(parameters=[*list(signature.parameters.values())[:-1], *added])
        return entry

    return decorate


def make_request(given: Mapping[str, Any]) -> Request:
    """Sort options that `FitOptions` declares, and refuse any other. None stands for a default."""
    by_name: dict[str, Any] = {}
    options: dict[str, Any] = {}
    reading: dict[str, Any] = {}
    for name, value in given.items():
        if name not in FitOptions.__optional_keys__:
            raise _unknown(name, FitOptions)
        if value is None or name in ("stream", "shared"):
            continue
        if name in BY_NAME:
            by_name[name] = named_values(name, value)
        elif name == "ridge":
            require_number(name, value, lambda ridge: ridge >= 0, "from 0")
            by_name[name] = value
        else:
            (reading if name in ReadingOptions.__optional_keys__ else options)[name] = value
    return Request(Parameters(**by_name) if by_name else UNCONSTRAINED, options, reading)


def with_covariance(request: Request) -> Request:
    """With a matrix as `sigma` taken for the covariance of the table's rows."""
    if "sigma" not in request.options or not is_matrix(sigma := request.options["sigma"]):
        return request
    return request._replace(options={**request.options, "sigma": covariance_of(sigma)})


def reading_of(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Options that `ReadingOptions` declares. Any other is refused."""
    for name in sorted(given.keys() - ReadingOptions.__optional_keys__):
        raise _unknown(name, ReadingOptions)
    return make_request(given).reading


def _unknown(name: str, options: type) -> FormulaError:
    return FormulaError(f"There is no option {name!r}.", suggest(name, list(options.__annotations__)[::-1], "options"))

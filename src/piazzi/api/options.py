"""Sort the keyword arguments of an entry point by the stage that uses them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from piazzi.errors import FormulaError
from piazzi.formula.names import keywords, suggest
from piazzi.noise.base import NoiseOptions
from piazzi.pipeline.prepare import Request

READING = ("sheet", "encoding", "separator", "decimal", "header_row", "day_first")
_STAGES = dict.fromkeys(NoiseOptions._fields, "noise") | dict.fromkeys(READING, "reading")
del _STAGES["x_sigma"]  # It names columns, and so is bound with them.

Column = float | str | ArrayLike  # A number, an array, a column's name or an expression of columns.
Limits = Mapping[str, tuple[float | None, float | None]]


def make_request(entry: Callable[..., Any], arguments: dict[str, Any]) -> Request:
    """From the `locals()` of an entry point, whose `unknown` holds any misspelt options. None stands for a default."""
    for name in arguments["unknown"]:
        raise FormulaError(f"There is no option {name!r}.", suggest(name, keywords(entry), "options"))
    given: dict[str, Any] = {}
    for name, value in arguments.items():
        if value is not None:
            if name in _STAGES:
                given.setdefault(_STAGES[name], {})[name] = value
            elif name in Request._field_defaults:
                given[name] = value
    return Request(**given)

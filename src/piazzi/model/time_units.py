"""Dates are counted in days and durations in seconds, so a formula that combines them has to convert."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, columns_in, walk
from piazzi.formula.operators import PRODUCTS
from piazzi.formula.tokens import quote
from piazzi.model.parameters import Names

_ALIKE = frozenset({"add", "sub", "lt", "le", "eq", "ne", "min", "max", "atan2", "where"})  # Arguments in one unit.
_CONVERSION = 150  # A smaller factor, such as a percentage's, is not there to convert seconds, unless to minutes.


class _Unit(NamedTuple):
    """The powers of dates and of durations in a product, and the logarithm of its constant factor."""

    days: float = 0.0
    seconds: float = 0.0
    factor: float = 0.0
    known: bool = True  # No parameter or other column multiplies it, which might convert.

    def times(self, other: _Unit, power: float) -> _Unit:
        days, seconds, factor = (a + power * b for a, b in zip(self[:3], other[:3], strict=True))
        return _Unit(days, seconds, factor, self.known and other.known)

    @property
    def is_mixed(self) -> bool:
        """Whether it holds seconds over days, or the reverse, with no factor that converts them."""
        if not self.days == -self.seconds != 0:
            return False
        factor = self.factor / self.days
        return factor < math.log(_CONVERSION) and not math.isclose(factor, math.log(60))


_UNKNOWN = _Unit(known=False)


@lru_cache(maxsize=128)
def refuse_mixed_times(left: Node, right: Node, dates: Names, durations: Names) -> None:
    """Raise FormulaError where a duration meets a date in a sum, a comparison or a ratio, unconverted."""
    units: dict[Node, _Unit] = {}
    for node in walk([left - right]):
        parts, unit, met = [units[a] for a in node.args], _UNKNOWN, list[_Unit]()
        if node.op == "column" and node.name in (*dates, *durations):
            unit = _Unit(node.name in dates, node.name in durations)
        elif node.op == "constant" and node.value:
            unit = _Unit(factor=math.log(abs(node.value)))
        elif node.op in PRODUCTS:
            unit = parts[0].times(parts[1], -1 if node.op.startswith("div") else 1)
        elif node.op in ("neg", "abs"):
            unit = parts[0]
        elif node.op == "sqrt" or (node.op == "pow" and node.args[1].op == "constant"):
            unit = _Unit().times(parts[0], 0.5 if node.op == "sqrt" else node.args[1].value)
        else:
            met = parts
            timed = [part for part in parts[-2:] if part.known and part.days + part.seconds]
            if node.op in _ALIKE and timed:
                unit, met = timed[0], [*parts, timed[0].times(timed[-1], -1)]
        if any(part.is_mixed for part in met):
            date, duration = (quote(next(n for n in columns_in(node) if n in kind)) for kind in (dates, durations))
            raise FormulaError(
                f"The model combines {date}, a date counted in days, with {duration}, a duration counted in seconds.",
                f"Write {duration}/86400 for the duration in days.",
            )
        units[node] = unit

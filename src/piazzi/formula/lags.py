"""A lag is an ordinary column of a graph. Its name, such as "lag(u, 2)", tells the data layer how to fill it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from piazzi.formula.graph import Node, column

LONGEST_LAG = 1_000_000

_NAME = re.compile(r"lag\((.+), ([1-9][0-9]{0,6})\)", re.DOTALL)


class Lag(NamedTuple):
    source: str
    rows: int

    @property
    def name(self) -> str:
        return f"lag({self.source}, {self.rows})"


def lagged(leaf: Node, rows: int) -> Node:
    """A column so many rows earlier. Any other leaf is the same in every row."""
    return column(Lag(leaf.name, rows).name) if rows and leaf.op == "column" else leaf


def lag_of(name: str) -> Lag | None:
    found = _NAME.fullmatch(name) if name.startswith("lag(") else None
    return Lag(found[1], int(found[2])) if found else None


def lags_in(names: Iterable[str], given: Collection[str] = ()) -> tuple[Lag, ...]:
    """The lags among these columns, but for those that the data has `given` under their own names."""
    return tuple(lag for name in dict.fromkeys(names) if (lag := lag_of(name)) and name not in given)


def sources_of(names: Iterable[str], given: Collection[str] = ()) -> tuple[str, ...]:
    """The columns of the data that these are, or are filled from."""
    return tuple(dict.fromkeys(lag.source if (lag := lag_of(n)) and n not in given else n for n in names))

"""A comparison with text is an ordinary column of a graph, as a lag is. Its name, such as 'site == "a"', tells the
data layer how to fill it with ones and zeros."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from piazzi.formula.graph import Node, column
from piazzi.formula.lags import lag_of, lagged, sources_of

_NAME = re.compile(r'(.+?) (==|!=|<=?|>=?) ("(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*")', re.DOTALL)


class TextComparison(NamedTuple):
    source: str
    operator: str
    text: str

    @property
    def name(self) -> str:
        return f"{self.source} {self.operator} {in_quotes(self.text)}"


def in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def compared(leaf: Node, test: str) -> Node:
    """A column, or its lag, under a test such as '== "a"'."""
    source, rows = lag_of(leaf.name) or (leaf.name, 0)
    return lagged(column(f"{source} {test}"), rows)


def comparison_of(name: str) -> TextComparison | None:
    found = _NAME.fullmatch(name) if name.endswith('"') else None
    return TextComparison(found[1], found[2], json.loads(found[3])) if found else None


def comparisons_in(names: Iterable[str], given: Collection[str] = ()) -> tuple[TextComparison, ...]:
    """Those among these columns and their lags, but for any that the data has `given` under their own names."""
    return tuple(found for name in sources_of(names, given) if name not in given and (found := comparison_of(name)))


def without_comparisons(names: Iterable[str], given: Collection[str] = ()) -> tuple[str, ...]:
    """With the column that is compared in place of each."""
    return tuple(dict.fromkeys(c.source if n not in given and (c := comparison_of(n)) else n for n in names))


def table_columns(names: Iterable[str], given: Collection[str] = ()) -> tuple[str, ...]:
    """The columns of the data that these are, or are filled from, as lags or as comparisons."""
    return without_comparisons(sources_of(names, given), given)

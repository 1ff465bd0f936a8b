"""The names of columns that the library adds to a graph. They start with a character that no formula can hold."""

from __future__ import annotations

from collections.abc import Iterable

from piazzi.formula.graph import Node, column, parameter

HIDDEN = "\0"
SUPPLIED = HIDDEN + "="  # Starts the name of a column that an evaluator computes.
_TWIN = 2 * HIDDEN


def twin(name: str) -> str:
    """A column of labels, read a second time for the numbers, dates or times that they spell."""
    return _TWIN + name


def original(name: str) -> str:
    """The table's own column, of which this may be the twin."""
    return name.removeprefix(_TWIN)


def supplied_column(value: int | Node, variable: Node | None = None) -> Node:
    """A supplied value, by its number; or its derivative along a parameter or a column."""
    name = value.name if isinstance(value, Node) else f"{SUPPLIED}{value}"
    return column(name if variable is None else f"{name} {variable.op} {variable.name}")


def variables_read(columns: Iterable[str]) -> tuple[Node, ...]:
    """The variables along which these columns are supplied derivatives."""
    leaves = {"column": column, "parameter": parameter}
    read = (name.split(" ", 2) for name in columns if name.startswith(SUPPLIED))
    return tuple(dict.fromkeys(leaves[words[1]](words[2]) for words in read if len(words) > 1))

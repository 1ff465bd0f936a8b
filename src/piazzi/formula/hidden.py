"""The names of columns that the library adds to a graph. They start with a character that no formula can hold."""

from __future__ import annotations

from collections.abc import Iterable

from piazzi.formula.graph import Node, column, parameter

HIDDEN = "\0"
SUPPLIED = HIDDEN + "="  # Starts the name of a column that an evaluator computes.


def supplied_column(value: int | Node, variable: Node | None = None) -> Node:
    """A supplied value, by its number; or its derivative along a parameter or a column."""
    name = value.name if isinstance(value, Node) else f"{SUPPLIED}{value}"
    return column(name if variable is None else f"{name} {variable.op} {variable.name}")


def variables_read(columns: Iterable[str]) -> tuple[Node, ...]:
    """The variables along which these columns are supplied derivatives."""
    leaves = {"column": column, "parameter": parameter}
    read = (name.split(" ", 2) for name in columns if name.startswith(SUPPLIED))
    return tuple(dict.fromkeys(leaves[words[1]](words[2]) for words in read if len(words) > 1))

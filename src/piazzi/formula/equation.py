"""Bind typed equations and expressions to the columns of the data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, column, parameter
from piazzi.formula.model import Model, check_parameter_count
from piazzi.formula.names import Naming, find_column, is_pi, match_columns
from piazzi.formula.parser import PI, Expression, parse_equation, parse_expression
from piazzi.formula.tokens import Token


@lru_cache(maxsize=256)
def bind_equation(text: str, naming: Naming) -> Model:
    left, right = parse_equation(text)
    matched = match_columns(text, left.names(), right.names(), naming)

    def resolve(token: Token) -> Node:
        if token.text in matched:
            return column(matched[token.text])
        return PI if is_pi(token) and "pi" not in naming.declared else parameter(token.text)

    parameters = tuple(dict.fromkeys(t.text for t in right.names() if resolve(t).op == "parameter"))
    check_parameter_count(len(parameters))
    model = Model(
        text=text.strip(), left=left.graph(resolve, text), right=right.graph(resolve, text), parameters=parameters
    )
    if not model.responses:
        span = (0, text.find("="))
        raise FormulaError("The left side holds no column.", "Put the response there.", text, span)
    return model


def data_graph(expression: Expression, columns: Sequence[str], text: str) -> Node:
    """The graph of an expression in which every name must be a column."""
    return expression.graph(
        lambda t: PI if is_pi(t) and "pi" not in columns else column(find_column(t.text, columns, text, t))
    )


@lru_cache(maxsize=256)
def bind_data_expression(text: str, columns: tuple[str, ...]) -> Node:
    """A column's name, or an expression of columns such as "1/y^2"."""
    if text.strip() in columns:
        return column(text.strip())
    return data_graph(parse_expression(text), columns, text)

"""Python functions as models."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, column
from piazzi.formula.model import Model
from piazzi.formula.names import Naming, find_column, match_columns
from piazzi.formula.tokens import Token
from piazzi.formula.tracing import Record, Trace, graph_of
from piazzi.model.external import BlackBox


@dataclass(slots=True)
class NamedCall:
    """A function, with the column that each of its data arguments takes. Its other arguments are parameters."""

    function: Callable[..., Any]
    positional: tuple[str, ...]
    keywords: tuple[str, ...]
    columns: Mapping[str, str]

    def __call__(self, data: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
        given = {**values, **{name: data[source] for name, source in self.columns.items()}}
        return self.function(
            *(given[name] for name in self.positional), **{name: given[name] for name in self.keywords}
        )


def argument_names(function: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of a function's positional arguments, and of the keyword-only ones that have no default."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return (), ()
    return (
        tuple(p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)),
        tuple(p.name for p in found if p.kind is p.KEYWORD_ONLY and p.default is p.empty),
    )


def _describe(function: Callable[..., Any], naming: Naming, x: str | None, y: str | None) -> tuple[str, str, BlackBox]:
    """The model's text, its response, and the function as a black box."""
    positional, keywords = argument_names(function)
    names = positional + keywords
    if not names:
        raise FormulaError("The model function has no named arguments.", "Write it as f(x, a, b), without *args.")
    response = find_column(y or "y", naming.columns)
    label = getattr(function, "__name__", "f")
    text = f"{response} = {label if label.isidentifier() else 'f'}({', '.join(names)})"
    tokens, position = [], text.rindex("(") + 1
    for name in names:
        tokens.append(Token("name", name, (position, position + len(name))))
        position += len(name) + 2
    if x is not None:  # The first argument takes that column, whatever it is called.
        tokens[0] = tokens[0]._replace(text=find_column(x, naming.columns))
    matched = match_columns(text, [Token("quoted", response, (0, len(response)))], tokens, naming)
    columns = {name: matched[token.text] for name, token in zip(names, tokens, strict=True) if token.text in matched}
    parameters = tuple(name for name in names if name not in columns)
    call = NamedCall(function, positional, keywords, columns)
    return text, response, BlackBox(call, tuple(dict.fromkeys(columns.values())), parameters)


def bind_function(function: Callable[..., Any], naming: Naming, x: str | None, y: str | None) -> tuple[Model, BlackBox]:
    text, response, box = _describe(function, naming, x, y)
    trace = Trace()
    data = {name: trace.add("column", name) for name in box.columns}
    record = trace.record(box.function, data, {name: trace.add("parameter", name) for name in box.parameters})
    return function_model(text, column(response), box, record), box


def function_model(text: str, left: Node, box: BlackBox, record: Record | None) -> Model:
    """The traced model, or with no record the black box."""
    if record is None:
        return Model(text=text, left=left, right=box.graph(), parameters=box.parameters, kind="function", blackbox=box)
    return _traced_model(text, left, box.parameters, record)


@lru_cache(maxsize=256)
def _traced_model(text: str, left: Node, parameters: tuple[str, ...], record: Record) -> Model:
    return Model(text=text, left=left, right=graph_of(record), parameters=parameters, kind="function")

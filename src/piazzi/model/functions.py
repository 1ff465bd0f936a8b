"""Python functions as models."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.calculus import step_parameters
from piazzi.formula.graph import ZERO, Node, apply, column, parameter
from piazzi.formula.model import Model
from piazzi.formula.names import Naming, find_column, match_columns
from piazzi.formula.tokens import Token
from piazzi.formula.tracing import Record, Trace, graph_of
from piazzi.kernels.agreement import agree
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.model.evaluator import Evaluator
from piazzi.model.external import External
from piazzi.model.parameters import Bounds, Names
from piazzi.model.problem import P
from piazzi.records import frozen

_OUT_OF_DOMAIN = re.compile("domain|expected a|infs|nan|finite|bound|range|singular|positive|negative", re.IGNORECASE)


@frozen
class PythonFunction(External):
    """A function that is called for each evaluation. Both callables take the columns and the parameters, by name."""

    call: Callable[[Mapping[str, Floats], Mapping[str, Any]], Any]
    jacobian: Callable[[Mapping[str, Floats], Mapping[str, Any]], Any] | None = None

    @np.errstate(all="ignore")
    def values(self, rows: Rows, values: Mapping[str, float]) -> Floats:
        data = {name: rows[name].copy() for name in self.inputs}  # The function may change its arguments.
        try:
            result = np.asarray(self.call(data, {name: np.float64(values[name]) for name in self.parameters}))
        except (ArithmeticError, ValueError) as error:
            if isinstance(error, ValueError) and not _OUT_OF_DOMAIN.search(str(error)):
                raise  # A fault in the function, which its author needs to see.
            return np.full((1, rows.count), np.nan)
        if result.dtype == np.float64 and result.shape == (rows.count,):
            return result[None].copy()  # The function may reuse its array.
        if result.dtype.kind == "c":
            result = np.where(result.imag == 0, result.real, np.nan)
        if result.dtype.kind not in "fiub" or result.size not in (1, rows.count):
            raise FormulaError(
                f"The model function returned {result.dtype} values of shape {result.shape} for {rows.count} rows.",
                "Return one number per row.",
            )
        return np.full((1, rows.count), result.ravel(), dtype=np.float64)

    def linearise(self, rows: Rows, values: Mapping[str, float], variables: Sequence[Node], bounds: Bounds) -> Floats:
        if self.jacobian is None or not variables:
            return super().linearise(rows, values, variables, bounds)
        with np.errstate(all="ignore"):
            matrix = np.asarray(self.jacobian(rows.columns(), values), dtype=np.float64).reshape(rows.count, -1)
        wanted = matrix.T[[self.parameters.index(variable.name) for variable in variables]]
        return np.concatenate([self.values(rows, values), wanted])[:, None]


class TracedFunction(Evaluator):
    """The tape of a function's trace, which stands only while it agrees with real calls."""

    def __init__(self, function: PythonFunction) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, ()  # A pickled fit needs only the trace, and a lambda could not go with it.

    def fallback(
        self, model: Model, rows: Source, record: Rows | None, points: Sequence[Mapping[str, float]]
    ) -> tuple[Model, Evaluator, Source] | None:
        sample = rows.sample(SAMPLE)
        for values in points:
            if not agree(evaluate([model.curve], sample, values)[0], self.function.values(sample, values)[0]):
                return *function_model(model.text, model.left, self.function, None), rows
        return None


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


def with_steps(problem: P, values: Mapping[str, float], names: Names) -> P | None:
    """The problem with a graph that shows which of these parameters place a step of its function; None if none do.

    Such a one makes the function jump as it passes the nearest row. The term that marks it is zero.
    """
    function, right, rows = problem.evaluator, problem.model.right, problem.rows.sample(SAMPLE)
    if not isinstance(function, PythonFunction):
        return None
    for name, x in itertools.product(sorted({*names} - {*step_parameters(right)}), function.inputs):
        place, size = rows[x][np.abs(rows[x] - values[name]).argmin()], np.abs(rows[x]).max()
        if rows[x].min() <= values[name] <= rows[x].max():
            sides = [function.values(rows, {**values, name: place + size * h}) for h in (1e-13, -1e-13, 1e-11, -1e-11)]
            narrow, wide = np.abs(sides[0] - sides[1]).max(), np.abs(sides[2] - sides[3]).max()
            if narrow > 1e-12 * np.abs(sides[0]).max() and math.isclose(narrow, wide, rel_tol=0.01):
                right = right + apply("tangent", apply("lt", column(x), parameter(name)), ZERO)
    return None if right is problem.model.right else problem.with_sides(problem.model.left, right)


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


def _describe(
    function: Callable[..., Any], naming: Naming, x: str | None, y: str | None
) -> tuple[str, str, PythonFunction]:
    """The model's text, its response, and the evaluator that calls the function."""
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
    return (
        text,
        response,
        PythonFunction(call=call, inputs=tuple(dict.fromkeys(columns.values())), parameters=parameters),
    )


def bind_function(function: Any, naming: Naming, x: str | None, y: str | None) -> tuple[Model, Evaluator] | None:
    """The model of a Python function, traced if it can be. None for anything else."""
    if not callable(function):
        return None
    text, response, called = _describe(function, naming, x, y)
    trace = Trace()
    data = {name: trace.add("column", name) for name in called.inputs}
    record = trace.record(called.call, data, {name: trace.add("parameter", name) for name in called.parameters})
    return function_model(text, column(response), called, record)


def function_model(text: str, left: Node, function: PythonFunction, record: Record | None) -> tuple[Model, Evaluator]:
    """The traced model and its evaluator; or, with no record, the model that calls the function."""
    if record is None:
        return _model(text, left, function.parameters, function.graph()), function
    return _traced_model(text, left, function.parameters, record), TracedFunction(function)


def _model(text: str, left: Node, parameters: Names, right: Node) -> Model:
    return Model(text=text, left=left, right=right, parameters=parameters, kind="function")


@lru_cache(maxsize=256)
def _traced_model(text: str, left: Node, parameters: Names, record: Record) -> Model:
    return _model(text, left, parameters, graph_of(record))

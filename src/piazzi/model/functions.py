"""Python functions as models."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from types import FunctionType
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
from piazzi.model.external import Caller, External
from piazzi.model.parameters import Bounds, Names
from piazzi.model.problem import P
from piazzi.model.side_effects import keeps_arguments
from piazzi.model.trials import Trials
from piazzi.progress import Progress
from piazzi.records import frozen

_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)
_FLOAT = np.dtype(np.float64)

# A call may offer itself as f(x, *parameters), which is quicker: f, and what gives each call its own x.
Plain = tuple[Any, Any]
_NOT_PLAIN: Plain = None, None


@frozen
class PythonFunction(External):
    """A function that is called for each evaluation. Both callables take the columns and the parameters, by name."""

    call: Callable[[Mapping[str, Floats], Mapping[str, Any]], Any]
    jacobian: Callable[[Mapping[str, Floats], Mapping[str, Any]], Any] | None = None
    calls: Trials

    @property
    def trials(self) -> Trials:
        return self.calls

    @property
    def is_function(self) -> bool:
        return True

    @property
    def has_slopes(self) -> bool:
        return self.jacobian is not None

    def caller(self, rows: Rows, slots: Names) -> Caller:
        function, names, shape, trials = self.call, self.parameters, (rows.count,), self.calls
        columns = {name: rows[name] for name in self.inputs}
        order = None if slots == names else [*map(slots.index, names)]
        plain, fresh = function.plain(columns) if hasattr(function, "plain") else _NOT_PLAIN
        progress = _progress.get()

        def call(out: Floats, values: list[Any]) -> None:
            if progress:
                progress.advance()
            if order:
                values = [values[k] for k in order]
            try:  # The function may change its arguments, so it gets copies.
                if plain:
                    result = plain(fresh(), *values)
                else:
                    result = function(_copies(columns), dict(zip(names, values, strict=True)))
                usual = type(result) is np.ndarray and result.shape == shape and result.dtype is _FLOAT
                out[...] = result if usual else _real_numbers(np.asarray(result), len(out))
            except Exception as error:
                arguments = columns, dict(zip(names, values, strict=True))
                if not trials.excuses(error, partial(self._attempt, rows.count), arguments):
                    raise
                out[:] = math.nan
            if trials.good is None and (math.isfinite(out.item(0)) or np.isfinite(out).any()):
                trials.good = columns, dict(zip(names, values, strict=True))

        return call

    def _attempt(self, count: int, columns: Mapping[str, Floats], values: Mapping[str, Any]) -> None:
        """One call, with whatever it raises. A function that reads no column always has `count` rows."""
        count = next(map(len, columns.values()), count)
        _real_numbers(np.asarray(self.call(_copies(columns), values)), count)

    @np.errstate(all="ignore")
    def values(self, rows: Rows, values: Mapping[str, float]) -> Floats:
        out = np.empty((1, rows.count))
        self.caller(rows, self.parameters)(out[0], [np.float64(values[name]) for name in self.parameters])
        return out

    def linearise(self, rows: Rows, values: Mapping[str, float], variables: Sequence[Node], bounds: Bounds) -> Floats:
        if self.jacobian is None or not variables:
            return super().linearise(rows, values, variables, bounds)
        curve, arguments = self.values(rows, values), (rows.columns(), values)
        matrix = np.full((rows.count, len(self.parameters)), math.nan)
        if np.isfinite(curve).any():
            with np.errstate(all="ignore"):
                try:
                    matrix = np.asarray(self.jacobian(*arguments), dtype=np.float64).reshape(rows.count, -1)
                except Exception as error:
                    if not self.calls.excuses(error, self.jacobian, arguments):
                        raise
        wanted = matrix.T[[self.parameters.index(variable.name) for variable in variables]]
        return np.concatenate([curve, wanted])[:, None]


def _copies(columns: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: values.copy() for name, values in columns.items()}


@contextmanager
def counting_calls() -> Iterator[None]:
    """Show the calls of a model function as the progress of a search. One round of a dear one may take minutes."""
    with Progress("Searching, calls of the function") as progress:
        token = _progress.set(progress)
        try:
            yield
        finally:
            _progress.reset(token)


def _real_numbers(result: np.ndarray, count: int) -> np.ndarray:
    if result.dtype.kind == "c":
        result = np.where(result.imag == 0, result.real, np.nan)
    if result.dtype.kind not in "fiub" or result.size not in (1, count):
        raise FormulaError(
            f"The model function returned {result.dtype} values of shape {result.shape} for {count} rows.",
            "Return one number per row.",
        )
    return result.ravel()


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

    def plain(self, data: Mapping[str, Floats]) -> Plain:
        if self.keywords or not (*self.columns,) == self.positional[:1] != ():
            return _NOT_PLAIN
        return self.function, data[self.columns[self.positional[0]]].copy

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
    if type(function) is FunctionType and not function.__dict__ and not function.__code__.co_kwonlyargcount:
        return function.__code__.co_varnames[: function.__code__.co_argcount], ()  # Ten times as quick.
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return (), ()
    return (
        tuple(p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)),
        tuple(p.name for p in found if p.kind is p.KEYWORD_ONLY and p.default is p.empty),
    )


@lru_cache(maxsize=256)
def _describe(
    label: str, positional: Names, keywords: Names, naming: Naming, x: str | None, y: str | None
) -> tuple[str, Node, Mapping[str, str], Names, Names]:
    """The model's text and left side, the column of each data argument, those columns, and the parameters."""
    names = positional + keywords
    if not names:
        raise FormulaError("The model function has no named arguments.", "Write it as f(x, a, b), without *args.")
    response = find_column(y or "y", naming.columns)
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
    return text, column(response), columns, tuple(dict.fromkeys(columns.values())), parameters


def bind_function(function: Any, naming: Naming, x: str | None, y: str | None) -> tuple[Model, Evaluator] | None:
    """The model of a Python function, traced if it can be. None for anything else."""
    if not callable(function):
        return None
    arguments = argument_names(function)
    text, left, columns, inputs, parameters = _describe(getattr(function, "__name__", "f"), *arguments, naming, x, y)
    called = PythonFunction(
        call=NamedCall(function, *arguments, columns), inputs=inputs, parameters=parameters, calls=Trials()
    )
    if keeps_arguments(function):
        return function_model(text, left, called, None)
    trace = Trace()
    data = {name: trace.add("column", name) for name in called.inputs}
    record = trace.record(called.call, data, {name: trace.add("parameter", name) for name in called.parameters})
    return function_model(text, left, called, record)


def function_model(text: str, left: Node, function: PythonFunction, record: Record | None) -> tuple[Model, Evaluator]:
    """The traced model and its evaluator; or, with no record, the model that calls the function."""
    if record is None:
        return _called_model(text, left, function.parameters, function.inputs), function
    return _traced_model(text, left, function.parameters, record), TracedFunction(function)


@lru_cache(maxsize=256)
def _called_model(text: str, left: Node, parameters: Names, inputs: Names) -> Model:
    right = External(inputs=inputs, parameters=parameters).graph()
    return Model(text=text, left=left, right=right, parameters=parameters, kind="function")


@lru_cache(maxsize=256)
def _traced_model(text: str, left: Node, parameters: Names, record: Record) -> Model:
    return Model(text=text, left=left, right=graph_of(record), parameters=parameters, kind="function")

"""`pz.fit`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from piazzi.data.tables import SOURCES, as_table
from piazzi.errors import FormulaError
from piazzi.formula.names import suggest
from piazzi.model.parameters import Settings, named_values
from piazzi.model.problem import Problem
from piazzi.pipeline.estimation import solve
from piazzi.pipeline.prepare import Request, load_problem, specify
from piazzi.results.fit import Fit
from piazzi.solve.solution import Solution, Solver

_READING = ("sheet", "encoding", "separator", "decimal", "header_row", "day_first")


def fit(
    model: str | Callable[..., Any],
    data: Any,
    *,
    start: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    fixed: Mapping[str, float] | None = None,
    shared: Sequence[str] | None = None,
    **options: Any,
) -> Fit:
    """Fit a model to data. No starting values are needed.

    model
        An equation ("y = a*exp(-x/tau) + c"), a regression formula ("y ~ x*group"), a name from the
        catalogue ("gaussian"), or a Python function f(x, a, b).
    data
        A file's path, a mapping of names to columns, or a pandas, Polars, Arrow or Dask table.
    start, bounds, fixed
        By parameter: a starting value, (low, high) with None for an open end, or a value to hold.
    sigma, weights, x_sigma
        Known standard deviations of the left side; relative weights; known errors by predictor.
        Each is a number, an array, a column's name or an expression of columns.
    family, df, dispersion, firth
        Maximum likelihood: "normal", "laplace", "student", "binomial", "poisson" or "gamma".
    loss, quantile
        Robust fits: "squared", "absolute", "huber" or "bisquare"; or a quantile between 0 and 1.
    prior, ridge
        Normal priors, (mean, sd) by parameter; or a ridge penalty.
    by, shared
        One joint fit to the groups of a column, with these parameters in common.
    method, seed
        "auto", or a named algorithm to compare; the seed of the search.
    parameters, x, y, origin
        Names that are parameters even though a column has them; the columns for a catalogue model
        or a function; the date that counts as day 0.
    stream
        Whether to read a file, LazyFrame or Dask table in batches for each pass. Left out, its size decides.
    sheet, encoding, separator, decimal, header_row, day_first
        As for `pz.read`.
    """
    if type(model) is not str and isinstance(data, str) and not callable(model):
        raise FormulaError("The model comes before the data.", 'Write pz.fit("y = a + b*x", data).')
    request = make_request(start, bounds, fixed, **options)
    table = as_table(data, request.reading)
    plan = specify(model, table.names, request)
    solver: Solver = _solved
    if plan.groups:
        from piazzi.pipeline.joint.fitting import fit_joint

        if request.stream:
            raise FormulaError("A joint fit needs all the rows in memory.", "Leave out `stream`.")
        solver = partial(fit_joint, groups=plan.groups, shared=shared)
    elif shared is not None:
        raise FormulaError("`shared` is given without `by`.", 'Name the column that holds the groups: by="state".')
    if plan.function is not None:
        from piazzi.solve.functions import fit_function

        solver = partial(fit_function, box=plan.function, solver=solver)
    if isinstance(table, SOURCES) and not plan.groups:
        from piazzi.pipeline.streaming import fit_source

        return Fit(*fit_source(table, plan, request.stream, solver))
    return Fit(*solver(load_problem(table, plan)))


def _solved(problem: Problem) -> tuple[Problem, Solution]:
    return problem, solve(problem)


def make_request(
    start: Any = None, bounds: Any = None, fixed: Any = None, prior: Any = None, **options: Any
) -> Request:
    """Sort keyword options by the stage that uses them. None stands for an option's default."""
    if not options and bounds is fixed is prior is None:
        return Request(Settings(named_values("start", start)))
    named: list[Any] = [
        named_values(*pair) for pair in zip(Settings._fields, (start, bounds, fixed, prior), strict=False)
    ]
    if not options:
        return Request(Settings(*named))
    steering, shaping, reading = {}, {}, {}
    for name, value in options.items():
        if name in Settings._fields:
            steering[name] = value
        elif name in Request._fields[1:-1]:
            shaping[name] = value
        elif name in _READING:
            reading[name] = value
        else:
            known = Settings._fields + Request._fields[1:-1] + _READING
            raise FormulaError(f"There is no option {name!r}.", suggest(name, known, "options"))
    settings = Settings(*named, **{name: value for name, value in steering.items() if value is not None})
    return Request(settings, reading={name: value for name, value in reading.items() if value is not None}, **shaping)

"""`pz.fit`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

from piazzi.api.options import FitOptions, make_request, spelt_out, with_covariance
from piazzi.data.tables import SOURCES
from piazzi.errors import FormulaError
from piazzi.pipeline.estimation import solve, solve_unprobed
from piazzi.pipeline.loading import load_problem
from piazzi.pipeline.prepare import open_data
from piazzi.results.fit import Fit


@spelt_out(FitOptions)
def fit(model: str | Callable[..., Any], data: Any, **options: Unpack[FitOptions]) -> Fit:
    """Fit a model to data. No starting values are needed.

    model
        An equation ("y = a*exp(-x/tau) + c"), a regression formula ("y ~ x*group"), a name from the
        catalogue ("gaussian"), or a Python function f(x, a, b).
    data
        A file's path, a mapping of names to columns, or a pandas, Polars, Arrow or Dask table.
    where, exclude
        Fit only the rows where a condition holds, such as '1 < x < 9' or 'site == "a"'; leave out rows by their
        numbers, from 1. Lags and convolutions still see every row.
    start, bounds, fixed
        By parameter: a starting value, (low, high) with None for an open end, or a value to hold.
    sigma, weights, x_sigma
        Known standard deviations of the left side; relative weights; known errors by predictor.
        Each is a number, an array, a column's name or an expression of columns.
        A square matrix as `sigma` is the known covariance of the rows.
    correlation
        "ar1" for errors that are correlated from row to row, within any groups, by exact maximum likelihood.
    errors, lags, cluster
        Sandwich standard errors: "HC1" or "HC3" for uneven scatter; "HAC" for correlation over `lags` rows too;
        or for any correlation within the clusters that a column or an array labels.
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
        or a function; the date that counts as day 0. For any model, `y` may list replicate columns.
    stream
        Whether to read a file, LazyFrame or Dask table in batches for each pass. Left out, its size decides.
    table, sheet, encoding, separator, decimal, header_row, day_first, year_first, clock, missing
        As for `pz.read`. Without `table`, the fit takes the first table that has the model's columns.
    """
    request, shared, stream = with_covariance(make_request(options)), options.get("shared"), options.get("stream")
    if type(model) is not str and isinstance(data, str) and not callable(model):
        raise FormulaError("The model comes before the data.", 'Write pz.fit("y = a + b*x", data).')
    (table, plan), given = open_data(model, data, request), request.parameters
    if plan.groups:
        from piazzi.pipeline.joint.fitting import fit_joint

        if stream:
            raise FormulaError("A joint fit needs all the rows in memory.", "Leave out `stream`.")
        return Fit(*solve(load_problem(table, plan, given), partial(fit_joint, groups=plan.groups, shared=shared)))
    if shared is not None:
        raise FormulaError("`shared` is given without `by`.", 'Name the column that holds the groups: by="state".')
    if isinstance(table, SOURCES):
        from piazzi.pipeline.streaming import source_problem

        return Fit(*solve(source_problem(table, plan, given, stream)))
    problem = load_problem(table, plan, given)
    if not plan.evaluator.compiled and (solution := solve_unprobed(problem)):
        return Fit(problem, solution, unprobed=True)
    return Fit(*solve(problem))

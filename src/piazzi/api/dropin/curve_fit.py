"""`scipy.optimize.curve_fit`, on our solver."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import numpy as np

from piazzi.api.dropin.curve_fit_arguments import (
    ArrayCall,
    broadcast_response,
    check_choices,
    is_series,
    parameter_names,
    require_points,
    to_columns,
    to_parameters,
    to_response,
)
from piazzi.api.dropin.curve_fit_calls import CallbackError, Watcher, WholeCall
from piazzi.api.dropin.curve_fit_losses import fit_with_loss, total_loss
from piazzi.data.cleaning import Weights
from piazzi.data.covariance import covariance_of
from piazzi.formula.graph import column
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.correlation import Whitener
from piazzi.model.functions import PythonFunction, function_model
from piazzi.model.parameters import Parameters
from piazzi.model.problem import Problem
from piazzi.model.side_effects import keeps_arguments
from piazzi.model.trials import Trials
from piazzi.noise.base import Noise
from piazzi.noise.correlated import KnownCovariance
from piazzi.pipeline.estimation import NORMAL, Estimation, solve, solve_unprobed
from piazzi.solve.covariance import covariance_at
from piazzi.solve.objective import objective_of
from piazzi.solve.optimum import Coordinates, Optimum

_TEXT, _RESPONSE = "ydata = f(xdata)", column("ydata")
_SIGMA = Weights("sigma", column("sigma"), "sigma")


def curve_fit(
    f: Callable[..., Any], xdata: Any, ydata: Any, p0: Any = None, sigma: Any = None, absolute_sigma: bool = False,
    check_finite: bool | None = None, bounds: Any = (-math.inf, math.inf), method: str | None = None, jac: Any = None,
    *, full_output: bool = False, nan_policy: str | None = None, **kwargs: Any,
) -> tuple[Any, ...]:  # fmt: skip
    """Fit `f(xdata, *params)` to ydata, with SciPy's arguments and results: (popt, pcov).

    Without `p0` it searches. SciPy's tolerances, limits on evaluations and choice of method are
    accepted and have no effect, since the fit always converges to every digit.
    """
    names = parameter_names(f, p0)
    given = to_parameters(names, p0, bounds)
    check_choices(method, nan_policy, bool(given.bounds), kwargs)
    if len(y := to_response(ydata)) == 1:
        y = broadcast_response(f, xdata, y, given, names)
    rows, shape, xdata, covariance = to_columns(xdata, y, sigma, nan_policy == "omit", check_finite is not False)
    require_points(rows.count, len(names), not given.bounds and method in (None, "lm"))
    noise: Noise = NORMAL
    whitener = None
    if covariance is not None:
        # SciPy reads only the lower triangle. The matrix has already lost the points that were left out.
        known = covariance_of(np.tril(covariance) + np.tril(covariance, -1).T)
        noise = correlated = KnownCovariance(correlations=known.correlations)
        rows = Rows(rows.columns(), rows.count)
        whitener = cache(partial(correlated.whitener, rows, {}))
    loss, loss_scale, callback = kwargs.get("loss", "linear"), kwargs.get("f_scale", 1.0), kwargs.get("callback")
    watcher = None if callback is None else Watcher(callback, partial(_measure, rows, whitener, loss, loss_scale))

    call, is_watched = ArrayCall(f, names, shape, xdata), watcher is not None or keeps_arguments(f)
    record = None if is_watched else call.record()
    is_whole = is_watched or not shape.predictors or (record is None and is_series(xdata))
    if is_whole:
        series = xdata if is_series(xdata) else None
        call.function, jac = WholeCall(f, series, watcher), WholeCall(jac, series) if callable(jac) else None
    jacobian = ArrayCall(jac, names, shape, xdata, bool(kwargs.get("col_deriv"))) if callable(jac) else None
    function = PythonFunction(call=call, jacobian=jacobian, inputs=call.columns, parameters=names, calls=Trials())
    model, evaluator = function_model(_TEXT, _RESPONSE, function, record)
    weights = _SIGMA if "sigma" in rows.names else None
    problem = Estimation(model=model, rows=rows, parameters=given, weights=weights, evaluator=evaluator, noise=noise)
    problem = _coupled(problem, function) if is_whole else problem
    whitened = whitener and (lambda: _whitened(given, rows, function, whitener()))
    try:
        problem, optimum, copies = _fitted(problem, whitened, loss, loss_scale, full_output)
        at, cost = optimum.user, optimum.cost
        popt = np.array([at.values[name] for name in names])
        if watcher is not None:
            watcher.finish(popt, function.values(rows, at.values)[0])
    except CallbackError as carried:
        raise carried.args[0] from None

    for finding in optimum.findings:
        if finding.code in ("search_in_doubt", "rival_optimum"):
            _warn(finding.message.replace("`start`", "`p0`"), 3)
    spare = rows.count - len(names)
    results = popt, _covariance(at, names, copies if absolute_sigma else cost / spare if spare > 0 else math.inf)
    if not full_output:
        return results
    details = _details(problem, optimum)
    return *results, details | {"fvec": details["fvec"][: rows.count]}, "The fit has converged.", 1


def _fitted(
    problem: Estimation, whitened: Callable[[], Estimation] | None, loss: Any, loss_scale: Any, is_detailed: bool
) -> tuple[Estimation, Optimum, int]:
    """The problem; its optimum, with the cost and covariance as SciPy defines them; and the copies of each point."""
    # Solvers need a row for each parameter. Copies of the points move no optimum.
    if (copies := -(-len(problem.model.parameters) // problem.rows.count)) > 1:
        problem, whitened = whitened() if whitened else problem, None
        rows = cast(Rows, problem.rows)
        problem = replace(problem, rows=rows.take(np.tile(np.arange(rows.count), copies)))
    if loss != "linear":
        return *fit_with_loss(whitened() if whitened else problem, loss, loss_scale), copies
    solution = None if problem.evaluator.compiled else solve_unprobed(problem)
    if solution is None:
        problem, solution = solve(problem)
    if whitened and (is_detailed or solution.pinned):
        problem = whitened()
    at, cost = solution.user, solution.rss
    if solution.pinned:  # SciPy's covariance takes no notice of bounds.
        objective = objective_of(problem.with_parameters(bounds={}))
        unbounded = objective.measured(objective.point(at.values))
        if np.isfinite(unbounded.factor).all():  # A slope can be infinite at a bound, as that of √b is at 0.
            at = covariance_at(objective, unbounded).working
    return problem, Optimum(at, at, cost, solution.history, findings=solution.findings), copies


@np.errstate(all="ignore")
def _measure(
    rows: Rows, whitener: Callable[[], Whitener] | None, loss: Any, scale: Any, curve: Floats
) -> tuple[Floats, float]:
    residuals = (np.ravel(curve).real - rows["ydata"]) / (rows["sigma"] if "sigma" in rows.names else 1.0)
    residuals = whitener().whiten(residuals[None])[0] if whitener else residuals
    return residuals, total_loss(residuals, loss, scale)


def _whitened(given: Parameters, rows: Rows, function: PythonFunction, whitener: Whitener) -> Estimation:
    """The problem whose own residuals are the whitened ones, which SciPy's losses and extras are defined on."""

    def whiten(values: Floats) -> Floats:
        return whitener.whiten(np.atleast_2d(np.transpose(values)) / rows["sigma"]).T.reshape(np.shape(values))

    jacobian = function.jacobian
    white = replace(
        function,
        call=lambda data, values: whiten(function.values(Rows(data, rows.count), values)[0]),
        jacobian=jacobian and (lambda data, values: whiten(jacobian(data, values))),
        calls=Trials(),
    )
    model, whitened = (
        function_model(_TEXT, _RESPONSE, white, None)[0],
        rows.with_columns({"ydata": whiten(rows["ydata"])}),
    )
    return _coupled(Estimation(model=model, rows=whitened, parameters=given), white)


def _coupled(problem: Estimation, function: PythonFunction) -> Estimation:
    evaluator, rows = function.coupled_over(problem.rows)
    return replace(problem, evaluator=evaluator, rows=rows)


def _covariance(at: Coordinates, names: tuple[str, ...], scale: float) -> Floats:
    """Infinite, with SciPy's warning, wherever it cannot be estimated."""
    if at.null is None and len(at.free) == len(names) and scale < math.inf and max(at.norms) < 1e140:
        root = at.root if at.free == names else at.root.take([at.free.index(name) for name in names], 0)
        return root.dot(root.T) * scale
    known = [name for name in at.free if name not in at.undetermined()] if scale < math.inf else []
    root, index = at.root[[at.free.index(name) for name in known]], [names.index(name) for name in known]
    matrix = np.full((len(names), len(names)), math.inf)
    with np.errstate(all="ignore"):
        matrix[np.ix_(index, index)] = root @ root.T * scale
    if not np.isfinite(matrix).all():
        _warn("Covariance of the parameters could not be estimated", 4)
    return matrix


def _warn(message: str, stacklevel: int) -> None:
    from scipy.optimize import OptimizeWarning

    warnings.warn(message, OptimizeWarning, stacklevel=stacklevel)


def _details(problem: Problem, optimum: Optimum) -> dict[str, Any]:
    """MINPACK's extras: the weighted residuals, and a QR factorisation of their Jacobian, without pivoting."""
    names, rows, objective, at = problem.model.parameters, problem.rows, objective_of(problem), optimum.user
    order = [*map(objective.layout.free.index, names), len(names)]
    factor = np.asarray(np.linalg.qr(objective.measured(objective.point(at.values)).factor[:, order], mode="r"))
    fjac = np.zeros((len(names), rows.count))
    fjac[:, : len(names)] = factor[:-1, :-1].T
    return {
        "nfev": len(optimum.history) + 1,
        "fvec": -problem.residuals(at.values),
        "fjac": fjac,
        "ipvt": np.arange(len(names)),
        "qtf": -factor[:-1, -1],
    }

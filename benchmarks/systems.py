"""Differential, implicit and complex models, from starts that are 30% off and from none.

With PIAZZI_REFERENCE set, the reference systems are timed too. The peers have the same starts, bounds and weights.
"""

import json
import math
import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from fresh_systems import problem
from scipy import integrate, optimize

import piazzi as pz

DIFFERENTIAL = "consecutive", "reversible", "monod", "SEIR", "predators", "van der Pol", "Duffing", "five steps"
ALGEBRAIC = "Randles", "two arcs", "delay", "diode", "progress"
RATE, INITIAL = re.compile(r"d(\w+)/d(\w+)"), re.compile(r"(\w+)\((\S+)\)")
SCALARS = vars(math) | {"where": lambda test, yes, no: yes if test else no}


def lines_of(model):
    return [[side.strip() for side in line.replace("^", "**").split("=", 1)] for line in re.split("[;\n]", model)]


def function_of(arguments, lines, results, names):
    """The Python function that a user would write."""
    body = "".join(f"    {left} = {right}\n" for left, right in lines)
    exec(f"def written({arguments}):\n{body}    return {results}", names := dict(names))
    return names["written"]


class Equations:
    def __init__(self, model, data, names):
        lines = lines_of(model)
        rates = {found[1]: right for left, right in lines if (found := RATE.fullmatch(left))}
        given = {found[1]: right for left, right in lines if (found := INITIAL.fullmatch(left))}
        definitions = [line for line in lines if line[0].isidentifier()]
        time = next(RATE.fullmatch(left)[2] for left, _ in lines if RATE.fullmatch(left))
        self.states, values = list(rates), ", ".join(names)
        self.observed = [name for name in [*rates, *dict(definitions)] if name in data]
        unpacked = [(f"[{', '.join(rates)}]", "state"), *definitions]
        self.define = partial(function_of, f"state, {time}, {values}", unpacked, f"[{', '.join(rates.values())}]")
        self.seen = function_of(
            f"state, {time}, {values}", unpacked, f"[{', '.join(self.observed)}]", vars(np) | {"where": np.where}
        )
        self.initial = function_of(values, [], f"[{', '.join(given.get(s, f'{s}_0') for s in rates)}]", {})
        self.times, self.rows = np.unique([0.0 if given else data[time].min(), *data[time]], return_inverse=True)
        self.rows = self.rows[1:]


def weighted(data, sigma, observed):
    """Readings, their reciprocal errors, and which are present."""
    readings = np.array([data[name] for name in observed])
    each = [sigma[name] if isinstance(sigma, dict) else sigma for name in observed]
    errors = [eval(value.replace("^", "**"), vars(np) | data) if isinstance(value, str) else value for value in each]
    return readings, 1 / np.array([np.broadcast_to(error, readings.shape[1]) for error in errors]), ~np.isnan(readings)


def least_squares(residuals, start, options, jacobian="2-point"):
    """In units of the start, with standard errors. Returns the RSS."""
    units = np.array([abs(value) or 1.0 for value in start.values()])
    ends = [options.get("bounds", {}).get(name, (None, None)) for name in start]
    bounds = np.array([[-np.inf if low is None else low, np.inf if high is None else high] for low, high in ends]).T
    scaled = jacobian if isinstance(jacobian, str) else lambda x: jacobian(x * units) * units
    first = np.array(list(start.values())) / units
    found = optimize.least_squares(lambda x: residuals(x * units), first, scaled, bounds / units, diff_step=1e-6)
    np.linalg.pinv(found.jac.T @ found.jac)
    return 2 * found.cost


def by_odeint(model, data, options, start):
    system = Equations(model, data, start)
    rates, (readings, weights, present) = system.define(SCALARS), weighted(data, options["sigma"], system.observed)
    tolerance = 1e-10 * np.nanmax(np.abs(readings), axis=1).min()

    def residuals(values):
        values = tuple(values.tolist())
        states = integrate.odeint(rates, system.initial(*values), system.times, values, atol=tolerance)[system.rows]
        return ((system.seen(states.T, system.times[system.rows], *values) - readings) * weights)[present]

    return partial(least_squares, residuals, start, options)


def by_cvodes(model, data, options, start):
    """The integrator and its derivatives are built beforehand, and that is not timed."""
    import casadi

    system, names = Equations(model, data, start), vars(casadi) | {"where": casadi.if_else, "abs": casadi.fabs}
    readings, weights, present = weighted(data, options["sigma"], system.observed)
    x, t, p = casadi.SX.sym("x", len(system.states)), casadi.SX.sym("t"), casadi.SX.sym("p", len(start))
    rates = casadi.vertcat(*system.define(names)(casadi.vertsplit(x), t, *casadi.vertsplit(p)))
    accuracy = {"reltol": 1e-8, "abstol": 1e-10 * np.nanmax(np.abs(readings), axis=1).min()}
    accuracy |= {"disable_internal_warnings": True, "show_eval_warnings": False}
    equations = {"x": x, "t": t, "p": p, "ode": rates}
    solver = casadi.integrator("solver", "cvodes", equations, system.times[0], system.times, accuracy)
    values = casadi.MX.sym("values", len(start))
    states = solver(x0=casadi.vertcat(*system.initial(*casadi.vertsplit(values))), p=values)["xf"]
    seen = states[[system.states.index(name) for name in system.observed], system.rows.tolist()]
    misfit = casadi.vec(((seen - np.nan_to_num(readings)) * weights).T)[np.flatnonzero(present).tolist()]
    residuals, jacobian = (casadi.Function("f", [values], [out]) for out in (misfit, casadi.jacobian(misfit, values)))

    def guarded(values):
        try:
            return residuals(values).full().ravel()
        except RuntimeError:  # A trial that cannot be integrated.
            return np.full(present.sum(), np.inf)

    return partial(least_squares, guarded, start, options, lambda values: jacobian(values).full())


def by_numpy(model, data, options, start):
    """A complex formula; or an implicit one, solved for all rows at once by SciPy's secant method."""
    *definitions, (left, right) = lines_of(model)
    observed = ["re", "im"] if left.startswith("complex") else [left]
    readings, weights, _ = weighted(data, options["sigma"], observed)
    unknown = "" if len(observed) > 1 else f"{left}, "
    formula = function_of(unknown + ", ".join(start), definitions, right, vars(np) | data)

    def residuals(values):
        if unknown:
            return (
                optimize.newton(lambda y: y - formula(y, *values), readings[0], tol=1e-12 * np.ptp(readings))
                - readings[0]
            ) * weights[0]
        found = formula(*values)
        return (([found.real, found.imag] - readings) * weights).ravel()

    return partial(least_squares, residuals, start, options)


def jobs():
    for name in (*DIFFERENTIAL, *ALGEBRAIC):
        model, data, options, truth = problem(name, 0)
        yield (
            name,
            model,
            data,
            options,
            {
                key: value * (1.3 if j % 2 else 0.7) ** (1 if name in DIFFERENTIAL[:5] else 0.3)
                for j, (key, value) in enumerate(truth.items())
            },
        )
    folder = Path(os.environ.get("PIAZZI_REFERENCE", "")) / "systems"
    for case in json.loads((folder / "cases.json").read_text()) if folder.is_dir() else ():
        if case["kind"] in ("ode", "complex", "implicit") and "by" not in case["options"]:
            table = pl.read_csv(folder / case["data"]).cast(pl.Float64)
            data = {column.name: column.to_numpy() for column in table}
            yield case["name"], case["model"], data, case["options"], case["start"]


def ours(model, data, options, start=None):
    fit = pz.fit(model, data, start=start, **options)
    return fit.stderr and fit.rss


def check(our_rss, their_rss):
    assert our_rss <= their_rss * (1 + 1e-4)


def cases():
    for name, model, data, options, start in jobs():
        from_start = partial(ours, model, data, options, start)
        if not any(RATE.fullmatch(left) for left, _ in lines_of(model)):
            yield f"{name}, from a start", "least_squares", 4, from_start, by_numpy(model, data, options, start), check
            continue
        odeint = by_odeint(model, data, options, start)
        yield f"{name}, from a start", "odeint", 20, from_start, odeint, check
        if name != "SEIR":  # It has a response that is no state.
            yield f"{name}, from a start", "CVODES", 20, from_start, by_cvodes(model, data, options, start), check
        yield f"{name}, no start", "odeint, from a start", 0.2, partial(ours, model, data, options), odeint, check

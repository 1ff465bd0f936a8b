"""Rates with corners and poles, against SciPy's integrator."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize

import piazzi as pz
from piazzi.kernels import rates
from piazzi.kernels.integrator import integrate as run
from piazzi.model.systems.evaluator import SystemEvaluator

T = np.linspace(0, 20, 30)
SPILL = {"q": 1, "a": 0.05, "b": 0.5, "c": 6}
KINKED = [
    ("q - a*y - b*max(y - c, 0)", 0, SPILL),
    ("q - a*y - b*max(y - c, 0)^1.5", 0, SPILL),
    ("q - a*y - b*sqrt(max(y - c, 0))", 0, SPILL),
    ("min(r*y, s) - d*y", 0.1, {"r": 0.8, "s": 1, "d": 0.2}),
    ("g - c*y*abs(y)", -5, {"g": 1, "c": 0.05}),
    ("g*max(sin(t) - y, 0) - d*y", 0, {"g": 3, "d": 0.1}),
]


def solved(rate, first, values):
    code, names = compile(rate.replace("^", "**"), "rate", "eval"), {"sqrt": np.sqrt, "sin": np.sin, **values}
    return integrate.solve_ivp(
        lambda t, y: [eval(code, names, {"t": t, "y": y[0]})], (0, 20), [first], "LSODA", T, rtol=1e-13, atol=1e-13
    ).y[0]


@pytest.mark.parametrize(("rate", "first", "truth"), KINKED)
def test_a_corner_in_a_state_keeps_estimates_and_errors(rate, first, truth):
    y = np.random.default_rng(0).normal(solved(rate, first, truth), 0.02)
    fit = pz.fit(f"dy/dt = {rate}; y(0) = {first}", {"t": T, "y": y})
    best = optimize.least_squares(
        lambda p: solved(rate, first, dict(zip(truth, p, strict=True))) - y,
        [*truth.values()], "3-point", x_scale="jac", xtol=1e-8, ftol=1e-12, diff_step=1e-5,
    )  # fmt: skip
    errors = np.sqrt(2 * best.cost / (30 - len(truth)) * np.linalg.inv(best.jac.T @ best.jac).diagonal())
    assert fit.fitted == approx(solved(rate, first, fit.params), abs=2e-7)
    assert [fit.params[name] for name in truth] == approx(best.x, rel=1e-5)
    assert [fit.stderr[name] for name in truth] == approx(errors, rel=1e-4)


@pytest.mark.parametrize(
    ("kinked", "plain"),
    [
        ("du/dt = -t; u(0) = 0; dy/dt = k*abs(u)", "du/dt = -t; u(0) = 0; dy/dt = -k*u"),
        ("du/dt = t; u(0) = 0; dy/dt = k*max(u, 0)", "du/dt = t; u(0) = 0; dy/dt = k*u"),
        ("du/dt = -1e5*max(u, 0); u(0) = 1; dy/dt = u + k*t^2", "du/dt = -1e5*u; u(0) = 1; dy/dt = u + k*t^2"),
        ("du/dt = 1e4*max(2 - u, 0); u(0) = 1; dy/dt = k*u*t^2", "du/dt = 1e4*(2 - u); u(0) = 1; dy/dt = k*u*t^2"),
    ],
)
def test_a_state_may_rest_on_a_corner(kinked, plain):
    data = {"t": T, "y": np.random.default_rng(3).normal(0.01 * T**3, 0.1)}
    fit, expected = pz.fit(kinked, data), pz.fit(plain, data)
    assert fit.params == approx(expected.params, rel=1e-6) and fit.stderr == approx(expected.stderr, rel=1e-6)


def test_a_corner_may_be_switched_off_by_a_bound():
    y = np.random.default_rng(1).normal(solved(KINKED[0][0], 0, SPILL | {"b": -0.02}), 0.02)
    data, model = {"t": T, "y": y}, f"dy/dt = {KINKED[0][0]}; y(0) = 0"
    fit = pz.fit(model, data, fixed={"c": 6}, bounds={"b": (0, None)})
    assert fit.params["b"] == 0 and fit.rss == approx(pz.fit("y = q/a*(1 - exp(-a*t))", data).rss, rel=1e-6)


def test_hopeless_points_share_one_allowance_of_steps(monkeypatch):
    supplies, supply = [], SystemEvaluator.supply
    monkeypatch.setattr(SystemEvaluator, "supply", lambda *args: supplies.append(supply(*args)) or supplies[-1])
    pz.fit("dy/dt = w*v; dv/dt = -w*y; y(0) = 1; v(0) = 0", {"t": T, "y": np.cos(T)}, start={"w": 1})
    program, steps = supplies[-1].supplier[1], 0
    for _ in range(100):
        run(program, np.array([1e6]))
        assert program.machine.control[rates.FAILURE] == rates.TOO_MANY_STEPS
        steps += program.machine.control[rates.STEPS]
    assert 200_000 < steps < 1_000_000


@pytest.mark.parametrize("half", [1e-5, 1e-7, 1e-9, 1e-12])
@pytest.mark.parametrize("inflow", [0, 0.5])
def test_a_narrow_pole_is_not_stepped_over(half, inflow):
    level = np.maximum(5 - 0.5 * T, 0)
    data = {"t": T, "h": np.random.default_rng(2).normal(level, 0.02)}
    fit = pz.fit("dh/dt = q - v*h/(K + h)", data, fixed={"q": inflow, "K": half})
    closed = pz.fit(f"h = max(h_0 - (v - {inflow})*t, 0)", data)
    assert fit.fitted == approx(closed.fitted, abs=20 * half + 1e-6)
    assert fit.stderr["v"] == approx(closed.stderr["v"], rel=1e-3)


def test_a_pole_that_the_data_would_close_is_named():
    data = {"t": T, "h": np.random.default_rng(1).normal(np.maximum(5 - 0.5 * T, 0), 0.02)}
    with pytest.raises(pz.FitError, match="'K' runs to 0"):
        pz.fit("dh/dt = 0.5 - v*h/(K + h)", data)

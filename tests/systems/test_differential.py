"""Differential equations, against closed forms and SciPy's integrators."""

import datetime as dt

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, linalg, optimize
from support import codes

import piazzi as pz

T = np.linspace(0, 10, 41)
NEW = {"t": [0.3, 2.2, 7.7]}
DECAY = "dy/dt = -k*y"


def noisy(values, size=0.02, seed=0):
    return values + np.random.default_rng(seed).normal(0, size, np.shape(values))


def assert_same_fit(system, closed, new=NEW):
    for name, value in closed.params.items():
        assert system.params[name] == approx(value, rel=1e-7, abs=1e-6 * closed.stderr[name])
        assert system.stderr[name] == approx(closed.stderr[name], rel=1e-6)
    assert system.rss == approx(closed.rss, rel=1e-7) and codes(system) == codes(closed)
    for kind in ("confidence", "prediction"):
        assert np.array(system.interval(new, kind)) == approx(np.array(closed.interval(new, kind)), rel=1e-6, abs=1e-9)


CLOSED = {
    "decay": (DECAY, "y = y_0*exp(-k*t)", {"y_0": 3, "k": 0.4}),
    "logistic": ("dy/dt = r*y*(1 - y/K)", "y = K/(1 + (K/y_0 - 1)*exp(-r*t))", {"K": 4, "y_0": 0.2, "r": 1}),
    "hidden": (
        "dg/dt = -2*g; dy/dt = 2*g - k*y; y(0) = 0",
        "y = g_0*2/(2 - k)*(exp(-k*t) - exp(-2*t))",
        {"g_0": 3, "k": 0.3},
    ),
    "forced": ("dy/dt = a*cos(w*t); y(0) = c", "y = c + a/w*sin(w*t)", {"c": 1, "a": 2, "w": 1.3}),
    "oscillator": (
        "dy/dt = v; dv/dt = -w^2*y",
        "y = y_0*cos(w*t) + v_0/w*sin(w*t)",
        {"y_0": 1, "w": 2, "v_0": -1},
    ),
    "a step in time": (
        "dy/dt = where(t < 4.1, r, 0) - k*y; y(0) = 0",
        "y = r/k*(1 - exp(-k*min(t, 4.1)))*exp(-k*max(t - 4.1, 0))",
        {"r": 2, "k": 0.5},
    ),
    "a brief pulse": (
        "dy/dt = r*(3.1 < t < 3.101) - k*y; y(0) = 0",
        "y = (t > 3.1)*r/k*(1 - exp(-k*0.001))*exp(-k*(t - 3.101))",
        {"r": 2000, "k": 0.5},
    ),
    "a tank that drains": ("dy/dt = -a*sqrt(y)", "y = max(sqrt(y_0) - a*t/2, 0)^2", {"y_0": 4, "a": 0.49}),
    "a later start": ("dy/dt = -k*y; y(5) = a", "y = a*exp(-k*(t - 5))", {"a": 1, "k": 0.2}),
    "an output": ("dm/dt = -k*m; m(0) = 5; y = b + m/V", "y = b + 5*exp(-k*t)/V", {"b": 1, "k": 0.5, "V": 2}),
    "stiff": (
        "dy/dt = 1e7*(u - y); du/dt = -k*u; y(0) = a; u(0) = a",
        "y = a*(1e7*exp(-k*t) - k*exp(-1e7*t))/(1e7 - k)",
        {"a": 3, "k": 0.4},
    ),
}


def drawn(formula, truth, t=T, seed=0):
    return {"t": t, "y": noisy(pz.fit(formula, {"t": t, "y": t}, fixed=truth).fitted, seed=seed)}


@pytest.mark.parametrize("case", CLOSED)
def test_a_system_agrees_with_its_closed_form(case):
    system, formula, truth = CLOSED[case]
    data = drawn(formula, truth)
    fit, closed = pz.fit(system, data), pz.fit(formula, data, start=truth)
    if case == "a tank that drains":  # The closed form's kink widens its bands.
        assert fit.params == approx(closed.params, rel=1e-6) and fit.stderr == approx(closed.stderr, rel=1e-5)
    else:
        assert_same_fit(fit, closed)


@pytest.mark.parametrize(
    ("system", "formula", "truth"),
    [
        (
            "dy/dt = where(t > d, r, 0) - k*y; y(0) = 0",
            "y = r/k*(1 - exp(-k*max(t - d, 0)))",
            {"r": 2, "k": 0.5, "d": 2.1},
        ),
        (
            "dy/dt = where(y < c, r, s); y(0) = 0",
            "y = r*min(t, c/r) + s*max(t - c/r, 0)",
            {"r": 1, "c": 4.1, "s": 0.2},
        ),
    ],
)
def test_the_moment_of_a_switch_has_exact_sensitivities(system, formula, truth):
    data = drawn(formula, truth)
    fit, closed = pz.fit(system, data), pz.fit(formula, data, start=truth)
    assert fit.params == approx(closed.params, rel=1e-6) and fit.stderr == approx(closed.stderr, rel=1e-6)


def test_a_square_wave_is_not_stepped_over():
    t = np.linspace(0, 100, 12)
    fit = pz.fit("dy/dt = a*(sin(2*pi*t) > 0); y(0) = 0", {"t": t, "y": t}, fixed={"a": 1})
    assert fit.fitted == approx(np.floor(t) / 2 + np.minimum(t % 1, 0.5), abs=1e-6)


def test_many_parameters_have_the_errors_of_the_matrix_exponential():
    names, rates = "ABCDEF", np.array([2, 0.3, 1.2, 0.2, 0.8, 0.15, 0.5, 0.1, 0.4, 0.05])
    flows = "; ".join(f"r{i} = f{i}*{names[i]} - b{i}*{names[i + 1]}" for i in range(5))
    lines = "; ".join(f"d{n}/dt = {f'r{i - 1}' if i else 0} - {f'r{i}' if i < 5 else 0}" for i, n in enumerate(names))

    def curves(values):
        matrix = np.diag(values[:10:2], -1) + np.diag(values[1:10:2], 1)
        matrix -= np.diag(matrix.sum(axis=0))
        return np.array([linalg.expm(matrix * t)[:, 0] * values[10] for t in T]).T

    readings = noisy(curves(np.append(rates, 3)), 0.003)
    model = f"{flows}; {lines}; " + "; ".join(f"{n}(0) = 0" for n in names[1:])
    fit = pz.fit(model, {"t": T, **dict(zip(names, readings, strict=True))}, sigma=0.003)
    oracle = optimize.least_squares(
        lambda values: (curves(values) - readings).ravel() / 0.003,
        np.append(rates, 3),
        "3-point",
        xtol=1e-14,
        ftol=1e-14,
    )
    assert list(fit.params.values()) == approx(oracle.x, rel=1e-6)
    assert list(fit.stderr.values()) == approx(np.sqrt(np.linalg.inv(oracle.jac.T @ oracle.jac).diagonal()), rel=1e-6)


def test_stiff_chemistry_has_seven_digits():
    def rates(t, y):
        fast = 1e4 * y[1] * y[2] - 0.04 * y[0]
        return [fast, -fast - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2]

    t = np.geomspace(1e-5, 1e5, 21)
    exact = integrate.solve_ivp(rates, (0, 1e5), [1, 0, 0], "Radau", t, rtol=1e-11, atol=1e-18).y
    model = "f = c*B*C - a*A; dA/dt = f; dB/dt = -f - b*B^2; dC/dt = b*B^2; A(0) = 1; B(0) = 0; C(0) = 0"
    fit = pz.fit(model, {"t": t, "B": exact[1]}, fixed={"a": 0.04, "b": 3e7, "c": 1e4})
    found = fit.simulate({"t": t})
    assert approx(exact, rel=1e-7, abs=1e-14) == found.select("A", "B", "C").to_numpy().T


def test_an_input_is_held_from_each_row_to_the_next_whichever_rows_are_fitted():
    rng = np.random.default_rng(1)
    t, u = np.sort(rng.uniform(0, 20, 60)), rng.integers(0, 3, 60).astype(float)

    def response(gain, tau, start):
        y = [start]
        for step, level in zip(np.diff(t), u, strict=False):
            y.append(gain * level + (y[-1] - gain * level) * np.exp(-step / tau))
        return np.array(y)

    y = noisy(response(2, 1.5, 1))
    y[::4] = np.nan
    seen, order = ~np.isnan(y), rng.permutation(60)
    oracle = optimize.least_squares(lambda p: (response(*p) - y)[seen], [2, 1.5, 1], "3-point", xtol=1e-14, ftol=1e-14)
    fit = pz.fit("dy/dt = (gain*u - y)/tau", {"t": t[order], "u": u[order], "y": y[order]})
    assert list(fit.params.values()) == approx(oracle.x, rel=1e-7)
    assert fit.predict({"t": t, "u": u}) == approx(response(*oracle.x), rel=1e-7)


def test_an_input_is_held_backwards_too():
    data = {"t": [0, 1, 2, 3, 4], "u": [1, 2, 3, 4, 5], "y": [0, 0, 0, 0, 0]}
    assert pz.fit("dy/dt = a*u; y(2.5) = 0", data, fixed={"a": 1}).fitted == approx([-4.5, -3.5, -1.5, 1.5, 5.5])


def test_times_may_repeat_and_be_dates():
    days = np.repeat(np.arange(12.0), 2)[::-1]
    y = noisy(3 * np.exp(-0.3 * days))
    dates = [dt.date(2024, 2, 20) + dt.timedelta(days=day) for day in days]
    closed = pz.fit("y = y_0*exp(-k*t)", {"t": days, "y": y})
    assert pz.fit("dy/dday = -k*y", {"day": dates, "y": y}).params == approx(closed.params, rel=1e-7)


def experiments():
    dose, t = np.repeat([1.0, 2, 4], 12), np.tile(np.linspace(1, 8, 12), 3) + np.repeat([0, 1, 2], 12)
    return {"run": np.repeat(list("abc"), 12), "dose": dose, "t": t, "y": noisy(dose * np.exp(-0.3 * t), 0.01)}


def test_each_group_is_an_experiment_that_starts_at_its_own_first_time():
    data = experiments() | {"first": np.repeat([1.0, 2, 3], 12)}
    new = {"run": ["c", "a"], "t": [4, 4], "first": [3, 1]}
    closed = "y = y_0*exp(-k*(t - first))"
    assert_same_fit(*(pz.fit(model, data, by="run", shared=["k"]) for model in (DECAY, closed)), new)
    with pytest.raises(pz.DataError, match="begin at different times"):
        pz.fit(DECAY, data, by="run", shared=["k", "y_0"])
    many, expected = (pz.fit_many(model, data, by="run") for model in (DECAY, closed))
    assert many.params["y_0"] == approx(expected.params["y_0"], rel=1e-7)
    assert many.group("b").predict({"t": [4]}) == approx(expected.group("b").predict({"t": [4], "first": [2]}))


def test_a_column_that_is_constant_in_each_experiment_may_set_an_initial_value():
    model, data = "dy/dt = -k*y; y(0) = f*dose", experiments()
    fit, closed = pz.fit(model, data, by="run", shared=["k", "f"]), pz.fit("y = f*dose*exp(-k*t)", data)
    assert_same_fit(fit, closed, {"run": ["a", "a"], "dose": [1.5, 3], "t": [2, 2]})
    with pytest.raises(pz.DataError, match=r"'dose', which is not constant.*`by`"):
        pz.fit(model, data)


def test_experiments_that_were_not_parted_are_not_taken_for_an_input():
    data = {"t": np.tile(T, 2), "heat": np.repeat([1.0, 2], len(T)), "y": np.exp(-np.r_[T, 2 * T])}
    with pytest.raises(pz.DataError, match=r"'heat' has several values.*`by`"):
        pz.fit("dy/dt = -k*heat*y", data)


def test_a_state_that_nothing_shows_is_undetermined_and_the_rest_stand():
    data = drawn("y = y_0*exp(-k*t)", {"y_0": 3, "k": 0.4})
    fit, plain = pz.fit("dy/dt = -k*y; dR/dt = k*y", data), pz.fit(DECAY, data)
    assert codes(fit) == ["unidentifiable"] and np.isnan(fit.params["R_0"])
    assert fit.params["k"] == approx(plain.params["k"], rel=1e-7)
    assert np.isnan(fit.simulate(NEW)["R"].to_numpy()).all()
    twins = pz.fit("dy/dt = -(a + b)*y", data)
    assert np.isnan([twins.params["a"], twins.params["b"]]).all() and twins.params["y_0"] == approx(plain.params["y_0"])


def test_exact_data_has_no_finding():
    fit = pz.fit("dy/dt = r*y*(1 - y/K)", {"t": T, "y": 4 / (1 + 19 * np.exp(-T))})
    assert fit.params == approx({"r": 1, "K": 4, "y_0": 0.2}, rel=1e-7) and codes(fit) == []


@pytest.mark.parametrize(
    "options",
    [{"loss": "huber"}, {"loss": "absolute"}, {"family": "student"}, {"family": "poisson"}, {"family": "gamma"},
     {"prior": {"k": (0.3, 0.01)}}, {"bounds": {"k": (0.25, 0.35)}}, {"weights": "1/(1 + t)"}],
)  # fmt: skip
def test_every_option_applies(options):
    data = {"t": T, "y": np.random.default_rng(3).poisson(900 * np.exp(-0.4 * T))}
    fit, closed = pz.fit(DECAY, data, **options), pz.fit("y = y_0*exp(-k*t)", data, **options)
    assert fit.params == approx(closed.params, rel=1e-6) and fit.stderr == approx(closed.stderr, rel=1e-4, nan_ok=True)


def test_inference_agrees_with_the_closed_form():
    data = drawn("y = y_0*exp(-k*t)", {"y_0": 3, "k": 0.4})
    fit, closed = pz.fit(DECAY, data), pz.fit("y = y_0*exp(-k*t)", data)
    for method in ("profile", "bootstrap"):
        ours, theirs = (each.confint(method=method, resamples=100) for each in (fit, closed))
        assert ours["k"] == approx(theirs["k"], rel=1e-4)
    for ours, theirs in (fit.derive("log(2)/k"), closed.derive("log(2)/k")), (fit.invert(1.0), closed.invert(1.0)):
        assert [ours.value, ours.stderr, ours.low] == approx([theirs.value, theirs.stderr, theirs.low], rel=1e-6)
    assert fit.diagnostics().to_numpy() == approx(closed.diagnostics().to_numpy(), rel=1e-5, abs=1e-7)
    table = pz.compare(fit, pz.fit("dy/dt = c - k*y", data))
    expected = pz.compare(closed, pz.fit("y = c + y_0*exp(-k*t)", data))
    assert table["aic"].to_list() == approx(expected["aic"].to_list())
    assert table["p_value"][1] == approx(expected["p_value"][1], rel=1e-5)


def test_a_left_side_may_transform_a_state():
    data = {"t": T, "y": 3 * np.exp(noisy(-1.5 * T))}
    fit, closed = pz.fit("dy/dt = -k*y; log(y) = log(y)", data), pz.fit("log(y) = log(y_0) - k*t", data)
    assert_same_fit(fit, closed)


def test_a_solution_that_blows_up_says_where():
    with pytest.raises(pz.FitError, match=r"blows up.*t = 1\b.*dy/dt"):
        pz.fit("dy/dt = y^2; y(0) = 1; z = a*y", {"t": T, "z": T})
    fit = pz.fit("dy/dt = k*y^2; y(0) = 1", {"t": T / 20, "y": 1 / (1 - T / 20)})
    with pytest.raises(pz.FitError, match="blows up"):
        fit.predict({"t": [2]})


def test_an_endless_switch_is_refused():
    with pytest.raises(pz.FitError, match="back and forth"):
        pz.fit("dy/dt = -sign(y); y(0) = 1; z = a*y", {"t": T, "z": T})


@pytest.mark.parametrize("seed", range(3))
def test_rates_that_can_trade_places_are_reported_in_order_with_their_rival(seed):
    model, data = (
        "dg/dt = -ka*g; dy/dt = ka*g - ke*y; y(0) = 0",
        {"t": T, "y": noisy(np.exp(-0.3 * T) - np.exp(-2 * T))},
    )
    fit = pz.fit(model, data, seed=seed)
    assert [fit.params["ka"], fit.params["ke"]] == approx([2, 0.3], rel=0.1) and codes(fit) == ["rival_optimum"]
    chosen = pz.fit(model, data, start={"ka": 0.25, "ke": 2.5, "g_0": 5})
    assert chosen.params["ka"] == approx(fit.params["ke"], rel=1e-6)

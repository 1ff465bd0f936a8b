"""Functions that cannot be traced: how often and where they are called, and the shortcuts taken with their slopes."""

import io
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special
from scipy.integrate import odeint

import piazzi as pz
from piazzi.solve.search import multistart

X = np.linspace(0.1, 10, 200)
NOISE = np.random.default_rng(1).normal(0, 0.03, 200)


def called(function, log=None):
    """The function as one that cannot be traced, which logs its parameters."""

    def opaque(x, *values):
        values = [float(value) for value in values]
        if log is not None:
            log.append(values)
        return function(x, *values)

    return opaque


def decay(x, a, k, c):
    return a * np.exp(-float(k) * x) + c


def logistic_growth(x, r, top, first):
    return odeint(lambda y, _: r * y * (1 - y / top), first, x)[:, 0]


Y = decay(X, 3, 0.5, 1) + NOISE
START = {"a": 2.7, "k": 0.55, "c": 0.9}


@pytest.mark.parametrize(
    ("function", "truth"),
    [
        (decay, [3, 0.5, 1]),
        (lambda x, a, k, t, c: a * special.gammainc(k, x / t) + c, [3, 2.5, 1.5, 1]),
        (lambda x, a, m, s, c: a * np.exp(-(((x - m) / s) ** 2)) + c, [3, 5, 1.2, 0]),
        (logistic_growth, [1, 4, 0.3]),
    ],
)
def test_a_good_start_takes_no_more_calls_than_in_scipy(function, truth):
    y, start, ours, theirs = function(X, *truth) + NOISE, [0.9 * value + 0.02 for value in truth], [], []
    values, covariance = pz.curve_fit(called(function, ours), X, y, start)
    expected, exact = optimize.curve_fit(called(function, theirs), X, y, start)
    assert len(ours) <= len(theirs)
    assert np.all(np.abs(values - expected) < 1e-3 * np.sqrt(exact.diagonal()))
    assert covariance.diagonal() == approx(exact.diagonal(), rel=1e-3)


@pytest.mark.parametrize(
    ("function", "truth", "start"),
    [
        # At these starts c seems to be an offset, a an amplitude, and the ceiling absent.
        (lambda x, a, k, c: a * (np.exp(-k * x) + c), [3, 0.5, 0.4], [1, 0.6, 0.5]),
        (lambda x, a, k: np.minimum(a * np.exp(-k * x), 2.5), [3, 0.5], [2.4, 0.45]),
        (lambda x, a, k, c: a * np.exp(-k * x) + c + np.maximum(c - 1, 0) * x, [3, 0.5, 1.2], [2.7, 0.6, 0.9]),
        # Steps in proportion to these parameters would be far too long, or too short.
        (lambda x, a, m, s: a * np.exp(-(((x + 1e5 - m) / s) ** 2)), [3, 1e5 + 5, 1], [2.7, 1e5 + 5.1, 1.1]),
        (lambda x, a, k, c: a * np.exp(-k * x) + c, [3, 0.5, 1e6], [2.7, 0.6, 1e6]),
        (lambda x, a, m, s: a * np.exp(-(((x - 5 - m) / s) ** 2)), [3, 0.01, 1], [2.7, 1e-12, 1.1]),
        (lambda x, a, k, b, q: a * np.exp(-k * x) + b * np.exp(-q * x), [30, 0.5, 20, 0.8], [29, 0.49, 21, 0.82]),
    ],
)
@pytest.mark.parametrize("sigma", [None, np.exp(-X)])
def test_shortcuts_never_show_in_the_result(function, truth, start, sigma):
    y = function(X, *truth) + NOISE * (1 if sigma is None else sigma)
    values, covariance = pz.curve_fit(called(function), X, y, start, sigma)
    expected, exact = pz.curve_fit(function, X, y, start, sigma)
    assert np.all(np.abs(values - expected) < 1e-4 * np.sqrt(exact.diagonal()))
    assert covariance.diagonal() == approx(exact.diagonal(), rel=1e-4)


@pytest.mark.parametrize("origin", [1e9, 1.7e9, 1e11])
def test_a_peak_at_epoch_seconds(origin):
    def peak(x, a, m, s, c):
        return a * np.exp(-(((x - float(m)) / s) ** 2)) + c

    data, start = {"x": X + origin, "y": peak(X, 3, 5, 1, 0.1) + NOISE}, {"a": 3, "m": origin + 5.2, "s": 1.2, "c": 0}
    fit, formula = (pz.fit(model, data, start=start) for model in (peak, "y = a*exp(-((x - m)/s)^2) + c"))
    assert fit.params["m"] - origin == approx(formula.params["m"] - origin, abs=1e-4)
    assert fit.stderr == approx(formula.stderr, rel=1e-3) and fit.findings == formula.findings


@pytest.mark.parametrize("b", [0.1, 1.1, 10])
def test_a_redundancy_is_seen_at_a_bound(b):
    def model(x, a, k, b, c):
        return decay(x, a, k / b, c)

    start, bounds = {"a": 3, "k": b / 2, "b": b, "c": 1}, {"k": (0.01, 10), "b": (0.1, 10)}
    fit = pz.fit(model, {"x": X, "y": Y}, start=start, bounds=bounds)
    assert [(finding.code, finding.names) for finding in fit.findings] == [("unidentifiable", ("k", "b"))]
    assert fit.dof == len(X) - 3


@pytest.mark.parametrize(
    ("function", "truth", "start"),
    [
        (lambda x, a, k, b, q, c: a * np.exp(-k * x) + b * np.exp(-q * x) + c, [3, 0.5, 2, 1.2, 1], start)
        for start in ([1, 0.3, 1, 2, 0], [1, 0.1, 1, 5, 0], [1, 2, 1, 0.3, 0], [1, 0.4, 5, 1, 0], [5, 5, 1, 0.1, 0])
    ]
    + [
        (lambda x, c, a, b, k, q: a * np.exp(-k * x) + b * np.exp(-q * x) + c, [1, 3, 2, 0.5, 1.2], [0, 1, 1, 0.3, 2]),
        (
            lambda x, a, s, m, b, t, n: a * np.exp(-(((x - m) / s) ** 2)) + b * np.exp(-(((x - n) / t) ** 2)),
            [3, 0.5, 3, 1, 0.8, 7],
            [1, 0.9, 3.1, 2, 0.6, 6.9],
        ),
    ],
)
def test_components_follow_the_order_of_the_start(function, truth, start):
    y = function(X, *truth) + NOISE / 15
    assert pz.curve_fit(called(function), X, y, start)[0] == approx(pz.curve_fit(function, X, y, start)[0], rel=1e-5)


def test_a_large_fit_agrees_with_its_formula():
    x = np.linspace(0, 10, 150_000)
    data = {"x": x, "y": decay(x, 3, 0.5, 1) + np.random.default_rng(0).normal(0, 0.1, len(x))}
    fit, formula = (pz.fit(model, data, start=START) for model in (decay, "y = a*exp(-k*x) + c"))
    assert fit.params == approx(formula.params, rel=1e-8)
    assert fit.stderr == approx(formula.stderr, rel=1e-5)
    assert fit.findings == formula.findings


def test_no_value_outside_the_bounds_is_tried():
    log, bounds = [], {"a": (0, 2.99), "k": (0.5, 5), "c": (0.9999999, 1.0000001)}

    def model(x, a, k, c):
        log.append([float(a), k, c])
        return decay(x, a, k, c)

    data, options = {"x": X, "y": Y}, {"start": {"a": 2.99, "k": 0.6, "c": 1}, "bounds": bounds}
    assert pz.fit(model, data, **options).params == approx(pz.fit("y = a*exp(-k*x) + c", data, **options).params)
    low, high = np.transpose([*bounds.values()])
    assert np.all((low <= log) & (log <= high))


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt(), SystemExit(3), StopIteration()])
def test_an_exception_in_a_descent_reaches_the_caller(error):
    log = []

    def failing(x, a, k, c):
        if len(log) == 6:
            raise error
        return decay(x, a, k, c)

    with pytest.raises(type(error)) as raised:
        pz.curve_fit(called(failing, log), X, Y, [*START.values()])
    assert raised.value is error and len(log) == 6 + isinstance(error, KeyError)  # That is tried once more.
    assert pz.fit(decay, {"x": X, "y": Y}, start=START).params["k"] == approx(0.5, rel=0.02)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Needs a timer that sends a signal.")
def test_ctrl_c_is_never_lost():
    """Many of these arrive in the kernel, and are raised at the very start of the call back to Python."""
    x, sent = np.tile(X, 100), []

    def interrupt(*_):
        sent.append(True)
        raise KeyboardInterrupt

    def fit():
        pz.curve_fit(decay, x, np.tile(Y, 100), [*START.values()])

    fit()
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for delay in np.linspace(2e-4, 4e-3, 60):
            sent.clear()
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while not sent:
                    fit()
    finally:
        signal.signal(signal.SIGALRM, before)


def test_fits_may_nest_and_run_in_threads():
    def fit(function, scale=1):
        return pz.curve_fit(called(function), X, scale * Y, [2.7 * scale, 0.55, 0.9 * scale])[0] / [scale, 1, scale]

    def nesting(x, a, k, c):
        fit(decay, 2)
        return decay(x, a, k, c)

    expected = fit(decay)
    assert fit(nesting).tolist() == expected.tolist()
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(fit, [decay] * 40, range(1, 41)):
            assert values == approx(expected, rel=1e-7)


def test_a_function_that_becomes_traceable_is_traced(tmp_path):
    convert = float

    def model(x, a, k, c):
        return a * np.exp(-convert(k) * x) + c

    with pytest.raises(pz.PiazziError):
        pz.fit(model, {"x": X, "y": Y}, start=START).save(tmp_path / "fit.json")
    convert = abs
    pz.fit(model, {"x": X, "y": Y}, start=START).save(tmp_path / "fit.json")
    assert pz.load(tmp_path / "fit.json").params["k"] == approx(0.5, rel=0.02)


def test_a_fit_learns_how_its_rows_depend_on_each_other_when_asked():
    y = logistic_growth(X, 1, 4, 0.3) + NOISE
    fit = pz.fit(logistic_growth, {"x": X, "y": y}, start={"r": 0.9, "top": 4.2, "first": 0.3})
    assert fit.is_sequential and not pz.fit(decay, {"x": X, "y": Y}, start=START).is_sequential
    assert fit.predict(X[50:52]) == approx(logistic_growth(X, **fit.params)[50:52])


def chain(x, first, second, dose):
    return odeint(lambda y, _: [-first * y[0], first * y[0] - second * y[1]], [dose, 0], x)[:, 1]


@pytest.mark.parametrize(("function", "truth"), [(logistic_growth, [1, 4, 0.3]), (chain, [1.5, 0.3, 5])])
@pytest.mark.parametrize("seed", range(2))
def test_an_integrator_is_spared_absurd_values_where_moderate_ones_serve(function, truth, seed):
    def guarded(x, a, b, c):
        log.append([float(a), b, c])
        return function(x, a, b, c)

    x, log = X[::8], []
    y = function(x, *truth) + NOISE[::8]
    best = function(x, *optimize.curve_fit(function, x, y, truth)[0]) - y
    assert pz.fit(guarded, {"x": x, "y": y}, seed=seed).rss == approx(best @ best, rel=1e-5)
    assert np.min(log) > 1e-6 and np.max(log) < 1e5


def test_a_search_goes_on_to_extremes_where_it_must():
    y = decay(X, 3, -0.2, 1) + NOISE
    assert pz.fit(decay, {"x": X, "y": y}).params == approx(pz.fit("y = a*exp(-k*x) + c", {"x": X, "y": y}).params)


@pytest.mark.parametrize(
    ("function", "bounds", "linear"),
    [
        (lambda x, a, k, b, c: a * np.exp(-k * x) + b * x + c, {}, ("a", "b", "c")),
        (lambda x, a, k, b, c: a * (1 + b * x) * np.exp(-k * x) + abs(c), {}, ("a",)),
        (lambda x, a, k, b, c: np.sqrt(a) ** 2 * np.exp(-k * x) + b * x**c, {"a": (0, None)}, ("a", "b")),
    ],
)
def test_linear_parameters_are_found_by_trial(monkeypatch, function, bounds, linear):
    found, find = [], multistart.affine_parameters
    monkeypatch.setattr(multistart, "affine_parameters", lambda *given: found.append(find(*given)) or found[-1])
    y = function(X, 3, 0.9, 0.3, 1.2) + NOISE
    fit = pz.fit(lambda x, a, k, b, c: function(x, float(a), k, b, c), {"x": X, "y": y}, bounds=bounds)
    assert found[0] == linear
    assert fit.rss == approx(pz.fit(function, {"x": X, "y": y}, bounds=bounds).rss)


def test_a_search_counts_its_calls_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr("piazzi.progress.PATIENCE", 0)
    pz.fit(decay, {"x": X, "y": Y})
    assert "\rSearching, calls of the function: 1" in terminal.getvalue()
    assert "rounds" not in terminal.getvalue() and terminal.getvalue().endswith(" \r")

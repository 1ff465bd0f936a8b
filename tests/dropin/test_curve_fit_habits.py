"""What programs written for SciPy's `curve_fit` rely on. SciPy is the oracle."""

import functools
import inspect
import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import piazzi as pz
from piazzi.model.side_effects import keeps_arguments

X = np.linspace(0.5, 5, 12)
Y = 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.02, 12)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14}


def decay(x, a, k):
    return a * np.exp(-k * x)


def assert_as_scipy(*arguments, **options):
    ours, theirs = (fit(*arguments, **options, **TIGHT) for fit in (pz.curve_fit, optimize.curve_fit))
    assert_allclose(ours[0], theirs[0], rtol=1e-6)
    assert_allclose(ours[1], theirs[1], rtol=1e-4)


SHUFFLED = pd.Series(X, index=np.arange(12)[::-1] + 100)


@pytest.mark.parametrize("start", [None, [1, 1]])
@pytest.mark.parametrize(
    ("x", "f"),
    [
        (SHUFFLED, decay),
        (SHUFFLED, lambda x, a, k: decay(x / x.std(), a, k)),
        (SHUFFLED, lambda x, a, k: decay(x - x.iloc[0] + x[100], a, k)),
        (SHUFFLED, lambda x, a, k: decay(x.values, a, k)),
        (SHUFFLED, lambda x, a, k: decay(x + SHUFFLED, a, k)),
        (pl.Series(X), lambda x, a, k: decay(x.to_numpy() / x.std(), a, k)),
        (pd.Series(pd.to_timedelta(X, "s")), lambda x, a, k: decay(x.dt.total_seconds(), a, k)),
        (pd.Series(X).astype(str), lambda x, a, k: decay(x.str.strip().astype(float), a, k)),
        (X.reshape(3, 4).tolist(), lambda x, a, k: decay(x.ravel(), a, k)),
    ],
)
def test_the_function_gets_xdata_as_scipy_passes_it(x, f, start):
    assert_as_scipy(f, x, Y, start)


def test_a_series_is_searched_and_loses_its_missing_points():
    x = pd.Series(np.linspace(400, 700, 80))
    y = 5 * np.exp(-(((x - 610) / 9) ** 2))
    y[3] = np.nan
    found = pz.curve_fit(lambda x, a, m, w: a * np.exp(-(((x.values - m) / w) ** 2)), x, y, nan_policy="omit")[0]
    assert_allclose(np.abs(found), [5, 610, 9], rtol=1e-6)


@pytest.mark.parametrize("x", [X, None])
def test_one_value_of_ydata_stands_for_all(x):
    assert_as_scipy(lambda _, a, k: decay(X, a, k) - Y, x, 0, [1, 1])
    assert_as_scipy(lambda _, a, k: decay(X, a, k) - Y, x, [0.1], sigma=2.0, bounds=(0, 9))


def test_points_with_nan_are_left_out_of_a_block_of_any_shape():
    def f(x, a, k):
        return decay(x[0, 0] + x[1, 2], a, k)

    block, y = np.tile(X / 2, (2, 3, 1)), Y.copy()
    block[1, 1, 4], y[7] = np.nan, np.nan
    kept = np.delete(np.arange(12), [4, 7])
    expected = optimize.curve_fit(f, block[..., kept], y[kept], sigma=X[kept], **TIGHT)
    for ours, theirs in zip(pz.curve_fit(f, block, y, sigma=X, nan_policy="omit"), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)
    with pytest.raises(ValueError, match="infs or NaNs"):
        pz.curve_fit(f, block, Y)


@pytest.mark.parametrize("f", [lambda x, a, k, c: decay(x, a, k) + c, lambda x, a, k, c: decay(x, a, float(k)) + c])
@pytest.mark.parametrize(
    "options", [{"bounds": (0, 9)}, {"method": "trf", "p0": [1, 1, 1]}, {"bounds": (0, 9), "sigma": np.eye(2) + 1}]
)
def test_bounded_fits_may_have_too_few_points(f, options):
    with pytest.warns(optimize.OptimizeWarning, match="Covariance"):
        popt, pcov, details, *_ = pz.curve_fit(f, X[:2], Y[:2], full_output=True, **options)
    assert_allclose(f(X[:2], *popt), Y[:2], rtol=1e-7)
    assert np.isinf(pcov).all() and details["fvec"].shape == (2,)
    assert "bounds" not in options or ((popt >= 0) & (popt <= 9)).all()


def test_a_parameter_that_too_few_points_still_determine():
    with pytest.warns(optimize.OptimizeWarning):
        popt, pcov = pz.curve_fit(
            lambda x, a, b, c: a + (b + c) * x, [0, 1], [2, 5], sigma=0.5, absolute_sigma=True, bounds=(-9, 9)
        )
    assert_allclose([popt[0], popt[1] + popt[2], pcov[0, 0]], [2, 3, 0.25])


SEEN, CACHE, LAST = [], {}, None


def logs(x, a, k):
    SEEN.append((a, k))
    return decay(x, a, k)


def prints(x, a, k):
    print(a, k)
    return decay(x, a, k)


def writes_to_a_logger(x, a, k):
    logging.getLogger("model").warning("%s", 2 * a)
    return decay(x, a, k)


def caches(x, a, k):
    if k not in CACHE:
        CACHE[k] = np.exp(-k * x)
    return a * CACHE[k]


def remembers(x, a, k):
    global LAST
    LAST = y = decay(x, a, k)
    return y


def logs_by_default(x, a, k, *, log=SEEN):
    log += []
    log.append([a, k])
    return decay(x, a, k)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Prepared:
    square = None

    def __call__(self, x, a, k):
        return self.curve(x, a, k)

    def curve(self, x, a, k):
        if self.square is None:
            self.square = x**2
        return decay(np.sqrt(self.square), a, k)


HELPER = Prepared()
KEEPERS = [
    logs, prints, writes_to_a_logger, caches, remembers, logs_by_default, decorated(logs), Prepared(), Prepared().curve,
    functools.partial(logs), lambda x, a, k: logs(x, a, k), lambda x, a, k: HELPER.curve(x, a, k),
]  # fmt: skip


@pytest.mark.parametrize("f", KEEPERS)
def test_a_function_that_keeps_its_arguments_sees_only_numbers(f, capsys, caplog):
    SEEN.clear()
    assert keeps_arguments(f)
    assert_allclose(pz.curve_fit(f, X, Y, [1, 1])[0], pz.curve_fit(decay, X, Y)[0], rtol=1e-7)
    assert np.array(SEEN).dtype == np.array([] if LAST is None else LAST).dtype == float
    assert "Symbol" not in capsys.readouterr().out + caplog.text


def test_a_function_that_counts_calls_or_builds_its_own_lists_is_still_traced():
    calls, count = [], 0

    def f(x, *p):
        nonlocal count
        count += 1
        calls.append(1)
        terms, named = [], {}
        named["k"] = p[1]
        for share in (0.5, 0.5):
            terms.append(decay(x, share * p[0], named["k"]))
        return sum(term for term in terms)

    pz.curve_fit(f, X, Y, [1, 1])
    assert count == len(calls) <= 3


@pytest.mark.parametrize("options", [{}, {"sigma": X}, {"sigma": np.eye(12) + 0.3}, {"loss": "huber", "f_scale": 0.01}])
def test_a_callback_follows_the_fit_to_its_optimum(options):
    def note(intermediate_result):
        steps.append(intermediate_result)

    steps, points = [], []
    popt = pz.curve_fit(decay, X, Y, [1, 2], method="trf", callback=note, **options)[0]
    pz.curve_fit(decay, X, Y, [1, 2], method="trf", callback=points.append, **options)
    assert len(steps) > 2 and np.array_equal(points, [step.x for step in steps])
    assert np.array_equal(steps[-1].x, popt)
    assert (np.diff([step.cost for step in steps]) <= 1e-12).all()
    ours = steps[-1]
    if "callback" in inspect.signature(optimize.least_squares).parameters:
        optimize.curve_fit(decay, X, Y, [1, 2], method="trf", callback=note, **options, **TIGHT)
        assert_allclose([ours.cost, *ours.fun], [steps[-1].cost, *steps[-1].fun], atol=1e-6)


@pytest.mark.parametrize(("raised", "caught"), [(StopIteration(), RuntimeError), (ValueError("negative"), ValueError)])
def test_a_callback_can_stop_the_fit(raised, caught):
    def stop(x):
        calls.append(x)
        raise raised

    calls = []
    with pytest.raises(caught, match=r"StopIteration|negative"):
        pz.curve_fit(decay, X, Y, [1, 2], bounds=(0, 9), callback=stop)
    assert len(calls) == 1


@pytest.mark.parametrize("row", [2, 11, 30, 47])
@pytest.mark.parametrize("loss", ["soft_l1", "cauchy"])
def test_a_loss_passes_over_a_spike_that_least_squares_would_fit(loss, row):
    def peak(x, a, m, s, c):
        return a * np.exp(-0.5 * ((x - m) / s) ** 2) + c

    x, truth = np.linspace(0.1, 10, 50), [3, 4, 0.8, 0.5]
    y = peak(x, *truth) + np.random.default_rng(0).normal(0, 0.05, 50) + 10 * (np.arange(50) == row)
    options = {"loss": loss, "f_scale": 0.1, "method": "trf"}
    expected = optimize.curve_fit(peak, x, y, truth, **options, **TIGHT)[0]
    for start in truth, None:
        assert_allclose(pz.curve_fit(peak, x, y, start, **options)[0], expected, rtol=1e-5)

"""Functions that fail at some values, keep what they are given, or change after their fit."""

import itertools
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize
from scipy.integrate import solve_ivp

import piazzi as pz

X = np.linspace(0, 10, 60)
NOISE = np.random.default_rng(0).normal(size=60)
Y = 3 * np.exp(-0.5 * X) + 0.02 * NOISE
MISFIT = 3 * np.exp(-0.5 * X) + 2 * np.exp(-1.2 * X) + 0.005 * NOISE  # Its pattern sets off a search.
DATA, START, FORMULA = {"x": X, "y": Y, "g": np.arange(60) % 2}, {"a": 2.7, "k": 0.55}, "y = a*exp(-k*x)"


def decay(x, a, k):
    return a * np.exp(-float(k) * x)


def guarded(failure, low=0.0, high=2.0):
    def model(x, a, k):
        if low < k < high:
            return decay(x, a, k)
        if isinstance(failure, BaseException):
            raise failure
        return failure

    return model


@pytest.mark.parametrize("seed", range(3))
def test_a_loose_first_value_sets_off_no_search(seed):
    def growth(x, top, r, first):
        next(calls)
        return solve_ivp(lambda _, u: r * u * (1 - u / top), (0, x[-1]), [first], t_eval=x, rtol=1e-8).y[0]

    x, calls, start = np.linspace(0.5, 14, 50), itertools.count(), [10.5, 0.84, 0.21]
    y = 10 / (1 + 49 * np.exp(-0.8 * x)) + np.random.default_rng(seed).normal(0, 0.5, 50)
    expected = optimize.curve_fit(lambda x, top, r, first: top / (1 + (top / first - 1) * np.exp(-r * x)), x, y, start)
    assert pz.curve_fit(growth, x, y, start)[0] == approx(expected[0], rel=1e-3)
    assert next(calls) < 60


def test_a_term_that_fits_noise_behind_a_trend_is_still_searched_for():
    def peak(x, a, m, s, b):
        return a * np.exp(-(((x - float(m)) / s) ** 2)) + b * x

    y = peak(X, 0.3, 7.03, 0.25, 5) + 0.02 * NOISE
    assert pz.curve_fit(peak, X, y, [0.1, 2, 0.2, 5])[0][1] == approx(7.03, abs=0.03)


@pytest.mark.parametrize("failure", [AssertionError(), RuntimeError("k"), IndexError(), np.ones(3), [], None])
def test_a_failed_trial_loses_no_fit(failure):
    expected = optimize.curve_fit(decay, X, MISFIT, [5, 0.65])[0]
    assert pz.curve_fit(guarded(failure), X, MISFIT, [5, 0.65])[0] == approx(expected, rel=1e-5)
    assert [*pz.fit(guarded(failure), {"x": X, "y": MISFIT}).params.values()] == approx(expected, rel=1e-5)


def test_a_failing_jacobian_loses_no_fit():
    def slopes(x, a, k):
        assert 0 < k < 2
        return np.transpose([decay(x, 1, k), -x * decay(x, a, k)])

    expected = optimize.curve_fit(decay, X, MISFIT, [5, 0.65])[0]
    assert pz.curve_fit(decay, X, MISFIT, [5, 0.65], jac=slopes)[0] == approx(expected, rel=1e-5)


def test_a_descent_steps_back_from_a_failure():
    assert pz.curve_fit(guarded(KeyError(), 0.3, 9), X, Y, [1, 5])[0] == approx(pz.curve_fit(decay, X, Y)[0])


def test_failures_that_block_the_optimum_are_told():
    with pytest.raises(pz.FitError) as raised:
        pz.fit(guarded(KeyError("mine"), 0.6), DATA, start={"a": 3, "k": 1})
    assert "KeyError('mine')" in raised.value.__notes__[0]


def test_profiles_pass_over_failures():
    fit, formula = pz.fit(guarded(KeyError(), 0.48, 0.53), DATA, start={"a": 3, "k": 0.5}), pz.fit(FORMULA, DATA)
    assert fit.confint(method="profile")["k"] == approx(formula.confint(method="profile")["k"], rel=1e-5)


@pytest.mark.parametrize("options", [{"start": {"a": 3, "k": 7}}, {"start": {"a": 3, "k": 7}, "loss": "huber"}])
def test_a_failure_at_the_start_reaches_the_author(options):
    with pytest.raises(KeyError, match="mine"):
        pz.fit(guarded(KeyError("mine")), DATA, **options)
    with pytest.raises(pz.FormulaError, match=r"shape \(3,\)"):
        pz.fit(guarded(np.ones(3)), DATA, **options)
    with pytest.raises(KeyError, match="mine"):
        pz.fit(guarded(KeyError("mine"), 0, 0), DATA)


def test_a_failure_at_the_estimates_reaches_the_author():
    table = np.linspace(1, 2, 11)
    fit = pz.fit(lambda x, a, k: decay(x, a, k) * table[x.astype(int)], DATA, start=START)
    with pytest.raises(IndexError):
        fit.predict([20.0])


@pytest.mark.parametrize("budget", [1, 5, 100])
def test_a_budget_of_calls_stops_a_fit(budget):
    def model(x, a, k):
        if next(calls) >= budget:
            raise RuntimeError("spent")
        return guarded(RuntimeError("k"))(x, a, k)

    calls = itertools.count()
    with pytest.raises(RuntimeError):
        pz.curve_fit(model, X, MISFIT, [5, 0.65])
    assert next(calls) < budget + 20


class Enough(BaseException):
    pass


@pytest.mark.parametrize("error", [Enough(), StopIteration()])
def test_a_function_can_stop_its_fit_at_certain_values(error):
    with pytest.raises(type(error)):
        pz.curve_fit(guarded(error, 0.51), X, Y, [3, 0.6])


class Warm:
    temperature, noise, rng = 300.0, 0.0, np.random.default_rng(0)

    def __call__(self, x, a, k):
        return decay(x, a, k * 300 / self.temperature) * (1 + self.noise * self.rng.normal())


@pytest.mark.parametrize(
    "options", [{"start": START}, {}, {"loss": "huber"}, {"correlation": "ar1"}, {"by": "g", "shared": ["k"]}]
)
def test_a_fit_refuses_a_function_that_has_changed(options):
    fit = pz.fit(model := Warm(), DATA, **options)
    copy, params, model.temperature = pickle.loads(pickle.dumps(fit)), fit.params, 301.0
    for use in (
        lambda: fit.predict(DATA), lambda: fit.interval(DATA), lambda: fit.invert(1.0), lambda: fit.residuals,
        lambda: fit.fitted, lambda: fit.findings, fit.confint, fit.diagnostics, fit.cross_validate, fit.summary,
    ):  # fmt: skip
        with pytest.raises(pz.DataError, match="no longer gives"):
            use()
    assert (fit.params, fit.predictors[0]) == (params, "x")
    assert fit.confint(method="wald") == copy.confint(method="wald")
    model.temperature = 300.0
    assert fit.predict(DATA).tolist() == copy.predict(DATA).tolist()


def test_a_batch_refuses_a_function_that_has_changed():
    fits = pz.fit_many(model := Warm(), DATA, by="g", start=START)
    first, model.temperature = fits[0], 330.0
    for use in (lambda: fits[1], lambda: fits.status, fits.confint, fits.table, lambda: first.residuals):
        with pytest.raises(pz.DataError, match="no longer gives"):
            use()
    model.temperature = 300.0
    assert fits[1].params["k"] == approx(fits.params["k"][1])


def test_noise_is_no_change():
    fit = pz.fit(model := Warm(), DATA, start=START)
    expected, model.noise = fit.predict([5.0]), 1e-4
    for _ in range(50):
        assert fit.predict([5.0]) == approx(expected, rel=1e-3)
    model.temperature = 330.0
    with pytest.raises(pz.DataError, match="no longer gives"):
        fit.predict([5.0])


@pytest.mark.parametrize("options", [{"start": START}, {}, {"start": START, "loss": "huber"}])
@pytest.mark.parametrize("kind", ["last", "every", "rows"])
def test_a_function_that_keeps_its_arguments_gets_numbers(kind, options):
    def last(x, a, k):
        if kept.get("k") is None or k != kept["k"]:
            kept["k"], kept["shape"] = k, np.exp(-k * x)
        return a * kept["shape"]

    def every(x, a, k):
        if k not in kept:
            kept[k] = np.exp(-k * x)
        return a * kept[k]

    def rows(x, a, k):
        if not kept:
            kept["x"] = x * 1.0
        return a * np.exp(-k * kept["x"])

    kept, model = {}, {"last": last, "every": every, "rows": rows}[kind]
    fit, formula = pz.fit(model, DATA, **options), pz.fit(FORMULA, DATA, **options)
    assert fit.params == approx(formula.params) and fit.findings == formula.findings
    assert model(X, 3.0, 0.5) == approx(decay(X, 3, 0.5))

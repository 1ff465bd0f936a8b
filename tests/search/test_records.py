"""Functions whose value in one row depends on the others: what they are given, and what they predict."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import least_squares
from scipy.signal import lfilter

import piazzi as pz

RNG = np.random.default_rng(0)
U, NOISE = RNG.normal(size=200), RNG.normal(0, 0.02, 200)
X = np.linspace(2, 8, 40)
KEPT = np.arange(200) % 5 != 0


def filtered(u, a, b):
    return lfilter([0, b], [1, -a], u)


def running_sum(u, a, b):
    return b * np.cumsum(np.tanh(a * u))


def since_the_first(x, a, k):
    return a * np.exp(-k * (x - x[0]))


def since_the_least(x, a, k):
    return a * np.exp(-k * (x - x.min()))


def about_the_mean(x, a, k):
    return a * np.exp(-k * (x - x.mean()))


def integrated(x, a, k):
    return odeint(lambda y, _: -k * y, a, x)[:, 0]


def stepped(x, a, k):
    return solve_ivp(lambda _, y: -k * y, (x[0], x[-1]), [a], t_eval=x, rtol=1e-9, atol=1e-12).y[0]


def best(function, u, y, kept):
    return least_squares(lambda p: (function(u, *p) - y)[kept], [0.8, 0.2], xtol=1e-14, ftol=1e-14).x


def decay_fit(function, x=X):
    y = 3 * np.exp(-0.5 * (x - 2)) + NOISE[: len(x)]
    return pz.fit(function, {"x": x, "y": y}, start={"a": 2, "k": 0.4})


@pytest.mark.parametrize("function", [filtered, running_sum])
def test_a_function_sees_the_rows_that_are_not_fitted(function):
    y = function(U, 0.8, 0.2) + NOISE
    expected = best(function, U, y, KEPT)
    for data, options in [({"y": np.where(KEPT, y, np.nan)}, {}), ({"y": y}, {"weights": KEPT})]:
        fit = pz.fit(function, {"u": U, **data}, **options)
        assert list(fit.params.values()) == approx(expected, rel=1e-6)
        assert fit.fitted == approx(function(U, *expected)[KEPT], abs=1e-5)
        assert fit.predict(U) == approx(function(U, *expected), abs=1e-5)


def test_each_curve_and_each_group_has_its_whole_record():
    u = U.reshape(2, 100)
    y = np.where(KEPT, filtered(u, 0.8, 0.2).ravel() + NOISE, np.nan).reshape(2, 100)
    apart = np.array([best(filtered, *pair, KEPT[:100]) for pair in zip(u, y, strict=True)])
    long = {"g": ["b", "c"] * 100 + ["a"], "u": [*u.T.ravel(), 1.0], "y": [*y.T.ravel(), np.nan]}
    for fits in (pz.fit_many(filtered, {"u": u, "y": y}), pz.fit_many(filtered, long, by="g")):
        assert fits.params["b"][:2] == approx(apart[:, 1], rel=1e-6)
    joint = pz.fit(filtered, long, by="g", shared=["a", "b"])
    assert list(joint.params.values()) == approx(best(filtered, u, y, KEPT.reshape(2, 100)), rel=1e-6)
    assert pz.fit(filtered, long, by="g", shared=[]).params["b[c]"] == approx(apart[1, 1], rel=1e-6)


def test_curve_fit_omits_rows_first_as_scipy_does():
    y = np.where(KEPT, filtered(U, 0.8, 0.2) + NOISE, np.nan)
    found = pz.curve_fit(filtered, U, y, [0.8, 0.2], nan_policy="omit")[0]
    assert found == approx(best(filtered, U[KEPT], y[KEPT], slice(None)), rel=1e-5)


def test_a_missing_input_is_skipped_only_where_that_changes_nothing():
    y, holed = filtered(U, 0.8, 0.2) + NOISE, np.where(np.arange(200) == 50, np.nan, U)
    with pytest.raises(pz.DataError, match="'u' is missing in row 51"):
        pz.fit(filtered, {"u": holed, "y": y})
    padded = pz.fit(filtered, {"u": [np.nan, *U, np.nan], "y": [1, *y, 1]})
    assert list(padded.params.values()) == approx(best(filtered, U, y, slice(None)), rel=1e-6)
    filled = pz.fit(lambda u, a, b: filtered(np.nan_to_num(u), a, b), {"u": holed, "y": y})
    assert list(filled.params.values()) == approx(best(filtered, np.nan_to_num(holed), y, holed == U), rel=1e-6)
    for function in (since_the_first, integrated):
        assert decay_fit(function, np.where(X[9] == X, np.nan, X)).params["k"] == approx(0.5, rel=0.02)


@pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")
@pytest.mark.parametrize("function", [since_the_first, since_the_least, integrated, stepped])
def test_a_function_with_an_origin_predicts_the_fitted_curve(function):
    fit, plain = decay_fit(function), decay_fit(lambda x, a, k: a * np.exp(-k * (x - 2)))
    for x in (5.05, X[7], [7.7, 3.3, np.nan, 3.3], np.linspace(4, 9, 7)):
        assert fit.predict(x) == approx(plain.predict(x), rel=1e-5, nan_ok=True)
    assert np.array(fit.interval([5.05])) == approx(np.array(plain.interval([5.05])), rel=1e-4)


def test_a_curve_that_new_rows_would_move_is_predicted_only_where_it_was_fitted():
    with pytest.raises(pz.FitError, match="depends on the other rows"):
        decay_fit(integrated, np.repeat(X, 2)).predict([1.0, 3.01])
    with pytest.raises(pz.FitError, match="depends on the other rows"):
        decay_fit(about_the_mean, np.linspace(2, 8, 199)).predict(5.05)
    for fit in (decay_fit(about_the_mean), decay_fit(about_the_mean, RNG.permutation(X))):
        assert fit.predict(X[[7, 3]]) == approx(about_the_mean(X, **fit.params)[[7, 3]])
        for x in (5.05, [3.01, 4.01]):
            with pytest.raises(pz.FitError, match="depends on the other rows"):
                fit.predict(x)


@pytest.mark.parametrize("u", [U, np.sign(U), np.arange(200) // 120])
def test_a_filter_is_run_afresh_on_a_new_signal(u):
    fit, new = pz.fit(filtered, {"u": u, "y": filtered(u, 0.8, 0.2) + NOISE}), np.array([1.0, 0, 0, 1, 1])
    assert fit.predict(new) == approx(filtered(new, **fit.params))
    with pytest.raises(pz.FitError, match="depends on the other rows"):
        fit.predict(0.5)


def drawn(fit):
    return max(fit.plot().axes[0].lines, key=lambda line: line.get_linewidth()).get_data()


@pytest.mark.parametrize(("function", "origin"), [(since_the_first, 2), (about_the_mean, 5), (integrated, 2)])
def test_the_plot_shows_the_fitted_curve(function, origin):
    fit = decay_fit(function)
    x, curve = drawn(fit)
    assert curve == approx(fit.params["a"] * np.exp(-fit.params["k"] * (x - origin)), rel=1e-5)


def test_a_filter_is_plotted_row_by_row():
    fit = pz.fit(filtered, {"u": U, "y": np.where(KEPT, filtered(U, 0.8, 0.2) + NOISE, np.nan)})
    rows, curve = drawn(fit)
    assert rows == approx(np.flatnonzero(KEPT) + 1)
    assert curve == approx(fit.fitted)
    assert "Data and fit" in fit.report()
    with pytest.raises(pz.FormulaError, match="no curve along 'u'"):
        fit.plot("effects")


def test_errors_in_x_are_refused_only_where_a_rows_x_reaches_others():
    rng, t = np.random.default_rng(0), np.linspace(1, 10, 30)
    data = {"x": t + rng.normal(0, 0.05, 30), "y": 1 + 2 * t + rng.normal(0, 0.1, 30), "g": np.ones(30)}
    options, gains = {"sigma": 0.1, "x_sigma": {"x": 0.05}}, data["g"]
    for function in (lambda x, a, b: a + b * (x - x[0]), lambda x, a, b: a + b * x / x.max()):
        with pytest.raises(pz.FormulaError, match="one row depends on it in others"):
            pz.fit(function, data, **options)
    fit, line = pz.fit(lambda x, a, b: a + b * x * gains, data, **options), pz.fit("y = a + b*x", data, **options)
    assert fit.params == pytest.approx(line.params) and fit.stderr == pytest.approx(line.stderr, rel=1e-5)


def test_a_function_that_looks_up_its_rows_is_drawn_row_by_row():
    gains, x = dict(enumerate(np.random.default_rng(0).uniform(1, 2, 30))), np.arange(30)

    def looked_up(x, a, k):
        return a * np.array([gains[each] for each in x]) * np.exp(-k * x)

    fit = pz.fit(looked_up, {"x": x, "y": looked_up(x, 3, 0.03) + np.random.default_rng(1).normal(0, 0.05, 30)})
    drawn = [line.get_ydata() for axes in fit.plot().axes for line in axes.lines]
    assert any(len(y) == 30 and np.allclose(y, fit.fitted) for y in drawn)
    assert "<img" in fit.report()

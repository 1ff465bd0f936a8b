import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

import piazzi as pz

X = np.linspace(0.1, 10, 60)
NOISE = np.random.default_rng(0).normal(0, 0.02, 60)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def decay(x, a, t, c):
    return a * np.exp(-x / t) + c


def in_place(x, a, t, c):
    x /= -t
    return a * np.exp(x) + c


def branching(x, a, t, c):
    return decay(x, a, t, c) if t > 0 else x * np.nan


def sly(x, a, t, c):
    return decay(x, a, t if isinstance(x, np.ndarray) else 2 * t, c)


Y = decay(X, 3, 2, 1) + NOISE
FUNCTIONS = [
    (decay, [3, 2, 1]),
    (branching, [3, 2, 1]),
    (sly, [3, 2, 1]),
    (lambda x, a, t: np.array([a * math.exp(-v / t) for v in x]), [3, 2]),
    (lambda x, a, m, s: a * stats.norm.pdf(x, m, abs(s)), [3, 4, 0.7]),
    (lambda x, a, k, m: a * special.expit(k * (np.asarray(x) - m)), [3, 2, 4]),
    (lambda x, a, k: a * np.sinc(k * x) + np.polyval([k, a], x), [3, 0.8]),
    (lambda x, a, k: a * np.tanh(k * (np.asarray(x) - np.asarray(x).mean())), [3, 0.8]),
    (lambda x, a, t: np.cumsum(a * np.exp(-x / t)), [0.3, 2]),
    (lambda x, a, t: a * np.exp(-x / t) + 50 * NOISE, [3, 2]),
]


@pytest.mark.parametrize(("function", "truth"), FUNCTIONS)
@pytest.mark.parametrize("started", [True, False])
def test_any_function_agrees_with_scipy(function, truth, started):
    x = X[::-1].copy()
    y = function(x, *truth) + NOISE
    expected, covariance = optimize.curve_fit(function, x, y, truth, **TIGHT)
    values, ours = pz.curve_fit(function, x, y, np.multiply(truth, 1.1) if started else None)
    assert values == approx(expected, rel=1e-6)
    assert ours == approx(covariance, rel=1e-3)


@pytest.mark.parametrize("function", [decay, in_place, branching, sly])
def test_a_function_is_a_model_like_its_formula(function):
    data = {"x": X.copy(), "signal": Y}
    fit, formula = pz.fit(function, data, y="signal"), pz.fit("signal = a*exp(-x/t) + c", data)
    assert fit.params == approx(formula.params, rel=1e-8)
    assert fit.stderr == approx(formula.stderr, rel=1e-6)
    assert fit.predict({"x": [1, 2]}) == approx(formula.predict({"x": [1, 2]}))
    assert (data["x"] == X).all()


def test_a_changed_closure_is_traced_again():
    scale = 1.0

    def model(x, a):
        return a * scale * x

    assert pz.curve_fit(model, X, 6 * X)[0] == approx([6])
    scale = 2.0
    assert pz.curve_fit(model, X, 6 * X)[0] == approx([3])


def test_a_function_of_all_rows_is_never_given_a_sample():
    x = np.linspace(0, 10, 40_000)

    def integral(x, a, t):
        return np.cumsum(a * np.exp(-x / t)) / 4000

    assert pz.curve_fit(integral, x, integral(x, 3, 2), [2, 3])[0] == approx([3, 2])


def test_a_function_with_noise_of_its_own_converges():
    values, covariance = pz.curve_fit(lambda *args: decay(*args).astype(np.float32), X, Y, [2, 1, 1])
    expected, exact = pz.curve_fit(decay, X, Y)
    assert np.all(np.abs(values - expected) < 0.1 * np.sqrt(exact.diagonal()))
    assert covariance == approx(exact, rel=0.01)


def test_a_function_whose_parameter_is_far_larger_than_its_scale():
    def peak(x, a, m, s):
        return a * stats.norm.pdf(x, m, abs(s))

    fit = pz.fit(peak, {"x": X + 1e8, "y": peak(X, 3, 4, 0.7) + NOISE})
    near = pz.fit("y = a/sqrt(2*pi)/s*exp(-((x - m)/s)^2/2)", {"x": X, "y": peak(X, 3, 4, 0.7) + NOISE})
    assert fit.stderr == approx(near.stderr, rel=1e-4)


def test_a_fault_in_the_function_reaches_its_author():
    with pytest.raises(ValueError, match="broadcast"):
        pz.curve_fit(lambda x, a: a * x + np.ones(3), X, Y)


def slopes(x, a, t, c):
    return np.column_stack([np.exp(-x / t), a * x / t**2 * np.exp(-x / t), x**0])


CORRELATED = 4e-4 * 0.6 ** np.abs(np.subtract.outer(range(60), range(60)))


@pytest.mark.parametrize("function", [decay, branching])
@pytest.mark.parametrize(
    "options",
    [
        {"sigma": X / 100},
        {"sigma": X / 100, "absolute_sigma": True},
        {"sigma": 0.1, "absolute_sigma": True},
        {"sigma": CORRELATED},
        {"sigma": CORRELATED, "absolute_sigma": True, "jac": slopes},
        {"jac": slopes},
        {"jac": lambda *args: slopes(*args).T, "col_deriv": True},
        {"bounds": (0, np.inf)},
        {"bounds": ([0, 0, 0], [2.5, 9, 9])},
        {"bounds": optimize.Bounds([0] * 3, [2.5] * 3), "method": "dogbox"},
        {"method": "trf", "loss": "soft_l1", "f_scale": 0.02},
        {"method": "trf", "loss": "huber", "f_scale": 0.02},
        {"method": "trf", "loss": "cauchy", "f_scale": 0.05},
        {"maxfev": 5000},
    ],
    ids=lambda options: "-".join(options),
)
def test_scipys_options(function, options):
    expected, covariance = optimize.curve_fit(function, X, Y, [2, 1, 1], **options, **TIGHT)
    for start in ([2, 1, 1], None):
        values, ours = pz.curve_fit(function, X, Y, start, **options)
        assert values == approx(expected, rel=1e-6)
        assert ours == approx(covariance, rel=1e-3)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [(tuple, lambda x: x), (np.vstack, lambda x: (x[0], x[1, :])), (np.column_stack, lambda x: (x[:, 0], x[:, 1])),
     (lambda pair: dict(zip("uv", pair, strict=True)), lambda x: (x["u"], x["v"]))],
)  # fmt: skip
def test_several_predictors(pack, unpack):
    def model(x, a, k):
        u, v = unpack(x)
        return a * u * np.exp(k * v)

    x = pack([X, np.sin(X)])
    assert pz.curve_fit(model, x, model(x, 2, 0.7))[0] == approx([2, 0.7])


def test_full_output():
    *_, expected, _, _ = optimize.curve_fit(decay, X, Y, [2, 1, 1], X, full_output=True, **TIGHT)
    values, covariance, details, message, status = pz.curve_fit(decay, X, Y, [2, 1, 1], X, True, full_output=True)
    assert (details.keys(), status, type(message)) == (expected.keys(), 1, str)
    assert details["fvec"] == approx(expected["fvec"], abs=1e-7)
    factor = np.triu(details["fjac"].T[:3])
    assert np.linalg.inv(factor.T @ factor) == approx(covariance)
    assert values == approx([3, 2, 1], rel=0.05)


def test_rows_are_dropped_only_when_asked():
    y = np.where(X > 9, np.nan, Y)
    for options in ({}, {"nan_policy": "raise"}, {"check_finite": False}):
        with pytest.raises(ValueError, match="NaN"):
            pz.curve_fit(decay, X, y, **options)
    for sigma in (X, CORRELATED):
        expected = optimize.curve_fit(decay, X, y, [2, 1, 1], sigma, nan_policy="omit", **TIGHT)[0]
        assert pz.curve_fit(decay, X, y, sigma=sigma, nan_policy="omit")[0] == approx(expected, rel=1e-6)


def test_an_unknown_covariance_is_infinite_with_scipys_warning():
    with pytest.warns(optimize.OptimizeWarning):
        values, covariance = pz.curve_fit(lambda x, a, b: a * b * x, X, 6 * X + NOISE)
    assert values.prod() == approx(6, rel=1e-3)
    assert np.isinf(covariance).all()


@pytest.mark.parametrize(
    ("error", "arguments", "options"),
    [
        (TypeError, (decay, X[:2], Y[:2]), {}),
        (ValueError, (decay, [], []), {}),
        (ValueError, (decay, X, Y[:-1]), {}),
        (ValueError, (lambda x, *p: p[0] * x, X, Y), {}),
        (ValueError, (decay, X, Y, [1, 1, 1]), {"bounds": (2, 3)}),
        (ValueError, (decay, X, Y), {"bounds": (0, 9), "method": "lm"}),
        (ValueError, (decay, X, Y), {"sigma": [1, 2]}),
        (ValueError, (decay, X, Y), {"sigma": -CORRELATED}),
        (ValueError, (decay, X, Y), {"nan_policy": "propagate"}),
        (TypeError, (decay, X, Y), {"colour": "red"}),
    ],
)
def test_errors_are_of_scipys_types(error, arguments, options):
    for curve_fit in (optimize.curve_fit, pz.curve_fit):
        with pytest.raises(error):
            curve_fit(*arguments, **options)


def test_curve_fit_gives_no_weight_to_an_infinite_sigma():
    arguments = decay, X, decay(X, 3, 2, 1) + NOISE, [1, 1, 1], np.where(X > 8, np.inf, 0.5)
    for ours, theirs in zip(pz.curve_fit(*arguments), optimize.curve_fit(*arguments, **TIGHT), strict=True):
        assert ours == approx(theirs, rel=1e-5)


def test_curve_fit_at_a_bound_with_an_infinite_slope():
    y = X - 1 + NOISE
    with pytest.warns(optimize.OptimizeWarning):
        found, _ = pz.curve_fit(lambda x, a, b: a * x + np.sqrt(b), X, y, bounds=(0, 9))
    assert found == approx([X @ y / (X @ X), 0])

"""Python functions in many, joint and online fits. Each is given one curve's rows: all of them, in their order."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import piazzi as pz


def running_sum(x, a, k):
    return a * np.cumsum(np.exp(-k * x)) / 10


def since_the_first(x, a, k):
    x = np.asarray(x)  # Around a symbol, this hides from the trace that `min` looks across rows.
    return a * np.exp(-k * x) * np.exp(k * x.min())


def raised_when_late(x, a, k):
    return a * np.exp(-k * x) + float(isinstance(x, np.ndarray) and x.min() > 1)


def curves_of(function, count, points, heights):
    """The groups' rows are interleaved, and x is not in order."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (count, points)) + 0.2 * np.arange(count)[:, None]
    y = np.array([function(row, a, 0.7) for row, a in zip(x, heights, strict=True)]) + rng.normal(0, 0.002, x.shape)
    return x, y, {"g": np.tile(np.arange(count), points), "x": x.T.ravel(), "y": y.T.ravel()}


@pytest.mark.parametrize(
    ("function", "count", "points"),
    [(running_sum, 3, 20), (running_sum, 1, 5000), (since_the_first, 10, 20), (raised_when_late, 10, 20)],
)
def test_each_curve_is_fitted_by_the_real_function(function, count, points):
    x, y, data = curves_of(function, count, points, np.linspace(1, 2, count))
    fits = pz.fit_many(function, data, by="g")
    expected = [curve_fit(function, *curve, [1, 0.7])[0][1] for curve in zip(x, y, strict=True)]
    assert fits.params["k"] == pytest.approx(expected, rel=1e-6)
    assert fits[-1].fitted == pytest.approx(function(x[-1], **fits[-1].params))


def test_a_trace_is_checked_at_the_optimum():
    def lifted_when_tall(x, a, k):
        return a * np.exp(-k * x) + np.maximum(a - 1000, 0) * np.asarray(x).max() / 100

    x = np.linspace(0, 3, 30)
    fits = pz.fit_many(lifted_when_tall, {"x": x, "y": np.tile(lifted_when_tall(x, 5000, 0.7), (10, 1))})
    assert fits.params["k"] == pytest.approx(0.7, rel=1e-7)


@pytest.mark.parametrize("function", [running_sum, since_the_first])
@pytest.mark.parametrize("shared", [["k"], ["a", "k"]])
def test_a_joint_fit_calls_the_function_a_group_at_a_time(function, shared):
    x, y, data = curves_of(function, 3, 20, [1.5] * 3)
    fit = pz.fit(function, data, by="g", shared=shared)

    def stacked(_, *p):
        return np.concatenate([function(row, a, p[-1]) for row, a in zip(x, np.resize(p[:-1], 3), strict=True)])

    best, cov = curve_fit(stacked, None, y.ravel(), np.ones(len(fit.params)))
    assert list(fit.params.values()) == pytest.approx(best, rel=1e-6)
    assert list(fit.stderr.values()) == pytest.approx(np.sqrt(cov.diagonal()), rel=1e-4)


def test_an_online_fit_takes_only_a_function_that_works_row_by_row():
    data = {"x": [1, 2, 3, 4], "y": [6, 5, 7, 10]}
    assert pz.Online(lambda x, a, b: a + b * x).update(data).result().params == pytest.approx({"a": 3.5, "b": 1.4})
    for function in (lambda x, a: a * np.cumsum(x), lambda x, a: a * x * np.asarray(x).max()):
        with pytest.raises(pz.FormulaError, match="row by row"):
            pz.Online(function).update({"x": 1, "y": 6})


def test_a_joint_fit_takes_a_function_that_refuses_the_pooled_rows():
    def sorted_only(x, a, k):
        assert (np.diff(x) > 0).all()
        return a * np.exp(-k * x)

    x = np.linspace(0, 3, 10)
    data = {"g": np.repeat([1, 2], 10), "x": np.tile(x, 2), "y": np.outer([2, 3], np.exp(-0.7 * x)).ravel()}
    assert pz.fit(sorted_only, data, by="g", shared=["k"]).params["k"] == pytest.approx(0.7)

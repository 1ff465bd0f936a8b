"""Errors in x, against closed forms and a direct minimisation over every unknown."""

import math

import numpy as np
import pytest
from scipy import optimize

import piazzi as pz

# Pearson's points with York's weights.
X = np.array([0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4])
Y = np.array([5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5])
SX = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5
SY = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5


def york(model="y = a + b*x", x=X, **options):
    return pz.fit(model, {"x": x, "y": Y}, sigma=SY, x_sigma={"x": SX}, **options)


def test_yorks_line():
    fit = york()
    assert fit.params == pytest.approx({"a": 5.47991022, "b": -0.48053341}, rel=1e-8)
    assert fit.stderr == pytest.approx({"a": 0.2949707, "b": 0.0579850}, rel=1e-6)
    assert (fit.rss, fit.dof) == (pytest.approx(11.8663532), 8)
    assert "x_sigma" in fit.to_dict()["errors"]


def test_x_far_from_zero():
    x = X + 1.8e9
    assert york(x=x).params["b"] == pytest.approx(york(x=x - 1.8e9).params["b"], rel=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_equal_errors_give_the_first_principal_axis(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 2))
    fit = pz.fit("y ~ x", {"x": points[:, 0], "y": points[:, 1]}, sigma=0.5, x_sigma={"x": 0.5})
    _, sizes, axes = np.linalg.svd(points - points.mean(axis=0))
    assert fit.params["x"] == pytest.approx(axes[0, 1] / axes[0, 0], rel=1e-8)
    assert fit.rss == pytest.approx((sizes[1] / 0.5) ** 2, rel=1e-12)


def test_a_curve_with_errors_in_two_of_three_predictors():
    rng = np.random.default_rng(0)
    u, v, w = rng.uniform(1, 3, (3, 25))
    y = 2 * np.exp(-0.8 * u) * v + 0.5 * w + 0.02 * rng.normal(size=25)
    u, v = u + 0.05 * rng.normal(size=25), v * (1 + 0.03 * rng.normal(size=25))
    data = {"u": u, "v": v, "w": w, "y": y}
    fit = pz.fit("y = a*exp(-k*u)*v + c*w", data, sigma=0.02, x_sigma={"u": 0.05, "v": "0.03*v"})

    def misfits(t):
        curve = t[0] * np.exp(-t[1] * (u + 0.05 * t[3:28])) * v * (1 + 0.03 * t[28:]) + t[2] * w
        return np.concatenate([(y - curve) / 0.02, t[3:]])

    best = optimize.least_squares(misfits, [2, 0.8, 0.5, *np.zeros(50)], "cs", ftol=1e-15, xtol=1e-15, gtol=1e-15)
    assert list(fit.params.values()) == pytest.approx(best.x[:3], rel=1e-7)
    assert fit.cov == pytest.approx(np.linalg.inv(best.jac.T @ best.jac)[:3, :3], rel=1e-6)
    assert fit.rss == pytest.approx(2 * best.cost, rel=1e-11)


@pytest.mark.parametrize(("name", "bounds", "end"), [("b", (-0.4, None), -0.4), ("a", (None, 5), 5)])
def test_bounds_and_fixed_values(name, bounds, end):
    fit = york(bounds={name: bounds})
    assert fit.params == pytest.approx(york(fixed={name: end}).params, rel=1e-10)
    assert math.isnan(fit.stderr[name])
    assert york(bounds={"b": (-0.55, 0)}).params == pytest.approx(york().params, rel=1e-10)


def test_a_function_that_cannot_be_traced():
    def decay(x, a, k):
        return np.array([a * math.exp(-k * value) for value in x])

    fit, typed = york(decay, start={"a": 5, "k": 0.1}), york("y = a*exp(-k*x)")
    assert fit.params == pytest.approx(typed.params, rel=1e-7)
    assert fit.stderr == pytest.approx(typed.stderr, rel=1e-6)


def test_a_vertical_line_is_an_error():
    with pytest.raises(pz.FitError, match="vertical"):
        pz.fit("y = a + b*x", {"x": [1, 1, 2, 2], "y": [0, 10, 0, 10]}, sigma=0.1, x_sigma={"x": 1})


def test_what_is_missing_is_named():
    with pytest.raises(pz.FormulaError, match="sigma"):
        pz.fit("y ~ x", {"x": X, "y": Y}, x_sigma={"x": 0.1})
    with pytest.raises(pz.FormulaError, match="category"):
        pz.fit("y ~ g", {"g": ["a", "b"] * 5, "y": Y}, sigma=1, x_sigma={"g": 0.1})


@pytest.mark.parametrize("seed", [4, 10, 13])
def test_a_wave_keeps_its_frequency(seed):
    rng, true = np.random.default_rng(seed), np.linspace(0, 5, 30)
    data = {"x": true + 0.15 * rng.normal(size=30), "y": 2 * np.sin(2 * true) + 0.05 * rng.normal(size=30)}
    fit = pz.fit("y = a*sin(w*x)", data, sigma=0.05, x_sigma={"x": 0.15})
    assert fit.params == pytest.approx({"a": 2, "w": 2}, abs=0.15)


def test_a_bare_x_sigma_is_for_the_only_predictor():
    data = {"x": [1, 2, 3, 4], "z": [0, 1, 0, 1], "y": [6, 5, 7, 10]}
    bare, named = (pz.fit("y = a + b*x", data, sigma=1, x_sigma=given) for given in (0.5, {"x": 0.5}))
    assert bare.params == named.params
    with pytest.raises(pz.FormulaError, match="which predictor"):
        pz.fit("y = a*z + b*x", data, sigma=1, x_sigma=0.5)


@pytest.mark.parametrize("x_sigma", [0.01, 0.15])
@pytest.mark.parametrize("frequency", [1.9, 7.0])
def test_a_start_good_or_bad_leaves_the_answer(frequency, x_sigma):
    rng, true = np.random.default_rng(0), np.linspace(0, 5, 60)
    data = {"x": true + x_sigma * rng.normal(size=60), "y": 2 * np.sin(2 * true) + 0.05 * rng.normal(size=60)}
    searched, started = (
        pz.fit("y = a*sin(w*x)", data, sigma=0.05, x_sigma=x_sigma, start=start) for start in ({}, {"w": frequency})
    )
    assert started.params == pytest.approx(searched.params, rel=1e-8)


@pytest.mark.parametrize("factor", [1e-6, 1e12])
def test_only_the_ratio_of_the_sigmas_moves_the_estimates(factor):
    fit = pz.fit("y = a + b*x", {"x": X, "y": Y}, sigma=factor * SY, x_sigma={"x": factor * SX})
    assert fit.params == pytest.approx(york().params, rel=1e-8)

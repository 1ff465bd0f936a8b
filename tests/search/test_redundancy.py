"""Exactly the parameters that can move are undetermined. The oracle is the same model without the spare one."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.optimize import curve_fit
from support import codes

import piazzi as pz

X = np.linspace(0.2, 10, 30)
PLAIN = "y = p + b*exp(-k*x)"
DELAYED = "y = y0 + (p - y0)*(1 - exp(-k*(x - t0)))"
REDUNDANT = [
    (DELAYED, {"y0", "t0"}),
    ("y = A*(1 - d + d*exp(-k*(x - t0)))", {"A", "d", "t0"}),
    ("y = p + a*exp(c - k*x)", {"a", "c"}),
    ("y = p + a*exp(-u*x/v)", {"u", "v"}),
]


def rise(seed):
    return {"x": X, "y": np.round(800 - 600 * np.exp(-0.4 * X) + np.random.default_rng(seed).normal(0, 10, len(X)))}


def undetermined(fit):
    return {name for name, value in fit.params.items() if math.isnan(value)}


def assert_alike(fit, plain):
    for name in fit.params.keys() & plain.params.keys():
        assert fit.params[name] == approx(plain.params[name], abs=1e-3 * plain.stderr[name])
        assert fit.stderr[name] == approx(plain.stderr[name], rel=1e-3)
    assert fit.dof == plain.dof


@pytest.mark.parametrize(("model", "spare"), REDUNDANT)
def test_the_rest_keep_scipys_estimates_whatever_the_seed(model, spare):
    for seed in range(6):
        data = rise(seed)
        best, cov = curve_fit(lambda x, p, b, k: p + b * np.exp(-k * x), X, data["y"], [800, -600, 0.4], ftol=1e-14)
        fit = pz.fit(model, data, seed=seed)
        assert undetermined(fit) == spare and codes(fit)[0] == "unidentifiable"
        for j, name in enumerate("pbk"):
            if name in fit.params:
                assert (fit.params[name], fit.stderr[name]) == approx((best[j], cov[j, j] ** 0.5), rel=1e-5)


def test_the_rest_keep_their_intervals():
    found, plain = (pz.fit(model, rise(0)).confint(method="profile") for model in (DELAYED, PLAIN))
    assert [*found["k"], *found["p"]] == approx([*plain["k"], *plain["p"]], rel=1e-5)


@pytest.mark.parametrize("options", [{"family": "poisson"}, {"loss": "huber"}, {"loss": "absolute"}])
def test_under_other_noise(options):
    for seed in range(2):
        fit = pz.fit(DELAYED, rise(seed), seed=seed, **options)
        assert undetermined(fit) == {"y0", "t0"}
        assert_alike(fit, pz.fit(PLAIN, rise(seed), **options))


@pytest.mark.parametrize("shared", [[], ["k"]])
def test_in_a_joint_fit(shared):
    data = {"x": np.tile(X, 2), "y": np.concatenate([rise(0)["y"], rise(1)["y"]]), "g": np.repeat([0, 1], len(X))}
    fit = pz.fit(DELAYED, data, by="g", shared=shared)
    assert undetermined(fit) == {"y0[0]", "y0[1]", "t0[0]", "t0[1]"}
    assert_alike(fit, pz.fit(PLAIN, data, by="g", shared=shared))


def test_in_a_batch():
    data = {"x": np.tile(X, 8), "y": np.concatenate([rise(g)["y"] for g in range(8)]), "g": np.arange(8).repeat(30)}
    fits, plain = (pz.fit_many(model, data, by="g") for model in (DELAYED, PLAIN))
    assert np.isnan([fits.params["y0"], fits.params["t0"]]).all()
    assert fits.params["k"] == approx(plain.params["k"], rel=1e-6)


def test_in_a_function_that_cannot_be_traced():
    def delayed(x, y0, p, k, t0):
        return y0 + (p - y0) * (1 - np.exp(-float(k) * (x - t0)))

    fit = pz.fit(delayed, rise(0))
    assert undetermined(fit) == {"y0", "t0"}
    assert_alike(fit, pz.fit(PLAIN, rise(0)))


def test_a_wave_with_both_a_delay_and_a_phase_keeps_its_labels():
    y = 6 + 3 * np.sin(2 * X + 1) + np.random.default_rng(0).normal(0, 0.1, len(X))
    plain = pz.fit("y = p + a*sin(w*x + phase)", {"x": X, "y": y})
    for seed in range(4):
        assert_alike(pz.fit("y = p + a*sin(w*(x - t0) + f)", {"x": X, "y": y}, seed=seed), plain)


def test_a_distant_origin_is_not_taken_for_a_redundancy():
    with pytest.raises(pz.FitError, match=r"write \(x - 1800000000\.2\)"):
        pz.fit("y = c + a*x^n", rise(0) | {"x": X + 1.8e9})


MONTHS = np.arange(1.0, 241)
MONTHLY = {"x": MONTHS, "y": 5 + np.cos(np.pi * MONTHS) + np.random.default_rng(0).normal(0, 0.1, 240)}
HALF_TURNS = "y = a + b*cos(pi*x) + c*sin(pi*x)"


def half_turns(x, a, b, c):
    return a + b * np.cos(np.pi * x) + c * np.sin(np.pi * x)


@pytest.mark.parametrize("model", [HALF_TURNS, half_turns, "y = exp(a) + b*cos(pi*x) + c*sin(pi*x)"])
@pytest.mark.parametrize("options", [{}, {"stream": True}, {"loss": "huber"}, {"family": "gamma"}])
def test_a_harmonic_that_is_only_rounding_is_undetermined(model, options):
    fit = pz.fit(model, pl.LazyFrame(MONTHLY), **options)
    plain = pz.fit("y = a + b*cos(pi*x)", pl.LazyFrame(MONTHLY), **options)
    assert undetermined(fit) == {"c"}
    assert (fit.params["b"], fit.stderr["b"]) == approx((plain.params["b"], plain.stderr["b"]), rel=1e-4)
    assert fit.predict([10]) == approx(plain.predict([10]))
    with pytest.raises(pz.FitError, match="does not determine"):
        fit.predict([10.5])


@pytest.mark.parametrize(("shift", "spare"), [(0, {"c"}), (0.3, {"b", "c"})])
def test_harmonics_that_only_rounding_tells_apart_by_every_route(shift, spare, tmp_path):
    data = MONTHLY | {"x": MONTHS + shift}
    pz.fit(HALF_TURNS, data).save(tmp_path / "fit.json")
    many = pz.fit_many(HALF_TURNS, data | {"y": np.tile(data["y"], (3, 1))})
    for fit in (pz.load(tmp_path / "fit.json"), pz.Online(HALF_TURNS).update(data).result(), many[0]):
        assert undetermined(fit) == spare
        assert fit.params["a"] == approx(data["y"].mean())
    assert set(many.status) == {"unidentifiable"}


def test_a_harmonic_of_decimal_years_or_beside_a_category_is_undetermined():
    years = pz.fit("y = a + c*sin(12*pi*(x - 2000))", MONTHLY | {"x": 2000 + MONTHS / 12})
    assert undetermined(years) == {"c"}
    seasons = pz.fit("y ~ C(k) + sin(2*pi*x/3)", MONTHLY | {"x": MONTHS + 30_000, "k": MONTHS % 3})
    assert "sin(2*pi*x/3)" in undetermined(seasons)


def test_the_column_that_is_dropped_is_never_reported_as_zero():
    x = 1e6 + np.arange(40.0)
    fit = pz.fit("y = a + b*x + c*log(x) + d*x^2", {"x": x, "y": np.random.default_rng(0).normal(0, 1, 40)})
    assert undetermined(fit) == {"a", "b", "c", "d"}


@pytest.mark.parametrize("shift", [0, 0.3])
def test_an_untraced_function_never_fits_the_rounding_of_a_harmonic(shift):
    with pytest.raises(pz.FitError, match="cancelling each other" if shift else "but for rounding"):
        pz.fit(lambda x, a, b, c: half_turns(np.array(x, dtype=float), a, b, c), MONTHLY | {"x": MONTHS + shift})
    huge = pz.fit(lambda x, a, b: a + 1e-12 * b * np.cos(np.pi * np.array(x, dtype=float)), MONTHLY)
    assert huge.params["b"] == approx(1e12, rel=0.02)

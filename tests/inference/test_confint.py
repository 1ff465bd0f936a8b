import json
import math

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import piazzi as pz

X = np.linspace(0.2, 5, 40)
NOISE = np.random.default_rng(1).normal(size=40)
LINE = {"x": X, "y": 2 + 1.5 * X + 0.4 * NOISE}
DECAY = {"x": X, "y": 5 * np.exp(-0.6 * X) + 0.3 * NOISE}
COUNTS = {"x": X, "y": np.random.default_rng(2).poisson(np.exp(1 + 0.4 * X))}


def ends(fit, method, **options):
    return np.array(list(fit.confint(method=method, **options).values()))


def least(function, low, high):
    return optimize.minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-12}).fun


def f_cutoff(fit, level=0.95):
    return fit.rss * (1 + stats.f.ppf(level, 1, fit.dof) / fit.dof)


@pytest.mark.parametrize("method", ["wald", "profile"])
@pytest.mark.parametrize("bounds", [None, {"b": (-100, 100)}])
def test_linear_intervals_equal_statsmodels(method, bounds):
    expected = sm.OLS(LINE["y"], sm.add_constant(X)).fit().conf_int(0.1)
    assert_allclose(ends(pz.fit("y = a + b*x", LINE, bounds=bounds), method, level=0.9), expected, rtol=1e-9)


@pytest.mark.parametrize("sigma", [None, 0.3])
def test_a_profile_ends_at_the_f_or_chi_square_cutoff(sigma):
    fit = pz.fit("y = a*exp(-k*x)", DECAY, sigma=sigma)
    cutoff = f_cutoff(fit) if sigma is None else (fit.rss + stats.chi2.ppf(0.95, 1)) * sigma**2

    def rss(a, k):
        return np.sum((DECAY["y"] - a * np.exp(-k * X)) ** 2)

    found = fit.confint(method="profile")
    assert_allclose([least(lambda k, a=a: rss(a, k), 0, 2) for a in found["a"]], cutoff, rtol=1e-9)
    assert_allclose([least(lambda a, k=k: rss(a, k), 0, 9) for k in found["k"]], cutoff, rtol=1e-9)


def test_a_poisson_profile_ends_at_the_deviance_cutoff():
    fit = pz.fit("y ~ x", COUNTS, family="poisson", dispersion=1)
    for slope in fit.confint(method="profile")["x"]:
        held = sm.GLM(COUNTS["y"], np.ones(40), sm.families.Poisson(), offset=slope * X).fit(tol=1e-13)
        assert held.deviance - fit.deviance == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-7)


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_a_curve_that_hardly_saturates_has_no_upper_limits(method):
    fit = pz.fit("y = Vm*x/(K + x)", {"x": X, "y": 30 * X / (30 + X) + 0.3 * NOISE})
    for name, (low, high) in fit.confint(method=method).items():
        assert 0 < low < fit.params[name] < high == math.inf


def test_a_decay_that_is_almost_straight_is_not_cut_short_by_rounding():
    fit = pz.fit("y = a*exp(-k*x) + c", {"x": X, "y": 10 * np.exp(-0.08 * X) + 0.3 * NOISE})
    assert sm.OLS(fit.fitted + fit.residuals, sm.add_constant(X)).fit().ssr < f_cutoff(fit)
    found = fit.confint(method="profile")
    assert found["a"][1] == -found["c"][0] == math.inf


def test_an_end_many_decades_from_the_estimate_is_found():
    t = np.linspace(300, 304, 40)
    y = np.exp(30 - 9000 / t) + 0.25 * NOISE
    fit = pz.fit("y = A*exp(-E/t)", {"t": t, "y": y})
    low, high = fit.confint(method="profile")["A"]
    assert high / low > 1e10
    for a in (low, high):
        rss = least(lambda u, a=a: np.sum((y - a * np.exp(-302 * (math.log(a) + u) / t)) ** 2), -2, 2)
        assert rss == pytest.approx(f_cutoff(fit), rel=1e-6)


def test_a_parameter_at_its_bound_has_a_profile_interval():
    fit = pz.fit("y = a + b*x", LINE, bounds={"b": (None, 1.45)})
    assert np.isnan(fit.confint(method="wald")["b"]).all()
    low, high = fit.confint(method="profile")["b"]
    assert high == 1.45 == fit.confint(method="bootstrap")["b"][1]
    assert 40 * np.var(LINE["y"] - low * X) == pytest.approx(f_cutoff(fit), rel=1e-9)


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_a_clean_step_lies_anywhere_in_its_gap(method):
    fit = pz.fit("y = where(x < c, a, b)", {"x": np.arange(10), "y": [1] * 7 + [5] * 3})
    assert_allclose(ends(fit, method), [[6, 7], [1, 1], [5, 5]], rtol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_noisy_step_agrees_with_trying_every_gap(seed):
    x = np.arange(60.0)
    y = 1.5 * (x > 30) + np.random.default_rng(seed).normal(size=60)
    fit = pz.fit("y = where(x < c, a, b)", {"x": x, "y": y})
    spare = {k: f_cutoff(fit) - k * y[:k].var() - (60 - k) * y[k:].var() for k in range(1, 60)}
    kept = [k for k in spare if spare[k] > 0]
    levels = [y[:k].mean() + side * math.sqrt(spare[k] / k) for k in kept for side in (-1, 1)]
    assert_allclose(ends(fit, "profile")[:2], [[kept[0] - 1, kept[-1]], [min(levels), max(levels)]], atol=1e-6)


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_fixed_and_undetermined_parameters(method):
    found = pz.fit("y = a*exp(-k*x + c) + d", DECAY, fixed={"d": 0}).confint(method=method)
    assert found["a"] == found["c"] == (-math.inf, math.inf)
    assert found["d"] == (0, 0)
    assert found["k"] == pytest.approx(pz.fit("y = a*exp(-k*x)", DECAY).confint(method=method)["k"], rel=1e-3)


def untraceable(x, a, k):
    return np.array([a * math.exp(-k * value) for value in x])


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        ("y ~ poly(x, 2)", LINE | {"x": X + 1e6}, {}),
        ("log(y) = a + b*x", LINE, {"weights": "y"}),
        ("y = a*exp(-k*x)", DECAY, {"sigma": np.linspace(0.2, 0.4, 40)}),
        ("y = a*exp(-k*x)", DECAY, {"by": "g", "shared": ["k"]}),
        (untraceable, DECAY, {}),
        ("y ~ x", COUNTS, {"family": "poisson"}),
        ("y ~ x", COUNTS | {"y": 5 * COUNTS["y"]}, {"family": "poisson"}),
        ("y ~ x", COUNTS | {"y": COUNTS["y"] / 40}, {"family": "binomial", "weights": 40, "dispersion": 1.7}),
        ("y ~ x", LINE, {"family": "gamma"}),
        ("y ~ x", LINE, {"family": "student"}),
        ("y ~ x", LINE, {"loss": "bisquare"}),
        ("y = a*exp(-k*x)", DECAY, {"loss": "huber"}),
        ("y ~ x", LINE, {"quantile": 0.7}),
        ("y ~ x", LINE, {"prior": {"x": (1.4, 0.02)}}),
        ("y = a*exp(-k*x)", DECAY, {"prior": {"k": (0.6, 0.01)}}),
        ("y ~ x", COUNTS, {"family": "poisson", "ridge": 300}),
        ("y = a + b*x", LINE, {"sigma": 0.3, "x_sigma": {"x": 0.15}}),
    ],
)
def test_the_three_methods_agree_on_a_well_determined_fit_of_any_kind(model, data, options):
    fit = pz.fit(model, data | {"g": ["a", "b"] * 20}, **options)
    wald = ends(fit, "wald")
    width = np.diff(wald)
    # 199 resamples place a percentile to a twentieth of the width, and a quantile's error is itself rough.
    assert np.abs((ends(fit, "profile") - wald) / width).max() < (0.25 if "quantile" in options else 0.1)
    assert np.abs((ends(fit, "bootstrap", resamples=199) - wald) / width).max() < 0.25


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
@pytest.mark.parametrize("options", [{"family": "poisson"}, {"loss": "huber"}])
def test_a_polynomial_in_epoch_seconds_is_refitted_without_cancellation(method, options):
    near, far = (pz.fit("y ~ poly(x, 2)", COUNTS | {"x": np.arange(40.0) + shift}, **options) for shift in (0, 1.8e9))
    expected, found = ends(near, method)[2], ends(far, method)
    assert_allclose(found[[2, 0]], [expected, expected * 1.8e9**2], rtol=1e-4)
    with pytest.raises(pz.FitError, match="cancel"):
        pz.fit("y ~ poly(x, 2)", COUNTS | {"x": X + 1.8e9}, bounds={"x^2": (-9, 9)}).confint(method=method)


def test_a_rate_that_the_curve_stops_feeling_has_no_limit():
    fit = pz.fit("y = a*exp(-k*x)", {"x": [1, 3, 4], "y": [3, 1.1, 0.5]})
    assert f_cutoff(fit) > 1.1**2 + 0.5**2
    assert fit.confint(method="profile")["k"][1] == math.inf


def test_a_rate_may_pass_through_the_zero_at_which_the_model_is_singular():
    y = 10 * np.exp(-0.08 * X) + 0.3 * NOISE
    fit = pz.fit("y = a*exp(-k*x) + c", {"x": X, "y": y})
    low = fit.confint(method="profile")["k"][0]
    assert low < 0
    assert sm.OLS(y, sm.add_constant(np.exp(-low * X))).fit().ssr == pytest.approx(f_cutoff(fit), rel=1e-9)


def test_a_streamed_fit_gives_the_same_answers(tmp_path):
    np.savetxt(tmp_path / "decay.csv", np.transpose([X, DECAY["y"]]), delimiter=",", header="x,y", comments="")
    streamed, held = (pz.fit("y = a*exp(-k*x)", tmp_path / "decay.csv", stream=stream) for stream in (True, False))
    for method in ("profile", "bootstrap"):
        assert_allclose(ends(streamed, method), ends(held, method), rtol=1e-7)
    assert_allclose(streamed.diagnostics().to_numpy(), held.diagnostics().to_numpy(), rtol=1e-6)


def test_the_linear_bootstrap_is_the_same_as_refitting():
    direct, refitted = pz.fit("y = a + b*x", LINE), pz.fit("y = a + b*x", LINE, bounds={"b": (-100, 100)})
    assert_allclose(ends(direct, "bootstrap"), ends(refitted, "bootstrap"), rtol=1e-10)


def test_the_bootstrap_has_the_width_of_students_t_in_a_small_sample():
    fit = pz.fit("y = a + b*x", {name: values[:6] for name, values in LINE.items()})
    assert_allclose(np.diff(ends(fit, "bootstrap", resamples=100_000)), np.diff(ends(fit, "wald")), rtol=0.02)


def test_the_bootstrap_depends_on_its_seed_alone(monkeypatch):
    fit = pz.fit("y = a*exp(-k*x)", DECAY)
    first = fit.confint(method="bootstrap", seed=5)
    monkeypatch.setenv("PIAZZI_THREADS", "1")
    assert fit.confint(method="bootstrap", seed=5) == first != fit.confint(method="bootstrap", seed=6)


def test_resamples_that_separate_leave_the_slope_unbounded():
    fit = pz.fit("y ~ x", {"x": np.arange(8), "y": [0, 0, 0, 1, 0, 1, 1, 1]}, family="binomial")
    assert fit.confint(method="bootstrap")["x"][1] == math.inf


def test_firths_profile_ends_at_the_penalised_cutoff():
    x, y = np.arange(1.0, 7), np.array([0, 0, 0, 1, 1, 1])
    fit = pz.fit("y ~ x", {"x": x, "y": y}, family="binomial", firth=True)

    def objective(intercept, slope):
        p, design = stats.logistic.cdf(intercept + slope * x), sm.add_constant(x)
        return -2 * stats.bernoulli.logpmf(y, p).sum() - np.linalg.slogdet(design.T * (p * (1 - p)) @ design)[1]

    for slope in fit.confint(method="profile")["x"]:
        rise = least(lambda a, b=slope: objective(a, b), -3.5 * slope - 3, -3.5 * slope + 3) - objective(
            *fit.params.values()
        )
        assert rise == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)
    with pytest.raises(pz.FormulaError, match="profile"):
        fit.confint(method="bootstrap")


@pytest.mark.parametrize(
    "options",
    [{"method": "bca"}, {"level": 95}, {"resamples": 10}, {"resamples": 1e3}, {"resamples": 10**9}, {"seed": -1}],
)
def test_bad_options_are_named(options):
    with pytest.raises(pz.FormulaError, match=next(iter(options))):
        pz.fit("y = a + b*x", LINE).confint(**{"method": "bootstrap"} | options)


def test_profiles_finish_on_the_reference_problems(reference):
    for case in json.loads((reference / "problems/cases.json").read_text()):
        data = pz.read(reference / "problems" / case["file"])
        fit = pz.fit(case["model"], data, start=case["params"])
        found = fit.confint(method="profile")
        assert all(low < fit.params[name] < high for name, (low, high) in found.items()), case["name"]
        name, (_, high) = found.popitem()
        if case["name"] != "mcycle_two_lobes":  # Its two lobes can trade places within the cutoff.
            others = {key: value for key, value in fit.params.items() if key != name}
            held = pz.fit(case["model"], data, start=others, fixed={name: high})
            assert held.rss == pytest.approx(f_cutoff(fit), rel=1e-6), case["name"]

"""Binomial, Poisson and gamma fits against statsmodels, SciPy and mpmath."""

import math
import pickle

import mpmath
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, xlogy

import piazzi as pz
from piazzi.formula.graph import column
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.noise.families.distributions import stirling_excess

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ORACLES = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


def oracle(formula, table, family, scale=None, **options):
    return smf.glm(formula, table, family=ORACLES[family], **options).fit(tol=1e-13, scale=scale)


def assert_same(fit, expected, rtol=1e-7):
    assert set(fit.params) == set(expected.params.index)
    assert_allclose(list(fit.params.values()), expected.params[list(fit.params)], rtol=rtol)
    assert_allclose(list(fit.stderr.values()), expected.bse[list(fit.params)], rtol=rtol)
    assert fit.deviance == pytest.approx(expected.deviance, rel=rtol)


def codes(fit):
    return {finding.code for finding in fit.findings}


@pytest.mark.parametrize("family", ORACLES)
def test_regression_agrees_with_statsmodels(statistics, family):
    formula = f"{family} ~ x*g + z"
    fit, expected = pz.fit(formula, statistics, family=family), oracle(formula, statistics, family)
    assert_same(fit, expected)
    assert_allclose(fit.predict(statistics), expected.fittedvalues, rtol=1e-7)
    assert fit.rss == pytest.approx(np.sum(expected.resid_response**2))
    assert fit.to_dict()["null_deviance"] == pytest.approx(expected.null_deviance)
    assert fit.to_dict()["dispersion"] == pytest.approx(expected.scale)
    assert fit.findings == ()
    if family != "gamma":
        assert (fit.loglik, fit.aic) == pytest.approx((expected.llf, expected.aic), rel=1e-12)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(statistics), fit.predict(statistics), rtol=0)


def test_gamma_likelihood_is_that_of_r(statistics):
    fit = pz.fit("gamma ~ x", statistics, family="gamma", weights="z")
    assert_same(fit, oracle("gamma ~ x", statistics, "gamma", var_weights=statistics.z))
    dispersion = fit.deviance / statistics.z.sum()
    loglik = statistics.z @ stats.gamma.logpdf(statistics.gamma, 1 / dispersion, scale=fit.fitted * dispersion)
    assert (fit.loglik, fit.aic) == pytest.approx((loglik, 6 - 2 * loglik), rel=1e-12)


def test_proportions_take_trials_as_weights(statistics):
    table = statistics.assign(share=statistics.successes / statistics.trials)
    fit = pz.fit("successes/trials ~ x + g", table, family="binomial", weights="trials")
    assert_same(fit, oracle("share ~ x + g", table, "binomial", var_weights=table.trials))
    assert fit.loglik == pytest.approx(stats.binom.logpmf(table.successes, table.trials, fit.fitted).sum(), rel=1e-12)


def test_an_offset_gives_exposure(statistics):
    fit = pz.fit("poisson ~ x + offset(log(z))", statistics, family="poisson", dispersion=1)
    assert_same(fit, oracle("poisson ~ x", statistics, "poisson", exposure=statistics.z))
    assert "null_deviance" not in fit.to_dict()


@pytest.mark.parametrize("coding", [lambda y: y > 0, lambda y: np.where(y > 0, "yes", "no"), lambda y: y.astype(int)])
def test_a_binomial_response_may_be_coded_in_any_way(statistics, coding):
    fit = pz.fit("y ~ x", statistics.assign(y=coding(statistics.binomial)), family="binomial")
    assert fit.params == pytest.approx(pz.fit("binomial ~ x", statistics, family="binomial").params)


def test_the_normal_likelihood_peaks_at_least_squares(statistics):
    def misfit(theta):
        return -stats.norm.logpdf(statistics.normal, theta[0] + theta[1] * statistics.x, np.exp(theta[2])).sum()

    best = optimize.minimize(misfit, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13})
    fit = pz.fit("normal ~ x", statistics, family="normal")
    assert_allclose(list(fit.params.values()), best.x[:2], rtol=1e-6)
    assert fit.loglik == pytest.approx(-best.fun, rel=1e-12)


@pytest.mark.parametrize(
    ("family", "equation"),
    [
        ("binomial", "logistic(a + b*x)"),
        ("binomial", "1/(1 + exp(-(a + b*x)))"),
        ("binomial", "0.5 + 0.5*tanh((a + b*x)/2)"),
        ("poisson", "exp(a + b*x)"),
        ("poisson", "exp(a)*exp(b*x)"),
        ("gamma", "exp(a)*exp(b*x)"),
    ],
)
def test_an_equation_gives_the_mean(statistics, family, equation):
    fit = pz.fit(f"{family} = {equation}", statistics, family=family)
    expected = pz.fit(f"{family} ~ x", statistics, family=family)
    assert_allclose(list(fit.params.values()), list(expected.params.values()), rtol=1e-8)
    assert_allclose(fit.cov, expected.cov, rtol=1e-7)
    assert_allclose(fit.predict(statistics), expected.predict(statistics), rtol=1e-8)
    assert fit.loglik == pytest.approx(expected.loglik, rel=1e-12)


def test_a_function_that_cannot_be_traced(statistics):
    def growth(x, a, b):
        return np.array([math.exp(a + b * value) for value in x])

    fit = pz.fit(growth, statistics, y="poisson", family="poisson")
    expected = pz.fit("poisson ~ x", statistics, family="poisson")
    assert_allclose(list(fit.params.values()), list(expected.params.values()), rtol=1e-7)
    assert_allclose(fit.table("HC3")["stderr"], expected.table("HC3")["stderr"], rtol=1e-6)


def peak(x, height, centre, width, background):
    return height * np.exp(-((x - centre) ** 2) / (2 * width**2)) + background


PEAK = "y = A*exp(-(x - m)^2/(2*s^2)) + c"


@pytest.mark.parametrize("seed", range(8))
def test_a_peak_of_counts_needs_no_start(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 10, 80)
    truth = np.array([10 ** rng.uniform(1, 4), rng.uniform(2, 8), rng.uniform(0.2, 1), 10 ** rng.uniform(-0.7, 1)])
    y = rng.poisson(peak(x, *truth))

    def deviance(shares):
        mean = peak(x, *truth * np.abs(shares))
        return 2 * np.sum(xlogy(y, y / mean) - y + mean)

    best = optimize.minimize(deviance, np.ones(4), method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-11})
    fit = pz.fit(PEAK, {"x": x, "y": y}, family="poisson")
    assert_allclose(list(fit.params.values()), truth * best.x, rtol=1e-5)
    assert fit.findings == ()


def test_a_mean_at_the_edge_of_its_range_is_held_there():
    table = {"x": np.arange(8.0), "y": [0, 0, 1, 2, 5, 7, 12, 15]}  # Least squares puts the line below zero.
    fit = pz.fit("y = a + b*x", table, family="poisson")
    assert fit.params == pytest.approx({"a": 0, "b": 42 / 28}, abs=1e-8)
    assert math.isnan(fit.stderr["a"])
    assert fit.stderr["b"] == pytest.approx(math.sqrt(42) / 28)
    assert [(finding.code, finding.names) for finding in fit.findings] == [("at_edge", ("a",))]


def test_a_background_of_zero():
    x = np.linspace(0, 10, 60)
    table = {"x": x, "y": np.random.default_rng(1).poisson(peak(x, 40, 4, 0.6, 0))}
    held = pz.fit(PEAK, table, family="poisson", fixed={"c": 0})
    for bounds, code in (({}, "at_edge"), ({"c": (0, None)}, "at_bound")):
        fit = pz.fit(PEAK, table, family="poisson", bounds=bounds)
        assert fit.params == pytest.approx(held.params, abs=1e-7)
        assert fit.stderr["m"] == pytest.approx(held.stderr["m"])
        assert codes(fit) == {code}


@pytest.mark.parametrize("name", ["x", "Intercept"])
def test_a_bound_that_binds_acts_as_a_fixed_value(statistics, name):
    options = {"family": "poisson", "dispersion": 1}
    fit = pz.fit("poisson ~ x + z", statistics, bounds={name: (None, 0.1)}, **options)
    offset, rest = (0.1 * statistics.x, "z") if name == "x" else (np.full(len(statistics), 0.1), "x + z - 1")
    expected = oracle(f"poisson ~ {rest}", statistics, "poisson", offset=offset)
    assert fit.params == pytest.approx({name: 0.1, **expected.params})
    assert fit.stderr["z"] == pytest.approx(expected.bse["z"])
    assert math.isnan(fit.stderr[name])
    assert pz.fit("poisson ~ x + z", statistics, fixed={name: 0.1}, **options).params == pytest.approx(fit.params)


@pytest.mark.parametrize("family", ORACLES)
@pytest.mark.parametrize("options", [{}, {"bounds": {"Intercept": (None, 1e30)}}])
def test_epoch_seconds_cost_no_digits(statistics, family, options):
    near = statistics.assign(t=np.round(8 * statistics.x))
    far = near.assign(t=near.t + 1.8e9)
    fit, expected = (pz.fit(f"{family} ~ poly(t, 2)", table, family=family, **options) for table in (far, near))
    assert fit.params["t^2"] == pytest.approx(expected.params["t^2"], rel=1e-9)
    assert fit.stderr["t^2"] == pytest.approx(expected.stderr["t^2"], rel=1e-9)
    assert_allclose(fit.predict(far), expected.predict(near), rtol=1e-10)


def test_dependent_columns_are_named(statistics):
    table = statistics.assign(t=1.8e9 + statistics.x / 3)  # Dependent up to the rounding of t.
    fit = pz.fit("binomial ~ x + t + z", table, family="binomial")
    expected = pz.fit("binomial ~ x + z", table, family="binomial")
    assert [name for name, value in fit.params.items() if math.isnan(value)] == ["Intercept", "x", "t"]
    assert (fit.params["z"], fit.stderr["z"], fit.dof) == pytest.approx(
        (expected.params["z"], expected.stderr["z"], 197)
    )
    assert_allclose(fit.predict(table), expected.fitted)


def test_one_row_far_out_on_the_wrong_side():
    rng = np.random.default_rng(2)
    x = np.r_[rng.normal(size=3000), 40]
    y = np.r_[rng.random(3000) < expit(3 * x[:-1]), 0]
    fit = pz.fit("y ~ x", {"x": x, "y": y}, family="binomial")
    linear = fit.params["Intercept"] + fit.params["x"] * x
    assert_allclose([np.sum(y - expit(linear)), x @ (y - expit(linear))], 0, atol=1e-7)
    assert fit.deviance == pytest.approx(2 * np.sum(np.logaddexp(0, linear) - y * linear), rel=1e-12)


def test_large_counts_keep_their_likelihood():
    rng, x = np.random.default_rng(3), np.linspace(0, 1, 20)
    y = rng.poisson(np.exp(25 + x))
    fit = pz.fit("y ~ x", {"x": x, "y": y}, family="poisson")
    with mpmath.workdps(40):
        terms = (k * mpmath.log(m) - m - mpmath.loggamma(k + 1) for k, m in zip(y.tolist(), fit.fitted, strict=True))
        assert fit.loglik == pytest.approx(float(sum(terms)), rel=1e-9)


def test_stirling_excess():
    z = np.r_[0, 1e-9, np.linspace(0.1, 30, 60), 1e6, 1e15, 1e100]
    with mpmath.workdps(130):
        exact = [float(mpmath.loggamma(v + 1) - (v * mpmath.log(v) if v else 0) + v) for v in map(mpmath.mpf, z)]
    assert_allclose(evaluate([stirling_excess(column("z"))], Rows({"z": z}, len(z)))[0], exact, atol=1e-13)


@pytest.mark.parametrize("family", ORACLES)
def test_large_and_streamed_data(family):
    rng = np.random.default_rng(4)
    design = sm.add_constant(rng.normal(size=(140_000, 2)) + np.array([0, 50]))
    linear = design @ [-15, 0.5, 0.3]
    draws = {"binomial": rng.binomial(1, expit(linear)), "poisson": rng.poisson(np.exp(linear))}
    table = pl.DataFrame({"u": design[:, 1], "v": design[:, 2], "y": draws.get(family, rng.gamma(2, np.exp(linear)))})
    expected = sm.GLM(table["y"].to_numpy(), design, family=ORACLES[family]).fit(tol=1e-10, tol_criterion="params")
    for fit in (pz.fit("y ~ .", table, family=family), pz.fit("y ~ .", table.lazy(), family=family, stream=True)):
        assert_allclose(list(fit.params.values()), expected.params, rtol=1e-9)
        assert_allclose(list(fit.stderr.values()), expected.bse, rtol=1e-7)
        assert (fit.deviance, fit.rss) == pytest.approx(
            (expected.deviance, np.sum(expected.resid_response**2)), rel=1e-7
        )


def test_overdispersed_counts_get_scaled_errors(statistics):
    rng = np.random.default_rng(5)
    table = statistics.assign(y=rng.poisson(rng.gamma(2, np.exp(1 + statistics.x / 2))))
    fit = pz.fit("y ~ x", table, family="poisson")
    assert_same(fit, oracle("y ~ x", table, "poisson", scale="X2"))
    assert codes(fit) == {"overdispersion"}
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(table.y, fit.fitted).sum())
    for dispersion in (1, 2.5):
        given = pz.fit("y ~ x", table, family="poisson", dispersion=dispersion)
        assert_same(given, oracle("y ~ x", table, "poisson", scale=float(dispersion)))


def test_overdispersed_proportions_and_values_that_are_not_counts(statistics):
    rng = np.random.default_rng(6)
    table = statistics.assign(
        y=rng.binomial(statistics.trials, expit(statistics.x + rng.normal(size=200))) / statistics.trials
    )
    assert codes(pz.fit("y ~ x", table, family="binomial", weights="trials")) == {"overdispersion"}
    fit = pz.fit("gamma ~ x", statistics, family="poisson")
    assert codes(fit) == {"not_counts"}
    assert_same(fit, oracle("gamma ~ x", statistics, "poisson", scale="X2"))


@pytest.mark.parametrize("intercept", [-3, 0, 3])
def test_sound_counts_seldom_raise_an_alarm(intercept):
    rng, x = np.random.default_rng(7), np.linspace(-3, 3, 150)
    draws = rng.poisson(np.exp(intercept + x), (200, len(x)))
    found = [codes(pz.fit("y ~ x", {"x": x, "y": y}, family="poisson")) - {"poor_fit"} for y in draws]
    assert sum(map(bool, found)) <= 3  # Each of two checks is set at one in a thousand.


def test_a_missing_term_and_a_useless_one_are_reported():
    rng, x = np.random.default_rng(8), np.linspace(-2, 2, 400)
    bent = {"x": x, "y": rng.random(400) < expit(x + x**2 - 1)}
    assert "residual_pattern" in codes(pz.fit("y ~ x", bent, family="binomial"))
    assert not codes(pz.fit("y ~ poly(x, 2)", bent, family="binomial"))
    assert "poor_fit" in codes(pz.fit("y ~ x", {"x": x, "y": np.arange(400) % 2}, family="binomial"))


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("binomial", [0, None, 1, 2, 0], "is 2 in row 4"),
        ("binomial", [0, 1, -1, 1, 0], "is -1 in row 3"),
        ("binomial", [0, 0.5, 1, 1, 0], "0.5 in row 2.*trials"),
        ("binomial", ["no", "yes", "yse", "no", "yes"], "'yse' in row 3"),
        ("binomial", ["no"] * 5, "both labels"),
        ("poisson", [1, 0, 3, 2, -1], "is -1 in row 5"),
        ("gamma", [1, 0, 3, 2, 1], "is 0 in row 2"),
    ],
)
def test_a_response_out_of_range_names_its_row(family, y, message):
    with pytest.raises(pz.DataError, match=message):
        pz.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": y}, family=family)


def test_a_mean_that_cannot_be_in_range_is_refused():
    with pytest.raises(pz.FitError, match="keep the mean above 0"):
        pz.fit("y = b*x", {"x": [-1, 1, 2, 3], "y": [1, 2, 3, 4]}, family="poisson")

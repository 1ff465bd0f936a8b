import datetime as dt
import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import piazzi as pz
from piazzi.inference.extrapolation import ExtrapolationWarning

X = np.linspace(1, 9, 25)
NEW = np.array([1.5, 4.0, 8.5])
NOISE = np.random.default_rng(0).normal(size=25)
LINE = {"x": X, "y": 2 + 3 * X + NOISE}
DESIGN, NEW_DESIGN = sm.add_constant(X), sm.add_constant(NEW)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_weighted_linear_intervals_equal_statsmodels(seed, kind):
    random = np.random.default_rng(seed)
    design, weights, level = random.normal(size=(30, 3)), random.uniform(0.2, 5, 30), random.uniform(0.5, 0.999)
    y = design @ [1, -2, 3] + random.normal(size=30)
    data = dict(zip("uvz", design.T, strict=True)) | {"y": y, "w": weights}
    oracle = sm.WLS(y, sm.add_constant(design), weights).fit().get_prediction(sm.add_constant(design), weights=weights)
    ends = pz.fit("y ~ u + v + z", data, weights="w").interval(data, kind, level)
    assert_allclose(np.transpose(ends), oracle.conf_int(kind == "prediction", 1 - level), rtol=1e-9)


def test_a_polynomial_in_epoch_seconds_keeps_its_band():
    near = pz.fit("y ~ poly(x, 3)", LINE | {"x": np.arange(25.0)}).interval([3, 20])
    far = pz.fit("y ~ poly(x, 3)", LINE | {"x": 1.8e9 + np.arange(25.0)}).interval([1.8e9 + 3, 1.8e9 + 20])
    assert_allclose(far, near, rtol=1e-10)


def test_a_nonlinear_band_is_the_delta_method():
    fit = pz.fit("y = a*exp(-k*x)", {"x": X, "y": 5 * np.exp(-0.3 * X) + 0.1 * NOISE})
    a, k = fit.params.values()
    slopes = np.array([np.exp(-k * NEW), -a * NEW * np.exp(-k * NEW)])
    reach = stats.t.ppf(0.975, 23) * np.sqrt(np.einsum("in,ij,jn->n", slopes, fit.cov, slopes) + fit.sigma**2)
    assert_allclose(fit.interval(NEW, "prediction"), [a * slopes[0] - reach, a * slopes[0] + reach], rtol=1e-10)


def test_an_expression_for_sigma_takes_the_prediction_for_the_response():
    fit = pz.fit("y = a + b*x", LINE, sigma="0.1*y")
    centre, (_, curve_high) = fit.predict(NEW), fit.interval(NEW)
    expected = centre + np.hypot(curve_high - centre, stats.norm.ppf(0.975) * 0.1 * centre)
    assert_allclose(fit.interval({"x": NEW, "y": [1e6] * 3}, "prediction")[1], expected)


@pytest.mark.parametrize("given", [np.full(25, 2.0), "w"])
def test_a_new_reading_needs_its_own_weight_when_the_fit_cannot_supply_it(given):
    fit = pz.fit("y = a + b*x", LINE | {"w": np.full(25, 2.0)}, weights=given)
    with pytest.raises(pz.DataError, match="weights="):
        fit.interval(NEW, "prediction")
    plain = pz.fit("y = a + b*x", LINE)
    assert_allclose(fit.interval(NEW, "prediction", weights=[2, 2, 2]), plain.interval(NEW, "prediction"))
    assert_allclose(fit.interval(NEW), plain.interval(NEW))


def test_a_transformed_left_side_is_undone():
    fit = pz.fit("log(y) = a + b*x", LINE)
    expected = sm.OLS(np.log(LINE["y"]), DESIGN).fit().get_prediction(NEW_DESIGN).conf_int(obs=True).T
    assert_allclose(fit.interval(NEW, "prediction", scale="model"), expected)
    assert_allclose(fit.interval(NEW, "prediction"), np.exp(expected))


def test_a_reciprocal_that_may_be_zero_leaves_the_response_unbounded():
    fit = pz.fit("1/y = a + b*x", {"x": X, "y": 1 / (1 - 0.1 * X + 0.05 * NOISE)})
    (least, most), (low, high) = (
        fit.interval([2, 9], "prediction", 0.999, scale="model"),
        fit.interval([2, 9], "prediction", 0.999),
    )
    assert least[1] < 0 < least[0]
    assert_allclose([low, high], [1 / most, [1 / least[0], np.inf]])


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_family_has_its_band_on_the_link_scale(family):
    random = np.random.default_rng(1)
    y = random.poisson(np.exp(0.3 * X)) if family == "poisson" else random.binomial(1, X / 10)
    oracle = sm.GLM(y, DESIGN, getattr(sm.families, family.title())()).fit(tol=1e-13).get_prediction(NEW_DESIGN)
    ends = pz.fit("y ~ x", {"x": X, "y": y}, family=family, dispersion=1).interval(NEW)
    assert_allclose(np.transpose(ends), oracle.conf_int(), rtol=1e-6)


def test_new_counts_follow_their_distribution_once_the_mean_is_known():
    random, x = np.random.default_rng(2), np.linspace(1, 9, 20_000)
    tails = np.array([[0.025], [0.975]])
    fit = pz.fit("y ~ x", {"x": x, "y": random.poisson(np.exp(0.4 * x - 1))}, family="poisson")
    assert_allclose(fit.interval(NEW, "prediction"), stats.poisson.ppf(tails, fit.predict(NEW)))
    fit = pz.fit("y ~ x", {"x": x, "y": random.binomial(30, x / 10) / 30}, family="binomial", weights=30, dispersion=1)
    assert_allclose(fit.interval(NEW, "prediction"), stats.binom.ppf(tails, 30, fit.predict(NEW)) / 30)
    assert_allclose(fit.interval(4.0, "prediction", weights=1), [[0], [1]])
    fit = pz.fit("y ~ x", {"x": x, "y": random.gamma(4, np.exp(0.4 * x) / 4)}, family="gamma")
    assert_allclose(fit.interval(NEW, "prediction"), stats.gamma.ppf(tails, 4) / 4 * fit.predict(NEW), rtol=0.03)


@pytest.mark.parametrize(
    ("options", "errors"),
    [({"family": "student"}, stats.t(4)), ({"loss": "absolute"}, stats.laplace), ({"loss": "huber"}, stats.norm)],
)
def test_a_robust_fit_predicts_with_its_own_errors(options, errors):
    x = np.linspace(1, 9, 20_000)
    fit = pz.fit("y = a + b*x", {"x": x, "y": x + errors.rvs(size=len(x), random_state=3)}, **options)
    low, high = fit.interval(5.0, "prediction")
    assert (high - low) / 2 == pytest.approx(errors.ppf(0.975), rel=0.03)


def test_categories_missing_values_and_what_stays_estimable():
    g = np.arange(25) % 2
    fit = pz.fit("y ~ x + g + h", LINE | {"g": g, "h": 1 - g})
    worded = pz.fit("y ~ x + group", LINE | {"group": np.array(["a", "b"])[g]})
    ends = worded.interval({"x": [2, None], "group": "b"})
    assert_allclose(fit.interval({"x": [2, np.nan], "g": 1, "h": 0}), ends)
    assert np.isnan(ends).tolist() == [[False, True]] * 2
    with pytest.raises(pz.FitError, match="does not determine"):
        fit.interval({"x": 2, "g": 1, "h": 1})


def test_extrapolation_is_flagged_at_the_callers_line():
    fit = pz.fit("y = a + b*x", LINE)
    for call in (fit.predict, fit.interval):
        with pytest.warns(ExtrapolationWarning, match="'x' is 12 in row 2") as caught:
            call([5, 12])
        assert [warning.filename for warning in caught] == [__file__]
        with warnings.catch_warnings(action="error"):
            call([1, 9 + 1e-12, np.nan])


def test_dates_are_predicted_from_the_fits_origin():
    days = [dt.date(2024, 3, 1) + dt.timedelta(k) for k in range(25)]
    dated, plain = (pz.fit("y = a + b*x", LINE | {"x": x}) for x in (days, np.arange(25.0)))
    assert_allclose(dated.interval(dt.date(2024, 3, 11), "prediction"), plain.interval(10, "prediction"))


def test_a_joint_fit_of_very_many_groups_has_bands_but_no_profile():
    x, g = np.tile([1.0, 2, 3], 2100), np.repeat(np.arange(2100), 3)
    data = {"x": x, "g": g, "y": g + x + np.random.default_rng(4).normal(size=len(x))}
    fit = pz.fit("y = a + b*x", data, by="g", shared=["b"], bounds={"b": (0, None)})
    low, high = fit.interval({"x": 3, "g": 7})
    assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, fit.dof) * fit.sigma * np.sqrt(1 / 3 + 1 / 4200))
    with pytest.raises(pz.FormulaError, match="limit"):
        fit.confint(method="profile")


def test_a_loaded_fit_answers_what_needs_no_rows(tmp_path):
    fit = pz.fit("y = a*x^b", LINE, weights="1/y")
    fit.save(tmp_path / "fit.json")
    loaded = pz.load(tmp_path / "fit.json")
    assert_allclose(loaded.interval(NEW, "prediction"), fit.interval(NEW, "prediction"), rtol=1e-13)
    assert loaded.invert(15) == fit.invert(15)
    assert loaded.derive("a^b") == fit.derive("a^b")
    for needs_rows in (
        loaded.diagnostics,
        lambda: loaded.confint(method="profile"),
        lambda: loaded.confint(method="bootstrap"),
    ):
        with pytest.raises(pz.DataError, match="needs the rows"):
            needs_rows()


@pytest.mark.parametrize(
    ("fitted", "asked", "message"),
    [
        ({}, {"kind": "tolerance"}, "kind is"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"scale": "log"}, "scale is"),
        ({}, {"kind": "prediction", "sigma": 1, "weights": 1}, "both"),
        ({}, {"kind": "prediction", "sigma": [1, -1, 1]}, "row 2"),
        ({}, {"kind": "prediction", "sigma": [1, 1]}, "differ in length"),
        ({"sigma": 1}, {"kind": "prediction", "weights": 2}, "no scale"),
        ({"quantile": 0.9}, {"kind": "prediction"}, "no distribution"),
        ({"family": "gamma"}, {"kind": "prediction", "sigma": 1}, "sets a reading's variance"),
        ({"family": "gamma"}, {"kind": "prediction", "scale": "model"}, "log scale"),
    ],
)
def test_refusals(fitted, asked, message):
    with pytest.raises(pz.PiazziError, match=message):
        pz.fit("y ~ x", LINE, **fitted).interval(NEW, **asked)

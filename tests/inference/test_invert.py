import datetime as dt
import math

import numpy as np
import pytest
from scipy import stats

import piazzi as pz
from piazzi.inference.extrapolation import ExtrapolationWarning

X = np.linspace(0.2, 5, 20)
NOISE = np.random.default_rng(1).normal(size=20)
LINE = {"x": X, "y": 2 + 1.5 * X + 0.4 * NOISE}


def numbers(estimate):
    return [estimate.value, estimate.stderr, estimate.low, estimate.high]


@pytest.mark.parametrize("replicates", [1, 3])
def test_a_line_gives_the_textbook_error_and_fiellers_interval(replicates):
    fit = pz.fit("y = a + b*x", LINE)
    slope, spread, offset = fit.params["b"], 20 * X.var(), (7 - LINE["y"].mean()) / fit.params["b"]
    share, reach = 1 / replicates + 1 / 20, stats.t.ppf(0.975, 18) * fit.sigma / slope
    ends = np.sort(np.roots([1 - reach**2 / spread, -2 * offset, offset**2 - reach**2 * share]))
    expected = [X.mean() + offset, fit.sigma / slope * math.sqrt(share + offset**2 / spread), *(X.mean() + ends)]
    found = fit.invert(7, replicates=replicates)
    assert numbers(found) == pytest.approx(expected, rel=1e-10)
    assert (found.name, found.extrapolated) == ("x", False)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y = a*x^b", {"weights": "1/y^2"}),
        ("log(y) = a + b*log(x)", {}),
        ("1/y = a + b/(x + 1)", {}),
        ("y/x = a + b/x", {}),
        ("y ~ x", {"family": "gamma"}),
        ("y ~ x", {"loss": "huber"}),
        ("y ~ x", {"sigma": "0.1 + 0.1*x"}),
    ],
)
def test_the_ends_are_where_the_prediction_band_meets_the_reading(model, options):
    fit = pz.fit(model, LINE, **options)
    found = fit.invert(4.5)
    low, high = fit.interval([found.low, found.high], "prediction")
    assert [fit.predict(found.value)[0], high[0], low[1]] == pytest.approx([4.5] * 3, rel=1e-10)
    narrow = fit.invert(4.5, 0.3)
    assert (narrow.high - narrow.low) / 2 == pytest.approx(stats.norm.ppf(0.65) * narrow.stderr, rel=0.04)


def test_a_slope_that_may_be_zero_leaves_no_limit():
    found = pz.fit("y = a + b*x", {"x": X, "y": NOISE}).invert(NOISE.mean())
    assert (found.low, found.high) == (-math.inf, math.inf)


@pytest.mark.parametrize("model", ["y = a*x/(b + x)", "y = a*(1 - exp(-b*x))", "y = a*exp(b*x)/(3 + exp(b*x))"])
def test_a_reading_near_a_plateau_has_no_upper_limit_and_one_above_it_no_root(model):
    fit = pz.fit(model, {"x": X, "y": 10 * X / (0.2 + X) + 0.5 * NOISE})
    found = fit.invert(fit.predict(3.0)[0])
    assert 0 < found.low < found.value < found.high == math.inf
    with pytest.raises(pz.FitError, match="never reaches 12"):
        fit.invert(12)


def test_several_roots_are_listed_and_one_can_be_chosen():
    fit = pz.fit("y ~ poly(x, 2)", {"x": X, "y": (X - 2) ** 2})
    with pytest.raises(pz.FitError, match="several values of 'x': 1, 3"):
        fit.invert(1)
    assert fit.invert(1, within=(2, None)).value == pytest.approx(3)
    with pytest.warns(ExtrapolationWarning):
        assert [fit.invert(16, within=side).value for side in ((None, 0), (0, math.inf))] == pytest.approx([-2, 6])
    assert fit.invert(6.25).value == pytest.approx(4.5)  # The other root is outside the data.
    with pytest.raises(pz.FitError, match="several values of 'x': -2, 6"):
        fit.invert(16)
    with pytest.raises(pz.FitError, match="no root"):
        fit.invert(-1)


def test_neither_a_jump_nor_a_pole_is_a_root():
    step = pz.fit("y = where(x < 2, a, b) + c*x", {"x": X, "y": 5.0 * (X >= 2) + 0.1 * X})
    pole = pz.fit("y = a/(x - 2)", {"x": X, "y": 1 / (X - 2)})
    for fit, y in ((step, 2.5), (pole, 0)):
        with pytest.raises(pz.FitError, match="no root"):
            fit.invert(y)


def test_a_root_outside_the_data_is_flagged():
    with pytest.warns(ExtrapolationWarning):
        found = pz.fit("y = a + b*log(x)", {"x": X, "y": np.log(X)}).invert(-40)
    assert found.extrapolated
    assert found.value == pytest.approx(math.exp(-40), rel=1e-9, abs=0)


def test_doses_over_many_decades_from_zero():
    x = np.append(0, np.geomspace(1e-11, 1e-3, 19))
    fit = pz.fit("y = top/(1 + (x/ec50)^h)", {"x": x, "y": 100 / (1 + x / 2e-9) + NOISE})
    found = fit.invert(fit.params["top"] / 2)
    assert found.value == pytest.approx(fit.params["ec50"], rel=1e-10, abs=0)
    assert 1e-9 < found.low < found.high < 4e-9
    assert fit.invert(fit.params["top"] - 0.5).low == 0


def test_a_binomial_fit_gives_the_dose_for_a_probability():
    y = np.random.default_rng(2).binomial(25, stats.logistic.cdf(X - 2)) / 25
    fit = pz.fit("y ~ x", {"x": X, "y": y}, family="binomial", weights=25)
    assert numbers(fit.invert(0.5))[:2] == pytest.approx(numbers(fit.derive("-Intercept/x"))[:2])
    assert fit.invert(0.5, weights=25).stderr > 3 * fit.invert(0.5).stderr


def test_other_predictors_are_given_and_a_date_is_a_date():
    days = [dt.date(2024, 3, 1) + dt.timedelta(k) for k in range(20)]
    fit = pz.fit("y ~ day + site", {"day": days, "site": ["a", "b"] * 10, "y": 2 * np.arange(20) + [0, 7] * 10})
    found = fit.invert(28, at={"site": "b"}, within=(days[2], days[15]))
    assert (found.value, found.dates[0]) == (pytest.approx(10.5), dt.datetime(2024, 3, 11, 12))
    with pytest.raises(pz.DataError, match=r"at=\{'site'"):
        fit.invert(28)


def test_a_function_that_overflows_far_away_gives_the_formulas_answer():
    def decay(x, a, k):
        return np.array([a * math.exp(-k * value) for value in x])

    data = {"x": X, "y": 5 * np.exp(-0.6 * X) + 0.1 * NOISE}
    assert numbers(pz.fit(decay, data).invert(2)) == pytest.approx(numbers(pz.fit("y = a*exp(-k*x)", data).invert(2)))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([[[5, 6], [7, 8]]], {}, "one value per row"),
        ([[5, 6], [7]], {}, "differ in length"),
        ([[5, 6], [7, 8]], {"replicates": 2}, "are counted"),
        (math.nan, {}, "finite"),
        ("five", {}, "finite"),
        (5, {"within": (3, 1)}, "within is"),
        (5, {"within": 3}, "within is"),
        (5, {"replicates": 0}, "replicates"),
        (5, {"sigmas": 1}, "Did you mean sigma"),
        (5, {"sigma": [1, 2]}, "one value"),
        (5, {"at": {"x": 1}}, "no predictor"),
        (5, {"at": {"z": 1}}, "no column 'z'"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises(pz.PiazziError, match=message):
        pz.fit("y = a + b*x", LINE).invert(y, **options)

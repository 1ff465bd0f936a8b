"""The default intervals and bands, where the standard errors do not describe the fit and where they do."""

import contextlib
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, stats
from support import codes, finding

import piazzi as pz
from piazzi.cli import main
from piazzi.inference import region

pytestmark = pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")

SATURATION, DOSES = "y = V*x/(K + x)", np.repeat(100 / 3.0 ** np.arange(8), 3)
X, TEN = np.linspace(0.5, 10, 8), np.linspace(0, 10, 30)
UNSATURATED = {"x": X, "y": 10 * X / (20 + X) + np.random.default_rng(4).normal(0, 0.2, 8)}
FALLING = {"x": TEN, "y": -0.02 * TEN + np.random.default_rng(5).normal(0, 1, 30)}


def responses(mean, size, count):
    return mean + np.random.default_rng(0).normal(0, size, (count, len(mean)))


def fits_of(model, x, draws, **options):
    for y in draws:
        with contextlib.suppress(pz.FitError):
            yield pz.fit(model, {"x": x, "y": y}, **options)


def cutoff(fit, level=0.95):
    return fit.rss * (1 + stats.f.ppf(level, 1, fit.dof) / fit.dof)


def rss_along(shape, y):
    """The least sum of squares of a multiple of this shape."""
    return y @ y - (shape @ y) ** 2 / (shape @ shape)


def saturation_ends(fit, level=0.95):
    def excess(k):
        return rss_along(X / (k + X), UNSATURATED["y"]) - cutoff(fit, level)

    return optimize.brentq(excess, 1, fit.params["K"]), optimize.brentq(excess, fit.params["K"], 1e6)


def saturation(x, V, K):
    return V * x / (K + x)


def opaque_saturation(x, V, K):
    return float(V) * x / (float(K) + x)


ROUTES = {
    "formula": lambda: pz.fit(SATURATION, UNSATURATED),
    "traced": lambda: pz.fit(saturation, UNSATURATED),
    "called": lambda: pz.fit(opaque_saturation, UNSATURATED, start={"V": 10, "K": 20}),
    "stream": lambda: pz.fit(SATURATION, pl.LazyFrame(UNSATURATED), stream=True),
    "joint": lambda: pz.fit(SATURATION, UNSATURATED | {"g": ["a"] * 8}, by="g", shared=["K"]),
    "batch": lambda: pz.fit_many(SATURATION, {"x": X, "y": np.tile(UNSATURATED["y"], (40, 1))})[17],
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_weak_parameter_gets_its_profile_and_a_finding_in_figures(route):
    fit = ROUTES[route]()
    low, high = saturation_ends(fit)
    assert fit.confint()["K"] == approx((low, high), rel=1e-5)
    stretch = (high - fit.params["K"]) / (stats.t.ppf(0.975, 6) * fit.stderr["K"])
    assert codes(fit) == ["weakly_determined"] and "K" in fit.findings[0].names
    assert f"'K' reaches {stretch:.3g} times as far upwards" in fit.findings[0].message
    jacobian = np.c_[X / (fit.params["K"] + X), -fit.fitted / (fit.params["K"] + X)]
    assert fit.stderr["K"] == approx(fit.sigma * np.linalg.inv(jacobian.T @ jacobian)[1, 1] ** 0.5, rel=1e-5)


def test_every_report_has_the_same_interval(tmp_path):
    fit = pz.fit(SATURATION, UNSATURATED)
    ends = saturation_ends(fit)
    fit.save(tmp_path / "fit.json")
    for each in (fit, pz.load(tmp_path / "fit.json")):
        assert each.table().select("low", "high").row(1) == approx(ends)
        assert each.to_dict()["intervals"]["K"] == approx(ends) and each.to_dict()["interval_method"] == "profile"
        assert (each.derive("log(K)").low, each.derive("log(K)").high) == approx(np.log(ends))
        cell = each.summary().estimates[1][3]
        assert [float(end) for end in cell.split(" to ")] == approx(ends, rel=0.05)
        assert all(cell in text and "profile likelihood" in text for text in (repr(each), each._repr_html_()))
    assert cell in fit.report()


def test_wald_can_still_be_asked_for():
    fit = pz.fit(SATURATION, UNSATURATED)
    wald = fit.params["K"] + stats.t.ppf([0.025, 0.975], 6) * fit.stderr["K"]
    derived = fit.derive("K", method="wald")
    assert fit.table(method="wald").select("low", "high").row(1) == approx(wald)
    assert fit.to_dict(method="wald")["intervals"]["K"] == approx(wald) and (derived.low, derived.high) == approx(wald)
    with pytest.raises(pz.FormulaError, match="only Wald"):
        fit.table("HC3", method="profile")
    with pytest.raises(pz.FormulaError, match="method is 'bootstrap'"):
        fit.derive("K", method="bootstrap")


def test_the_command_line_chooses_the_method(tmp_path, capsys):
    fit, file = pz.fit(SATURATION, UNSATURATED), str(tmp_path / "data.csv")
    pl.DataFrame(UNSATURATED).write_csv(file)
    for method in ("auto", "wald"):
        assert main(["fit", file, SATURATION, "--json", "--confint", method]) == 0
        assert json.loads(capsys.readouterr().out)["intervals"]["K"] == approx(fit.confint(method=method)["K"])
    assert main(["fit", file, SATURATION, "--confint", "bootstrap"]) == 0
    assert "Intervals: bootstrap" in capsys.readouterr().out
    assert main(["fit", file, SATURATION, "--confint", "wald", "--by", "x"]) == 1  # No group has rows enough.


def test_a_fit_refits_nothing_until_it_is_asked():
    calls = []

    def counted(x, V, K):
        calls.append(1)
        return opaque_saturation(x, V, K)

    fit = pz.fit(counted, UNSATURATED, start={"V": 10, "K": 20})
    fitting = len(calls)
    fit.confint()
    profiling = len(calls)
    fit.confint(), fit.table()
    assert fitting + 20 < profiling == len(calls) - 2  # Each checks by one call that the function has not changed.


@pytest.mark.parametrize("model", ["y = a + b*x", "y = a*exp(-k*x) + c"])
def test_a_well_determined_fit_keeps_walds(model):
    x = np.linspace(0, 10, 200)
    fit = pz.fit(model, {"x": x, "y": responses(5 * np.exp(-0.6 * x) + 1, 0.1, 1)[0]})
    assert fit.confint() == fit.confint(method="wald") and "Intervals" not in repr(fit)


def test_half_a_sigmoid_is_covered_and_flagged():
    fits = list(fits_of("4pl", DOSES, responses(100 / (1 + 100 / DOSES), 5, 80)))
    held = {
        method: np.mean([low <= 100 <= high for low, high in (fit.confint(method=method)["ec50"] for fit in fits)])
        for method in ("auto", "wald")
    }
    assert held["wald"] < 0.8 and held["auto"] > 0.92
    assert np.mean(["weakly_determined" in codes(fit) for fit in fits]) > 0.95


def test_a_weak_parameter_is_flagged_beside_a_bound():
    y = responses(100 / (1 + 100 / DOSES) - 6, 5, 1)[0]
    fit = pz.fit("4pl", {"x": DOSES, "y": y}, bounds={"bottom": (0, None)}, fixed={"hill": 1})
    assert "at_bound" in codes(fit) and "ec50" in finding(fit, "weakly_determined").names


@pytest.mark.parametrize(
    ("model", "x", "draws", "least", "most"),
    [
        ("4pl", 10 * DOSES, responses(100 / (1 + 3 / DOSES), 5, 100), 0, 1),
        ("y = a*exp(-x/tau) + c", TEN[::3], responses(5 * np.exp(-TEN[::3] / 7) + 1, 0.2, 100), 20, 80),
        (SATURATION, X, responses(10 * X / (12 + X), 0.2, 100), 5, 80),
    ],
)
def test_a_batch_flags_the_curves_that_their_single_fits_flag(model, x, draws, least, most):
    fits = pz.fit_many(model, {"x": x, "y": draws})
    alone = [(codes(fit) or ["ok"])[0] for fit in fits_of(model, x, draws)]
    assert [status for status in fits.status if status != "failed"] == alone
    assert least <= alone.count("weakly_determined") <= most


def test_cancelling_coefficients_are_not_taken_for_weakness():
    counts = np.random.default_rng(0).poisson(np.exp(1 + 0.06 * np.arange(40)), (30, 40))
    fits = pz.fit_many("y ~ poly(x, 2)", {"x": 1.8e9 + np.arange(40.0), "y": counts}, family="poisson")
    assert "weakly_determined" not in fits.status


def test_the_interval_of_a_width_leaves_out_its_mirror_image():
    x = np.linspace(0, 10, 25)
    draws = np.random.default_rng(1).normal(1 + 2 * np.exp(-((x - 5) ** 2) / 4.5), 0.5, (150, 25))[135:]
    for fit in fits_of("y = a*exp(-(x - m)^2/(2*s^2)) + c", x, draws):
        assert fit.confint()["s"][0] > 0


def test_a_band_at_a_bound_is_that_of_the_profile(tmp_path):
    fit = pz.fit("y = b*x", FALLING, bounds={"b": (0, None)})
    fit.save(tmp_path / "fit.json")
    assert fit.params["b"] == 0
    for level, tolerance in ((0.9, 1e-5), (0.95, 1e-5), (0.97, 0.1)):
        steepest = optimize.brentq(lambda b: np.sum((FALLING["y"] - b * TEN) ** 2) - cutoff(fit, level), 0, 1)  # noqa: B023
        for each, rtol in ((fit, 1e-5), (pz.load(tmp_path / "fit.json"), tolerance)):
            assert_allclose(each.interval([1, 10], level=level), [[0, 0], [steepest, 10 * steepest]], rtol)
            assert each.confint(level)["b"] == approx((0, steepest), rel=rtol)


def test_a_band_at_the_edge_of_a_familys_range_is_the_likelihood_ratios():
    x, k = np.arange(5.0), np.array([0, 3, 9, 12, 17])
    fit = pz.fit("y = a + b*x", {"x": x, "y": k / 20}, family="binomial", weights=20)

    def deviance(first):
        def given(last):
            return -2 * stats.binom.logpmf(k, 20, first + (last - first) * x / 4).sum()

        return optimize.minimize_scalar(given, bounds=(0.01, 0.9999), options={"xatol": 1e-10}).fun

    highest = optimize.brentq(lambda first: deviance(first) - deviance(0) - stats.chi2.ppf(0.95, 1), 1e-9, 0.5)
    assert_allclose(fit.interval([0]), [[0], [highest]], rtol=0.03, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "curve", "name", "place"),
    [
        ("y = where(x < c, a, b)", lambda x: 1.5 * (x >= 5.05), "c", 5.05),
        ("y = a + b*x + d*(x > c)", lambda x: 0.2 * x + 2 * (x > 4.1), "c", 4.1),
        ("y = a + b*x + c*max(x - k, 0)", lambda x: 1 + 0.2 * x + np.maximum(x - 6, 0), "k", 6),
    ],
)
def test_a_break_and_the_band_beside_it_are_covered(model, curve, name, place):
    beside, held = place + np.array([-0.2, 0.05]), []
    for fit in fits_of(model, TEN, responses(curve(TEN), 0.7, 80)):
        (low, high), (first, last) = fit.interval(beside), fit.confint()[name]
        held.append([*((low <= curve(beside)) & (curve(beside) <= high)), first <= place <= last])
    assert np.mean(held, axis=0).min() >= 0.9  # Two standard errors of 80 trials below 0.95.


def test_a_function_of_several_weak_parameters_gets_its_own_profile():
    fit = pz.fit(SATURATION, UNSATURATED)
    slope = fit.derive("V/K")

    def rss(u, ratio):
        return np.sum((UNSATURATED["y"] - ratio * X / (1 + u * X)) ** 2)

    for end in (slope.low, slope.high):
        assert optimize.minimize_scalar(rss, bounds=(-0.05, 1), args=(end,)).fun == approx(cutoff(fit), rel=1e-4)


@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_a_fit_too_large_to_profile_keeps_its_width_at_a_bound(monkeypatch, family):
    x = np.linspace(0, 10, 20_000)
    data = {"x": x, "y": np.random.default_rng(0).gamma(30, (20 + 50 * np.exp(-0.5 * x)) / 30)}

    def answers():
        fit = pz.fit("y = a*exp(-k*x) + c", data, family=family, bounds={"c": (20.1, None)}, fixed={"a": 50})
        assert fit.params["c"] == 20.1
        ends, total = np.array([*fit.confint().values()]).T[:, 1:], fit.derive("c + k")
        band = np.array(fit.interval([1, 10])) - fit.predict([1, 10])
        return [*(ends - [fit.params["k"], 20.1]).flat, *band.flat, total.low - total.value, total.high - total.value]

    profiled = answers()
    monkeypatch.setattr(region, "_MOST_WORK", 0)
    assert answers() == approx(profiled, rel=0.02)


def gompertz(x, a, k, m):
    return a * np.exp(-np.exp(-k * (x - m)))


def test_the_band_covers_a_lag_phase_and_is_walds_where_that_holds():
    x, places, hits = np.linspace(0, 20, 21), np.array([3.0, 4, 5]), []
    truth = gompertz(places, 8, 0.7, 8)
    for y in responses(gompertz(x, 8, 0.7, 8), 0.4, 150):
        low, high = pz.fit(gompertz, {"x": x, "y": y}).interval(places)
        hits.append((low <= truth) & (truth <= high))
    assert np.mean(hits, axis=0).min() >= 0.92

    y = responses(gompertz(x, 8, 0.7, 8), 0.05, 1)[0]
    found, covariance = optimize.curve_fit(gompertz, x, y, [8, 0.7, 8], xtol=1e-14, ftol=1e-14)
    slopes = np.array([gompertz(9, *(found + 1e-20j * unit)).imag * 1e20 for unit in np.eye(3)])
    reach = stats.t.ppf(0.975, 18) * np.sqrt(slopes @ covariance @ slopes)
    ends = np.ravel(pz.fit(gompertz, {"x": x, "y": y}).interval([9]))
    assert ends == approx(gompertz(9, *found) + reach * np.array([-1, 1]), rel=1e-6)


@pytest.mark.parametrize("noise", [0.005, 0.05])
def test_a_loaded_fit_derives_and_bands_as_the_live_one(noise, tmp_path):
    for y in responses(2 * TEN**2 / (50 + TEN**2), noise, 6):
        live = pz.fit("dose_response", {"x": TEN, "y": y})
        live.save(tmp_path / "fit.json")
        loaded = pz.load(tmp_path / "fit.json")
        ours, theirs = (fit.derive("ec50*9^(1/hill)") for fit in (live, loaded))
        assert (theirs.low, theirs.high) == approx((ours.low, ours.high), rel=0.05)
        assert_allclose(loaded.interval([0.1, 5, 40]), live.interval([0.1, 5, 40]), rtol=1e-9)


@pytest.mark.parametrize("count", [40, 4200])
def test_a_step_in_an_untraced_function_is_that_of_the_formula(count):
    def step(x, a, b, k):
        return np.where(np.array(x, dtype=float) < k, a, b)

    x = np.linspace(0, 10, count)
    data = {"x": x, "y": responses(1.0 * (x > 6), 0.4, 1)[0]}
    called, typed = pz.fit(step, data), pz.fit("y = where(x < k, a, b)", data)
    with pytest.raises(pz.FormulaError, match="could not be traced"):
        called.save("never written")
    assert codes(called) == codes(typed) == ["at_step"]
    assert called.params == approx(typed.params, abs=0.01)
    assert_allclose(called.interval([2, 5.999, 6.001]), typed.interval([2, 5.999, 6.001]), atol=0.02)


def test_a_quantile_with_few_rows_beyond_it_is_covered():
    x, hits = np.linspace(0, 10, 80), []
    for y in responses(2 * x, 1, 200):
        fit = pz.fit("y ~ x", {"x": x, "y": y}, quantile=0.9)
        (low, high), wald = fit.confint()["x"], fit.confint(method="wald")["x"]
        assert low <= wald[0] < wald[1] <= high
        hits.append(low <= 2 <= high)
    assert np.mean(hits) >= 0.93

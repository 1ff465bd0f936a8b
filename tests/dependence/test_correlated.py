"""Generalised least squares, against statsmodels and the likelihood written out with whole matrices."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.signal import lfilter

import piazzi as pz
from piazzi.cli import main

DECAY = "y = a*exp(-k*x) + c"


def series(count=120, rho=0.7, seed=0):
    rng, x = np.random.default_rng(seed), np.linspace(0, 6, count)
    noise = 0.05 * lfilter([1], [1, -rho], rng.normal(size=count + 200))[200:]
    return pd.DataFrame({"x": x, "z": rng.normal(size=count), "y": 3 * np.exp(-0.8 * x) + 1 + noise, "v": x + noise})


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def covariance(count=120):
    sizes, place = np.linspace(0.05, 0.1, count), np.arange(count)
    return np.outer(sizes, sizes) * 0.7 ** np.abs(place[:, None] - place)


def likeliest(y, design, places, same=1.0, sizes=1.0):
    def at(rho):
        return sm.GLS(y, design, sigma=rho ** np.abs(places[:, None] - places) * same * np.outer(sizes, sizes)).fit()

    rho = optimize.brentq(lambda rho: at(rho + 1e-5).llf - at(rho - 1e-5).llf, -0.95, 0.97, xtol=1e-12)
    return rho, at(rho)


def assert_same(fit, rho, expected):
    assert fit.to_dict()["rho"] == pytest.approx(rho, abs=1e-8)
    assert_allclose(list(fit.params.values()), expected.params, rtol=1e-7)
    assert_allclose(list(fit.stderr.values()), expected.bse, rtol=1e-7)
    assert fit.loglik == pytest.approx(expected.llf, rel=1e-10)


@pytest.mark.parametrize("rho", [-0.6, 0.0, 0.85])
def test_ar1_is_the_optimum_of_the_exact_likelihood(rho):
    table = series(rho=rho)
    fit = pz.fit("v ~ x + z", table, correlation="ar1")
    found, expected = likeliest(table.v, sm.add_constant(table[["x", "z"]]), np.arange(120))
    assert_same(fit, found, expected)
    assert fit.r2 == pytest.approx(expected.rsquared) and fit.aic == pytest.approx(10 - 2 * expected.llf)


def test_ar1_reaches_across_missing_and_excluded_rows_with_weights():
    table = series().assign(w=np.linspace(1, 3, 120))
    table.loc[[0, 10, 11, 12, 60], "v"] = np.nan
    fit = pz.fit("v ~ x", table, correlation="ar1", exclude=[31, 33], where="x < 5 | x > 5.3", weights="w")
    kept = table.drop([30, 32]).query("x < 5 or x > 5.3").dropna()
    assert_same(fit, *likeliest(kept.v, sm.add_constant(kept.x), kept.index.to_numpy(), sizes=kept.w**-0.5))


def test_ar1_stays_within_groups_whose_rows_alternate():
    table = pd.concat([series(40, seed=k).assign(g="abc"[k]) for k in range(3)]).rename_axis("t").reset_index()
    table = table.sort_values(["t", "g"], ignore_index=True)
    table.loc[[7, 10, 50], "v"] = np.nan
    kept = table.dropna()
    fit = pz.fit("v = a + b*x", table, by="g", shared=["b"], correlation="ar1")
    design, same = np.column_stack([pd.get_dummies(kept.g), kept.x]), np.equal.outer(*[kept.g.to_numpy()] * 2)
    assert_same(fit, *likeliest(kept.v, design, kept.t.to_numpy(), same))
    many = pz.fit_many("v ~ x", table, by="g", correlation="ar1")
    assert_allclose(many.group("b").cov, pz.fit("v ~ x", table[table.g == "b"], correlation="ar1").cov, rtol=1e-9)


def test_a_long_series_is_summed_in_pieces_without_loss():
    table = series(30_000)
    for data in (table, table.assign(v=table.v.mask(table.z > 1))):
        fit, descended = (pz.fit("v = a + b*x", data, correlation="ar1", bounds=b) for b in (None, {"b": (0, 9)}))
        assert_allclose(descended.cov, fit.cov, rtol=1e-7)
        assert descended.rss == pytest.approx(fit.rss, rel=1e-9)
        assert fit.to_dict()["rho"] == pytest.approx(0.7, abs=0.02) and "serial" not in str(fit.findings)


@pytest.mark.parametrize("sigma", [None, 0.07])
def test_a_curve_with_ar1_errors_needs_no_start(sigma):
    table, apart = series(), np.abs(np.arange(120)[:, None] - np.arange(120))
    fit = pz.fit(DECAY, table, correlation="ar1", sigma=sigma)

    def loglik(point):
        scale = sigma or point[4]
        return stats.multivariate_normal.logpdf(table.y, decay(table.x, *point[:3]), scale**2 * point[3] ** apart)

    best = np.array([*fit.params.values(), fit.to_dict()["rho"], fit.rmse])
    assert loglik(best) == pytest.approx(fit.loglik, rel=1e-10)
    assert max(abs(loglik(best + step) - loglik(best - step)) / 2e-6 for step in 1e-6 * np.eye(5)) < 1e-4
    auto, profile, drawn = (
        np.diff(list(fit.confint(method=m, resamples=200).values())) for m in ("wald", "profile", "bootstrap")
    )
    assert_allclose(profile, auto, rtol=0.05)
    assert_allclose(drawn, auto, rtol=0.25)
    assert not fit.findings and fit.diagnostics()["leverage"].sum() == pytest.approx(3)


def test_ar1_intervals_cover_in_a_short_series():
    hits = []
    for seed in range(300):
        ends = pz.fit("v ~ x + z", series(100, 0.8, seed), correlation="ar1").confint()
        hits.append([ends["x"][0] < 1 < ends["x"][1], ends["z"][0] < 0 < ends["z"][1]])
    assert np.mean(hits, axis=0).min() > 0.92 and np.mean(hits, axis=0).max() < 0.985


def test_every_interval_allows_for_the_doubt_in_rho_and_is_saved(tmp_path):
    fit = pz.fit("v ~ x", series(), correlation="ar1")
    fit.save(tmp_path / "fit.json")
    for each in (fit, pz.load(tmp_path / "fit.json")):
        (low, high), slope = each.confint()["Intercept"], each.derive("2*x")
        assert high - low > 2.1 * stats.t.ppf(0.975, 118) * fit.stderr["Intercept"]
        assert_allclose(np.ravel(each.interval({"x": [0.0]})), [low, high], rtol=1e-9)
        assert_allclose([slope.low, slope.high], 2 * np.array(fit.confint()["x"]), rtol=1e-9)
        assert each.interval({"x": [each.invert(3.0, kind="confidence").low]})[1][0] == pytest.approx(3.0)
        assert min(map(abs, each.confint(1 - each.table()["p_value"][0])["Intercept"])) < 1e-7
        assert each.to_dict()["rho"] == fit.to_dict()["rho"] and "rho" in str(each)
    assert "AR(1)" in fit.report()


def test_a_random_walk_is_flagged_and_an_exact_fit_has_no_correlation():
    assert "persistent_errors" in str(pz.fit("v ~ x", series(rho=1.0, seed=1), correlation="ar1").findings)
    assert pz.fit("y ~ x", {"x": np.arange(9), "y": 2 * np.arange(9)}, correlation="ar1").to_dict()["rho"] == 0


def test_compare_uses_the_likelihood_ratio():
    small, large = (pz.fit(model, series(), correlation="ar1") for model in ("v ~ x", "v ~ x + z"))
    assert pz.compare(small, large)["statistic"][1] == pytest.approx(2 * (large.loglik - small.loglik))
    other = pz.fit("v ~ x + z", series(), sigma=np.diag(covariance().diagonal()))
    assert pz.compare(pz.fit("v ~ x", series(), sigma=covariance()), other)["test"][1] is None


def test_a_known_covariance_agrees_with_statsmodels():
    table, matrix = series(), covariance()
    table.loc[5, "v"] = np.nan
    fit, kept = pz.fit("v ~ x + z", table, sigma=matrix, exclude=[9]), np.setdiff1d(np.arange(120), [5, 8])
    design, own = sm.add_constant(table[["x", "z"]]).iloc[kept], matrix[np.ix_(kept, kept)]
    expected = sm.GLS(table.v[kept], design, sigma=own).fit(cov_type="fixed scale")
    assert_allclose(list(fit.params.values()), expected.params, rtol=1e-9)
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-9)
    assert fit.rss == pytest.approx(expected.ssr) and fit.r2 == pytest.approx(expected.rsquared)
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(fit.residuals, cov=own))


def test_a_curve_with_a_known_covariance_agrees_with_scipy(tmp_path):
    table, matrix = series(), covariance()
    given = {"sigma": matrix, "absolute_sigma": True}
    values, cov = optimize.curve_fit(decay, table.x, table.y, (3, 1, 1), ftol=1e-14, xtol=1e-14, **given)
    fit = pz.fit(DECAY, table, sigma=matrix)
    for found in ((list(fit.params.values()), fit.cov), pz.curve_fit(decay, table.x, table.y, **given)):
        assert_allclose(found[0], values, rtol=1e-7)
        assert_allclose(found[1], cov, rtol=1e-5)
    assert not fit.findings and "covariance matrix" in fit.report()
    fit.save(tmp_path / "fit.json")
    assert pz.load(tmp_path / "fit.json").confint() == fit.confint()


@pytest.mark.parametrize("form", ["npy", "spaces", "bare", "header", "labelled", "named"])
def test_the_shell_reads_a_covariance(form, tmp_path, capsys):
    table, matrix = series(20), covariance(20)
    data, path = str(tmp_path / "data.csv"), str(tmp_path / ("matrix.npy" if form == "npy" else "matrix.csv"))
    table.to_csv(data, index=False)
    if form in ("npy", "spaces"):
        (np.save if form == "npy" else np.savetxt)(path, matrix)
    else:
        names = [f"p{k}" for k in range(20)] if form == "named" else None
        pd.DataFrame(matrix, names, names).to_csv(path, header=form != "bare", index=form in ("labelled", "named"))
    assert main(["fit", data, "v ~ x", "--covariance", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["stderr"] == pytest.approx(pz.fit("v ~ x", table, sigma=matrix).stderr)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sigma": np.ones((120, 120))}, "positive definite"),
        ({"sigma": -np.eye(120)}, "positive definite"),
        ({"sigma": np.eye(119)}, "has 120 rows"),
        ({"sigma": np.ones((120, 3))}, "square"),
        ({"sigma": np.tril(covariance())}, "symmetric"),
        ({"sigma": np.full((120, 120), np.nan)}, "finite"),
        ({"sigma": covariance(), "correlation": "ar1"}, "cannot be combined"),
        ({"sigma": covariance(), "errors": "HC3"}, "cannot be combined"),
        ({"sigma": covariance(), "loss": "huber"}, "cannot be combined"),
        ({"correlation": "ar2"}, "ar1"),
        ({"correlation": "ar1", "family": "gamma"}, "HAC"),
        ({"correlation": "ar1", "ridge": 1}, "cannot be combined"),
        ({"correlation": "ar1", "where": "x < 0.16"}, "Too few rows"),
        ({"correlation": "ar1", "y": ["y", "v"]}, "one reading"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(pz.PiazziError, match=words):
        pz.fit("r = a + b*x" if "y" in options else "y = a + b*x", series(), **options)


@pytest.mark.parametrize(
    "options",
    [{"full_output": True}, {"loss": "soft_l1", "method": "trf"}, {"bounds": (0, [9, 9, 0.9])}, {"nan_policy": "omit"}],
    ids=str,
)
def test_the_extras_of_curve_fit_are_those_of_the_whitened_rows(options):
    def slopes(x, a, k, c):
        return np.column_stack([np.exp(-k * x), -a * x * np.exp(-k * x), np.ones(len(x))])

    x, y = series()[["x", "y"]].to_numpy().T.copy()
    y[7] = np.nan if "nan_policy" in options else y[7]
    given = {"p0": (3, 1, 0.8), "sigma": covariance(), "jac": slopes, "ftol": 1e-15, "xtol": 1e-15, **options}
    ours, theirs = (fit(decay, x, y, **given) for fit in (pz.curve_fit, optimize.curve_fit))
    assert_allclose(ours[0], theirs[0], rtol=1e-6)
    assert_allclose(ours[1], theirs[1], rtol=1e-4)
    if "full_output" in options:
        assert_allclose(ours[2]["fvec"], theirs[2]["fvec"], atol=1e-6)

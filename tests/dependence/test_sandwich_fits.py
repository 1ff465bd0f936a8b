"""`errors` and `cluster` for the whole fit, against statsmodels and by every route."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import piazzi as pz
from piazzi.cli import main

KINDS = pytest.mark.parametrize(
    "options", [{"errors": "HC1"}, {"errors": "HC3"}, {"errors": "HAC", "lags": 7}, {"cluster": "firm"}], ids=str
)


def panel(count=300, seed=0):
    rng = np.random.default_rng(seed)
    firm, x, z = rng.integers(30, size=count), rng.uniform(0, 3, count), rng.normal(size=count)
    y = 1 + 2 * x - z + rng.normal(size=30)[firm] + x * rng.normal(size=count)
    counts = rng.poisson(np.exp(0.5 + 0.4 * x + 0.3 * rng.normal(size=30)[firm]))
    labels = [f"f{k}" for k in firm]
    return pd.DataFrame({"x": x, "z": z, "y": y, "n": counts, "firm": labels, "id": firm * 0.5, "w": 1 / (1 + x)})


def oracle(model, table, options):
    if "cluster" in options:
        return model.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(table.firm)[0]}, use_t=True)
    return model.fit(
        cov_type=options["errors"], cov_kwds={"maxlags": options["lags"]} if "lags" in options else None, use_t=True
    )


def codes(fit):
    return {finding.code for finding in fit.findings}


@KINDS
@pytest.mark.parametrize("count", [300, 40_000])
def test_a_regression_agrees_with_statsmodels(options, count):
    table = panel(count)
    fit, expected = (
        pz.fit("y ~ x + z", table, weights="w", **options),
        oracle(smf.wls("y ~ x + z", table, weights=table.w), table, options),
    )
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-9)
    assert_allclose(list(fit.confint().values()), expected.conf_int(), rtol=1e-9)
    assert_allclose(fit.table()["p_value"], expected.pvalues, rtol=1e-6, atol=1e-300)
    ends = expected.t_test(np.column_stack([np.ones(3), table.x[:3], table.z[:3]])).conf_int()
    assert_allclose(np.transpose(fit.interval(table[:3])), ends, rtol=1e-9)
    total = fit.derive("x + z")
    assert_allclose([total.low, total.high], expected.t_test("x + z").conf_int()[0], rtol=1e-9)


@pytest.mark.parametrize("options", [{"errors": "HAC", "lags": 3}, {"cluster": "firm"}], ids=str)
def test_a_family_agrees_with_statsmodels(options):
    table = panel()
    expected = oracle(smf.glm("n ~ x", table, family=sm.families.Poisson()), table, options)
    assert_allclose(pz.fit("n ~ x", table, family="poisson", **options).cov, expected.cov_params(), rtol=1e-7)


@KINDS
def test_a_curve_has_the_errors_of_its_tangent_plane(options):
    table = panel()
    fit = pz.fit("y = a*exp(b*x)", table, **options)
    a, b = fit.params.values()
    jacobian = np.column_stack([np.exp(b * table.x), a * table.x * np.exp(b * table.x)])
    assert_allclose(fit.cov, oracle(sm.OLS(fit.residuals, jacobian), table, options).cov_params(), rtol=1e-7)
    wald, profile = (np.diff(list(fit.confint(method=method).values())) for method in ("wald", "profile"))
    assert_allclose(profile, wald, rtol=0.02)
    assert fit.diagnostics().equals(pz.fit("y = a*exp(b*x)", table).diagnostics())
    with pytest.raises(pz.FormulaError, match="bootstrap"):
        fit.confint(method="bootstrap")


@KINDS
def test_every_route_agrees(options, tmp_path, capsys):
    table, path, saved = panel(), str(tmp_path / "panel.csv"), tmp_path / "fit.json"
    table.loc[[3, 50], "y"] = np.nan
    table.to_csv(path, index=False)
    fit = pz.fit("y ~ x + z", table, **options)
    assert_allclose(fit.cov, oracle(smf.ols("y ~ x + z", table), table.dropna(), options).cov_params(), rtol=1e-9)
    assert_allclose(pz.fit("y ~ x + z", path, stream=True, **options).cov, fit.cov, rtol=1e-9)
    many = pz.fit_many("y ~ x + z", pd.concat([table.assign(g=k) for k in range(10)]), by="g", **options)
    assert_allclose(many[4].cov, fit.cov, rtol=1e-9)
    assert_allclose(many.stderr["x"], fit.stderr["x"], rtol=1e-9)
    flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    assert main(["fit", path, "y ~ x + z", "--json", "--save", str(saved), *flags]) == 0
    assert json.loads(capsys.readouterr().out)["stderr"] == pytest.approx(fit.stderr, rel=1e-9)
    loaded = pz.load(saved)
    assert_allclose(loaded.interval(table[:2]), fit.interval(table[:2]), rtol=1e-9)
    assert loaded.summary().errors == fit.summary().errors
    assert fit.summary().errors in fit.report().replace("&#x27;", "'")


@pytest.mark.parametrize("lags", [2, 40])
def test_hac_stays_within_the_groups_of_a_joint_fit(lags):
    table = panel(90).assign(g=list("abc") * 30)
    fit = pz.fit("y = a + b*x", table, by="g", shared=["b"], errors="HAC", lags=lags)
    design, place = np.column_stack([pd.get_dummies(table.g), table.x]), np.arange(90)
    apart = np.abs(place[:, None] - place)
    weights = np.maximum(1 - apart // 3 / (lags + 1), 0) * (apart % 3 == 0)
    pulls = np.linalg.pinv(design) * fit.residuals
    assert_allclose(fit.cov, pulls @ weights @ pulls.T, rtol=1e-9)


def test_clusters_may_be_numbers_an_array_or_a_predictor():
    table = panel()
    expected = pz.fit("y ~ x", table, cluster="firm")
    for cluster in ("id", table.firm, list(table.firm), table.id.to_numpy() * 2):
        assert_allclose(pz.fit("y ~ x", table, cluster=cluster).cov, expected.cov, rtol=1e-12)
    assert list(pz.fit("y ~ .", table[["y", "x", "firm"]], cluster="firm").params) == list(expected.params)
    assert len(pz.fit("y ~ x + id", table, cluster="id").params) == 3
    effects = pz.fit("y ~ x + firm", table, cluster="firm")
    assert effects.stderr["x"] == pytest.approx(oracle(smf.ols("y ~ x + firm", table), table, {"cluster": 1}).bse["x"])
    assert "cluster_effects" in codes(effects)
    assert "few_clusters" in codes(pz.fit("y ~ x", table, cluster=np.arange(300) % 6))


def test_compare_tests_by_the_sandwich():
    table = panel()
    found = pz.compare(*(pz.fit(model, table, cluster="firm") for model in ("y ~ x", "y ~ x + z + w"))).row(
        1, named=True
    )
    expected = oracle(smf.ols("y ~ x + z + w", table), table, {"cluster": 1}).f_test("z = 0, w = 0")
    assert_allclose([found["statistic"], found["p_value"]], [expected.fvalue, expected.pvalue], rtol=1e-7)


def test_a_finding_ends_only_with_an_option_that_mends_it():
    rng, x = np.random.default_rng(1), np.linspace(0, 1, 1000)

    def found(noise, **options):
        return pz.fit("y ~ x", {"x": x, "y": 30 * x + noise, "g": np.arange(1000) // 20}, **options)

    uneven = rng.normal(size=1000) * (0.05 + x**3)
    assert 'errors="HC3"' in next(f.message for f in found(uneven).findings if f.code == "uneven_scatter")
    assert "uneven_scatter" not in codes(found(uneven, errors="HC3"))
    assert "uneven_scatter" in codes(found(uneven, correlation="ar1"))
    mild, strong = (lfilter([1], [1, -rho], rng.normal(size=1000)) for rho in (0.5, 0.9))
    assert 'correlation="ar1"' in next(f.message for f in found(strong).findings if f.code == "serial_correlation")
    assert not codes(found(strong, correlation="ar1")) and not codes(found(mild, errors="HAC"))
    for options in ({"errors": "HC3"}, {"errors": "HAC"}, {"errors": "HAC", "lags": 2}):
        assert "serial_correlation" in codes(found(strong, **options))
    assert "serial_correlation" in codes(found(strong, cluster=np.arange(1000) // 2))
    grouped = rng.normal(size=50).repeat(20) + rng.normal(size=1000)
    assert "serial_correlation" in codes(found(grouped)) and not codes(found(grouped, cluster="g"))
    assert 'correlation="ar1"' not in str(found(grouped).findings) and "`cluster`" in str(found(grouped).findings)
    for options in ({"correlation": "ar1"}, {"errors": "HAC"}):
        assert "serial_correlation" in codes(found(grouped, **options))


def test_a_band_allows_for_a_step_and_a_bound():
    x = np.linspace(0, 1, 100)
    data = {"x": x, "y": (x > 0.5) + np.random.default_rng(0).normal(0, 0.1, 100)}
    fit = pz.fit("y = a + b*(x > c)", data, errors="HC3")
    low, high = fit.interval({"x": [0.502]})
    assert low[0] < 0.1 and high[0] > 0.9
    bounded = pz.fit("y = a + b*x", panel(), bounds={"b": (2.3, None)}, cluster="firm")
    assert bounded.params["b"] == 2.3 and bounded.derive("a + 3*b").high > bounded.params["a"] + 3 * 2.3


def test_the_chosen_lags_are_reported():
    fit = pz.fit("y ~ x", panel(), errors="hac")
    assert fit.stderr == pz.fit("y ~ x", panel(), errors="HAC", lags=fit.to_dict()["lags"]).stderr
    assert fit.table("HC3").equals(pz.fit("y ~ x", panel()).table("HC3"))


def test_peaks_and_inversion_use_the_sandwich():
    x = np.linspace(-5, 5, 200)
    data = {"x": x, "y": np.random.default_rng(0).poisson(3 + 400 * stats.norm.pdf(x, 0, 0.5))}
    plain, fit = (pz.fit("peaks(gaussian, 1) + constant", data, errors=errors) for errors in (None, "HC3"))
    assert fit.peaks()["area_stderr"][0] > 1.3 * plain.peaks()["area_stderr"][0]
    line = pz.fit("y ~ x", panel(), cluster="firm")
    found = line.invert(4.0, kind="confidence")
    assert line.interval({"x": [found.low]})[1][0] == pytest.approx(4.0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"errors": "HC9"}, "HC1"),
        ({"lags": 3}, "only with"),
        ({"errors": "HAC", "lags": -1}, "whole number"),
        ({"errors": "HAC", "lags": 2.5}, "whole number"),
        ({"errors": "HAC", "lags": 300}, "300 rows"),
        ({"errors": "HC3", "cluster": "firm"}, "cannot be combined"),
        ({"errors": "HC3", "loss": "huber"}, "cannot be combined"),
        ({"cluster": "firm", "ridge": 1}, "cannot be combined"),
        ({"cluster": "firm", "correlation": "ar1"}, "cannot be combined"),
        ({"cluster": "frim"}, "firm"),
        ({"cluster": ["firm", "id"]}, "one column"),
        ({"cluster": np.zeros(300)}, "Too few clusters"),
        ({"cluster": np.arange(300) % 2}, "Too few clusters"),
        ({"cluster": np.arange(5)}, "differ in length"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(pz.PiazziError, match=words):
        pz.fit("y ~ x", panel(), **options)


def test_an_online_fit_says_why_it_has_none():
    with pytest.raises(pz.FormulaError, match="final estimates"):
        pz.Online("y ~ x", errors="HC3")


@pytest.mark.parametrize("model", ["y ~ x", "y = a + b*exp(k*x)"])
@pytest.mark.parametrize("options", [{"errors": "HC3"}, {"errors": "HAC"}, {"cluster": "firm"}])
def test_the_classical_table_of_a_sandwich_fit(model, options, tmp_path):
    fit, plain = pz.fit(model, panel(), **options), pz.fit(model, panel())
    assert fit.table()["stderr"].to_list() == list(fit.stderr.values()) != list(plain.stderr.values())
    np.testing.assert_allclose(fit.table("classical").drop("parameter"), plain.table().drop("parameter"), rtol=1e-6)
    assert plain.table("classical").equals(plain.table())
    fit.save(tmp_path / "fit.json")
    with pytest.raises(pz.DataError, match="only its own errors"):
        pz.load(tmp_path / "fit.json").table("classical")

"""Type II tests and adjusted R², against statsmodels and against the definition."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import piazzi as pz
from piazzi.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


def assert_same(table, other, rtol=1e-7):
    assert table["df"].to_list() == other["df"].to_list()
    assert_allclose(table.select("statistic", "p_value"), other.select("statistic", "p_value"), rtol=rtol)


def nested_pairs(terms):
    """The formulas' right sides without each term and with it, both without the terms that contain it."""
    for term in terms:
        others = [other for other in terms if not set(term.split(":")) <= set(other.split(":"))]
        yield " + ".join(["1", *others]), " + ".join(["1", *others, term])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("right", ["x + z", "a*b", "a*b*x + z", "a + a:x", "a + x - 1", 'I(a == "q")*x + b'])
def test_as_statsmodels(survey, right, weighted):
    fit = pz.fit(f"y ~ {right}", survey, weights="w" if weighted else None)
    peer = smf.wls(f"y ~ {right}", survey, weights=survey["w"] if weighted else 1.0).fit()
    table = fit.anova()
    theirs = sm.stats.anova_lm(peer, typ=2).loc[table["term"].to_list()]
    assert len(table) == len(sm.stats.anova_lm(peer, typ=2)) - 1
    assert_allclose(table.select("sum_sq", "df", "statistic", "p_value"), theirs, rtol=1e-7)
    assert fit.r2_adjusted == pytest.approx(peer.rsquared_adj, rel=1e-10)


@pytest.mark.parametrize("right", ["a*b + x", "a*x + z + twice", "a*b*x", "a + b + both + x"])
def test_rank_deficient_designs_compare_nested_fits(survey, right):
    data = survey[(survey["a"] != "r") | (survey["b"] != "v")]
    data = data.assign(twice=2 * data["z"] - 0.3 * data["x"], both=data["a"] + data["b"])
    fit = pz.fit(f"y ~ {right}", data)
    table = fit.anova()
    assert np.isnan(list(fit.params.values())).any()
    for row, pair in zip(table.to_dicts(), nested_pairs(table["term"].to_list()), strict=True):
        small, large = (smf.ols(f"y ~ {side}", data).fit() for side in pair)
        assert row["df"] == small.df_resid - large.df_resid
        expected = (small.ssr - large.ssr) / row["df"] / fit.sigma**2 if row["df"] else np.nan
        assert_allclose(row["statistic"], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("left", "family", "peer"),
    [
        ("count", "poisson", sm.families.Poisson()),
        ("event", "binomial", sm.families.Binomial()),
        ("size", "gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
@pytest.mark.parametrize("empty_cell", [False, True])
def test_families_have_likelihood_ratios(survey, left, family, peer, empty_cell):
    data = survey[(survey["a"] != "r") | (survey["b"] != "v")] if empty_cell else survey
    table = pz.fit(f"{left} ~ a*b + x", data, family=family).anova()

    def glm(right):
        return smf.glm(f"{left} ~ {right}", data, family=peer).fit(tol=1e-13, tol_criterion="params")

    scale = glm("a*b + x").scale
    for row, pair in zip(table.to_dicts(), nested_pairs(table["term"].to_list()), strict=True):
        small, large = map(glm, pair)
        ratio, df = (small.deviance - large.deviance) / scale, small.df_resid - large.df_resid
        assert (row["test"], row["df"]) == ("likelihood ratio", df)
        assert_allclose([row["statistic"], row["p_value"]], [ratio, stats.chi2.sf(ratio, df)], rtol=1e-7)


@pytest.mark.parametrize("seed", [5, 8, 17, 37])
def test_sparse_cells_whatever_the_origin_and_units(seed):
    random = np.random.default_rng(seed)
    count = random.integers(37, 50)
    data = {name: random.choice(list(levels), count) for name, levels in (("a", "abcd"), ("b", "uvw"), ("c", "pq"))}
    data = pd.DataFrame(data | {"x": random.normal(size=count), "y": random.normal(size=count)})
    table = pz.fit("y ~ a*b*c + a*b*x", data.assign(x=(data["x"] + 1000) * 1e6)).anova()
    for row, pair in zip(table.to_dicts(), nested_pairs(table["term"].to_list()), strict=True):
        small, large = (smf.ols(f"y ~ {side}", data).fit() for side in pair)
        assert (row["df"], row["sum_sq"]) == pytest.approx((small.df_resid - large.df_resid, small.ssr - large.ssr))


@pytest.mark.parametrize("right", ["a*b + x", "a*b*x", "a*b + a*poly(x, 2)"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_empty_cell_costs_no_digits_far_from_zero(survey, right, stream):
    data = survey[(survey["a"] != "r") | (survey["b"] != "v")]
    data = pl.DataFrame({name: data[name].tolist() for name in "abxy"}).with_columns(
        (pl.col("x") * 1024).round() / 1024
    )
    near, far = (pz.fit(f"y ~ {right}", data.lazy().with_columns(pl.col("x") + at), stream=stream) for at in (0, 1e9))
    assert far.rss == pytest.approx(near.rss, rel=1e-13)
    assert_same(near.anova(), far.anova(), 1e-10)


def test_a_column_whose_squares_underflow_is_no_empty_cell():
    x, noise = np.arange(-8.0, 9.0), np.random.default_rng(0).normal(size=17)
    fit = pz.fit("y ~ x", {"x": x * 2.0**-600, "y": 3 * x + noise})
    assert fit.params["x"] * 2.0**-600 == pytest.approx(np.polyfit(x, 3 * x + noise, 1)[0], rel=1e-12)


def test_many_empty_cells():
    random = np.random.default_rng(0)
    data = {"a": random.integers(150, size=900), "b": random.integers(3, size=900), "y": random.normal(size=900)}
    whole, both, a, b = (pz.fit(f"y ~ {right}", data) for right in ("C(a)*C(b)", "C(a) + C(b)", "C(a)", "C(b)"))
    expected = [
        (small.dof - large.dof, small.rss - large.rss) for small, large in ((b, both), (a, both), (both, whole))
    ]
    assert_allclose(whole.anova().select("df", "sum_sq"), expected, rtol=1e-9)


def test_a_family_with_one_term_and_no_intercept(survey):
    fit = pz.fit("count ~ z - 1", survey, family="poisson")
    nothing = sm.families.Poisson().deviance(survey["count"], np.ones(len(survey)))
    assert fit.anova()["statistic"][0] == pytest.approx(nothing - fit.deviance, rel=1e-9)


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"quantile": 0.3}, {"sigma": 0.5}, {"fixed": {"x": 0.1}}])
def test_one_df_agrees_with_the_table_of_estimates(survey, options):
    fit = pz.fit("y ~ x + z + b", survey, **options)
    assert_allclose(fit.anova()["p_value"], fit.table()["p_value"][1:], rtol=1e-9)


def test_poly_and_spline_are_one_term_each_and_keep_digits_far_from_zero(survey):
    data = survey.assign(x=np.round(survey["x"] * 1024) / 1024)
    near, far = (pz.fit("y ~ poly(x, 3)*b + spline(z, 3)", data.assign(x=data["x"] + at)).anova() for at in (0, 2e9))
    assert near["term"].to_list() == ["poly(x, 3)", "b", "spline(z, 3)", "poly(x, 3):b"]
    assert near["df"].to_list() == [3, 1, 3, 3]
    assert_same(near, far, 1e-9)
    small, large = (pz.fit(f"y ~ {more} b + spline(z, 3)", data) for more in ("", "poly(x, 3) +"))
    assert near["sum_sq"][0] == pytest.approx(small.rss - large.rss, rel=1e-9)


def test_every_route_agrees(survey, tmp_path):
    model, frame = 'y ~ C(a, reference="q")*x + z', pl.from_dict(survey.to_dict("list"))
    fit, online = pz.fit(model, survey, weights="w"), pz.Online(model, weights="w")
    for part in frame.sort("a").iter_slices(40):
        online.update(part)
    fit.save(tmp_path / "fit.json")
    batch = pz.fit_many(model, survey.assign(one=1), by="one", weights="w")
    streamed = pz.fit(model, frame.lazy(), weights="w", stream=True)
    for other in (pz.load(tmp_path / "fit.json"), streamed, online.result(), batch[0]):
        assert_same(other.anova(), fit.anova())
        assert other.params == pytest.approx(fit.params, rel=1e-9)
        assert other.r2_adjusted == pytest.approx(fit.r2_adjusted, rel=1e-10)
        assert other.levels["a"] == ("q", "p", "r")
    assert_same(pz.fit("y ~ a*x + z", survey, weights="w").anova(), fit.anova())


@pytest.mark.parametrize(("left", "family"), [("y", "normal"), ("count", "poisson")])
def test_a_joint_fit_tests_a_term_in_all_its_groups(survey, left, family):
    joint = pz.fit(f"{left} ~ x + z", survey, by="a", shared=["z"], family=family).anova()
    assert_same(joint, pz.fit(f"{left} ~ a + a:x + z", survey, family=family).anova()[[2, 1]])


def test_a_saved_family_has_only_wald_tests(survey, tmp_path):
    fit = pz.fit("count ~ a + x", survey, family="poisson")
    fit.save(tmp_path / "fit.json")
    saved = pz.load(tmp_path / "fit.json")
    with pytest.raises(pz.DataError, match='test="wald"'):
        saved.anova()
    peer = smf.glm("count ~ a + x", survey, family=sm.families.Poisson()).fit(tol=1e-13, tol_criterion="params")
    assert_allclose(saved.anova("wald")["statistic"], peer.wald_test_terms(scalar=True).table["statistic"][1:], 1e-7)
    streamed = pz.fit("count ~ a + x", pl.from_dict(survey.to_dict("list")).lazy(), family="poisson", stream=True)
    assert_same(streamed.anova(), fit.anova())


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("y = p + q*x", {}, "pz.compare"),
        ("y ~ 1", {}, "no term"),
        ("y ~ x + z", {"ridge": 1.0}, "penalty"),
        ("y ~ x + z", {"bounds": {"z": (5, 6)}}, "at a bound"),
    ],
)
def test_refusals(survey, model, options, words):
    with pytest.raises(pz.FormulaError, match=words):
        pz.fit(model, survey, **options).anova()


def test_printing(survey):
    table = pz.fit("y ~ `<i>`*x", survey.rename(columns={"a": "<i>"})).anova()
    assert str(table).splitlines()[0].split() == ["term", "df", "sum", "of", "squares", "F", "p"]
    assert "144 df" in repr(table)
    assert "<i>" not in table._repr_html_()
    assert "Type II" not in str(table.head(1))
    assert "n/a" in str(pz.fit("y ~ x", survey[:2]).anova())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("right", ["x + z - 1", "a - 1", "a:x - 1", "share + rest - 1"])
def test_adjusted_r2_without_an_intercept(survey, right, weighted, tmp_path):
    data = survey.assign(share=survey["x"] / 10, rest=1 - survey["x"] / 10)
    options = {"weights": "w"} if weighted else {}
    fit = pz.fit(f"y ~ {right}", data, **options)
    expected = smf.wls(f"y ~ {right}", data, weights=data["w"] if weighted else 1.0).fit().rsquared_adj
    fit.save(tmp_path / "fit.json")
    online = pz.Online(f"y ~ {right}", **options)
    online.update(data)
    for found in (fit, pz.load(tmp_path / "fit.json"), online.result()):
        assert found.r2_adjusted == found.to_dict()["r2_adjusted"] == pytest.approx(expected, rel=1e-10)
    assert "adjusted R²" in repr(fit)
    assert ("R² about 0" in repr(fit)) == (right in ("x + z - 1", "a:x - 1"))


@pytest.mark.parametrize(("joint", "single"), [("y = k*x", "y ~ b:x - 1"), ("y ~ a - 1", "y ~ a*b")])
def test_adjusted_r2_of_a_joint_fit(survey, joint, single):
    assert pz.fit(joint, survey, by="b").r2_adjusted == pytest.approx(smf.ols(single, survey).fit().rsquared_adj)


def test_adjusted_r2_of_a_curve(survey):
    fit = pz.fit("size = p*exp(q*z)", survey)
    assert fit.r2_adjusted == pytest.approx(1 - (1 - fit.r2) * 149 / 148)
    assert np.isnan(pz.fit("y ~ x", survey[:2]).r2_adjusted)


def test_from_the_shell(survey, tmp_path, capsys):
    survey.to_csv(path := tmp_path / "survey.csv", index=False)
    fit, command = pz.fit("y ~ a*x", path), ["fit", str(path), "y ~ a*x", "--anova", "--cross-validate"]
    assert main([*command, "5", "--seed", "3", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["anova"] == fit.anova().to_dicts()
    assert found["cross_validation"] == dict(fit.cross_validate(5, seed=3))
    assert main([*command, "loo"]) == 0
    assert f"{fit.anova()}\n\n{fit.cross_validate('loo')}" in capsys.readouterr().out
    assert main([*command, "loo", "--by", "b"]) != 0
    assert "batch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"errors": "HC3"}, {"cov_type": "HC3"}),
        ({"errors": "HAC", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
        ({"cluster": "firm"}, {"cov_type": "cluster"}),
    ],
)
def test_sandwich_errors(survey, options, theirs, tmp_path):
    theirs = theirs | {"cov_kwds": {"groups": survey["firm"]}} if "cluster" in options else theirs
    fit = pz.fit("y ~ a*x + z", survey, **options)
    table, peer = fit.anova(), sm.stats.anova_lm(smf.ols("y ~ a*x + z", survey).fit(**theirs), typ=2)
    assert_allclose(table["statistic"], peer.loc[table["term"].to_list(), "F"], rtol=1e-7)
    fit.save(tmp_path / "fit.json")
    assert_same(pz.load(tmp_path / "fit.json").anova(), table)
    counts = pz.fit("count ~ x + z", survey, family="poisson", **options)
    assert_allclose(counts.anova()["p_value"], counts.table()["p_value"][1:], rtol=1e-9)


def test_terms_that_a_sandwich_cannot_judge(survey):
    few = pz.fit("y ~ spline(x, 5) + z", survey.assign(firm=survey["firm"] % 5), cluster="firm")
    own = pz.fit("y ~ C(firm) + z", survey, cluster="firm")
    lone = pz.fit("y ~ a + z", survey.assign(a=survey["a"].mask(survey.index == 6, "s")), errors="HC3")
    for fit in (few, own, lone):
        assert np.isnan(fit.anova()["p_value"].to_numpy()).tolist() == [True, False]


@pytest.mark.parametrize("right", ["a*x + z", "x + z - 1"])
def test_a_known_covariance(survey, right):
    matrix = 0.3 * 0.6 ** np.abs(np.subtract.outer(range(150), range(150)))
    fit, peer = pz.fit(f"y ~ {right}", survey, sigma=matrix), smf.gls(f"y ~ {right}", survey, sigma=matrix).fit()
    table = fit.anova()
    assert_allclose(table["statistic"], sm.stats.anova_lm(peer, typ=2).loc[table["term"].to_list(), "sum_sq"], 1e-7)
    assert fit.r2_adjusted == pytest.approx(peer.rsquared_adj, rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"sigma": 0.5}])
def test_an_estimated_correlation_widens_the_tests_as_it_does_the_table(survey, options):
    data = survey.assign(t=np.arange(150), y=np.convolve(survey["y"], 0.8 ** np.arange(30))[:150])
    fit = pz.fit("y ~ t + z", data, correlation="ar1", **options)
    assert_allclose(fit.anova()["p_value"], fit.table()["p_value"][1:], rtol=1e-7)


def test_a_widened_test_lies_near_the_plain_one_and_above_it():
    random = np.random.default_rng(0)
    for _ in range(60):
        data = {"t": np.arange(100), "y": np.convolve(random.normal(size=130), 0.7 ** np.arange(31), "valid")}
        (row,) = pz.fit("y ~ spline(t, 3)", data, correlation="ar1").anova().to_dicts()
        assert stats.f.sf(row["statistic"], 3, 96) < row["p_value"] < stats.f.sf(row["statistic"] / 4, 3, 2)

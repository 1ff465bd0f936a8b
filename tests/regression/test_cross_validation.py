"""Held-out errors, against fits to the other rows."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import piazzi as pz

pytestmark = pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")


def by_excluding(model, data, table, scale="response", **options):
    """Each fold's rows as the fit without them predicts them."""
    predicted = np.empty(len(table))
    for fold in table["fold"].unique():
        held = (table["fold"] == fold).to_numpy()
        rows = table["row"].to_numpy()[held]
        predicted[held] = pz.fit(model, data, exclude=rows.tolist(), **options).predict(data, scale=scale)[rows - 1]
    return predicted


@pytest.mark.parametrize("weighted", [False, True])
def test_leaving_out_each_row_is_press(survey, weighted):
    weights = survey["w"] if weighted else np.ones(150)
    found = pz.fit("y ~ a*x + z", survey, weights=weights).cross_validate("loo")
    peer = smf.wls("y ~ a*x + z", survey, weights=weights).fit().model
    press = sm.OLS(peer.wendog, peer.wexog).fit().get_influence().resid_press
    assert found.rmse == found["rmse"] == pytest.approx(np.sqrt(np.mean(press**2)), rel=1e-10)
    assert (found.mae, found.folds) == (pytest.approx(np.abs(press).mean()), 150)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ a*x + z", {"weights": "w"}), ("y ~ x + z", {"ridge": 30.0}), ("y ~ x + z", {"prior": {"x": (0, 0.01)}}),
        ("y ~ x + z", {"bounds": {"z": (0.2, 1)}}), ("y ~ x + z", {"fixed": {"z": 0.1}}), ("y ~ x + z + I(2*z)", {}),
        ("y ~ x + z", {"loss": "huber"}), ("y ~ x + z", {"quantile": 0.31}), ("count ~ b + z", {"family": "poisson"}),
        ("size = p*exp(q*z)", {}), ("size = p*exp(q*z)", {"family": "gamma"}), ("y ~ lag(y, 1) + lag(x, 2)", {}),
        ("y ~ x + z", {"by": "b", "shared": ["z"]}), ("size = p*exp(q*z)", {"by": "b", "shared": ["q"]}),
        ('y ~ I(a == "q") + spline(x, knots=(1, 4, 9))', {}), ("y ~ x + z", {"sigma": "w"}),
    ],
)  # fmt: skip
@pytest.mark.parametrize("folds", [4, "loo"])
def test_as_fits_to_the_other_rows(survey, model, options, folds):
    data = survey[:24] if folds == "loo" else survey
    data = data.assign(a=np.resize(["p", "q"], len(data)))
    table = pz.fit(model, data, **options).cross_validate(folds).table()
    assert_allclose(table["predicted"], by_excluding(model, data, table, **options), rtol=1e-6, atol=1e-7)


def test_a_transformed_left_side_is_judged_on_its_own_scale(survey):
    found = pz.fit("log(size) ~ x + z", survey).cross_validate(3)
    errors = np.log(survey["size"]) - by_excluding("log(size) ~ x + z", survey, found.table(), "model")
    assert found.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-10)


@pytest.mark.parametrize(
    ("left", "family", "peer"),
    [
        ("count", "poisson", sm.families.Poisson()),
        ("event", "binomial", sm.families.Binomial()),
        ("size", "gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_the_deviance_of_a_family(survey, left, family, peer):
    found = pz.fit(f"{left} ~ z", survey, family=family, weights="w").cross_validate(3)
    expected = peer.deviance(survey[left], found.table()["predicted"].to_numpy(), var_weights=survey["w"])
    assert found.deviance == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("model", ["dy/dt = -k*y", "dy/dt = g*u - k*y", "y = g*convolve(u, exp(-k*t))"])
def test_rows_that_depend_on_earlier_ones_keep_them(model):
    random, t = np.random.default_rng(0), np.linspace(0, 5, 24)
    data = {"t": t, "u": np.exp(-t) * (1 + np.sin(5 * t)), "y": 3 * np.exp(-0.7 * t) + random.normal(0, 0.05, 24)}
    data["y"] = pz.fit(model, data).fitted + random.normal(0, 0.02, 24)
    table = pz.fit(model, data).cross_validate(3).table()
    assert_allclose(table["predicted"], by_excluding(model, data, table), rtol=1e-5)


def test_folds_are_seeded_and_even(survey):
    fit = pz.fit("y ~ x + a", survey)
    assert fit.cross_validate() == fit.cross_validate(10, seed=0) != fit.cross_validate(seed=1)
    assert sorted(set(fit.cross_validate(7).table()["fold"].value_counts()["count"])) == [21, 22]
    streamed = pz.fit("y ~ x + a", pl.from_dict(survey.to_dict("list")).lazy(), stream=True)
    assert streamed.cross_validate().rmse == pytest.approx(fit.cross_validate().rmse, rel=1e-10)


def test_rare_levels(survey):
    pairs = pz.fit("y ~ b + C(pair)", survey[:40].assign(pair=np.arange(40) // 2))
    assert all(np.isfinite(pairs.cross_validate(5, seed=seed).rmse) for seed in range(5))
    lone = pz.fit("y ~ x + a", survey.assign(a=survey["a"].mask(survey.index == 6, "lone")))
    for folds in (5, "loo"):
        with pytest.raises(pz.DataError, match=r"Row 7 .* 'lone' of 'a'"):
            lone.cross_validate(folds)


def test_a_row_of_extreme_leverage_keeps_its_digits(survey):
    data = survey.assign(x=survey["x"].mask(survey.index == 0, 1e8))
    predicted = pz.fit("y ~ x", data).cross_validate("loo").table()["predicted"][0]
    assert predicted == pytest.approx(np.polyval(np.polyfit(data["x"][1:], data["y"][1:], 1), 1e8), rel=1e-9)


def test_refusals(survey, tmp_path):
    fit = pz.fit("y ~ x", survey)
    for folds in (1, 151, 2.5, "all", None, True, [1, 2]):
        with pytest.raises(pz.FormulaError, match="from 2 to 150"):
            fit.cross_validate(folds)
    fit.save(tmp_path / "fit.json")
    with pytest.raises(pz.DataError, match="needs the rows"):
        pz.load(tmp_path / "fit.json").cross_validate()
    with pytest.raises(pz.FormulaError, match="errors in both"):
        pz.fit("y ~ x", survey, sigma=0.5, x_sigma=0.1).cross_validate()
    with pytest.raises(pz.FormulaError, match="several"):
        pz.fit("y = p*x; z = q*x", survey).cross_validate()
    with pytest.raises(pz.FitError, match=r"Without the fold .* Too few rows"):
        pz.fit("y ~ x + z", survey[:4]).cross_validate(2)
    with pytest.raises(pz.FormulaError, match="limit is 10,000"):
        pz.fit("count ~ x", survey.sample(10_001, replace=True, random_state=0), family="poisson").cross_validate("loo")


@pytest.mark.parametrize("folds", [4, "loo"])
@pytest.mark.parametrize("worded", [False, True])
def test_clusters_are_held_out_whole(survey, folds, worded):
    data = survey.assign(firm="f" + survey["firm"].astype(str)) if worded else survey
    table = pz.fit("y ~ x + b", data, cluster="firm").cross_validate(folds).table()
    assert data.assign(fold=table["fold"].to_numpy()).groupby("firm")["fold"].nunique().max() == 1
    assert table["fold"].n_unique() == (data["firm"].nunique() if folds == "loo" else folds)
    assert_allclose(table["predicted"], by_excluding("y ~ x + b", data, table), rtol=1e-9)


def test_a_sandwich_changes_nothing_else(survey):
    plain, robust = (pz.fit("y ~ x + b", survey, **options) for options in ({}, {"errors": "HC3"}))
    assert robust.cross_validate("loo").rmse == pytest.approx(plain.cross_validate("loo").rmse, rel=1e-12)


@pytest.mark.parametrize("options", [{"correlation": "ar1"}, {"errors": "HAC"}])
@pytest.mark.parametrize("groups", [{}, {"by": "b", "shared": ["x"]}])
def test_series_are_held_out_in_stretches(survey, options, groups):
    fit = pz.fit("y ~ x", survey, **options, **groups)
    table = fit.cross_validate(3).table()
    for level in "uv":
        assert (folds := table["fold"].filter((survey["b"] == level).to_numpy())).is_sorted()
        assert folds.n_unique() == 3
    assert_allclose(table["predicted"], by_excluding("y ~ x", survey, table, **options, **groups), rtol=1e-7)
    with pytest.raises(pz.FormulaError, match="neighbours"):
        fit.cross_validate("loo")
    with pytest.raises(pz.FormulaError, match="matrix"):
        pz.fit("y ~ x", survey, sigma=np.eye(150) + 0.1).cross_validate()


def test_a_joint_fit_of_many_groups_against_each_fold_by_hand():
    random, groups = np.random.default_rng(0), 1200
    g, x = np.repeat(np.arange(groups), 6), random.uniform(0, 5, 6 * groups)
    y = random.normal(size=groups)[g] + 2 * x + random.normal(size=len(x))
    held = pz.fit("y = a + b*x", {"x": x, "y": y, "g": g}, by="g", shared=["b"]).cross_validate(3).table()
    fold, expected = held["fold"].to_numpy(), np.empty(len(x))
    for k in np.unique(fold):
        kept = fold != k
        mean_x, mean_y = (np.bincount(g[kept], v[kept])[g] / np.bincount(g[kept])[g] for v in (x, y))
        slope = np.polyfit((x - mean_x)[kept], (y - mean_y)[kept], 1)[0]
        expected[~kept] = (mean_y + slope * (x - mean_x))[~kept]
    np.testing.assert_allclose(held["predicted"], expected, atol=1e-10)


@pytest.mark.parametrize("by", ["g", ["g", "h"]])
def test_a_group_that_a_fold_empties_is_not_predicted_by_its_neighbour(by):
    data = {"x": np.arange(9.0), "y": np.sin(np.arange(9)), "g": list("aaaabbbbc"), "h": list("uuuuvvvvu")}
    with pytest.raises(pz.DataError, match="Row 9 cannot be predicted"):
        pz.fit("y = a + b*x", data, by=by, shared=["b"]).cross_validate(3)

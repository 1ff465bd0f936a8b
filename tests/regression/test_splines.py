"""Natural splines against SciPy's, and reference levels against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import piazzi as pz


def cardinal(x, knots):
    """Another basis of the same curves, constants among them: each column is 1 at one knot."""
    spline, inside = CubicSpline(knots, np.eye(len(knots)), bc_type="natural"), np.clip(x, knots[0], knots[-1])
    return spline(inside) + (np.asarray(x) - inside).reshape(-1, 1) * spline(np.asarray(inside), 1)


def quantiles(x, size):
    return np.quantile(x, np.linspace(0, 1, size + 1))


@pytest.mark.parametrize("size", [1, 2, 3, 6, 20])
def test_the_curve_and_its_band_within_and_beyond_the_ends(survey, size):
    x, new = survey["x"].to_numpy(), np.linspace(-5, 15, 41)
    fit, knots = pz.fit(f"y ~ spline(x, {size})", survey), quantiles(x, size)
    peer = sm.OLS(survey["y"], cardinal(x, knots)).fit()
    assert len(fit.params) == size + 1
    assert_allclose(fit.fitted, peer.fittedvalues, atol=1e-12)
    with pytest.warns(UserWarning, match="x"):
        band = fit.interval({"x": new})
    assert_allclose(np.transpose(band), peer.get_prediction(cardinal(new, knots)).conf_int(), rtol=1e-7)


def test_the_basis_is_that_of_b_splines_with_their_end_bends_projected_out(survey):
    knots = quantiles(survey["x"], 5)
    splines = BSpline(np.pad(knots, 3, "edge"), np.eye(8), 3)
    natural = np.linalg.qr(splines(knots[[0, -1]], 2)[:, 1:].T, mode="complete")[0][:, 2:]
    peer = sm.OLS(survey["y"], sm.add_constant(splines(survey["x"])[:, 1:] @ natural)).fit()
    fit = pz.fit("y ~ spline(x, df=5)", survey)
    assert list(fit.params)[1:3] == ["spline(x, 5)[1]", "spline(x, 5)[2]"]
    assert_allclose(fit.table().select("estimate", "stderr"), np.transpose([peer.params, peer.bse]), rtol=1e-9)


def test_of_an_expression_in_an_interaction_with_a_family(survey):
    fit = pz.fit("count ~ spline(log(x), 3)*b", survey, family="poisson")
    basis = cardinal(logs := np.log(survey["x"].to_numpy()), quantiles(logs, 3))
    design = np.hstack([basis, basis * (survey[["b"]] == "v").to_numpy()])
    peer = sm.GLM(survey["count"], design, sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(fit.fitted, peer.fittedvalues, rtol=1e-7)


def test_skewed_values_far_from_zero_keep_their_digits():
    random = np.random.default_rng(0)
    x = np.round(random.lognormal(0, 3, 500) * 2**16) / 2**16
    y, knots = np.log1p(x) + random.normal(size=500), quantiles(x[:481], 12)
    near, far = (pz.fit("y ~ spline(x, 12)", {"x": x[:481] + at, "y": y[:481]}) for at in (0, 2**30))
    assert_allclose(near.fitted, far.fitted, atol=1e-12)
    assert_allclose(near.fitted, sm.OLS(y[:481], cardinal(x[:481], knots)).fit(method="qr").fittedvalues, atol=1e-7)


def test_a_saved_fit_keeps_its_knots(survey, tmp_path):
    fit = pz.fit("y ~ spline(x, 4)*b", survey)
    fit.save(tmp_path / "fit.json")
    saved = pz.load(tmp_path / "fit.json")
    assert_allclose(saved.predict(survey[:3]), fit.fitted[:3], rtol=1e-12)
    assert np.isnan(saved.predict({"x": [np.nan], "b": ["u"]})).all()
    assert f"knots at {survey['x'].min():.4g}, " in repr(saved)


def test_knots_come_from_the_rows_used(survey):
    data = survey.assign(y=survey["y"].where(survey["x"] < 8))
    fit = pz.fit("y ~ spline(x, 4)", data, where="x > 2")
    assert fit.params == pytest.approx(pz.fit("y ~ spline(x, 4)", survey[survey["x"].between(2, 8)]).params)


def test_the_report_names_a_reference(survey):
    assert "the reference is q" in repr(pz.fit('y ~ C(a, reference="q")', survey))


def test_ties(survey):
    x = np.maximum(np.round(survey["x"].to_numpy()), 6)
    fit = pz.fit("y ~ spline(x, 3)", survey.assign(x=x))
    peer = sm.OLS(survey["y"], cardinal(x, quantiles(np.unique(x), 3))).fit()
    assert_allclose(fit.fitted, peer.fittedvalues, atol=1e-12)
    assert "distinct values" in repr(fit)
    with pytest.raises(pz.DataError, match="needs 7 different values"):
        pz.fit("y ~ spline(x, 6)", survey.assign(x=x))
    with pytest.raises(pz.DataError, match="have 1"):
        pz.fit("y ~ spline(x, 1)", survey.assign(x=np.resize([0.3, 0.1 + 0.2], 150)))


def test_a_group_with_no_rows_under_part_of_the_spline(survey):
    data = survey[(survey["b"] == "u") | (survey["x"] < 3)]
    fit, basis = pz.fit("y ~ spline(x, 6)*b", data), cardinal(data["x"].to_numpy(), quantiles(data["x"], 6))
    design = np.hstack([basis, basis * (data[["b"]] == "v").to_numpy()])
    assert fit.nobs - fit.dof == np.linalg.matrix_rank(design, 1e-11) < 14


def test_routes_agree_or_refuse(survey):
    frame, model = pl.from_dict(survey.to_dict("list")), "y ~ spline(x, 3) + a"
    fit = pz.fit(model, survey)
    assert pz.fit(model, frame.lazy(), stream=True).params == pytest.approx(fit.params, rel=1e-9)
    joint = pz.fit("y ~ spline(x, 3)", survey, by="b")
    assert joint.rss == pytest.approx(pz.fit("y ~ spline(x, 3)*b", survey).rss, rel=1e-10)
    with pytest.raises(pz.FormulaError, match="List the knots"):
        pz.fit_many(model, survey, by="b")
    with pytest.raises(pz.FormulaError, match="List the knots"):
        pz.Online(model).update(survey)
    listed = f"y ~ spline(x, knots={tuple(quantiles(survey['x'], 3).tolist())}) + a"
    online = pz.Online(listed)
    for part in frame.iter_slices(40):
        online.update(part)
    assert online.result().params == pytest.approx(fit.params, rel=1e-9)
    assert pz.fit_many(listed, survey, by="b").group("u").rss == pytest.approx(
        pz.fit(listed, survey, where='b == "u"').rss
    )


def test_inverting_at_a_knot_has_the_slope_there():
    x = np.linspace(0, 8, 33)
    fit = pz.fit("y ~ spline(x, 4)", {"x": x, "y": x + 0.1 * x**2 + 0.01 * np.sin(9 * x)})
    at, near = (fit.invert(float(fit.predict(place)[0])) for place in (4.0, 4.0001))
    assert (at.value, at.stderr) == (pytest.approx(4.0), pytest.approx(near.stderr, rel=1e-3))


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("spline(x)", "whole number"), ("spline(x, 0)", "whole number"), ("spline(x, 2.5)", "whole number"),
        ("spline(x, 1e9)", "whole number"), ("spline(x, knots=(3, 2))", "rise"), ("spline(x, knots=4)", "rise"),
        ("spline(x, knots=(1, z))", "finite number"), ("spline(2, 3)", "no column"), ("ns(x, df=3)", "spline"),
        ("log(spline(x, 3))", "only be a term"), ("spline(log(z), 3)", "nan in row"), ("spline(a, 2)", "a number"),
        ('C(a, reference="s")', "'p', 'q'"), ("C(firm, reference=99)", "not a level"), ("C(a, 2)", "reference"),
        ("C(a, reference=q)", "in quotes"), ('C(a, reference="q") + x:C(a, reference="r")', "two references"),
        ("C(a, reference=", "in quotes"), ("spline(x, knots", "whole number"),
    ],
)  # fmt: skip
def test_clear_errors(survey, right, words):
    with pytest.raises(pz.PiazziError, match=words):
        pz.fit(f"y ~ {right}", survey)


@pytest.mark.parametrize(
    ("levels", "written", "reference"),
    [
        (["p", "q", "r"], '"q"', "q"), ([-2, -1, 5], "-1", -1), ([0.5, 1.5, 2], "2.0", 2.0), ([1, 2, 3], '"3"', 3),
        ([False, True, True], "True", True), (["01", "02", "10"], '"02"', "02"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("from_file", [False, True])
def test_reference_levels(survey, levels, written, reference, from_file, tmp_path):
    data = survey.assign(g=survey["a"].map(dict(zip("pqr", levels, strict=True))))
    data.to_csv(tmp_path / "data.csv", index=False)
    fit = pz.fit(f"y ~ x*C(g, reference={written})", tmp_path / "data.csv" if from_file else data)
    peer = smf.ols(f"y ~ x*C(g, Treatment({reference!r}))", data).fit()
    assert_allclose(sorted(fit.params.values()), sorted(peer.params), rtol=1e-7)
    assert_allclose(sorted(fit.stderr.values()), sorted(peer.bse), rtol=1e-7)
    assert_allclose(fit.predict(tmp_path / "data.csv" if from_file else data), peer.fittedvalues, rtol=1e-7)
    assert f"C(g)[T.{fit.levels['g'][0]}]" not in fit.params

"""Replicate columns, failed wells and standard curves, as they come from a plate."""

import math

import numpy as np
import pytest
from scipy import stats
from support import codes, finding

import piazzi as pz

DOSE = np.r_[0, 1000 / 2.0 ** np.arange(7)]
MEAN = 0.05 + 2.9 * DOSE**1.1 / (400**1.1 + DOSE**1.1)
NOISE = np.random.default_rng(0).normal(0, 0.02, (3, 8))
WIDE = {"dose": DOSE, **dict(zip(("Y1", "Y2", "Y3"), MEAN + NOISE, strict=True))}
WELLS = {"x": "dose", "y": ["Y1", "Y2", "Y3"]}


def test_a_failed_well_shows_its_points():
    fits = pz.fit_many("4pl", WIDE | {"Y2": np.where(DOSE > 200, MEAN, np.nan)}, **WELLS)
    assert fits.status[1] == "failed"
    good, failed, _ = fits.plot().axes
    assert failed.lines[0].get_ydata() == pytest.approx(MEAN[DOSE > 200])
    assert failed.get_xscale() == good.get_xscale() and failed.get_xlim() == good.get_xlim()


def test_other_compounds_are_not_crossed_out():
    data = {"x": np.tile(DOSE, 2), "y": (MEAN + NOISE[:2]).ravel(), "compound": np.repeat(["A", "B"], 8)}
    axes = pz.fit("4pl", data, where='compound == "A"', exclude=[3, 12]).plot().axes[0]
    assert [y for line in axes.lines if line.get_marker() == "x" for y in line.get_ydata()] == [data["y"][2]]


@pytest.mark.parametrize("model", ["4pl", "log(y) = log(b + t*dose^h/(e^h + dose^h))"])
def test_replicates_that_disagree_are_marked(model):
    fit = pz.fit(model, WIDE | {name: 100 * WIDE[name] for name in WELLS["y"]}, y=WELLS["y"])
    limit = math.sqrt(2 * stats.f.isf(1e-3, 1, fit.dof) * fit.rss / fit.dof) * (1 if model == "4pl" else 125) / 2
    readings = [[125 - 0.98 * limit, 125 + 0.98 * limit], [125 - 1.02 * limit, 125 + 1.02 * limit], [125, None]]
    found = fit.invert([*readings, ["OVER", 125]])
    assert found["status"].to_list() == ["ok", "replicates_disagree", "ok", "not_a_number"]
    assert found["low"][:3].to_list() == pytest.approx([fit.invert(125, replicates=k).low for k in (2, 2, 1)])


def test_duplicates_show_scatter_that_grows_with_the_signal():
    x, mean, noise = DOSE.repeat(2), MEAN.repeat(2), np.random.default_rng(1).normal(size=(200, 16))
    uneven, even = (pz.fit_many("4pl", {"x": x, "y": mean + size * noise}).status for size in (0.06 * mean, 0.03))
    assert uneven.count("ok") < 40 and even.count("uneven_scatter") < 4
    k = uneven.index("uneven_scatter")
    data = {"x": x, "y": mean * (1 + 0.06 * noise[k])}
    assert "uneven_scatter" in codes(pz.fit("4pl", data))
    assert "uneven_scatter" not in codes(pz.fit("4pl", data, weights="1/y^2"))


def test_a_loaded_fit_derives_possible_limits_and_says_that_they_are_approximate(tmp_path):
    x = np.geomspace(1, 1e4, 10).repeat(2)
    fit = pz.fit("4pl", {"x": x, "y": 100 / (1 + (x / 400) ** 0.7) + np.random.default_rng(2).normal(0, 6, 20)})
    fit.save(tmp_path / "fit.json")
    with pytest.warns(UserWarning, match="approximate"):
        found = pz.load(tmp_path / "fit.json").derive("ec50*9^(1/hill)")
    live = fit.derive("ec50*9^(1/hill)")
    ends = np.log([live.low, live.high])
    assert np.log([found.low, found.high]) == pytest.approx(ends, abs=0.2 * np.ptp(ends))


def test_where_reads_one_replicate_for_the_whole_row():
    fit = pz.fit("4pl", WIDE, y=WELLS["y"], where="Y1 < 2")
    assert fit.params == pz.fit("4pl", WIDE, **WELLS, exclude=[2]).params
    assert pz.fit_many("4pl", WIDE | {"g": ["a"] * 8}, **WELLS, by="g", replicates=True, where="Y1 < 2").nobs == [21]


def test_where_leaves_out_a_word_among_the_doses(tmp_path):
    rows = zip(["DMSO", *DOSE[1:]], *(MEAN + NOISE), strict=True)
    (path := tmp_path / "plate.csv").write_text("\n".join(["dose,Y1,Y2,Y3", *(",".join(map(str, r)) for r in rows)]))
    expected = pz.fit("4pl", WIDE, **WELLS, exclude=[1]).params
    assert pz.fit("4pl", path, **WELLS, where='dose != "DMSO"').params == pytest.approx(expected)
    assert pz.fit_many("4pl", path, **WELLS, where='dose != "DMSO"').nobs.tolist() == [7] * 3
    with pytest.raises(pz.DataError, match="DMSO"):
        pz.fit("4pl", path, **WELLS, where='dose != "blank"')


def test_a_slope_fixed_with_the_wrong_sign_is_named():
    with pytest.raises(pz.FitError, match="Fix it at -1"):
        pz.fit("4pl", {"x": DOSE, "y": 100 / (1 + DOSE / 60) + 100 * NOISE[0]}, fixed={"top": 100, "hill": 1})


@pytest.mark.parametrize("options", [{}, {"loss": "bisquare"}])
def test_an_outlier_among_replicates_is_named_by_its_column(options):
    fit = pz.fit("4pl", WIDE | {"Y2": WIDE["Y2"] + (DOSE == 125)}, **WELLS, **options)
    assert "row 5 (Y2)" in finding(fit, "outliers").message

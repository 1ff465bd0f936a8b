"""What may be typed for peaks, and the routes that take it."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import curve_fit
from scipy.special import voigt_profile

import piazzi as pz
from piazzi.formula.peaks import components_of

X = np.linspace(0, 100, 300)
NOISE = np.random.default_rng(0).normal(0, 0.2, len(X))


def bell(center, sigma):
    return np.exp(-0.5 * ((X - center) / sigma) ** 2)


def two(x, height1, center1, sigma1, height2, center2, sigma2, intercept, slope):
    return intercept + slope * x + height1 * bell(center1, sigma1) + height2 * bell(center2, sigma2)


TRUTH = (8, 30, 3, 12, 60, 4, 2, 0.03)
Y = two(X, *TRUTH) + NOISE
DATA = {"shift (1/cm)": X, "counts": Y}
MODEL = "peaks(gaussian, 2) + line"
BEST, COV = curve_fit(two, X, Y, TRUTH, xtol=1e-14, ftol=1e-14)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (MODEL, {}),
        (MODEL, {"x": "shift (1/cm)", "y": "counts"}),
        ("line + peaks(gaussian, 2)", {}),
        ("counts = peaks(gaussian) + linear", {}),
        ("counts ~ Peaks(Gauss, n=2) + line", {"x": "shift (1/cm)"}),
        ("y = peaks(gaussian, 2) + line", {"x": "shift (1/cm)", "y": "counts"}),
        ("peaks(gaussian, 1) + a + b*x + peaks(gaussian, 1)", {}),
        ("counts = peaks(gaussian, 2) + a + b*`shift (1/cm)`", {}),
    ],
)
def test_every_spelling_gives_scipys_fit_and_can_be_typed_back(model, options):
    fit = pz.fit(model, DATA, **options)
    assert list(fit.params.values()) == pytest.approx(BEST, rel=1e-7)
    assert list(fit.stderr.values()) == pytest.approx(np.sqrt(COV.diagonal()), rel=1e-4)
    again = pz.fit(fit.model, DATA | {"other": X[::-1]})
    assert again.model == fit.model and again.params == pytest.approx(fit.params)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("peaks(voight, 2)", {}, "Did you mean voigt"),
        ("peaks(2)", {}, "no peak shape"),
        ("peaks()", {}, "takes a shape"),
        ("peaks(voigt, 0)", {}, "whole number from 1"),
        ("peaks(voigt, 2.5)", {}, "whole number from 1"),
        ("peaks(voigt, 61)", {}, "the limit is 60"),
        ("peaks(voigt, 2", {}, "never closed"),
        ("peaks(voigt, 2) +", {}, "term is missing"),
        ("2*peaks(voigt, 2)", {}, "can only be added"),
        ("exp(-peaks(voigt, 2))", {}, "can only be added"),
        ("peaks(voigt, 2) = counts", {}, "right side"),
        ("peaks(voigt) + peaks(emg, 1)", {}, "only one kind"),
        ("peaks(voigt, 2) + lien", {}, "Did you mean line"),
        ("peaks(voigt, 2) + line + logarithmic", {}, "have a parameter 'intercept'"),
        ("peaks(voigt, 2) + sigma1*x", {}, "name of a peak's parameter"),
        ("voigt", {}, r"peaks\(voigt, 1\)"),
        ("peaks(voigt)", {"fixed": {"center2": 3}}, "no numbers"),
        ("peaks(voigt)", {"fixed": {"center": 3}}, "centres fixed"),
        ("peaks(voigt, 2)", {"fixed": {"gamma1": -1}}, "outside"),
        ("peaks(pseudo_voigt, 2)", {"bounds": {"eta": (2, 3)}}, "lies between 0 and 1"),
    ],
)
def test_slips_are_explained(model, options, words):
    with pytest.raises(pz.FormulaError, match=words):
        pz.fit(model, DATA, **options)


def test_dips_are_negative_peaks_or_subtracted_ones():
    data = {"x": X, "y": -Y}
    added, taken = pz.fit("peaks(gaussian) + line", data), pz.fit("line - peaks(gaussian)", data)
    assert added.peaks()["height"].to_list() == pytest.approx(-BEST[[0, 3]])
    assert taken.peaks()["height"].to_list() == pytest.approx(BEST[[0, 3]])
    assert pz.fit(taken.model, data).params == pytest.approx(taken.params)


@pytest.mark.parametrize("model", [MODEL, "-peaks(gaussian, 2)", "peaks(gaussian, 1) - line - peaks(gaussian, 1)"])
def test_the_components_add_up_to_the_curve(model):
    fit = pz.fit(model, {"x": X, "y": Y if "line" in model else Y - 2 - 0.03 * X})
    parts = components_of(fit._problem.model)
    assert list(parts) == ["baseline"] * ("line" in model) + ["peak 1", "peak 2"]
    assert fit._problem.evaluate(list(parts.values()), fit.params).sum(axis=0) == pytest.approx(fit.fitted)


def test_the_data_decides_which_peak_has_which_shape():
    y = 60 * voigt_profile(X - 30, 0, 2) + 12 * bell(60, 4) + NOISE
    fit = pz.fit("peaks(gaussian, 1) + peaks(lorentzian, 1)", {"x": X, "y": y})
    assert fit.peaks()["peak"].to_list() == [2, 1] and fit.params["hwhm2"] == pytest.approx(2, rel=0.05)


def test_a_baseline_gives_way_to_the_peaks_names():
    y = 30 * np.exp(-X / 3) + 10 * np.exp(-X / 50) + 8 * bell(40, 3) + NOISE
    fit = pz.fit("peaks(emg, 1) + double_exponential", {"x": X, "y": y})
    assert [fit.params[f"baseline_tau{k}"] for k in (1, 2)] == pytest.approx([3, 50], rel=0.05)


def test_options_name_one_peak_or_all():
    held = pz.fit(MODEL, DATA, fixed={"center2": 60.5}, bounds={"sigma": (1, 3.5)})
    assert (held.params["center2"], held.params["sigma2"]) == (60.5, 3.5)
    assert held.params["center1"] == pytest.approx(30, abs=0.2)
    turned = pz.fit(MODEL, DATA, start={"center1": 70, "center2": 10})
    assert [turned.params["center2"], turned.params["center1"]] == pytest.approx(BEST[[1, 4]])
    counted = pz.fit("peaks(voigt) + line", DATA, fixed={"gamma": 0})
    assert counted.rss == pytest.approx(pz.fit(MODEL, DATA).rss) and counted.stderr["gamma2"] == 0


@pytest.mark.parametrize("shape", ["voigt", "emg"])
def test_a_saved_fit_has_its_peaks(shape, tmp_path):
    fit = pz.fit(f"peaks({shape}) + line", DATA)
    fit.save(tmp_path / "fit.json")
    loaded = pz.load(tmp_path / "fit.json")
    assert loaded.model == fit.model and loaded.peaks().equals(fit.peaks())


def test_every_route_fits_a_given_count(tmp_path):
    long = {"x": np.tile(X, 12), "y": np.tile(Y, 12), "run": np.repeat(np.arange(12), len(X))}
    batch = pz.fit_many(MODEL, long, by="run")
    assert list(batch[11].params.values()) == pytest.approx(BEST, rel=1e-6)
    joint = pz.fit(MODEL, long, by="run", shared=["center1", "center2"]).peaks()
    assert joint["height"].to_list() == pytest.approx(np.tile(BEST[[0, 3]], 12), rel=1e-6)
    pl.DataFrame(DATA).write_csv(tmp_path / "long.csv")
    assert list(pz.fit(MODEL, tmp_path / "long.csv", stream=True).params.values()) == pytest.approx(BEST, rel=1e-6)
    replicated = pz.fit("peaks(gaussian) + line", {"x": X, "a": Y + NOISE[::-1], "b": Y - NOISE[::-1]}, y=["a", "b"])
    assert list(replicated.params.values()) == pytest.approx(BEST, rel=1e-6)


def test_routes_that_cannot_count_say_so(tmp_path):
    model, long = "peaks(gaussian) + line", {"x": X, "y": Y, "run": np.arange(len(X)) % 2}
    pl.DataFrame(DATA).write_csv(tmp_path / "long.csv")
    for route in (
        lambda: pz.fit_many(model, long, by="run"),
        lambda: pz.fit(model, long, by="run"),
        lambda: pz.fit(model, tmp_path / "long.csv", stream=True),
    ):
        with pytest.raises(pz.FormulaError, match="cannot choose the count"):
            route()
    with pytest.raises(pz.FormulaError, match="An online fit"):
        pz.Online(model).update({"x": X, "y": Y})


def test_the_manual_shows_the_real_table(examples):
    report = str(pz.fit("peaks(voigt) + line", examples / "raman.txt", family="poisson"))
    table = next(part for part in report.split("\n\n") if part.startswith("peak "))
    assert table in (examples.parent / "docs" / "spectrum.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("shape", ["voigt", "pseudo_voigt"])
def test_routes_agree_on_the_errors_of_a_pure_shape(shape):
    model, sharp = f"peaks({shape}, 1) + line", 9 * np.exp(-(np.abs((X - 50) / 4) ** 2.2)) + NOISE
    single = pz.fit(model, {"x": X, "y": sharp})
    assert "pure Gaussian" in single.findings[0].message
    joint = pz.fit(model, {"x": np.tile(X, 2), "y": np.tile(sharp, 2), "run": np.repeat([1, 2], len(X))}, by="run")
    expected = single.peaks()["area_stderr"][0]
    batch = pz.fit_many(
        model, {"x": np.tile(X, 9), "y": np.tile(sharp, 9), "run": np.repeat(range(9), len(X))}, by="run"
    )
    assert batch.stderr["intercept"] == pytest.approx([single.stderr["intercept"]] * 9, rel=1e-6)
    assert joint.peaks()["area_stderr"].to_list() == pytest.approx([expected] * 2, rel=1e-6)
    assert pz.fit(model, {"x": X, "y": sharp}, loss="huber").peaks()["area_stderr"][0] == pytest.approx(
        expected, rel=0.15
    )

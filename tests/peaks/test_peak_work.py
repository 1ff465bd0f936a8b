"""Spikes, narrow peaks, and what is done with the table of peaks."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import voigt_profile
from support import codes, finding

import piazzi as pz

X = np.linspace(0, 100, 400)
NOISE = np.random.default_rng(3).normal(0, 0.1, len(X))


def bell(height, center, sigma):
    return height * np.exp(-0.5 * ((X - center) / sigma) ** 2)


TWO = 2 + bell(10, 30, 2) + bell(5, 60, 3)


@pytest.mark.parametrize("model", ["peaks(gaussian) + line", "peaks(gaussian, 2) + line"])
@pytest.mark.parametrize("height", [40, 400])
def test_a_spike_does_not_replace_the_peak_under_it(model, height):
    data = {"x": X, "y": TWO + NOISE + height * (np.arange(len(X)) == 240)}
    fit = pz.fit(model, data)
    assert fit.params == pytest.approx(pz.fit(model, data, exclude=[241]).params, rel=1e-5)
    assert finding(fit, "outliers").names == ("241",) and fit.nobs == len(X) - 1


def test_a_batch_treats_a_spike_as_a_single_fit_does():
    y = TWO + np.random.default_rng(0).normal(0, 0.1, (12, len(X)))
    y[:6, 240] += 40
    fits = pz.fit_many("peaks(gaussian, 2) + line", {"x": X, "y": y})
    assert fits.params["sigma2"] == pytest.approx(np.full(12, 3), rel=0.03) and fits.status[:6] == ["outliers"] * 6


def test_a_counted_peak_may_be_two_rows_wide():
    fit = pz.fit("peaks(gaussian, 3) + line", {"x": X, "y": TWO + NOISE + bell(12, 80.07, 0.09)})
    assert fit.peaks()["center"].to_list() == pytest.approx([30, 60, 80.07], abs=0.1)
    assert fit.rss < 1.01 * NOISE @ NOISE and "outliers" not in codes(fit)


@pytest.mark.parametrize(
    ("shape", "y"),
    [
        ("gaussian", TWO),
        ("voigt", 50 * voigt_profile(X - 30, 2, 1) + 30 * voigt_profile(X - 60, 1, 2)),
        ("emg", 50 * stats.exponnorm.pdf(X, 8, 20, 1) + 30 * stats.exponnorm.pdf(X, 1, 70, 2)),
    ],
)
def test_the_columns_of_the_table_can_be_derived_from(shape, y):
    fit = pz.fit(f"peaks({shape}, 2) + line", {"x": X, "y": y + NOISE})
    table = fit.peaks()
    for key in {"height", "fwhm", "area", "apex"} & {*table.columns}:
        found = fit.derive(f"{key}1")
        assert (found.value, found.stderr) == pytest.approx((table[key][0], table[f"{key}_stderr"][0]))
        assert found.high - found.low == pytest.approx(3.93 * found.stderr, rel=0.1)
    assert fit.derive("area2/area1").value == pytest.approx(table["area"][1] / table["area"][0])


def test_groups_have_a_table_and_share_by_a_name_without_a_number():
    model, y = "peaks(gaussian, 2) + line", np.r_[TWO + NOISE, 2 * TWO - NOISE, np.full(len(X), np.nan)]
    data = {"x": np.tile(X, 3), "y": y, "g": np.repeat(["a", "b", "c"], len(X))}
    fits = pz.fit_many(model, data, by="g")
    table = fits.peaks()
    assert table["g"].to_list() == ["a", "a", "b", "b", "c"] and table["status"][-1] == "failed"
    assert table[2:4].drop("g", "status", "error").equals(fits.group("b").peaks())
    assert fits.derive("area1")["value"][1] == pytest.approx(table["area"][2])
    joint = pz.fit(model, data, by="g", shared=["center"])
    assert joint.params == pz.fit(model, data, by="g", shared=["center1", "center2"]).params
    assert joint.derive("area1[b]/area1[a]").value == pytest.approx(2, rel=0.02)


def test_the_default_intervals_of_many_peaks_are_the_profiles():
    y = sum(a * voigt_profile(X - c, 1.5, 0.5) for a, c in zip([60, 5, 90, 30, 8], range(15, 90, 17), strict=True))
    fit = pz.fit("peaks(voigt, 5) + line", {"x": X, "y": y + NOISE})
    quick, exact = fit.confint(), fit.confint(method="profile")
    assert quick != fit.confint(method="wald") and quick != exact
    for name, ends in exact.items():
        assert quick[name] == pytest.approx(ends, abs=0.015 * np.ptp(ends))

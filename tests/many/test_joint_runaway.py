"""A slope that runs to infinity in one group. The oracle fits that group as the step that it becomes."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import curve_fit

import piazzi as pz

DOSES = np.array([1, 3, 10, 30, 100, 300, 1000.0]).repeat(2)
OPTIONS = {"x": "x", "y": "y", "by": "g"}


def four_pl(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def plate(ec50, step):
    noise = np.random.default_rng(0).normal(0, 2, (2, len(DOSES)))
    y = np.concatenate([four_pl(DOSES, 10, 100, ec50, 1) + noise[0], np.repeat(step, 2) + noise[1] / 2])
    return {"x": np.tile(DOSES, 2), "y": y, "g": np.repeat(["a", "b"], len(DOSES))}


OVERSHOOT = plate(50, [11, 11, 11, 8, 103, 99, 99])


def undetermined(fit):
    return [name for name, value in fit.params.items() if math.isnan(value)]


def test_only_that_slope_is_undetermined():
    def dense(_, bottom, low, top, high, ec50, hill):
        return np.concatenate([four_pl(DOSES, bottom, top, ec50, hill), np.where(DOSES < 50, low, high)])

    best, cov = curve_fit(dense, OVERSHOOT["x"], OVERSHOOT["y"], [10, 10, 100, 100, 50, 1])
    fit = pz.fit("4pl", OVERSHOOT, shared="ec50", **OPTIONS)
    assert undetermined(fit) == ["hill[b]"] and fit.dof == 28 - 7
    assert list(fit.params.values())[:6] == approx(best, rel=1e-4)
    assert fit.stderr["ec50"] == approx(math.sqrt(cov[4, 4] * 22 / 21), rel=1e-3)
    assert all(np.isfinite(ends).all() for name, ends in fit.confint().items() if name != "hill[b]")


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"loss": "absolute"}, {"family": "gamma"}])
def test_under_other_noise(options):
    fit = pz.fit("4pl", OVERSHOOT, shared="ec50", **OPTIONS, **options)
    assert undetermined(fit) == ["hill[b]"] and fit.dof == 28 - 7
    assert abs(fit.params["ec50"] - 50) < 3 * fit.stderr["ec50"] < 40


def test_compare_counts_the_slope():
    fits = [pz.fit("4pl", OVERSHOOT, shared=shared, **OPTIONS) for shared in (["ec50", "hill"], ["ec50"])]
    table = pz.compare(*fits)
    assert table["parameters"].to_list() == [6, 7] and table["df"][1] == 1


def test_a_midpoint_that_is_drawn_to_a_dose_keeps_an_interval():
    data = plate(25, [11, 11, 8, 40, 103, 99, 99])
    fit = pz.fit("4pl", data, shared="ec50", **OPTIONS)
    low, high = fit.confint()["ec50"]
    assert undetermined(fit) == ["hill[b]"] and 25 < low <= 30 < high < 40
    assert fit.predict({"x": [30], "g": ["b"]}) == approx(data["y"][20:22].mean(), abs=0.5)

"""Peaks are found with no starts, and counted."""

import numpy as np
import pytest
from scipy import stats
from scipy.ndimage import gaussian_filter1d
from scipy.special import voigt_profile
from support import codes, finding

import piazzi as pz

X = np.linspace(0, 100, 500)
UNIT_AREA = {
    "gaussian": lambda d, w: stats.norm.pdf(d, scale=w),
    "lorentzian": lambda d, w: stats.cauchy.pdf(d, scale=w),
    "voigt": lambda d, w: voigt_profile(d, 0.8 * w, 0.5 * w),
    "pseudo_voigt": lambda d, w: (stats.cauchy.pdf(d, scale=w) + stats.norm.pdf(d, scale=w / 1.17741)) / 2,
    "emg": lambda d, w: stats.exponnorm.pdf(d, 1.5, scale=0.7 * w),
}
NOISE = np.random.default_rng(3).normal(size=len(X))
LINE = 5 + 0.05 * X


def bell(center, sigma, x=X):
    return np.exp(-0.5 * ((x - center) / sigma) ** 2)


THREE = 30 * bell(30, 2) + 50 * bell(50, 3) + 20 * bell(58, 2)


def centers(y, model="peaks(gaussian) + line", x=X, **options):
    return pz.fit(model, {"x": x, "y": y}, **options).peaks()["center"].to_list()


@pytest.mark.parametrize("shape", UNIT_AREA)
@pytest.mark.parametrize("count", [1, 4, 8])
def test_the_count_and_the_areas_are_found_in_any_units(shape, count):
    rng = np.random.default_rng(count)
    places = np.linspace(0, 100, count + 2)[1:-1] + rng.uniform(-2, 2, count)
    areas = rng.uniform(100, 500, count) * rng.choice([-1, 1])
    y = LINE + sum(a * UNIT_AREA[shape](X - c, rng.uniform(1, 1.6)) for a, c in zip(areas, places, strict=True))
    across, up = 10 ** rng.uniform(-7, 7, 2)
    data = {"x": (X + 300) * across, "y": (y + NOISE) * up}
    fit = pz.fit(f"peaks({shape}) + line", data)
    table = fit.peaks()
    assert table["peak"].to_list() == list(range(1, count + 1)) and fit.rss <= NOISE @ NOISE * up**2
    assert np.all(np.abs(table["area"].to_numpy() - areas * across * up) < 4 * table["area_stderr"].to_numpy())
    assert pz.fit(fit.model, data).rss == pytest.approx(fit.rss, rel=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_overlapping_voigt_peaks_reach_the_optimum_with_no_negative_width(seed):
    rng = np.random.default_rng(seed)
    y = sum(rng.uniform(30, 80) * voigt_profile(X - c, rng.uniform(1, 3), rng.uniform(0, 1.5)) for c in (42, 50, 58))
    noise = rng.normal(0, 0.1, len(X))
    fit = pz.fit("peaks(voigt, 3) + line", {"x": X, "y": LINE + y + noise})
    assert fit.rss <= noise @ noise and min(v for name, v in fit.params.items() if name != "slope") >= 0


@pytest.mark.parametrize("shape", ["gaussian", "voigt", "pseudo_voigt", "emg"])
def test_exact_gaussians_are_a_limit_of_the_other_shapes(shape):
    assert centers(LINE + THREE, f"peaks({shape}) + line") == pytest.approx([30, 50, 58], abs=1e-3)


def test_exact_lorentzians_are_voigt_peaks():
    y = 300 * stats.cauchy.pdf(X, 30, 2) + 400 * stats.cauchy.pdf(X, 50, 3)
    assert pz.fit("peaks(voigt)", {"x": X, "y": y}).peaks()["fwhm"].to_list() == pytest.approx([4, 6])


@pytest.mark.parametrize(
    ("baseline", "curve"), [("power", 2e4 * (X + 20) ** -1.5), ("gaussian", 40 * bell(50, 30)), ("constant", 0 * X)]
)
def test_baselines_that_are_not_linear(baseline, curve):
    assert centers(curve + THREE + NOISE, f"peaks(gaussian) + {baseline}", X + 20) == pytest.approx(
        [50, 70, 78], abs=0.3
    )


def test_peaks_of_both_signs():
    y = LINE + 30 * bell(30, 2) - 50 * bell(50, 3) + 20 * bell(70, 2) + NOISE
    assert centers(y) == pytest.approx([30, 50, 70], abs=0.2)


def test_noise_is_not_taken_for_peaks():
    rng, expected = np.random.default_rng(1), pytest.approx([30, 50, 58], abs=0.6)
    assert centers(rng.poisson(2 + 20 * THREE)) == expected
    assert centers(rng.poisson(0.1 + THREE / 3), "peaks(gaussian) + constant", family="poisson") == expected
    assert centers(LINE + THREE + NOISE + 100 * np.isin(np.arange(len(X)), [40, 200, 420]), loss="huber") == expected
    assert centers(np.round(THREE, 2), "peaks(gaussian)") == expected
    smoothed = pz.fit("peaks(gaussian) + line", {"x": X, "y": LINE + THREE + 3 * gaussian_filter1d(NOISE, 2)})
    assert smoothed.peaks()["center"].to_list() == expected
    assert "residuals are alike" in finding(smoothed, "peak_count").message
    with pytest.raises(pz.FitError, match="No peak stands out"):
        centers(LINE + NOISE)


def test_a_count_in_doubt_is_reported():
    fits = [
        pz.fit("peaks(gaussian) + line", {"x": X, "y": LINE + THREE + height * bell(80, 2) + NOISE})
        for height in np.arange(0, 3, 0.1)
    ]
    counts, doubted = [len(fit.peaks()) for fit in fits], ["peak_count" in codes(fit) for fit in fits]
    change = counts.index(4)
    assert counts == [3] * change + [4] * (len(fits) - change)
    assert doubted[change] and doubted[change - 1] and not (doubted[0] or doubted[-1])
    wrong_shape = pz.fit("peaks(gaussian) + line", {"x": X, "y": 1000 * stats.cauchy.pdf(X, 50, 3) + NOISE})
    assert "another shape" in finding(wrong_shape, "peak_count").message


def test_a_narrow_peak_in_many_rows():
    x = np.linspace(0, 100, 30_000)
    y = 30 * bell(30, 2, x) + 40 * bell(70, 0.02, x) + np.random.default_rng(0).normal(size=len(x))
    for model in ("peaks(gaussian)", "peaks(gaussian, 2)"):
        assert centers(y, model, x) == pytest.approx([30, 70], abs=0.02)


@pytest.mark.parametrize(("shape", "name"), [("voigt", "gamma1"), ("pseudo_voigt", "eta1")])
def test_errors_allow_for_wings_that_came_out_as_none(shape, name):
    data = {"x": X, "y": LINE + 30 * np.exp(-(np.abs((X - 50) / 4) ** 2.1)) + NOISE}
    fit, held = (pz.fit(f"peaks({shape}, 1) + line", data, fixed=fixed) for fixed in ({}, {name: 0}))
    assert fit.params == pytest.approx(held.params) and "pure Gaussian" in finding(fit, "at_bound").message
    assert fit.confint()[name][0] == 0 and fit.dof == held.dof - 1

    def curve(values):
        offset, line = X - values["center1"], values["intercept"] + values["slope"] * X
        if shape == "voigt":
            return line + values["area1"] * voigt_profile(offset, values["sigma1"], values[name])
        u = (offset / values["hwhm1"]) ** 2
        return line + values["height1"] * (values[name] / (1 + u) + (1 - values[name]) * 2**-u)

    slopes = np.array([curve(fit.params | {n: v + 1e-6}) - curve(fit.params) for n, v in fit.params.items()]) / 1e-6
    expected = np.sqrt(np.linalg.inv(slopes @ slopes.T).diagonal() * fit.rss / fit.dof)
    assert list(fit.stderr.values()) == pytest.approx(expected, rel=1e-3)


def test_errors_allow_for_a_tail_that_came_out_as_none():
    data = {"x": X, "y": 300 * stats.exponnorm.pdf(-X, 0.5, -48, 2) + 300 * stats.exponnorm.pdf(X, 1, 54, 2) + NOISE}
    fit, held = (pz.fit("peaks(emg, 2)", data, fixed=fixed) for fixed in ({}, {"tau1": 0}))
    assert fit.params == pytest.approx(held.params, rel=1e-6)
    u = (X - fit.params["center1"]) / fit.params["sigma1"]
    skewing = (u**3 - 3 * u) * np.exp(-u * u / 2)  # What a short tail adds, besides a shift and a widening.
    slopes = np.vstack([held._problem.jacobian(held.params), skewing])
    expected = np.sqrt(np.linalg.inv(slopes @ slopes.T).diagonal() * fit.rss / fit.dof)[:-1]
    errors = fit.stderr | {"center1": fit.derive("center1 + tau1", method="wald").stderr}  # That of the mean.
    assert [error for name, error in errors.items() if name != "tau1"] == pytest.approx(expected, rel=0.02)
    assert fit.stderr["area1"] > held.stderr["area1"]


def test_the_centre_allows_for_a_tail_that_came_out_as_none():
    x = np.linspace(0, 20, 300)
    y = 30 * stats.exponnorm.pdf(x, 0.25, 10, 1) + 1 + np.random.default_rng(4).normal(0, 0.2, 300)
    fit = pz.fit("peaks(emg, 1) + line", {"x": x, "y": y})
    row = fit.peaks().row(0, named=True)
    assert fit.params["tau1"] == 0 and abs(row["center"] - 10) < 2 * row["center_stderr"] > 20 * row["apex_stderr"]
    assert 2 * row["center_stderr"] == pytest.approx(row["center"] - fit.confint()["center1"][0], rel=0.2)


@pytest.mark.parametrize("baseline", ["", " + constant"])
def test_counts_with_no_background(baseline):
    for seed in range(3):
        y = np.random.default_rng(seed).poisson(100 * bell(30, 2) + 50 * bell(60, 3))
        assert centers(y, "peaks(gaussian)" + baseline, family="poisson") == pytest.approx([30, 60], abs=0.5)


@pytest.mark.parametrize("background", [0.02, 10])
def test_the_noise_on_tall_counts_is_no_peak(background):
    for seed in range(6):
        y = np.random.default_rng(seed).poisson(1e5 * bell(30, 2) + 5e4 * bell(60, 4) + background)
        assert centers(y, "peaks(gaussian) + constant", family="poisson") == pytest.approx([30, 60], abs=0.05)


def test_a_slight_bend_in_the_baseline_is_no_peak():
    for seed in range(6):
        y = LINE + 100 * bell(30, 2) + 50 * bell(60, 3) + 1.5 * (X / 50 - 1) ** 2
        fit = pz.fit("peaks(gaussian) + line", {"x": X, "y": y + np.random.default_rng(seed).normal(size=len(X))})
        assert fit.peaks()["center"].to_list() == pytest.approx([30, 60], abs=0.2)
        assert {"peak_count", "residual_pattern"} & set(codes(fit))
    assert centers(LINE + 100 * bell(30, 2) + 20 * bell(55, 20) + NOISE) == pytest.approx([30, 55], abs=1)


def test_a_baseline_with_no_value_is_named():
    with pytest.raises(pz.PiazziError, match="baseline is not finite in row 1"):
        centers(THREE + NOISE, "peaks(gaussian) + a + b/x")

"""Optima that a trend hides, or that draws seldom reach. The oracle is SciPy's descent from the true values."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import optimize
from support import codes, finding

import piazzi as pz


def least_rss(function, x, y, truth):
    return 2 * optimize.least_squares(lambda p: function(x, *p) - y, truth, x_scale="jac", ftol=1e-12).cost


def wave(x, c, b, a, w, p):
    return c + b * x + a * np.sin(w * x + p)


def peak(x, c, b, a, w, p):
    return c + b * x + a * np.exp(-(((x - w) / p) ** 2))


# The formula, its function, the truth, and a start whose own optimum is a wrong one.
ON_A_TREND = {
    "wave": ("c + b*x + a*sin(w*x + p)", wave, [2, 4, 1, 5, 1], [2, 4, 1, 4, 0]),
    "peak": ("c + b*x + a*exp(-((x - w)/p)^2)", peak, [2, 4, 3, 14, 1], [2, 4, 1, 5, 1]),
}


@pytest.fixture(params=ON_A_TREND)
def trend(request):
    """(right side, function, x, rows of y, the best w for each, start)."""
    right, function, truth, start = ON_A_TREND[request.param]
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, 70)
    ys = function(x, *truth) + rng.normal(0, 0.25, (4, 70))
    best = [optimize.curve_fit(function, x, y, truth)[0][3] for y in ys]
    return right, function, x, ys, best, dict(zip("cbawp", start, strict=True))


def test_a_trend_hides_no_wrong_optimum_from_any_route(trend):
    right, function, x, ys, best, start = trend

    def untraceable(x, c, b, a, w, p):
        return function(x, *map(float, (c, b, a, w, p)))

    assert pz.fit(f"y = {right}", {"x": x, "y": ys[0]}, start=start).params["w"] == approx(best[0], rel=1e-5)
    assert pz.fit_many(f"y = {right}", {"x": x, "y": ys}, start=start).params["w"] == approx(best, rel=1e-5)
    for model in (function, untraceable):
        assert pz.curve_fit(model, x, ys[0], list(start.values()))[0][3] == approx(best[0], rel=1e-5)


@pytest.mark.parametrize("shared", ["w", "b"])
def test_a_trend_hides_no_wrong_optimum_from_a_joint_fit(trend, shared):
    right, _, x, ys, best, start = trend
    data = {"x": np.tile(x, 4), "y": ys.ravel(), "g": np.repeat(list("ABCD"), len(x))}
    fit = pz.fit(f"y = {right}", data, by="g", shared=[shared], start=start)
    found = [value for name, value in fit.params.items() if name.startswith("w")]
    assert found == approx([np.mean(best)] if shared == "w" else best, rel=0.005)


@pytest.mark.parametrize("loss", ["huber", "bisquare", "absolute"])
def test_a_trend_hides_no_wrong_optimum_from_a_robust_loss(trend, loss):
    right, _, x, ys, best, start = trend
    y = ys[0] + 5 * (np.arange(len(x)) == 7)
    assert pz.fit(f"y = {right}", {"x": x, "y": y}, start=start, loss=loss).params["w"] == approx(best[0], rel=0.01)


@pytest.mark.parametrize("family", ["poisson", "gamma", "student"])
def test_a_trend_hides_no_wrong_optimum_from_a_family(trend, family):
    right, _, x, ys, best, start = trend
    fit = pz.fit(f"y = 100*({right})", {"x": x, "y": np.rint(100 * ys[0])}, start=start, family=family)
    assert fit.params["w"] == approx(best[0], rel=0.01)


SHAPES = {
    "gaussian": ("exp(-((x - {m})/{s})^2/2)", lambda u: np.exp(-(u**2) / 2)),
    "lorentzian": ("1/(1 + ((x - {m})/{s})^2)", lambda u: 1 / (1 + u**2)),
    "step": ("tanh((x - {m})/{s})", np.tanh),
}


def like_terms(shape, count, width, signs, seed):
    """(model, data, the least RSS). The `width` is a share of the spacing, and the noise 1% of the height."""
    text, unit = SHAPES[shape]
    rng, x, spacing = np.random.default_rng(seed), np.linspace(0, 50, 500), 50 / (count + 1)

    def function(x, c, *rest):
        a, m, s = np.reshape(rest, (3, -1, 1))
        return c + (a * unit((x - m) / s)).sum(axis=0)

    truth = [
        3.0,
        *rng.uniform(0.5, 2, count) * rng.choice(signs, count),
        *spacing * (np.arange(count) + rng.uniform(0.8, 1.2, count)),
        *spacing * width * rng.uniform(0.7, 1.3, count),
    ]
    y = function(x, *truth) + rng.normal(0, 0.02, len(x))
    terms = [f"a{i}*" + text.format(m=f"m{i}", s=f"s{i}") for i in range(count)]
    return "y = c + " + " + ".join(terms), {"x": x, "y": y}, least_rss(function, x, y, truth)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "kind",
    [
        ("gaussian", 16, 0.12, [1]),
        ("gaussian", 8, 0.35, [1]),
        ("gaussian", 10, 0.2, [-1]),
        ("gaussian", 8, 0.2, [1, -1]),
        ("lorentzian", 9, 0.25, [1]),
        ("step", 8, 0.1, [1]),
    ],
    ids=["separate", "overlapping", "dips", "both signs", "lorentzians", "steps"],
)
def test_many_like_terms_need_no_start(kind, seed):
    model, data, best = like_terms(*kind, seed)
    fit = pz.fit(model, data)
    assert fit.rss <= best * (1 + 1e-6) and "search_in_doubt" not in codes(fit)


def test_four_decays_need_no_start():
    def function(x, *p):
        return np.exp(-np.outer(x, p[4:])) @ p[:4]

    x, truth = np.geomspace(1e-4, 5, 300), [1, 2, 0.7, 1.5, 1, 9, 70, 600]
    y = function(x, *truth) + np.random.default_rng(0).normal(0, 0.01, len(x))
    fit = pz.fit("y = " + " + ".join(f"a{i}*exp(-k{i}*x)" for i in range(4)), {"x": x, "y": y})
    assert fit.rss <= least_rss(function, x, y, truth) * (1 + 1e-6)


def test_many_waves_are_found_in_a_long_record():
    rng, x = np.random.default_rng(0), np.arange(10_000.0)
    frequencies = np.sort(rng.uniform(0.05, 3, 7))
    y = np.sin(np.outer(x, frequencies) + rng.uniform(-3, 3, 7)) @ rng.uniform(0.5, 2, 7) + rng.normal(0, 0.3, len(x))
    fit = pz.fit("y = " + " + ".join(f"a{i}*sin(w{i}*x + p{i})" for i in range(7)), {"x": x, "y": y})
    assert [fit.params[f"w{i}"] for i in range(7)] == approx(frequencies, abs=2e-5)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("names", ["xz", "xzu"])
def test_a_plane_wave_needs_no_start(names, seed):
    rng = np.random.default_rng(seed)
    places, vector = rng.uniform(0, 10, (len(names), 600)), rng.uniform(1, 6, len(names))
    data = dict(zip(names, places, strict=True)) | {"y": np.sin(vector @ places + 1) + rng.normal(0, 0.2, 600)}
    fit = pz.fit(f"y = a*sin({' + '.join(f'k{name}*{name}' for name in names)} + p)", data)
    assert np.abs([fit.params[f"k{name}"] for name in names]) == approx(vector, abs=0.02)


@pytest.mark.parametrize(
    ("height", "width", "options"),
    [(2, 11, {}), (-1, 6, {}), (0.3, 30, {}), (2, 11, {"loss": "bisquare"})],
    ids=["peak", "dip", "lower than the noise's extremes", "bisquare"],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_narrow_feature_on_a_slope_is_found_in_a_long_record(height, width, options, seed):
    rng, x = np.random.default_rng(seed), np.arange(100_000.0)
    place = rng.uniform(2_000, 98_000)
    y = peak(x, 1, 1e-4, height, place, width) + rng.normal(0, 0.1, len(x))
    fit = pz.fit(f"y = {ON_A_TREND['peak'][0]}", {"x": x, "y": y}, **options)
    assert fit.params["w"] == approx(place, abs=width / 3)


def test_a_search_of_many_terms_that_leaves_a_pattern_doubts_itself():
    _, data, _ = like_terms("gaussian", 7, 0.12, [1], 0)
    model, _, _ = like_terms("gaussian", 5, 0.12, [1], 0)
    assert "`start`" in finding(pz.fit(model, data), "search_in_doubt").message


@pytest.mark.parametrize("options", [{}, {"family": "gamma"}])
def test_a_search_that_fails_does_not_blame_the_model(monkeypatch, options):
    def stray(search, known=()):
        """A search that ends with its last term on a rising tail, from which that term runs away."""
        values = {f"{name}{i}": value for i in range(4) for name, value in zip("ams", (1, 10 * i + 10, 1), strict=True)}
        return [search.objective.point(values | {"m3": 90, "s3": 15})]

    model, data, _ = like_terms("gaussian", 4, 0.1, [1], 0)
    data["y"] = np.where(data["x"] < 35, data["y"], 3) + np.exp((data["x"] - 50) / 5) + (data["x"] == 50)
    monkeypatch.setattr("piazzi.solve.nonlinear.grow", stray)
    monkeypatch.setattr("piazzi.solve.nonlinear.regrow", stray)
    monkeypatch.setattr("piazzi.solve.nonlinear._MOST_DRAWN", 0)
    with pytest.raises(pz.FitError, match="The search failed") as caught:
        pz.fit(model, data, **options)
    assert "`start`" in caught.value.remedy and "no finite optimum" not in str(caught.value).lower()


def test_generated_problems_on_trends_are_solved_from_poor_starts_and_from_none(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import silent_misses

    outcomes = []
    # In family 27 a step's length overflows; 31 has a mirror image; the terms of 33 can trade roles;
    # and 40 seems redundant far from its data.
    for family, seed in [*((family, 101) for family in range(0, 63, 3)), (31, 309), (33, 609), (40, 311), (40, 314)]:
        model, data, truth, poor = silent_misses.on_a_trend(family, seed)
        target = pz.fit(model, data, start=truth).rss
        outcomes += [silent_misses.outcome(model, data, start, target)[0] for start in (None, poor)]
    assert outcomes == ["solved"] * 50


def nightly(seed, nights, period, jitter=0.15):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.choice(500, nights, replace=False) + rng.uniform(-jitter, jitter, nights))
    return {"x": x, "y": 12 + 0.3 * np.sin(2 * np.pi * x / period + 2) + rng.normal(0, 0.05, nights)}


BY_PERIOD = "y = c + a*sin(2*pi*x/P + p)"


@pytest.mark.parametrize(
    ("nights", "period", "options"),
    [
        (300, 0.567, {}),
        (40, 3.21, {}),
        (40, 0.413, {}),
        (80, 0.0213, {"bounds": {"P": (0.01, 1)}}),
        (80, 0.0213, {"start": {"P": 0.02}}),
    ],
)
def test_uneven_times_show_periods_shorter_than_their_gaps(nights, period, options):
    for seed in range(3):
        assert pz.fit(BY_PERIOD, nightly(seed, nights, period), **options).params["P"] == approx(period, rel=1e-3)


def test_a_short_period_is_found_by_every_route():
    data, omega = nightly(0, 90, 0.71), 2 * np.pi / 0.71
    assert pz.fit("sine", data).params["omega"] == approx(omega, rel=1e-4)
    assert pz.discover(data)[0].params["omega"] == approx(omega, rel=1e-4)
    assert pz.fit("sine", data, loss="huber").params["omega"] == approx(omega, rel=1e-4)
    assert pz.curve_fit(wave, data["x"], data["y"])[0][3] == approx(omega, rel=1e-4)
    data["y"] += 0.2 * np.sin(15.3 * data["x"])
    two = pz.fit("y = c + a*sin(u*x + p) + b*sin(v*x + q)", data).params
    assert (two["u"], two["v"]) == approx((omega, 15.3), rel=1e-4)


def test_the_lower_of_two_near_aliases_is_kept():
    for seed in range(20):
        assert pz.fit(BY_PERIOD, nightly(seed, 60, 17.0, jitter=0.012)).params["P"] == approx(17, rel=1e-2)


def test_a_plane_wave_keeps_the_direction_of_its_start():
    x, z = np.mgrid[:15, :15].reshape(2, -1).astype(float)
    y = np.sin(1.6 * x - 2.3 * z + 1) + np.random.default_rng(0).normal(0, 0.3, len(x))
    for sign in (1, -1):
        start = {"k": sign * 0.7, "l": sign * -0.9, "p": 1, "a": 1}
        for seed in range(4):
            found = pz.fit("y = a*sin(k*x + l*z + p)", {"x": x, "z": z, "y": y}, start=start, seed=seed).params
            assert (found["k"], found["l"]) == approx((sign * 1.6, sign * -2.3), abs=0.03)


def test_curve_fit_warns_of_a_rival_optimum():
    def peak(x, a, m):
        return a * np.exp(-((x - m) ** 2))

    x = np.linspace(0, 20, 81)
    y = peak(x, 1, 5) + peak(x, 0.99, 15) + np.random.default_rng(0).normal(0, 0.01, 81)
    with pytest.warns(optimize.OptimizeWarning, match="Another optimum, with m = "):
        pz.curve_fit(peak, x, y)


def test_near_aliases_are_told_apart_on_a_curved_trend():
    for seed, period in enumerate(np.linspace(0.31, 0.93, 12)):
        data = nightly(seed, 80, period, jitter=0.1)
        data["y"] += 3 * np.exp(-data["x"] / 100)
        assert pz.fit(BY_PERIOD + " + b*exp(-x/t)", data).params["P"] == approx(period, rel=1e-3)


def test_a_plane_wave_has_its_lowest_alias_along_each_predictor():
    x, z = np.mgrid[:20, :20].reshape(2, -1).astype(float)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        k, m = rng.uniform(0.3, 3, 2) * rng.choice([-1, 1], 2)
        data = {"x": x, "z": z, "y": x + np.sin(k * x + m * z + 1) + rng.normal(0, 0.3, 400)}
        found = pz.fit("y = c + d*x + a*sin(k*x + m*z + p)", data, start={"k": 0.8 * k, "m": m, "p": 1, "a": 1}).params
        assert (found["k"], found["m"]) == approx((k, m), abs=0.05)

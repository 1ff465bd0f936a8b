"""Parameters mean what their names say: rates are positive, `top` is above `bottom`, and doses are doses."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import curve_fit

import piazzi as pz

DOSES = np.geomspace(0.5, 800, 9)
TYPED = "y = bottom + (top - bottom)/(1 + (ec50/x)^hill)"
HOURS = np.arange(48.0)
BARANYI = "y = end + log((-1 + exp(mu*lag) + exp(mu*x))/(exp(mu*x) - 1 + exp(mu*lag + end - first)))"


def four_pl(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def untraceable(x, bottom, top, ec50, hill):
    return four_pl(x, float(bottom), top, ec50, hill)


def baranyi(x, end, mu, lag, first):
    return end + np.log((np.expm1(mu * lag) + np.exp(mu * x)) / (np.expm1(mu * x) + np.exp(mu * lag + end - first)))


def curves(x, mean, noise, count=1, seed=0):
    y = np.tile(mean, count) + np.random.default_rng(seed).normal(0, noise, count * len(x))
    return {"x": np.tile(x, count), "y": y, "g": np.arange(count).repeat(len(x))}


def falling(bottom, count=1):
    return curves(DOSES, four_pl(DOSES, bottom, 100, 70, -0.9), 1, count)


def of_groups(fit, name):
    return np.array([value for key, value in fit.params.items() if key.partition("[")[0] == name])


def test_a_growth_curve_is_never_its_mirror_image():
    for seed in range(8):
        data = curves(HOURS, baranyi(HOURS, 1, 2.5, 6, 0.05), 0.02, seed=seed)
        best = curve_fit(baranyi, HOURS, data["y"], [1, 2.5, 6, 0.05])[0]
        assert list(pz.fit(BARANYI, data, seed=seed).params.values()) == approx(best, rel=1e-3)


@pytest.mark.parametrize("options", [{"by": "g"}, {"by": "g", "shared": "mu"}, {"loss": "huber"}])
def test_nor_by_other_routes(options):
    fit = pz.fit(BARANYI, curves(HOURS, baranyi(HOURS, 1, 2.5, 6, 0.05), 0.02, 2), **options)
    assert of_groups(fit, "mu") == approx(2.5, rel=0.3) and of_groups(fit, "lag") == approx(6, rel=0.05)


def test_nor_in_a_batch():
    fits = pz.fit_many(BARANYI, curves(HOURS, baranyi(HOURS, 9, 0.6, 10, 3), 0.05, 20), by="g")
    assert fits.params["mu"] == approx(0.6, rel=0.1) and fits.params["lag"] == approx(10, rel=0.1)


@pytest.mark.parametrize("model", ["4pl", TYPED, four_pl, untraceable])
@pytest.mark.parametrize("options", [{}, {"bounds": {"bottom": (0, None)}}, {"start": {"ec50": 50, "hill": 1}}])
def test_top_is_above_bottom_where_the_labellings_tie(model, options):
    data = falling(20)
    names = "bottom", "top", "ec50", "hill"
    best = dict(zip(names, curve_fit(four_pl, DOSES, data["y"], [20, 100, 70, -1])[0], strict=True))
    assert pz.fit(model, {"x": DOSES, "y": data["y"]}, **options).params == approx(best, rel=1e-4)


def test_a_start_may_ask_for_the_other_labelling():
    fit = pz.fit("4pl", falling(20), x="x", y="y", start={"bottom": 100, "top": 20, "ec50": 70, "hill": 1})
    assert fit.params["top"] < fit.params["bottom"] and fit.params["hill"] > 0


def test_in_the_catalogue_a_bound_is_not_escaped_by_turning_the_labels_over():
    data, options = falling(-12, 3), {"x": "x", "y": "y", "bounds": {"bottom": (0, None)}}
    best = curve_fit(lambda x, *p: four_pl(x, 0, *p), data["x"], data["y"], [100, 70, -1])[0]
    assert list(pz.fit("4pl", data, **options).params.values()) == approx([0, *best], rel=1e-4)
    for other in {"loss": "huber"}, {"by": "g", "shared": "ec50"}, {"by": "g", "shared": "bottom"}:
        fit = pz.fit("4pl", data, **options, **other)
        assert (of_groups(fit, "bottom") == 0).all() and (of_groups(fit, "hill") < 0).all()
    fits = pz.fit_many("4pl", data, by="g", **options)
    assert (fits.params["bottom"] == 0).all() and (fits.params["hill"] < 0).all()


@pytest.mark.parametrize("model", ["4pl", "y = d + (a - d)/(1 + (x/c)^b)"])
def test_intervals_do_not_reach_into_the_mirror_image(model):
    x = np.geomspace(1, 1000, 7).repeat(2)
    for seed in range(10):
        y = four_pl(x, 10, 100, 31, 6) + np.random.default_rng(seed).normal(0, 3, len(x))
        fit = pz.fit(model, {"x": x, "y": y}, fixed={"ec50" if model == "4pl" else "c": 30})
        for name in {"top", "bottom", "a", "d"} & fit.params.keys():
            assert np.ptp(fit.confint(method="profile")[name]) < 15


@pytest.mark.parametrize("model", ["4pl", "5pl", "hill"])
def test_logarithms_of_doses_are_refused(model):
    data = falling(0, 2) | {"x": np.tile(np.log10(DOSES) - 9, 2)}
    for options in {}, {"loss": "huber"}, {"by": "g", "shared": "hill"}:
        with pytest.raises(pz.DataError, match="sigmoid"):
            pz.fit(model, data, x="x", y="y", **options)
    with pytest.raises(pz.DataError, match="sigmoid"):
        pz.fit_many(model, data, x="x", y="y", by="g")[0]


def test_a_cap_on_a_width_is_not_escaped_by_its_sign():
    data = curves(HOURS, 5 * np.exp(-((HOURS - 20) ** 2) / 50), 0.05)
    assert abs(pz.fit("gaussian", data, x="x", y="y", bounds={"sigma": (None, 3)}).params["sigma"]) == 3

"""A rough start does not leave a worse optimum than the true values do, even where few rows can show no pattern."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

import piazzi as pz

PEAK, WAVE = "y = a*exp(-(x - m)^2/(2*s^2)) + c", "y = a*sin(w*x + f)"


def peak(x, a, m, s, c):
    return float(a) * np.exp(-((x - m) ** 2) / (2 * s * s)) + c


def wave(x, a, w, f):
    return float(a) * np.sin(w * x + f)


def least_rss(function, x, y, truth):
    x = np.asarray(x)
    return np.square(function(x, *optimize.curve_fit(function, x, y, truth)[0]) - y).sum()


CASES = [
    (
        PEAK, peak, [4.6, 7.7, 1.7, 0.3], {"a": 2.9, "m": 2.2, "s": 3.7, "c": 0.7},
        [1.95, 2.45, 4.11, 4.87, 5.01, 5.32, 6.25, 6.35, 8.53, 8.93],
        [0.279, 0.348, 0.812, 1.467, 1.673, 2.08, 3.528, 3.638, 4.361, 3.822],
    ),
    (
        PEAK, peak, [3.4, 7.8, 1.8, 0.4], {"a": 8, "m": 4.3, "s": 0.7, "c": 0.4},
        [0.58, 1.32, 2.59, 3.32, 3.49, 3.7, 4.96, 6.56, 9.16, 9.24, 9.54, 9.68],
        [0.38, 0.393, 0.399, 0.51, 0.574, 0.674, 1.4, 3.128, 2.876, 2.815, 2.489, 2.342],
    ),
    (
        WAVE, wave, [3, 1.95, 0.7], {"a": 2.8, "w": 0.7, "f": 0.2},
        [0.38, 0.62, 1.05, 1.14, 2.96, 5.4, 5.43, 5.46, 6.93, 7.77, 9.65, 9.89],
        [2.986, 2.755, 1.119, 0.41, 0.644, -2.732, -2.862, -2.791, 2.973, -0.71, 1.933, 2.794],
    ),
    (
        WAVE, wave, [1.6, 1.95, 0.3], None,
        [0.5, 0.59, 1.15, 3.8, 4.93, 5.54, 5.84, 7.94, 9.7, 9.86],
        [1.513, 1.589, 0.944, 1.588, -0.719, -1.594, -1.235, -0.057, 0.524, 0.986],
    ),
]  # fmt: skip


@pytest.mark.parametrize(("formula", "function", "truth", "start", "x", "y"), CASES)
def test_few_rows_by_every_route(formula, function, truth, start, x, y):
    data, best = {"x": x, "y": y}, least_rss(function, x, y, truth)
    assert pz.fit(formula, data, start=start).rss == approx(best)
    assert pz.fit(function, data, start=start).rss == approx(best)
    assert pz.fit_many(formula, data, y=["y"], start=start).rss == approx([best])


@pytest.mark.parametrize("seed", range(60))
def test_short_groups_each_find_their_own_peak(seed):
    rng, lengths = np.random.default_rng(seed), [20, 8, 6, 6]
    x, g = np.concatenate([np.sort(rng.uniform(0.2, 10, n)) for n in lengths]), np.repeat(range(4), lengths)
    truth = [3, 0.5, *rng.uniform(2.5, 8, 4), *rng.uniform(0.8, 1.8, 4)]

    def stacked(x, a, c, *own):
        return peak(x, a, np.array(own[:4])[g], np.array(own[4:])[g], c)

    y = stacked(x, *truth) + rng.normal(0, 0.02, len(x))
    start = {"a": 5.0, "m": 4.0, "s": 0.6, "c": 0.6}
    fit = pz.fit(PEAK, {"x": x, "y": y, "g": g}, by="g", shared=["a", "c"], start=start)
    assert fit.rss <= np.square(stacked(x, *truth) - y).sum()


def test_a_function_of_five_parameters_is_searched_if_a_sign_has_turned():
    def skewed(x, d, a, c, b, g):
        return float(d) + (a - d) / (1 + (x / c) ** b) ** g

    x, truth = np.geomspace(0.001, 1000, 80), [2.5, 0.5, 1, 1.2, 0.6]
    y = skewed(x, *truth) + np.random.default_rng(0).normal(0, 0.01, 80)
    fit = pz.fit(skewed, {"x": x, "y": y}, start={"d": 0.7, "a": 1.2, "c": 0.4, "b": 0.8, "g": 0.4})
    assert fit.rss == approx(least_rss(skewed, x, y, truth))

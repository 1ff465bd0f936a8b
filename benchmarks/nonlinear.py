# ruff: noqa: E501  # The models are a table, with a line each.
"""Nonlinear fits with standard errors, from a start and without one."""

from functools import partial

import numpy as np
from scipy import integrate, optimize

import piazzi as pz


def three_peaks(x, a, m, s, b, n, t, c, o, u, d, e, f):
    peaks = a * np.exp(-(((x - m) / s) ** 2)) + b * np.exp(-(((x - n) / t) ** 2)) + c * np.exp(-(((x - o) / u) ** 2))
    return peaks + d + e * x + f * x**2


# Formula, the same as a function, and the true parameters in their order of appearance.
MODELS = {
    "Peak": ("y = a*exp(-(x - m)^2/(2*s^2)) + c", lambda x, a, m, s, c: a * np.exp(-((x - m) ** 2) / (2 * s**2)) + c, [3, 5, 1.2, 1]),
    "Sigmoid": ("y = a/(1 + exp(-k*(x - m))) + c", lambda x, a, k, m, c: a / (1 + np.exp(-k * (x - m))) + c, [3, 1.5, 5, 1]),
    "Decay": ("y = a*exp(-k*x) + b*x + c", lambda x, a, k, b, c: a * np.exp(-k * x) + b * x + c, [4, 0.8, 0.1, 1]),
    "Hill": ("y = a*x^n/(k^n + x^n) + c", lambda x, a, n, k, c: a * x**n / (k**n + x**n) + c, [3, 2.5, 4, 1]),
    "Logarithm": ("y = a*log(1 + k*x) + c", lambda x, a, k, c: a * np.log(1 + k * x) + c, [1, 3, 1]),
    "Ringdown": ("y = a*exp(-k*x)*sin(w*x + p)", lambda x, a, k, w, p: a * np.exp(-k * x) * np.sin(w * x + p), [3, 0.3, 2, 0.5]),
    "Arctangent": ("y = a*atan(k*(x - m)) + c", lambda x, a, k, m, c: a * np.arctan(k * (x - m)) + c, [1, 2, 5, 1]),
    "12 parameters": (
        "y = a*exp(-((x-m)/s)^2) + b*exp(-((x-n)/t)^2) + c*exp(-((x-o)/u)^2) + d + e*x + f*x^2",
        three_peaks,
        [3, 2.5, 0.6, 2, 5, 0.7, 2.5, 7.5, 0.6, 1, 0.1, 0.01],
    ),
}  # fmt: skip
HEADLINE = ("Peak", "Sigmoid", "Decay")


def agree(ours, theirs):
    """SciPy stops early, so its estimates are compared on the scale of their errors."""
    assert np.all(np.abs(ours[0] - theirs[0]) < 0.05 * ours[1])
    np.testing.assert_allclose(ours[1], theirs[1], rtol=0.01)


def through_formula(formula, x, y, start):
    fit = pz.fit(formula, {"x": x, "y": y}, start=start)
    return list(fit.params.values()), list(fit.stderr.values())


def through(curve_fit, function, x, y, start):
    values, covariance = curve_fit(function, x, y, start)
    return values, np.sqrt(covariance.diagonal())


def jobs(name, count):
    """Through a formula, our curve_fit, SciPy's, and a formula with no start."""
    formula, function, truth = MODELS[name]
    x = np.linspace(0.1, 10, count)
    y = function(x, *truth) + np.random.default_rng(count).normal(0, 0.05, count)
    start = [value * (1.1 if j % 2 else 0.9) ** (1 if name in HEADLINE else 0.4) for j, value in enumerate(truth)]
    named = dict(zip(function.__code__.co_varnames[1:], start, strict=False))
    return (
        lambda: through_formula(formula, x, y, named),
        lambda: through(pz.curve_fit, function, x, y, start),
        lambda: through(optimize.curve_fit, function, x, y, start),
        lambda: through_formula(formula, x, y, None),
    )


def check(ours, theirs):
    agree(np.array(ours), np.array(theirs))


def cases():
    for name in MODELS:
        sizes = (
            [(64, "64", 4, 2), (10**6, "1M", 10, 8)]
            if name in HEADLINE
            else [(200, "200", 2, 2), (10**5, "100k", 2, 2)]
        )
        for count, size, target, drop_in_target in sizes:
            formula, drop_in, scipy, no_start = jobs(name, count)
            yield f"{name}, {size} points", "curve_fit", target, formula, scipy, check
            if name in HEADLINE or count == 200:
                yield f"{name}, {size} points, pz.curve_fit", "curve_fit", drop_in_target, drop_in, scipy, check
            if count == 10**6:
                yield f"{name}, 1M points, no start", "itself, from a start", 1 / 3, no_start, formula, check

    for name, function, truth, start, count in [
        ("A function that cannot be traced, 200 points", blurred_decay, [3, 2], [2.5, 2.3], 200),
        ("A function that cannot be traced, 20k points", blurred_decay, [3, 2], [2.5, 2.3], 20_000),
        ("A function that calls odeint, 200 points", logistic_growth, [1, 4, 0.3], [0.9, 4.4, 0.27], 200),
    ]:
        x = np.linspace(0, 10, count)
        y = function(x, *truth) + np.random.default_rng(0).normal(0, 0.05, count)
        ours, theirs = (partial(through, fit, function, x, y, start) for fit in (pz.curve_fit, optimize.curve_fit))
        yield name, "curve_fit", 1, ours, theirs, check

    x = np.linspace(0, 10, 200)
    y = 3 * np.exp(-x / 2) + np.exp(-3 * x) + np.random.default_rng(0).normal(0, 0.02, 200)
    ours, theirs = (partial(through, fit, one_decay, x, y, [3, 2]) for fit in (pz.curve_fit, optimize.curve_fit))
    yield "A model that leaves a pattern, 200 points", "curve_fit", 1, ours, theirs, check

    x = np.geomspace(0.01, 100, 12)
    y = dose_response(x, 1, 2, 1.2, 0.1) + np.random.default_rng(0).normal(0, 0.03, 12)
    fits = pz.curve_fit, optimize.curve_fit
    ours, theirs = (partial(through, fit, dose_response, x, y, [1, 30, 1, 0]) for fit in fits)
    yield "A rough start, 12 points", "curve_fit", 1, ours, theirs, check


def dose_response(x, a, k, n, c):
    return c + a / (1 + (k / x) ** n)


def one_decay(x, a, t):
    return a * np.exp(-x / t)


def blurred_decay(x, a, t):
    return np.convolve(a * np.exp(-x / t), np.ones(9) / 9, "same")


def logistic_growth(x, r, top, first):
    return integrate.odeint(lambda y, _: r * y * (1 - y / top), first, x)[:, 0]

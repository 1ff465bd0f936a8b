"""One problem gives the same estimates, errors and findings by every route that can take it."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import codes

import piazzi as pz

X = np.linspace(0.25, 10, 40)
CURVES = 48  # Batches begin at nine, and up to 32 doubtful curves are fitted alone.


def line(x, a, b):
    return a + b * x


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def noisy(curve, size=0.1):
    return lambda rng: curve + rng.normal(0, size, len(X))


def trend(rng):
    return rng.poisson(np.exp(1 + 0.06 * X)).astype(float)


def weak_odds(rng):
    return (rng.random(len(X)) < 1 / (1 + np.exp(1 - 0.2 * X))).astype(float)


WAVY = ["residual_pattern", "serial_correlation"]
LINE, DECAY = "y = a + b*x", "y = a*exp(-k*x) + c"
# The model, its twin as a function, a draw of the response, the options, and the findings that it must have.
CASES = {
    "line": (LINE, line, noisy(1 + 2 * X), {}, []),
    "weighted line": (LINE, line, noisy(1 + 2 * X), {"weights": "1/x"}, None),
    "bent line": (LINE, line, noisy(1 + 2 * X + 0.012 * X**2), {}, ["residual_pattern"]),
    "no trend": (LINE, line, noisy(0 * X), {}, ["poor_fit"]),
    "understated sigma": (LINE, line, noisy(1 + 2 * X), {"sigma": 0.05}, ["sigma_mismatch"]),
    "line with an outlier": (LINE, line, noisy(1 + 2 * X + 9 * (X[11] == X)), {}, ["outliers"]),
    "widening line": (LINE, line, noisy(1 + 2 * X, 0.001 * np.exp(0.7 * X)), {}, ["uneven_scatter"]),
    "bounded line": (LINE, line, noisy(1 + 2 * X), {"bounds": {"a": (None, 0.95)}}, ["at_bound"]),
    "decay": (DECAY, decay, noisy(decay(X, 5, 0.6, 1)), {}, []),
    "decay with a wave": (DECAY, decay, noisy(decay(X, 5, 0.6, 1) + 0.3 * np.sin(2 * X)), {}, WAVY),
    "counts": ("y ~ x", None, trend, {"family": "poisson"}, None),
    "clumped counts": ("y ~ x", None, lambda r: 5 * r.poisson(2 + X), {"family": "poisson"}, ["overdispersion"]),
    "decaying counts": (DECAY, None, lambda r: r.poisson(decay(X, 300, 0.6, 20)), {"family": "poisson"}, []),
    "yes or no": ("y ~ x", None, weak_odds, {"family": "binomial"}, None),
    "gamma": ("y ~ x", None, lambda r: r.gamma(20, np.exp(0.3 * X) / 20), {"family": "gamma"}, []),
}


def answer(fit):
    return list(fit.params.values()), list(fit.stderr.values()), codes(fit)


def by_batch(model, function, responses, options):
    fits = pz.fit_many(model, {"x": X, "y": responses}, **options)
    assert fits._results.batched.sum() > CURVES // 2
    index = int(fits._results.batched.argmax())
    assert fits.status[index] == (codes(fits[index]) or ["ok"])[0]
    params, stderr = ([values[index] for values in named.values()] for named in (fits.params, fits.stderr))
    return index, (params, stderr, codes(fits[index]))


def by_joint_fit(model, function, responses, options):
    return 0, answer(pz.fit(model, {"x": X, "y": responses[0], "g": ["only"] * len(X)}, by="g", **options))


def by_stream(model, function, responses, options):
    frames = pl.DataFrame({"x": X, "y": responses[0]}).iter_slices(7)
    return 0, answer(pz.fit(model, pl.concat([frame.lazy() for frame in frames]), stream=True, **options))


def by_updates(model, function, responses, options):
    online = pz.Online(model, **options)
    for first in range(0, len(X), 7):
        online.update({"x": X[first : first + 7], "y": responses[0, first : first + 7]})
    return 0, answer(online.result())


def by_function(model, function, responses, options):
    return 0, answer(pz.fit(function, {"x": X, "y": responses[0]}, **options))


def by_curve_fit(model, function, responses, options):
    sigma = np.sqrt(X) if "weights" in options else options.get("sigma")
    params, cov = pz.curve_fit(function, X, responses[0], sigma=sigma, absolute_sigma="sigma" in options)
    return 0, (params, np.sqrt(cov.diagonal()), None)


def by_polyfit(model, function, responses, options):
    w = X**-0.5 if "weights" in options else np.ones(len(X)) / options.get("sigma", 1)
    params, cov = pz.polyfit(X, responses[0], 1, w=w, cov="unscaled" if "sigma" in options else True)
    return 0, (params[::-1], np.sqrt(cov.diagonal())[::-1], None)


def routes_of(model, function, options):
    yield from (by_batch, by_joint_fit, by_stream)
    if function:
        yield by_function
    if function and "bounds" not in options:
        yield from (by_curve_fit, by_updates, by_polyfit) if model == LINE else (by_curve_fit,)


@pytest.mark.parametrize(
    ("name", "route"),
    [(name, route) for name, case in CASES.items() for route in routes_of(*case[:2], case[3])],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_every_route_agrees_with_the_single_fit(name, route):
    model, function, draw, options, expected = CASES[name]
    rng = np.random.default_rng(1)
    responses = np.array([draw(rng) for _ in range(CURVES)], dtype=float)
    index, (params, stderr, found) = route(model, function, responses, options)
    single = answer(pz.fit(model, {"x": X, "y": responses[index]}, **options))
    assert expected is None or single[2] == expected
    assert params == approx(single[0], rel=1e-7)
    assert stderr == approx(single[1], rel=1e-6, nan_ok=True)
    assert found is None or found == single[2]


@pytest.mark.parametrize(
    ("family", "draw", "model"),
    [
        ("poisson", trend, "y ~ x"),
        ("poisson", trend, "y = exp(a + b*x)"),
        ("binomial", weak_odds, "y ~ x"),
        ("binomial", weak_odds, "y = logistic(a + b*x)"),
        ("normal", noisy(0.012 * X), "y ~ x"),
    ],
)
def test_weak_trends_get_the_same_verdict_in_a_batch(family, draw, model):
    rng = np.random.default_rng(0)
    responses = np.array([draw(rng) for _ in range(200)])
    fits = pz.fit_many(model, {"x": X, "y": responses}, family=family)
    alone = [(codes(pz.fit(model, {"x": X, "y": y}, family=family)) or ["ok"])[0] for y in responses]
    assert fits._results.batched.mean() > 0.5 and min(alone.count("ok"), alone.count("poor_fit")) > 5
    assert fits.status == alone


def test_curves_of_different_lengths_get_the_verdicts_of_their_single_fits():
    rng = np.random.default_rng(0)
    group = rng.permutation(np.arange(120).repeat(rng.integers(2, 30, 120)))
    x = rng.uniform(0, 10, len(group))
    y = 0.1 * x * (group % 2) + 0.05 * x**2 * (group % 3 == 0) + rng.normal(0, 0.2, len(x))
    fits = pz.fit_many(LINE, {"g": group, "x": x, "y": y}, by="g")
    alone = [(codes(pz.fit(LINE, {"x": x[group == g], "y": y[group == g]})) or ["ok"])[0] for g in fits.keys]
    assert set(alone) == {"ok", "no_dof", "poor_fit", "residual_pattern"} and fits.status == alone


@pytest.mark.parametrize("seed", range(40))
def test_the_plan_of_a_short_fit_accepts_only_what_the_general_road_does(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    model, truth = [
        ("y = a*exp(-k*x) + c", {"a": 3, "k": 0.5, "c": 1}),
        ("y = c + b*x + a*sin(w*x + p)", {"c": 1, "b": 3, "a": 1, "w": 2, "p": 1}),
        ("y = a*exp(-x/u) + b*exp(-x/v)", {"a": 3, "u": 0.5, "b": 2, "v": 5}),
        ("y = bottom + (top - bottom)*logistic((x - m)/w)", {"bottom": 1, "top": 4, "m": 5, "w": 1}),
    ][seed % 4]
    data = {"x": X, "y": rng.normal(pz.fit(model, {"x": X, "y": X}, fixed=truth).fitted, 0.03)}
    start = {name: value * np.exp(rng.normal(0, 0.4)) * rng.choice([1, 1, 1, -1]) for name, value in truth.items()}
    planned = pz.fit(model, data, start=start)
    monkeypatch.setattr("piazzi.solve.least_squares.planned_optimum", lambda problem, baseline: None)
    general = pz.fit(model, data, start=start)
    assert (planned.params, planned.stderr, codes(planned)) == (general.params, general.stderr, codes(general))

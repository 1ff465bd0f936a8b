"""Errors in x where a row's χ² has several minima, against a grid for each row and then SciPy over every unknown."""

import math

import numpy as np
import pytest
from scipy import optimize, special

import piazzi as pz


def sine(x, a, w, c):
    return a * np.sin(w * x) + c


def gaussian(x, a, m, s):
    return a * np.exp(-((x - m) ** 2) / (2 * s * s))


def logistic(x, a, m, s):
    return a / (1 + np.exp(-(x - m) / s))


# The curve, its parameters, and the sigmas of x and y.
CASES = {
    "sine": (sine, [2, 1.5, 1], 0.25, 0.03),
    "precise sine": (sine, [2, 1.5, 1], 0.25, 0.001),
    "fast sine": (sine, [2, 3, 1], 0.25, 0.1),
    "gaussian": (gaussian, [5, 5, 1], 0.3, 0.05),
    "narrow gaussian": (gaussian, [5, 5, 0.5], 0.25, 0.05),
    "logistic": (logistic, [5, 5, 0.2], 0.4, 0.03),
}


class Case:
    def __init__(self, curve, true, sx, sy, seed, count=80):
        rng, places = np.random.default_rng(seed), np.linspace(0.1, 10, count)
        self.curve, self.sx, self.sy = curve, sx, sy
        self.x, self.y = places + sx * rng.normal(size=count), curve(places, *true) + sy * rng.normal(size=count)

    def fit(self, model=None, **options):
        return pz.fit(model or self.curve, {"x": self.x, "y": self.y}, sigma=self.sy, x_sigma=self.sx, **options)

    def nearest(self, values):
        """Each row's least χ², and its move in sigmas."""
        moves, each = np.zeros(len(self.x)), np.arange(len(self.x))
        for reach, count in (6, 6001), (2e-3, 201), (2e-5, 201), (2e-7, 201), (2e-9, 201):
            grid = moves[:, None] + np.linspace(-reach, reach, count)
            terms = grid**2 + ((self.curve(self.x[:, None] + self.sx * grid, *values) - self.y[:, None]) / self.sy) ** 2
            moves = grid[each, terms.argmin(axis=1)]
        return terms.min(axis=1), moves

    def polished(self, values):
        def misfits(t):
            return np.concatenate([(self.curve(self.x + self.sx * t[3:], *t[:3]) - self.y) / self.sy, t[3:]])

        return optimize.least_squares(misfits, [*values, *self.nearest(values)[1]], "cs", method="lm", max_nfev=2000)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CASES)
def test_every_row_ends_at_its_least(name, seed):
    case = Case(*CASES[name], seed)
    fit = case.fit()
    values = list(fit.params.values())
    assert fit.rss == pytest.approx(case.nearest(values)[0].sum(), abs=1e-6)
    assert fit.rss == pytest.approx(2 * case.polished(values).cost, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_wave_whose_y_is_nearly_exact(seed):
    case = Case(sine, [2, 1.5, 1], 0.25, 1e-5, seed)
    fit = case.fit()
    a, w, c = fit.params.values()
    assert (a, w, c) == pytest.approx([2, 1.5, 1], abs=0.1)
    phase = np.arcsin(np.clip((case.y - c) / a, -1, 1))
    turns = (np.array([phase, np.pi - phase]) - w * case.x + np.pi) % (2 * np.pi) - np.pi
    assert fit.rss == pytest.approx(np.square(turns / w / 0.25).min(axis=0).sum(), abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_rows_cross_a_step(seed):
    case = Case(lambda x, a, c: a * np.where(x > 5, 1, 0) + c, [2, 1], 0.3, 0.05, seed)
    fit = case.fit("y = a*where(x > 5, 1, 0) + c")
    assert fit.rss == pytest.approx(case.nearest(fit.params.values())[0].sum(), abs=1e-3)


def test_many_rows_and_a_function_that_cannot_be_traced():
    case = Case(*CASES["sine"], 0)
    typed = case.fit()
    called = case.fit(lambda x, a, w, c: np.array([a * math.sin(w * each) + c for each in x]), start=typed.params)
    assert called.rss == pytest.approx(typed.rss, abs=1e-5)
    many = pz.fit(sine, {"x": np.tile(case.x, 400), "y": np.tile(case.y, 400)}, sigma=case.sy, x_sigma=case.sx)
    assert many.rss == pytest.approx(400 * case.nearest(many.params.values())[0].sum(), rel=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_two_predictors(seed):
    rng = np.random.default_rng(seed)
    true = rng.uniform(0, 5, (2, 60))
    (u, v), y = true + 0.25 * rng.normal(size=(2, 60)), 2 * np.sin(2 * true).prod(axis=0) + 0.1 * rng.normal(size=60)
    fit = pz.fit(
        "y = a*sin(w*u)*sin(w*v)", {"u": u, "v": v, "y": y}, sigma=0.1, x_sigma={"u": 0.25, "v": 0.25}, start={"w": 2}
    )
    (a, w), grid, total = fit.params.values(), np.meshgrid(*[np.linspace(-4, 4, 301)] * 2), 0.0
    for row in zip(u, v, y, strict=True):

        def term(z, u=row[0], v=row[1], y=row[2]):
            gap = a * np.sin(w * (u + 0.25 * z[0])) * np.sin(w * (v + 0.25 * z[1])) - y
            return z[0] ** 2 + z[1] ** 2 + (gap / 0.1) ** 2

        best = term(grid).argmin()
        total += optimize.minimize(term, [axis.flat[best] for axis in grid]).fun
    assert fit.rss == pytest.approx(total, abs=1e-4)


def test_a_profile_rises_from_the_least_of_every_row():
    case = Case(*CASES["sine"], 0)
    fit = case.fit()
    for end in fit.confint(method="profile")["w"]:
        held = case.fit(fixed={"w": end})
        least = case.nearest([held.params["a"], end, held.params["c"]])[0].sum()
        assert least - fit.rss == pytest.approx(special.chdtri(1, 0.05), abs=0.02)


def test_the_bootstrap_is_as_wide_as_the_profile():
    fit = Case(*CASES["sine"], 0).fit()
    drawn, profiled = (np.ptp(fit.confint(method=method)["w"]) for method in ("bootstrap", "profile"))
    assert drawn == pytest.approx(profiled, rel=0.3)


@pytest.mark.parametrize("model", [None, "y = a*sin(1.5*x) + b*x + c"])
def test_diagnostics_are_at_the_nearest_points(model):
    case = Case(*CASES["sine"], 0)
    fit = case.fit(model)
    case.curve = (lambda x, a, b, c: a * np.sin(1.5 * x) + b * x + c) if model else sine
    table = fit.diagnostics()
    terms = table["standardised"] ** 2 * (1 - table["leverage"])
    assert terms.to_numpy() == pytest.approx(case.nearest(fit.params.values())[0], abs=1e-5)
    assert table["leverage"].sum() == pytest.approx(3)

"""Each fit of a batch equals the single fit of its curve."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import piazzi as pz
from piazzi.pipeline.batch import results, warm_start

X = np.linspace(0, 10, 48)
DOSE = np.concatenate([[0], np.geomspace(0.01, 100, 11)])
PEAK = "y = a*exp(-(x - m)^2/(2*s^2)) + c"
WAVE = "y = a*sin(w*x + p) + c"


class Maker:
    def __init__(self, count):
        self.count, self.rng = count, np.random.default_rng(count)

    def each(self, low, high):
        return self.rng.uniform(low, high, (self.count, 1))

    def noise(self, size, points=X.size):
        return self.rng.normal(0, size, (self.count, points))

    def peaks(self, first=1, last=9):
        return self.each(1, 5) * np.exp(-((X - self.each(first, last)) ** 2) / (2 * self.each(0.3, 1.2) ** 2))

    def waves(self, slowest, fastest):
        return self.each(1, 5) * np.sin(self.each(slowest, fastest) * X + self.each(-3.1, 3.1)) + self.noise(0.1)

    def decays(self, shortest, longest):
        return self.each(1, 5) * np.exp(-X / self.each(shortest, longest))


CASES = {
    "peaks and dips anywhere": lambda m: (PEAK, X, np.sign(m.each(-1, 1)) * m.peaks() + m.noise(0.1), {}),
    "a poor start": lambda m: (PEAK, X, m.peaks() + m.noise(0.05), {"start": {"m": 5, "s": 1}}),
    "a negative start": lambda m: (PEAK, X, m.peaks(4, 6) + m.noise(0.05), {"start": {"m": 5, "s": -1}}),
    "bounds": lambda m: (PEAK, X, m.peaks() + m.noise(0.1), {"bounds": {"c": (0, None), "s": (0.5, 1)}}),
    "fixed, weighted": lambda m: (PEAK, X, m.peaks() + m.noise(0.1), {"fixed": {"c": 0}, "weights": "1 + x"}),
    "sigma": lambda m: (PEAK, X, m.peaks() + m.noise(0.1), {"sigma": 0.1 + X / 100}),
    "the wrong model": lambda m: (PEAK, X, 1 / (1 + (X - m.each(3, 7)) ** 2) + m.noise(0.003), {}),
    "two decays": lambda m: (
        "y = a*exp(-x/t) + b*exp(-x/u)", X, m.decays(0.3, 0.8) + m.decays(3, 8) + m.noise(0.01), {},
    ),
    "waves": lambda m: (WAVE, X, m.waves(1, 8), {}),
    "waves from a start": lambda m: (WAVE, X, m.waves(1.9, 2.1), {"start": {"a": 1, "w": 2, "p": 0, "c": 0}}),
    "delayed waves": lambda m: ("y = a*sin(w*(x - t0))", X, m.waves(1, 3), {}),
    "doses from zero": lambda m: (
        "y = d + (a - d)/(1 + (x/e)^h)", DOSE, 9 / (1 + (DOSE / m.each(0.3, 3)) ** m.each(0.8, 2)) + m.noise(0.1, 12),
        {},
    ),
    "functions of the C library": lambda m: (
        "y = a*atan(x/w) + c*erf(w)", X, np.arctan(X / m.each(1, 3)) + 1 + m.noise(0.02), {},
    ),
    "epoch seconds": lambda m: ("y ~ poly(x, 2)", X + 1.8e9, m.each(1, 5) * X * X + m.noise(1), {}),
    "a bounded line": lambda m: ("y = a + b*x", X, X + m.noise(1), {"bounds": {"a": (0, None)}}),
    "a logged response": lambda m: ("log(y) = a - x/t", X, m.decays(2, 5) * np.exp(m.noise(0.05)), {}),
    "counted peaks": lambda m: (PEAK, X, m.rng.poisson(20 * m.peaks(3, 7) + 5), {"family": "poisson"}),
    "overdispersed": lambda m: ("y ~ x", X, m.rng.poisson(m.rng.gamma(m.each(3, 90), 1 + X)), {"family": "poisson"}),
    "logistic": lambda m: ("y ~ x", X, m.noise(3) < (X - 5) * m.each(0.3, 1), {"family": "binomial"}),
    "proportions": lambda m: (
        "y = logistic((x - m)/s)", X, m.rng.binomial(20, 1 / (1 + np.exp(m.each(3, 7) - X))) / 20,
        {"family": "binomial", "weights": 20},
    ),
    "gamma": lambda m: ("y = a*exp(-x/t) + c", X, m.rng.gamma(200, (m.decays(1, 3) + 1) / 200), {"family": "gamma"}),
}  # fmt: skip


def assert_equals_single(fits, index, single):
    for name, value in single.params.items():
        error = single.stderr[name]
        assert fits.params[name][index] == pytest.approx(value, rel=1e-8, abs=1e-7 * np.nan_to_num(error))
        assert fits.stderr[name][index] == pytest.approx(error, rel=1e-6, nan_ok=True)
    assert fits.rss[index] == pytest.approx(single.rss, rel=1e-8)
    assert fits.deviance[index] == pytest.approx(single.deviance, rel=1e-8)
    assert fits.dof[index] == single.dof


@pytest.mark.parametrize("case", CASES)
def test_each_fit_equals_the_single_fit(case):
    model, x, y, options = CASES[case](Maker(80))
    fits = pz.fit_many(model, {"x": x, "y": y}, **options)
    together = np.flatnonzero(fits._results.batched)
    assert len(together) > 50
    for index in together[:14]:
        assert_equals_single(fits, index, pz.fit(model, {"x": x, "y": y[index]}, **options))
    assert_equals_single(fits, together[-1], fits[together[-1]])


@pytest.mark.parametrize("start", [None, {"a": 3, "m": 5, "s": 1, "c": 0}])
def test_a_curve_unlike_the_rest_finds_its_own_optimum(start):
    make = Maker(2 * warm_start._MODEST)
    y = make.peaks(4.5, 5.5) + make.noise(0.05)
    odd = {
        700: -1e4 * np.exp(-((X - 9.4) ** 2) / 0.08) + 3,
        # A lent start finds the small peak, and that fit looks respectable.
        1500: np.exp(-((X - 5) ** 2) / 2) + 3 * np.exp(-((X - 0.6) ** 2) / 0.1),
    }
    for index, values in odd.items():
        y[index] = values + make.noise(0.01)[0]
    fits = pz.fit_many(PEAK, {"x": X, "y": y}, start=start)
    assert fits.ok.all() and fits._results.batched.mean() > 0.98
    for index in (0, 1999, *odd):
        assert_equals_single(fits, index, pz.fit(PEAK, {"x": X, "y": y[index]}, start=start))


def test_ragged_shuffled_groups_match_scipy():
    rng = np.random.default_rng(1)
    lengths = rng.integers(6, 400, 40)
    group = rng.permutation(np.arange(40).repeat(lengths))
    x = rng.uniform(0, 8, len(group))
    y = (2 + group) * np.exp(-x / (1 + group / 20)) + rng.normal(0, 0.05, len(group))
    fits = pz.fit_many("y = a*exp(-x/t)", {"g": group, "x": x, "y": y}, by="g")
    for index, key in enumerate(fits.keys):
        mine = group == key
        best, cov = curve_fit(
            lambda x, a, t: a * np.exp(-x / t), x[mine], y[mine], (2 + key, 2), ftol=1e-14, xtol=1e-14
        )
        assert [fits.params[name][index] for name in "at"] == pytest.approx(best, rel=1e-6)
        assert [fits.stderr[name][index] for name in "at"] == pytest.approx(np.sqrt(cov.diagonal()), rel=1e-5)
        assert fits.nobs[index] == lengths[key]


def test_spots_in_two_dimensions_are_recovered_exactly():
    make = Maker(30)
    u, v = (axis.ravel() for axis in np.mgrid[:9, :9])
    across, down = make.each(3, 5), make.each(3, 5)
    z = 40 * np.exp(-((u - across) ** 2 + (v - down) ** 2) / 3) + 2
    fits = pz.fit_many("z = a*exp(-((u - p)^2 + (v - q)^2)/w) + c", {"u": u, "v": v, "z": z})
    assert fits.params["p"] == pytest.approx(across.ravel(), rel=1e-12)
    assert fits.params["q"] == pytest.approx(down.ravel(), rel=1e-12)
    assert set(fits.status) == {"ok"}


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"quantile": 0.3}, {"prior": {"b": (0, 0.1)}}])
def test_other_options_go_through_their_own_solvers(options):
    y = X + Maker(10).noise(1)
    fits = pz.fit_many("y = a + b*x", {"x": X, "y": y}, **options)
    assert_equals_single(fits, 7, pz.fit("y = a + b*x", {"x": X, "y": y[7]}, **options))


def test_the_answer_does_not_depend_on_the_number_of_threads(monkeypatch):
    make = Maker(5000)
    data, tables = {"x": X, "y": make.peaks(4, 6) + make.noise(0.05)}, []
    for threads in "13":
        monkeypatch.setenv("PIAZZI_THREADS", threads)
        tables.append(pz.fit_many(PEAK, data, start={"m": 5, "s": 1}).table())
    assert tables[0].equals(tables[1])


def test_a_search_that_misses_does_not_replace_a_better_fit(monkeypatch):
    make = Maker(40)
    data = {"x": X, "y": make.peaks() + make.noise(0.05)}
    expected, solve = pz.fit_many(PEAK, data), results.solve
    monkeypatch.setattr(results, "solve", lambda problem: solve(problem.holding({"m": -50, "s": 1})))
    fits = pz.fit_many(PEAK, data)
    assert fits.rss == pytest.approx(expected.rss) and "unidentifiable" not in fits.status


def test_poisson_frequency_tables_have_the_errors_of_their_single_fits():
    table = {"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 2, 1, 2, 3], "n": [37, 37, 18, 27, 27, 18]}
    options = {"family": "poisson", "weights": "n"}
    many = pz.fit_many(
        "y ~ x", {name: values * 2 for name, values in table.items()} | {"g": [0] * 6 + [1] * 6}, "g", **options
    )
    np.testing.assert_allclose(many.stderr["x"], pz.fit("y ~ x", table, **options).stderr["x"], rtol=1e-6)

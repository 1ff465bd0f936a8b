"""Special functions: their digits, fits with no start, and their SciPy twins."""

import pickle
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from pytest import approx
from scipy import special
from scipy.optimize import curve_fit

import piazzi as pz
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import apply, column
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import make_tape
from piazzi.present.mathml import typeset

X, S, G = map(column, "xsg")


def at(nodes, **columns):
    columns = dict(zip(columns, (np.array(v, float) for v in np.broadcast_arrays(*columns.values())), strict=True))
    return evaluate(nodes, Rows(columns, len(columns["x"])))


def sizes(low, high, count=40):
    return np.exp(np.random.default_rng(count).uniform(np.log(low), np.log(high), count))


def both(values):
    return np.concatenate([values, -values])


WAVES = both(np.r_[sizes(1e-200, 1, 5), sizes(0.1, 60), sizes(60, 1e11, 8), 24.999, 25.0])
GROWTHS = both(np.r_[sizes(1e-200, 1, 5), sizes(0.1, 700), 24.999, 25.0, 713.0])
POLES = np.r_[sizes(1e-100, 1, 5), sizes(0.1, 170), -sizes(1e-9, 160), 1 + 1e-7, 2 - 1e-7]
# Each function's arguments, value and derivative.
CASES = {
    "j0": (WAVES, lambda u: mp.besselj(0, u), lambda u: -mp.besselj(1, u)),
    "j1": (WAVES, lambda u: mp.besselj(1, u), lambda u: mp.besselj(1, u, 1)),
    "i0": (GROWTHS, lambda u: mp.besseli(0, u), lambda u: mp.besseli(1, u)),
    "i1": (GROWTHS, lambda u: mp.besseli(1, u), lambda u: mp.besseli(0, u) - mp.besseli(1, u) / u),
    "gamma": (POLES, mp.gamma, lambda u: mp.gamma(u) * mp.digamma(u)),
    "lgamma": (np.r_[POLES, sizes(1e3, 1e300, 5)], lambda u: mp.loggamma(u).real, mp.digamma),
    "erfcx": (
        np.r_[sizes(1e-20, 1e9, 20), sizes(0.1, 30), -sizes(1e-3, 26), 0],
        lambda u: mp.exp(u * u) * mp.erfc(u),
        lambda u: 2 * u * mp.exp(u * u) * mp.erfc(u) - 2 / mp.sqrt(mp.pi),
    ),
    "lambertw": (
        np.r_[sizes(1e-300, 1e300), sizes(0.01, 100), -sizes(1e-12, 0.36), sizes(1e-6, 0.3) - 1 / np.e, 0],
        mp.lambertw,
        lambda u: 1 / (u + mp.exp(mp.lambertw(u))),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_have_13_digits_over_the_whole_range(name):
    x, *oracles = CASES[name]
    node = apply(name, X)
    with mp.workdps(70):
        exact = np.array([[float(oracle(mp.mpf(u))) for u in x] for oracle in oracles])
    scale = np.abs(exact)
    if name[0] == "j":  # Next to a zero, the error is judged by the height of the waves.
        scale = np.where(np.abs(x) > 1, np.abs(x) ** -0.5, scale)
    if "gamma" in name:  # The slope is zero at x = 1.46, and between any two poles.
        scale[1] += 0.01 * (scale[0] if name == "gamma" else x < 2)
    assert (np.abs(at([node, *gradient(node, [X])], x=x) - exact) / (scale + 1e-300)).max() < 2e-13


def exact_voigt(x, s, g):
    return (mp.exp(-((z := mp.mpc(x, g) / s / mp.sqrt(2)) ** 2)) * mp.erfc(-1j * z)).real / s / mp.sqrt(2 * mp.pi)


def test_voigt_and_its_slopes_keep_their_digits_in_the_wings_and_at_both_limits():
    random = np.random.default_rng(1)
    s = 10 ** random.uniform(-9, 9, 240)
    x = s * np.r_[random.uniform(-12, 12, 160), both(10 ** random.uniform(-6, 8, 40))]
    g = s * random.permutation(np.r_[10 ** random.uniform(-25, 8, 100), random.uniform(-1, 12, 130), np.zeros(10)])
    node = apply("voigt", X, S, G)
    ours = at([node, *gradient(node, [X, S, G])], x=x, s=s, g=g)
    orders = (0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)
    with mp.workdps(60):
        exact = np.array([[float(mp.diff(exact_voigt, p, n)) for p in zip(x, s, g, strict=True)] for n in orders])
    # A slope passes through zero, where it is judged by its size nearby.
    reach = np.abs(x) + np.abs(g) + s
    scale = np.abs(exact) + np.abs(exact[0]) * np.array([0 * s, 1 / reach, s / reach**2, 1 / reach])
    assert (np.abs(ours - exact) / (scale + 1e-290)).max() < 2e-13


def test_second_derivatives():
    point = {"x": [0.7], "s": [1.3], "g": [0.4]}
    slopes = gradient(apply("voigt", X, S, G), [X, S, G])
    for i, slope in enumerate(slopes):
        exact = [
            float(mp.diff(exact_voigt, (0.7, 1.3, 0.4), np.bincount([i, j], minlength=3).tolist())) for j in range(3)
        ]
        assert at(gradient(slope, [X, S, G]), **point)[:, 0] == approx(exact, rel=1e-11)
    for name, (_, _, slope) in CASES.items():
        x = [-0.3, 0.0 if "gamma" not in name else 0.5, 2.5, 30.0]
        ours = at(gradient(gradient(apply(name, X), [X])[0], [X]), x=x)[0]
        with mp.workdps(40):
            exact = [float(mp.diff(slope, mp.mpf(u) + 1e-30)) for u in x]
        assert ours == approx(exact, rel=1e-11, abs=1e-15)


def test_edges_and_constants_are_as_in_scipy():
    x, s, g = np.array([[1, 0, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0], [np.inf, 1, 1], [np.nan, 1, 1], [1, 2, -0.3]]).T
    assert at([apply("voigt", X, S, G)], x=x, s=s, g=g)[0] == approx(special.voigt_profile(x, s, g), nan_ok=True)
    assert apply("voigt", 1, 2, 3).value == approx(special.voigt_profile(1, 2, 3), rel=1e-14)
    x = np.array([np.nan, -800, -30.5, -1 / np.e, 0, 0.5, 800])
    for name in CASES:
        assert at([apply(name, X)], x=x)[0] == approx([apply(name, u).value for u in x], nan_ok=True, rel=1e-12), name


def test_a_profile_of_a_profile_is_not_taken_for_its_derivative():
    x = np.linspace(-2, 2, 20)
    ours = at([apply("voigt", apply("voigt", 2 * X, S, G), S, G)], x=x, s=1, g=0.5)[0]
    assert ours == approx(special.voigt_profile(special.voigt_profile(2 * x, 1, 0.5), 1, 0.5), rel=1e-13)


def test_a_tape_runs_in_a_process_that_did_not_make_it():
    program = (
        "import pickle, sys, numpy as np; from piazzi.kernels.passes import evaluate_tape, Rows\n"
        "print(evaluate_tape(pickle.load(sys.stdin.buffer), np.empty(0), Rows({'x': np.ones(1)}, 1))[0, 0])"
    )
    tape = pickle.dumps(make_tape((apply("j0", X),), (), ("x",)))
    printed = subprocess.run([sys.executable, "-c", program], input=tape, capture_output=True, check=True).stdout
    assert float(printed) == approx(special.j0(1))


KNOTS = np.linspace(-30, 30, 700)
TEMPLATE = np.exp(-(KNOTS**2) / 8) + 0.5 / (1 + (KNOTS - 7) ** 2)
# A formula if there is one, its twin, the true parameters and the range of x.
MODELS = {
    "voigt": (
        "a*voigt(x - c, sigma, gamma) + b",
        lambda x, a, c, sigma, gamma, b: a * special.voigt_profile(x - c, sigma, gamma) + b,
        (4e-8, 5.3e-7, 2e-9, 3e-9, 1),
        (5e-7, 5.8e-7),
    ),
    "two voigts": (
        "a*voigt(x - c, s, g) + b*voigt(x - d, s, h)",
        lambda x, a, c, s, g, b, d, h: a * special.voigt_profile(x - c, s, g) + b * special.voigt_profile(x - d, s, h),
        (900, 1350, 9, 14, 500, 1580, 6),
        (1200, 1700),
    ),
    "wofz": (
        None,
        lambda x, a, c, s, g: a * np.real(special.wofz((x - c + 1j * g) / s / np.sqrt(2))) / (s * np.sqrt(2 * np.pi)),
        (900, 1350, 19, 14),
        (1200, 1700),
    ),
    "erfcx": ("a*erfcx(h*sqrt(x))", lambda x, a, h: a * special.erfcx(h * np.sqrt(x)), (80, 0.03), (0, 9000)),
    "lambertw": (
        "K*lambertw(S/K*exp((S - V*x)/K))",
        lambda x, K, S, V: K * special.lambertw(S / K * np.exp((S - V * x) / K)).real,
        (40, 100, 0.2),
        (0, 1200),
    ),
    "gamma": (
        "a*(x/s)^(k - 1)*exp(-x/s)/gamma(k)",
        lambda x, a, s, k: a * (x / s) ** (k - 1) * np.exp(-x / s) / special.gamma(k),
        (30, 250, 3.5),
        (1, 3000),
    ),
    "lgamma": (
        "a*exp(x*log(m) - m - lgamma(x + 1))",
        lambda x, a, m: a * np.exp(x * np.log(m) - m - special.gammaln(x + 1)),
        (500, 17),
        (0, 40),
    ),
    "j0": ("a*j0(k*x) + b", lambda x, a, k, b: a * special.j0(k * x) + b, (3, 7e4, 1), (0, 1e-3)),
    "j1": (
        "a*(2*j1(k*(x - c))/(k*(x - c)))^2",
        lambda x, a, k, c: a * (2 * special.j1(k * (x - c)) / (k * (x - c))) ** 2,
        (200, 0.05, 612.3),
        (300, 900),
    ),
    "i0, i1": ("a*i1(k*x)/i0(k*x)", lambda x, a, k: a * special.i1(k * x) / special.i0(k * x), (5, 0.004), (0, 2000)),
    "interp": (None, lambda x, a, c, b: a * np.interp(x - c, KNOTS, TEMPLATE) + b, (4, 1012.3, 1), (960, 1060)),
    "interp with ends": (
        None,
        lambda x, a, k: a * np.interp(k * x, [0, 1, 3, 7], [0, 2, 3, 3.5], right=3.5, left=0),
        (4, 0.002),
        (-500, 4000),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_and_their_twins_are_found_with_no_start_and_are_saved(name, tmp_path):
    text, function, truth, span = MODELS[name]
    x = np.linspace(*span, 300)
    y = function(x, *truth)
    y = y + 0.005 * np.ptp(y) * np.random.default_rng(0).normal(size=len(x))
    scaled, covariance = curve_fit(
        lambda x, *p: function(x, *np.multiply(p, truth)), x, y, np.ones(len(truth)), xtol=1e-13, ftol=1e-13
    )
    curve = function(x, *scaled * truth)
    for model in (function, f"y = {text}") if text else (function,):
        fit = pz.fit(model, {"x": x, "y": y})
        assert fit.rss == approx(((y - curve) ** 2).sum(), rel=1e-6)
        if name != "two voigts":  # Whose peaks may change places.
            assert list(fit.params.values()) == approx(scaled * truth, rel=1e-4)
            assert list(fit.stderr.values()) == approx(np.sqrt(np.diag(covariance)) * truth, rel=2e-3)
        fit.save(tmp_path / "fit.json")
        assert pz.load(tmp_path / "fit.json").predict(x) == approx(function(x, **fit.params), rel=1e-10)


def test_special_functions_run_in_batches_and_in_rates():
    t = np.linspace(0, 6, 40)
    rates = np.linspace(0.8, 1.2, 20)
    fits = pz.fit_many("y = a*voigt(t, k, 0.5)", {"t": t, "y": 2 * special.voigt_profile(t, rates[:, None], 0.5)})
    assert np.abs(fits.params["k"]) == approx(rates)
    fit = pz.fit("dy/dt = -k*j1(k*t)", {"t": t, "y": special.j0(0.9 * t)}, start={"k": 1})
    assert fit.params == approx({"k": 0.9, "y_0": 1})


def test_without_brackets_they_are_names():
    x = np.arange(6.0)
    fit = pz.fit("y = gamma*gamma(x + 1) + j0*i0", {"x": x, "i0": x, "y": 2 * special.gamma(x + 1) + 3 * x})
    assert fit.params == approx({"gamma": 2, "j0": 3})
    markup = typeset("y = gamma*gamma(x) + j0(x)", ["x", "y"])
    assert all(part in markup for part in ("<mi>γ</mi>", "<mi>Γ</mi>", "<msub><mi>J</mi><mn>0</mn></msub>"))

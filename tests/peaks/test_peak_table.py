"""The shapes of peaks and their table, against mpmath and quadrature."""

import math

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import piazzi as pz
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import column, parameter
from piazzi.formula.peaks import components_of
from piazzi.formula.shapes import SHAPES
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows


def voigt(d, sigma, gamma):
    z = mp.mpc(d, gamma) / sigma / mp.sqrt(2)
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / sigma / mp.sqrt(2 * mp.pi)


EXACT = {
    "gaussian": lambda d, sigma: mp.exp(-((d / sigma) ** 2) / 2),
    "lorentzian": lambda d, hwhm: 1 / (1 + (d / hwhm) ** 2),
    "pseudo_voigt": lambda d, w, eta: eta / (1 + (d / w) ** 2) + (1 - eta) * mp.mpf(2) ** -((d / w) ** 2),
    "voigt": voigt,
    "emg": lambda d, s, t: mp.exp((s / t) ** 2 / 2 - d / t) * mp.erfc((s / t - d / s) / mp.sqrt(2)) / (2 * t),
}
WIDTHS = {"gaussian": [2], "lorentzian": [2], "pseudo_voigt": [2, 0.4], "voigt": [1.5, 1], "emg": [1.5, 3]}
X = np.linspace(0, 60, 160)


def rows_of(fit):
    return fit.peaks().to_dicts()


def one_peak(shape, **options):
    y = np.array([float(20 * EXACT[shape](mp.mpf(x) - 25, *WIDTHS[shape])) for x in X])
    y += 1 + np.random.default_rng(1).normal(0, y.max() / 100, len(X))
    return pz.fit(f"peaks({shape}, 1) + constant", {"x": X, "y": y}, **options)


def measures(shape, amplitude, center, *widths):
    def curve(d):
        return EXACT[shape](d, *widths)

    apex = mp.findroot(lambda d: mp.diff(curve, d), 1.5) if shape == "emg" else 0
    ends = [mp.findroot(lambda d: curve(d) - curve(apex) / 2, (apex, apex + s), solver="anderson") for s in (-6, 6)]
    area = 1 if shape in ("voigt", "emg") else mp.quad(curve, [-mp.inf, -5, 0, 5, mp.inf])
    found = {"center": center, "height": amplitude * curve(apex), "fwhm": ends[1] - ends[0], "area": amplitude * area}
    return found | ({"apex": center + apex} if shape == "emg" else {})


@pytest.mark.parametrize("shape", SHAPES)
def test_the_table_and_its_errors_are_exact(shape):
    fit, names = one_peak(shape), [f"{role}1" for role in SHAPES[shape].roles]
    (row,), cov = rows_of(fit), np.asarray(fit.cov)[: len(names), : len(names)]
    with mp.workdps(30):
        at, step = [mp.mpf(fit.params[name]) for name in names], mp.mpf(10) ** -10
        exact = measures(shape, *at)
        moved = [measures(shape, *(v + step * (i == j) for i, v in enumerate(at))) for j in range(len(at))]
        for key, value in exact.items():
            slopes = np.array([float((there[key] - value) / step) for there in moved])
            assert row[key] == pytest.approx(float(value), rel=1e-13)
            assert row[f"{key}_stderr"] == pytest.approx(math.sqrt(slopes @ cov @ slopes), rel=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_area_is_that_under_the_curve(shape):
    fit = one_peak(shape)
    peak = components_of(fit._problem.model)["peak 1"]

    def curve(x):
        return evaluate([peak], Rows({"x": np.array([x])}, 1), fit.params)[0, 0]

    area = sum(integrate.quad(curve, *ends)[0] for ends in ((-np.inf, 25), (25, np.inf)))
    assert rows_of(fit)[0]["area"] == pytest.approx(area, rel=1e-7)


@pytest.mark.parametrize("tau", [1e-12, 1e-6, 1e-3, 0.03, 0.3, 1, 30, 1e4, 1e9])
def test_a_tail_of_any_length_keeps_its_digits(tau):
    variables = [column("x"), parameter("sigma"), parameter("tau")]
    curve, x = SHAPES["emg"].profile(*variables), np.array([-12, -3, -0.4, 0.3, 1, 4, 20, min(5 * tau, 1e9) + 2])
    found = evaluate([curve, *gradient(curve, variables)], Rows({"x": x}, len(x)), {"sigma": 0.7, "tau": tau})
    with mp.workdps(90):
        for order, values in zip([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)], found, strict=True):
            exact = np.array([float(mp.diff(EXACT["emg"], (d, 0.7, tau), order)) for d in x])
            assert values == pytest.approx(exact, rel=1e-11, abs=1e-13 * abs(exact).max() * any(order))


def test_no_tail_is_a_gaussian():
    (row,), (plain,) = (
        rows_of(one_peak("emg", fixed={"tau1": 0})),
        rows_of(
            pz.fit("peaks(gaussian, 1) + constant", {"x": X, "y": (fit := one_peak("emg")).fitted + fit.residuals})
        ),
    )
    assert {key: row[key] for key in plain} == pytest.approx(plain, rel=1e-6)


def test_what_is_fixed_has_no_error_and_what_is_at_a_bound_an_unknown_one():
    (held,) = rows_of(one_peak("voigt", fixed={"sigma1": 1.5, "gamma1": 1}))
    assert held["fwhm_stderr"] == 0
    assert held["height_stderr"] / held["height"] == pytest.approx(held["area_stderr"] / held["area"])
    (bound,) = rows_of(one_peak("gaussian", bounds={"sigma1": (0, 1.9)}))
    assert bound["fwhm"] == pytest.approx(1.9 * 2.3548200450309493) and math.isnan(bound["fwhm_stderr"])
    assert bound["area_stderr"] / bound["area"] == pytest.approx(bound["height_stderr"] / bound["height"])


def test_other_models_have_no_peaks():
    fit = pz.fit("line", {"x": X, "y": np.sin(X)})
    assert "peaks" not in fit.to_dict() and components_of(fit._problem.model) == {}


@pytest.mark.parametrize("sigma", [1e-2, 1e-3, 1e-6])
def test_a_tail_far_longer_than_the_front_is_measured_to_every_digit(sigma):
    def density(x):
        return stats.exponnorm.pdf(x, 1 / sigma, scale=sigma)

    # At the top, the tail's density equals that of the Gaussian.
    apex = optimize.brentq(lambda x: density(x) - stats.norm.pdf(x, scale=sigma), 0, 9 * sigma, xtol=1e-22)
    front, back = (optimize.brentq(lambda x: density(x) - density(apex) / 2, apex, end, xtol=1e-22) for end in (-1, 2))
    x = np.linspace(-1, 5, 61)
    held = {"center1": 0.0, "sigma1": sigma, "tau1": 1.0}
    fit = pz.fit("peaks(emg, 1)", {"x": x, "y": 2 * density(x)}, fixed=held)
    for key, expected in {"apex": apex, "height": 2 * density(apex), "fwhm": back - front}.items():
        assert [fit.peaks()[key][0], fit.derive(f"{key}1").value] == pytest.approx([expected] * 2, rel=1e-10, abs=0)

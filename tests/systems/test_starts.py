"""Systems from a start: when it is enough, and when a search must put it right."""

import numpy as np
import pytest
from scipy.optimize import curve_fit, least_squares

import piazzi as pz

ARCS = "w = 2*pi*f; complex(re, im) = R0 + R1/(1 + R1*Q1*(1j*w)^a1) + R2/(1 + 1j*w*R2*C2)"
TRUTH = {"R0": 5, "R1": 50, "Q1": 1e-5, "a1": 0.85, "R2": 120, "C2": 1e-3}
F = np.geomspace(0.05, 1e5, 60)


def arcs(r0, r1, q1, a1, r2, c2):
    s = 2j * np.pi * F
    return r0 + r1 / (1 + r1 * q1 * s**a1) + r2 / (1 + s * r2 * c2)


def spectrum(seed):
    """With a ripple that the model lacks."""
    random = np.random.default_rng(seed)
    z = arcs(*TRUTH.values()) + 0.2 * np.exp(1j * np.log(F)) + random.normal(0, 0.03, (len(F), 2)) @ [1, 1j]
    return z, {"f": F, "re": z.real, "im": z.imag}


def descent(z, start):
    units = np.array([*start.values()])
    return 2 * least_squares(lambda x: (arcs(*x * units) - z).view(float), np.ones(6), xtol=1e-14, ftol=1e-14).cost


def test_a_good_start_keeps_its_optimum_and_the_pattern_is_reported():
    z, data = spectrum(0)
    fit = pz.fit(ARCS, data, start=TRUTH, sigma=1)
    assert fit.rss == pytest.approx(descent(z, TRUTH), rel=1e-8)
    assert "residual_pattern" in [finding.code for finding in fit.findings]


@pytest.mark.parametrize("seed", range(10))
def test_arcs_that_have_traded_places_are_put_right(seed):
    z, data = spectrum(seed)
    traded = {"R0": 6, "R1": 125, "Q1": 1e-3, "a1": 0.95, "R2": 45, "C2": 3e-6}
    assert 5 * descent(z, TRUTH) < descent(z, traded) < 0.01 * len(z) * z.var()
    assert pz.fit(ARCS, data, start=traded, sigma=1, seed=seed).rss == pytest.approx(descent(z, TRUTH), rel=1e-8)


@pytest.mark.parametrize("count", [200, 5000])
def test_the_amplitudes_in_a_convolution_need_no_start(count, monkeypatch):
    t = np.linspace(0, 40, count)
    irf = np.exp(-((t - 3) ** 2)) + 1e-4

    def curve(t, b, a1, t1, a2, t2):
        return b + np.convolve(irf / irf.sum(), a1 * np.exp(-t / t1) + a2 * np.exp(-t / t2))[:count]

    y = np.random.default_rng(0).normal(curve(t, 0.1, 9, 1, 4, 6), 0.02)
    values, covariance = curve_fit(curve, t, y, [0.1, 9, 1, 4, 6], xtol=1e-13, ftol=1e-13)
    model = "y = b + convolve(irf, a1*exp(-t/t1) + a2*exp(-t/t2))"
    fit = pz.fit(model, {"t": t, "irf": irf, "y": y}, start={"t1": 1.3, "t2": 5})
    assert [*fit.params.values()] == pytest.approx(values, rel=1e-6)
    assert [*fit.stderr.values()] == pytest.approx(covariance.diagonal() ** 0.5, rel=1e-4)


@pytest.mark.parametrize("right", ["convolve(u, exp(-k*t)) - exp(-k*t)", "convolve(1 + k*u, t)"])
def test_what_a_convolution_bends_is_not_taken_for_linear(right):
    data = {"t": np.arange(30.0), "u": np.exp(-np.arange(30.0) / 3), "y": np.zeros(30)}
    data["y"] = pz.fit(f"y = {right}", data, fixed={"k": 0.4}).fitted
    assert pz.fit(f"y = {right}", data, start={"k": 0.6}).params["k"] == pytest.approx(0.4, rel=1e-8)


def test_a_solar_cell_started_at_negative_resistance_is_put_right():
    truth = {"Rs": 79.5, "Iph": 1.923e-3, "I0": 6.11e-11, "a": 0.03755, "Rsh": 33600.0}
    u = np.linspace(0.15, 0.645, 50)
    current = truth["Iph"] - truth["I0"] * np.expm1(u / truth["a"]) - u / truth["Rsh"]
    data = {"V": u - current * truth["Rs"], "I": np.random.default_rng(0).normal(current, 2e-6)}
    model = "u = V + I*Rs; I = Iph - I0*(exp(u/a) - 1) - u/Rsh"
    fit = pz.fit(model, data, start={"Rs": -1442, "Iph": 4.2e-4, "I0": 8.15e-9, "a": -0.262, "Rsh": 1557})
    assert all(abs(fit.params[name] - value) < 4 * fit.stderr[name] for name, value in truth.items())

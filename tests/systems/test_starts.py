"""A start whose optimum leaves a pattern, because the system is not quite true or because the optimum is wrong."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import piazzi as pz
from piazzi.solve import nonlinear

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


def test_a_good_start_needs_no_whole_search(monkeypatch):
    z, data = spectrum(0)
    monkeypatch.setattr(nonlinear, "_search", None)
    fit = pz.fit(ARCS, data, start=TRUTH, sigma=1)
    assert fit.rss == pytest.approx(descent(z, TRUTH), rel=1e-8)
    assert "residual_pattern" in [finding.code for finding in fit.findings]


@pytest.mark.parametrize("seed", range(10))
def test_arcs_that_have_traded_places_are_put_right(seed):
    z, data = spectrum(seed)
    traded = {"R0": 6, "R1": 125, "Q1": 1e-3, "a1": 0.95, "R2": 45, "C2": 3e-6}
    assert 5 * descent(z, TRUTH) < descent(z, traded) < 0.01 * len(z) * z.var()
    assert pz.fit(ARCS, data, start=traded, sigma=1, seed=seed).rss == pytest.approx(descent(z, TRUTH), rel=1e-8)

"""Roots, curves through points, and convolutions."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special
from support import codes

import piazzi as pz


def oracle(residuals, start):
    found = optimize.least_squares(residuals, start, "3-point", x_scale="jac", xtol=1e-15, ftol=1e-15, diff_step=1e-5)
    variance = 2 * found.cost / (len(found.fun) - len(start))
    return found.x, np.sqrt(variance * np.linalg.inv(found.jac.T @ found.jac).diagonal())


def assert_matches(fit, expected):
    assert list(fit.params.values()) == approx(expected[0], rel=1e-6)
    assert list(fit.stderr.values()) == approx(expected[1], rel=1e-5)


def test_a_response_on_both_sides_is_solved_for():
    volts = np.linspace(0.3, 1.0, 30)

    def current(Is, Rs, a):
        return a / Rs * special.wrightomega(np.log(Is * Rs / a) + (volts + Is * Rs) / a).real - Is

    amps = np.random.default_rng(0).normal(current(1e-8, 2, 0.045), 3e-4)
    fit = pz.fit("I = Is*(exp((V - I*Rs)/a) - 1)", {"V": volts, "I": amps})
    expected = oracle(lambda p: current(*p) - amps, [1e-8, 2, 0.045])
    assert_matches(fit, expected)
    assert fit.predictors == ("V",) and fit.predict(volts) == approx(current(*expected[0]), abs=1e-8)
    through = pz.fit("I = Is*(exp(u/a) - 1); u = V - I*Rs", {"V": volts, "I": amps})
    assert through.params == approx(fit.params, rel=1e-7)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_root_is_on_the_branch_that_the_data_follows(sign):
    x = np.linspace(1, 9, 25)
    data = {"x": x, "y": np.random.default_rng(1).normal(1 + sign * np.sqrt(1 + 3 * x), 0.05)}
    fit, closed = pz.fit("y = (y^2 - a*x)/2", data), pz.fit(f"y = 1 + {sign}*sqrt(1 + a*x)", data)
    assert fit.params == approx(closed.params, rel=1e-9) and fit.stderr == approx(closed.stderr, rel=1e-8)
    assert np.array(fit.interval([2.5, 8])) == approx(np.array(closed.interval([2.5, 8])), rel=1e-8)


def test_a_definition_may_be_implicit():
    t = np.linspace(0, 25, 60)

    def distance(period, e, a):
        anomaly = [
            optimize.brentq(lambda u, m=m: u - e * np.sin(u) - m, m - 1, m + 1, xtol=1e-15)
            for m in 2 * np.pi * t / period
        ]
        return a * (1 - e * np.cos(anomaly))

    r = np.random.default_rng(2).normal(distance(9, 0.9, 2), 0.02)
    fit = pz.fit("E = 2*pi*t/P + e*sin(E); r = a*(1 - e*cos(E))", {"t": t, "r": r})
    assert_matches(fit, oracle(lambda p: distance(*p) - r, [9, 0.9, 2]))


def test_a_root_may_depend_on_a_state_and_on_a_group():
    t = np.tile(np.linspace(0, 5, 20), 2)
    total = np.repeat([4, 9], 20) * np.exp(-0.5 * t)
    data = {"t": t, "g": np.repeat([1, 2], 20), "y": np.random.default_rng(3).normal(np.sqrt(0.25 + total) - 0.5, 0.01)}
    fit = pz.fit("dm/dt = -k*m; y = m - y^2", data, by="g", shared=["k"])
    closed = pz.fit("y = sqrt(0.25 + m_0*exp(-k*t)) - 0.5", data, by="g", shared=["k"])
    assert fit.params == approx(closed.params, rel=1e-7) and fit.stderr == approx(closed.stderr, rel=1e-6)


def test_no_real_root_names_its_row():
    with pytest.raises(pz.DataError, match=r"no real root for 'u' in row 3"):
        pz.fit("u = u^2 + x; y = a*u", {"x": [-1, 0, 1, -2], "y": [1, 2, 3, 4]})


def test_a_pole_is_no_root():
    with pytest.raises(pz.DataError, match="no real root"):
        pz.fit("u = u + 1/(u - x); y = a*u", {"x": [0.3, 1.7, 2.2], "y": [1, 2, 3]})


def arc(size=0.05):
    rng = np.random.default_rng(4)
    points = 5 * np.exp(1j * rng.uniform(0, 2, 30)) + 100 - 40j + rng.normal(0, size, (30, 2)) @ [1, 1j]
    return {"x": points.real, "y": points.imag}


@pytest.mark.parametrize("model", ["(x - a)^2 + (y - b)^2 = r^2", "0 = exp(((x - a)^2 + (y - b)^2)/r^2 - 1) - 1"])
def test_a_circle_minimises_distances_however_it_is_written(model):
    data = arc()
    fit = pz.fit(model, data, start=None if "exp" not in model else {"a": 99, "b": -41, "r": 6})
    assert_matches(fit, oracle(lambda p: np.hypot(data["x"] - p[0], data["y"] - p[1]) - p[2], [100, -40, 5]))
    assert codes(fit) == [] and fit.r2 > 0.99


def test_an_ellipse_minimises_true_distances():
    rng = np.random.default_rng(5)
    angles = rng.uniform(0, 6.3, 25)
    x, y = rng.normal([4 * np.cos(angles), 1.5 * np.sin(angles)], 0.15)
    both = optimize.least_squares(
        lambda p: np.r_[p[0] * np.cos(p[2:]) - x, p[1] * np.sin(p[2:]) - y],
        np.r_[4, 1.5, angles],
        xtol=1e-15,
        ftol=1e-15,
        gtol=1e-15,
    )
    fit = pz.fit("(x/a)^2 + (y/b)^2 = 1", {"x": x, "y": y})
    assert list(fit.params.values()) == approx(both.x[:2], rel=1e-6) and fit.rss == approx(2 * both.cost)


def test_sigma_by_coordinate_is_regression_with_errors_in_x():
    rng, x = np.random.default_rng(6), np.linspace(0, 3, 30)
    data = {"x": rng.normal(x, 0.05), "y": rng.normal(20 * np.exp(-x), 0.3)}
    fit = pz.fit("0 = a*exp(-k*x) - y", data, sigma={"x": 0.05, "y": 0.3})
    other = pz.fit("y = a*exp(-k*x)", data, sigma=0.3, x_sigma=0.05)
    assert fit.params == approx(other.params, rel=1e-7) and fit.stderr == approx(other.stderr, rel=1e-6)
    assert fit.rss == approx(other.rss)


def test_a_robust_circle_ignores_stray_points():
    data = arc()
    data["x"][:3], data["y"][:3] = (data["x"][:3] + 100) / 2, (data["y"][:3] - 40) / 2
    fit = pz.fit("(x - a)^2 + (y - b)^2 = r^2", data, loss="bisquare")
    assert fit.params["r"] == approx(5, abs=0.3) and fit.findings[0].names == ("1", "2", "3")


def test_a_convolution_sees_every_row():
    t = np.arange(200.0)
    irf = 7 * np.exp(-((t - 20) ** 2) / 18)

    def counts(b, a, tau):
        return b + np.convolve(irf / irf.sum(), a * np.exp(-t / tau))[:200]

    y = np.random.default_rng(7).normal(counts(2, 100, 25), 0.5)
    y[::3] = np.nan
    fit = pz.fit("y = b + convolve(irf, a*exp(-t/tau))", {"t": t, "irf": irf, "y": y})
    expected = oracle(lambda p: (counts(*p) - y)[~np.isnan(y)], [2, 100, 25])
    assert_matches(fit, expected)
    assert fit.predict({"t": t, "irf": irf}) == approx(counts(*expected[0]), rel=1e-6)
    with pytest.raises(pz.DataError, match="evenly spaced"):
        pz.fit(fit.model, {"t": np.delete(t, 50), "irf": np.delete(irf, 50), "y": np.delete(y, 50)})


def test_a_kernel_may_have_parameters():
    t = np.arange(150.0)

    def counts(m, s, a, tau):
        kernel = np.exp(-((t - m) ** 2) / (2 * s**2))
        return np.convolve(kernel / kernel.sum(), a * np.exp(-t / tau))[:150]

    y = np.random.default_rng(8).normal(counts(30, 4, 100, 20), 0.5)
    fit = pz.fit("y = convolve(exp(-(t - m)^2/(2*s^2)), a*exp(-t/tau))", {"t": t, "y": y})
    assert_matches(fit, oracle(lambda p: counts(*p) - y, [30, 4, 100, 20]))

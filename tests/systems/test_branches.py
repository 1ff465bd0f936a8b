"""Equations with several roots, against roots that are bracketed on the right branch."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

import piazzi as pz

pytestmark = pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")

T = np.linspace(30, 400, 60)


def magnetisation(critical, temperatures=T, field=0):
    def gap(m, t):
        return m - np.tanh((m * critical + field) / t)

    return np.array([optimize.brentq(gap, 1e-9, 2, (t,), 1e-15) if gap(1e-9, t) < 0 else 0 for t in temperatures])


@pytest.mark.parametrize("sign", [1, -1])
def test_noise_does_not_choose_the_trivial_root(sign, tmp_path):
    m = np.random.default_rng(0).normal(sign * magnetisation(300), 0.08)
    m[42] = -0.01 * sign  # Just below the transition.
    fit = pz.fit("m = tanh(m*Tc/T)", {"T": T, "m": m})
    assert fit.fitted == approx(sign * magnetisation(fit.params["Tc"]), abs=1e-9)
    assert fit.rss <= min(np.sum((m - sign * magnetisation(c)) ** 2) for c in np.linspace(280, 320, 41))
    fit.save(tmp_path / "fit.json")
    new = fit.params["Tc"] + np.array([-100, -1, -0.01, 0.01, 50])
    for each in (fit, pz.load(tmp_path / "fit.json")):
        assert each.predict(new) == approx(sign * magnetisation(fit.params["Tc"], new), abs=1e-9)


@pytest.mark.parametrize("field", [0, 2])
def test_a_hidden_root_is_the_stable_one(field):
    y = np.random.default_rng(1).normal(5 * magnetisation(300, T, field), 0.05)
    fit = pz.fit(f"m = tanh((m*Tc + {field})/T); M = Ms*m", {"T": T, "M": y})
    best = optimize.least_squares(lambda p: p[1] * magnetisation(p[0], T, field) - y, [300, 5], xtol=1e-13, ftol=1e-13)
    assert list(fit.params.values()) == approx(best.x, rel=1e-6)


def test_an_epidemic_below_its_threshold_has_no_size():
    x = np.linspace(0.2, 6, 30)

    def share(b):
        return np.array([optimize.brentq(lambda z, r=r: z + np.expm1(-r * z), 1e-9, 1) if r > 1 else 0 for r in b * x])

    cases = np.random.default_rng(2).normal(900 * share(0.7), 5)
    fit = pz.fit("z = 1 - exp(-b*x*z); cases = N*z", {"x": x, "cases": cases})
    assert fit.fitted == approx(fit.params["N"] * share(fit.params["b"]), abs=1e-6)
    assert fit.params == approx({"b": 0.7, "N": 900}, rel=0.01)


@pytest.mark.parametrize(
    "line",
    [
        "H = 1e-14/H + Ca*K/(K + H) - Cb",
        "H = (K*1e-14 - H^3 - (K + Cb)*H^2)/(K*(Cb - Ca) - 1e-14)",
        "H = H + H^3 + (K + Cb)*H^2 + (K*(Cb - Ca) - 1e-14)*H - K*1e-14",
    ],
)
def test_a_titration_takes_the_positive_root_of_its_cubic(line):
    base = np.linspace(0, 0.2, 30)

    def ph(acid, k):
        def charge(p, b):
            return 10**-p + b - 10 ** (p - 14) - acid * k / (k + 10**-p)

        return np.array([optimize.brentq(charge, -1, 15, (b,), 1e-14) for b in base])

    y = np.random.default_rng(3).normal(ph(0.1, 2e-5), 0.02)
    best = optimize.least_squares(lambda p: ph(p[0], p[1] * 1e-5) - y, [0.1, 2], xtol=1e-13, ftol=1e-13).x
    fit = pz.fit(f"{line}; pH = -log10(H)", {"Cb": base, "pH": y})
    assert fit.params == approx({"Ca": best[0], "K": best[1] * 1e-5}, rel=1e-6)
    assert fit.predict(base) == approx(fit.fitted, abs=1e-9)
    shifted = pz.fit(f"{line}; pH = s - log10(H)", {"Cb": base, "pH": y}, fixed={"s": 0})
    assert shifted.params == approx(fit.params | {"s": 0}, rel=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_response_says_which_hidden_root_is_meant(sign):
    x = np.linspace(1, 9, 25)
    data = {"x": x, "y": np.random.default_rng(4).normal(x + 1 + sign * np.sqrt(1 + 3 * x), 0.05)}
    fit, closed = pz.fit("u = (u^2 - a*x)/2; y = x + u", data), pz.fit(f"y = x + 1 + {sign}*sqrt(1 + a*x)", data)
    assert fit.params == approx(closed.params, rel=1e-8) and fit.predict([4.1]) == approx(closed.predict([4.1]))


@pytest.mark.parametrize("seed", range(4))
def test_noise_does_not_choose_the_unstable_root_of_tight_binding(seed, tmp_path):
    ligand = np.linspace(0.05, 2, 60)
    bound = (1.002 + ligand - np.sqrt((1.002 + ligand) ** 2 - 4 * ligand)) / 2
    data = {"L": ligand, "y": np.random.default_rng(seed).normal(2 * bound, 0.1)}
    fit = pz.fit("C = (P - C)*(L - C)/K; y = 2*C", data, fixed={"K": 0.002})
    closed = pz.fit("y = P + L + K - sqrt((P + L + K)^2 - 4*P*L)", data, fixed={"K": 0.002})
    assert fit.params == approx(closed.params, rel=1e-8)
    fit.save(tmp_path / "fit.json")
    new = np.linspace(0.01, 3, 300)
    for each in (fit, pz.load(tmp_path / "fit.json")):
        assert each.predict(new) == approx(closed.predict(new), rel=1e-7)

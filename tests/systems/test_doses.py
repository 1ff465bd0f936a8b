"""Brief doses, long tails and experiments that start apart, against quadrature and closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate

import piazzi as pz

T = np.arange(0, 97, 4.0)
PULSES = {
    "max(0, 1 - abs(t - 49)/0.2)": lambda t: max(0, 1 - abs(t - 49) / 0.2),
    "max(0, min(t - 48.9, 49.2 - t))": lambda t: max(0, min(t - 48.9, 49.2 - t)),
    "exp(-(t - 49)^2/0.02)": lambda t: np.exp(-((t - 49) ** 2) / 0.02),
    "1/cosh((t - 49)/0.2)^2": lambda t: np.cosh((t - 49) / 0.2) ** -2,
    "tanh((t - 48.8)/0.02) - tanh((t - 49.1)/0.02)": lambda t: np.tanh((t - 48.8) / 0.02) - np.tanh((t - 49.1) / 0.02),
    "exp(4000*(cos((t - 49)/10) - 1))": lambda t: np.exp(4000 * (np.cos((t - 49) / 10) - 1)),
}


def noise(size, count, seed=0):
    return np.random.default_rng(seed).normal(0, size, count)


@pytest.mark.parametrize("rest", ["; C(0) = 0", "; C(0) = 3", "; C(0) = 3; du/dt = 1e6*(C - u); u(0) = 0"])
@pytest.mark.parametrize("pulse", PULSES)
def test_a_brief_dose_is_never_stepped_over(pulse, rest):
    def exact(k, dose):
        def weighted(t):
            return PULSES[pulse](t) * np.exp(k * (t - 49))

        early = integrate.quad(weighted, 46, 48)[0]
        late = integrate.quad(weighted, 48, 52, points=np.r_[48.5:49.5:11j])[0]
        area = (T >= 48) * early + (T >= 52) * late
        return 3 * ("= 3" in rest) * np.exp(-k * T) + dose * area * np.exp(-k * (T - 49))

    fit = pz.fit(f"dC/dt = D*({pulse}) - k*C{rest}", {"t": T, "C": exact(0.05, 20) + noise(0.005, len(T))})
    assert fit.fitted == approx(exact(fit.params["k"], fit.params["D"]), rel=1e-6, abs=1e-8)
    assert fit.params == approx({"k": 0.05, "D": 20}, rel=0.03)


def test_many_doses_between_few_readings_need_no_start():
    t = np.array([1, 3, 6, 11, 30, 54, 80, 100, 130, 170, 200.0])
    since = np.clip(t - np.arange(0, 200, 12)[:, None], 0, None)
    level = 200 * (np.exp(-0.05 * np.clip(since - 0.5, 0, None)) - np.exp(-0.05 * since)).sum(axis=0)
    model = "dC/dt = R*(cos(2*pi*(t - 0.25)/12) > cos(2*pi*0.25/12)) - k*C; C(0) = 0"
    assert pz.fit(model, {"t": t, "C": level + noise(0.01, 11)}).params == approx({"R": 10, "k": 0.05}, rel=0.01)


@pytest.mark.parametrize("decades", [8, 25])
def test_a_tail_keeps_its_digits_on_a_log_scale(decades):
    t = np.linspace(0, 1, 25)
    logs = 20 - decades * np.log(10) * t + noise(0.05, 25)
    fit, line = pz.fit("dA/dt = -k*A; log(A) = log(A)", {"t": t, "A": np.exp(logs)}), np.polyfit(t, logs, 1)
    with pytest.warns(pz.ExtrapolationWarning):
        assert np.log(fit.predict([1, 2, 3])) == approx(np.polyval(line, [1, 2, 3]), abs=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_a_joint_fit_shares_the_right_one_of_two_rates(seed):
    h, uptake = np.tile([0.25, 0.5, 1, 2, 4, 6, 9, 12, 24], 3), np.repeat([0.8, 1.3, 2.2], 9)
    level = 5 * uptake / (uptake - 0.12) * (np.exp(-0.12 * h) - np.exp(-uptake * h))
    data = {"id": np.repeat([1, 2, 3], 9), "h": h, "c": level * np.exp(noise(0.05, 27, seed))}
    options = {"by": "id", "shared": ["ke", "V"]}
    fit = pz.fit("dg/dh = -ka*g; db/dh = ka*g - ke*b; g(0) = 100; b(0) = 0; log(c) = log(b/V)", data, **options)
    closed = pz.fit("log(c) = log(100/V*ka/(ka - ke)*(exp(-ke*h) - exp(-ka*h)))", data, **options)
    assert fit.params == approx(closed.params, rel=1e-5) and fit.params["ke"] == approx(0.12, rel=0.05)


def test_an_initial_value_in_common_needs_one_time():
    t = np.r_[0:8.0, 1:9.0]
    data = {"t": t, "g": np.repeat(["a", "b"], 8), "A": 5 * np.exp(-np.repeat([0.1, 0.2], 8) * t) + noise(0.01, 16)}
    for options in ({"shared": ["A_0"]}, {"fixed": {"A_0": 5}}):
        with pytest.raises(pz.DataError, match=r"different times.*A\(0\) = A_0"):
            pz.fit("dA/dt = -k*A", data, by="g", **options)
    assert pz.fit("dA/dt = -k*A; A(0) = A_0", data, by="g", shared=["A_0"]).params["A_0"] == approx(5, rel=0.01)


def test_new_rows_must_give_an_input_from_the_start(tmp_path):
    t, u = np.arange(1, 21.0), np.repeat([1.0, 3.0], 10)
    y = 1 - np.exp(-0.3 * t) + 2 * (1 - np.exp(-0.3 * np.clip(t - 11, 0, None)))
    fit = pz.fit("dy/dt = k*(u - y); y(0) = 0", {"t": t, "u": u, "y": y + noise(0.01, 20)})
    fit.save(tmp_path / "fit.json")
    for each in (fit, pz.load(tmp_path / "fit.json")):
        assert each.predict({"t": t, "u": u}) == approx(fit.fitted)
        with pytest.raises(pz.DataError, match="begin at t = 16, but the states depend on 'u' from t = 1 on"):
            each.predict({"t": t[15:], "u": u[15:]})


def test_a_state_that_no_response_needs_is_refused():
    with pytest.raises(pz.FormulaError, match="No response depends on a state"):
        pz.fit("dA/dt = -k*A; q = H*x", {"t": T, "x": T**2, "q": T})


def test_an_implicit_model_needs_no_finite_likeness():
    total = np.geomspace(1e-5, 1, 15)
    ph = -np.log10((np.sqrt(2e-5**2 + 8e-5 * total) - 2e-5) / 2) + noise(0.005, 15)
    assert pz.fit("H = sqrt(K*(C - H)); pH = -log10(H)", {"C": total, "pH": ph}).params["K"] == approx(2e-5, rel=0.03)

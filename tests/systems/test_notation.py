"""Rates on a right side, replicates of a state, and the parts of a complex response."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import piazzi as pz
from piazzi.cli.predict import predictions

T = np.linspace(0, 8, 30)
NOISE = np.random.default_rng(0).normal(0, 0.01, (2, 30))


@pytest.mark.parametrize("heat", ["-H*dA/dt", "-dA/dt*H", "-H*(d`A`/d`t`)"])
def test_a_rate_on_a_right_side(heat):
    q = 1.5 * np.exp(-0.5 * T) + NOISE[0]
    fit = pz.fit(f"dA/dt = -k*A; A(0) = 1; q = {heat}", {"t": T, "q": q})
    k, h = curve_fit(lambda t, k, h: h * k * np.exp(-k * t), T, q, [0.5, 3])[0]
    assert fit.params == pytest.approx({"k": k, "H": h}, rel=1e-5)


def test_a_rate_in_another_rate():
    x = np.exp(-0.2 * T) * (np.cos(2 * T) + 0.1 * np.sin(2 * T))
    fit = pz.fit("dx/dt = v; dv/dt = -k*x - c*dx/dt; x(0) = 1; v(0) = 0", {"t": T, "x": x})
    assert fit.params == pytest.approx({"k": 4.04, "c": 0.4}, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("dx/dt = k*dv/dt; dv/dt = dx/dt - x", "in terms of each other"),
        ("dx/dt = -k*x + c*dx/dt", "implicit"),
        *((f"{left} = -k*x", "dx/dt = v; dv/dt = ") for left in ("d2x/dt2", "x''", "m*d^2x/dt^2", "d²x/dt²")),
    ],
)
def test_rates_that_cannot_be_read(model, message):
    with pytest.raises(pz.FormulaError, match=message):
        pz.fit(model, {"t": T, "x": np.cos(T)})


@pytest.mark.parametrize("model", ["dA/dt = -k*A", "r = k*A; dA/dt = -r", "dA/dt = -k*A; y = A", "u=k*t; y=a/exp(u)"])
def test_replicates_of_a_system(model):
    first, second = 2 * np.exp(-0.5 * T) + NOISE
    fit = pz.fit(model, {"t": T, "A1": first, "A2": second}, y=["A1", "A2"])
    expected = curve_fit(lambda t, k, a: a * np.exp(-k * t), np.r_[T, T], np.r_[first, second], [0.5, 2])[0]
    assert list(fit.params.values()) == pytest.approx(expected, rel=1e-5)
    assert fit.predict([1.0]) == pytest.approx(expected[1] * np.exp(-expected[0]), rel=1e-5)


def test_a_complex_response_is_predicted_as_itself(tmp_path):
    z = 1 + 5 / (1 + 1j * T) + [1, 1j] @ NOISE
    fit = pz.fit("complex(re, -mi) = a + b/(1 + 1j*f)", {"f": T, "re": z.real, "mi": -z.imag})
    expected = fit.params["a"] + fit.params["b"] / (1 + 1j * T)
    assert fit.predict(T) == pytest.approx(expected)
    assert fit.fitted == pytest.approx(expected)
    low, high = fit.interval(T, "prediction")
    assert (low + high) / 2 == pytest.approx(expected)
    assert (low.imag < high.imag).all()
    assert fit.simulate(T)["mi"].to_numpy() == pytest.approx(-expected.imag)
    fit.save(path := str(tmp_path / "z.json"))
    assert float(predictions(path, ["f=1"]).split(",")[-1]) == pytest.approx(fit.params["b"] / 2)
    with pytest.raises(pz.FormulaError, match="must be a column alone"):
        pz.fit("log(Z) = log(a + b/(1 + 1j*f))", {"f": T, "Z": z})

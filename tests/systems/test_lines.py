"""How the lines of a model are read, saved and refused."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from pytest import approx

import piazzi as pz

T = np.linspace(0, 6, 25)
RNG = np.random.default_rng(0)
DATA = {
    "t": T,
    "A": RNG.normal(3 * np.exp(-0.5 * T), 0.02),
    "B": RNG.normal(2 - 2 * np.exp(-0.5 * T), 0.02),
    "u": 1.0 * (T < 3),
    "g": np.arange(25) % 2,
}


@pytest.mark.parametrize(
    "model",
    [
        "A = a*exp(-k*t);",
        "A = a*\n  exp(-k*t)  # A decay; of first order = simple.",
        "# A comment\r\n\r\nA = a*e\r\ne = exp(\r\n-k*t)\r\n",
        "A =\n a\n * exp(-rate); rate = k*t",
        "dA/dt = -k*A\nA(0) = a",
        "A(0) = a；d`A`/d`t` = -k*A",
    ],
)
def test_spellings_of_one_model(model):
    assert pz.fit(model, DATA).params == approx(pz.fit("A = a*exp(-k*t)", DATA).params, rel=1e-7)


def test_two_columns_that_look_like_a_derivative_are_a_ratio():
    assert pz.fit("dA/dt = k*A", {"dA": 6 * T, "dt": 2 + 0 * T, "A": T, "t": T}).params == approx({"k": 3})


def test_a_predictor_on_both_sides_stays_a_predictor():
    data = {"x": T + 1, "y": (T + 1) * (2 + 3 * (T + 1))}
    assert pz.fit("y/x = a + b*x", data).params == approx({"a": 2, "b": 3})


@pytest.mark.parametrize(
    ("model", "marked", "says"),
    [
        ("A = a*p; p = q + t; q = 2*p", "p", "in terms of each other"),
        ("A = a*t; BB = c*t", "BB", "no other line needs it.*Did you mean B"),
        ("dA/dt = -k*A; dA/dt = k", "dA/dt", "given twice"),
        ("dA/dt = -k*A; A(0) = 1; A(0) = 2", "A(0)", "given twice"),
        ("dA/dt = -k*A; A = a*t", "A", "given twice"),
        ("A = a*t; A = c", "A", "given twice"),
        ("dA/dtime = -k*A", "dtime", "no column 'time'"),
        ("dA/dt = -k*A; dB/du = k", "dB/du", "over one column"),
        ("dA/dt = -k*A; dB/dt = k*A; A(0) = 1; B(1) = 0", "B(1)", "at one time"),
        ("dA/dt = -k*A; A(s) = 1", "A(s)", "must be a number"),
        ("dA/dt = -k*A; dB/dt = k*A; B(0) = A", "B(0)", "depends on a state"),
        ("dx/dt = -k*x", "dx/dt", "No state is a column"),
        ("da/dt = -k*a", "a", "only in case"),
        ("dA/dt = 1j*k*A", "dA/dt", "cannot be complex"),
        ("dA/dt = -z; z = k*A - z^3", "dA/dt", "implicit"),
        ("complex(A, B) = a*t", "complex(A, B)", "left side is complex"),
        ("A = erf(1j*a*t)", "erf", "cannot take a complex"),
        ("A = a*t; log(BB) = c*t", "log(BB)", "curve through points"),
        ("A = a*t; B + b", "B + b", "no '='"),
        ("A = a*t\nB = b*(t", "(", "never closed"),
    ],
)
def test_errors_point_at_their_line(model, marked, says):
    with pytest.raises(pz.FormulaError, match=says) as caught:
        pz.fit(model, DATA)
    assert model[slice(*caught.value.span)] == marked


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"sigma": {"A": 1}}, "no value for 'B'"),
        ({"sigma": {"A": 1, "B": 1, "C": 1}}, "'C', which is not a response"),
        ({"sigma": 1, "x_sigma": {"t": 1}}, "one explicit response"),
    ],
)
def test_options_that_do_not_suit_a_system(options, says):
    with pytest.raises(pz.FormulaError, match=says):
        pz.fit("dA/dt = -k*A; dB/dt = k*A", DATA, **options)


def test_limits_refuse_at_once():
    with pytest.raises(pz.FormulaError, match="limit is 100"):
        pz.fit("; ".join(f"dx{k}/dt = -k*x{k}" for k in range(101)) + "; A = x0", DATA)
    with pytest.raises(pz.FormulaError, match="nested"):
        pz.fit("A = x0; x200 = a*t; " + "; ".join(f"x{k} = x{k + 1} + 1" for k in range(200)), DATA)


SAVED = {
    "definitions": ("e = exp(-k*t); A = a*e", {}),
    "responses": ("dA/dt = -k*A; dB/dt = f*k*A; B(0) = 0", {}),
    "groups": ("dA/dt = -k*A; half = A/2; B = b - half*f", {"by": "g", "shared": ["k", "b", "f"], "sigma": 0.02}),
    "an input": ("dB/dt = (c*u + b - B)*k", {}),
    "implicit": ("B = c*t - k*B^3", {}),
    "complex": ("complex(A, B) = a/(1 - 1j*k*t)", {}),
    "a curve": ("0 = a*A + B - b", {"sigma": {"A": 0.02, "B": 0.03}}),
    "a convolution": ("B = convolve(u, c*exp(-k*t))", {}),
}


@pytest.mark.parametrize("case", SAVED)
def test_a_system_is_saved_whole(case, tmp_path):
    fit = pz.fit(SAVED[case][0], DATA, **SAVED[case][1])
    fit.save(tmp_path / "fit.json")
    assert json.loads((tmp_path / "fit.json").read_text())["version"] == 2
    new = {name: values[0 if case == "an input" else 2 : -2] for name, values in DATA.items()}
    for other in (pz.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert repr(other) == repr(fit) and "\0" not in repr(fit)
        assert np.array(other.predict(new)) == approx(np.array(fit.predict(new)), rel=1e-12)
        for kind in ("confidence", "prediction"):
            assert np.array(other.interval(new, kind)) == approx(np.array(fit.interval(new, kind)), rel=1e-9)
        assert other.simulate(new).to_numpy() == approx(fit.simulate(new).to_numpy(), rel=1e-12)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_reference_systems_are_solved_with_no_start(reference, seed):
    for case in json.loads((reference / "systems" / "cases.json").read_text()):
        fit = pz.fit(case["model"], pl.read_csv(reference / "systems" / case["data"]), seed=seed, **case["options"])
        assert fit.rss == approx(case["rss"], rel=1e-5), case["name"]
        stated = {name: error for name, error in case["stderr"].items() if error and name in fit.params}
        if stated and case["kind"] == "ode" and "at_bound" not in [each.code for each in fit._solution.findings]:
            assert {name: fit.stderr[name] * fit.sigma for name in stated} == approx(stated, rel=0.02), case["name"]

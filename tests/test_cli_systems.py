"""Systems on the command line. The oracle is the closed form of two reactions in a row."""

import io
import json
import sys

import numpy as np
import polars as pl
import pytest
from pytest import approx

import piazzi as pz
from piazzi import progress
from piazzi.cli import main

CHAIN = "dA/dt = -k1*A; dB/dt = k1*A - k2*B; B(0) = 0"
T, NOISE = np.linspace(0, 20, 30), np.random.default_rng(2).normal(size=(2, 30))


def chain(t, k1, k2, A_0):
    return A_0 * np.exp(-k1 * t), A_0 * k1 / (k2 - k1) * (np.exp(-k1 * t) - np.exp(-k2 * t))


A, B = chain(T, 0.3, 0.1, 2) + NOISE * [[0.01], [0.02]]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"t": T, "A": A, "B": B, "run": ["p", "q"] * 15}).write_csv("kinetics.csv")

    def run(*arguments, status=0):
        try:
            found = main(arguments)
        except SystemExit as stopped:
            found = stopped.code
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    return run


@pytest.mark.parametrize(
    "spread",
    [
        ["--sigma", "A=0.01", "--sigma", "B=0.02"],
        ["--sigma", "A = where(t>=0, 0.01, 1),`B`=0.02*(t==t)"],
        ["--weights", "A=1e4,B=2500"],
    ],
)
def test_sigma_and_weights_by_response(run, spread):
    found = json.loads(run("fit", "kinetics.csv", CHAIN, *spread, "--json"))
    a, b = chain(T, **found["params"])
    assert found["params"] == approx({"k1": 0.3, "k2": 0.1, "A_0": 2}, rel=0.02)
    assert found["rss"] == approx(np.sum(((A - a) / 0.01) ** 2 + ((B - b) / 0.02) ** 2))


@pytest.mark.parametrize("spread", [["A=1", "2"], ["2", "A=1"], ["A=1", "A=2"]])
def test_sigma_is_given_once_for_each_response(run, spread):
    assert "more than once" in run("fit", "kinetics.csv", CHAIN, "--sigma", spread[0], "--sigma", spread[1], status=2)


def test_a_model_in_a_file_is_read_kept_and_pointed_into(run, tmp_path):
    (tmp_path / "model.txt").write_text("# Two steps.\r\n" + CHAIN.replace("; ", "\r\n"), "utf-8-sig", newline="")
    assert run("fit", "kinetics.csv", "@model.txt") == run("fit", "kinetics.csv", CHAIN)
    assert "overwrite the model" in run("fit", "kinetics.csv", "@model.txt", "--save", "model.txt", status=2)
    assert "Cannot read the model" in run("fit", "kinetics.csv", "@absent.txt", status=2)
    (tmp_path / "model.txt").write_text("# Two steps.\n\ndA/dt = -k1*A\ndB/dt = k1*A - k2 B\nB(0) = 0\n")
    lines = run("fit", "kinetics.csv", "@model.txt", status=2).splitlines()
    assert lines[1:] == ["    line 4: dB/dt = k1*A - k2 B", " " * 30 + "^"]


@pytest.mark.parametrize(
    ("model", "shown"), [("r = k*\nA = r", "line 1: r = k*"), ("r = k\r\nA = r*", "line 2: A = r*")]
)
def test_a_fault_at_the_end_of_a_line_stays_on_it(model, shown):
    with pytest.raises(pz.FormulaError) as raised:
        pz.fit(model, {"A": A})
    assert str(raised.value).splitlines()[1:] == [f"    {shown}", " " * (4 + len(shown)) + "^"]


def test_a_saved_system_predicts_and_simulates(run, tmp_path):
    model = "rate = k1*A; dA/dt = -rate; dB/dt = rate - k2*B; B(0) = 0"
    params = json.loads(run("fit", "kinetics.csv", model, "--json", "--save", "f.json", "--plot", "f.png"))["params"]
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    a, b = chain(np.array([1.0, 7.0]), **params)
    table = pl.read_csv(run("predict", "f.json", "t=1,7", "--interval", "prediction").encode())
    assert table.columns == ["t", "A", "A_low", "A_high", "B", "B_low", "B_high"]
    assert table["B"].to_numpy() == approx(b)
    assert (table["B_high"] - table["B"]).to_numpy() == approx(0.04, rel=0.4)
    assert json.loads(run("predict", "f.json", "t=1,7", "--json")) == {"prediction": {"A": approx(a), "B": approx(b)}}
    assert json.loads(run("simulate", "f.json", "t=1,7", "--json"))["rate"] == approx(params["k1"] * a)
    table = pl.read_csv(run("simulate", "f.json", "kinetics.csv").encode())
    assert table.columns == ["t", "rate", "A", "B"] and table["A"].to_numpy() == approx(chain(T, **params)[0])


def test_a_complex_response_is_predicted_as_its_parts(run):
    z = 5 / (1 + 1j * T / 4) + 0.01 * (NOISE[0] + 1j * NOISE[1])
    pl.DataFrame({"f": T, "re": z.real, "im": z.imag}).write_csv("z.csv")
    params = json.loads(run("fit", "z.csv", "complex(re, im) = R/(1 + 1j*f/fc)", "--json", "--save", "f.json"))[
        "params"
    ]
    found = json.loads(run("predict", "f.json", "f=3", "--interval", "confidence", "--json"))
    z = params["R"] / (1 + 3j / params["fc"])
    assert found["prediction"] == {"re": approx([z.real]), "im": approx([z.imag])}
    assert found["low"]["im"][0] < z.imag < found["high"]["im"][0]


def test_groups_apart_and_together(run):
    apart = run("fit", "kinetics.csv", CHAIN, "--by", "run")
    assert "data: A, B, t " in apart and "\ufffd" not in apart
    params = json.loads(
        run("fit", "kinetics.csv", CHAIN, "--by", "run", "--shared", "k1,k2", "--save", "f.json", "--json")
    )["params"]
    found = json.loads(run("predict", "f.json", "t=3", "run=q", "--json"))["prediction"]
    assert [*found["A"], *found["B"]] == approx(chain(3, params["k1"], params["k2"], params["A_0[q]"]))


def test_a_long_search_shows_its_rounds_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    pz.fit(CHAIN, {"t": T, "A": A, "B": B}, sigma=0.01)
    assert "\rSearching, rounds: 1" in terminal.getvalue() and terminal.getvalue().endswith(" \r")

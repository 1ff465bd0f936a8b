"""A column of readings through a calibration curve."""

import io
import json
import math

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import piazzi as pz
from piazzi.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")
DOSE = np.tile(np.r_[0, 2.0 ** np.arange(9)], 2)
NOISE = np.random.default_rng(0).normal(size=len(DOSE))
STANDARDS = {"conc": DOSE, "od": 0.1 + 2.4 * DOSE**1.2 / (60**1.2 + DOSE**1.2) + 0.03 * NOISE}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("4pl", {}),
        ("5pl", {"weights": "1/od"}),
        ("od ~ conc", {}),
        ("log(od) = a + b*sqrt(conc)", {}),
        ("od = a + b*sin(conc/c)", {"fixed": {"c": 30}}),
        ("od = where(conc < 50, a*conc, b + c*conc)", {}),
    ],
)
def test_each_reading_has_the_numbers_of_its_own_call(model, options):
    fit = pz.fit(model, STANDARDS, **options)
    readings = np.random.default_rng(1).uniform(0.01, 3, 25)
    for y, (*numbers, status) in zip(readings, fit.invert(readings).iter_rows(), strict=True):
        try:
            alone = fit.invert(y)
        except pz.FitError as error:
            assert np.isnan(numbers).all()
            assert (status == "several_roots") == ("several" in str(error))
            assert status != "ok"
        else:
            assert_allclose(numbers, [alone.value, alone.stderr, alone.low, alone.high], rtol=1e-12)
            assert (status == "ok") != alone.extrapolated


def test_values_and_ends_agree_with_brents_method():
    fit = pz.fit("4pl", STANDARDS)
    bottom, top, ec50, hill = fit.params.values()
    y = np.linspace(0.3, 1.9, 2000)
    found = fit.invert(y)
    assert found.columns == ["value", "stderr", "low", "high", "status"]
    assert_allclose(found["value"], ec50 * ((y - bottom) / (top - y)) ** (1 / hill), rtol=1e-12)
    for k in (0, 700, 1999):
        ends = [brentq(lambda x, e=e: fit.interval(x, "prediction")[e][0] - y[k], 0, 256, xtol=1e-13) for e in (1, 0)]  # noqa: B023
        assert_allclose(found.row(k)[2:4], ends, rtol=1e-10)


def test_one_bad_reading_never_stops_the_rest():
    fit = pz.fit("4pl", STANDARDS)
    found = fit.invert(["1.0", "OVER", None, "9", "0", "2.3", "inf", ""])
    assert found["status"].to_list() == [
        "ok", "not_a_number", "missing", "above_curve", "below_curve", "above_range", "not_a_number", "missing"
    ]  # fmt: skip
    assert found["value"][0] == fit.invert(1.0).value
    assert found["value"][5] > 256
    assert fit.invert([]).shape == (0, 5)
    assert fit.invert([math.nan])["status"].to_list() == ["missing"]
    with pytest.raises(pz.FormulaError, match="within is"):
        fit.invert([1, 2], within=3)


def test_each_reading_may_have_its_own_settings():
    data = STANDARDS | {"plate": ["a"] * 10 + ["b"] * 10}
    for fit in (
        pz.fit("4pl", data, x="conc", y="od", by="plate", shared=["hill"]),
        pz.fit('od = a + b*(plate == "a") + c*conc/(k + conc)', data),
    ):
        found = fit.invert([1, 1.2, 1, 1], at={"plate": ["a", "b", "a", None]}, replicates=[1, 2, 3, 1])
        for k, (y, plate) in enumerate([(1, "a"), (1.2, "b"), (1, "a")]):
            alone = fit.invert(y, at={"plate": plate}, replicates=k + 1)
            assert found.row(k) == (alone.value, alone.stderr, alone.low, alone.high, "ok")
        assert found["status"][3] == "bad_setting"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("last", [0.55, 0.572, 0.5727, 0.6])
def test_an_implicit_solar_cell_has_its_open_circuit_voltage(last, seed):
    def balance(current, volts, IL=0.76, I0=3.2e-7, Rs=0.036, nVt=0.039, Rsh=54.0):
        return IL - I0 * math.expm1((volts + current * Rs) / nVt) - (volts + current * Rs) / Rsh - current

    volts = np.linspace(0, last, 30)
    currents = [brentq(balance, -9, 4, (v,)) for v in volts] + np.random.default_rng(seed).normal(0, 0.001, 30)
    fit = pz.fit("I = IL - I0*(exp((V + I*Rs)/nVt) - 1) - (V + I*Rs)/Rsh", {"V": volts, "I": currents})
    found = fit.invert(0)
    assert found.value == pytest.approx(brentq(lambda v: balance(0, v, **fit.params), 0, 1, xtol=1e-14), rel=1e-9)
    assert fit.rmse < 0.0015 and np.isfinite(fit.predict({"V": found.value + np.linspace(-1e-9, 1e-9, 99)})).all()
    assert found.low < found.value < found.high
    assert found.high - found.low == pytest.approx(2 * 2.06 * found.stderr, rel=0.1)


def test_the_command_line_inverts_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (fit := pz.fit("4pl", STANDARDS)).save("fit.json")
    (tmp_path / "one.csv").write_text("sample;od\n=A1;1,25\nb;OVER\nc;\nd;0,5\ne;0,75\nf;1,5\n")
    assert main(["invert", "fit.json", "one.csv"]) == 0
    out, err = capsys.readouterr()
    found = pl.read_csv(io.StringIO(out))
    assert found["sample"].to_list()[:2] == ["'=A1", "b"]
    assert found["status"].to_list() == ["ok", "not_a_number", "missing", "ok", "ok", "ok"]
    assert found["low"][0] == pytest.approx(fit.invert(1.25).low, rel=1e-12)
    assert "2 of 6 readings are marked" in err

    (tmp_path / "two.csv").write_text("sample,A,B\na,1.0,1.1\nb,0.7,\nc,OVER,2.0\n")
    assert main(["invert", "fit.json", "two.csv", "--y", "A", "--y", "B", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["stderr"][:2] == pytest.approx([fit.invert(1.05, replicates=2).stderr, fit.invert(0.7).stderr])
    assert found["status"][2] == "not_a_number"
    assert main(["invert", "fit.json", "two.csv"]) == 2
    assert "--y" in capsys.readouterr().err
    assert main(["invert", "fit.json", "od=1,2", "--level", "0.9", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["high"][0] == pytest.approx(fit.invert(1, 0.9).high)


def test_the_command_line_takes_other_predictors_from_the_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = STANDARDS | {"plate": ["a"] * 10 + ["b"] * 10, "s": 0.03 + 0 * DOSE}
    (fit := pz.fit("4pl", data, x="conc", y="od", by="plate", shared=["hill"], sigma="s")).save("fit.json")
    (tmp_path / "new.csv").write_text("plate,od,conc,s\nb,1.0,5,0.05\nz,1.0,5,0.05\n")
    assert main(["invert", "fit.json", "new.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["stderr"][0] == pytest.approx(fit.invert(1.0, at={"plate": "b"}, sigma=0.05).stderr)
    assert found["status"] == ["ok", "bad_setting"]

"""A batch's intervals, derived quantities, pictures and files, against its curves' single fits."""

import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import piazzi as pz
from piazzi.cli import main

DOSE = np.r_[0, 1e-9 * 3.0 ** np.arange(11)]
WELLS = [f"{row}{column}" for row in "ABC" for column in range(1, 5)]
PIC50 = "pIC50 = -log10(ec50)"


@pytest.fixture(scope="module")
def plate():
    random = np.random.default_rng(0)
    wells = {well: random.normal(5 + 95 / (1 + DOSE / 10 ** random.uniform(-7.5, -5)), 3) for well in WELLS}
    return pl.DataFrame({"dose": DOSE} | wells | {"B2": np.full(12, np.nan)})


@pytest.fixture(scope="module")
def fits(plate):
    return pz.fit_many("4pl", plate, x="dose", y=WELLS)


@pytest.mark.parametrize(
    ("model", "options"),
    [("4pl", {}), ("4pl", {"method": "wald", "level": 0.9}), ("line", {}), ("line", {"method": "profile"})],
)
def test_intervals_are_those_of_the_single_fits(plate, model, options):
    found = pz.fit_many(model, plate, x="dose", y=WELLS).confint(**options)
    for k, well in enumerate(WELLS):
        own = {name: (low[k], high[k]) for name, (low, high) in found.items()}
        if well == "B2":
            assert np.isnan(list(own.values())).all()
        else:
            assert_allclose(
                [*own.values()], [*pz.fit(model, plate, x="dose", y=well).confint(**options).values()], 1e-6
            )


def test_a_derived_quantity_for_each_curve(plate, fits):
    found = fits.derive(PIC50)
    alone = pz.fit("4pl", plate, x="dose", y="C1").derive(PIC50)
    assert alone.name == "pIC50"
    assert_allclose(found.row(8)[1:5], [alone.value, alone.stderr, alone.low, alone.high], rtol=1e-6)
    assert (found["column"][5], found["status"][5]) == ("B2", "failed")
    assert_allclose(found["value"], -np.log10(fits.params["ec50"]))
    assert fits.table(0.95, derive=PIC50)["pIC50_low"].equals(found["low"])
    undefined = fits.derive("log(ec50 - 1e-6)")
    assert (undefined["status"] == "undefined").to_list() == (fits.params["ec50"] < 1e-6).tolist()
    with pytest.raises(pz.FormulaError, match="Did you mean ec50"):
        fits.derive("log(ic50)")


def test_a_saved_batch_gives_the_same_answers(fits, tmp_path):
    fits.save(tmp_path / "plate.json")
    loaded = pz.load(tmp_path / "plate.json")
    assert (str(loaded), loaded.errors) == (str(fits), fits.errors)
    for name, column in fits.table(0.95, derive=PIC50).to_dict().items():
        other = loaded.table(0.95, derive=PIC50)[name]
        assert_allclose(other, column, rtol=1e-8) if column.dtype.is_float() else column.equals(other) or pytest.fail()
    assert loaded.group("A3").invert(50).low == pytest.approx(fits.group("A3").invert(50).low)
    assert "pIC50" in loaded.report(derive=PIC50)
    loaded.save(tmp_path / "again.json")
    assert pz.load(tmp_path / "again.json").status == fits.status
    with pytest.raises(pz.DataError, match="needs the rows"):
        loaded.plot()


@pytest.mark.parametrize(
    "keys",
    [[2**62 + 1, 2**62], [0.1, 1e-7], [True, False], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)], ["007", "<b>"],
     [dt.datetime(2024, 1, 1, 5, tzinfo=dt.UTC), dt.datetime(2024, 1, 1, 6, tzinfo=dt.UTC)]],
)  # fmt: skip
def test_saved_keys_keep_their_kind(keys, tmp_path):
    data = pl.DataFrame({"g": keys * 3, "x": [0.0, 0, 1, 1, 2, 2], "y": [1.0, 2, 2.1, 3, 2.9, 4.2]})
    pz.fit_many("y ~ x", data, by="g").save(tmp_path / "fits.json")
    assert pz.load(tmp_path / "fits.json").keys == keys


def test_wells_keep_their_places_in_the_grid(fits):
    figure = fits.plot()
    places = {axes.get_title("left"): axes.get_subplotspec() for axes in figure.axes}
    assert (places["C2"].rowspan.start, places["C2"].colspan.start) == (2, 1)
    assert [text.get_text() for text in figure.axes[5].texts] == ["failed"]
    assert [axes.get_title("left") for axes in fits.plot(curves=["C4", "A1"]).axes] == ["C4", "A1"]
    with pytest.raises(pz.FormulaError, match="no option 'residuals'"):
        fits.plot(residuals=True)


def test_replicate_columns_within_groups(plate):
    long = pl.concat([plate.select("dose", Y1=a, Y2=b, drug=pl.lit(a)) for a, b in (("A1", "A2"), ("B1", "B2"))])
    fits = pz.fit_many("4pl", long, by="drug", x="dose", y=["Y1", "Y2"], replicates=True, exclude=[2])
    assert (fits.keys, fits.nobs.tolist()) == (["A1", "B1"], [22, 12])
    assert fits[0].params == pytest.approx(pz.fit("4pl", plate, x="dose", y=["A1", "A2"], exclude=[2]).params)


def test_the_command_line_writes_every_file_for_a_batch(plate, fits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plate.write_csv("plate.csv")
    files = ["--save", "f.json", "--plot", "f.png", "--report", "f.html", "--csv", "f.csv"]
    assert main(["fit", "plate.csv", "4pl", "--each", "--derive", PIC50, "--confint", "auto", "--json", *files]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["keys"] == WELLS
    assert found["intervals"]["hill"][0] == pytest.approx(fits[0].confint()["hill"])
    assert pl.read_csv("f.csv")["pIC50_low"].to_list() == found["derived"]["pIC50"]["low"]
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert "data:image/png" in (tmp_path / "f.html").read_text(encoding="utf-8")
    assert main(["predict", "f.json", "dose=1e-7", "--group", "A2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["prediction"] == pytest.approx(fits[1].predict(1e-7).tolist())
    assert main(["invert", "f.json", "y=50"]) == 2
    assert "--group" in capsys.readouterr().err


def test_the_command_line_derives_for_one_fit_and_for_each_group_of_a_joint_one(plate, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plate.select("dose", "A1", "A2").unpivot(index="dose", variable_name="well").write_csv("long.csv")
    common = ["fit", "long.csv", "4pl", "--x", "dose", "--y", "value", "--derive", PIC50]
    assert main([*common, "--where", "well == 'A1'", "--csv", "one.csv"]) == 0
    alone = pz.fit("4pl", plate, x="dose", y="A1").derive(PIC50)
    assert "pIC50" in capsys.readouterr().out
    assert pl.read_csv("one.csv").row(-1, named=True)["low"] == pytest.approx(alone.low)
    assert main([*common, "--by", "well", "--shared", "top,bottom", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["derived"]["pIC50[A2]"]["value"] == pytest.approx(-np.log10(found["params"]["ec50[A2]"]))
    assert main([*common, "--components"]) == 2


def test_a_profile_that_runs_to_an_asymptote_does_not_fit_the_rounding():
    """With no lower plateau, the slope's interval ends where the curve has become the power law top - c*dose^h."""
    random = np.random.default_rng(4)
    wells = {f"w{k}": random.normal(5 + 95 / (1 + (DOSE / 2e-5) ** 0.8), 5) for k in range(20)}
    fits, checked = pz.fit_many("4pl", {"dose": DOSE} | wells, x="dose", y=list(wells)), 0
    ends, allowed = fits.confint()["hill"][1], 1 + stats.t.ppf(0.975, 8) ** 2 / 8
    for k in np.flatnonzero(np.isinf(fits.confint()["ec50"][1]) & fits.ok):

        def rise(h, y=wells[f"w{k}"], cutoff=fits.rss[k] * allowed):
            shapes = (DOSE**h / (DOSE**h + ec50**h) for ec50 in np.geomspace(1e-6, 1e60, 200))
            return min(np.linalg.lstsq(np.c_[np.ones(12), u / u.max()], y)[1][0] for u in shapes) - cutoff

        assert ends[k] == pytest.approx(-optimize.brentq(rise, 0.1, -fits.params["hill"][k], xtol=1e-6), rel=1e-3)
        checked += 1
    assert checked >= 5


def test_a_batch_of_peaks_has_the_errors_of_its_single_fits():
    x = np.linspace(-5, 5, 80)
    y = np.random.default_rng(0).normal(4 * np.exp(-x * x / 2) + 1, 0.05, (12, 80))
    fits = pz.fit_many("peaks(voigt, 1) + constant", {"x": x, "y": y})
    alone = [pz.fit("peaks(voigt, 1) + constant", {"x": x, "y": own}).stderr["area1"] for own in y]
    assert (fits.params["gamma1"] == 0).any()
    assert_allclose(fits.stderr["area1"], alone, rtol=1e-4)

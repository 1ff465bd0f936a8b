"""New values, replicates and expressions mean what the fitted columns meant."""

import io

import numpy as np
import polars as pl
import pytest

import piazzi as pz
from piazzi.cli import main

DOSES = "conc,signal\n1 µM,10.2 mV\n2 µM,19.8 mV\n4 µM,40.5 mV\n8 µM,79.6 mV\n"
NIGHT = "t,y\n22:00:00,1.1\n23:00:00,1.9\n00:00:00,3.0\n01:00:00,3.9\n02:00:00,5.1\n03:00:00,6.0\n"
PLATE = {"conc": [1, 2, 3, 4], "A1": [1, 2.1, 2.9, 4.1], "A2": [1.1, 1.9, 3.1, 4], "B1": [5.2, 9.9, 15.1, 19.8]}


def file(text):
    return io.BytesIO(text.encode())


def by_every_route(model, text, folder):
    (path := folder / "data.csv").write_text(text, encoding="utf-8")
    header, *rows = (line.split(",") for line in text.splitlines())
    pz.fit(model, path).save(folder / "fit.json")
    yield pz.load(folder / "fit.json")
    yield pz.fit(model, path, stream=True)
    yield pz.fit(model, cells := {name: [row[k] for row in rows] for k, name in enumerate(header)})
    yield pz.fit(model, pl.LazyFrame(cells), stream=True)
    yield pz.Online(model).update(path).result()
    yield pz.Online(model).update(cells).result()
    yield pz.fit_many(model, path, y=[header[1]])[0]


def test_new_values_in_another_unit_are_refused(tmp_path):
    expected = np.polyval(np.polyfit([1, 2, 4, 8], [10.2, 19.8, 40.5, 79.6], 1), 5)
    for fit in by_every_route("signal = a + b*conc", DOSES, tmp_path):
        for same in ({"conc": "5 µM"}, {"conc": "5 μM"}, {"conc": 5}, file("id,conc\nu,5 µM\nv,5 µM\n")):
            assert fit.predict(same) == pytest.approx(expected)
        for other in ({"conc": "5 mM"}, file("id,conc\nu,5 mM\nv,6 mM\n")):
            with pytest.raises(pz.DataError, match="is in mM, but was in μM"):
                fit.predict(other)


def test_the_command_line_refuses_another_unit(tmp_path, capsys):
    pz.fit("signal = a + b*conc", file(DOSES)).save(saved := str(tmp_path / "fit.json"))
    (readings := tmp_path / "new.csv").write_text("id,signal\nu,50 V\nv,60 V\n")
    assert main(["invert", saved, str(readings)]) == main(["predict", saved, "conc=5 nM"]) == 2
    assert capsys.readouterr().err.count("Units are not converted") == 2


def test_tables_replicates_and_currencies_that_differ_in_unit_are_refused():
    with pytest.raises(pz.DataError, match="is in g, but was in mg"):
        pz.read(file("Run A\nx,y\n1,2.1 mg\n2,3.9 mg\n\nRun B\nx,y\n1,2.2 g\n2,4.1 g\n"), table="all")
    with pytest.raises(pz.DataError, match="is in g, but was in mg"):
        pz.fit("line", file("x,a,b\n1,2.1 mg,2.2 g\n2,3.9 mg,4.1 g\n3,6.1 mg,6.2 g\n"), x="x", y=["a", "b"])
    with pytest.raises(pz.DataError, match="is in €"):
        pz.fit("y ~ cost", file("cost,y\n$1,2\n$2,4\n$3,7\n")).predict({"cost": "€2"})


def test_an_online_fit_refuses_rows_in_another_unit_and_loses_nothing():
    online, other = pz.Online("signal ~ conc").update(file(DOSES)), DOSES.replace("µM", "mM")
    for rows in (file(other), {"conc": "5 mM", "signal": 3.0}):
        with pytest.raises(pz.DataError, match="is in mM, but was in μM"):
            online.update(rows)
    with pytest.raises(pz.DataError, match="is in mM, but was in μM"):
        online.merge(pz.Online("signal ~ conc").update(file(other)))
    assert online.update(file(DOSES)).update({"conc": 3.0, "signal": 30.0}).result().nobs == 9


def test_a_time_of_day_is_on_the_turn_that_was_fitted(tmp_path):
    line = np.polyfit(range(22, 28), [1.1, 1.9, 3, 3.9, 5.1, 6], 1)
    for fit in by_every_route("y = a + b*t", NIGHT, tmp_path):
        for time, hours in (("01:00:00", 25), ("25:00:00", 25), ("23:00:00", 23)):
            assert fit.predict({"t": time}) == pytest.approx(np.polyval(line, hours))
    with pytest.warns(pz.ExtrapolationWarning, match="is 28:30:00, outside the fitted range of 22:00:00 to 27:00:00"):
        fit.predict({"t": "04:30:00"})
    durations = pz.fit("y ~ t", file("t,y\n22:00:00,22\n25:00:00,25\n27:00:00,27\n"))
    with pytest.warns(pz.ExtrapolationWarning):
        assert durations.predict({"t": "01:00:00"}) == pytest.approx(1)


def test_unknown_times_and_dates_are_spelt_out():
    times = pz.fit("y ~ t", file("t,y\n0:00,0\n1:00,2\n4:00,8\n"), clock="m:ss")
    assert times.invert([5.95, None])["when"].to_list() == ["0:02:58.5", None]
    days = pz.fit("y ~ day", file("day,y\n2024-03-01,0\n2024-03-03,2\n2024-03-09,8\n"))
    assert days.invert([4.5])["when"].to_list() == ["2024-03-05 12:00:00"]


@pytest.mark.parametrize("model", ["B1 = a + b*conc", "B1 ~ conc", "dB1/dconc = k", "A1 = a*conc + b*A2"])
def test_replicates_never_stand_in_for_another_column(model):
    with pytest.raises(pz.FormulaError, match="`y` lists"):
        pz.fit(model, PLATE, y=["A1", "A2"])


def test_each_takes_the_column_on_the_left_too(tmp_path, capsys):
    (path := tmp_path / "plate.csv").write_text("conc,A1,B1\n1,1,5\n2,2.1,10\n3,2.9,15.1\n")
    assert main(["fit", str(path), "A1 = b*conc", "--each", "--csv", str(tmp_path / "out.csv")]) == 0
    assert pz.read(tmp_path / "out.csv").to_series().to_list() == ["A1", "B1"]


def test_x_and_y_stand_for_a_named_models_columns_in_sigma_and_weights():
    fit = pz.fit("line", PLATE, x="conc", y="B1", sigma="0.05*y")
    slope, intercept = np.polyfit(PLATE["conc"], PLATE["B1"], 1, w=1 / np.array(PLATE["B1"]))
    assert fit.params == pytest.approx({"intercept": intercept, "slope": slope})
    with pytest.raises(pz.FormulaError, match=r"The columns are 'conc', 'A1', 'A2', 'B1'\.$|'B1'\.\n"):
        pz.fit("B1 ~ conc", PLATE, where="dose > 1")


def test_replicates_of_different_kinds_are_refused():
    with pytest.raises(pz.DataError, match="'a' holds dates and 'b' holds numbers"):
        pz.fit("line", file("x,a,b\n1,2024-03-01,2\n2,2024-03-04,4\n3,2024-03-05,7\n"), x="x", y=["a", "b"])


def test_a_stack_says_when_it_leaves_out_a_table_with_the_models_columns():
    rows = "1,2,5\n2,4,6\n3,7,8\n\n\n"
    text = f"x,y,u\n{rows}x,y,v\n{rows}"
    fit = pz.fit("y = a*x", file(text), table="all", by="table")
    assert fit.nobs == 3 and any(each.code == "other_tables" and "table 2" in each.message for each in fit.findings)
    assert "other_tables" not in [each.code for each in pz.fit("u = a*x", file(text), table="all").findings]

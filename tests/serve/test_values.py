"""What is typed means what the file's cells mean, and what is shown or exported is what was fitted."""

import csv
import io

import numpy as np
import pytest
import statsmodels.api as sm

from .client import Client, estimates, floats
from .workbench import csv_of

DOSES = "conc,signal\n1 µM,10 mV\n2 µM,20.1 mV\n4 µM,39.9 mV\n8 µM,80 mV\n"
LINE = "x,y\n1,1.01\n2,1.99\n3,2.99\n4,4.01\n"  # The line is y = x.
NIGHT = [f"{hour % 24:02}:00:00" for hour in range(22, 28)]


def rows_of(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))


@pytest.mark.parametrize("other", ["B1", "y"])
def test_replicates_never_stand_in_for_another_column(port, other):
    client = Client(port).upload(f"conc,A1,A2,{other}\n1,1,1.1,5.2\n2,2.1,1.9,9.9\n3,2.9,3.1,15.1\n")
    reply = client.ask("fit", 422, model=f"{other} = a + b*conc", x="conc", y="A1", replicates=["A2"])
    assert reply["control"] == "replicates"
    assert reply["cause"] == f"“Replicates of y” has 'A1', 'A2', but the model is of another column, {other!r}."


def test_a_typed_unit_must_be_the_columns(port):
    client, asked = Client(port).upload(DOSES), {"model": "signal = b*conc"}
    for text in ("5", "5 µM"):
        assert client.ask("predict", **asked, at={"conc": text})["value"] == pytest.approx(50, rel=1e-3)
    for text in ("5 mM", "5%", "$5"):
        assert "Units are not converted" in client.ask("predict", 422, **asked, at={"conc": text})["remedy"]
    found = client.ask("invert", **asked, unknowns="50 mV\n50 V\n50\n50 mV\t50 µV")["found"]
    assert [each["status"] for each in found] == ["ok", "other_unit", "ok", "other_unit"]
    assert found[1]["value"] is found[3]["value"] is None
    assert "no unit" in client.upload(LINE).ask("predict", 422, model="y ~ x", at={"x": "3 g"})["cause"]


@pytest.mark.parametrize(("name", "column"), [("exponential_offset", "offset"), ("line", "Slope")])
def test_the_formula_shown_is_the_one_fitted(port, name, column):
    t = np.arange(12)
    client = Client(port).upload(csv_of(t=t, rate=2 + 5 * np.exp(-t / 4) + 0.02 * np.cos(5 * t), **{column: t % 3}))
    named = client.ask("fit", model=name, x="t", y="rate", sigma="0.05*y")
    assert f"{column.lower()}_" in [each["name"] for each in named["parameters"]]
    assert estimates(client.ask("fit", model=named["model"] + " ", sigma="0.05*rate")) == estimates(named)
    for offer in client.ask("suggest", x="t", y="rate")["found"]:
        typed, used = (client.ask("fit", model=offer[key], x="t", y="rate") for key in ("model", "use"))
        assert typed["objective"]["value"] == pytest.approx(used["objective"]["value"])


def test_times_are_typed_and_given_as_times(port):
    client, asked = Client(port).upload("t (min),y\n0:00,0\n1:00,2\n2:00,4\n5:00,10\n"), {"model": "y ~ `t (min)`"}
    assert client.ask("predict", **asked, at={"t (min)": "3:00"})["value"] == pytest.approx(6)
    assert "as in 2:00" in client.ask("predict", 422, **asked, at={"t (min)": "3"})["remedy"]
    header, row = rows_of(client.ask("download/unknowns", **asked, unknowns="5"))
    assert (header[1:3], row[1]) == (["t (min)", "stderr (seconds)"], "0:02:30")
    client.upload("day,y\n1995-06-01,0\n1995-06-11,10\n1995-06-21,20\n")
    assert rows_of(client.ask("download/unknowns", model="y ~ day", unknowns="14"))[1][1] == "1995-06-15 00:00:00"


@pytest.mark.parametrize("more", [{}, {"day": ["2024-03-01"] * 2 + ["2024-03-02"] * 4}])
def test_a_clock_runs_on_past_midnight(port, more):
    client = Client(port).upload(csv_of(t=NIGHT, y=range(22, 28), **more))
    reply = client.ask("fit", model="y ~ t")
    assert floats(reply, "x") == pytest.approx(3600 * np.arange(22, 28))
    for text in (reply["predictors"][0]["usual"], "01:00:00"):
        answer = client.ask("predict", model="y ~ t", at={"t": text})
        assert (answer["value"], answer["warnings"]) == (pytest.approx(25), [])


@pytest.mark.parametrize("name", ["family", "cluster", "weights", "sheet"])
def test_a_column_may_have_the_name_of_an_option(port, name):
    client = Client(port).upload(
        csv_of(start=[f"2024-03-0{k}" for k in range(1, 7)], y=[1, 5, 3, 8, 4, 9], **{name: "ababab"})
    )
    notes = " ".join(client.ask("fit", model="y = a + b*start", by=name)["notes"])
    assert f"{name} is a category" in notes and "start is in days" in notes


def test_cells_keep_their_spelling(port):
    text = "x;y;lot;share\n1;<LOD;007;5%\n2;-999;7;NA\n3;1,5;1,10;7,5%\n4;2;1,1;8%\n5;3,5;007;9%\n6;4;7;9%\n"
    client = Client(port).upload(text, missing="<LOD -999")
    as_filed = [line.split(";") for line in text.splitlines()[1:]]
    assert [list(row) for row in zip(*(each["cells"] for each in client.table["columns"]), strict=True)] == as_filed
    rows = rows_of(client.ask("download/csv", model="y ~ x", cluster="lot"))[1:4]
    expected = [["<LOD", "007", "0.05"], ["-999", "7", "NA"], ["1.5", "1,10", "0.075"]]  # Only values are made plain.
    assert [row[1:4] for row in rows] == expected


def test_the_unknowns_csv_has_the_samples_and_the_curve(port):
    client = Client(port).upload("x,y,g\n1,1,a\n2,2.01,a\n3,3,a\n1,2,b\n2,4.01,b\n3,6,b\n")
    asked = {"model": "y = b*x", "by": "g", "at": {"g": "b"}, "unknowns": "S1\t3\t3,01\n\nS2\t4"}
    header, *rows = rows_of(client.ask("download/unknowns", **asked))
    assert header == ["sample", "reading 1", "reading 2", "g", "x", "stderr", "low", "high", "status"]
    assert [row[:4] for row in rows] == [["S1", "3", "3,01", "b"], ["", "", "", "b"], ["S2", "4", "", "b"]]
    assert float(rows[0][4]) == pytest.approx(1.5, rel=1e-2)
    assert "No row is fitted where 'g' is 'b'" in client.ask("invert", 422, **asked, excluded=[3, 4, 5])["cause"]


@pytest.mark.parametrize(
    ("unknowns", "first", "value", "status"),
    [
        ("101\t1,5\t1,51", "name", 1.505, "ok"),
        ("2\t2.01", "reading", 2.005, "ok"),
        ("2\t2", "", 2, "ok"),
        ("1.5\t3.5", "", 2.5, "replicates_disagree"),
        ("ND\t2.5\n1.5\t1.5", "", None, "not_a_number"),
        ("OVER\t2.5", "", None, "not_a_number"),
        ("2.5\t-999", "", 2.5, "ok"),
    ],
)
def test_a_first_column_is_of_names_or_of_readings(port, unknowns, first, value, status):
    client = Client(port).upload(LINE, missing="-999")
    found = client.ask("invert", model="y ~ x", unknowns=unknowns, first=first)["found"][0]
    assert (found["value"], found["status"]) == (pytest.approx(value), status)


def test_numbers_take_a_decimal_comma_in_every_field(port):
    client = Client(port).upload(LINE)
    reply = client.ask("fit", model="y = a + b*x", sigma="0,5", settings={"b": {"hold": "0,5"}})
    assert estimates(reply) == pytest.approx([1.25, 0.5])
    assert reply["objective"]["value"] == pytest.approx(1.2504 / 0.25)
    assert (
        "two ways"
        in client.upload("x,y\n1,2\n2,5\n3,7\n").ask("fit", 422, model="y ~ x", settings={"x": {"hold": "1,234"}})[
            "cause"
        ]
    )


def test_a_share_of_trials_has_its_ld50(port):
    dose, dead, n = np.arange(6), np.array([1, 4, 9, 13, 18, 19]), np.full(6, 20)
    client = Client(port).upload(csv_of(dose=dose, dead=dead, n=n))
    asked = {"model": "dead/n ~ dose", "family": "binomial", "weights": "n"}
    a, b = sm.GLM(np.column_stack([dead, n - dead]), sm.add_constant(dose), sm.families.Binomial()).fit().params
    assert client.ask("fit", **asked)["sought"] == "dose"
    found = client.ask("invert", **asked, unknowns="0.5\n50%")["found"]
    assert [each["value"] for each in found] == pytest.approx([-a / b] * 2)
    system = {"model": "dead = a*dose; n = b + c*dose"}
    assert client.ask("fit", **system)["sought"] == "dose"
    assert "several responses" in client.ask("invert", 422, **system, unknowns="5")["cause"]

"""Files that hold several tables."""

import io
import random

import pytest

import piazzi as pz
from piazzi.data.files import delimited


def rows(slope, count=6, start=0, mark=","):
    return "".join(f"{k + 0.5}{mark}{slope * k + k % 2 / 1e6:.6f}\n" for k in range(start, start + count))


def source(text):
    return io.BytesIO(text.encode())


def codes(fit):
    return [finding.code for finding in fit.findings]


RUNS = f"Run A\nt,y\n{rows(1)}\nRun B\nt,y\n{rows(2)}\nLoad\nmass;strain\n{rows(3, mark=';')}"


def test_tables_are_listed():
    assert pz.tables(source(RUNS)).rows(named=True) == [
        {"number": 1, "place": "line 2", "title": "Run A", "rows": 6, "columns": ["t", "y"]},
        {"number": 2, "place": "line 11", "title": "Run B", "rows": 6, "columns": ["t", "y"]},
        {"number": 3, "place": "line 20", "title": "Load", "rows": 6, "columns": ["mass", "strain"]},
    ]


def test_a_fit_takes_the_first_table_with_its_columns_and_tells_of_others(tmp_path):
    fit = pz.fit("y ~ t", source(RUNS))
    assert (fit.params["t"], fit.nobs) == (pytest.approx(1), 6)
    assert "table 2 (line 11, 'Run B')" in fit.findings[codes(fit).index("other_tables")].message
    fit.save(tmp_path / "fit.json")
    assert "other_tables" in codes(pz.load(tmp_path / "fit.json"))

    fit = pz.fit("strain = a + b*mass", source(RUNS))
    assert fit.params["b"] == pytest.approx(3)
    assert "other_tables" not in codes(fit)
    assert fit.predict(source(RUNS))[2] == pytest.approx(6)


def test_a_table_is_chosen_or_all_are_stacked_when_asked():
    second = pz.fit("y ~ t", source(RUNS), table=2)
    assert second.params["t"] == pytest.approx(2)
    assert "other_tables" not in codes(second)
    assert pz.read(source(RUNS), table="all")["table"].to_list() == [1] * 6 + [2] * 6
    assert pz.fit_many("y ~ t", source(RUNS), by="table", table="all").params["t"] == pytest.approx([1, 2])
    assert pz.fit("strain ~ mass", source(RUNS), table="all").nobs == 6
    with pytest.raises(pz.DataError, match=r"no table 4 .* has 3"):
        pz.read(source(RUNS), table=4)


def test_every_route_chooses_alike():
    assert pz.Online("strain ~ mass").update(source(RUNS)).count == 6
    assert pz.Online("y ~ t", table="all").update(source(RUNS)).count == 12
    assert "other_tables" in codes(pz.Online("y ~ t").update(source(RUNS)).result())
    assert "other_tables" in codes(pz.fit("y ~ t", source(RUNS), stream=True))
    many = pz.fit_many("y ~ t", source(RUNS), y=["y"])
    assert (codes(many), list(many.status)) == (["other_tables"], ["ok"])
    ranking = pz.discover(source(RUNS), x="t", y="y", models=["line"])
    assert "table 2" in ranking.notes[0]
    assert pz.discover(source(RUNS), x="mass", y="strain", models=["line"])[0].params["slope"] == pytest.approx(3)


def test_a_streamed_fit_keeps_to_its_table(tmp_path):
    (tmp_path / "runs.csv").write_text(f"a,b\n{rows(1, 300)}\nt,y\n{rows(2, 300)}")
    fit = pz.fit("y = c + b*t^p", tmp_path / "runs.csv", stream=True)
    assert (fit.nobs, fit.params["b"]) == (300, pytest.approx(2, rel=1e-4))


def test_a_column_of_a_later_table_does_not_pass_for_a_parameter():
    text = f"t,y\n{rows(1)}\nt,y,u\n" + "".join(f"{k},{k + 5 * k * k},{k * k}\n" for k in range(5))
    assert pz.fit("y = a*t + b*u", source(text)).params == pytest.approx({"a": 1, "b": 5})


def test_a_model_without_names_takes_the_main_table():
    text = f"gain,offset\n1,0\n2,0.5\n\nnm,counts\n{rows(4, 40)}"
    assert pz.fit("line", source(text)).params["slope"] == pytest.approx(4)
    assert pz.read(source(text)).columns == ["nm", "counts"]


def test_a_missing_column_points_to_the_other_tables():
    with pytest.raises(pz.FormulaError, match=r"no column 'stress'.*table 3 .*pz.tables"):
        pz.fit("stress ~ mass", source(RUNS))


@pytest.mark.parametrize("count", [6, 400])
@pytest.mark.parametrize(
    ("first", "between", "start", "heights"),
    [
        ("t,y\n", "t,y\n", 0, [2]),
        ("t,y\ns,V\n", "\n\f\nt,y\ns,V\n", 0, [2]),
        ("t,y\n", "\n", 0, [2]),
        ("t,y\n", "# lamp changed\n", 900, [2]),
        ("t,y\n", "Second run\nt,y\n", 900, [1, 1]),
        ("t,y\n", "# again\n", 0, [1, 1]),
        ("t,y\n", "\nDark\n", 900, [1, 1]),
        ("t,y\n", "t,z\n", 900, [1, 1]),
        ("t,y\n", "Total,12\n\na,b\n", 900, [1, 1]),
        ("# Scan 1\n", "# Scan 2\n", 900, [1, 1]),
        ("##TITLE= lamp\n", "##END=\n##TITLE= dark\n", 900, [1, 1]),
    ],
)
def test_what_parts_two_tables_and_what_does_not(first, between, start, heights, count):
    text = first + rows(1, count) + between + rows(2, count, start)
    assert pz.tables(source(text))["rows"].to_list() == [count * height for height in heights]


@pytest.mark.parametrize("count", [5, 300])
def test_a_grid_of_results_is_not_more_rows_of_the_table_above(count):
    wells = "".join(f"{30 * k};{k / 100};{k / 50};{k / 25}\n" for k in range(count))
    text = f"s;B1;B2;B3\n{wells}\n;1;2;3\nA;0.5;0.25;0.75;slope\nB;1.5;1.25;1.75;slope\n"
    assert pz.tables(source(text))["rows"].to_list() == [count, 2]
    assert pz.read(source(text), table=2)["3"].to_list() == [0.75, 1.75]


def random_table(rng, number):
    """The text of a table with a heading in some style, and its columns."""
    mark, decimal = rng.choice([(",", "."), (", ", "."), (";", ","), ("\t", "."), ("\t", ","), ("  ", "."), ("|", ".")])
    height, width = rng.choice([3, 8, 30, 150, 700]), rng.randint(2, 7)
    table = {
        f"{rng.choice(['speed', 'Ch', 'flow'])}{number}_{c}": [rng.randint(-9999, 9999) / 100 for _ in range(height)]
        for c in range(width)
    }
    if rng.random() < 0.3:
        table = {f"site{number}": rng.choices(["north", "south", "east"], k=height)} | table
    lines = [
        mark.join(f"{v:.2f}".replace(".", decimal) if isinstance(v, float) else v for v in row)
        for row in zip(*table.values(), strict=True)
    ]
    if height > 3 and rng.random() < 0.4:
        lines.insert(rng.randrange(2, height), rng.choice(["", "# paused", mark.join(table)]))
    units = [mark.join("mV" if "site" not in name else "-" for name in table)] * (rng.random() < 0.3)
    heading = rng.choice(
        [[], [f"Part {number}"], [f"Gain: {number}", "Mode: fast", ""], ["[Data]"], ["# exported at 10:30", "# by Ann"]]
    )
    footer = rng.choice([[], [], ["End of data"], ["", "Source: the lab, 2024"]])
    return "\n".join([*heading, mark.join(table), *units, *lines, *footer, "", ""]), table


@pytest.mark.parametrize("seed", range(60))
def test_any_sequence_of_tables_is_read_back(seed, monkeypatch):
    monkeypatch.setattr(delimited, "FIRST_CHUNK", 2000)
    rng = random.Random(seed)
    texts, tables = zip(*(random_table(rng, number) for number in range(rng.randint(1, 4))), strict=True)
    text = "".join(texts).replace("\n", rng.choice(["\n", "\r\n"]))
    assert pz.tables(source(text))["columns"].to_list() == [list(table) for table in tables]
    for number, table in enumerate(tables, 1):
        assert pz.read(source(text), table=number).to_dict(as_series=False) == table


def test_a_grid_whose_rows_are_partly_labelled_starts_its_own_table():
    grid = "".join(f"{row}\t1.5\t2.5\t3.5\traw\n\t1.4\t2.4\t3.4\tblanked\n" for row in "ABC")
    text = f"Doses\nrow\tp\tq\tr\tkind\n\t\t0.5\t0.5\tdose\n\t\t0.2\t0.2\tdose\n\nResults\n\t1\t2\t3\n{grid}"
    assert pz.read(source(text))["2"].to_list() == [2.5, 2.4] * 3


def test_starred_settings_are_no_table():
    text = "* Run = 2021-05-04 10:00 AM CET\n* Block = 96\n* Smoothing = true\n* Stage = Stage 2, Step 1\n\n"
    assert pz.tables(source(f"{text}t,y\n{rows(1)}"))["columns"].to_list() == [["t", "y"]]


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_table_is_read_once_and_what_follows_it_is_still_told_of(stream, tmp_path, monkeypatch):
    run = "t,y\n" + "".join(f"{i}.5,{2 * i + i % 3}.25\n" for i in range(200_000))
    (tmp_path / "one.csv").write_text(run)
    (tmp_path / "two.csv").write_text(f"{run}\nRun B\nt,y\n1.5,2.5\n2.5,3.5\n3.5,5.5\n")
    assert "other_tables" in codes(pz.fit("y ~ t", tmp_path / "two.csv", stream=stream))
    monkeypatch.setattr("piazzi.data.files.delimited.TextBlock.count", None)
    assert pz.fit("y ~ t", tmp_path / "one.csv", stream=stream).nobs == 200_000

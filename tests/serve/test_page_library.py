"""In a browser: the page says what the library knows."""

import csv
import io
import re

import numpy as np
import pytest
import statsmodels.api as sm
from support import book_of, bytes_of

import piazzi as pz

from .workbench import CELLS, csv_of


def test_a_sheet_with_two_tables(bench):
    bench.open("Run A\n" + CELLS + "\nRun B\nx\ty\n1\t1\n2\t3\n3\t2\n")
    bench.expect("#findings").to_contain_text("was fitted, but these columns are also in table 2")
    bench.expect("#reader-notes").to_contain_text("Of several tables, table 1")
    report = bench.download("Report").read_text(encoding="utf-8")
    assert "Of several tables, table 1" in report and "these columns are also in table 2" in report
    bench.click_point(4, 10)
    bench("#table").select_option("2")
    bench.expect("#source-size").to_have_text("3 rows")
    assert bench.estimates() == pytest.approx({"intercept": 1, "slope": 0.5})
    bench("#table").select_option("1")  # Each table has its own rows left out.
    bench.expect("#left-out").to_have_text("1 row left out.")
    bench("#table").select_option("all")
    bench.expect("#source-size").to_have_text("7 rows")


def test_a_book_with_two_sheets(bench):
    book = pytest.importorskip("openpyxl").Workbook()
    for sheet, values in ((book.active, [6, 5, 7, 10]), (book.create_sheet("Later"), [1, 3, 2])):
        for row in [("x", "y"), *enumerate(values, 1)]:
            sheet.append(row)
    book.save(content := io.BytesIO())
    bench.open(content.getvalue(), "book.xlsx")
    bench.expect("#table option >> nth=1").to_contain_text("Later")
    bench.expect("#findings").to_contain_text("these columns are also in table 2")
    bench.choose_file("bad.xlsx", b"PK\x03\x04junk")
    bench.expect("#data-error").to_be_visible()
    bench.unfold("reading")
    bench("#sheet").fill("Later")
    bench("#sheet").press("Enter")
    bench.expect_sum(1.5)
    script = bench.download("Python").read_text()
    assert "needs the file below" in script and "data = 'book.xlsx'" in script and "sheet='Later'" in script


def test_an_ambiguous_mark_is_refused_beside_its_control(bench):
    bench.open("Monat;Umsatz\n1;1.234\n2;2.456\n3;3.678\n")
    bench.expect("#decimal + .error").to_contain_text("is ambiguous")
    bench.expect("#decimal + .error").to_contain_text("under “Decimals”")
    bench.expect("#y").to_have_value("Umsatz")
    bench.expect(bench.button("Report")).to_be_disabled()
    bench.button("1,5 is one and a half").click()
    bench.expect_parameters("intercept", "slope")
    assert bench.estimates()["slope"] == pytest.approx(1222)


def test_a_point_left_out_is_excluded_by_choice_in_the_report(bench):
    bench.paste()
    bench.click_point(4, 10)
    report = bench.download("Report").read_text(encoding="utf-8")
    assert "by choice" in report and "missing value" not in report
    bench.expect("#notes").to_contain_text("Excluded by choice: row 4.")


@pytest.mark.parametrize(
    ("cells", "inside", "value", "outside"),
    [
        ("day;y\n01/04/2024;1\n02/04/2024;2\n20/04/2024;20\n", "03/04/2024", "3", "25/12/2024"),
        ("x;y\n0,5;1\n1,5;3\n1500,5;3001\n", "1.234", "2468", "5000,5"),
    ],
)
def test_typed_values_are_read_as_the_file_is(bench, cells, inside, value, outside):
    bench.open(cells)
    bench("#at-0").fill(inside)
    bench.expect("#prediction dd >> nth=0").to_have_text(re.compile(rf"^{value}(\.0*)?$"))
    bench.expect("#prediction .finding").to_have_count(0)
    bench("#at-0").fill(outside)
    bench.expect("#prediction .finding").to_contain_text("outside the fitted range")
    bench("#at-0").fill("soon")
    bench.expect("#prediction .error").to_contain_text("Write it as the data does")


def test_binomial_gives_a_logistic_curve(bench):
    x, y = np.arange(12), [0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1]
    bench.open(csv_of(x=x, y=y))
    bench("#noise").select_option("binomial")
    oracle = sm.Logit(y, sm.add_constant(x)).fit(disp=0)
    assert bench.drawn("curve") == pytest.approx(oracle.predict(sm.add_constant(bench.drawn("grid"))))
    low, high = np.split(np.array(bench.drawn("confidence")), 2)
    assert (high - low).min() > 0.1


def test_suggestions_follow_the_rows_and_the_groups(bench):
    x = np.tile(np.arange(1.0, 13), 2)
    y = np.where(np.arange(24) < 12, 40 + 2 * x, 9 - 2 * x) + np.random.default_rng(0).normal(0, 0.1, 24)
    bench.open(csv_of(x=x, y=y, g=["a"] * 12 + ["b"] * 12))
    bench.expect("#suggestions :enabled >> nth=0").to_have_text("constant")
    bench("#by").select_option("g")
    bench.expect("#suggestions :enabled >> nth=0").to_have_text("line")
    bench.open(csv_of(x=x[:12], y=[*y[:11], 300]), "outlier.csv")
    bench.expect("#suggestions :enabled >> nth=0").not_to_have_text("line")
    bench.click_point(12, 300)
    bench.expect("#suggestions :enabled >> nth=0").to_have_text("line")


def test_a_row_without_sigma_is_marked(bench):
    bench.open("x,y,s\n1,6,1\n2,5,1\n3,7,1\n4,10,\n")
    bench("#spread").select_option("sigma")
    bench.expect("#spreadText").to_have_value("")  # No column is taken by guess.
    bench.expect("#spread-hint").to_be_visible()
    bench("#spreadText").fill("s")
    bench.expect_sum(1.5)
    assert bench.drawn("unfitted") == [0, 0, 0, 1]
    bench.expect("#legend").to_contain_text("not fitted")
    bench.expect("#preview .unfitted").to_contain_text("10")


def test_a_stray_word_is_marked_and_the_columns_keep_their_places(bench):
    bench.open("dose,signal\n0,<LOD\n1,6\n2,5\n3,7\n4,10\n")
    assert (bench("#x").input_value(), bench("#y").input_value()) == ("dose", "signal")
    bench.expect("#missing + .error").to_contain_text("'<LOD' in row 1")
    bench.expect("#preview .stray").to_have_text("<LOD")
    bench.expect("#legend").to_contain_text("no value")
    bench.unfold("rows")
    bench.field("Use row 1").uncheck()
    bench.expect_sum(4.2)
    bench("#undo").click()
    bench("#formula-error").get_by_text("Take <LOD as missing").click()
    bench.expect("#findings").to_contain_text("left out")
    assert bench.drawn("gaps") == [0]


def test_each_error_stands_beside_its_control(bench):
    def refused(control):
        bench.expect(f"{control} + .error").to_be_visible()
        assert not re.search(r"pz\.|\w=|--\w|`", bench(f"{control} + .error").inner_text())
        bench("#undo").click()
        bench.expect(".error:visible").to_have_count(0)

    bench.open(csv_of(x=range(6), y=[-1, 2, 4, 3, 6, 8], g="aaabbb"))
    bench("#noise").select_option("poisson")
    refused("#noise")
    bench("#spread").select_option("sigma")
    for text in ("-1", "nothing"):
        bench("#spreadText").fill(text)
        refused("#spreadText")
    bench.unfold("rows")
    for text in ("x > 99", "x >"):
        bench("#where").fill(text)
        refused("#where")
    bench("#by").select_option("g")
    bench("#shared").fill("K")
    refused("#shared")


@pytest.mark.parametrize(("by", "model"), [("g", "y = a + b*x"), ("", "y ~ x*g")])
def test_a_group_with_too_few_rows_leaves_the_others_fitted(bench, by, model):
    bench.open(csv_of(x=[1, 2, 3, 4] * 2, y=[6, 5, 7, 10, 11, 14, 15, 19], g="aaaabbbb"))
    bench.unfold("rows")
    bench.choose(by=by, formula=model, where='g == "a" | x > 3')
    bench.expect_sum(4.2)
    bench.expect("#findings").to_contain_text("cannot separate")
    grid, curve = (np.array(bench.drawn(name)).reshape(2, -1) for name in ("grid", "curve"))
    low, high = np.array(bench.drawn("confidence")).reshape(2, 2, -1)
    assert curve[0] == pytest.approx(3.5 + 1.4 * grid[0]) and (low[0] < high[0]).all()
    assert np.isnan([curve[1, :-1], low[1, :-1]]).all()
    assert "undetermined" in bench.download("Report").read_text(encoding="utf-8")
    bench("#parameters input[type=range]").first.press("PageUp")
    bench.expect("#excess").to_contain_text("the least, 4.2")
    bench("#at select").select_option("b")
    bench.expect("#prediction .error").to_contain_text("The curve there depends on")


def test_a_curve_is_drawn_as_far_as_the_data_determines_it(bench):
    bench.open(CELLS + "6\t30\n")
    bench.fit("y = a + b*x + c*max(x - 5, 0)")
    bench.click_point(6, 30)
    bench.expect_sum(4.2)
    grid = np.array(bench.drawn("grid"))
    assert bench.drawn("curve") == pytest.approx(np.where(grid > 5, np.nan, 3.5 + 1.4 * grid), nan_ok=True)


def test_dates_as_y_are_drawn_predicted_and_read_as_dates(bench):
    bench.open(csv_of(x=[1, 2, 3, 4, 5], y=[f"2024-04-{day:02}" for day in (6, 5, 7, 10, 2)]))
    bench.click_point(5, 0)
    bench.expect_sum(4.2)  # The day of April is 3.5 + 1.4x.
    assert bench.drawn("y") == [4, 3, 5, 8, 0] and bench.evaluate("chart.y.format(3)").startswith("2024-04-05")
    bench("#at-0").fill("3")
    bench.expect("#prediction dd >> nth=0").to_have_text("2024-04-07 16:48")
    bench.unfold("inverse")
    bench("#unknowns").fill("2024-04-07\n7")
    bench.expect("#solved td:nth-child(2)").to_have_text([re.compile(r"^2\.50*$|^[23]$"), ""])
    bench.expect("#solved").to_contain_text("not a date")
    found = bench.download("Download the unknowns").read_text(encoding="utf-8-sig").splitlines()[1]
    assert float(found.split(",")[1]) == pytest.approx(2.5)
    header, first, *_ = bench.download("CSV").read_text(encoding="utf-8-sig").splitlines()
    assert header.endswith('"residual (days)"') and '"2024-04-04 21:36:00"' in first


def test_a_reading_of_a_clock_may_be_past_midnight(bench):
    bench.open(csv_of(x=range(6), y=[f"{hour % 24:02}:00:00" for hour in range(22, 28)]))
    bench.unfold("inverse")
    bench("#unknowns").fill("01:00:00\n25:00:00\n90000")
    bench.expect("#solved td:nth-child(2)").to_have_text([re.compile(r"^3(\.0*)?$")] * 2 + [""])


def test_times_with_an_offset_are_said_to_be_in_utc(bench):
    bench.open(csv_of(when=[f"2024-06-01T{hour:02}:00:00+02:00" for hour in range(8, 13)], v=range(8, 13)))
    bench.expect("#reader-notes").to_contain_text("shown in UTC")
    bench.field("when (UTC)").fill("2024-06-01 08:00")
    bench.expect("#prediction dd >> nth=0").to_have_text(re.compile(r"^10(\.0*)?$"))
    bench.unfold("inverse")
    bench("#unknowns").fill("10")
    bench.expect("#solved th >> nth=1").to_have_text("when (UTC)")
    text = bench.download("Download the unknowns").read_text(encoding="utf-8-sig")
    assert '"when (UTC)"' in text and '"10","2024-06-01 08:00:00"' in text
    assert bench.evaluate("state.picture.xAxis.label") == "when (UTC)"


def test_a_merged_name_stands_for_its_replicates(bench, monkeypatch):
    dose, wells = np.arange(6), (np.outer([1, 1, 3, 3], np.arange(6)) + np.cos(np.arange(24)).reshape(4, 6)).round(2)
    rows = [("dose", "Control", None, "Drug", None), *zip(dose.tolist(), *wells, strict=True)]
    bench.open(bytes_of(book_of(["B1:C1", "D1:E1"], Plate=rows)), "plate.xlsx")
    control, drug = (np.polyfit(np.tile(dose[1:], 2), pair[:, 1:].ravel(), 1)[::-1] for pair in np.split(wells, 2))
    bench.unfold("rows")
    bench.field("Use row 1").uncheck()
    bench.fit("Drug = a + b*dose")
    assert list(bench.estimates().values()) == pytest.approx(drug)
    monkeypatch.chdir(bench.folder)
    exec(bench.download("Python").read_text(), script := {})
    assert list(script["fit"].params.values()) == pytest.approx(drug)
    bench.choose(y="Control", catalogue="line")
    bench.expect("#formula").to_have_value("Control = intercept + slope*dose")
    assert list(bench.estimates().values()) == pytest.approx(control)
    bench.fit("dose = a*Drug + b*Control_1")  # It must not pass for a parameter.
    bench.expect("#formula-error").to_contain_text("'Drug' stands for 2 columns")
    bench.choose(formula="Drug_1 = a + b*dose")
    bench.unfold("replicating")
    bench("#replicates").get_by_label("Drug_2").check()
    bench.fit("Control = a + b*dose")  # Nor for other replicates.
    bench.expect("#replicates + .error").to_contain_text("another column, 'Control'")


@pytest.mark.parametrize(
    "labels",
    [
        ("007", "7", "B x"),
        ("007", "7"),
        ("22:00:00", "23:30:00", "01:00:00"),
        ("13/02/2024", "01/03/2024"),
        ("2024-06-01 10:00", "2024-06-01 11:00"),
    ],
)
def test_any_labels_are_groups_and_get_suggestions(bench, labels):
    x, k = np.tile(np.arange(1, 13), len(labels)), np.repeat(np.arange(len(labels)), 12)
    y = 40 * (k + 1) + 2 * (-1) ** k * x + np.random.default_rng(2).normal(0, 0.1, len(x))
    bench.open(csv_of(x=x, y=y, g=np.array(labels)[k]))
    bench.choose(by="g")
    slopes = [bench.estimates()[f"slope[{label}]"] for label in labels]
    assert slopes == pytest.approx([np.polyfit(x[:12], own, 1)[0] for own in y.reshape(-1, 12)])
    bench.expect("#suggestions :enabled >> nth=0").to_have_text("line")
    bench.expect("#faults .finding:visible").to_have_count(0)


@pytest.mark.parametrize(("label", "where"), [("{}", "g > 4"), ("{} uM", "g > 4"), ("2024-01-0{}", 'g > "2024-01-04"')])
def test_suggestions_are_for_the_groups_that_a_condition_keeps(bench, label, where):
    x, k = np.tile(np.arange(1, 13), 6), np.repeat(np.arange(1, 7), 12)
    y = np.where(k > 4, 40 + k * x, 90 * x / (2 + x)) + np.random.default_rng(1).normal(0, 0.1, len(x))
    bench.open(csv_of(x=x, y=y, g=map(label.format, k)))
    bench.unfold("rows")
    bench.choose(by="g", where=where)
    bench.expect("#suggestions :enabled >> nth=0").to_have_text("line")
    bench("#find").click()
    bench.expect("#found :enabled >> nth=0").to_have_text("y = intercept + slope*x")
    slopes = [bench.estimates()[f"slope[{label.format(each)}]"] for each in (5, 6)]
    assert slopes == pytest.approx([np.polyfit(x[:12], y[k == each], 1)[0] for each in (5, 6)])


@pytest.mark.parametrize(
    ("mark", "labels", "written", "values"),
    [
        (",", ["007", "250", "1.000", "2.500"], ["007", "250", "1000", "2500"], [7, 250, 1000, 2500]),
        (",", ["1,125", "2,250"], ["1.125", "2.250"], [1.125, 2.25]),
        (",", ["1,1 uM", "1,10 uM", "2,500 uM"], ["1.1 uM", "1.10 uM", "2.500 uM"], [1.1, 1.1, 2.5]),
        (".", ["007", "1.000", "2.500"], ["007", "1.000", "2.500"], [7, 1, 2.5]),
        (".", ["250", "2,500"], ["250", "2,500"], [250, 2500]),
    ],
)
def test_labels_in_the_csv_read_back_as_the_same_numbers(bench, mark, labels, written, values):
    rows = (f"{x};{x * x}{mark}5;{label}\n" for label in labels for x in range(3))
    bench.open("x;y;g\n" + "".join(rows))
    for formula in ("y = a + b*x", "y = a + b*g*x"):
        bench.choose(by="g", formula=formula)
        path = bench.download("CSV")
        assert [row["g"] for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())][::3] == written
        assert pz.read(path)["g"].to_list()[::3] == values


@pytest.mark.parametrize(
    ("labels", "computed", "listed"),
    [
        (("5 uM", "10 uM", "20 uM"), "20", "20"),
        (("13/02/2024", "14/02/2024", "01/03/2024"), "2024-03-01", "2024-03-01"),
        (("2024-06-01 10:00", "2024-06-01 11:00", "2024-06-02 00:00"), "2024-06-02", "2024-06-02 00:00:00"),
        (("22:00:00", "23:30:00", "01:00:00"), "25:00:00", "1 day, 1:00:00"),
    ],
)
@pytest.mark.parametrize("way", [1, -1])
def test_a_hold_and_the_chosen_group_follow_a_group_that_is_renamed(bench, labels, computed, listed, way):
    x, k = np.tile(np.arange(1, 5), 3), np.repeat(np.arange(3), 4)
    y = (10 + (2 + k) * x + np.cos(np.arange(12))).round(2)
    forms = [("y = a + b*x", f"b[{labels[2]}]"), ("y = a + b*x + 1e-15*g", f"b[{computed}]")][::way]
    (before, old), (after, new) = forms
    bench.open(csv_of(x=x, y=y, g=np.array(labels)[k]))
    bench.choose(by="g", formula=before)
    bench("#at select").select_option(labels[2] if way == 1 else listed)
    bench("#at input").fill("2")
    bench.field(f"Hold {old}").check()
    bench.field(f"{old}: Hold at").fill("3")
    bench.fit(after)
    bench.expect(bench.field(f"{new}: Hold at")).to_have_value("3")
    bench.expect("#parameter-notes").to_be_empty()
    assert bench.estimates()[new] == 3
    bench.expect("#prediction dd >> nth=0").to_have_text(re.compile(rf"^{(y - 3 * x)[k == 2].mean() + 6:.1f}"))
    bench.field(f"Hold {new}").uncheck()
    bench.fit(before)
    assert bench.estimates()[old] == pytest.approx(np.polyfit(x[:4], y[k == 2], 1)[0])


def test_a_hold_waits_while_its_group_is_merged_with_another(bench):
    bench.open(csv_of(x=[1, 2, 3] * 3, y=[1, 2, 4, 2, 5, 6, 3, 7, 9], g=np.repeat(["1.1", "1.10", "2"], 3)))
    bench.choose(by="g", formula="y = a + b*x")
    bench.field("Hold b[1.10]").check()
    bench.fit("y = a*g + b*x")
    bench.expect("#parameter-notes").to_contain_text("no b[1.10]")
    assert bench.estimates()["b[1.1]"] == pytest.approx(1.75)


@pytest.mark.parametrize(
    ("first", "second", "unit"),
    [
        ("2024-04-0{}", "2024-04-0{}", 1),
        ("2024-04-0{}", "2024-04-0{} 12:00", 1),
        ("0{}:00:00", "2{}:00:00", 3600),
    ],
)
def test_dates_and_times_have_replicates_of_their_kind(bench, first, second, unit):
    x, p, q = [1, 2, 3, 4], [1, 2, 4, 7], [2, 3, 6, 8]
    bench.open(csv_of(x=x, y=map(first.format, p), again=map(second.format, q), n=[5, 3, 4, 1]))
    bench.unfold("replicating")
    bench.expect("#replicates label").to_have_text(["again"])
    bench("#replicates").get_by_label("again").check()
    assert bench.estimates()["slope"] == pytest.approx(unit * np.polyfit(x * 2, p + q, 1)[0])
    assert len(bench.drawn("y")) == 8
    assert "fitted again" in bench.download("CSV").read_text(encoding="utf-8-sig")


def test_a_merged_name_over_dates_and_numbers_is_refused(bench):
    rows = [("x", "bloom", None), *((k, f"2024-04-0{k}", k * k) for k in range(1, 6))]
    bench.open(bytes_of(book_of(["B1:C1"], Plot=rows)), "plot.xlsx")
    bench.choose(x="x", y="bloom")
    bench.expect("#fit-error").to_contain_text("holds dates and")


def open_plates(bench, *sheets):
    """A book with two wells under each name of each sheet. Gives the slope for a name, on some sheets and wells."""
    dose, rng, wells, rows = np.arange(6), np.random.default_rng(0), {}, {}
    for k, (left, right) in enumerate(sheets, 1):
        wells |= {(name, k): (len(name) * dose + rng.normal(0, 0.3, (2, 6))).round(2) for name in (left, right)}
        body = zip(dose.tolist(), *wells[left, k], *wells[right, k], strict=True)
        rows[f"day{k}"] = [("dose", left, None, right), (None, "r1", "r2", "r1", "r2"), *body]
    bench.open(bytes_of(book_of(["A1:A2", "B1:C1", "D1:E1"], **rows)), "plates.xlsx")

    def slope(name, numbers, count=2):
        readings = np.concatenate([wells[name, k][:count] for k in numbers])
        return pytest.approx(np.polyfit(dose, readings.mean(axis=0), 1)[0])

    return slope


@pytest.mark.parametrize(("y", "wells"), [("Drug", 2), ("r1_2", 1)])
def test_sheets_with_their_merged_names_in_another_order(bench, monkeypatch, y, wells):
    slope = open_plates(bench, ("Control", "Drug"), ("Drug", "Control"))
    bench.choose(x="dose", y=y, formula=f"{y} = a + b*dose")
    for table, numbers in [("2", [2]), ("all", [1, 2]), ("2", [2]), ("1", [1]), ("all", [1, 2])]:
        bench.choose(table=table)
        assert bench.estimates()["b"] == slope("Drug", numbers, wells)
    bench.choose(by="table")
    bench.choose(table="2")
    bench.choose(table="all")
    assert bench.estimates()["b[2]"] == slope("Drug", [2], wells)
    monkeypatch.chdir(bench.folder)
    exec(bench.download("Python").read_text(), script := {})
    assert script["fit"].params["b[2]"] == slope("Drug", [2], wells)


def test_a_sheet_with_another_merged_name_is_not_stacked(bench):
    slope = open_plates(bench, ("Control", "Drug"), ("Control", "Other"))
    bench.choose(x="dose", y="Drug", formula="Drug = a + b*dose")
    bench.expect("#findings").not_to_contain_text("also in table 2")
    bench.choose(table="2")
    bench.expect("#formula").to_have_value("Other = a + b*dose")
    assert bench.estimates()["b"] == slope("Other", [2])
    bench.choose(table="all")
    bench.expect("#source-size").to_have_text("6 rows")
    assert bench.estimates()["b"] == slope("Drug", [1])

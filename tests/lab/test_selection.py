"""`where`, `exclude` and comparisons with text, against fits to tables that were filtered by hand."""

import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import piazzi as pz
from piazzi.cli import main
from piazzi.data import batching

DECAY = "y = a*exp(-k*x) + c"


@pytest.fixture
def table():
    random, x = np.random.default_rng(0), np.tile(np.linspace(0, 5, 20), 12)
    site = np.array(["a", "b", "007"]).repeat(80)
    y = 4 * np.exp(-0.9 * x) + (site == "a") + random.normal(0, 0.05, len(x))
    return pl.DataFrame({"x": x, "y": y, "site": site, "run": np.arange(12).repeat(20), "u": random.normal(size=240)})


@pytest.fixture
def file(table, tmp_path):
    table.write_csv(tmp_path / "data.csv")
    return str(tmp_path / "data.csv")


def same(fit, other):
    assert fit.nobs == other.nobs
    assert_allclose(list(fit.params.values()), list(other.params.values()), rtol=1e-7)
    assert_allclose(list(fit.stderr.values()), list(other.stderr.values()), rtol=1e-6)
    assert [finding.code for finding in fit.findings] == [finding.code for finding in other.findings]


CHOICES = [
    ({"where": "1 < x < 4"}, pl.col("x").is_between(1, 4)),
    ({"where": 'site == "007"'}, pl.col("site") == "007"),
    ({"where": "site != 'a' & (u > 0 | x < 1)"}, (pl.col("site") != "a") & ((pl.col("u") > 0) | (pl.col("x") < 1))),
    ({"exclude": [4, 7, 240]}, ~pl.int_range(1, 241).is_in([4, 7, 240])),
    ({"where": "run >= 4", "exclude": 100}, (pl.col("run") >= 4) & (pl.int_range(1, 241) != 100)),
]


@pytest.mark.parametrize(("options", "kept"), CHOICES)
def test_every_route_fits_the_chosen_rows(table, file, options, kept, tmp_path):
    by_hand = table.filter(kept)
    count = len(table) - len(by_hand)
    for model in (DECAY, "y ~ x + u"):
        expected = pz.fit(model, by_hand)
        for data, more in ((table, {}), (file, {}), (file, {"stream": True}), (table.lazy(), {"stream": True})):
            same(fit := pz.fit(model, data, **options, **more), expected)
            assert fit.to_dict()["excluded"]["count"] == count
    joint = {"by": "run", "shared": ["k"]}
    fit, expected = pz.fit(DECAY, file, **joint, **options), pz.fit(DECAY, by_hand, **joint)
    assert fit.params == pytest.approx(expected.params, rel=1e-7)
    fit.save(tmp_path / "fit.json")
    said = f"({count} in all)" if "where" in options else "Excluded by choice: rows 4, 7, 240."
    assert said in str(pz.load(tmp_path / "fit.json"))
    fits, each = pz.fit_many(DECAY, file, by="run", **options), pz.fit_many(DECAY, by_hand, by="run")
    assert (fits.keys, fits.status, fits.findings) == (each.keys, each.status, each.findings)
    assert_allclose(fits.params["k"], each.params["k"], rtol=1e-7)
    assert said in str(fits)
    ranked = pz.discover(table, x="x", y="y", models=["line"], **options)
    same(ranked[0], pz.fit("line", by_hand, x="x", y="y"))


def test_a_column_that_is_held_to_one_text_is_no_predictor(table):
    three = table.select("site", "x", "y")
    for model in ("y ~ .", "line"):
        same(pz.fit(model, three, where='site == "b"'), pz.fit(model, three.filter(site="b").drop("site")))


def test_x_and_y_stand_for_the_columns_of_a_named_model(table):
    renamed = table.select(pl.col("x").alias("shift (1/cm)"), pl.col("y").alias("counts"))
    same(
        pz.fit("line", renamed, where="1 < x < 4 & y > 0.5"), pz.fit("y = a + b*x", table, where="1 < x < 4 & y > 0.5")
    )
    with pytest.raises(pz.FormulaError, match="no column 'x'"):
        pz.fit("counts ~ .", renamed, where="x > 1")


def test_a_cluster_knows_its_row_numbers(table):
    frame = pytest.importorskip("dask.dataframe").from_pandas(table.to_pandas(), npartitions=7)
    options = {"where": 'site != "b"', "exclude": [3, 79, 200, 239]}
    same(pz.fit("y ~ x", frame, **options), pz.fit("y ~ x", table, **options))


def test_a_grid_of_curves_takes_a_condition_and_numbers_its_points(table):
    x, y = table["x"].to_numpy()[:20], table["y"].to_numpy().reshape(12, 20)
    fits = pz.fit_many(DECAY, {"x": x, "y": y}, where="y < 4.5", exclude=[3])
    for k in (0, 11):
        kept = (y[k] < 4.5) & (np.arange(20) != 2)
        same(fits[k], pz.fit(DECAY, {"x": x[kept], "y": y[k, kept]}))
        assert fits[k].to_dict()["excluded"]["count"] == (~kept).sum()


def test_lags_see_every_row(table, file):
    by_hand = table.with_columns(v=pl.col("u").shift(2))[2:].filter(pl.col("x") > 1)
    expected = pz.fit("y = a + b*v", by_hand)
    for stream in (False, True):
        same(pz.fit("y = a + b*lag(u, 2)", file, where="x > 1", stream=stream), expected)
    fits = pz.fit_many("y = a + b*lag(u, 2)", table, by="run", where="x > 1")
    same(fits[0], pz.fit("y = a + b*v", by_hand.filter(run=0)))


def test_a_convolution_sees_every_row():
    t = np.arange(80.0)
    irf = np.exp(-((t - 8) ** 2) / 8)
    y = np.convolve(irf / irf.sum(), 5 * np.exp(-t / 12))[:80] + np.random.default_rng(1).normal(0, 0.01, 80)
    model, data = "y = convolve(irf, a*exp(-t/tau))", {"t": t, "irf": irf, "y": y}
    fit = pz.fit(model, data, where="t > 20", exclude=[40])
    assert fit.params == pytest.approx(pz.fit(model, data | {"y": np.where((t > 20) & (t != 39), y, np.nan)}).params)
    assert fit.params == pytest.approx({"a": 5, "tau": 12}, rel=0.02)


def test_where_picks_one_experiment_of_a_rate_equation():
    t, dose = np.r_[np.arange(10.0), np.arange(10.0) + 0.5], np.repeat([1.0, 3.0], 10)
    data = pl.DataFrame({"t": t, "feed": dose, "A": dose * 2 * (1 - np.exp(-t / 2)), "site": ["a"] * 10 + ["b"] * 10})
    fit = pz.fit("dA/dt = feed - k*A; A(0) = 0", data, where='site == "a"')
    assert fit.params["k"] == pytest.approx(0.5, rel=1e-6)
    both = pl.concat([data.with_columns(pl.col("feed", "A") * k, run=k) for k in (1, 2)])
    for route in (pz.fit, pz.fit_many):
        found = route("dA/dt = feed - k*A; A(0) = 0", both, where='site == "a"', by="run")
        assert_allclose(np.ravel(list(found.params.values())), 0.5, rtol=1e-6)


def test_the_input_of_a_flagged_row_still_acts():
    t, feed = np.arange(12.0), np.array([1.0, 1, 1, 5, 0, 0, 0, 2, 2, 0, 0, 0])
    level = np.zeros(12)
    for k in range(11):
        level[k + 1] = 2 * feed[k] + (level[k] - 2 * feed[k]) * np.exp(-0.5)
    data = {"t": t, "feed": feed, "A": level + 9 * (t == 3), "flag": np.where(t == 3, "bad", "ok")}
    for options in ({"where": 'flag == "ok"'}, {"exclude": [4]}):
        assert pz.fit("dA/dt = feed - k*A; A(0) = 0", data, **options).params["k"] == pytest.approx(0.5, rel=1e-6)


def test_a_replicate_is_judged_by_its_own_value():
    data = {"x": [1.0, 2, 3, 4, 5], "A": [1.1, 2, 90, 4.2, 5], "B": [0.9, 2.1, 3, 3.9, 5.2]}
    fit = pz.fit("y = a*x", data, y=["A", "B"], where="y < 50", exclude=[1])
    same(fit, pz.fit("y = a*x", {"x": [2.0, 4, 5, 2, 3, 4, 5], "y": [2, 4.2, 5, 2.1, 3, 3.9, 5.2]}))
    assert fit.diagnostics()["row"].to_list() == [2, 4, 5, 2, 3, 4, 5]


def test_a_row_that_is_left_out_may_hold_anything(tmp_path):
    data = {"x": [1, 2, 3, 4, 5.0], "y": [1.1, np.inf, 2.9, 4, 5.2], "s": [1, 1, 0, 1, 1], "q": [1, 1, 1, 1, None]}
    assert pz.fit("y = a*x", data, sigma="s", exclude=[2, 3]).nobs == 3
    assert pz.fit("y = a*x", data, where="q != 0", exclude=[2]).nobs == 3  # A gap passes no comparison.
    assert pz.fit("y = a*x", data, where="q != 0 | x > 4", exclude=[2]).nobs == 4
    assert pz.fit("y = a*x", data, where=np.isfinite(data["y"])).nobs == 4


def test_a_reading_that_is_left_out_may_be_a_word(tmp_path):
    rows = [f"{k % 2};{k};{'OVER' if k == 7 else f'{2 * k},{k % 3}'}" for k in range(1, 13)]
    (path := tmp_path / "plate.csv").write_text("\n".join(["g;x;y", *rows]))
    expected = pz.fit("y ~ x", path, missing=["OVER"])
    assert pz.fit("y ~ x", path, exclude=[7]).params == pytest.approx(expected.params)
    assert pz.fit("y ~ x", path, where="x != 7").params == pytest.approx(expected.params)
    assert pz.fit_many("y ~ x", path, by="g", exclude=[7]).keys == [1, 0]
    for fit in (pz.fit, pz.fit_many):
        with pytest.raises(pz.DataError, match="OVER"):
            fit("y ~ x", path, by="g", exclude=[6])


def test_dates_compare_with_text():
    days = [dt.date(2024, 2, 25) + dt.timedelta(k) for k in range(12)]
    data = pl.DataFrame({"day": days, "x": np.arange(12.0), "y": np.arange(12.0) ** 1.1})
    assert pz.fit("y ~ x", data, where='"2024-02-28" <= day < "2024-03-04"').nobs == 5
    assert pz.fit("y ~ day", data, where='day > "2024-03-01"').nobs == 6


@pytest.mark.parametrize(
    "model", ['y = a + b*(site == "a") + c*x', 'y ~ I(site == "a") + x', 's = "a" == site; y = a + b*s + c*x']
)
def test_text_compares_in_a_model(table, file, model, tmp_path):
    expected = pz.fit("y = a + b*s + c*x", table.with_columns(s=pl.col("site") == "a"))
    for stream in (False, True):
        same(fit := pz.fit(model, file, stream=stream), expected)
    assert set(fit.predictors) == {"site", "x"}
    fit.save(tmp_path / "fit.json")
    new = {"site": ["a", "elsewhere", None], "x": 1.0}
    assert_allclose(pz.load(tmp_path / "fit.json").predict(new), expected.predict({"s": [1, 0, np.nan], "x": 1.0}))
    assert "<math" in fit.report() or "~" in model


def test_text_compares_online_and_beside_a_category(table):
    model = 'y = a + b*(site != "a")*x'
    online = pz.Online(model).update(table[:200])
    for row in table[200:].to_dicts():
        online.update(row)
    assert online.result().params == pytest.approx(pz.fit(model, table).params)
    both = pz.fit('y ~ site + I(site == "a"):x', table)
    assert both.rss == pytest.approx(pz.fit("y ~ site + s:x", table.with_columns(s=1.0 * (pl.col("site") == "a"))).rss)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"exclude": [0]}, "first row is 1"),
        ({"exclude": [241]}, "has 240 rows"),
        ({"exclude": [True, False]}, "use `where`"),
        ({"exclude": [1.5]}, "List row numbers"),
        ({"where": "x"}, "true or false"),
        ({"where": "x > 99"}, "all 240 are left out"),
        ({"where": 'site == "c"'}, "are '007', 'a', 'b'"),
        ({"where": 'site != "A"'}, "Case counts"),
        ({"where": "site == a"}, 'write "a"'),
        ({"where": 'site = "a"'}, "Compare with =="),
        ({"where": "x > 1 and x < 2"}, "with &"),
        ({"where": 'site < "b"'}, "no order"),
        ({"where": 'x == "b"'}, "holds numbers"),
        ({"where": 'x + "b" > 1'}, "only be compared"),
        ({"where": '"site"'}, "only be compared"),
        ({"where": 'site == "a'}, "never closed"),
        ({"where": [True, False]}, "differ in length"),
    ],
)
def test_bad_choices_are_explained(table, options, words):
    with pytest.raises(pz.PiazziError, match=words):
        pz.fit(DECAY, table, **options)


def test_the_command_line_chooses_rows(file, capsys):
    assert main(["fit", file, DECAY, "--where", 'site == "a"', "--exclude", "4,10-12", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["nobs"] == 76
    assert found["excluded"] == {"where": 'site == "a"', "exclude": [4, 10, 11, 12], "count": 164}


@pytest.mark.parametrize(
    ("option", "guess"), [("lasso", ""), ("alpha", ""), ("p0", ""), ("wieghts", "weights"), ("bound", "bounds")]
)
def test_only_a_likely_slip_is_guessed_at(table, option, guess):
    with pytest.raises(pz.FormulaError) as caught:
        pz.fit(DECAY, table, **{option: 1})
    assert (f"Did you mean {guess}" in str(caught.value)) == bool(guess)


@pytest.mark.parametrize(
    ("function", "guess"), [("floor", ""), ("sinc2", ""), ("step", ""), ("sqr", "sqrt"), ("epx", "exp")]
)
def test_only_a_likely_function_is_guessed_at(table, function, guess):
    with pytest.raises(pz.FormulaError) as caught:
        pz.fit(f"y = a*{function}(x)", table)
    assert (f"Did you mean {guess}" in str(caught.value)) == bool(guess)


@pytest.mark.parametrize(
    ("cells", "where", "reading"),
    [
        (["10.000", "1.000", "2.000"], "g < 5000", {}),
        (["0,125", "1,250", "2,500"], "g > 1", {}),
        (["0,5 mM", "2,5 mM", "10 mM"], "g > 1", {}),
        (["5%", "50%", "70%"], "g > 0.1", {}),
        (["001", "007", "7"], "g > 1", {}),
        (["01/02/2024", "02/03/2024", "03/04/2024"], 'g > "2024-02-15"', {"day_first": True}),
        (["23:00:00", "00:30:00", "02:00:00"], 'g > "23:30:00"', {}),
    ],
)
def test_where_reads_labels_as_the_file_spells_values(cells, where, reading, tmp_path):
    text = pl.DataFrame({"g": np.repeat(cells, 4), "x": [1.5, 2, 3, 4] * 3, "y": np.arange(12.0) ** 2})
    text.write_csv(file := tmp_path / "groups.csv", separator=";", decimal_comma=True)
    kept, comma = text[4:], reading | {"decimal": ","}
    for data, options in [
        (file, reading),
        (text, comma),
        (text.cast({"g": pl.Categorical}), comma),
        (text.lazy(), comma),
    ]:
        options = options | {"where": where}
        fit = pz.fit("y = a*x", data, by="g", **options)
        assert fit.params == pytest.approx(pz.fit("y = a*x", kept, by="g").params)
        assert set(fit.params) == {f"a[{cell}]" for cell in cells[1:]}
        assert list(pz.fit_many("y = a*x", data, by="g", **options).params["a"]) == pytest.approx(
            [fit.params[f"a[{cell}]"] for cell in cells[1:]]
        )
        for stream in (None, True) if data is file or isinstance(data, pl.LazyFrame) else (None,):
            same(pz.fit("y ~ x + C(g)", data, stream=stream, **options), pz.fit("y ~ x + C(g)", kept))
            same(
                pz.fit("y ~ x - 1", data, cluster="g", stream=stream, **options), pz.fit("y ~ x - 1", kept, cluster="g")
            )


def test_a_stored_number_is_not_read_again_from_its_label(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [("g", "x", "y"), *((g, x, g * x + x % 2) for g in (1.125, 2.125) for x in (1, 2, 3))]:
        book.active.append(row)
    book.save(file := tmp_path / "groups.xlsx")
    assert list(pz.fit("y = a*x", file, by="g", where="g > 2", decimal=",").params) == ["a[2.125]"]


def test_a_model_compares_its_labels_with_a_date(tmp_path):
    cells, x = np.repeat(["01/02/2024", "02/03/2024", "03/04/2024"], 3), np.tile([1.0, 2, 4], 3)
    y = x * (np.arange(9) > 2) + np.arange(9) // 3
    pl.DataFrame({"g": cells, "x": x, "y": y, "end": "31/12/2024"}).write_csv(file := tmp_path / "days.csv")
    model = 'y ~ C(g) + x:I(g > "2024-02-15")'
    for fit in (pz.fit(model, file), pz.fit(model, file, stream=True), pz.Online(model).update(file).result()):
        assert list(fit.params.values()) == pytest.approx([0, 1, 2, 1], abs=1e-9)
        assert fit.predict(file) == pytest.approx(y, abs=1e-9)


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Readings from 21:00 to 03:30: their hours, their table and its file."""
    monkeypatch.setattr("piazzi.data.batching.BATCH_ROWS", 4)
    hours = np.arange(21, 28, 0.5)
    cells = [f"{int(hour % 24):02}:{int(hour % 1 * 60):02}:00" for hour in hours]
    text = pl.DataFrame({"t": cells, "y": np.sin(hours), "k": 1})
    text.write_csv(tmp_path / "night.csv")
    return hours, text, tmp_path / "night.csv"


@pytest.mark.parametrize(
    ("time", "hour"), [("22:00:00", 22), ("01:00:00", 25), ("1:00:00", 25), ("25:00:00", 25), ("20:00:00", 20)]
)
@pytest.mark.parametrize("model", ["y ~ t", "y ~ 1"])
def test_a_time_is_compared_on_the_nearest_turn_of_the_clock(night, time, hour, model):
    hours, text, file = night
    expected = pz.fit(model, {"t": 3600 * hours, "y": text["y"]}, where=hours > hour)
    for data, stream in [(file, None), (file, True), (text, None), (text.lazy(), None), (text.lazy(), True)]:
        same(pz.fit(model, data, where=f't > "{time}"', stream=stream), expected)
    for count in (1, 2, 3, 5):
        parts = pytest.importorskip("dask.dataframe").from_pandas(text.to_pandas(), npartitions=count)
        same(pz.fit(model, parts, where=f't > "{time}"'), expected)
    for data in (file, text):
        same(pz.fit_many(model, data, by="k", where=f't > "{time}"').group(1), expected)


def test_a_model_keeps_the_turn_of_its_comparison(night, tmp_path):
    hours, text, file = night
    model, means = 'y = a + b*(t >= "01:00:00")', [np.sin(hours[:8]).mean(), np.sin(hours[8:]).mean()]
    for data, stream in [(file, None), (file, True), (text, None), (text.lazy(), True)]:
        pz.fit(model, data, stream=stream).save(tmp_path / "saved.piazzi")
        assert pz.load(tmp_path / "saved.piazzi").predict({"t": ["23:00:00"]}) == pytest.approx(means[0])
        assert pz.load(tmp_path / "saved.piazzi").predict({"t": ["01:00:00"]}) == pytest.approx(means[1])
    with pytest.raises(pz.DataError, match="25:00:00"):
        pz.Online(model).update(text[:4]).update(text[4:])
    online = pz.Online(model.replace("01:", "25:")).update(text[:4]).update(text[4:8]).update(text[8:]).result()
    assert online.predict({"t": ["23:00:00", "02:00:00"]}) == pytest.approx(means)


@pytest.mark.parametrize("model", ["y = a*sin(t/3600 + b)", "y ~ t + lag(t, 2):t"])
def test_a_clock_in_text_runs_on_alike_in_every_pass(night, model):
    hours, text, _ = night
    expected = pz.fit(model, {"t": 3600 * hours, "y": text["y"]})
    parts = [pytest.importorskip("dask.dataframe").from_pandas(text.to_pandas(), npartitions=k) for k in (2, 3, 4, 5)]
    for data in (text.lazy(), *parts):
        assert pz.fit(model, data, stream=True).fitted == pytest.approx(expected.fitted, abs=1e-6)


def test_a_label_in_quotes_is_not_taken_for_another_number(tmp_path):
    (file := tmp_path / "doses.csv").write_text("g;x;y\n1;1;1,5\n1;2;3\n1.000;1;4\n1.000;2;8,5\n")
    for model in ("y = a*x", "y = a*x*g"):
        assert pz.fit(model, file, by="g", where='g != "1.000"').params == pytest.approx({"a[1]": 1.5})
    with pytest.raises(pz.DataError, match="thousands"):
        pz.fit("y = a*x*g", file, where='g != "1.000"', stream=True)


@pytest.mark.parametrize("where", ["k <= 0.2", "k != 0.2", "0.2 == k", "k > -0.1", "(k > 0.2) | (k < 0)"])
def test_a_float32_column_is_compared_as_pandas_does(table, tmp_path, monkeypatch, where):
    monkeypatch.setattr(batching, "BATCH_ROWS", 50)
    table = table.with_columns(k=np.tile(np.float32([-0.1, 0.2, 0.3]), 80))
    table.write_parquet(path := tmp_path / "k.parquet")
    frame = table.to_pandas()
    expected = np.polyfit(*frame.query(where)[["x", "y"]].to_numpy().T, 1)[0]
    fits = [pz.fit("y ~ x", data, where=where) for data in (frame, table, table.to_arrow(), path)]
    fits += [pz.fit("y ~ x", data, where=where, stream=True, cluster="site") for data in (path, table.lazy())]
    assert_allclose([fit.params["x"] for fit in fits], expected)
    assert_allclose(pz.fit_many("y ~ x", frame.assign(all=1), by="all", where=where).params["x"], expected)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"stream": True}])
def test_a_long_id_is_compared_exactly_or_refused(table, tmp_path, options):
    table = table.with_columns(id=pl.col("run") + 20240101120000000, parent=20240101120000004)
    table.write_csv(path := tmp_path / "ids.csv")
    for data in (table.lazy(), path):
        for sign in ("!=", "==", "<="):
            with pytest.raises(pz.DataError, match='in quotes, as in id != "20240101120000004"'):
                pz.fit("y ~ x", data, where=f"id {sign} 20240101120000004", **options)
        assert pz.fit("y ~ x", data, where='id != "20240101120000004"', **options).nobs == 220
        assert pz.fit("y ~ x", data, where="id > 20240101110000000", **options).nobs == 240
    with pytest.raises(pz.DataError, match="array of booleans"):
        pz.fit("y ~ x", table.lazy(), where="id != parent", **options)

import datetime as dt
import json
import math
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from support import finding

import piazzi as pz

LINE = "y = a + b*x"
X, Y = [1, 2, 3, 4], [6, 5, 7, 10]
ANSWER = approx({"a": 3.5, "b": 1.4})


@pytest.mark.parametrize(
    "table",
    [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch, lambda d: pd.DataFrame(d).to_records()],
)
def test_every_kind_of_table(table):
    assert pz.fit(LINE, table({"x": X, "y": Y, "unused": ["a", "1", None, "c"]})).params == ANSWER


@pytest.mark.parametrize(
    "x",
    [
        tuple(X),
        range(1, 5),
        np.array(X, dtype=np.float32),
        np.array(X, dtype=np.uint8),
        np.array(X, dtype=">f8"),
        np.array(X, dtype=object),
        np.array(X)[:, None],
        np.array([4.0, 0, 3, 0, 2, 0, 1])[::-2],
        list(map(Decimal, X)),
        list(map(str, X)),
        pd.Series(X, index=[9, 8, 7, 6]),
        pd.Series(X, dtype="Int64"),
        pd.Series(X, dtype="double[pyarrow]"),
        pd.Series(X, dtype="category"),
        pd.DataFrame({"x": X}),
        pl.Series(X),
        pa.chunked_array([X[:1], X[1:]]),
    ],
    ids=lambda x: f"{type(x).__name__}-{getattr(x, 'dtype', '')}",
)
def test_every_kind_of_column(x):
    assert pz.fit(LINE, {"x": x, "y": Y}).params == ANSWER


@pytest.mark.parametrize(
    "y",
    [
        [None, *Y],
        [math.nan, *Y],
        [pd.NA, *Y],
        np.ma.masked_equal([-99, *Y], -99),
        pd.Series([None, *Y], dtype="Int64"),
        pl.Series([None, *Y]),
        pa.array([None, *Y]),
    ],
)
def test_missing_values_are_dropped_and_counted(y):
    fit = pz.fit(LINE, {"x": [0, *X], "y": y})
    assert (fit.params, fit.nobs, len(fit.residuals)) == (ANSWER, 4, 4)
    assert finding(fit, "rows_dropped").message.startswith("1 row")


def test_rows_with_no_weight_do_not_count():
    fit = pz.fit(LINE, {"x": [0, 9, *X], "y": [50, 50, *Y]}, weights=[0, None, 1, 1, 1, 1])
    assert (fit.params, fit.dof) == (ANSWER, 2)


def test_dates_count_from_the_earliest_even_if_its_row_is_dropped():
    days = pd.date_range("2024-03-01", periods=5, tz="Asia/Tokyo")
    assert pz.fit(LINE, {"x": days, "y": [None, *Y]}).params == ANSWER
    plain = np.arange("2024-03-02", "2024-03-06", dtype="datetime64[D]")
    assert pz.fit(LINE, {"x": plain, "y": Y}, origin="2024-03-01").params == ANSWER


@pytest.mark.parametrize(
    "x", [[dt.timedelta(seconds=s) for s in X], [dt.time(0, 0, s) for s in X], np.array(X, "m8[s]")]
)
def test_durations_and_clock_times_are_seconds(x):
    assert pz.fit(LINE, {"x": x, "y": Y}).params == ANSWER


@pytest.mark.parametrize(
    ("model", "data", "options", "words"),
    [
        (LINE, {"x": X, "y": Y[:3]}, {}, "differ in length"),
        (LINE, {"x": X, "y": Y}, {"sigma": [1, 2]}, "'sigma' has 2"),
        (LINE, {"x": [], "y": []}, {}, "no rows"),
        (LINE, {"x": X, "y": [None, 1, math.inf, 2]}, {}, "'y' is infinite in row 3"),
        (LINE, {"x": X, "y": Y}, {"sigma": [1, 1, -1, 1]}, "row 3"),
        (LINE, {"x": X, "y": Y}, {"sigma": 0}, "positive"),
        (LINE, {"x": X, "y": Y}, {"weights": "2 - x"}, "row 3"),
        (LINE, {"x": [1, 2, "three", 4], "y": Y}, {}, "three"),
        (LINE, {"x": list("abcd"), "y": Y}, {}, "needs a number"),
        (LINE, {"x": [1j, 2, 3, 4], "y": Y}, {}, "complex"),
        (LINE, {"x": np.ones((4, 2)), "y": Y}, {}, "shape"),
        (LINE, {"x": 3, "y": Y}, {}, "single"),
        (LINE, {"x": X, "x ": X, "y": Y}, {}, "2 columns called"),
        (LINE, [X, Y], {}, "named columns"),
        (LINE, {"x": X, "y": np.array(Y) * 1e200}, {}, "other units"),
        ("log(y - 6) = a + b*x", {"x": X, "y": [None, 7, 5, 9]}, {}, "row 3.*y = 5.*log"),
        ("y = a + b*log(x - 2)", {"x": X, "y": Y}, {}, "row 1.*x = 1"),
        ("y = a + b/(x - 2)", {"x": X, "y": Y}, {}, "row 2.*divides by zero"),
        ("y = a*sqrt(x - 3)^b", {"x": X, "y": Y}, {}, "row 1.*sqrt"),
        ("y = a*sqrt(x - 3)^b", {"x": X, "y": Y}, {"start": {"b": 1}}, "row 1.*sqrt"),
    ],
)
def test_bad_data_is_named(model, data, options, words):
    with pytest.raises(pz.DataError, match=words):
        pz.fit(model, data, **options)


def test_changing_small_arrays_later_changes_nothing():
    x, y, start = np.array(X, float), np.array(Y, float), {"a": 1}
    fit = pz.fit(LINE, {"x": x, "y": y}, start=start)
    assert (list(x), list(y), start) == (X, Y, {"a": 1})
    x[:] = y[:] = 0
    fit.params["a"] = fit.residuals[0] = fit.cov[0, 0] = 99
    assert (fit.params, fit.residuals) == (ANSWER, approx([1.1, -1.3, -0.7, 0.9]))
    with pytest.raises(AttributeError):
        fit.rss = 0


@pytest.mark.parametrize("change", ["last bit", "swap", "swap far", "negate two"])
def test_changing_large_arrays_later_is_noticed(change):
    x, y = np.random.default_rng(0).normal(size=(2, 300_001))
    fit = pz.fit(LINE, {"x": x, "y": y})
    untouched = pickle.loads(pickle.dumps(fit))
    if change == "last bit":
        y[-1] = np.nextafter(y[-1], 9)
    elif change == "negate two":
        y[[0, 8]] *= -1
    else:
        pair = [0, 1] if change == "swap" else [0, 262_144]
        y[pair] = y[pair[::-1]]
    for stale in (fit, pickle.loads(pickle.dumps(fit))):
        with pytest.raises(pz.DataError, match="changed"):
            _ = stale.residuals
        assert str(stale) == str(untouched)
    assert len(untouched.residuals) == len(x)


@pytest.mark.parametrize(
    ("value", "error", "cells"),
    [
        (1.23456, 0.0123, ["1.235", "0.012"]),
        (1.23456, 0.0996, ["1.23", "0.10"]),
        (-0.0004, 0.25, ["0.00", "0.25"]),
        (49187.3, 432.1, ["49190", "430"]),
        (6.02214e23, 3.3e19, ["6.02214e23", "0.00033e23"]),
        (4.693e-8, 2.1e-10, ["4.693e-8", "0.021e-8"]),
    ],
)
def test_the_report_rounds_to_the_uncertainty(value, error, cells):
    assert pz.fit("y = m", {"y": [value]}, sigma=error).summary().estimates[0][1:3] == cells


def test_the_report_cannot_steer_the_terminal():
    assert "\x1b" not in str(pz.fit("y ~ .", {"y": Y, "\x1b[2J": X}))


def test_a_bare_pandas_categorical():
    fit = pz.fit("y ~ g", {"g": pd.Categorical(["a", "b", None, "a", "b"]), "y": [1, 4, 9, 3, 6]})
    assert fit.params == approx({"Intercept": 2, "g[T.b]": 3})


def test_swapped_arguments_and_options_for_files_are_named():
    with pytest.raises(pz.FormulaError, match="comes before"):
        pz.fit({"x": X, "y": Y}, LINE)
    with pytest.raises(pz.DataError, match="`sheet` applies to files"):
        pz.fit(LINE, {"x": X, "y": Y}, sheet="Data")


# Each spelling of a dose, with its value. The files have semicolons and decimal commas.
DOSES = {
    "whole": {"0": 0, "5": 5, "10": 10, "15": 15},
    "comma": {"0,125": 0.125, "2,5": 2.5, "10": 10, "40": 40},
    "unit": {"0 uM": 0, "2,5 uM": 2.5, "10 uM": 10, "40 uM": 40},
    "thousands": {"1": 1, "20": 20, "1.000": 1000, "2.000": 2000},
    "per cent": {"5%": 0.05, "50%": 0.5, "200%": 2, "900%": 9},
}
INHIBITION = "v = Vmax*S/(Km*(1 + I/Ki) + S)"
COMMON = {"by": "I", "shared": ["Vmax", "Km", "Ki"]}


@pytest.fixture(params=DOSES)
def doses(request, tmp_path, monkeypatch):
    """A table of numbers, and the same in other forms, with their reading options."""
    import openpyxl

    monkeypatch.setattr("piazzi.data.batching.BATCH_ROWS", 7)
    spelt = DOSES[request.param]
    s, i = np.tile([1, 2, 5, 10, 20, 50.0], 4), np.repeat([*spelt.values()], 6).astype(float)
    v = np.round(100 * s / (4 * (1 + 3 * i / i.max()) + s) + np.random.default_rng(0).normal(0, 1, 24), 2)
    plain = pd.DataFrame({"I": i, "S": s, "v": v})
    text = plain.assign(I=np.repeat([*spelt], 6))
    text.to_csv(tmp_path / "doses.csv", sep=";", decimal=",", index=False)
    plain.to_parquet(tmp_path / "doses.parquet")
    book = openpyxl.Workbook()
    for row in [list(plain), *plain.to_numpy().tolist()]:
        book.active.append(row)
    book.save(tmp_path / "doses.xlsx")
    comma, coded = {"decimal": ","}, pl.from_pandas(text).cast({"I": pl.Categorical})
    forms = [(tmp_path / "doses.csv", {}), (tmp_path / "doses.xlsx", comma), (tmp_path / "doses.parquet", {})]
    return plain, [*forms, (text, comma), (plain.astype({"I": "category"}), {}), (coded, comma), (coded.lazy(), comma)]


def assert_alike(found, expected):
    assert found.nobs == expected.nobs
    assert list(found.params.values()) == pytest.approx(list(expected.params.values()), rel=1e-6)
    assert list(found.stderr.values()) == pytest.approx(list(expected.stderr.values()), rel=1e-5)


def test_a_group_that_the_formula_computes_with_keeps_its_value(doses, tmp_path):
    from scipy.optimize import curve_fit

    plain, forms = doses
    i, s, v = plain.to_numpy().T
    best = curve_fit(lambda _, top, km, ki: top * s / (km * (1 + i / ki) + s), s, v, [100, 4, i.max() / 3])[0]
    curve = best[0] * s / (best[1] * (1 + i / best[2]) + s)
    for data, reading in forms:
        fit = pz.fit(INHIBITION, data, **COMMON, **reading)
        assert list(fit.params.values()) == pytest.approx(best, rel=1e-5)
        fit.save(tmp_path / "saved.piazzi")
        for new in (plain, tmp_path / "doses.csv"):
            assert pz.load(tmp_path / "saved.piazzi").predict(new) == pytest.approx(curve, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("v = Vmax*S/(Km + S)", {"by": "I", "sigma": "1 + I"}),
        ("v = Vmax*S/(Km + S)", {"by": "I", "weights": "I"}),
        ("v = a + b*S", {"by": "I", "sigma": 1, "x_sigma": "0.1 + I/1000"}),
        ("v = a + b*S + c*S*lag(I, 1)", {"by": "I", "shared": ["b", "c"]}),
        ("du/dS = -k*u/(1 + I); u(0) = top; v = top - u", {"by": "I", "shared": ["top"]}),
        (lambda S, I, a, b: a + b * S * I, {"by": "I", "shared": ["b"], "y": "v"}),  # noqa: E741
        ("v ~ S + S:log(1 + I)", {"by": "I", "shared": ["S", "S:log(1 + I)"]}),
        ("v ~ C(I) + I(S*I)", {}),
        ("v ~ C(I) + I(S*I)", {"cluster": "S"}),
        ("v ~ C(I) + S", {"sigma": "1 + I"}),
        ("v ~ C(I) + S + lag(I, 1)", {}),
        ("v ~ S + lag(I, 1)", {"cluster": "I"}),
        ("v ~ S + offset(I) + C(I)", {}),
    ],
)
def test_a_label_that_is_a_number_too_is_never_its_code(doses, model, options):
    plain, forms = doses
    expected = pz.fit(model, plain, **options)
    for data, reading in forms:
        found = pz.fit(model, data, **options, **reading)
        assert list(found.params) == list(expected.params)
        assert_alike(found, expected)


@pytest.mark.parametrize("model", ["v ~ C(I) + I(S*I)", "v ~ C(I) + S:I"])
def test_a_label_is_a_slope_in_streams_and_online_fits(doses, model):
    import dask.dataframe as dd

    plain, (file, book, parquet, text, *_) = doses
    design = np.column_stack([np.ones(24), np.eye(4).repeat(6, axis=0)[:, 1:], plain["S"] * plain["I"]])
    best = np.linalg.lstsq(design, plain["v"])[0]
    lazy, parts = (pl.from_pandas(text[0]).lazy(), text[1]), (dd.from_pandas(text[0], npartitions=3), text[1])
    fits = [pz.fit(model, data, **reading) for data, reading in (file, book, text)]
    fits += [pz.fit(model, data, stream=True, **reading) for data, reading in (file, parquet, lazy, parts)]
    fits += [pz.Online(model).update(file[0]).result()]
    fits += [pz.Online(model, **text[1]).update(text[0][:15]).update(text[0][15:]).result()]
    for fit in fits:
        assert list(fit.params.values()) == pytest.approx(best, rel=1e-8)


def test_each_curve_of_a_batch_has_the_value_of_its_key(doses):
    plain, forms = doses
    best = [(own.S @ own.v) / (own.S @ own.S) * (1 + i) for i, own in plain.groupby("I")]
    for data, reading in forms:
        fits = pz.fit_many("v = a*S/(1 + I)", data, by="I", **reading)
        assert list(fits.params["a"]) == pytest.approx(best)


def test_the_sigma_of_a_new_reading_is_never_a_code(doses):
    plain, ((file, _), *_) = doses
    found, expected = (pz.fit("v = a + b*S", data, by="I") for data in (file, plain))
    limits = expected.interval(plain, "prediction", sigma=1 + plain["I"].to_numpy())
    assert np.array(found.interval(file, "prediction", sigma="1 + I")) == pytest.approx(np.array(limits))


def test_the_command_line_computes_with_a_group(doses, tmp_path, capsys):
    from piazzi.cli import main

    plain, ((file, _), *_) = doses
    saved, expected = str(tmp_path / "saved.piazzi"), pz.fit(INHIBITION, plain, **COMMON)
    main(["fit", str(file), INHIBITION, "--by=I", *(f"--shared={name}" for name in COMMON["shared"]), "--save", saved])
    assert_alike(pz.load(saved), expected)
    capsys.readouterr()
    main(["invert", saved, str(file), "--x", "S", "--json"])
    top, km, ki = expected.params.values()
    roots = km * (1 + plain["I"] / ki) * plain["v"] / (top - plain["v"])
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(roots.tolist(), rel=1e-5)


@pytest.mark.parametrize(
    ("cells", "values", "names"),
    [
        (["2024-03-01", "2024-03-08", "2024-03-10"], [0, 7, 9], None),
        (["09:00:00", "09:00:30", "10:00:00"], [32400, 32430, 36000], ["9:00:00", "9:00:30", "10:00:00"]),
    ],
)
def test_dates_and_times_are_groups_and_numbers_at_once(cells, values, names, tmp_path, monkeypatch):
    monkeypatch.setattr("piazzi.data.batching.BATCH_ROWS", 5)
    x, t = np.tile([1.0, 2, 3, 4], 3), np.repeat(values, 4)
    y = t % 7 + x * (1 + t) / 10 + np.random.default_rng(0).normal(0, 0.1, 12)
    best = np.linalg.lstsq(np.column_stack([np.eye(3).repeat(4, axis=0), x * t]), y)[0]
    text = pl.DataFrame({"t": np.repeat(cells, 4), "x": x, "y": y})
    text.write_csv(file := tmp_path / "times.csv")
    for data in (text, file, pz.read(file), pz.read(file).to_pandas().astype({"t": "category"})):
        fit = pz.fit("y = a + b*x*t", data, by="t", shared="b")
        assert fit.params == pytest.approx(dict(zip([*(f"a[{n}]" for n in names or cells), "b"], best, strict=True)))
        assert fit.predict(data) == pytest.approx(fit.fitted)
        assert pz.fit("y ~ C(t) + I(x*t)", data).params["I(x*t)"] == pytest.approx(best[-1])
    if not names:
        with pytest.raises(pz.DataError, match="origin"):
            pz.Online("y ~ C(t) + I(x*t)").update(text[8:]).update(text[:8])
    online = pz.Online("y ~ C(t) + I(x*t)").update(text[:8]).update(text[8:]).result()
    assert online.predict(text) == pytest.approx(fit.fitted)
    assert pz.fit("y ~ C(t) + I(x*t)", text.reverse().lazy(), stream=True).predict(text) == pytest.approx(fit.fitted)


@pytest.mark.parametrize("cells", [["a", "b", "c"], ["1", "2", "ctrl"], ["01/02/2024", "02/03/2024", "03/04/2024"]])
def test_labels_that_are_no_numbers_stay_a_category_and_cannot_be_computed_with(cells, tmp_path):
    text = pl.DataFrame({"g": np.repeat(cells, 4), "x": np.tile([1.0, 2, 3, 4], 3), "y": np.arange(12.0) ** 2})
    text.write_csv(file := tmp_path / "words.csv")
    slopes = {f"x:g[{cell}]": 3 + 8 * k for k, cell in enumerate(cells)}
    for data in (text, file, text.cast({"g": pl.Categorical})):
        fits = pz.fit("y ~ C(g) + x:g", data), pz.Online("y ~ C(g) + x:g").update(data).result()
        for fit in (*fits, pz.fit("y ~ C(g) + x:g", file, stream=True)):
            assert {name: fit.params[name] for name in slopes} == pytest.approx(slopes)
        for model, options in [("y = a*x*g", {"by": "g"}), ("y ~ C(g) + I(x*g)", {}), ("y ~ g", {"sigma": "1 + g"})]:
            with pytest.raises(pz.DataError, match="'g'"):
                pz.fit(model, data, **options)
        with pytest.raises(pz.DataError, match="'g'"):
            pz.fit("y = a*x", data, by="g").interval(data, "prediction", sigma="1 + g")


def test_a_dose_that_is_a_word_can_be_left_out_of_its_groups(tmp_path):
    text = pl.DataFrame({"g": np.repeat(["DMSO", "2", "5"], 2), "x": [1.0, 2] * 3, "y": [9.0, 9, 6, 12, 15, 30.1]})
    text.write_csv(file := tmp_path / "doses.csv")
    for data in (text, file):
        options = {"by": "g", "where": 'g != "DMSO"'}
        assert pz.fit("y = a*g*x", data, **options).params == pytest.approx({"a[2]": 3, "a[5]": 3.008})
        assert list(pz.fit_many("y = a*g*x", data, **options).params["a"]) == pytest.approx([3, 3.008])


def test_saved_fits_are_nested_by_their_values_and_not_their_codes(tmp_path):
    i, s = np.repeat([0, 5, 10, 40], 4), np.tile([1, 2, 5, 9], 4)
    pl.DataFrame({"I": i, "S": s, "v": np.sin(i + s)}).write_csv(file := tmp_path / "doses.csv")
    for larger, nested in [("v ~ C(I) + S + I(S*I)", True), ("v ~ poly(S, 3) + I + I(S*I)", False)]:
        for k, model in enumerate(("v ~ C(I) + S", larger)):
            pz.fit(model, file).save(tmp_path / f"{k}.piazzi")
        assert (
            "is a special case of it" in str(pz.compare(*(pz.load(tmp_path / f"{k}.piazzi") for k in (0, 1))))
        ) is nested


def test_durations_are_labels_in_their_own_order():
    hours = np.repeat([2, 10, 25], 2)
    data = {"x": [1, 2] * 3, "y": [2.0, 4, 3, 6, 5, 10], "g": hours.astype("m8[h]")}
    fit = pz.fit("y = a*x", data, by="g")
    assert [*fit.params] == ["a[02:00:00]", "a[10:00:00]", "a[25:00:00]"]
    assert fit.predict({"x": [1.5], "g": data["g"][-1:]}) == pytest.approx([7.5])
    assert pz.fit("y ~ C(g)", data).fitted == pytest.approx([3, 3, 4.5, 4.5, 7.5, 7.5])


def test_a_fit_gives_the_origin_of_its_dates():
    days = np.datetime64("2024-03-05") + np.arange(3)
    assert str(pz.fit("y ~ t", {"t": days, "y": [1, 2, 4]}).origin) == "2024-03-05 00:00:00"
    assert pz.fit("y ~ t", {"t": [0, 1, 2], "y": [1, 2, 4]}).origin is None

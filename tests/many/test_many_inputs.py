"""What `fit_many` takes, what it gives, and how it treats bad curves."""

import datetime as dt
import json
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import piazzi as pz
from piazzi.pipeline.batch import solver

X = np.arange(8.0)
LINE = "y = a + b*x"
WIGGLE = 0.01 * (-1) ** np.arange(8)


def lines(count):
    return np.arange(1.0, count + 1)[:, None] * X + WIGGLE


def long_table(keys):
    return {"g": [key for key in keys for _ in X], "x": np.tile(X, len(keys)), "y": lines(len(keys)).ravel()}


@pytest.mark.parametrize("library", [dict, pl.DataFrame, pd.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize(
    "keys",
    [
        ["A10", "A2", "A1"],
        [3, 1, 2],
        [2**60 + 1, 2**60, 0],
        [0.5, -1.5],
        [True, False],
        [dt.date(2024, 3, d) for d in (2, 1)],
    ],
)
def test_keys_keep_their_values_and_their_order(library, keys):
    fits = pz.fit_many(LINE, library(long_table(keys)), by="g")
    assert fits.keys == keys and list(map(type, fits.keys)) == list(map(type, keys))
    assert fits.params["b"] == pytest.approx(np.arange(1, len(keys) + 1), abs=1e-2)
    assert fits.group(keys[1]).params == fits[1].params


@pytest.mark.parametrize(
    ("written", "keys"), [(["2", "10"], [2, 10]), (["007", "7"], ["007", "7"]), (["1E5", "1E6"], ["1E5", "1E6"])]
)
def test_keys_in_a_file_are_numbers_only_if_nothing_is_lost(tmp_path, written, keys):
    pl.DataFrame(long_table(written)).write_csv(tmp_path / "plate.csv")
    assert pz.fit_many(LINE, tmp_path / "plate.csv", by="g").keys == keys


def test_several_columns_make_tuples_and_rows_without_a_key_are_counted():
    data = long_table(["a", "a", "b", None]) | {"h": np.repeat([1, 2, 1, 1], 8)}
    fits = pz.fit_many(LINE, data, by=["g", "h"])
    assert fits.keys == [("a", 1), ("a", 2), ("b", 1)]
    assert fits.table().columns[:4] == ["g", "h", "a", "a_stderr"]
    assert fits.findings[-1].code == "rows_dropped" and "8 rows" in fits.findings[-1].message


@pytest.mark.parametrize("grouped", [False, True])
def test_a_bad_curve_keeps_its_place_and_stops_nothing(grouped):
    y, sigma = lines(20), np.ones((20, 8))
    y[2], y[4, 1:], y[6, 3], sigma[8, 5], y[10, [0, 7]] = np.nan, np.nan, np.inf, 0, np.nan
    data = {"x": X, "y": y, "e": sigma}
    if grouped:
        data = {"g": np.arange(20).repeat(8), "x": np.tile(X, 20), "y": y.ravel(), "e": sigma.ravel()}
    fits = pz.fit_many(LINE, data, by="g" if grouped else None, sigma="e")
    assert np.flatnonzero(~fits.ok).tolist() == [2, 4, 6, 8] == list(fits.errors)
    assert np.isnan([fits.params["b"][2], fits.stderr["b"][4], fits.rss[6]]).all()
    assert "no rows" in fits.errors[2] and "Too few rows" in fits.errors[4]
    assert f"infinite in row {52 if grouped else 4}" in fits.errors[6] and "sigma is 0" in fits.errors[8]
    with pytest.raises(pz.DataError, match="infinite"):
        fits[6]
    single = pz.fit(LINE, {"x": X, "y": y[10]}, sigma=1)
    assert fits.params["b"][10] == pytest.approx(single.params["b"], rel=1e-13)
    assert fits[10].findings == single.findings
    assert [fit is not None for fit in fits] == fits.ok.tolist()


def test_curves_with_no_optimum_or_no_unique_one_are_not_ok():
    y = 5 * np.exp(-X / np.linspace(1, 3, 20)[:, None]) + WIGGLE
    y[3], y[5] = 2.0, X
    fits = pz.fit_many("y = a*exp(-x/t) + c", {"x": X, "y": y})
    assert np.flatnonzero(~fits.ok).tolist() == [3, 5]
    assert (fits.status[3], fits.status[5]) == ("unidentifiable", "failed")


def test_separation_and_impossible_counts_fail_only_their_curves():
    y = np.tile([0, 1, 0, 0, 1, 1, 0, 1.0], (12, 1))
    y[4], y[7, 0] = X > 3, 2
    fits = pz.fit_many("y ~ x", {"x": X, "y": y}, family="binomial")
    assert list(fits.errors) == [4, 7] and "from 0 to 1" in fits.errors[7]


def test_start_and_fixed_may_differ_from_curve_to_curve():
    widths, signs = np.linspace(1, 2, 12), np.tile([1, -1], 6)
    y = np.exp(-(((X - 3) / widths[:, None]) ** 2)) + widths[:, None]
    fits = pz.fit_many("y = exp(-((x - 3)/w)^2) + c", {"x": X, "y": y}, start={"w": signs}, fixed={"c": widths})
    assert fits.params["w"] == pytest.approx(signs * widths) and not fits.stderr["c"].any()
    assert fits[3].params["c"] == widths[3]


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        np.ma.masked_invalid,
        lambda y: y.astype(np.uint16),
    ],
)
def test_a_response_may_be_any_two_dimensional_table(form):
    y = np.arange(1.0, 13)[:, None] * X
    assert pz.fit_many(LINE, {"x": X, "y": form(y)}).params["b"] == pytest.approx(np.arange(1, 13))


def test_predictors_may_differ_from_curve_to_curve():
    x, gain = X + np.arange(12)[:, None], np.arange(1.0, 13)[:, None]
    fits = pz.fit_many("y = a + b*gain*x", {"x": x, "gain": gain, "y": 1 + 2 * gain * x})
    assert fits.params["a"] == pytest.approx(1) and fits.params["b"] == pytest.approx(2)


def test_catalogue_models_and_functions():
    data = long_table(list("abcdefghij"))
    data["y"] = data["y"] + 1

    def untraced(x, a, b):
        return np.array([math.fsum([a, b * value]) for value in x])

    for model in ("linear", lambda x, a, b: a + b * x, untraced):
        assert pz.fit_many(model, data, by="g", x="x", y="y").rss == pytest.approx(pz.fit_many(LINE, data, by="g").rss)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"x": X, "y": X}, {}, "`by` is not given"),
        ({"x": X, "y": lines(3).T}, {}, "transpose"),
        ({"x": X, "y": np.ones((2, 2, 8))}, {}, "2-D response"),
        ({"x": X, "y": [[1, 2], [3]]}, {}, "differ in length"),
        ({"x": X, "y": np.ones((0, 8))}, {}, "nothing to fit"),
        ({"x": [], "y": [], "g": []}, {"by": "g"}, "no rows"),
        ({"x": X, "y": X, "g": [None] * 8}, {"by": "g"}, "no groups"),
        ({"x": X, "y": X, "g": [1, 2]}, {"by": "g"}, "differ in length"),
        ({"x": X, "y": X, "g": np.ones((8, 2))}, {"by": "g"}, "one value per row"),
        (long_table("ab"), {"by": "group"}, "no column 'group'"),
        (long_table("ab"), {"by": "g", "shared": ["a"]}, "pz.fit"),
        (long_table("ab"), {"by": "g", "start": {"a": [1, 2, 3]}}, "2 curves"),
        (long_table("ab"), {"by": "g", "fixed": {"a": [1, np.nan]}}, "finite"),
        (long_table("abcdefghijk"), {"by": "g", "family": "poison"}, "poisson"),
        (long_table("abcdefghijk"), {"by": "g", "family": "poisson", "dispersion": -1}, "dispersion"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, words):
    with pytest.raises(pz.PiazziError, match=words):
        pz.fit_many(LINE, data, **options)


def test_the_result_is_a_value():
    y = lines(12)
    fits = pz.fit_many(LINE, {"x": X, "y": y})
    before = fits[5].params
    y[:], fits.params["b"][:] = 0, 0
    copy = pickle.loads(pickle.dumps(fits))
    assert copy[5].params == fits[-7].params == before and copy.table().equals(fits.table())
    with pytest.raises(AttributeError):
        fits.rss = 0
    with pytest.raises(IndexError):
        fits[12]


def test_reports_are_strict_and_keep_text_as_text():
    data = long_table(["\x1b[31mred", "ok"])
    data["y"][8:] = np.nan
    fits = pz.fit_many("y = rss + b*x", data, by="g")
    plain = json.loads(json.dumps(fits.to_dict(), allow_nan=False))
    assert plain["ok"] == [True, False] and plain["params"]["b"][1] is None and "no rows" in plain["errors"][1]
    assert {"rss", "rss_stderr", "rss_"} <= set(fits.table().columns)
    assert "\x1b" not in repr(fits) and "1 of 2 curves could not be fitted" in repr(fits)


def test_an_interrupt_leaves_the_remaining_jobs_undone(monkeypatch):
    calls = []

    def interrupted(*arguments):
        calls.append(1)
        raise KeyboardInterrupt

    monkeypatch.setattr(solver, "_ROWS_PER_JOB", 100)
    monkeypatch.setattr(solver, "simd_minimise", interrupted)
    monkeypatch.setenv("PIAZZI_THREADS", "2")
    with pytest.raises(KeyboardInterrupt):
        pz.fit_many(LINE, {"x": X, "y": lines(1000)})
    assert len(calls) <= 2


@pytest.mark.parametrize("grouped", [False, True])
def test_a_later_change_to_large_data_changes_nothing(grouped):
    y = lines(20_000)
    data = {"g": np.arange(len(y)).repeat(8), "x": np.tile(X, len(y)), "y": y.ravel()} if grouped else {"x": X, "y": y}
    fits = pz.fit_many(LINE, data, by="g" if grouped else None)
    copy, slope = pickle.loads(pickle.dumps(fits)), fits.params["b"][-1]
    status = copy.status
    y[:] = X**4
    assert fits[-1].params["b"] == pytest.approx(slope, rel=1e-14) == copy[-1].params["b"]
    assert fits.status == status

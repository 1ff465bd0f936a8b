"""Columns keep their meaning on the way in, by every route."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from support import alternating

import piazzi as pz
from piazzi.data import batching

DAY = np.datetime64("2024-03-01")
DAYS = np.arange(60)


def streamed(model, frame):
    return pz.fit(model, pl.DataFrame(frame).lazy(), stream=True)


def on_dask(model, frame):
    return pz.fit(model, pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=4, sort=False))


def online(model, frame):
    fit = pz.Online(model)
    for start in range(0, len(frame), 7):
        fit.update(frame[start : start + 7])
    return fit.result()


def row_by_row(model, frame):
    fit = pz.Online(model).update(frame[:1])
    for row in frame[1:].to_dict("records"):
        fit.update(row)
    return fit.result()


def merged(model, frame):
    parts = [pz.Online(model).update(part) for part in (frame[:20], frame[20:40], frame[40:])]
    return parts[1].merge(parts[0]).merge(parts[2]).result()


def in_a_batch(model, frame):
    return pz.fit_many(model, frame.assign(curve=1), by="curve")[0]


@pytest.fixture(params=[pz.fit, streamed, on_dask, online, row_by_row, merged, in_a_batch])
def route(request, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_ROWS", 8)
    return request.param


@pytest.mark.parametrize("order", [1, -1])
def test_all_dates_have_one_origin(route, order):
    stay = 12 + DAYS * 7 % 5
    cost = 101 + 100 * stay + alternating(60)
    frame = pd.DataFrame({"admitted": DAY + DAYS, "discharged": DAY + DAYS + stay, "cost": cost})[::order]
    fit = route("cost = fee + daily*(discharged - admitted)", frame)
    assert [fit.params["daily"], fit.params["fee"]] == approx(np.polyfit(stay, cost, 1))
    assert fit.predict({"admitted": DAY + 3, "discharged": DAY + 16}) == approx(1401, abs=1)


@pytest.mark.parametrize("order", [DAYS[::-1], np.random.default_rng(0).permutation(60)])
def test_day_0_is_the_earliest_date_wherever_it_stands(route, order):
    y = 3 + 0.1 * DAYS + 0.01 * DAYS**2 + alternating(60)
    fit = route("y ~ poly(day, 2)", pd.DataFrame({"day": DAY + DAYS, "y": np.where(DAYS, y, np.nan)}).iloc[order])
    expected, covariance = np.polyfit(DAYS[1:], y[1:], 2, cov=True)
    assert list(fit.params.values()) == approx(expected[::-1])
    assert list(fit.stderr.values()) == approx(np.sqrt(covariance.diagonal())[::-1])
    assert fit.predict(DAY + 1) == approx(np.polyval(expected, 1))
    assert "days since 2024-03-01" in str(fit)


def test_a_seasonal_model_follows_day_0_or_refuses(monkeypatch):
    monkeypatch.setattr(batching, "BATCH_ROWS", 8)
    model, frame = "y = a + b*sin(day/9)", pd.DataFrame({"day": DAY + DAYS, "y": 1 + 2 * np.sin(DAYS / 9)})[::-1]
    assert streamed(model, frame).params == approx({"a": 1, "b": 2})
    with pytest.raises(pz.DataError, match="`origin`"):
        online(model, frame)
    assert pz.Online(model, origin=DAY).update(frame[:9]).update(frame[9:]).result().params == approx({"a": 1, "b": 2})


@pytest.mark.parametrize(("start", "unit"), [(DAY, 86_400), (np.timedelta64(0, "ns"), 1)])
def test_nanoseconds_are_kept(route, start, unit):
    t = start + DAYS * np.timedelta64(300, "ns")
    fit = route("y ~ t", pd.DataFrame({"t": t, "y": 2.0 + DAYS}))
    assert fit.params == approx({"Intercept": 2, "t": unit / 300e-9}, rel=1e-9)
    for new in (
        t[1:3],
        list(pd.Series(t[1:3])),
        pl.Series(t[1:3]),
        pd.Series(pa.array(t[1:3]), dtype=pd.ArrowDtype(pa.array(t).type)),
    ):
        assert fit.predict(new) == approx([3, 4])


def test_large_ids_are_kept_apart(route):
    fit = route("y ~ C(id)", pd.DataFrame({"id": 2**53 + DAYS % 3, "y": 5.0 * (DAYS % 3) + alternating(60)}))
    assert list(fit.params.values()) == approx([0, 5, 10], abs=1e-9)
    assert fit.predict({"id": [2**53 + 1]}) == approx([5])


@pytest.mark.parametrize("kind", [list, np.ma.array, pl.Series, pa.array, pd.Categorical, pd.array])
def test_large_ids_are_groups_of_their_own(kind):
    data = {"id": kind([2**62, 2**62 + 1] * 2), "x": [1, 1, 2, 2], "y": [1, 3, 2, 6]}
    assert pz.fit("y = b*x", data, by="id").params == approx({f"b[{2**62}]": 1, f"b[{2**62 + 1}]": 3})
    assert pz.fit_many("y = b*x", data, by="id").keys == [2**62, 2**62 + 1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("spellings", [("10", "9", "-2"), ("10.0", "9.0", "-2.0"), ("10,0", "9,0", "-2,0")])
def test_a_file_s_numbers_are_levels_in_the_order_of_their_values(tmp_path, spellings, stream):
    k = np.repeat([10, 9, -2], 20)
    y = k**2 + alternating(60)
    pl.DataFrame({"k": np.repeat(spellings, 20), "y": y}).write_csv(path := tmp_path / "data.csv", separator=";")
    fit, same = pz.fit("y ~ C(k)", path, stream=stream), pz.fit("y ~ C(k)", {"k": k, "y": y})
    assert fit.levels["k"] == spellings[::-1]
    assert list(fit.params.values()) == approx(list(same.params.values())) == [4, 77, 96]
    assert fit.predict([9, -2, 10]) == approx([81, 4, 100])
    with pytest.raises(pz.DataError, match="'3' in row 1, a level that the fit has not seen"):
        fit.predict([3])


def test_numerals_are_in_order_once_the_only_word_is_dropped(route):
    k = np.array(["10", "9", "none"] * 20)
    fit = route("y ~ C(k)", pd.DataFrame({"k": k, "y": np.tile([5.0, 2.0, np.nan], 20) + alternating(60)}))
    assert fit.params == approx({"Intercept": 2, "C(k)[T.10]": 3})


@pytest.mark.parametrize("words", [("False", "True"), ("FALSE", "TRUE"), ("false", "true")])
def test_a_file_s_truth_values_are_predicted_from_booleans(tmp_path, words):
    table = pl.DataFrame({"treated": np.repeat(words, 30), "y": np.repeat([2.0, 5.0], 30) + alternating(60)})
    table.write_csv(path := tmp_path / "data.csv")
    fit = pz.fit("y ~ C(treated)", path)
    for given in ([True, False], np.array([True, False]), pl.Series([True, False]), words[::-1]):
        assert fit.predict({"treated": given}) == approx([5, 2])
    assert fit.predict({"treated": True}) == approx([5])
    assert list(pz.fit("y ~ C(treated) - 1", path, where="treated == 1").params.values()) == approx([5])


def test_a_categorical_of_numbers_is_a_category(route):
    if route is streamed:
        pytest.skip("Polars has no categories of numbers")
    k = np.array([2, 10, 3])[DAYS % 3]
    fit = route("y ~ k", pd.DataFrame({"k": pd.Categorical(k), "y": 1.0 * k**2 + alternating(60)}))
    assert fit.params == approx({"Intercept": 4, "k[T.3]": 5, "k[T.10]": 96})
    assert fit.predict([10]) == approx([100])


@pytest.mark.parametrize(
    "k",
    [pd.Categorical([1, 2, 3] * 2), pd.Categorical(list("123123")), pl.Series(list("123123"), dtype=pl.Categorical),
     pa.array([1, 2, 3] * 2).dictionary_encode()],
)  # fmt: skip
def test_a_categorical_is_numbers_where_the_model_computes_with_it(k):
    data = {"k": k, "y": [1, 4, 9] * 2}
    assert pz.fit("y ~ k", data).params == approx({"Intercept": 1, "k[T.2]": 3, "k[T.3]": 8})
    assert pz.fit("y ~ I(k)", data).params["I(k)"] == approx(4)
    assert pz.fit("y = a*k^2", data).params == approx({"a": 1})


CURVES = {"well": ["b", "b", "c", "c", "a", "a"], "x": [1, 2] * 3, "y": [21, 22, 32, 34, 13, 16]}


def test_a_series_of_held_values_is_matched_by_label():
    def slopes(offsets, data=CURVES, by="well"):
        return pz.fit_many("y = c + b*x", data, by=by, fixed={"c": offsets}).params["b"]

    assert slopes(pd.Series({"a": 10, "b": 20, "c": 30, "unused": np.nan})) == approx([1, 2, 3])
    assert slopes(pd.Series([20, 30, 10])) == approx([1, 2, 3])
    assert slopes(pd.Series([10, 20, 30]), CURVES | {"well": [1, 1, 2, 2, 0, 0]}) == approx([1, 2, 3])
    two = pd.Series({("a", 1): 10, ("b", 1): 20, ("c", 1): 30})
    assert slopes(two, CURVES | {"run": [1] * 6}, ["well", "run"]) == approx([1, 2, 3])
    wide = {"x": [1, 2], "y": pd.DataFrame(np.reshape(CURVES["y"], (3, 2)), list("bca"))}
    assert slopes(pd.Series({"a": 10, "b": 20, "c": 30}), wide, None) == approx([1, 2, 3])
    with pytest.raises(pz.FormulaError, match="fixed of c has no value for 'c'"):
        slopes(pd.Series({"a": 10, "b": 20, "d": 30}))


def test_pi_may_be_a_column_or_a_parameter():
    data = {"pi": [1, 2, 3, 4], "y": [6, 5, 7, 10]}
    for model in ("y = a + b*pi", "y ~ pi", "line", lambda pi, a, b: a + b * pi):
        assert sorted(pz.fit(model, data).params.values()) == approx([1.4, 3.5])
    assert pz.fit("y = pi*x", {"x": [1, 2], "y": [2, 4]}, parameters=["pi"]).params == approx({"pi": 2})


@pytest.mark.parametrize(
    ("model", "column", "marked"),
    [
        ("signal = A*exp(-x/tau)", "t", "x"),
        ("signal = A*exp(-(x - t0))", "t", "x"),
        ("signal = top*exp(-t/tau)", "time", "t"),
        ("signal = Vm*S/(K + S)", "conc", "S"),
        ("signal = t*dosse + x0", "dose", "dosse"),
    ],
)
def test_the_mistyped_predictor_is_the_one_marked(model, column, marked):
    with pytest.raises(pz.FormulaError, match=f"Did you mean {column} for {marked}") as caught:
        pz.fit(model, {column: [1, 2, 3], "signal": [3, 2, 1]})
    assert model[slice(*caught.value.span)] == marked


def test_a_mistyped_second_predictor_is_suggested():
    data = {"age": DAYS, "z": DAYS % 7, "y": DAYS + alternating(60)}
    for model in ("y = a + b*agee + c*z", "y = b*aeg + c*z", lambda z, agee, b, c: b * agee + c * z):
        assert "Did you mean the column age for " in pz.fit(model, data).findings[0].message
    assert "Did you mean" not in pz.fit("y = a + b + c*z", data).findings[0].message


PLATE = {"x": [1, 2, 3, 4], "Y1": [6, 5, 7, 10], "Y2": [5, None, 9, 9.5]}
LONG = {"x": [1, 2, 3, 4] * 2, "y": PLATE["Y1"] + PLATE["Y2"]}


@pytest.mark.parametrize(
    "model",
    ["y = a + b*x", "log(y/x) = a + b*x", "y ~ .", "line", lambda x, a, b: a + b * x],
)
def test_replicate_columns_are_stacked(model):
    fit, expected = pz.fit(model, PLATE, y=["Y1", "Y2"], weights="1/y"), pz.fit(model, LONG, weights="1/y")
    assert (fit.params, fit.stderr) == (approx(expected.params), approx(expected.stderr))
    assert fit.residuals == approx(expected.residuals)
    assert fit.diagnostics()["row"].to_list() == [1, 2, 3, 4, 1, 3, 4]


def test_each_replicate_is_a_run_of_a_function_that_looks_across_rows():
    data = {"x": [1, 2, 3, 4], "Y1": [1, 3, 6, 10], "Y2": [3, 9, 18, 30]}
    assert pz.fit(lambda x, a: a * np.cumsum(x), data, y=["Y1", "Y2"]).params == approx({"a": 2})
    assert pz.fit_many(lambda x, a: a * np.cumsum(x), data, y=["Y1", "Y2"]).params["a"] == approx([1, 3])


def test_fit_many_gives_a_curve_per_column(tmp_path):
    pl.DataFrame({"x": PLATE["x"], "g": [7, 7, 8, 8], "1": PLATE["Y1"], "b": PLATE["Y2"]}, strict=False).write_csv(
        path := tmp_path / "plate.csv"
    )
    fits = pz.fit_many("signal = a + b*x", PLATE, y=["Y2", "Y1"])
    assert (fits.keys, fits.nobs.tolist()) == (["Y2", "Y1"], [3, 4])
    assert fits.group("Y1").params == approx({"a": 3.5, "b": 1.4})
    grouped = pz.fit_many("y = k*x", path, by="g", y=["1", "b"])
    assert grouped.keys == [(7, "1"), (8, "1"), (7, "b"), (8, "b")]
    assert grouped.params["k"] == approx([16 / 5, 61 / 25, 5, 65 / 25])
    assert pz.fit("y = k*x", path, by="g", y=["1", "b"]).params == approx({"k[7]": 21 / 6, "k[8]": 126 / 50})


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [("line", [], "no column"), ("line", ["Y1", "Y1"], "once"), ("line", ["Y1", "Y3"], "no column 'Y3'"),
     ("u - v = a*x", ["Y1", "Y2"], "one name")],
)  # fmt: skip
def test_replicates_that_make_no_sense(model, y, words):
    with pytest.raises(pz.FormulaError, match=words):
        pz.fit(model, PLATE, y=y)


def write(frame, path):
    frame.to_csv(path, index=False) if path.suffix == ".csv" else getattr(frame, f"to_{path.suffix[1:]}")(path)
    return path


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("types", [(int, float), (float, int)])
def test_a_label_is_the_same_whether_a_file_holds_it_as_an_integer_or_a_float(tmp_path, suffix, types):
    random, firm = np.random.default_rng(0), DAYS % 10
    frame = pd.DataFrame({"firm": firm, "x": random.normal(size=60), "y": firm + random.normal(size=60)})
    halves = frame[:30].astype({"firm": types[0]}), frame[30:].astype({"firm": types[1]})
    paths = [write(half, tmp_path / f"{k}.{suffix}") for k, half in enumerate(halves)]
    pattern, means = str(tmp_path / f"*.{suffix}"), frame.groupby("firm")["y"].mean().to_numpy()
    clustered = pz.fit("y ~ x", frame, cluster="firm")
    for stream in (False, True):
        assert pz.fit("y ~ x", pattern, cluster="firm", stream=stream).stderr == approx(clustered.stderr)
        fit = pz.fit("y ~ C(firm) - 1", pattern, stream=stream)
        assert list(fit.params.values()) == approx(means)
        assert [fit.predict(path) for path in paths] == [approx(means[firm[:30]])] * 2
    assert pz.fit_many("y ~ 1", pattern, by="firm").params["Intercept"] == approx(means)
    assert list(pz.Online("y ~ C(firm) - 1").update(paths[0]).update(paths[1]).result().params.values()) == approx(
        means
    )
    with pytest.raises(pz.DataError, match="is never"):
        pz.fit("y ~ x", pattern, where=f'firm != "{types[1](2)}"')


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("first", "second"), [(["007", "1.1", "3"], ["7", "1.10", "3"]), (["1", "2", "3"], ["1.0", "1", "2.0"])]
)
def test_labels_of_text_stay_distinct_across_files(tmp_path, stream, first, second):
    for k, labels in enumerate((first, second)):
        write(pd.DataFrame({"k": labels * 2, "y": range(6)}), tmp_path / f"{k}.csv")
    assert set(pz.fit("y ~ C(k)", str(tmp_path / "*.csv"), stream=stream).levels["k"]) == {*first, *second}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_categorical_of_numerals_in_a_file_is_a_category(tmp_path, monkeypatch, suffix, stream):
    monkeypatch.setattr(batching, "BATCH_ROWS", 16)
    k = np.array([2, 10, 3])[DAYS % 3]
    frame = pd.DataFrame({"k": pd.Categorical(k.astype(str)), "y": 1.0 * k**2 + alternating(60)})
    path, expected = write(frame, tmp_path / f"a.{suffix}"), {"Intercept": 4, "k[T.3]": 5, "k[T.10]": 96}
    write(frame, tmp_path / f"b.{suffix}")
    for data in (path, str(tmp_path / "*"), pz.read(path).lazy()):
        assert pz.fit("y ~ k", data, stream=stream).params == approx(expected)
        assert pz.fit("y = a*k^2", data, stream=stream, where="k < 5").params == approx({"a": 1})
    assert pz.fit("y ~ k", path).predict(path) == approx(k**2)


def test_files_may_hold_the_same_words_as_text_and_as_a_categorical(tmp_path):
    frame = pd.DataFrame({"k": ["a", "b", "a", "b"], "y": [1, 4, 3, 6]})
    write(frame, tmp_path / "a.parquet")
    write(frame.replace("b", "2").astype({"k": "category"}), tmp_path / "b.parquet")
    for stream in (False, True):
        assert pz.fit("y ~ k", str(tmp_path / "*"), stream=stream).params == approx(
            {"Intercept": 5, "k[T.a]": -3, "k[T.b]": 0}
        )


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
@pytest.mark.parametrize(
    "times",
    [pd.to_timedelta([5, 10, 2000], "min"), pd.date_range("2024-06-01", periods=3, tz="Europe/Berlin"),
     pd.date_range("2024-06-01 09:30", periods=3)],
)  # fmt: skip
def test_times_have_the_same_labels_from_a_file_as_from_its_frame(tmp_path, times, unit):
    frame = pd.DataFrame({"k": times.as_unit(unit)[DAYS % 3], "y": DAYS % 3 + alternating(60)})
    path, expected = write(frame, tmp_path / "k.parquet"), pz.fit("y ~ C(k)", frame.assign(k=times[DAYS % 3])).levels
    sources = frame, pl.read_parquet(path), path
    for fit in [*(pz.fit("y ~ C(k)", data) for data in sources), pz.fit("y ~ C(k)", path, stream=True)]:
        assert fit.levels == expected
        assert [fit.predict(data) for data in sources] == [approx(DAYS % 3)] * 3


def test_a_level_that_spells_a_moment_in_another_zone_is_found():
    fit = pz.fit("y ~ k - 1", {"k": pd.Categorical(["2024-06-01 00:00:00.000+02:00", "none"] * 2), "y": [1, 5, 3, 7]})
    assert fit.predict({"k": pd.to_datetime(["2024-05-31 22:00"])}) == approx([2])

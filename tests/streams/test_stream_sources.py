"""What is streamed and what is loaded, and what goes wrong with a source."""

import io
import os
import pickle

import numpy as np
import polars as pl
import pytest

import piazzi as pz

pytestmark = pytest.mark.usefixtures("batch_rows")


def write_parts(frame, folder, suffix):
    for i, part in enumerate(frame.iter_slices(1000)):
        getattr(part, f"write_{suffix}")(folder / f"part{i}.{suffix}")
    return str(folder / f"part*.{suffix}")


def with_cell(frame, name, row, value):
    return frame.with_columns(frame[name].clone().scatter(row - 1, value))


@pytest.mark.parametrize("form", ["csv", "parquet", "ipc", "lazy", "scan"])
def test_size_decides(logged, tmp_path, monkeypatch, passes, assert_same, form):
    source = logged.lazy() if form == "lazy" else write_parts(logged, tmp_path, form.replace("scan", "parquet"))
    source = pl.scan_parquet(source) if form == "scan" else source
    model = "y ~ x*site + day"
    expected = pz.fit(model, logged)
    assert_same(pz.fit(model, source), expected)
    assert not passes
    monkeypatch.setenv("PIAZZI_MEMORY_MB", "0.05")
    assert_same(pz.fit(model, source, stream=False), expected)
    assert not passes
    streamed = pz.fit(model, source)
    assert_same(streamed, expected)
    assert len(passes) == 1
    np.testing.assert_allclose(streamed.fitted, expected.fitted, rtol=1e-12)


def test_deciding_does_not_read_a_query_twice(logged, monkeypatch):
    monkeypatch.setenv("PIAZZI_MEMORY_MB", "0.02")
    seen = []
    query = logged.lazy().map_batches(lambda frame: seen.append(frame.height) or frame, streamable=True)
    pz.fit("y ~ x", query)
    assert sum(seen) == logged.height


def test_an_open_file_can_be_streamed(logged, assert_same):
    fit = pz.fit("y ~ x", io.StringIO(logged.write_csv()), stream=True)
    assert_same(fit, pz.fit("y ~ x", logged))
    assert len(fit.fitted) == fit.nobs


@pytest.mark.parametrize(
    ("model", "name", "value", "options"),
    [
        ("y ~ z", "z", np.inf, {}),
        ("y ~ x + log(t)", "t", 0.0, {}),
        ("log(decay) ~ x", "decay", -1.0, {}),
        ("y ~ x", "w", -1.0, {"weights": "w"}),
    ],
)
def test_errors_name_the_true_row(logged, model, name, value, options):
    frame = with_cell(logged, name, 3456, value)
    with pytest.raises(pz.DataError, match="row 3456") as loaded:
        pz.fit(model, frame, **options)
    with pytest.raises(pz.DataError) as streamed:
        pz.fit(model, frame.lazy(), stream=True, **options)
    assert str(streamed.value) == str(loaded.value)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.clear(), {}, "has no rows"),
        (lambda f: f.with_columns(y=None), {}, "every value of 'y' is missing"),
        (lambda f: f.drop_nulls().head(1), {}, "Too few rows"),
        (lambda f: with_cell(f.cast({"x": pl.String}), "x", 3456, "oops"), {}, "'oops' in row 3456"),
        (lambda f: f, {"weights": np.ones(1234)}, "differ in length.*4,000.*1,234"),
        (lambda f: f, {"weights": np.ones(4321)}, "differ in length.*4,000.*4,321"),
        (lambda f: f.lazy().with_columns(x=pl.col("site").cast(pl.Int8)), {}, "Polars could not"),
        (lambda f: pl.scan_csv("no such file.csv"), {}, "Polars could not"),
        (lambda f: f, {"loss": "absolute"}, "needs all the rows in memory"),
    ],
)
def test_refusals(logged, change, options, message):
    with pytest.raises(pz.DataError, match=message):
        pz.fit("y ~ x", change(logged).lazy(), stream=True, **options)


def test_a_column_of_identifiers_is_refused_in_the_first_batch(logged, batch_rows):
    batch_rows(3000)
    with pytest.raises(pz.DataError, match="more than 2,000 levels"):
        pz.fit("y ~ id", logged.lazy().with_columns(id=pl.format("id {}", "t")), stream=True)


def test_values_at_the_end_of_float64_are_refused(batch_rows):
    batch_rows(1)
    with pytest.raises(pz.DataError, match="too large"):
        pz.fit("y ~ x", pl.LazyFrame({"x": [-1.7e308, 1.7e308, 0.0], "y": [1, 3, 2]}), stream=True)


def test_bad_settings(logged, monkeypatch):
    with pytest.raises(pz.FormulaError, match="stream is 'yes'"):
        pz.fit("y ~ x", logged.lazy(), stream="yes")
    with pytest.raises(pz.FormulaError, match="without `by`"):
        pz.fit("y ~ x", logged, shared=["x"])
    monkeypatch.setenv("PIAZZI_MEMORY_MB", "lots")
    with pytest.raises(pz.PiazziError, match="PIAZZI_MEMORY_MB"):
        pz.fit("y ~ x", logged.lazy())


def test_a_solver_that_needs_the_rows_may_load_more(logged, monkeypatch, assert_same):
    monkeypatch.setenv("PIAZZI_MEMORY_MB", "0.02")
    assert_same(pz.fit("y ~ x", logged.lazy(), loss="huber"), pz.fit("y ~ x", logged, loss="huber"))
    monkeypatch.setenv("PIAZZI_MEMORY_MB", "0.002")
    with pytest.raises(pz.DataError, match="stream=False"):
        pz.fit("y ~ x", logged.lazy(), loss="huber")


def test_a_function_that_may_look_across_rows_is_not_streamed_unasked(logged, monkeypatch, passes):
    def running(z, a, b):
        return a + b * np.cumsum(np.asarray(z, dtype=float))

    monkeypatch.setenv("PIAZZI_MEMORY_MB", "0.02")
    rows = logged.drop_nulls()
    expected = np.polyfit(np.cumsum(rows["z"].to_numpy()), rows["y"], 1)[::-1]
    found = pz.fit(running, rows.lazy(), start={"a": 1, "b": 1}).params
    assert list(found.values()) == pytest.approx(expected, rel=1e-6)
    assert not passes


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "change",
    [
        lambda f: with_cell(f, "y", 2500, 31.0),
        lambda f: with_cell(f, "site", 2500, "west"),
        lambda f: f.with_columns(pl.col("y").reverse()),
        lambda f: f.with_columns(pl.col("site").replace({"north": "south", "south": "north"})),
        lambda f: f.head(3900),
        lambda f: pl.concat([f, f.head(5)]),
    ],
)
def test_a_changed_source_is_noticed(logged, tmp_path, suffix, change):
    fit = pz.fit("y ~ x + site", write_parts(logged, tmp_path, suffix), stream=True)
    write_parts(logged, tmp_path, suffix)
    assert len(fit.residuals) == fit.nobs
    write_parts(change(logged), tmp_path, suffix)
    with pytest.raises(pz.DataError, match="has been changed"):
        _ = fit.residuals
    assert np.isfinite(fit.predict({"x": [1.0], "site": ["east"]})).all()


def test_a_source_is_found_from_another_folder_and_missed_once_gone(logged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logged.write_csv("log[1].csv")
    fit = pz.fit("y ~ x", "log[1].csv", stream=True)
    monkeypatch.chdir(tmp_path.parent)
    assert len(pickle.loads(pickle.dumps(fit)).fitted) == fit.nobs
    os.remove(tmp_path / "log[1].csv")
    with pytest.raises(pz.DataError, match="no file"):
        _ = fit.fitted
    assert "Intercept" in repr(fit)


def test_rows_may_come_in_another_order_each_time(logged, assert_same):
    query = logged.lazy().map_batches(lambda frame: frame.sample(fraction=1, shuffle=True))
    model, start = "decay = a*exp(-x/tau) + c", {"tau": 1}
    assert_same(pz.fit(model, query, start=start, stream=True), pz.fit(model, logged, start=start), 1e-8)


def test_a_fit_pickles_even_if_its_source_cannot(logged):
    fit = pz.fit("y ~ x", logged.lazy(), stream=True)
    fit._problem.rows._feed.table.data = lambda: None
    copy = pickle.loads(pickle.dumps(fit))
    assert repr(copy) == repr(fit)
    with pytest.raises(pz.DataError, match="could not be pickled"):
        _ = copy.fitted

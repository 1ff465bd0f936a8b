"""Dask DataFrames, on a real cluster of two processes on loopback."""

import os
import signal

import numpy as np
import polars as pl
import pytest

import piazzi as pz

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # Its HTTP server starts in any case.
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as connection,
    ):
        yield connection


def spread_out(frame, parts=10):
    return dd.from_pandas(frame.to_pandas(), npartitions=parts)


@pytest.mark.parametrize(
    ("model", "options", "tolerance"),
    [
        ("y ~ x*site + day + poly(z, 2)", {"weights": "w"}, 1e-10),
        ("decay = a*exp(-x/tau) + c", {"start": {"tau": 1}}, 1e-8),
        ("state ~ x + z", {"family": "binomial"}, 1e-8),
    ],
)
def test_a_cluster_gives_the_answer_in_memory(client, logged, assert_same, model, options, tolerance):
    frame = spread_out(logged, 10 if "w" in options.values() else 3)
    found, expected = pz.fit(model, frame, **options), pz.fit(model, logged, **options)
    assert_same(found, expected, tolerance)
    np.testing.assert_allclose(found.fitted, expected.fitted, rtol=1e-8)


def test_without_a_cluster_dask_uses_threads(logged, assert_same):
    with dask.config.set(scheduler="threads"):
        assert_same(pz.fit("y ~ x + site", spread_out(logged)), pz.fit("y ~ x + site", logged))


def test_empty_partitions(client, logged, assert_same):
    frame, kept = spread_out(logged, 5), logged.filter(pl.col("k").is_in([0, 2]))
    assert_same(pz.fit("y ~ day + site", frame[frame["k"].isin([0, 2])]), pz.fit("y ~ day + site", kept))


def test_errors_name_the_true_row(client, logged):
    frame = logged.with_columns(logged["z"].clone().scatter([2344, 3900], np.inf), logged["t"].clone().scatter(3455, 0))
    with pytest.raises(pz.DataError, match="'z' is infinite in row 2345"):
        pz.fit("y ~ z", spread_out(frame))
    with pytest.raises(pz.DataError, match="not finite in row 3456"):
        pz.fit("y ~ log(t)", spread_out(frame, 3))


def test_what_cannot_run_on_a_cluster(client, logged, assert_same):
    frame = spread_out(logged, 2)
    with pytest.raises(pz.DataError, match="stream=False"):
        pz.fit("y ~ x", frame, quantile=0.5)
    with pytest.raises(pz.DataError, match="Make it a column"):
        pz.fit("y ~ x", frame, weights=np.ones(4000))
    with pytest.raises(pz.DataError, match="Dask could not"):
        pz.fit("y ~ x", frame.assign(x=frame["site"].astype(float)))
    assert_same(pz.fit("y ~ x", frame, stream=False), pz.fit("y ~ x", logged))


def test_only_summaries_travel(client):
    def part(seed):
        import pandas as pd

        x, noise = np.random.default_rng(seed).normal(size=(2, 500_000))
        return pd.DataFrame({"x": x, "y": 1 + 2 * x + noise})

    def sent(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    frame, before = dd.from_map(part, range(6), meta={"x": float, "y": float}), sum(client.run(sent).values())
    assert pz.fit("y ~ x", frame).nobs == 3_000_000
    assert 0 < sum(client.run(sent).values()) - before < 1e6  # One partition has 8e6 bytes.


def test_killing_a_worker_mid_fit_changes_nothing(client, logged, tmp_path):
    workers, armed = set(client.run(os.getpid).values()), tmp_path / "armed"

    def fragile(partition, partition_info=None):
        """Once armed, the worker that reads one partition for the second time kills itself."""
        if partition_info and partition_info["number"] == 2 and armed.exists() and os.getpid() in workers:
            if armed.read_text():
                armed.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            armed.write_text("read once")
        return partition

    frame = spread_out(logged.select("x", "decay"), 4)
    frame = frame.map_partitions(fragile, meta=frame._meta)
    model, start = "decay = a*exp(-x/tau) + c", {"tau": 1}
    calm = pz.fit(model, frame, start=start)
    armed.touch()
    shaken = pz.fit(model, frame, start=start)
    assert not armed.exists()
    assert workers - set(client.run(os.getpid).values())
    assert (shaken.params, shaken.stderr) == (calm.params, calm.stderr)

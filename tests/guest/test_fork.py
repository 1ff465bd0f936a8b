"""A forked worker gives the answer, or a prompt error that names spawn. It never hangs."""

import datetime as dt
import gc
import io
import multiprocessing
import os
import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numba.core.compiler_lock import global_compiler_lock
from pytest import approx

import piazzi as pz
from piazzi import forking
from piazzi.data.files import sources
from piazzi.formula import graph

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*"),
]

COUNT = 6000  # Enough for Polars to share out work that it would do alone on a few rows.
X = np.linspace(1, 5, COUNT)
NUMBERS = {"x": X, "y": 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.01, COUNT)}
MIXED = NUMBERS | {
    "site": ["a", "b", "c"] * (COUNT // 3),
    "late": X > 3,
    "k": np.arange(COUNT) % 3,
    "day": [dt.date(2020, 1, 1) + dt.timedelta(j) for j in range(COUNT)],
}
DECAY = "y = a*exp(-b*x)"


def in_child(work):
    """What the work returns or raises in a forked process."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(work())
        except Exception as error:
            theirs.send(error)

    child = context.Process(target=run)
    child.start()
    try:
        assert ours.poll(120), "It hangs."
        return ours.recv()
    finally:
        child.kill()
        child.join()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """What a parent might have made before it forks."""
    folder, frame = tmp_path_factory.mktemp("fork"), pl.DataFrame(MIXED)
    frame.write_csv(folder / "d.csv")
    frame.write_parquet(folder / "d.parquet")
    pz.fit_many(DECAY, frame, by="site").save(folder / "fits.json")
    peak = {"x": X[::30], "y": np.exp(-8 * (X[::30] - 3) ** 2) + NUMBERS["y"][::30] / 50}
    return {
        "folder": folder,
        "frame": frame,
        "pieces": pl.concat([frame.with_columns(pl.col("y").shift())] * 2, rechunk=False),
        "fit": pz.fit(DECAY, folder / "d.csv"),
        "regression": pz.fit("y ~ x + site", frame),
        "streamed": pz.fit("y ~ x", frame.lazy(), stream=True),
        "fits": pz.fit_many(DECAY, frame, by="site"),
        "peaks": pz.fit_many("peaks(gaussian, 1)", peak | {"y": np.array([peak["y"]] * 2)}),
        "ranking": pz.discover({name: values[::200] for name, values in NUMBERS.items()}, effort=0),
    }


WORKS = {
    "arrays": lambda m: pz.fit(DECAY, NUMBERS).params,
    "pandas": lambda m: pz.fit(DECAY, pd.DataFrame(NUMBERS)).params,
    "Polars numbers": lambda m: pz.fit("y = a*exp(-b*x) + c*k + d*late", m["frame"]).params,
    "Polars in pieces": lambda m: pz.fit(DECAY, m["pieces"]).params,
    "curve_fit": lambda m: pz.curve_fit(lambda x, a, b: a * np.exp(-b * x), *NUMBERS.values())[0].tolist(),
    "2-D batch": lambda m: pz.fit_many(DECAY, {"x": X, "y": np.array([NUMBERS["y"]] * 2)}).table().rows(),
    "online": lambda m: pz.Online("y ~ x").update(NUMBERS).result().params,
    "print": lambda m: str(m["fit"]),
    "table": lambda m: m["fit"].table().rows(),
    "diagnostics": lambda m: m["fit"].diagnostics().height,
    "simulate": lambda m: m["fit"].simulate({"x": X}).height,
    "cross_validate": lambda m: m["fit"].cross_validate(2).table().height,
    "compare": lambda m: str(pz.compare(m["fit"], m["regression"])),
    "a failed curve": lambda m: pz.fit_many(DECAY, {"x": X, "y": np.array([NUMBERS["y"], X * np.nan])}).table().rows(),
    "peaks": lambda m: m["peaks"][0].peaks().rows(),
    "ranking": lambda m: (str(m["ranking"]), m["ranking"].table().rows()),
}
MAY_REFUSE = {
    "csv": lambda m: pz.fit(DECAY, m["folder"] / "d.csv").params,
    "parquet": lambda m: pz.fit(DECAY, m["folder"] / "d.parquet").params,
    "read": lambda m: pz.read(io.StringIO("x,y\n1,2\n")).rows(),
    "tables": lambda m: pz.tables(m["folder"] / "d.csv").rows(),
    "column_names": lambda m: pz.column_names(m["folder"] / "d.csv"),
    "lazy": lambda m: pz.fit(DECAY, m["frame"].lazy()).params,
    "streamed before": lambda m: m["streamed"].diagnostics().height,
    "online file": lambda m: pz.Online("y ~ x").update(m["folder"] / "d.csv").count,
    "text": lambda m: pz.fit("y ~ x + site", MIXED).params,
    "pandas text": lambda m: pz.fit("y ~ x + site", pd.DataFrame(MIXED)).params,
    "dates": lambda m: pz.fit("y ~ day", MIXED).params,
    "where": lambda m: pz.fit(DECAY, MIXED, where='site == "a"').params,
    "cluster": lambda m: pz.fit("y ~ x", MIXED, cluster="site").stderr,
    "by": lambda m: pz.fit_many(DECAY, MIXED, by="k").rss.tolist(),
    "joint": lambda m: pz.fit(DECAY, MIXED, by="site", shared=["b"]).params,
    "columns": lambda m: pz.fit_many("line", NUMBERS | {"z": X**2}, x="x", y=["y", "z"]).table().rows(),
    "predict text": lambda m: m["regression"].predict(MIXED).tolist(),
    "predict numbers as levels": lambda m: m["regression"].predict({"x": X, "site": X}).tolist(),
    "invert": lambda m: m["fit"].invert(NUMBERS["y"][:1500]).height,
    "invert each": lambda m: m["fit"].invert([1.0, 0.5], replicates=[1, 2]).rows(),
    "anova": lambda m: str(m["regression"].anova()),
    "batch print": lambda m: str(m["fits"]),
    "batch table": lambda m: m["fits"].table(derive="1/b").rows(),
    "batch peaks": lambda m: m["peaks"].peaks().rows(),
    "batch save": lambda m: m["fits"].save(m["folder"] / "again.json"),
    "batch load": lambda m: pz.load(m["folder"] / "fits.json").keys,
    "tradeoff": lambda m: m["ranking"].tradeoff().rows(),
}


@pytest.mark.parametrize("job", WORKS | MAY_REFUSE)
def test_after_the_parent_has_used_polars(job, made, monkeypatch):
    def outcome():
        try:
            return repr((WORKS | MAY_REFUSE)[job](made))
        except pz.PiazziError as error:
            return str(error)

    monkeypatch.setattr(forking, "_POLARS_PATIENCE", 0.02)
    found = in_child(outcome)
    assert found == outcome() or (job in MAY_REFUSE and '"spawn"' in found)


POOL = """
import multiprocessing, pathlib
def work(_):
    import piazzi as pz
    try:
        return pz.read("d.csv").height
    except pz.PiazziError as error:
        return "spawn" in str(error)
pathlib.Path("d.csv").write_text("x,y\\n1,2\\n2,4\\n3,7\\n")
{}
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(work, range(2)).get(60))
"""


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("import polars, piazzi", [3, 3]),
        ("import piazzi, polars; polars.read_csv('d.csv')", [True, True]),
        ("import polars; polars.read_csv('d.csv')", [True, True]),
    ],
)
def test_a_pool_reads_files_unless_polars_has_run_before_it(python, before, expected):
    if "piazzi" not in before and not os.path.exists("/proc/self/stat"):
        pytest.skip("only Linux tells a process that it was forked")
    assert python("-c", POOL.format(before)).stdout.decode().strip() == str(expected)


def test_locks_that_another_thread_holds_at_the_fork():
    online = pz.Online("y ~ x").update(NUMBERS)
    expected = online.result().params["x"]
    pz.fit(DECAY, NUMBERS).summary()

    def work():
        with global_compiler_lock:
            pz.fit("y = new*exp(-names*x)", NUMBERS).summary()
        return online.result().params["x"]

    def hold(lock, taken):
        with lock:
            taken.set()
            time.sleep(0.2)

    locks = graph._creating, global_compiler_lock, online._lock, getattr(pz.Fit.findings, "lock", None)
    for lock in filter(None, locks):
        holder = threading.Thread(target=hold, args=[lock, taken := threading.Event()])
        holder.start()
        taken.wait()
        assert in_child(work) == approx(expected)
        holder.join()


def test_a_child_leaves_the_temporary_copy_of_its_parent(monkeypatch):
    monkeypatch.setattr(sources, "_LARGEST_IN_MEMORY", 4)
    held = [sources.spooled("the data", io.BytesIO(b"x,y\n1,2\n"))]
    path = held[0].content
    in_child(lambda: (held.clear(), gc.collect()))
    assert held[0].read() == b"x,y\n1,2\n"
    held.clear()
    assert not os.path.exists(path)

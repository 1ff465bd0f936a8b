"""Peak memory and time of streamed fits at 6 and 60 million rows, each in a fresh process.

    python benchmarks/memory_study.py [parquet] [csv]

The files take up to 2.4 GB as Parquet and 6 GB as CSV, in the temporary folder, and are deleted. Linux only.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from streams import MODEL, scan, table

import piazzi as pz

MILLIONS = (6, 60)
JOBS = {
    "Polars scan": lambda path, query: scan(query),
    "linear, path": lambda path, query: pz.fit(MODEL, path),
    "linear, LazyFrame": lambda path, query: pz.fit(MODEL, query),
    "nonlinear, path": lambda path, query: pz.fit("y = p + q*tanh(k*a + b/9) + r*c + s*d", path, start={"k": 0.1}),
}


def write(path, millions):
    from polars.io.plugins import register_io_source

    pieces = register_io_source(lambda *_: (table(10**6, seed) for seed in range(millions)), schema=table(1).schema)
    getattr(pieces, f"sink_{path.suffix[1:]}")(path)


def measure(job, path, small):
    """Runs in the child. A small file first loads the libraries and kernels, so that they are not timed."""
    query = pl.scan_csv if path.endswith(".csv") else pl.scan_parquet
    pz.fit(MODEL, small, stream=True)
    wall, cpu = time.perf_counter(), time.process_time()
    JOBS[job](path, query(path))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    # getrusage would report the parent's peak if that were higher.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    print(json.dumps({"peak MiB": round(peak), "seconds": round(wall, 2), "CPU seconds": round(cpu, 2)}))


def study(form):
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder, f"rows.{form}"), Path(folder, f"small.{form}")
        getattr(table(300_000), f"write_{form}")(small)
        for millions in MILLIONS:
            write(path, millions)
            for job in list(JOBS)[: 3 if form == "csv" else None]:
                command = [sys.executable, __file__, "--measure", job, path, small]
                found[job, millions] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
                print(f"{form:8}{millions:3}M  {job:19}{found[job, millions]}", flush=True)
    for job in (job for job, millions in found if millions == MILLIONS[1] and job != "Polars scan"):
        few, many, peer = found[job, MILLIONS[0]], found[job, MILLIONS[1]], found["Polars scan", MILLIONS[1]]
        memory, wall, cpu = (many[key] / base[key] for key, base in zip(many, (few, peer, peer), strict=True))
        print(f"{form}, {job}: peak {memory:.2f}× that at 6M; {wall:.2f}× the scan's time ({cpu:.2f}× its CPU)")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        for chosen in sys.argv[1:] or ["parquet", "csv"]:
            study(chosen)

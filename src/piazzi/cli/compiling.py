"""`piazzi compile`: small jobs that between them call every kernel, in every form."""

from __future__ import annotations

import subprocess
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.errors import PiazziError
from piazzi.kernels import cache
from piazzi.kernels.levenberg_marquardt import minimiser
from piazzi.kernels.threads import in_parallel
from piazzi.kernels.waiting import python_command, silence
from piazzi.progress import Progress

_DECAY = "y = a*exp(-k*x) + c"


def _data(count: int = 40) -> dict[str, Any]:
    rng, x = np.random.default_rng(0), np.linspace(0, 4, count)
    y = 3 * np.exp(-x) + 1 + rng.normal(0, 0.02, count)
    return {"x": x, "y": y, "g": np.arange(count) % 10.0, "n": rng.poisson(10 * y).astype(float)}


def _lines() -> None:
    pz.fit("y ~ x", _data()).diagnostics()


def _curves() -> None:
    pz.fit(_DECAY, _data()).confint(method="profile")
    pz.fit(_DECAY, _data(300_000), start={"k": 1})
    pz.fit("y = a*j0(k*x) + c", _data(), start={"k": 1})


def _rate_laws() -> None:
    pz.fit("dy/dx = c - k*y", _data())


def _implicit() -> None:
    pz.fit("y = a*exp(-k*x) + 1 + 0.01*sin(y)", _data())
    for model in ("y = a*lag(y, 1) + b", "y = a*lag(n, 1) + b; n = c*lag(y, 1) + x"):
        pz.fit(model, _data()).simulate(_data())


def _discovery() -> None:
    pz.discover(_data(), x=["x", "g"], y="y", effort=0.05)


def _batches() -> None:
    pz.fit_many(_DECAY, _data(400), by="g").table()
    pz.fit(_DECAY, _data(400), by="g", shared=["k"])


def _noise() -> None:
    for data in (_data(), pl.DataFrame(_data(300_000))):  # Borrowed columns are read-only, which is another type.
        pz.fit("y ~ x", data, cluster="g")
    pz.fit("y ~ x", _data(), errors="HAC")
    pz.fit("y ~ x", _data(), errors="HC3")
    pz.fit(_DECAY, _data(), correlation="ar1").confint(method="bootstrap")
    pz.fit("y ~ x", _data(), correlation="ar1")
    pz.fit("y ~ x", _data(), loss="bisquare")
    pz.fit(_DECAY, _data(), sigma=0.1, x_sigma=0.1)
    pz.fit(_DECAY, _data(100_000), sigma=0.1, x_sigma=0.1)
    pz.fit("n ~ x", _data(), family="poisson")
    pz.fit("n ~ x", _data(300_000), family="poisson")


def _other_routes() -> None:
    pz.fit("y ~ x", pl.LazyFrame(_data()), stream=True)
    pz.Online("y ~ x", forget=0.99).update(_data()).update({"x": -1.0, "y": 2.0}).result()
    pz.fit(lambda x, a, k: a * np.exp(-k * x), _data(), start={"k": 1})
    pz.fit(lambda x, a, k: a * np.exp(-float(k) * x) + 1, _data(), start={"a": 3, "k": 1})
    for data in (_data(), _data(300_000)):
        pz.polyval(pz.polyfit(data["x"], data["y"], 2), data["x"])


# The later jobs share what the first two compile. The longest come first, so that the cores finish together.
ROUNDS: tuple[tuple[Callable[[], Any], ...], ...] = (
    (minimiser, _lines),
    (_rate_laws, _batches, _implicit, _discovery, _curves, _other_routes, _noise),
)


def run_job(job: Callable[[], Any]) -> None:
    silence()
    with warnings.catch_warnings(action="ignore"):
        job()
    if cache.KernelCache.unsaved:
        sys.exit(f"the kernels cannot be saved. {cache.REMEDY}")


def compile_all() -> str:
    """Each job has a process of its own, which ends with it. So none is left waiting if this one is killed."""
    folder = cache.writable_folder()
    with Progress("Compiling", sum(map(len, ROUNDS))) as progress:

        def run_apart(job: Callable[[], Any]) -> None:
            program = f"import {__name__} as jobs; jobs.run_job(jobs.{job.__name__})"
            ended = subprocess.run(python_command(program), capture_output=True, text=True, errors="replace")
            if ended.returncode:
                cause = ended.stderr.strip().rpartition("\n")[2] or f"its process ended with {ended.returncode}."
                raise PiazziError(f"Compiling failed: {cause}", "Each fit can still compile what it needs.")
            progress.advance()

        for jobs in ROUNDS:
            in_parallel(run_apart, [(job,) for job in jobs])
    return f"Every kernel is compiled, in {folder}."

"""Threads, fork, and the installed package."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import piazzi as pz

PACKAGE = Path(pz.__file__).parent


def fit_decay(case):
    rate, count = case
    x = np.linspace(0, 5, count)
    options = {"start": {"k": 1.0}} if count % 2 else {}
    return pz.fit("y = a*exp(-k*x) + c", {"x": x, "y": 2 * np.exp(-rate * x) + 1}, **options).params["k"]


CASES = [(0.5 + j / 100, count) for j, count in enumerate([51, 50, 200_001, 65] * 10)]


def test_fits_from_many_threads():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fit_decay, CASES)) == approx([rate for rate, _ in CASES], rel=1e-10)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_fits_after_a_fork():
    expected = list(map(fit_decay, CASES[:4]))  # The parent's threads are now running.
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(fit_decay, CASES[:4]).get(timeout=120) == expected


@pytest.mark.skipif(not shutil.which("uv"), reason="uv is needed to build the wheel")
def test_the_wheel_holds_the_whole_package_and_fits(tmp_path, examples):
    subprocess.run(["uv", "build", "--wheel", "--quiet", "-o", tmp_path, examples.parent], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = {name.removeprefix("piazzi/") for name in wheel.namelist() if name.startswith("piazzi/")}
    files = (path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    assert packed == {path.relative_to(PACKAGE).as_posix() for path in files}
    command = [sys.executable, "-m", "piazzi", "fit", examples / "four_points.csv", "y = a + b*x", "--json"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, check=True)
    assert b"compiling" in done.stderr
    assert json.loads(done.stdout)["params"] == approx({"a": 3.5, "b": 1.4})

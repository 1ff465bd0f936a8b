"""The kernel cache, threads, fork, and the installed package."""

import json
import multiprocessing
import os
import re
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
# The smallest kernel with a callee in another file, so that a cold start is quick.
SURVEY = """
import numpy as np
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import MEAN, describe_rows
print(Rows({"x": np.arange(9.0)}, 9).statistics[0, MEAN], len(describe_rows.stats.cache_hits))
"""


@pytest.fixture
def install(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "piazzi", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def start(install, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(install), "XDG_CACHE_HOME": str(install / "home"), **settings}
    return subprocess.Popen([sys.executable, "-c", SURVEY], env=environment, stdout=subprocess.PIPE, text=True)


def outcome(process):
    """The mean, and whether the kernel came from the cache."""
    mean, hits = process.communicate(timeout=300)[0].split()
    return float(mean), hits == "1"


def test_eight_cold_processes_at_once_and_then_a_damaged_cache(install):
    assert [outcome(process)[0] for process in [start(install) for _ in range(8)]] == [4] * 8
    assert outcome(start(install)) == (4, True)
    for file in install.rglob("*.nb[ci]"):
        file.write_bytes(file.read_bytes()[:40])
    assert outcome(start(install)) == (4, False)


def test_an_upgrade_of_a_callee_is_not_hidden_by_the_cache(install):
    assert outcome(start(install)) == (4, False)
    callee = install / "piazzi" / "kernels" / "interpreter.py"
    callee.write_text(re.sub(r"return (load_at|gather_at)\(", r"return 1.0 + \1(", callee.read_text("utf-8")), "utf-8")
    assert outcome(start(install)) == (5, False)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the user's cache folder as Linux does")
def test_an_install_that_cannot_be_written_to(install):
    # A file in the folder's place stops even root.
    (install / "piazzi" / "kernels" / "__pycache__").touch()
    assert [outcome(start(install)) for _ in range(2)] == [(4, False), (4, True)]
    assert outcome(start(install, XDG_CACHE_HOME=os.devnull)) == (4, False)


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

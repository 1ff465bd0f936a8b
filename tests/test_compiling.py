"""The kernel cache, what is said while compiling, and `piazzi compile`."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import kernel_signatures

import piazzi as pz
from piazzi.kernels import waiting

# The smallest kernel with a callee in another file, so that a cold start is quick.
SURVEY = """
import numpy as np
from piazzi.kernels.rows import Rows
from piazzi.kernels.statistics import MEAN, describe_rows
print(Rows({"x": np.arange(9.0)}, 9).statistics[0, MEAN], len(describe_rows.stats.cache_hits))
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="it sets the user's cache folder as Linux does")


@pytest.fixture
def install(tmp_path):
    shutil.copytree(Path(pz.__file__).parent, tmp_path / "piazzi", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def start(install, script=SURVEY, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(install), "XDG_CACHE_HOME": str(install / "home"), "PIAZZI_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], env=environment | settings, text=True, **pipes)


def outcome(process, says=None):
    """The mean, and whether the kernel came from the cache. It makes no complaint but the one expected."""
    printed, told = process.communicate(timeout=300)
    complaints = [line for line in told.splitlines() if "is compiling" not in line]
    assert len(complaints) == bool(says) and all(says in line for line in complaints), told
    mean, hits = printed.split()
    return float(mean), hits == "1"


def kept(install):
    return sorted(install.rglob("*.kernel"))


def test_cold_processes_at_once_and_then_a_damaged_cache(install):
    assert [outcome(process)[0] for process in [start(install) for _ in range(4)]] == [4] * 4
    assert outcome(start(install)) == (4, True)
    for file in kept(install):
        content = bytearray(file.read_bytes())
        content[len(content) // 3] ^= 1
        file.write_bytes(content)
    assert outcome(start(install), says="a file is damaged") == (4, False)
    assert outcome(start(install)) == (4, True)


def test_an_upgrade_of_a_callee_replaces_what_is_cached(install):
    assert outcome(start(install)) == (4, False)
    before = kept(install)
    callee = install / "piazzi" / "kernels" / "interpreter.py"
    callee.write_text(re.sub(r"return (load_at|gather_at)\(", r"return 1.0 + \1(", callee.read_text("utf-8")), "utf-8")
    assert outcome(start(install)) == (5, False)
    assert len(kept(install)) == len(before) and not set(before) & set(kept(install))


def test_a_cache_that_has_become_read_only_is_still_used(install):
    assert outcome(start(install)) == (4, False)
    assert outcome(start(install, "import os; os.access = lambda *_: False" + SURVEY)) == (4, True)


@linux
def test_an_install_that_cannot_be_written_to(install):
    (install / "piazzi" / "kernels" / "__pycache__").touch()  # A file in the folder's place stops even root.
    assert [outcome(start(install)) for _ in range(2)] == [(4, False), (4, True)]
    assert outcome(start(install, XDG_CACHE_HOME=os.devnull), says="Set NUMBA_CACHE_DIR") == (4, False)


@linux
def test_the_command_refuses_to_compile_what_it_cannot_keep(install):
    process = start(install, "from piazzi.cli import main; exit(main(['compile']))", NUMBA_CACHE_DIR=os.devnull)
    assert "Set NUMBA_CACHE_DIR" in process.communicate(timeout=300)[1] and process.returncode == 2


def test_a_first_fit_says_why_it_waits_and_a_second_process_compiles_the_minimiser(install):
    script = """
import numpy as np, piazzi as pz
from piazzi.kernels.levenberg_marquardt import minimise_rows
x = np.arange(1.0, 9)
print(round(pz.fit("y = a*x^b", {"x": x, "y": 2 * x**1.5}).params["b"], 9), len(minimise_rows.stats.cache_hits))
"""
    printed, told = start(install, script, PIAZZI_THREADS="2").communicate(timeout=300)
    assert printed.split() == ["1.5", "1"] and "`piazzi compile`" in told
    assert start(install, script).communicate(timeout=300) == (printed, "")


def test_each_long_pause_has_one_notice_and_a_short_one_has_none(monkeypatch, capsys):
    notice = waiting._Notice()

    def notices(*moments):
        for moment, deeper in zip(moments, [1] * (len(moments) // 2) + [-1] * (len(moments) // 2), strict=True):
            monkeypatch.setattr(waiting.time, "monotonic", lambda moment=moment: moment)
            notice.note(deeper)
        return capsys.readouterr().err.count("is compiling")

    assert [notices(0, 0.1), notices(10, 11, 15, 16), notices(16.5, 19), notices(60, 62)] == [0, 1, 0, 1]


@pytest.mark.last
def test_the_command_compiles_every_kernel_in_every_form_that_any_test_used():
    script = """
import json
from piazzi.cli import main
from piazzi.cli.compiling import ROUNDS, run_job
from support import kernel_signatures
assert main(["compile"]) == 0
[run_job(job) for jobs in ROUNDS for job in jobs]
print(json.dumps([kernel_signatures(), kernel_signatures("cache_misses")]))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent, timeout=900)
    ahead, missed = json.loads(printed.splitlines()[-1])
    assert [name for name, forms in ahead.items() if not forms or missed[name]] == []
    used = [(name, form) for name, forms in kernel_signatures().items() for form in forms]
    assert [(name, form) for name, form in used if form not in ahead[name]] == []


@linux
def test_the_command_leaves_no_process_behind_when_it_is_killed(install):
    def running():
        lines = (file.read_bytes() for file in Path("/proc").glob("[0-9]*/cmdline") if os.access(file, os.R_OK))
        with contextlib.suppress(OSError):
            return sum(os.fsencode(install) in line for line in lines)
        return running()

    def wait_until(condition):
        for _ in range(1200):
            if condition():
                return True
            time.sleep(0.1)
        return False

    process = start(install, "from piazzi.cli import main; main(['compile'])")
    assert wait_until(running)
    process.terminate()
    process.communicate()
    assert wait_until(lambda: not running())

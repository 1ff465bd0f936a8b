import io
import os
import signal
import subprocess
import sys

import pytest

from piazzi import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "patience", "drawn"), [(Terminal, 0, True), (Terminal, 60, False), (io.StringIO, 0, False)]
)
def test_only_long_work_is_drawn_and_only_on_a_terminal(monkeypatch, stream, patience, drawn):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "PATIENCE", patience)
    with progress.Progress("Rows\x1b", 4000) as work:
        work.advance(1000)
    line = "Rows\ufffd: 1,000 of 4,000 [#####---------------] 25%"
    assert sys.stderr.getvalue() == (f"\r{line}\r{' ' * len(line)}\r" if drawn else "")


ENDLESS = """
import numpy as np, polars as pl, piazzi as pz
from piazzi.progress import Progress
Progress.advance = lambda self, n: print("reading", flush=True)
x = np.arange(1e6)
pl.DataFrame({"x": x, "y": np.sin(x)}).write_parquet("rows.parquet")
pz.fit("y ~ x", pl.scan_parquet(["rows.parquet"] * 500))
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_ends_a_pass(tmp_path):
    command, pipe = [sys.executable, "-c", ENDLESS], subprocess.PIPE

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, cwd=tmp_path, stdout=pipe, stderr=pipe, preexec_fn=as_in_a_terminal) as child:
        try:
            assert child.stdout.readline() == b"reading\n"
            child.send_signal(signal.SIGINT)
            later, errors = child.communicate(timeout=60)
        finally:
            child.kill()
    assert errors.strip().endswith(b"KeyboardInterrupt")
    assert later.count(b"reading") < 1000  # Of about 1,900 batches.

"""While a person waits for the compiler: tell them why, and put a second core to work."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numba
from numba.core import event

from piazzi.kernels.threads import thread_count
from piazzi.progress import PATIENCE, tell

if TYPE_CHECKING:
    from subprocess import Popen

LARGEST = "levenberg_marquardt.minimise_rows"  # Half of all that a first nonlinear fit compiles.
_PROGRAM = "import piazzi.kernels.levenberg_marquardt as m; m.minimiser()"
_LONGEST_WAIT = 120.0  # Seconds.
_SAME_PAUSE = 2.0  # Seconds. Compiling that resumes sooner than this needs no second notice.


def python_command(program: str) -> list[str]:
    """For a process that imports what this one does."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {program}", *map(str, sys.path)]


class _Notice(event.Listener):
    wanted, depth, began, latest, told = True, 0, 0.0, -math.inf, False
    watcher: Callable[[bool], object] | None = None

    def notify(self, happened: Any) -> None:
        if (happened.data["dispatcher"].py_func.__module__ or "").startswith("piazzi."):
            self.note(1 if happened.is_start else -1)

    on_start = on_end = notify

    def note(self, deeper: int, patience: float = PATIENCE) -> None:
        now = time.monotonic()
        if self.depth == 0 and now > self.latest + _SAME_PAUSE:
            self.began, self.told = now, False
        self.depth, self.latest = self.depth + deeper, now
        if self.watcher and self.depth == (deeper > 0):
            self.watcher(self.depth > 0)
        if self.wanted and not self.told and now >= self.began + patience:
            self.told = True
            tell("Piazzi is compiling what this job needs, and will keep it. `piazzi compile` does it all ahead.")


class _SecondProcess:
    """Compiles the largest kernel into the cache. Threads would not help, since Numba compiles under one lock.

    If it fails, the kernel is not found there, and is compiled as any other is.
    """

    def __init__(self) -> None:
        self.tried = False
        self.meanwhile: Sequence[Callable[[], object]] = ()  # For this process to do, rather than wait.
        self._process: Popen[bytes] | None = None

    def start(self) -> None:
        import subprocess

        # In a frozen or embedded Python, the executable is the application itself.
        is_python = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
        if not is_python or thread_count() == 1:
            return
        quiet, settings = subprocess.DEVNULL, {**os.environ, "NUMBA_CACHE_DIR": numba.config.CACHE_DIR}
        with contextlib.suppress(OSError):
            command = python_command(_PROGRAM)
            self._process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=settings)
            atexit.register(self._stop)

    def finish(self) -> None:
        self.tried = True
        if self._process is not None and self._process.poll() is None:
            from subprocess import TimeoutExpired

            _notice.note(1, patience=0.0)
            try:
                for task in self.meanwhile:
                    if self._process.poll() is None:
                        task()
                self._process.wait(_LONGEST_WAIT)
            except TimeoutExpired:
                self._stop()
            finally:
                _notice.note(-1)

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()


def silence() -> None:
    """For a process that compiles on purpose, or whose parent says so for it."""
    _notice.wanted, second_process.tried = False, True


def watch(watcher: Callable[[bool], object]) -> None:
    """Have this told whenever compiling begins, with True, and ends."""
    _notice.watcher = watcher


_notice, second_process = _Notice(), _SecondProcess()
event.register("numba:compile", _notice)

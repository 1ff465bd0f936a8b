"""Stay sound in a forked process, which inherits its parent's locks and pools but none of its threads."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from functools import cached_property
from typing import Any, TypeVar

from piazzi.errors import PiazziError

Lock = TypeVar("Lock")

_POLARS_PATIENCE = 3.0  # Seconds, for a job of a millisecond.
_FORKED_WITHOUT_EXEC = 0x40  # Among the flags of a Linux process.

_locks: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
_held = threading.local()


def held_across_fork(lock: Lock) -> Lock:
    """A fork waits for this lock, so that no child finds it taken or what it guards half changed.

    The newest is taken first. A thread that holds one of these locks may therefore take only older ones.
    """
    _locks[lock] = None
    return lock


def require_polars_threads() -> None:
    """Call before any work that Polars may share among its threads. Once they are lost, it would wait for ever."""
    global _polars_in_doubt, _trial
    if not _polars_in_doubt:
        return
    if _trial is None:  # Polars does not say whether the parent had started them, so give them a job.
        import polars as pl

        pl.thread_pool_size()  # Starts them if it had not.
        trial = threading.Thread(target=pl.read_csv, args=[b"x\n1\n"], daemon=True)
        trial.start()
        trial.join(_POLARS_PATIENCE)
        _trial = trial
    if _trial.is_alive():
        raise PiazziError(
            "This needs Polars, which cannot run in a process that was forked after its parent had used it.",
            'Start the workers by "spawn", as in multiprocessing.get_context("spawn").Pool(), '
            "or give them arrays of numbers.",
        )
    _polars_in_doubt = False


def _began_as_fork() -> bool:
    """For a worker that imports Piazzi for itself. Only Linux tells."""
    with contextlib.suppress(OSError, IndexError, ValueError), open("/proc/self/stat", "rb") as status:
        return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return False


def _take_locks() -> None:
    _held.locks, _held.is_alone = [], threading.active_count() == 1
    for reference in reversed(_locks.keyrefs()):
        if (lock := reference()) is not None:
            lock.acquire()
            _held.locks.append(lock)


def _release_locks() -> None:
    while _held.locks:
        _held.locks.pop().release()


def _begin_child() -> None:
    global _polars_in_doubt, _trial
    _polars_in_doubt, _trial = "polars" in sys.modules, None
    _release_locks()
    if sys.version_info < (3, 12) and not _held.is_alone:
        _renew_property_locks()


def _renew_property_locks() -> None:
    """Python 3.11 computes a cached property under one lock for the whole class."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("piazzi.")]
    for owner in {member for module in modules for member in vars(module).values() if isinstance(member, type)}:
        for member in vars(owner).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


_polars_in_doubt = "polars" in sys.modules and _began_as_fork()
_trial: threading.Thread | None = None

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_begin_child)

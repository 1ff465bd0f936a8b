"""Share work among cores so that the answer does not depend on how many there are."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from piazzi.errors import PiazziError
from piazzi.kernels.instructions import BLOCK

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

CELLS_PER_CHUNK = 1 << 18  # Less work than this is over before another thread has woken.
_LONGEST_CHUNK = 1 << 21  # Rows; Ctrl-C is noticed between chunks.


def thread_count() -> int:
    setting = os.environ.get("PIAZZI_THREADS", "")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise PiazziError(f"PIAZZI_THREADS is {setting!r}.", "Set it to a whole number from 1, or unset it.")
    return int(setting)


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(workers, "piazzi")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A child inherits the pool but not its threads.


def chunks(count: int, width: int) -> list[tuple[int, int]]:
    """Row ranges that depend only on the shape of the job."""
    if count * width <= CELLS_PER_CHUNK:
        return [(0, count)]
    most = 32 if width <= 256 else 8  # Each chunk holds a summary of width² numbers.
    rows = min(max(CELLS_PER_CHUNK // width, count // most, width), _LONGEST_CHUNK) // BLOCK * BLOCK + BLOCK
    return [(start, min(start + rows, count)) for start in range(0, count, rows)]


def in_parallel(work: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    """[work(*job) for job in jobs], with the calling thread as one of the workers."""
    if len(jobs) == 1 or (threads := thread_count()) == 1:
        return [work(*job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    waiting = iter(range(len(jobs)))

    def drain() -> None:
        for index in waiting:
            results[index] = work(*jobs[index])

    helpers = [_pool(threads - 1).submit(drain) for _ in range(min(threads, len(jobs)) - 1)]
    try:
        drain()
    finally:
        list(waiting)  # After an error or Ctrl-C, leave the others nothing to start.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results

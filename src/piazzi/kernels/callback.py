"""Let a compiled descent call Python before each sweep."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from typing import Any, Protocol

_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int)


class Refiller(Protocol):
    def refill(self) -> None: ...

    def spoil(self) -> None:
        """Leave columns that end the descent soon, since an exception cannot pass through it."""


class _Callback:
    job: Any = None
    error: BaseException | None = None

    def __init__(self) -> None:
        # Ctrl-C in the kernel is raised as soon as Python runs again. On entry to a function that is before any
        # `try`, and ctypes would print and drop it. A generator resumes inside one.
        serving = self._serve()
        next(serving)
        self.function = _C_FUNCTION(serving.__next__)
        self.address = ctypes.cast(self.function, ctypes.c_void_p).value

    def _serve(self) -> Iterator[int]:
        while True:
            try:
                while True:
                    yield 0
                    if self.error is None:
                        self.job.refill()
            except GeneratorExit:
                return
            except BaseException as error:
                self.error = error
                self.job.spoil()


_idle: list[_Callback] = []  # Threads, and a function that itself fits something, each need their own.


def calling_back(job: Refiller, kernel: Callable[..., None], *arguments: Any) -> None:
    """Run a kernel whose last argument is a supplier's address, and raise whatever the job did."""
    try:
        callback = _idle.pop()
    except IndexError:
        callback = _Callback()
    callback.job = job
    try:
        kernel(*arguments, callback.address)
    finally:
        error, callback.job, callback.error = callback.error, None, None
    _idle.append(callback)
    if error is not None:
        raise error

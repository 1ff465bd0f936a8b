"""The one place that says how kernels are compiled and cached."""

from __future__ import annotations

import contextlib
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.types.misc import unliteral
from numba.extending import register_jitable
from numpy.typing import NDArray

from piazzi import progress

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's allocator there is no reference counting to compile or run: callers own all memory.
# No fastmath, which would undo compensated sums and NaN checks.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def _version(path: Path) -> int:
    """A checksum of a source file and of every kernel file that it imports, however indirectly."""
    source = path.read_bytes()
    imported = re.findall(rb"^from piazzi\.kernels(?:\.| import )(\w+)", source, re.MULTILINE)
    return zlib.crc32(
        source + repr([_version(Path(__file__).with_name(f"{m.decode()}.py")) for m in imported]).encode()
    )


def _dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    compiled: Any = numba.jit(**_OPTIONS, **options)(function)
    # Left alone, Numba compiles a callee again for each literal that a caller passes.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda args, keywords: typed(tuple(map(unliteral, args)), keywords)
    return compiled


class _Cache(FunctionCache):
    """Numba's disk cache, quicker to open, and never a reason for a fit to fail."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first imports the whole compiler and scipy.linalg: a third of a short process.
        # Our kernels call none of that.
        try:
            found = self._load_overload(sig, target_context)
        except Exception:  # A damaged file, in whatever way: start again.
            with contextlib.suppress(OSError):
                self.flush()
            return None
        # Two processes that save different signatures at once can take the same file.
        return found if found is not None and found.signature.args == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk.
            super().save_overload(sig, data)


def kernel(function: Function) -> Function:
    """A function that Python calls: compiled on first use, cached on disk, and free of the GIL."""
    # Numba's cache misses a change to a callee in another file, so the name carries a checksum of them all.
    function.__qualname__ += f"_{_version(Path(function.__code__.co_filename)):08x}"
    compiled = _dispatcher(function, nogil=True)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, _dispatcher(function, no_cpython_wrapper=True))


def portable(function: Function) -> Function:
    """A function that is compiled where a kernel calls it, and plain Python elsewhere."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


class _FirstCompile(event.Listener):
    """Tells a person why the first fit after installing takes seconds."""

    told = False

    def on_start(self, started: Any) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("piazzi.")
        if ours and not self.told and sys.stderr is not None and (progress.announce_compiling or sys.stderr.isatty()):
            self.told = True
            print("Piazzi is compiling its kernels for this machine, once...", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        """The line needs no closing."""


event.register("numba:compile", _FirstCompile())

"""The one place that says how kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.types.misc import unliteral
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from piazzi.kernels.cache import KernelCache
from piazzi.kernels.codegen import KernelCompiler

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's allocator there is no reference counting to compile or run: callers own all memory.
# No fastmath, which would undo compensated sums and NaN checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}


def _dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    compiled: Any = cast(Any, numba.jit)(**_OPTIONS, **options)(function)
    # Left alone, Numba compiles a callee again for each literal that a caller passes.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda args, keywords: typed(tuple(map(unliteral, args)), keywords)
    return compiled


def kernel(function: Function) -> Function:
    """A function that Python calls: compiled on first use, cached on disk, and free of the GIL."""
    compiled, inner = _dispatcher(function, nogil=True), _dispatcher(function, no_cpython_wrapper=True)
    compiled._cache = KernelCache(function)
    # To another kernel it is a routine, which needs no entry from Python and no machine code of its own.
    compiled.get_call_template, compiled.get_overload = inner.get_call_template, inner.get_overload
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, _dispatcher(function, no_cpython_wrapper=True))


def portable(function: Function) -> Function:
    """A function that is compiled where a kernel calls it, and plain Python elsewhere."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def compiled_form(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Marks what chooses, from the types of its arguments, the code that stands for `function` in kernels."""
    return cast(Callable[[Function], Function], overload(function, jit_options=_OPTIONS))

"""Optimise each kernel once.

Numba optimises every function and makes its machine code, and then does both again inside each caller.
Our calls go eight deep, so that would double the time to compile.
"""

from __future__ import annotations

import gc
from typing import Any, Self

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_NEEDLESS_PASSES = {"InlineClosureLikes", "NopythonRewrites"}  # Kernels have no closures or array expressions.


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the linked module do all that these would."""
        module.data_layout = self._codegen._data_layout


class _RoutineLibrary(_KernelLibrary):
    """Holds a routine only for its callers to link."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Self:
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """With no machine code, there is nowhere to store it."""


class KernelCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, args: Any, returns: Any, flags: Any, locals: Any) -> None:
        library = (_RoutineLibrary if flags.no_cpython_wrapper else _KernelLibrary)(target.codegen(), "piazzi")
        library.enable_object_caching()
        super().__init__(typing, target, library, args, returns, flags, locals)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0].__name__ not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        """The garbage collector would spend a tenth of the time going over the compiler's objects."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

"""Compiled loops: run a tape over blocks of rows, and fold the results into small summaries."""

from numba import config
from numba.core.compiler_lock import global_compiler_lock

from piazzi.errors import PiazziError
from piazzi.forking import held_across_fork

if config.DISABLE_JIT:
    raise PiazziError(
        "NUMBA_DISABLE_JIT is set, and Piazzi's kernels use vector instructions that run only when compiled.",
        "Unset it, or set it to 0, in the process that fits.",
    )

held_across_fork(global_compiler_lock)

"""Refill the columns that a solver supplies to the tape, from inside a compiled descent."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import overload

from piazzi.kernels.compile import Floats
from piazzi.kernels.indirect import call_at

Supplier = tuple[int, Any]  # The address of a kernel, and the program that it takes with the parameters' values.


def supply(supplier: Supplier | None, values: Floats, memory: Floats) -> None:
    """Run it, and note in the tape's `memory` that its data is no longer loaded."""
    raise NotImplementedError("Only kernels call this.")


@overload(supply, jit_options={"_nrt": False})
def _supply(supplier, values, memory):  # type: ignore[no-untyped-def]
    def run(supplier, values, memory):  # type: ignore[no-untyped-def]
        call_at(supplier[0], (supplier[1], values))
        memory[-1] = 0.0

    return (lambda supplier, values, memory: None) if isinstance(supplier, types.NoneType) else run

"""Refill the columns that a solver supplies to the tape, from inside a compiled descent."""

from __future__ import annotations

from typing import Any

from numba import types

from piazzi.kernels.compile import Floats, compiled_form
from piazzi.kernels.indirect import call_at

Supplier = tuple[int, Any]  # The address of a kernel, and the program that it takes with the parameters' values.


def supply(supplier: Supplier | int, values: Floats, memory: Floats) -> None:
    """Run it, and note in the tape's `memory` that its data is no longer loaded.

    A bare number is 0 for none, or the address of a C function with no arguments. So a descent that calls back to
    Python is the same compiled code as one that does not.
    """
    raise NotImplementedError("Only kernels call this.")


@compiled_form(supply)
def _supply(supplier, values, memory):  # type: ignore[no-untyped-def]
    def run(supplier, values, memory):  # type: ignore[no-untyped-def]
        call_at(supplier[0], (supplier[1], values))
        memory[-1] = 0.0

    def call_back(supplier, values, memory):  # type: ignore[no-untyped-def]
        if supplier:
            call_at(supplier, ())
            memory[-1] = 0.0

    return call_back if isinstance(supplier, types.Integer) else run

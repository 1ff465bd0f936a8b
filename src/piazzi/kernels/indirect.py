"""Call a kernel by its address. Numba would otherwise compile it again inside every function above it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic


def address_of(kernel: Any, *arguments: Any) -> int:
    """Of the version that takes arguments like these. It must return nothing."""
    signature = tuple(map(numba.typeof, arguments))
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def cell(name: str) -> tuple[Callable[..., None], Any]:
    """A cached kernel can hold no address, but it can name a cell that each process fills.

    Returns what fills it, from the arguments of `address_of`, and what reads it in a kernel.
    """
    content, symbol = np.zeros(1, np.int64), f"piazzi_{name}"
    binding.add_symbol(symbol, content.ctypes.data)

    def fill(kernel: Any, *arguments: Any) -> None:
        content[0] = content[0] or address_of(kernel, *arguments)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        module = builder.module
        return builder.load(module.globals.get(symbol) or ir.GlobalVariable(module, ir.IntType(64), symbol))

    return fill, intrinsic(lambda typer: (types.intp(), emit))


set_interpreter, interpreter_address = cell("interpreter")
set_special, special_address = cell("special")


@intrinsic
def call_at(typer: Any, address: Any, arguments: Any) -> Any:
    """The tuple of `arguments` must have exactly the types that the address was found for."""
    kinds = tuple(map(types.unliteral, arguments))
    if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
        return None  # The callee would ignore the strides.

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = context.call_conv.get_function_type(types.none, kinds)
        values = [builder.extract_value(args[1], k) for k in range(len(kinds))]
        context.call_conv.call_function(
            builder, builder.inttoptr(args[0], shape.as_pointer()), types.none, kinds, values
        )

    return types.void(types.intp, arguments), emit

"""Call a kernel by its address. Numba would otherwise compile it again inside every function above it."""

from __future__ import annotations

from typing import Any

import numba
from numba import types
from numba.extending import intrinsic


def address_of(kernel: Any, *arguments: Any) -> int:
    """Of the version that takes arguments like these. It must return nothing."""
    signature = tuple(map(numba.typeof, arguments))
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_at(typer: Any, address: Any, arguments: Any) -> Any:
    """The tuple of `arguments` must have exactly the types that the address was found for."""
    kinds = tuple(map(types.unliteral, arguments))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = context.call_conv.get_function_type(types.none, kinds)
        values = [builder.extract_value(args[1], k) for k in range(len(kinds))]
        context.call_conv.call_function(
            builder, builder.inttoptr(args[0], shape.as_pointer()), types.none, kinds, values
        )

    return types.void(types.intp, arguments), emit

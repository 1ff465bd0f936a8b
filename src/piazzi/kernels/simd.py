"""A Numba type for eight float64 values that move through the processor together.

Explicit vectors make the kernels' speed and rounding independent of what the auto-vectoriser
accepts, and they compile faster than loops that it must analyse. LLVM splits them on narrower
hardware. Simd support + - * /, comparisons (giving a mask for `select`) and mixing with floats.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

WIDTH = 8
Simd = Any  # Values of this type exist only inside compiled code.

_DOUBLE, _INDEX, _WORD = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _WORDS = ir.VectorType(_DOUBLE, WIDTH), ir.VectorType(_WORD, WIDTH)


class _VectorType(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


_lanes, _mask = _VectorType("lanes"), _VectorType("mask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR if numba_type == _lanes else ir.VectorType(ir.IntType(1), WIDTH))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, WIDTH), order))


def _broadcast(builder: Any, value: Any) -> Any:
    if value.type != _DOUBLE:
        return value
    return _shuffle(builder, builder.insert_element(_VECTOR(None), value, _INDEX(0)), [0] * WIDTH)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: emit(builder, *(_broadcast(builder, a) for a in args))


def _overload(python_operator: Any, result: Any, emit: Callable[..., Any]) -> None:
    @infer_global(python_operator)
    class Template(AbstractTemplate):
        def generic(self, args: tuple[Any, ...], keywords: Any) -> Any:
            return result(*(a if a == _lanes else types.float64 for a in args)) if _lanes in args else None

    for pair in ((_VectorType, _VectorType), (_VectorType, types.Float), (types.Float, _VectorType)):
        lower_builtin(python_operator, *pair)(_lowering(emit))


_overload(operator.add, _lanes, ir.IRBuilder.fadd)
_overload(operator.sub, _lanes, ir.IRBuilder.fsub)
_overload(operator.mul, _lanes, ir.IRBuilder.fmul)
_overload(operator.truediv, _lanes, ir.IRBuilder.fdiv)
_overload(operator.lt, _mask, lambda b, u, v: b.fcmp_ordered("<", u, v))
_overload(operator.le, _mask, lambda b, u, v: b.fcmp_ordered("<=", u, v))
_overload(operator.gt, _mask, lambda b, u, v: b.fcmp_ordered(">", u, v))
_overload(operator.eq, _mask, lambda b, u, v: b.fcmp_ordered("==", u, v))
_overload(operator.ne, _mask, lambda b, u, v: b.fcmp_unordered("!=", u, v))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *args: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR] * len(args))
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v8f64"), args)

    return emit


def _on_bits(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda b, *args: b.bitcast(emit(b, *(b.bitcast(a, _WORDS) for a in args)), _VECTOR)


def _words(value: int) -> Any:
    return ir.Constant(_WORDS, [value] * WIDTH)


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typer, u: (_lanes(u), _lowering(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typer, u, v: (_lanes(u, v), _lowering(emit)))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typer, u, v, w: (_lanes(u, v, w), _lowering(emit)))


splat = _unary(lambda builder, u: u)
magnitude = _unary(_llvm("fabs"))
square_root = _unary(_llvm("sqrt"))
floor = _unary(_llvm("floor"))
copy_sign = _binary(_llvm("copysign"))
fma = _ternary(_llvm("fma"))  # u·v + w, rounded once.
select = _ternary(ir.IRBuilder.select)

# The lowest 11 bits become the exponent field, and back.
low_bits_to_exponent = _unary(_on_bits(lambda b, u: b.shl(u, _words(52))))
exponent_to_low_bits = _unary(_on_bits(lambda b, u: b.or_(b.lshr(u, _words(52)), _words(0x433 << 52))))
# The same digits in [1, 2).
significand = _unary(_on_bits(lambda b, u: b.or_(b.and_(u, _words(2**52 - 1)), _words(0x3FF << 52))))


def _stir(builder: Any, state: Any, value: Any) -> Any:
    product = builder.mul(builder.xor(state, value), _words(0x2545F4914F6CDD1D))
    return builder.xor(product, builder.lshr(product, _words(29)))


# One step of a hash. It is one-to-one in both arguments, so a single changed value always shows.
stir = _binary(_on_bits(_stir))


@intrinsic
def total(typer: Any, u: Any) -> Any:
    """The sum of the lanes, pairwise, in a fixed order."""

    def emit(builder: Any, vector: Any) -> Any:
        for distance in (4, 2, 1):
            vector = builder.fadd(vector, _shuffle(builder, vector, [i ^ distance for i in range(WIDTH)]))
        return builder.extract_element(vector, _INDEX(0))

    return types.float64(u), _lowering(emit)


@intrinsic
def lane(typer: Any, u: Any, index: Any) -> Any:
    return types.float64(u, types.intp), lambda context, builder, _, args: builder.extract_element(*args)


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(typer: Any, memory: Any, index: Any) -> Any:
    """memory.flat[index : index + 8], unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=8)

    return _lanes(memory, types.intp), emit


@intrinsic
def store(typer: Any, memory: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args), align=8)

    return types.void(memory, types.intp, _lanes), emit


@intrinsic
def load_at(typer: Any, address: Any) -> Any:
    """The eight consecutive values at a raw address."""

    def emit(builder: Any, where: Any) -> Any:
        return builder.load(builder.inttoptr(where, _VECTOR.as_pointer()), align=1)

    return _lanes(types.intp), _lowering(emit)


@intrinsic
def prefetch(typer: Any, address: Any) -> Any:
    """Ask for a cache line ahead of its use. Any address is safe."""

    def emit(builder: Any, where: Any) -> None:
        pointer = builder.inttoptr(where, cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INDEX(0), _INDEX(2), _INDEX(1)])

    return types.void(types.intp), _lowering(emit)


@intrinsic
def gather_at(typer: Any, address: Any, stride: Any, last: Any) -> Any:
    """Eight values `stride` bytes apart. Simd beyond the `last` repeat it, so nothing outside is read."""

    def emit(builder: Any, where: Any, step: Any, final: Any) -> Any:
        vector = _VECTOR(None)
        for i in range(WIDTH):
            index = builder.select(builder.icmp_signed("<", final, _WORD(i)), final, _WORD(i))
            pointer = builder.inttoptr(builder.add(where, builder.mul(index, step)), _DOUBLE.as_pointer())
            vector = builder.insert_element(vector, builder.load(pointer, align=1), _INDEX(i))
        return vector

    return _lanes(types.intp, types.intp, types.intp), _lowering(emit)


@intrinsic
def from_bits(typer: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, _, args: builder.bitcast(args[0], _DOUBLE)


@intrinsic
def horner(typer: Any, u: Any, coefficients: Any) -> Any:
    """The polynomial with these coefficients, highest power first."""

    def emit(builder: Any, x: Any, packed: Any) -> Any:
        result, *rest = (_broadcast(builder, c) for c in cgutils.unpack_tuple(builder, packed))
        for coefficient in rest:
            result = _llvm("fma")(builder, result, x, coefficient)
        return result

    return _lanes(u, coefficients), _lowering(emit)

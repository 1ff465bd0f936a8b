"""Run a tape's instructions over one block of rows.

Columns arrive as a table with a row per column: its address, the bytes between its values, and the
bytes between one problem of a batch and the next. So no column is copied, whatever its layout.
"""

from __future__ import annotations

import math

import numpy as np

from piazzi.kernels import elementary
from piazzi.kernels import instructions as t
from piazzi.kernels.compile import Floats, Integers, kernel, routine
from piazzi.kernels.indirect import call_at, interpreter_address, set_interpreter, special_address
from piazzi.kernels.simd import (
    WIDTH,
    Simd,
    fma,
    from_bits,
    gather_at,
    load,
    load_at,
    magnitude,
    prefetch,
    select,
    splat,
    square_root,
    store,
    total,
)

_AHEAD = 16 * t.BLOCK  # Bytes: two blocks.
_WHOLE, _REAL = np.empty((0, 0), np.int64), np.empty(0)


@routine
def misalignment(memory: Floats) -> int:
    """How many values to skip so that lanes do not straddle cache lines."""
    return int(-np.int64(memory.ctypes.data) >> 3) & (WIDTH - 1)


@routine
def read(address: int, stride: int, remaining: int) -> Simd:
    """The next lanes of a column; past its end they repeat its last value."""
    if stride == 8 and remaining >= WIDTH:
        prefetch(address + _AHEAD)  # The processor's own prefetcher loses track of many columns, read by turns.
        return load_at(address)
    if remaining >= WIDTH:
        return gather_at(address, stride, WIDTH)
    return gather_at(address, stride, remaining - 1)


@routine
def _from_c_library(op: int, u: float, v: float) -> float:
    if op == t.SIN:
        return math.sin(u)
    if op == t.COS:
        return math.cos(u)
    if op == t.TAN:
        return math.tan(u)
    if op == t.ASIN:
        return math.asin(u)
    if op == t.ACOS:
        return math.acos(u)
    if op == t.ATAN2:
        return math.atan2(u, v)
    if op == t.SINH:
        return math.sinh(u)
    if op == t.COSH:
        return math.cosh(u)
    if op == t.ERF:
        return math.erf(u)
    if op == t.ERFC:
        return math.erfc(u)
    if op == t.LOG10:
        return math.log10(u)
    if op == t.LOG2:
        return math.log2(u)
    if op == t.POW:
        return math.pow(u, v)
    return math.lgamma(u)


@routine
def _small_angles(memory: Floats, start: int, count: int) -> bool:
    large = splat(0.0)
    for i in range(0, count, WIDTH):
        large = select(magnitude(load(memory, start + i)) <= elementary.LARGEST_ANGLE, large, 1.0)
    return total(large) == 0.0


@kernel
def _execute(
    code: Integers, first: int, last: int, values: Floats, table: Integers, problem: int, row: int, count: int,
    memory: Floats,
) -> None:  # fmt: skip
    for k in range(first, last):
        op, out, a, b, c = code[k, 0], code[k, 1], code[k, 2], code[k, 3], code[k, 4]
        mask_a, mask_b, mask_c = code[k, 5], code[k, 6], code[k, 7]
        i = 0
        if op == t.CONSTANT:
            store(memory, out, splat(from_bits(a)))
        elif op == t.PARAMETER:
            store(memory, out, splat(values[a]))
        elif op == t.COLUMN:
            stride = table[a, 1]
            address = table[a, 0] + row * stride + problem * table[a, 2]
            while i < count:
                store(memory, out + i, read(address + i * stride, stride, count - i))
                i += WIDTH
        elif op <= t.MULZ:  # The commonest operations, each in a loop of its own.
            _arithmetic(op, memory, out, a, b, mask_a, mask_b, count)
        elif op < t.SIN or (op <= t.COS and _small_angles(memory, a, count)):
            while i < count:
                u, v = load(memory, a + (i & mask_a)), load(memory, b + (i & mask_b))
                store(memory, out + i, _on_lanes(op, u, v, load(memory, c + (i & mask_c))))
                i += WIDTH
        elif op > t.LGAMMA:
            call_at(special_address(), (code, k, op - t.LGAMMA - 1, count, memory))
        else:
            value = 0.0
            while i < count or i & (WIDTH - 1):
                if i < count:
                    value = _from_c_library(op, memory[a + (i & mask_a)], memory[b + (i & mask_b)])
                memory[out + i] = value
                i += 1


@routine
def _arithmetic(op: int, memory: Floats, out: int, a: int, b: int, mask_a: int, mask_b: int, count: int) -> None:
    i = 0
    if op == t.MUL:
        while i < count:
            store(memory, out + i, load(memory, a + (i & mask_a)) * load(memory, b + (i & mask_b)))
            i += WIDTH
    elif op == t.ADD:
        while i < count:
            store(memory, out + i, load(memory, a + (i & mask_a)) + load(memory, b + (i & mask_b)))
            i += WIDTH
    elif op == t.SUB:
        while i < count:
            store(memory, out + i, load(memory, a + (i & mask_a)) - load(memory, b + (i & mask_b)))
            i += WIDTH
    elif op == t.MULZ:
        while i < count:
            u, v = load(memory, a + (i & mask_a)), load(memory, b + (i & mask_b))
            store(memory, out + i, select(u == 0.0, 0.0, select(v == 0.0, 0.0, u * v)))
            i += WIDTH
    elif op == t.DIV:
        while i < count:
            store(memory, out + i, load(memory, a + (i & mask_a)) / load(memory, b + (i & mask_b)))
            i += WIDTH
    else:
        while i < count:
            store(memory, out + i, load(memory, a + (i & mask_a)))
            i += WIDTH


@routine
def _on_lanes(op: int, u: Simd, v: Simd, w: Simd) -> Simd:
    if op == t.EXP:
        return elementary.exp(u)
    if op == t.NEG:
        return 0.0 - u
    if op == t.DIVZ:
        return select(u == 0.0, 0.0, u / v)
    if op == t.ABS:
        return magnitude(u)
    if op == t.SQRT:
        return square_root(u)
    if op == t.SIGN:
        return select(u < 0.0, -1.0, select(u > 0.0, 1.0, u))
    if op == t.MIN:
        return select(u != u, u, select(u < v, u, v))
    if op == t.MAX:
        return select(u != u, u, select(v < u, u, v))
    if op == t.WHERE:
        return select(u == 0.0, w, select(u != u, u, v))
    if op == t.SUM_ERROR:
        return elementary.sum_error(u, v)
    if op == t.PRODUCT_ERROR:
        return fma(u, v, 0.0 - u * v)
    if op == t.EXPM1:
        return elementary.expm1(u)
    if op == t.TANH:
        return elementary.tanh(u)
    if op == t.LOG:
        return elementary.log(u)
    if op == t.LOG1P:
        return elementary.log1p(u)
    if op == t.ATAN:
        return elementary.atan(u)
    if op >= t.SIN:
        return elementary.sine(u, 1.0 if op == t.COS else 0.0)
    # A comparison with NaN is false, as in NumPy.
    if op == t.LT:
        return select(u < v, 1.0, 0.0)
    if op == t.LE:
        return select(u <= v, 1.0, 0.0)
    if op == t.EQ:
        return select(u == v, 1.0, 0.0)
    return select(u != v, 1.0, 0.0)


def link_interpreter() -> None:
    """Compile it, or load it, and tell the kernels that call `run` where it is."""
    set_interpreter(_execute, _WHOLE, 0, 0, _REAL, _WHOLE, 0, 0, 0, _REAL)


@routine
def run(
    code: Integers, first: int, last: int, values: Floats, table: Integers, problem: int, row: int, count: int,
    memory: Floats,
) -> None:  # fmt: skip
    """Execute instructions first..last on `count` rows from `row`. Overwrites `memory`."""
    call_at(interpreter_address(), (code, first, last, values, table, problem, row, count, memory))


@routine
def run_block(
    code: Integers, values: Floats, table: Integers, problem: int, row: int, count: int, fresh: bool,
    loaded: bool, memory: Floats,
) -> None:  # fmt: skip
    """Fill the output registers for one block, with zeros in the lanes past its end.

    `fresh` says that the parameter values are new; `loaded`, that the block's data is still in memory.
    """
    uniform_end, data_end = code[0, t.UNIFORM_END], code[0, t.DATA_END]
    for stage in range(1 - fresh, 2):
        first = 1 if stage == 0 else data_end if loaded else uniform_end
        last = uniform_end if stage == 0 else code[0, t.MIXED_END]
        run(code, first, last, values, table, problem, row, count if stage else 1, memory)
    i = count
    while i & (WIDTH - 1):
        for j in range(code[0, t.OUTPUTS]):
            memory[j * t.PITCH + i] = 0.0
        i += 1


@kernel
def evaluate_rows(
    code: Integers, values: Floats, table: Integers, start: int, stop: int, memory: Floats, out: Floats
) -> None:
    """Write the outputs for rows start..stop into out[:, start:stop]."""
    memory = memory[misalignment(memory) :]
    for row in range(start, stop, t.BLOCK):
        count = min(t.BLOCK, stop - row)
        run_block(code, values, table, 0, row, count, row == start, False, memory)
        for j in range(out.shape[0]):
            for i in range(0, count - WIDTH + 1, WIDTH):
                store(out, j * out.shape[1] + row + i, load(memory, j * t.PITCH + i))
            for i in range(count - count % WIDTH, count):
                out[j, row + i] = memory[j * t.PITCH + i]

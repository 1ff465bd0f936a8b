"""A fingerprint of rows that depends neither on their order nor on how they are cut into batches."""

from __future__ import annotations

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.interpreter import read
from piazzi.kernels.simd import WIDTH, splat, stir, store


@kernel
def hash_rows(table: Integers, count: int, lanes: Floats, bits: Integers) -> int:
    """The sum of a hash of each row, modulo 2⁶⁴. `lanes` and `bits` are one scratch array of WIDTH cells."""
    total = 0
    for i in range(0, count, WIDTH):
        state = splat(1.0)
        for k in range(table.shape[0]):
            state = stir(state, read(table[k, 0] + i * table[k, 1], table[k, 1], count - i))
        store(lanes, 0, stir(state, splat(0.0)))
        for j in range(WIDTH):
            total += bits[j] if i + j < count else 0
    return total

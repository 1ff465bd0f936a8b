"""A fingerprint of rows that depends neither on their order nor on how they are cut into batches."""

from __future__ import annotations

from piazzi.kernels.compile import Floats, Integers, kernel
from piazzi.kernels.interpreter import read
from piazzi.kernels.lanes import WIDTH, splat, stir, store


@kernel
def hash_rows(table: Integers, count: int, out: Floats) -> None:
    """Set the bits of out[i] to a hash of row i. `out` has WIDTH cells to spare."""
    for i in range(0, count, WIDTH):
        state = splat(1.0)
        for k in range(table.shape[0]):
            state = stir(state, read(table[k, 0] + i * table[k, 1], table[k, 1], count - i))
        store(out, i, stir(state, splat(0.0)))

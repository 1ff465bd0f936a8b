"""The length of each row's gradient after a small matrix, in one pass."""

from __future__ import annotations

from piazzi.kernels.compile import Floats, kernel
from piazzi.kernels.simd import WIDTH, fma, load, select, splat, square_root, store, total


@kernel
def projected_lengths(root: Floats, vectors: Floats, out: Floats) -> bool:
    """Fill `out` with |rootᵀ·v| for each column v, of which there are at least WIDTH.

    Returns whether every length can be trusted: no square has overflowed or vanished.
    """
    count, doubtful = vectors.shape[1], splat(0.0)
    for start in range(0, count, WIDTH):
        i, squares = min(start, count - WIDTH), splat(0.0)
        for k in range(root.shape[1]):
            part = splat(0.0)
            for j in range(root.shape[0]):
                part = fma(load(vectors, j * count + i), root[j, k], part)
            squares = fma(part, part, squares)
        store(out, i, square_root(squares))
        doubtful = select(squares < 1e-300, 1.0, select(squares > 1e300, 1.0, doubtful))
    return total(doubtful) == 0.0

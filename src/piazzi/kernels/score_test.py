"""Rao's score test for many new terms at once: what each would take from the RSS, to first order."""

from __future__ import annotations

import numpy as np

from piazzi.kernels.compile import Floats, kernel
from piazzi.kernels.simd import WIDTH, fma, load, select, splat, store
from piazzi.kernels.tape import aligned


def in_lanes(words: Floats) -> Floats:
    """(words, rows) as (blocks, rows, lanes), padded with zeros."""
    count, rows = words.shape
    blocks = aligned(-(-count // WIDTH), rows, WIDTH)
    blocks[:] = np.pad(words, ((0, -count % WIDTH), (0, 0))).reshape(-1, WIDTH, rows).transpose(0, 2, 1)
    return blocks


def score_tests(words: Floats, weights: Floats, basis: Floats, residual: Floats) -> tuple[Floats, Floats]:
    """The gain and the coefficient of each direction weight·word, (weights, words), for words `in_lanes`.

    `basis` is orthonormal, (rows, parameters), and spans the Jacobian; the residual is orthogonal to it.
    With d a direction, the gain is (d·r)²/(|d|² - |Qᵀd|²).
    """
    against = np.zeros((len(residual), (basis.shape[1] + 4) // 4 * 4))
    against[:, 0], against[:, 1 : 1 + basis.shape[1]] = residual, basis
    gains, steps = np.empty((2, len(weights), len(words) * WIDTH))
    _score(words, weights, against, gains, steps)
    return gains, steps


@kernel
def _score(words: Floats, weights: Floats, against: Floats, gains: Floats, steps: Floats) -> None:
    for block in range(words.shape[0]):
        lanes = words[block]
        for s in range(weights.shape[0]):
            along = inside = whole = splat(0.0)
            for k in range(0, against.shape[1], 4):
                a = b = c = d = whole = splat(0.0)
                for i in range(against.shape[0]):
                    u = weights[s, i] * load(lanes, i * WIDTH)
                    a, b = fma(u, splat(against[i, k]), a), fma(u, splat(against[i, k + 1]), b)
                    c, d = fma(u, splat(against[i, k + 2]), c), fma(u, splat(against[i, k + 3]), d)
                    whole = fma(u, u, whole)
                if k == 0:
                    along, a = a, splat(0.0)
                inside = inside + a * a + b * b + c * c + d * d
            new = whole - inside > 1e-12 * whole  # False for NaN too.
            step = select(new, along / (whole - inside), 0.0)
            store(steps[s], block * WIDTH, step)
            store(gains[s], block * WIDTH, select(new, step * along, 0.0))

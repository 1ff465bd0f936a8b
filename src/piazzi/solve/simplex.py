"""The exact minimum of Σ ρ(r - Xδ), where ρ(u) is τ·u above zero and (τ - 1)·u below, subject to walls·δ ≤ room.

A minimum lies at a vertex, where p rows (the basis) have no residual. Each pivot frees the basis row
whose edge falls most steeply and follows that edge past as many other rows as keep it falling.
Barrodale and Roberts (1973), SIAM J. Numer. Anal. 10(5), 839-848.

A wall is a row that costs nothing on one side and infinity on the other. The first basis is p
artificial rows, δ_j = 0, that cost nothing on either; one that stays marks a direction with no effect.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from piazzi.errors import FitError
from piazzi.kernels.compile import Floats
from piazzi.kernels.pivots import FIELDS, first_state, make_pivots, renew_edges

_PIVOTS_PER_INVERSION = 25
_FEW_ROWS = 2000


def best_vertex(design: Floats, residuals: Floats, quantile: float, walls: Floats, room: Floats) -> Floats:
    """δ, for the transposed design (p, n), which is overwritten; walls (k, p); and room (k,) ≥ 0."""
    sizes = np.array([np.abs(row).sum() for row in design]) if design.size > 1e5 else np.abs(design).sum(axis=1)
    units = 1 / np.where(sizes > 1e-300, sizes, 1.0)
    design *= units[:, None]
    if not len(walls):
        return units * _solve(design, residuals, quantile, walls, room)
    walls = walls * units
    heights = np.abs(walls).max(axis=1, initial=1e-300)
    return units * _solve(design, residuals, quantile, walls / heights[:, None], room / heights)


def _solve(design: Floats, residuals: Floats, quantile: float, walls: Floats, room: Floats) -> Floats:
    """Rows far from a pilot fit keep their signs, so they only add a constant pull. That is then checked.

    Portnoy and Koenker (1997), Stat. Sci. 12(4), 279-300.
    """
    p, n = design.shape
    size, pilot = int(((p + 1) * n) ** (2 / 3)), np.zeros(p)
    if n > max(_FEW_ROWS, 3 * size):
        drawn = np.sort(np.random.default_rng(0).integers(n, size=size))
        pilot = _solve(design[:, drawn], residuals[drawn], quantile, walls, room)
        residuals, room = residuals - pilot @ design, np.maximum(room - walls @ pilot, 0.0)
        # A row of high leverage is soon reached, however far it lies.
        spread = np.einsum("jn,jn->j", design, design) + 1e-300
        distances = np.abs(residuals) / np.sqrt(np.einsum("jn,jn,j->n", design, design, 1 / spread) + 1e-300)
        costs = np.where(residuals < 0, quantile - 1, quantile)
        near = np.zeros(n, dtype=bool)
        while 2 * size < n:
            near[np.argpartition(distances, size)[:size]] = True
            for _ in range(4):
                pull = design @ np.where(near, 0.0, costs)
                step = _pivot(design[:, near], residuals[near], quantile, walls, room, pull)
                if step is None:
                    break
                crossed = (costs * (residuals - step @ design) < 0) & ~near
                if not crossed.any():
                    return pilot + step
                if crossed.sum() > size:
                    break
                near |= crossed
            size *= 2
    step = _pivot(design, residuals, quantile, walls, room, np.zeros(p))
    if step is None:
        raise _lost()
    return pilot + step


def _pivot(
    design: Floats, residuals: Floats, quantile: float, walls: Floats, room: Floats, pull: Floats
) -> Floats | None:
    """Minimise the loss less pull·δ. None if that falls without end."""
    (p, n), k = design.shape, len(room)
    rows, targets, state = np.empty((p, n + k + p)), np.zeros(n + k + p), np.empty((FIELDS, n + k + p))
    edges, basis, gram = np.eye(p), np.arange(n + k, n + k + p), design.dot(design.T)
    rows[:, :n], rows[:, n : n + k], rows[:, n + k :] = design, walls.T, edges
    targets[:n], targets[n : n + k] = residuals, room
    first_state(targets, n, k, quantile, _nudges(len(targets)), state)
    work, met = np.zeros((3, p)), np.empty(len(targets), np.int64)
    for _ in range(100 + 10 * p + n // 10):
        made = make_pivots(rows, n, pull, state, basis, edges, edges.dot(gram), _PIVOTS_PER_INVERSION, work, met)
        if made < 0:
            return None
        if not made:  # Edges that no pivot has blurred confirm the optimum.
            step = (wanted := targets.take(basis)).dot(edges)
            step += (wanted - step.dot(rows.take(basis, axis=1))).dot(edges)  # An inverse alone is not stable.
            if not math.isfinite(sum(step.tolist())):
                break
            return step
        renew_edges(rows, basis, edges, work, met)
    raise _lost()


@lru_cache(maxsize=4)
def _nudges(count: int) -> Floats:
    """Rows that tie at zero are ordered by an infinitesimal random shift, so that no basis can return."""
    return 1 + np.random.default_rng(0).random(count)


def _lost() -> FitError:
    return FitError(
        "The least absolute deviations could not be found: the model's terms are too nearly dependent.",
        "Remove a term, or centre and rescale the predictors.",
    )

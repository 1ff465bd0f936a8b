"""The exact minimum of Σ ρ(r - Xδ), where ρ(u) is τ·u above zero and (τ - 1)·u below, subject to walls·δ ≤ room.

A minimum lies at a vertex, where p rows (the basis) have no residual. Each pivot frees the basis row
whose edge falls most steeply and follows that edge past as many other rows as keep it falling.
Barrodale and Roberts (1973), SIAM J. Numer. Anal. 10(5), 839-848.

A wall is a row that costs nothing on one side and infinity on the other. The first basis is p
artificial rows, δ_j = 0, that cost nothing on either; one that stays marks a direction with no effect.
"""

from __future__ import annotations

import numpy as np

from piazzi.errors import FitError
from piazzi.kernels.compile import Floats, Integers

_FLAT = 1e-13  # A slope below this share of its direction's size is rounding.
_PIVOTS_PER_INVERSION = 25
_FEW_ROWS = 2000


def best_vertex(design: Floats, residuals: Floats, quantile: float, walls: Floats, room: Floats) -> Floats:
    """δ, for the transposed design (p, n), which is overwritten; walls (k, p); and room (k,) ≥ 0."""
    sizes = np.array([np.abs(row).sum() for row in design])
    units = 1 / np.where(sizes > 1e-300, sizes, 1.0)
    design *= units[:, None]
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
    rows = np.concatenate([design, walls.T, np.eye(p)], axis=1)
    targets = np.concatenate([residuals, room, np.zeros(p)])
    above = np.repeat([quantile, 0.0, 0.0], [n, k, p])
    below = np.repeat([1 - quantile, np.inf, 0.0], [n, k, p])
    widths, gram = above + below, design @ design.T
    signs, gaps = np.where(targets < 0, -1.0, 1.0), np.abs(targets)
    costs = np.where(targets < 0, -below, above)
    # Rows that tie at zero are ordered by an infinitesimal random shift, so that no basis can return.
    first_nudges = 1 + np.random.default_rng(0).random(len(targets))
    nudges = first_nudges
    basis = np.arange(n + k, n + k + p)
    edges, curved = np.eye(p), gram.copy()  # Edge j moves basis row j alone; curved = edges·gram.
    idle, stale = np.zeros(p, dtype=bool), 0

    for _ in range(1000 + 100 * p + 2 * n):
        along, flat = edges @ (rows @ costs + pull), _FLAT * np.abs(edges).sum(axis=1)
        falls = np.maximum(along - below[basis], -along - above[basis]) - flat
        falls[idle] = 0.0
        optimal = not (falls > 0).any()
        if optimal and not stale:
            return np.linalg.solve(rows[:, basis].T, targets[basis])
        if optimal or stale == _PIVOTS_PER_INVERSION:
            edges = np.linalg.inv(rows[:, basis])
            curved, stale = edges @ gram, 0
            continue
        lengths = np.sqrt(np.abs(np.einsum("ij,ij->i", curved, edges))) + flat
        j = int((falls / lengths).argmax())
        way = 1.0 if along[j] > 0 else -1.0
        effects = edges[j] @ rows
        effects[basis] = 0.0
        effects[n:][np.abs(effects[n:]) < 10 * flat[j]] = 0.0
        rates = (way * effects) * signs  # How fast each row's gap closes.
        passed = _line_search(gaps, nudges, rates, widths, float(falls[j]))
        if passed is None or abs(rates[passed[-1]]) < flat[j]:
            if falls[j] > 1e3 * flat[j] and passed is None:
                return None
            idle[j] = True
            continue

        entering, leaving, crossed = int(passed[-1]), basis[j], passed[:-1]
        if gaps[entering] > 0:
            gaps, nudges = _advance(gaps, rates, entering, leaving), first_nudges
        else:
            nudges = _advance(nudges, rates, entering, leaving)
        signs[crossed], signs[leaving] = -signs[crossed], -way
        changed = np.concatenate([crossed, basis[j : j + 1]])
        costs[changed], costs[entering] = np.where(signs[changed] < 0, -below[changed], above[changed]), 0.0
        shares = edges @ rows[:, entering]
        for matrix in (edges, curved):
            pivot = matrix[j] / shares[j]
            matrix -= shares[:, None] * pivot
            matrix[j] = pivot
        basis[j], idle[:], stale = entering, False, stale + 1
    raise _lost()


def _line_search(gaps: Floats, nudges: Floats, rates: Floats, widths: Floats, fall: float) -> Integers | None:
    """The rows that the edge meets, in order, up to the one at which it stops falling."""
    closing = (rates > 0).nonzero()[0]
    gaps, rates = gaps[closing], rates[closing]
    times = gaps / rates
    if len(tied := (gaps == 0).nonzero()[0]):
        times[tied] = -rates[tied] / nudges[closing[tied]]
    count = 64
    while True:
        order = np.argpartition(times, count)[:count] if 4 * count < len(times) else np.arange(len(times))
        order = order[times[order].argsort()]
        last = int((rates[order] * widths[closing[order]]).cumsum().searchsorted(fall))
        if last < len(order):
            return closing[order[: last + 1]]
        if len(order) == len(times):
            return None
        count *= 8


def _advance(gaps: Floats, rates: Floats, entering: int, leaving: int) -> Floats:
    time = gaps[entering] / rates[entering]
    gaps = np.abs(gaps - time * rates)
    gaps[entering], gaps[leaving] = 0.0, time
    return gaps


def _lost() -> FitError:
    return FitError(
        "The least absolute deviations could not be found: the model's terms are too nearly dependent.",
        "Remove a term, or centre and rescale the predictors.",
    )

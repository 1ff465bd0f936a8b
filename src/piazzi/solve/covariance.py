"""From the factor R at a minimum to its uncertainty, and to what the data leaves undetermined."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.kernels.qr import invert_factor
from piazzi.model.evaluator import Evaluator
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.optimum import Coordinates, Finding, Optimum


def covariance_at(objective: Objective, minimum: Minimum, redundant: Collection[str] | None = None) -> Optimum:
    """`redundant` names the parameters that the data would not determine if there were no bounds, if that is known."""
    layout, values, factor = objective.layout, objective.named(minimum.values), minimum.factor
    findings: tuple[Finding, ...] = ()
    if objective.box is not layout.open_box or layout.jumps:
        for j, (name, ends) in enumerate(objective.bounds.items()):
            spare = redundant is None or name in redundant
            if values[name] in ends and not (spare and _made_up_for(objective, minimum, j)):
                findings += (_at_bound(name, values[name]),)
            elif name in layout.jumps and not factor[:, j].any():
                findings += (_at_step(name),)
    pinned = tuple(finding.names[0] for finding in findings) if findings else ()

    free, p, tolerance = layout.free, len(layout.free), objective.evaluator.rank_tolerance
    root, norms = np.empty((p, p)), np.empty(p)
    kept: Any = slice(p)
    if not pinned and invert_factor(factor, root, norms) > 1e3 * tolerance:
        at = Coordinates(objective.loss.curve, values, free, root, norms.tolist())
    else:
        kept = [j for j, name in enumerate(free) if name not in pinned]
        root, null, null_error = pseudo_inverse_root(factor[:, kept], tolerance)
        at = Coordinates(objective.loss.curve, values, tuple(free[j] for j in kept), root, (), null, null_error)
        at = at.with_root(root)
    # With covariance C and penalty A, tr(ACAᵀ) of the parameters are not the data's.
    settled = 0 if objective.penalty is None else float(np.square(objective.penalty[:, kept] @ root).sum())
    return Optimum(at, at, minimum.cost, minimum.history, pinned, findings, settled)


def _made_up_for(objective: Objective, minimum: Minimum, j: int) -> bool:
    """Whether parameter j can leave its bound at no cost, because those that are clear of theirs undo its effect."""
    factor, (low, high) = minimum.factor, objective.box[0]
    values = minimum.values[: len(low)]
    clear = np.flatnonzero((low < values) & (values < high)).tolist()
    if not (clear and factor[:, j].any() and low[j] < high[j] and is_dependent(objective, factor, j, clear)):
        return False
    if j < objective.layout.linear:
        return True
    # They may undo only its first step: a tail that starts to grow merely shifts a peak.
    inside, sizes = minimum.values.copy(), np.abs(factor).max(axis=0)
    linear = objective.layout.linear
    step = max(sizes[-1], 1e-2 * (sizes[:linear] * np.abs(values[:linear])).max(initial=0.0)) / sizes[j]
    inside[j] += min(step, (high[j] - low[j]) / 2) * (1 if values[j] == low[j] else -1)
    there = objective.measured(inside)
    return not np.isfinite(there.factor).all() or is_dependent(objective, there.factor, j, clear)


def is_dependent(objective: Objective, factor: Floats, j: int, others: list[int]) -> bool:
    """Whether column j of R adds nothing to the rank of the others."""
    ranks = [
        pseudo_inverse_root(factor[:, kept], objective.evaluator.rank_tolerance)[0].shape[1]
        for kept in (others, [*others, j])
    ]
    return ranks[0] == ranks[1]


def pseudo_inverse_root(
    matrix: Floats, tolerance: float = Evaluator.rank_tolerance
) -> tuple[Floats, Floats | None, Floats | None]:
    """The `root`, `null` and `null_error` of `Coordinates`, for any matrix A with AᵀA = JᵀJ."""
    norms = np.hypot.reduce(matrix, axis=0, initial=0.0)
    alive = (norms > 1e-300) & (norms < np.inf)  # A derivative that has overflowed determines nothing.
    units = 1 / np.where(alive, norms, 1.0)
    _, singular, vectors = np.linalg.svd(np.where(alive, matrix * units, 0.0))
    rank = int((singular > tolerance * singular.max(initial=0.0)).sum())
    directions = vectors.T * units[:, None]
    with np.errstate(over="ignore"):  # A column near underflow has an error near infinity.
        root = directions[:, :rank] / singular[:rank]
    if rank == len(norms):
        return root, None, None
    uncertain = min(10 * tolerance / singular[rank - 1], 1e-4) if rank else 0.0
    null = directions[:, rank:]
    return root, null, np.broadcast_to((np.where(alive, units, 1e-3) * uncertain)[:, None], null.shape).copy()


def _at_step(name: str) -> Finding:
    message = (
        f"{name!r} places a step, which can lie anywhere between two neighbouring points. The estimate is "
        "midway and has no standard error. Its profile interval holds."
    )
    return Finding("at_step", message, (name,))


def _at_bound(name: str, value: float) -> Finding:
    message = (
        f"{name!r} is at its bound, {value:g}, so it has no standard error, and those of the others "
        "take it as fixed. Its profile interval holds."
    )
    return Finding("at_bound", message, (name,))

"""From the factor R at a minimum to its uncertainty, and to what the data leaves undetermined."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.kernels.qr import invert_factor
from piazzi.solve.objective import Minimum, Objective
from piazzi.solve.solution import Coordinates, Finding, at_bound

# Singular values below this share of the largest are rounding. Columns are scaled to one length first,
# so units play no part. Differences are less exact than derivatives.
_RANK_TOLERANCE = 1e-12
_DIFFERENCED_RANK_TOLERANCE = 1e-8
CLEARLY_INDEPENDENT = 1e3 * _RANK_TOLERANCE


class Curvature(NamedTuple):
    coordinates: Coordinates
    pinned: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


def rank_tolerance(objective: Objective) -> float:
    return _RANK_TOLERANCE if objective.blackbox is None else _DIFFERENCED_RANK_TOLERANCE


def covariance_at(objective: Objective, minimum: Minimum, redundant: Collection[str] = ()) -> Curvature:
    """`redundant` names the parameters that the data would not determine if there were no bounds."""
    layout, values, factor = objective.layout, objective.named(minimum.values), minimum.factor
    findings: tuple[Finding, ...] = ()
    if objective.box is not layout.open_box or layout.jumps:
        for j, (name, ends) in enumerate(zip(layout.free, objective.box[0].T.tolist(), strict=True)):
            if values[name] in ends and not (name in redundant and _made_up_for(objective, minimum, j)):
                findings += (at_bound(name, values[name]),)
            elif name in layout.jumps and not factor[:, j].any():
                findings += (_at_step(name),)
    pinned = tuple(finding.names[0] for finding in findings)

    free, p = layout.free, len(layout.free)
    if not pinned:
        root, norms = np.empty((p, p)), np.empty(p)
        if invert_factor(factor, root, norms) > 1e3 * rank_tolerance(objective):
            return Curvature(Coordinates(objective.loss.curve, values, free, root, norms.tolist()))
    kept = [j for j, name in enumerate(free) if name not in pinned]
    root, null, null_error = pseudo_inverse_root(factor[:, kept], rank_tolerance(objective))
    norms = np.hypot.reduce(root, axis=1, initial=0.0)
    coordinates = Coordinates(
        objective.loss.curve, values, tuple(free[j] for j in kept), root, norms.tolist(), null, null_error
    )
    return Curvature(coordinates, pinned, findings)


def _made_up_for(objective: Objective, minimum: Minimum, j: int) -> bool:
    """Whether parameter j can leave its bound at no cost, because those that are clear of theirs undo its effect."""
    factor, (low, high) = minimum.factor, objective.box[0]
    values = minimum.values[: len(low)]
    clear = np.flatnonzero((low < values) & (values < high)).tolist()
    if not (clear and factor[:, j].any()):
        return False
    ranks = [
        pseudo_inverse_root(factor[:, kept], rank_tolerance(objective))[0].shape[1] for kept in (clear, [*clear, j])
    ]
    return ranks[0] == ranks[1]


def pseudo_inverse_root(
    matrix: Floats, tolerance: float = _RANK_TOLERANCE
) -> tuple[Floats, Floats | None, Floats | None]:
    """The `root`, `null` and `null_error` of `Coordinates`, for any matrix A with AᵀA = JᵀJ."""
    norms = np.hypot.reduce(matrix, axis=0, initial=0.0)
    alive = norms > 1e-300
    units = 1 / np.where(alive, norms, 1.0)
    _, singular, vectors = np.linalg.svd(matrix * (units * alive))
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

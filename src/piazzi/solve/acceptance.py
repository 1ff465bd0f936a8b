"""When a least-squares minimum leaves no reason to look for a better one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from piazzi.model.baseline import Baseline
from piazzi.model.problem import Problem
from piazzi.solve.covariance import Curvature
from piazzi.solve.objective import Layout, Minimum, Objective
from piazzi.solve.patterns import is_rounding, keyed_residuals, pattern_score

SUSPECT_PATTERN = 2.5  # Lower than the verdict's threshold: a needless search costs only time.
POOR_SHARE = 0.5

_FEW_ROWS = 25


def visibility(cost: Any, count: Any, size: Any) -> Any:
    """A change in the curve smaller than this is lost in the noise or in rounding. For numbers or arrays.

    `size` is the response's sum of squares.
    """
    return (1e-4 * abs(cost) / count + 1e-18 * size) ** 0.5


def tolerated_share(layout: Layout, count: int = _FEW_ROWS) -> float:
    """Of the variance, left unexplained by a descent from a start.

    A wrong frequency or a misplaced step can leave residuals like noise, and a few rows cannot show a pattern.
    """
    return 0.0 if layout.jumps else 0.02 if layout.periodic else 0.05 if count < _FEW_ROWS else POOR_SHARE


def faint(objective: Objective, minimum: Minimum, curvature: Curvature, size: float) -> list[str]:
    """The nonlinear parameters that could double unnoticed."""
    layout, at = objective.layout, curvature.coordinates
    visible = visibility(minimum.cost, objective.rows.count, size)
    linear, unknown = layout.free[: layout.linear], at.undetermined()
    return [
        name
        for name, spread in zip(at.free, at.norms, strict=True)
        if (abs(at.values[name]) < visible * spread or name in unknown) and name not in linear
    ]


def is_sound(
    problem: Problem, objective: Objective, minimum: Minimum, curvature: Curvature, baseline: Baseline, share: float
) -> bool:
    """`share` is the most of the variance that may be left unexplained. With none, even an exact fit is suspect."""
    at = curvature.coordinates
    if not minimum.converged or at.null is not None or faint(objective, minimum, curvature, baseline.size):
        return False
    if is_rounding(minimum.cost, baseline.size):
        return share > 0
    return minimum.cost < share * baseline.tss and not _patterned(problem, at.values)


def _patterned(problem: Problem, values: Mapping[str, float]) -> bool:
    curve = problem.model.curve
    return pattern_score(keyed_residuals(problem, curve, curve, problem.root_weight, values)) > SUSPECT_PATTERN

"""When a least-squares minimum leaves no reason to look for a better one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from piazzi.solve.baseline import Baseline
from piazzi.solve.curvature import Curvature
from piazzi.solve.problem import Problem
from piazzi.solve.residuals import is_rounding, keyed_residuals, pattern_score
from piazzi.solve.surface import Layout, Minimum, Surface

SUSPECT_PATTERN = 2.5  # Lower than the verdict's threshold: a needless search costs only time.


def visibility(objective: Any, count: Any, size: Any) -> Any:
    """A change in the curve smaller than this is lost in the noise or in rounding. For numbers or arrays.

    `size` is the response's sum of squares.
    """
    return (1e-4 * abs(objective) / count + 1e-18 * size) ** 0.5


def tolerated_share(layout: Layout) -> float:
    """Of the variance, left unexplained. A wrong frequency or a misplaced step can leave residuals like noise."""
    return 0.0 if layout.jumps else 0.02 if layout.periodic else 0.5


def faint(surface: Surface, minimum: Minimum, curvature: Curvature, size: float) -> list[str]:
    """The nonlinear parameters that could double unnoticed."""
    layout, at = surface.layout, curvature.coordinates
    visible = visibility(minimum.objective, surface.rows.count, size)
    linear, unknown = layout.free[: layout.linear], at.undetermined()
    return [
        name
        for name, spread in zip(at.free, at.spreads, strict=True)
        if (abs(at.values[name]) < visible * spread or name in unknown) and name not in linear
    ]


def is_sound(problem: Problem, surface: Surface, minimum: Minimum, curvature: Curvature, baseline: Baseline) -> bool:
    at = curvature.coordinates
    if not minimum.converged or at.null is not None or faint(surface, minimum, curvature, baseline.size):
        return False
    if is_rounding(minimum.objective, baseline.size):
        return not surface.layout.jumps
    return minimum.objective < tolerated_share(surface.layout) * baseline.tss and not _patterned(problem, at.values)


def _patterned(problem: Problem, values: Mapping[str, float]) -> bool:
    curve = problem.model.curve
    return pattern_score(keyed_residuals(problem, curve, curve, problem.root_weight, values)) > SUSPECT_PATTERN

"""Objectives, and the choice among the plain ones."""

from __future__ import annotations

from collections.abc import Mapping

from piazzi.kernels.compile import Floats
from piazzi.model.loss import Loss
from piazzi.model.problem import Problem
from piazzi.solve.objective.base import LARGE, TOLERANCE, Minimum, Objective
from piazzi.solve.objective.compiled import CompiledObjective, SuppliedObjective
from piazzi.solve.objective.layout import Layout, layout_of

__all__ = ["LARGE", "TOLERANCE", "CompiledObjective", "Layout", "Minimum", "Objective", "layout_of", "objective_of"]


def objective_of(
    problem: Problem, loss: Loss | None = None, hidden: Mapping[str, float] | None = None, penalty: Floats | None = None
) -> Objective:
    """The quickest kind of plain objective that the problem's evaluator allows."""
    kind = SuppliedObjective if problem.evaluator.supplies_in_kernel else CompiledObjective
    return kind.of(problem, loss, hidden, penalty)

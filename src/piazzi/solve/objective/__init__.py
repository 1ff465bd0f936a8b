"""Objectives, and the choice among the plain ones."""

from __future__ import annotations

from collections.abc import Mapping

from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Rows
from piazzi.model.loss import Loss
from piazzi.model.problem import Problem
from piazzi.solve.objective.base import LARGE, TOLERANCE, Minimum, Objective
from piazzi.solve.objective.called import CalledObjective
from piazzi.solve.objective.compiled import CompiledObjective, SuppliedObjective
from piazzi.solve.objective.layout import Layout, layout_of

__all__ = [
    "LARGE",
    "TOLERANCE",
    "CalledObjective",
    "CompiledObjective",
    "Layout",
    "Minimum",
    "Objective",
    "layout_of",
    "objective_of",
]


def objective_of(
    problem: Problem, loss: Loss | None = None, hidden: Mapping[str, float] | None = None, penalty: Floats | None = None
) -> Objective:
    """The quickest kind of plain objective that the problem's evaluator allows."""
    if problem.evaluator.is_function and type(problem.rows) is Rows:
        return CalledObjective.of(problem, loss, hidden, penalty)
    kind = SuppliedObjective if problem.evaluator.supplies_in_kernel else CompiledObjective
    return kind.of(problem, loss, hidden, penalty)

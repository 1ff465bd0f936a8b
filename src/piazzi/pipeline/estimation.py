"""Choose the solver that a problem's settings ask for. All but plain least squares are imported on use."""

from __future__ import annotations

from importlib import import_module

from piazzi.model.parameters import Settings
from piazzi.model.problem import Problem
from piazzi.solve.least_squares import fit_least_squares
from piazzi.solve.solution import Solution

_FIRST_CHOICE = Settings._fields.index("family")
_PLAIN = Settings()[_FIRST_CHOICE:]
_SOLVERS = {
    "least squares": ("solve.least_squares", "fit_least_squares"),
    "likelihood": ("noise.families.fitting", "fit_family"),
    "method": ("solve.textbook", "fit_by_method"),
    "orthogonal": ("noise.errors_in_x", "fit_orthogonal"),
    "penalised": ("noise.normal", "fit_penalised"),
    "robust": ("noise.robust.fitting", "fit_robust"),
}


def is_plain(problem: Problem) -> bool:
    """Whether no option asks for anything but least squares."""
    settings = problem.settings
    try:
        return settings[_FIRST_CHOICE:] == _PLAIN and not (settings.prior or problem.x_sigmas)
    except (TypeError, ValueError):  # An array was given where one value belongs.
        return False


def solve(problem: Problem) -> Solution:
    if is_plain(problem):
        return fit_least_squares(problem)
    from piazzi.noise.registry import check_combination

    module, function = _SOLVERS[check_combination(problem).solver]
    solution: Solution = getattr(import_module(f"piazzi.{module}"), function)(problem)
    return solution

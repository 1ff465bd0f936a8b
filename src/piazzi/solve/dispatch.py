"""Choose the solver that a problem's settings ask for. All but plain least squares are imported on use."""

from __future__ import annotations

from importlib import import_module

from piazzi.solve.least_squares import fit_least_squares
from piazzi.solve.problem import Problem
from piazzi.solve.settings import Settings
from piazzi.solve.solution import Solution

_FIRST_CHOICE = Settings._fields.index("family")
_PLAIN = Settings()[_FIRST_CHOICE:]
_SOLVERS = {
    "least squares": ("least_squares", "fit_least_squares"),
    "likelihood": ("likelihood.fitting", "fit_family"),
    "method": ("methods", "fit_by_method"),
    "orthogonal": ("orthogonal", "fit_orthogonal"),
    "penalised": ("priors", "fit_penalised"),
    "robust": ("robust", "fit_robust"),
}


def is_plain(problem: Problem) -> bool:
    """Whether no option asks for anything but least squares."""
    settings = problem.settings
    try:
        return settings[_FIRST_CHOICE:] == _PLAIN and not (settings.prior or problem.x_spreads)
    except (TypeError, ValueError):  # An array was given where one value belongs.
        return False


def solve(problem: Problem) -> Solution:
    if is_plain(problem):
        return fit_least_squares(problem)
    from piazzi.solve.combinations import check_combination

    module, function = _SOLVERS[check_combination(problem).solver]
    solution: Solution = getattr(import_module(f"piazzi.solve.{module}"), function)(problem)
    return solution

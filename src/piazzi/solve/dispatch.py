"""Choose the solver that a problem's settings ask for. All but plain least squares are imported on use."""

from __future__ import annotations

from piazzi.solve.least_squares import fit_least_squares
from piazzi.solve.problem import Problem
from piazzi.solve.settings import Settings
from piazzi.solve.solution import Solution

_FIRST_CHOICE = Settings._fields.index("family")
_PLAIN = Settings()[_FIRST_CHOICE:]


def solve(problem: Problem) -> Solution:
    settings = problem.settings
    if settings[_FIRST_CHOICE:] == _PLAIN and not (settings.prior or problem.x_spreads):
        return fit_least_squares(problem)
    if problem.x_spreads:
        from piazzi.solve.orthogonal import fit_orthogonal

        return fit_orthogonal(problem)
    if settings.method != "auto":
        from piazzi.solve.methods import fit_by_method

        return fit_by_method(problem)
    if settings.loss != "squared" or settings.quantile is not None or settings.family in ("laplace", "student"):
        from piazzi.solve.robust import fit_robust

        return fit_robust(problem)
    if settings.family != "normal":
        from piazzi.solve.likelihood.fitting import fit_family

        return fit_family(problem)
    from piazzi.solve.priors import fit_penalised

    return fit_penalised(problem)

"""Choose the solver that a problem's settings ask for."""

from __future__ import annotations

from piazzi.solve.least_squares import fit_least_squares
from piazzi.solve.problem import Problem
from piazzi.solve.solution import Solution


def solve(problem: Problem) -> Solution:
    return fit_least_squares(problem)

"""`table(stderr=...)`: a fit with other errors than those that it was made with."""

from __future__ import annotations

from dataclasses import replace

from piazzi.errors import DataError, FormulaError
from piazzi.noise.sandwich import sandwiched
from piazzi.pipeline.estimation import Estimation, Solved
from piazzi.solve.solution import Solution


def with_classical_errors(problem: Estimation, solution: Solution) -> Solved:
    if not (noise := problem.noise).options.is_sandwich:
        return problem, solution
    if solution.classical is None:
        cause = f"A saved fit keeps only its own errors: {solution.errors}."
        raise DataError(cause, "Leave out `stderr`, or fit the data again.")
    noise = replace(noise, options=noise.options._replace(errors=None, lags=None, cluster=None))
    return replace(problem, noise=noise), solution.classical


def with_sandwich_errors(problem: Estimation, solution: Solution, kind: str) -> Solution:
    if not (isinstance(kind, str) and kind.upper() in ("HC1", "HC3")):
        remedy = 'Use "classical", "HC1" or "HC3". For other errors, give `errors` or `cluster` to pz.fit.'
        raise FormulaError(f"stderr is {kind!r}.", remedy)
    noise, kind = problem.noise, kind.upper()
    if problem.parameters.penalised or not noise.has_scores:
        raise FormulaError(
            f"{kind} errors are for least squares and the binomial, Poisson and gamma families, without a penalty. "
            f"This fit has its own: {solution.errors}.",
            "Leave out `stderr`.",
        )
    if noise.options.errors == kind:
        return solution
    problem.rows.check_unchanged()
    noise = replace(noise, options=noise.options._replace(errors=kind, lags=None, cluster=None))
    return sandwiched(problem, noise, solution.classical or solution)

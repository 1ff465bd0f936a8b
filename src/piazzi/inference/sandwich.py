"""`table(stderr=...)`: sandwich errors for a fit that was made without them."""

from __future__ import annotations

from dataclasses import replace

from piazzi.errors import FormulaError
from piazzi.noise.sandwich import sandwiched
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution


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

"""Sines and cosines of the data that only rounding tells from zero, or from other terms.

sin(π·x) at whole x is about 1e-16·x. Solvers scale each column to one size, and would take that for a signal.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.calculus import gradient, jacobian_of, linear_parameters
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, columns_in, parameters_in, substitute, walk
from piazzi.formula.names import listed
from piazzi.formula.operators import PERIODIC
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import P, Problem

_ROUNDING = 4e-15  # Spreadsheets keep 15 digits.
_FIRST_ROWS = 128
_MOST_TERMS = 200


@lru_cache(maxsize=256)
def harmonics_of(curve: Node, free: Names) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """The sines and cosines that hold data and no free parameter, and the size of what is rounded in each angle."""
    waves = [node for node in walk([curve]) if node.op in PERIODIC and node.has_data]
    waves = [node for node in waves if set(free).isdisjoint(parameters_in(node))]
    sizes = []
    for (angle,) in (wave.args for wave in waves):
        inputs = list(map(column, columns_in(angle)))
        parts = (apply("mulz", x, slope) for x, slope in zip(inputs, gradient(angle, inputs), strict=True))
        sizes.append(sum((apply("abs", part) for part in parts), apply("abs", angle)))
    return tuple(waves), tuple(sizes)


@lru_cache(maxsize=256)
def _other_terms(curve: Node, free: Names) -> tuple[Node, ...]:
    """A constant, and the linear terms that hold neither a harmonic nor a parameter."""
    waves, terms = set(harmonics_of(curve, free)[0]), jacobian_of(curve, linear_parameters(curve, free))
    plain = [term for term in terms if term.has_data and not term.has_parameters and waves.isdisjoint(walk([term]))]
    return (ONE, *plain) if len(plain) < _MOST_TERMS else (ONE,)


def with_exact_harmonics(problem: P, rows: Source) -> P:
    """The problem with each such harmonic made exactly dependent, in any row where that changes only rounding."""
    curve, free = problem.model.curve, problem.free
    waves, sizes = harmonics_of(curve, free)
    if not 0 < len(waves) < _MOST_TERMS or problem.model.system or not (problem.evaluator.compiled and rows.count):
        return problem
    terms = (*_other_terms(curve, free), *waves)
    for count in (_FIRST_ROWS + 2 * len(terms), SAMPLE):
        values = evaluate((*terms, *sizes), rows.sample(count), problem.parameters.fixed)
        errors = _ROUNDING * np.pad(values[len(terms) :].max(axis=1), (len(terms) - len(waves), 0))
        if not (np.isfinite(values).all() and (found := _dependent(values[: len(terms)].T, errors))):
            return problem
    exact = {}
    for j, (shares, error) in found.items():
        same = sum((share * term for share, term in zip(shares.tolist(), terms, strict=True)), ZERO)
        reach = 4 * error * (1 + sizes[j - len(terms)] * (_ROUNDING / errors[j]))  # Other rows may lie further out.
        exact[terms[j]] = apply("where", apply("le", apply("abs", terms[j] - same), reach), same, terms[j])
    return problem.with_sides(problem.model.left, substitute(problem.model.right, exact))


def has_exact_harmonics(curve: Node, free: Names) -> bool:
    waves = harmonics_of(curve, free)[0]
    return any(node.op == "where" and node.args[2] in waves for node in walk([curve]))


def _response_size(problem: Problem) -> float:
    if (left := problem.model.left).op == "column":
        low, high = problem.column_range(left.name)
        return max(-low, high)
    return float(np.abs(evaluate([left], problem.rows.sample(SAMPLE))).max())


def huge_parameters(problem: Problem, values: Values) -> list[str]:
    limit = 1e6 * (_response_size(problem) or np.inf)  # Zeros, for a function that gives residuals, set no scale.
    return [name for name in problem.free if abs(values[name]) > limit]


def refuse_fitted_rounding(problem: Problem, values: Values) -> None:
    """With no graph to read, such a term shows by a huge coefficient, and a curve that is wild just beside the rows."""
    if not (huge := huge_parameters(problem, values)):
        return
    model, rows, size = problem.model, problem.rows.sample(SAMPLE), _response_size(problem)
    for x in model.variables:
        beside = rows.with_columns({x: rows[x] + 1e-7 * (rows[x].mean() - rows[x])})
        try:
            curve = problem.evaluator.evaluate([model.curve], beside, values)
        except (LookupError, ValueError):  # The function looks this column up in a table.
            continue
        if np.median(np.abs(curve)) > 10 * size:
            raise FitError(
                f"The data does not determine {listed(huge)}: a term is zero, or like others, but for rounding.",
                "Remove the term, such as sin(pi*x) at whole x, or hold its coefficient at 0.",
            )


def rounding_of(problem: Problem, terms: tuple[Node, ...]) -> Floats:
    """The error that harmonics may leave in each of these terms, from the ranges of the columns alone."""
    waves, sizes = harmonics_of(problem.model.curve, problem.free)
    bounds = [
        sum((apply("abs", slope) * size for slope, size in zip(gradient(term, waves), sizes, strict=True)), ZERO)
        for term in terms
    ]
    ends = Rows({name: np.array(problem.column_range(name)) for name in problem.rows.names}, 2)
    return _ROUNDING * np.nan_to_num(evaluate(bounds, ends), posinf=0.0).max(axis=1)


def _dependent(design: Floats, errors: Floats) -> dict[int, tuple[Floats, float]]:
    """For each column that has a rounding error and is within it of the earlier ones: their shares, and that error."""
    units = np.maximum(np.abs(design).max(axis=0), errors) + 1e-300
    factor = np.asarray(np.linalg.qr(design / units, mode="r")) / len(design) ** 0.5
    errors, found, kept = errors / units, {}, list[int]()
    if len(factor) == len(units) and np.abs(factor.diagonal()).min() > 1e3 * max(errors.max(), 1e-15):
        return {}
    for j in range(len(units)):
        shares = np.zeros(len(units))
        shares[kept] = np.linalg.lstsq(factor[:, kept], factor[:, j])[0]
        error = errors[j] + np.abs(shares) @ errors
        if np.linalg.norm(factor[:, j] - factor @ shares) > error + 1e-15 or error * units[j] > 1e-2:
            kept.append(j)
        elif errors[j]:
            needed, shares = [k for k in kept if abs(shares[k]) > 30 * error], np.zeros(len(units))
            shares[needed] = np.linalg.lstsq(factor[:, needed], factor[:, j])[0]
            found[j] = shares * units[j] / units, error * units[j]
    return found

"""Give each of several responses its own scale, so that their units cannot change the fit.

The likelihood is greatest where each response is weighted by the reciprocal of its own mean squared residual.
Weights and descents take turns until both stand still. Box and Draper (1965), Biometrika 52, 355-365.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import column, constant
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.system import OUTPUT, by_output
from piazzi.kernels.compile import Floats, Integers
from piazzi.model.problem import P, Problem
from piazzi.noise.base import Noise
from piazzi.noise.checks import NORMAL_MAD
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import OwnScale, Solution

OWN_SCALES = "by each response's own scatter"
_WEIGHT = Weights("weights", column(HIDDEN + "precision"), OWN_SCALES)
_SETTLED = 1e-8
_LEAST = 1e-7  # Of a response's spread. One that the model can pass through exactly would get all the weight.
_SIDE_BY_SIDE = 100  # Parameters. With more, each turn is a whole joint fit.
_MOST_SHARED = 300  # Parameters. Each response's share of the information is a square matrix of this size.
_FEWEST = 1.5  # Degrees of freedom. With fewer, a scale may be wrong a hundredfold.


def has_own_scales(problem: Problem, noise: Noise) -> bool:
    system = problem.model.system
    return system is not None and len(system.responses) > 1 and problem.weights is None and "sigma" in noise.takes


def with_own_scales(problem: P, noise: Noise, solver: Callable[[P], tuple[P, Solution]]) -> tuple[P, Solution]:
    system, rows = problem.model.system, problem.loaded
    assert system is not None
    responses = np.array([system.responses.index(output.response) for output in system.outputs])
    outputs, left = rows[OUTPUT].astype(np.int64), problem.evaluate([problem.model.left])[0]
    owner = responses[outputs]
    means = np.bincount(outputs, left) / np.maximum(np.bincount(outputs), 1)
    spreads = _sizes(left - means[outputs], owner, len(system.responses), False)
    spreads = np.where(spreads > 0, spreads, _sizes(left, owner, len(spreads), False))
    scales = spreads = np.where(spreads > 0, spreads, 1.0)

    def weighted(posed: P) -> P:
        return replace(
            posed, weights=_WEIGHT, rows=posed.loaded.with_columns({_WEIGHT.node.name: (scales**-2.0)[owner]})
        )

    def implied(posed: P, values: dict[str, float]) -> Floats:
        residuals = posed.evaluator.evaluate([posed.model.left - posed.model.curve], posed.loaded, values)[0]
        return np.maximum(_sizes(residuals, owner, len(spreads), noise.resistant), _LEAST * spreads)

    used = np.flatnonzero(np.bincount(owner)).tolist()
    # Residuals are a small part of the curve, and so have two digits fewer than an integration gives it.
    tolerance = 1e-4 if noise.resistant else max(_SETTLED, 100 * problem.evaluator.precision)

    def change_to(new: Floats) -> float:
        """Only their ratios matter."""
        changes = np.log(new / scales)[used]
        return float(changes.max() - changes.min())

    given = problem.parameters
    for _ in range(30):
        posed, solution = solver(weighted(problem))
        values = solution.user.values
        if (change := change_to(new := implied(posed, values))) < tolerance:
            break
        for _ in range(100 if len(posed.free) <= _SIDE_BY_SIDE and not noise.resistant else 0):
            scales = new
            if (objective := noise.objective(turned := weighted(posed), replace(solution, scale=1.0))) is None:
                break
            values = objective.named(objective.minimise(objective.point(values), 50).values)
            before, change = change, change_to(new := implied(turned, values))
            if change < tolerance or change * change < tolerance * before / 2:  # The solver's own turn is the last.
                break
        scales, problem = new, problem.with_parameters(start={name: values[name] for name in posed.free})

    exact = [system.responses[k] for k in used if scales[k] <= _LEAST * spreads[k]] if len(used) > 1 else []
    own = _freedom(posed, solution, owner) if len(used) > 1 and solution.dof > 0 else ()
    findings = solution.findings + tuple(map(_too_few, exact if len(exact) < len(used) else ()))
    findings += tuple(_barely_free(each) for each in own if each.dof < _FEWEST and each.response not in exact)
    solution = replace(solution, own_scales=own)
    figures = {f"sigma of {system.responses[k]}": float(scales[k] * solution.noise_scale) for k in used}
    weights = _WEIGHT._replace(node=by_output([constant(scales[k] ** -2.0) for k in responses.tolist()]))
    start = {name: value for name, value in given.start.items() if name in posed.model.parameters}
    return replace(posed, weights=weights).with_parameters(start=start), replace(
        solution, counted=solution.counted + len(used) - 1, findings=findings, figures={**solution.figures, **figures}
    )


def _freedom(problem: Problem, solution: Solution, owner: Integers) -> tuple[OwnScale, ...]:
    at, system = solution.working, problem.model.system
    if system is None or not 0 < len(at.free) <= _MOST_SHARED:
        return ()
    jacobian = problem.evaluator.evaluate(
        jacobian_of(at.curve, at.free, problem.root_weight), problem.loaded, at.values
    )
    if not np.isfinite(design := at.root.T @ jacobian).all():
        return ()
    if not problem.parameters.penalised:  # A robust fit's root leaves the design not quite orthonormal.
        squares, axes = np.linalg.eigh(design @ design.T)
        design = (axes / np.sqrt(np.maximum(squares, 1e-12))) @ axes.T @ design
    parts = {system.responses[k]: design[:, owner == k] for k in np.flatnonzero(np.bincount(owner))}
    return tuple(
        OwnScale(name, part.shape[1], part.shape[1] - float(np.square(part).sum()), part @ part.T)
        for name, part in parts.items()
    )


def _barely_free(own: OwnScale) -> Finding:
    message = (
        f"The {own.nobs} readings of {own.response!r} leave {max(own.dof, 0):.2g} degrees of freedom for its "
        "scatter, so its weight is a guess, and the standard errors may be far too small. Give `sigma` for each "
        "response."
    )
    return Finding("no_dof", message, (own.response,))


def _sizes(values: Floats, owner: Integers, count: int, resistant: bool) -> Floats:
    parts = (np.abs(values[owner == k]) for k in range(count))
    return np.array(
        [
            0.0
            if not len(part)
            else np.median(part) / NORMAL_MAD
            if resistant
            else np.linalg.norm(part) / len(part) ** 0.5
            for part in parts
        ]
    )


def _too_few(name: str) -> Finding:
    message = (
        f"The model passes through every reading of {name!r}, so its scatter cannot be estimated, and is taken as "
        "zero. The standard errors may be far too small. Give `sigma` for each response."
    )
    return Finding("no_dof", message, (name,))

"""What the residuals of a family say: whether they scatter too widely, or follow a pattern."""

from __future__ import annotations

import numpy as np

from piazzi.formula.graph import ONE, Node, column
from piazzi.model.domain import evaluate_model
from piazzi.model.problem import SAMPLE, Problem
from piazzi.model.sums import totals
from piazzi.noise.families.families import variance_of
from piazzi.solve.centred import jacobian_of
from piazzi.solve.objective import Loss
from piazzi.solve.solution import Coordinates, Finding

_RARE = 1e-3  # A departure is reported if chance would give it less often than this.
_CLEARLY = 1.2  # With very many rows, a dispersion too small to matter is still significant.


def is_overdispersed(
    problem: Problem, mean: Node, values: dict[str, float], dispersion: float, dof: float, repeats: float | None
) -> bool:
    """Pearson's test, made safe for small counts.

    Rows that expect far less than one count are weighed down, since a single count there would
    decide the sum. Its mean and variance are then matched to a χ² distribution. Satterthwaite (1946).
    `repeats` is the total weight, if weights say how often each row was seen.
    """
    if not dispersion > _CLEARLY:
        return False
    from scipy import special

    family, weight = problem.settings.family, problem.root_weight * problem.root_weight
    weight, times = (ONE, weight) if repeats else (weight, ONE)
    variance = variance_of(family, mean)
    damping = weight / (weight * variance + 0.25)
    share, residual = variance * damping, problem.model.left - mean
    kurtosis = damping * (1 - 6 * variance if family == "binomial" else 1) / weight
    nodes = [weight * residual * residual * damping, share, share * (2 * share + kurtosis)]
    seen, expected, spread = totals(problem.model, problem.rows, [times * node for node in nodes], values)
    kept = dof / (repeats or problem.rows.count)
    ratio = seen / (kept * expected) if expected > 0 else 0.0
    if not (ratio > _CLEARLY and spread > 0):
        return False
    degrees = 2 * kept * expected * expected / spread
    return bool(special.chdtrc(degrees, degrees * ratio) < _RARE)


def poor_fit(gain: float, terms: float) -> Finding | None:
    """`gain` is how far the scaled deviance is below that of a constant mean, with `terms` more parameters."""
    if gain > 2 * terms + 6:  # Beyond the 95% point for any number of terms.
        return None
    from scipy import special

    if gain > 0 and special.chdtrc(max(terms, 1), gain) <= 0.05:
        return None
    how = "worse than" if gain < -1e-6 else "no better than chance would make it, compared with"
    return Finding("poor_fit", f"The fit is {how} a constant mean. Check the model and the columns.")


def residual_pattern(problem: Problem, loss: Loss, at: Coordinates, dispersion: float) -> Finding | None:
    """A score test, on a sample, for a square and a cube of the only predictor or else of the right side."""
    model, rows = problem.model, problem.rows.sample(SAMPLE)
    along = model.predictors if len(model.predictors) == 1 else ()
    if rows.count < at.root.shape[1] + 6 or not dispersion > 1e-20:
        return None
    key_node = column(along[0]) if along else loss.curve
    nodes = [key_node, loss.weight, loss.residual, *jacobian_of(loss.curve, at.free, loss.weight)]
    values = evaluate_model(model, nodes, rows, at.values, at.free)
    if not (np.isfinite(values).all() and (low := values[0].min()) < (high := values[0].max())):
        return None
    key, weights, residuals, design = values[0], values[1], values[1] * values[2], values[3:]
    key, ordered = 2 * (key - low) / (high - low) - 1, np.sort(weights)
    median = (ordered[rows.count // 2] + ordered[(rows.count - 1) // 2]) / 2
    square = key * key * np.minimum(weights, 10 * median)  # No tail decides.
    added = np.array([square, square * key])
    added /= np.linalg.norm(added, axis=1, keepdims=True) + 1e-300
    # Take out what the model's own terms can do. The products are too small to be worth waking BLAS's threads.
    root = at.root * (problem.rows.count / rows.count) ** 0.5
    for _ in range(3):
        added -= np.einsum("kp,pn->kn", np.einsum("kn,pn->kp", added, design) @ root @ root.T, design)
    sizes, turns = np.linalg.eigh(np.einsum("kn,ln->kl", added, added))
    directions = np.einsum("kl,kn->ln", turns[:, sizes > 1e-12] / np.sqrt(sizes[sizes > 1e-12]), added)
    # The larger of the assumed variance and the seen one: rare counts have long tails.
    scores = directions * residuals
    variances = np.maximum(np.square(scores).sum(axis=1), dispersion)
    if not (np.square(scores.sum(axis=1)) / variances).sum() > -2 * np.log(_RARE):
        return None
    message = (
        f"The residuals follow a pattern along {repr(along[0]) if along else 'the fitted values'}, so the model misses "
        "something. Try another term or another curve."
    )
    return Finding("residual_pattern", message, along)

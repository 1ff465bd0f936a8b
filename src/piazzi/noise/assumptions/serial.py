"""Errors that are correlated from row to row, and what that does to the standard errors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from piazzi.kernels.compile import Floats
from piazzi.model.loss import Loss
from piazzi.noise.assumptions.outliers import screened
from piazzi.noise.assumptions.residuals import MATTERS, Residuals, residuals_of
from piazzi.noise.checks import (
    RARE_SCORE,
    dual_basis,
    row_products,
    without_bend,
)
from piazzi.noise.evidence import Check, Evidence
from piazzi.solve.optimum import Finding


def dependence(evidence: Evidence, loss: Loss | None = None) -> Iterator[Check]:
    """`serial_correlation` in the first rows. With no `loss` of a family to say what is rare, outliers are left out."""
    if (run := residuals_of(evidence, True, loss)) is not None:
        values = run.values if loss else screened(run, evidence.unknowns, evidence.problem.known_scale).values
        yield serial_correlation(evidence, run, without_bend(run.key, run.weight, values, evidence.unknowns))


def serial_correlation(evidence: Evidence, run: Residuals, residuals: Floats) -> Check:
    """Lag-one correlation in the order of consecutive rows."""
    count, steps = residuals.shape[1], np.diff(run.left, axis=1)
    # Rows that were sorted by the response, among replicates or throughout, are correlated by that alone.
    tied = np.diff(run.key, axis=1) == 0
    later = residuals[:, 1:] * ~(tied & _is_sorted(steps * tied)[:, None])
    products = later * residuals[:, :-1] / row_products(residuals, residuals)[:, None]
    correlation, expected = products.sum(axis=1), _is_sorted(steps) * 1.0
    if expected.any():
        expected *= 1 - _share_explained(run)
    # The larger of the assumed variance and the seen one: a few wide rows side by side are no correlation.
    failed = correlation - expected > RARE_SCORE * np.sqrt(np.maximum(1 / count, count * products.var(axis=1)))
    # Rows of two kinds, such as cases and controls, are often listed kind by kind.
    failed &= run.is_real(evidence.problem.evaluator.coarseness) & ~run.is_binary()
    most = np.ones(len(residuals))
    if failed.any():  # Under AR(1) errors, an estimate d·y has the variance Σ dₛ·dₜ·ρ^|s - t|.
        dual = evidence.for_user(dual_basis(run.design[failed]))
        lagged = np.fft.irfft(np.abs(np.fft.rfft(dual, 2 * count)) ** 2)[..., :count]
        powers = np.minimum(correlation[failed, None, None], 0.999) ** np.arange(float(count))
        most[failed] = np.sqrt(np.fmax.reduce(2 * row_products(lagged, powers) / lagged[..., 0] - 1, axis=1))
    message = (
        f"Each residual resembles the one before it (correlation {correlation[0]:.2f}), so the rows are not "
        f"independent, and the true standard errors are up to about {most[0]:.2g} times those shown. Add the term that "
        f"drifts, or fit the means of blocks of {min(max(5 * most[0] ** 2, 5), 1e6):,.0f} rows or more."
    )
    return Check(failed & (most > MATTERS), Finding("serial_correlation", message))


def _share_explained(run: Residuals) -> Floats:
    """The squared correlation of the response with the fitted curve."""
    left, curve = (values - values.mean(axis=1, keepdims=True) for values in (run.left, run.covariates[0]))
    return np.nan_to_num(row_products(left, curve) ** 2 / row_products(left, left) / row_products(curve, curve))


def _is_sorted(steps: Floats) -> np.ndarray:
    return np.logical_or((steps >= 0).all(axis=1), (steps <= 0).all(axis=1))

"""Errors that are correlated from row to row, and what that does to the standard errors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from piazzi.formula.graph import column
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
from piazzi.noise.evidence import Allowance, Check, Evidence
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
    allowance, lasting = evidence.allowance, np.zeros(len(residuals), dtype=bool)
    if (rechecked := allowance.correlated or allowance.errors == "HAC") or failed.any():
        lasting = _outlasts(residuals, correlation) & (expected == 0) & later.all(axis=1)
        failed |= lasting & rechecked
    # Rows of two kinds, such as cases and controls, are often listed kind by kind.
    failed &= run.is_real(evidence.problem.evaluator.coarseness) & ~run.is_binary()
    most, labels = np.ones(len(residuals)), None
    if allowance.cluster and failed.any():  # Only what reaches from one cluster into the next is not allowed for.
        labels = _labels(evidence, allowance.cluster, True)
        across = products * (np.diff(labels) != 0)
        failed &= across.sum(axis=1) > RARE_SCORE * np.sqrt(row_products(across, across))
    if failed.any():  # Under AR(1) errors, an estimate d·y has the variance Σ dₛ·dₜ·ρ^|s - t|.
        dual = evidence.for_user(dual_basis(run.design[failed]))
        lagged = _lagged_products(dual)
        powers = np.minimum(correlation[failed, None, None], 0.999) ** np.arange(float(count))
        if lasting.any() and rechecked:
            seen = _lagged_products(residuals[failed, None])
            powers = seen / seen[..., :1] * (np.arange(count) <= max(_reach(count), 2 * (allowance.lags or 0)))
        true, shown = (
            2 * row_products(lagged, powers * counted) - lagged[..., 0]
            for counted in (1.0, _counted(allowance, labels, count))
        )
        # A long window leaves few degrees of freedom, and the fit has taken some of what it would have summed.
        cost = 1 + 1.8 * (allowance.lags or 0) / evidence.nobs[0]
        most[failed] = np.sqrt(np.fmax.reduce(true / shown, axis=1)) * cost
    alike = (
        "those some rows before it"
        if lasting[0] and allowance.correlated
        else f"the one before it (correlation {correlation[0]:.2f})"
    )
    message = (
        f"Each residual resembles {alike}, so the rows are not "
        f"independent, and the true standard errors are up to about {most[0]:.2g} times those shown. "
        + _remedy(allowance, float(correlation[0]), float(most[0]), bool(lasting[0]))
    )
    return Check(failed & (most > MATTERS), Finding("serial_correlation", message))


def _lagged_products(values: Floats) -> Floats:
    """Σ vₜ·vₜ₊ₖ for each k, along the last axis."""
    count = values.shape[-1]
    return np.fft.irfft(np.abs(np.fft.rfft(values, 2 * count)) ** 2)[..., :count]


def _reach(count: int) -> int:
    return max(min(count // 10, 20), 2)


def _outlasts(residuals: Floats, correlation: Floats) -> np.ndarray:
    """Whether what an AR(1) process leaves of them is still correlated, at the next lags together, as in groups."""
    fresh, count = residuals[:, 1:] - correlation[:, None] * residuals[:, :-1], residuals.shape[1]
    lags = np.arange(1, min(_reach(count), count - 2) + 1)
    weights = 1 - lags / (len(lags) + 1)
    products = _lagged_products(fresh)
    # The sum is skewed, and so has to show more than a normal score would.
    return products[:, lags] @ weights > 1.3 * RARE_SCORE * products[:, 0] * np.sqrt(weights @ weights / count)


def _counted(allowance: Allowance, labels: Floats | None, count: int) -> Floats:
    """How much of the covariance at each lag the fit's own errors take in."""
    lags = np.arange(count)
    if labels is None:
        return np.maximum(1 - lags / ((allowance.lags or 0) + 1), 0.0)
    runs = np.diff(np.flatnonzero(np.diff(labels, prepend=np.nan, append=np.nan) != 0))
    longer = np.bincount(runs, minlength=count + 1)[:0:-1].cumsum()  # Each has a pair at every shorter lag.
    return longer.cumsum()[::-1] / (count - lags)


def _remedy(allowance: Allowance, correlation: float, factor: float, lasting: bool) -> str:
    blocks = f"the term that drifts, or fit the means of blocks of {min(max(5 * factor**2, 5), 1e6):,.0f} rows or more."
    if allowance.correlated or (lasting and allowance.offers and not allowance.cluster):
        return (
            f"The likeness outlasts {'what the fit allows for' if allowance.correlated else 'that of AR(1) errors'}. "
            "If the rows come in groups, name their column with `cluster`"
            f"{' in its place' * bool(allowance.correlated or allowance.errors)}. Otherwise give "
            f'errors="HAC" with lags={max(100, 4 * (allowance.lags or 0))} or more for a long series, or add {blocks}'
        )
    if not allowance.offers:
        return f"Add {blocks}"
    rho = min(max(np.nan_to_num(correlation), 0.0), 0.999)
    lags = round(20 * rho / (1 - rho * rho)) + 1  # Bartlett's weights then lose a tenth of the variance.
    if "correlation" in allowance.offers:
        remedy = 'Give correlation="ar1"' + " in place of these errors" * bool(allowance.errors or allowance.cluster)
    elif lags > (allowance.lags or 0):
        remedy = f'Give errors="HAC" with lags={lags}'
    else:
        return f"The series is too short for more lags to help. Add {blocks}"
    grouped = "" if allowance.cluster else "; or if the rows come in groups, name their column with `cluster`"
    return f"{remedy}{grouped}. If the model lacks a term that drifts, add that."


def _labels(evidence: Evidence, name: str, consecutive: bool) -> Floats:
    found = evidence.fitted.sampled([column(name)], consecutive)
    assert found is not None
    return found[0, 0]


def design_effect(evidence: Evidence, sample: Residuals, residuals: Floats) -> float:
    """For one curve, about how many times the variance of a smooth term exceeds that for independent rows."""
    values = residuals[0]
    if name := evidence.allowance.cluster:
        sums = np.bincount(np.unique(_labels(evidence, name, False), return_inverse=True)[1], values)
        return max(float(np.nan_to_num(sums @ sums / (values @ values))), 1.0)
    values = values[np.argsort(sample.key[0], kind="stable")]
    rho = float(np.clip(np.nan_to_num(values[1:] @ values[:-1] / (values @ values)), 0.0, 0.999))
    return (1 + rho) / (1 - rho)


def follows_rows(sample: Residuals, residuals: Floats) -> bool:
    """For one curve, whether the order of the rows, which is all that HAC sees, explains likeness along the key."""
    if _is_sorted(np.diff(sample.key[:1]))[0]:
        return True
    values = residuals[0]
    keyed, chance = values[np.argsort(sample.key[0], kind="stable")], values @ values / np.sqrt(len(values))
    return bool(values[1:] @ values[:-1] > max(keyed[1:] @ keyed[:-1] / 2, RARE_SCORE * chance))


def _share_explained(run: Residuals) -> Floats:
    """The squared correlation of the response with the fitted curve."""
    left, curve = (values - values.mean(axis=1, keepdims=True) for values in (run.left, run.covariates[0]))
    return np.nan_to_num(row_products(left, curve) ** 2 / row_products(left, left) / row_products(curve, curve))


def _is_sorted(steps: Floats) -> np.ndarray:
    return np.logical_or((steps >= 0).all(axis=1), (steps <= 0).all(axis=1))

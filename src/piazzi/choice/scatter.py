"""Allow for scatter that grows with the response, where the user gave no weights.

A larger model then gains RSS by chasing the few noisiest points, which is no evidence for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from piazzi.choice.candidates import Candidate
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE

Variance = Callable[[Floats], Floats]  # Of the mean.

_CLEAR, _HINT = 3.5, 2.0  # Standard errors by which the scatter must be seen to grow.
_WIDE = 100  # A ratio of the largest reading to the least.
_EXACT = 1e-10
_LOG_CHI_SQUARE = (-1.2704, math.pi**2 / 2)  # The mean and variance of log z², for a standard normal z.


def may_need_a_scale(best: Candidate) -> bool:
    """Whether a transform of y is possible, and there is a hint that it may even out the scatter."""
    problem = best.problem
    low, high = problem.column_range(best.fit.responses[0])
    if problem.weights or not problem.noise.quadratic or low <= 0 or best.fit.rmse <= _EXACT * high:
        return False
    return high > _WIDE * low or growing_variance(best, _HINT) is not None


def growing_variance(best: Candidate, clear: float = _CLEAR) -> Variance | None:
    """A row's variance as a power of the curve, if it clearly grows. Harvey (1976), Econometrica 44."""
    problem = best.problem
    if problem.weights or not problem.noise.quadratic or not best.fit.predictors or best.model is not problem.model:
        return None
    sample, sizes = problem.rows.sample(SAMPLE), np.abs(best.curve)
    if not best.fit.rmse > _EXACT * sizes.max() > 0:  # Rounding grows with the response too.
        return None
    # Differences between neighbours are free of the curve's own error, which can swamp the noise of small values.
    order = np.argsort(sample[best.fit.predictors[0]] if len(best.fit.predictors) == 1 else best.curve)
    noise = np.diff((sample[best.fit.responses[0]] - best.curve)[order]) / math.sqrt(2)
    scatter = 2 * np.log(np.maximum(np.abs(noise), 1e-6 * best.fit.rmse)) - _LOG_CHI_SQUARE[0]
    least = max(1e-4 * sizes.max(), np.quantile(sizes, 0.1) * (best.curve.min() < 0 < best.curve.max()))
    levels = np.log(np.maximum(sizes, least))
    between = (levels[order][1:] + levels[order][:-1]) / 2
    centred = between - between.mean()
    if not centred @ scatter > clear * math.sqrt(_LOG_CHI_SQUARE[1] * (centred @ centred)) > 1e-6:
        return None
    power = min(centred @ scatter / (centred @ centred), 2.0)
    return lambda mean: np.exp(scatter.mean() + power * (np.log(np.maximum(np.abs(mean), least)) - between.mean()))


def discounted(candidate: Candidate, best: Candidate, variances: Floats) -> Candidate:
    """A simpler model's shortfall, measured against the noise in the rows where the two curves differ."""
    shortfall, gap = candidate.fit.rss - best.fit.rss, candidate.curve - best.curve
    if len(candidate.fit.params) >= len(best.fit.params) or shortfall <= 0 or not gap.any():
        return candidate
    noise, count = np.average(variances, weights=(gap / np.abs(gap).max()) ** 2), best.fit.nobs
    return candidate._replace(misfit=min(candidate.misfit, best.misfit + count * math.log1p(shortfall / noise / count)))

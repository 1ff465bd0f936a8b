"""The likelihood of AR(1) errors."""

from __future__ import annotations

import math

from piazzi.kernels.compile import Floats, Integers, kernel, routine

_GRID, _STRIDE = 40, 0.4  # Of atanh ρ, which then reaches ρ = ±(1 - 3e-7).


@kernel
def add_pair(sums: Floats, later: Floats, earlier: Floats) -> None:
    """Add one pair of neighbours to the three Gram matrices of their gap."""
    for i in range(len(later)):
        for j in range(len(later)):
            sums[0, i, j] += (later[i] - earlier[i]) * (later[j] - earlier[j])
            sums[1, i, j] += later[i] * later[j]
            sums[2, i, j] += earlier[i] * earlier[j]


@kernel
def autoregress(values: Floats, links: Floats) -> None:
    """Add to each column its link times the one before, in turn and in place."""
    for j in range(len(values)):
        for i in range(1, values.shape[1]):
            values[j, i] += links[i] * values[j, i - 1]


@kernel
def cholesky(gram: Floats, factor: Floats) -> None:
    """Fill the upper triangle of R for the first columns of a Gram matrix. The last of them may have nothing left."""
    for k in range(len(factor)):
        for j in range(k, len(factor)):
            left = gram[k, j]
            for i in range(k):
                left -= factor[i, k] * factor[i, j]
            factor[k, j] = math.sqrt(max(left, 0.0)) if j == k else left / factor[k, k]


@routine
def _whitened_gram(sums: Floats, gaps: Integers, counts: Integers, u: float, out: Floats) -> tuple[float, float]:
    """Fill `out` with the Gram matrix at ρ = tanh u, and its slope in u. Gives the same two of log det(correlation)."""
    rho, logdet, rise = math.tanh(u), 0.0, 0.0
    for i in range(out.shape[1]):
        for j in range(out.shape[1]):
            out[0, i, j] = out[1, i, j] = 0.0
    for k in range(len(gaps)):
        link = rho ** gaps[k] if gaps[k] else 0.0
        pace = gaps[k] * rho ** (gaps[k] - 1) * (1 - rho) * (1 + rho) if gaps[k] else 0.0
        fresh = (1 - link) * (1 + link)
        logdet, rise = logdet + counts[k] * math.log(fresh), rise - 2 * counts[k] * link * pace / fresh
        a, b = link / fresh, 1 / (1 + link)
        da, db = pace * (1 + link * link) / (fresh * fresh), -pace * b * b
        for i in range(out.shape[1]):
            for j in range(out.shape[1]):
                steps, later, earlier = sums[k, 0, i, j], sums[k, 1, i, j], sums[k, 2, i, j]
                out[0, i, j] += a * steps + b * (later - link * earlier)
                out[1, i, j] += da * steps + db * (later + earlier)
    return logdet, rise


@routine
def _least_form(grams: Floats, p: int) -> tuple[float, float]:
    """What the first p columns leave of the next one's sum of squares, and its slope. The matrix is spoilt."""
    gram, weights = grams[0], grams[0, p]  # The last row is free left of the diagonal.
    for k in range(p):
        if not gram[k, k] > 0:
            return math.nan, math.nan
        for i in range(k + 1, p + 1):
            share = gram[k, i] / gram[k, k]
            for j in range(i, p + 1):
                gram[i, j] -= share * gram[k, j]
    rss, weights[p] = gram[p, p], 1.0
    for k in range(p - 1, -1, -1):
        total = 0.0
        for j in range(k + 1, p + 1):
            total += gram[k, j] * weights[j]
        weights[k] = -total / gram[k, k]
    slope = 0.0
    for i in range(p + 1):
        for j in range(p + 1):
            slope += weights[i] * grams[1, i, j] * weights[j]
    return rss, slope


@routine
def _deviance(
    sums: Floats, gaps: Integers, counts: Integers, p: int, known: bool, u: float, work: Floats
) -> tuple[float, float]:
    """-2·log-likelihood but for a constant, at the best coefficients and scale for this u; and its slope."""
    logdet, rise = _whitened_gram(sums, gaps, counts, u, work)
    rss, slope = _least_form(work, p)
    if known:
        return rss + logdet, slope + rise
    count = 0
    for k in range(len(counts)):
        count += counts[k]
    return (count * math.log(rss) + logdet, count * slope / rss + rise) if rss > 0 else (math.inf, 0.0)


@kernel
def likeliest_correlation(
    sums: Floats, gaps: Integers, counts: Integers, p: int, known: bool, exact: bool, out: Floats
) -> tuple[float, float, float, float]:
    """The maximum-likelihood u = atanh ρ, its variance, and log det(correlation) there with its slope.

    For each gap between neighbours, `sums` has three Gram matrices: of their differences, of the later rows and of
    the earlier ones. A gap of 0 marks rows that begin a series. Columns are p of the design, the residual, and any
    others. `out` is as `_whitened_gram` leaves it. An `exact` fit says nothing of ρ, which is then 0.
    """
    u = variance = 0.0
    if not exact:
        least = math.inf
        for k in range(_GRID):  # From the top: where every gap is even, the sign is open and is taken as positive.
            trial = _STRIDE * ((_GRID - 1) / 2 - k)
            value = _deviance(sums, gaps, counts, p, known, trial, out)[0]
            if value + 1e-11 * abs(value) < least:
                least, u = value, trial
        low, high = u - _STRIDE, u + _STRIDE
        for _ in range(60):  # Newton's method on the slope, within a bracket.
            slope = _deviance(sums, gaps, counts, p, known, u, out)[1]
            bend = (_deviance(sums, gaps, counts, p, known, u + 1e-5, out)[1] - slope) / 1e-5
            low, high = (low, u) if slope > 0 else (u, high)
            variance = 2 / bend if bend > 0 else math.inf
            step = -slope / bend if bend > 0 and low <= u - slope / bend <= high else (low + high) / 2 - u
            u += step
            if abs(step) < 1e-11:
                break
    logdet, rise = _whitened_gram(sums, gaps, counts, u, out)
    return u, variance, logdet, rise

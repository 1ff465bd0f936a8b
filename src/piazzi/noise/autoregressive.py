"""AR(1) errors by exact maximum likelihood: rows that are k apart in a series have the correlation ρᵏ.

One pass gives the whitened Gram matrix as a function of ρ, so the search for ρ reads no rows.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from piazzi.data.dependence import series_of
from piazzi.errors import DataError, FormulaError
from piazzi.formula.graph import columns_in
from piazzi.formula.lags import lags_in
from piazzi.formula.model import Model
from piazzi.kernels.autoregression import add_pair, cholesky, likeliest_correlation
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows
from piazzi.model.baseline import Baseline
from piazzi.model.correlation import AR1, Autoregressive
from piazzi.model.problem import Problem
from piazzi.noise.correlated import Correlated, Figures, TangentFit, tangent_columns
from piazzi.solve.optimum import Coordinates, Finding, Optimum
from piazzi.solve.solution import Freedom, Solution

_SPARE = 3  # Rows beyond the parameters. With fewer, the likelihood may rise without end as |ρ| nears 1.
_LEAST_DOF = 2.0  # Below this, the expansion that gives them has failed.
_MOST_BIAS = 4.0


class FirstOrder(Correlated):
    chosen_by = (AR1,)

    def validate(self, problem: Problem) -> None:
        _refuse_lagged_response(problem.model)
        if problem.rows.count < len(problem.free) + _SPARE:
            raise DataError(
                f"Too few rows: {AR1} needs {_SPARE} more than the {len(problem.free):,} parameters, and the data "
                f"has {problem.rows.count:,}.",
                "Add data, or leave out `correlation`.",
            )
        if (gaps := series_of(problem.loaded, AR1)[1]) is not None and not gaps.any():
            raise DataError(f"{AR1} needs neighbours, and each group has one row.", "Check `by`.")

    def whitener(self, rows: Rows, figures: Figures) -> Autoregressive:
        return Autoregressive.over(rows, figures.get("rho", 0.0))

    def tangent(self, problem: Problem, at: Coordinates, exact: bool) -> TangentFit:
        sums, gaps, counts = _neighbour_sums(problem, at)
        p, grams = at.root.shape[1], np.empty((2, *sums.shape[2:]))
        u, variance, logdet, rise = likeliest_correlation(sums, gaps, counts, p, problem.known_scale, exact, grams)
        gram, factor = grams[0], np.zeros((p + 1, p + 1))
        cholesky(gram, factor)
        tss = max(float(gram[-1, -1] - gram[-2, -1] * (gram[-2, -1] / gram[-2, -2])), 0.0)
        return TangentFit.of({"rho": math.tanh(u)}, factor, tss, logdet, (grams[1, :p, :p], rise, variance))

    def described(self, problem: Problem, optimum: Optimum, baseline: Baseline, tangent: TangentFit) -> Solution:
        """Standard errors take ρ as known. Intervals must not: it is uncertain, and the fit biases it towards zero.

        Along each axis on which ρ acts alone, the log variance has a slope s in u = atanh ρ. Its degrees of freedom
        are Satterthwaite's, from s²·var(u). The bias of u is one Newton step towards the restricted likelihood's
        optimum, and the 2ρ/n that remains in that.
        """
        from scipy.linalg.lapack import dsyev

        assert tangent.doubt is not None
        (slope, rise, variance), rho, count = tangent.doubt, tangent.figures["rho"], baseline.nobs
        shape, known, variance = tangent.shape, problem.known_scale, min(variance, 1e6)
        falls, axes = (dsyev(shape.T.dot(slope).dot(shape)) if len(shape) else np.linalg.eigh(shape))[:2]
        drift = 0.0 if known else rise / count  # An estimated scale moves with ρ too.
        slopes = [-fall - drift for fall in falls.tolist()]
        least = 0.0 if known else 1 / max(count - optimum.effective, 1)
        spreads, shift = [s * s * variance / 2 + least for s in slopes], variance * (sum(slopes) / 2 + rho)
        dofs = np.array([1 / min(spread + 1e-12, 1 / _LEAST_DOF) for spread in spreads])
        biases = [math.exp(min(max(s * shift, 0.0), math.log(_MOST_BIAS))) for s in slopes]
        solution = self.solution(problem, optimum.reshaped(axes), baseline)
        persistent = any(spread * bias > 1 / _LEAST_DOF for spread, bias in zip(spreads, biases, strict=True))
        findings = (_persistent(rho, count),) if persistent else ()
        return solution.changed(
            figures={"rho": rho}, counted=solution.counted + 1, freedom=Freedom(dofs, np.array(biases)),
            errors=f"for AR(1) errors, {'from the given sigma' if known else 'with the scale estimated'}",
            findings=solution.findings + findings,
        )  # fmt: skip


@lru_cache(maxsize=256)
def _refuse_lagged_response(model: Model) -> None:
    responses = set(columns_in(model.left)).difference(model.predictors)
    for lag in lags_in(columns_in(model.curve)):
        if lag.source in responses:
            raise FormulaError(
                f"{AR1} cannot be combined with {lag.name}: ρ and that term explain the same likeness of "
                "neighbours, so the standard errors would be too small.",
                f"Leave out `correlation`, and add the next lag of {lag.source!r} and of each input. "
                "That is the same model without the constraint.",
            )


def _persistent(rho: float, count: float) -> Finding:
    message = (
        f"The errors are so persistent (rho = {rho:.4g}) that {count:,.0f} rows cannot tell how far they wander, so "
        "the intervals of a level or a trend may be too narrow. Add the term that drifts, fit the differences "
        "between rows, or take a longer series."
    )
    return Finding("persistent_errors", message)


def _neighbour_sums(problem: Problem, at: Coordinates) -> tuple[Floats, Integers, Integers]:
    """As `likeliest_correlation` takes them."""
    order, gaps = series_of(problem.loaded, AR1)
    rows, width = problem.loaded if order is None else problem.loaded.take(order), at.root.shape[1] + 3
    if gaps is None:
        kinds, counts = np.array([0, 1]), np.array([1, rows.count - 1])
    else:
        kinds = np.flatnonzero(counts := np.bincount(gaps))
        counts = counts[kinds]
    sums, centre, last, stop = np.zeros((len(kinds), 3, width, width)), None, np.zeros(width), 0
    for piece in problem.evaluator.pieces(rows, width):
        values, centre = tangent_columns(problem, at, piece, centre)
        start, stop = stop, stop + piece.count
        first = min(start, 1) if gaps is None else int(np.searchsorted(kinds, gaps[start]))
        add_pair(sums[first], values[:, 0].copy(), last)
        later, earlier, last = values[:, 1:], values[:, :-1], values[:, -1].copy()
        if gaps is None:
            _add_pairs(sums[1], later, earlier)
            continue
        for gap in np.flatnonzero(np.bincount(own := gaps[start + 1 : stop])):
            index = np.flatnonzero(own == gap)
            _add_pairs(sums[np.searchsorted(kinds, gap)], later.take(index, 1), earlier.take(index, 1))
    return sums, kinds, counts


def _add_pairs(sums: Floats, later: Floats, earlier: Floats) -> None:
    for total, values in zip(sums, (later - earlier, later, earlier), strict=True):
        total += values @ values.T

"""Standard errors that hold when the errors are uneven or related in a way that the model does not know.

With Q the weighted Jacobian made orthonormal, and r the weighted residuals, a row's score is s = r·q, and the
covariance there is a sum of outer products:

- HC1 and HC3: Σ c·ssᵀ, with c = n/dof, or 1/(1 - h)² for the leverage h = |q|². MacKinnon and White (1985).
- HAC: the same of the sums of s over every window of lags + 1 rows, with c = 1/(lags + 1). That gives each pair of
  rows its Bartlett weight, at a cost that does not grow with the lags. Newey and West (1987).
- Clusters: the same of the sums over each of G clusters, with c = G/(G - 1)·(n - 1)/dof. Liang and Zeger (1986).

Each is one pass, whose sums merge.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from piazzi.data.dependence import series_of
from piazzi.errors import DataError, FormulaError
from piazzi.kernels.compile import Floats
from piazzi.kernels.qr import absorb_rows
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.kernels.sandwich import DECISIVE, absorb_gram, weigh_scores, window_sums
from piazzi.model.problem import Problem
from piazzi.noise.base import Noise
from piazzi.noise.clusters import cluster_sums, decided_by_clusters, judge_clusters, merged_clusters
from piazzi.noise.scores import Scores, score_nodes
from piazzi.solve.solution import Solution, standard_errors

MOST_SANDWICHED = 2000  # Parameters.
_UNSEEN = 1e-4  # Of the largest score: less may be only rounding, or the tolerance of the solver.
_PILOT = 2000  # The first rows, which choose the lags.


def sandwiched(problem: Problem, noise: Noise, solution: Solution) -> Solution:
    """The solution with the errors that the noise's options ask for. For HAC they must hold the lags."""
    at, options, count, dof = solution.working, noise.options, solution.nobs, solution.dof
    if len(at.free) > MOST_SANDWICHED:
        cause = f"The fit has {len(at.free):,} parameters; the limit for sandwich errors is {MOST_SANDWICHED:,}."
        raise FormulaError(cause, "Share more parameters, or leave out `errors` and `cluster`.")
    scores = Scores(problem.evaluator, score_nodes(noise.loss(problem, at.curve), at.free), at.values, at.root)
    lost, findings, error_dof = solution.pinned + solution.user.undetermined(), solution.findings, None
    if options.cluster:
        sums = problem.rows.fold(partial(cluster_sums, scores, options.cluster), merged_clusters)[1]
        clusters = len(sums)
        findings += tuple(judge_clusters(problem, solution, options.cluster, clusters))
        meat, error_dof = _factor(sums[:, :-1].dot(at.root).T), clusters - 1
        size = clusters / (clusters - 1) * (count - 1) / (dof or 1)
        errors = f"clustered, which allows for any correlation within each of {clusters:,} clusters"
    elif options.errors == "HAC":
        lags = _checked_lags(options.lags, count)
        meat, size = _window_factor(problem, scores, lags), 1 / (lags + 1)
        errors = f"HAC (Newey-West), which allows for unequal variances, and correlation up to lag {lags:,}"
    else:
        meat = problem.rows.fold(partial(_row_factor, scores, options.errors == "HC3"), _joined)
        size = count / (dof or 1) if options.errors == "HC1" else 1.0
        errors = f"{options.errors}, which allows for unequal variances"

    # Roots are kept relative to the scale, which intervals for a new observation still need.
    scale = solution.scale if 0 < solution.scale < math.inf else 1.0
    # What one row or cluster decides leaves no residual, so the sum is singular. Only then is it looked for.
    pivots = [*map(abs, meat.diagonal().tolist())] or [scale]
    singular = dof > 0 and min(pivots) < (least := _UNSEEN * max(*pivots, scale))
    if singular and (decided := _decided(problem, scores, options.cluster, meat, least)).size:
        user = solution.user
        shares = zip(user.free, np.hypot.reduce(user.root @ decided, axis=1), user.norms, strict=True)
        lost += tuple(name for name, part, whole in shares if part > 1e-6 * whole)
        # Bands get the average scatter there, as if all the rows of the largest cluster moved together.
        together = sums[:, -1].max() if options.cluster else 1.0
        meat = _absorb(meat, decided * (solution.scale * math.sqrt(together / size)))
    shape = meat.T * (math.sqrt(size) / scale if dof > 0 else math.nan)
    working = at.with_root(at.root.dot(shape))
    user = working if solution.user is at else solution.user.with_root(solution.user.root.dot(shape))
    return solution.changed(
        user=user, working=working, scale=scale, stderr=standard_errors(solution.params, user, scale, lost),
        errors=errors, error_dof=error_dof, findings=findings, own_scales=(), classical=solution,
    )  # fmt: skip


def _decided(problem: Problem, scores: Scores, cluster: str | None, meat: Floats, least: float) -> Floats:
    """The directions that a single row or cluster decides, as orthonormal columns."""
    if not np.isfinite(meat).all():
        return meat[:, :0]
    if not cluster:
        return problem.rows.fold(partial(_decisive_rows, scores), _side_by_side)
    _, sizes, turns = np.linalg.svd(meat)
    return decided_by_clusters(scores, cluster, problem.rows, turns[sizes < least].T)


def _absorb(factor: Floats, columns: Floats) -> Floats:
    """Make RᵀR gain columns·columnsᵀ. Groups whose variances are far apart would cancel in the product itself."""
    if not absorb_gram(factor, columns.dot(columns.T)):
        absorb_rows(factor, columns.T.copy())
    return factor


def _factor(columns: Floats) -> Floats:
    return _absorb(np.zeros((len(columns), len(columns))), columns)


def _joined(first: Floats, second: Floats) -> Floats:
    absorb_rows(factor := first.copy(), second.copy())
    return factor


# Rows on their own


def _row_factor(scores: Scores, jackknife: bool, rows: Rows) -> Floats:
    factor = np.zeros((scores.root.shape[1],) * 2)
    for values in scores.parts(rows):
        weigh_scores(design := scores.root.T.dot(values[:-1]), values, jackknife)
        _absorb(factor, design)
    return factor


def _side_by_side(first: Floats, second: Floats) -> Floats:
    return np.hstack([first, second])


def _decisive_rows(scores: Scores, rows: Rows) -> Floats:
    designs = (scores.root.T.dot(values[:-1]) for values in scores.parts(rows))
    found = [design[:, 1 - np.square(design).sum(axis=0) < DECISIVE] for design in designs]
    return np.hstack([np.empty((scores.root.shape[1], 0)), *found])


# Windows of rows


def _moving_sums(scores: Floats, lags: int, lead: int = 0, beyond: int = 0) -> Floats:
    """The windows begin `lead` rows before the first, and end `beyond` rows after the last."""
    sums = np.empty((len(scores), max(lead + scores.shape[1] + beyond - lags, 0)))
    window_sums(np.ascontiguousarray(scores), lags + 1, lead, sums)
    return sums


class _Windows(NamedTuple):
    """Of a stretch of rows: a factor for the windows within it, and the scores that windows across its ends need."""

    factor: Floats
    head: Floats
    tail: Floats
    lags: int

    @classmethod
    def of(cls, scores: Floats, lags: int) -> _Windows:
        head, tail = scores[:, :lags].copy(), scores[:, max(scores.shape[1] - lags, 0) :].copy()
        return cls(_factor(_moving_sums(scores, lags)), head, tail, lags)

    def merge(self, later: _Windows) -> _Windows:
        lags, head, tail = self.lags, np.hstack([self.head, later.head]), np.hstack([self.tail, later.tail])
        across = _moving_sums(np.hstack([self.tail, later.head]), lags)
        factor = _absorb(_joined(self.factor, later.factor), across)
        return _Windows(factor, head[:, :lags], tail[:, max(tail.shape[1] - lags, 0) :], lags)

    def closed(self) -> Floats:
        """The factor with the windows that reach beyond either end."""
        zeros = _Windows.of(np.zeros((len(self.factor), self.lags)), self.lags)
        return zeros.merge(self).merge(zeros).factor


def _windows(scores: Scores, lags: int, rows: Rows) -> _Windows:
    return reduce(_Windows.merge, (_Windows.of(scores.of(values), lags) for values in scores.parts(rows)))


def _series_factor(scores: Scores, lags: int, rows: Source) -> Floats:
    if isinstance(rows, Rows) and rows.count <= SAMPLE:  # Too few to be worth summing in parts.
        values = scores.evaluator.evaluate(scores.nodes, rows, scores.values)
        return _factor(_moving_sums(scores.of(values), lags, lags, lags))
    return rows.fold(partial(_windows, scores, lags), _Windows.merge).closed()


def _each_series(rows: Rows) -> list[Rows]:
    """Rows that were left out are passed over, as if their neighbours were next to each other."""
    order, gaps = series_of(rows, 'errors="HAC"')
    if gaps is None or (order is None and gaps[1:].all()):
        return [rows]
    parts = np.split(np.arange(rows.count) if order is None else order, np.flatnonzero(gaps == 0)[1:])
    return [rows.take(index) for index in parts]


def _window_factor(problem: Problem, scores: Scores, lags: int) -> Floats:
    sources = _each_series(problem.rows) if isinstance(problem.rows, Rows) else [problem.rows]
    return reduce(_joined, [_series_factor(scores, lags, source) for source in sources])


def _checked_lags(lags: int | None, count: int) -> int:
    assert lags is not None
    if lags >= count:
        raise DataError(f"lags is {lags:,}, but the fit has {count:,} rows.", "Give far fewer, or leave it out.")
    return lags


def _lags_for(correlation: float, count: float) -> int:
    """Andrews's (1991) choice for AR(1) errors, but no fewer than Newey and West's, nor over a quarter of the rows."""
    rho = min(abs(correlation), 0.99)
    plugged = 1.1447 * (count * (2 * rho / (1 - rho * rho)) ** 2) ** (1 / 3)
    return int(min(max(plugged, 4 * (count / 100) ** (2 / 9)), count / 4))


def with_lags(problem: Problem, noise: Noise, solution: Solution) -> Noise:
    """With the lags that suit the first residuals."""
    rows = problem.rows.head
    loss, first = noise.loss(problem, solution.working.curve), rows.take(np.arange(min(rows.count, _PILOT)))
    nodes, values = [loss.weight * loss.residual], solution.working.values
    each = [problem.evaluator.evaluate(nodes, series, values)[0] for series in _each_series(first)]
    products, squares = sum(float(r[1:] @ r[:-1]) for r in each), sum(float(r @ r) for r in each)
    lags = _lags_for(products / squares if 0 < squares < math.inf else 0.0, solution.nobs)
    return replace(noise, options=noise.options._replace(lags=lags))

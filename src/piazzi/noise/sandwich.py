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
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from piazzi.data.dependence import series_of
from piazzi.errors import DataError, FormulaError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import Node
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.qr import absorb_rows
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.kernels.sandwich import DECISIVE, absorb_gram, add_by_code, are_whole, weigh_scores, window_sums
from piazzi.kernels.statistics import HIGH, LOW
from piazzi.model.evaluator import Evaluator
from piazzi.model.loss import Loss
from piazzi.model.parameters import Names, Values
from piazzi.model.problem import Problem
from piazzi.noise.base import Noise
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution, standard_errors

MOST_SANDWICHED = 2000  # Parameters.
FEW_CLUSTERS = 20
_PILOT = 2000  # The first rows, which choose the lags.


class _Scores(NamedTuple):
    evaluator: Evaluator
    nodes: tuple[Node, ...]  # The weighted Jacobian and residual.
    values: Values
    root: Floats

    def parts(self, rows: Rows) -> Iterator[Floats]:
        """The values of the nodes, a stretch of rows at a time."""
        for piece in self.evaluator.pieces(rows, len(self.nodes)):
            yield self.evaluator.evaluate(self.nodes, piece, self.values)

    def of(self, values: Floats) -> Floats:
        """(rank, rows)."""
        weigh_scores(design := self.root.T.dot(values[:-1]), values, False)
        return design


@lru_cache(maxsize=256)
def _score_nodes(loss: Loss, free: Names) -> tuple[Node, ...]:
    return (*jacobian_of(loss.curve, free, loss.weight), loss.weight * loss.residual)


def sandwiched(problem: Problem, noise: Noise, solution: Solution) -> Solution:
    """The solution with the errors that the noise's options ask for. For HAC they must hold the lags."""
    at, options, count, dof = solution.working, noise.options, solution.nobs, solution.dof
    if len(at.free) > MOST_SANDWICHED:
        cause = f"The fit has {len(at.free):,} parameters; the limit for sandwich errors is {MOST_SANDWICHED:,}."
        raise FormulaError(cause, "Share more parameters, or leave out `errors` and `cluster`.")
    scores = _Scores(problem.evaluator, _score_nodes(noise.loss(problem, at.curve), at.free), at.values, at.root)
    lost, findings, error_dof = solution.pinned + solution.user.undetermined(), solution.findings, None
    if options.cluster:
        sums = problem.rows.fold(partial(_cluster_sums, scores, options.cluster), _merged_clusters)[1]
        clusters = len(sums)
        findings += tuple(_judge_clusters(problem, solution, options.cluster, clusters))
        meat, error_dof = _factor(sums.dot(at.root).T), clusters - 1
        size = clusters / (clusters - 1) * (count - 1) / (dof or 1)
        errors = f"clustered, which allows for any correlation within each of {clusters:,} clusters"
    elif options.errors == "HAC":
        lags = _checked_lags(options.lags, count)
        meat, size = _window_factor(problem, scores, lags), 1 / (lags + 1)
        errors = f"HAC (Newey-West), which allows for unequal variances, and correlation up to lag {lags:,}"
    else:
        meat, decided = problem.rows.fold(partial(_row_factors, scores, options.errors == "HC3"), _merged_rows)
        size = count / (dof or 1) if options.errors == "HC1" else 1.0
        errors = f"{options.errors}, which allows for unequal variances"
        if decided:  # HC3 leaves out each row in turn, and so has no error for what a single row decides.
            user = solution.user
            shares = zip(user.free, np.hypot.reduce(user.root @ np.hstack(decided), axis=1), user.norms, strict=True)
            lost += tuple(name for name, part, whole in shares if part > 1e-6 * whole)

    # Roots are kept relative to the scale, which intervals for a new observation still need.
    scale = solution.scale if 0 < solution.scale < math.inf else 1.0
    shape = meat.T * (math.sqrt(size) / scale if dof > 0 else math.nan)
    working = at.with_root(at.root.dot(shape))
    user = working if solution.user is at else solution.user.with_root(solution.user.root.dot(shape))
    return solution.changed(
        user=user, working=working, scale=scale, stderr=standard_errors(solution.params, user, scale, lost),
        errors=errors, error_dof=error_dof, findings=findings, own_scales=(), classical=solution,
    )  # fmt: skip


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


def _row_factors(scores: _Scores, jackknife: bool, rows: Rows) -> tuple[Floats, list[Floats]]:
    """A factor of the sum, and the directions that single rows decide."""
    factor, decided = np.zeros((scores.root.shape[1],) * 2), []
    for values in scores.parts(rows):
        design, first = scores.root.T.dot(values[:-1]), values[0].copy()
        if weigh_scores(design, values, jackknife):
            decisive, values[0] = values[0] < DECISIVE, first
            decided.append(scores.root.T @ values[:-1, decisive])
        _absorb(factor, design)
    return factor, decided


def _merged_rows(
    first: tuple[Floats, list[Floats]], second: tuple[Floats, list[Floats]]
) -> tuple[Floats, list[Floats]]:
    return _joined(first[0], second[0]), first[1] + second[1]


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


def _windows(scores: _Scores, lags: int, rows: Rows) -> _Windows:
    return reduce(_Windows.merge, (_Windows.of(scores.of(values), lags) for values in scores.parts(rows)))


def _series_factor(scores: _Scores, lags: int, rows: Source) -> Floats:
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


def _window_factor(problem: Problem, scores: _Scores, lags: int) -> Floats:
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


# Clusters


def _cluster_sums(scores: _Scores, name: str, rows: Rows) -> tuple[Floats, Floats]:
    """The labels that occur, and each one's sum of the Jacobian times the residual, (clusters, free)."""
    codes, field = rows[name], rows.statistics[rows.names.index(name)].tolist()
    if field[HIGH] - field[LOW] < rows.count and are_whole(codes):  # They need no sorting.
        first, keys = field[LOW], None
    else:
        keys, places = np.unique(codes, return_inverse=True)
        first, codes = 0.0, places.astype(np.float64)
    sums, stop = np.zeros((int(field[HIGH] - first) + 1 if keys is None else len(keys), len(scores.nodes))), 0
    for values in scores.parts(rows):
        add_by_code(values, codes[stop : (stop := stop + values.shape[1])], first, sums)
    seen = sums[:, -1].nonzero()[0]
    return first + seen if keys is None else keys, (sums if len(seen) == len(sums) else sums[seen])[:, :-1]


def _merged_clusters(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    keys = np.union1d(first[0], second[0])
    sums = np.zeros((len(keys), first[1].shape[1]))
    for own, part in (first, second):
        sums[np.searchsorted(keys, own)] += part
    return keys, sums


def _judge_clusters(problem: Problem, solution: Solution, name: str, clusters: int) -> Iterator[Finding]:
    """The scores of G clusters add up to zero, so they span G - 1 directions. Levels' effects are not counted."""
    shown, common = name.lstrip(HIDDEN), [each for each in solution.user.free if "[" not in each]
    if clusters <= max(len(common), 1):
        raise DataError(
            f"Too few clusters: {shown!r} has {clusters:,}, and this model needs at least {max(len(common), 1) + 1}.",
            f'Cluster by a column with more groups, best {FEW_CLUSTERS} or more, or use errors="HC3".',
        )
    if clusters < FEW_CLUSTERS:
        message = (
            f"There are only {clusters} clusters. With fewer than about {FEW_CLUSTERS}, the standard errors are rough "
            "and tend to be too small, most of all if the clusters differ in size. Add clusters, or fit their means."
        )
        yield Finding("few_clusters", message, (shown,))
    if name in problem.model.predictors and len(own := [n for n in solution.user.free if "[" in n]) >= clusters - 1:
        message = (
            f"Each cluster has parameters of its own, such as {listed(own[:2])}. One cluster cannot show their "
            "scatter, so their standard errors, and the intercept's, are too small. Those of the other parameters hold."
        )
        yield Finding("cluster_effects", message, (shown,))

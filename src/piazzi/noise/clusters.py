"""Sums over clusters, and whether there are enough of them behind each parameter."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.kernels.sandwich import DECISIVE, add_by_code, are_whole
from piazzi.kernels.statistics import HIGH, LOW
from piazzi.model.problem import Problem
from piazzi.noise.base import Noise
from piazzi.noise.scores import Scores, score_nodes
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution

FEW_CLUSTERS = 20
_FEW_EFFECTIVE = 8  # With fewer behind a parameter, its 95% interval covers under about 90%.
_PROBES = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], dtype=np.uint64)  # Odd multipliers.


def cluster_sums(scores: Scores, name: str, rows: Rows) -> tuple[Floats, Floats]:
    """The labels that occur, and each one's sum of the Jacobian times the residual, then its count of rows."""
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
    return first + seen if keys is None else keys, sums if len(seen) == len(sums) else sums[seen]


def merged_clusters(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    keys = np.union1d(first[0], second[0])
    sums = np.zeros((len(keys), first[1].shape[1]))
    for own, part in (first, second):
        sums[np.searchsorted(keys, own)] += part
    return keys, sums


def judge_clusters(problem: Problem, solution: Solution, name: str, clusters: int) -> Iterator[Finding]:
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
            "scatter, so they and the intercept have no standard errors. Those of the other parameters hold."
        )
        yield Finding("cluster_effects", message, (shown,))


def decided_by_clusters(scores: Scores, name: str, source: Source, unseen: Floats) -> Floats:
    """Of the `unseen` directions, in which no cluster has a score, those that single clusters decide.

    Such a direction moves each cluster's rows by what the model could do to that cluster alone. So it stays in the
    model's span when the clusters are given arbitrary weights W, and (I - QQᵀ)·W·Q takes it to zero.
    """

    def products(rows: Rows) -> Floats:
        count, stop = unseen.shape[1], 0
        sums = np.zeros((len(_PROBES), len(unseen) + count, count))
        bits = (rows[name] + 0.0).view(np.uint64)  # A hash of its label gives each cluster its weights.
        places = bits ^ (bits >> 32)
        for values in scores.parts(rows):
            design, own = scores.root.T.dot(values[:-1]), places[stop : (stop := stop + values.shape[1])]
            moves = unseen.T @ design
            for total, probe in zip(sums, _PROBES, strict=True):
                weighted = moves * (probe * own / 2.0**64)
                total += np.vstack([design, weighted]) @ weighted.T
        return sums

    sums, rank = source.fold(products, operator.add), len(unseen)
    sizes, turns = np.linalg.eigh(sum(total[rank:] - total[:rank].T @ total[:rank] for total in sums))
    return unseen @ turns[:, sizes < DECISIVE]


def few_effective_clusters(problem: Problem, noise: Noise, solution: Solution) -> Iterator[Finding]:
    """With γ each cluster's share of a classical variance, (Σγ)²/Σγ² of them count. Carter et al. (2017)."""
    name, classical, codes = noise.options.cluster, solution.classical, {each.code for each in solution.findings}
    if not name or classical is None or "few_clusters" in codes:
        return
    at, user, rows = classical.working, classical.user, problem.rows.sample(SAMPLE)
    values = problem.evaluator.evaluate(score_nodes(noise.loss(problem, at.curve), at.free), rows, at.values)
    places, part = np.unique(rows[name], return_inverse=True)[1], rows.count / problem.rows.count
    skipped, few = user.undetermined(), {}
    with np.errstate(all="ignore"):
        for each, pull, norm in zip(user.free, user.root @ (at.root.T @ values[:-1]), user.norms, strict=True):
            if each in skipped or ("cluster_effects" in codes and math.isnan(solution.stderr[each])):
                continue
            shares = np.bincount(places, squares := np.square(pull / norm))
            # In a sample of the rows, a row's product with itself is too common by 1/part.
            spread = shares @ shares - (1 - part) * (squares @ squares)
            if (effective := shares.sum() ** 2 / spread) < _FEW_EFFECTIVE:
                few[each] = effective
    if few:
        message = (
            f"Few clusters decide {listed(list(few))}: in effect as few as {min(few.values()):.0f}. Such standard "
            "errors tend to be far too small, and there is none where one cluster decides alone. Add clusters like "
            "those few."
        )
        yield Finding("few_clusters", message, tuple(few))

"""Gross outliers, which the fit to the other rows cannot account for."""

from __future__ import annotations

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from piazzi.errors import DataError
from piazzi.formula.graph import Node
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.problem import weighted_residual
from piazzi.model.sums import fold_values
from piazzi.noise.assumptions.residuals import Residuals
from piazzi.noise.checks import (
    NORMAL_MAD,
    dual_basis,
    medians,
    outlier_cutoff,
    outliers,
    row_products,
)
from piazzi.noise.evidence import Check, Evidence, OneFit
from piazzi.solve.optimum import Finding

_NEIGHBOURS = 4  # On each side, whose scatter an outlier must also stand out from.
_GAP = 8  # Rows that are this many times as far out as all the others stand out together, even side by side.
_LARGEST_SHARE = 1 / 3  # Of the rows. More are no outliers, but another population.
_INFLATED = 1.05  # The least factor in the scale that is worth a finding.


class Screened(NamedTuple):
    """The sample, and the refit without its outliers."""

    far: np.ndarray
    values: Floats  # The refit's residuals, with zeros for the outliers.
    scale: Floats


def screened(sample: Residuals, unknowns: float, known_scale: bool) -> Screened:
    """Suspects are set aside, and are outliers if the fit to the other rows then cannot account for them."""
    values, count = sample.values, sample.values.shape[1]
    found = Screened(
        np.zeros(values.shape, dtype=bool), values.copy(), np.sqrt(row_products(values, values) / (count - unknowns))
    )
    sizes = np.abs(values - medians(values.copy())[:, None])
    spread = medians(sizes.copy())[:, None] / NORMAL_MAD
    # One far row can drag a small fit so near that only leaving it out shows it.
    worst = (sizes == sizes.max(axis=1, keepdims=True)) & (sizes > (2 if count < 50 else 3) * spread)
    suspects = worst | _standing_out(sizes > 4 * spread, sample.key, sizes)
    suspects = np.where(suspects.sum(axis=1, keepdims=True) > max(_LARGEST_SHARE * count, 1), worst, suspects)
    which = np.flatnonzero(suspects.any(axis=1) & (count - unknowns - suspects.sum(axis=1) >= 2))
    if not len(which):
        return found
    part, far = sample.of(which), suspects[which]
    for _ in range(2):  # Suspects that are cleared go back in, and so weigh in the test of the others.
        kept, dof = part.design * ~far[:, None], count - unknowns - far.sum(axis=1, keepdims=True)
        dual = dual_basis(kept)
        refit = part.values - (row_products(dual, part.values[:, None])[:, None] @ part.design)[:, 0]
        scale = np.sqrt(row_products(refit * ~far, refit)[:, None] / dof)
        spread = np.maximum(scale, 1.0) if known_scale else scale
        errors = np.sqrt(1 + ((dual @ dual.mT) @ part.design * part.design).sum(axis=1))
        far = far & (np.abs(refit) > outlier_cutoff(count, dof) * spread * errors)
        for covariate in part.covariates:
            far = _standing_out(far, covariate, np.abs(refit))
        if not far.any():
            return found
    hit = far.any(axis=1)
    found.far[which], found.values[which[hit]], found.scale[which[hit]] = far, (refit * ~far)[hit], scale[hit, 0]
    return found


def _standing_out(suspects: np.ndarray, key: Floats, sizes: Floats) -> np.ndarray:
    """The suspects that are far beyond their neighbours. Where the scatter is uneven, the widest rows are not."""
    which = np.flatnonzero(suspects.any(axis=1))
    if sizes.shape[1] < 6 * _NEIGHBOURS or not len(which):
        return suspects
    ordered, order = np.sort(sizes[which])[:, sizes.shape[1] // 2 :], np.argsort(key[which], axis=1, kind="stable")
    # Where the others agree exactly, as zeros and ones do, a gap is only the step between two values.
    below_gap = (ordered[:, 1:] > _GAP * ordered[:, :-1]) & (ordered[:, :-1] > 1e-6 * ordered[:, 1:])
    edge = np.where(below_gap, ordered[:, :-1], np.inf).min(axis=1)
    curves, places = np.nonzero(np.take_along_axis(suspects[which], order, axis=1))
    last, window = sizes.shape[1] - 1, places[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    near = sizes[which[curves, None], order[curves[:, None], last - np.abs(last - np.abs(window))]]  # Reflected.
    found = np.zeros_like(suspects)
    limits = np.minimum(4 * medians(near.copy()) / NORMAL_MAD, edge[curves])
    found[which[curves], order[curves, places]] = near[:, _NEIGHBOURS] > limits
    return found


def gross_outliers(evidence: Evidence, sample: Residuals, clean: Screened) -> Check:
    """Those that inflate the scale. Beyond the sample they show in the RSS, and a pass then finds their rows."""
    problem, inflation = evidence.problem, np.sqrt(evidence.cost / evidence.dof) / clean.scale
    whole = sample.values.shape[1] == evidence.nobs[0]
    failed = (inflation > _INFLATED) & ~sample.is_binary() & (clean.far.any(axis=1) | (not whole))
    numbers, sizes, columns = np.empty(0, dtype=np.int64), np.empty(0), list[str]()
    if failed[0] and isinstance(evidence.fitted, OneFit):
        if whole and (rows := evidence.fitted.inspected()):
            numbers, sizes = rows.number(np.flatnonzero(clean.far[0])), sample.values[0, clean.far[0]]
            columns = problem.replicate_names(rows, np.flatnonzero(clean.far[0]))
        else:
            reach = np.abs(sample.values[0, ~clean.far[0]]).max()
            limit = max(outlier_cutoff(problem.rows.count, SAMPLE) * clean.scale[0], 1.5 * reach)
            try:
                numbers, sizes = _rows_beyond(evidence.fitted, evidence.curve, limit)
            except DataError:
                message = f"There are outliers, whose rows can no longer be read. {_remedy(inflation[0])}"
                return Check(inflation > 2, Finding("outliers", message))
            failed &= len(numbers) > 0 and evidence.cost > _INFLATED**2 * (evidence.cost - sizes @ sizes)
    return Check(failed, outliers(numbers, sizes, _remedy(inflation[0]), columns))


def _remedy(inflation: float) -> str:
    effect = (
        f"Without outliers the scatter is {inflation:.3g} times smaller"
        if inflation < 1e9
        else "The rest agree exactly"
    )
    return f'{effect}, and the estimates may differ. Correct the rows, or give loss="bisquare".'


def _rows_beyond(fit: OneFit, curve: Node, limit: float) -> tuple[Integers, Floats]:
    problem = fit.problem
    problem.rows.check_unchanged()
    residual = weighted_residual(problem.model.left, curve, problem.root_weight)
    numbers, sizes = np.hstack(fold_values(problem, [residual], fit.values, partial(_beyond, limit), operator.add))
    return numbers.astype(np.int64), sizes


def _beyond(limit: float, values: Floats, rows: Rows) -> list[Floats]:
    index = np.flatnonzero(np.abs(values[0]) > limit)
    return [np.array([rows.number(index), values[0, index]])]

"""Held-out error: each fold of the rows is predicted by the fit to the others."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from piazzi.data.dependence import series_of
from piazzi.errors import DataError, FitError, FormulaError, PiazziError
from piazzi.formula.graph import column
from piazzi.formula.links import mean_of
from piazzi.formula.model import JointModel
from piazzi.inference.diagnostics import influence
from piazzi.inference.prediction import RIGHT_SIDE, on_fitted_rows, right_side
from piazzi.inference.refits import in_memory, is_quadratic
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import checked_seed
from piazzi.pipeline.estimation import Estimation, estimate
from piazzi.pipeline.joint.fitting import can_eliminate, refit_joint
from piazzi.progress import Progress
from piazzi.solve.solution import Solution

MOST_FOLDS = 10_000  # That are refitted.
MOST_CROSSED = 1000  # Parameters of a joint fit that is refitted with all of them side by side.
_DECISIVE = 1 - 1e-5  # Leverage beyond which dividing by 1 - h would lose digits.


class HeldOut(NamedTuple):
    """An entry for each row that was fitted."""

    row: Integers
    fold: Integers  # From 0.
    predicted: Floats  # On the scale of the left side.
    residual: Floats
    weighted: Floats  # The residual times the root of its weight.
    deviance: Floats | None
    unit: str  # What the folds are made of.


def held_out(problem: Estimation, solution: Solution, folds: Any, seed: Any) -> HeldOut:
    random = np.random.default_rng(checked_seed(seed))
    _refuse_unsuited(problem)
    problem = in_memory(problem, "Cross-validation", "Fit with stream=False, or fit a sample of the rows.")
    rows = problem.loaded
    fold, unit = _folds(problem, folds, random)
    count = int(fold.max()) + 1
    left, weight = on_fitted_rows(problem, solution, [problem.model.left, problem.root_weight])
    right, waiting = np.empty(rows.count), np.arange(count)
    if count == rows.count and is_quadratic(problem) and not problem.parameters.prior:
        # Without a row, its residual is e/(1 - h). Allen (1974), Technometrics 16(1), 125-127.
        own = influence(problem, solution)
        plain = own.leverage < _DECISIVE
        right, waiting = left - own.residual / np.where(plain, 1 - own.leverage, 1.0), fold[~plain]
    _require_few_refits(problem, len(waiting))
    with Progress("Cross-validation", len(waiting)) as progress:
        for number in waiting.tolist():
            held = fold == number
            right[held] = _predicted(problem, solution, held)
            progress.advance()

    nodes = [mean_of(column(RIGHT_SIDE), solution.link)]
    if "deviance" in solution.figures and (term := problem.noise.loss(problem, column(RIGHT_SIDE)).term) is not None:
        nodes.append(term)
    mean, *deviance = evaluate(nodes, rows.with_columns({RIGHT_SIDE: right}))
    numbers, residual = rows.number(np.arange(rows.count)), left - mean
    return HeldOut(numbers, fold, mean, residual, weight * residual, deviance[0] if deviance else None, unit)


def _refuse_unsuited(problem: Estimation) -> None:
    system = problem.model.system
    if problem.model.is_stacked:
        raise FormulaError(
            "Cross-validation gives the error of one response, and this model has several.",
            "Fit some rows with `where`, and predict the others.",
        )
    if problem.noise.options.covariance:
        raise FormulaError(
            "With a matrix for `sigma`, the rows that are fitted would give away those that are held out.",
            "Use pz.compare to choose a model.",
        )
    if problem.noise.options.x_sigma or (system and system.surface):
        raise FormulaError(
            "Cross-validation predicts y from x, and this fit has errors in both.", "Use pz.compare to choose a model."
        )


def _require_few_refits(problem: Estimation, count: int) -> None:
    if count > MOST_FOLDS:
        raise FormulaError(
            f"This would refit the model {count:,} times; the limit is {MOST_FOLDS:,}.",
            "Use folds=10. Only linear least squares can leave out each row without refitting.",
        )
    if (
        count
        and isinstance(problem.model, JointModel)
        and len(problem.free) > MOST_CROSSED
        and not can_eliminate(problem)
    ):
        cause = f"The joint fit has {len(problem.free):,} parameters; the limit for refitting it is {MOST_CROSSED:,}."
        raise FormulaError(cause, "Share more of them.")


def _folds(problem: Estimation, folds: Any, random: np.random.Generator) -> tuple[Integers, str]:
    """Each row's fold, and what the folds are made of."""
    rows, clusters, ordered = problem.loaded, _clusters(problem), problem.noise.options.is_ordered
    unit, count = ("rows", rows.count) if clusters is None else ("clusters", int(clusters.max()) + 1)
    if count < 2:
        raise DataError(f"Cross-validation needs at least 2 {unit}.", "Add data.")
    if isinstance(folds, str) and folds.lower() == "loo":
        if ordered:
            cause = "The errors are correlated from row to row, so its neighbours would give away a row left out alone."
            raise FormulaError(cause, "Use folds=10, which holds out consecutive stretches.")
        return np.arange(count) if clusters is None else clusters, unit
    if not (isinstance(folds, (int, np.integer)) and 2 <= folds <= count):
        remedy = f'Give a whole number from 2 to {count:,}, the number of {unit}; or "loo" to leave out each in turn.'
        raise FormulaError(f"folds is {folds!r:.40}.", remedy)
    if ordered:
        return _stretches(problem, int(folds)), "consecutive rows"
    order = random.permutation(count)
    if clusters is None and (categories := _categories(problem)):
        # Dealt level by level, so that no fold takes all the rows of one. The category with the rarest comes first.
        keys = [np.unique(rows[name], return_inverse=True, return_counts=True)[1:] for name in categories]
        keys.sort(key=lambda key: -key[1].min())
        order = order[np.lexsort([codes[order] for codes, _ in keys])]
    dealt = np.empty(count, np.int64)
    dealt[order] = np.arange(count) % folds
    return dealt if clusters is None else dealt[clusters], unit


def _stretches(problem: Estimation, folds: int) -> Integers:
    """Each series is cut into so many stretches, and a fold has one of every series."""
    rows = problem.loaded
    order, gaps = series_of(rows, "Cross-validation")
    series = np.zeros(rows.count, np.int64) if gaps is None else np.cumsum(gaps == 0) - 1
    lengths = np.bincount(series)
    if folds > lengths.max():
        raise FormulaError(f"folds is {folds}, but the longest series has {lengths.max():,} rows.", "Give fewer.")
    places, fold = np.arange(rows.count) - (lengths.cumsum() - lengths)[series], np.empty(rows.count, np.int64)
    fold[slice(None) if order is None else order] = places * folds // lengths[series]
    return fold


def _clusters(problem: Estimation) -> Integers | None:
    """Each row's cluster, from 0."""
    name = problem.noise.options.cluster
    return np.unique(problem.loaded[name], return_inverse=True)[1] if name else None


def _categories(problem: Estimation) -> list[str]:
    return [name for name in problem.model.columns if name in problem.coding.levels]


def _predicted(problem: Estimation, solution: Solution, held: np.ndarray) -> Floats:
    """The right side in the rows that are held out, by a fit to the others that starts from the whole fit."""
    rows, training = problem.loaded.take(np.flatnonzero(held)), problem.on_rows(~held)
    start = {} if problem.is_linear else {name: solution.user.values[name] for name in problem.free}
    by_group = can_eliminate(problem)
    if by_group:
        _require_groups(training, rows)
    try:
        posed, refit = (refit_joint if by_group else estimate)(training.with_parameters(start=start))
    except PiazziError as error:
        place = (
            f"row {rows.number(0)}" if rows.count == 1 else f"the fold of {rows.count:,} rows from row {rows.number(0)}"
        )
        raise FitError(f"Without {place}, the fit fails. {error.cause}", error.remedy) from error
    right = right_side(posed, refit, rows, refuse=False)[0]
    if not (finite := np.isfinite(right)).all():
        raise _unpredictable(training, rows, int(finite.argmin()))
    return right


def _require_groups(training: Estimation, rows: Rows) -> None:
    assert isinstance(training.model, JointModel)
    keys = np.column_stack([np.concatenate([rows[name], training.loaded[name]]) for name in training.model.by])
    group = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    if not (seen := np.isin(group[: rows.count], group[rows.count :])).all():
        raise _unpredictable(training, rows, int(seen.argmin()))


def _unpredictable(training: Estimation, rows: Rows, index: int) -> PiazziError:
    subject = f"Row {rows.number(index)} cannot be predicted from the other folds"
    for name in _categories(training):
        if name in training.model.predictors and (code := float(rows[name][index])) not in training.loaded[name]:
            return DataError(
                f"{subject}: none of their rows has the level {training.coding.label(name, code)!r} of {name!r}.",
                "Merge rare levels, leave them out with `where`, or drop the category from the formula.",
            )
    return FitError(
        f"{subject}: without its fold the model is undetermined there, or has no value.",
        "Use more folds or a simpler model, or leave the row out with `exclude`.",
    )

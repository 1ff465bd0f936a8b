"""Check that fits describe the same observations, and put their likelihoods on one scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.data.coding import is_worded
from piazzi.errors import DataError
from piazzi.formula.calculus import gradient
from piazzi.formula.graph import Node, column
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import AbsentRows, Rows
from piazzi.kernels.statistics import HIGH, LOW, MEAN, SQUARES
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.scales import OWN_SCALES
from piazzi.results.fit import Fit, parts_of


def log_likelihoods(fits: Sequence[Fit]) -> list[float]:
    """Each fit's log-likelihood; of the response in its own units, where the left sides differ."""
    for number, fit in enumerate(fits):
        if math.isnan(fit.loglik):
            raise DataError(
                f"{fit.name!r} has no likelihood, so it cannot be ranked.",
                'For a robust fit that has one, use family="student" or "laplace".',
            )
        for earlier in fits[:number]:
            _require_same_data(earlier, fit)
    if all(same_left_side(parts_of(fits[0])[0], parts_of(fit)[0]) for fit in fits):
        return [fit.loglik for fit in fits]
    return [fit.loglik + _log_jacobian(fit) for fit in fits]


def same_left_side(one: Estimation, other: Estimation) -> bool:
    return one.model.left is other.model.left or one.model.left.op == other.model.left.op == "column"


def same_weights(one: Estimation, other: Estimation) -> bool:
    return _same_weights(one, one.weights, other, other.weights)


def _same_weights(one: Estimation, mine: Weights | None, other: Estimation, theirs: Weights | None) -> bool:
    if mine is None or theirs is None or mine.option != theirs.option:
        return mine is theirs
    if OWN_SCALES in (mine.text, theirs.text):
        return mine.text == theirs.text
    if mine.node.op == theirs.node.op == "column":
        return _same_column(one, mine.node.name, other, theirs.node.name)
    return mine.node is theirs.node


def _require_same_data(one: Fit, other: Fit) -> None:
    (a, _), (b, _), both = parts_of(one), parts_of(other), f"{one.name!r} and {other.name!r}"
    if one.nobs != other.nobs:
        hint = " Rows with a missing value are left out model by model: drop them first." * bool(a.dropped + b.dropped)
        raise DataError(
            f"{both} were fitted to different data: {one.nobs:,} rows and {other.nobs:,}.",
            f"Fit both to the same rows.{hint}",
        )
    # A column that was coded in two ways, such as dates from two origins, says nothing about the rows.
    shared = [name for name in a.rows.names if name in b.rows.names and HIDDEN not in name]
    pairs = [(name, name) for name in shared if _coding_of(a, name) == _coding_of(b, name)]
    if a.model.left is not b.model.left:
        pairs.insert(0, (_response(one), _response(other)))
    for mine, theirs in pairs:
        if not _same_column(a, mine, b, theirs):
            what = f"the values of {mine!r} differ" if mine == theirs else f"one explains {mine!r}, one {theirs!r}"
            raise DataError(
                f"{both} were fitted to different data: {what}.",
                "Fit both to the same rows and response. Write a transformation in the formula, as in log(y) = ...",
            )
    if isinstance(a.rows, Rows) and isinstance(b.rows, Rows) and pairs:
        mine_rows, their_rows = [a.rows[name] for name, _ in pairs], [b.rows[name] for _, name in pairs]
        a.rows.check_unchanged()
        b.rows.check_unchanged()
        if not all(map(np.array_equal, mine_rows, their_rows)) and not np.array_equal(
            _sorted(mine_rows), _sorted(their_rows)
        ):
            raise DataError(f"{both} were fitted to different data: their rows differ.", "Fit both to the same rows.")

    if (a.noise.discrete, a.noise.support) != (b.noise.discrete, b.noise.support) and (
        a.noise.discrete or b.noise.discrete
    ):
        raise DataError(
            f"The likelihoods of {a.noise.name} and {b.noise.name} are not on one scale.",
            "Compare fits of counts only within one family.",
        )
    if a.noise.discrete and not same_weights(a, b):
        raise DataError(f"{both} were fitted to different data: their weights differ.", "Give both the same weights.")
    ours, others = a.noise.options.x_sigma, b.noise.options.x_sigma
    if not all(_same_weights(a, ours.get(x), b, others.get(x)) for x in {*ours, *others}):
        raise DataError(f"{both} allow for different errors in the predictors.", "Give both the same x_sigma.")


def _coding_of(problem: Estimation, name: str) -> tuple[object, object]:
    levels = problem.coding.levels.get(name, ())
    return problem.coding.origins.get(name), levels if is_worded(levels) else ()


def _sorted(columns: list[Floats]) -> Floats:
    return np.array(columns)[:, np.lexsort(columns)]


def _same_column(one: Estimation, mine: str, other: Estimation, theirs: str) -> bool:
    """Whether the range, mean and spread agree, which is all that a fit without rows can show."""
    a, b = one.rows.statistics[one.rows.names.index(mine)], other.rows.statistics[other.rows.names.index(theirs)]
    rounding = 1e-13 * max(abs(a[LOW]), abs(a[HIGH]))
    deviations = (math.sqrt(field[SQUARES] / one.rows.count) for field in (a, b))
    return bool(
        (a[LOW], a[HIGH]) == (b[LOW], b[HIGH])
        and math.isclose(a[MEAN], b[MEAN], abs_tol=rounding, rel_tol=0)
        and math.isclose(*deviations, abs_tol=rounding, rel_tol=1e-11)
    )


def _response(fit: Fit) -> str:
    if (own := parts_of(fit)[0].model.own_response) is None:
        raise DataError(
            f"The left side of {fit.name!r} holds {listed(fit.responses)}, so it is not clear which is the response.",
            "Give every model the same left side.",
        )
    return own


def _log_jacobian(fit: Fit) -> float:
    """Σ log|∂left/∂y|, which turns a density of the left side into one of y. Box and Cox (1964)."""
    problem = parts_of(fit)[0]
    if problem.model.left.op == "column":
        return 0.0
    remedy = "Give every model the same left side."
    if problem.noise.discrete:
        raise DataError(f"{fit.name!r} transforms its counts, so its likelihood is on another scale.", remedy)
    if isinstance(problem.rows, AbsentRows):
        cause = f"Bringing {fit.name!r} to the scale of the others needs its rows, and {problem.rows.reason}."
        raise DataError(cause, remedy)
    problem.rows.check_unchanged()
    response = _response(fit)
    slope = gradient(problem.model.left, [column(response)])[0]
    total, rising = problem.rows.fold(partial(_log_slopes, slope), lambda a, b: (a[0] + b[0], a[1] + b[1]))
    if rising not in (0, fit.nobs) or not math.isfinite(total):
        raise DataError(
            f"The left side of {fit.name!r} does not rise or fall steadily with {response!r}, at a finite slope, "
            "so its likelihood cannot be brought to the scale of the others.",
            remedy,
        )
    return total


def _log_slopes(slope: Node, rows: Rows) -> tuple[float, int]:
    slopes = evaluate([slope], rows)[0]
    with np.errstate(all="ignore"):
        return float(np.log(np.abs(slopes)).sum()), int((slopes > 0).sum())

"""Type II tests: each term is tested after all the others, but for those that contain it.

With S the term's parameters and C those of the terms that contain it, the statistic is what holding S at zero costs
once C is held there. For least squares the covariance gives that exactly, with no pass over the rows.
Fox (2016), Applied Regression Analysis and Generalized Linear Models, section 8.2.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from piazzi.errors import DataError, FormulaError
from piazzi.formula.model import JointModel
from piazzi.formula.names import listed
from piazzi.formula.terms import Effect
from piazzi.inference.refits import gathered
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import AbsentRows
from piazzi.model.centring import centre
from piazzi.model.parameters import Names
from piazzi.pipeline.estimation import Estimation, estimate
from piazzi.solve.optimum import Coordinates
from piazzi.solve.solution import Freedom, Solution

MOST_TESTED = 2000  # Parameters of a joint fit.
_SINGULAR = 1e-12  # Of a constraint's length: what is left of it by the others is then only rounding.
_LEAST_LOG_TAIL = -256.0
_EXACT = 1e-10  # The relative rounding that is allowed to a null vector's entries where they have none.


class TermTest(NamedTuple):
    term: str
    df: int
    statistic: float
    p_value: float
    test: str
    sum_sq: float | None  # For least squares with its classical errors.


class Rise(NamedTuple):
    """What holding a term at zero costs: χ², times the scale squared."""

    size: float
    df: int
    shares: Floats | None = None  # Of the term's uncertainty, along each column of the covariance's root.


def anova(problem: Estimation, solution: Solution, test: str) -> list[TermTest]:
    from scipy import special

    if not (isinstance(test, str) and test.lower() in ("auto", "wald")):
        raise FormulaError(f"test is {test!r}.", 'Use "auto" or "wald".')
    effects, noise = _effects(problem, solution), problem.noise
    pairs = [
        (own.parameters, tuple(name for other in effects if own.factors < other.factors for name in other.parameters))
        for own in effects
    ]
    classical = not noise.options.is_sandwich
    by_likelihood = test.lower() == "auto" and classical and noise.batches and "deviance" in solution.figures
    exact = classical and (noise.quadratic or noise.options.covariance)
    rises = _deviances(problem, solution, pairs) if by_likelihood else _distances(problem, solution, pairs)
    sizes, df = np.array([rise[:2] for rise in rises]).T
    with np.errstate(all="ignore"):
        statistic = np.where(df > 0, sizes / np.float64(solution.scale) ** 2, math.nan)
        if by_likelihood or math.isinf(solution.scale_dof):
            kind = "likelihood ratio" if by_likelihood else "χ²" if exact else "Wald χ²"
            shown, tails = statistic, special.chdtrc(df, statistic)
        else:
            kind, shown = "F" if exact else "Wald F", statistic / df
            tails = special.fdtrc(df, solution.scale_dof, shown)
        if solution.freedom is not None:
            tails = np.array([_widened_tail(solution.freedom, *pair) for pair in zip(rises, statistic, strict=True)])
    rows = zip(effects, rises, shown.tolist(), tails.tolist(), strict=True)
    return [TermTest(own.label, rise.df, value, p, kind, rise.size if exact else None) for own, rise, value, p in rows]


def _widened_tail(freedom: Freedom, rise: Rise, statistic: float) -> float:
    """As `widened_tails`, which it equals for one df: each column of the root adds its share of the critical value."""
    from scipy import optimize, special

    if rise.shares is None or math.isnan(statistic):
        return math.nan
    dofs, parts = np.minimum(freedom.dofs, 1e9), rise.shares * freedom.biases

    def excess(log_tail: float) -> float:
        # SciPy gives NaN far out in the tail, where the critical value is vast.
        rest = np.fmax(special.betaincinv(dofs / 2, rise.df / 2, math.exp(log_tail)), 1e-200)
        return float(parts @ (dofs * (1 - rest) / rest) - statistic)

    return math.exp(optimize.brentq(excess, _LEAST_LOG_TAIL, 0.0)) if excess(_LEAST_LOG_TAIL) > 0 else 0.0


def _effects(problem: Estimation, solution: Solution) -> list[Effect]:
    """The terms with their free parameters: in a joint fit, those of all the groups."""
    terms, free = problem.coding.terms, problem.free
    if problem.model.kind != "regression":
        raise FormulaError(
            "anova tests the terms of a formula with ~, and this model is an equation.",
            "Use `table` for each parameter, or pz.compare for a simpler model against this one.",
        )
    if terms is None:
        raise DataError("This fit was saved by version 0.1.0, which did not keep its terms.", "Fit the data again.")
    if not terms.effects:
        raise FormulaError("The formula has no term to test but the intercept.", "Use `table`.")
    if problem.parameters.penalised:
        raise FormulaError(
            "A penalty shrinks the terms, so their tests would not hold.", "Fit without `prior` or `ridge`."
        )
    if solution.pinned:
        cause = f"The tests do not hold with {listed(solution.pinned)} at a bound."
        raise FormulaError(cause, "Fit without `bounds`, or hold the value with `fixed`.")
    if len(free) > MOST_TESTED:
        cause = f"The fit has {len(free):,} free parameters; the limit for anova is {MOST_TESTED:,}."
        raise FormulaError(cause, "Share more of them, or use pz.compare.")
    owners = {name: own.label for own in terms.effects for name in own.parameters}
    owned: dict[str, list[str]] = {own.label: [] for own in terms.effects}
    for name in free:
        base = name
        while base and base not in owners:  # A group's copy is base[group].
            base = base.rpartition("[")[0]
        if base:
            owned[owners[base]].append(name)
    return [own._replace(parameters=tuple(owned[own.label])) for own in terms.effects]


def _deviances(problem: Estimation, solution: Solution, pairs: list[tuple[Names, Names]]) -> list[Rise]:
    """The rise in deviance and its degrees of freedom, by refitting."""
    if isinstance(problem.rows, AbsentRows):
        raise DataError(
            f"Likelihood-ratio tests need the rows that were fitted, and {problem.rows.reason}.",
            'Use anova(test="wald"), or fit the data with pz.fit.',
        )
    problem = gathered(problem).with_parameters(bounds={}, start={})  # No bound binds, and the deviance is convex.

    @cache
    def without(names: frozenset[str]) -> Solution:
        return estimate(problem.holding(dict.fromkeys(sorted(names), 0.0)))[1] if names else solution

    fits = [(without(frozenset(own + outer)), without(frozenset(outer))) for own, outer in pairs]
    return [Rise(max(a.figures["deviance"] - b.figures["deviance"], 0.0), round(a.dof - b.dof)) for a, b in fits]


def _distances(problem: Estimation, solution: Solution, pairs: list[tuple[Names, Names]]) -> list[Rise]:
    """The rise in Wald's quadratic form, times the scale squared, and its degrees of freedom."""
    user, working, higher = solution.user, solution.working, None
    if working.curve is not user.curve and working.free == user.free and not isinstance(problem.model, JointModel):
        higher = [(problem.free[a], problem.free[b]) for a, b, _ in centre(user.curve, problem.free).steps.tolist()]

    def is_closed(names: Names) -> bool:
        """Whether these are zero just if their centred twins are, which keep their digits when x is far from zero."""
        held = set(names)
        return higher is not None and all(b in held for a, b in higher if a in held)

    # HC3 has no error for what a single row decides.
    lacking = {name for name, error in solution.stderr.items() if math.isnan(error)}.difference(user.undetermined())
    return [
        _distance(
            working if is_closed(outer) and is_closed(own + outer) else user, own, outer,
            (solution.error_dof or math.inf) if lacking.isdisjoint(own + outer) else 0,
        )
        for own, outer in pairs
    ]  # fmt: skip


def _distance(at: Coordinates, own: Names, outer: Names, most: float) -> Rise:
    """The parameters are estimate + root·u, at a cost of |u|². Each that is held at zero is a constraint on u.

    The covariance can judge at `most` so many constraints at once.
    """
    place = {name: j for j, name in enumerate(at.free)}
    index = [place[name] for name in outer + own]
    rows = np.column_stack([_dense(at.root[index]), [at.values[name] for name in outer + own]])
    df = len(own)
    if at.null is not None and df:
        rows, df = _binding(rows, at, index, len(outer))
    if df == 0:
        return Rise(0.0, 0)
    lengths = np.hypot.reduce(rows[:, :-1], axis=1, initial=0.0)
    if len(rows) > min(most, rows.shape[1] - 1) or not (np.isfinite(rows).all() and lengths.all()):
        return Rise(math.nan, df)
    rows /= lengths[:, None]
    directions, factor = np.linalg.qr(rows[:, :-1].T)
    if np.abs(factor.diagonal()).min() < _SINGULAR:  # As for the clusters' own levels.
        return Rise(math.nan, df)
    steps = np.linalg.solve(factor.T, rows[:, -1])[-df:]
    return Rise(float(steps @ steps), df, np.square(directions[:, -df:]).mean(axis=1))


def _dense(matrix: Any) -> Floats:
    """A large joint fit's matrices are sparse."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def _binding(rows: Floats, at: Coordinates, index: list[int], outer: int) -> tuple[Floats, int]:
    """The combinations of constraints that no move unseen by the data can meet, and how many of them are the term's.

    The first `outer` constraints are those of other terms, and their combinations still come first.
    """
    null, error = _dense(at.null), _dense(at.null_error)
    # The rounding of `null` is a factor for each parameter times one for each move. In its units, less than 1 is 0.
    moves = error.max(axis=0)
    units = (error / np.where(moves > 0, moves, np.inf)).max(axis=1)
    exact = _EXACT * (np.abs(null) / np.where(moves > 0, moves, np.inf)).max(axis=1)
    units = np.where(units > 0, units, np.where(exact > 0, exact, 1.0))
    null = null / units[:, None]
    null /= np.where(moves > 0, moves, _EXACT * np.abs(null).max(axis=0))
    both, width = np.hstack([rows / units[index, None], null[index]]), rows.shape[1]

    def parted(block: Floats) -> tuple[Floats, Floats]:
        turn, sizes, _ = np.linalg.svd(block[:, width:])
        turned, rank = turn.T @ block, int((sizes > 1).sum())
        return turned[:rank], turned[rank:, :width]

    met, others = parted(both[:outer])
    own = parted(np.vstack([met, both[outer:]]))[1]
    return np.vstack([others, own]), len(own)

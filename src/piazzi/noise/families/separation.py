"""Separation: a direction in which the likelihood rises for ever, so that no estimate is finite.

Along such a direction d the linear predictor moves only in rows whose response is at an end of its
range, and only towards that end. With a = ±x for those rows, that is a·d ≥ 0 in all and > 0 in some,
which is a linear programme. Albert and Anderson (1984), Biometrika 71(1), 1-10.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from piazzi.errors import FitError
from piazzi.formula.calculus import jacobian_of
from piazzi.formula.graph import ZERO, Node, apply, columns_in
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.links import complement
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.model.loss import Loss
from piazzi.model.problem import Problem
from piazzi.model.sums import fold_values, totals
from piazzi.noise.families.distributions import POISSON, Distribution
from piazzi.noise.families.ranges import response_name
from piazzi.solve.covariance import pseudo_inverse_root
from piazzi.solve.objective import Objective

CERTAIN = 1e-9  # Expected counts below this, where none was seen, may be on their way to zero.
_TIE = 1e-10  # The share of its terms within which a sum is taken for zero.
_CUTS = 400  # Rows added to the programme at a time.
_MOST_NAMED = 12


def is_certain(family: Distribution, problem: Problem, mean: Node, below: float = CERTAIN) -> Node:
    """1 in the rows that the mean predicts with next to no doubt."""
    return _certain(family, problem.model.left, problem.root_weight, mean, below)


@lru_cache(maxsize=256)
def _certain(family: Distribution, left: Node, root_weight: Node, mean: Node, below: float) -> Node:
    side, weight = family.side(left), root_weight * root_weight
    doubt = apply("where", apply("lt", 0, side), complement(mean), mean)
    return apply("abs", side) * apply("lt", doubt * apply("max", weight, 1), below)


def design_factor(objective: Objective, point: Floats, weight: Node, rows: Source | None = None) -> Floats:
    """R for the Jacobian under these weights, with any penalty's rows."""
    width, curve = len(objective.layout.free) + 1, objective.loss.curve
    factor = np.empty((width, width))
    design, rows = Loss(curve, ZERO, weight), rows or objective.rows
    plain = Objective(
        design, objective.layout, rows, objective.held, objective.box, objective.evaluator, objective.penalty
    )
    plain.sweep(point, factor)
    return np.nan_to_num(factor[:-1, :-1], posinf=0.0, neginf=0.0)


def rests_on_doubtful_rows(problem: Problem, objective: Objective, point: Floats, certain: Node) -> bool:
    """Whether the rows that are left in doubt determine all that the design does. If so, none are separated."""
    rows = objective.rows
    # Usually all rows are in doubt. Counting shows that sooner than a sample's rank, unless they are very many.
    few = isinstance(rows, Rows) and rows.count <= SAMPLE * len(objective.layout.free)
    if few and totals(problem, [certain], objective.named(point))[0] == 0:
        return True
    lower, upper = objective.box[0]
    moving = (lower < point[: len(lower)]) & (point[: len(lower)] < upper)

    def rank(weight: Node, rows: Source) -> int:
        return pseudo_inverse_root(design_factor(objective, point, weight, rows)[:, moving], 1e-9)[0].shape[1]

    doubtful = 1 - certain
    if rank(doubtful, rows.sample(SAMPLE)) == moving.sum():
        return True
    return rank(doubtful, rows) >= rank(doubtful**0, rows)


class _Look(NamedTuple):
    """What a pass sees of the rows at an end of the range that no direction found so far separates."""

    rows: int
    total: Floats  # Of their a, each of unit length.
    worst: Floats  # Those that the trial direction moves furthest the wrong way: rows [a, how far].

    def merge(self, other: _Look) -> _Look:
        return _Look(self.rows + other.rows, self.total + other.total, _worst(np.vstack([self.worst, other.worst])))


def _worst(rows: Floats) -> Floats:
    return rows[np.argsort(rows[:, -1], kind="stable")[:_CUTS]]


def _look(units: Floats, found: Sequence[Floats], trial: Floats, values: Floats, rows: Rows) -> _Look:
    signed = (values[:-1] * values[-1]).T * units
    lengths = np.linalg.norm(signed, axis=1)
    kept = lengths > 0
    for direction in found:
        kept &= signed @ direction <= _TIE * (np.abs(signed) @ np.abs(direction))
    signed = signed[kept] / lengths[kept, None]
    moves = signed @ trial
    wrong = moves < -_TIE * (np.abs(signed) @ np.abs(trial))
    return _Look(len(signed), signed.sum(axis=0), _worst(np.column_stack([signed[wrong], moves[wrong]])))


class Separation(NamedTuple):
    parameters: tuple[str, ...]
    rows: int  # Those that can be predicted with certainty.
    whole: bool = True  # Or else the search stopped at as many parameters as a message can list.


def find_separation(family: Distribution, problem: Problem, objective: Objective) -> Separation | None:
    """For a objective whose curve is a linear predictor. Each round finds a direction that takes few new parameters."""
    names, origin, side = objective.layout.free, objective.point({}), family.side(problem.model.left)
    jacobian = jacobian_of(objective.loss.curve, names)
    norms = np.linalg.norm(design_factor(replace(objective, penalty=None), origin, side**0), axis=0)
    units = 1 / np.where(norms > 0, norms, 1.0)
    still = design_factor(objective, origin, 1 - apply("abs", side)) * units
    _, singular, vectors = np.linalg.svd(still)
    unmoved = vectors[singular > 1e-11]  # Rows inside the range, and penalties, allow no move along these.
    costs = np.array([float(slope.has_data) for slope in jacobian])
    found: list[Floats] = []

    def look(trial: Floats) -> _Look:
        job = partial(_look, units, tuple(found), trial)
        return fold_values(problem, [*jacobian, side], objective.named(origin), job, _Look.merge)

    first = rest = look(0 * units)
    named = np.zeros(len(names), dtype=bool)
    while rest.rows and named.sum() < _MOST_NAMED and len(found) <= len(names):
        cuts = np.empty((0, len(names)))
        while (trial := _sparsest(costs * ~named, rest.total, cuts, unmoved, objective.box[0])) is not None:
            wrong = look(trial).worst[:, :-1]
            more = np.unique(np.vstack([cuts, wrong]), axis=0)
            if len(more) == len(cuts):  # Any row still wrong overlaps by less than the programme can tell.
                trial = None if len(wrong) else trial
                break
            cuts = more
        if trial is None:
            break
        found.append(trial)
        before, rest = rest.rows, look(0 * units)
        if rest.rows == before:
            break
        named |= trial != 0
    if rest.rows == first.rows:
        return None
    whole = not rest.rows or named.sum() < _MOST_NAMED
    if (named & (costs > 0)).any():
        named &= costs > 0  # An intercept only follows the others.
    return Separation(tuple(np.array(names)[named].tolist()), first.rows - rest.rows, bool(whole))


def _sparsest(costs: Floats, total: Floats, cuts: Floats, unmoved: Floats, box: Floats) -> Floats | None:
    """The d of least costs·|d| with total·d = |total|, cuts·d ≥ 0 and unmoved·d = 0, that no bound stops."""
    from scipy.optimize import linprog

    if not (size := np.linalg.norm(total)) > 1e-9:
        return None
    level = np.vstack([total / size, unmoved])
    result = linprog(
        np.tile(costs + 1e-6, 2),
        A_ub=np.hstack([-cuts, cuts]),
        b_ub=np.zeros(len(cuts)),
        A_eq=np.hstack([level, -level]),
        b_eq=np.eye(len(level))[0],
        bounds=[(0, 0 if np.isfinite(end) else None) for end in (*box[1], *box[0])],
        method="highs-ds",
        options={"primal_feasibility_tolerance": 1e-10},
    )
    if result.status != 0:
        return None
    direction = result.x[: len(costs)] - result.x[len(costs) :]
    return np.where(np.abs(direction) > 1e-12 * np.abs(direction).max(), direction, 0.0)


def separation_error(family: Distribution, problem: Problem, separation: Separation, linear: bool) -> FitError:
    names, count = separation.parameters, problem.rows.count
    jacobian = jacobian_of(problem.model.curve, names)
    columns = [name for name in columns_in(*jacobian) if HIDDEN not in name]
    if not linear and not columns:
        columns = list(problem.model.predictors)
    counts, response = family is POISSON, response_name(problem).replace("The ", "the ")
    rows = f"all {count:,} rows" if separation.rows == count else f"{separation.rows:,} of the {count:,} rows"
    rows = rows if separation.whole else f"at least {rows}"
    if not columns:
        cause = f"Separation: {response} is {'0' if counts else 'the same'} in {rows}"
    else:
        kind = "Complete" if separation.rows == count else "Partial"
        outcome = f"that {response} is 0" if counts else f"{response} perfectly"
        cause = f"{kind} separation: {listed(columns)} predict{'s' * (len(columns) == 1)} {outcome} in {rows}"
    ways = ("firth=True, " if linear and not counts else "") + ("`ridge`, " if columns else "") + "`prior` or `bounds`"
    return FitError(
        f"{cause}, so there is no finite estimate of {listed(names)}.",
        f"For finite estimates use {ways}{', or leave the term out' if linear and columns else ''}.",
    )

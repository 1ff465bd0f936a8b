"""Check that a response is one that its family can give."""

from __future__ import annotations

from functools import lru_cache

from piazzi.errors import DataError
from piazzi.formula.design import level_label
from piazzi.formula.graph import Node, apply
from piazzi.formula.names import listed
from piazzi.model.problem import Problem
from piazzi.model.sums import first_row, totals
from piazzi.noise.families.distributions import Distribution

_RANGES = {
    "binomial": (
        "a binomial response is from 0 to 1",
        'Give 0 and 1, two labels, or a comparison such as "y == 2 ~ x". For k successes in n trials, '
        'write "k/n ~ x" with weights="n".',
    ),
    "Poisson": ("a Poisson response cannot be negative", "Give counts, before any background is subtracted."),
    "gamma": ("a gamma response must be above 0", "Mark the row as missing, or choose another family."),
}


def response_name(problem: Problem) -> str:
    left = problem.model.left
    return repr(left.name) if left.op == "column" else "The left side of the model"


def check_range(family: Distribution, problem: Problem) -> None:
    """The response is already known to be finite."""
    left = problem.model.left
    if left.op == "column":
        _check_labels(problem)
        low, high = problem.column_range(left.name)
        if (low >= 0 if family.discrete else low > 0) and high <= family.top:
            return
    outside = apply("lt" if family.discrete else "le", left, 0) + apply("lt", family.top, left)
    if found := first_row(problem, outside, left):
        rule, remedy = _RANGES[family.name]
        raise DataError(f"{response_name(problem)} is {found[1]:g} in row {found[0]}, but {rule}.", remedy)


def _check_labels(problem: Problem) -> None:
    left = problem.model.left
    levels = problem.coding.levels.get(left.name, ())
    if not levels or not isinstance(levels[0], str) or len(levels) == 2:
        return
    labels = [level_label(level) for level in levels]
    if len(labels) == 1:
        raise DataError(f"{left.name!r} is {labels[0]!r} in every row used.", "A binomial response needs both labels.")
    shown = range(min(len(labels), 12))
    counts = totals(problem, [apply("eq", left, k) for k in shown], {})
    rarest = min(shown, key=lambda k: (counts[k], -k))
    row, _ = first_row(problem, apply("eq", left, rarest), left) or (0, 0)
    raise DataError(
        f"{left.name!r} is {labels[rarest]!r} in row {row}, one of {len(labels):,} labels, "
        "but a binomial response has two.",
        f"Join or correct them. The labels are {listed(labels)}.",
    )


@lru_cache(maxsize=256)
def is_fraction(node: Node) -> Node:
    """1 where a value that is not negative is further from a whole number than rounding explains."""
    nearest = (node + 2.0**52) - 2.0**52
    return apply("lt", 1e-6 * apply("max", node, 1e-3), apply("abs", node - nearest))


def refuse_bare_proportions(problem: Problem) -> None:
    left = problem.model.left
    if totals(problem, [is_fraction(left)], {}).any() and (found := first_row(problem, is_fraction(left), left)):
        raise DataError(
            f"{response_name(problem)} is {found[1]:g} in row {found[0]}: a proportion, whose error depends on the "
            "number of trials.",
            "Give the trials as `weights`. If there are none, weights=1 estimates the errors from the scatter.",
        )

"""Turn a regression formula's terms into a model, with an indicator for each level of a category."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from piazzi.errors import DataError, FormulaError
from piazzi.formula.graph import ONE, Node, apply, parameter
from piazzi.formula.model import Model, check_parameter_count
from piazzi.formula.regression import Factor, Regression, Term

# A text column holds the index of its level; a column of numbers holds the level itself.
Levels = tuple[str, ...] | tuple[float, ...]


def level_label(level: str | float) -> str:
    return level if isinstance(level, str) else repr(level).removesuffix(".0")


@lru_cache(maxsize=256)
def regression_model(regression: Regression, categories: tuple[tuple[str, Levels], ...]) -> Model:
    """Numbers that have levels are a category, unless C() gave them those: then the bare column is a slope."""
    levels = dict(categories)
    bare = {name for name, found in categories if name not in regression.forced or (found and type(found[0]) is str)}
    basis: dict[str, Node] = {}
    spanned: set[frozenset[Factor]] = set()
    for term in regression.terms:
        for coding in _codings(term, bare, spanned):
            choices = [_columns(f, levels, coding.get(f)) for f in term if f in coding or not _is_category(f, bare)]
            check_parameter_count(len(basis) + math.prod(map(len, choices)))
            for backwards in itertools.product(*choices[::-1]):  # The first factor varies fastest.
                name = ":".join(label for label, _ in backwards[::-1]) or "Intercept"
                if name in basis:
                    raise FormulaError(f"Two terms would both be called {name!r}.", "Rename the column.")
                basis[name] = math.prod((node for _, node in backwards[::-1]), start=ONE)
    right = sum((parameter(name) * node for name, node in basis.items()), regression.offset)
    return Model(text=regression.text, left=regression.left, right=right, parameters=tuple(basis), kind="regression")


def _is_category(factor: Factor, bare: set[str]) -> bool:
    return factor.forced or (factor.node.op == "column" and factor.node.name in bare)


def _codings(term: Term, bare: set[str], spanned: set[frozenset[Factor]]) -> list[dict[Factor, bool]]:
    """The parts of a term that earlier terms do not span. Each says which categories keep every level.

    A category spans a constant plus its contrasts, so a term spans one part for each subset of its
    categories. Two new parts that differ by one category join into a part with all of its levels.
    """
    categories = [factor for factor in term if _is_category(factor, bare)]
    numbers = frozenset(term).difference(categories)
    check_parameter_count(2 ** len(categories))
    parts: list[dict[Factor, bool]] = []
    for size in range(len(categories) + 1):
        for subset in itertools.combinations(categories, size):
            if numbers.union(subset) not in spanned:
                spanned.add(numbers.union(subset))
                parts.append(dict.fromkeys(subset, False))
    return _joined(parts)


def _joined(parts: list[dict[Factor, bool]]) -> list[dict[Factor, bool]]:
    kept: list[dict[Factor, bool]] = []
    for part in sorted(parts, key=len):
        for smaller in kept:
            extra = [factor for factor in part if factor not in smaller]
            if len(extra) == 1 and not part[extra[0]] and smaller.items() <= part.items():
                kept = _joined([*(other for other in kept if other is not smaller), part | {extra[0]: True}])
                break
        else:
            kept.append(part)
    return kept


def _columns(factor: Factor, levels: Mapping[str, Levels], full: bool | None) -> list[tuple[str, Node]]:
    if full is None:
        return [(factor.label, factor.node)]
    found: Sequence[str | float] = levels[factor.node.name]
    if len(found) < 2 and not full:
        raise DataError(
            f"The category {factor.node.name!r} has only one level, {found[0]!r}, in the rows used.",
            "Leave it out of the formula.",
        )
    return [
        (
            f"{factor.label}[{'' if full else 'T.'}{level_label(level)}]",
            apply("eq", factor.node, index if isinstance(level, str) else level),
        )
        for index, level in enumerate(found)
        if full or index > 0
    ]

"""Turn a regression formula's terms into a model, with an indicator for each level of a category."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from piazzi.errors import DataError, FormulaError
from piazzi.formula.graph import ONE, Node, apply, parameter
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.model import Model, check_parameter_count
from piazzi.formula.names import listed
from piazzi.formula.regression import Factor, Regression, Term
from piazzi.formula.splines import spline_basis
from piazzi.formula.terms import Effect, Effects

# A text column holds the index of its level; a column of numbers holds the level itself.
Levels = tuple[str, ...] | tuple[float, ...]

_TRUTHS = {"true": "1", "false": "0"}
_DECIMAL_COMMA = re.compile(r",(?!\d{3}$)")  # Before three digits it may separate thousands.


def level_label(level: str | float) -> str:
    return level if isinstance(level, str) else repr(level).removesuffix(".0")


def level_number(level: str | float) -> float:
    """The number or truth value that a level spells, as a file's labels may; NaN if it spells none."""
    if not isinstance(level, str):
        return level
    try:
        return math.nan if "_" in level else float(_TRUTHS.get(level.lower()) or _DECIMAL_COMMA.sub(".", level))
    except ValueError:
        return math.nan


def regression_model(regression: Regression, categories: tuple[tuple[str, Any], ...]) -> Model:
    return regression_design(regression, categories)[0]


@lru_cache(maxsize=256)
def regression_design(regression: Regression, categories: tuple[tuple[str, Levels], ...]) -> tuple[Model, Effects]:
    """Numbers that have levels are a category, unless C() gave them those: then the bare column is a slope."""
    for factor in regression.unplaced:
        raise FormulaError(
            f"{factor.label} takes its knots from the rows of a single fit, and not of a batch or an online fit.",
            "List the knots, as in spline(x, knots=(0, 2, 5, 10)), or use pz.fit, with `by` for groups.",
        )
    levels = dict(categories)
    references = {
        name: _place_of(name, given, levels[name]) for name, given in regression.references.items() if name in levels
    }
    bare = {name for name, found in categories if name not in regression.forced or (found and type(found[0]) is str)}
    basis: dict[str, Node] = {}
    spanned: set[frozenset[Factor]] = set()
    owned: dict[Term, list[str]] = {}
    for term in regression.terms:
        for coding in _codings(term, bare, spanned):
            choices = [
                _indicators(f, levels[f.node.name], None if coding[f] else references.get(f.node.name, 0))
                if f in coding
                else _columns(f)
                for f in term
                if f in coding or not _is_category(f, bare)
            ]
            check_parameter_count(len(basis) + math.prod(map(len, choices)))
            for backwards in itertools.product(*choices[::-1]):  # The first factor varies fastest.
                name = ":".join(label for label, _ in backwards[::-1]) or "Intercept"
                if name in basis:
                    raise FormulaError(f"Two terms would both be called {name!r}.", "Rename the column.")
                basis[name] = math.prod((node for _, node in backwards[::-1]), start=ONE)
                owned.setdefault(term, []).append(name)
    right = sum((parameter(name) * node for name, node in basis.items()), regression.offset)
    model = Model(text=regression.text, left=regression.left, right=right, parameters=tuple(basis), kind="regression")
    return model, Effects(_effects(regression, owned, bare), references)


def _effects(regression: Regression, owned: Mapping[Term, list[str]], bare: set[str]) -> tuple[Effect, ...]:
    def key(factor: Factor) -> str:
        """The same for g and C(g), and for the powers of a poly."""
        if factor in regression.powers:
            return regression.powers[factor][0]
        return f"C({factor.node.name})" if _is_category(factor, bare) else factor.label

    alike: dict[frozenset[str], list[Term]] = {}
    for term in filter(None, regression.terms):
        alike.setdefault(frozenset(map(key, term)), []).append(term)
    effects = []
    for factors, terms in alike.items():
        labels = {key(factor): factor.label for factor in terms[0]}
        powers = sorted({regression.powers[f] for term in terms for f in term if f in regression.powers})
        for (base, _), (following, degree) in itertools.pairwise(powers):
            if base == following:
                labels[base] = f"poly({base}, {degree})"
        effects.append(Effect(":".join(labels.values()), factors, tuple(n for t in terms for n in owned.get(t, ()))))
    return tuple(effects)


def _place_of(name: str, reference: str, levels: Sequence[str | float]) -> int:
    """Text may spell a number or a truth value in any way, since a file's column may be read as either."""
    if not levels or levels[0] in (HIDDEN, -math.inf):  # While levels are still to come, an empty one stands first.
        return 0
    if reference in levels:
        return levels.index(reference)
    places = [place for place, level in enumerate(levels) if level_number(level) == level_number(reference)]
    if len(places) != 1:
        raise DataError(
            f"The reference {reference!r} is not a level of {name!r} in the rows used.",
            f"Its levels are {listed([level_label(level) for level in levels])}.",
        )
    return places[0]


def _is_category(factor: Factor, bare: set[str]) -> bool:
    return factor.forced or (factor.node.op == "column" and factor.node.name in bare and not factor.spline)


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


def _columns(factor: Factor) -> list[tuple[str, Node]]:
    if factor.spline is None:
        return [(factor.label, factor.node)]
    return [(f"{factor.label}[{k}]", node) for k, node in enumerate(spline_basis(factor.node, factor.spline.knots), 1)]


def _indicators(factor: Factor, levels: Sequence[str | float], reference: int | None) -> list[tuple[str, Node]]:
    """For every level but the one at the place `reference`."""
    if len(levels) < 2 and reference is not None:
        raise DataError(
            f"The category {factor.node.name!r} has only one level, {levels[0]!r}, in the rows used.",
            "Leave it out of the formula.",
        )
    return [
        (
            f"{factor.label}[{'' if reference is None else 'T.'}{level_label(level)}]",
            apply("eq", factor.node, index if isinstance(level, str) else level),
        )
        for index, level in enumerate(levels)
        if index != reference
    ]

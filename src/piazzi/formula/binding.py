"""Recognise which kind of model the user gave, and bind it to the data's columns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile
from typing import Any

from piazzi.errors import FormulaError
from piazzi.formula.equation import bind_equation
from piazzi.formula.model import Model
from piazzi.formula.names import Naming, find_column, is_pi, listed
from piazzi.formula.regression import Regression, parse_regression
from piazzi.formula.systems.binding import bind_system, is_plain
from piazzi.formula.systems.lines import TypedLine, parse_lines, refuse_second_derivative
from piazzi.formula.tokens import calls_peaks, quote, tokenize

_CATALOGUE_NAME = re.compile(r"\s*[\w -]{1,60}")


@lru_cache(maxsize=256)
def _kind_of(text: str) -> str:
    if _CATALOGUE_NAME.fullmatch(text):
        return "catalogue"
    tokens = tokenize(text)
    if calls_peaks(tokens):
        return "peaks"
    return "regression" if any(token[:2] == ("symbol", "~") for token in tokens) else "equation"


def _lacks_left_side(text: str) -> bool:
    if _kind_of(text) != "peaks":
        return _kind_of(text) == "catalogue"
    from piazzi.formula.peak_terms import split_sides

    return not split_sides(text)[0]


def name_replicates(model: Any, columns: tuple[str, ...], y: Iterable[Any]) -> tuple[str, tuple[str, ...], bool]:
    """The name that stands for the columns in `y`, those columns, and whether the model's own text gives that name."""
    chosen = tuple(find_column(str(name), columns) for name in y)
    if not chosen or len(set(chosen)) < len(chosen):
        raise FormulaError(f"y lists {listed(chosen) or 'no column'}.", "Name each replicate column once.")
    others = set(columns).difference(chosen)
    if not isinstance(model, str) or not model.strip() or _lacks_left_side(model):
        return "y" if "y" not in others else chosen[0], chosen, False
    lines = parse_lines(model, columns) if _kind_of(model) == "equation" else []
    is_system = len(lines) > 1 or any(line.kind == "rate" for line in lines)
    name = _replicated(lines, chosen, others) if is_system else _on_the_left(model, chosen, others)
    if name in others and name != "y":  # The option is called y, so that name is always its own.
        cause = f"`y` lists the replicates {listed(chosen)}, but the model is of another column, {name!r}."
        raise FormulaError(cause, f"Put {quote(chosen[0])} in its place, or fit it without these replicates.")
    return name, chosen, True


def _on_the_left(model: str, chosen: tuple[str, ...], others: set[str]) -> str:
    tokens = list(takewhile(lambda token: token[:2] not in (("symbol", "="), ("symbol", "~")), tokenize(model)))
    names = {
        token.text
        for token, following in zip(tokens, [*tokens[1:], None], strict=True)
        if token.kind in ("name", "quoted") and not is_pi(token) and not (following and following.text == "(")
    }
    if len(found := names - others or names) != 1:
        cause = f"The left side must have one name that stands for the replicates {listed(chosen)}."
        raise FormulaError(cause, "Write, for example, y = a + b*x.")
    return found.pop()


def _replicated(lines: list[TypedLine], chosen: tuple[str, ...], others: set[str]) -> str:
    """Of a system: a name among the `chosen`, or the one that no other line needs, or the only state."""
    states = {line.subject for line in lines if line.kind == "rate"}
    lefts = [{t.text for t in line.left.names() if not is_pi(t) and line.kind == "equation"} for line in lines]
    needed = {t.text for line, own in zip(lines, lefts, strict=True) for t in line.right.names() if t.text not in own}
    given = set[str]().union(*lefts)
    choices = (
        (states | given) & set(chosen),
        given - needed - others,
        states - others,
        lefts[0] - others,
        given - needed,
    )
    if len(found := next(filter(None, choices), states)) != 1:
        cause = f"The model does not say what the replicates {listed(chosen)} are readings of."
        raise FormulaError(cause, f"Add one line such as y = {min(found or states or given, default='A')}.")
    return found.pop()


def bind(model: Any, naming: Naming, x: str | None, y: str | None, reserved: tuple[str, ...]) -> Model | Regression:
    """`reserved` names the columns that hold weights or groups, which are never taken for predictors."""
    if not isinstance(model, str) or not model.strip():
        found = "empty" if isinstance(model, str) else type(model).__name__
        raise FormulaError(
            f"The model must be a formula, a name from the catalogue or a function, not {found}.",
            'The model comes first: pz.fit("y = a + b*x", data).',
        )
    refuse_second_derivative(model, naming.columns)
    kind = _kind_of(model)
    if kind == "catalogue":
        from piazzi.formula.catalogue import bind_catalogue

        return bind_catalogue(model.strip(), tuple(n for n in naming.columns if n not in reserved or n in (x, y)), x, y)
    if kind == "peaks":
        from piazzi.formula.peak_terms import bind_peaks

        return bind_peaks(model, naming, x, y, reserved)
    if x is not None or y is not None:
        raise FormulaError(
            "x and y choose columns for catalogue models and functions only.", "Name them in the formula."
        )
    if kind == "equation":
        return bind_equation(model, naming) if is_plain(model, naming) else bind_system(model, naming)
    if naming.declared:
        raise FormulaError("A ~ formula names its own parameters.", "Leave out `parameters`, or write an equation.")
    return parse_regression(model, naming.columns, reserved)

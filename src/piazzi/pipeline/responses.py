"""What the options and the loading of rows need to know of a model's responses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from piazzi.data.cleaning import Weights, bind_weights
from piazzi.data.readings import Readings
from piazzi.errors import FormulaError
from piazzi.formula.graph import ONE, Node, apply, column, columns_in, constant, substitute
from piazzi.formula.hidden import HIDDEN, SUPPLIED
from piazzi.formula.model import Model
from piazzi.formula.names import listed, suggest
from piazzi.formula.regression import Regression
from piazzi.formula.system import OUTPUT, Output, by_output
from piazzi.formula.systems.complex import part_names
from piazzi.model.parameters import Names


def bind_each(option: str, given: Mapping[Any, Any], names: Names, arrays: dict[str, Any]) -> dict[str, Weights]:
    """`sigma` or `weights` that is given by name."""
    return {
        str(key): bind_weights(f"{option} of {key}", value, names, arrays)._replace(option=option)
        for key, value in given.items()
    }


def bind_option(option: str, given: Any, draft: Model | Regression, names: Names, arrays: dict[str, Any]) -> Weights:
    """`sigma` or `weights`, for all responses at once or by name."""
    if isinstance(given, Mapping):
        return joined(option, bind_each(option, given, names, arrays), draft)
    return bind_weights(option, given, names, arrays)


def as_units(each: Mapping[str, Weights]) -> tuple[tuple[str, Node], ...]:
    """For a surface, the standard deviation of each coordinate."""
    return tuple((name, 1 / weights.root_weight) for name, weights in each.items())


def joined(option: str, each: Mapping[str, Weights], draft: Model | Regression) -> Weights:
    """One graph that gives each reading its response's own."""
    system = draft.system if isinstance(draft, Model) else None
    text = ", ".join(f"{name}: {weights.text}" for name, weights in each.items())
    text = text if all(weights.text for weights in each.values()) else ""
    if system and system.surface:
        return Weights(option, ONE, text)
    outputs = system.outputs if system else (Output("", draft.left, draft.left),)
    keys = [[key for key in (*columns_in(output.left), output.response) if key] for output in outputs]
    for name in each.keys() - {key for own in keys for key in own}:
        cause = f"{option} names {name!r}, which is not a response."
        raise FormulaError(cause, suggest(name, [own[0] for own in keys], "responses"))
    if lacking := [own[0] for own in keys if each.keys().isdisjoint(own)]:
        raise FormulaError(f"{option} has no value for {listed(lacking)}.", "Give one for each response.")
    return Weights(option, by_output([next(each[key].node for key in own if key in each) for own in keys]), text)


def in_parts(weights: Weights, complex_columns: Names) -> Weights:
    """A complex column can stand in `sigma` or `weights` as its modulus."""
    moduli = {
        apply("abs", column(name)): apply("sqrt", sum((column(part) ** 2 for part in part_names(name)), constant(0)))
        for name in complex_columns
    }
    node = substitute(weights.node, moduli)
    for name in set(complex_columns).intersection(columns_in(node)):
        raise FormulaError(f"{weights.option} cannot be complex, and {name!r} is.", f"Write abs({name}).")
    return weights._replace(node=node)


def readings_of(model: Model, all_weights: list[Weights], groups: Names) -> Readings:
    assert model.system is not None
    needs = []
    for k, output in enumerate(model.system.outputs):
        weights = (substitute(each.node, {column(OUTPUT): constant(k)}) for each in all_weights)
        read = columns_in(output.left, model.system.linked(output.right), *weights)
        needs.append(frozenset(name for name in (*read, *groups) if not name.startswith(SUPPLIED)))
    return Readings(tuple(needs), model.along or next(iter(model.variables), ""))


def whole_columns(model: Model, names: Names) -> Names:
    """As the table holds them: a complex column in place of its parts, and none of our own."""
    split = model.system.complex_columns if model.system else ()
    whole = {part: name for name in split for part in part_names(name)}
    return tuple(dict.fromkeys(whole.get(name, name) for name in names if not name.startswith(HIDDEN)))

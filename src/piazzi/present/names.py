"""What reports and pictures call a model and its parts."""

from __future__ import annotations

import re
from itertools import pairwise

from piazzi.errors import printable
from piazzi.formula.comparisons import without_comparisons
from piazzi.formula.graph import Node
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.model import Model
from piazzi.formula.peaks import peaks_of
from piazzi.formula.systems.complex import part_names
from piazzi.formula.systems.lines import parse_lines, split_lines

_SIGNS = {
    "lt": (" < ", 1), "le": (" <= ", 1), "eq": (" == ", 1), "ne": (" != ", 1), "add": (" + ", 2), "sub": (" - ", 2),
    "mul": ("*", 3), "mulz": ("*", 3), "div": ("/", 3), "divz": ("/", 3), "pow": ("^", 5),
}  # fmt: skip


def spelt(node: Node, binding: int = 0) -> str:
    """A small graph as a formula, in brackets unless it holds together this strongly."""
    if not node.args:
        words = f"{node.value:.6g}" if node.op == "constant" else node.name
        return f"({words})" if binding > 1 and (words[0] == "-" or words[-1] == '"') else words
    if node.op == "neg":
        words, own = "-" + spelt(node.args[0], 3), 3
    elif node.op in _SIGNS:
        sign, own = _SIGNS[node.op]
        words = spelt(node.args[0], own + (sign == "^")) + sign + spelt(node.args[1], own + 1)
    else:
        return f"{node.op}({', '.join(map(spelt, node.args))})"
    return f"({words})" if own < binding else words


def equations(model: Model) -> list[str]:
    """Each line as it was typed, without comments."""
    text = model.text
    if model.kind != "equation" or not (model.system or "#" in text):
        return [printable(text)]
    return [
        printable(
            text[slice(*tokens[0].span)]
            + "".join(" " * (a.span[1] < b.span[0]) + text[slice(*b.span)] for a, b in pairwise(tokens))
        )
        for tokens in split_lines(text)
    ]


def heading(model: Model) -> str:
    return (f"{model.name}: " if model.name and not peaks_of(model) else "") + "\n".join(equations(model))


def data_names(model: Model) -> tuple[str, ...]:
    """The columns that the model reads, as the table has them."""
    split = model.system.complex_columns if model.system else ()
    whole = {part: name for name in split for part in part_names(name)}
    return without_comparisons(whole.get(name, name) for name in model.columns if not name.startswith(HIDDEN))


def left_label(model: Model, k: int = 0) -> str:
    """The left side, or that of a system's output, as it was typed."""
    if model.system is None:
        return model.left.name if model.left.op == "column" else re.split("[=~]", model.text)[0].strip()
    output, responses = model.system.outputs[k], [each.response for each in model.system.outputs]
    name = output.response
    if (-output.left).op == "column":
        return f"−{(-output.left).name}"
    if output.left.op == "column" or responses.count(name) > 1:
        return output.left.name or part_names(name)[responses.index(name) < k]
    lines = parse_lines(model.text, model.columns)
    own = (line for line in lines if {t.text.casefold() for t in line.left.names()} == {name.casefold()})
    return next((model.text[slice(*line.span)] for line in own if line.kind == "equation"), name)

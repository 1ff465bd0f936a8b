"""Peaks on a baseline. A model's name, such as "peaks(voigt, 3) + line", says which peaks it has."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.graph import ZERO, Node, column, parameter
from piazzi.formula.model import Model
from piazzi.formula.shapes import SHAPES, PeakShape
from piazzi.formula.tokens import quote, tokenize

MOST_PEAKS = 60

_TERM = re.compile(rf"(?:^|(?<=\)) \+ |(?:^|(?<=\)) )(-) ?)peaks\(({'|'.join(SHAPES)})(?:, (\d{{1,3}}))?\)")


class PeakKind(NamedTuple):
    shape: PeakShape
    sign: int = 1  # -1 if the peak is subtracted.


class Peak(NamedTuple):
    number: int
    shape: PeakShape
    sign: int

    @property
    def kind(self) -> PeakKind:
        return PeakKind(self.shape, self.sign)

    @property
    def names(self) -> tuple[str, ...]:
        """The amplitude, the centre and the widths."""
        return tuple(f"{role}{self.number}" for role in self.shape.roles)

    def graph(self, x: Node) -> Node:
        """Without its sign."""
        amplitude, center, *widths = map(parameter, self.names)
        return amplitude * self.shape.profile(x - center, *widths)


class Background(NamedTuple):
    """All that a model adds to its peaks."""

    graph: Node = ZERO
    parameters: tuple[str, ...] = ()
    text: str = ""  # As it follows the peaks: " + line".


def numbered(kinds: Sequence[PeakKind]) -> tuple[Peak, ...]:
    return tuple(Peak(number, *kind) for number, kind in enumerate(kinds, 1))


def summed(background: Node, peaks: Sequence[Peak], x: str) -> Node:
    for peak in peaks:
        background = background + peak.graph(column(x)) if peak.sign > 0 else background - peak.graph(column(x))
    return background


@lru_cache(maxsize=256)
def peak_model(
    left: Node, response: str, x: str, kinds: tuple[PeakKind, ...], background: Background, counted: bool = True
) -> Model:
    """`response` is the left side's text. Until the peaks are `counted`, one stands for them all."""
    peaks, terms = numbered(kinds), ""
    for kind, run in itertools.groupby(kinds):
        count = f", {len(list(run))}" if counted else ""
        terms += f" {'+' if kind.sign > 0 else '-'} peaks({kind.shape.name}{count})"
    terms = terms[3:] if terms[1] == "+" else "-" + terms[3:]
    placed = terms if x == "x" else terms.replace(")", f", x={quote(x)})")
    return Model(
        text=f"{response} = {placed}{background.text}",
        left=left,
        right=summed(background.graph, peaks, x),
        parameters=(*(name for peak in peaks for name in peak.names), *background.parameters),
        name=terms + background.text,
    )


@lru_cache(maxsize=256)
def _read(name: str) -> tuple[tuple[Peak, ...], bool, str]:
    """The peaks that a model's name lists, whether it gives their count, and the rest of it."""
    kinds, counted, end = list[PeakKind](), True, 0
    while match := _TERM.match(name, end):
        kinds += [PeakKind(SHAPES[match[2]], -1 if match[1] else 1)] * int(match[3] or 1)
        counted, end = bool(match[3]), match.end()
    return numbered(kinds), counted, name[end:]


def peaks_of(model: Model) -> tuple[Peak, ...]:
    """Empty for any other model."""
    return _read(model.name)[0]


def is_uncounted(model: Model) -> bool:
    """Whether the data has yet to choose how many peaks the model has."""
    return not _read(model.name)[1]


def components_of(model: Model) -> dict[str, Node]:
    """The graphs that add up to the right side: "baseline", if there is one, "peak 1", and so on."""
    rest, parts = model.right, {}
    for peak in reversed(peaks_of(model)):
        rest, term = rest.args if rest.op in ("add", "sub") else (ZERO, -rest if peak.sign < 0 else rest)
        parts[f"peak {peak.number}"] = term if peak.sign > 0 else -term
    if parts and rest is not ZERO:
        parts["baseline"] = rest
    return dict(reversed(parts.items()))


def names_by_role(model: Model) -> dict[str, list[str]]:
    """A name without a number, such as sigma, stands for every peak's, unless the baseline has it."""
    names: dict[str, list[str]] = {}
    for peak in peaks_of(model):
        for role, name in zip(peak.shape.roles, peak.names, strict=True):
            if role not in model.parameters:
                names.setdefault(role, []).append(name)
    return names


def names_by_group(model: Model) -> dict[str | None, dict[str, str]]:
    """By the label of each group of a joint fit, or else under None: what it calls each parameter."""
    own: dict[str | None, dict[str, str]] = {}
    for name in model.parameters:
        base, bracket, label = name.partition("[")
        own.setdefault(label[:-1] if bracket else None, {})[base] = name
    shared = own.pop(None, {})
    return {label: shared | names for label, names in own.items()} or {None: shared}


def axis_of(model: Model) -> str:
    """The column along which the peaks lie. A typed baseline may use others too."""
    return _axis(model.text)


@lru_cache(maxsize=256)
def _axis(text: str) -> str:
    tokens = tokenize(text)
    words = [token.text if token.kind != "quoted" else "" for token in tokens]
    return next((tokens[i + 3].text for i in range(len(words)) if words[i : i + 3] == [",", "x", "="]), "x")


def with_peaks(model: Model, kinds: Sequence[PeakKind]) -> Model:
    """The model with these peaks in place of its own."""
    own, x = {name for peak in peaks_of(model) for name in peak.names}, axis_of(model)
    rest = tuple(name for name in model.parameters if name not in own)
    background = Background(components_of(model).get("baseline", ZERO), rest, _read(model.name)[2])
    response = re.split(r" = -?peaks\(", model.text)[0]
    return peak_model(model.left, response, x, tuple(kinds), background)


def refuse_uncounted(model: Model, subject: str) -> None:
    """For a route that needs its parameters before it sees the rows."""
    if is_uncounted(model):
        example = model.name.replace(")", ", 3)", 1)
        raise FormulaError(
            f"{subject} cannot choose the count of peaks.",
            f"Give it, as in {example}. To learn it, fit one curve in memory with no count.",
        )

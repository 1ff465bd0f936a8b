"""Read a model such as "y = peaks(voigt, 3) + line", and bind it to the data's columns."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.catalogue import bind_catalogue, choose_xy, find_entry, is_entry
from piazzi.formula.equation import data_graph
from piazzi.formula.graph import ZERO, Node, column, columns_in, parameter, parameters_in, substitute
from piazzi.formula.model import Model
from piazzi.formula.names import Naming, find_column, is_pi, listed, suggest
from piazzi.formula.parser import PI, Parser
from piazzi.formula.peaks import MOST_PEAKS, Background, PeakKind, peak_model
from piazzi.formula.shapes import SHAPES
from piazzi.formula.tokens import Token, calls_peaks, quote, tokenize

_USAGE = "Write, for example, peaks(voigt, 3) + line, or peaks(voigt) to let the data choose the count."
_OTHER_NAMES = {
    "gauss": "gaussian", "normal": "gaussian", "lorentz": "lorentzian", "cauchy": "lorentzian",
    "pseudovoigt": "pseudo_voigt", "pvoigt": "pseudo_voigt", "exgaussian": "emg",
}  # fmt: skip


class _Term(NamedTuple):
    sign: int
    tokens: list[Token]

    @property
    def span(self) -> tuple[int, int]:
        return self.tokens[0].span[0], self.tokens[-1].span[1]


class _Call(NamedTuple):
    kind: PeakKind
    number: int | None
    x: str | None


def _split(tokens: list[Token], symbols: str) -> list[tuple[Token | None, list[Token]]]:
    """The runs between these symbols, outside all brackets, each with the symbol before it."""
    runs: list[tuple[Token | None, list[Token]]] = [(None, [])]
    depth = 0
    for token in tokens:
        symbol, run = token.text if token.kind == "symbol" else "", runs[-1][1]
        depth += (symbol == "(") - (symbol == ")")
        is_sign = symbol in ("+", "-") and bool(run) and run[-1].kind == "symbol" and run[-1].text != ")"
        if depth == 0 and symbol in (*symbols,) and not is_sign:
            runs.append((token, []))
        else:
            run.append(token)
    return runs


def split_sides(text: str) -> tuple[list[Token], list[Token]]:
    """The tokens of the left side, which may be absent, and of the right."""
    tokens = tokenize(text)[:-1]
    while tokens[-1][:2] == ("symbol", ";"):
        tokens.pop()
    sides = _split(tokens, "=~;")
    if len(sides) > 2 or any(mark and mark.text == ";" for mark, _ in sides) or not all(side for _, side in sides):
        raise FormulaError("A model with peaks is one line, with at most one '='.", _USAGE, text, (0, len(text)))
    return sides[0][1] if len(sides) == 2 else [], sides[-1][1]


def _terms(text: str, tokens: list[Token]) -> list[_Term]:
    terms = []
    for i, (mark, run) in enumerate(_split(tokens, "+-")):
        if run:
            terms.append(_Term(-1 if mark and mark.text == "-" else 1, run))
        elif i and mark:
            raise FormulaError(f"A term is missing after {mark.text!r}.", _USAGE, text, mark.span)
    return terms


def _call(text: str, term: _Term) -> _Call:
    tokens = term.tokens
    brackets = [token.text for token in tokens if token.kind == "symbol" and token.text in "()"]
    if brackets == ["("]:
        raise FormulaError("This bracket is never closed.", "Add the matching ')'.", text, tokens[1].span)
    if tokens[0].text.lower() != "peaks" or tokens[-1].text != ")" or brackets != ["(", ")"]:
        raise FormulaError("peaks(...) can only be added to a baseline, or taken from one.", _USAGE, text, term.span)
    given: dict[str, list[Token]] = {}
    for place, (_, words) in enumerate(_split(tokens[2:-1], ",")):
        key = ("shape", "count", "x", "")[min(place, 3)]
        if len(words) > 2 and words[1][:2] == ("symbol", "="):
            key, words = "count" if words[0].text == "n" else words[0].text, words[2:]
        if key not in ("shape", "count", "x") or key in given or not words or (key == "x" and len(words) > 1):
            raise FormulaError("peaks takes a shape, a count, and x= for a column.", _USAGE, text, term.span)
        given[key] = words
    if "shape" not in given:
        raise FormulaError(f"peaks needs a shape: {listed(SHAPES, str)}.", _USAGE, text, term.span)
    spelt = {key: _Term(1, words).span for key, words in given.items()}
    name = re.sub(r"[\s_-]+", "_", text[slice(*spelt["shape"])].lower().strip("\"'`"))
    if (shape := SHAPES.get(_OTHER_NAMES.get(name, name))) is None:
        remedy = _USAGE if name.isdigit() else suggest(name, list(SHAPES), "shapes")
        raise FormulaError(f"There is no peak shape {name!r}.", remedy, text, spelt["shape"])
    count = None
    if "count" in given:
        typed = text[slice(*spelt["count"])]
        if not (re.fullmatch(r"[0-9]{1,9}", typed) and int(typed) > 0):
            remedy = "Give a whole number from 1, or leave it out to let the data choose."
            raise FormulaError(f"The count of peaks is {typed}.", remedy, text, spelt["count"])
        count = int(typed)
    return _Call(PeakKind(shape, term.sign), count, given["x"][0].text if "x" in given else None)


def _kinds(calls: list[_Call]) -> tuple[PeakKind, ...]:
    if len(calls) > 1 and not all(call.number for call in calls):
        raise FormulaError("The data can choose the count of only one kind of peak.", "Give each peaks(...) a count.")
    if (total := sum(call.number or 1 for call in calls)) > MOST_PEAKS:
        cause = f"The model has {total:,} peaks; the limit is {MOST_PEAKS}."
        raise FormulaError(cause, "Fit the spectrum in parts, cut where it returns to the baseline, with `where`.")
    return tuple(call.kind for call in calls for _ in range(call.number or 1))


def _agreed(role: str, names: list[str | None], columns: tuple[str, ...]) -> str | None:
    found = list(dict.fromkeys(find_column(str(name), columns) for name in names if name is not None))
    if len(found) > 1:
        raise FormulaError(f"{role} is given as both {found[0]!r} and {found[1]!r}.", "Name one column.")
    return found[0] if found else None


def _entry_name(text: str, term: _Term, naming: Naming) -> str | None:
    """The catalogue model that a term names. Any other single word is a constant, unless it looks like a slip."""
    word = text[slice(*term.span)]
    if not re.fullmatch(r"\w+( \w+)*", word) or word in (*naming.columns, *naming.declared) or word.isdigit():
        return None
    if is_entry(word) or (len(word) > 2 and word not in ("offset", "level", "base", *naming.configured)):
        return find_entry(word).name
    return None


@lru_cache(maxsize=256)
def bind_peaks(text: str, naming: Naming, x: str | None, y: str | None, reserved: tuple[str, ...]) -> Model:
    sides, columns = split_sides(text), naming.columns
    terms = _terms(text, sides[1])
    calls = [_call(text, term) for term in terms if calls_peaks(term.tokens)]
    if not calls:
        raise FormulaError("peaks(...) belongs on the right side.", _USAGE, text, _Term(1, sides[0]).span)
    kinds, others = _kinds(calls), [(t, _entry_name(text, t, naming)) for t in terms if not calls_peaks(t.tokens)]

    x, left, response = _agreed("x", [x, *(call.x for call in calls)], columns), None, ""
    if sides[0] and not ([token.text for token in sides[0]] == ["y"] and "y" not in columns and y is not None):
        response = text[slice(*_Term(1, sides[0]).span)]
        left = data_graph(Parser(text, sides[0], sides[0][-1].span[1]).whole(), columns, text)
        if not (measured := columns_in(left)):
            raise FormulaError("The left side holds no column.", "Put the response there.", text)
        y = _agreed("y", [y, next((name for name in measured if name != x), measured[0])], columns)
    if x is None and y is not None:
        typed = {t.text for term, entry in others if not entry for t in term.tokens if t.text in columns}
        x = typed.pop() if len(typed) == 1 else "x" if "x" in columns and y != "x" else None
    x, y = choose_xy([name for name in columns if name not in reserved or name in (x, y)], x, y)
    background = _background(text, others, naming, x, y, kinds)
    left, response = (column(y), quote(y)) if left is None else (left, response)
    return peak_model(left, response, x, kinds, background, calls[0].number is not None)


def _background(
    text: str, terms: list[tuple[_Term, str | None]], naming: Naming, x: str, y: str, kinds: tuple[PeakKind, ...]
) -> Background:
    taken = re.compile(rf"({'|'.join({role for kind in kinds for role in kind.shape.roles})})\d+")

    def resolve(token: Token) -> Node:
        if token.text not in naming.declared and (token.text in naming.columns or token.kind == "quoted"):
            return column(find_column(token.text, naming.columns, text, token))
        if taken.fullmatch(token.text):
            raise FormulaError(f"{token.text!r} is the name of a peak's parameter.", "Rename it.", text, token.span)
        return column(x) if token.text == "x" else PI if is_pi(token) else parameter(token.text)

    graph, names, spelt = ZERO, dict[str, bool](), ""  # With each name, whether the catalogue gave it.
    for term, entry in terms:
        if entry:
            model = bind_catalogue(entry, (x, y), x, y)
            own = [f"baseline_{name}" if taken.fullmatch(name) else name for name in model.parameters]
            part = substitute(
                model.right, {parameter(a): parameter(b) for a, b in zip(model.parameters, own, strict=True)}
            )
        else:
            part = Parser(text, term.tokens, term.span[1]).whole().graph(resolve, text)
            own = list(parameters_in(part))
        if twice := [name for name in own if name in names and (entry or names[name])]:
            cause = f"Two terms of the baseline have a parameter {twice[0]!r}."
            raise FormulaError(cause, "Type one of them out, with names of its own.", text, term.span)
        names |= dict.fromkeys(own, bool(entry))
        graph = graph + part if term.sign > 0 else graph - part
        spelt += f" {'+' if term.sign > 0 else '-'} {entry or text[slice(*term.span)]}"
    return Background(graph, tuple(names), spelt)

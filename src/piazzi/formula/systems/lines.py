"""Cut a model's text into lines, and tell each one's kind from its left side."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.parser import Expression, Parser, Step
from piazzi.formula.tokens import Token, tokenize

_UNREAD = re.compile(r"`[^`]*`|#[^\r\n]*")
_SECOND_DERIVATIVE = re.compile(r"\b(d(?:\^?2|²)([^\W\d]\w*))\s*/\s*d([^\W\d]\w*?)(?:\^?2|²)(?!\w)|\b(\w+)(?:''|″)")


class TypedLine(NamedTuple):
    """left = right. For a rate or an initial value, `subject` is the state, and `left` is the time."""

    kind: str  # "equation", "rate" or "initial".
    left: Expression
    right: Expression
    span: tuple[int, int]  # Of the left side.
    subject: str = ""

    @property
    def name(self) -> str:
        """The left side of an equation, if that is a single name."""
        names = self.left.names()
        return names[0].text if self.kind == "equation" and len(self.left.steps) == len(names) == 1 else ""


def split_lines(text: str) -> list[list[Token]]:
    """A line ends at `;`. It ends at a line break too, unless the next one has no `=`, and so only continues it."""
    pieces: list[tuple[bool, list[Token]]] = [(False, [])]
    tokens = tokenize(text)
    for before, token in pairwise([tokens[0], *tokens[:-1]]):
        if token[:2] == ("symbol", ";"):
            pieces.append((False, []))
            continue
        if pieces[-1][1] and not set("\r\n").isdisjoint(text[before.span[1] : token.span[0]]):
            pieces.append((True, []))
        pieces[-1][1].append(token)
    lines: list[list[Token]] = []
    for may_continue, piece in pieces:
        if may_continue and not (_has_equals(piece) and _has_equals(lines[-1])):
            lines[-1] += piece
        elif piece:
            lines.append(piece)
    return lines


def _has_equals(tokens: list[Token]) -> bool:
    return any(token[:2] == ("symbol", "=") for token in tokens)


def parse_lines(text: str, columns: Collection[str]) -> list[TypedLine]:
    lines = split_lines(text)
    rates = [_derivative(tokens, columns) for tokens in lines]
    states = {rate[0].text for rate in rates if rate}
    known = {_rate_name(rate) for rate in rates if rate}
    lines = [_with_rates(tokens, known, columns) for tokens in lines] if known else lines
    typed = [_line(text, tokens, rate, states) for tokens, rate in zip(lines, rates, strict=True)]
    # A rate that a right side reads is a definition too.
    read = {token.text for line in typed for token in line.right.names() if token.kind == "name"}
    names = [
        (Token("name", _rate_name(rate), line.span), line) for rate, line in zip(rates, typed, strict=True) if rate
    ]
    return typed + [
        TypedLine("equation", Expression((Step(name, 0),)), line.right, line.span)
        for name, line in names
        if name.text in read
    ]


def refuse_second_derivative(text: str, columns: Collection[str]) -> None:
    for found in _SECOND_DERIVATIVE.finditer(_UNREAD.sub(lambda match: " " * len(match[0]), text)):
        if (found[1] or "").casefold() not in map(str.casefold, columns) and (found[4] or "d2" not in columns):
            x, t = found[2] or found[4], found[3] or "t"
            v = "v" if x != "v" else "w"
            remedy = f"Write it as two lines of first order: d{x}/d{t} = {v}; d{v}/d{t} = ..."
            raise FormulaError("A model cannot hold a second derivative.", remedy, text, found.span())


def _rate_name(rate: tuple[Token, Token]) -> str:
    return f"d{rate[0].text}/d{rate[1].text}"


def _with_rates(tokens: list[Token], known: Collection[str], columns: Collection[str]) -> list[Token]:
    """With each of the `known` rates on the right side as one name, so that H*dA/dt is not (H*dA)/dt."""
    joined, k = list(tokens), next((k for k, t in enumerate(tokens) if t[:2] == ("symbol", "=")), len(tokens))
    while (k := k + 1) < len(joined):
        if (rate := _ratio(joined[k : k + 5], columns)) and _rate_name(rate) in known:
            span = rate[0].span[0], rate[1].span[1]
            joined[k:] = [Token("name", _rate_name(rate), span), *(t for t in joined[k:] if t.span[0] >= span[1])]
    return joined


def _differentials(tokens: list[Token]) -> Iterator[Token]:
    """The tokens, with dA and d`A b` as one of the kind "differential" that holds the name."""
    skip = False
    for token, following in pairwise([*tokens, tokens[-1]]):
        if skip:
            skip = False
        elif token[:2] == ("name", "d") and following.kind == "quoted":
            skip = True
            yield Token("differential", following.text, (token.span[0], following.span[1]))
        elif token.kind == "name" and token.text.startswith("d") and len(token.text) > 1:
            yield Token("differential", token.text[1:], token.span)
        else:
            yield token


def _derivative(tokens: list[Token], columns: Collection[str]) -> tuple[Token, Token] | None:
    """The state and the time, if the left side is dA/dt, and not the ratio of two columns."""
    following = [token[:2] for token in _differentials(tokens[:6])][3:4]
    return _ratio(tokens[:5], columns) if following == [("symbol", "=")] else None


def _ratio(tokens: list[Token], columns: Collection[str]) -> tuple[Token, Token] | None:
    """The same, if the tokens begin with dA/dt."""
    head = list(_differentials(tokens))[:3]
    if [t.kind if t.kind != "symbol" else t.text for t in head] != ["differential", "/", "differential"]:
        return None
    known = {name.casefold() for name in columns}
    return None if all(f"d{token.text}".casefold() in known for token in head[::2]) else (head[0], head[2])


def _line(text: str, tokens: list[Token], rate: tuple[Token, Token] | None, states: Collection[str]) -> TypedLine:
    whole = tokens[0].span[0], tokens[-1].span[1]
    equals = next((k for k, token in enumerate(tokens) if token[:2] == ("symbol", "=")), None)
    if equals is None:
        remedy = "Write the response on the left, as in y = a + b*x, or name a model from `piazzi models`."
        Parser(text, tokens, whole[1]).whole()
        raise FormulaError(
            "The model has no '='." if text.count("=") == 0 else "This line has no '='.", remedy, text, whole
        )
    kind, subject, left = "equation", "", tokens[:equals]
    if rate:
        kind, subject, left = "rate", rate[0].text, [rate[1]._replace(kind="quoted")]
    elif len(left) > 3 and left[0].text in states and left[1].text == "(" and left[-1].text == ")":
        kind, subject, left = "initial", left[0].text, left[1:]
    sides = Parser(text, left, tokens[equals].span[0]).whole(), Parser(text, tokens[equals + 1 :], whole[1]).whole()
    return TypedLine(kind, *sides, (whole[0], tokens[max(equals - 1, 0)].span[1]), subject)

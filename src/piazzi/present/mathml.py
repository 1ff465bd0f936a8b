"""A formula typeset as MathML, which browsers draw with no script, font or image of ours."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.lags import sources_of
from piazzi.formula.parser import PRECEDENCE, SIGN_PRECEDENCE
from piazzi.formula.systems.lines import TypedLine, parse_lines
from piazzi.formula.tokens import Token
from piazzi.present.html import text

_LONGEST = 1000  # Characters of a line. Beyond this, the formula as it was typed is easier to read.
_ATOM = max(PRECEDENCE.values()) + 1
_UNIT = '<mi mathvariant="normal">j</mi>'
_SYMBOLS = {"-": "−", "<=": "≤", ">=": "≥", "==": "=", "!=": "≠", "&": "∧", "|": "∨"}
_FUNCTION_SYMBOLS = {
    "log2": ("log", "2"), "log10": ("log", "10"), "j0": ("J", "0"), "j1": ("J", "1"), "i0": ("I", "0"),
    "i1": ("I", "1"), "lambertw": ("W", "0"), "gamma": ("Γ", ""), "lgamma": ("log&#8201;Γ", ""),
}  # fmt: skip
_GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


class _Piece(NamedTuple):
    terms: tuple[str, ...]  # A line may break between them.
    binding: int = _ATOM  # The precedence of its outermost operator.
    signed: bool = False  # It starts with a minus.

    @property
    def markup(self) -> str:
        return f"<mrow>{''.join(self.terms)}</mrow>"

    def within(self, binding: int) -> _Piece:
        """In brackets, unless it holds together this strongly."""
        return self if self.binding >= binding else _Piece((_fenced(self.markup),))


def typeset(formula: str, columns: Collection[str]) -> str | None:
    """Each equation as a run of <math> elements, one per term so that it wraps; None for any other text."""
    try:
        lines = parse_lines(formula, columns)
    except FormulaError:
        return None
    starts = [*(line.span[0] for line in lines), len(formula)]
    if not lines or any(end - start > _LONGEST for start, end in pairwise(starts)):
        return None
    data = {name.casefold() for name in sources_of(columns)}
    typed = [_line(line, data) for line in lines]
    return typed[0] if len(typed) == 1 else "".join(f"<div>{line}</div>" for line in typed)


def _line(line: TypedLine, data: Collection[str]) -> str:
    left, right = (side.fold(lambda token: _leaf(token, data), _combine) for side in (line.left, line.right))
    if line.kind != "equation":
        state, d = _leaf(Token("name", line.subject, line.span), data).markup, '<mi mathvariant="normal">d</mi>'
        rate = f"<mfrac><mrow>{d}{state}</mrow><mrow>{d}{left.markup}</mrow></mfrac>"
        left = _Piece((rate if line.kind == "rate" else state + _fenced(left.markup),))
    terms = (*left.terms[:-1], left.terms[-1] + _operator("="), *right.terms)
    return "<wbr>".join(f'<math displaystyle="true">{term}</math>' for term in terms)


def _leaf(token: Token, data: Collection[str]) -> _Piece:
    if token.kind == "imaginary":
        size = _leaf(token._replace(kind="number"), data)
        return _Piece((_UNIT,)) if float(token.text) == 1 else _Piece((size.markup + _UNIT,), PRECEDENCE["*"])
    if token.kind == "number":
        digits, _, power = token.text.lower().partition("e")
        if not power:
            return _Piece((f"<mn>{digits}</mn>",))
        ten = f"<msup><mn>10</mn><mn>{str(int(power)).replace('-', '−')}</mn></msup>"
        return _Piece((f"<mn>{digits}</mn><mo>×</mo>{ten}",), PRECEDENCE["*"])
    if token.kind == "quoted" or token.text.casefold() in data:
        return _Piece((f"<mi>{text(token.text)}</mi>",))
    # A parameter: tau1 and k_on are set as a letter with a subscript.
    match = re.fullmatch(r"([^\W\d_]+)(?:_(\w+)|([0-9]+))", token.text)
    stem, index = (match[1], match[2] or match[3]) if match else (token.text, "")
    letter = f"<mi>{text(_GREEK.get(stem, stem))}</mi>"
    return _Piece((f"<msub>{letter}<mtext>{text(index)}</mtext></msub>" if index else letter,))


def _combine(token: Token, args: list[_Piece]) -> _Piece:
    if token.kind == "name":
        return _call(token.text, args)
    word, first, last = token.text, args[0], args[-1]
    if token.kind == "comparison":
        sign, _, words = word.partition(" ")
        return _Piece((first.markup + _operator(sign) + f"<mtext>{text(words)}</mtext>",), PRECEDENCE[sign])
    if len(args) == 1:
        inner = last.within(_ATOM if last.signed else PRECEDENCE["*"])
        return _Piece((f'<mo form="prefix">−</mo>{inner.markup}',), SIGN_PRECEDENCE, signed=True)
    binding = PRECEDENCE[word]
    if word == "/":
        return _Piece((f"<mfrac>{first.markup}{last.markup}</mfrac>",), SIGN_PRECEDENCE)
    if word == "^":
        return _Piece((f"<msup>{first.within(_ATOM).markup}{last.markup}</msup>",), binding)
    first, last = first.within(binding), last.within(_ATOM if last.signed else binding + 1)
    if word == "*":
        return _Piece((f'{first.markup}<mo lspace=".15em" rspace=".15em">·</mo>{last.markup}',), binding, first.signed)
    return _Piece((*first.terms, _operator(word) + last.markup), binding, first.signed)


def _call(name: str, args: list[_Piece]) -> _Piece:
    inner = "<mo>,</mo>".join(arg.markup for arg in args)
    if name == "sqrt":
        return _Piece((f"<msqrt>{inner}</msqrt>",))
    if name == "abs":
        return _Piece((_fenced(inner, "||"),))
    if name == "complex":
        times = Token("symbol", "*", (0, 0))
        return _combine(times._replace(text="+"), [args[0], _combine(times, [_Piece((_UNIT,)), args[1]])])
    if name in ("real", "imag"):
        return _Piece((f"<mi>{name[:2].title()}</mi>{_fenced(inner)}",))
    if name == "where":
        condition, then, otherwise = (arg.markup for arg in args)
        cases = (then, f"<mtext>if&#160;</mtext>{condition}"), (otherwise, "<mtext>otherwise</mtext>")
        rows = "".join(f"<mtr><mtd>{value}</mtd><mtd>{when}</mtd></mtr>" for value, when in cases)
        return _Piece((f"<mrow><mo>{{</mo><mtable>{rows}</mtable></mrow>",), PRECEDENCE["+"])
    letter, index = _FUNCTION_SYMBOLS.get(name, (name, ""))
    label = f"<msub><mi>{letter}</mi><mn>{index}</mn></msub>" if index else f"<mi>{letter}</mi>"
    return _Piece((label + _fenced(inner),))


def _operator(word: str) -> str:
    return f'<mo form="infix">{text(_SYMBOLS.get(word, word))}</mo>'


def _fenced(markup: str, brackets: str = "()") -> str:
    return f"<mrow><mo>{brackets[0]}</mo>{markup}<mo>{brackets[1]}</mo></mrow>"

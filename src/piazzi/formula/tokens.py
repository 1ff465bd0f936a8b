"""Split formula text into tokens that remember where they stood."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from piazzi.errors import FormulaError

LONGEST_FORMULA = 100_000  # Characters.


class Token(NamedTuple):
    kind: str  # "number", "imaginary", "name", "quoted", "text", "comparison", "symbol" or "end".
    text: str
    span: tuple[int, int]
    lag: int = 0  # How many rows earlier a name is read.


# What word processors and Chinese keyboards put in place of the ASCII symbols.
_LOOKALIKES = {"**": "^", "≤": "<=", "≥": ">=", "≠": "!="} | dict(
    zip("−–×·⋅÷（），；＝＋－＊／～", "--***/(),;=+-*/~", strict=True)
)
_OTHERS = "".join(symbol for symbol in _LOOKALIKES if len(symbol) == 1)
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?:j\b)?)
      | (?P<comment>\#[^\r\n]*)
      | `(?P<quoted>(?:[^`]|``)*)`
      | (?<![\w)'])(?P<text>"[^"\r\n]*"|'[^'\r\n]*'|“[^”\r\n]*”|‘[^’\r\n]*’)
      | (?P<symbol>\*\*|<=|>=|==|!=|[-+*/^(),;=<>~:.&|{_OTHERS}])
      | (?P<name>[A-Za-z_\x80-\U0010ffff](?:(?![\s{_OTHERS}])[\w.\x80-\U0010ffff])*)
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)


def tokenize(text: str) -> list[Token]:
    if len(text) > LONGEST_FORMULA:
        raise FormulaError(
            f"The formula has {len(text):,} characters; the limit is {LONGEST_FORMULA:,}.",
            "For many predictors, write `y ~ .`.",
        )
    tokens = []
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        word, (start, end) = match[kind], match.span(kind)
        if kind == "comment":
            continue
        if kind == "number" and word.endswith("j"):
            kind, word = "imaginary", word[:-1]
        if kind == "quoted":
            word, start, end = word.replace("``", "`").strip(), start - 1, end + 1
        elif kind == "text":  # It keeps its quotes, so that it can never pass for a symbol.
            word = json.dumps(word[1:-1].strip(), ensure_ascii=False)
        elif kind == "symbol":
            word = _LOOKALIKES.get(word, word)
        elif kind in ("number", "imaginary") and math.isinf(float(word)):
            raise FormulaError(f"{word} is too large for a float64.", "Rescale the model.", text, (start, end))
        elif kind == "other" or (kind == "name" and not _is_name(word)):
            at = start + next(i for i in range(len(word)) if not _is_name(word[: i + 1]))
            raise _bad_character(text, at)
        tokens.append(Token(kind, word, (start, end)))
    return [*tokens, Token("end", "", (len(text.rstrip()), len(text.rstrip()) + 1))]


def calls_peaks(tokens: Sequence[Token]) -> bool:
    return any(a.kind == "name" and a.text.lower() == "peaks" and b[:2] == ("symbol", "(") for a, b in pairwise(tokens))


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    plain = _is_name(name) and name != "pi" and set(name).isdisjoint(_OTHERS)
    return name if plain else "`" + name.replace("`", "``") + "`"


def renamed(text: str, names: Mapping[str, str]) -> str:
    """With new names for some. Those in backticks stay as they are."""
    for token in reversed(tokenize(text)):
        if token.kind == "name" and token.text in names:
            text = text[: token.span[0]] + quote(names[token.text]) + text[token.span[1] :]
    return text


def _is_name(word: str) -> bool:
    return word[:1] != "." and word.replace(".", "_").isidentifier()


def _bad_character(text: str, at: int) -> FormulaError:
    character = text[at]
    if character == "`":
        return FormulaError("This backtick is never closed.", "Add one after the name.", text, (at, at + 1))
    if character in '"“':
        return FormulaError("This quotation mark is never closed.", "Add one after the text.", text, (at, at + 1))
    if character in "⁰¹²³⁴⁵⁶⁷⁸⁹⁻":
        remedy = "Write powers with ^, as in x^2."
    elif character in "[]{}":
        remedy = "Group with round brackets, and put a column name that holds symbols in `backticks`."
    else:
        remedy = "Put a column name that holds spaces or symbols in `backticks`."
    return FormulaError(f"A formula cannot hold {character!r}.", remedy, text, (at, at + 1))

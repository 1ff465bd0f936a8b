"""Decide which of a model's names are columns and which are parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.tokens import Token, quote

_MOST_LISTED = 12
_OURS = ("options", "kinds")  # Names that are the library's own, and not the user's.
_SLIP = 0.66  # The likeness of two names of three letters that differ in one.


class Naming(NamedTuple):
    """What the data and the options say about names."""

    columns: tuple[str, ...]
    declared: tuple[str, ...] = ()  # In `parameters`: never columns.
    configured: tuple[str, ...] = ()  # In `start`, `bounds`, `fixed` or `prior`.


def match_columns(text: str, left: Sequence[Token], right: Sequence[Token], naming: Naming) -> dict[str, str]:
    """The column that each name of data stands for. Every other name is a parameter, or pi."""
    columns = set(naming.columns)
    tokens = {t.text: t for t in reversed([*left, *right]) if t.text not in naming.declared}
    matched = {name: name for name in tokens if name in columns}

    unused: dict[str, list[str]] = {}
    for name in naming.columns:
        if name not in matched:
            unused.setdefault(name.casefold(), []).append(name)
    loose = not (any(t.text in matched for t in left) and any(t.text in matched for t in right))
    for name, token in reversed(tokens.items()):
        twins = [] if name in matched or is_pi(token) else unused.get(name.casefold(), [])
        if not twins:
            continue
        if not loose or len(twins) > 1 or twins[0] in matched.values():
            raise _differs_in_case(text, token, twins[0])
        matched[name] = twins[0]

    for token in left:
        if token.text not in matched and not is_pi(token):
            raise unknown_column(token.text, naming.columns, text, token, "The left side holds data only.")
    for token in right:
        if token.kind == "quoted" and token.text not in matched and token.text not in naming.declared:
            raise unknown_column(token.text, naming.columns, text, token)
    _refuse_configured(text, tokens, matched, naming)
    _require_predictor(text, right, matched, naming)
    return matched


def match_system(text: str, names: Sequence[Token], own: Collection[str], naming: Naming) -> dict[str, str]:
    """`match_columns` for a model of several lines, where case always counts. `own` names have a line of their own."""
    tokens = {t.text: t for t in reversed(names) if t.text not in naming.declared}
    matched = {name: name for name in tokens if name in naming.columns}
    unused = {name.casefold(): name for name in naming.columns if name not in matched}
    for name, token in reversed(tokens.items()):
        if name not in matched and name.casefold() in unused and not is_pi(token):
            raise _differs_in_case(text, token, unused[name.casefold()])
    _refuse_configured(text, tokens, matched, naming)
    for name, token in tokens.items():
        if token.kind == "quoted" and name not in matched and name not in own and text[token.span[0]] == "`":
            raise unknown_column(name, naming.columns, text, token)
    return matched


def _differs_in_case(text: str, token: Token, twin: str) -> FormulaError:
    remedy = f"Write {quote(twin)} to use the column, or list {token.text!r} in `parameters` to fit it."
    return FormulaError(f"{token.text!r} differs only in case from the column {twin!r}.", remedy, text, token.span)


def _refuse_configured(text: str, tokens: Mapping[str, Token], matched: Collection[str], naming: Naming) -> None:
    for name in naming.configured:
        if name in matched:
            raise FormulaError(
                f"{name!r} is a column of the data, but an option treats it as a parameter.",
                f"To fit it, list {name!r} in `parameters`; otherwise take it out of the option.",
                text,
                tokens[name].span,
            )


def _require_predictor(text: str, right: Sequence[Token], matched: dict[str, str], naming: Naming) -> None:
    unknown = {t.text: t for t in right if not is_pi(t)}
    if len(unknown) < 2 or any(t.text in matched for t in right):
        return
    spare = [name for name in naming.columns if name not in matched.values()]
    cause = f"No name on the right side is a column, so {listed(unknown)} would all be parameters."
    if not spare:
        raise FormulaError(cause, "The data has no other column; a constant needs only one parameter.")
    suspects = [name for name in unknown if name not in (*naming.declared, *naming.configured)] or list(unknown)
    uses = Counter(t.text for t in right)
    # Nobody calls a parameter x. After it come a likely slip, the usual name of time, and a faint likeness.
    _, name, nearest = max(
        _likenesses(suspects, spare),
        key=lambda pair: (pair[1] in ("x", "X"), pair[0] >= _SLIP, pair[1] == "t", pair[0], uses[pair[1]]),
    )
    remedy = f"Did you mean {quote(nearest)} for {name}? The columns are {listed(naming.columns)}."
    raise FormulaError(cause, remedy, text, unknown[name].span)


def _likenesses(names: Sequence[str], columns: Sequence[str]) -> list[tuple[float, str, str]]:
    import difflib

    return [
        (difflib.SequenceMatcher(None, name.lower(), other.lower()).ratio(), name, other)
        for name in names[:50]
        for other in columns[:200]
    ]


def suggest_column(parameters: Sequence[str], unused: Sequence[str]) -> str:
    """A question, if one of these parameters looks like a slip for one of these columns."""
    likeness, name, nearest = max(_likenesses(parameters, unused), default=(0.0, "", ""))
    return f" Did you mean the column {quote(nearest)} for {name}?" if likeness >= _SLIP else ""


def is_pi(token: Token) -> bool:
    return token.kind == "name" and token.text == "pi"


def find_column(name: str, columns: Sequence[str], text: str = "", token: Token | None = None) -> str:
    """The column of this name, or else the only one that differs from it in case."""
    name = name.strip()
    if name in columns:
        return name
    twins = [other for other in columns if other.casefold() == name.casefold()]
    if len(twins) != 1:
        raise unknown_column(name, columns, text, token)
    return twins[0]


def unknown_column(
    name: str, columns: Sequence[str], text: str = "", token: Token | None = None, reason: str = ""
) -> FormulaError:
    cause = f"The data has no column {name!r}. {reason}".strip()
    return FormulaError(cause, suggest(name, columns, "columns"), text, token.span if token else None)


def suggest(name: str, choices: Sequence[str], plural: str) -> str:
    close = likely_slip(name, choices, abbreviated=plural not in _OURS)
    guess = f"Did you mean {quote(close)}? " if close else ""
    return f"{guess}The {plural} are {listed(choices)}."


def likely_slip(name: str, choices: Sequence[str], abbreviated: bool = False) -> str:
    """The choice that a slip of the fingers would turn into this name; empty if there is none.

    A short word is two letters from many others, as lasso is from loss, so it may be only one away.
    If names may be `abbreviated`, one also stands for a longer one that holds it, as conc for "conc (mM)".
    """
    import difflib

    plain = {_plain(choice): choice for choice in reversed(choices)}
    word = _plain(name[:200])
    for close in difflib.get_close_matches(word, plain, 5, 0.5):
        shorter, longer = sorted((word, close), key=len)
        allowed = 0 if len(longer) < (2 if abbreviated else 3) else 1 if len(shorter) < 6 else 2
        is_part = (shorter in longer if abbreviated else len(shorter) > 3 and longer.startswith(shorter)) and shorter
        if is_part or _edits(word, close) <= allowed:
            return plain[close]
    return ""


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name


def _edits(one: str, other: str) -> int:
    """The fewest letters to add, drop, change or swap with a neighbour. Damerau (1964), Comm. ACM 7(3)."""
    before = row = list(range(len(other) + 1))
    for i, letter in enumerate(one, 1):
        new = [i]
        for j, theirs in enumerate(other, 1):
            swapped = i > 1 and j > 1 and (one[i - 2], letter) == (theirs, other[j - 2])
            new.append(min(row[j] + 1, new[-1] + 1, before[j - 2] + 1 if swapped else row[j - 1] + (letter != theirs)))
        before, row = row, new
    return row[-1]


def listed(names: Collection[Any], spell: Callable[[Any], str] = repr) -> str:
    shown = ", ".join(map(spell, list(names)[:_MOST_LISTED]))
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED:,} more"

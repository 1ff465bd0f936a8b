"""Text for a console or a pipe whose encoding lacks some characters, as cp1252 and ASCII lack σ."""

from __future__ import annotations

import re
import sys
import unicodedata

_PLAIN = {
    "²": "^2", "³": "^3", "±": "+/-", "×": "x", "·": "*", "√": "sqrt ", "−": "-", "–": "-", "…": "...", "≤": "<=",
    "≥": ">=", "≠": "!=", "‘": "'", "’": "'", "“": '"', "”": '"', "µ": "u", "\ufffd": "?",
}  # fmt: skip
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")


def legible(text: str) -> str:
    """The text, with whatever standard output cannot encode spelled out, so that printing it cannot fail."""
    encoding = getattr(sys.stdout, "encoding", None)
    if text.isascii() or not isinstance(encoding, str) or _can_encode(text, encoding):
        return text
    return "".join(c if _can_encode(c, encoding) else _spelled(c) for c in text)


def _can_encode(text: str, encoding: str) -> bool:
    try:
        text.encode(encoding)
    except (UnicodeError, LookupError):
        return False
    return True


def _spelled(character: str) -> str:
    if greek := _GREEK.fullmatch(unicodedata.name(character, "")):
        name = greek[2].replace("LAMDA", "LAMBDA")
        return name.lower() if greek[1] == "SMALL" else name.title()
    return _PLAIN.get(character) or character.encode("ascii", "backslashreplace").decode()

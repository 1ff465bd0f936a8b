"""The files that the page has sent, kept in memory under names that cannot be guessed."""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import piazzi as pz

T = TypeVar("T")

_MOST_TABLES = 8
_truth = {"true": True, "false": False}.__getitem__
_READING: dict[str, Any] = {
    "sheet": str, "encoding": str, "separator": str, "decimal": str, "header_row": int,
    "day_first": _truth, "year_first": _truth, "clock": str,
    "missing": lambda text: [quoted or bare for quoted, bare in re.findall(r'"([^"]+)"|(\S+)', text)],
    "table": lambda text: int(text) if text.isdecimal() else text,
}  # fmt: skip


class SentFile(NamedTuple):
    key: str
    name: str  # Of the file, for the generated Python. Empty for pasted cells.
    content: bytes
    reading: dict[str, Any]  # The options of `pz.read`.


def source_of(content: bytes, query: Mapping[str, str]) -> SentFile:
    reading = {name: _reading_option(name, query[name]) for name in _READING if query.get(name)}
    return SentFile(secrets.token_urlsafe(12), re.split(r"[/\\]", query.get("file", ""))[-1], content, reading)


def _reading_option(name: str, text: str) -> Any:
    try:
        return _READING[name](text)
    except (ValueError, KeyError):
        raise pz.DataError(f"`{name}` cannot be {text!r}.", "Correct it, or leave it empty.") from None


class Shelf(Generic[T]):
    """What was used most recently, by the key of its source."""

    def __init__(self, room: int = _MOST_TABLES) -> None:
        self._items: dict[str, T] = {}
        self._room = room

    def add(self, key: str, item: T) -> T:
        self._items[key] = item
        if len(self._items) > self._room:
            del self._items[next(iter(self._items))]
        return item

    def get(self, key: str) -> T | None:
        return self.add(key, self._items.pop(key)) if key in self._items else None

"""Text on a figure: never read as mathematics, and set in fonts that have its letters."""

from __future__ import annotations

import contextlib
from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from piazzi.errors import display_width, printable

_USUAL = "DejaVu Sans"  # It comes with Matplotlib.
# Tried before any other, since they are sans-serif and give Chinese its own forms of the characters.
_PREFERRED = (
    "Noto Sans CJK SC", "Noto Sans SC", "Source Han Sans SC", "PingFang SC", "Hiragino Sans GB", "Microsoft YaHei",
    "SimHei", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Noto Sans CJK JP", "Arial Unicode MS",
)  # fmt: skip


def shortened(words: str, width: int) -> str:
    """Cut in the middle, since long labels often differ only at the end."""
    if len(words) <= 2 * width and display_width(words) <= width:
        return printable(words)
    head, tail = words[:width], words[-(width // 5 or 1) :]
    while head and display_width(head + tail) >= width:
        head = head[:-1]
    return printable(f"{head}…{tail}")


def plainly(*texts: str) -> dict[str, Any]:
    """The properties with which Matplotlib draws these texts just as they are."""
    families = [_USUAL]
    missing = {letter for text in texts for letter in text if not (letter.isascii() or _has(_USUAL, letter))}
    while missing:
        found = _family_with(missing.pop())
        if found:
            families.append(found)
            missing = {letter for letter in missing if not _has(found, letter)}
    return {"parse_math": False, "usetex": False, "fontfamily": families}


@cache
def _family_with(letter: str) -> str | None:
    found = _first_with(letter)
    return found if found or not _add_new_fonts() else _first_with(letter)


def _first_with(letter: str) -> str | None:
    names = {font.name for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort")}
    others = sorted(names.difference(_PREFERRED), key=lambda name: ("Sans" not in name, name))
    return next((name for name in (*_PREFERRED, *others) if name in names and _has(name, letter)), None)


@cache
def _add_new_fonts() -> bool:
    """Matplotlib lists the system's fonts only once, and so misses any that were installed later."""
    new = set(font_manager.findSystemFonts()).difference(font.fname for font in font_manager.fontManager.ttflist)
    for path in sorted(new):
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            font_manager.fontManager.addfont(path)
    return bool(new)


def _has(family: str, letter: str) -> bool:
    path = next((font.fname for font in font_manager.fontManager.ttflist if font.name == family), "")
    return ord(letter) in _letters_of(path)


@cache
def _letters_of(path: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(path).get_charmap())
    except (OSError, RuntimeError):  # The font has been removed since it was listed, or is damaged.
        return frozenset()

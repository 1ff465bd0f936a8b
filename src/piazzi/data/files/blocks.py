"""What every format hands over: blocks, each one table, whose cells have not been typed yet."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from piazzi.data.files.cells import Cells, Context


class Description(NamedTuple):
    """What is known about a table before its rows are read."""

    names: tuple[str, ...]
    notes: list[str]
    context: Context = Context()
    units: tuple[str, ...] = ()
    place: str = ""
    sheet: str = ""
    title: str = ""
    has_header: bool = True
    weight: float = 1.0  # About how many values its first rows hold.
    is_long: bool = False  # Whether it goes on beyond those rows.
    is_doubtful: bool = False  # Whether it may be only remarks or a list of settings.


class Block(ABC):
    """One table in a source."""

    about: Description

    @abstractmethod
    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[list[Cells]]:
        """The columns at `positions`, a run of rows at a time, or with `at_once` in runs of any length.

        Those in `as_text` keep their spelling.
        """

    def count(self) -> int:
        """The number of rows."""
        return sum(len(cells.values) for (cells,) in self.pieces([0], (), at_once=False))

    def stacked(self) -> dict[str, Self]:
        """For each title over several columns, the table with those columns stacked under that name."""
        return {}


def clean_name(name: str) -> str:
    return unicodedata.normalize("NFC", re.sub(r"\s*[\r\n]\s*|\xa0", " ", name).strip())


def default_names(count: int) -> list[str]:
    return ["x", "y"] if count == 2 else [*(f"x{k}" for k in range(1, count)), "y"]


def distinct_names(names: Iterable[str], notes: list[str]) -> tuple[str, ...]:
    """The names, with _2, _3 and so on after those that repeat an earlier one. This is added to `notes`."""
    given = list(names)
    taken, suffixes, renamed = set(given), dict[str, int](), []
    for index, name in enumerate(given):
        while name in suffixes and given[index] in taken:
            suffixes[name] += 1
            given[index] = f"{name}_{suffixes[name]}"
        if suffixes.setdefault(name, 1) > 1:
            taken.add(given[index])
            renamed.append(f"{given[index]!r} is another {name!r}")
    if renamed:
        notes.append(f"Repeated names were numbered: {', '.join(renamed[:3])}{' and so on' * (len(renamed) > 3)}.")
    return tuple(given)

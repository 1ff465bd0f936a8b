"""The options that settle what a file leaves open."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from piazzi.errors import DataError

GIVE_CLOCK = 'Give clock="h:mm" (--clock h:mm) or clock="m:ss" (--clock m:ss), or write times as 0:02:30.'
GIVE_DECIMAL = 'Give decimal="," (--decimal ,) or decimal="." (--decimal .).'
GIVE_ENCODING = 'Save the file as UTF-8, or name its encoding, as in encoding="gbk" (--encoding gbk).'
GIVE_HEADER_ROW = (
    "Give the line of the column names, counting from 1, as in header_row=3 (--header-row 3), or 0 if there are none."
)
GIVE_SEPARATOR = 'Give one ASCII character, "tab" or "space", as in separator=";" (--separator ";").'
GIVE_TABLE = 'Give a number that pz.tables (piazzi tables) lists, as in table=2 (--table 2), or "all".'
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read a file. Whatever is None is worked out from the file."""

    table: int | Literal["all"] | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    day_first: bool | None = None
    year_first: bool | None = None
    clock: str | None = None
    missing: Sequence[float | str] = ()

    def __post_init__(self) -> None:
        is_several = isinstance(self.missing, Iterable) and not isinstance(self.missing, str)
        codes = self.missing if is_several else [] if self.missing is None else [self.missing]
        object.__setattr__(self, "missing", tuple(codes))
        object.__setattr__(self, "separator", _SEPARATOR_NAMES.get(str(self.separator).lower(), self.separator))
        for name, is_valid, remedy in [
            ("table", _is_count(self.table, 1) or self.table == "all", GIVE_TABLE),
            ("separator", is_separator(self.separator), GIVE_SEPARATOR),
            ("decimal", self.decimal in (".", ","), GIVE_DECIMAL),
            ("header_row", _is_count(self.header_row, 0), GIVE_HEADER_ROW),
            ("day_first", self.day_first in (True, False), "Give True or False."),
            ("year_first", self.year_first in (True, False), "Give True or False."),
            ("year_first", not (self.year_first and self.day_first), "Give either it or day_first=True."),
            ("clock", self.clock in ("h:mm", "m:ss"), GIVE_CLOCK),
            ("missing", all(isinstance(code, Real | str) for code in self.missing), 'Give codes, as in [-999, "ND"].'),
        ]:
            if not is_valid and getattr(self, name) is not None:
                raise DataError(f"{name} cannot be {getattr(self, name)!r}.", remedy)


def is_separator(mark: object) -> bool:
    return isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n'


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

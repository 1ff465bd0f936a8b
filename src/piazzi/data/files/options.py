"""The options that settle what a file leaves open."""

from __future__ import annotations

from dataclasses import dataclass

from piazzi.errors import DataError

_SEPARATOR_NAMES = {
    "\\t": "\t",
    "tab": "\t",
    "space": " ",
    "whitespace": " ",
    "comma": ",",
    "semicolon": ";",
}


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read a file. Whatever is None is worked out from the file."""

    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            mark = _SEPARATOR_NAMES.get(str(self.separator).lower(), self.separator)
            if not is_separator(mark):
                raise DataError(
                    f"The separator {self.separator!r} cannot be used.",
                    'Give one ASCII character, "tab" or "space", as in separator=";" (--separator ";").',
                )
            object.__setattr__(self, "separator", mark)
        if self.decimal not in (None, ".", ","):
            raise DataError(f"The decimal mark {self.decimal!r} cannot be used.", f"Give {GIVE_DECIMAL}.")
        if self.header_row is not None and (type(self.header_row) is not int or self.header_row < 0):
            raise DataError(f"The header row {self.header_row!r} cannot be used.", GIVE_HEADER_ROW)
        if self.day_first not in (None, True, False):
            raise DataError(f"day_first cannot be {self.day_first!r}.", "Give True or False.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, TypeError, ValueError):
                raise DataError(f"There is no text encoding {self.encoding!r}.", GIVE_ENCODING) from None


def is_separator(mark: object) -> bool:
    return isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n'


DEFAULTS = ReadOptions()

GIVE_DECIMAL = 'decimal="," (--decimal ,) or decimal="." (--decimal .)'
GIVE_ENCODING = 'Save the file as UTF-8, or name its encoding, as in encoding="gbk" (--encoding gbk).'
GIVE_HEADER_ROW = (
    "Give the line of the column names, counting from 1, as in header_row=3 (--header-row 3), or 0 if there are none."
)

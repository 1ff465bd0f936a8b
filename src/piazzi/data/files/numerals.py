"""Numbers as people write them: decimal commas, grouped thousands, currency, units and odd minus signs."""

import re
from collections.abc import Iterable

import polars as pl

from piazzi.data.files.blocks import CellParser, Cells
from piazzi.data.files.options import GIVE_DECIMAL
from piazzi.data.files.spelling import CURRENCY, QUANTITY, UNIT, Kind, kind_of_cell
from piazzi.data.manners import Manner, column_note

_OTHER = {".": ",", ",": "."}
# For each mark, the numbers in which it must be the decimal mark, and those in which it may group thousands.
_CERTAIN = {
    mark: rf"^[^{mark}]*[{mark}](?:[0-9]{{0,2}}|[0-9]{{4,}}|[0-9]*[eEdD][-+−]?[0-9]+)(?:[^0-9.,eEdD][^.,]*)?$"
    rf"|^[^0-9.,]*(?:0|[0-9]{{4,}})?[{mark}][0-9]+(?:[^0-9.,][^.,]*)?$"
    rf"|[0-9][{other}' ][0-9]{{3}}[{mark}]|[0-9][{other}][0-9]{{2,3}}[{other}][0-9]{{3}}"
    for mark, other in _OTHER.items()
}
_DOUBTFUL = {mark: rf"^[^0-9.,]*[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}(?:[^0-9.,eEdD][^.,]*)?$" for mark in _OTHER}
UNIT_AT_END = rf"[0-9.] ?(%|{UNIT})$"


class NumberParser(CellParser):
    """The convention is the decimal mark."""

    kind = Kind.NUMBER
    _is_grouped = False  # Whether the other mark is known to separate thousands.
    unit: str | None = None
    _currency = ""

    def parse(self, cells: Cells) -> pl.Series:
        text = cells.values
        self.unit = _unit_of(text) if self.unit is None else self.unit
        self.convention = self.options.decimal or self._decimal_mark(cells)
        numbers = parse_numbers(text, self.convention or ".", self.unit or "", re.escape(self._currency or "¤"))
        if not self._currency and numbers.null_count() > text.null_count():
            self._currency = next(iter(text.str.extract(f"({CURRENCY})").drop_nulls()), "")
            return self.parse(cells) if self._currency else numbers
        return numbers

    def accept(self, decimal: str | None) -> None:
        """Take account of plain numbers that were parsed elsewhere, by this decimal mark if they had one."""
        self.unit, self.convention = self.unit or "", self.convention or decimal

    def _decimal_mark(self, cells: Cells) -> str | None:
        """None while the column has only whole numbers."""
        text = cells.values
        present = [mark for mark in _OTHER if text.str.contains(mark, literal=True).any()]
        mark = self.convention or _shown(text, present)
        if mark is None and len(present) == 1:
            is_usual = present == ["."] and self.context.point_is_usual
            mark = self.hint or self.context.decimal or ("." if is_usual else None)
            self._is_grouped = mark not in (None, *present)
        # Among 1.5 and 2.25, a lone 1,234 is as likely to be a slip as a thousand.
        for other in sorted(set(present) - {mark}):
            self._is_grouped |= mark is not None and text.str.contains(r"[0-9][.,][0-9]{2,3}[.,][0-9]").any()
            if not self._is_grouped:
                doubt = "its mark may be a decimal mark or separate thousands"
                self.refuse(cells, text.str.contains(_DOUBTFUL[other]), doubt, GIVE_DECIMAL)
        return mark

    def manner(self) -> str:
        if self.unit or self._currency:
            return f" in {self.unit or self._currency}"
        return f" with a decimal {'comma' if self.convention == ',' else 'point'}" if self.convention else ""

    def notes(self) -> list[str]:
        notes = ["Numbers were read with a decimal comma."] if self.convention == "," else []
        if unit := self.unit or self._currency:
            reading = "as fractions: 5% is 0.05" if unit == "%" else f"without its unit, {unit}"
            notes.append(column_note(f"Column {self.name!r} was read {reading}.", self.name, Manner(unit)))
        return notes


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that a few cells show, unless they show both or neither."""
    numbers = [cell for cell in set(cells) if ("." in cell or "," in cell) and kind_of_cell(cell) is Kind.NUMBER]
    shown = [mark for mark, pattern in _CERTAIN.items() if numbers and any(map(re.compile(pattern).search, numbers))]
    return shown[0] if len(shown) == 1 else None


def _shown(cells: pl.Series, present: list[str]) -> str | None:
    """The decimal mark that most cells show. If only one mark is present, the first cells mostly suffice."""
    if len(present) == 1 and cells.head(100).str.contains(_CERTAIN[present[0]]).any():
        return present[0]
    counts = {mark: cells.str.contains(pattern).sum() for mark, pattern in _CERTAIN.items() if present}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _unit_of(cells: pl.Series) -> str | None:
    """The unit or per cent sign that most of the first cells end with; None if there are no cells."""
    first = cells.drop_nulls().head(200).to_list()
    worded = (cell for cell in first if not re.search("[0-9](?:[eEdD][-+]?[0-9]+)?$", cell))
    ends = (re.search(UNIT_AT_END, cell) for cell in worded if re.fullmatch(f"{QUANTITY}|.*%", cell))
    units = [end[1] for end in ends if end]
    return max(sorted(set(units)), key=units.count) if 2 * len(units) > len(first) else "" if first else None


def parse_numbers(cells: pl.Series, decimal: str, unit: str = "", currency: str = CURRENCY) -> pl.Series:
    """Int64 if every cell is written as a whole number, or else Float64; null where a cell is no number."""
    if unit:
        cells = cells.str.strip_suffix(unit).str.strip_chars_end().set(~cells.str.ends_with(unit), None)
    plain = cells
    if decimal == ",":
        plain = cells.set(cells.str.contains(".", literal=True), None).str.replace(",", ".", literal=True)
    cast = hundredths if unit == "%" else _cast
    numbers = cast(plain)
    if numbers.null_count() > cells.null_count():
        ornate = (numbers.is_null() & cells.is_not_null()).arg_true()
        rest = cast(_without_ornament(cells.gather(ornate), decimal, currency))
        if rest.dtype != numbers.dtype:
            numbers, rest = numbers.cast(pl.Float64), rest.cast(pl.Float64)
        numbers = numbers.scatter(ornate, rest)
    return numbers


def hundredths(cells: pl.Series) -> pl.Series:
    """Plain numbers as per cents. The exponent is shifted, since 1.1 / 100 is rounded twice, and is not 0.011."""
    numbers = (cells + "e-2").cast(pl.Float64, strict=False)
    if numbers.null_count() == cells.null_count():
        return numbers
    parts = cells.str.extract_groups(r"^(.*)[eE]([-+]?[0-9]{1,9})$").struct
    shifted = parts[0] + "e" + (parts[1].cast(pl.Int64) - 2).cast(pl.String)
    return numbers.fill_null(shifted.fill_null(cells).cast(pl.Float64, strict=False))


def _cast(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.head(20).str.contains(".", literal=True).any():
        return numbers
    integers = cells.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == numbers.null_count() else numbers


def _without_ornament(cells: pl.Series, decimal: str, currency: str) -> pl.Series:
    group = "," if decimal == "." else "."
    cell = pl.first()
    if cells.str.contains(r"[^-0-9., ]|.-").any():
        cells = pl.select(
            pl.lit(cells)
            .str.replace_many(["−", "–", "’", "∞"], ["-", "-", "'", "inf"])
            .str.replace(rf"^([-+(]?){currency} ?| ?{currency}$", "${1}")
            .str.replace(r"^\(([^-+]+)\)$|^([^-+]+)-$", "-${1}${2}")
            .str.replace(r"[dD]([-+][0-9]+)$", "e${1}")
        ).to_series()
    groups = rf"[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*[{group}' ][0-9]{{3}})+"
    well_formed = cell.str.contains(rf"^[-+]?(?:{groups}|[0-9]*)(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+|inf)?$")
    bare = cell.str.replace_many([group, "'", " ", decimal], ["", "", "", "."])
    return cells.to_frame().select(pl.when(well_formed).then(bare)).to_series().alias(cells.name)

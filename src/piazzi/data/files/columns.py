"""Judging what a column of text holds, and converting it."""

from __future__ import annotations

import math
import unicodedata

import polars as pl

from piazzi.data.files import dates, numerals
from piazzi.data.files.cells import Customs, Piece, Place, quoted
from piazzi.data.files.numerals import Marks
from piazzi.data.files.options import DEFAULTS, GIVE_DECIMAL, ReadOptions
from piazzi.data.files.spelling import (
    MISSING,
    MISSING_LABELS,
    NUMBER,
    PATTERNS,
    QUANTITY,
    VALUES,
    Kind,
    kind_of_cell,
    whole,
)
from piazzi.errors import DataError

_PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
_MOST_LABELS_COMPARED = 1000
_COLUMN_PATTERNS = {
    kind: whole(f"{pattern}|{QUANTITY}" if kind is Kind.NUMBER else pattern) for kind, pattern in PATTERNS.items()
}
# Readings such as <0.5, 2.5* and 2.5±0.1 cannot be read, but are no labels either.
_QUALIFIED_NUMBER = r"^[<>≤≥~≈]=? ?[-−]?[0-9.,]+$|^[-−]?[0-9.,]+ ?(?:[*?†]+$|±|\+/?-|[×x*] ?10\^|\([0-9]+\)$)"


class ColumnError(DataError):
    """A fault in what a column holds, as far as it has been read."""

    def __init__(self, cause: str, remedy: str = "", column: str = "") -> None:
        super().__init__(cause, remedy)
        self.column = column


class AmbiguityError(ColumnError):
    """A column can be read in two ways, unless rows still to come settle it."""


def interpret_text(series: pl.Series, options: ReadOptions = DEFAULTS) -> pl.Series:
    """Judge a String column as a whole: numbers, dates, times, booleans or true text.

    Raises DataError for a stray word among values, and for values that can be read in two ways.
    """
    return ColumnReader(series.name, options).read(series, Piece(series.to_frame(), Customs()), Place())


class ColumnReader:
    """Converts the pieces of one column, holding later pieces to what earlier ones settled."""

    def __init__(self, name: str, options: ReadOptions, *, labels: bool = False) -> None:
        self.name = name
        self.kind = Kind.TEXT if labels else Kind.EMPTY
        self._options = options
        self._labels = labels
        self._marks = numerals.NO_MARKS
        self._decimal = options.decimal
        self._day_first = options.day_first
        self._unit: str | None = None
        self._has_codes: bool | None = None
        self._alike: tuple[str, str] | None = None

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.kind is Kind.NUMBER and self._decimal == ",":
            notes.append("Numbers were read with a decimal comma.")
        if self.kind is Kind.NUMBER and self._unit:
            reading = "as fractions: 5% is 0.05" if self._unit == "%" else f"without its unit, {self._unit}"
            notes.append(f"Column {quoted(self.name)} was read {reading}.")
        if self.kind is Kind.DATE and self._day_first is not None:
            notes.append(f"Dates were read with the {'day' if self._day_first else 'month'} first.")
        if self._alike:
            pair = " and ".join(map(quoted, self._alike))
            notes.append(f"In column {quoted(self.name)}, {pair} were kept as different labels.")
        return notes

    def read(self, cells: pl.Series, piece: Piece, place: Place) -> pl.Series:
        """Convert this column of a piece, whether it arrived as text or with a type."""
        dtype = cells.dtype
        if dtype == pl.String:
            stored = None if piece.stored is None else piece.stored.get_column(cells.name, default=None)
            values = self._convert(cells, piece.customs, place, stored)
        elif dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            raise DataError(
                f"Column {quoted(self.name)} holds {dtype}, not single values.",
                "Use the other columns, or flatten this one.",
            )
        elif self._labels or dtype in (pl.Categorical, pl.Enum):
            values = _spelled(cells)
        elif dtype.is_numeric() or dtype == pl.Null:
            if cells.count():
                self._accept_numbers(piece.decimal if dtype == pl.Float64 else None, place)
            values = cells.cast(pl.Float64) if dtype in (pl.Decimal, pl.Null) else cells
        else:
            values = cells
        if values.dtype.is_float() and math.isnan(values.sum()):
            values = values.fill_nan(None)
        return values.alias(self.name)

    def _accept_numbers(self, decimal: str | None, place: Place) -> None:
        self._settle(Kind.NUMBER, place)
        self._unit = self._unit or ""
        if decimal:
            self._decimal = self._decimal or decimal
            self._marks |= Marks.POINT if decimal == "." else Marks.COMMA

    def survey(self, cells: pl.Series) -> None:
        """Take evidence about ambiguous spellings from a piece that is not converted yet."""
        if cells.dtype != pl.String:
            return
        cells = _tidy(cells)
        self._marks |= numerals.marks_in(cells.filter(cells.str.contains(_COLUMN_PATTERNS[Kind.NUMBER])))
        if self._day_first is None:
            self._day_first = dates.date_order(cells)

    def _convert(self, cells: pl.Series, customs: Customs, place: Place, stored: pl.Series | None = None) -> pl.Series:
        """Convert a piece. `stored` has the cells that the file holds as numbers, which need no parsing."""
        if self._labels:
            return self._as_labels(cells, cells.unique())
        # Judging costs more than converting, so it waits until the first cells prove a poor guide.
        guess = self.kind if self.kind in VALUES else _kind_of_first(cells)
        if guess in VALUES:
            is_tidy = len(cells) <= 10_000 or all(map(_is_tidy, cells.head(200).drop_nulls()))
            values = self._try(guess, cells, customs, place, stored) if is_tidy else None
            if values is None:
                values = self._try(guess, _tidy(cells), customs, place, stored)
            if values is not None:
                self._settle(guess, place)
                return values
        distinct = cells.unique()
        kind = self.kind if self.kind in VALUES else _judge(cells, distinct)
        if kind is Kind.EMPTY and self.kind is not Kind.TEXT:
            return cells.clear(len(cells)).cast(pl.Float64)
        self._settle(Kind.TEXT if kind is Kind.EMPTY else kind, place)
        if self.kind is Kind.TEXT:
            return self._as_labels(cells, distinct)
        tidy = _tidy(cells)
        values = self._parse(kind, tidy, customs, place, stored)
        strays = (values.is_null() & tidy.is_not_null()).arg_true()
        if len(strays):
            raise self._stray(tidy, strays, place)
        return values

    def _try(
        self, kind: Kind, cells: pl.Series, customs: Customs, place: Place, stored: pl.Series | None
    ) -> pl.Series | None:
        """The values if every cell has one. A failure leaves no trace."""
        before = dict(vars(self))
        try:
            values = self._parse(kind, cells, customs, place, stored)
            if values.null_count() == cells.null_count():
                return values
        except AmbiguityError:
            pass
        vars(self).update(before)
        return None

    def _settle(self, kind: Kind, place: Place) -> None:
        if self.kind not in (Kind.EMPTY, kind):
            raise ColumnError(
                f"Column {quoted(self.name)} holds {self.kind.value} at first, "
                f"but {kind.value} further on, from about {place(0)}.",
                self._labels_remedy("Correct the cells."),
                self.name,
            )
        self.kind = kind

    def _parse(
        self, kind: Kind, cells: pl.Series, customs: Customs, place: Place, stored: pl.Series | None
    ) -> pl.Series:
        if kind is Kind.NUMBER and stored is not None:
            values = self._numbers(cells.set(stored.is_not_null(), None), customs, place)
            values = values.cast(pl.Float64).fill_null(stored)
        elif kind is Kind.NUMBER:
            values = self._numbers(cells, customs, place)
        elif kind is Kind.DATE:
            values = self._dates(cells, customs, place)
        elif kind is Kind.CLOCK:
            values = dates.parse_clocks(cells)
        else:
            lower = cells.str.to_lowercase()
            values = (lower == "true").set(~lower.is_in(["true", "false"]), None)
        return values.alias(self.name)

    def _numbers(self, cells: pl.Series, customs: Customs, place: Place) -> pl.Series:
        if self._unit is None:
            self._unit = _unit_of(cells)
        if self._options.decimal is None:
            self._marks |= numerals.marks_in(cells)
            usual = customs.decimal
            if usual is None and customs.point_is_usual and Marks.COMMA_OR_GROUP not in self._marks:
                usual = "."
            for doubt in numerals.doubtful_marks(self._marks, usual):
                self._refuse_ambiguous(
                    cells,
                    cells.str.contains(numerals.EVIDENCE[doubt]),
                    place,
                    "its mark may be a decimal mark or separate thousands",
                    f"Name the decimal mark: {GIVE_DECIMAL}.",
                )
            self._decimal = self._decimal or numerals.decimal_mark(cells, self._marks, usual)
        return numerals.parse_numbers(cells, self._decimal or ".", self._unit or "")

    def _dates(self, cells: pl.Series, customs: Customs, place: Place) -> pl.Series:
        if (values := dates.parse_if_year_first(cells)) is not None:
            return values
        if self._day_first is None and dates.may_open_with_year(cells):
            self._refuse_ambiguous(
                cells,
                cells.is_not_null(),
                place,
                "either the day or the year may come first",
                "Give day_first=True (--day-first), or write the years in full.",
            )
        if self._day_first is None:
            self._day_first = dates.date_order(cells)
        if self._day_first is None and (either := cells.str.contains(dates.EITHER_ORDER)).any():
            self._day_first = customs.day_first
            if self._day_first is None:
                self._refuse_ambiguous(
                    cells,
                    either & (dates.parse_dates(cells, True) != dates.parse_dates(cells, False)),
                    place,
                    "either the day or the month may come first",
                    "Give day_first=True (--day-first) or day_first=False (--no-day-first).",
                )
        values = dates.parse_dates(cells, self._day_first is not False)
        doubtful = dates.in_doubtful_century(cells, values)
        self._refuse_ambiguous(cells, doubtful, place, "it may lie in either century", "Write the years in full.")
        return values

    def _as_labels(self, cells: pl.Series, distinct: pl.Series) -> pl.Series:
        clean = distinct.str.strip_chars(_PADDING).str.normalize("NFC")
        if self._has_codes is None:
            # Among EU and AS, NA is a place.
            self._has_codes = clean.drop_nulls().len() > 1 and clean.str.contains("^(?:[A-Z]{2})?$").all()
        clean = clean.set(clean.is_in(("",) if self._has_codes else MISSING_LABELS), None)
        self._alike = self._alike or _alike(clean)
        changed = clean.ne_missing(distinct)
        if changed.any():
            cells = cells.replace(distinct.filter(changed), clean.filter(changed))
        return cells.alias(self.name)

    def _refuse_ambiguous(self, cells: pl.Series, doubtful: pl.Series, place: Place, doubt: str, remedy: str) -> None:
        for index in doubtful.arg_true().head(1):
            raise AmbiguityError(
                f"Column {quoted(self.name)} has {quoted(cells[index])} in {place(index)}, "
                f"which is ambiguous: {doubt}.",
                remedy,
                self.name,
            )

    def _stray(self, cells: pl.Series, strays: pl.Series, place: Place) -> ColumnError:
        value = cells[strays[0]]
        holds = self.kind.value
        if self.kind is Kind.NUMBER and self._unit:
            holds += f" in {self._unit}"
        elif self.kind is Kind.NUMBER and kind_of_cell(value) is Kind.NUMBER:
            holds += f" with a decimal {'comma' if self._decimal == ',' else 'point'}"
        elif self.kind is Kind.DATE and self._day_first is not None:
            holds += f" with the {'day' if self._day_first else 'month'} first"
        others = f", and {len(strays) - 1} more that cannot be read" if len(strays) > 1 else ""
        return ColumnError(
            f"Column {quoted(self.name)} holds {holds}, but has {quoted(value)} in {place(strays[0])}{others}.",
            self._labels_remedy("Correct the cell, or empty it if the value is missing."),
            self.name,
        )

    def _labels_remedy(self, first: str) -> str:
        name = self.name if self.name.isidentifier() else f"`{self.name}`"
        return f"{first} If the column holds labels, write C({name}) in the formula."


def _tidy(cells: pl.Series) -> pl.Series:
    """Cells without padding, in ordinary characters, and null where missing."""
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        # NFKC would turn 10² into 102.
        cells = cells.str.replace_all(r"([²³¹⁰-₉①-⒛])", "^${1}").str.normalize("NFKC")
    cells = cells.str.strip_chars(_PADDING)
    return cells.set(cells.str.to_lowercase().is_in(MISSING), None)


def _is_tidy(cell: str) -> bool:
    return cell == cell.strip(_PADDING) and cell.lower() not in MISSING


def _spelled(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("polars")
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


def _alike(labels: pl.Series) -> tuple[str, str] | None:
    """Two labels that differ only in case, width or a final stop. They may be a slip, or genotypes."""
    seen: dict[str, str] = {}
    for label in sorted(labels.head(_MOST_LABELS_COMPARED).drop_nulls()):
        if (other := seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)) != label:
            return other, label
    return None


def _kind_of_first(cells: pl.Series) -> Kind:
    kinds = (kind_of_cell(cell.strip()) for cell in cells.head(20) if cell)
    return next((kind for kind in kinds if kind not in (Kind.EMPTY, Kind.MISSING)), Kind.EMPTY)


def _judge(cells: pl.Series, distinct: pl.Series) -> Kind:
    """A column holds values if they fill half its cells, or are more varied than its words."""
    distinct = _tidy(distinct).drop_nulls()
    if distinct.is_empty():
        return Kind.EMPTY
    if not distinct.str.contains("^[^A-Za-z]|^(?i:true|false|inf)|[ -][0-9]{4}|[$]").any():
        return Kind.TEXT
    counts = {kind: int(distinct.str.contains(pattern).sum()) for kind, pattern in _COLUMN_PATTERNS.items()}
    counts[Kind.NUMBER] += int(distinct.str.contains(_QUALIFIED_NUMBER).sum())
    kind = max(counts, key=counts.__getitem__)
    if not counts[kind] or (kind is Kind.NUMBER and _are_worded_levels(distinct)):
        return Kind.TEXT
    if 2 * counts[kind] > len(distinct):
        return kind
    matches = _tidy(cells).drop_nulls().str.contains(_COLUMN_PATTERNS[kind])
    return kind if 2 * matches.sum() >= len(matches) else Kind.TEXT


def _are_worded_levels(distinct: pl.Series) -> bool:
    """Whether the cells are like "1 week" and "2 weeks": whole numbers, each with one of several words."""
    if distinct.str.contains(whole(NUMBER) + "|^-?[0-9]*[.,][0-9]").any():
        return False
    return distinct.str.extract(numerals.UNIT_AT_END).n_unique() > 1


def _unit_of(cells: pl.Series) -> str | None:
    """The unit or per cent sign that most of the first cells end with."""
    first = cells.drop_nulls().head(200)
    if first.is_empty():
        return None
    with_unit = first.filter(first.cast(pl.Float64, strict=False).is_null())
    if 2 * len(with_unit) > len(first):
        with_unit = with_unit.filter(with_unit.str.contains(rf"^(?:{QUANTITY})$|%$"))
        with_unit = with_unit.filter(~with_unit.str.contains("[0-9][eEdD][-+]?[0-9]+$"))
        units = with_unit.str.extract(numerals.UNIT_AT_END).drop_nulls()
        if 2 * len(units) > len(first):
            return str(units.mode().sort()[0])
    return ""

"""Numbers as people write them: decimal commas, grouped thousands, currency, units and odd minus signs."""

from __future__ import annotations

from enum import Flag, auto

import polars as pl

from piazzi.data.files.spelling import CURRENCY, UNIT


class Marks(Flag):
    """What the points and commas among some numbers show."""

    POINT = auto()
    COMMA = auto()
    GROUPED = auto()
    POINT_OR_GROUP = auto()
    COMMA_OR_GROUP = auto()


def _patterns(mark: str, other: str) -> tuple[str, str]:
    """Patterns for a number whose decimal mark must be `mark`, and one in which it may group thousands."""
    certain = (
        rf"^[^{mark}]*[{mark}](?:[0-9]{{0,2}}|[0-9]{{4,}}|[0-9]*[eEdD][-+−]?[0-9]+)(?:[^0-9.,eEdD][^.,]*)?$"
        rf"|^[^0-9.,]*(?:0|[0-9]{{4,}})?[{mark}][0-9]+(?:[^0-9.,][^.,]*)?$"
        rf"|[0-9][{other}' ][0-9]{{3}}[{mark}]|[0-9][{other}][0-9]{{2,3}}[{other}][0-9]{{3}}"
    )
    return certain, rf"^[^0-9.,]*[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}(?:[^0-9.,eEdD][^.,]*)?$"


(_POINT, _POINT_OR_GROUP), (_COMMA, _COMMA_OR_GROUP) = _patterns(".", ","), _patterns(",", ".")
EVIDENCE = {
    Marks.POINT: _POINT,
    Marks.COMMA: _COMMA,
    Marks.GROUPED: r"[0-9][.,][0-9]{2,3}[.,][0-9]",
    Marks.POINT_OR_GROUP: _POINT_OR_GROUP,
    Marks.COMMA_OR_GROUP: _COMMA_OR_GROUP,
}
NO_MARKS = Marks(0)
UNIT_AT_END = rf"[0-9.] ?(%|{UNIT})$"


def marks_in(cells: pl.Series) -> Marks:
    """The evidence in a column. Searches that cannot change the verdict are left out, for speed."""
    present = [mark for mark in ".," if cells.str.contains(mark, literal=True).any()]
    if not present:
        return NO_MARKS
    if len(present) == 1:
        usual = Marks.POINT if present == ["."] else Marks.COMMA
        if cells.head(100).str.contains(EVIDENCE[usual]).any():
            return usual
    return Marks(sum(marks.value for marks, pattern in EVIDENCE.items() if cells.str.contains(pattern).any()))


def doubtful_marks(marks: Marks, table_decimal: str | None) -> Marks:
    """The spelling, if any, that the evidence leaves open to two readings."""
    if Marks.GROUPED in marks or (Marks.POINT | Marks.COMMA) in marks:
        return NO_MARKS
    # Among 1.5 and 2.25, a lone 1,234 is as likely to be a slip as a thousand.
    if Marks.POINT in marks:
        return marks & Marks.COMMA_OR_GROUP
    if Marks.COMMA in marks:
        return marks & Marks.POINT_OR_GROUP
    if (Marks.POINT_OR_GROUP | Marks.COMMA_OR_GROUP) in marks:
        return Marks.COMMA_OR_GROUP
    return marks if table_decimal is None else NO_MARKS


def decimal_mark(cells: pl.Series, marks: Marks, table_decimal: str | None) -> str | None:
    """The decimal mark of a column that is not doubtful; None while it has only whole numbers."""
    if (Marks.POINT | Marks.COMMA) in marks:
        return "," if cells.str.contains(_COMMA).sum() > cells.str.contains(_POINT).sum() else "."
    if Marks.POINT in marks:
        return "."
    if Marks.COMMA in marks:
        return ","
    return table_decimal if marks else None


def parse_numbers(cells: pl.Series, decimal: str, unit: str = "") -> pl.Series:
    """Int64 if every cell is written as a whole number, or else Float64; null where a cell is no number."""
    if unit:
        cells = cells.str.strip_suffix(unit).str.strip_chars_end().set(~cells.str.ends_with(unit), None)
    plain = cells
    if decimal == ",":
        plain = cells.set(cells.str.contains(".", literal=True), None).str.replace(",", ".", literal=True)
    numbers = _cast(plain)
    if numbers.null_count() > cells.null_count():
        ornate = (numbers.is_null() & cells.is_not_null()).arg_true()
        rest = _cast(_without_ornament(cells.gather(ornate), decimal))
        if rest.dtype != numbers.dtype:
            numbers, rest = numbers.cast(pl.Float64), rest.cast(pl.Float64)
        numbers = numbers.scatter(ornate, rest)
    return numbers / 100 if unit == "%" else numbers


def _cast(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.head(20).str.contains(".", literal=True).any():
        return numbers
    integers = cells.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == numbers.null_count() else numbers


def _without_ornament(cells: pl.Series, decimal: str) -> pl.Series:
    group = "," if decimal == "." else "."
    cell = pl.first()
    if cells.str.contains(r"[^-0-9., ]|.-").any():
        cells = pl.select(
            pl.lit(cells)
            .str.replace_many(["−", "–", "’", "∞"], ["-", "-", "'", "inf"])
            .str.replace(rf"^([-+(]?){CURRENCY} ?| ?{CURRENCY}$", "${1}")
            .str.replace(r"^\(([^-+]+)\)$|^([^-+]+)-$", "-${1}${2}")
            .str.replace(r"[dD]([-+][0-9]+)$", "e${1}")
        ).to_series()
    groups = rf"[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*[{group}' ][0-9]{{3}})+"
    well_formed = cell.str.contains(rf"^[-+]?(?:{groups}|[0-9]*)(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+|inf)?$")
    bare = cell.str.replace_many([group, "'", " ", decimal], ["", "", "", "."])
    return cells.to_frame().select(pl.when(well_formed).then(bare)).to_series().alias(cells.name)

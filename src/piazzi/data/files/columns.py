"""Judging what a column holds, from all its cells, and converting it."""

import copy
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Self, TypeVar, cast

import polars as pl

from piazzi.data.files import spelling
from piazzi.data.files.blocks import CellParser, Cells, ColumnError, Context
from piazzi.data.files.numerals import UNIT_AT_END, NumberParser, decimal_mark, hundredths
from piazzi.data.files.options import ReadOptions
from piazzi.data.files.spelling import MISSING, PADDING, PATTERNS, VALUES, Kind, kind_of_cell, quoted
from piazzi.data.files.times import ClockParser, DateParser
from piazzi.data.labels import GROUPED, label_text
from piazzi.data.manners import Manner, column_note

_NUMBER_LIKE = f"{spelling.NUMBER}|{spelling.QUANTITY}|{spelling.FAILED}"
_LIKE = {kind: f"^(?:{pattern})$" for kind, pattern in (PATTERNS | {Kind.NUMBER: _NUMBER_LIKE}).items()}
_EXCLUDED = r"^[-+−]?[0-9.,]+(?:[eE][-+]?[0-9]+)?\*$"  # As Prism writes a value that is left out.
_NOT_A_WORD = "^[^A-Za-z]|^(?i:true|false|inf)|[ -][0-9]{4}|[$]"
_INITIALS = "^(?:[A-Z]{2})?$"
_POINT_MEANS = {",": "separates", "?": "may separate"}
_FEW_WORDS = 500  # Python judges so many in less time than Polars takes to plan its queries.
P = TypeVar("P", bound=CellParser | None)


class BooleanParser(CellParser):
    kind = Kind.BOOLEAN

    def parse(self, cells: Cells) -> pl.Series:
        return cells.values.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)


_PARSERS = {parser.kind: parser for parser in (NumberParser, DateParser, ClockParser, BooleanParser)}


class ColumnReader:
    """Converts the cells of one column, some at a time. With `labels`, they stay text whatever they hold."""

    def __init__(self, name: str, options: ReadOptions, context: Context | None = None, *, labels: bool = False):
        self.name, self._options, self._context, self.labels = name, options, context or Context(), labels
        self.kind = Kind.TEXT if labels else Kind.EMPTY
        self.parser: CellParser | None = None  # Replaced, never changed, so a copy of the reader is independent.
        self._codes = [str(code).strip() for code in options.missing]
        self._has_codes: bool | None = None
        self._has_excluded = False
        self._label_mark: str | None = None  # As `Manner.decimal`, once a label such as 1.000 has been seen.

    @property
    def notes(self) -> list[str]:
        remarks = [f"In column {quoted(self.name)}, values marked * were taken as excluded."] * self._has_excluded
        if mark := self._label_mark:
            note = f"In the labels of column {quoted(self.name)}, a point {_POINT_MEANS[mark]} thousands."
            remarks.append(column_note(note, self.name, Manner(decimal=mark)))
        return [*(self.parser.notes() if self.parser else ()), *remarks]

    def restarted(self) -> Self:
        """For the column's first cells again, with the conventions that all of them settled."""
        reader = copy.copy(self)
        reader.parser = self.parser and self.parser.restarted()
        return reader

    def read(self, cells: Cells, hint: str | None = None) -> pl.Series:
        """Convert cells that arrived as text or with a type. `hint` is the convention that other cells show."""
        values, dtype = cells.values, cells.values.dtype
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            remedy = "Use the other columns, or flatten this one."
            raise ColumnError(f"Column {quoted(self.name)} holds {dtype}, not single values.", remedy, self.name)
        if dtype == pl.String:
            values = self._as_labels(values) if self.labels else self._convert(cells, hint)
        elif self.labels or dtype in (pl.Categorical, pl.Enum):
            values = self._as_labels(label_text(self._without_codes(values)))
            if not self.labels and values.unique().str.contains(_NOT_A_WORD).any():
                values = values.cast(pl.Categorical)  # As text, its numerals would be read for their values.
        elif dtype == pl.Time:
            values = self._settle(Kind.CLOCK, self._parser_for(Kind.CLOCK), cells).finish(values)
        elif dtype.is_numeric() and values.count():
            parser = cast(NumberParser, self._parser_for(Kind.NUMBER))
            self._settle(Kind.NUMBER, parser, cells).accept(cells.decimal if dtype == pl.Float64 else None)
        if values.dtype in (pl.Decimal, pl.Null) or (values.dtype.is_float() and math.isnan(values.sum())):
            values = (values if values.dtype.is_float() else values.cast(pl.Float64)).fill_nan(None)
        return self._without_codes(values).alias(self.name)

    def _convert(self, cells: Cells, hint: str | None) -> pl.Series:
        text = cells.values
        # Judging costs more than converting, so it waits until the first cells prove a poor guide.
        guess = self.kind if self.kind in VALUES else kind_of_first(text)
        are_tidy = (cell == cell.strip(PADDING) and cell.lower() not in MISSING for cell in text.head(200).drop_nulls())
        if guess in VALUES and not self._codes and all(are_tidy):
            with suppress(ColumnError):
                parser, values = self._parse(guess, cells, hint)
                if values.null_count() == text.null_count():
                    return self._settle(guess, parser, cells).finish(values)
        distinct = text if guess in VALUES else text.unique()
        if guess not in VALUES and self._are_plain_words(distinct):
            self._settle(Kind.TEXT, None, cells)
            return text
        tidy = self._tidy(distinct)
        kind = self.kind if self.kind in VALUES else _judge(tidy, lambda: self._tidy(text))
        if kind is Kind.EMPTY and self.kind is not Kind.TEXT:
            return text.clear(len(text)).cast(pl.Float64)
        if kind not in VALUES:
            self._settle(Kind.TEXT, None, cells)
            return self._as_labels(text, distinct)
        tidy = tidy if guess in VALUES else self._tidy(text)
        if tidy.str.ends_with("*").any():
            tidy = tidy.set(tidy.str.contains(_EXCLUDED), None)
            self._has_excluded = True
        parser, values = self._parse(kind, replace(cells, values=tidy), hint)
        if len(strays := (values.is_null() & tidy.is_not_null()).arg_true()):
            others = f", and {len(strays) - 1} more that cannot be read" if len(strays) > 1 else ""
            stray = f"{quoted(tidy[strays[0]])} in {cells.place(strays[0])}{others}"
            remedy = "Correct the cell, or empty it. In a file, missing= (--missing) names codes for missing values."
            remedy += " Start a line with # if it is a remark." * (cells.lines is not None)
            raise self._fault(f"holds {kind.value}{parser.manner()}, but has {stray}", remedy)
        return self._settle(kind, parser, cells).finish(values)

    def _parser_for(self, kind: Kind) -> CellParser:
        known = self.parser if kind is self.kind else None
        return copy.copy(known) or _PARSERS[kind](self.name, self._options, self._context)

    def _parse(self, kind: Kind, cells: Cells, hint: str | None) -> tuple[CellParser, pl.Series]:
        """The values, and the parser as they have left it. The reader stays as it was."""
        parser, text, stored = self._parser_for(kind), cells.values, cells.stored
        parser.hint = hint
        if stored is None or kind_of_first(text.filter(stored.is_not_null())) is not kind:
            return parser, parser.parse(cells)
        values = parser.parse(replace(cells, values=text.set(stored.is_not_null(), None)))
        return parser, pl.select(pl.coalesce(stored, values)).to_series()

    def _settle(self, kind: Kind, parser: P, cells: Cells) -> P:
        if self.kind not in (Kind.EMPTY, kind):
            change = f"holds {self.kind.value} at first, but {kind.value} further on, from about {cells.place(0)}"
            raise self._fault(change, "Correct the cells.")
        self.kind, self.parser = kind, parser
        return parser

    def _fault(self, problem: str, remedy: str) -> ColumnError:
        name = self.name if self.name.isidentifier() else f"`{self.name}`"
        remedy += f" If the column holds labels, write C({name}) in the formula."
        return ColumnError(f"Column {quoted(self.name)} {problem}.", remedy, self.name)

    def _tidy(self, cells: pl.Series) -> pl.Series:
        """Cells without padding or explained flags, in ordinary characters, and null where missing."""
        if (cells.str.len_bytes() != cells.str.len_chars()).any():
            # NFKC would turn 10² into 102.
            cells = cells.str.replace_all(r"([²³¹⁰-₉①-⒛])", "^${1}").str.normalize("NFKC")
        cells = cells.str.strip_chars(PADDING)
        if self._context.flags:
            cells = cells.str.replace(rf"([0-9])[{re.escape(self._context.flags)}]$", "${1}")
        return cells.set(cells.str.to_lowercase().is_in([*MISSING, *map(str.lower, self._codes)]), None)

    def _without_codes(self, values: pl.Series) -> pl.Series:
        codes = [code for code in self._codes if spelling.PLAIN_NUMBER.fullmatch(code)]
        if not codes or not values.dtype.is_numeric():
            return values
        dtype = values.dtype if values.dtype.is_float() else pl.Float64
        is_per_cent = isinstance(self.parser, NumberParser) and self.parser.unit == "%"
        scaled = hundredths(pl.Series(codes)) if is_per_cent else pl.Series(list(map(float, codes)))
        return values.set(values.cast(dtype).is_in(scaled.cast(dtype).implode()), None)

    def _are_plain_words(self, distinct: pl.Series) -> bool:
        """Whether there are cells, and all are labels just as they stand. Only then is anything learnt from them."""
        if self._codes or self._context.flags or not distinct.null_count() < len(distinct) <= _FEW_WORDS:
            return False
        words = [word for word in distinct.to_list() if word is not None]
        if not all(map(_is_plain_word, words)):
            return False
        if self._has_codes is None:
            self._has_codes = len(words) > 1 and all(re.match(_INITIALS, word) for word in words)
        return True

    def _as_labels(self, cells: pl.Series, spellings: pl.Series | None = None) -> pl.Series:
        distinct = (cells if spellings is None else spellings).unique()
        clean = distinct.str.strip_chars(PADDING).str.normalize("NFC")
        if self._has_codes is None:
            # Among EU and AS, NA is a place.
            self._has_codes = clean.drop_nulls().len() > 1 and clean.str.contains(_INITIALS).all()
        clean = clean.set(clean.is_in(["", *self._codes, *([] if self._has_codes else spelling.MISSING_LABELS)]), None)
        if self.labels and self._label_mark is None:
            self._label_mark = self._mark_of(clean)
        changed = clean.ne_missing(distinct)
        return cells.replace(distinct.filter(changed), clean.filter(changed)) if changed.any() else cells

    def _mark_of(self, labels: pl.Series) -> str | None:
        given, context = self._options.decimal, self._context
        if given == "." or (not given and context.point_is_usual) or not labels.str.contains(GROUPED).any():
            return None
        mark = given or decimal_mark(labels.drop_nulls().sort().head(_FEW_WORDS)) or context.decimal or "?"
        return "" if mark == "." else mark


def as_written(values: pl.Series) -> pl.Series:
    """Cells as text, with none taken for missing but the empty ones."""
    text = values.dt.to_string("polars") if values.dtype == pl.Duration else values.cast(pl.String)
    return text.str.strip_chars(PADDING).replace("", None)


def _is_plain_word(cell: str) -> bool:
    is_tidy = cell.isascii() and cell.isprintable() and not cell.endswith(" ")
    return is_tidy and not re.search(_NOT_A_WORD, cell) and kind_of_cell(cell) is Kind.TEXT


def kind_of_first(cells: pl.Series) -> Kind:
    kinds = (kind_of_cell(str(cell).strip()) for cell in cells.head(20).to_list() if cell is not None)
    return next((kind for kind in kinds if kind not in (Kind.EMPTY, Kind.MISSING)), Kind.EMPTY)


def _judge(some: pl.Series, every: Callable[[], pl.Series]) -> Kind:
    """A column holds values if they are more varied than its words, or fill half its cells.

    `some` has each of its spellings at least once.
    """
    some, guess = some.drop_nulls(), kind_of_first(some)
    if some.is_empty() or (guess in VALUES and some.str.contains(f"^(?:{PATTERNS[guess]})$").all()):
        return guess
    distinct = some.unique()
    if not distinct.str.contains(_NOT_A_WORD).any():
        return Kind.TEXT
    counts = {kind: int(distinct.str.contains(pattern).sum()) for kind, pattern in _LIKE.items()}
    kind = max(counts, key=counts.__getitem__)
    # Cells such as "1 week" and "2 weeks" are levels: whole numbers, each with one of several words.
    has_amounts = distinct.str.contains(f"^(?:{spelling.NUMBER})$|^-?[0-9]*[.,][0-9]").any()
    has_levels = not has_amounts and distinct.str.extract(UNIT_AT_END).n_unique() > 1
    if not counts[kind] or (kind is Kind.NUMBER and has_levels):
        return Kind.TEXT
    if 2 * counts[kind] > len(distinct):
        return kind
    matches = every().drop_nulls().str.contains(_LIKE[kind])
    return kind if 2 * matches.sum() >= len(matches) else Kind.TEXT

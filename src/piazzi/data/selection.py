"""The rows that the user leaves out, by `where` and `exclude`."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.cleaning import common_length
from piazzi.data.coding import Coding, is_worded
from piazzi.data.values import is_single, stored_type, typed_values
from piazzi.errors import DataError, FormulaError
from piazzi.formula.comparisons import comparisons_in
from piazzi.formula.equation import bind_data_expression
from piazzi.formula.graph import ONE, Node, apply, column, columns_in, constant, rewrite, substitute, walk
from piazzi.formula.hidden import HIDDEN, original
from piazzi.formula.names import listed
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows

_MASK = HIDDEN + "where"
_COMPARISONS = ("lt", "le", "eq")  # `_condition` writes != with <.
_EXACT = 2**53  # Whole numbers from here on share a float64 with their neighbours.
_LONG_NUMERAL = re.compile(r"(?<![\w.])[0-9]{16,}(?![\w.])")
_MOST_KEPT = 4 * SAMPLE  # Rows that `where` leaves out, for plots.


class Excluded(NamedTuple):
    """What a fit keeps of the rows that were left out by choice."""

    where: str  # As it was given; "an array" for a mask; empty for none.
    exclude: tuple[int, ...]  # Counted from 1.
    total: int
    rows: Rows | None = None  # For plots: those that have every value, or a sample of very many.
    apart: bool = False  # Whether the rows that fail `where` are other data, with no place in this fit's plots.

    def among(self, rows: Rows) -> Excluded:
        """For one curve of a batch, of which these rows were left out."""
        own = sorted(set(self.exclude).intersection(rows.number(np.arange(rows.count)).tolist()))
        total = len(np.unique(rows.numbers)) if rows.count else 0
        return Excluded(self.where, tuple(own), total, _to_draw(rows, self.exclude, self.apart), self.apart)


def _to_draw(rows: Rows, exclude: tuple[int, ...], apart: bool) -> Rows:
    whole = np.logical_and.reduce([np.isfinite(values) for values in rows.arrays])
    sampled = (np.arange(rows.count) % (1 + rows.count // _MOST_KEPT) == 0) & (not apart)
    return rows.take(np.flatnonzero(whole & (sampled | np.isin(rows.number(np.arange(rows.count)), exclude))))


class Selection(NamedTuple):
    where: str
    node: Node
    exclude: tuple[int, ...]
    spent: frozenset[str] = frozenset()  # The columns that only `where` reads.
    reading: Mapping[str, Any] = {}
    integers: frozenset[str] = frozenset()  # The columns that are known to be stored as 64-bit integers.

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_in(self.node)

    @property
    def pinned(self) -> tuple[str, ...]:
        """The columns that `where` holds to one text, and that can therefore explain nothing."""
        tests = () if "|" in self.where else comparisons_in(self.columns)
        return tuple(test.source for test in tests if test.operator == "==")

    @property
    def own_columns(self) -> set[str]:
        """Those that are spent, and are not the twins of labels that the fit has."""
        return {name for name in self.spent if name == original(name)}

    @property
    def parts(self) -> bool:
        """Whether `where` reads a column that the model does not, such as the compound, and so picks one data set."""
        return bool(self.own_columns - {_MASK})

    def with_columns(self, sources: Mapping[str, str]) -> Selection:
        """With these columns in place of the names that stand for them."""
        return self._replace(node=substitute(self.node, {column(a): column(b) for a, b in sources.items()}))

    def for_types(self, stored: Mapping[str, Any]) -> Selection:
        """For columns that are stored so. In float32, 0.2 is a little more than 0.2, and is compared with its like."""
        types = {name: stored_type(stored.get(name)) for name in self.columns}
        singles = {column(name) for name in types if types[name] == "float32"}
        integers = frozenset(name for name in types if types[name].endswith("int64"))

        def rounded(node: Node) -> Node:
            if node.op not in _COMPARISONS or singles.isdisjoint(node.args):
                return node
            return apply(node.op, *(_as_float32(side) for side in node.args))

        return self._replace(node=rewrite([self.node], rounded)[0] if singles else self.node, integers=integers)

    def holds(self, columns: Mapping[str, Floats], coding: Coding) -> np.ndarray:
        """For each row, whether `where` is true of it. A comparison with a missing value is not."""
        count, read = common_length(columns), {name: columns[name] for name in self.columns}
        for name in read:
            if is_worded(levels := coding.levels.get(name, ())):
                read[name] = self._as_numbers(original(name), levels, read[name])
            elif name in self.spent and name in coding.origins:
                remedy = f'Compare it with a date in quotes, as in {original(name)} >= "2024-03-01".'
                raise DataError(f"`where` takes {original(name)!r} for a number, and it holds dates.", remedy)
        if not (read and count):
            return np.ones(count, dtype=bool)
        self._refuse_rounded_ties(read)
        values = evaluate([self.node], Rows(read, count))[0]
        if len(other := values[(values != 0) & (values != 1) & (values == values)]):
            remedy = (
                'Write a comparison, such as "x > 0", and join several with & or |. For row numbers, use `exclude`.'
            )
            raise DataError(f"`where` must be true or false in each row, but {self.where} gives {other[0]:g}.", remedy)
        return values == 1

    def _refuse_rounded_ties(self, read: Mapping[str, Floats]) -> None:
        """Long whole numbers, such as ids, that are equal as float64 may differ. Any others keep their order."""
        numerals = {float(text): text for text in _LONG_NUMERAL.findall(self.where)}
        for node in walk([self.node]) if numerals or len(self.integers) > 1 else ():
            if node.op not in _COMPARISONS or not node.has_data:
                continue
            written = [numerals[abs(a.value)] for a in node.args if a.op == "constant" and abs(a.value) in numerals]
            if not (written or all(a.op == "column" and a.name in self.integers for a in node.args)):
                continue
            left, right = evaluate(list(node.args), Rows(read, common_length(read)))
            if ((left == right) & (np.abs(left) >= _EXACT)).any():
                name, mask = original(columns_in(node)[0]), "give `where` an array of booleans."
                quoted = f'For == or !=, put the id in quotes, as in {name} != "{"".join(written)}". Otherwise, '
                cause = f"`where` compares {name!r} as float64, which cannot tell such long whole numbers apart."
                raise DataError(cause, quoted + mask if written else mask.capitalize())

    def _as_numbers(self, name: str, levels: Collection[Any], codes: Floats) -> Floats:
        """A categorical type may hold numbers as text."""
        if not isinstance(numbers := typed_values(name, list(levels), self.reading), np.ndarray):
            remedy = f'Put text in quotes, as in {name} == "{next(iter(levels))}".'
            raise DataError(f"`where` takes {name!r} for a number, and it holds text.", remedy)
        return np.append(numbers, np.nan)[np.nan_to_num(codes, nan=len(levels)).astype(np.intp)]

    def chosen(self, columns: Mapping[str, Floats], coding: Coding, numbers: Integers | int = 0) -> np.ndarray:
        """For each row, whether it is to be fitted. `numbers` is as for `Rows`."""
        holds = self.holds(columns, coding)
        if self.exclude:
            holds &= ~np.isin(
                1 + (numbers + np.arange(len(holds)) if isinstance(numbers, int) else numbers), self.exclude
            )
        return holds

    def without_spent(self, columns: Mapping[str, Floats]) -> dict[str, Floats]:
        return {name: values for name, values in columns.items() if name not in self.spent}

    def cleared(self, coding: Coding) -> Coding:
        """The coding of the columns that are fitted."""
        seconds = tuple(name for name in coding.seconds if name not in self.spent)
        return coding._replace(seconds=seconds, levels={n: v for n, v in coding.levels.items() if n not in self.spent})

    def check(self, length: int, any_chosen: bool, hint: str = "") -> None:
        """Once the table's length is known."""
        if length and (beyond := [number for number in self.exclude if number > length]):
            cause = f"`exclude` lists row {listed(beyond, str)}, but the data has {length:,} rows."
            raise DataError(cause, "Count the rows of data from 1, without the header.")
        if length and not any_chosen:
            given = [f"`where` ({self.where})"] * bool(self.where) + ["`exclude`"] * bool(self.exclude)
            cause = f"There are no rows to fit: all {length:,} are left out by {' and '.join(given)}."
            raise DataError(cause, hint or "Check the condition, and the units of its numbers.")

    def excluded(self, total: int, rows: Rows | None = None) -> Excluded:
        return Excluded(self.where, self.exclude, total, rows and _to_draw(rows, self.exclude, self.parts), self.parts)


def _as_float32(node: Node) -> Node:
    return constant(float(np.float32(node.value))) if node.op == "constant" and 1e-38 < abs(node.value) < 3e38 else node


def bind_selection(where: Any, exclude: Any, names: tuple[str, ...], arrays: dict[str, Any]) -> Selection | None:
    """`where` is a condition on the columns, or a mask, which is added to `arrays`."""
    numbers = () if exclude is None else _row_numbers(exclude)
    if where is None:
        return Selection("", ONE, numbers) if numbers else None
    if isinstance(where, str):
        return Selection(where.strip(), _condition(where, names), numbers)
    if is_single(where) or isinstance(where, Mapping):
        raise FormulaError(f"where is {where!r:.60}.", 'Give a condition as text, such as "x > 0", or a mask.')
    arrays[_MASK] = where
    return Selection("an array", column(_MASK), numbers)


@lru_cache(maxsize=256)
def _condition(text: str, names: tuple[str, ...]) -> Node:
    try:
        node = bind_data_expression(text, names)
    except FormulaError as error:
        word = error.text[slice(*error.span)] if error.span else ""
        hints = {"and": "Join conditions with &.", "or": "Join conditions with |.", "=": "Compare with ==."}
        after_equals = error.span and error.text[: error.span[0]].rstrip().endswith(("==", "!="))
        error.remedy = hints.get(word) or error.remedy + f' For text, write "{word}".' * bool(after_equals)
        raise
    if not node.has_data:
        raise FormulaError(f"where is {text!r}, which reads no column.", 'Give a condition such as "x > 0".')
    # NaN differs from everything, and would pass.
    return rewrite([node], lambda n: apply("lt", *n.args) + apply("lt", *n.args[::-1]) if n.op == "ne" else n)[0]


def _row_numbers(given: Any) -> tuple[int, ...]:
    remedy = "List row numbers, counted from 1, as in exclude=[4, 7]. For a condition or a mask, use `where`."
    try:
        listing = (
            given.to_list() if hasattr(given, "to_list") else given.tolist() if hasattr(given, "tolist") else given
        )
        listing = [listing] if isinstance(listing, (int, float, str)) else list(listing)
        if any(isinstance(number, (bool, np.bool_)) for number in listing):
            raise TypeError
        numbers = sorted({int(n) if isinstance(n, float) and n.is_integer() else operator.index(n) for n in listing})
    except TypeError:
        raise FormulaError(f"exclude is {given!r:.60}.", remedy) from None
    if numbers and numbers[0] < 1:
        raise FormulaError(f"exclude lists row {numbers[0]}, and the first row is 1.", remedy)
    return tuple(numbers)

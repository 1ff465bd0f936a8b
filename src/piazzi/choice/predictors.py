"""Which columns a discovery draws on, and the problem that holds them all."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from piazzi.data.coding import PLAIN, Roles, learn
from piazzi.data.table_choice import choose_table, other_tables
from piazzi.data.tables import Table, as_table
from piazzi.data.values import is_single
from piazzi.errors import DataError, FormulaError
from piazzi.formula.graph import columns_in
from piazzi.formula.names import find_column, listed
from piazzi.formula.tokens import quote
from piazzi.model.parameters import UNCONSTRAINED, Names
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.loading import load_problem
from piazzi.pipeline.prepare import Request, specify
from piazzi.pipeline.specification import Specification

MOST_PREDICTORS = 20
_FEWEST_ROWS = 3
_AT_ONCE = 24  # Columns in one fetch. A table may have thousands, and the first few may exceed the limit.
_FULLEST = 0.5  # The columns that are not asked for must leave this share of the rows complete.
_GAPPY = "too often empty"


class Predictors:
    """`x` and `y` as the user gave them. `passed_over` says why each other column is no predictor."""

    def __init__(self, data: Any, x: str | Sequence[str] | None, y: Any, request: Request) -> None:
        self.request = request._replace(options={**request.options, **({} if y is None else {"y": y})})
        self.passed_over: dict[str, str] = {}
        given = () if x is None else (str(x),) if is_single(x) else tuple(map(str, x))
        if x is not None and not given:
            raise FormulaError("`x` is empty.", "Name some columns, or leave it out to use them all.")
        self.table = choose_table(as_table(data, request.reading), lambda names: self._needed(names, given, y))
        self._read = _Remembering(self.table)
        names = self.table.names
        given = _split(given, names)
        if y is None and len(given) > 1:
            raise FormulaError("With several predictors, y must be named.", f"Choose from {listed(names)}.")
        plan = self._line(names, given[0] if given else self._any_other(names, y))
        self.y = plan.draft.left.name
        if given or y is None:
            self.names = tuple(dict.fromkeys(find_column(name, names) for name in given)) or plan.draft.columns[1:]
            for name in self.names:
                self._line(names, name)  # Refuses the response.
        else:
            used = plan.replicates.columns if plan.replicates else (self.y,)
            used += columns_in(plan.weights.node) if plan.weights and plan.weights.node.op == "column" else ()
            self.names = self._numeric([name for name in names if name not in used])
        if len(self.names) > MOST_PREDICTORS:
            cause = f"There are more than {MOST_PREDICTORS} columns to compose formulas from, which is the limit."
            raise DataError(cause, "Name those that may matter in `x`.")

    def _any_other(self, names: Names, y: Any) -> str | None:
        if y is None:
            return None
        responses = [find_column(str(name), names) for name in ([y] if is_single(y) else y)]
        return next((name for name in names if name not in responses), None)

    def _line(self, names: Names, x: str | None) -> Specification:
        return specify("line", names, self.request._replace(options={**self.request.options, "x": x}))

    def _needed(self, names: Names, given: Names, y: Any) -> Names:
        if given or y is None:
            return tuple(name for x in _split(given, names) or (None,) for name in self._line(names, x).needed)
        other = self._any_other(names, y)
        return tuple(name for name in self._line(names, other).needed if name != other)

    def _numeric(self, names: Sequence[str]) -> Names:
        if len(names) < 2:
            return tuple(names)
        present: dict[str, np.ndarray] = {}
        for name, known in self._read.presence(names, Roles(reading=self.request.reading)):
            if known is None:
                self.passed_over[name] = "not all numbers"
            elif known.mean() < _FULLEST:
                self.passed_over[name] = _GAPPY
            elif len(present := present | {name: known}) > MOST_PREDICTORS:
                return tuple(present)
        whole: Any = True
        for name in sorted(present, key=lambda name: -present[name].sum()):  # Gaps in different rows add up.
            if np.mean(whole & present[name]) < _FULLEST:
                self.passed_over[name] = _GAPPY
            else:
                whole = whole & present[name]
        if not (found := [name for name in present if name not in self.passed_over]):
            raise DataError(f"No column besides {self.y!r} holds numbers.", "Name a predictor as x, to see why not.")
        return tuple(found)

    def problem(self, names: Names) -> Estimation:
        """With the rows that have a value in all of these columns. Its model only names those that vary."""
        problem = self._loaded(names)
        if problem.rows.count < _FEWEST_ROWS:
            raise DataError(
                f"Too few rows to choose a model: the data has {problem.rows.count}, and {_FEWEST_ROWS} are the least.",
                "Add data, or name a model.",
            )
        level = {x: low for x in names for low, high in [problem.column_range(x)] if low == high}
        if len(level) == len(names):
            cause = f"{names[0]!r} is {level[names[0]]:g} in every row, so there is no curve to find."
            raise DataError(cause, "Choose another column as x.")
        self.passed_over |= dict.fromkeys(level, "the same in every row")
        return self.problem(tuple(x for x in names if x not in level)) if level else problem

    def _loaded(self, names: Names) -> Estimation:
        header, options = self.table.names, dict(self.request.options)
        if len(names) == 1:
            plan = self._line(header, names[0])
        else:
            if is_single(options["y"]):
                del options["y"]
            letter = "c" * (1 + max(map(len, header)))
            text = f"{quote(self.y)} = {'*'.join(map(quote, (letter, *names)))}"
            plan = specify(text, header, self.request._replace(options=options))
        problem = load_problem(self._read, plan, UNCONSTRAINED)
        return replace(problem, other_tables=other_tables(self.table, plan.needed))


def _split(given: Names, names: Names) -> Names:
    """Commas part names, unless a column has them in its own."""
    return tuple(part.strip() for x in given for part in ([x] if x.strip() in names else x.split(",")))


class _Remembering:
    """A table that keeps the columns of numbers that it has surveyed, since each fetch may read a whole file."""

    def __init__(self, table: Table) -> None:
        self.table, self.names, self._kept = table, table.names, dict[str, Any]()

    @property
    def notes(self) -> tuple[str, ...]:
        return self.table.notes

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        unread = [name for name in names if name in labels or name not in self._kept]
        columns = self._kept | (self.table.fetch(unread, labels) if unread else {})
        return {name: columns[name] for name in names}

    def presence(self, names: Sequence[str], roles: Roles) -> Iterator[tuple[str, np.ndarray | None]]:
        """For each column, which rows have a value; None if it does not hold numbers, dates or times."""
        for first in range(0, len(names), _AT_ONCE):
            stored = self._readable(some := names[first : first + _AT_ONCE])
            for name in some:
                known = None
                with suppress(DataError):
                    if name in stored:
                        columns, coding = learn({name: stored[name]}, roles)
                        known = np.isfinite(columns[name])
                        if coding == PLAIN and known.mean() >= _FULLEST:  # Dates change how a clock is read.
                            self._kept[name] = stored[name]
                yield name, known

    def _readable(self, names: Sequence[str]) -> dict[str, Any]:
        """One faulty column fails a whole fetch, and is found by bisection."""
        try:
            return self.table.fetch(names)
        except DataError:
            half = len(names) // 2
            return self._readable(names[:half]) | self._readable(names[half:]) if half else {}

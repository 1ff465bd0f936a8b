"""Which columns a discovery draws on, and the problem that holds them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from piazzi.data.coding import Roles, learn
from piazzi.data.table_choice import choose_table, other_tables
from piazzi.data.tables import FileTable, Table, as_table
from piazzi.data.values import is_single
from piazzi.errors import DataError, FormulaError
from piazzi.formula.graph import columns_in
from piazzi.formula.names import find_column, listed
from piazzi.formula.tokens import quote
from piazzi.model.parameters import UNCONSTRAINED, Names
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.prepare import Request, Specification, load_problem, specify

MOST_PREDICTORS = 20
_FEWEST_ROWS = 3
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
        for name in names:
            try:
                values = _numbers(self.table, name, self.request)
            except DataError:
                self.passed_over[name] = "not all numbers"
                continue
            if (known := np.isfinite(values)).mean() < _FULLEST:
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
        problem = load_problem(self.table, plan, UNCONSTRAINED)
        rivals = other_tables(self.table, plan.needed) if isinstance(self.table, FileTable) else None
        return replace(problem, other_tables=rivals)


def _split(given: Names, names: Names) -> Names:
    """Commas part names, unless a column has them in its own."""
    return tuple(part.strip() for x in given for part in ([x] if x.strip() in names else x.split(",")))


def _numbers(table: Table, name: str, request: Request) -> Any:
    return learn(table.fetch([name]), Roles(reading=request.reading))[0][name]

"""A fit as the pictures see it: its rows, what kind each predictor is, and the response."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from piazzi.errors import FormulaError, PiazziError
from piazzi.formula.comparisons import comparison_of
from piazzi.formula.graph import column, columns_in
from piazzi.formula.inverse import solve_for
from piazzi.formula.lags import lag_of
from piazzi.formula.names import suggest
from piazzi.formula.system import OUTPUT, Convolution, Output, variables_in
from piazzi.inference.diagnostics import influence
from piazzi.inference.prediction import RIGHT_SIDE, response_graph, to_response
from piazzi.inference.refits import gathered
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.parameters import UNBOUNDED
from piazzi.noise.resampling import Influence
from piazzi.pipeline.estimation import Estimation
from piazzi.present.names import left_label
from piazzi.present.plots.canvas import Picture
from piazzi.present.summary import excluded_notes
from piazzi.solve.solution import Solution

_SIGNS = {"==": "=≠", "!=": "≠=", "<": "<≥", "<=": "≤>", ">": ">≤", ">=": "≥<"}  # Where it holds, and where not.


def is_defined_between_rows(problem: Estimation, solution: Solution) -> bool:
    if not problem.evaluator.is_function:
        return True
    rows, at = problem.rows.sample(SAMPLE), solution.working
    numbers = (name for name in problem.model.variables if name not in problem.coding.levels)
    between = rows.with_columns(
        {name: rows[name] + math.pi / 1e3 * (rows[name].mean() - rows[name]) for name in numbers}
    )
    try:
        problem.evaluator.evaluate([at.curve], between, at.values)
    except PiazziError:
        raise
    except Exception:  # It is the user's function.
        return False
    return True


class PlotData:
    def __init__(self, picture: Picture, problem: Estimation, solution: Solution, most: int | None = None) -> None:
        problem = gathered(problem)
        whole = isinstance(problem.rows, Rows) and most is None
        self.rows: Rows = problem.rows if whole else problem.rows.sample(most or SAMPLE)  # type: ignore[assignment]
        if self.rows.count < problem.rows.count:
            picture.remarks.append(f"{self.rows.count:,} of the {problem.rows.count:,} rows are drawn.")
        if problem.excluded and problem.excluded.total:
            picture.remark(excluded_notes(problem)[0])
        self.picture, self.problem, self.solution = picture, problem, solution
        model = problem.model
        self.predictors = model.variables
        self.output = model.system.outputs[0] if model.system else Output("", model.left, model.right)
        self.left_label = "value" if model.is_stacked else left_label(model)
        self.whole: tuple[PlotData, Integers] | None = None  # What this is a part of, and which of its rows.
        # Where the left side can be undone, as log(y) can, the response is drawn in its own units.
        self.response = problem.model.own_response if response_graph(problem, solution) else None

    @property
    def categories(self) -> list[str]:
        return [name for name in self.predictors if self._is_category(name)]

    @property
    def numbers(self) -> list[str]:
        return [name for name in self.predictors if not self._is_category(name)]

    def _is_category(self, name: str) -> bool:
        return name in self.problem.coding.levels or comparison_of(name) is not None

    def excluded(self) -> tuple[Rows, Floats, np.ndarray] | None:
        """The rows of this output that were left out by choice, their responses, and which were named by number."""
        found = self.problem.excluded
        if found is None or found.rows is None or not found.rows.count:
            return None
        rows = found.rows
        if self.whole and OUTPUT in rows.names:
            rows = rows.take(np.flatnonzero(rows[OUTPUT] == self.rows[OUTPUT][0]))
        observed = evaluate([self.problem.model.left], rows)[0] if self.response is None else rows[self.response]
        return rows, observed, np.isin(row_numbers(rows), found.exclude)

    def part(self, index: Integers) -> PlotData:
        """Some of the rows, whose groups keep their numbers."""
        part = copy.copy(self)
        vars(part).pop("left", None)
        part.rows, part.whole = self.rows.take(index), (self, index)
        part.influence = Influence(*(values[index] for values in self.influence))
        return part

    @cached_property
    def outputs(self) -> list[PlotData]:
        """The readings of each output that has any."""
        model, parts = self.problem.model, []
        if model.system is None or not model.is_stacked:
            return [self]
        for k, output in enumerate(model.system.outputs):
            if len(index := np.flatnonzero(self.rows[OUTPUT] == k)):
                parts.append(part := self.part(index))
                own = [other for other in model.system.outputs if other.response == output.response]
                read = columns_in(output.left, *(model.system.linked(each.right) for each in own))
                measured = [name for name in columns_in(output.left) if not lag_of(name)]
                part.predictors = tuple(name for name in self.predictors if name in read or name in self.categories)
                part.output, part.left_label = output, left_label(model, k)
                undone = len(measured) == 1 and solve_for(output.left, column(measured[0]), column(RIGHT_SIDE), True)
                part.response = measured[0] if undone else None
        return parts

    @cached_property
    def course(self) -> str:
        """The column that a differential equation or a convolution runs along, and that its other columns follow."""
        system = self.problem.model.system
        if system is None or system.dynamics:
            return self.problem.model.along if system else ""
        signals = [system.linked(stage.signal) for stage in system.stages if isinstance(stage, Convolution)]
        if not signals:
            return ""
        group = self.groups(self.categories)[0]
        order = np.lexsort([row_numbers(self.rows), group])
        within = np.diff(group[order]) == 0
        names = [leaf.name for leaf in variables_in(*signals) if leaf.name in self.numbers] + self.numbers
        steps = ((name, np.diff(self.rows[name][order])[within]) for name in names)
        return next((name for name, step in steps if (step >= 0).all() and (step > 0).mean() > 0.4), "")

    @cached_property
    def influence(self) -> Influence:
        return influence(replace(self.problem, rows=self.rows), self.solution)

    @cached_property
    def left(self) -> Floats:
        return evaluate([self.problem.model.left], self.rows)[0]

    @cached_property
    def has_curve(self) -> bool:
        """False for a function that responds to a sequence, as a filter does, or looks up its rows' x in a table.

        Its fit is drawn row by row.
        """
        if not is_defined_between_rows(self.problem, self.solution):
            return False
        if not self.problem.evaluator.coupled or self.course:
            return True
        if len(self.numbers) != 1 or self.problem.model.system:
            return False
        group, x, fitted = self.groups(self.categories)[0], self.rows[self.numbers[0]], self.influence.fitted
        along, in_turn = np.lexsort([x, group]), np.argsort(group, kind="stable")
        within = np.diff(group[along]) == 0
        steps, own_steps = (np.abs(np.diff(fitted[order]))[within] for order in (along, in_turn))
        upright = steps[np.diff(x[along])[within] == 0].sum()
        return bool(upright <= 1e-6 * steps.sum() and steps.sum() <= 1.01 * own_steps.sum())

    @property
    def observed(self) -> Floats:
        return self.left if self.response is None else self.rows[self.response]

    @property
    def label(self) -> str:
        return self.left_label if self.response is None else self.response

    def in_units(self, left: Floats, rows: Rows | None = None) -> Floats:
        """Values of the left side, as values of the response."""
        return to_response(self.problem, replace(self.solution, link="identity"), rows or self.rows, left, "response")

    @property
    def residuals(self) -> tuple[Floats, str]:
        """Residuals that should all scatter alike, and what they are called."""
        noise = self.problem.noise
        varied = self.problem.root_weight.has_data or noise.support != UNBOUNDED or noise.options.x_sigma
        if varied and np.isfinite(self.influence.standardised).any():
            return self.influence.standardised, "residual / σ"
        return self.influence.residual, "residual"

    def groups(self, names: list[str]) -> tuple[Integers, list[str]]:
        """Each row's group by these categories, and the groups' labels."""
        if self.whole:
            group, labels = self.whole[0].groups(names)
            return group[self.whole[1]], labels
        group = np.zeros(self.rows.count, dtype=np.int64)
        first = group[:1]
        for name in names:
            codes = np.unique(self.rows[name], return_inverse=True)[1]
            _, first, group = np.unique(group * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
        return group, [", ".join(self.level(name, self.rows[name][row]) for name in names) for row in first]

    def level(self, name: str, code: float) -> str:
        if name not in self.problem.coding.levels and (found := comparison_of(name)):
            return f"{found.source} {_SIGNS[found.operator][not code]} {found.text}"
        return self.problem.coding.label(name, code)

    def typical(self, name: str) -> float:
        """A column's median, or its commonest level."""
        if self._is_category(name):
            values, counts = np.unique(self.rows[name], return_counts=True)
            return float(values[counts.argmax()])
        return float(np.median(self.rows[name]))

    @property
    def weight_columns(self) -> list[str]:
        """Columns that `sigma` or `weights` needs, and that the model knows nothing of."""
        weights, model = self.problem.weights, self.problem.model
        return [name for name in columns_in(weights.node) if name not in model.columns] if weights else []


def row_numbers(rows: Rows) -> Floats:
    return rows.number(np.arange(rows.count)).astype(np.float64)


def chosen_parameters(problem: Estimation, solution: Solution, given: Any, most: int) -> list[str]:
    """The parameters that an option names, or by default all that the data determines."""
    known = [name for name in problem.free if not math.isnan(solution.params[name])]
    if not known:
        raise FormulaError("The fit has no parameter that is both free and determined.", 'Use kind="fit".')
    if given is None:
        return known
    names = list(dict.fromkeys(map(str, given if isinstance(given, (list, tuple)) else [given])))
    for name in names:
        if name not in known:
            reason = "is fixed or undetermined" if name in solution.params else "is not a parameter"
            raise FormulaError(f"{name!r} {reason}.", suggest(name, known, "choices"))
    if not 0 < len(names) <= most:
        raise FormulaError(f"This plot cannot show {len(names)} parameters.", f"Name from 1 to {most}.")
    return names

"""Everything that a solver is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Self, TypeVar

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.data.coding import PLAIN, Coding
from piazzi.data.selection import Excluded
from piazzi.errors import DataError
from piazzi.formula.calculus import jacobian_of, linear_parameters
from piazzi.formula.graph import ONE, Node
from piazzi.formula.model import Model, restated
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import SAMPLE, Rows, Source
from piazzi.kernels.statistics import HIGH, LOW
from piazzi.model.evaluator import TAPE, Evaluator
from piazzi.model.parameters import UNBOUNDED, UNCONSTRAINED, Names, Parameters, Values
from piazzi.records import changed, frozen

MOST_CELLS = 250_000_000  # Of a Jacobian that is stored whole: 2 GB.


@frozen
class Problem:
    """A model, its rows with their weights, and what is known of its parameters. It says nothing of the noise."""

    model: Model
    rows: Source
    parameters: Parameters = UNCONSTRAINED
    weights: Weights | None = None  # `sigma` or `weights`.
    evaluator: Evaluator = TAPE
    seed: int = 0
    coding: Coding = PLAIN
    dropped: int = 0
    excluded: Excluded | None = None  # By `where` and `exclude`.
    record: Rows | None = None  # The rows before any were dropped, for a function that looks across them.
    replicates: Mapping[str, Floats] | None = None  # The table's columns that were stacked into the response.
    notes: tuple[str, ...] = ()  # How the data was read.
    header: Names = ()  # The names of all the table's columns, used or not.
    other_tables: tuple[str, str] | None = None  # The table of a file that was read, and others that would serve.
    own: Names = ()  # While a joint fit is solved whole: the groups' parameters, which may run away without failing it.

    @property
    def root_weight(self) -> Node:
        """What each row's residual is multiplied by."""
        return ONE if self.weights is None else self.weights.root_weight

    @property
    def known_scale(self) -> bool:
        return self.weights is not None and self.weights.option == "sigma"

    @property
    def free(self) -> Names:
        names, fixed = self.model.parameters, self.parameters.fixed
        return names if not fixed or fixed.keys().isdisjoint(names) else tuple(n for n in names if n not in fixed)

    @property
    def is_linear(self) -> bool:
        """Whether the right side is linear in the free parameters, and all on the tape, as the exact solvers need."""
        model, free = self.model, self.free
        return model.kind == "regression" or (linear_parameters(model.curve, free) == free and self.evaluator.compiled)

    @property
    def limits(self) -> Floats:
        """The lower and upper bounds of the free parameters, (2, free)."""
        return np.array([self.parameters.bounds.get(name, UNBOUNDED) for name in self.free]).reshape(-1, 2).T

    @property
    def loaded(self) -> Rows:
        """The rows, for what needs them all in memory. A noise model that does so refuses a stream at the outset."""
        assert isinstance(self.rows, Rows)
        return self.rows

    def with_parameters(self, **changes: Any) -> Self:
        """The same problem with other fields of `Parameters`."""
        return changed(self, parameters=self.parameters._replace(**changes))

    def holding(self, values: Mapping[str, float]) -> Self:
        """The same problem with more parameters fixed."""
        return self.with_parameters(fixed={**self.parameters.fixed, **values})

    def with_sides(self, left: Node, right: Node) -> Self:
        model = restated(self.model, left, right)
        return self if model is self.model else changed(self, model=model)

    def sampled(self, size: int = SAMPLE) -> Self:
        return changed(self, rows=self.rows.sample(size))

    def on_rows(self, chosen: np.ndarray) -> Self:
        """The problem on the rows that a mask or a list of indices picks."""
        index = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return self if len(index) == self.rows.count else changed(self, rows=self.loaded.take(index))

    def replicate_names(self, rows: Rows, index: Integers) -> list[str]:
        """For each of these rows, the column of the table that it was read from. Empty unless there are replicates."""
        if not self.replicates or (response := self.model.own_response) not in rows.names:
            return []
        cells = zip((rows.number(index) - 1).tolist(), rows[response][index].tolist(), strict=True)
        return [" and ".join(name for name, own in self.replicates.items() if own[row] == y) for row, y in cells]

    def named(self, point: Floats) -> Values:
        return dict(zip(self.free, point.tolist(), strict=True))

    def evaluate(self, nodes: Sequence[Node], values: Mapping[str, float] = {}) -> Floats:
        """Graphs in every row, (nodes, rows), at these values of the free parameters."""
        free = self.free
        known = {**{name: values[name] for name in free}, **self.parameters.fixed} if values or not free else {}
        return self.evaluator.evaluate(nodes, self.loaded, known)

    def residuals(self, values: Mapping[str, float]) -> Floats:
        """Weighted."""
        return self.evaluate([weighted_residual(self.model.left, self.model.curve, self.root_weight)], values)[0]

    def jacobian(self, values: Mapping[str, float]) -> Floats:
        """Weighted, (free, rows)."""
        nodes = jacobian_of(self.model.curve, self.free, self.root_weight)
        return self.evaluate(nodes, values) if nodes else np.empty((0, self.rows.count))

    def require_rows(self, unknowns: int) -> None:
        if self.rows.count < unknowns:
            dropped = f" ({self.dropped:,} more had a missing value or no weight)" if self.dropped else ""
            dropped += f" ({self.excluded.total:,} more were excluded by choice)" if self.excluded else ""
            raise DataError(
                f"Too few rows: the data has {self.rows.count:,}{dropped}, and the model has {unknowns:,} unknown "
                "parameters.",
                "Add data, use a simpler model, or hold some parameters with `fixed`.",
            )

    def require_room(self, subject: str) -> None:
        """For a solver that stores the Jacobian."""
        if (cells := self.rows.count * len(self.free)) > MOST_CELLS:
            cause = f"{subject} stores rows × parameters = {cells:,} numbers; the limit is {MOST_CELLS:,}."
            raise DataError(cause, "Fit a sample of the rows, or use fewer terms.")

    def column_range(self, name: str) -> tuple[float, float]:
        field = self.rows.statistics[self.rows.names.index(name)]
        return float(field[LOW]), float(field[HIGH])


P = TypeVar("P", bound=Problem)


@lru_cache(maxsize=256)
def weighted_residual(left: Node, curve: Node, weight: Node) -> Node:
    return weight * (left - curve)

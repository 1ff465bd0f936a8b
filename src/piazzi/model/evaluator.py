"""How a model's graphs are evaluated. The base case is the tape alone; `external` has the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from piazzi.errors import PiazziError
from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows, Source
from piazzi.kernels.supply import Supplier
from piazzi.model.choices import MANY, without_choices
from piazzi.model.groups import Groups
from piazzi.model.parameters import Bounds, Names
from piazzi.model.trials import Trials

_PIECE = 1 << 16  # Values held at a time: they fit the cache, and seldom wake BLAS's threads.


class Supply(NamedTuple):
    """What a compiled descent needs to refill the supplied columns itself."""

    supplier: Supplier
    names: Names  # Of all the columns, and
    table: Integers  # where they are.


class Evaluator:
    """Evaluates graphs that hold the model's curve or its derivatives. This one runs them on the tape, row by row."""

    compiled: ClassVar[bool] = True  # The kernels can evaluate it with no call to Python.
    precision = 0.0  # The least tolerance that a descent can reach.
    coarseness = 1.0  # How many times the square of its own error exceeds that of rounding.
    rank_tolerance = 1e-12  # Singular values below this share of the largest are rounding, with columns of one length.

    @property
    def smooth(self) -> bool:
        """Whether the graph shows every kink that there is."""
        return True

    @property
    def supplies_in_kernel(self) -> bool:
        """Whether it has a `supply`."""
        return False

    @property
    def is_function(self) -> bool:
        """Whether it is one Python function of all the parameters, and so has a `caller`."""
        return False

    @property
    def trials(self) -> Trials | None:
        """What is known of the Python function that it calls, if it calls one."""
        return None

    @property
    def needs_groups(self) -> bool:
        """Whether the groups of a joint fit matter even if they share every parameter."""
        return self.coupled

    @property
    def coupled(self) -> bool:
        """Whether a row's value depends on other rows, as in a convolution."""
        return False

    def supplied(self, nodes: Sequence[Node], rows: Rows, values: Mapping[str, float], bounds: Bounds) -> Rows:
        """The rows with every column that these graphs read. No value outside `bounds` is tried."""
        return rows

    def supply(self, nodes: tuple[Node, ...], rows: Rows, slots: Names, tolerance: float) -> Supply:
        """As `supplied`, for a descent of this tolerance in this thread."""
        raise NotImplementedError

    def failure(self, rows: Rows, values: Mapping[str, float], subject: str) -> PiazziError | None:
        """Why something that it supplies has no value here, if it can say."""
        return None

    def evaluate(self, nodes: Sequence[Node], rows: Rows, values: Mapping[str, float]) -> Floats:
        """The value of each graph in each row, (nodes, rows)."""
        rows = self.supplied(nodes, rows, values, {})
        if len(values) >= MANY:
            nodes, choices = without_choices(tuple(nodes))
            if choices:
                rows = rows.with_columns({choice.column.name: choice.values(rows, values) for choice in choices})
        return evaluate(nodes, rows, values)

    def pieces(self, rows: Rows, width: int) -> Iterable[Rows]:
        """The rows in stretches that can be evaluated apart, and are short enough to hold `width` values each."""
        return rows.pieces(max(_PIECE // width, 512))

    def negligible_gain(self, count: int) -> float:
        """The share of an objective over so many rows that a stalled descent may leave, and still have arrived."""
        return 1e-8

    def explicit(self, curve: Node) -> Node:
        """A graph that shows how the parameters act in this one, if it can."""
        return curve

    def linear(self, free: Names) -> Names | None:
        """Those of the parameters in which the model is affine, if it knows better than the graph shows."""
        return None

    def steps(self, rows: Rows, values: Mapping[str, float]) -> float:
        """How many its solver takes for these rows."""
        return 0.0

    def expanded(self, node: Node) -> Node:
        """A graph of a system's own parameters, with each row's copy of them if the fit is joint."""
        return node

    def by_group(self, groups: Groups, own: Names) -> Evaluator:
        """The evaluator of a joint fit, in which each group has a copy of its `own` parameters."""
        return self

    def check_sharing(self) -> None:
        """Raise an error if what the groups of a joint fit have in common has no one meaning."""

    def fallback(
        self, model: Model, rows: Source, record: Rows | None, points: Sequence[Mapping[str, float]]
    ) -> tuple[Model, Evaluator, Source] | None:
        """What to fit instead, if something that this evaluator assumes is false at one of these points."""
        return None


TAPE = Evaluator()

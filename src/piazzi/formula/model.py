"""A model: two graphs, and which of their names are data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from piazzi.errors import FormulaError
from piazzi.formula.graph import ZERO, Node, column, columns_in
from piazzi.formula.hidden import HIDDEN, SUPPLIED
from piazzi.formula.lags import lag_of
from piazzi.formula.singularities import without_singularities
from piazzi.formula.system import OUTPUT, System

MOST_PARAMETERS = 2000


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """left = right, where the left holds data only. Models are cached, and compare by identity."""

    text: str
    left: Node
    right: Node
    parameters: tuple[str, ...]
    # A "regression" model's right side is a linear predictor, which a family passes through its link.
    kind: Literal["equation", "regression", "function"] = "equation"
    name: str = ""  # In the catalogue.
    system: System | None = None  # Unless it is one explicit, real equation.

    def __post_init__(self) -> None:
        check_parameter_count(len(self.parameters))

    @cached_property
    def curve(self) -> Node:
        """The right side as it is evaluated, with limits at its removable singularities."""
        return without_singularities(self.right)

    @cached_property
    def responses(self) -> tuple[str, ...]:
        return tuple(name for name in columns_in(self.left) if name != OUTPUT)

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The columns on the right, and any lags on the left, as in y - lag(y, 1)."""
        earlier = [column(name) for name in self.responses if lag_of(name)] if len(self.responses) > 1 else []
        return tuple(name for name in columns_in(self.right, *earlier) if not name.startswith(SUPPLIED))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The predictors that the user named."""
        return tuple(name for name in self.predictors if not name.startswith(HIDDEN))

    @cached_property
    def along(self) -> str:
        """The predictor that the curve runs along: the time, or the only one. Otherwise empty."""
        if self.system and self.system.dynamics:
            return self.system.dynamics.time
        if self.system and self.system.surface:  # Its fitted values are the residuals, and cannot put them in order.
            return self.system.surface.coordinates[0]
        return self.variables[0] if len(self.variables) == 1 else ""

    @cached_property
    def place(self) -> Node | None:
        """For a surface, whose fitted value is only its residual: a measure of where on it each row's foot lies."""
        if not (self.system and self.system.surface):
            return None
        return sum((foot * 0.618**k for k, foot in enumerate(self.system.surface.at_foot.values())), ZERO)

    @property
    def is_stacked(self) -> bool:
        """Whether each row of the table gives several readings."""
        return self.system is not None and len(self.system.outputs) > 1

    @property
    def own_system(self) -> System | None:
        """The system, if its graphs hold this model's own parameters, and not those that a joint fit copies."""
        return self.system

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.responses + self.predictors))

    @cached_property
    def own_response(self) -> str | None:
        """The column that the left side measures, if there is just one."""
        own = [name for name in self.responses if name not in self.predictors] or list(self.responses)
        return own[0] if len(own) == 1 else None


@dataclass(frozen=True, kw_only=True, eq=False)
class JointModel(Model):
    """It may have more parameters than a plain model, since the fit never lays them out side by side."""

    pooled: Model | None = None  # As it was typed. A saved fit lacks it, and
    by: tuple[str, ...] = ()  # the columns of the groups.

    def __post_init__(self) -> None:
        """The limit was checked before the graph was built."""

    @property
    def own_system(self) -> System | None:
        return None if any(name.endswith("]") for name in self.parameters) else self.system


@lru_cache(maxsize=256)
def restated(model: Model, left: Node, right: Node) -> Model:
    """The model with other sides. It is kept, since plans are cached by the identity of their model."""
    return model if (left, right) == (model.left, model.curve) else replace(model, left=left, right=right)


def check_parameter_count(count: int) -> None:
    if count == 0:
        raise FormulaError(
            "The model has no parameter to fit: every name in it is a column.",
            "Add one, as in y = a*x. If a parameter shares a column's name, list it in `parameters`.",
        )
    if count > MOST_PARAMETERS:
        raise FormulaError(
            f"The model has {count:,} parameters; the limit is {MOST_PARAMETERS:,}.",
            "Use fewer terms, or fit the groups apart with `by`.",
        )

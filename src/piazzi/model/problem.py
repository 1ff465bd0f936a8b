"""Everything that a solver is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from piazzi.data.cleaning import Weights
from piazzi.data.coding import PLAIN, Coding
from piazzi.formula.graph import ONE, Node
from piazzi.formula.model import Model
from piazzi.kernels.rows import Source
from piazzi.model.parameters import Settings

SAMPLE = 4096  # Rows of large data that serve for pilot fits and checks of the residuals.


class Problem(NamedTuple):
    model: Model
    rows: Source
    settings: Settings = Settings()
    weights: Weights | None = None  # `sigma` or `weights`.
    x_sigmas: Mapping[str, Weights] = {}
    coding: Coding = PLAIN
    dropped: int = 0
    notes: tuple[str, ...] = ()  # How the data was read.

    @property
    def root_weight(self) -> Node:
        """What each row's residual is multiplied by."""
        return ONE if self.weights is None else self.weights.root_weight

    @property
    def known_scale(self) -> bool:
        return self.weights is not None and self.weights.option == "sigma"

    @property
    def free(self) -> tuple[str, ...]:
        fixed = self.settings.fixed
        return tuple(name for name in self.model.parameters if name not in fixed) if fixed else self.model.parameters

    def holding(self, values: Mapping[str, float]) -> Problem:
        """The same problem with more parameters fixed."""
        return self._replace(settings=self.settings._replace(fixed={**self.settings.fixed, **values}))

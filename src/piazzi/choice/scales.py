"""The scales on which models can be ranked. Both sides are transformed, so constants keep their meaning and units.

Carroll and Ruppert (1984), JASA 79, 321-328.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.formula.graph import apply, column
from piazzi.formula.model import Model
from piazzi.formula.tokens import quote
from piazzi.pipeline.estimation import Estimation


class Scale(NamedTuple):
    function: str
    power: int  # It evens out a variance in proportion to this power of y.
    price: float

    def weighted(self, problem: Estimation) -> Estimation:
        """The same to first order. Its linear parameters stay linear, so it is far easier to search."""
        weights = column(problem.model.responses[0]) ** -self.power / (3 - self.power) ** 2
        return replace(problem, weights=Weights("weights", weights, "")) if self.power else problem

    def jacobian_term(self, problem: Estimation) -> float:
        """-2·Σ log|slope|, which makes a misfit on this scale one of y itself. Box and Cox (1964)."""
        y = problem.loaded[problem.model.responses[0]]
        return float(self.power * np.log(y).sum() + 2 * len(y) * math.log(3 - self.power)) if self.power else 0.0


AS_GIVEN = Scale("", 0, 0.0)
SCALES = (AS_GIVEN, Scale("sqrt", 1, 14.0), Scale("log", 2, 10.0))


@lru_cache(maxsize=256)
def on_scale(model: Model, scale: Scale) -> Model:
    if not scale.power:
        return model
    f, left = scale.function, quote(model.responses[0])
    text = f"{f}({left}) = {f}({model.text.removeprefix(left + ' = ').removeprefix(f'`{left}` = ')})"
    return replace(model, text=text, left=apply(f, model.left), right=apply(f, model.right))

"""The page draws one real response at a time. This is a fit as seen through one of them."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

import numpy as np

import piazzi as pz


class OneOutput:
    """The members that share a name with those of `Fit` are this output's part of them."""

    def __init__(self, fit: pz.Fit, wanted: str = "") -> None:
        """The output of this name, or else the first."""
        self.whole, self.predictors, self.params = fit, fit.predictors, fit.params
        self.responses, self.name, self.is_one_of_several = fit.responses, "", len(fit.outputs) > 1
        if self.is_one_of_several:
            readings = fit.diagnostics()
            self.names = readings["response"].unique(maintain_order=True).to_list()  # Those that have a reading.
            self.name = wanted if wanted in self.names else self.names[0]
            self.responses, self._own = (self.name,), readings.filter(response=self.name)
            self.rows = self._own["row"].to_numpy() - 1

    @property
    def label(self) -> str:
        """The left side, as it was typed."""
        lefts = [re.split("[=~]", line)[0].strip() for line in re.split("[\n;]", self.whole.model)]
        own = (left for left in lefts if all(name in left for name in self.responses) and "#" not in left)
        return next(own, self.name or lefts[0])

    @cached_property
    def fitted(self) -> np.ndarray:
        return self._own["fitted"].to_numpy() if self.is_one_of_several else self.whole.fitted

    @cached_property
    def residuals(self) -> np.ndarray:
        return self._own["residual"].to_numpy() if self.is_one_of_several else self.whole.residuals

    def predict(self, data: Any) -> np.ndarray:
        return self._part(self.whole.predict(data, scale="columns"))

    def interval(self, data: Any, kind: str) -> list[np.ndarray]:
        return list(map(self._part, self.whole.interval(data, kind, scale="columns")))

    def _part(self, answer: Any) -> np.ndarray:
        if not self.is_one_of_several:
            return answer
        if isinstance(answer, np.ndarray):
            return answer.imag if self.whole.outputs.index(self.name) else answer.real
        return answer[self.name].to_numpy()

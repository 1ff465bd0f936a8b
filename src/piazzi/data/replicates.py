"""Several columns of a table that are readings of one response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from piazzi.data.cleaning import common_length
from piazzi.kernels.compile import Floats, Integers


class Replicates(NamedTuple):
    response: str  # The name that stands for them in the model.
    columns: tuple[str, ...]

    def stacked(self, columns: Mapping[str, Floats]) -> tuple[dict[str, Floats], Integers]:
        """The table once for each replicate, and the index that each row has in it."""
        count, times = common_length(columns), len(self.columns)
        others = {name: np.tile(values, times) for name, values in columns.items() if name not in self.columns}
        response = np.concatenate([columns[name] for name in self.columns])
        return {self.response: response, **others}, np.tile(np.arange(count), times)

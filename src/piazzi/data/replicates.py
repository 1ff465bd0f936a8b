"""Several columns of a table that are readings of one response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from piazzi.data.cleaning import common_length
from piazzi.data.coding import Coding
from piazzi.errors import DataError
from piazzi.formula.lags import Lag
from piazzi.kernels.compile import Floats, Integers


class Replicates(NamedTuple):
    response: str  # The name that stands for them in the model.
    columns: tuple[str, ...]
    lags: tuple[int, ...] = ()  # Those of the response, which each replicate has of its own.
    kept: tuple[str, ...] = ()  # The columns that `where` reads by their own names, for all the readings of a row.

    def require_one_kind(self, coding: Coding) -> None:
        kinds = {
            "dates" if n in coding.origins else "times" if n in coding.seconds else "numbers": n for n in self.columns
        }
        if len(kinds) > 1:
            found = " and ".join(f"{name!r} holds {kind}" for kind, name in kinds.items())
            raise DataError(f"`y` lists the replicates of one thing, but {found}.", "Take only one kind.")

    def stacked(self, columns: Mapping[str, Floats]) -> tuple[dict[str, Floats], Integers]:
        """The table once for each replicate, and the index that each row has in it."""
        count, times = common_length(columns), len(self.columns)
        parts = {self.response: list(self.columns)}
        parts |= {Lag(self.response, k).name: [Lag(name, k).name for name in self.columns] for k in self.lags}
        joined = {name: np.concatenate([columns[part] for part in own]) for name, own in parts.items()}
        taken = {part for own in parts.values() for part in own}.difference(self.kept)
        others = {name: np.tile(values, times) for name, values in columns.items() if name not in taken}
        return joined | others, np.tile(np.arange(count), times)

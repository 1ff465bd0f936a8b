"""`CrossValidation`, the result of `Fit.cross_validate`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from piazzi.console import legible
from piazzi.inference.cross_validation import HeldOut
from piazzi.inference.rounding import significant

if TYPE_CHECKING:
    import polars as pl


class CrossValidation(Mapping[str, float]):
    """The error in rows that were held out. Its figures are both attributes and keys."""

    def __init__(self, held: HeldOut) -> None:
        self._held = held

    @property
    def rmse(self) -> float:
        """The root of the mean weighted squared residual, on the scale of `Fit.rmse`."""
        size = float(np.abs(self._held.weighted).max()) or 1.0
        return size * math.sqrt(np.square(self._held.weighted / size).mean())

    @property
    def mae(self) -> float:
        """The mean absolute weighted residual, which outliers sway less."""
        return float(np.abs(self._held.weighted).mean())

    @property
    def deviance(self) -> float:
        """The deviance of a family; for other fits, the weighted sum of squares."""
        held = self._held
        return float(held.weighted @ held.weighted if held.deviance is None else held.deviance.sum())

    @property
    def folds(self) -> int:
        """How many there were."""
        return int(self._held.fold.max()) + 1

    @property
    def nobs(self) -> int:
        """The rows, each of which was held out once."""
        return len(self._held.row)

    def table(self) -> pl.DataFrame:
        """A row per observation: `row` and `fold`, both from 1, `predicted`, and the unweighted `residual`."""
        import polars as pl

        held = self._held
        columns = {"row": held.row, "fold": held.fold + 1, "predicted": held.predicted, "residual": held.residual}
        return pl.DataFrame({name: values.copy() for name, values in columns.items()})

    def to_dict(self) -> dict[str, float | None]:
        """The figures as strict JSON values: what is not finite is null."""
        return {name: value if math.isfinite(value) else None for name, value in self.items()}

    def __getitem__(self, name: str) -> float:
        if name not in _FIGURES:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(_FIGURES)

    def __len__(self) -> int:
        return len(_FIGURES)

    def __repr__(self) -> str:
        figures = f"RMSE {significant(self.rmse, 4)}   MAE {significant(self.mae, 4)}"
        figures += f"   deviance {significant(self.deviance)}" * (self._held.deviance is not None)
        how = "leaving out each row" if self.folds == self.nobs else f"in {self.folds:,} folds of {self._held.unit}"
        return legible(f"Held-out error, {how}: {figures}")


_FIGURES = ("rmse", "mae", "deviance", "folds", "nobs")

"""Several responses in a row become a row for each reading, so that a fit sees one response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.cleaning import common_length
from piazzi.errors import DataError
from piazzi.formula.system import ORDER, OUTPUT
from piazzi.formula.systems.complex import part_names
from piazzi.kernels.compile import Floats, Integers


class Readings(NamedTuple):
    needs: tuple[frozenset[str], ...]  # For each output, the columns without which a row gives no reading of it.
    along: str  # The predictor that readings are put in order by, if any.

    def stacked(self, columns: Mapping[str, Floats]) -> tuple[dict[str, Floats], Integers]:
        """The table once for each output, and the index that each row has in it.

        A cell that an output does not need is filled from the row before, so that its absence drops nothing.
        """
        count, times = common_length(columns), len(self.needs)
        stacked = {OUTPUT: np.arange(float(times)).repeat(count)}
        for name, values in columns.items():
            filled = _filled(values)
            stacked[name] = np.concatenate([values if name in needs else filled for needs in self.needs])
        index = np.arange(count)
        key = _filled(columns[self.along]) if self.along else index
        rank = np.sort(key).searchsorted(key)
        stacked[ORDER] = stacked[OUTPUT] * count + np.concatenate([rank] * times)
        return stacked, np.concatenate([index] * times)


def _filled(values: Floats) -> Floats:
    if not (missing := np.isnan(values)).any():
        return values
    if missing.all():
        return np.ones(len(values))
    return values[np.maximum.accumulate(np.where(missing, missing.argmin(), np.arange(len(values))))]


def split_complex(raw: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """With each of these columns as its two parts."""
    columns = dict(raw)
    for name in filter(raw.__contains__, names):
        stored = columns.pop(name)
        try:
            values = np.ma.filled(
                np.ma.asarray([np.nan if v is None else v for v in stored] if isinstance(stored, list) else stored),
                np.nan,
            )
            if values.dtype.kind not in "cOUT":
                raise ValueError
            values = np.array([_complex(cell) for cell in values.tolist()]) if values.dtype.kind != "c" else values
        except (TypeError, ValueError):
            remedy = (
                "Write complex(re, im) = ... for two real columns, or take abs(), real() or imag() of the right side."
            )
            raise DataError(f"The model is complex, but {name!r} does not hold complex numbers.", remedy) from None
        missing = np.isnan(values)
        columns.update(
            zip(part_names(name), (np.where(missing, np.nan, part) for part in (values.real, values.imag)), strict=True)
        )
    return columns


def _complex(cell: Any) -> complex:
    if isinstance(cell, str):
        cell = cell.replace(" ", "").replace("i", "j") or None
    return complex(np.nan if cell is None else cell)

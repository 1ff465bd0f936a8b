"""The rows of many curves, as the kernels take them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.rows import Rows


class Curves:
    """Columns that `spans` cuts into curves. A 2-D column has a row for each curve, and is cut likewise."""

    def __init__(self, columns: Mapping[str, Floats], spans: Integers, numbers: Integers | None = None) -> None:
        """`numbers` gives the index that each entry of a 1-D column has for the user, if that is not its own."""
        self.columns, self.spans, self.numbers = dict(columns), np.ascontiguousarray(spans, dtype=np.int64), numbers
        self.lengths: Integers = self.spans[:, 1] - self.spans[:, 0]
        self._kept: dict[int, Rows] = {}

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @property
    def table(self) -> Integers:
        entries = [(a.ctypes.data, a.strides[-1], a.strides[0] * (a.ndim - 1)) for a in self.columns.values()]
        return np.array(entries, dtype=np.int64)

    def select(self, which: Integers) -> Curves:
        return Curves(
            {n: a[which] if a.ndim == 2 else a for n, a in self.columns.items()}, self.spans[which], self.numbers
        )

    def middles(self, name: str) -> Floats:
        """For each curve, a value of the column that lies among the others: the median of three."""
        values, (start, stop) = self.columns[name], self.spans.T
        places = np.clip([start, (start + stop) // 2, stop - 1], 0, values.shape[-1] - 1)
        return np.sort(values[places] if values.ndim == 1 else values[np.arange(len(self)), places], axis=0)[1]

    def kept_rows(self, index: int) -> Rows:
        """The same object each time, so that what an evaluator has worked out for them is found again."""
        if index not in self._kept:
            self._kept[index] = self.rows(index)
        return self._kept[index]

    def rows(self, index: int) -> Rows:
        start, stop = self.spans[index].tolist()
        columns = {name: (a[index] if a.ndim == 2 else a)[start:stop] for name, a in self.columns.items()}
        return Rows(columns, stop - start, start if self.numbers is None else self.numbers[start:stop])


def spans_of(lengths: Integers) -> Integers:
    """The spans of curves that follow each other."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.column_stack([ends - lengths, ends])

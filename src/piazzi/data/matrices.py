"""A matrix from a file of its own."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from piazzi.data.files import read
from piazzi.errors import DataError
from piazzi.kernels.compile import Floats


def read_matrix(path: str) -> Floats:
    """From NumPy's format, or any table that `read` takes. A header, and a first column of labels, are passed over."""
    if path.lower().endswith(".npy"):
        try:
            matrix = np.load(os.path.expanduser(path), allow_pickle=False)
        except (OSError, ValueError, EOFError):
            raise DataError(f"Cannot read an array of numbers from {path!r}.", "Write it with numpy.save.") from None
    else:
        table = read(path)
        if table.height == table.width + 1 and table.row(0) == tuple(range(table.width)):
            table = table[1:]  # The header that pandas gives an array.
        elif table.height == table.width - 1 and _are_labels(table.to_series().to_list()):
            table = table[:, 1:]
        matrix = table.to_numpy()
    if np.ndim(matrix) != 2 or min(matrix.shape) < 2:
        raise DataError(f"{path!r} does not hold a matrix.", "Give a row and a column for each row of the data.")
    return np.asarray(matrix)


def _are_labels(values: list[Any]) -> bool:
    numbered = [list(range(first, first + len(values))) for first in (0, 1)]
    return values in numbered or all(isinstance(value, str) for value in values)

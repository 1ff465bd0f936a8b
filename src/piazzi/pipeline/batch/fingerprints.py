"""Large columns are borrowed from the caller, since a copy would cost as much as the fits. A later change must show."""

from __future__ import annotations

import numpy as np

from piazzi.errors import DataError
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import LARGEST_COPY
from piazzi.kernels.statistics import DIGEST, FIELDS, describe_rows
from piazzi.kernels.threads import in_parallel
from piazzi.pipeline.batch.curves import Curves

_STRETCH = 1 << 16  # Values to a fingerprint, so that one curve is checked without reading the others.


def is_borrowed(values: Floats) -> bool:
    return values.size > LARGEST_COPY


def _look(flat: Floats, start: int) -> tuple[bytes, bool]:
    out, table = np.zeros((1, FIELDS)), np.array([[flat.ctypes.data, flat.strides[0], 0]], dtype=np.int64)
    finite = describe_rows(table, start, min(start + _STRETCH, len(flat)), out)
    return out[0, DIGEST].tobytes(), finite


class Fingerprints:
    def __init__(self, curves: Curves) -> None:
        self.curves, self.all_finite = curves, True
        self.digests: dict[str, tuple[bytes, ...]] = {}
        for name, values in curves.columns.items():
            if is_borrowed(values) and all(values.strides):
                flat = values.reshape(-1)
                looks = in_parallel(_look, [(flat, start) for start in range(0, len(flat), _STRETCH)])
                self.digests[name], finite = zip(*looks, strict=True)
                self.all_finite &= all(finite)
            else:
                self.all_finite &= bool(np.isfinite(values).all())

    def check_unchanged(self, index: int) -> None:
        for name, digests in self.digests.items():
            values = self.curves.columns[name]
            start, stop = (self.curves.spans[index] + index * values.shape[-1] * (values.ndim - 1)).tolist()
            for k in range(start // _STRETCH, (stop - 1) // _STRETCH + 1):
                if _look(values.reshape(-1), k * _STRETCH)[0] != digests[k]:
                    raise DataError(
                        "The data has been changed since it was fitted, and was too large to be copied.",
                        "Fit it again, or pass a copy. The estimates and errors of these fits still hold.",
                    )

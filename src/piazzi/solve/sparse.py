"""The root of the covariance of a joint fit with very many groups, which is nearly all zeros."""

from __future__ import annotations

from typing import Any

from scipy.sparse import csr_array


class SparseRoot(csr_array):
    """Products stay sparse. Anything else that NumPy is asked to do with it fills it in first."""

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.toarray().astype(dtype or self.dtype, copy=False)

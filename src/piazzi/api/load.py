"""`pz.load`."""

from __future__ import annotations

import os
from typing import Any

from piazzi.results.fit import Fit
from piazzi.storage.envelope import unseal
from piazzi.storage.reading import fit_from, reading


def load(path: str | os.PathLike[str]) -> Fit | Any:
    """The `Fit`, or the `Fits`, that `save` wrote. It reports, predicts and gives intervals, but has no rows."""
    saved = unseal(path)
    if "batch" in saved:
        from piazzi.results.fits import Fits
        from piazzi.storage.batches import read_batch

        return Fits(*read_batch(saved, path))
    with reading(path):
        problem, solution = fit_from(saved)
    return Fit(problem, solution, solution.findings)

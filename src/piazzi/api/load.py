"""`pz.load`."""

from __future__ import annotations

import os

from piazzi.results.fit import Fit
from piazzi.storage.reading import read_fit


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that `Fit.save` wrote. It reports, predicts and gives intervals, but has no rows."""
    problem, solution = read_fit(path)
    return Fit(problem, solution, solution.findings)

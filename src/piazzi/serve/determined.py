"""Where the data determines a model. `Fit.predict` refuses all its rows if one of them is open."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import piazzi as pz


def determined_rows(predict: Callable[[np.ndarray], object], runs: list[np.ndarray], splits: bool) -> list[np.ndarray]:
    """The pieces of these runs of rows that can be predicted. A run is cut only if it `splits`.

    A run lies along one curve, which is open in long stretches. So three rows speak for it, and a lone row that is not
    open, such as the one reading of a group, may be passed over.
    """

    def passes(rows: np.ndarray) -> bool:
        try:
            predict(rows)
        except pz.FitError:
            return False
        return True

    def among(runs: list[np.ndarray], inset: int = 1) -> list[np.ndarray]:
        rows, half = np.concatenate(runs), len(runs) // 2
        if passes(np.sort(rows)):
            return runs
        if half:
            return among(runs[:half]) + among(runs[half:])
        probes = (rows[[k]] for k in (inset, len(rows) // 2, -1 - inset))
        if not (splits and len(rows) > 1 and any(map(passes, probes))):
            return []
        return [piece for part in np.array_split(rows, 2) for piece in among([part], 0)]

    return among(runs)

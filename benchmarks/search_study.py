"""Fits with no start, beside fitwise, on the reference problems (set PIAZZI_REFERENCE) or on generated ones."""

import json
import os
import re
import statistics
import time
import warnings
from pathlib import Path

import fitwise
import fresh_problems
import numpy as np

import piazzi as pz


def problems():
    """(model, data) for each problem with one predictor and a plain response, which is what fitwise takes."""
    if not os.environ.get("PIAZZI_REFERENCE"):
        return [fresh_problems.make_problem(family, 0)[:2] for family in range(0, 40, 2)]
    found = []
    for folder in (Path(os.environ["PIAZZI_REFERENCE"], name) for name in ("nist", "problems")):
        for case in json.loads((folder / "cases.json").read_text()):
            table = np.genfromtxt(folder / case["file"], delimiter=",", names=True)
            if case.get("kind", "nonlinear") == "nonlinear" and len(table.dtype.names) == 2:
                found.append((case["model"], {name: table[name].copy() for name in table.dtype.names}))
    return found


def with_fitwise(model, data):
    response, right = (side.strip() for side in model.split("="))
    (predictor,) = set(data) - {response}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return fitwise.fit(re.sub(rf"\b{predictor}\b", "x", right).replace("^", "**"), data[predictor], data[response])


def main():
    ours, theirs, as_good = [], [], 0
    for model, data in problems():
        rss = pz.fit(model, data).rss
        started = time.perf_counter()
        pz.fit(model, data)
        middle = time.perf_counter()
        try:
            residuals = with_fitwise(model, data).residuals
        except Exception:  # It has failed, or cannot take the formula: there is no time to compare.
            continue
        ours.append(middle - started)
        theirs.append(time.perf_counter() - middle)
        assert rss <= residuals @ residuals * (1 + 1e-6) + 1e-22
        as_good += residuals @ residuals <= rss * (1 + 1e-6) + 1e-22
    ours, count, theirs = statistics.median(ours), len(theirs), statistics.median(theirs)
    print(f"{count} problems; fitwise matches our optimum on {as_good}.")
    print(f"Median: Piazzi {1e3 * ours:.1f} ms, fitwise {1e3 * theirs:.0f} ms, ratio {theirs / ours:.1f}×.")


if __name__ == "__main__":
    main()

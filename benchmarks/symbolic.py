"""Composing a formula at 200 rows, against Operon with a million evaluations. Both use all cores."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np

import piazzi as pz

sys.path.insert(0, str(Path(__file__).parent))
from fresh_laws import laws


def operon(data):
    from pyoperon.sklearn import SymbolicRegressor

    columns = np.column_stack([values / np.abs(values).mean() for name, values in data.items() if name != "y"])
    size = data["y"].std()
    search = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,constant,variable,exp,log,sqrt,square,sin", objectives=["r2", "length"],
        optimizer_iterations=5, max_length=30, max_evaluations=1_000_000, n_threads=os.cpu_count(), random_state=0,
    )  # fmt: skip
    return search.fit(columns, data["y"] / size).predict(columns) * size


def both_fit(data, ours, theirs):
    assert ours[0].rss <= 1.3 * np.sum((data["y"] - theirs) ** 2)  # A simpler formula may give up a little.


def cases():
    for law in laws(every=10):
        ours = partial(pz.discover, law.data, y="y")
        yield f"discover, {law.name}", "Operon", 2, ours, partial(operon, law.data), partial(both_fit, law.data)

"""`piazzi fit` as a whole process, beside a pandas and statsmodels script."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

SCRIPT = """
import json, sys
import pandas as pd
import statsmodels.api as sm
table = pd.read_csv(sys.argv[1])
result = sm.OLS(table["y"], sm.add_constant(table["x"])).fit()
print(result.summary(), file=sys.stderr)
print(json.dumps(list(result.params)))
"""


def process(*arguments, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | settings
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True, env=environment).stdout


def first_fit(path, model):
    with tempfile.TemporaryDirectory() as empty:
        return process("-m", "piazzi", "fit", path, model, NUMBA_CACHE_DIR=empty)


def cases():
    with tempfile.TemporaryDirectory() as folder:
        for count, size, target in ((10, "10", 1), (10**6, "1M", 1.3)):
            path, rng = Path(folder, f"{count}.csv"), np.random.default_rng(0)
            x = rng.uniform(1, 10, count)
            pl.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=count)}).write_csv(path)
            ours = "-m", "piazzi", "fit", path, "y = a + b*x"

            def check(report, theirs, ours=ours):
                assert b"estimate" in report
                np.testing.assert_allclose(
                    list(json.loads(process(*ours, "--json"))["params"].values()), json.loads(theirs)
                )

            def peer(path=path):
                return process("-c", SCRIPT, path)

            yield f"piazzi fit, {size} rows", "a script", target, lambda ours=ours: process(*ours), peer, check
            if count == 10:
                for kind, model in (("linear", "y = a + b*x"), ("nonlinear", "y = a*x^b")):
                    cold = lambda path=path, model=model: first_fit(path, model)  # noqa: E731
                    yield f"The first {kind} fit after installing", "a script", 0.3, cold, peer, check

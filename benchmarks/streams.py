"""Streamed linear fits against Polars only scanning the same columns, and online updates against NumPy's recursion."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import piazzi as pz

ROWS = 10_000_000
COEFFICIENTS = {"Intercept": 1.0, "a": 2.0, "b": -1.0, "c": 0.5, "d": 3.0}
MODEL = "y ~ a + b + c + d"


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(size=rows) for name in "abcd"}
    signal = COEFFICIENTS["Intercept"] + sum(COEFFICIENTS[name] * values for name, values in columns.items())
    return pl.DataFrame(columns | {"y": signal + random.normal(size=rows)})


def scan(query):
    """The least that makes Polars decode every value."""
    return query.sum().collect(engine="streaming")


def check_fit(fit, sums):
    """A least-squares plane passes through the means."""
    means = {name: total / fit.nobs for name, total in sums.row(0, named=True).items()}
    np.testing.assert_allclose(fit.predict(means), means["y"], rtol=1e-10)
    assert all(abs(fit.params[name] - true) < 5 * fit.stderr[name] for name, true in COEFFICIENTS.items())


def online(rows, forget):
    fit = pz.Online(MODEL, forget)
    for row in rows:
        fit.update(row)
    return list(fit.result().params.values())


def textbook(rows, forget):
    estimates, covariance = np.zeros(5), 1e6 * np.eye(5)
    for row in rows:
        x = np.array([1.0, row["a"], row["b"], row["c"], row["d"]])
        direction = covariance @ x
        divisor = forget + x @ direction
        estimates += direction * ((row["y"] - x @ estimates) / divisor)
        covariance = (covariance - np.outer(direction, direction) / divisor) / forget
    return estimates


def cases(rows=ROWS):
    """Yield (label, peer name, target ratio, ours, peer, check). The ratio is the peer's time over ours."""
    with tempfile.TemporaryDirectory() as folder:
        parquet, csv = Path(folder, "rows.parquet"), Path(folder, "rows.csv")
        table(rows).write_parquet(parquet)
        query = pl.scan_parquet(parquet)
        for label, source in (("Parquet file", parquet), ("LazyFrame", query)):
            ours = partial(pz.fit, MODEL, source)
            yield f"streamed line, {label}", "Polars scan", 1 / 1.5, ours, partial(scan, query), check_fit
        query.sink_csv(csv)
        ours, peer = partial(pz.fit, MODEL, csv), partial(scan, pl.scan_csv(csv))
        yield "streamed line, CSV file", "Polars scan", 1 / 1.5, ours, peer, check_fit
    samples = table(50_000).to_dicts()
    ours, peer = partial(online, samples, 0.999), partial(textbook, samples, 0.999)
    yield "online, a row at a time", "NumPy recursion", 1.0, ours, peer, partial(np.testing.assert_allclose, rtol=1e-8)

import numpy as np
import polars as pl
import pytest

from piazzi.data import batching
from piazzi.data.feeds import LocalFeed


@pytest.fixture
def batch_rows(monkeypatch):
    """Set the number of rows in a LazyFrame's batches, which starts at 500."""

    def choose(rows):
        monkeypatch.setattr(batching, "BATCH_ROWS", rows)

    choose(500)
    return choose


@pytest.fixture
def passes(monkeypatch):
    """A list that gains an entry for each pass over a file or LazyFrame."""
    made, fold = [], LocalFeed.fold
    monkeypatch.setattr(LocalFeed, "fold", lambda *args: made.append(1) or fold(*args))
    return made


@pytest.fixture(scope="session")
def logged():
    """A logger's table with gaps, zero weights, and a reference level that first appears near the end."""
    random, n = np.random.default_rng(1), 4000
    x, z = random.uniform(0.5, 5, n), random.normal(size=n)
    site = np.where(np.arange(n) < 3300, random.choice(["north", "south"], n), random.choice(["east", "south"], n))
    frame = pl.DataFrame(
        {
            "t": 1.8e9 + np.arange(n),
            "day": np.datetime64("2024-03-01") + np.arange(n) // 10,
            "x": x,
            "z": z,
            "site": site,
            "k": 3 - np.arange(n) // 1000,
            "w": random.integers(0, 9, n) / 4,
            "y": 30 + 2 * x - z + 3 * (site == "east") * x + random.normal(size=n),
            "decay": 5 * np.exp(-x / 1.7) + 1 + 0.05 * random.normal(size=n),
            "state": np.where(random.random(n) < 1 / (1 + np.exp(2 - x - z)), "on", "off"),
            "events": random.poisson(np.exp(0.2 + 0.3 * x)),
        }
    )
    gaps = {name: pl.when(pl.Series(random.random(n) > 0.02)).then(name) for name in ("x", "y", "site")}
    return frame.with_columns(**gaps)


@pytest.fixture(scope="session")
def assert_same():
    def compare(found, expected, tolerance=1e-10):
        assert list(found.params) == list(expected.params)
        assert (found.nobs, found.dof) == (expected.nobs, expected.dof)
        for member in ("params", "stderr", "rss", "loglik"):
            assert getattr(found, member) == pytest.approx(getattr(expected, member), tolerance, 0, nan_ok=True)
        assert found.r2 == pytest.approx(expected.r2, abs=tolerance)

    return compare

"""Sandwich errors merge across batches, however short."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import piazzi as pz


@pytest.mark.parametrize(
    "options",
    [{"errors": "HC3"}, {"errors": "HAC"}, {"errors": "HAC", "lags": 45}, {"cluster": "firm"}, {"cluster": "number"}],
    ids=str,
)
def test_batches_give_the_errors_of_the_whole(options, batch_rows):
    batch_rows(20)
    rng = np.random.default_rng(0)
    x, number = rng.normal(size=300), rng.integers(40, size=300)
    y = np.where(np.arange(300) // 25 == 3, np.nan, x + np.sin(number) + np.sin(np.arange(300) / 9))
    table = pl.DataFrame({"x": x, "y": y, "number": number, "firm": [f"f{k}" for k in number]})
    streamed, whole = pz.fit("y ~ x", table.lazy(), stream=True, **options), pz.fit("y ~ x", table, **options)
    assert_allclose(streamed.cov, whole.cov, rtol=1e-10)
    assert streamed.findings == whole.findings

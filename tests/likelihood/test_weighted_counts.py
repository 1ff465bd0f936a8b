"""Trials, exposures and frequencies, from the fit to its answers."""

from operator import attrgetter

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit

import piazzi as pz

numbers = attrgetter("value", "stderr", "low", "high")


@pytest.fixture
def trial():
    rng, x = np.random.default_rng(5), np.linspace(0.5, 5, 40)
    n = rng.integers(5, 30, 40)
    k = rng.binomial(n, expit(x - 2.5))
    return {"x": x, "n": n, "k": k, "share": k / n}


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_ratio_of_columns_answers_as_the_ratio_itself_does(trial, family, tmp_path):
    plain = pz.fit("share ~ x", trial, family=family, weights="n")
    ratio = pz.fit("k/n ~ x", trial, family=family, weights="n")
    ratio.save(tmp_path / "fit.json")
    new = {"x": [1.0, 2.5], "n": [10, 25]}
    for fit in (ratio, pz.load(tmp_path / "fit.json")):
        assert fit.predict(trial) == pytest.approx(ratio.fitted)
        for kind in ("confidence", "prediction"):
            assert np.array(fit.interval(new, kind)) == pytest.approx(np.array(plain.interval(new, kind)))
            found, expected = (f.invert(0.4, at={"n": 50}, kind=kind) for f in (fit, plain))
            assert numbers(found) == pytest.approx(numbers(expected))
        with pytest.raises(pz.DataError, match="'n', which the new data lacks"):
            fit.interval({"x": 2.0}, "prediction")


@pytest.mark.parametrize("wide", [False, True])
def test_a_table_of_frequencies_has_the_errors_of_its_rows_written_out(wide):
    rng, x = np.random.default_rng(0), np.repeat([0.0, 1.0, 2.0], 200)
    rows = pl.DataFrame({"x": x, "y": rng.poisson(np.exp(0.4 * x) * (rng.gamma(1, size=600) if wide else 1))})
    table = rows.group_by("x", "y", maintain_order=True).len()
    fit, expected = pz.fit("y ~ x", table, family="poisson", weights="len"), pz.fit("y ~ x", rows, family="poisson")
    assert fit.stderr == pytest.approx(expected.stderr, rel=1e-10)
    assert fit.loglik == pytest.approx(expected.loglik)
    assert [finding.code for finding in fit.findings] == ["overdispersion"] * wide


def test_large_and_streamed_fits_keep_the_digits_of_their_errors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(17_000, 4))
    y = 1.0 * (rng.random(len(x)) < expit(x @ [0.5, -1, 0.3, 0]))
    table = pl.DataFrame(x).with_columns(y=y)
    expected = sm.Logit(y, sm.add_constant(x)).fit(disp=0, tol=1e-13).bse
    for fit in (
        pz.fit("y ~ .", table, family="binomial"),
        pz.fit("y ~ .", table.lazy(), family="binomial", stream=True),
    ):
        assert list(fit.stderr.values()) == pytest.approx(expected, rel=1e-10)

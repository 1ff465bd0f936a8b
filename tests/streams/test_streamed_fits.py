"""Streamed fits against the same fits in memory, and against independent answers."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from support import NIST

import piazzi as pz

pytestmark = pytest.mark.usefixtures("batch_rows")

LINEAR = [
    ("y ~ x + z", {}),
    ("y = a*x + b*sin(z)", {}),
    ("log(y) ~ x*z", {}),
    ("y ~ poly(t, 3) + x", {}),
    ("y ~ x + day", {}),
    ("y ~ x + day", {"origin": "2020-01-01"}),
    ("y ~ x*site + z", {}),
    ("y ~ site + x:site - 1", {}),
    ("y ~ x*C(k) + site", {"weights": "w"}),
    ("y ~ site:state", {}),
    ("y ~ x + offset(z)", {"sigma": "sqrt(x)"}),
    ("y ~ x", {"weights": np.arange(4000.0)}),
    ("y = a + b*x + c*z", {"fixed": {"c": -1}, "bounds": {"b": (0, 9)}}),
    ("y ~ x + z + I(x - z)", {}),
    ("y = mean", {}),
]


@pytest.mark.parametrize(("model", "options"), LINEAR)
def test_a_linear_model_takes_one_pass(logged, passes, assert_same, model, options):
    streamed, expected = pz.fit(model, logged.lazy(), stream=True, **options), pz.fit(model, logged, **options)
    assert_same(streamed, expected)
    assert streamed.findings == expected.findings
    assert len(passes) == 1
    np.testing.assert_allclose(streamed.residuals, expected.residuals, atol=1e-10)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y = a + b*x", {"bounds": {"b": (None, 1)}}),
        ("y ~ x + site", {"fixed": {"site[T.north]": 1}}),
        ("y ~ I(k == 0) + C(k) + x:C(k)", {}),
        ("y ~ x + z", {"ridge": 50.0}),
        ("decay = a*exp(-x/tau) + c", {}),
        ("decay = a*exp(-x/tau) + c", {"start": {"tau": 1}, "weights": "w"}),
        ("state ~ x + z + site", {"family": "binomial"}),
        ("events ~ x", {"family": "poisson"}),
    ],
)
def test_other_models_take_more(logged, assert_same, model, options):
    assert_same(pz.fit(model, logged.lazy(), stream=True, **options), pz.fit(model, logged, **options), 1e-8)


def test_agreement_with_statsmodels(logged):
    streamed = pz.fit("y ~ x*site", logged.lazy(), weights="w", stream=True)
    rows = logged.filter(pl.col("w") > 0).drop_nulls().to_pandas()
    oracle = smf.wls("y ~ x*site", rows, weights=rows["w"]).fit()
    assert streamed.params == pytest.approx(dict(oracle.params), rel=1e-10)
    assert streamed.stderr == pytest.approx(dict(oracle.bse), rel=1e-10)
    assert (streamed.r2, streamed.loglik) == pytest.approx((oracle.rsquared, oracle.llf), rel=1e-10)


@pytest.mark.parametrize("noise", [1.0, 1e-3, 1e-7])
@pytest.mark.parametrize("model", ["y ~ poly(t, 3) + x", "y ~ x*g + t", "y ~ x + near", "y ~ x + step"])
def test_batches_large_enough_for_float64(batch_rows, passes, model, noise):
    batch_rows(20_000)
    random, n = np.random.default_rng(2), 70_000
    x, t, code = random.normal(size=n), np.arange(n) / n, random.integers(0, 3, n) + (np.arange(n) < 45_000)
    data = {"x": x, "t": 1e3 + t, "near": x + 1e-5 * random.normal(size=n), "step": np.arange(n) // 30_000}
    data["y"] = 5 + 2 * x + ("g" in model) * code + ("poly" in model) * t**3 + noise * random.normal(size=n)
    frame = pl.DataFrame(data | {"g": np.array(list("abcd"))[code]})
    streamed, expected = pz.fit(model, frame.lazy(), stream=True), pz.fit(model, frame)
    assert len(passes) == 1
    # A coefficient that is truly 0 has digits only down to the rounding of the response.
    for name, value in expected.params.items():
        assert streamed.params[name] == pytest.approx(value, rel=1e-10, abs=1e-10 * expected.stderr[name])
    assert streamed.stderr == pytest.approx(expected.stderr, rel=1e-10, abs=0)


@pytest.mark.parametrize("rows", [1, 7])
def test_nist_linear_sets_in_chunks(batch_rows, rows):
    batch_rows(rows)
    for case in json.loads((NIST / "cases.json").read_text()):
        if case["kind"] == "linear":
            frame = pl.read_csv(NIST / case["file"], infer_schema=False).cast(pl.Float64)
            exact = {name: float(value) for name, value in case["exact_for_float64"]["params"].items()}
            online = pz.Online(case["model"])
            for chunk in frame.iter_slices(rows):
                online.update(chunk)
            for fit in (pz.fit(case["model"], frame.lazy(), stream=True), online.result()):
                assert fit.params == pytest.approx(exact, rel=1e-13, abs=0), case["name"]
                rss, size = float(case["exact_for_float64"]["rss"]), (frame["y"] ** 2).sum()
                assert fit.rss == pytest.approx(rss, rel=1e-12, abs=1e-28 * size), case["name"]


def test_a_near_perfect_fit_is_refined(passes, assert_same):
    x = np.linspace(0, 1, 2000)
    frame = pl.DataFrame({"x": x, "y": 1 + x + 1e-11 * np.random.default_rng(3).normal(size=2000)})
    assert_same(pz.fit("y ~ x", frame.lazy(), stream=True), pz.fit("y ~ x", frame))
    assert len(passes) > 1


def test_a_level_whose_rows_are_all_dropped_is_forgotten(logged, assert_same):
    frame = logged.with_columns(pl.when(pl.col("site") != "east").then("y"))
    assert_same(pz.fit("y ~ site", frame.lazy(), stream=True), pz.fit("y ~ site", frame))


def test_columns_that_start_empty_or_spell_their_values(logged, assert_same):
    late = pl.int_range(pl.len()) >= 1200
    frame = logged.with_columns(
        pl.when(late).then(pl.col("x", "day").cast(pl.String)).name.keep(),
        site=pl.when(pl.int_range(pl.len()) >= 3500).then(pl.lit("2")).when(late).then("site"),
    )
    model = "y ~ x + day + site"
    assert_same(pz.fit(model, frame.lazy(), stream=True), pz.fit(model, frame))


def test_the_sample_is_bounded_even_and_true(batch_rows):
    batch_rows(3000)
    index = pl.int_range(100_000)
    query = pl.select(x=index, y=pl.when(index % 7 > 0).then(index.sin()), g=(9 - index // 10_000).cast(pl.String))
    rows = pz.fit("y ~ x + C(g)", query.lazy(), stream=True)._problem.rows
    sample = rows.sample(10**6)
    assert sample.count == 4096
    assert (sample.number(np.arange(4096)) == sample["x"] + 1).all()
    assert (sample["g"] == 9 - sample["x"] // 10_000).all()
    assert (np.diff(sample["x"]) > 0).all()
    assert np.abs(np.bincount(sample["g"].astype(int)) - 409.6).max() < 80  # Four standard deviations.

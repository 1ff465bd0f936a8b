import copy
import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import mpmath
import numpy as np
import polars as pl
import pytest

import piazzi as pz

MODELS = [
    ("y ~ x + z", {}),
    ("log(y) = a + b*x + c*x*z", {"sigma": "sqrt(x)"}),
    ("y ~ poly(t, 3) + x", {"weights": "w"}),
    ("y ~ x*site + day", {"origin": "2024-01-01"}),
    ("y ~ x*C(k) - 1", {}),
    ("y ~ x + z + I(x - z)", {}),
]


def in_pieces(frame, seed=0):
    cuts = np.random.default_rng(seed).integers(0, frame.height, 12).tolist()
    return [frame[start:stop] for start, stop in pairwise(sorted([0, 1, 2, 2, 5, *cuts, frame.height]))]


def fed(model, pieces, **options):
    online = pz.Online(model, **options)
    for piece in pieces:
        online.update(piece)
    return online


@pytest.mark.parametrize(("model", "options"), MODELS)
def test_updates_and_merges_equal_one_fit(logged, assert_same, model, options):
    expected, merged = pz.fit(model, logged, **options), pz.Online(model, **options)
    result = fed(model, in_pieces(logged), **options).result()
    assert_same(result, expected)
    np.testing.assert_allclose(result.predict(logged[::97]), expected.predict(logged[::97]), rtol=1e-11)
    for piece in in_pieces(logged, seed=1):
        merged.merge(pickle.loads(pickle.dumps(fed(model, [piece], **options))))
    assert_same(merged.result(), expected)


@pytest.mark.parametrize("model", ["y ~ x*site + day", "y ~ C(k) + clock + moment"])
def test_single_rows_with_levels_dates_and_times(logged, assert_same, model):
    frame = logged[::8].with_columns(clock=pl.duration(milliseconds=pl.col("z") * 1e3), moment=pl.from_epoch("t"))
    expected = pz.fit(model, frame)
    assert_same(fed(model, frame.iter_rows(named=True)).result(), expected)
    assert_same(fed(model, frame.iter_slices(7)).result(), expected)


def test_every_form_of_update(logged, tmp_path, assert_same):
    frame = logged.select("x", "y")
    frame[3000:3500].write_csv(tmp_path / "rows.csv")
    pieces = [
        *frame[:2500].iter_rows(named=True),
        frame[2500:2600].to_dict(as_series=False),
        {name: frame[2600:2610][name].to_numpy() for name in "xy"},
        *frame[2610:2620].to_pandas().itertuples(),
        *(row for _, row in frame[2620:2630].to_pandas().iterrows()),
        frame[2630:3000].to_pandas(),
        tmp_path / "rows.csv",
        frame[3500:].lazy(),
    ]
    online, expected = fed("y ~ x", pieces), pz.fit("y ~ x", frame)
    assert online.count == expected.nobs
    assert_same(online.result(), expected)
    assert online.result().findings[-1] == expected.findings[-1]


@pytest.mark.parametrize(("model", "options"), MODELS[:5])
def test_forgetting_is_row_by_row(logged, model, options):
    frame, forget = logged.drop_nulls().filter(pl.col("w") > 0), 0.998
    frame = frame.with_columns(fade=forget ** np.arange(frame.height - 1, -1, -1))
    weights = {"sigma": "fade/x", "weights": "fade*w"}.get(next(iter(options), ""), "fade")
    expected = pz.fit(model, frame, weights=weights, origin=options.get("origin"))
    halves = [fed(model, in_pieces(half), forget=forget, **options) for half in (frame[:3000], frame[3000:])]
    for result in (fed(model, [frame], forget=forget, **options).result(), halves[0].merge(halves[1]).result()):
        assert result.params == pytest.approx(expected.params, rel=1e-10, abs=0)
        assert (result.rss, result.r2) == pytest.approx((expected.rss, expected.r2), rel=1e-10)
        assert result.dof == pytest.approx(frame["fade"].sum() - len(result.params))


def test_millions_of_rows_that_drift_far_from_the_first():
    """By the end, the remembered rows lie 10⁵ of their widths from the first: 30 digits, for a cubic about that."""
    online, random = pz.Online("y ~ poly(t, 3)", forget=0.95), np.random.default_rng(4)
    for start in range(0, 2_000_000, 1000):
        t = 1.8e9 + np.arange(start, start + 1000)
        y = np.sin(t / 50) + 0.01 * random.normal(size=1000)
        online.update({"t": t, "y": y})
    with mpmath.workdps(120):
        roots = [mpmath.sqrt(0.95) ** age for age in range(999, -1, -1)]
        design = mpmath.matrix([[r * mpmath.mpf(u) ** k for k in range(4)] for r, u in zip(roots, t, strict=True)])
        right = mpmath.matrix([r * v for r, v in zip(roots, y, strict=True)])
        exact = [float(b) for b in (design.T * design) ** -1 * (design.T * right)]
    assert list(online.result().params.values()) == pytest.approx(exact, rel=1e-11, abs=0)


@pytest.mark.parametrize("rest", [0.0, 5.0])
def test_an_input_that_stops_moving_is_reported_and_recovers(rest):
    online, random = pz.Online("y ~ x + u", forget=0.9), np.random.default_rng(5)

    def run(rows, u):
        x = random.normal(size=rows)
        return online.update({"x": x, "u": u, "y": 1 + 2 * x + 3 * u + 1e-9 * random.normal(size=rows)}).result()

    run(100, random.normal(size=100))
    for _ in range(30):
        idle = run(400, np.full(400, rest))
        assert idle.params["x"] == pytest.approx(2, abs=1e-7)
    assert np.isnan(idle.params["u"])
    assert run(50, random.normal(size=50)).params == pytest.approx({"Intercept": 1, "x": 2, "u": 3}, abs=1e-7)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"x": np.inf, "y": 1.0, "s": 1.0}, "'x' is infinite in row 1"),
        ({"x": [1, 0], "y": [1, 1], "s": [1, 1]}, "not finite in row 2.*log"),
        ({"x": 1.0, "y": 1e200, "s": 1.0}, "larger than"),
        ({"x": 1.0, "y": 1.0, "s": -1.0}, "sigma is -1"),
        ({"x": np.ones(2), "y": np.ones(3), "s": np.ones(2)}, "differ in length"),
        ({"x": 1.0, "s": 1.0}, "lack 'y'"),
        ({"x": "high", "y": 1.0, "s": 1.0}, "text"),
        ([1, 2], "named columns"),
    ],
)
def test_a_bad_update_changes_nothing(bad, message):
    online = fed("y ~ log(x)", [{"x": float(i), "y": i % 3, "s": 0.5} for i in range(1, 9)], sigma="s")
    before = copy.deepcopy(online).result()
    with pytest.raises(pz.DataError, match=message):
        online.update(bad)
    assert (online.count, online.result().params) == (8, before.params)


def test_refusals(logged):
    for forget in (0, 1.5, float("nan"), "0.9"):
        with pytest.raises(pz.FormulaError, match="forget is"):
            pz.Online("y ~ x", forget)
    with pytest.raises(pz.FormulaError, match="linear in its parameters"):
        pz.Online("y = a*exp(b*x)").update(logged)
    with pytest.raises(pz.DataError, match="no rows yet"):
        pz.Online("y ~ x").result()
    with pytest.raises(pz.DataError, match="Too few rows"):
        pz.Online("y ~ x").update({"x": 1, "y": 2}).result()
    online = fed("y ~ day", [logged[:100]])
    with pytest.raises(pz.DataError, match="does not keep them"):
        _ = online.result().residuals
    for other, message in [
        (fed("y ~ x", [logged]), "differ in their model"),
        (fed("y ~ day", [logged], forget=0.5), "different rates"),
        (fed("y ~ day", [logged[100:]], origin="2024-01-01"), "same `origin`"),
    ]:
        with pytest.raises(pz.PiazziError, match=message):
            online.merge(other)


def test_threads_may_share_one(logged, assert_same):
    online = pz.Online("y ~ z")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(online.update, logged.select("y", "z").iter_rows(named=True)))
    assert_same(online.result(), pz.fit("y ~ z", logged))


def test_the_example_tracks_its_system(examples):
    errors = runpy.run_path(str(examples / "drifting_arx.py"))["main"]()
    assert errors["forgetting"] < 0.03 < 0.1 < errors["remembering"]

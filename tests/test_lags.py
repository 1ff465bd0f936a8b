"""lag(u, k) by every route, against regressions on columns that pandas has shifted."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import least_squares
from scipy.signal import lfilter
from statsmodels.tsa.ar_model import AutoReg

import piazzi as pz
from piazzi.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::piazzi.ExtrapolationWarning")

ARX = "y = c + a1*lag(y, 1) + a2*lag(y, 2) + b*lag(u, 3)"


def record(count=400, seed=0):
    u, noise = np.random.default_rng(seed).normal(size=(2, count))
    return pd.DataFrame({"u": u, "y": 5 + lfilter([1], [1, -1.2, 0.5], lfilter([0, 0, 0, 2], [1], u) + 0.3 * noise)})


def design(frame, by=None):
    source = frame.groupby(by) if by else frame
    return np.column_stack([np.ones(len(frame)), source["y"].shift(1), source["y"].shift(2), source["u"].shift(3)])


def oracle(frame, by=None):
    return sm.OLS(frame["y"].to_numpy(), design(frame, by), missing="drop").fit()


def gapped(count=400):
    frame = record(count)
    frame.loc[[50, 200], "y"] = frame.loc[[90, count - 1], "u"] = np.nan
    return frame


def grouped():
    frames = [record(count, count).assign(g=label) for label, count in zip("qpr", (90, 120, 60), strict=True)]
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)  # Their rows come by turns.


def assert_same(fit, expected):
    assert list(fit.params.values()) == approx(expected.params, rel=1e-9)
    assert list(fit.stderr.values()) == approx(expected.bse, rel=1e-8)
    assert fit.nobs == expected.nobs


def left_out(fit):
    return [finding.message.split()[0] for finding in fit.findings if finding.code == "rows_dropped"]


@pytest.mark.parametrize(
    "model",
    [
        ARX,
        "y ~ lag(y, 1) + lag(y, 2) + lag(u, 3)",
        "y = c + a1*lag(y, 1) + lag(a2*lag(y, 1) + b*lag(u, 2), 1) + 0*lag(u, 0)",
        "y = c + a1*lag(y, 1) + lag(drive, 2); drive = a2*y + b*lag(u, 1)",
    ],
)
def test_an_arx_model_is_the_autoregression(model):
    frame = record()
    fit = pz.fit(model, frame)
    expected = AutoReg(frame["y"].to_numpy(), 2, exog=frame["u"].shift(3).fillna(0).to_numpy(), hold_back=3).fit()
    assert list(fit.params.values()) == approx(expected.params, rel=1e-10)
    assert_same(fit, oracle(frame))
    assert not fit.findings and fit.diagnostics()["row"][0] == 4
    assert "lag" in fit.report()


def test_lags_see_the_rows_that_are_not_fitted():
    frame = gapped()
    fit = pz.fit(ARX, frame)
    assert_same(fit, oracle(frame))
    assert left_out(fit) == ["7"]
    weights = np.arange(400) % 3
    kept = np.where(weights > 0, frame["y"], np.nan)
    assert_same(pz.fit(ARX, frame, weights=weights), sm.WLS(kept, design(frame), weights, missing="drop").fit())


def test_a_lag_on_the_left_of_a_date_and_in_a_nonlinear_model():
    frame = record()
    change = pz.fit("y - lag(y, 1) = c + a1*lag(y, 1) + a2*lag(y, 2) + b*lag(u, 3)", frame)
    plain = pz.fit(ARX, frame)
    assert change.predict(frame) == approx(plain.predict(frame), nan_ok=True)
    assert change.simulate(frame)["y"].to_numpy() == approx(plain.simulate(frame)["y"].to_numpy())

    gaps = np.arange(400) % 4 + 1
    frame["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(gaps.cumsum(), "D")
    fit, y = pz.fit("y = c + exp(-(t - lag(t, 1))/tau)*(lag(y, 1) - c)", frame), frame["y"].to_numpy()
    best = least_squares(lambda p: p[0] + np.exp(-gaps[1:] / p[1]) * (y[:-1] - p[0]) - y[1:], [5, 9], ftol=1e-15)
    assert list(fit.params.values()) == approx(best.x, rel=1e-5)
    online = pz.Online("y = a*(t - lag(t, 1)) + b*lag(t, 2)")
    for row in frame.to_dict("records"):
        online.update(row)
    assert online.result().params == approx(pz.fit("y = a*(t - lag(t, 1)) + b*lag(t, 2)", frame).params)


def test_lags_stay_within_groups(tmp_path):
    frame = grouped()
    joint = pz.fit(ARX, frame, by="g", shared=["c", "a1", "a2", "b"])
    assert_same(joint, oracle(frame, "g"))
    joint.save(tmp_path / "fit.json")
    for fit in (joint, pz.load(tmp_path / "fit.json")):
        assert fit.predict(frame) == approx(design(frame, "g") @ oracle(frame, "g").params, nan_ok=True)
    many, apart = pz.fit_many(ARX, frame, by="g"), pz.fit(ARX, frame, by="g")
    for label, part in frame.groupby("g"):
        assert_same(many.group(label), oracle(part))
        assert apart.params[f"b[{label}]"] == approx(oracle(part).params[-1])
        for data in (frame, frame.drop(columns="y")):
            own = many.group(label).simulate(data.loc[part.index].drop(columns="g"))["y"].to_numpy()
            assert apart.simulate(data)["y"].to_numpy()[part.index] == approx(own)
    assert not (left_out(joint) or left_out(many) or left_out(many[0]))


def test_lags_run_along_each_curve_of_a_grid_and_each_replicate():
    frames = [record(seed=seed).assign(u=record()["u"], g=seed) for seed in range(3)]
    grid = pz.fit_many(ARX, {"u": frames[0]["u"].to_numpy(), "y": np.array([frame["y"] for frame in frames])})
    wide = {"u": frames[0]["u"], **{f"Y{k}": frame["y"] for k, frame in enumerate(frames)}}
    assert_same(grid[2], oracle(frames[2]))
    assert_same(pz.fit_many(ARX, wide, y=["Y0", "Y1", "Y2"])[1], oracle(frames[1]))
    assert_same(stacked := pz.fit(ARX, wide, y=["Y0", "Y1", "Y2"]), oracle(pd.concat(frames, ignore_index=True), "g"))
    assert not left_out(stacked) and not left_out(grid)


def test_streams_carry_the_history_from_batch_to_batch(tmp_path):
    import dask.dataframe as dd

    frame = gapped()
    pieces = [frame[a:b] for a, b in zip([0, 1, 2, 52, 53, 53, 300], [1, 2, 52, 53, 53, 300, 400], strict=True)]
    for k, piece in enumerate(pieces):
        piece.to_parquet(tmp_path / f"{k}.parquet", index=False)
    long = gapped(300_000)
    pl.from_pandas(long).write_csv(tmp_path / "long.csv")
    sources = [
        (frame, tmp_path / "*.parquet"),
        (frame, dd.from_map(pd.DataFrame, pieces)),
        (long, tmp_path / "long.csv"),
    ]
    for whole, source in sources:
        assert_same(fit := pz.fit(ARX, source, stream=True), oracle(whole))
        assert left_out(fit) == ["7"]
        assert fit.residuals == approx(oracle(whole).resid, abs=1e-8)  # A second pass starts with no history.


@pytest.mark.parametrize("sizes", [[1], [2, 1, 1, 7], [5000, 1]])
def test_an_online_fit_carries_the_history_across_updates(sizes):
    frame, online, start = gapped(6000), pz.Online(ARX), 0
    u, y = frame["u"].to_numpy(), frame["y"].to_numpy()
    for turn in range(len(frame)):
        size = sizes[turn % len(sizes)]
        rows = start if size == 1 else slice(start, start + size)
        online.update({"u": u[rows], "y": y[rows]})
        if turn in (1, 40):
            online = pickle.loads(pickle.dumps(online))
        if turn in (0, 70):
            with pytest.raises(pz.DataError, match="'u' is infinite"):
                online.update({"u": np.inf, "y": 1.0})
        if (start := start + size) >= len(frame):
            break
    assert_same(online.result(), oracle(frame))
    assert left_out(online.result()) == ["7"]


def test_merged_online_fits_are_separate_records_and_the_second_goes_on():
    frame = record()
    merged = pz.Online(ARX).update(frame[:100]).merge(pz.Online(ARX).update(frame[100:300])).update(frame[300:])
    assert_same(merged.result(), oracle(frame.assign(g=frame.index >= 100), "g"))
    assert not left_out(merged.result())


def test_predictions_are_one_step_ahead(tmp_path, capsys):
    frame, new = record(), record(30, 1)
    new.loc[29, "y"] = np.nan
    expected = oracle(frame).get_prediction(design(new))
    frame.to_csv(tmp_path / "old.csv", index=False), new.to_csv(tmp_path / "new.csv", index=False)
    assert main(["fit", str(tmp_path / "old.csv"), ARX, "--save", str(tmp_path / "fit.json")]) == 0
    for fit in (pz.fit(ARX, frame), pz.load(tmp_path / "fit.json")):
        assert fit.predict(new) == approx(expected.predicted_mean, nan_ok=True)
        assert np.transpose(fit.interval(new, "prediction")) == approx(expected.conf_int(obs=True), nan_ok=True)
        assert fit.predict({"lag(y, 1)": 1, "lag(y, 2)": 1, "lag(u, 3)": 1})[0] == approx(oracle(frame).params.sum())
    capsys.readouterr()
    assert main(["predict", str(tmp_path / "fit.json"), str(tmp_path / "new.csv")]) == 0
    printed = pl.read_csv(capsys.readouterr().out.encode())
    assert printed.columns == ["y", "u", "prediction"]
    assert printed["prediction"].to_numpy() == approx(expected.predicted_mean, nan_ok=True)
    new[["u"]].to_csv(tmp_path / "input.csv", index=False)
    assert main(["simulate", str(tmp_path / "fit.json"), str(tmp_path / "input.csv")]) == 0
    printed = pl.read_csv(capsys.readouterr().out.encode())
    assert printed.columns == ["u", "y"] and printed["y"].to_list() == approx(fit.simulate(new[["u"]])["y"].to_list())
    assert json.loads((tmp_path / "fit.json").read_text())["data"]["dropped"] == 0


def test_a_simulation_feeds_on_its_own_output(tmp_path):
    pz.fit(ARX, record()).save(tmp_path / "fit.json")
    new = record(5000, 2)
    for fit in (pz.fit(ARX, record()), pz.load(tmp_path / "fit.json")):
        c, a1, a2, b = fit.params.values()
        from_rest = lfilter([1], [1, -a1, -a2], c + lfilter([0, 0, 0, b], [1], new["u"]))
        assert fit.simulate(new[["u"]])["y"].to_numpy() == approx(from_rest)
        assert fit.simulate(new["u"].to_numpy())["y"].to_numpy() == approx(from_rest)
        y = list(new["y"][:3])
        for u in new["u"][:-3]:
            y.append(c + a1 * y[-1] + a2 * y[-2] + b * u)
        assert fit.simulate(new)["y"].to_numpy() == approx(y)


def test_several_responses_feed_each_other():
    u, *noise = np.random.default_rng(3).normal(size=(3, 300))
    p, q = np.zeros((2, 300))
    for t in range(1, 300):
        p[t] = 0.7 * p[t - 1] - 0.3 * q[t - 1] + u[t] + 0.1 * noise[0][t]
        q[t] = 0.5 * np.tanh(p[t - 1]) + 0.1 * noise[1][t]
    model, data = "p = a*lag(p, 1) + b*lag(q, 1) + u; q = c*push; push = tanh(lag(p, 1))", {"p": p, "q": q, "u": u}
    fit = pz.fit(model, data)
    a, b = sm.OLS((p - u)[1:], np.c_[p[:-1], q[:-1]]).fit().params
    (c,) = sm.OLS(q[1:], np.tanh(p[:-1])).fit().params
    assert fit.params == approx({"a": a, "b": b, "c": c}) and fit.nobs == 598 and not left_out(fit)
    many = pz.fit_many(model, {name: np.tile(v, 2) for name, v in data.items()} | {"g": np.repeat([0, 1], 300)}, by="g")
    assert many[1].params == approx(fit.params) and not left_out(many)
    run = fit.simulate(data)
    for t in range(1, 300):
        p[t], q[t] = a * p[t - 1] + b * q[t - 1] + u[t], c * np.tanh(p[t - 1])
    assert run.select("p", "q").to_numpy() == approx(np.c_[p, q])
    assert run["push"].to_numpy()[1:] == approx(np.tanh(p[:-1]))


def test_a_state_and_a_lagged_response_are_simulated_together():
    t = np.linspace(0, 8, 60)
    y = lfilter([1], [1, -0.5], 3 * np.exp(-0.4 * t))
    fit = pz.fit("dA/dt = -k*A; A(0) = 3; y = A + r*lag(y, 1)", {"t": t, "y": y}, bounds={"r": (0, 0.8)})
    assert fit.params == approx({"k": 0.4, "r": 0.5}, rel=1e-6)
    assert fit.simulate({"t": t})["y"].to_numpy() == approx(y, rel=1e-6)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("y = a*lag(u, 1.5)", "whole number"),
        ("y = a*lag(u, -1)", "whole number"),
        ("y = a*lag(u, k)", "whole number"),
        ("y ~ lag(u, 1 + 1)", "whole number"),
        ("y = a*lag(u, 1e300)", "whole number"),
        ("y = a*lag(u)", r"lag\(column, rows\)"),
        ("y = a*lag(u, 500)", "reaches back past all 400"),
        ("y = a*u + b*lag(v, 1)", "no column"),
        ("lag(y, 1) = a*u", "only earlier rows"),
        ("dy/du = -k*lag(y, 1)", "'y', which is a state"),
        ("y = z; z = a*lag(z, 1) + u", "its own past"),
        ("y = a*lag(d0, 1); d200 = u;" + ";".join(f"d{k} = d{k + 1}" for k in range(200)), "nested more than"),
        ("y ~ g + lag(g, 1)", "holds text"),
        ("y ~ lag(g, 1)", "needs a number"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_lags_are_refused(model, words):
    with pytest.raises(pz.PiazziError, match=words):
        pz.fit(model, record().assign(g=["a", "b"] * 200))

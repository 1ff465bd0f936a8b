import datetime as dt
import json
import pickle

import numpy as np
import pytest

import piazzi as pz

pytestmark = pytest.mark.filterwarnings("error")

X = np.linspace(0.2, 10, 80)
CURVES = {
    "line": 3 + 2 * X,
    "exponential": 2 * np.exp(0.3 * X),
    "exponential_decay": 5 * np.exp(-X / 2.5),
    "michaelis_menten": 8 * X / (2 + X),
    "dose_response": 2 + 7 / (1 + (3 / X) ** 2.5),
    "gaussian_offset": 2 + 7 * np.exp(-((X - 4) ** 2) / 0.5),
    "damped_sine": 1 + 5 * np.exp(-X / 4) * np.sin(3 * X + 0.6),
}


def noisy(y, share=0.01, seed=0):
    return y + share * np.ptp(y) * np.random.default_rng(seed).normal(size=len(y))


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("share", [0, 0.01])
def test_the_true_model_comes_first(name, share):
    data = {"t": X, "signal": noisy(CURVES[name], share)}
    best = pz.discover(data)[0]
    assert best.name == name
    assert best.params == pz.fit(name, data).params


def test_the_result_is_a_sequence_with_a_table_text_and_json():
    found = pz.discover({"t": X, "signal": noisy(CURVES["exponential_decay"])})
    table = found.table()
    assert (
        table["name"].to_list()
        == [fit.name for fit in found]
        == [fit.name for fit in pickle.loads(pickle.dumps(found))]
    )
    assert table["delta"].is_sorted() and table["weight"].sum() == pytest.approx(1)
    assert sorted([*table["name"], *found.left_out]) == sorted(entry.name for entry in pz.models())
    assert table["same_as"][0].to_list() == ["exponential"]
    assert found[:2] == [found[0], found[1]]
    assert "signal = initial*exp(-t/tau)" in str(found).splitlines()[1]
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["models"][0]["params"] == found[0].params


def test_noise_is_a_constant():
    found = pz.discover({"x": X, "y": np.random.default_rng(1).normal(5, 1, len(X))})
    assert found[0].name == "constant"
    assert any("does not show" in note for note in found.notes)


@pytest.mark.parametrize("level", [0.0, 2.5])
def test_a_response_that_never_changes(level):
    assert pz.discover({"x": X, "y": np.full(len(X), level)})[0].params == {"level": level}


def test_it_says_when_the_data_cannot_choose():
    x = np.linspace(9, 10, 20)
    assert "cannot choose" in pz.discover({"x": x, "y": noisy(4 + np.sqrt(x), 0.05)}).notes[0]
    assert pz.discover({"x": X, "y": noisy(CURVES["damped_sine"])}).notes == ()


def test_it_says_when_nothing_fits():
    found = pz.discover({"x": X, "y": noisy(np.sin(X * X / 4))}, models=["line", "sine"])
    assert any("more than noise" in note for note in found.notes)


def test_poles_and_undetermined_fits_are_left_out():
    found = pz.discover({"x": X, "y": noisy(1 / (X - 5.03))}, models=["line", "rational"])
    assert found.left_out == {"rational": "it has a pole inside the data"}
    found = pz.discover({"x": np.tile([1.0, 2.0], 5), "y": noisy(np.tile([1.0, 2.0], 5))}, models=["line", "cubic"])
    assert "does not determine" in found.left_out["cubic"]


def test_two_poles_between_neighbouring_points_are_seen():
    y = (1 + X) / ((X - 5.021) * (X - 5.022))
    found = pz.discover({"x": X, "y": y}, models=["line", "rational_quadratic"])
    assert "pole" in found.left_out["rational_quadratic"]


def test_scatter_that_grows_does_not_buy_parameters():
    y = 4 / X**2 * np.random.default_rng(2).normal(1, 0.01, len(X))
    found = pz.discover({"x": X, "y": y})
    assert found[0].name == "inverse_square"
    assert any("scatter grows" in note for note in found.notes)


def test_sigma_dates_and_missing_values():
    days = [dt.date(2024, 3, 1) + dt.timedelta(days=k) for k in range(40)]
    y = noisy(3 + 5 * np.exp(-np.arange(40) / 9))
    y[7] = np.nan
    best = pz.discover({"day": days, "y": y, "error": np.full(40, 0.05)}, sigma="error", origin="2024-02-29")[0]
    assert (best.name, best.nobs) == ("exponential_offset", 39)
    assert best.params["amplitude"] == pytest.approx(5 * np.exp(1 / 9), rel=0.03)


@pytest.mark.parametrize("first", [1960, 1_800_000_000, -5000])
def test_a_decay_far_from_zero_is_written_from_its_first_point(first):
    best = pz.discover({"t": first + np.arange(60), "y": noisy(2 + 5 * np.exp(-np.arange(60) / 2))})[0]
    assert best.model == f"y = offset + amplitude*exp(-(t {'-' if first > 0 else '+'} {abs(first)})/tau)"
    assert best.params == pytest.approx({"offset": 2, "amplitude": 5, "tau": 2}, rel=0.05)


def test_counts():
    counts = np.random.default_rng(3).poisson(200 * np.exp(-X / 2))
    found = pz.discover(
        {"x": X, "y": counts}, family="poisson", models=["line", "exponential_decay", "exponential_offset"]
    )
    assert found[0].name == "exponential_decay"


def test_large_data_is_ranked_on_all_of_its_rows():
    x = np.linspace(0.2, 10, 30_000)
    found = pz.discover({"x": x, "y": noisy(8 * x / (2 + x))})
    assert found[0].name == "michaelis_menten"
    assert {fit.nobs for fit in found} == {30_000}


def test_a_file_with_reading_options(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("n;x;y\n" + "".join(f"{k};{k},5;{2 * k + 4}\n" for k in range(9)))
    assert pz.discover(path, x="x", y="y", decimal=",")[0].params == pytest.approx({"intercept": 3, "slope": 2})


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": [1, 2], "y": [1, 2]}, {}, "Too few rows"),
        ({"x": [1, 1, 1], "y": [1, 2, 3]}, {}, "in every row"),
        ({"x": X, "y": X}, {"start": {"a": 1}}, "needs one model"),
        ({"x": X, "y": X}, {"loss": "huber"}, "student"),
        ({"x": X, "y": -X}, {"family": "poisson"}, "row 1"),
        ({"x": X, "y": X}, {"models": ["lien"]}, "Did you mean line"),
        ({"x": -X, "y": X}, {"models": "logarithmic"}, "log needs a positive"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(pz.PiazziError, match=message):
        pz.discover(data, **options)

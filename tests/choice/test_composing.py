"""Discovery beyond the catalogue."""

import datetime as dt
import itertools
import json
import pickle
import re

import numpy as np
import polars as pl
import pytest
from scipy.optimize import curve_fit

import piazzi as pz
from piazzi.choice.candidates import Contest
from piazzi.choice.discovery import Discovery
from piazzi.choice.symbolic.search import FormulaSearch
from piazzi.cli import main
from piazzi.data.tables import FileTable

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(7)
P, Q, R = RNG.uniform(1, 5, (3, 200))
NOISE = RNG.normal(size=200)
COLUMNS = {"p": P, "q": Q, "r": R}


def measured(y, share=0.01, **more):
    return COLUMNS | more | {"y": y + share * y.std() * NOISE}


@pytest.fixture(scope="module")
def found():
    return pz.discover(measured(3 * P / (2.2 + Q)), y="y", effort=0.3)


@pytest.mark.parametrize(
    ("y", "formula"),
    [
        (0.39 * P * Q**4 / R, "a*p*q^4/r"),
        (6.3 * np.sqrt(P / Q), "a*sqrt(p/q)"),
        (P * np.exp(-0.7 * Q / R), "p*exp(-a*q/r)"),
        (4 * R * np.log(P / Q), "a*r*log(p/q)"),
        (7 * (1 / P**2 - 1 / Q**2), "a*(1/p^2 - 1/q^2)"),
    ],
)
def test_laws_come_out_as_they_are_written(y, formula):
    assert pz.discover(measured(y), y="y", effort=0.3)[0].model == f"y = {formula}"


def test_the_best_is_a_whole_fit_that_can_be_typed_back(found, tmp_path):
    data, best = measured(3 * P / (2.2 + Q)), found[0]
    assert (best.model, best.predictors) == ("y = a*p/(b + q)", ("p", "q"))
    values, covariance = curve_fit(lambda x, a, b: a * P / (b + Q), None, data["y"], [3, 2])
    assert list(best.params.values()) == pytest.approx(values, rel=1e-7)
    assert best.cov == pytest.approx(covariance, rel=1e-5)
    for fit in found[:4]:
        assert pz.fit(fit.model, data).rss == pytest.approx(fit.rss, rel=1e-8)
    best.save(tmp_path / "fit.json")
    assert pz.load(tmp_path / "fit.json").predict({"p": [3], "q": [2]}) == best.predict({"p": [3], "q": [2]})
    assert "The best formula has no use for 'r'." in found.notes
    assert pickle.loads(pickle.dumps(found))[0].params == best.params
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["models"][0]["size"] == 7


def test_the_trade_between_size_and_error(found):
    trade = found.tradeoff()
    assert trade["size"].is_sorted() and trade["rmse"].is_sorted(descending=True) and len(trade) > 2
    assert trade["model"][0] == "y = level" and trade["model"][-1] == found[0].model
    assert found[0].model in [text.get_text() for text in found.plot().axes[0].texts]


def test_the_result_does_not_depend_on_the_threads(found, monkeypatch):
    monkeypatch.setenv("PIAZZI_THREADS", "1")
    assert pz.discover(measured(3 * P / (2.2 + Q)), y="y", effort=0.3).table().equals(found.table())


def test_units_and_names_change_only_the_constants():
    data = {"a": P * 1e-9, "flow rate": Q * 1e7, "pi": 1e-20 * measured(3 * P / (2.2 + Q))["y"]}
    best = pz.discover(data, y="pi", effort=0.3)[0]
    assert best.model == "`pi` = b*a/(c + `flow rate`)"
    assert best.params == pytest.approx({"b": 3e-4, "c": 2.2e7}, rel=0.01)


def test_twenty_columns_of_which_two_matter():
    idle = {f"x{k}": np.random.default_rng(10 + k).uniform(1, 5, 200) for k in range(17)}
    assert pz.discover(measured(3 * P * np.exp(-0.6 * Q), **idle), y="y", effort=0.3)[0].model == "y = a*p*exp(-b*q)"


@pytest.mark.parametrize("rows", [20, 200])
def test_noise_in_several_columns_is_a_constant(rows):
    data = {name: values[:rows] for name, values in (COLUMNS | {"y": 5 + NOISE}).items()}
    assert pz.discover(data, y="y", effort=0.3)[0].name == "constant"


def test_the_catalogue_names_a_curve_in_one_of_several_columns():
    data = measured(8 * P / (2.2 + P))
    assert pz.discover(data, y="y", effort=0.3)[0].name == "michaelis_menten"
    alone = pz.discover(data, x=["q", "p"], y="y", effort=0)
    assert (alone[0].name, alone[0].predictors) == ("michaelis_menten", ("p",))
    assert all(fit.name != fit.model for fit in alone)


def test_one_column_beyond_the_catalogue():
    x = np.linspace(0.2, 12, 200)
    y = 3 * x**3 / np.expm1(0.8 * x)
    assert pz.discover({"x": x, "y": y + 0.003 * NOISE})[0].model == "y = a*x^3/(exp(b*x) - 1)"


def test_no_model_is_ranked_against_its_meaning():
    x = np.linspace(1, 8, 40)
    data = {"x": x, "y": 5 * x / (10 - x) + 0.05 * NOISE[:40]}
    assert pz.fit("michaelis_menten", data).params["Km"] < 0
    assert pz.discover(data, effort=0.3)[0].model == "y = a*x/(b - x)"
    assert "michaelis_menten" in pz.discover(data, effort=0).left_out
    assert pz.discover(data, models=["line", "michaelis_menten"])[0].name == "michaelis_menten"


def test_scatter_in_proportion_is_ranked_on_the_log_scale():
    body = np.exp(np.linspace(-5, 9, 60))
    data = {"body": body, "brain": 8 * body**0.75 * np.exp(0.7 * NOISE[:60])}
    best = pz.discover(data)[0]
    slope, intercept = np.polyfit(np.log(body), np.log(data["brain"]), 1)
    assert (best.name, best.model) == ("power", "log(brain) = log(scale*body^exponent)")
    assert best.params == pytest.approx({"scale": np.exp(intercept), "exponent": slope})
    assert best.predict({"body": [1.0]})[0] == pytest.approx(np.exp(intercept))
    assert pz.fit(best.model, data).params == pytest.approx(best.params)
    several = COLUMNS | {"y": 2.5 * P**3 / Q * np.exp(0.1 * NOISE)}
    assert pz.discover(several, y="y", effort=0.3)[0].model == "log(y) = log(a*p^3/q)"


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (np.random.default_rng(0).poisson(30 * P**2 / Q), {"family": "poisson"}),
        (np.random.default_rng(0).gamma(100, 0.3 * P**2 / Q), {"family": "gamma"}),
        (30 * P**2 / Q + np.random.default_rng(0).standard_cauchy(200), {"family": "student"}),
        (30 * P**2 / Q + R**3 / 10 * NOISE, {"sigma": "r^3/10"}),
    ],
)
def test_families_and_sigma_apply(y, options):
    data = COLUMNS | {"y": y}
    best = pz.discover(data, y="y", effort=0.2, **options)[0]
    assert best.model == "y = a*p^2/q"
    assert best.stderr == pytest.approx(pz.fit(best.model, data, **options).stderr, rel=1e-5)


def test_it_says_where_rivals_part():
    x = np.linspace(5, 10, 30)
    found = pz.discover({"x": x, "y": 4 * np.sqrt(x) + 0.2 * NOISE[:30]}, models=["line", "logarithmic"])
    place, *values = map(float, re.search(r"at x = (\S+), they give (\S+) and (\S+)\. ", found.notes[0]).groups())
    assert "cannot choose" in found.notes[0] and abs(values[0] - values[1]) > 0.2
    with pytest.warns(UserWarning, match="outside"):
        assert [fit.predict({"x": [place]})[0] for fit in found] == pytest.approx(values, rel=0.01)


def test_columns_that_cannot_serve_are_named_and_cost_no_rows():
    others = {"site": ["north"] * 200, "batch": np.ones(200), "gappy": np.where(NOISE > 0.5, np.nan, R)}
    found = pz.discover(measured(3 * P / Q, **others), y="y", effort=0.2)
    assert (found[0].model, found[0].nobs) == ("y = a*p/q", 200)
    assert all(any(repr(name) in note for note in found.notes) for name in others)


def test_dates_years_and_chosen_rows():
    days = [dt.date(2024, 1, 1) + dt.timedelta(days=k) for k in range(200)]
    y = P * np.exp(np.arange(200) / 90) + 0.02 * NOISE
    best = pz.discover({"day": days, "p": P, "y": y}, y="y", where="p < 4", effort=0.2)[0]
    assert (best.model, best.nobs) == ("y = p*exp(a*day)", (P < 4).sum())
    years = pz.discover({"year": 2000 + np.arange(200) / 10, "p": P, "y": y}, y="y", effort=0.2)[0]
    assert years.model == "y = p*exp(a*(year - 2000))"


def test_large_data_is_searched_on_a_sample_and_fitted_whole():
    p, q = np.random.default_rng(0).uniform(1, 5, (2, 20_000))
    y = 3 * p / (2.2 + q) + np.random.default_rng(1).normal(0, 0.3, 20_000)
    best = pz.discover({"p": p, "q": q, "y": y}, y="y", effort=0.2)[0]
    assert (best.model, best.nobs) == ("y = a*p/(b + q)", 20_000)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_rows_of_noise_are_no_law(seed):
    *columns, y = np.random.default_rng(seed).uniform(1, 5, (4, 6 + seed))
    assert pz.discover(dict(zip("pqr", columns, strict=True)) | {"y": 10 + y}, y="y", effort=0.3)[0].name == "constant"


def test_a_designed_experiment_gets_no_bend_that_it_cannot_show():
    a, b, c = np.tile(np.array(list(itertools.product([-1.0, 1.0], repeat=3))).T, 2)
    data = {"A": a, "B": b, "C": c, "y": 10 + 3 * a - 2 * b + 1.5 * a * b + 0.3 * NOISE[:16]}
    found = pz.discover(data, y="y", effort=0.3)
    assert found[0].predict({"A": [0], "B": [0]})[0] == pytest.approx(data["y"].mean())
    assert found[0].rss == pytest.approx(pz.fit("y ~ A*B", data).rss)
    assert any("only two values" in note for note in found.notes)


def test_a_typing_error_does_not_choose_the_formula():
    y = (2 * P + 3 * Q + 0.1 * NOISE)[:30] * np.where(np.arange(30) == 7, 10, 1)
    found = pz.discover({"p": P[:30], "q": Q[:30], "y": y}, y="y", effort=0.1)
    assert (found[0].model, found[0].nobs) == ("y = a*p + b*q", 30)
    assert "outliers" in [finding.code for finding in found[0].findings]
    assert any("exclude=[8]" in note for note in found.notes)


def test_it_says_when_two_columns_are_one():
    notes = pz.discover(measured(3 * P / Q, twice=2 * P), y="y", effort=0.1).notes
    assert any("moves with" in note and "'twice'" in note for note in notes)


def test_copies_of_rows_are_no_evidence():
    data = {name: np.tile(values[:12], 4) for name, values in {"p": P, "q": Q, "y": 2 * P * Q + 0.3 * NOISE}.items()}
    assert pz.discover(data, y="y", effort=0.3)[0].model == "y = a*p*q"


def test_a_wave_on_timestamps_has_its_lowest_frequency_and_an_honest_error():
    t = 1.7e9 + 5 * np.arange(200)
    best = pz.discover(
        {"t": t, "p": P, "y": 2 * P + 3 * np.sin((t - t[0]) / 30) + 0.1 * NOISE[::-1]}, y="y", effort=0.3
    )[0]
    assert best.model == "y = a*p + b*sin(c*(t - 1700000000))"
    assert abs(best.params["c"] - 1 / 30) < 3 * best.stderr["c"]


def test_negative_readings_whose_scatter_grows():
    assert pz.discover(COLUMNS | {"y": -3 * P**3 / Q * (1 + 0.1 * NOISE)}, y="y", effort=0.3)[0].model == "y = -a*p^3/q"


def test_a_rare_value_that_the_sample_misses():
    p, noise = np.random.default_rng(0).uniform(1, 5, (2, 3000))
    rare = np.where(np.arange(3000) % 1000 == 1, 1.0, 0.0)
    best = pz.discover({"p": p, "rare": rare, "y": 2 * p**2 + 5 * rare + 0.1 * noise}, y="y", effort=0.1)[0]
    assert best.predictors == ("p", "rare")


def test_gaps_in_idle_columns_do_not_add_up():
    half = np.arange(200) % 2 == 0
    data = measured(3 * P / Q, u=np.where(half, R, np.nan), w=np.where(half, np.nan, R))
    assert pz.discover(data, y="y", effort=0.1)[0].nobs == 200


def test_no_formula_has_a_pole_inside_the_data():
    points = {name: RNG.uniform(1.3, 4.7, 20_000) for name in COLUMNS}
    data = measured(P / (Q - 3))
    for fit in pz.discover(data, y="y", effort=0.2):
        assert np.abs(fit.predict(points)).max() < 30 * np.abs(data["y"]).max()


def interrupt(search):
    raise KeyboardInterrupt


def test_ctrl_c_keeps_the_best_so_far(monkeypatch):
    monkeypatch.setattr(FormulaSearch, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt) as stopped:
        pz.discover(measured(3 * P / Q), y="y")
    assert stopped.value.ranking[0].model == "y = a*p/q"


def test_ctrl_c_in_the_run_without_idle_columns_keeps_the_first_result(monkeypatch):
    run = Discovery.run
    monkeypatch.setattr(Discovery, "run", lambda self: run(self) if self.problem.dropped else interrupt(self))
    with pytest.raises(KeyboardInterrupt) as stopped:
        pz.discover(measured(3 * P / Q, r=np.where(R > 4, np.nan, R)), y="y", effort=0.1)
    ranking = stopped.value.ranking
    assert (ranking[0].model, ranking[0].nobs) == ("y = a*p/q", (R <= 4).sum())
    assert "stopped early" in ranking.notes[-1]


def test_a_formula_that_is_offered_again_is_not_fitted_again(monkeypatch):
    entered, enter = [], Contest.enter
    monkeypatch.setattr(Contest, "enter", lambda self, *offer: entered.append(offer[0].text) or enter(self, *offer))
    assert pz.discover(measured(3 * P / Q), y="y", effort=0.1)[0].model == "y = a*p/q"
    assert entered.count("y = a*p/q") == 1


@pytest.mark.parametrize("flawed", [False, True])
def test_a_file_s_columns_are_read_once(tmp_path, monkeypatch, flawed):
    data = measured(3 * P / Q) | {"note": ["OVER", *["1.5"] * 199] if flawed else ["a"] * 200}
    pl.DataFrame(data).write_csv(path := tmp_path / "data.csv")
    read, fetch = [], FileTable.fetch

    def counted(self, names, labels=()):
        columns = fetch(self, names, labels)
        read.append(list(names))
        return columns

    monkeypatch.setattr(FileTable, "fetch", counted)
    ranking = pz.discover(path, y="y", effort=0.1)
    assert ranking[0].params == pz.discover(measured(3 * P / Q), y="y", effort=0.1)[0].params
    assert "not all numbers: 'note'" in ranking.notes[-1]
    assert read == ([["p", "q"], ["r"], ["y"]] if flawed else [["p", "q", "r", "note"], ["y"]])


def test_the_command_line(tmp_path, capsys, monkeypatch):
    path, picture = str(tmp_path / "data.csv"), tmp_path / "trade.png"
    pl.DataFrame(measured(3 * P / Q)).write_csv(path)
    assert main(["fit", path, "--y", "y", "--effort", "0.1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["model"] == "y = a*p/q"
    assert main(["discover", path, "--y", "y", "--x", "p,q", "--effort", "0.1", "--plot", str(picture)]) == 0
    assert "y = a*p/q" in capsys.readouterr().out and picture.stat().st_size > 0
    monkeypatch.setattr(FormulaSearch, "advance", interrupt)
    assert main(["fit", path, "--y", "y", "--x", "p", "--x", "q"]) == 0
    assert "stopped early" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (measured(P), {"y": "y", "effort": -1}, "effort"),
        (measured(P), {"x": ["p", "q"]}, "y must be named"),
        (measured(P), {"x": ["p", "y"], "y": "y"}, "both 'y'"),
        (measured(P), {"x": ["p", "qq"], "y": "y"}, "no column 'qq'"),
        (measured(P), {"x": [], "y": "y"}, "empty"),
        ({f"x{k}": P + k for k in range(22)}, {"y": "x0"}, "more than 20 columns"),
        ({"a": ["u"] * 200, "b": ["v"] * 200, "y": P}, {"y": "y"}, "holds numbers"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(pz.PiazziError, match=message):
        pz.discover(data, **options)


def test_reference_laws(reference):
    folder, right, plain = reference / "laws", 0, 0
    for case in json.loads((folder / "cases.json").read_text()):
        best, beyond = (
            pz.discover(folder / f"{case['name']}.csv", y="y")[0],
            pz.read(folder / f"{case['name']}.beyond.csv"),
        )
        with pytest.warns(UserWarning):
            is_right = np.sqrt(np.mean((best.predict(beyond) - beyond["y"].to_numpy()) ** 2)) <= case["limit"]
        right, plain = right + is_right, plain + (is_right and len(best.params) <= case["constants"] + 1)
    assert right >= 29 and plain >= 27


def test_a_rare_value_that_the_sample_misses_among_many_columns():
    *idle, p, noise = np.random.default_rng(0).uniform(1, 5, (7, 3000))
    rare = np.where(np.arange(3000) % 1000 == 1, 1.0, 0.0)
    data = {"rare": rare, **dict(zip("abcde", idle, strict=True)), "p": p, "y": 2 * p**2 + 5 * rare + 0.1 * noise}
    assert pz.discover(data, y="y", effort=0.1)[0].predictors == ("rare", "p")

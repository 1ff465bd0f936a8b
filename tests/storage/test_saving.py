import dataclasses
import datetime as dt
import json
import math
import pickle
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import piazzi as pz
from piazzi.data.coding import Coding
from piazzi.formula.operators import OPERATORS
from piazzi.model.parameters import Parameters
from piazzi.noise.base import NoiseOptions
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.optimum import Coordinates
from piazzi.solve.solution import Solution
from piazzi.storage.envelope import seal

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the fitted range")

SAMPLES = Path(__file__).with_name("version_1")
K = np.arange(24)
WOBBLE = np.sin(K * K)
DATA = {
    "x": 0.5 + K / 4, "z": np.cos(K), "epoch": 1.8e9 + K, "y": 1 + 6 * np.exp(-K / 8) + 0.1 * WOBBLE,
    "组": ["甲", "乙", 'a "b"'] * 8, "lot": K % 2 + 0.5, "day": [dt.date(2024, 3, 1 + k) for k in range(24)],
    "wait": [dt.timedelta(minutes=k) for k in range(24)], "n": np.round(3 + K + 3 * WOBBLE),
    "cured": np.where(K / 12 + WOBBLE > 1, "yes", "no"), "gappy": np.where(K == 3, np.nan, K),
}  # fmt: skip
NEW = {name: values[4:8] for name, values in DATA.items()}
DECAY = "y = c + a*exp(-x/tau)"
CASES = {
    "equation": (DECAY, {}),
    "catalogue": ("exponential_offset", {"x": "day", "y": "y", "origin": "2024-02-28 06:00"}),
    "categories": ("y ~ wait*组 + C(lot)", {}),
    "far_from_zero": ("y ~ poly(epoch, 3)", {"weights": "1/y^2"}),
    "transformed": ("log(y) = a + b*gappy", {"sigma": 0.1}),
    "function": (lambda x, a, k: a * np.exp(-k * x), {}),
    "undetermined": ("y = a*exp(b*x + c)", {}),
    "constrained": (DECAY, {"bounds": {"c": (1.5, None)}, "fixed": {"a": 7}}),
    "all_fixed": ("y = a*x", {"fixed": {"a": 1}}),
    "step": ("y = where(x < edge, a, b)", {}),
    "exact": ("x = a + b*epoch", {}),
    "array_sigma": (DECAY, {"sigma": 0.1 + K / 100}),
    "poisson": ("n ~ x", {"family": "poisson"}),
    "binomial": ("cured ~ x", {"family": "binomial", "firth": True}),
    "gamma": (DECAY, {"family": "gamma"}),
    "student": ("y ~ x", {"family": "student", "df": 5}),
    "bisquare": (DECAY, {"loss": "bisquare"}),
    "quantile": ("y ~ x", {"quantile": 0.8}),
    "prior": ("y ~ x + z", {"prior": {"z": (0, 0.1)}}),
    "ridge": ("y ~ x + z", {"ridge": 2}),
    "errors_in_x": (DECAY, {"sigma": 0.1, "x_sigma": {"x": 0.05}}),
    "joint": (DECAY, {"by": "组", "shared": ["tau"]}),
    "method": ("y ~ x", {"method": "svd"}),
}


def answers(fit):
    """All that a fit without rows can say; a refusal counts as an answer."""
    questions = {
        "params": lambda: list(fit.params.values()),
        "cov": lambda: fit.cov,
        "figures": lambda: [fit.nobs, fit.dof, fit.rss, fit.r2, fit.aic, fit.bic, fit.deviance, *fit.history],
        "predict": lambda: fit.predict(NEW),
        "confidence": lambda: fit.interval(NEW),
        "prediction": lambda: fit.interval(NEW, "prediction"),
        "confint": lambda: list(fit.confint().values()),
        "invert": lambda: [getattr(fit.invert(3.0), part) for part in ("value", "low", "high")],
    }
    found = {}
    for name, question in questions.items():
        try:
            found[name] = np.array(question(), dtype=float).tolist()
        except pz.PiazziError as error:
            found[name] = type(error).__name__
    return found


def fitted(case):
    model, options = CASES[case]
    return pz.fit(model, DATA, **options)


@pytest.fixture
def saved(tmp_path):
    fitted("equation").save(tmp_path / "fit.json")
    return tmp_path / "fit.json"


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_whole(case, tmp_path):
    fit, first, second = fitted(case), tmp_path / "first.json", tmp_path / "second.json"
    fit.save(first)
    json.loads(first.read_bytes(), parse_constant=pytest.fail)
    loaded = pickle.loads(pickle.dumps(pz.load(first)))
    assert (repr(loaded), loaded.findings, loaded.to_dict()) == (repr(fit), fit.findings, fit.to_dict())
    ours, original = answers(loaded), answers(fit)
    for name, answer in original.items():
        assert_close(ours[name], answer, 1e-14)
    loaded.save(second)
    assert second.read_bytes() == first.read_bytes()


def assert_close(found, expected, tolerance):
    if isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, rtol=tolerance)


@pytest.mark.parametrize(
    ("folder", "case"),
    [
        pytest.param(folder, case, id=f"{folder.name}-{case[0]}")
        for folder in (SAMPLES, SAMPLES.with_name("version_2"))
        for case in json.loads((folder / "answers.json").read_text()).items()
    ],
)
def test_files_of_each_version_still_give_their_answers(folder, case):
    """These files stand for those on users' disks. They must never be written again."""
    found = answers(pz.load(folder / f"{case[0]}.json"))
    for name, expected in case[1].items():
        assert_close(found[name], np.array(expected, dtype=float), 1e-9)


def test_the_operators_of_the_format_keep_their_names():
    """A new operator needs a new version, since older readers would not know it."""
    by_arity = {
        1: "abs acos asin atan cos cosh erf erfc exp expm1 lgamma log log10 log1p log2 logistic neg sign sin sinh "
        "sqrt tan tanh erfcx gamma i0 i1 j0 j1 lambertw copy",
        2: "add atan2 div divz eq le lt max min mul mulz ne pow product_error sub sum_error tangent "
        "besseli besselj interp interp_slope polygamma",
        3: "where voigt voigt_gamma voigt_x voigt_x_gamma voigt_xx",
    }
    pinned = {name: arity for arity, names in by_arity.items() for name in names.split()}
    assert {name: operator.arity for name, operator in OPERATORS.items()} == pinned


def test_a_new_field_is_not_forgotten():
    """Whoever adds one to these must decide how it is saved."""
    assert [len(kind._fields) for kind in (Parameters, NoiseOptions, Coding, Coordinates)] == [5, 13, 6, 7]
    assert [len(dataclasses.fields(kind)) for kind in (Estimation, Solution)] == [16, 23]


def test_online_streamed_and_grouped_fits(tmp_path):
    table = pl.DataFrame({name: DATA[name] for name in ("x", "y", "组")})
    online = pz.Online("y ~ x", forget=0.9)
    online.update(table)
    for fit in (online.result(), pz.fit(DECAY, table.lazy(), stream=True), pz.fit_many(DECAY, table, by="组")[1]):
        fit.save(tmp_path / "fit.json")
        loaded = pz.load(tmp_path / "fit.json")
        assert repr(loaded) == repr(fit)
        np.testing.assert_allclose(loaded.interval(NEW, "prediction"), fit.interval(NEW, "prediction"), rtol=1e-14)


def test_no_rows_are_saved(tmp_path):
    x = np.random.default_rng(0).normal(size=50_000)
    pz.fit("y ~ x", {"x": x, "y": x * x}, weights=1 + x * x).save(tmp_path / "fit.json")
    assert (tmp_path / "fit.json").stat().st_size < 5000
    with pytest.raises(pz.DataError, match="a saved fit does not hold them"):
        pz.load(tmp_path / "fit.json").residuals  # noqa: B018


def test_a_function_that_cannot_be_traced_is_refused_and_the_old_file_kept(saved):
    before = saved.read_bytes()
    fit = pz.fit(lambda x, a, k: np.array([a * math.exp(-k * v) for v in x]), DATA, start={"a": 7, "k": 0.3})
    with pytest.raises(pz.FormulaError, match="could not be traced"):
        fit.save(saved)
    assert saved.read_bytes() == before


def test_layout_is_free(saved):
    report, document = repr(pz.load(saved)), json.loads(saved.read_bytes())
    text = re.sub(r"(?<=\d)\.0(?=[,\n])", "", json.dumps(document, indent=8, sort_keys=True))
    saved.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert repr(pz.load(saved)) == report


def test_any_change_of_a_byte_is_refused_or_harmless(saved):
    whole, expected, rng = saved.read_bytes(), json.loads(saved.read_bytes()), np.random.default_rng(0)
    for at in rng.integers(len(whole), size=300):
        changed = whole[:at] + bytes([whole[at] ^ (1 << rng.integers(8))]) + whole[at + 1 :]
        saved.write_bytes(changed)
        try:
            pz.load(saved)
        except pz.DataError:
            continue
        assert json.loads(changed) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace('"nobs": 24', '"nobs": 25'), "checksum"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer.*Upgrade"),
        (lambda text: text.replace('"version": 2', '"version": "2"'), "damaged"),
        (lambda text: "", "not a saved"),
        (lambda text: '{"params": {"a": 1}}', "not a saved"),
        (lambda text: '{"a":' * 100_000, "not a saved"),
    ],
)
def test_damaged_and_newer_files(saved, change, message):
    saved.write_text(change(saved.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(pz.DataError, match=message):
        pz.load(saved)


@pytest.mark.parametrize(
    ("section", "field", "value"),
    [("model", "right", [["system", 0]]), ("model", "right", [["exp", 5]]), ("model", "left", [["column", "z"]]),
     ("optimum", "root", [[1.0]]), ("optimum", "values", {}), ("statistics", "rss", None),
     ("options", "family", "new")],
)  # fmt: skip
def test_a_wrong_file_with_a_right_checksum(saved, section, field, value):
    document = json.loads(saved.read_bytes())
    del document["checksum"]
    document[section][field] = value
    saved.write_bytes(seal(document))
    with pytest.raises(pz.DataError, match="damaged"):
        pz.load(saved)


def test_bad_paths(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "fit.json", 3, None):
        with pytest.raises(pz.DataError):
            pz.load(path)
        with pytest.raises(pz.DataError):
            fitted("all_fixed").save(path)

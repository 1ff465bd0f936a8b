"""The noise model and the evaluator of docs/architecture.md, each added by its one line, are whole citizens."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import optimize, stats

import piazzi as pz
from piazzi.noise import registry
from piazzi.pipeline import prepare

PAGE = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text(encoding="utf-8")
X = np.linspace(0, 6, 60)
DECAY = "y = a*exp(-k*x)"


@pytest.fixture
def added(monkeypatch):
    names = {"__name__": __name__}
    exec("".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)), names)
    monkeypatch.setattr(registry, "NOISE_MODELS", [*registry.NOISE_MODELS, names["Logistic"]])
    monkeypatch.setattr(prepare, "BINDERS", [names["bind_filter"], *prepare.BINDERS])
    return names


def test_a_new_noise_model(added, tmp_path):
    y = 5 * np.exp(-0.7 * X) + 0.05 * np.random.default_rng(0).logistic(size=len(X))
    data, options = {"x": X, "y": y}, {"family": "sech2", "sigma": 0.05}
    fit = pz.fit(DECAY, data, **options)

    def deviance(p):
        return -2 * stats.logistic.logpdf(y, p[0] * np.exp(-p[1] * X), 0.05).sum()

    best = optimize.minimize(deviance, [5, 0.7], method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-12})
    assert list(fit.params.values()) == approx(best.x, rel=1e-6) and fit.loglik == approx(-best.fun / 2)
    for method in ("profile", "bootstrap"):
        assert np.ptp(fit.confint(method=method)["k"]) == approx(3.92 * fit.stderr["k"], rel=0.35)
    assert pz.fit(DECAY, pl.LazyFrame(data), stream=True, **options).params == approx(fit.params)
    assert pz.fit_many(DECAY, {"x": X, "y": np.tile(y, (2, 1))}, **options).params["k"] == approx(fit.params["k"])
    assert "sech2" in fit.report() and len(fit.diagnostics()) == len(X)
    fit.save(tmp_path / "fit.json")
    assert str(pz.load(tmp_path / "fit.json")) == str(fit)
    with pytest.raises(pz.FormulaError, match="needs sigma"):
        pz.fit(DECAY, data, family="sech2")
    with pytest.raises(pz.FormulaError, match="new reading"):
        fit.interval([1.0], "prediction")


@pytest.mark.parametrize("options", [{}, {"loss": "bisquare"}, {"by": "run", "shared": ["pole"]}], ids=str)
def test_a_new_evaluator_with_two_outputs_and_coupled_rows(added, options):
    rng = np.random.default_rng(0)
    u, runs = rng.normal(size=(2, 80)), 2 if "by" in options else 1
    first = np.array([[np.sum(0.6 ** np.arange(i + 1) * row[i::-1]) for i in range(80)] for row in u])
    second = np.array([[np.sum(0.6 ** np.arange(i + 1) * row[i::-1]) for i in range(80)] for row in first])
    y = 2 * first - 0.5 * second + rng.normal(0, 1e-3, first.shape)
    data = {"u": u[:runs].ravel(), "y": y[:runs].ravel(), "run": np.arange(runs).repeat(80)}
    fit = pz.fit(added["TwoStageFilter"], data, **options)
    assert list(fit.params.values()) == approx([2] * runs + [-0.5] * runs + [0.6], rel=2e-3)
    assert fit.predict(data) == approx(fit.fitted) and fit.confint(method="profile")["pole"][0] < 0.601


def test_an_external_model_with_nothing_nonlinear_left_to_fit(added):
    data = {"u": np.sin(X), "y": np.cos(X)}
    held = pz.fit(added["TwoStageFilter"], data, fixed={"pole": 0.5})
    assert pz.fit(added["TwoStageFilter"], data, fixed=held.params).rss == approx(held.rss)

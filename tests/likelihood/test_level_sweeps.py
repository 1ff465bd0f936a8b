"""Families with a large category, whose Gram matrix is accumulated level by level."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import piazzi as pz
from piazzi.solve.levels import Levelled

FAMILIES = {
    "poisson": sm.families.Poisson(),
    "binomial": sm.families.Binomial(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


@pytest.fixture(scope="module")
def table():
    rng, count = np.random.default_rng(0), 20_000
    level, x, z = rng.integers(40, size=count), rng.normal(2, 1, count), rng.uniform(-0.5, 0.5, count)
    linear = 0.3 * x + np.sin(level) / 2 + z - 0.5
    columns = {"g": [f"L{k:02}" for k in level], "x": x, "z": z, "w": rng.integers(1, 4, count)}
    columns["poisson"] = rng.poisson(np.exp(linear))
    columns["binomial"] = (rng.random(count) < expit(linear)).astype(float)
    columns["gamma"] = rng.gamma(2, np.exp(linear) / 2)
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("family", "right"), [("poisson", "g + x"), ("poisson", "g * x"), ("binomial", "g + x"), ("gamma", "0 + g + x")]
)
def test_levels_with_weights_and_an_offset_match_statsmodels(table, family, right, monkeypatch):
    widths, gram = [], Levelled.gram
    monkeypatch.setattr(Levelled, "gram", lambda *given: widths.append(given[3]) or gram(*given))
    fit = pz.fit(f"{family} ~ {right} + offset(z)", table, family=family, weights="w", dispersion=1)
    design = np.asarray(formulaic.model_matrix(right, table))
    model = sm.GLM(table[family], design, FAMILIES[family], offset=table.z, var_weights=table.w)
    expected = model.fit(tol=1e-11, tol_criterion="params", scale=1.0)
    assert design.shape[1] + 3 in widths
    assert_allclose(list(fit.params.values()), expected.params, atol=1e-8)
    assert_allclose(list(fit.stderr.values()), expected.bse, rtol=1e-7)
    assert_allclose(fit.deviance, expected.deviance, rtol=1e-11)


def test_a_level_without_events_is_separation(table):
    empty = table.assign(poisson=table.poisson * (table.g != "L07"))
    with pytest.raises(pz.FitError, match=r"separation.*L07"):
        pz.fit("poisson ~ g + x", empty, family="poisson")

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import piazzi as pz

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": np.linspace(0.5, 6, 36), "z": RNG.normal(size=36), "g": list("abc") * 12})
DATA["y"] = (1 + 6 * np.exp(-DATA.x / 2)) * RNG.normal(1, 0.05, 36)
DATA["n"] = RNG.poisson(np.exp(1 + 0.3 * DATA.x))


def table(*models, **options):
    return pz.compare(*(pz.fit(model, DATA, **options) for model in models))


def test_linear_models_agree_with_statsmodels():
    formulas = ["y ~ x", "y ~ x + z", "y ~ x*g + z"]
    ours, theirs = table(*formulas), [smf.ols(formula, DATA).fit() for formula in formulas]
    tests = [large.compare_f_test(small) for small, large in itertools.pairwise(theirs)]
    np.testing.assert_allclose(ours["statistic", "p_value", "df"][1:].to_numpy(), tests, rtol=1e-9)
    assert ours["against"].to_list() == [None, *formulas[:2]]
    aicc = np.array([sm.tools.eval_measures.aicc(fit.llf, 36, len(fit.params) + 1) for fit in theirs])
    np.testing.assert_allclose(ours["aicc"], aicc, rtol=1e-12)
    np.testing.assert_allclose(ours["bic"], [fit.bic + np.log(36) for fit in theirs], rtol=1e-12)
    np.testing.assert_allclose(ours["weight"], np.exp(-aicc / 2) / np.exp(-aicc / 2).sum(), rtol=1e-9)


@pytest.mark.parametrize(
    ("small", "large", "test"),
    [
        ("y = a*exp(-k*x)", "y = c + b*exp(-x/tau)", "F"),
        ("y = a + b*x", "y = c + d*x^p", "F"),
        ("y = a + b*x", "y ~ poly(x, 3)", "F"),
        ("y = a*exp(-k*x)", "y = a*exp(-k*x) + b*exp(-m*x)", "F, approximate"),
        ("y = a*exp(-k*x)", "y ~ poly(x, 9)", None),
        ("y ~ z", "y ~ x + g", None),
        ("y ~ x", "log(y) ~ x + z", None),
    ],
)
def test_nesting_is_found_however_it_is_written(small, large, test):
    found = table(large, small)
    assert found["test"].to_list() == [test, None]
    if test:
        (rss, simpler), (size, fewer) = found["rss"], found["parameters"]
        statistic = (simpler - rss) / (size - fewer) / (rss / (36 - size))
        assert found["p_value"][0] == pytest.approx(stats.f.sf(statistic, size - fewer, 36 - size), rel=1e-9)


def test_a_fixed_parameter_is_a_special_case_unless_bounds_exclude_it():
    held, free = pz.fit("y ~ x + z", DATA, fixed={"z": 0}), pz.fit("y ~ x + z", DATA)
    assert pz.compare([held, free])["p_value"][1] == pytest.approx(free.table()["p_value"][2])
    assert pz.compare(held, pz.fit("y ~ x + z", DATA, bounds={"z": (1, 2)}))["p_value"].null_count() == 2


def test_known_scales_use_the_likelihood_ratio():
    small, large = (smf.glm(f, DATA, family=sm.families.Poisson()).fit() for f in ("n ~ x", "n ~ x + g"))
    assert table("n ~ x", "n ~ x + g", family="poisson")["p_value"][1] == pytest.approx(
        stats.chi2.sf(2 * (large.llf - small.llf), 2), rel=1e-7
    )
    found = table("y ~ x", "y ~ x + z", sigma=0.5)
    assert found["test"][1] == "likelihood ratio"
    assert found["p_value"][1] == pytest.approx(stats.chi2.sf(found["rss"][0] - found["rss"][1], 1))


def test_a_transformed_response_is_brought_to_one_scale():
    logged = pz.fit("log(y) = a + b*x", DATA)
    density = stats.lognorm.logpdf(DATA.y, logged.rmse, scale=np.exp(logged.fitted)).sum()
    assert pz.compare(pz.fit("y ~ x", DATA), logged)["loglik"][1] == pytest.approx(density)
    assert np.ptp(table("y ~ x", "1000*y = a + b*x")["aicc"].to_numpy()) < 1e-9
    with pytest.raises(pz.DataError, match="rise or fall"):
        table("y ~ x", "(y - 3)^2 = a + b*x")


def test_the_order_of_rows_and_saving_do_not_matter(tmp_path):
    small, large = pz.fit("y ~ x", DATA), pz.fit("y ~ x + g", DATA.sample(frac=1, random_state=0))
    large.save(tmp_path / "fit.json")
    expected = table("y ~ x", "y ~ x + g")["p_value"][1]
    for other in (large, pz.load(tmp_path / "fit.json")):
        assert pz.compare(small, other)["p_value"][1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("y ~ x", DATA[1:], {}, "36 rows and 35"),
        ("y ~ x", DATA.assign(y=DATA.y + 1e-6), {}, "values of 'y' differ"),
        ("y ~ x", DATA.assign(y=DATA.y.to_numpy()[::-1]), {}, "rows differ"),
        ("z ~ x", DATA, {}, "one explains 'y', one 'z'"),
        ("y ~ x", DATA, {"loss": "huber"}, "no likelihood"),
    ],
)
def test_fits_that_cannot_be_compared(model, data, options, message):
    with pytest.raises(pz.DataError, match=message):
        pz.compare(pz.fit("y ~ x", DATA), pz.fit(model, data, **options))


def test_probabilities_and_densities_are_not_compared():
    with pytest.raises(pz.DataError, match="not on one scale"):
        pz.compare(pz.fit("n ~ x", DATA), pz.fit("n ~ x", DATA, family="poisson"))


def test_it_takes_two_or_more_fits():
    for arguments in ([], [pz.fit("y ~ x", DATA)], ["y ~ x", "y ~ z"]):
        with pytest.raises(pz.DataError, match="fits"):
            pz.compare(*arguments)


def test_no_wald_test_between_different_offsets():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    data = {"x": x, "z": z, "y": 1 + x + noise}

    def p_value(*formulas):
        return pz.compare(*(pz.fit(formula, data, errors="HC3") for formula in formulas))["p_value"][1]

    assert p_value("y ~ offset(x)", "y ~ x") is None
    own = pz.fit("y ~ z + offset(x)", data, errors="HC3").table()["p_value"][1]
    assert p_value("y ~ offset(x)", "y ~ z + offset(x)") == pytest.approx(own)

"""HC1 and HC3 errors against statsmodels and their definitions."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import piazzi as pz

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
KINDS = pytest.mark.parametrize("kind", ["HC1", "HC3"])


def by_definition(jacobian, residuals, kind):
    bread, (count, width) = np.linalg.inv(jacobian.T @ jacobian), jacobian.shape
    leverage = np.sum(jacobian @ bread * jacobian, axis=1)
    shares = residuals**2 * (count / (count - width) if kind == "HC1" else 1 / (1 - leverage) ** 2)
    return np.sqrt(np.diag(bread @ (jacobian.T * shares) @ jacobian @ bread))


@KINDS
@pytest.mark.parametrize("options", [{"weights": "1/z^2"}, {"sigma": "z"}])
def test_weighted_regression(statistics, kind, options):
    table = pz.fit("normal ~ x*g + z", statistics, **options).table(kind)
    expected = smf.wls("normal ~ x*g + z", statistics, weights=statistics.z**-2).fit(
        cov_type=kind, use_t="weights" in options
    )
    assert_allclose(table["stderr"], expected.bse[table["parameter"].to_list()], rtol=1e-10)
    assert_allclose(table["p_value"], expected.pvalues[table["parameter"].to_list()], rtol=1e-8)


@KINDS
def test_a_curve(statistics, kind):
    fit = pz.fit("poisson = a*exp(b*x)", statistics)
    jacobian = np.c_[fit.fitted / fit.params["a"], fit.fitted * statistics.x]
    assert_allclose(fit.table(kind)["stderr"], by_definition(jacobian, fit.residuals, kind), rtol=1e-7)


@KINDS
@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_the_families(statistics, kind, family):
    fit = pz.fit(f"{family} ~ x", statistics, family=family)
    mean = fit.fitted
    deviation = np.sqrt({"binomial": mean * (1 - mean), "poisson": mean, "gamma": mean**2}[family])
    jacobian = np.c_[np.ones(200), statistics.x] * (1 if family == "gamma" else deviation[:, None])
    assert_allclose(fit.table(kind)["stderr"], by_definition(jacobian, fit.residuals / deviation, kind), rtol=1e-9)


@KINDS
def test_epoch_seconds_and_dependent_columns(statistics, kind):
    near = statistics.assign(t=np.round(8 * statistics.x))
    expected = pz.fit("normal ~ t + z", near).table(kind)["stderr"][1]
    errors = pz.fit("normal ~ t + z + twin", near.assign(twin=2 * near.z, t=near.t + 1.8e9)).table(kind)["stderr"]
    assert errors[1] == pytest.approx(expected, rel=1e-11)
    assert errors[2:].is_nan().all()


def test_a_level_of_one_row_has_no_hc3_error(statistics):
    table = statistics.assign(g=["only", *statistics.g[1:]])
    errors = dict(pz.fit("normal ~ x + g", table).table("HC3").select("parameter", "stderr").rows())
    assert np.isnan(errors.pop("g[T.only]"))
    assert_allclose(list(errors.values()), pz.fit("normal ~ x + g", table[1:]).table("HC3")["stderr"])


@pytest.mark.parametrize(("options", "kind"), [({}, "HC9"), ({}, 3), ({"ridge": 1}, "HC1"), ({"loss": "huber"}, "HC3")])
def test_what_has_no_sandwich_is_refused(statistics, options, kind):
    with pytest.raises(pz.FormulaError, match="HC"):
        pz.fit("normal ~ x", statistics, **options).table(kind)

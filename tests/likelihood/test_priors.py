"""Priors and ridge against closed forms, scikit-learn and SciPy."""

import math

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import piazzi as pz

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PRIOR = {"Intercept": (1, 0.5), "x": (0.2, 0.1)}
MEANS, PRECISION = np.array([1, 0.2, 0]), np.diag([4, 100, 0])


def design_of(table):
    return np.c_[np.ones(len(table)), table.x, table.z]


def posterior(design, y, sigma):
    weighted = design.T / np.square(sigma)
    covariance = np.linalg.inv(weighted @ design + PRECISION)
    return covariance @ (weighted @ y + PRECISION @ MEANS), covariance, np.trace(covariance @ weighted @ design)


def estimates(fit):
    return np.array(list(fit.params.values()))


def test_a_linear_posterior_is_exact(statistics):
    fit = pz.fit("normal ~ x + z", statistics, sigma="z", prior=PRIOR)
    mode, covariance, effective = posterior(design_of(statistics), statistics.normal, statistics.z.to_numpy())
    assert_allclose(estimates(fit), mode, rtol=1e-11)
    assert_allclose(fit.cov, covariance, rtol=1e-11)
    chi_square = np.sum((fit.residuals / statistics.z) ** 2)
    assert (fit.rss, fit.nobs, fit.dof) == pytest.approx((chi_square, 200, 200 - effective))
    assert fit.loglik == pytest.approx(-chi_square / 2 - np.log(statistics.z * math.sqrt(2 * math.pi)).sum())
    assert fit.table()["p_value"].is_nan().all()
    assert_allclose(fit.table()["high"], mode + 1.959963984540054 * np.sqrt(covariance.diagonal()))


@pytest.mark.parametrize("count", [4, 12, 200])
def test_an_unknown_scale_is_iterated(statistics, count):
    table, sigma = statistics[:count], 1.0
    for _ in range(500):
        mode, covariance, effective = posterior(design_of(table), table.normal.to_numpy(), sigma)
        sigma = math.sqrt(np.sum((table.normal.to_numpy() - design_of(table) @ mode) ** 2) / (count - effective))
    fit = pz.fit("normal ~ x + z", table, prior=PRIOR)
    assert_allclose(estimates(fit), mode, rtol=1e-9)
    assert_allclose(fit.cov, covariance, rtol=1e-9)
    assert fit.sigma == pytest.approx(sigma, rel=1e-9)


@pytest.mark.parametrize("shape", [(50, 4), (6, 20)])
def test_ridge_agrees_with_scikit_learn(shape):
    rng = np.random.default_rng(0)
    design, y, weights = rng.normal(5, 2, shape), rng.normal(size=shape[0]), rng.uniform(1, 2, shape[0])
    table = pl.DataFrame(design).with_columns(y=y)
    expected = Ridge(alpha=3).fit(design, y, sample_weight=weights)
    for source, stream in ((table, None), (table.lazy(), True)):
        fit = pz.fit("y ~ .", source, ridge=3, weights=weights, stream=stream)
        assert_allclose(estimates(fit), np.r_[expected.intercept_, expected.coef_], rtol=1e-9)
        assert fit.rss == pytest.approx(weights @ (y - expected.predict(design)) ** 2)


def test_ridge_for_the_families_agrees_with_scikit_learn(statistics):
    peers = {
        "binomial": LogisticRegression(C=1 / 20, solver="newton-cholesky", tol=1e-12),
        "poisson": PoissonRegressor(alpha=20 / 200, solver="newton-cholesky", tol=1e-12),
    }
    for family, peer in peers.items():
        peer.fit(statistics[["x", "z"]], statistics[family])
        fit = pz.fit(f"{family} ~ x + z", statistics, family=family, ridge=20)
        assert_allclose(estimates(fit), np.r_[peer.intercept_, peer.coef_.ravel()], rtol=1e-7)


def test_ridge_spares_the_constant_inside_a_link(statistics):
    options = {"family": "poisson", "ridge": 20}
    fit, expected = (
        pz.fit("poisson = exp(a + b*x)", statistics, **options),
        pz.fit("poisson ~ x", statistics, **options),
    )
    assert_allclose(estimates(fit), estimates(expected))
    assert_allclose(fit.confint(method="profile")["a"], expected.confint(method="profile")["Intercept"])


def test_a_gamma_prior_is_weighed_by_the_dispersion(statistics):
    fit, design = pz.fit("gamma ~ x + z", statistics, family="gamma", prior=PRIOR), design_of(statistics)
    relative = fit.residuals / fit.fitted
    dispersion = relative @ relative / fit.dof
    assert_allclose(relative @ design / dispersion, PRECISION @ (estimates(fit) - MEANS), atol=1e-7)
    assert_allclose(fit.cov, np.linalg.inv(design.T @ design / dispersion + PRECISION), rtol=1e-8)


def test_a_nonlinear_mode_needs_no_start():
    x = np.linspace(0, 5, 30)
    y = 4 * np.exp(-1.3 * x) + 1 + np.random.default_rng(1).normal(0, 0.2, 30)

    def residuals(theta):
        return (y - theta[0] * np.exp(-theta[1] * x) - theta[2]) / 0.2

    for options, extra in (
        ({"prior": {"k": (1, 0.05)}}, lambda theta: [(theta[1] - 1) / 0.05]),
        ({"ridge": 9}, lambda theta: 3 * theta[:2]),  # The constant c is spared.
    ):
        best = optimize.least_squares(
            lambda theta, extra=extra: np.r_[residuals(theta), extra(theta)], [4, 1, 1], jac="cs", xtol=1e-15, ftol=None
        )
        fit = pz.fit("y = a*exp(-k*x) + c", {"x": x, "y": y}, sigma=0.2, **options)
        assert_allclose(estimates(fit), best.x, rtol=1e-7)
        assert_allclose(fit.cov, np.linalg.inv(best.jac.T @ best.jac), rtol=1e-6)
        assert fit.rss == pytest.approx(np.sum(residuals(best.x) ** 2))


def test_ridge_spares_the_constant_of_a_function_that_cannot_be_traced(statistics):
    def curve(x, a, b):
        return np.array([a + math.exp(b * value) for value in x])

    expected = pz.fit("poisson = a + exp(b*x)", statistics, ridge=50)
    assert pz.fit(curve, statistics, y="poisson", ridge=50).params == pytest.approx(expected.params)


def test_a_prior_settles_what_the_data_cannot():
    x = np.arange(8.0)
    table = {"x": x, "y": 3 * np.exp(0.2 * x) + 0.01 * (-1) ** x}
    fit = pz.fit("y = a*exp(b*x + c)", table, prior={"c": (0.5, 0.1)})
    assert (fit.params["c"], fit.stderr["c"]) == pytest.approx((0.5, 0.1))
    assert fit.params["a"] == pytest.approx(3 * math.exp(-0.5), rel=0.01)
    aliased = pz.fit("y = a*sin(w*x)", {"x": x, "y": np.sin(0.9 * x)}, sigma=0.1, prior={"w": (7.2, 0.5)})
    assert aliased.params["w"] == pytest.approx(0.9 + 2 * math.pi, abs=1e-3)


def test_more_parameters_than_rows():
    table, prior = {"x": [1, 2], "y": [3, 5]}, {"a": (0, 10), "b": (0, 10), "c": (0, 10)}
    fit = pz.fit("y = a + b*x + c*x^2", table, sigma=0.1, prior=prior)
    design = np.vander(table["x"], 3, increasing=True)
    assert_allclose(estimates(fit), np.linalg.solve(design.T @ design + 1e-4 * np.eye(3), design.T @ table["y"]))
    exact = pz.fit("y = a + b*x + c*x^2", table, prior=prior)
    assert_allclose(estimates(exact), np.linalg.pinv(design) @ table["y"], rtol=1e-3)
    assert "no_dof" in [finding.code for finding in exact.findings]
    with pytest.raises(pz.DataError, match="Too few rows"):
        pz.fit("y = a + b*x + c*x^2 + d*x^3", table, prior={"a": (0, 1)})


def test_epoch_seconds_and_bounds(statistics):
    near = statistics.assign(t=np.round(8 * statistics.x))
    expected = pz.fit("normal ~ t", near, ridge=5000)
    fit = pz.fit("normal ~ t", near.assign(t=near.t + 1.8e9), ridge=5000)
    assert (fit.params["t"], fit.stderr["t"]) == pytest.approx((expected.params["t"], expected.stderr["t"]), rel=1e-12)
    bounded = pz.fit("normal ~ t", near, ridge=5000, bounds={"Intercept": (1, None)})
    assert bounded.params == pytest.approx({"Intercept": 1, "t": near.t @ (near.normal - 1) / (near.t @ near.t + 5000)})


def test_a_ridge_of_zero_is_least_squares(statistics):
    assert pz.fit("normal ~ x", statistics, ridge=0).table().equals(pz.fit("normal ~ x", statistics).table())


@pytest.mark.parametrize("prior", [(0.7, 1e-20), (0, 1e-200)])
def test_a_prior_narrower_than_rounding_is_refused(prior):
    with pytest.raises(pz.FormulaError, match="fixed="):
        pz.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}, prior={"x": prior})

"""Absolute and quantile losses against SciPy's linear programming."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, stats

import piazzi as pz


def check_loss(residuals, quantile):
    return np.maximum(quantile * residuals, (quantile - 1) * residuals).sum()


def least_loss(design, y, quantile, bounds=None):
    n, p = design.shape
    costs = np.concatenate([np.zeros(p), np.full(n, quantile), np.full(n, 1 - quantile)])
    equations = sparse.hstack([design, sparse.eye(n), -sparse.eye(n)])
    limits = (bounds or [(None, None)] * p) + [(0, None)] * (2 * n)
    return optimize.linprog(costs, A_eq=equations, b_eq=y, bounds=limits).fun


def table(x, y):
    return {f"x{j}": x[:, j] for j in range(x.shape[1])} | {"y": y}


@pytest.mark.parametrize("seed", range(60))
def test_the_loss_is_that_of_the_linear_programme(seed):
    """With ties, duplicate rows, dependent columns, barely enough rows, and bounds."""
    rng = np.random.default_rng(seed)
    p = int(rng.integers(1, 8))
    n = int(rng.choice([p + 1, 2 * p + 3, 40, 150]))
    x = rng.normal(size=(n, p)) if seed % 4 < 2 else rng.integers(0, 3, (n, p)) * rng.choice([1, 0.1])
    if seed % 7 == 0 and p > 2:
        x[:, 2] = x[:, 0] - x[:, 1]
    y = x @ rng.integers(-2, 3, p) + (rng.integers(-1, 2, n) if seed % 2 else rng.standard_cauchy(n))
    quantile, names = float(rng.choice([0.5, 0.01, 0.25, 0.9])), ["Intercept", *(f"x{j}" for j in range(p))]
    bounds = {str(name): [(0, None), (-0.5, 0.3), (None, -1)][rng.integers(3)] for name in rng.choice(names, seed % 3)}

    fit = pz.fit("y ~ .", table(x, y), quantile=quantile, bounds=bounds)
    expected = least_loss(
        sm.add_constant(x, has_constant="add"), y, quantile, [bounds.get(k, (None, None)) for k in names]
    )
    assert check_loss(fit.residuals, quantile) == pytest.approx(expected, rel=1e-10, abs=1e-10)
    assert fit.history[-1] == pytest.approx(expected, rel=1e-10, abs=1e-10)


@pytest.mark.parametrize(("quantile", "ties"), [(0.5, False), (0.97, False), (0.5, True)])
def test_setting_far_rows_aside_keeps_the_optimum(quantile, ties):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 4, (6000, 3)).astype(float) if ties else rng.standard_t(2, (6000, 3))
    x[:, 2] = np.arange(6000) < 3  # A group that the pilot sample misses.
    y = x @ [1, -2, 30] + (rng.integers(-1, 2, 6000) if ties else rng.normal(size=6000))
    fit = pz.fit("y ~ .", table(x, y), quantile=quantile)
    dual = optimize.linprog(-y, A_eq=sm.add_constant(x).T, b_eq=np.zeros(4), bounds=(quantile - 1, quantile))
    assert check_loss(fit.residuals, quantile) == pytest.approx(-dual.fun, rel=1e-10)


def test_laplace_absolute_and_the_median_are_one_fit():
    data = sm.datasets.stackloss.load().data
    fits = [
        pz.fit("STACKLOSS ~ .", data, **o) for o in ({"loss": "absolute"}, {"family": "laplace"}, {"quantile": 0.5})
    ]
    scale = np.abs(fits[0].residuals).mean()
    for fit in fits:
        assert list(fit.params.values()) == pytest.approx([-39.68985507, 0.83188406, 0.57391304, -0.06086957])
        assert fit.stderr == fits[0].stderr
        assert fit.loglik == pytest.approx(stats.laplace.logpdf(fit.residuals, scale=scale).sum())
        assert fit.aic == pytest.approx(2 * 5 - 2 * fit.loglik)
    assert fits[0].to_dict()["scale"] == pytest.approx(scale)


def test_weights_multiply_the_residual_by_their_root_and_fixed_values_hold():
    rng = np.random.default_rng(2)
    x, w = rng.normal(size=60), rng.uniform(0.1, 9, 60)
    y = 1 + 2 * x + x * x + rng.laplace(size=60)
    fit = pz.fit("y = a + b*x + c*x^2", {"x": x, "y": y}, weights=w, fixed={"c": 1.5}, quantile=0.3)
    expected = least_loss(sm.add_constant(x) * np.sqrt(w)[:, None], np.sqrt(w) * (y - 1.5 * x * x), 0.3)
    assert check_loss(np.sqrt(w) * fit.residuals, 0.3) == pytest.approx(expected, rel=1e-10)
    assert (fit.params["c"], fit.stderr["c"]) == (1.5, 0)


@pytest.mark.parametrize("quantile", [0.5, 0.8])
def test_errors_match_the_theory_when_the_spread_grows(quantile):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 3, 40_000)
    fit = pz.fit("y ~ x", {"x": x, "y": 1 + 2 * x + (0.5 + x) * rng.normal(size=len(x))}, quantile=quantile)
    design = sm.add_constant(x)
    bread = np.linalg.inv(design.T * (stats.norm.pdf(stats.norm.ppf(quantile)) / (0.5 + x)) @ design)
    expected = quantile * (1 - quantile) * bread @ design.T @ design @ bread
    assert list(fit.stderr.values()) == pytest.approx(
        np.sqrt(expected.diagonal()), rel=0.06
    )  # Three of its own errors.


@pytest.mark.parametrize("seed", range(12))
def test_a_curved_fit_meets_the_conditions_for_a_minimum(seed):
    """Whether it is a vertex or on an edge, multipliers within ±1 on the zero residuals cancel the others' pull."""
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 5, 15)
    fit = pz.fit("y = a*exp(-k*x) + c", {"x": x, "y": 5 * np.exp(-x) + 0.4 * rng.normal(size=15)}, loss="absolute")
    a, k, _ = fit.params.values()
    jacobian = np.array([np.exp(-k * x), -a * x * np.exp(-k * x), np.ones(15)])
    zero = np.abs(fit.residuals) < 1e-10
    pull = jacobian[:, ~zero] @ np.sign(fit.residuals[~zero])
    multipliers = np.linalg.lstsq(jacobian[:, zero], pull)[0]
    assert jacobian[:, zero] @ multipliers == pytest.approx(pull, abs=1e-8)
    assert np.abs(multipliers).max() <= 1 + 1e-8


def test_a_curved_minimum_with_no_zero_residual_keeps_its_digits():
    # |-1 - b²| + |9 - b| has its minimum at b = 1/2.
    fit = pz.fit("y = u*b^2 + v*b", {"u": [1, 0], "v": [0, 1], "y": [-1, 9]}, loss="absolute", start={"b": 3})
    assert fit.params["b"] == pytest.approx(0.5, rel=1e-11)


def test_a_profile_interval_ends_where_the_loss_has_risen_equally():
    rng = np.random.default_rng(4)
    x = rng.normal(size=200)
    data = {"x": x, "y": 1 + 2 * x + rng.laplace(size=200)}
    fit = pz.fit("y ~ x", data, loss="absolute")
    ends = fit.confint(method="profile")["x"]
    losses = [np.abs((r := data["y"] - end * x) - np.median(r)).sum() for end in ends]
    assert losses[0] - fit.history[-1] == pytest.approx(losses[1] - fit.history[-1], rel=1e-3)
    assert ends[1] - ends[0] == pytest.approx(2 * 1.97 * fit.stderr["x"], rel=0.35)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_least_loss_that_chases_spikes_names_its_rival(loss):
    x = np.arange(50.0)
    y = 7 * np.exp(-((x - 31) ** 2) / 32) + 0.05 * np.random.default_rng(0).normal(size=50)
    y[[4, 5]] = 60, 55  # More than the area of the true peak.
    fit = pz.fit("y = h*exp(-(x - m)^2/(2*s^2))", {"x": x, "y": y}, loss=loss)
    assert fit.params["m"] == pytest.approx(4.5, abs=0.1)
    assert any(f.code == "rival_optimum" and "bisquare" in f.message for f in fit.findings)


def test_a_quantile_beyond_the_data_has_no_errors():
    fit = pz.fit("y ~ x", {"x": range(30), "y": np.random.default_rng(0).normal(size=30)}, quantile=0.999)
    assert np.isnan(list(fit.stderr.values())).all()
    assert "extreme_quantile" in [finding.code for finding in fit.findings]


@pytest.mark.parametrize("noise", ["laplace", "normal"])
def test_intervals_for_the_median_hold_their_level(noise):
    rng, x, held = np.random.default_rng(0), np.linspace(0, 5, 60), 0
    for _ in range(600):
        low, high = pz.fit("y ~ x", {"x": x, "y": 2 * x + getattr(rng, noise)(size=60)}, loss="absolute").confint()["x"]
        held += low < 2 < high
    assert 0.925 < held / 600 < 0.975  # Nearly three of the simulation's own errors.


def test_the_likelihood_is_rs_only_without_weights():
    """quantreg's logLik is n·(log(τ(1 - τ)) - 1 - log(loss/n))."""
    data, tau = sm.datasets.stackloss.load().data, 0.3
    count, weights = len(data), np.linspace(1, 4, len(data))

    def as_in_r(residuals):
        return count * (np.log(tau * (1 - tau)) - 1 - np.log(np.mean(residuals * (tau - (residuals < 0)))))

    plain, weighted = (pz.fit("STACKLOSS ~ .", data, quantile=tau, weights=w) for w in (None, weights))
    assert plain.loglik == pytest.approx(as_in_r(plain.residuals))
    assert weighted.loglik == pytest.approx(as_in_r(weighted.residuals * weights**0.5) + np.log(weights).sum() / 2)

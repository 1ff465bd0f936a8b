"""Separation against a plain linear programme, and Firth's estimates against their definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit

import piazzi as pz

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPLIT = {"x": [1, 2, 3, 4, 5, 6], "z": [1, 5, 2, 4, 3, 3.5], "y": [0, 0, 0, 1, 1, 1]}
TIED = {"x": [1, 2, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1]}


def test_only_the_column_that_separates_is_named():
    with pytest.raises(pz.FitError, match=r"Complete separation: 'x' predicts 'y'.*firth=True") as error:
        pz.fit("y ~ z + x", SPLIT, family="binomial")
    assert "'z'" not in str(error.value)


@pytest.mark.parametrize(
    "model",
    ["y ~ x", "y = logistic(a + b*x)", "y = logistic(k*(x - m))", "y = erfc((m - x)/s)/2", "y = x^h/(K^h + x^h)"],
)
@pytest.mark.parametrize(("table", "kind"), [(SPLIT, "Complete"), (TIED, "Partial")])
def test_any_form_of_the_model(model, table, kind):
    with pytest.raises(pz.FitError, match=f"{kind} separation: 'x'"):
        pz.fit(model, table, family="binomial")


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_with_no_events(statistics, family, level):
    table = statistics.assign(y=statistics[family] * (statistics.g != level))
    with pytest.raises(pz.FitError, match=f"Partial separation: 'g' predicts .* {(statistics.g == level).sum()} of"):
        pz.fit("y ~ x + g + z", table, family=family)


@pytest.mark.parametrize("model", ["y ~ x", "y ~ 1"])
def test_no_events_at_all(model):
    with pytest.raises(pz.FitError, match="'y' is 0 in all 6 rows"):
        pz.fit(model, SPLIT | {"y": [0] * 6}, family="poisson")


def test_a_rare_column_in_large_data():
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=30_000), np.zeros(30_000)
    y = rng.random(30_000) < expit(x)
    rare[np.flatnonzero(y)[:2]] = 1
    with pytest.raises(pz.FitError, match="'rare' predicts 'y' perfectly in 2 of"):
        pz.fit("y ~ x + rare", {"x": x, "rare": rare, "y": y}, family="binomial")


@pytest.mark.parametrize("overlap", [1e-2, 1e-6])
def test_a_narrow_overlap_is_fitted(overlap):
    x, y = np.array([1, 2, 3 + overlap, 3, 4, 5]), np.array(TIED["y"])
    fit = pz.fit("y ~ x", {"x": x, "y": y}, family="binomial")
    assert abs((x - 3) @ fit.residuals) < 1e-6 * overlap


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_verdict_is_that_of_the_linear_programme(family):
    rng, verdicts = np.random.default_rng(1), []
    for trial in range(60):
        count, width = rng.integers(5, 16), rng.integers(1, 4)
        design = np.c_[np.ones(count), rng.integers(-2, 3, (count, width))]
        linear = design @ np.r_[-1, rng.normal(size=width)]
        y = rng.binomial(1, expit(linear)) if family == "binomial" else rng.poisson(np.exp(linear - 1))
        side = np.where(y == 0, -1, int(family == "binomial"))[:, None]
        signed, inner = design * side, design * (side == 0)
        separated = optimize.linprog(-signed.sum(0), -signed, 0 * y, inner, 0 * y, bounds=(-1, 1)).fun < -1e-7
        table = {f"x{j}": design[:, j + 1] + 1.8e9 * (trial % 2) for j in range(width)} | {"y": y}
        verdicts.append(separated)
        if separated:
            with pytest.raises(pz.FitError, match="eparation"):
                pz.fit("y ~ .", table, family=family)
        else:
            assert_allclose(pz.fit("y ~ .", table, family=family).residuals @ design, 0, atol=1e-8)
    assert 10 < sum(verdicts) < 50


@pytest.mark.parametrize(
    "options", [{"ridge": 1}, {"prior": {"x": (0, 2.5)}}, {"bounds": {"x": (0, 2)}}, {"bounds": {"Intercept": (-3, 3)}}]
)
def test_a_penalty_or_a_bound_keeps_the_estimates_finite(options):
    assert 0.5 < pz.fit("y ~ x", SPLIT, family="binomial", **options).params["x"] < 3


@pytest.mark.parametrize("model", ["y ~ x", "y = logistic(a + b*x)"])
def test_firth_maximises_the_penalised_likelihood(model):
    design, y = np.c_[np.ones(6), SPLIT["x"]], np.array(SPLIT["y"])

    def information(beta):
        return design.T * (expit(design @ beta) * expit(-design @ beta)) @ design

    def loglik(beta):
        return np.sum(y * (design @ beta) - np.logaddexp(0, design @ beta))

    best = optimize.minimize(
        lambda beta: -loglik(beta) - np.linalg.slogdet(information(beta))[1] / 2, [0, 0], method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-14},
    ).x  # fmt: skip
    fit = pz.fit(model, SPLIT, family="binomial", firth=True)
    assert_allclose(list(fit.params.values()), best, rtol=1e-6)
    assert_allclose(fit.cov, np.linalg.inv(information(best)), rtol=1e-6)
    assert fit.loglik == pytest.approx(loglik(best))


def test_firth_adds_a_half_to_each_cell_of_a_table():
    table = {"g": ["a", "b"], "y": [0, 7 / 9], "n": [12, 9]}
    fit = pz.fit("y ~ g - 1", table, family="binomial", weights="n", firth=True)
    assert fit.params == pytest.approx({"g[a]": np.log(0.5 / 12.5), "g[b]": np.log(7.5 / 2.5)}, rel=1e-10)


def test_firth_with_dependent_columns():
    fit = pz.fit("y ~ x + z + I(2*z)", SPLIT, family="binomial", firth=True)
    assert fit.params["x"] == pytest.approx(pz.fit("y ~ x + z", SPLIT, family="binomial", firth=True).params["x"])


@pytest.mark.parametrize("seed", range(40))
def test_a_rare_level_among_heavy_weights_has_its_closed_form_or_is_separated(seed):
    rng, rare = np.random.default_rng(seed), np.arange(3000) < 3
    e, w = np.exp(rng.normal(size=3000)), np.round(10 ** rng.uniform(0, 4, 3000))
    y = rng.poisson(0.5 * e)
    data, model = {"x": rare * 1.0, "e": e, "y": y, "w": w}, "y ~ x + offset(log(e))"
    if y[rare].any():
        rates = [(w * y)[rows].sum() / (w * e)[rows].sum() for rows in (rare, ~rare)]
        assert_allclose(pz.fit(model, data, family="poisson", weights="w").params["x"], np.log(rates[0] / rates[1]))
    else:
        with pytest.raises(pz.FitError, match="Partial separation: 'x'"):
            pz.fit(model, data, family="poisson", weights="w")


def test_separated_rows_are_found_wherever_rounding_leaves_them():
    rng, rare = np.random.default_rng(315), np.arange(3000) < 2
    data = {"x": 1e11 + 1e7 * rare, "u": 1e7 * rare + rng.normal(0, 1e4, 3000), "v": rng.normal(size=3000)}
    data |= {"o": 20 * rare + rng.normal(size=3000), "y": rng.binomial(3, 0.02, 3000) / 3 * ~rare}
    with pytest.raises(pz.FitError, match="Partial separation: 'x'"):
        pz.fit("y ~ x + u + v + offset(o)", data, family="binomial", weights=3)

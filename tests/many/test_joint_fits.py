"""Joint fits, against dense solutions by SciPy and statsmodels."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import curve_fit

import piazzi as pz
from piazzi.pipeline.joint.model import is_tied_form

RATE = "y = Vm*x/(K + x)"
DOSES = np.geomspace(0.02, 2, 10)


def groups_of(count, x, curve, noise, seed=0):
    """`curve` takes x and two numbers from 0 to 1 that belong to the row's group."""
    rng = np.random.default_rng(seed)
    g, x = np.arange(count).repeat(len(x)), np.tile(x, count)
    return {"g": g, "x": x, "y": curve(x, *rng.random((2, count))[:, g]) + rng.normal(0, noise, len(g))}


def rates(count):
    return groups_of(count, DOSES, lambda x, u, _: 100 * (1 + u) * x / (0.1 + x), 3)


def assert_matches_dense(fit, data, dense, **options):
    """`dense` takes x, each row's group, and the parameters in the fit's order."""
    ours = np.array(list(fit.params.values()))
    best, cov = curve_fit(
        lambda x, *p: dense(x, data["g"], np.array(p)),
        data["x"],
        data["y"],
        ours * 1.001,
        ftol=1e-15,
        xtol=1e-15,
        **options,
    )
    errors = np.sqrt(cov.diagonal())
    assert np.abs((ours - best) / errors).max() < 1e-4
    assert np.abs((fit.cov - cov) / np.outer(errors, errors)).max() < 1e-4


@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.parametrize("start", [None, {"K": 50}])
def test_a_shared_constant(count, start):
    data = rates(count)
    fit = pz.fit(RATE, data, by="g", shared=["K"], start=start)
    assert list(fit.params) == [*(f"Vm[{g}]" for g in range(count)), "K"] and fit.dof == 9 * count - 1
    assert_matches_dense(fit, data, lambda x, g, p: p[g] * x / (p[-1] + x))


def test_a_shared_linear_parameter_with_sigma():
    data = groups_of(12, DOSES, lambda x, u, _: 100 * x / (0.05 + u / 5 + x), 2)
    sigma = 1 + data["x"]
    fit = pz.fit(RATE, data, by="g", shared="Vm", sigma=sigma)
    assert_matches_dense(fit, data, lambda x, g, p: p[0] * x / (p[1 + g] + x), sigma=sigma, absolute_sigma=True)


def test_peaks_anywhere_share_a_width():
    data = groups_of(25, np.linspace(0, 10, 50), lambda x, u, v: (1 + u) * np.exp(-((x - 1 - 8 * v) ** 2) / 0.18), 0.05)
    fit = pz.fit("y = a*exp(-(x - m)^2/(2*s^2))", data, by="g", shared=["s"])
    assert fit.params["s"] == pytest.approx(0.3, abs=0.01) and fit.sigma < 0.055
    assert_matches_dense(fit, data, lambda x, g, p: p[g] * np.exp(-((x - p[25 + g]) ** 2) / (2 * p[-1] ** 2)))


@pytest.mark.parametrize(("common", "others"), [(0.4, (3, 8)), (6, (0.3, 1))])
def test_the_shared_one_of_two_decays_may_be_either(common, others):
    def curve(x, u, v):
        return (1 + u) * np.exp(-x / common) + 2 * np.exp(-x / np.interp(v, (0, 1), others))

    data = groups_of(6, np.linspace(0, 15, 80), curve, 0.003)
    fit = pz.fit("y = a*exp(-x/t) + b*exp(-x/u)", data, by="g", shared=["t"])
    assert fit.params["t"] == pytest.approx(common, rel=0.02) and fit.sigma < 0.0035


def test_a_shared_frequency_and_a_shared_step():
    x = np.linspace(0, 10, 61)
    data = groups_of(10, x, lambda x, u, v: (1 + u) * np.sin(7.3 * x + 6 * v), 0.2)
    waves = pz.fit("y = a*sin(w*x + p)", data, by="g", shared=["w"]).params
    assert waves["w"] == pytest.approx(7.3, abs=0.01)
    assert all(waves[f"a[{g}]"] > 0 and abs(waves[f"p[{g}]"]) <= math.pi for g in range(10))
    data = groups_of(10, x, lambda x, u, v: np.where(x < 6.1, u, 1.5 + v), 0.2)
    step = pz.fit("y = where(x < c, a, b)", data, by="g", shared=["c"])
    assert 6 < step.params["c"] < 6.17 and math.isnan(step.stderr["c"])


def test_groups_too_small_to_be_fitted_alone():
    data = groups_of(40, np.array([0.5, 2.0]), lambda x, u, _: (1 + 4 * u) * np.exp(-x / 1.5) + 0.7, 0.01)
    fit = pz.fit("y = a*exp(-x/t) + c", data, by="g", shared=["t", "c"])
    assert_matches_dense(fit, data, lambda x, g, p: p[g] * np.exp(-x / p[-2]) + p[-1])


def test_exact_data_is_recovered():
    data = groups_of(12, DOSES, lambda x, u, _: (1 + u) * x / (0.1 + x), 0)
    assert pz.fit(RATE, data, by="g", shared=["K"]).params["K"] == pytest.approx(0.1, rel=1e-13)


def test_with_nothing_shared_the_estimates_are_the_separate_ones():
    data = rates(12)
    fit, apart = pz.fit(RATE, data, by="g"), pz.fit_many(RATE, data, by="g")
    assert [fit.params[f"K[{g}]"] for g in range(12)] == pytest.approx(apart.params["K"], rel=1e-9)
    assert fit.rss == pytest.approx(apart.rss.sum(), rel=1e-12)
    assert pz.fit(RATE, data, by="g", shared=["K", "Vm"]).params == pytest.approx(pz.fit(RATE, data).params)


@pytest.mark.parametrize(("shared", "formula"), [("x", "y ~ 0 + C(g) + x"), ("Intercept", "y ~ C(g):x")])
def test_lines_match_statsmodels(shared, formula):
    data = groups_of(5, np.arange(6.0), lambda x, u, v: u + (1 + v) * x, 0.1)
    fit, oracle = pz.fit("y ~ x", data, by="g", shared=shared), smf.ols(formula, pd.DataFrame(data)).fit()
    assert list(fit.params.values()) == pytest.approx(list(oracle.params), rel=1e-11)
    assert fit.cov == pytest.approx(oracle.cov_params().to_numpy(), rel=1e-9, abs=1e-15)
    new = {"g": [4, 0], "x": [2.5, 5]}
    assert np.column_stack(fit.interval(new)) == pytest.approx(oracle.get_prediction(pd.DataFrame(new)).conf_int())


def test_epoch_seconds_cost_no_digits():
    data = groups_of(5, np.arange(6.0), lambda x, u, _: u + x, 0.1)
    near, far = (pz.fit("y ~ x", data | {"x": data["x"] + t}, by="g", shared="x") for t in (0, 1.8e9))
    assert far.params["x"] == pytest.approx(near.params["x"], rel=1e-13)
    assert far.fitted == pytest.approx(near.fitted, abs=1e-13)
    assert far.params["Intercept[2]"] == pytest.approx(
        near.params["Intercept[2]"] - 1.8e9 * near.params["x"], rel=1e-13
    )


@pytest.mark.parametrize("model", ["y ~ x", "y = a*exp(b*x)"])
def test_counts_match_statsmodels(model):
    data = groups_of(12, np.linspace(0, 2, 9), lambda x, u, _: np.exp(2 + u + x), 0)
    data["y"] = np.random.default_rng(2).poisson(data["y"])
    slope = "x" if "~" in model else "b"
    fit = pz.fit(model, data, by="g", shared=slope, family="poisson")
    oracle = smf.glm("y ~ 0 + C(g) + x", pd.DataFrame(data), family=sm.families.Poisson()).fit(tol=1e-13)
    found = fit.params[slope], fit.stderr[slope], fit.loglik, fit.deviance
    assert found == pytest.approx((oracle.params["x"], oracle.bse["x"], oracle.llf, oracle.deviance), rel=1e-7)


@pytest.mark.parametrize(
    ("y", "words"), [([0, 1, 0, 1, 0, 0, 0, 0], "group 'b'"), ([0, 0, 1, 1, 0, 1, 1, 1], "finite")]
)
def test_separation_is_an_error(y, words):
    with pytest.raises(pz.FitError, match=words):
        pz.fit("y ~ x", {"g": list("aaaabbbb"), "x": [1, 2, 3, 4] * 2, "y": y}, by="g", shared="x", family="binomial")


def test_a_runaway_is_an_error():
    data = groups_of(4, DOSES, lambda x, u, _: (1 + u) * x, 0)
    with pytest.raises(pz.FitError):
        pz.fit(RATE, data, by="g", shared=["K"])


def test_bounds_hold_in_every_group():
    data = rates(10)
    fit = pz.fit(RATE, data, by="g", shared=["K"], bounds={"Vm": (None, 170)})
    held = [g for g in range(10) if fit.params[f"Vm[{g}]"] == 170]
    assert held and {f.names[0] for f in fit.findings if f.code == "at_bound"} == {f"Vm[{g}]" for g in held}
    terms = " + ".join(f"V{g}*(g == {g})" for g in range(10))
    dense = pz.fit(f"y = ({terms})*x/(K + x)", data, fixed={f"V{g}": 170 for g in held})
    assert (fit.params["K"], fit.rss) == pytest.approx((dense.params["K"], dense.rss), rel=1e-9)
    assert fit.stderr["K"] / fit.sigma == pytest.approx(dense.stderr["K"] / dense.sigma, rel=1e-7)
    assert pz.fit(RATE, data, by="g", shared=["K"], bounds={"K": (0.2, 1)}).params["K"] == 0.2
    assert pz.fit(RATE, data, by="g", fixed={"K": 0.1}).stderr["K"] == 0


def test_what_the_data_leaves_open_is_nan_and_named():
    data = {"g": list("aaaabbbbc"), "x": [1, 2, 3, 4] * 2 + [2], "y": [1, 2, 3.1, 4, 2, 4, 6.1, 8, 5]}
    short = pz.fit("y = a + b*x + c*x^2", data, by="g", shared=["c"])
    assert [name for name, value in short.params.items() if math.isnan(value)] == ["a[c]", "b[c]"]
    assert short.predict({"g": ["c"], "x": [2]}) == pytest.approx(5) and short.dof == 3
    absorbed = pz.fit("y = a + c + b*x", data, by="g", shared=["c", "b"])
    plain = pz.fit("y = a + b*x", data, by="g", shared=["b"])
    assert [name for name, value in absorbed.params.items() if not math.isnan(value)] == ["b"]
    assert absorbed.stderr["b"] == pytest.approx(plain.stderr["b"]) and absorbed.fitted == pytest.approx(plain.fitted)


def test_groups_of_two_columns():
    data = rates(3)
    data |= {"lab": np.array(["east", "east", "west"])[data["g"]], "day": np.array([1, 2, 1])[data["g"]]}
    fit, plain = (pz.fit(RATE, data, by=by, shared=["K"]) for by in (["lab", "day"], "g"))
    assert list(fit.params) == ["Vm[east, 1]", "Vm[east, 2]", "Vm[west, 1]", "K"]
    assert fit.fitted == pytest.approx(plain.fitted)
    assert np.isnan(fit.predict({"lab": ["west"] * 2, "day": [1, 2], "x": 1})).tolist() == [False, True]


def test_it_is_an_ordinary_fit(tmp_path):
    data, new = rates(4), {"g": [3, 1], "x": [0.5, 1]}
    fit = pz.fit(RATE, data, by="g", shared=["K"])
    assert fit.predict(new)[0] == pytest.approx(fit.params["Vm[3]"] * 0.5 / (fit.params["K"] + 0.5))
    fit.save(tmp_path / "joint.json")
    for copy in (pickle.loads(pickle.dumps(fit)), pz.load(tmp_path / "joint.json")):
        assert np.array_equal(copy.interval(new), fit.interval(new))
    assert fit.confint(method="profile")["K"] == pytest.approx(fit.confint()["K"], rel=0.02)
    assert fit.diagnostics()["leverage"].sum() == pytest.approx(5)
    with pytest.raises(pz.DataError, match="not seen"):
        fit.predict({"g": [9], "x": [1]})


def test_compare_tests_one_joint_fit_against_another():
    data = rates(3)
    small, large = pz.fit(RATE, data, by="g", shared=["K"]), pz.fit(RATE, data, by="g")
    statistic = (small.rss - large.rss) / 2 / (large.rss / large.dof)
    assert pz.compare(small, large)["statistic"].drop_nulls().to_list() == pytest.approx([statistic])
    problems = [fit._problem for fit in (pz.fit(RATE, data), small, large, pz.fit(RATE, data, by="g", shared="Vm"))]
    tied = {(i, j) for i in range(4) for j in range(4) if is_tied_form(problems[i], problems[j])}
    assert tied == {(0, 1), (0, 2), (0, 3), (1, 2), (3, 2)}
    assert is_tied_form(pz.fit(RATE, data, by="g", fixed={"K": 0.1})._problem, small._problem)
    assert not is_tied_form(small._problem, pz.fit(RATE, data, by="g", bounds={"K": (0.2, 1)})._problem)


def test_more_parameters_than_a_plain_model_may_have():
    data = rates(2500)
    fit = pz.fit(RATE, data, by="g", shared=["K"], start={"K": 0.2})
    held = pz.fit_many(RATE, data, by="g", fixed={"K": fit.params["K"]})
    assert fit.rss == pytest.approx(held.rss.sum(), rel=1e-12) and abs(fit.params["K"] - 0.1) < 4 * fit.stderr["K"]
    low, high = fit.interval({"g": [7], "x": [2]})
    assert (high - low)[0] == pytest.approx(2 * 1.96 * fit.stderr["Vm[7]"] * 2 / 2.1, rel=1e-2)


def test_an_untraced_function_and_a_robust_loss():
    data = rates(3)
    plain = pz.fit(RATE, data, by="g", shared=["K"])
    fit = pz.fit(lambda x, Vm, K: np.array([Vm * float(v) / (K + float(v)) for v in x]), data, by="g", shared=["K"])
    assert fit.params == pytest.approx(plain.params, rel=1e-7) and fit.fitted == pytest.approx(plain.fitted)
    data["y"][4] += 500
    assert pz.fit(RATE, data, by="g", shared=["K"], loss="bisquare").params == pytest.approx(plain.params, rel=0.05)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (RATE, {"shared": ["k"]}, "not a parameter"),
        (RATE, {"shared": 3}, "List the parameters"),
        ("y = a + b*log(x - 1)", {"shared": ["b"]}, "row 1"),
        ("y ~ poly(x, 10)", {}, "Too few rows"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, options, words):
    with pytest.raises(pz.PiazziError, match=words):
        pz.fit(model, rates(3), by="g", **options)


@pytest.mark.parametrize("shared", [["b"], ["b", "c"]])
@pytest.mark.parametrize("seed", range(3))
def test_a_redundant_model_gives_only_what_is_determined(shared, seed):
    data = groups_of(4, DOSES, lambda x, u, _: (1 + u) * np.exp(x), 0.01, seed)
    fit = pz.fit("y = a*exp(b*x + c)", data, by="g", shared=shared)
    plain = pz.fit("y = a*exp(b*x)", data, by="g", shared="b")
    assert [name for name, value in fit.params.items() if not math.isnan(value)] == ["b"]
    assert (fit.params["b"], fit.stderr["b"]) == pytest.approx((plain.params["b"], plain.stderr["b"]))


@pytest.mark.parametrize(
    ("family", "model", "slope"),
    [
        ("gamma", "y ~ x", "x"),
        ("gamma", "y = a*exp(b*x)", "b"),
        ("binomial", "y ~ x", "x"),
        ("binomial", "y = logistic(b*(x - m))", "b"),
    ],
)
def test_weighted_families_match_statsmodels(family, model, slope):
    data, rng = groups_of(12, np.linspace(0, 2, 9), lambda x, u, _: x - 1 - u, 0), np.random.default_rng(3)
    n = rng.integers(5, 30, len(data["y"]))
    if family == "gamma":
        data["y"], theirs = rng.gamma(n, np.exp(data["y"]) / n), sm.families.Gamma(sm.families.links.Log())
    else:
        data["y"], theirs = rng.binomial(n, 1 / (1 + np.exp(-data["y"]))) / n, sm.families.Binomial()
    fit = pz.fit(model, data, by="g", shared=slope, family=family, weights=n)
    oracle = smf.glm("y ~ 0 + C(g) + x", pd.DataFrame(data), family=theirs, var_weights=n).fit(tol=1e-13)
    found = fit.params[slope], fit.stderr[slope], fit.deviance, fit.dof
    assert found == pytest.approx((oracle.params["x"], oracle.bse["x"], oracle.deviance, oracle.df_resid), rel=1e-7)
    assert fit.fitted == pytest.approx(oracle.fittedvalues.to_numpy(), rel=1e-7)


@pytest.mark.parametrize(
    ("model", "curve"), [(RATE, lambda x, Vm, K: Vm * x / (K + x)), ("y = Vm + K*x", lambda x, Vm, K: Vm + K * x)]
)
def test_one_groups_copy_can_be_fixed(model, curve):
    data = rates(4)
    fit = pz.fit(model, data, by="g", shared=["K"], fixed={"Vm[0]": 150})
    best, cov = curve_fit(
        lambda x, *p: curve(x, np.array([150, *p[:3]])[data["g"]], p[3]), data["x"], data["y"], [150, 150, 150, 0.1],
        ftol=1e-15, xtol=1e-15,
    )  # fmt: skip
    assert list(fit.params.values()) == pytest.approx([150, *best], rel=1e-6) and fit.dof == 36
    assert list(fit.stderr.values()) == pytest.approx([0, *np.sqrt(cov.diagonal())], rel=1e-5)
    with pytest.raises(pz.FormulaError, match="not a parameter"):
        pz.fit(model, data, by="g", shared=["K"], fixed={"Vm[4]": 150})


def test_a_large_joint_fit_is_saved_and_compared(tmp_path):
    data, new = rates(2100), {"g": [2099, 1], "x": [0.5, 1]}
    small, large = (pz.fit(RATE, data, by="g", shared=shared, start={"K": 0.1}) for shared in (["K"], []))
    small.save(tmp_path / "joint.json")
    loaded = pz.load(tmp_path / "joint.json")
    assert loaded.stderr == small.stderr and np.array(loaded.interval(new)) == pytest.approx(
        np.array(small.interval(new))
    )
    statistic = (small.rss - large.rss) / 2099 / (large.rss / large.dof)
    assert pz.compare(small, large)["statistic"].drop_nulls().to_list() == pytest.approx([statistic])

import tracemalloc

import formulaic
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support import NIST, digits, finding, reference_cases

import piazzi as pz


def exact_fit(basis, y):
    """Estimates and standard errors at 120 digits. `basis` has a row of exact numbers per point."""
    with mp.workdps(120):
        design, response = mp.matrix(basis), mp.matrix(list(y))
        inverse = (design.T * design) ** -1
        estimates = inverse * (design.T * response)
        variance = mp.norm(response - design * estimates) ** 2 / (design.rows - design.cols)
        return [float(b) for b in estimates], [float(mp.sqrt(variance * inverse[j, j])) for j in range(design.cols)]


def test_textbook_answers(examples):
    rulers = examples / "rulers.csv"
    readings = np.array([10.2, 10.3, 9.8, 9.9, 9.8])
    assert pz.fit("length = m", rulers).params["m"] == approx(10.0, rel=1e-15)
    assert pz.fit("length = m", rulers, loss="absolute").params["m"] == approx(9.9)
    assert pz.fit("log(length) = log(m)", rulers).params["m"] == approx(readings.prod() ** 0.2, rel=1e-13)
    assert pz.fit("1/length = 1/m", rulers).params["m"] == approx(5 / (1 / readings).sum(), rel=1e-13)

    ships = pz.fit("width = a*length + b", examples / "warships.csv")
    assert ships.params == approx({"a": 0.16123404, "b": -8.6450715}, rel=2e-8)
    assert ships.r2 == approx(0.92217, abs=5e-6)

    line = pz.fit("y = a + b*x", examples / "four_points.csv")
    assert (*line.params.values(), line.rss) == approx((3.5, 1.4, 4.2), rel=1e-15)
    with pytest.warns(pz.ExtrapolationWarning):
        assert line.predict({"x": [5]}) == approx([10.5])

    parabola = pz.fit("y = a*x^2 + b*x + c", examples / "parabola.csv")
    assert list(parabola.params.values()) == approx([0.56142857, 0.82871429, 1.156], rel=1e-8)


def test_nist_linear_and_univariate():
    cases = [case for case in reference_cases(NIST) if case["kind"] != "nonlinear"]
    assert len(cases) == 20
    for case in cases:
        fit = pz.fit(case["model"], NIST / case["file"])
        if case["kind"] == "univariate":
            exact = case["exact_for_float64"]
            assert min(digits(fit.params["b0"], exact["mean"]), digits(fit.sigma, exact["sd"])) >= 13, case["name"]
            continue
        for name, value in case["certified"]["params"].items():
            assert digits(fit.params[name], value) >= 13, case["name"]
            assert digits(fit.stderr[name], case["certified"]["stderr"][name]) >= 12, case["name"]


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(1, 9), st.sampled_from([0, 7, 2024, 1.8e9]), st.integers(-9, 9), st.integers(0, 999))
def test_polynomials_keep_their_digits_at_any_offset_and_scale(degree, offset, decade, seed):
    rng = np.random.default_rng(seed)
    x, y = (offset + rng.uniform(0, 100, 25)) * 10.0**decade, rng.normal(size=25)
    fit = pz.fit(f"y ~ poly(x, {degree})", {"x": x, "y": y})
    with mp.workdps(400):
        design = mp.matrix([[(mp.mpf(v) / x.max()) ** k for k in range(degree + 1)] for v in x])
        scaled = mp.lu_solve(design.T * design, design.T * mp.matrix(list(y)))
        expected = [float(b / mp.mpf(x.max()) ** k) for k, b in enumerate(scaled)]
        curve = [float(value) for value in design * scaled]
    assert list(fit.params.values()) == approx(expected, rel=1e-13, abs=0)
    assert fit.predict({"x": x}) == approx(curve, abs=1e-9)


def test_a_basis_that_cannot_be_centred_keeps_its_digits():
    x = np.linspace(100, 101, 30)
    y = np.random.default_rng(0).normal(size=30)
    fit = pz.fit("y = a*x + b*x^3 + c*x^4/3 + d/x", {"x": x, "y": y})
    with mp.workdps(120):
        estimates, errors = exact_fit([[v, v**3, v**4 / 3, 1 / v] for v in map(mp.mpf, x)], y)
    assert list(fit.params.values()) == approx(estimates, rel=1e-13, abs=0)
    assert list(fit.stderr.values()) == approx(errors, rel=1e-13, abs=0)


def test_constant_factors_and_signs_of_terms():
    x = np.arange(5.0, 15.0)
    fit = pz.fit("y = h - v*x - g*x^2/6", {"x": x, "y": 7 - 2 * x - 1.5 * x**2})
    assert fit.params == approx({"h": 7, "v": 2, "g": 9}, rel=1e-14)


@pytest.mark.parametrize(("closeness", "noise"), [(1, 1), (1, 1e-9), (1e-2, 1), (1e-7, 1e-3)])
def test_large_fits_raise_their_own_precision(closeness, noise):
    rng = np.random.default_rng(0)
    u, other, error = rng.integers(-(2**20), 2**20, (3, 300_000))
    v, y = u * round(1 / closeness) + other, (3 * u - other) * round(1 / noise) + error + 10**9
    columns = [np.ones(len(u), dtype=object), u.astype(object), v.astype(object), y.astype(object)]
    gram = [[a @ b for b in columns] for a in columns]  # Integer arithmetic: no rounding.
    with mp.workdps(80):
        whole = mp.matrix([[mp.mpf(entry) for entry in row] for row in gram])
        inverse = whole[:3, :3] ** -1
        estimates = inverse * whole[:3, 3]
        rss = whole[3, 3] - (whole[3, :3] * estimates)[0]
        errors = [float(mp.sqrt(rss / (len(u) - 3) * inverse[j, j])) for j in range(3)]
    fit = pz.fit("y ~ u + v", {"u": u, "v": v, "y": y})
    assert list(fit.params.values()) == approx([float(b) for b in estimates], rel=1e-13, abs=0)
    assert list(fit.stderr.values()) == approx(errors, rel=1e-12, abs=0)


@pytest.mark.parametrize("model", ["y ~ g + x", "y ~ x*g + h", "y ~ g + x:g + offset(w) - 1", "y ~ C(k) + poly(x, 2)"])
def test_a_large_category_agrees_with_its_dense_design(model):
    rng = np.random.default_rng(3)
    k, x, w = rng.integers(60, size=1500), rng.normal(50, 1, 1500), rng.uniform(1, 2, 1500)
    data = pd.DataFrame({"k": 3 * k, "g": [f"L{j:02}" for j in k], "h": rng.choice(list("abc"), 1500), "x": x, "w": w})
    data["y"] = np.sin(k) + x + rng.normal(size=1500)
    fit = pz.fit(model, data, weights="w")
    dense = model.replace("+ offset(w)", "").replace("poly(x, 2)", "x + I(x**2)")
    response, design = formulaic.model_matrix(dense, data)
    peer = sm.WLS(response["y"] - w * ("offset" in model), design, w).fit()
    assert sorted(fit.params.values()) == approx(sorted(peer.params), rel=1e-6)
    assert sorted(fit.stderr.values()) == approx(sorted(peer.bse), rel=1e-6)
    assert fit.rss == approx(peer.ssr, rel=1e-10)


@pytest.mark.parametrize(("levels", "extra"), [(1500, ""), (40, " + z")])
def test_many_levels_agree_with_the_within_estimator(levels, extra):
    """z is constant in each level, so only the slope of x is determined beside it."""
    rng = np.random.default_rng(0)
    x, effects = rng.normal(5, 1, (levels, 20)), rng.normal(size=(levels, 1))
    y, g = 2 * x + effects + rng.normal(size=x.shape), np.repeat(np.arange(levels), 20)
    fit = pz.fit("y ~ x + C(g)" + extra, {"g": g, "z": np.sqrt(g), "x": x.ravel(), "y": y.ravel()})
    u, v = ((values - values.mean(axis=1, keepdims=True)).ravel() for values in (x, y))
    slope = u @ v / (u @ u)
    error = np.sqrt(np.sum((v - slope * u) ** 2) / (19 * levels - 1) / (u @ u))
    assert (fit.params["x"], fit.stderr["x"], fit.dof) == approx((slope, error, 19 * levels - 1), rel=1e-10)
    means = (y - slope * x).mean(axis=1)
    assert fit.params["Intercept"] == approx(means[0])
    assert fit.params["C(g)[T.7]"] == approx(np.nan if extra else means[7] - means[0], nan_ok=True)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_columns_too_extreme_to_square(size):
    fit = pz.fit("y = a + b*x", {"x": np.array([1, 2, 3, 4]) * size, "y": [6, 5, 7, 10]})
    assert (fit.params["a"], fit.params["b"] * size, fit.stderr["b"] * size) == approx((3.5, 1.4, 0.42**0.5))


@pytest.mark.parametrize("weighted", [False, True])
def test_every_figure_agrees_with_statsmodels(weighted):
    rng = np.random.default_rng(1)
    x, w = rng.uniform(0, 6, 40), rng.uniform(0.5, 2, 40) if weighted else None
    y = 1 + 0.5 * x + 2 * np.sin(x) + rng.normal(size=40)
    fit = pz.fit("y = a + b*x + c*sin(x)", {"x": x, "y": y}, weights=w)
    peer = sm.WLS(y, np.column_stack([x**0, x, np.sin(x)]), 1.0 if w is None else w).fit()
    table = fit.table()
    assert table["parameter"].to_list() == ["a", "b", "c"]
    expected = np.column_stack([peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()])
    assert table.drop("parameter").to_numpy() == approx(expected, rel=1e-10)
    assert fit.cov == approx(peer.cov_params(), rel=1e-10)
    assert (fit.nobs, fit.dof) == (40, 37)
    assert (fit.rss, fit.r2, fit.sigma, fit.rmse) == approx(
        (peer.ssr, peer.rsquared, peer.scale**0.5, (peer.ssr / 40) ** 0.5)
    )
    # As in R, the scale counts as a parameter.
    assert (fit.loglik, fit.aic, fit.bic) == approx((peer.llf, peer.aic + 2, peer.bic + np.log(40)))
    assert (fit.fitted, fit.residuals) == (approx(peer.fittedvalues), approx(peer.resid))


def test_a_known_sigma_gives_absolute_errors_and_the_normal_likelihood():
    x, y, s = np.arange(4.0), np.array([0, 1, 2, 6.0]), np.array([1, 1, 1, 3.0])
    for sigma in (s, "s", "1 + 2*(x > 2)"):
        fit = pz.fit("y = a + b*x", {"x": x, "y": y, "s": s}, sigma=sigma)
        design = np.column_stack([x**0, x]) / s[:, None]
        assert fit.cov == approx(np.linalg.inv(design.T @ design))
        assert fit.loglik == approx(-np.sum(0.5 * (fit.residuals / s) ** 2 + np.log(s * np.sqrt(2 * np.pi))))
        assert fit.aic == approx(4 - 2 * fit.loglik)


def test_columns_dependent_up_to_rounding_are_named_and_the_rest_is_right():
    rng = np.random.default_rng(2)
    u, v, w, y = rng.normal(size=(4, 50)) + np.array([[1000], [0], [0], [0]])
    data = {"u": u, "v": v, "w": w, "mix": 0.1 * u + 0.3 * v, "y": y}
    fit, plain = pz.fit("y ~ u + v + mix + w", data), pz.fit("y ~ u + v + w", data)
    assert finding(fit, "unidentifiable").names == ("u", "v", "mix")
    for name in ("Intercept", "w"):
        assert (fit.params[name], fit.stderr[name]) == approx((plain.params[name], plain.stderr[name]), rel=1e-9)
    assert fit.dof == plain.dof


def test_a_constant_or_empty_column_is_undetermined():
    data = {"x": [1, 2, 3, 4], "k": [5.1] * 4, "z": [0] * 4, "y": [6, 5, 7, 10]}
    for model, unknown in (("y ~ x + k", ("Intercept", "k")), ("y ~ x + z", ("z",)), ("y ~ x + z - 1", ("z",))):
        assert finding(pz.fit(model, data), "unidentifiable").names == unknown
    assert pz.fit("y ~ k + z + x", data).params["x"] == approx(1.4)


def test_a_transformed_left_side_predicts_in_the_responses_units():
    x = np.arange(1.0, 6.0)
    for left, y in (
        ("log(y)", np.exp(1 + x / 4)),
        ("1/y", 1 / (1 + x / 4)),
        ("y^2", np.sqrt(1 + x / 4)),
        ("y/x", x * (1 + x / 4)),
        ("log(y/(1 - y))", 1 / (1 + np.exp(-1 - x / 4))),
    ):
        fit = pz.fit(f"{left} = a + b*x", {"x": x, "y": y})
        assert fit.predict({"x": x}) == approx(y)
        assert fit.predict({"x": x}, scale="model") == approx(1 + x / 4)


@pytest.mark.parametrize("model", ["y ~ poly(x, 9)", "y = a*exp(b*x) + c*sin(3*x) + d*x + e*x^2"])
def test_large_columns_are_not_copied_and_no_jacobian_is_stored(model):
    x = np.linspace(0, 1, 2_000_000)
    data = {"x": x, "y": np.exp(4 * x) + np.random.default_rng(0).normal(0, 0.01, len(x))}
    options = {} if "~" in model else {"start": {"b": 3.9}}
    pz.fit(model, data, **options)
    tracemalloc.start()
    try:
        pz.fit(model, data, **options)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()

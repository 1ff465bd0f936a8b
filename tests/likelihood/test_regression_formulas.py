"""Regression formulas against formulaic's design matrices and statsmodels' fits."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import piazzi as pz


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 3, 150) for name in ("x", "z", "y")}
    levels = {"g": ["b", "a", "c"], "h": ["on", "off"], "k": [10, 2, 3], "flag": [True, False]}
    return pd.DataFrame(columns | {name: rng.choice(values, 150) for name, values in levels.items()})


@pytest.mark.parametrize(
    "right",
    [
        "1", "x", "x + z", "x - 1", "0 + x", "x + 0", "-1 + x", "x:z", "x*z", "x*z - x", "g", "g - 1", "g + h - 1",
        "g*h", "g:h", "g:h - 1", "g + g:h", "x*g", "g*x", "x:g", "x + x:g", "g + x:g - 1", "x*g*h", "x:g:h", "C(k)",
        "C(k)*x", "C(k):g", "C(g)", "(x + z)*g", "(x + z):(g + h)", "log(x) + exp(z)", "x + x", "x:x", "x:z + z:x",
        "g:h + g", "x + z - z", "x*g - x:g",
    ],
)  # fmt: skip
def test_names_and_estimates_are_those_of_formulaic(table, right):
    design = formulaic.model_matrix(right, table)
    expected = dict(zip(design.columns, np.linalg.lstsq(design.to_numpy(float), table.y)[0], strict=True))
    fit = pz.fit(f"y ~ {right}", table)
    assert list(fit.params) == list(expected)
    assert fit.params == pytest.approx(expected, rel=1e-8)


def test_random_formulas_are_coded_as_by_formulaic(table):
    rng = np.random.default_rng(1)
    for _ in range(40):
        terms = [":".join(rng.permutation(["x", "g", "h", "C(k)"])[: rng.integers(1, 4)]) for _ in range(3)]
        right = " + ".join(terms) + rng.choice(["", " - 1"])
        matrix = formulaic.model_matrix(right, table)
        design = matrix.to_numpy(float)
        fit = pz.fit(f"y ~ {right}", table)
        assert list(fit.params) == list(matrix.columns), right
        assert_allclose(fit.fitted, design @ np.linalg.lstsq(design, table.y)[0], rtol=1e-8, err_msg=right)


def test_the_whole_table_agrees_with_statsmodels(table):
    fit, expected = pz.fit("log(y) ~ x*g + C(k)", table), smf.ols("np.log(y) ~ x*g + C(k)", table).fit()
    ours, names = fit.table(), list(fit.params)
    for column, values in (("stderr", expected.bse), ("p_value", expected.pvalues), ("low", expected.conf_int()[0])):
        assert_allclose(ours[column], values[names], rtol=1e-9)
    assert (fit.r2, fit.loglik, fit.aic) == pytest.approx((expected.rsquared, expected.llf, expected.aic + 2))


@pytest.mark.parametrize(
    ("formula", "names", "equation"),
    [
        ("y ~ poly(x, 2)", ["Intercept", "x", "x^2"], "y = a + b*x + c*x^2"),
        ("y ~ poly(x - 2, 2)", ["Intercept", "x - 2", "(x - 2)^2"], "y = a + b*(x - 2) + c*(x - 2)^2"),
        ("y ~ I((x-5)^2)", ["Intercept", "I((x-5)^2)"], "y = a + b*(x - 5)^2"),
        ("y ~ x + offset(2*z)", ["Intercept", "x"], "y = a + b*x + 2*z"),
        ("y ~ I(x > 2)", ["Intercept", "I(x > 2)"], "y = a + b*(x > 2)"),
        ("y ~ flag", ["Intercept", "flag"], "y = a + b*flag"),
        ("y ~ . - g - h - k - flag", ["Intercept", "x", "z"], "y = a + b*x + c*z"),
        ("y ~ x + I(x) + poly(x, 1) - I(x)", ["Intercept", "x"], "y = a + b*x"),
    ],
)
def test_terms_mean_what_an_equation_does(table, formula, names, equation):
    fit = pz.fit(formula, table)
    assert list(fit.params) == names
    assert_allclose(list(fit.params.values()), list(pz.fit(equation, table).params.values()), rtol=1e-10)


def test_a_dot_leaves_out_the_response_and_the_weights(table):
    assert list(pz.fit("log(y) ~ .", table[["x", "y", "z"]], weights="z").params) == ["Intercept", "x"]


def test_categories_are_remembered(table):
    fit = pz.fit("y ~ g + C(k)", table)
    expected = fit.params["Intercept"] + fit.params["g[T.c]"] + fit.params["C(k)[T.10]"]
    assert fit.predict({"g": ["c"], "k": [10]}) == pytest.approx([expected])
    for new in ({"g": ["a", "d"], "k": [2, 2]}, {"g": ["a", "a"], "k": [2, 4]}):
        with pytest.raises(pz.DataError, match="row 2, a level that the fit has not seen"):
            fit.predict(new)


def test_a_level_whose_rows_are_all_dropped_is_forgotten(table):
    assert list(pz.fit("y ~ g", table.assign(y=table.y.where(table.g != "a"))).params) == ["Intercept", "g[T.c]"]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x^2", r"I\(x\^2\)"), ("x/z", r"I\(a/b\)"), ("a + b*x", "write an equation"),
        ("2*x", "A number cannot"),
        ("x +", "term is missing"), ("(x + z", "never closed"), ("poly(x)", "whole degree"), ("poly(x, 1.5)", "whole"),
        ("0", "no parameter"), ("x z", "operator is missing"), ("x ~ z", "not expected"),
        ("open(x)", "no function"),
        ("x - offset(z)", "offset"), ("x:offset(z)", "offset"), ("g*offset(z)", "offset"), ("x + y", "both sides"),
        ("factor(k)", r"C\(k\)"), ("x + (1 | g)", "[Rr]andom effects"),
    ],
)  # fmt: skip
def test_mistakes_show_what_was_meant(table, right, message):
    with pytest.raises(pz.FormulaError, match=message):
        pz.fit(f"y ~ {right}", table)


@pytest.mark.parametrize(("right", "message"), [("log(g)", "needs a number"), ("C(one)", "only one level")])
def test_columns_that_cannot_serve(table, right, message):
    with pytest.raises(pz.DataError, match=message):
        pz.fit(f"y ~ {right}", table.assign(one=1))

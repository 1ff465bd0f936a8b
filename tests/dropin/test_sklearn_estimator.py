import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import piazzi as pz
from piazzi.api.sklearn import FormulaRegressor

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (40, 3))
Y = 1 + X @ [2, -1, 0.5] + RNG.normal(0, 0.1, 40)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks_pass():
    results = check_estimator(FormulaRegressor(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 50


def test_the_default_is_linear_regression():
    ours, theirs = (model.fit(X, Y, sample_weight=X[:, 0]) for model in (FormulaRegressor(), LinearRegression()))
    np.testing.assert_allclose(list(ours.params_.values()), [theirs.intercept_, *theirs.coef_], rtol=1e-10)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(ours)).predict(X + 1), theirs.predict(X + 1), rtol=1e-10)


@pytest.mark.parametrize("features", [X[:3], np.column_stack([X, X[:, 0]])])
def test_undetermined_coefficients_are_named_and_have_least_norm(features):
    target = Y[: len(features)]
    with pytest.warns(UserWarning, match="does not determine .*'x0'"):
        ours = FormulaRegressor().fit(features, target)
    assert np.isnan(ours.params_["x0"])
    np.testing.assert_allclose(ours.predict(features**2), LinearRegression().fit(features, target).predict(features**2))


@pytest.mark.parametrize(
    "model", ["y = a*exp(k*x)", "log(size) = c + k*x0", "exponential", lambda x, a, k: a * np.exp(k * x)]
)
def test_every_kind_of_model_predicts_the_target(model):
    fitted = FormulaRegressor(model).fit(X[:, :1], 3 * np.exp(-0.7 * X[:, 0]))
    np.testing.assert_allclose(fitted.predict([[0.0], [6.0]]), [3, 3 * np.exp(-4.2)], rtol=1e-8)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names_and_categories(frame):
    columns = {"dose": X[:, 0], "group": ["a", "b"] * 20}
    fitted = FormulaRegressor("effect ~ dose*group").fit(frame(columns), Y)
    direct = pz.fit("effect ~ dose*group", columns | {"effect": Y})
    assert fitted.params_ == direct.params
    np.testing.assert_array_equal(fitted.predict(frame(columns)), direct.predict(columns))
    with pytest.raises(pz.DataError, match="missing values in 1 row"):
        FormulaRegressor("effect ~ dose*group").fit(frame(columns | {"group": ["a", "b"] * 19 + ["a", None]}), Y)


def test_a_feature_called_y_is_not_the_target():
    frame = pd.DataFrame(X, columns=["x", "y", "z"])
    assert FormulaRegressor().fit(frame, Y).params_["y"] == pytest.approx(-1, abs=0.05)
    with pytest.raises(pz.FormulaError, match="exactly one name"):
        FormulaRegressor("y ~ x").fit(frame, Y)


def test_a_grid_search_chooses_among_formulas():
    search = GridSearchCV(FormulaRegressor(), {"formula": ["y ~ x0", "y ~ x0 + x1 + x2"]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"formula": "y ~ x0 + x1 + x2"}

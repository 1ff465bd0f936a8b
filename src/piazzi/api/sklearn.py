"""`FormulaRegressor`: a Piazzi model as a scikit-learn estimator."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from piazzi.api.fit import fit
from piazzi.data.tables import as_table
from piazzi.errors import DataError, FormulaError
from piazzi.formula.names import listed
from piazzi.formula.tokens import tokenize
from piazzi.inference.prediction import new_rows, right_side, to_response
from piazzi.kernels.compile import Floats
from piazzi.results.fit import parts_of

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("piazzi.sklearn needs scikit-learn: pip install scikit-learn") from error

_EVERY_FEATURE = "y ~ ."


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """Fit an equation, a ~ formula, a catalogue model or a function, with no starting values.

    A data frame's columns keep their names, and may hold categories and dates. An array's columns are
    x0, x1, ..., and a single one is also x. The target is the name on the left side that is not a feature.
    The other arguments are those of `pz.fit`.

    After fitting, `result_` is the whole `Fit`, and `params_` and `stderr_` map names to values.
    """

    def __init__(
        self, formula: str | Callable[..., Any] = _EVERY_FEATURE, *, start: Mapping[str, float] | None = None,
        bounds: Mapping[str, Any] | None = None, fixed: Mapping[str, float] | None = None,
        prior: Mapping[str, Any] | None = None, ridge: float | None = None, family: str | None = None,
        df: float | None = None, loss: str | None = None, quantile: float | None = None,
        parameters: Sequence[str] | None = None, seed: int = 0,
    ) -> None:  # fmt: skip
        self.formula = formula
        self.start = start
        self.bounds = bounds
        self.fixed = fixed
        self.prior = prior
        self.ridge = ridge
        self.family = family
        self.df = df
        self.loss = loss
        self.quantile = quantile
        self.parameters = parameters
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> FormulaRegressor:
        """Fit the model. `sample_weight` holds relative weights; missing values are refused."""
        if _holds_only_numbers(X):
            X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        else:
            validate_data(self, X, y, skip_check_array=True)
            y = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y")
        weights = None if sample_weight is None else _weights(sample_weight, len(y))
        used = len(y) if weights is None else np.count_nonzero(weights)
        options = self.get_params(deep=False)
        formula = options.pop("formula")
        unconstrained = all(value is None for name, value in options.items() if name != "seed")
        like_linear_regression = formula == _EVERY_FEATURE and unconstrained and isinstance(X, np.ndarray)

        features, self.result_, self.shortest_ = self._features(X), None, None
        if not like_linear_regression or used > len(features):
            formula, target, roles = _with_target(formula, features)
            self.result_ = fit(formula, features | {target: y}, weights=weights, **roles, **options)
            if self.result_.nobs < used:
                raise DataError(f"X has missing values in {used - self.result_.nobs:,} rows.", "Impute or drop them.")
            self.params_, self.stderr_ = self.result_.params, self.result_.stderr
        else:
            self.params_ = dict.fromkeys(["Intercept", *features], np.nan)
            self.stderr_ = dict(self.params_)
        if like_linear_regression and np.isnan(list(self.params_.values())).any():
            self.shortest_ = _shortest_solution(X, y, weights)
            unknown = [name for name, value in self.params_.items() if np.isnan(value)]
            message = f"The data does not determine {listed(unknown)}: predictions use the coefficients of least norm."
            warnings.warn(message, stacklevel=2)
        return self

    def predict(self, X: Any) -> Floats:
        """The target, in its own units."""
        check_is_fitted(self, "params_")
        X = validate_data(self, X, reset=False, dtype=np.float64, skip_check_array=not _holds_only_numbers(X))
        if self.result_ is None or self.shortest_ is not None:
            return np.asarray(X, dtype=np.float64) @ self.shortest_[1:] + self.shortest_[0]  # type: ignore[index]
        # Unlike Fit.predict, this does not warn of extrapolation: nearly every held-out fold reaches past the rest.
        problem, solution = parts_of(self.result_)
        rows = new_rows(problem, self._features(X), problem.model.predictors)
        return to_response(problem, solution, rows, right_side(problem, solution, rows)[0], "response")

    def _features(self, X: Any) -> dict[str, Any]:
        if hasattr(self, "feature_names_in_"):
            names = [name.strip() for name in self.feature_names_in_]
        elif self.n_features_in_ == 1 and "x0" not in _words(self.formula):
            names = ["x"]
        else:
            names = [f"x{k}" for k in range(self.n_features_in_)]
        if len(set(names)) < len(names):
            raise DataError("Two columns of X have the same name.", "Rename one.")
        if isinstance(X, np.ndarray):
            return dict(zip(names, X.T, strict=True))
        table = as_table(X)
        return dict(zip(names, table.fetch(table.names).values(), strict=True))


def _holds_only_numbers(X: Any) -> bool:
    """False for a pandas or Polars frame with text, categories or dates, which scikit-learn would refuse."""
    if not (hasattr(X, "columns") and hasattr(X, "dtypes")):
        return True
    return all(kind.is_numeric() if hasattr(kind, "is_numeric") else kind.kind in "fiubc" for kind in X.dtypes)


def _weights(given: Any, count: int) -> Floats:
    weights = np.full(count, given) if np.isscalar(given) else given
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,) or weights.min() < 0:
        raise DataError(f"sample_weight must hold {count:,} weights, none negative.", "Give one for each row.")
    if not weights.any():
        raise DataError("Every sample weight is zero.", "Give some row a positive weight.")
    return weights


def _words(formula: Any) -> list[str]:
    if isinstance(formula, str):
        return [token.text for token in tokenize(formula)]
    return list(getattr(getattr(formula, "__code__", None), "co_varnames", ()))


def _with_target(formula: Any, features: Mapping[str, Any]) -> tuple[Any, str, dict[str, Any]]:
    """The model, the name of its target, and the options that say so to `pz.fit`."""
    spare = "y"
    while spare in features:
        spare += "_"
    tokens = tokenize(formula) if isinstance(formula, str) else []
    divide = next((i for i, token in enumerate(tokens) if token.kind == "symbol" and token.text in "=~"), None)
    if divide is None:
        return formula, spare, {"y": spare}
    if formula == _EVERY_FEATURE:
        return f"{spare} ~ .", spare, {}
    left = {
        token.text
        for token, following in itertools.pairwise(tokens[: divide + 1])
        if token.kind == "quoted" or (token.kind == "name" and following.text != "(" and token.text != "pi")
    }
    if len(targets := left.difference(features)) != 1:
        raise FormulaError(
            "The left side must hold exactly one name that is not a column of X: the target.",
            f"The columns of X are {listed(features)}.",
        )
    return formula, targets.pop(), {}


def _shortest_solution(X: Floats, y: Floats, weights: Floats | None) -> Floats:
    """The intercept, then the slopes of least norm, as LinearRegression defines them."""
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    x_mean, y_mean = np.average(X, axis=0, weights=weights), np.average(y, weights=weights)
    slopes = np.linalg.lstsq((X - x_mean) * roots[:, None], (y - y_mean) * roots, 1e-12)[0]
    return np.append(y_mean - x_mean @ slopes, slopes)

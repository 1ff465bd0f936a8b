"""Where scikit-learn users import the estimator from."""

from piazzi.api.sklearn import FormulaRegressor

__all__ = ["FormulaRegressor"]

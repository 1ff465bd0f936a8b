"""What a `Fit` holds: its model, its estimates and the figures of their goodness."""

from __future__ import annotations

import datetime as dt
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from piazzi.formula.comparisons import without_comparisons
from piazzi.formula.links import mean_of
from piazzi.inference import prediction
from piazzi.inference.coefficients import covariance
from piazzi.inference.goodness import goodness
from piazzi.inference.responses import output_names
from piazzi.kernels.compile import Floats
from piazzi.model.witness import Witness, witness_of
from piazzi.pipeline.estimation import Estimation, probed
from piazzi.pipeline.responses import whole_columns
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution


class FitAttributes:
    """All that is read from a fit without a call."""

    _stated: Estimation
    _solution: Solution
    _witness: Witness | None = None

    def __init__(
        self, problem: Estimation, solution: Solution, findings: tuple[Finding, ...] | None = None,
        unprobed: bool = False,
    ) -> None:  # fmt: skip
        fields = self.__dict__
        fields["_stated"], fields["_solution"] = problem, solution
        if not unprobed:
            fields["_probed"] = problem
        if not problem.evaluator.compiled:
            fields["_witness"] = witness_of(problem, solution.user.values, unprobed)
        if findings is not None:
            fields["findings"] = findings

    @cached_property
    def _probed(self) -> Estimation:
        return probed(self._stated, self._solution)

    @property
    def _problem(self) -> Estimation:
        """For whatever may evaluate the model. `_stated` serves the rest."""
        if self._witness and (trials := self._stated.evaluator.trials):
            trials.estimates = frozenset(self._solution.user.values.values())
            self._witness.check()
        return self._probed

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    @property
    def model(self) -> str:
        """The model's formula."""
        return self._stated.model.text

    @property
    def name(self) -> str:
        """The model's name in the catalogue, or else its formula."""
        return self._stated.model.name or self.model

    @property
    def responses(self) -> tuple[str, ...]:
        """The columns on the left side."""
        model = self._stated.model
        return without_comparisons(whole_columns(model, model.responses), self._stated.header)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns on the right side. A lag is one of its own, such as "lag(u, 1)"."""
        return without_comparisons(self._stated.model.variables, self._stated.header)

    @property
    def outputs(self) -> tuple[str, ...]:
        """What a system fits in each row: each response, or the two parts of a complex one. Otherwise empty."""
        system = self._stated.model.system
        return tuple(output_names(system.outputs)) if system else ()

    @property
    def along(self) -> str | None:
        """The predictor that the curve runs along: the time of the rates, or the only one."""
        return self._stated.model.along or None

    @property
    def is_sequential(self) -> bool:
        """Whether a row's value depends on other rows, as with an input that varies, or a convolution."""
        return self._problem.evaluator.coupled

    @property
    def origin(self) -> dt.datetime | None:
        """Day 0 of the columns that hold dates, in UTC if they have a time zone. None if there are none."""
        return self._stated.coding.origin

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """The levels of each category, starting with the reference."""
        coding = self._stated.coding
        return {name: coding.from_reference(name) for name in coding.levels}

    @property
    def params(self) -> dict[str, float]:
        """The estimates: NaN for a parameter that the data does not determine."""
        return dict(self._solution.params)

    @property
    def stderr(self) -> dict[str, float]:
        """Standard errors: 0 for a fixed parameter, and NaN for one that is undetermined, at a bound or at a step.

        Under sandwich errors, one that a single row or cluster decides is NaN too.
        """
        return dict(self._solution.stderr)

    @property
    def cov(self) -> Floats:
        """The covariance matrix, in the order of `params`."""
        return covariance(self._solution)

    @property
    def nobs(self) -> int:
        """The rows used."""
        return self._solution.nobs

    @property
    def dof(self) -> float:
        """The rows used, less the parameters that the data determines."""
        return self._solution.dof

    @property
    def rss(self) -> float:
        """The weighted sum of squared residuals: χ² when `sigma` is given."""
        return self._solution.rss

    @property
    def rmse(self) -> float:
        """√(RSS/n)."""
        return goodness(self._solution).rmse

    @property
    def sigma(self) -> float:
        """√(RSS/dof)."""
        return goodness(self._solution).sigma

    @property
    def r2(self) -> float:
        """1 - RSS/TSS, about the weighted mean even for a model with no intercept."""
        return goodness(self._solution).r2

    @property
    def r2_adjusted(self) -> float:
        """1 - (RSS/dof)/(TSS/(n - 1)). As in R and statsmodels, a linear model with no intercept is set against 0."""
        from piazzi.inference.adjusted import adjusted_r2

        return adjusted_r2(self._stated, self._solution).r2

    @property
    def loglik(self) -> float:
        """The log-likelihood, as R defines it; NaN for a loss that has none."""
        return self._solution.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated scale counts as a parameter."""
        return goodness(self._solution).aic

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with the same count of parameters."""
        return goodness(self._solution).bic

    @property
    def deviance(self) -> float:
        """The deviance of a family; for least squares, the RSS."""
        return self._solution.cost

    @property
    def history(self) -> Floats:
        """The objective at each iteration."""
        return np.array(self._solution.history, dtype=np.float64)

    @property
    def fitted(self) -> Floats:
        """The model's value in each row used, on the scale of the left side. Several responses come in turn."""
        mean = mean_of(self._solution.working.curve, self._solution.link)
        return prediction.by_reading(self._problem, self._solution, mean)

    @property
    def residuals(self) -> Floats:
        """The left side less `fitted`, unweighted."""
        mean = mean_of(self._solution.working.curve, self._solution.link)
        return prediction.by_reading(self._problem, self._solution, self._problem.model.left - mean)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What a reader must know before trusting the estimates. Empty for a sound fit."""
        from piazzi.inference.region import whole_verdict

        return whole_verdict(self._problem, self._solution)

"""`Fit`, the one result type: a thin front over `inference` and `present`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Never, NoReturn, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from piazzi.data.values import is_single
from piazzi.errors import FormulaError
from piazzi.formula.comparisons import without_comparisons
from piazzi.formula.links import mean_of
from piazzi.formula.names import suggest
from piazzi.inference import prediction
from piazzi.inference.coefficients import Coefficient, coefficients, covariance
from piazzi.inference.goodness import goodness
from piazzi.inference.responses import output_names
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import named_values
from piazzi.pipeline.estimation import Estimation, Solved, probed
from piazzi.pipeline.responses import whole_columns
from piazzi.solve.optimum import Finding
from piazzi.solve.solution import Solution

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from piazzi.inference.estimate import Estimate
    from piazzi.present.summary import Summary
    from piazzi.results.cross_validation import CrossValidation

Expressions = str | Sequence[str]


class PlotOptions(TypedDict, total=False):
    """The options of `Fit.plot`. Every kind takes the first three, and refuses those of other kinds."""

    title: str | None
    size: tuple[float, float]
    ax: Axes | Sequence[Axes]
    x: str
    level: float
    bands: bool
    residuals: bool
    estimates: bool
    log_x: bool
    log_y: bool
    states: bool | str | Sequence[str]
    components: bool
    replicates: Literal["points", "sem", "sd"]
    excluded: bool
    color: Any
    label: str
    response: str
    parameter: str | list[str]
    parameters: Sequence[str]
    start: Mapping[str, float]
    values: Mapping[str, float]


class Fit:
    """A fitted model. It never changes: every mapping and array that it gives is the caller's own."""

    _solution: Solution

    def __init__(
        self, problem: Estimation, solution: Solution, findings: tuple[Finding, ...] | None = None,
        unprobed: bool = False,
    ) -> None:  # fmt: skip
        fields = self.__dict__
        fields["_unprobed" if unprobed else "_problem"], fields["_solution"] = problem, solution
        if findings is not None:
            fields["findings"] = findings

    @cached_property
    def _problem(self) -> Estimation:
        return probed(self.__dict__["_unprobed"], self._solution)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    @property
    def model(self) -> str:
        """The model's formula."""
        return self._problem.model.text

    @property
    def name(self) -> str:
        """The model's name in the catalogue, or else its formula."""
        return self._problem.model.name or self.model

    @property
    def responses(self) -> tuple[str, ...]:
        """The columns on the left side."""
        model = self._problem.model
        return without_comparisons(whole_columns(model, model.responses), self._problem.header)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns on the right side. A lag is one of its own, such as "lag(u, 1)"."""
        return without_comparisons(self._problem.model.variables, self._problem.header)

    @property
    def outputs(self) -> tuple[str, ...]:
        """What a system fits in each row: each response, or the two parts of a complex one. Otherwise empty."""
        system = self._problem.model.system
        return tuple(output_names(system.outputs)) if system else ()

    @property
    def along(self) -> str | None:
        """The predictor that the curve runs along: the time of the rates, or the only one."""
        return self._problem.model.along or None

    @property
    def is_sequential(self) -> bool:
        """Whether a row's value depends on other rows, as with an input that varies, or a convolution."""
        return self._problem.evaluator.coupled

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """The levels of each category, starting with the reference."""
        coding = self._problem.coding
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

        return adjusted_r2(self._problem, self._solution).r2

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
        return self._solution.figures.get("deviance", self.rss)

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
        from piazzi.inference.region import LEVEL, region_of
        from piazzi.pipeline.verdict import findings_of

        return findings_of(self._problem, self._solution, region_of(self._problem, self._solution, LEVEL).findings)

    def table(self, stderr: str | None = None, level: float = 0.95, *, method: str = "auto") -> pl.DataFrame:
        """A row per parameter: estimate, error, statistic, p-value, and the interval by this `method` of `confint`.

        The errors are the fit's own. `stderr="classical"` leaves out any `errors` or `cluster` that it was made with,
        and "HC1" or "HC3" gives those errors, whose intervals are Wald's.
        """
        import polars as pl

        from piazzi.inference.confint import confint
        from piazzi.inference.sandwich import with_classical_errors, with_sandwich_errors

        problem, solution = self._problem, self._solution
        if stderr == "classical":
            problem, solution = with_classical_errors(problem, solution)
        if stderr is None or stderr == "classical":
            rows = coefficients(problem, solution, level, confint(problem, solution, level, method).intervals)
        elif method in ("auto", "wald"):
            rows = coefficients(problem, with_sandwich_errors(problem, solution, stderr), level, {})
        else:
            raise FormulaError(
                f"method is {method!r}, but stderr={stderr!r} has only Wald intervals.", "Leave one out."
            )
        return pl.DataFrame(rows, schema=list(Coefficient._fields), orient="row")

    def predict(self, data: Any, *, scale: str = "response") -> Any:
        """The response for new data, in its own units; with scale="model", the right side.

        It is an array for one response, complex if that is, and a table for several. With scale="columns",
        the parts of a complex array are as their columns hold them, such as -Im Z.
        """
        return prediction.predict(self._problem, self._solution, data, scale)

    def lags(self, data: Any) -> dict[str, Floats]:
        """The lags among the predictors, filled from this data, with NaN where a row has no such history."""
        return prediction.lag_columns(self._problem, data)

    def simulate(self, data: Any) -> pl.DataFrame:
        """A table of every state, definition and response, for new data. A lagged response is fed its own output."""
        from piazzi.inference.simulation import simulate

        return simulate(self._problem, self._solution, data)

    def interval(
        self, data: Any, kind: str = "confidence", level: float = 0.95, *, scale: str = "response",
        sigma: Any = None, weights: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        """(low, high), as `predict` shapes them, for the curve; with kind="prediction", for a new observation."""
        from piazzi.inference.bands import interval

        return interval(self._problem, self._solution, data, kind, level, scale, sigma, weights)

    def confint(
        self, level: float = 0.95, method: str = "auto", *, resamples: int = 2000, seed: int = 0
    ) -> dict[str, tuple[float, float]]:
        """(low, high) for each parameter, by the method "wald", "profile" or "bootstrap".

        "auto" gives Wald's where they are exact or nearly so, and otherwise the profile's.
        """
        from piazzi.inference.confint import confint

        return confint(self._problem, self._solution, level, method, resamples, seed).intervals

    def derive(self, expression: str, level: float = 0.95, *, method: str = "auto") -> Estimate:
        """A function of the parameters, such as "log(2)/k" or "pIC50 = -log10(ec50)", with its uncertainty.

        With method="wald", the interval is value ± t × standard error, however the fit or the function bends.
        """
        from piazzi.inference.derived import derive

        return derive(self._problem, self._solution, expression, level, method)

    def invert(
        self, y: float | ArrayLike, level: float = 0.95, *, at: Mapping[str, Any] | None = None, within: Any = None,
        kind: str | None = None, replicates: int | ArrayLike = 1, sigma: Any = None, weights: Any = None,
        scale: str = "response", **unknown: Never,
    ) -> Any:  # fmt: skip
        """The x at which a new reading y was taken, with its uncertainty.

        `at` gives the other predictors, and `within` a range that picks one root. y is the mean of `replicates`
        readings. `kind`, `sigma`, `weights` and `scale` are as for `interval`.

        A column of readings gives a table of `value`, `stderr`, `low`, `high` and `status`, which is "ok" or says why
        not. Each option but `within` may then have a value for each reading. Several columns are replicates.
        """
        from piazzi.inference.calibration import Inversion, invert
        from piazzi.inference.unknowns import invert_each

        for option in unknown:
            hint = f"Give other columns as at={{{option!r}: ...}}. " * (option in self._problem.rows.names)
            raise FormulaError(
                f"invert has no option {option!r}.",
                hint + suggest(option, list(Fit.invert.__kwdefaults__ or ()), "options"),
            )
        given = {str(key).strip(): value for key, value in named_values("at", at).items()}
        options = Inversion(level, given, within, kind, replicates, sigma, weights, scale)
        answer: Any = invert if is_single(y) else invert_each
        return answer(self._problem, self._solution, y, options)

    def peaks(self) -> pl.DataFrame:
        """A row per peak, from the left: `center`, `height`, `fwhm` and `area`, each with its `_stderr`."""
        import polars as pl

        from piazzi.inference.peaks import peak_rows, require_peaks

        require_peaks(self._problem.model)
        return pl.DataFrame(peak_rows(self._problem, self._solution), infer_schema_length=None)

    def diagnostics(self) -> pl.DataFrame:
        """A row per observation: fitted value, residual, leverage, studentised residual and Cook's distance."""
        from piazzi.inference.diagnostics import diagnostics

        return diagnostics(self._problem, self._solution)

    def anova(self, test: str = "auto") -> pl.DataFrame:
        """Type II tests of a ~ formula: a row per `term`, with `df`, `statistic` and `p_value`.

        They are F tests for least squares, likelihood ratios for a family, and otherwise Wald's, from the fit's own
        covariance. test="wald" asks for those, which need no rows.
        """
        from piazzi.inference.anova import anova
        from piazzi.results.anova import Anova

        return Anova.of(anova(self._problem, self._solution, test), self._solution)

    def cross_validate(self, folds: int | str = 10, *, seed: int = 0) -> CrossValidation:
        """The error in held-out rows, as `rmse`. folds="loo" leaves out each row in turn, or each cluster."""
        from piazzi.inference.cross_validation import held_out
        from piazzi.results.cross_validation import CrossValidation

        return CrossValidation(held_out(self._problem, self._solution, folds, seed))

    def plot(self, kind: str = "fit", **options: Unpack[PlotOptions]) -> Figure:
        """A Matplotlib figure of this kind: "fit", "effects", "diagnostics", "contours", "likelihood" and others."""
        from piazzi.present.plots import plot
        from piazzi.present.plots.showing import offered

        return offered(plot(self._problem, self._solution, kind, **options))

    def report(
        self, path: str | os.PathLike[str] | None = None, *, method: str = "auto", derive: Expressions = ()
    ) -> str:
        """One self-contained HTML page, which is also written to `path` if given. The options are as for `summary`."""
        from piazzi.present.report import report

        return report(self._problem, self._solution, self.findings, path, method, self._derived(derive, method))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its rows, as JSON that `pz.load` opens."""
        from piazzi.storage.writing import save

        save(self._problem, self._solution, self.findings, path)

    def to_dict(self, *, method: str = "auto", derive: Expressions = ()) -> dict[str, Any]:
        """What `piazzi fit --json` prints. The options are as for `summary`."""
        from piazzi.present.summary import as_json

        return as_json(self._problem, self._solution, self.findings, method, self._derived(derive, method))

    def summary(self, *, method: str = "auto", derive: Expressions = ()) -> Summary:
        """The cells of the printed report, rounded to their uncertainty, for other layouts.

        `method` is as for `confint`, and `derive` lists functions of the parameters to add.
        """
        from piazzi.present.summary import summarise_fit

        return summarise_fit(self._problem, self._solution, self.findings, method, self._derived(derive, method))

    def _derived(self, expressions: Expressions, method: str) -> list[Estimate]:
        from piazzi.inference.derived import derive_all

        return derive_all(self._problem, self._solution, expressions, method) if expressions else []

    def __repr__(self) -> str:
        from piazzi.present.text import report_text

        return report_text(self.summary())

    def _repr_html_(self) -> str:
        from piazzi.present.html import summary_html

        return summary_html(self.summary())


def parts_of(fit: Fit) -> Solved:
    """What a fit is a front for. This is how the rest of the library reads one."""
    return fit._problem, fit._solution

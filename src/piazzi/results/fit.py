"""`Fit`, the one result type: a thin front over `inference` and `present`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Never, Unpack

from numpy.typing import ArrayLike

from piazzi.data.values import is_single
from piazzi.errors import FormulaError
from piazzi.formula.names import suggest
from piazzi.inference import prediction
from piazzi.inference.coefficients import Coefficient, coefficients
from piazzi.kernels.compile import Floats
from piazzi.model.parameters import named_values
from piazzi.pipeline.estimation import Solved
from piazzi.results.attributes import FitAttributes
from piazzi.results.plot_options import PlotOptions

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from piazzi.inference.estimate import Estimate
    from piazzi.present.summary import Summary
    from piazzi.results.cross_validation import CrossValidation

Expressions = str | Sequence[str]


class Fit(FitAttributes):
    """A fitted model. It never changes: every mapping and array that it gives is the caller's own."""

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
        return prediction.lag_columns(self._stated, data)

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

        problem = self._stated if method == "wald" else self._problem
        return confint(problem, self._solution, level, method, resamples, seed).intervals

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
    """What a fit is a front for. This is how the rest of the library reads one, but not to evaluate it."""
    return fit._probed, fit._solution

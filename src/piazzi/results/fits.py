"""`Fits`, the result of `pz.fit_many`."""

from __future__ import annotations

import operator
import os
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

import numpy as np

from piazzi.data.values import is_single
from piazzi.errors import FormulaError, PiazziError
from piazzi.forking import require_polars_threads
from piazzi.formula.names import listed
from piazzi.inference.estimate import NUMBERS
from piazzi.kernels.compile import Floats, Integers
from piazzi.model.witness import Witness, witness_of
from piazzi.pipeline.batch.keys import key_list
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.batch.status import key_label
from piazzi.present.batch import summarise_batch
from piazzi.present.summary import Summary
from piazzi.present.text import report_text
from piazzi.results.fit import Expressions, Fit
from piazzi.results.plot_options import GridOptions
from piazzi.solve.optimum import Finding

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

_MOST_KEYS_COMPARED = 1000
_MOST_WITNESSES = 16  # Curves on which a Python function is checked for changes.
_MOST_PRINTED, _MOST_REPORTED = 384, 20_000  # Curves that are all listed. The first is a whole plate.


class Fits:
    """A fit for each curve, in arrays. It never changes: every array that it gives is the caller's own."""

    _results: BatchResults
    _keys: pl.DataFrame | None
    _notes: tuple[str, ...]
    _witnesses: tuple[Witness | None, ...] = ()

    def __init__(
        self,
        results: BatchResults,
        keys: pl.DataFrame | None,
        notes: Sequence[str],
        status: Sequence[str] | None = None,
        findings: Sequence[Finding] = (),
    ) -> None:
        vars(self).update(_results=results, _keys=keys, _notes=tuple(notes))
        if status is not None:  # As it was saved.
            vars(self).update(_status=list(status), findings=tuple(findings))
        if results.batch.problem.evaluator.trials:
            fitted = [k for k in range(len(self)) if k not in results.faults]
            chosen = fitted[:: len(fitted) // _MOST_WITNESSES + 1]
            vars(self)["_witnesses"] = tuple(witness_of(results.batch.single(k), results.values(k)) for k in chosen)

    @property
    def _checked(self) -> BatchResults:
        """For whatever may evaluate the model."""
        for witness in filter(None, self._witnesses):
            witness.check()
        return self._results

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Fits cannot be changed.")

    def __len__(self) -> int:
        return len(self._results.rss)

    @property
    def model(self) -> str:
        """The model's formula."""
        return self._results.batch.problem.model.text

    @property
    def by(self) -> tuple[str, ...]:
        """The columns that hold the groups; empty for a 2-D response."""
        return () if self._keys is None else tuple(self._keys.columns)

    @property
    def keys(self) -> list[Any]:
        """Each group's value, or its tuple of values, in order of first appearance; row numbers for a 2-D response."""
        return list(self._key_list)

    @cached_property
    def _key_list(self) -> list[Any]:
        return list(range(len(self))) if self._keys is None else key_list(self._keys)

    @property
    def params(self) -> dict[str, Floats]:
        """The estimates: NaN where a fit failed, or the data does not determine the parameter."""
        return dict(zip(self._results.names, self._results.params.copy(), strict=True))

    @property
    def stderr(self) -> dict[str, Floats]:
        """Standard errors, as for `Fit.stderr`."""
        return dict(zip(self._results.names, self._results.stderr.copy(), strict=True))

    @property
    def rss(self) -> Floats:
        """The weighted sum of squared residuals."""
        return self._results.rss.copy()

    @property
    def deviance(self) -> Floats:
        """The deviance of a family; for least squares, the RSS."""
        return self._results.deviance.copy()

    @property
    def r2(self) -> Floats:
        """1 - RSS/TSS, about each curve's weighted mean."""
        with np.errstate(all="ignore"):
            return np.where(self._results.tss > 0, 1 - self._results.rss / self._results.tss, np.nan)

    @property
    def nobs(self) -> Integers:
        """The rows of each curve that have every value."""
        return self._results.batch.curves.lengths.copy()

    @property
    def dof(self) -> Floats:
        """Each curve's rows, less the parameters that they determine."""
        return self._results.dof.copy()

    @property
    def ok(self) -> np.ndarray:
        """Whether each curve has an estimate of every parameter."""
        return np.isfinite(self._results.params).all(axis=0)

    @property
    def status(self) -> list[str]:
        """For each curve: "ok", "failed", or the code of its first finding."""
        return list(self._status)

    @cached_property
    def _status(self) -> list[str]:
        from piazzi.inference.screening import with_profile_findings
        from piazzi.pipeline.batch.status import statuses

        return with_profile_findings(self._results, statuses(self._checked))

    @property
    def errors(self) -> dict[Any, str]:
        """Why each failed curve failed, by its key."""
        return {self._key_list[index]: error.message() for index, error in sorted(self._results.faults.items())}

    def __getitem__(self, index: int) -> Fit:
        """The whole fit of the curve at this position. For a curve that failed, raises its error."""
        try:
            index = range(len(self))[operator.index(index)]
        except TypeError:
            raise TypeError(f"Fits are taken by position. For the group {index!r}, use .group({index!r}).") from None
        except IndexError:
            raise IndexError(f"There is no fit {index}: there are {len(self):,}.") from None
        results = self._checked
        if fault := results.faults.get(index):
            raise type(fault)(fault.cause, fault.remedy)
        problem, solution = results.solved(index)
        return Fit(problem, solution, solution.findings if results.is_saved else None)

    def __iter__(self) -> Iterator[Fit | None]:
        """Each whole fit in turn, with None for a curve that failed."""
        return (None if index in self._results.faults else self[index] for index in range(len(self)))

    def group(self, key: Any) -> Fit:
        """The whole fit of the group with this key."""
        return self[self._position(key)]

    def _position(self, key: Any) -> int:
        if not isinstance(key, Hashable) or key not in self._positions:
            raise PiazziError(f"There is no group {key!r}.", f"The groups are {listed(self._key_list)}.")
        return self._positions[key]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: index for index, key in enumerate(self._key_list)}

    def confint(
        self, level: float = 0.95, method: str = "auto", *, resamples: int = 2000, seed: int = 0
    ) -> dict[str, tuple[Floats, Floats]]:
        """(low, high) for each parameter, with an entry per curve: those of its own fit's `confint`, or else NaN."""
        from piazzi.inference.batches import batch_intervals

        low, high = batch_intervals(self._checked, level, method, resamples, seed)
        return dict(zip(self._results.names, zip(low, high, strict=True), strict=True))

    def derive(self, expression: str, level: float = 0.95, *, method: str = "auto") -> pl.DataFrame:
        """A row per curve for a function of its parameters: its key, `value`, `stderr`, `low`, `high` and `status`.

        The status is the curve's own, or "undefined" where the function has no value. `error` then says why.
        """
        from piazzi.inference.batches import batch_derived

        numbers, reasons = batch_derived(self._checked, expression, level, method)
        status = ["undefined" if index in reasons else code for index, code in enumerate(self._status)]
        return self._frame([*zip(NUMBERS, numbers, strict=True), ("status", status)], reasons)

    def peaks(self) -> pl.DataFrame:
        """Each curve's `Fit.peaks` in turn, between its key and its `status`. One that failed has one empty row."""
        import polars as pl

        from piazzi.inference.peaks import peak_rows, require_peaks

        results = self._results
        require_polars_threads()
        require_peaks(results.batch.problem.model)
        each = [[{"peak": None}] if k in results.faults else peak_rows(*results.solved(k)) for k in range(len(self))]
        table = pl.DataFrame([row for rows in each for row in rows], infer_schema_length=None)
        curves = self._frame([*((name, [None] * len(self)) for name in table.columns), ("status", self._status)], {})
        curves = curves[np.repeat(np.arange(len(self)), list(map(len, each)))]
        names = curves.columns[-2 - table.width : -2]
        return curves.with_columns(values.alias(name) for values, name in zip(table, names, strict=True))

    def table(self, level: float | None = None, *, method: str | None = None, derive: Expressions = ()) -> pl.DataFrame:
        """A row per curve: its key, each estimate and its error, the figures of the fit, and its status.

        With a `level` or a `method`, as for `confint`, each estimate also has its `_low` and `_high`.
        `derive` lists functions of the parameters to add, such as "pIC50 = -log10(ec50)".
        """
        quantities, reasons = self._quantities(level, method or (None if level is None else "auto"), derive)
        suffixes = "", "_stderr", "_low", "_high"
        columns = [
            (name + end, own) for name, rows in quantities.items() for end, own in zip(suffixes, rows, strict=False)
        ]
        return self._frame(
            columns + [(name, getattr(self, name)) for name in (*self._figures, "ok", "status")], reasons
        )

    def _quantities(
        self, level: float | None, method: str | None, derive: Expressions
    ) -> tuple[dict[str, Floats], dict[int, str]]:
        """The values, errors and any ends of each parameter and derived quantity; and why any of those is missing."""
        results, level, reasons = self._results, 0.95 if level is None else level, dict[int, str]()
        ends = self.confint(level, method) if method else dict.fromkeys(results.names, ())
        each = zip(results.names, results.params, results.stderr, strict=True)
        quantities = {name: np.array([values, errors, *ends[name]]) for name, values, errors in each}
        if derive:
            from piazzi.inference.batches import batch_derived
            from piazzi.inference.derived import listed_expressions, split_name

            for text in listed_expressions(derive):
                if (name := split_name(text)[0].strip()) in results.names:
                    raise FormulaError(f"{name!r} is a parameter already.", "Give the derived quantity another name.")
                quantities[name], own = batch_derived(
                    self._checked, text, level, "wald" if method == "wald" else "auto"
                )
                reasons = own | reasons
        return quantities, reasons

    def _frame(self, columns: list[tuple[str, Any]], reasons: dict[int, str]) -> pl.DataFrame:
        """With the keys before these columns, and any errors after them."""
        import polars as pl

        messages = pl.Series([None] * len(self), dtype=pl.String)
        faults = {index: error.message() for index, error in self._results.faults.items()}
        if errors := sorted((reasons | faults).items()):
            messages.scatter([index for index, _ in errors], [message for _, message in errors])
        keys = {"curve": np.arange(len(self))} if self._keys is None else self._keys.to_dict()
        named: dict[str, Any] = {}
        for name, values in (*keys.items(), *columns, ("error", messages)):
            while name in named:  # The user's own names come first, and are kept.
                name += "_"
            named[name] = values
        return pl.DataFrame(named)

    def plot(self, *, curves: Sequence[Any] | None = None, **options: Unpack[GridOptions]) -> Figure:
        """A grid of small plots: of the `curves` with these keys, or else of the first 384."""
        from piazzi.present.plots.showing import offered

        return offered(self._grid(curves, **options))

    def _grid(self, curves: Sequence[Any] | None, **options: Any) -> Figure:
        from piazzi.present.plots.grid import MOST_PANELS, Cell, grid

        results = self._checked
        chosen = (
            range(len(self)) if curves is None else list(map(self._position, [curves] if is_single(curves) else curves))
        )
        if not chosen:
            raise FormulaError("`curves` is empty.", "List the keys of the curves to draw, or leave it out.")
        cells = [
            Cell(key_label(self._key_list[k]), self._status[k], results.solved(k))
            if k not in results.faults
            else Cell(
                key_label(self._key_list[k]),
                self._status[k],
                None,
                None if results.is_saved else results.batch.single(k),
            )
            for k in chosen[:MOST_PANELS]
        ]
        with np.errstate(all="ignore"):
            return grid(results.batch.problem.model, cells, len(chosen), **options)

    def report(
        self, path: str | os.PathLike[str] | None = None, *, method: str = "auto", derive: Expressions = ()
    ) -> str:
        """One self-contained HTML page, which is also written to `path` if given. The options are as for `table`."""
        from piazzi.present.report import batch_report

        model = self._results.batch.problem.model
        drawn = not (self._results.is_saved or (model.system and model.system.surface))
        return batch_report(
            model, self._summary(method, derive, _MOST_REPORTED), self._grid(None, title=None) if drawn else None, path
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every curve's fit, without its rows, as JSON that `pz.load` opens."""
        from piazzi.storage.batches import WholeBatch, save_batch

        save_batch(WholeBatch(self._results, self._keys, self._notes, self._status, self.findings), path)

    @property
    def _figures(self) -> tuple[str, ...]:
        counted = (problem := self._results.batch.problem).noise.cost_name(problem) == "deviance"
        return "rss", *["deviance"] * counted, "r2", "nobs", "dof"

    def to_dict(self, *, method: str | None = None, derive: Expressions = ()) -> dict[str, Any]:
        """What `piazzi fit --by --json` prints: a list with an entry per curve for each member, and null for NaN."""
        from piazzi.present.summary import strict

        def plain(key: Any) -> Any:
            if isinstance(key, tuple):
                return list(map(plain, key))
            return key if isinstance(key, (str, int, float)) else str(key)

        faults, names, quantities = self._results.faults, self._results.names, self._quantities(None, method, derive)[0]
        derived = {
            n: dict(zip(NUMBERS, rows.tolist(), strict=True)) for n, rows in quantities.items() if n not in names
        }
        return strict(
            {
                "model": self.model,
                "by": self.by,
                "keys": list(map(plain, self._key_list)),
                "params": {name: values.tolist() for name, values in self.params.items()},
                "stderr": {name: values.tolist() for name, values in self.stderr.items()},
                **({"intervals": {name: quantities[name][2:].T.tolist() for name in names}} if method else {}),
                **({"derived": derived} if derived else {}),
                **{name: getattr(self, name).tolist() for name in (*self._figures, "ok")},
                "status": self._status,
                "errors": [faults[index].message() if index in faults else None for index in range(len(self))],
                "findings": [finding._asdict() for finding in self.findings],
                "notes": self._notes,
            }
        )

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """A `Finding` for each status other than "ok", whose names are the groups that have it."""
        from piazzi.pipeline.batch.status import batch_findings
        from piazzi.pipeline.verdict import similar_levels

        columns = () if self._keys is None else self._keys.head(_MOST_KEYS_COMPARED)
        keys = {column.name: list(dict.fromkeys(column)) for column in columns}
        return (*batch_findings(self._checked, self._key_list, self._status), *similar_levels(keys))

    def summary(self, *, method: str | None = None, derive: Expressions = ()) -> Summary:
        """The cells of the printed report, for other layouts. The options are as for `table`."""
        return self._summary(method, derive, _MOST_PRINTED)

    def _summary(self, method: str | None, derive: Expressions, most: int) -> Summary:
        quantities = self._quantities(None, method, derive)[0]
        return summarise_batch(
            self._results, self.by, self._key_list, self._status, self.findings, self._notes, quantities, method, most
        )

    def __repr__(self) -> str:
        return report_text(self.summary())

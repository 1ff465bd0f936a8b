"""`Fits`, the result of `pz.fit_many`."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from piazzi.errors import PiazziError
from piazzi.kernels.compile import Floats, Integers
from piazzi.pipeline.batch.results import BatchResults
from piazzi.pipeline.estimation import solve
from piazzi.present.batch import batch_text
from piazzi.results.fit import Fit
from piazzi.solve.optimum import Finding

if TYPE_CHECKING:
    import polars as pl

_MOST_KEYS_COMPARED = 1000


class Fits:
    """A fit for each curve, in arrays. It never changes: every array that it gives is the caller's own."""

    _results: BatchResults
    _keys: pl.DataFrame | None
    _notes: tuple[str, ...]

    def __init__(
        self,
        results: BatchResults,
        keys: pl.DataFrame | None,
        notes: tuple[str, ...],
    ) -> None:
        vars(self).update(_results=results, _keys=keys, _notes=notes)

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
        if self._keys is None:
            return list(range(len(self)))
        return self._keys.to_series().to_list() if self._keys.width == 1 else self._keys.rows()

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

        return with_profile_findings(self._results, statuses(self._results))

    @property
    def errors(self) -> dict[Any, str]:
        """Why each failed curve failed, by its key."""
        return {self._key_list[index]: str(error) for index, error in sorted(self._results.faults.items())}

    def __getitem__(self, index: int) -> Fit:
        """The whole fit of the curve at this position. For a curve that failed, raises its error."""
        try:
            index = range(len(self))[operator.index(index)]
        except TypeError:
            raise TypeError(f"Fits are taken by position. For the group {index!r}, use .group({index!r}).") from None
        except IndexError:
            raise IndexError(f"There is no fit {index}: there are {len(self):,}.") from None
        results = self._results
        if fault := results.faults.get(index):
            raise type(fault)(fault.cause, fault.remedy)
        return Fit(*(results.from_optimum(index) if results.batched[index] else solve(results.batch.single(index))))

    def __iter__(self) -> Iterator[Fit | None]:
        """Each whole fit in turn, with None for a curve that failed."""
        return (None if index in self._results.faults else self[index] for index in range(len(self)))

    def group(self, key: Any) -> Fit:
        """The whole fit of the group with this key."""
        if key not in self._positions:
            from piazzi.formula.names import listed

            raise PiazziError(f"There is no group {key!r}.", f"The groups are {listed(self._key_list)}.")
        return self[self._positions[key]]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: index for index, key in enumerate(self._key_list)}

    def table(self) -> pl.DataFrame:
        """A row per curve: its key, each estimate and its error, the figures of the fit, and its status."""
        import polars as pl

        results = self._results
        messages = pl.Series([None] * len(self), dtype=pl.String)
        if results.faults:
            order = sorted(results.faults)
            messages.scatter(order, [str(results.faults[index]) for index in order])
        keys = {"curve": np.arange(len(self))} if self._keys is None else self._keys.to_dict()
        columns: list[tuple[str, Any]] = list(keys.items())
        for (name, values), errors in zip(self.params.items(), self.stderr.values(), strict=True):
            columns += [(name, values), (f"{name}_stderr", errors)]
        columns += [(name, getattr(self, name)) for name in (*self._figures, "ok", "status")] + [("error", messages)]
        named: dict[str, Any] = {}
        for name, values in columns:
            while name in named:  # The user's own names come first, and are kept.
                name += "_"
            named[name] = values
        return pl.DataFrame(named)

    @property
    def _figures(self) -> tuple[str, ...]:
        counted = (problem := self._results.batch.problem).noise.cost_name(problem) == "deviance"
        return "rss", *["deviance"] * counted, "r2", "nobs", "dof"

    def to_dict(self) -> dict[str, Any]:
        """What `piazzi fit --by --json` prints: a list with an entry per curve for each member, and null for NaN."""
        from piazzi.present.summary import strict

        def plain(key: Any) -> Any:
            if isinstance(key, tuple):
                return list(map(plain, key))
            return key if isinstance(key, (str, int, float)) else str(key)

        faults = self._results.faults
        return strict(
            {
                "model": self.model,
                "by": self.by,
                "keys": list(map(plain, self._key_list)),
                "params": {name: values.tolist() for name, values in self.params.items()},
                "stderr": {name: values.tolist() for name, values in self.stderr.items()},
                **{name: getattr(self, name).tolist() for name in (*self._figures, "ok")},
                "status": self._status,
                "errors": [str(faults[index]) if index in faults else None for index in range(len(self))],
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
        keys = {column.name: column.unique(maintain_order=True).to_list() for column in columns}
        return (*batch_findings(self._results, self._key_list, self._status), *similar_levels(keys))

    def __repr__(self) -> str:

        return batch_text(self._results, self.by, self._key_list, self._status, self.findings, self._notes)

"""A model and its options, bound to the names of a table's columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from piazzi.data.cleaning import Weights
from piazzi.data.coding import Coding, Roles, is_worded
from piazzi.data.covariance import Covariance
from piazzi.data.decoding import Decoder
from piazzi.data.history import History, Lags
from piazzi.data.indicators import Indicators
from piazzi.data.manners import Manner, manners_in, require_unit
from piazzi.data.readings import Readings, split_complex
from piazzi.data.replicates import Replicates
from piazzi.data.selection import Excluded, Selection
from piazzi.errors import DataError
from piazzi.formula.graph import ONE, Node
from piazzi.formula.model import Model
from piazzi.formula.names import listed
from piazzi.formula.regression import Regression
from piazzi.formula.system import System
from piazzi.kernels.rows import Source
from piazzi.model.evaluator import Evaluator
from piazzi.model.parameters import Names, Parameters
from piazzi.model.regression import designed
from piazzi.model.time_units import refuse_mixed_times
from piazzi.noise.base import Noise
from piazzi.pipeline.estimation import Estimation
from piazzi.pipeline.meaning import with_implied_bounds


class Specification(NamedTuple):
    """All that follows from the names of the columns, before any row is read."""

    draft: Model | Regression
    evaluator: Evaluator
    noise: Noise
    weights: Weights | None
    all_weights: list[Weights]  # With those of x_sigma.
    seed: int
    needed: Names  # The table's columns to fetch.
    arrays: dict[str, Any]  # Columns that were given as options.
    roles: Roles
    groups: Names
    header: Names
    replicates: Replicates | None = None
    # Asked once the rows are read. Before that, finding the end of a long table would take a pass of its own.
    other_tables: Callable[[], tuple[str, str] | None] | None = None
    readings: Readings | None = None  # For several outputs.
    lags: Lags | None = None
    indicators: Indicators | None = None
    selection: Selection | None = None
    covariance: Covariance | None = None
    labels_only: str = ""  # The column of the clusters, if nothing else reads it.

    @property
    def system(self) -> System | None:
        return self.draft.system if isinstance(self.draft, Model) else None

    @property
    def row_names(self) -> Names:
        """The columns of the rows that `decoder` gives."""
        names = (*self.needed, *self.arrays)
        names = self.indicators.names(names) if self.indicators else names
        names = self.lags.names(names) if self.lags else names
        return tuple(name for name in names if name not in self.selection.spent) if self.selection else names

    @property
    def decoder(self) -> Decoder:
        """For rows that come in batches."""
        history = History.empty(self.lags) if self.lags else None
        return Decoder(
            self.roles, self.all_weights, history=history, indicators=self.indicators, selection=self.selection
        )

    @property
    def stacking(self) -> Replicates | Readings | None:
        return self.replicates or self.readings

    def for_columns(self, raw: Mapping[str, Any], notes: Names) -> Specification:
        """With what comparisons need to know of them: their types, and the turn of a clock that a quoted time is on."""
        plan = self._replace(selection=self.selection.for_types(raw)) if self.selection else self
        if not (self.indicators and self.indicators.timed):
            return plan
        return plan._replace(indicators=self.indicators.with_clocks_in(raw, self.roles.reading, notes))

    def after_fault(self, error: DataError) -> Specification | None:
        """The plan to try next, if the fault is only that a column of labels cannot be a slope too."""
        if error.column not in self.roles.slopes or getattr(error, "may_be_number", False):
            return None
        return self._replace(roles=self.roles._replace(slopes=set(self.roles.slopes) - {error.column}))

    def gathered(self, raw: dict[str, Any]) -> dict[str, Any]:
        """The table's columns, with those that options gave or that compare text; complex ones in two parts."""
        if self.covariance:
            self.covariance.require_length(len(next(iter(raw.values()))))
        columns = raw | self.arrays if self.arrays else raw
        if self.indicators:
            columns = self.indicators.filled(columns, self.roles.reading)
            self.indicators.refuse_slips(raw, columns)
        return split_complex(columns, system.complex_columns) if (system := self.system) else columns

    @property
    def root_weight(self) -> Node:
        return self.weights.root_weight if self.weights else ONE

    def check_selection(self, length: int, any_chosen: bool, raw: Mapping[str, Any] = {}) -> None:
        """Refuse a selection that does not suit the table. Its `raw` columns show what text there is to choose."""
        if self.selection:
            compared = self.indicators.each if self.indicators and raw and not any_chosen else ()
            found = {each.source: Indicators.values_of(each, raw) for each in compared}
            hints = (f"The values of {name!r} are {listed(values)}." for name, values in found.items() if values)
            self.selection.check(length, any_chosen, " ".join(hints))

    def problem(
        self, given: Parameters, rows: Source, coding: Coding, dropped: int, notes: Names,
        excluded: Excluded | None = None,
    ) -> Estimation:  # fmt: skip
        model = self.draft
        if isinstance(model, Regression):
            model, coding, notes = designed(model, rows, coding, self.groups, notes)
        if self.roles.reading.get("decimal") == ",":  # Text in a frame has no reader to note it.
            worded = [name for name, levels in coding.levels.items() if is_worded(levels)]
            coding = coding.with_manners(dict.fromkeys(worded, Manner(decimal=",")))
        if notes:
            coding = coding.with_manners(manners_in(notes))
        if self.indicators:
            coding = coding.with_manners(self.indicators.clocks)
        if self.replicates:
            self.replicates.require_one_kind(coding)
        if self.replicates and (manners := [coding.manners[n] for n in self.replicates.columns if n in coding.manners]):
            for name in self.replicates.columns:
                require_unit(name, coding.manners.get(name), manners[0], "in another replicate")
            coding = coding._replace(manners={**coding.manners, self.replicates.response: manners[0]})
        if self.roles.origin is not None and not coding.origins:
            raise DataError("`origin` is given, but no column of the model holds dates.", "Leave it out.")
        if coding.origins and coding.seconds:
            refuse_mixed_times(model.left, model.right, tuple(coding.origins), coding.seconds)
        if model.name:
            given = with_implied_bounds(model, given)
        if self.lags:  # A batch keeps its keys apart, and so its curves have no groups.
            coding = coding._replace(within=tuple(name for name in self.groups if name in coding.levels))
        # Fits by group check their own parameters, which may name one group's copy.
        parameters = given if self.groups else given.checked(model.parameters)
        return Estimation(
            model=model, rows=rows, parameters=parameters, weights=self.weights, evaluator=self.evaluator,
            seed=self.seed, coding=coding, dropped=dropped, notes=notes, header=self.header, noise=self.noise,
            other_tables=self.other_tables() if self.other_tables else None, excluded=excluded,
        )  # fmt: skip

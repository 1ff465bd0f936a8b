"""From what the user passed to a problem that a solver can take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from piazzi.data.cleaning import Weights, bind_weights, usable_rows
from piazzi.data.coding import Coding, Roles, learn, rows_without_empty_levels
from piazzi.data.tables import Table
from piazzi.errors import DataError, FormulaError
from piazzi.formula.binding import bind
from piazzi.formula.design import regression_model
from piazzi.formula.graph import columns_in
from piazzi.formula.model import HIDDEN, Model
from piazzi.formula.names import Naming, find_column, listed, suggest
from piazzi.formula.regression import Regression
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import Source
from piazzi.model.external import BlackBox
from piazzi.model.parameters import Settings, checked
from piazzi.model.problem import SAMPLE, Problem


class Request(NamedTuple):
    """The options of `pz.fit`, unchecked."""

    settings: Settings = Settings()
    sigma: Any = None
    weights: Any = None
    x_sigma: Any = None
    parameters: Sequence[str] | None = None
    x: str | None = None
    y: str | None = None
    by: str | Sequence[str] | None = None
    origin: Any = None
    stream: bool | None = None
    reading: Mapping[str, Any] = {}


class Specification(NamedTuple):
    """All that follows from the names of the columns, before any row is read."""

    draft: Model | Regression
    settings: Settings
    weights: Weights | None
    x_sigmas: dict[str, Weights]
    needed: tuple[str, ...]  # The table's columns to fetch.
    arrays: dict[str, Any]  # Columns that were given as options.
    roles: Roles
    groups: tuple[str, ...]
    function: BlackBox | None = None  # The model, if it was given as a function, to check its trace against.

    @property
    def all_weights(self) -> list[Weights]:
        return [self.weights, *self.x_sigmas.values()] if self.weights else list(self.x_sigmas.values())

    def problem(self, rows: Source, coding: Coding, dropped: int, notes: tuple[str, ...]) -> Problem:
        model = self.draft
        if isinstance(model, Regression):
            model = regression_model(model, tuple(item for item in coding.levels.items() if item[0] in model.columns))
        if self.roles.origin is not None and not coding.origins:
            raise DataError("`origin` is given, but no column of the model holds dates.", "Leave it out.")
        for name in self.x_sigmas:
            if name not in model.predictors:
                raise FormulaError(
                    f"x_sigma names {name!r}, which is not a predictor.",
                    suggest(name, model.predictors, "predictors"),
                )
        # Fits by group check their own settings, which may name one group's copy of a parameter.
        settings = self.settings if self.groups else checked(self.settings, model.parameters)
        return Problem(model, rows, settings, self.weights, self.x_sigmas, coding, dropped, notes)


def specify(model: Any, names: tuple[str, ...], request: Request) -> Specification:
    settings = request.settings
    arrays: dict[str, Any] = {}
    extra: tuple[str, ...] = ()
    spread, x_sigmas, groups = None, {}, _names(request.by)
    if request.sigma is not None and request.weights is not None:
        raise FormulaError(
            "`sigma` and `weights` are both given.",
            "Use sigma for known standard deviations, or weights for relative ones.",
        )
    if request.sigma is not None:
        spread = bind_weights("sigma", request.sigma, names, arrays)
    elif request.weights is not None:
        spread = bind_weights("weights", request.weights, names, arrays)
    if request.x_sigma is not None:
        for name, value in _by_predictor(model, names, request).items():
            x_sigmas[find_column(str(name), names)] = bind_weights(f"x_sigma of {name}", value, names, arrays)
    reserved = groups = tuple(find_column(name, names) for name in groups) if groups else ()
    if spread or x_sigmas:
        nodes = [s.node for s in (spread, *x_sigmas.values()) if s]
        extra = tuple(name for name in columns_in(*nodes) if HIDDEN not in name)
        reserved += tuple(node.name for node in nodes if node.op == "column")

    configured = (*settings.start, *settings.bounds, *settings.fixed, *settings.prior)
    naming, function = Naming(names, _names(request.parameters), configured), None
    draft: Model | Regression
    if callable(model):
        from piazzi.model.functions import bind_function

        draft, function = bind_function(model, naming, request.x, request.y)
    else:
        draft = bind(model, naming, request.x, request.y, reserved)
    categories: frozenset[str] = frozenset()
    labels = groups
    if isinstance(draft, Regression):
        categories, labels = draft.plain, (*groups, *draft.forced)
    elif request.parameters:
        for name in _names(request.parameters):
            if name not in draft.parameters:
                raise FormulaError(
                    f"`parameters` lists {name!r}, which is not in the model.",
                    suggest(name, draft.parameters, "parameters"),
                )
    if settings.family == "binomial" and draft.left.op == "column":
        categories |= {draft.left.name}
    needed = tuple(dict.fromkeys(draft.columns + extra + groups)) if extra or groups else draft.columns
    roles = Roles(categories, labels, request.origin, request.reading)
    return Specification(draft, settings, spread, x_sigmas, needed, arrays, roles, groups, function)


def _by_predictor(model: Any, names: tuple[str, ...], request: Request) -> Mapping[Any, Any]:
    """`x_sigma` as a mapping. A bare value is for the only predictor."""
    if isinstance(request.x_sigma, Mapping):
        return request.x_sigma
    draft = specify(model, names, request._replace(x_sigma=None)).draft
    predictors = [name for name in draft.columns if name not in columns_in(draft.left)]
    if len(predictors) != 1:
        raise FormulaError("x_sigma must say which predictor it is for.", 'Write, for example, x_sigma={"x": 0.1}.')
    return {predictors[0]: request.x_sigma}


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if given is None else (given,) if isinstance(given, str) else tuple(map(str, given))


def load_problem(table: Table, plan: Specification) -> Problem:
    """The problem with all of its rows in memory."""
    return loaded(table.fetch(plan.needed, plan.roles.labels), plan, table.notes)


def loaded(raw: dict[str, Any], plan: Specification, notes: tuple[str, ...]) -> Problem:
    columns, coding = learn(raw | plan.arrays if plan.arrays else raw, plan.roles)
    rows = usable_rows(columns, plan.all_weights)
    dropped = len(columns[plan.needed[0]]) - rows.count
    if rows.count == 0:
        raise nothing_to_fit(columns)
    if dropped and coding.levels:
        rows, coding = rows_without_empty_levels(rows, coding)
    if rows.borrowed:
        # Taken now, so that a later change to the caller's arrays shows, and cannot alter the findings.
        rows.statistics, rows.sample(SAMPLE)
    return plan.problem(rows, coding, dropped, notes)


def nothing_to_fit(columns: Mapping[str, Floats]) -> DataError:
    empty = [name for name, values in columns.items() if (values != values).all()]
    return none_usable(max(map(len, columns.values()), default=0), empty)


def none_usable(length: int, empty: Sequence[str]) -> DataError:
    """`empty` names the columns that have no value at all."""
    if not length:
        return DataError("The data has no rows.", "Check the file or the filter that produced it.")
    empty = [name.lstrip(HIDDEN) for name in empty]
    cause = f"every value of {listed(empty)} is missing" if empty else "each has a missing value or no weight"
    return DataError(f"There are no rows to fit: {cause}.", "Check that the model names the right columns.")

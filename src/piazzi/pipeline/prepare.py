"""From what the user passed to a problem that a solver can take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from piazzi.data.cleaning import Weights, bind_weights, chosen_weights, usable_rows
from piazzi.data.coding import Coding, Roles, learn, rows_without_empty_levels
from piazzi.data.tables import Table
from piazzi.errors import DataError, FormulaError
from piazzi.formula.binding import bind
from piazzi.formula.design import regression_model
from piazzi.formula.graph import ONE, Node, columns_in
from piazzi.formula.model import HIDDEN, Model
from piazzi.formula.names import Naming, find_column, listed
from piazzi.formula.regression import Regression
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Source
from piazzi.model.evaluator import TAPE, Evaluator
from piazzi.model.functions import bind_function
from piazzi.model.parameters import Names, Parameters, checked_seed, named_values, require_known, require_number
from piazzi.noise.base import Noise, NoiseOptions
from piazzi.pipeline.estimation import NORMAL, Estimation

# The first that recognises the model gives its graph and its evaluator. Text that none does is a formula.
BINDERS: list[Callable[[Any, Naming, str | None, str | None], tuple[Model, Evaluator] | None]] = [bind_function]


class Request(NamedTuple):
    """The options of `pz.fit`, unchecked."""

    start: Any = None
    bounds: Any = None
    fixed: Any = None
    prior: Any = None
    ridge: Any = None
    sigma: Any = None
    weights: Any = None
    x_sigma: Any = None
    parameters: Sequence[str] | None = None
    x: str | None = None
    y: str | None = None
    by: str | Sequence[str] | None = None
    origin: Any = None
    seed: int | None = None
    noise: Mapping[str, Any] = {}  # Fields of `NoiseOptions`.
    reading: Mapping[str, Any] = {}  # The options of `pz.read`.


class Specification(NamedTuple):
    """All that follows from the names of the columns, before any row is read."""

    draft: Model | Regression
    evaluator: Evaluator
    parameters: Parameters
    noise: Noise
    weights: Weights | None
    seed: int
    needed: Names  # The table's columns to fetch.
    arrays: dict[str, Any]  # Columns that were given as options.
    roles: Roles
    groups: Names

    @property
    def all_weights(self) -> list[Weights]:
        x_sigmas = self.noise.options.x_sigma.values()
        return [self.weights, *x_sigmas] if self.weights else [*x_sigmas]

    @property
    def root_weight(self) -> Node:
        return self.weights.root_weight if self.weights else ONE

    def problem(self, rows: Source, coding: Coding, dropped: int, notes: Names) -> Estimation:
        model = self.draft
        if isinstance(model, Regression):
            model = regression_model(model, tuple(item for item in coding.levels.items() if item[0] in model.columns))
        if self.roles.origin is not None and not coding.origins:
            raise DataError("`origin` is given, but no column of the model holds dates.", "Leave it out.")
        # Fits by group check their own parameters, which may name one group's copy.
        parameters = self.parameters if self.groups else self.parameters.checked(model.parameters)
        return Estimation(
            model, rows, parameters, self.weights, self.evaluator, self.seed, coding, dropped, notes, self.noise
        )


def specify(model: Any, names: Names, request: Request) -> Specification:
    """Bind the model and the options to a table that has these columns."""
    parameters = Parameters(
        named_values("start", request.start), named_values("bounds", request.bounds),
        named_values("fixed", request.fixed), named_values("prior", request.prior), request.ridge,
    )  # fmt: skip
    require_number("ridge", request.ridge, lambda ridge: ridge >= 0, "from 0")
    arrays: dict[str, Any] = {}
    weights = chosen_weights(request.sigma, request.weights, names, arrays)
    x_sigma = _x_sigmas(model, names, request, arrays)
    noise: Noise = NORMAL
    if request.noise or x_sigma:
        from piazzi.noise.registry import choose_noise

        others = [name for name in ("prior", "ridge", "bounds") if getattr(parameters, name)]
        noise = choose_noise(
            NoiseOptions(**request.noise, x_sigma=x_sigma), [*others, weights.option] if weights else others
        )

    extra: Names = ()
    reserved = groups = () if request.by is None else tuple(find_column(name, names) for name in _names(request.by))
    if weights or x_sigma:
        nodes = [given.node for given in (weights, *x_sigma.values()) if given]
        extra = tuple(name for name in columns_in(*nodes) if HIDDEN not in name)
        reserved += tuple(node.name for node in nodes if node.op == "column")
    naming = Naming(names, _names(request.parameters), parameters.mentioned)
    draft, evaluator = _bound(model, naming, request, reserved)

    categories, labels = frozenset[str](), groups
    if isinstance(draft, Regression):
        categories, labels = draft.plain, (*groups, *draft.forced)
    elif naming.declared:
        require_known("`parameters`", naming.declared, draft.parameters)
    if noise.is_probability and draft.left.op == "column":
        categories |= {draft.left.name}
    needed = tuple(dict.fromkeys(draft.columns + extra + groups)) if extra or groups else draft.columns
    roles = Roles(categories, labels, request.origin, request.reading)
    return Specification(
        draft, evaluator, parameters, noise, weights, checked_seed(request.seed), needed, arrays, roles, groups
    )


def _bound(model: Any, naming: Naming, request: Request, reserved: Names) -> tuple[Model | Regression, Evaluator]:
    for binder in BINDERS:
        if found := binder(model, naming, request.x, request.y):
            return found
    return bind(model, naming, request.x, request.y, reserved), TAPE


def _x_sigmas(model: Any, names: Names, request: Request, arrays: dict[str, Any]) -> dict[str, Weights]:
    """By predictor. A bare value is for the only one."""
    given = request.x_sigma
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        draft = specify(model, names, request._replace(x_sigma=None)).draft
        predictors = [name for name in draft.columns if name not in columns_in(draft.left)]
        if len(predictors) != 1:
            raise FormulaError("x_sigma must say which predictor it is for.", 'Write, for example, x_sigma={"x": 0.1}.')
        given = {predictors[0]: given}
    return {
        find_column(str(x), names): bind_weights(f"x_sigma of {x}", value, names, arrays) for x, value in given.items()
    }


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if given is None else (given,) if isinstance(given, str) else tuple(map(str, given))


def load_problem(table: Table, plan: Specification) -> Estimation:
    """The problem with all of its rows in memory."""
    return loaded(table.fetch(plan.needed, plan.roles.labels), plan, table.notes)


def loaded(raw: dict[str, Any], plan: Specification, notes: tuple[str, ...]) -> Estimation:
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

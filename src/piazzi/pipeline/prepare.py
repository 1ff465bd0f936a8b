"""From what the user passed to a specification: the model and the options, bound to a table's columns."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, NamedTuple

from piazzi.data.cleaning import Weights, bind_weights, chosen_option
from piazzi.data.coding import Roles
from piazzi.data.covariance import Covariance
from piazzi.data.dependence import bind_cluster
from piazzi.data.history import find_lags
from piazzi.data.indicators import find_indicators
from piazzi.data.replicates import Replicates
from piazzi.data.selection import bind_selection
from piazzi.data.table_choice import choose_table, other_tables
from piazzi.data.tables import FileTable, Table, as_table
from piazzi.data.values import is_single
from piazzi.errors import FormulaError
from piazzi.formula.binding import bind, name_replicates
from piazzi.formula.comparisons import table_columns
from piazzi.formula.graph import columns_in
from piazzi.formula.hidden import HIDDEN, twin
from piazzi.formula.lags import Lag, lags_in
from piazzi.formula.model import Model
from piazzi.formula.names import Naming, find_column
from piazzi.formula.peaks import axis_of, peaks_of
from piazzi.formula.regression import Regression
from piazzi.formula.systems.binding import bind_system
from piazzi.formula.tokens import renamed
from piazzi.model.evaluator import TAPE, Evaluator
from piazzi.model.functions import bind_function
from piazzi.model.parameters import Names, Parameters, checked_seed, require_known
from piazzi.model.systems.evaluator import SystemEvaluator
from piazzi.noise.base import Noise, NoiseOptions
from piazzi.pipeline.estimation import NORMAL
from piazzi.pipeline.responses import as_units, bind_each, in_parts, joined, readings_of, whole_columns
from piazzi.pipeline.specification import Specification

_PLAIN = frozenset({str, int, float, bool})

# The first that recognises the model gives its graph and its evaluator. Text that none does is a formula.
BINDERS: list[Callable[[Any, Naming, str | None, str | None], tuple[Model, Evaluator] | None]] = [
    bind_function,
]


class Request(NamedTuple):
    """The options of `pz.fit`, unchecked."""

    parameters: Parameters
    options: Mapping[str, Any]  # The others that were given, but for those of `pz.read`.
    reading: Mapping[str, Any]


def open_data(model: Any, data: Any, request: Request) -> tuple[Table, Specification]:
    """The data as a table, or the table of a file that has the model's columns, with the model bound to it."""
    table = as_table(data, request.reading)
    file: Table | None
    if type(table) is FileTable:
        table = file = choose_table(table, lambda names: specify(model, names, request).needed)
    elif (file := getattr(table, "read_from", None)) is None:
        return table, specify(model, table.names, request)
    plan = specify(model, table.names, request)
    return table, plan._replace(other_tables=partial(other_tables, file, plan.needed))


class _ByName(dict[str, Any]):
    """A copy of an option such as sigma={"A": 0.1}, which can be a part of a cache's key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))


def _as_key(options: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The options in a form that can be a cache's key, if all are plain values or mappings of them."""
    key = {}
    for name, value in options.items():
        if (
            type(value) is dict
            and name != "y"
            and all(isinstance(v, (str, int, float)) for v in (*value, *value.values()))
        ):
            value = _ByName(value)
        elif type(value) not in _PLAIN:
            return None
        key[name] = value
    return key


def specify(model: Any, names: Names, request: Request) -> Specification:
    """Bind the model and the options to a table that has these columns. With plain options, that is done once."""
    given, options, reading = request
    key = _as_key(options) if options else options
    if key is None and "y" in options and not is_single(options["y"]):
        return _with_replicates(model, names, request)
    others: Names = ()
    if given.bounds or given.prior or given.ridge:
        others = tuple(name for name in ("prior", "ridge", "bounds") if getattr(given, name))
    if key is not None and type(model) is str:
        plan = _resolved_once(model, names, given.mentioned, others, **key)
    elif key is not None and type(model) is FunctionType:
        # Its closure may have changed, so it is bound each time. What follows from the graph need not be.
        naming = Naming(names, _names(key.get("parameters")), given.mentioned)
        model, evaluator = _bound(model, naming, key.get("x"), key.get("y"), ())
        plan = _resolved_once(model, names, given.mentioned, others, **key)._replace(evaluator=evaluator)
    else:
        plan = _resolved(model, names, given.mentioned, others, **options)
    if not reading:
        return plan
    selection = plan.selection and plan.selection._replace(reading=reading)
    return plan._replace(roles=plan.roles._replace(reading=reading), selection=selection)


def _with_replicates(model: Any, names: Names, request: Request) -> Specification:
    """Bind the model to the table as it will be once the columns in `y` are stacked."""
    response, chosen, written = name_replicates(model, names, request.options["y"])
    names = (*(name for name in names if name != response and name not in chosen), response)
    aside = tuple(name for name in chosen if name != response)
    options = {**request.options, "y": None if written else response}
    plan = specify(model, names, request._replace(options=options | ({"aside": aside} if "where" in options else {})))
    if plan.readings:
        raise FormulaError(
            "`y` lists replicates, and the model has several responses.", "Give replicates as more rows."
        )
    if written and isinstance(plan.draft, Model) and "parameters" not in options:
        for name in set(aside).intersection(plan.draft.parameters):
            cause = f"`y` lists {name!r} as a replicate, and the model uses it as well."
            raise FormulaError(cause, "Take it out of one or the other.")
    needed = (*chosen, *(name for name in plan.needed if name != response and name not in chosen))
    lags, own = plan.lags, tuple(lag.rows for lag in plan.lags.each if lag.source == response) if plan.lags else ()
    if lags:
        each = *(lag for lag in lags.each if lag.source != response), *(Lag(name, k) for name in chosen for k in own)
        lags = lags._replace(each=each)
    kept = tuple(name for name in aside if plan.selection and name in plan.selection.columns)
    return plan._replace(needed=needed, replicates=Replicates(response, chosen, own, kept), lags=lags)


def _resolved(
    model: Any, names: Names, mentioned: Names, others: Names, /, sigma: Any = None, weights: Any = None,
    x_sigma: Any = None, parameters: Any = None, x: str | None = None, y: str | None = None, by: Any = None,
    origin: Any = None, seed: int | None = None, where: Any = None, exclude: Any = None, cluster: Any = None,
    aside: Names = (), **noise_options: Any,
) -> Specification:  # fmt: skip
    """`mentioned` has the parameters that options name, and `others` the options that the noise must also take.

    `aside` has the columns of replicates, which only `where` may read.
    """
    arrays: dict[str, Any] = {}
    if covariance := sigma if isinstance(sigma, Covariance) else None:
        sigma, noise_options["covariance"] = covariance.deviations, True
    clusters: Names = () if cluster is None else (bind_cluster(cluster, names, arrays),)
    if clusters:
        noise_options["cluster"] = clusters[0]
    (option, given), naming = chosen_option(sigma, weights), Naming(names, _names(parameters), mentioned)
    groups = tuple(find_column(name, names) for name in _names(by))
    if stand_ins := _stand_ins(given, names):
        with contextlib.suppress(FormulaError):  # The fault is told when the model or the expression is bound.
            given = renamed(given, _axes(_bound(model, naming, x, y, groups)[0], stand_ins))
    each = bind_each(option, given, names, arrays) if isinstance(given, Mapping) else {}
    if isinstance(given, Mapping):
        stated: Weights | None = joined(option, each, _bound(model, naming, x, y, ())[0])
    else:
        stated = None if given is None else bind_weights(option, given, names, arrays)
    if not (x_sigma is None or isinstance(x_sigma, Mapping)):
        x_sigma = {_only_predictor(_bound(model, naming, x, y, _reserved(groups, [stated]))[0]): x_sigma}
    x_sigma = {
        find_column(str(name), names): bind_weights(f"x_sigma of {name}", value, names, arrays)
        for name, value in (x_sigma or {}).items()
    }
    noise = _noise(noise_options, x_sigma, (*others, stated.option) if stated else others, covariance)
    all_weights = [stated, *x_sigma.values()] if stated else [*x_sigma.values()]
    stand_ins = _stand_ins(where, names + aside)
    selection = bind_selection(where, exclude, (*names, *aside, *stand_ins), arrays)
    draft, evaluator = _bound(
        model, naming, x, y, _reserved((*groups, *clusters, *(selection.pinned if selection else ())), all_weights)
    )
    if selection and not set(stand_ins).isdisjoint(table_columns(selection.columns, names)):
        selection = selection.with_columns(_axes(draft, stand_ins))
        if not set(table_columns(selection.columns, names)) <= {*names, *aside}:
            bind_selection(where, exclude, names + aside, arrays)  # It raises the error for an unknown column.
    used, readings = draft.columns, None
    if isinstance(draft, Model) and (system := draft.system):
        if x_sigma and (system.stages or draft.is_stacked):
            remedy = "For errors in every coordinate, write the curve as 0 = ..., and give `sigma` by column."
            raise FormulaError("x_sigma needs a model with one explicit response.", remedy)
        if system.surface and each:
            draft, all_weights = bind_system(model, naming, as_units(each)), [*all_weights, *each.values()]
        if stated and system.complex_columns:
            stated = all_weights[0] = in_parts(stated, system.complex_columns)
        used, evaluator = whole_columns(draft, draft.columns), SystemEvaluator(system=draft.system or system)
        readings = readings_of(draft, all_weights, groups) if draft.is_stacked else None

    if not isinstance(draft, Regression):
        require_known("`parameters`", naming.declared, draft.parameters)
    extra = [name for name in columns_in(*(each.node for each in all_weights)) if not name.startswith(HIDDEN)]
    read = (*used, *(name for name in extra if table_columns([name], names)[0] in names), *groups)
    labels_only = "".join(name for name in clusters if name not in (*read, *(lag.source for lag in lags_in(read))))
    read += tuple(name for name in clusters if name not in arrays)
    if selection:
        selection = selection._replace(spent=frozenset(selection.columns).difference(read))
        read += tuple(name for name in selection.columns if name not in arrays)
    plan = Specification(
        draft, evaluator, noise, stated, all_weights, checked_seed(seed), table_columns(read, names), arrays, Roles(),
        groups, names, readings=readings, indicators=find_indicators(read, names), lags=find_lags(read, names),
        selection=selection, covariance=covariance, labels_only=labels_only,
    )  # fmt: skip
    return _with_twins(plan._replace(roles=_roles(plan, origin)))


def _noise(options: dict[str, Any], x_sigma: dict[str, Weights], others: Names, matrix: Covariance | None) -> Noise:
    if not (options or x_sigma):
        return NORMAL
    from piazzi.noise.registry import choose_noise

    noise = choose_noise(NoiseOptions(**options, x_sigma=x_sigma), others)
    return replace(noise, correlations=matrix.correlations) if matrix else noise  # type: ignore[call-arg]


def _roles(plan: Specification, origin: Any) -> Roles:
    """Which of the columns may hold categories, and which hold labels whatever their type."""
    draft, categories, labels = plan.draft, frozenset[str](), plan.groups
    bare = frozenset[str]()
    if isinstance(draft, Regression):
        categories, labels, bare = draft.plain, (*labels, *draft.forced), draft.bare
    if plan.noise.is_probability and draft.left.op == "column":
        categories |= {draft.left.name}
    labels += (plan.labels_only,) if plan.labels_only else ()
    computed = {*draft.columns}.difference(categories).union(
        columns_in(*(each.node for each in plan.all_weights)), plan.lags.sources if plan.lags else ()
    )
    numbers = computed.intersection((*categories, *labels))
    roles = Roles(
        categories, (*labels, *plan.indicators.labels) if plan.indicators else labels, origin, numbers=numbers,
        slopes=bare.intersection(labels) - numbers,
    )  # fmt: skip
    if not (cluster := plan.noise.options.cluster):
        return roles
    return roles._replace(cluster=cluster, unnamed="" if plan.labels_only in numbers else plan.labels_only)


def _with_twins(plan: Specification) -> Specification:
    """Labels keep their spelling if only `where` or a comparison asks for their values, which are then read apart."""
    roles, selection, indicators = plan.roles, plan.selection, plan.indicators
    labels = {*roles.labels}.difference(roles.numbers, plan.arrays)
    asked = {name: twin(name) for name in (selection.columns if selection else ()) if name in labels}
    timed = [twin(name) for name in (indicators.timed if indicators else ()) if name in labels and name not in asked]
    if selection and asked:
        selection = selection.with_columns(asked)._replace(spent=selection.spent.union(asked.values()))
        roles = roles._replace(categories={*roles.categories, *asked.values()})  # So that `where` refuses any text.
    if indicators and timed:
        indicators = indicators._replace(spent=indicators.spent.union(timed))
    needed = (*plan.needed, *asked.values(), *timed)
    return plan._replace(needed=needed, roles=roles, selection=selection, indicators=indicators)


_resolved_once = lru_cache(maxsize=256, typed=True)(_resolved)


def _stand_ins(text: Any, names: Names) -> list[str]:
    """In an expression, x and y may stand for the columns that a named model takes, which are not known yet."""
    if not isinstance(text, str) or text.strip() in names:
        return []
    return [name for name in "xy" if re.search(rf"(?i)\b{name}\b", text) and name not in map(str.casefold, names)]


def _axes(draft: Model | Regression, wanted: Sequence[str]) -> dict[str, str]:
    """The columns that a model from the catalogue, a sum of peaks or a function takes as x and y."""
    if not (isinstance(draft, Model) and (draft.name or draft.kind == "function")):
        return {}
    found = {"x": axis_of(draft) if peaks_of(draft) else draft.along, "y": draft.own_response}
    return {name: source for name in wanted if (source := found[name])}


def _reserved(groups: Names, all_weights: Iterable[Weights | None]) -> Names:
    """The columns that are never taken for predictors."""
    return (*groups, *(each.node.name for each in all_weights if each and each.node.op == "column"))


def _bound(
    model: Any, naming: Naming, x: str | None, y: str | None, reserved: Names
) -> tuple[Model | Regression, Evaluator]:
    if isinstance(model, Model):
        return model, TAPE
    for binder in BINDERS:
        if found := binder(model, naming, x, y):
            return found
    return bind(model, naming, x, y, reserved), TAPE


def _only_predictor(draft: Model | Regression) -> str:
    predictors = [name for name in draft.columns if name not in columns_in(draft.left)]
    if len(predictors) != 1:
        raise FormulaError("x_sigma must say which predictor it is for.", 'Write, for example, x_sigma={"x": 0.1}.')
    return predictors[0]


def _names(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if given is None else (given,) if isinstance(given, str) else tuple(map(str, given))

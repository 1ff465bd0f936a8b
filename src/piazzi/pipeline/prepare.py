"""From what the user passed to a problem that a solver can take."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from piazzi.data.cleaning import Weights, bind_weights, chosen_option, common_length, usable_rows
from piazzi.data.coding import Roles, learn, recoded, rows_without_empty_levels
from piazzi.data.dependence import PLACE, Covariance, bind_cluster, group_places, is_exact_number
from piazzi.data.flaws import FlawedTable
from piazzi.data.history import find_lags
from piazzi.data.indicators import find_indicators, is_time
from piazzi.data.replicates import Replicates
from piazzi.data.selection import bind_selection
from piazzi.data.table_choice import choose_table, other_tables
from piazzi.data.tables import FileTable, Table, as_table
from piazzi.data.values import is_single
from piazzi.errors import DataError, FormulaError
from piazzi.formula.binding import bind, name_replicates
from piazzi.formula.comparisons import comparisons_in, table_columns
from piazzi.formula.graph import columns_in
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.lags import Lag, lag_of
from piazzi.formula.model import Model
from piazzi.formula.names import Naming, find_column, listed
from piazzi.formula.peaks import axis_of, peaks_of
from piazzi.formula.regression import Regression
from piazzi.formula.systems.binding import bind_system
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import SAMPLE, Rows
from piazzi.model.evaluator import TAPE, Evaluator
from piazzi.model.functions import bind_function
from piazzi.model.parameters import Names, Parameters, checked_seed, require_known
from piazzi.model.systems.evaluator import SystemEvaluator
from piazzi.noise.base import Noise, NoiseOptions
from piazzi.pipeline.arranging import arranged, as_record
from piazzi.pipeline.estimation import NORMAL, Estimation
from piazzi.pipeline.responses import as_units, bind_each, in_parts, joined, readings_of, whole_columns
from piazzi.pipeline.specification import Specification as Specification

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
    if type(table) is not FileTable:
        return table, specify(model, table.names, request)
    table = choose_table(table, lambda names: specify(model, names, request).needed)
    plan = specify(model, table.names, request)
    return table, plan._replace(other_tables=other_tables(table, plan.needed))


class _ByName(dict[str, Any]):
    """A copy of an option such as sigma={"A": 0.1}, which can be a part of a cache's key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))


def _is_plain_mapping(value: Any) -> bool:
    return type(value) is dict and all(isinstance(each, (str, int, float)) for each in (*value, *value.values()))


def specify(model: Any, names: Names, request: Request) -> Specification:
    """Bind the model and the options to a table that has these columns. With plain options, that is done once."""
    given, options, reading = request
    plain = type(model) is str and (not options or _PLAIN.issuperset(map(type, options.values())))
    if not plain and type(model) is str:
        options = {name: _ByName(value) if _is_plain_mapping(value) else value for name, value in options.items()}
        plain = all(
            type(value) in _PLAIN or (type(value) is _ByName and name != "y") for name, value in options.items()
        )
    if not plain and "y" in options and not is_single(options["y"]):
        return _with_replicates(model, names, request)
    others: Names = ()
    if given.bounds or given.prior or given.ridge:
        others = tuple(name for name in ("prior", "ridge", "bounds") if getattr(given, name))
    if type(model) is FunctionType and _PLAIN.issuperset(map(type, options.values())):
        # Its closure may have changed, so it is bound each time. What follows from the graph need not be.
        naming = Naming(names, _names(options.get("parameters")), given.mentioned)
        model, evaluator = _bound(model, naming, options.get("x"), options.get("y"), ())
        plan = _resolved_once(model, names, given.mentioned, others, **options)._replace(evaluator=evaluator)
    else:
        plan = (_resolved_once if plain else _resolved)(model, names, given.mentioned, others, **options)
    return plan._replace(roles=plan.roles._replace(reading=reading)) if reading else plan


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
    each = bind_each(option, given, names, arrays) if isinstance(given, Mapping) else {}
    if isinstance(given, Mapping):
        stated: Weights | None = joined(option, each, _bound(model, naming, x, y, ())[0])
    else:
        stated = None if given is None else bind_weights(option, given, names, arrays)
    groups = tuple(find_column(name, names) for name in _names(by))
    if not (x_sigma is None or isinstance(x_sigma, Mapping)):
        x_sigma = {_only_predictor(_bound(model, naming, x, y, _reserved(groups, [stated]))[0]): x_sigma}
    x_sigma = {
        find_column(str(name), names): bind_weights(f"x_sigma of {name}", value, names, arrays)
        for name, value in (x_sigma or {}).items()
    }
    noise: Noise = NORMAL
    if noise_options or x_sigma:
        from piazzi.noise.registry import choose_noise

        noise = choose_noise(
            NoiseOptions(**noise_options, x_sigma=x_sigma), (*others, stated.option) if stated else others
        )
    if covariance:
        noise = replace(noise, correlations=covariance.correlations)  # type: ignore[call-arg]
    all_weights = [stated, *x_sigma.values()] if stated else [*x_sigma.values()]
    # In `where`, x and y may stand for the columns that a named model takes, which are not known yet.
    stand_ins = [name for name in "xy" if name not in map(str.casefold, names + aside)] if where is not None else []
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

    categories, labels = frozenset[str](), groups
    if isinstance(draft, Regression):
        categories, labels = draft.plain, (*groups, *draft.forced)
    else:
        require_known("`parameters`", naming.declared, draft.parameters)
    if noise.is_probability and draft.left.op == "column":
        categories |= {draft.left.name}
    extra = [name for name in columns_in(*(each.node for each in all_weights)) if not name.startswith(HIDDEN)]
    read = (*used, *(name for name in extra if table_columns([name], names)[0] in names), *groups)
    labels += (unread := tuple(name for name in clusters if name not in read))
    read += tuple(name for name in clusters if name not in arrays)
    if selection:
        selection = selection._replace(spent=frozenset(selection.columns).difference(read))
        read += tuple(name for name in selection.columns if name not in arrays)
    needed, indicators = table_columns(read, names), find_indicators(read, names)
    roles = Roles(categories, (*labels, *indicators.labels) if indicators else labels, origin)
    if clusters:
        selected = selection is not None and clusters[0] in table_columns(selection.columns, names)
        roles = roles._replace(cluster=clusters[0], unnamed="" if selected else "".join(unread))
    return Specification(
        draft, evaluator, noise, stated, all_weights, checked_seed(seed), needed, arrays, roles, groups, names,
        readings=readings, lags=find_lags(read, names), indicators=indicators, selection=selection,
        covariance=covariance, labels_only="".join(unread),
    )  # fmt: skip


_resolved_once = lru_cache(maxsize=256, typed=True)(_resolved)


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


def load_problem(table: Table, plan: Specification, given: Parameters) -> Estimation:
    """The problem with all of its rows in memory."""
    try:
        return loaded(table.fetch(plan.needed, plan.roles.labels), plan, given, table.notes)
    except DataError:
        with contextlib.suppress(DataError):
            if flawed := with_flaws(table, plan):
                return loaded(flawed.fetch(plan.needed, plan.roles.labels), plan, given, table.notes)
        raise


def with_flaws(table: Table, plan: Specification) -> Table | None:
    """To try if the table cannot be loaded: the readings that are left out by choice may be words, such as OVER."""
    readings = set(plan.replicates.columns if plan.replicates else columns_in(plan.draft.left))
    readings = readings.difference(plan.roles.categories, plan.lags.sources if plan.lags else ())
    if not plan.selection:
        return None
    # So may a predictor's, such as DMSO among doses, if `where` names them.
    tests = [test for test in comparisons_in(plan.selection.columns) if test.source in {*plan.draft.columns, *readings}]
    tests = [test for test in tests if test.source not in plan.roles.labels and not is_time(test.text)]
    readings.update(test.source for test in tests)
    return FlawedTable(table, readings, plan.roles.reading, tests) if readings else None


def loaded(raw: dict[str, Any], plan: Specification, given: Parameters, notes: tuple[str, ...]) -> Estimation:
    selection, excluded, chosen = plan.selection, None, None
    rearranged = plan.replicates or plan.readings or plan.lags or selection
    stored, roles = plan.gathered(raw) if rearranged or plan.arrays or plan.indicators else raw, plan.roles
    if plan.labels_only and is_exact_number(stored[plan.labels_only]):
        roles = Roles(roles.categories, [name for name in roles.labels if name != plan.labels_only], *roles[2:])
    columns, coding = learn(stored, roles)
    if plan.groups and plan.noise.options.is_ordered and common_length(columns):
        columns[PLACE] = group_places([columns[name] for name in plan.groups])
    replicates = plan.replicates and {name: columns[name] for name in plan.replicates.columns}
    if rearranged:
        columns, rows, dropped, excluded, chosen = arranged(
            columns, coding, plan.lags, plan.stacking, selection, plan.groups, plan.all_weights
        )
    else:
        rows = usable_rows(columns, plan.all_weights)
        dropped = len(next(iter(columns.values()))) - rows.count
    if selection and chosen is not None:
        plan.check_selection(len(chosen), bool(chosen.any()), raw)
        coding = selection.cleared(coding)
    if rows.count == 0:
        raise nothing_to_fit(columns)
    levels = coding.levels
    if levels and (dropped or rearranged):
        rows, coding = rows_without_empty_levels(rows, coding)
        if excluded and excluded.rows:
            excluded = excluded._replace(
                rows=excluded.rows.with_columns(recoded(excluded.rows.columns(), levels, coding.levels))
            )
    if rows.borrowed:
        # Taken now, so that a later change to the caller's arrays shows, and cannot alter the findings.
        rows.statistics, rows.sample(SAMPLE), rows.head
    problem = plan.problem(given, rows, coding, dropped, notes, excluded)
    if replicates:
        problem = replace(problem, replicates=replicates)
    if (dropped or rearranged) and plan.evaluator is not TAPE:
        columns = {name: values.copy() for name, values in columns.items()} | recoded(columns, levels, coding.levels)
        if (
            plan.replicates and problem.replicates and plan.system
        ):  # Its solvers take the response's size from the record.
            columns[plan.replicates.response] = np.fmin.reduce([*problem.replicates.values()])
        record = Rows(columns, common_length(columns))
        if selection and chosen is not None:
            record = as_record(record, problem.model, selection, chosen, plan.groups)
        return replace(problem, record=record)
    return problem


def nothing_to_fit(columns: Mapping[str, Floats]) -> DataError:
    empty = [name for name, values in columns.items() if (values != values).all()]
    return none_usable(max(map(len, columns.values()), default=0), empty)


def none_usable(length: int, empty: Sequence[str]) -> DataError:
    """`empty` names the columns that have no value at all."""
    if not length:
        return DataError("The data has no rows.", "Check the file or the filter that produced it.")
    empty = [name.lstrip(HIDDEN) for name in empty]
    if lags := [name for name in empty if (lag := lag_of(name)) and lag.rows >= length]:
        cause = f"There are no rows to fit: {lags[0]} reaches back past all {length:,} of them."
        return DataError(cause, "Give more rows, or a shorter lag.")
    cause = f"every value of {listed(empty)} is missing" if empty else "each has a missing value or no weight"
    return DataError(f"There are no rows to fit: {cause}.", "Check that the model names the right columns.")

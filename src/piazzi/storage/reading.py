"""Open a saved fit. The file holds values only: nothing in it is run."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from piazzi.data.cleaning import Weights
from piazzi.data.coding import Coding
from piazzi.data.manners import Manner
from piazzi.data.selection import Excluded
from piazzi.formula.design import Levels
from piazzi.formula.graph import Node, columns_in, parameters_in, unflatten
from piazzi.formula.hidden import SUPPLIED
from piazzi.formula.model import MOST_PARAMETERS, JointModel, Model
from piazzi.inference.region import Region, SavedRegion
from piazzi.kernels.compile import Floats
from piazzi.kernels.rows import AbsentRows
from piazzi.kernels.statistics import FIELDS, HIGH, LOW, MEAN, SQUARES
from piazzi.model.evaluator import TAPE
from piazzi.model.parameters import Parameters
from piazzi.noise.base import Noise, NoiseOptions
from piazzi.noise.registry import choices, choose_noise
from piazzi.pipeline.estimation import Estimation, Solved
from piazzi.solve.optimum import Coordinates, Finding
from piazzi.solve.solution import Freedom, OwnScale, Solution
from piazzi.storage.envelope import NOT_FINITE, Fields, damaged
from piazzi.storage.systems import read_system
from piazzi.storage.terms import with_regression

T = TypeVar("T")


def _problem(saved: Fields) -> Estimation:
    model, options, data, coding = saved["model"], saved["options"], saved["data"], saved["coding"]
    columns = _texts([column["name"] for column in saved["columns"]])
    parameters = _texts([parameter["name"] for parameter in saved["parameters"]])
    statistics = np.zeros((len(columns), FIELDS))
    for field, key in ((LOW, "low"), (HIGH, "high"), (MEAN, "mean"), (SQUARES, "squares")):
        statistics[:, field] = [_number(column[key]) for column in saved["columns"]]

    def weights_of(fields: Fields) -> Weights:
        return Weights(_text(fields["option"]), _graph(fields["graph"], columns, ()), _text(fields["text"]))

    weights = _optional(weights_of, options["spread"])
    rows = AbsentRows(columns, int(data["rows"]), statistics, "a saved fit does not hold them")
    usual, profiles = _coordinates(saved["optimum"], columns), saved.get("profiles", ())  # 0.1.0 has no profiles.
    rows.summaries[SavedRegion] = [_profile(fields, columns, usual) for fields in profiles]
    evaluator = None
    if system := saved.get("system"):  # Version 1 has none.
        bases = {*parameters, *system["own"]}
        evaluator = read_system(system, lambda rows: _graph(rows, columns, bases))
    model_type = JointModel if len(parameters) > MOST_PARAMETERS else Model
    return Estimation(
        model=model_type(
            text=_text(model["text"]),
            left=_graph(model["left"], columns, ()),
            right=_graph(model["right"], columns, parameters),
            parameters=parameters,
            kind=_one_of(model["kind"], ("equation", "regression", "function")),
            name=_text(model["name"]),
            system=evaluator.system if evaluator else None,
        ),
        evaluator=evaluator or TAPE,
        rows=rows,
        parameters=_parameters(options),
        weights=weights,
        seed=int(options["seed"]),
        noise=_noise(options, _each(weights_of, options["x_sigma"]), weights),
        coding=Coding(
            origins=_each(dt.datetime.fromisoformat, coding["origins"]),
            seconds=_texts(coding["seconds"]),
            levels=_each(_levels, coding["levels"]),
            within=_texts(coding.get("within", ())),  # Version 1 has none.
            manners=_each(_manner, coding.get("manners", {})),
        ),
        dropped=int(data["dropped"]),
        excluded=_optional(_excluded, saved.get("excluded")),  # Version 1 has none.
        notes=_texts(data["notes"]),
    )


def _manner(fields: Fields) -> Manner:
    span, decimal = _pair(fields.get("span", [0, 0])), _text(fields.get("decimal", ""))
    return Manner(_text(fields["unit"]), _number(fields["dial"]), span, decimal)


def _excluded(fields: Fields) -> Excluded:
    return Excluded(_text(fields["where"]), tuple(map(int, fields["exclude"])), int(fields["count"]))


def _parameters(options: Fields) -> Parameters:
    return Parameters(
        start=_each(_number, options["start"]),
        bounds=_each(_pair, options["bounds"]),
        fixed=_each(_number, options["fixed"]),
        prior=_each(_pair, options["prior"]),
        ridge=_optional(_count, options["ridge"]),
    )


def _noise(options: Fields, x_sigma: Mapping[str, Weights], weights: Weights | None) -> Noise:
    named: Fields = {name: _one_of(options[name], choices(name)) for name in ("family", "loss", "method")}
    named |= {name: _optional(_count, options[name]) for name in ("df", "dispersion", "quantile")}
    # Version 1 has none of these.
    named |= {name: _optional(_text, options.get(name)) for name in ("correlation", "errors", "cluster")}
    named |= {"lags": _optional(int, options.get("lags")), "covariance": bool(options.get("covariance"))}
    return choose_noise(
        NoiseOptions(**named, firth=bool(options["firth"]), x_sigma=x_sigma), [weights.option] if weights else []
    )


def _solution(saved: Fields, problem: Estimation, findings: tuple[Finding, ...]) -> Solution:
    statistics, columns = saved["statistics"], problem.model.predictors
    user = _coordinates(saved["optimum"], columns)
    _require(set(user.free) <= set(problem.model.parameters) <= set(user.values) and statistics["nobs"] > 0)
    return Solution(
        params={row["name"]: _number(row["estimate"]) for row in saved["parameters"]},
        stderr={row["name"]: _number(row["stderr"]) for row in saved["parameters"]},
        user=user,
        working=user if saved["working"] is None else _coordinates(saved["working"], columns),
        pinned=_texts(statistics["pinned"]),
        scale=_number(statistics["scale"]),
        known_scale=bool(statistics["known_scale"]),
        rss=_number(statistics["rss"]),
        tss=_number(statistics["tss"]),
        nobs=int(statistics["nobs"]),
        dof=_count(statistics["dof"]),
        loglik=_number(statistics["loglik"]),
        counted=_count(statistics["counted"]),
        history=tuple(map(_number, statistics["history"])),
        findings=findings,
        errors=_text(statistics["errors"]),
        link=_one_of(saved["model"]["link"], ("identity", "log", "logit")),
        figures=_each(_count, statistics["figures"]),
        own_scales=tuple(_own_scale(own, user.root.shape[1]) for own in statistics.get("own_scales", ())),
        freedom=_optional(lambda fields: _freedom(fields, user.root.shape[1]), statistics.get("freedom")),
        error_dof=_optional(_count, statistics.get("error_dof")),
    )


def _freedom(fields: Fields, rank: int) -> Freedom:
    found = np.array([fields["dofs"], fields["biases"]], dtype=np.float64).reshape(2, rank)
    _require(bool((found > 0).all()))
    return Freedom(*found)


def _own_scale(fields: Fields, rank: int) -> OwnScale:
    share = np.array(fields["share"], dtype=np.float64).reshape(rank, rank)
    _require(bool(np.isfinite(share).all()) and fields["nobs"] > 0)
    return OwnScale(_text(fields["response"]), int(fields["nobs"]), _number(fields["dof"]), share)


def _profile(fields: Fields, columns: tuple[str, ...], usual: Coordinates) -> SavedRegion:
    region = Region(_each(_pair, fields["intervals"]), _text(fields["unchecked"]))
    slices = [_coordinates(at, columns, usual) for at in fields["slices"]]
    further = None if fields["further"] is None else [_coordinates(at, columns, usual) for at in fields["further"]]
    return SavedRegion(float(fields["level"]), region, slices, further)


def _coordinates(fields: Fields, columns: Collection[str], usual: Coordinates | None = None) -> Coordinates:
    """A slice with no curve has the `usual` one."""
    values, free = _each(_number, fields["values"]), _texts(fields["free"])
    _require(set(free) <= set(values) and len(fields["root_norms"]) == len(free))

    def matrix(rows: Any) -> Floats:
        if isinstance(rows, dict):
            from piazzi.solve.sparse import SparseRoot

            _require(rows["width"] <= len(free))
            entries = list(map(_number, rows["values"])), (rows["rows"], rows["columns"])
            return SparseRoot(entries, (len(free), rows["width"]), dtype=np.float64)
        _require(len(rows) == len(free))
        return np.array([list(map(_number, row)) for row in rows]) if rows else np.empty((0, 0))

    null, null_error = _optional(matrix, fields["null"]), _optional(matrix, fields["null_error"])
    _require(np.shape(null) == np.shape(null_error))  # type: ignore[arg-type]
    shares_curve = usual is not None and fields["curve"] is None and usual.values.keys() <= values.keys()
    return Coordinates(
        curve=usual.curve if usual and shares_curve else _graph(fields["curve"], columns, values),
        values=values,
        free=free,
        root=matrix(fields["root"]),
        norms=list(map(_number, fields["root_norms"])),
        null=null,
        null_error=null_error,
    )


def _graph(rows: list[list[Any]], columns: Collection[str], parameters: Collection[str]) -> Node:
    node = unflatten(rows)
    _require(
        {name for name in columns_in(node) if not name.startswith(SUPPLIED)} <= set(columns)
        and set(parameters_in(node)) <= set(parameters)
    )
    return node


def _require(sound: bool) -> None:
    if not sound:
        raise ValueError


def _count(value: Any) -> float:
    """A number that stays whole if it was written so, since reports print 4 and 4.0 differently."""
    return value if type(value) in (int, float) else NOT_FINITE[value]


def _number(value: Any) -> float:
    return float(_count(value))


def _pair(values: list[Any]) -> tuple[float, float]:
    first, second = map(_number, values)
    return first, second


def _text(value: Any) -> str:
    _require(isinstance(value, str))
    return str(value)


def _texts(values: list[Any]) -> tuple[str, ...]:
    return tuple(map(_text, values))


def _levels(values: list[Any]) -> Levels:
    return _texts(values) if isinstance(values[0], str) else tuple(map(_number, values))


def _one_of(value: Any, allowed: Collection[str]) -> Any:
    if value not in allowed:
        raise KeyError(value)
    return value


def _optional(convert: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else convert(value)


def _each(convert: Callable[[Any], T], fields: Fields) -> dict[str, T]:
    return {name: convert(value) for name, value in fields.items()}


def fit_from(saved: Fields) -> Solved:
    """The problem, without its rows, and the solution, which has the whole verdict among its findings."""
    problem = with_regression(_problem(saved), saved.get("regression"))
    return problem, _solution(saved, problem, findings_from(saved["findings"]))


def findings_from(saved: list[Fields]) -> tuple[Finding, ...]:
    return tuple(Finding(_text(f["code"]), _text(f["message"]), _texts(f["names"])) for f in saved)


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever is amiss in the fields of this file is damage."""
    try:
        yield
    except KeyError as error:
        raise damaged(path, f"{error.args[0]!r:.60} is missing or unknown") from None
    except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError):
        raise damaged(path, "its fields do not describe a fit") from None

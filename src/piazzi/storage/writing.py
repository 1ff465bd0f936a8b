"""Write a fit in format version 2. Every field is named here, so that no change elsewhere can alter the format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from piazzi.atomic import write_atomically
from piazzi.data.cleaning import Weights
from piazzi.errors import FormulaError
from piazzi.formula.graph import Node, flatten
from piazzi.inference.region import SAVED_LEVELS, region_of
from piazzi.inference.slices import refitted_slices, slices_of
from piazzi.kernels.statistics import HIGH, LOW, MEAN, SQUARES
from piazzi.model.systems.evaluator import SystemEvaluator
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.optimum import Coordinates, Finding
from piazzi.solve.solution import Solution
from piazzi.storage.envelope import Fields, require_path, seal
from piazzi.storage.systems import system_fields
from piazzi.storage.terms import regression_fields


def save(problem: Estimation, solution: Solution, findings: tuple[Finding, ...], path: str | os.PathLike[str]) -> None:
    require_path(path)
    write_atomically(path, seal(fields_of(problem, solution, findings)))


def fields_of(problem: Estimation, solution: Solution, findings: tuple[Finding, ...]) -> Fields:
    model, evaluator = problem.model, problem.evaluator
    if not (evaluator.compiled or model.system):
        raise FormulaError(
            "This fit cannot be saved: its Python function could not be traced into a formula, "
            "and a saved fit never holds code.",
            "Type the model as an equation, or write the function with NumPy's own functions, np.where for `if`.",
        )
    return {
        "model": {
            "text": model.text,
            "kind": model.kind,
            "name": model.name,
            "link": solution.link,
            "left": flatten(model.left),
            "right": flatten(model.right),
        },
        "system": system_fields(evaluator, solution.user.values) if isinstance(evaluator, SystemEvaluator) else None,
        "parameters": [
            {"name": name, "estimate": solution.params[name], "stderr": solution.stderr[name]}
            for name in model.parameters
        ],
        "findings": finding_fields(findings),
        "statistics": _statistics(solution),
        "options": _options(problem),
        "data": {"rows": problem.rows.count, "dropped": problem.dropped, "notes": problem.notes},
        "excluded": problem.excluded
        and {"where": problem.excluded.where, "exclude": problem.excluded.exclude, "count": problem.excluded.total},
        "columns": _columns(problem),
        "coding": {
            "origins": {name: origin.isoformat() for name, origin in problem.coding.origins.items()},
            "seconds": problem.coding.seconds,
            "levels": problem.coding.levels,
            "within": problem.coding.within,
            "manners": {name: manner._asdict() for name, manner in problem.coding.manners.items()},
        },
        "regression": regression_fields(problem, solution),
        "optimum": _coordinates(solution.user),
        "working": None if solution.working is solution.user else _coordinates(solution.working),
        "profiles": [_profile(problem, solution, level) for level in SAVED_LEVELS],
    }


def finding_fields(findings: Sequence[Finding]) -> list[Fields]:
    return [{"code": f.code, "message": f.message, "names": f.names} for f in findings]


def _profile(problem: Estimation, solution: Solution, level: float) -> Fields:
    region = region_of(problem, solution, level)
    slices = [_coordinates(at, solution.user.curve) for at in slices_of(problem, solution, level)]
    further = refitted_slices(problem, solution, level)
    return {
        "level": level,
        "intervals": region.intervals,
        "unchecked": region.unchecked,
        "slices": slices,
        "further": further and [_coordinates(at, solution.user.curve) for at in further],
    }


def _statistics(solution: Solution) -> Fields:
    return {
        "nobs": solution.nobs,
        "dof": solution.dof,
        "rss": solution.rss,
        "tss": solution.tss,
        "loglik": solution.loglik,
        "counted": solution.counted,
        "scale": solution.scale,
        "known_scale": solution.known_scale,
        "errors": solution.errors,
        "pinned": solution.pinned,
        "figures": solution.figures,
        "history": list(solution.history),
        "own_scales": [
            {"response": own.response, "nobs": own.nobs, "dof": own.dof, "share": own.share}
            for own in solution.own_scales
        ],
        "freedom": solution.freedom and solution.freedom._asdict(),
        "error_dof": solution.error_dof,
    }


def _options(problem: Estimation) -> Fields:
    given, noise = problem.parameters, problem.noise.options
    return {
        "start": given.start,
        "bounds": given.bounds,
        "fixed": given.fixed,
        "prior": given.prior,
        "seed": problem.seed,
        "family": noise.family,
        "loss": noise.loss,
        "method": noise.method,
        "df": noise.df,
        "dispersion": noise.dispersion,
        "quantile": noise.quantile,
        "ridge": given.ridge,
        "firth": bool(noise.firth),
        "correlation": noise.correlation,
        "covariance": noise.covariance,
        "errors": noise.errors,
        "lags": noise.lags,
        "cluster": noise.cluster,
        "spread": problem.weights and _weights(problem.weights),
        "x_sigma": {name: _weights(weights) for name, weights in noise.x_sigma.items()},
    }


def _weights(weights: Weights) -> Fields:
    return {"option": weights.option, "text": weights.text, "graph": flatten(weights.node)}


def _columns(problem: Estimation) -> list[Fields]:
    return [
        {"name": name, "low": row[LOW], "high": row[HIGH], "mean": row[MEAN], "squares": row[SQUARES]}
        for name, row in zip(problem.rows.names, problem.rows.statistics, strict=True)
    ]


def _matrix(matrix: Any) -> Any:
    """A large joint fit's matrices are nearly all zeros, and only their other entries are written."""
    if not hasattr(matrix, "tocoo"):
        return matrix
    entries = matrix.tocoo()
    return {"width": matrix.shape[1], "rows": entries.row, "columns": entries.col, "values": entries.data}


def _coordinates(at: Coordinates, usual: Node | None = None) -> Fields:
    """The many slices of a profile leave out the `usual` curve, which is the optimum's."""
    return {
        "curve": None if at.curve is usual else flatten(at.curve),
        "values": at.values,
        "free": at.free,
        "root": _matrix(at.root),
        "root_norms": list(at.norms),
        "null": _matrix(at.null),
        "null_error": _matrix(at.null_error),
    }

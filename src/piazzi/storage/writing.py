"""Write a fit in format version 1. Every field is named here, so that no change elsewhere can alter the format."""

from __future__ import annotations

import os
from typing import Any

from piazzi.atomic import write_atomically
from piazzi.data.cleaning import Weights
from piazzi.errors import FormulaError
from piazzi.formula.graph import flatten
from piazzi.kernels.statistics import HIGH, LOW, MEAN, SQUARES
from piazzi.model.problem import Problem
from piazzi.solve.solution import Coordinates, Finding, Solution
from piazzi.storage.envelope import require_path, seal

Fields = dict[str, Any]


def save(problem: Problem, solution: Solution, findings: tuple[Finding, ...], path: str | os.PathLike[str]) -> None:
    require_path(path)
    write_atomically(path, file_content(problem, solution, findings))


def file_content(problem: Problem, solution: Solution, findings: tuple[Finding, ...]) -> bytes:
    model = problem.model
    if model.blackbox is not None:
        raise FormulaError(
            "This fit cannot be saved: its Python function could not be traced into a formula, "
            "and a saved fit never holds code.",
            "Type the model as an equation, or write the function with NumPy's own functions, np.where for `if`.",
        )
    return seal(
        {
            "model": {
                "text": model.text,
                "kind": model.kind,
                "name": model.name,
                "link": solution.link,
                "left": flatten(model.left),
                "right": flatten(model.right),
            },
            "parameters": [
                {"name": name, "estimate": solution.params[name], "stderr": solution.stderr[name]}
                for name in model.parameters
            ],
            "findings": [{"code": f.code, "message": f.message, "names": f.names} for f in findings],
            "statistics": _statistics(solution),
            "options": _options(problem),
            "data": {"rows": problem.rows.count, "dropped": problem.dropped, "notes": problem.notes},
            "columns": _columns(problem),
            "coding": {
                "origins": {name: origin.isoformat() for name, origin in problem.coding.origins.items()},
                "seconds": problem.coding.seconds,
                "levels": problem.coding.levels,
            },
            "optimum": _coordinates(solution.user),
            "working": None if solution.working is solution.user else _coordinates(solution.working),
        }
    )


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
    }


def _options(problem: Problem) -> Fields:
    settings = problem.settings
    return {
        "start": settings.start,
        "bounds": settings.bounds,
        "fixed": settings.fixed,
        "prior": settings.prior,
        "seed": settings.seed,
        "family": settings.family,
        "loss": settings.loss,
        "method": settings.method,
        "df": settings.df,
        "dispersion": settings.dispersion,
        "quantile": settings.quantile,
        "ridge": settings.ridge,
        "firth": bool(settings.firth),
        "spread": problem.weights and _spread(problem.weights),
        "x_sigma": {name: _spread(spread) for name, spread in problem.x_sigmas.items()},
    }


def _spread(spread: Weights) -> Fields:
    return {"option": spread.option, "text": spread.text, "graph": flatten(spread.node)}


def _columns(problem: Problem) -> list[Fields]:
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


def _coordinates(at: Coordinates) -> Fields:
    return {
        "curve": flatten(at.curve),
        "values": at.values,
        "free": at.free,
        "root": _matrix(at.root),
        "root_norms": list(at.norms),
        "null": _matrix(at.null),
        "null_error": _matrix(at.null_error),
    }

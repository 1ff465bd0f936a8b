"""What a saved fit keeps for its analysis of variance and its adjusted R². Version 1 has neither."""

from __future__ import annotations

import math
from dataclasses import replace

from piazzi.formula.terms import Effect, Effects
from piazzi.inference.adjusted import Adjusted, adjusted_r2
from piazzi.kernels.rows import AbsentRows
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.solution import Solution
from piazzi.storage.envelope import Fields


def regression_fields(problem: Estimation, solution: Solution) -> Fields:
    (r2, about_zero), terms = adjusted_r2(problem, solution), problem.coding.terms
    effects = [
        {"label": effect.label, "factors": sorted(effect.factors), "parameters": effect.parameters}
        for effect in (terms.effects if terms else ())
    ]
    return {
        "r2_adjusted": r2 if math.isfinite(r2) else None,
        "about_zero": about_zero,
        "terms": terms and {"effects": effects, "references": terms.references},
    }


def with_regression(problem: Estimation, fields: Fields | None) -> Estimation:
    if fields is None:
        return problem
    assert isinstance(problem.rows, AbsentRows)
    r2, terms = fields["r2_adjusted"], fields["terms"]
    problem.rows.summaries[Adjusted] = Adjusted(math.nan if r2 is None else float(r2), bool(fields["about_zero"]))
    if terms is None:
        return problem
    effects = tuple(
        Effect(str(own["label"]), frozenset(map(str, own["factors"])), tuple(map(str, own["parameters"])))
        for own in terms["effects"]
    )
    references = {name: range(len(problem.coding.levels[name])).index(at) for name, at in terms["references"].items()}
    return replace(problem, coding=problem.coding._replace(terms=Effects(effects, references)))

"""What `--anova` and `--cross-validate` add to the output of `piazzi fit`."""

from __future__ import annotations

from typing import Any

import piazzi as pz
from piazzi.errors import FormulaError


def assessments(result: Any, anova: bool, folds: str | None, seed: int) -> tuple[dict[str, Any], list[str]]:
    """The fields for the JSON, and the blocks for the printed report."""
    from piazzi.present.summary import strict

    fields, texts = dict[str, Any](), list[str]()
    if (anova or folds is not None) and isinstance(result, pz.Fits):
        raise FormulaError(
            f"{'--anova' if anova else '--cross-validate'} is for one fit, and this is a batch of them.",
            "Choose one group with --where, or put the group in the formula, as in y ~ x*group.",
        )
    if anova:
        table = result.anova()
        fields["anova"] = strict(table.to_dicts())
        texts.append(str(table))
    if folds is not None:
        found = result.cross_validate(int(folds) if folds.isdecimal() and len(folds) < 20 else folds, seed=seed)
        fields["cross_validation"] = found.to_dict()
        texts.append(str(found))
    return fields, texts

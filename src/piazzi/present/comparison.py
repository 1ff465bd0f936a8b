"""The printed form of a comparison of fits."""

from __future__ import annotations

import math
from typing import Any

from piazzi.inference.rounding import probability, significant
from piazzi.present.summary import Listing

_CLEAR = 0.95  # Of the Akaike weight: odds of about 20 to 1.


def summarise_comparison(rows: list[dict[str, Any]]) -> tuple[list[tuple[str, str]], Listing, list[str]]:
    """Each fit's number with its name; the figures by those numbers; and the verdict."""
    numbers = {row["model"]: str(k) for k, row in enumerate(rows, 1)}
    header = ["fit", "parameters", "RSS", "log lik.", "AIC", "AICc", "weight", "BIC", "weight"]
    cells = [
        [
            numbers[row["model"]], significant(row["parameters"], 4), significant(row["rss"]),
            *(_fixed(row[name], 2) for name in ("loglik", "aic", "aicc")), _fixed(row["weight"], 3),
            _fixed(row["bic"], 2), _fixed(row["bic_weight"], 3),
        ]
        for row in rows
    ]  # fmt: skip
    tests = [
        f"Fit {numbers[row['model']]} against fit {numbers[row['against']]}, which is a special case of it: "
        f"{row['test']} = {significant(row['statistic'], 4)} on {significant(row['df'])} df, "
        f"p {'= ' * (not row['p_value'] < 1e-15)}{probability(row['p_value']) or 'n/a'}."
        for row in rows
        if row["against"] is not None
    ]
    verdict = [*_verdict(rows), *(tests or ["No fit is a special case of another, so there is no test."])]
    return [(number, name) for name, number in numbers.items()], Listing("", header, cells), verdict


def _fixed(value: float, places: int) -> str:
    return f"{value:.{places}f}" if math.isfinite(value) else significant(value)


def _verdict(rows: list[dict[str, Any]]) -> list[str]:
    ranked = sorted(
        ((row["weight"], k) for k, row in enumerate(rows, 1) if row["weight"] >= 0), key=lambda pair: -pair[0]
    )
    if not ranked:
        return ["There are too few rows for AICc to choose."]
    weight, best = ranked[0]
    line = f"AICc prefers fit {best}, with {weight:.1%} of the weight"
    if len(ranked) > 1 and weight * (1 - _CLEAR) < ranked[1][0] * _CLEAR:
        line += f", but the data does not rule out fit {ranked[1][1]}"
    by_bic = min(range(len(rows)), key=lambda k: rows[k]["bic"]) + 1
    return [f"{line}. " + ("BIC agrees." if by_bic == best else f"BIC prefers fit {by_bic}.")]

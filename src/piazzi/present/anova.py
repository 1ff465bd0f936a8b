"""The printed form of an analysis of variance."""

from __future__ import annotations

import math
from collections.abc import Sequence

from piazzi.inference.anova import TermTest
from piazzi.inference.rounding import probability, significant
from piazzi.present.summary import Listing
from piazzi.solve.solution import Solution


def summarise_anova(tests: Sequence[TermTest], solution: Solution) -> tuple[Listing, list[str]]:
    """The table, and the lines below it."""
    kind, summed = tests[0].test, tests[0].sum_sq is not None
    header = ["term", "df", *["sum of squares"] * summed, kind, "p"]
    cells = [
        [
            row.term, f"{row.df:,}", *([significant(row.sum_sq)] if row.sum_sq is not None else []),
            "n/a" if math.isnan(row.statistic) else significant(row.statistic, 4), probability(row.p_value),
        ]
        for row in tests
    ]  # fmt: skip
    lines = ["Type II tests: each term after all the others, but for those that contain it."]
    if solution.freedom is not None:
        lines.append("The p-values allow for the uncertainty of the correlation.")
    elif kind.endswith("F"):
        lines.append(f"The denominator of F has {round(solution.scale_dof, 2):,} df.".replace(".0 ", " "))
    if kind.startswith("Wald"):
        lines.append(f"Standard errors: {solution.errors}.")
    elif kind == "likelihood ratio" and solution.scale != 1:
        lines.append(f"Deviances are divided by the dispersion, {significant(solution.scale**2, 4)}.")
    if any(row.df == 0 for row in tests):
        lines.append("A term with no df is fixed, or adds nothing to the others.")
    if any(row.df and math.isnan(row.statistic) for row in tests):
        lines.append("Where there is no statistic, too few rows or clusters are spare to give the term's errors.")
    return Listing("", header, cells), lines

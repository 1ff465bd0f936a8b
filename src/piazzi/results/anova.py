"""`Anova`, the result of `Fit.anova`."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from piazzi.inference.anova import TermTest
from piazzi.present.anova import summarise_anova
from piazzi.results.printed import Printed, PrintedTable
from piazzi.solve.solution import Solution

_TYPES = (pl.String, pl.Int64, pl.Float64, pl.Float64, pl.String, pl.Float64)


class Anova(PrintedTable):
    """It prints with what its tests are."""

    @classmethod
    def of(cls, tests: Sequence[TermTest], solution: Solution) -> Anova:
        """The table of these tests."""
        table = cls(
            [pl.Series(*parts) for parts in zip(TermTest._fields, zip(*tests, strict=True), _TYPES, strict=True)]
        )
        vars(table)["made_from"] = tests, solution
        return table

    def _printed(self) -> Printed | None:
        tests, solution = vars(self).get("made_from", ((), None))
        return ([], *summarise_anova(tests, solution)) if solution and self.equals(self.of(tests, solution)) else None

"""`Anova`, the result of `Fit.anova`."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from piazzi.inference.anova import TermTest
from piazzi.present.anova import summarise_anova
from piazzi.present.html import comparison_html
from piazzi.present.summary import Listing
from piazzi.present.text import comparison_text
from piazzi.solve.solution import Solution

_TYPES = (pl.String, pl.Int64, pl.Float64, pl.Float64, pl.String, pl.Float64)


class Anova(pl.DataFrame):
    """A Polars table that prints whole, with what its tests are. Once it is changed, it prints as any other."""

    @classmethod
    def of(cls, tests: Sequence[TermTest], solution: Solution) -> Anova:
        """The table of these tests."""
        table = cls(
            [pl.Series(*parts) for parts in zip(TermTest._fields, zip(*tests, strict=True), _TYPES, strict=True)]
        )
        vars(table)["made_from"] = tests, solution
        return table

    def __str__(self) -> str:
        return comparison_text([], *found) if (found := self._printed()) else super().__str__()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        found = self._printed()
        return comparison_html([], *found) if found else super()._repr_html_(_from_series=_from_series)

    def _printed(self) -> tuple[Listing, list[str]] | None:
        tests, solution = vars(self).get("made_from", ((), None))
        return summarise_anova(tests, solution) if solution and self.equals(self.of(tests, solution)) else None

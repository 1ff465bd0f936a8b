"""`Comparison`, the result of `pz.compare`."""

from __future__ import annotations

import polars as pl

from piazzi.present.comparison import summarise_comparison
from piazzi.present.html import comparison_html
from piazzi.present.text import comparison_text


class Comparison(pl.DataFrame):
    """A Polars table that prints whole, with its verdict. Once columns are taken away, it prints as any other."""

    def __str__(self) -> str:
        found = summarise_comparison(self.to_dicts()) if self._is_whole else None
        return comparison_text(*found) if found else super().__str__()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        if self._is_whole:
            return comparison_html(*summarise_comparison(self.to_dicts()))
        return super()._repr_html_(_from_series=_from_series)

    @property
    def _is_whole(self) -> bool:
        """Whether it has the columns and the rows that it was made with. Only that table has the attribute."""
        return vars(self).get("made_as") == (self.columns, self.height)

    def sealed(self) -> Comparison:
        """Note that this is the table as `compare` made it."""
        vars(self)["made_as"] = self.columns, self.height
        return self

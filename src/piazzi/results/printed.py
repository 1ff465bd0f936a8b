"""A Polars table that prints whole, with words about it. Once it is changed, it prints as any other."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from piazzi.present.html import comparison_html
from piazzi.present.summary import Listing
from piazzi.present.text import comparison_text

Printed = tuple[Sequence[tuple[str, str]], Listing, Sequence[str]]  # Numbered names, the cells, and the lines below.


class PrintedTable(pl.DataFrame):
    def _printed(self) -> Printed | None:
        """None if it is no longer the table that was made."""
        raise NotImplementedError

    def __str__(self) -> str:
        return comparison_text(*found) if (found := self._printed()) else super().__str__()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        return comparison_html(*found) if (found := self._printed()) else super()._repr_html_(_from_series=_from_series)

"""`Comparison`, the result of `pz.compare`."""

from __future__ import annotations

from piazzi.present.comparison import summarise_comparison
from piazzi.results.printed import Printed, PrintedTable


class Comparison(PrintedTable):
    """It prints with its verdict."""

    def _printed(self) -> Printed | None:
        is_whole = vars(self).get("made_as") == (self.columns, self.height)  # Only the table as made has the attribute.
        return summarise_comparison(self.to_dicts()) if is_whole else None

    def sealed(self) -> Comparison:
        """Note that this is the table as `compare` made it."""
        vars(self)["made_as"] = self.columns, self.height
        return self

"""`pz.column_names`."""

from __future__ import annotations

from typing import Any, Unpack

from piazzi.api.options import ReadingOptions, reading_of, spelt_out
from piazzi.data.tables import as_table


@spelt_out(ReadingOptions)
def column_names(path: Any, **options: Unpack[ReadingOptions]) -> tuple[str, ...]:
    """The names of the columns that `pz.read` would give with these options, without reading the rows."""
    return as_table(path, reading_of(options)).names

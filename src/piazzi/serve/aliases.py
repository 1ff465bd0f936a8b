"""A group's other names. The library calls it `20 uM`, as the file does, but `20` once anything computes with it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

import polars as pl

from piazzi.data.manners import clock_text
from piazzi.serve.axes import axis_of
from piazzi.serve.tables import Column, Upload, as_text, is_present, kind_of


@lru_cache(maxsize=16)
def level_aliases(table: Upload, name: str) -> dict[str, list[str]]:
    """For each name of a level, the others. A name that may mean other rows, as 1.1 does beside 1.10, is left out."""
    if name not in table.columns or kind_of(column := table.columns[name]) == "text":
        return {}
    cells = table.cells(name)
    rows = (cells.is_first_distinct() & pl.Series(is_present(column))).arg_true().to_numpy()
    spellings = zip(as_text(cells[rows]), as_text(column[rows]), _in_parameters(column[rows]), strict=True)
    levels = [set(names) for names in spellings]
    uses = Counter(each for names in levels for each in names)
    sure = [{each for each in names if uses[each] == 1} for names in levels]
    return {each: sorted(names - {each}) for names in sure for each in names}


def parameter_aliases(table: Upload, by: str, name: str) -> list[str]:
    aliases = level_aliases(table, by)
    splits = ((name[:k], name[k + 1 : -1]) for k, mark in enumerate(name) if mark == "[" and name.endswith("]"))
    return [f"{base}[{other}]" for base, level in splits for other in aliases.get(level, ())]


def _in_parameters(column: Column) -> list[str]:
    """Values as they stand between a parameter's brackets."""
    if kind_of(column) == "date":
        return [text.removesuffix(" 00:00:00") for text in as_text(column)]
    values = axis_of("", column)[0]
    return [clock_text(seconds, 6) for seconds in values.tolist()] if kind_of(column) == "time" else as_text(values)

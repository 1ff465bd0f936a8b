"""Sort a table's rows into groups, which keep their own values and their order of first appearance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piazzi.data.labels import ungrouped
from piazzi.data.manners import Manner
from piazzi.errors import DataError
from piazzi.forking import require_polars_threads
from piazzi.kernels.compile import Integers

if TYPE_CHECKING:
    import polars as pl


class Grouping(NamedTuple):
    keys: pl.DataFrame  # A row per group.
    lengths: Integers
    order: Integers | None  # The rows, group by group, unless they already stand so. Those with no key are left out.


def for_each_column(columns: Mapping[str, pl.Series], names: Sequence[str], count: int) -> dict[str, pl.Series]:
    """The keys of a table of `count` rows that is stacked once for each of these names, which are the last key."""
    import polars as pl

    stacked = {name: pl.concat([series] * len(names)) for name, series in columns.items()}
    return stacked | {"column_" if "column" in columns else "column": pl.Series(np.repeat(names, count))}


def group_rows(columns: Mapping[str, pl.Series]) -> Grouping:
    import polars as pl

    require_polars_threads()
    frame = pl.DataFrame(columns)
    if not any(series.has_nulls() for series in columns.values()):
        changes = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        heads = frame.select(changes.arg_true()).to_series()
        keys = frame[heads]
        if keys.n_unique() == len(keys):
            return Grouping(keys, np.diff(np.append(heads.to_numpy(), len(frame))).astype(np.int64), None)
    place = "".join(columns) + " row"  # Longer than any of their names.
    groups = frame.with_row_index(place).drop_nulls().group_by(pl.exclude(place), maintain_order=True).agg(place)
    if groups.is_empty():
        raise DataError(f"There are no groups: every row lacks {' or '.join(map(repr, columns))}.", "Check `by`.")
    members = groups[place]
    order = members.explode().to_numpy().astype(np.int64)
    return Grouping(groups.drop(place), members.list.len().to_numpy().astype(np.int64), order)


def key_list(keys: pl.DataFrame) -> list[Any]:
    """Each group's value, or its tuple of values."""
    return keys.to_series().to_list() if keys.width == 1 else keys.rows()


def as_written(keys: pl.DataFrame, manners: Mapping[str, Manner]) -> pl.DataFrame:
    """Keys that a file gave as text, as numbers or dates where that loses nothing: 007 and 1E5 stay text."""
    import polars as pl

    def typed(text: pl.Series) -> pl.Series:
        if text.dtype != pl.String:
            return text
        decimal = manners.get(text.name, Manner()).decimal
        bare = text.replace({key: ungrouped(key, decimal) for key in text.drop_nulls()}) if decimal else text
        if bare.str.contains(r"^-?(0|[1-9]\d*)(\.\d+)?$").all():
            values = bare.cast(pl.Float64 if bare.str.contains(".", literal=True).any() else pl.Int64, strict=False)
        elif text.str.contains(r"^\d{4}-\d\d-\d\d$").all():
            values = text.str.to_date("%Y-%m-%d", strict=False)
        else:
            return text
        return values if not values.has_nulls() and values.n_unique() == text.n_unique() else text

    return pl.DataFrame([typed(series) for series in keys])

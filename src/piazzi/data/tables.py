"""One view of everything that can be passed as data: named columns, fetched on demand."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from piazzi.errors import DataError

if TYPE_CHECKING:
    from piazzi.data.files import ReadOptions, TableFile


class Table(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def notes(self) -> tuple[str, ...]:
        """What the report should say about how the table was read."""

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        """These columns, as they are stored. Those in `labels` may hold any text."""


@lru_cache(maxsize=256, typed=True)
def _trimmed(*keys: Any) -> tuple[tuple[str, ...], dict[str, list[Any]]]:
    by_name: dict[str, list[Any]] = {}
    for key in keys:
        by_name.setdefault(str(key).strip(), []).append(key)
    return tuple(by_name), by_name


class IndexedTable:
    """A mapping, a structured array, or a pandas, Polars or Arrow table: whatever gives a column for a key."""

    notes = ()

    def __init__(self, data: Any, keys: Collection[Any]) -> None:
        self.data = data
        self.names, self._keys = _trimmed(*keys)

    def key(self, name: str) -> Any:
        keys = self._keys[name]
        if len(keys) > 1:
            raise DataError(f"The data has {len(keys)} columns called {name!r}.", "Rename all but one.")
        return keys[0]

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        return {name: self.data[self.key(name)] for name in names}


class LazyTable(IndexedTable):
    """A Polars LazyFrame."""

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        import polars as pl

        frame = self.data.select(pl.nth(list(self.data.collect_schema()).index(self.key(n))) for n in names).collect()
        return dict(zip(names, frame.get_columns(), strict=True))


class FileTable:
    def __init__(self, file: TableFile) -> None:
        self.file = file
        self.names = file.names

    @property
    def notes(self) -> tuple[str, ...]:
        return self.file.notes

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        return dict(zip(names, self.file.load(list(names), text=tuple(labels)).get_columns(), strict=True))


def read_options(reading: Mapping[str, Any]) -> ReadOptions:
    from piazzi.data.files import ReadOptions

    return ReadOptions(**reading)


def as_table(data: Any, reading: Mapping[str, Any] | None = None) -> Table:
    """`reading` holds the options of `pz.read`."""
    if type(data) is dict or isinstance(data, Mapping):
        return IndexedTable(data, data)
    if isinstance(data, (IndexedTable, FileTable)):
        return data
    if isinstance(data, (str, os.PathLike)) or hasattr(type(data), "read"):
        from piazzi.data.files import open_table

        return FileTable(open_table(data, read_options(reading or {})))
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "collect"):
        return LazyTable(data, data.collect_schema().names())
    if library == "pyarrow" and hasattr(data, "column_names"):
        return IndexedTable(data, data.column_names)
    if hasattr(data, "columns"):
        return IndexedTable(data, data.columns)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return IndexedTable(data, data.dtype.names)
    raise DataError(
        f"The data must have named columns, which this {type(data).__name__} has not.",
        'Pass a file\'s path, a data frame, or a mapping such as {"x": x, "y": y}.',
    )

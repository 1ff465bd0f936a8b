"""One view of everything that can be passed as data: named columns, fetched on demand."""

from __future__ import annotations

import copy
import glob
import os
import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from piazzi.data.batching import batch_height
from piazzi.errors import DataError, PiazziError
from piazzi.forking import require_polars_threads
from piazzi.formula.hidden import original

if TYPE_CHECKING:
    import polars as pl

    from piazzi.data.files import ReadOptions, TableFile

_BARE_SCAN = re.compile(r"(simple π.*\n\s*)?Parquet SCAN.*(\n\s*(PROJECT|ESTIMATED ROWS).*)*\s*")
_TEXT_OPTIONS = {"decimal", "day_first", "year_first", "clock"}  # These serve for text in any data.


class Table(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def notes(self) -> tuple[str, ...]:
        """What the report should say about how the table was read."""

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        """These columns, as they are stored. Those in `labels` may hold any text. A name may be a `twin`."""


@lru_cache(maxsize=256, typed=True)
def _trimmed(*keys: Any) -> tuple[tuple[str, ...], dict[str, list[Any]]]:
    by_name: dict[str, list[Any]] = {}
    for key in keys:
        by_name.setdefault(str(key).strip(), []).append(key)
    return tuple(by_name), by_name


class IndexedTable:
    """A mapping, a structured array, or a pandas, Polars or Arrow table: whatever gives a column for a key."""

    notes = ()
    read_from: Table | None = None  # A file's table, if these are its columns.

    def __init__(self, data: Any, keys: Collection[Any]) -> None:
        self.data = data
        self.names, self._keys = _trimmed(*keys)

    def key(self, name: str) -> Any:
        keys = self._keys[name := original(name)]
        if len(keys) > 1:
            raise DataError(f"The data has {len(keys)} columns called {name!r}.", "Rename all but one.")
        return keys[0]

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        columns, keys = {}, self._keys
        for name in names:  # In a small fit, a comprehension and a call for each column would show.
            columns[name] = self.data[keys[name][0] if name in keys and len(keys[name]) == 1 else self.key(name)]
        return columns


@contextmanager
def computing(library: str) -> Iterator[None]:
    """A lazy table's own faults show only when it is run, and may be of any type."""
    if library == "Polars":
        require_polars_threads()
    try:
        yield
    except (PiazziError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # A Rust panic is no Exception.
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")
        raise DataError(f"{library} could not compute the table: {reason}.", "Check it, and what it reads.") from error


class LazyTable(IndexedTable):
    """A Polars LazyFrame."""

    def __init__(self, data: Any) -> None:
        with computing("Polars"):
            self._schema = dict(data.collect_schema())
        super().__init__(data, self._schema)

    def holds_numbers(self, names: Sequence[str]) -> bool:
        return all(self._schema[self.key(name)].is_numeric() for name in names)

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        with computing("Polars"):
            return dict(zip(names, self._selected(names).collect(), strict=True))

    def batches(self, names: Sequence[str], labels: Collection[str] = ()) -> Generator[pl.DataFrame, None, None]:
        """At least one, even if there are no rows."""
        import polars as pl

        query, most = self._selected(names), batch_height(len(names))
        held: list[pl.DataFrame] = []
        height, empty = 0, True
        with computing("Polars"):
            # Batches of a set size would be joined from Polars' own, at the cost of a copy. Only scraps are joined.
            for frame in query.collect_batches():
                held, height = [*held, frame], height + frame.height
                if 4 * height >= most:
                    yield from pl.concat(held).iter_slices(most)
                    held, height, empty = [], 0, False
            if held or empty:
                yield pl.concat(held) if held else query.clear().collect()

    def stated_length(self, names: Sequence[str]) -> int | None:
        """The number of rows, if the query only scans Parquet files, which state it."""
        import polars as pl

        with suppress(DataError), computing("Polars"):  # Reading will say what is wrong.
            query = self._selected(names)
            if _BARE_SCAN.fullmatch(query.explain()):
                return query.select(pl.len()).collect().item()
        return None

    def reopened(self) -> LazyTable:
        return self

    def _selected(self, names: Sequence[str]) -> pl.LazyFrame:
        import polars as pl

        return self.data.select(pl.nth(list(self._schema).index(self.key(name))).alias(name) for name in names)


class DaskTable(IndexedTable):
    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        with computing("Dask"):
            frame = self.data[list(dict.fromkeys(map(self.key, names)))].compute()
        return {name: frame[self.key(name)] for name in names}


class FileTable:
    """`origin` is the path or pattern that `file` was opened from, if it can be opened again."""

    def __init__(self, file: TableFile, origin: str = "") -> None:
        self.file, self.names, self._origin = file, file.names, origin

    def __getstate__(self) -> dict[str, Any]:
        """A file that can be opened again is pickled without what was found in it. See `reopened`."""
        file = copy.copy(self.file)
        file.files = () if self._origin else file.files
        return vars(self) | {"file": file}

    def at(self, number: int, stacked: str = "") -> FileTable:
        """Another table of the same file, with the columns under the title `stacked` as one."""
        return FileTable(replace(self.file, number=number, stacked=stacked), self._origin)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.file.notes

    @property
    def is_bulky(self) -> bool:
        """Whether its columns can take little more room in memory than on disk."""
        return self._origin.lower().endswith((".csv", ".tsv", ".txt", ".dat", ".json", ".xls", ".xlsx"))

    def fetch(self, names: Sequence[str], labels: Collection[str] = ()) -> dict[str, Any]:
        require_polars_threads()
        return dict(zip(names, self.file.load(list(names), text=tuple(labels)).get_columns(), strict=True))

    def batches(self, names: Sequence[str], labels: Collection[str] = ()) -> Generator[pl.DataFrame, None, None]:
        require_polars_threads()
        # Numbers in one Parquet file need none of the reader's checks, which would add a fifth to the scan.
        scan = (
            self._parquet_scan()
            if os.path.isfile(self._origin) and not labels and not self.file.options.missing
            else None
        )
        if scan is not None and scan.names == self.names and scan.holds_numbers(names):
            yield from scan.batches(names)
        else:
            yield from _read_ahead(self.file.batches(list(names), text=tuple(labels)))

    def stated_length(self, names: Sequence[str]) -> int | None:
        """The number of rows, if the files are Parquet. It serves only to plan the reading."""
        scan = self._parquet_scan()
        return None if scan is None else scan.stated_length(scan.names[:1])

    def _parquet_scan(self) -> LazyTable | None:
        import polars as pl

        if self._origin.lower().endswith((".parquet", ".pq")):
            with suppress(DataError):
                is_pattern = not os.path.exists(self._origin)
                return LazyTable(pl.scan_parquet(self._origin, glob=is_pattern, hive_partitioning=False))
        return None

    def reopened(self) -> Any:
        """The table as it is now: an opened one remembers where its rows lay."""
        from piazzi.data.files import contents_of

        if not self._origin:
            return self
        return FileTable(replace(self.file, files=contents_of(self._origin, self.file.options)), self._origin)


def _read_ahead(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Parse each batch while the one before it is fitted. The first may take long, so Ctrl-C must reach it."""
    from concurrent.futures import ThreadPoolExecutor

    frame = next(frames, None)
    with ThreadPoolExecutor(1, "piazzi-reader") as reader:
        while frame is not None:
            coming = reader.submit(next, frames, None)
            yield frame
            frame = coming.result()


def _lasting_path(source: Any) -> str:
    """A path or pattern that holds from any working folder; empty for an open file or a pipe."""
    path = "-" if hasattr(type(source), "read") else os.fsdecode(source)
    if path == "-":
        return ""
    path = path if os.path.exists(path) else os.path.expanduser(path)
    if os.path.exists(path):
        return os.path.abspath(path) if os.path.isfile(path) and not path.startswith("/dev/") else ""
    return os.path.join(glob.escape(os.getcwd()), path)


SOURCES = (FileTable, LazyTable, DaskTable)  # Their rows need not fit in memory.


def read_options(reading: Mapping[str, Any]) -> ReadOptions:
    from piazzi.data.files import ReadOptions

    return ReadOptions(**reading)


def _is_file(data: Any) -> bool:
    return isinstance(data, (str, os.PathLike)) or hasattr(type(data), "read")


def as_table(data: Any, reading: Mapping[str, Any] | None = None) -> Table:
    """`reading` holds the options of `pz.read`."""
    if reading and not (_is_file(data) or isinstance(data, FileTable)):
        for name in sorted(reading.keys() - _TEXT_OPTIONS):
            raise DataError(f"`{name}` applies to files, and this data is not one.", "Leave it out.")
    if type(data) is dict or isinstance(data, Mapping):
        return IndexedTable(data, data)
    if isinstance(data, (IndexedTable, FileTable)):
        return data
    if _is_file(data):
        from piazzi.data.files import open_table

        return FileTable(open_table(data, read_options(reading or {})), _lasting_path(data))
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "collect"):
        return LazyTable(data)
    if library in ("dask", "dask_expr") and hasattr(data, "columns"):
        return DaskTable(data, data.columns)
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

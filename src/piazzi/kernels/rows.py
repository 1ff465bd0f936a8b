"""Float64 columns as the kernels see them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import Any, NoReturn, Protocol, TypeVar

import numpy as np

from piazzi.errors import DataError
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.statistics import DIGEST, FIELDS, describe_rows, locate_rows, merge_statistics
from piazzi.kernels.threads import chunks, in_parallel

T = TypeVar("T")

SAMPLE = 4096  # Rows of large data that serve for pilot fits and checks of the residuals.
LARGEST_COPY = 1 << 17  # Values. Copying more would cost as much as fitting them.


class Source(Protocol):
    """Rows that can be passed over any number of times, whether or not they fit in memory."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def count(self) -> int: ...

    @property
    def statistics(self) -> Floats:
        """A row per column, with the fields of `kernels.statistics`."""

    @property
    def summaries(self) -> Mapping[Any, Any]:
        """Sums that were taken when the rows were first read, which spare a pass. Their keys say what they are of."""

    def fold(self, job: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Run `job` on each batch of rows and merge the results, in order."""

    def sample(self, size: int) -> Rows:
        """At most `size` rows from all over the data: the same ones each time."""

    @property
    def head(self) -> Rows:
        """About the first SAMPLE rows, which show how neighbours are related."""

    def check_unchanged(self) -> None:
        """Raise DataError unless these are still the rows that were fitted."""


class AbsentRows:
    """What a loaded or online fit knows of its rows."""

    def __init__(self, names: tuple[str, ...], count: int, statistics: Floats, reason: str) -> None:
        self.names, self.count, self.statistics, self.reason = names, count, statistics, reason
        self.summaries: dict[Any, Any] = {}
        self.specimens: tuple[Rows, Rows] | None = None  # A sample and a head, kept for the verdict alone.

    def check_unchanged(self) -> NoReturn:
        raise DataError(f"This needs the rows that were fitted, and {self.reason}.", "Fit the data with pz.fit.")

    def fold(self, job: object, merge: object) -> NoReturn:
        self.check_unchanged()

    def sample(self, size: int) -> NoReturn:
        self.check_unchanged()

    @property
    def head(self) -> NoReturn:
        self.check_unchanged()


@lru_cache(maxsize=32)
def _spread_out(count: int, size: int) -> Integers:
    """One row from each equal stretch, jittered so that no period in the data can alias."""
    edges = np.linspace(0, count, size + 1).astype(np.int64)
    return edges[:-1] + (np.random.default_rng(0).random(size) * np.diff(edges)).astype(np.int64)


def addresses_of(columns: Iterable[Floats]) -> Integers:
    """The table by which a tape reads these columns where they lie."""
    return np.array([(values.ctypes.data, values.strides[0], 0) for values in columns], dtype=np.int64)


class Rows:
    """Equally long columns in memory. Small ones are copied; large ones are borrowed, whatever their strides."""

    summaries: Mapping[Any, Any] = MappingProxyType({})
    _finite: bool | None = None

    def __init__(
        self, columns: Mapping[str, Floats], count: int, numbers: Integers | int = 0, table: Integers | None = None
    ) -> None:
        """`numbers` gives each row's index in the user's table, or that of the first.

        With the `table` of their addresses, the columns are borrowed whatever their size.
        """
        self.names = tuple(columns)
        self.count = count
        self.numbers = numbers
        self.borrowed = table is not None or count * len(columns) > LARGEST_COPY
        self.arrays: Any = list(columns.values())
        if self.borrowed:
            self.table = addresses_of(self.arrays) if table is None else table
        else:
            self.arrays = np.array(self.arrays, np.float64)
            self.table = np.empty((len(columns), 3), np.int64)
            if columns:
                locate_rows(self.arrays, self.table)
        self._samples: dict[int, Rows] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in another process. The statistics travels, so a change still shows.
        kept = {key: value for key, value in vars(self).items() if key in ("statistics", "_samples", "head")}
        return type(self), (self.columns(), self.count, self.numbers), kept

    def __getitem__(self, name: str) -> Floats:
        return self.arrays[self.names.index(name)]

    def columns(self) -> dict[str, Floats]:
        return {name: self.arrays[k] for k, name in enumerate(self.names)}

    def number(self, index: Any) -> Any:
        """The row numbers that the user would count, from 1."""
        return 1 + (self.numbers + index if isinstance(self.numbers, int) else self.numbers[index])

    def take(self, index: Integers) -> Rows:
        numbers = self.numbers + index if isinstance(self.numbers, int) else self.numbers[index]
        if len(index) < LARGEST_COPY:
            return Rows({name: values[index] for name, values in self.columns().items()}, len(index), numbers)
        taken = in_parallel(lambda values: values[index], [(values,) for values in self.arrays])
        return Rows(dict(zip(self.names, taken, strict=True)), len(index), numbers)

    def pieces(self, length: int) -> Iterator[Rows]:
        """Consecutive stretches of at most this many rows."""
        if self.count <= length:
            yield self
            return
        for start in range(0, self.count, length):
            part = slice(start, min(start + length, self.count))
            numbers = self.numbers + start if isinstance(self.numbers, int) else self.numbers[part]
            table = self.table.copy()
            table[:, 0] += start * table[:, 1]
            columns = {name: values[part] for name, values in zip(self.names, self.arrays, strict=True)}
            piece = Rows(columns, part.stop - start, numbers, table)
            piece._finite = self._finite or None
            yield piece

    def with_columns(self, columns: Mapping[str, Floats]) -> Rows:
        return Rows(self.columns() | dict(columns), self.count, self.numbers)

    def fold(self, job: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        return job(self)

    def sample(self, size: int) -> Rows:
        if self.count <= size and not self.borrowed:
            return self
        if size not in self._samples:
            self._samples[size] = self.take(_spread_out(self.count, min(size, self.count)))
        return self._samples[size]

    @cached_property
    def head(self) -> Rows:
        return self if self.count <= SAMPLE and not self.borrowed else self.take(np.arange(min(self.count, SAMPLE)))

    @cached_property
    def statistics(self) -> Floats:
        return self._look()[0]

    def all_finite(self) -> bool:
        if self._finite is None:
            self.statistics, self._finite = self._look() if self.borrowed else self._look_at(0, self.count)
        return self._finite

    def check_unchanged(self) -> None:
        if self.borrowed and self._look()[0][:, DIGEST].tobytes() != self.statistics[:, DIGEST].tobytes():
            raise DataError(
                "The data has been changed since it was fitted, and was too large to be copied.",
                "Fit it again, or pass a copy. The estimates and predictions of this fit still hold.",
            )

    def _look(self) -> tuple[Floats, bool]:
        if not self.borrowed:
            return self._look_at(0, self.count)
        spans = chunks(self.count, 1 + len(self.names) // 4)  # Looking at a value costs far less than fitting it.
        if len(spans) == 1:
            return self._look_at(0, self.count)
        parts, finite = zip(*in_parallel(self._look_at, spans), strict=True)
        return merge_statistics(list(parts), [stop - start for start, stop in spans]), all(finite)

    def _look_at(self, start: int, stop: int) -> tuple[Floats, bool]:
        out = np.zeros((len(self.names), FIELDS))
        return out, describe_rows(self.table, start, stop, out)


def rows_at_hand(source: Source) -> Rows:
    """All the rows if they are in memory, and otherwise a sample."""
    return source if isinstance(source, Rows) else source.sample(SAMPLE)


def joined(parts: Sequence[Rows]) -> Rows:
    """The rows of each part in turn."""
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].names}
    numbers = np.concatenate([part.number(np.arange(part.count)) - 1 for part in parts])
    return Rows(columns, len(numbers), numbers)

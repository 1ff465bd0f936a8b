"""Passes over a table that is read in batches on this machine."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from piazzi.data.decoding import Chunk, Decoder
from piazzi.data.tables import FileTable, LazyTable
from piazzi.data.values import typed_values
from piazzi.errors import DataError
from piazzi.formula.hidden import HIDDEN
from piazzi.progress import Progress

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")


class Feed(Protocol):
    decoder: Decoder

    def fold(self, job: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        """Read the table afresh, run `job` on each batch, of which there is at least one, and merge in order."""

    @property
    def notes(self) -> tuple[str, ...]: ...


class LocalFeed:
    """A file, a pattern of files, or a LazyFrame. `arrays` are further columns, already in memory."""

    def __init__(
        self, table: FileTable | LazyTable, names: Sequence[str], arrays: Mapping[str, Any], decoder: Decoder
    ) -> None:
        self.table, self.names, self.decoder = table, names, decoder
        self.arrays = {
            name: typed_values(name.lstrip(HIDDEN), values, decoder.roles.reading) for name, values in arrays.items()
        }
        self.passes = 0
        self.length: int | None = None
        self._held: deque[pl.DataFrame] = deque()
        self._rest: Generator[pl.DataFrame, None, None] | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        return self.table.notes

    def whole(self, limit: float) -> dict[str, Any] | None:
        """All the columns, or None if they take more than `limit` bytes. The first pass then uses what was read."""
        import polars as pl

        self.length = self.table.stated_length(self.names)
        if self.length is not None:
            small = 8 * len(self.names) * self.length <= limit
            return self.table.fetch(self.names, self.decoder.roles.written) if small else None
        self._rest, size = self.table.batches(self.names, self.decoder.roles.written), 0.0
        with Progress("Reading rows", self.length) as progress:
            for frame in self._rest:
                self._held.append(frame)
                size += max(frame.estimated_size(), 8 * frame.height * frame.width)
                if size > limit:
                    return None
                progress.advance(frame.height)
        return dict(zip(self.names, pl.concat(self._held), strict=True))

    def close(self) -> None:
        """Stop a reading that `whole` left open."""
        self._held.clear()
        if self._rest is not None:
            self._rest.close()
        self._rest = None

    def fold(self, job: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        merged: list[T] = []
        self.passes, self.decoder, first_row = self.passes + 1, self.decoder.restarted(), 0
        with closing(self._frames()) as frames, Progress(f"Pass {self.passes}, rows", self.length) as progress:
            for frame in frames:
                raw: dict[str, Any] = dict(zip(self.names, frame, strict=True))
                raw |= {name: values[first_row : first_row + frame.height] for name, values in self.arrays.items()}
                if any(len(raw[name]) < frame.height for name in self.arrays):
                    self._check_arrays(first_row + frame.height + sum(later.height for later in frames))
                batch, self.decoder = self.decoder.decode(raw, first_row)
                merged = [merge(merged[0], job(batch)) if merged else job(batch)]
                first_row += frame.height
                progress.advance(frame.height)
        self._check_arrays(first_row)
        self.length = first_row
        return merged[0]

    def _frames(self) -> Generator[pl.DataFrame, None, None]:
        if self._rest is None:
            table = self.table.reopened() if self.passes > 1 else self.table
            yield from table.batches(self.names, self.decoder.roles.written)
            return
        try:
            while self._held:
                yield self._held.popleft()
            yield from self._rest
        finally:
            self.close()

    def _check_arrays(self, length: int) -> None:
        for name, values in self.arrays.items():
            if len(values) != length:
                raise DataError(
                    f"The columns differ in length: the table has {length:,}, {name.lstrip(HIDDEN)!r} has "
                    f"{len(values):,}.",
                    "Give each one value per row, with NaN for gaps.",
                )

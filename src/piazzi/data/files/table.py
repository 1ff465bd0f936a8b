"""An opened table: its names at once, and its columns on request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from piazzi.data.files.cells import Part, Piece, Place, listed, quoted
from piazzi.data.files.columns import AmbiguityError, ColumnError, ColumnReader
from piazzi.data.files.layout import no_table
from piazzi.data.files.options import ReadOptions
from piazzi.data.files.sources import Source
from piazzi.errors import DataError

# A later batch may hold a fraction, a time of day or a 25th hour.
_STREAMED_TYPES: dict[object, pl.DataType] = {
    pl.Date: pl.Datetime("us"),
    pl.Time: pl.Duration("us"),
}


class TableFile:
    """The table in a file, or in several files with the same columns.

    `names` repeats any name that the file repeats, and `size` is in bytes.
    """

    def __init__(self, parts: Sequence[tuple[Source, Part]], options: ReadOptions) -> None:
        self._parts = parts
        self._options = options
        self._column_notes: list[str] = []
        self.names = parts[0][1].names
        self.size = sum(source.size for source, _ in parts)
        for source, part in parts:
            if sorted(part.names) != sorted(self.names):
                raise DataError(
                    f"The columns of {source.label} are {listed(part.names)}, "
                    f"but those of {parts[0][0].label} are {listed(self.names)}.",
                    "Narrow the pattern to files with the same columns.",
                )

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on how the file was read. They are complete once the columns have been read."""
        several = [f"{len(self._parts)} files were read, in order of name."] if len(self._parts) > 1 else []
        of_parts = dict.fromkeys(note for _, part in self._parts for note in part.notes)
        return (*several, *islice(of_parts, 20), *dict.fromkeys(self._column_notes))

    def load(self, names: Sequence[str] | None = None, text: Sequence[str] = ()) -> pl.DataFrame:
        """The columns named, or all. Those also in `text` stay labels whatever they hold."""
        names = self._checked(names)
        if not names:
            return pl.DataFrame()
        try:
            frames = list(self._converted(names, text, self._pieces(names, text, at_once=True), look_ahead=False))
        except ColumnError:
            # What is a fault in one piece may be none in the whole column.
            pieces = list(self._pieces(names, names)) if len(self._parts) == 1 else []
            again = iter([_joined(pieces)]) if len(pieces) > 1 else self._pieces(names, text)
            frames = list(self._converted(names, text, again, look_ahead=True))
        return _stacked(frames)

    def batches(self, names: Sequence[str] | None = None, text: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
        """The values that `load` gives, in batches that all have the same types."""
        names = self._checked(names)
        if not names:
            return
        frames = self._converted(names, text, self._pieces(names, text), look_ahead=True)
        opening = list(islice(frames, 2))
        if len(opening) == 1:
            yield opening.pop()
            return
        types = {name: _streamed_type(name, opening) for name in names}
        for name in names:
            if types[name] is None:
                later = self._converted([name], text, self._pieces([name], text), look_ahead=True)
                types[name] = next(filter(None, (_streamed_type(name, [f]) for f in later)), pl.Float64())
        for frame in chain(opening, frames):
            yield pl.DataFrame([_as_type(column, types[column.name]) for column in frame])

    def _checked(self, names: Sequence[str] | None) -> list[str]:
        wanted = list(dict.fromkeys(self.names if names is None else [names] if isinstance(names, str) else names))
        counts = Counter(self.names)
        for name in wanted:
            if not counts[name]:
                raise DataError(f"There is no column {name!r}.", f"The columns are {listed(self.names)}.")
            if counts[name] > 1:
                raise DataError(
                    f"{counts[name]} columns have the same name, {quoted(name)}.",
                    "Give each its own name in the file, or use only the other columns.",
                )
        return wanted

    def _pieces(
        self, names: Sequence[str], text: Sequence[str], *, at_once: bool = False
    ) -> Iterator[tuple[Piece, Place]]:
        for source, part in self._parts:
            position = {name: index for index, name in enumerate(part.names)}
            spelled = [position[name] for name in text if name in position]
            rows = 0
            for piece in part.pieces([position[name] for name in names], spelled, at_once=at_once):
                if piece.cells.height:
                    yield piece, Place(rows, piece.lines, source.label if len(self._parts) > 1 else "")
                    rows += piece.cells.height

    def _converted(
        self,
        names: Sequence[str],
        text: Sequence[str],
        pieces: Iterator[tuple[Piece, Place]],
        *,
        look_ahead: bool,
    ) -> Iterator[pl.DataFrame]:
        readers = [ColumnReader(name, self._options, labels=name in text) for name in names]
        place = None
        for piece, place in pieces:
            columns = []
            for reader, cells in zip(readers, piece.cells, strict=True):
                try:
                    columns.append(reader.read(cells, piece, place))
                except AmbiguityError:
                    if not look_ahead:
                        raise
                    for other, _ in self._pieces([reader.name], [reader.name]):
                        reader.survey(other.cells.to_series())
                    columns.append(reader.read(cells, piece, place))
            yield pl.DataFrame(columns)
        if place is None:
            raise no_table(self._parts[0][0].label)
        self._column_notes = list(dict.fromkeys([*self._column_notes, *(n for r in readers for n in r.notes)]))


def _joined(pieces: Sequence[tuple[Piece, Place]]) -> tuple[Piece, Place]:
    cells = pl.concat([piece.cells for piece, _ in pieces])
    spans = [
        pl.int_range(piece.lines, piece.lines + piece.cells.height, eager=True)
        if isinstance(piece.lines, int)
        else piece.lines
        for piece, _ in pieces
        if piece.lines is not None
    ]
    lines = pl.concat(spans) if spans else None
    return replace(pieces[0][0], cells=cells, lines=lines), Place(lines=lines)


def _streamed_type(name: str, frames: Sequence[pl.DataFrame]) -> pl.DataType | None:
    dtype = next((frame[name].dtype for frame in frames if frame[name].count()), None)
    return None if dtype is None else _widened(dtype)


def _widened(dtype: pl.DataType) -> pl.DataType:
    return pl.Float64() if dtype.is_numeric() else _STREAMED_TYPES.get(dtype.base_type(), dtype)


def _as_type(column: pl.Series, dtype: pl.DataType | None) -> pl.Series:
    if dtype is None or column.dtype == dtype:
        return column
    if column.count() and _widened(column.dtype).base_type() != dtype.base_type():
        raise DataError(
            f"Column {quoted(column.name)} holds {dtype} in one file and {column.dtype} in another.",
            "Narrow the pattern to files with the same columns.",
        )
    return column.cast(dtype) if column.count() else pl.Series(column.name, dtype=dtype).clear(len(column))


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    if len(frames) == 1:
        return frames[0]
    columns = []
    for name in frames[0].columns:
        parts = [frame[name] for frame in frames]
        types = [part.dtype for part in parts if part.count()] or [parts[0].dtype]
        dtype = types[0] if len(set(types)) == 1 else _widened(types[0])
        columns.append(pl.concat([_as_type(part, dtype) for part in parts], rechunk=False))
    return pl.DataFrame(columns)

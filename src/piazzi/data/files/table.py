"""An opened table: its names at once, and its columns on request."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from typing import NamedTuple

import polars as pl

from piazzi.data.files.blocks import Block, Cells, ColumnError, Context, distinct_names
from piazzi.data.files.columns import ColumnReader, as_written, kind_of_first
from piazzi.data.files.contents import Contents, no_rows
from piazzi.data.files.options import ReadOptions
from piazzi.data.files.spelling import Kind, quoted
from piazzi.data.labels import endings_of, with_ending
from piazzi.data.manners import ColumnNote, Manner, manners_in, require_unit
from piazzi.errors import DataError
from piazzi.formula.hidden import original
from piazzi.formula.names import listed

Names = Collection[str]
# A later batch may hold a fraction, a time of day or a 25th hour.
_STREAMED_TYPES: dict[object, pl.DataType] = {pl.Date: pl.Datetime("us"), pl.Time: pl.Duration("us")}


class Part(NamedTuple):
    file: Contents
    number: int
    block: Block

    def __str__(self) -> str:
        about = self.block.about
        where = ", ".join(filter(None, [about.place, about.title and quoted(about.title)]))
        return f"table {self.number} ({where})" if where else f"table {self.number}"


@dataclass
class TableFile:
    """A table from each of some files as one, or with table="all", every table with the same columns.

    `number` is the table of the first file, and `stacked` a title whose columns are stacked. `size` is in bytes.
    """

    files: Sequence[Contents]
    options: ReadOptions
    number: int
    stacked: str = ""

    def __post_init__(self) -> None:
        self.keys = self._part(self.files[0], self.number).block.about.keys
        self._own_names = tuple(self.keys)
        self.names = distinct_names([*self._own_names, *["table"] * (self.options.table == "all")], [])
        self.size = sum(file.source.size for file in self.files)
        self._column_notes: dict[str, str] = {}
        self._manners: dict[str, Manner] = {}
        self._endings: dict[str, str] = {}  # Of the first whole number in each column of labels.
        self._are_numbers: dict[str, bool] = {}

    def _part(self, file: Contents, number: int) -> Part:
        return Part(file, number, (self.stacked and file[number].stacked().get(self.stacked)) or file[number])

    def parts(self) -> Iterator[Part]:
        """The tables that are read."""
        for file in self.files:
            is_given = self.options.table != "all" and (self.options.table or file is self.files[0])
            parts = (self._part(file, number) for number, _ in ([(self.number, None)] if is_given else file))
            alike = (part for part in parts if {*part.block.about.keys.values()} == {*self.keys.values()})
            if not (found := list(alike if self.options.table == "all" else islice(alike, 1))):
                first, ours = self.files[0].source.label, listed([*self.keys.values()])
                theirs = file[self.number if is_given else file.main()].about.keys.values()
                cause = f"The columns of {file.source.label} are {listed([*theirs])}, but those of {first} are {ours}."
                raise DataError(cause, "Narrow the pattern to files with the same columns.")
            yield from found

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on how the file was read. They are complete once the columns have been read."""
        parts = list(self.parts())
        notes = [f"{len(self.files)} files were read, in order of name."] if len(self.files) > 1 else []
        with suppress(DataError):  # What lies beyond the table blocks nothing.
            if len(parts) > len(self.files):
                notes.append(f"{len(parts)} tables were stacked.")
            elif self.files[0][2]:
                notes.append(f"Of several tables, {parts[0]} was read; pz.tables (piazzi tables) lists them.")
        of_parts = dict.fromkeys(note for part in parts for note in part.block.about.notes)
        return (*notes, *islice(of_parts, 20), *self._column_notes.values())

    def load(self, names: Names | None = None, text: Names = ()) -> pl.DataFrame:
        """The columns named, or all. Those also in `text` stay labels whatever they hold."""
        names, tables = self._checked(names), []
        for part in list(self.parts()) if names else ():
            if pieces := list(self._pieces(part, names, text, at_once=True)):
                columns = zip(self._readers(part, names, text, pieces[0]), zip(*pieces, strict=True), strict=True)
                tables.append([self._whole_column(part, reader, cells) for reader, cells in columns])
        if names and not tables:
            raise no_rows(self.files[0].source)
        return _frame(names, map(_joined, zip(*tables, strict=True)))

    def written(self, names: Sequence[str], rows: int | None = None) -> pl.DataFrame:
        """The cells of these columns as text, with the codes for missing values too; or only their first `rows`."""
        frames, height = list[pl.DataFrame](), 0
        for piece in (piece for part in list(self.parts()) for piece in self._pieces(part, names, names)):
            named = zip(names, piece, strict=True)
            frames.append(pl.DataFrame({name: as_written(cells.values.slice(0, rows)) for name, cells in named}))
            height += frames[-1].height
            if rows is not None and height >= rows:
                break
        return pl.concat(frames).slice(0, rows)

    def batches(self, names: Names | None = None, text: Names = ()) -> Iterator[pl.DataFrame]:
        """The values that `load` gives, in batches that all have the same types."""
        names = self._checked(names)
        frames = self._frames(names, text)
        opening = list(islice(frames, 2)) if names else []
        if len(opening) < 2:
            yield from opening or ([self.load(names)] if names else ())
            return
        types = {}
        for name in names:
            columns = (frame[name] for frame in chain(opening, self._frames([name], text)))
            types[name] = next((_widened(column.dtype) for column in columns if column.count()), pl.Float64())
            if opening[0][name].dtype == pl.Float32 and self._is_float32(name):  # `where` rounds its numbers to suit.
                types[name] = pl.Float32()
        for frame in chain(opening, frames):
            yield pl.DataFrame([_as_type(column, types[column.name]) for column in frame])

    def _is_float32(self, name: str) -> bool:
        firsts = (piece for part in list(self.parts()) for piece in islice(self._pieces(part, [name], ()), 1))
        return all(cells.values.dtype == pl.Float32 for (cells,) in firsts)

    def _checked(self, names: Names | None) -> list[str]:
        wanted = list(dict.fromkeys(self.names if names is None else [names] if isinstance(names, str) else names))
        for name in sorted(set(map(original, wanted)).difference(self.names)):
            raise DataError(f"There is no column {name!r}.", f"The columns are {listed(self.names)}.")
        return wanted

    def _frames(self, names: Names, text: Names) -> Iterator[pl.DataFrame]:
        for part in list(self.parts()):
            readers = None
            for piece in self._pieces(part, names, text):
                readers = readers or self._readers(part, names, text, piece)
                yield _frame(names, (self._read(part, *pair) for pair in zip(readers, piece, strict=True)))

    def _names_of(self, part: Part) -> list[str]:
        """Its columns, as the first table names them."""
        names = {key: name for name, key in self.keys.items()}
        return [names[key] for key in part.block.about.keys.values()]

    def _pieces(self, part: Part, names: Names, text: Names, at_once: bool = False) -> Iterator[list[Cells]]:
        """The cells of these columns, a run of rows at a time. A column that the block lacks holds its number."""
        position = {name: index for index, name in enumerate(self._names_of(part))}
        own = [name for name in dict.fromkeys(map(original, names)) if name in position] or list(position)[:1]
        rows, label = 0, part.file.source.label if len(self.files) > 1 else ""
        as_text = [position[name] for name in own if name in text]
        for piece in part.block.pieces([position[name] for name in own], as_text, at_once=at_once):
            columns, height = dict(zip(own, piece, strict=True)), len(piece[0].values)
            for name in set(names) - position.keys():
                if (source := original(name)) in position:
                    columns[name] = part.block.unspelt(position[source], columns[source])
                else:
                    columns[name] = Cells(pl.repeat(part.number, height, dtype=pl.Int64, eager=True))
            if height:
                yield [replace(columns[name], rows_before=rows, file=label) for name in names]
            rows += height

    def _readers(self, part: Part, names: Names, text: Names, piece: list[Cells]) -> list[ColumnReader]:
        about, is_dated = part.block.about, any(kind_of_first(cells.values) is Kind.DATE for cells in piece)
        units = dict(zip(self._names_of(part), about.units, strict=False))
        contexts = {n: about.context._replace(is_dated=is_dated, unit=units.get(original(n), "")) for n in names}
        return [ColumnReader(original(n), self.options, context, labels=n in text) for n, context in contexts.items()]

    def _whole_column(self, part: Part, reader: ColumnReader, pieces: Sequence[Cells]) -> pl.Series:
        """A column typed from all its cells at once, although some runs of them may have been parsed already."""
        runs = [_merged(list(run)) for _, run in groupby(pieces, lambda cells: cells.values.dtype)]
        if len(runs) > 1:
            with suppress(ColumnError):  # What is a fault among some cells may be none among all.
                trial = copy.copy(reader)
                return _joined([self._read(part, trial, cells) for cells in runs])
            runs = [_merged([cells for (cells,) in self._pieces(part, [reader.name], [reader.name])])]
        return self._read(part, reader, runs[0])

    def _read(self, part: Part, reader: ColumnReader, cells: Cells) -> pl.Series:
        """Cells that are ambiguous by themselves are settled by the rest of their column, and then by the others."""
        try:
            values = reader.read(cells)
        except ColumnError as error:
            if not (kind := error.ambiguous):
                raise
            others = [name for name in self._own_names if name != reader.name and kind is not Kind.CLOCK]
            groups = [(p, names) for names in ([reader.name], others) if names for p in self.parts()]
            pieces = (piece for p, names in groups for piece in self._pieces(p, names, names))
            shown = next(filter(None, (self._conventions(piece, kind) for piece in pieces)), set())
            values = reader.read(cells, hint=shown.pop() if len(shown) == 1 else None)
        for name, manner in manners_in(notes := reader.notes).items():
            require_unit(
                name, manner, self._manners.setdefault(name, manner), f"before {part} of {part.file.source.label}"
            )
        for note in notes:
            if isinstance(note, ColumnNote) and isinstance(earlier := self._column_notes.get(note), ColumnNote):
                note.manner = note.manner.after(earlier.manner)
            self._column_notes[note] = note
        is_one_of_several = len(self.files) > 1 or self.options.table == "all"
        return self._spelt_alike(reader.name, values) if reader.labels and is_one_of_several else values

    def _spelt_alike(self, name: str, labels: pl.Series) -> pl.Series:
        """A table whose column once had a gap holds 2.0 where another holds 2. The first table's spelling is kept."""
        endings = endings_of(labels)
        if not endings or endings == {self._endings.setdefault(name, min(endings))}:
            return labels
        if name not in self._are_numbers:  # A table that has both spellings holds text, in which they may differ.
            self._are_numbers[name] = all(len(self._endings_in(part, name)) < 2 for part in list(self.parts()))
        return with_ending(labels, self._endings[name]) if self._are_numbers[name] else labels

    def _endings_in(self, part: Part, name: str) -> set[str]:
        reader = ColumnReader(name, self.options, labels=True)
        return {end for (cells,) in self._pieces(part, [name], [name]) for end in endings_of(reader.read(cells))}

    def _conventions(self, piece: list[Cells], kind: Kind) -> set[str]:
        """The conventions that the columns of this kind show by themselves."""
        shown = set()
        for cells in piece:
            witness = ColumnReader("", self.options, Context(point_is_usual=False))
            with suppress(ColumnError):
                witness.read(cells)
            if witness.kind is kind and witness.parser and witness.parser.convention:
                shown.add(witness.parser.convention)
        return shown


def _frame(names: Names, columns: Iterable[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _merged(pieces: Sequence[Cells]) -> Cells:
    if len(pieces) == 1:
        return pieces[0]
    lines = [cells.lines for cells in pieces if isinstance(cells.lines, pl.Series)]
    values = pl.concat([cells.values for cells in pieces], rechunk=False)
    return replace(pieces[0], values=values, lines=pl.concat(lines, rechunk=False) if lines else None)


def _widened(dtype: pl.DataType) -> pl.DataType:
    return pl.Float64() if dtype.is_numeric() else _STREAMED_TYPES.get(dtype.base_type(), dtype)


def _as_type(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.dtype == dtype:
        return column
    is_text = {column.dtype.base_type(), dtype.base_type()} <= {pl.String, pl.Categorical}
    if column.count() and not is_text and _widened(column.dtype).base_type() != _widened(dtype).base_type():
        name = original(column.name)
        cause = f"Column {quoted(name)} holds {dtype} in one table and {column.dtype} in another."
        raise ColumnError(cause, "Read only tables whose columns hold the same kinds of values.", name)
    return column.cast(dtype) if column.count() else pl.Series(column.name, dtype=dtype).clear(len(column))


def _joined(columns: Sequence[pl.Series]) -> pl.Series:
    types = [column.dtype for column in columns if column.count()] or [columns[0].dtype]
    dtype = types[0] if len(set(types)) == 1 else pl.Categorical() if pl.Categorical in types else _widened(types[0])
    return pl.concat([_as_type(column, dtype) for column in columns], rechunk=False)

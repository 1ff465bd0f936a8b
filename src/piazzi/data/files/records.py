"""Tables in JSON and JSON Lines."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from piazzi.data.files.cells import Customs, Piece, listed
from piazzi.data.files.headers import clean_name
from piazzi.data.files.layout import default_names, no_table
from piazzi.data.files.spelling import Kind, kind_of_cell
from piazzi.errors import DataError

Columns = list[tuple[str, list[Any]]]


class _Repeated:
    """Stands for the values of a key that one object has twice."""


def json_start(head: bytes) -> int | None:
    """Where the JSON begins, after any code fence or comments; None if the text is something else."""
    match = re.match(
        rb'(?:\s|```[^\n]*+|//[^\n]*+)*+(?=\{\s*["}]|\[\s*(?:[{\[\]]|(?:-?[0-9][-+.0-9eE]*\s*,\s*)+-?[0-9]))',
        head,
    )
    return match.end() if match else None


class RecordsPart:
    """Polars reads flat records. Other shapes, NaN and the position of a mistake need Python's parser."""

    def __init__(self, text: bytes, label: str, notes: list[str]) -> None:
        self.notes = notes
        self._label = label
        start = json_start(text) or 0
        text = b"\n" * text.count(b"\n", 0, start) + text[start:].rstrip().removesuffix(b"```")
        self._stored: dict[int, pl.Series] = {}
        flat = _flat_records(text)
        if flat is not None:
            names, self._columns = flat.columns, flat.get_columns()
        else:
            try:
                columns = self._columns_of(self._parse(text.decode()))
                names = [name for name, _ in columns]
                self._columns = [self._series(k, values) for k, (_, values) in enumerate(columns)]
            except (RecursionError, UnicodeError, OverflowError, ValueError) as error:
                if isinstance(error, DataError):
                    raise
                raise DataError(
                    f"The JSON in {label} cannot be read as a table.", "Give a list of flat records."
                ) from None
            repeats = [name for name, values in columns if _Repeated in values]
            names += repeats
            self._columns += [pl.Series()] * len(repeats)
        if not self._columns or self._columns[0].is_empty():
            raise no_table(label)
        self.names = tuple(map(clean_name, names))
        texts = (column.head(200) for column in self._columns if column.dtype == pl.String)
        self._customs = Customs.of(cell for column in texts for cell in column if cell)

    def pieces(self, positions: Sequence[int], as_text: Sequence[int], *, at_once: bool) -> Iterator[Piece]:
        cells = pl.DataFrame({str(position): self._columns[position] for position in positions})
        stored = pl.DataFrame({str(p): self._stored[p] for p in positions if p in self._stored})
        yield Piece(cells, self._customs, stored=stored)

    def _parse(self, text: str) -> Any:
        decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
        space = re.compile(r"\s*")
        documents, position = [], 0
        try:
            while (position := space.match(text, position).end()) < len(text):  # type: ignore[union-attr]
                document, position = decoder.raw_decode(text, position)
                documents.append(document)
        except json.JSONDecodeError as error:
            after_comma = text[: error.pos].rstrip().endswith(",") and text[error.pos :][:1] in ("]", "}")
            problem = "a comma follows the last item" if after_comma else error.msg.removesuffix(" at").lower()
            raise DataError(
                f"The JSON in {self._label} is not valid at line {error.lineno}, column {error.colno}: {problem}.",
                "Correct it there.",
            ) from None
        return documents[0] if len(documents) == 1 else documents

    def _columns_of(self, document: Any) -> Columns:
        if isinstance(document, list):
            return self._from_rows(document)
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            return self._from_rows([list(map(str, document["columns"])), *document["data"]])
        lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
        tables = [key for key, value in lists.items() if isinstance(value[0], dict | list)]
        if tables:
            key = max(tables, key=lambda key: len(lists[key]))
            if len(document) > 1:
                self.notes.append(f"The rows were taken from {key!r}.")
            return self._from_rows(lists[key])
        if lists:
            if len({len(value) for value in lists.values()}) > 1:
                raise DataError(
                    f"The lists {listed(list(lists))} in {self._label} differ in length.",
                    "Give every column a value, or null, for each row.",
                )
            return list(lists.items()) + [
                (k, [v] * len(next(iter(lists.values())))) for k, v in document.items() if v is _Repeated
            ]
        objects = {key: value for key, value in document.items() if isinstance(value, dict) and value}
        if (
            objects
            and len(objects) == len(document)
            and not any(isinstance(v, list) for o in objects.values() for v in o.values())
        ):
            if not all(key.isdigit() for value in objects.values() for key in value):
                return self._from_rows(list(objects.values()))
            # pandas' default: a column is an object, keyed by row number.
            index = dict.fromkeys(key for value in objects.values() for key in value)
            return [(name, [value.get(key) for key in index]) for name, value in objects.items()]
        nested = [value for value in objects.values() if any(isinstance(v, list | dict) for v in value.values())]
        return self._columns_of(nested[0]) if len(nested) == 1 else self._from_rows([document])

    def _from_rows(self, rows: list[Any]) -> Columns:
        if all(isinstance(row, dict) for row in rows):
            records = [dict(_flattened(row)) for row in rows]
            names = dict.fromkeys(name for record in records for name in record)
            return [(name, [record.get(name) for record in records]) for name in names]
        rows = [row if isinstance(row, list) else [row] for row in rows]
        for number, row in enumerate(rows, 1):
            if len(row) != len(rows[0]) or any(isinstance(cell, dict) for cell in row):
                raise DataError(
                    f"Item {number} of the JSON in {self._label} is unlike the others.",
                    "Give a list of records, or of rows of one length.",
                )
        has_header = all(isinstance(cell, str) and kind_of_cell(cell) is Kind.TEXT for cell in rows[0])
        header = rows.pop(0) if has_header else default_names(len(rows[0]))
        return [(name, [row[k] for row in rows]) for k, name in enumerate(header)]

    def _series(self, position: int, values: list[Any]) -> pl.Series:
        types = set(map(type, values)) - {type(None)}
        if types == {bool} or (types == {int} and all(abs(value or 0) < 2**63 for value in values)):
            return pl.Series(values)
        numbers = pl.Series([float(v) if type(v) in (int, float) else None for v in values], dtype=pl.Float64)
        if types <= {int, float}:
            return numbers
        if types & {int, float}:
            self._stored[position] = numbers
        spelled = [v if v is None or isinstance(v, str) else json.dumps(v, default=str) for v in values]
        return pl.Series(spelled, dtype=pl.String)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        record |= {key: _Repeated for key, count in Counter(key for key, _ in pairs).items() if count > 1}
    return record


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _flat_records(text: bytes) -> pl.DataFrame | None:
    """The table, if the text is a list or lines of records that hold only single values."""
    first = re.match(rb"\s*(\[?)\s*(\{[^{}]*\})", text)
    if not first or text.count(b"[") > len(first[1]) or re.search(rb":\s*\{", text):
        return None
    try:
        if _Repeated in json.loads(first[2], object_pairs_hook=_object).values():
            return None
        read = pl.read_json if first[1] else pl.read_ndjson
        frame = read(text.strip(), infer_schema_length=None)
    except (ValueError, TypeError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    # Polars would have respelled any numbers that share a column with text.
    texts = (column for column in frame if column.dtype == pl.String)
    mixed = any(column.cast(pl.Float64, strict=False).count() for column in texts)
    return None if mixed or frame.height != text.count(b"{") else frame

"""Tables in JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from piazzi.data.files.blocks import Block, Context, Description, clean_name, default_names, distinct_names
from piazzi.data.files.numerals import decimal_mark
from piazzi.data.files.sources import reporting
from piazzi.data.files.spelling import Kind, kind_of_cell
from piazzi.data.files.text import Text
from piazzi.data.files.typed import ObjectBlock
from piazzi.errors import DataError
from piazzi.formula.names import listed

Columns = Sequence[tuple[str, list[Any]]]

# Where JSON begins, after any code fence or comments.
JSON_START = r'(?:\s|```[^\n]*+|//[^\n]*+)*+(?=\{\s*["}]|\[\s*(?:[{\[\]]|(?:-?[0-9][-+.0-9eE]*\s*,\s*)+-?[0-9]))'


def json_blocks(source: Text) -> Iterator[Block]:
    """The document as a table, or else each list of rows within it."""
    label, notes = source.source.label, list(source.notes)
    with source.decoding():
        text = source.source.read().decode("utf-8-sig")
    text = re.sub(f"^{JSON_START}", lambda lead: "\n" * lead[0].count("\n"), text, count=1).rstrip().removesuffix("```")
    with reporting(f"the JSON in {label}", "Give a list of flat records."):
        tables = list(_tables(_parse(text, label, notes), "", label))
    for key, columns in tables:
        if columns and len(columns[0][1]):
            own = [*dict.fromkeys(notes), *[f"The rows were taken from {key!r}."] * bool(key)]
            names = distinct_names((clean_name(name) for name, _ in columns), own)
            decimal = decimal_mark(cell for _, cells in columns for cell in cells[:100] if isinstance(cell, str))
            context = Context(decimal, point_is_usual=decimal != ",")
            about = Description(names, own, context, place=key, weight=len(columns[0][1]))
            yield ObjectBlock(about, [cells for _, cells in columns])


def _parse(text: str, label: str, notes: list[str]) -> Any:
    """One document, or a list of those that follow one another."""

    def record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) == len(pairs):
            return found
        return dict(zip(distinct_names((key for key, _ in pairs), notes), (value for _, value in pairs), strict=True))

    decoder, documents, position = json.JSONDecoder(object_pairs_hook=record, strict=False), [], 0
    try:
        while start := re.compile(r"\S").search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        after_comma = text[: error.pos].rstrip().endswith(",") and text[error.pos :][:1] in ("]", "}")
        problem = "a comma follows the last item" if after_comma else error.msg.removesuffix(" at").lower()
        where = f"line {error.lineno}, column {error.colno}"
        raise DataError(f"The JSON in {label} is not valid at {where}: {problem}.", "Correct it there.") from None
    return documents[0] if len(documents) == 1 else documents


def _tables(document: Any, path: str, label: str) -> Iterator[tuple[str, Columns]]:
    """Each table in a list or an object, with the keys that lead to it."""
    if isinstance(document, list):
        yield path, _from_rows(document, label)
        return
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    objects = {key: value for key, value in document.items() if isinstance(value, dict) and value}
    inner = {key: value for key, value in document.items() if _holds_table(value)}
    if {"columns", "data"} <= lists.keys():
        yield path, _from_rows([list(map(str, lists["columns"])), *lists["data"]], label)
    elif inner:
        for key, value in inner.items():
            yield from _tables(value, f"{path}.{key}" if path else key, label)
    elif len({len(value) for value in lists.values()}) > 1:
        raise DataError(f"The lists {listed(lists)} in {label} differ in length.", "Pad the shorter ones with null.")
    elif lists:
        yield path, list(lists.items())
    elif len(objects) < len(document) or not all(key.isdigit() for value in objects.values() for key in value):
        yield path, _from_rows(list(objects.values()) if len(objects) == len(document) else [document], label)
    else:  # As pandas writes it: a column is an object, keyed by row number.
        index = dict.fromkeys(key for value in objects.values() for key in value)
        yield path, [(name, [value.get(key) for key in index]) for name, value in objects.items()]


def _holds_table(value: Any) -> bool:
    if isinstance(value, dict):
        lengths = {len(inner) for inner in value.values() if isinstance(inner, list)}
        return (len(lengths) == 1 and lengths != {0}) or any(map(_holds_table, value.values()))
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _from_rows(rows: list[Any], label: str) -> Columns:
    if all(isinstance(row, dict) for row in rows):
        records = [dict(_flattened(row)) if dict in map(type, row.values()) else row for row in rows]
        names = dict.fromkeys(name for record in records for name in record)
        return [(name, [record.get(name) for record in records]) for name in names]
    rows = [row if isinstance(row, list) else [row] for row in rows]
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]) or any(isinstance(cell, dict) for cell in row):
            raise DataError(f"Item {number} of the JSON in {label} is unlike the others.", "Give rows of one length.")
    has_header = all(isinstance(cell, str) and kind_of_cell(cell) is Kind.TEXT for cell in rows[0])
    header = rows.pop(0) if has_header else default_names(len(rows[0]))
    return [(name, [row[k] for row in rows]) for k, name in enumerate(header)]


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

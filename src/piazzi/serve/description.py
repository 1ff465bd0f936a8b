"""What the page is told about a table: its columns and first rows, the reader's notes, and the file's other tables."""

from __future__ import annotations

import hashlib
from itertools import accumulate
from typing import Any

import polars as pl

from piazzi.serve.remedies import remedy
from piazzi.serve.tables import Upload, as_text, kind_of
from piazzi.serve.wording import for_the_page

_PREVIEW = 200  # Rows.
_MOST_LEVELS = 30  # Of a column that is offered for groups.
_MOST_LISTED = 200  # Tables of one file.
_IN_UTC = "Column {!r} has times with an offset. They are shown in UTC, and one that is typed without is taken as UTC."
_OUTCOMES = ({"yes", "no"}, {"y", "n"}, {"pass", "fail"}, {"success", "failure"}, {"dead", "alive"}, {"ja", "nein"})


def describe(table: Upload) -> dict[str, Any]:
    places, first = table.places(), table.file.file.written(table.names, _PREVIEW)
    parts = list(table.file.file.parts())
    own = parts[0].block.about.names
    heading = ascii(sorted([*own, *table.titles])).encode()
    heights = [part.block.count() for part in parts[:-1]]
    return {
        "table": table.source.key,
        "place": "\n".join(places[part.number] for part in parts),  # Rows left out belong to this.
        "ends": [*accumulate(heights), table.frame.height],
        "heading": hashlib.sha256(heading).hexdigest()[:16],  # The other choices belong to this.
        "stack": "".join(table.names[len(own) :]),  # The column that numbers stacked tables.
        "number": table.reading.get("table", 1),
        "rows": table.frame.height,
        "columns": [_column(table, column, as_text(cells)) for column, cells in zip(table.frame, first, strict=True)],
        "titles": table.titles,
        # A repeated name is numbered by its place, and known in other tables by the group above it.
        "keys": {name: key for name, key in table.file.file.keys.items() if key != name},
        "faults": [_fault(table, name) for name in table.faults],
        "notes": [*table.notes, *(_IN_UTC.format(name) for name in table.zoned)],
        "tables": [
            {
                "number": number,
                "place": places[number],
                "label": f"{number}: {', '.join(filter(None, [title, place]))}, {rows:,} rows",
            }
            for number, place, title, rows, _ in table.tables.head(_MOST_LISTED).iter_rows()
        ],
    }


def _column(table: Upload, column: pl.Series, cells: list[str]) -> dict[str, Any]:
    fault, count = table.faults.get(column.name), column.drop_nulls().n_unique()
    words = set(column.drop_nulls().unique().str.to_lowercase()) if count == 2 and column.dtype == pl.String else set()
    if fault or count == 1:  # As labels, a stray word counts, and 007 is not 7.
        count = table.cells(column.name).drop_nulls().n_unique() if fault or len(set(cells)) > 1 else 1
    return {
        "name": column.name,
        "label": table.label(column.name),
        # A column that cannot be read yet is still one of values, and keeps its place as x or y.
        "kind": "number" if fault and not fault.strays else kind_of(column),
        "groups": 1 < count <= min(_MOST_LEVELS, len(column) // 2),
        "pair": bool(words),  # Two words, which Binomial can take.
        "outcome": words in _OUTCOMES,
        "share": kind_of(column) == "number" and bool(column.cast(pl.Float64).is_between(0, 1).all()),
        "cells": cells,
        "strays": [row for row, cell in enumerate(cells) if cell in fault.strays] if fault else [],
    }


def _fault(table: Upload, name: str) -> dict[str, Any]:
    error, strays = table.faults[name]
    told, remedies = for_the_page(error, {}, table.names), []
    if strays:
        codes = [*table.source.reading.get("missing", ()), *strays]
        missing = " ".join(f'"{code}"' if len(code.split()) > 1 else code for code in codes)
        remedies = [remedy(f"Take {', '.join(strays[:3])}{'…' * (len(strays) > 3)} as missing", missing=missing)]
    elif told["control"] == "decimal":
        remedies = [remedy("1.5 is one and a half", decimal="."), remedy("1,5 is one and a half", decimal=",")]
    elif told["control"] == "clock":
        remedies = [remedy("Hours and minutes", clock="h:mm"), remedy("Minutes and seconds", clock="m:ss")]
    elif told["control"] == "day_first":
        remedies = [remedy("Day first", day_first="true"), remedy("Month first", day_first="false")]
    return {"column": name, "message": f"{told['cause']} {told['remedy']}", "remedies": remedies}

"""What the page is told about a table: its columns and first rows, the reader's notes, and the file's other tables."""

from __future__ import annotations

from typing import Any

import polars as pl

from piazzi.serve.remedies import remedy
from piazzi.serve.tables import Upload, as_text, kind_of
from piazzi.serve.wording import for_the_page

_PREVIEW = 200  # Rows.
_MOST_LEVELS = 30  # Of a column that is offered for groups.
_MOST_LISTED = 200  # Tables of one file.
_OUTCOMES = ({"yes", "no"}, {"y", "n"}, {"pass", "fail"}, {"success", "failure"}, {"dead", "alive"}, {"ja", "nein"})


def describe(table: Upload) -> dict[str, Any]:
    places, first = table.places(), table.file.file.written(table.names, _PREVIEW)
    return {
        "table": table.source.key,
        "place": "\n".join(places[part.number] for part in table.file.file.parts()),  # Rows left out belong to this.
        "number": table.reading.get("table", 1),
        "rows": table.frame.height,
        "columns": [_column(table, column, as_text(cells)) for column, cells in zip(table.frame, first, strict=True)],
        "faults": [_fault(table, name) for name in table.faults],
        "notes": table.notes,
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
    return {
        "name": column.name,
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

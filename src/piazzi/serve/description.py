"""What the page is told about a table: its columns and first rows, the reader's notes, and the file's other tables."""

from __future__ import annotations

from typing import Any

import polars as pl

from piazzi.serve.remedies import remedy
from piazzi.serve.tables import Upload, as_text, kind_of
from piazzi.serve.wording import for_the_page, reworded

_PREVIEW = 200  # Rows.
_MOST_LEVELS = 30  # Of a column that is offered for groups.
_MOST_LISTED = 200  # Tables of one file.


def describe(table: Upload) -> dict[str, Any]:
    chosen = table.reading.get("table", 1)
    return {
        "table": table.source.key,
        "place": f"{table.reading.get('sheet', '')}:{chosen}",  # Rows that are left out belong to one table.
        "number": chosen,
        "rows": table.frame.height,
        "columns": [_column(table, column) for column in table.frame],
        "faults": [_fault(table, name) for name in table.faults],
        "notes": [reworded(note) for note in table.notes],
        "tables": [
            {"number": number, "label": f"{number}: {', '.join(filter(None, [title, place]))}, {rows:,} rows"}
            for number, place, title, rows, _ in table.tables.head(_MOST_LISTED).iter_rows()
        ],
    }


def _column(table: Upload, column: pl.Series) -> dict[str, Any]:
    fault, shown = table.faults.get(column.name), column.head(_PREVIEW)
    cells = as_text(table.cells(column.name).head(_PREVIEW) if fault else shown)
    return {
        "name": column.name,
        # A column that cannot be read yet is still one of values, and keeps its place as x or y.
        "kind": "number" if fault and not fault.strays else kind_of(column),
        "groups": 1 < column.n_unique() <= min(_MOST_LEVELS, len(column) // 2),
        "cells": cells,
        "strays": [row for row, cell in enumerate(cells) if cell in fault.strays] if fault else [],
    }


def _fault(table: Upload, name: str) -> dict[str, Any]:
    error, strays = table.faults[name]
    told, remedies = for_the_page(error, {}), []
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


def other_tables(table: Upload, columns: list[str]) -> list[dict[str, Any]]:
    """A finding, if tables with these columns were passed over without the user's choosing so."""
    if table.tables.height < 2 or "table" in table.source.reading:
        return []
    number = table.reading["table"]
    alike = [k for k, *_, names in table.tables.iter_rows() if k != number and set(columns) <= set(names)]
    if not alike:
        return []
    others = "another has" if len(alike) == 1 else f"{len(alike):,} others have"
    message = f"Only table {number} of the file is fitted, and {others} these columns too. Choose with “Table”."
    return [
        {"message": message, "remedies": [remedy("Stack them all", table="all"), remedy("Keep it", table=str(number))]}
    ]

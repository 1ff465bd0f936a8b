"""The files that the page offers for download. In each, the user's names and cells stay text."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import piazzi as pz
from piazzi.data.values import typed_values
from piazzi.present.spreadsheet import inert_frame
from piazzi.serve.axes import as_dates
from piazzi.serve.question import Question
from piazzi.serve.scene import response_of
from piazzi.serve.sources import SentFile
from piazzi.serve.unknowns import unknowns as solve
from piazzi.serve.view import View

_LARGEST_EMBEDDED = 100_000  # Bytes of a file that the script holds; a larger one is read by its name.


def report(question: Question) -> bytes:
    return question.fit().report().encode()


def saved_fit(question: Question) -> bytes:
    with tempfile.TemporaryDirectory(prefix="piazzi-") as folder:
        path = Path(folder, "fit.json")
        question.fit().save(path)
        return path.read_bytes()


def python(question: Question) -> bytes:
    """A script that makes the same fit. Whatever came from the user goes through `repr`."""
    source, options = question.table.source, question.table.reading | question.keywords()
    if cells := _embedded(source):
        lines = ["import io", "", "import piazzi as pz", "", "# This script needs no file: the data is here.", *cells]
        lines.append("data = io.BytesIO(table.encode())")
    else:
        need = "# This script needs the file below. Run it in the folder of that file, or write its whole path here."
        lines = ["import piazzi as pz", "", need, f"data = {source.name or 'data'!r}"]
    lines += ["", f"fit = pz.fit({question.model!r}, data{_keywords(options)})", "print(fit)", ""]
    return "\n".join(lines).encode()


def _embedded(source: SentFile) -> list[str]:
    """Lines that set `table` to the text of pasted cells or a small file; none if the file must be read."""
    if source.name and (len(source.content) > _LARGEST_EMBEDDED or b"\0" in source.content):
        return []
    try:
        text = source.content.decode()
    except UnicodeDecodeError:
        return []
    return ["table = (", *(f"    {line!r}" for line in text.splitlines(keepends=True)), ")"]


def _keywords(options: Any) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items())


def csv(question: Question) -> bytes:
    """The table, with the fitted value and the residual of each reading that was used."""
    table, first = question.table, View(question)
    labels = {*first.whole.levels, question.options.get("by"), question.options.get("cluster")}
    written = zip(table.file.file.written(table.names), table.frame, strict=True)
    columns = [(_as_label if cells.name in labels else _as_it_was)(cells, column) for cells, column in written]
    for view in first.each_response():
        added = np.full((2, view.copies * view.height), np.nan)
        added[:, view.used] = view.fitted, view.residuals
        _, axis, is_left_side = response_of(view) if view.responses else (None, {}, False)
        for name, pair in zip(question.replicates or [view.name], np.hsplit(added, view.copies), strict=True):
            fitted, residual = (
                pl.Series(f"{kind} {name}".strip(), values, nan_to_null=True)
                for kind, values in zip(("fitted", "residual"), pair, strict=True)
            )
            if is_left_side and "origin" in axis:  # The file would not say from when its days are counted.
                zone = " (UTC)" * any(each in table.zoned for each in (name, *view.responses))
                fitted = as_dates(pair[0], axis).alias(fitted.name + zone)
                residual = residual.alias(f"{residual.name} (days)")
            columns += [fitted, residual]
    return _spreadsheet(columns)


def _as_it_was(cells: pl.Series, column: pl.Series) -> pl.Series:
    """The file's own spelling, such as 007, 09:00 or <LOD. Numbers such as 1,5 are written as the added ones are."""
    if not column.dtype.is_numeric():
        return cells
    differs = cells.cast(pl.Float64, strict=False).ne_missing(column.cast(pl.Float64)) & column.is_not_null()
    return cells.zip_with(~differs, column.cast(pl.String))


def _as_label(cells: pl.Series, column: pl.Series) -> pl.Series:
    """The file's own spelling. But beside numbers that have a decimal point, the 2.500 of a German file is 2.5."""
    if not column.dtype.is_numeric():
        return cells
    is_number = column.is_not_null()
    doubtful = is_number & cells.str.contains(r"[.,]\d{3}(?:\D|$)").fill_null(False)
    pointed = cells.str.replace_all(r"\.(\d{3})", "$1").str.replace(r",(\d)", ".$1")  # 1,10 stays apart from 1,1.
    for spelt in (cells, pointed.zip_with(is_number, cells)):
        with contextlib.suppress(pz.DataError):
            read = typed_values(cells.name, spelt.filter(doubtful), {"decimal": "."})
            if np.array_equal(read, column.filter(doubtful)):
                return spelt
    return _as_it_was(cells, column)


def unknowns(question: Question) -> bytes:
    """Each line as it was pasted, the other predictors, and the answer."""
    sought, unit, held, samples, readings, found = solve(question)
    columns = [] if samples is None else [pl.Series("sample", samples)]
    width = max(map(len, readings))
    for k in range(width):
        cells = [line[k] if k < len(line) else None for line in readings]
        columns.append(pl.Series(f"reading {k + 1}" if width > 1 else "reading", cells, pl.String))
    columns += [pl.Series(name, [text]) for name, text in held.items()]
    names = {"value": sought, "stderr": f"stderr ({unit})" if unit else "stderr"}
    return _spreadsheet([*columns, *(column.alias(names.get(column.name, column.name)) for column in found)])


def peaks(question: Question) -> bytes:
    return _spreadsheet(question.fit().peaks().fill_nan(None).get_columns())


def _spreadsheet(columns: Sequence[pl.Series]) -> bytes:
    # Text is quoted, since a spreadsheet may split cells at semicolons; the mark tells it that this is UTF-8.
    return inert_frame(columns).write_csv(include_bom=True, quote_style="non_numeric").encode()

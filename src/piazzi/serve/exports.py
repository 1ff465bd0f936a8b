"""The files that the page offers for download. In each, the user's names and cells stay text."""

from __future__ import annotations

import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from piazzi.present.spreadsheet import inert_frame
from piazzi.serve.outputs import OneOutput
from piazzi.serve.question import Question, rows_used
from piazzi.serve.tables import Upload

_LARGEST_EMBEDDED = 100_000  # Bytes of a file that the script holds; a larger one is read by its name.
_drawing = threading.Lock()  # Matplotlib's caches are not safe between threads.


def report(question: Question) -> bytes:
    fit = question.fit()
    with _drawing:
        return fit.report().encode()


def saved_fit(question: Question) -> bytes:
    with tempfile.TemporaryDirectory(prefix="piazzi-") as folder:
        path = Path(folder, "fit.json")
        question.fit().save(path)
        return path.read_bytes()


def python(question: Question) -> bytes:
    """A script that makes the same fit. Whatever came from the user goes through `repr`."""
    question.fit()
    source = _embedded(question.table)
    imports = ["import io", ""] * bool(source) + ["import piazzi as pz"]
    opened = "io.BytesIO(table.encode())" if source else repr(question.table.name or "data")
    steps = [*source, f"data = pz.read({opened}{_keywords(question.table.reading)})"]
    if question.excluded:
        imports.append("import polars as pl")
        steps += [
            f"left_out = {[row + 1 for row in question.excluded]}  # Rows, counted from 1. They become missing.",
            "data = data.select(pl.when(~(pl.row_index() + 1).is_in(left_out)).then(pl.all()))",
        ]
    steps += ["", f"fit = pz.fit({question.model!r}, data{_keywords(question.keywords())})", "print(fit)"]
    return "\n".join([*imports, "", *steps, ""]).encode()


def _embedded(table: Upload) -> list[str]:
    """Lines that set `table` to the text of pasted cells or a small file; none if the file must be read."""
    if table.name and (len(table.content) > _LARGEST_EMBEDDED or b"\0" in table.content):
        return []
    try:
        text = table.content.decode()
    except UnicodeDecodeError:
        return []
    return ["table = (", *(f"    {line!r}" for line in text.splitlines(keepends=True)), ")"]


def _keywords(options: Any) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items())


def csv(question: Question) -> bytes:
    """The table, with the fitted value and the residual of each row that was used."""
    frame, fit = question.table.frame, question.fit()
    columns = [*frame]
    first = OneOutput(fit)
    for output in [OneOutput(fit, name) for name in first.names] if first.is_one_of_several else [first]:
        added = np.full((2, frame.height), np.nan)
        added[:, rows_used(question, output)] = output.fitted, output.residuals
        for kind, values in zip(("fitted", "residual"), added, strict=True):
            columns.append(pl.Series(f"{kind} {output.name}".strip(), values, nan_to_null=True))
    # Text is quoted, since a spreadsheet may split cells at semicolons; the mark tells it that this is UTF-8.
    return inert_frame(columns).write_csv(include_bom=True, quote_style="non_numeric").encode()

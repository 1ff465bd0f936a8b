"""Save and open a batch: each curve as a saved fit, with the keys and the verdict of the whole."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from piazzi.atomic import write_atomically
from piazzi.data.curves import Curves, spans_of
from piazzi.errors import DataError, FitError, PiazziError
from piazzi.inference.region import whole_verdict
from piazzi.pipeline.batch.problem import Batch
from piazzi.pipeline.batch.results import BatchResults
from piazzi.progress import Progress
from piazzi.solve.optimum import Finding
from piazzi.storage.envelope import LARGEST_FILE, Fields, require_path, seal
from piazzi.storage.reading import findings_from, fit_from, reading
from piazzi.storage.writing import fields_of, finding_fields

if TYPE_CHECKING:
    import polars as pl

MOST_SAVED = 10_000  # Curves.
_REMEDY = "Write fits.table() to a file (--csv), or save the curves that you need."


class WholeBatch(NamedTuple):
    results: BatchResults
    keys: pl.DataFrame | None
    notes: Sequence[str]
    status: Sequence[str]
    findings: Sequence[Finding]


def save_batch(batch: WholeBatch, path: str | os.PathLike[str]) -> None:
    require_path(path)
    results, fits = batch.results, []
    if (count := len(results.rss)) > MOST_SAVED:
        cause = f"The batch has {count:,} curves; the limit for saving their whole fits is {MOST_SAVED:,}."
        raise DataError(cause, _REMEDY)
    if len(results.faults) == count:
        raise FitError("No curve has a fit, so there is nothing to save.", "See `errors` for the reasons.")
    with Progress("Saving curves", count) as progress:
        for index in range(count):
            fits.append(_curve(results, index))
            progress.advance()
    whole = {
        "keys": None if batch.keys is None else list(map(_key_fields, batch.keys)),
        "notes": batch.notes,
        "status": batch.status,
        "findings": finding_fields(batch.findings),
    }
    if len(content := seal({"batch": whole, "curves": fits})) > LARGEST_FILE:
        raise DataError("The saved batch would be over 1 GiB, which cannot be opened.", _REMEDY)
    write_atomically(path, content)


def _curve(results: BatchResults, index: int) -> Fields:
    if fault := results.faults.get(index):
        rows = int(results.batch.curves.lengths[index])
        return {
            "error": {
                "of_data": isinstance(fault, DataError),
                "cause": fault.cause,
                "remedy": fault.remedy,
                "rows": rows,
            }
        }
    problem, solution = results.solved(index)
    return fields_of(problem, solution, solution.findings if results.is_saved else whole_verdict(problem, solution))


def _key_fields(keys: pl.Series) -> Fields:
    """As text, since the checksum takes every number for a float, and whole numbers may be longer."""
    import polars as pl

    kind = keys.dtype.base_type().__name__
    if keys.dtype.is_temporal():
        unit, zone = getattr(keys.dtype, "time_unit", None), getattr(keys.dtype, "time_zone", None)
        return {
            "name": keys.name,
            "type": kind,
            "unit": unit,
            "zone": zone,
            "values": keys.to_physical().cast(str).to_list(),
        }
    kind = kind if keys.dtype.is_integer() or keys.dtype.is_float() or keys.dtype == pl.Boolean else "String"
    return {"name": keys.name, "type": kind, "values": keys.cast(str).to_list()}


def _keys(fields: Fields) -> pl.Series:
    import polars as pl

    words, kind = pl.Series(fields["name"], fields["values"], pl.String), fields["type"]
    plain = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64, 128)] + [
        "Float32",
        "Float64",
        "String",
    ]
    try:
        if kind in plain or kind == "Boolean":
            return words == "true" if kind == "Boolean" else words.cast(getattr(pl, kind))
        unit: Any = fields["unit"] or "us"
        times = {
            "Date": pl.Date(),
            "Time": pl.Time(),
            "Datetime": pl.Datetime(unit, fields["zone"]),
            "Duration": pl.Duration(unit),
        }
        return words.cast(pl.Int64).cast(times[kind])
    except pl.exceptions.PolarsError:
        raise ValueError from None


def read_batch(saved: Fields, path: str | os.PathLike[str]) -> WholeBatch:
    import polars as pl

    with reading(path):
        whole, curves = saved["batch"], saved["curves"]
        solved = {index: fit_from(fields) for index, fields in enumerate(curves) if "error" not in fields}
        faults = {index: _fault(fields["error"]) for index, fields in enumerate(curves) if "error" in fields}
        lengths = [
            solved[k][0].rows.count if k in solved else int(own["error"]["rows"]) for k, own in enumerate(curves)
        ]
        results = BatchResults(Batch(solved[min(solved)][0], Curves({}, spans_of(np.array(lengths)))), faults)
        results.is_saved, results.kept = True, solved
        for index, (_, solution) in solved.items():
            results.note(index, solution)
        keys = None if whole["keys"] is None else pl.DataFrame(list(map(_keys, whole["keys"])))
        if len(whole["status"]) != len(curves) or (keys is not None and len(keys) != len(curves)):
            raise ValueError
        notes, status = (tuple(map(str, whole[name])) for name in ("notes", "status"))
        return WholeBatch(results, keys, notes, status, findings_from(whole["findings"]))


def _fault(fields: Fields) -> PiazziError:
    return (DataError if fields["of_data"] else FitError)(str(fields["cause"]), str(fields["remedy"]))
